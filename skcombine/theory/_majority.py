"""The accuracy of a plain or a weighted vote of independent members."""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, ndtri
from scipy.stats import binom

from skcombine._arguments import (
    check_accuracies,
    check_count,
    check_per_member,
    check_quota,
    check_share,
    check_weights,
    require_each,
)
from skcombine._messages import show
from skcombine._types import Floats

# An accuracy that equals its target on paper may fall this far short in floats.
_ROUNDING = 1e-15
# From this many members on, the normal limit is more precise than SciPy's binomial.
_NORMAL_FROM = 10**9
# More than members_needed ever returns, and within a float's range.
_MOST_MEMBERS = 10**36


def majority_accuracy(
    accuracy: ArrayLike, n_members: int | None = None, *, quota: int | None = None
) -> float:
    """Compute the chance that a majority of independent members is right.

    For L members of accuracy p and a quota k, this is the binomial tail::

        sum over m = k..L of C(L, m) * p^m * (1 - p)^(L - m)

    For members of unequal accuracy it is the Poisson-binomial tail.

    Parameters
    ----------
    accuracy : float or array-like of shape (n_members,)
        The accuracy that all members share, or one for each; from 0 to 1.
    n_members : int, default=None
        How many members vote. Needed only with a shared accuracy.
    quota : int, default=None
        How many members must be right, from 1 to L. None is more than half,
        L // 2 + 1, so a tie counts as an error.

    Returns
    -------
    float
        The chance that at least `quota` members are right. With more than two classes
        a plurality vote does at least as well as the majority, since wrong votes split.

    See Also
    --------
    majority_bounds : The range of this accuracy when the members are not independent.
    members_needed : The inverse, from an accuracy to a number of members.

    Examples
    --------
    >>> from skcombine.theory import majority_accuracy
    >>> round(majority_accuracy([0.9, 0.9, 0.6, 0.6, 0.6]), 5)
    0.87696

    Condorcet's jury theorem: a crowd magnifies whichever way its members lean.

    >>> [round(majority_accuracy(p, 101), 3) for p in (0.4, 0.5, 0.6)]
    [0.021, 0.5, 0.979]

    A fourth member brings ties, which count as errors unless the quota allows them.

    >>> round(majority_accuracy(0.6, 3), 4), round(majority_accuracy(0.6, 4), 4)
    (0.648, 0.4752)
    >>> round(majority_accuracy(0.6, 4, quota=2), 4)
    0.8208
    """
    if n_members is not None:
        n_members = check_count("n_members", n_members, most=_MOST_MEMBERS)
    if not np.iterable(accuracy):
        shared = check_share("accuracy", accuracy)
        if n_members is None:
            raise ValueError(
                f"accuracy={show(accuracy)} is one number, so n_members must say how "
                "many members share it. Pass n_members, or an accuracy for each member."
            )
        return _binomial_tail(shared, n_members, check_quota(quota, n_members))

    accuracies = check_accuracies("accuracy", accuracy)
    if n_members not in (None, len(accuracies)):
        raise ValueError(
            f"n_members is {n_members}, but accuracy lists {len(accuracies)} members. "
            "Leave n_members out, or pass one accuracy for all members."
        )
    quota = check_quota(quota, len(accuracies))
    if (accuracies == accuracies[0]).all():
        return _binomial_tail(accuracies[0], len(accuracies), quota)
    fewest, chances = _poisson_binomial(accuracies)
    return min(1.0, float(chances[max(0, quota - fewest) :].sum()))


