"""A share of some rows, and its confidence interval."""

import math
from typing import Any


def share(part: Any, whole: Any) -> float | None:
    """Divide, unless there is nothing to take a share of."""
    return float(part / whole) if whole else None


def wilson_interval(seen: float, n_rows: float, z: float) -> tuple[float, float]:
    """Give Wilson's interval for a share seen in so many rows, at quantile z."""
    pull = z**2 / n_rows
    centre = (seen + pull / 2) / (1 + pull)
    half = math.sqrt(pull * seen * (1 - seen) + pull**2 / 4) / (1 + pull)
    low, high = float(centre - half), float(centre + half)
    return max(0.0, min(low, seen)), min(1.0, max(high, seen))
