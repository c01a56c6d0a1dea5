"""The best and the worst that a majority can do, however its members depend."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_accuracies, check_count, check_quota, check_share
from skcombine._types import Floats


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
    ascending = np.sort(check_accuracies("accuracies", accuracies))
    quota = check_quota(quota, len(ascending))
    weakest = np.cumsum(ascending)[-quota:]
    strongest = np.cumsum(ascending[::-1])[quota - 1 :] - (quota - 1)
    upper = min(1.0, float(np.min(weakest / np.arange(1, len(weakest) + 1))))
    lower = max(0.0, float(np.max(strongest / np.arange(1, len(strongest) + 1))))
    # Where the bounds meet, rounding could cross them.
    return MajorityBounds(min(lower, upper), upper)


# The distribution holds a number for each member: 800 MB at this size.
_MOST_MEMBERS = 100_000_000


class ExtremePattern(NamedTuple):
    """The best or worst case for L equal members.

    `pattern_of_success` and `pattern_of_failure` return it.

    Attributes
    ----------
    accuracy : float
        The accuracy of the majority: the sum of ``distribution[m]`` over m > L / 2.
    distribution : ndarray of shape (L + 1,)
        ``distribution[m]`` is the chance that exactly m members are right.

    Examples
    --------
    >>> from skcombine.theory import pattern_of_success
    >>> pattern = pattern_of_success(0.5, 3)
    >>> pattern.accuracy, pattern.distribution
    (0.75, array([0.25, 0.  , 0.75, 0.  ]))
    """

    accuracy: float
    distribution: Floats


def pattern_of_success(accuracy: float, n_members: int) -> ExtremePattern:
    """Arrange the errors of equal members so that their majority does best.

    No right vote is wasted: either a bare majority is right, or nobody is. For L
    members of accuracy p the majority then scores::

        min(1, 2 * p * L / (L + 1))

    Above p = (L + 1) / (2 * L) there are right votes to spare, so either a bare
    majority is right, or everybody is.

    Parameters
    ----------
    accuracy : float
        The accuracy of each member, from 0 to 1.
    n_members : int
        An odd number of members, below 100 million.

    Returns
    -------
    ExtremePattern
        The best case.

    See Also
    --------
    pattern_of_failure : The worst case.
    majority_bounds : Both cases' accuracy, for unequal members or an even number too.

    Examples
    --------
    >>> from skcombine.theory import pattern_of_success
    >>> best = pattern_of_success(0.6, 3)
    >>> round(best.accuracy, 3), best.distribution
    (0.9, array([0.1, 0. , 0.9, 0. ]))
    >>> pattern_of_success(0.75, 3)
    ExtremePattern(accuracy=1.0, distribution=array([0.  , 0.  , 0.75, 0.25]))
    """
    n_members = _check_odd(n_members)
    mean_right = check_share("accuracy", accuracy) * n_members
    return _mix_with_unanimity(n_members // 2 + 1, mean_right, n_members)


def pattern_of_failure(accuracy: float, n_members: int) -> ExtremePattern:
    """Arrange the errors of equal members so that their majority does worst.

    As many right votes as possible are wasted: either they fall one short of a
    majority, or everybody is right. For L members of accuracy p, with l = L // 2, the
    majority then scores::

        max(0, (p * L - l) / (l + 1))

    Below p = (L - 1) / (2 * L) the majority need never be right, so either l members
    are right, or nobody is.

    Parameters
    ----------
    accuracy, n_members
        As in `pattern_of_success`.

    Returns
    -------
    ExtremePattern
        The worst case.

    See Also
    --------
    pattern_of_success : The best case.
    majority_bounds : Both cases' accuracy, for unequal members or an even number too.

    Examples
    --------
    >>> from skcombine.theory import pattern_of_failure
    >>> worst = pattern_of_failure(0.6, 3)
    >>> round(worst.accuracy, 3), worst.distribution
    (0.4, array([0. , 0.6, 0. , 0.4]))
    >>> pattern_of_failure(0.25, 3)
    ExtremePattern(accuracy=0.0, distribution=array([0.25, 0.75, 0.  , 0.  ]))
    """
    n_members = _check_odd(n_members)
    mean_right = check_share("accuracy", accuracy) * n_members
    return _mix_with_unanimity(n_members // 2, mean_right, n_members)


def _check_odd(n_members: int) -> int:
    n_members = check_count("n_members", n_members, most=_MOST_MEMBERS)
    if n_members % 2 == 0:
        raise ValueError(
            f"n_members must be odd, so that the vote cannot tie; got {n_members}. "
            "For an even number of members, use majority_bounds."
        )
    return n_members


def _mix_with_unanimity(
    n_right: int, mean_right: float, n_members: int
) -> ExtremePattern:
    """Mix ``n_right`` members being right with none or all, to average the mean."""
    unanimous = 0 if mean_right < n_right else n_members
    # A lone member's bare majority is itself unanimous, and leaves nothing to mix.
    unanimous_share = abs(mean_right - n_right) / (abs(unanimous - n_right) or 1)
    distribution = np.zeros(n_members + 1)
    distribution[unanimous] = unanimous_share
    distribution[n_right] = 1 - unanimous_share
    return ExtremePattern(float(distribution[n_members // 2 + 1 :].sum()), distribution)
