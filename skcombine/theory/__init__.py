"""What voting can and cannot achieve, worked out from the members' accuracies."""

import math
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import logit, ndtri

from skcombine._checks import (
    as_floats,
    check_count,
    check_seed,
    check_share,
    check_weights,
    require_each,
    show,
)
from skcombine._types import Floats, Indices, Seed
from skcombine.theory._patterns import (
    ExtremePattern,
    VotePattern,
    pattern_of_failure,
    pattern_of_success,
    vote_patterns,
)

__all__ = [
    "ExtremePattern",
    "MajorityBounds",
    "SimulatedVotes",
    "VotePattern",
    "log_odds_weights",
    "majority_accuracy",
    "majority_bounds",
    "members_needed",
    "pattern_of_failure",
    "pattern_of_success",
    "simulate_votes",
    "vote_patterns",
    "weighted_vote_accuracy",
]

# An accuracy that equals its target on paper may fall this far short in floats.
_ROUNDING = 1e-15
# From this many members on, the normal limit is more precise than SciPy's binomial.
_NORMAL_FROM = 10**9
# More than members_needed ever returns, and within a float's range.
_MOST_MEMBERS = 10**36
_MOST_WEIGHTED_MEMBERS = 40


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
    if np.iterable(accuracy):
        accuracies = _check_accuracies(accuracy, "accuracy")
        if n_members not in (None, len(accuracies)):
            raise ValueError(
                f"n_members is {n_members}, but accuracy lists {len(accuracies)} "
                "members. Leave n_members out, or pass one accuracy for all members."
            )
        n_members = len(accuracies)
        if np.ptp(accuracies):
            # Counting the wrong members keeps a tiny tail, which 1 - cdf would lose.
            most_wrong = n_members - _check_quota(quota, n_members)
            return float(stats.poisson_binom.cdf(most_wrong, 1 - accuracies))
        accuracy = accuracies[0]
    elif n_members is None:
        raise ValueError(
            f"accuracy={show(accuracy)} is one number, so n_members must say how "
            "many members share it. Pass n_members, or an accuracy for each member."
        )
    shared = check_share("accuracy", accuracy)
    n_members = check_count("n_members", n_members, most=_MOST_MEMBERS)
    quota = _check_quota(quota, n_members)
    # SciPy takes a count past 64 bits only as a float.
    return float(stats.binom.sf(float(quota - 1), float(n_members), shared))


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
    if accuracy <= 0.5 or target == 1:
        raise ValueError(
            f"target={target} is out of reach with accuracy={accuracy}: a majority "
            "improves only on members that are right more than half the time, and is "
            "never perfect. Use an accuracy above 0.5 and a target below 1."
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
    accuracies = _check_accuracies(accuracies)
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
    accuracies = _check_accuracies(accuracies)
    if len(accuracies) > _MOST_WEIGHTED_MEMBERS:
        raise ValueError(
            f"accuracies lists {len(accuracies)} members, but the exact accuracy can "
            f"be computed for at most {_MOST_WEIGHTED_MEMBERS}. Use majority_accuracy "
            "for equal weights, or score a combiner on simulate_votes."
        )
    signed = as_floats(weights, "weights must be numbers")
    if signed.shape != accuracies.shape:
        raise ValueError(
            f"weights must hold one number for each accuracy; got {show(weights)}."
        )
    require_each(np.isfinite(signed), signed, "weights must be finite")
    # Scaled to at most 1 in size, no sum of them overflows.
    signed /= check_weights("weights", abs(signed), len(signed), "member").max()

    # Meet in the middle: two lists of 2^(L/2) outcomes stand in for one of 2^L.
    leads, chances = _sorted_leads(accuracies[::2], signed[::2])
    other_leads, other_chances = _sorted_leads(accuracies[1::2], signed[1::2])
    tie = 1e-9 * abs(signed).sum()
    first_win = np.searchsorted(other_leads, tie - leads, side="right")
    chance_from = np.append(np.cumsum(other_chances[::-1])[::-1], 0.0)
    return min(1.0, float(chances @ chance_from[first_win]))


def _sorted_leads(accuracies: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """List the true class's lead in every outcome, ascending, with its chance."""
    leads = np.zeros(1)
    chances = np.ones(1)
    for accuracy, weight in zip(accuracies, weights, strict=True):
        leads = np.append(leads - weight, leads + weight)
        chances = np.kron([1 - accuracy, accuracy], chances)
    order = np.argsort(leads)
    return leads[order], chances[order]


class MajorityBounds(NamedTuple):
    """The range of a majority's accuracy, as `majority_bounds` returns it.

    Whatever the dependence, lower <= P(enough members are right) <= upper.

    Attributes
    ----------
    lower : float
        The accuracy when the members' errors fall together in the worst way.
    upper : float
        The accuracy when they fall together in the best way.

    Examples
    --------
    >>> from skcombine.theory import majority_accuracy, majority_bounds
    >>> bounds = majority_bounds([0.6, 0.7, 0.8])
    >>> bounds.lower < majority_accuracy([0.6, 0.7, 0.8]) < bounds.upper
    True
    """

    lower: float
    upper: float


def majority_bounds(
    accuracies: ArrayLike, *, quota: int | None = None
) -> MajorityBounds:
    """Bound the accuracy of a majority, however its members depend on each other.

    These are Matan's bounds. With the accuracies sorted, p[1] <= ... <= p[L], and a
    quota k::

        upper = min over m = 1..k     of (p[1] + ... + p[L-k+m]) / m
        lower = max over m = 1..L-k+1 of (p[L-k+2-m] + ... + p[L] - (k - 1)) / m

    each clipped to [0, 1]. They hold for odd and even L, and some ensemble attains
    each of them.

    Parameters
    ----------
    accuracies : array-like of shape (n_members,)
        The accuracy of each member, from 0 to 1, in any order.
    quota
        As in `majority_accuracy`.

    Returns
    -------
    MajorityBounds
        The `lower` and `upper` bound on the chance that at least `quota` members are
        right.

    See Also
    --------
    majority_accuracy : Where independent members fall between the bounds.
    pattern_of_success : How equal members attain the upper bound.
    pattern_of_failure : How equal members attain the lower bound.

    Examples
    --------
    >>> from skcombine.theory import majority_bounds
    >>> majority_bounds([0.75, 0.75, 0.75])
    MajorityBounds(lower=0.625, upper=1.0)

    Two weak members drag a strong one down, whatever they do.

    >>> [round(bound, 3) for bound in majority_bounds([0.2, 0.3, 0.9])]
    [0.2, 0.5]

    A unanimous vote is at best as good as its worst member.

    >>> majority_bounds([0.5, 0.75, 0.875], quota=3)
    MajorityBounds(lower=0.125, upper=0.5)
    """
    ascending = np.sort(_check_accuracies(accuracies))
    quota = _check_quota(quota, len(ascending))
    weakest = np.cumsum(ascending)[-quota:]
    strongest = np.cumsum(ascending[::-1])[quota - 1 :] - (quota - 1)
    upper = min(1.0, float(np.min(weakest / np.arange(1, len(weakest) + 1))))
    lower = max(0.0, float(np.max(strongest / np.arange(1, len(strongest) + 1))))
    # Where the bounds meet, rounding could cross them.
    return MajorityBounds(min(lower, upper), upper)


class SimulatedVotes(NamedTuple):
    """Votes and their true classes, as `simulate_votes` returns them.

    Member i is right on row r where ``votes[r, i] == y[r]``.

    Attributes
    ----------
    votes : ndarray of shape (n_samples, n_members)
        Each member's vote, from 0 to n_classes - 1: the X of a "precomputed" combiner.
    y : ndarray of shape (n_samples,)
        The true classes.

    Examples
    --------
    >>> from skcombine.theory import simulate_votes
    >>> sample = simulate_votes([0.6, 0.7, 0.8], 100, random_state=0)
    >>> sample.votes.shape, sample.y.shape
    ((100, 3), (100,))
    """

    votes: Indices
    y: Indices


def simulate_votes(
    accuracies: ArrayLike,
    n_samples: int,
    *,
    n_classes: int = 2,
    correlation: float = 0.0,
    random_state: Seed = None,
) -> SimulatedVotes:
    """Draw the votes of members that have given accuracies and may err together.

    The true class of each row is uniform. With r the correlation, and standard normals
    drawn for the row (shared) and for each member on it (own)::

        z[i] = sqrt(r) * shared + sqrt(1 - r) * own[i]

    Member i is right where z[i] is below the normal quantile of its accuracy. Elsewhere
    it votes for a wrong class, drawn uniformly and apart from the other members.

    Parameters
    ----------
    accuracies : array-like of shape (n_members,)
        The accuracy of each member, from 0 to 1.
    n_samples : int
        The number of rows, at least 1.
    n_classes : int, default=2
        The number of classes, at least 2.
    correlation : float, default=0.0
        The correlation between any two members' z, from 0 (independent members) to 1
        (equal members err on the same rows). Between those ends, being right correlates
        less than the z do.
    random_state : int, RandomState instance or None, default=None
        Pass an int for the same votes on every call.

    Returns
    -------
    SimulatedVotes
        The `votes` and the true classes `y`, both integers from 0 to n_classes - 1.

    Examples
    --------
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.6, 0.9], 100_000, n_classes=3, random_state=0)
    >>> (votes == y[:, None]).mean(axis=0).round(2)
    array([0.6, 0.9])

    The more the members err together, the less their majority gains.

    >>> for r in (0.0, 0.5, 1.0):
    ...     votes, y = simulate_votes([0.7] * 9, 100_000, correlation=r, random_state=0)
    ...     print(r, ((votes == y[:, None]).sum(axis=1) >= 5).mean().round(2))
    0.0 0.9
    0.5 0.75
    1.0 0.7
    """
    accuracies = _check_accuracies(accuracies)
    n_samples = check_count("n_samples", n_samples)
    n_classes = check_count("n_classes", n_classes, least=2)
    correlation = check_share("correlation", correlation)
    random = check_seed(random_state)

    shape = (n_samples, len(accuracies))
    y = random.randint(n_classes, size=n_samples, dtype=np.intp)
    shared = random.standard_normal((n_samples, 1))
    own = random.standard_normal(shape)
    z = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    offsets = random.randint(1, n_classes, size=shape, dtype=np.intp)
    offsets[z < ndtri(accuracies)] = 0
    return SimulatedVotes((y[:, None] + offsets) % n_classes, y)


def _check_accuracies(values: Any, name: str = "accuracies") -> Floats:
    """Return a number from 0 to 1 for each of one or more members."""
    wanted = f"{name} must be a list of numbers from 0 to 1, one for each member"
    checked = as_floats(values, wanted)
    if checked.ndim != 1 or not checked.size:
        raise ValueError(f"{wanted}; got {show(values)}.")
    require_each((checked >= 0) & (checked <= 1), checked, wanted)
    return checked


def _check_quota(quota: object, n_members: int) -> int:
    """Return how many members must be right, which by default is more than half."""
    if quota is None:
        return n_members // 2 + 1
    return check_count("quota", quota, most=n_members)
