"""Random votes from members of a known accuracy and dependence."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.utils import check_random_state

from skcombine._arguments import check_accuracies, check_count, check_share
from skcombine._messages import show
from skcombine._types import Indices, Seed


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
    accuracies = check_accuracies("accuracies", accuracies)
    n_samples = check_count("n_samples", n_samples)
    n_classes = check_count("n_classes", n_classes, least=2)
    correlation = check_share("correlation", correlation)
    random = _check_seed(random_state)

    shape = (n_samples, len(accuracies))
    y = random.randint(n_classes, size=n_samples, dtype=np.intp)
    shared, own = random.standard_normal((n_samples, 1)), random.standard_normal(shape)
    z = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    offsets = random.randint(1, n_classes, size=shape, dtype=np.intp)
    offsets[z < ndtri(accuracies)] = 0
    return SimulatedVotes((y[:, None] + offsets) % n_classes, y)


def _check_seed(random_state: Seed) -> np.random.RandomState:
    try:
        return check_random_state(random_state)
    except ValueError:
        raise ValueError(
            "random_state must be None, a whole number from 0 to 2**32 - 1, or a "
            f"numpy.random.RandomState; got {show(random_state)}."
        ) from None