def members_needed(accuracy: float, target: float) -> int:
    """Find the fewest independent members whose majority reaches a target accuracy.

    This is the smallest L with ``majority_accuracy(accuracy, L) >= target``, give or
    take rounding. It is always odd, since an even vote is never better than the same
    vote with one member less. Near 1/2 it grows as 1 / (accuracy - 1/2)^2.

    Parameters
    ----------
    accuracy : float
        The accuracy of each member, from 0 to 1.
    target : float
        The accuracy that the majority should reach, from 0 to 1.

    Returns
    -------
    int
        The number of members; 1 if `accuracy` already meets the target. Real members
        err together, so expect to need more of them.

    Raises
    ------
    ValueError
        If no number is enough: the target is above an accuracy of 1/2 or less, or it
        is 1 and the members are not perfect.

    Examples
    --------
    >>> from skcombine.theory import members_needed
    >>> [members_needed(p, 0.99) for p in (0.99, 0.9, 0.6, 0.51)]
    [1, 5, 133, 13527]
    >>> members_needed(0.5, 0.99)
    Traceback (most recent call last):
    ValueError: target=0.99 is out of reach with accuracy=0.5: ...
    """
    accuracy = check_share("accuracy", accuracy)
    target = check_share("target", target)
    if accuracy >= target - _ROUNDING:
        return 1
    out_of_reach = f"target={target} is out of reach with accuracy={accuracy}"
    if accuracy <= 0.5:
        raise ValueError(
            f"{out_of_reach}: a majority improves only on members that are right more "
            "than half the time. Use members whose accuracy is above 0.5."
        )
    if target == 1:
        raise ValueError(
            f"{out_of_reach}: any number of imperfect members can all be wrong. "
            "Choose a target below 1, such as 0.999."
        )

    # The normal limit, with its first correction.
    z = ndtri(target)
    estimate = accuracy * (1 - accuracy) * (z / (accuracy - 0.5)) ** 2 + (z**2 - 1) / 2
    if estimate > _NORMAL_FROM:
        return 2 * math.ceil((estimate - 1) / 2) + 1
    odd_counts = range(1, 2 * _NORMAL_FROM, 2)
    position = bisect_left(
        odd_counts, target - _ROUNDING, key=lambda n: majority_accuracy(accuracy, n)
    )
    return odd_counts[position]


def _binomial_tail(accuracy: float, n_members: int, quota: int) -> float:
    # SciPy takes a count past 64 bits only as a float.
    return float(binom.sf(float(quota - 1), float(n_members), accuracy))


def _poisson_binomial(accuracies: Floats) -> tuple[int, Floats]:
    """Return a number of right members, and the chance of it and of each one above.

    Chances that underflow to zero are cut from both ends. That leaves about the square
    root of the members, and makes the work nearly linear without an FFT's noise.
    """
    if len(accuracies) == 1:
        return 0, np.array([1 - accuracies[0], accuracies[0]])
    half = len(accuracies) // 2
    left_fewest, left = _poisson_binomial(accuracies[:half])
    right_fewest, right = _poisson_binomial(accuracies[half:])
    chances = np.convolve(left, right)
    (possible,) = chances.nonzero()
    first, last = int(possible[0]), int(possible[-1])
    return left_fewest + right_fewest + first, chances[first : last + 1]


_MOST_WEIGHTED_MEMBERS = 40
_TIE_SLACK = 1e-9


def log_odds_weights(accuracies: ArrayLike, *, n_classes: int = 2) -> Floats:
    """Compute the weights that make a vote of independent members most accurate.

    A member of accuracy p, voting among c classes, gets::

        log(p / (1 - p)) + log(c - 1)

    These weights give the Bayes rule when the classes are equally likely and each
    member spreads its errors evenly over the wrong ones.

    Parameters
    ----------
    accuracies : array-like of shape (n_members,)
        The accuracy of each member, strictly between 0 and 1.
    n_classes : int, default=2
        The number of classes, at least 2.

    Returns
    -------
    ndarray of shape (n_members,)
        The weights: zero at chance, p = 1 / c, and negative below it.

    Raises
    ------
    ValueError
        If an accuracy is 0 or 1, whose weight would be infinite. Smooth a measured
        accuracy first, as ``(right + 1) / (rows + 2)``, or let `WeightedVoteCombiner`
        learn the weights.

    See Also
    --------
    weighted_vote_accuracy : What these weights achieve on two classes.

    Examples
    --------
    >>> from skcombine.theory import log_odds_weights
    >>> log_odds_weights([0.9, 0.5, 0.4]).round(2)
    array([ 2.2 ,  0.  , -0.41])

    Among ten classes, a member that is right 40% of the time is worth hearing.

    >>> log_odds_weights([0.9, 0.4, 0.1], n_classes=10).round(2)
    array([4.39, 1.79, 0.  ])
    """
    accuracies = check_accuracies("accuracies", accuracies)
    n_classes = check_count("n_classes", n_classes, least=2)
    require_each(
        (accuracies > 0) & (accuracies < 1),
        accuracies,
        "accuracies of 0 or 1 have an infinite weight, so smooth them first, "
        "as (right + 1) / (rows + 2)",
    )
    weights = logit(accuracies) + math.log(n_classes - 1)
    # Rounding must not hand a member at chance a negative weight.
    return np.where(accuracies == 1 / n_classes, 0.0, weights)


