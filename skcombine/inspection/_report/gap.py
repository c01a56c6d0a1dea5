"""A 95% confidence interval for the ensemble's score minus a member's."""

import math
from collections.abc import Callable

import numpy as np
from scipy import stats

from skcombine._types import Codes, Indices

N_GROUPS = 40
# A score can rest on a rare class alone, whose few rows may all agree by luck.
_FEWEST_RARE_ROWS = 10


def accuracy_interval(wins: int, losses: int, n_rows: int) -> list[float] | None:
    """Widen Wald's interval so that it holds 0 wherever McNemar's test is in doubt."""
    if not (n_differing := wins + losses):
        return None
    lead = wins - losses
    half = 1.96 * math.sqrt(n_differing - lead**2 / n_rows)
    exact = stats.binomtest(wins, n_differing).proportion_ci()
    ends = [lead - half, lead + half, *(n_differing * (2 * end - 1) for end in exact)]
    return [max(-1.0, float(min(ends)) / n_rows), min(1.0, float(max(ends)) / n_rows)]


def jackknife_interval(
    gap_on: Callable[[Indices], float | None], truth: Codes
) -> list[float] | None:
    """Leave out each of a few random groups of rows; None if that shows nothing."""
    if len(truth) - np.bincount(truth, minlength=1).max() < _FEWEST_RARE_ROWS:
        return None
    n_groups = min(N_GROUPS, len(truth))
    groups = np.random.default_rng(0).permutation(len(truth)) % n_groups
    # No row is in the first of these groups, which gives the gap itself.
    kept = (np.flatnonzero(groups != group) for group in range(-1, n_groups))
    gaps = np.array([*map(gap_on, kept)], dtype=float)
    if not (np.isfinite(gaps).all() and np.ptp(gaps) > 1e-12):
        return None
    half = stats.t.ppf(0.975, n_groups - 1) * math.sqrt(n_groups - 1) * gaps[1:].std()
    return [float(gaps[0] - half), float(gaps[0] + half)]
