"""The weighted vote of independent members: its best weights, and its accuracy."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from skcombine._arguments import check_weights, require_each
from skcombine._messages import show
from skcombine._types import Floats
from skcombine.theory._checks import (
    check_accuracies,
    check_count,
    check_per_member,
)

_MOST_MEMBERS = 40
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
    if len(accuracies) > _MOST_MEMBERS:
        raise ValueError(
            f"accuracies lists {len(accuracies)} members, but the exact accuracy can "
            f"be computed for at most {_MOST_MEMBERS}. Use majority_accuracy for equal "
            "weights, or score a combiner on simulate_votes."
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