def weighted_vote_accuracy(accuracies: ArrayLike, weights: ArrayLike) -> float:
    """Compute the accuracy of a weighted vote of independent members on two classes.

    This is the exact chance, over all 2^L ways for L members to be right or wrong,
    that::

        weight of the right members > weight of the wrong members

    A tie counts as an error. The sides tie when they differ by no more than 1e-9 of
    the sum of the absolute weights, so 0.1 + 0.2 against 0.3 is a tie.

    Parameters
    ----------
    accuracies : array-like of shape (n_members,)
        The accuracy of each member, from 0 to 1. At most 40 members.
    weights : array-like of shape (n_members,)
        Finite weights on any scale, not all zero. A negative weight turns a member's
        vote into one for the other class.

    Returns
    -------
    float
        The chance that the true class wins outright.

    See Also
    --------
    log_odds_weights : The weights that make this accuracy highest.
    majority_accuracy : The same for equal weights and any number of members.
    simulate_votes : Votes to estimate it from, with more members or classes.

    Examples
    --------
    >>> from skcombine.theory import log_odds_weights, weighted_vote_accuracy
    >>> accuracies = [0.9, 0.9, 0.6, 0.6, 0.6]
    >>> round(weighted_vote_accuracy(accuracies, [1, 1, 1, 1, 1]), 5)
    0.87696
    >>> round(weighted_vote_accuracy(accuracies, log_odds_weights(accuracies)), 5)
    0.92664

    A member that is usually wrong is as useful as one that is usually right.

    >>> round(weighted_vote_accuracy([0.1], [-1]), 5)
    0.9
    """
    accuracies = check_accuracies("accuracies", accuracies)
    if len(accuracies) > _MOST_WEIGHTED_MEMBERS:
        raise ValueError(
            f"accuracies lists {len(accuracies)} members, but the exact accuracy can "
            f"be computed for at most {_MOST_WEIGHTED_MEMBERS}. Use majority_accuracy "
            "for equal weights, or score a combiner on simulate_votes."
        )
    weights = _check_signed_weights(weights, len(accuracies))

    # Meet in the middle: two lists of 2^(L/2) outcomes stand in for one of 2^L.
    leads, chances = _sorted_leads(accuracies[::2], weights[::2])
    other_leads, other_chances = _sorted_leads(accuracies[1::2], weights[1::2])
    tie = _TIE_SLACK * np.abs(weights).sum()
    first_win = np.searchsorted(other_leads, tie - leads, side="right")
    chance_from = np.append(np.cumsum(other_chances[::-1])[::-1], 0.0)
    return min(1.0, float(np.sum(chances * chance_from[first_win])))


def _check_signed_weights(weights: ArrayLike, n_members: int) -> Floats:
    """Return the weights scaled to at most 1 in size, so that no sum overflows."""
    signed = check_per_member("weights", weights)
    if len(signed) != n_members:
        raise ValueError(
            f"weights must hold {n_members} numbers, one for each of the accuracies; "
            f"got {show(signed)}."
        )
    return signed / check_weights("weights", abs(signed), n_members, "member").max()


def _sorted_leads(accuracies: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """List the true class's lead in every outcome, ascending, with its chance."""
    leads, chances = np.zeros(1), np.ones(1)
    for accuracy, weight in zip(accuracies, weights, strict=True):
        leads = np.concatenate([leads - weight, leads + weight])
        chances = np.concatenate([chances * (1 - accuracy), chances * accuracy])
    order = np.argsort(leads)
    return leads[order], chances[order]
