"""Matan's bounds on the majority vote of members that may depend on each other."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skcombine.theory._checks import check_accuracies, check_quota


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
    quota : int, default=None
        How many members must be right, from 1 to L. None is more than half,
        L // 2 + 1, so a tie counts as an error.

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
