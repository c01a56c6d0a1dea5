"""Whether the labelled rows look like a random sample, and what to add if not."""

import math
from typing import Any

import numpy as np
from scipy import optimize, sparse

from skcombine._data.outputs import OutputTable
from skcombine._decision import first_highest
from skcombine._types import Floats, Indices, Mask

# The bound is loose, so about 1 random sample in 100, or fewer, falls below this.
_LEAST_CHANCE = 0.025
_STEEPEST_TILT = 50.0
_CLARITY_POWER = 8  # so that only rows that are nearly unanimous count as clear
_ENOUGH_CLARITY = 0.7  # of the labelled rows, as a share of that of all rows
_MOST_CLEAR_ROWS = 5000


def with_clear_rows(
    votes: OutputTable, truth: Indices, weight: Floats, strength: float
) -> tuple[Indices, Floats]:
    """Make up for labels that were put on doubtful rows, with labels from the votes.

    On such rows even good members look no better than chance. So unlabelled rows (-1)
    get the plain vote's answer, each weighted by how clear its vote is. In all they
    weigh ``strength`` x the clarity that the labelled rows lack x those rows' weight.
    This gives each row's class and weight, which is 0 where there is still no class.
    """
    is_labelled = truth >= 0
    as_given = truth, weight * is_labelled
    is_used = (weight > 0) & votes.has_vote()
    if is_labelled[is_used].all() or not is_labelled[is_used].any():
        return as_given
    shares = votes.vote_shares()
    winner, lead = _winner_and_lead(shares)
    clarity = weight * lead**_CLARITY_POWER
    n_labels = weight @ (is_labelled & is_used)
    if_random = clarity.sum() * n_labels / (weight @ is_used)
    lack = _ENOUGH_CLARITY - clarity @ is_labelled / if_random if if_random else 0
    if lack <= 0 or not is_unlike_the_rest(shares[is_used], is_labelled[is_used]):
        return as_given
    clear = sample_of(~is_labelled & (clarity > 0), _MOST_CLEAR_ROWS)
    truth = truth.copy()
    truth[clear] = winner[clear]
    weight = weight * is_labelled
    weight[clear] = strength * lack * n_labels * clarity[clear] / clarity[clear].sum()
    return truth, weight


def sample_of(is_usable: Mask, most: int) -> Indices:
    """Pick the usable rows in order, or a fixed random sample if they are too many."""
    rows = np.flatnonzero(is_usable)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _winner_and_lead(shares: Any) -> tuple[Indices, Floats]:
    """Give each row's top class, and its lead in sparse (rows, classes) shares."""
    cells = shares.tocoo()
    first, top = first_highest(cells.row, cells.data, shares.shape[0])
    winner = cells.col.take(first, mode="clip")  # any class, on a row with no vote
    is_rival = cells.col != winner[cells.row]
    _, second = first_highest(cells.row, cells.data * is_rival, len(top))
    return winner, top - second


def is_unlike_the_rest(shares: Floats, is_labelled: Mask) -> bool:
    """Tell whether the labelled rows' votes plainly differ from the other rows'.

    ``shares`` has a row for each item, such as each class's share of its votes, and
    may be sparse. Each column is compared, and so is each row's top share, which is
    low on doubtful rows. A mild difference is missed, so False proves nothing.
    """
    if is_labelled.all() or not is_labelled.any() or not shares.sum():
        return False
    table: Any = sparse.csc_array(shares)
    table = table[:, np.flatnonzero(np.diff(table.indptr))]
    table = sparse.hstack([table, table.max(axis=1).reshape(-1, 1)], format="csc")
    chances = (
        _chance_of_gap(column.toarray().ravel(), is_labelled) for column in table.T
    )
    return min(chances) < _LEAST_CHANCE / table.shape[1]


def _chance_of_gap(values: Floats, is_labelled: Mask) -> float:
    """Bound the chance that a random sample's mean is as far out as the labelled rows'.

    This is Chernoff's bound, with each row drawn independently. A z-test would raise
    false alarms on a rare class, where one labelled row is many standard errors.
    """
    if np.ptp(values) < 1e-9:
        return 1.0
    scaled = (values - values.mean()) / values.std()
    gap = scaled[is_labelled].sum()
    drawn = is_labelled.mean()
    if gap**2 < 4 * len(values) * drawn * (1 - drawn):  # within two standard errors
        return 1.0
    steps, counts = np.unique(scaled * np.sign(gap), return_counts=True)

    def log_bound(tilt: float) -> float:
        moments = np.logaddexp(math.log1p(-drawn), math.log(drawn) + tilt * steps)
        return float(counts @ moments - tilt * abs(gap))

    return math.exp(optimize.minimize_scalar(log_bound, bounds=(0, _STEEPEST_TILT)).fun)
