"""Whether the rows that have a true label look like a random sample of all rows."""

import math
from typing import Any

import numpy as np
from scipy import optimize, sparse

from skcombine._types import Floats, Mask

# The bound is loose, so about 1 random sample in 100, or fewer, falls below this.
_LEAST_CHANCE = 0.025
_STEEPEST_TILT = 50.0


def is_unlike_the_rest(shares: Floats, is_labelled: Mask) -> bool:
    """Tell whether the labelled rows' votes plainly differ from the other rows'.

    ``shares`` has a row for each item, such as each class's share of its votes, and
    may be sparse. Each column is compared, and so is each row's top share, which is
    low on doubtful rows. A mild difference is missed, so False proves nothing.
    """
    if is_labelled.all() or not is_labelled.any() or not shares.shape[1]:
        return False
    table: Any = sparse.csc_array(shares)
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
