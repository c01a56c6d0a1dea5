"""Setting how clear a guess must be for a row to stop, by split conformal prediction.

Each stage of a cascade has a guess for a row, and a *clearance* that says how sure it
is. The row stops at the first stage whose clearance is over the threshold.
"""

import math
from collections.abc import Iterable

import numpy as np

from skcombine._types import Array, Floats, Indices

SLACK = 1e-6


def can_bound(max_changed: float, n_rows: int) -> bool:
    """Tell whether there are enough rows to show that so few answers change."""
    return max_changed * n_rows >= 1 - 1e-13


def rows_to_hold(max_changed: float, n_rows: int, n_to_learn: int) -> tuple[int, int]:
    """Give how many rows set the threshold, and the rank of the risk that it is."""
    # The bound is n_changed / (rows + 1), so only some sizes use all of the budget.
    n_spare = max(n_rows / 2, n_rows - n_to_learn)
    n_changed = max(1, min(round(max_changed * n_spare), int(max_changed * n_rows)))
    return math.ceil(n_changed / max_changed * (1 - 1e-12)) - 1, n_changed


def risks_of(stages: Iterable[tuple[Indices, Floats]], full: Array) -> Floats:
    """Give each row the lowest threshold from which on its answer stays ``full``."""
    risks, highest = np.zeros((2, len(full)))
    for guess, clearance in stages:
        # Only a new high can be the first to pass a threshold.
        risks = np.where((guess != full) & (clearance > highest), clearance, risks)
        highest = np.maximum(highest, clearance)
    return risks


def just_above(clearance: float) -> float:
    """Give the threshold at which rows of this clearance go on."""
    # Votes give equal clearances, and rounding must not lift one over the other.
    return float(clearance * (1 + SLACK) + SLACK)
