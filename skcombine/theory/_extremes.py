"""The best and the worst way in which equal members can share their errors."""

from typing import NamedTuple

import numpy as np

from skcombine._types import Floats
from skcombine.theory._checks import check_count, check_share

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
        The majority's `accuracy`, and the `distribution` of the number of members that
        are right, from 0 to L.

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
    accuracy : float
        The accuracy of each member, from 0 to 1.
    n_members : int
        An odd number of members, below 100 million.

    Returns
    -------
    ExtremePattern
        The majority's `accuracy`, and the `distribution` of the number of members that
        are right, from 0 to L.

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
