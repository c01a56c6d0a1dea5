"""Panels whose members each have their own level of output, and their own scale."""

from dataclasses import replace

import numpy as np

from skcombine._outputs.panel import Prediction
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import VoteReader
from skcombine._types import Array, Floats, Indices, Mask

_CLEAR_GAIN = 0.05  # in sensitivity plus specificity


class OneHotReader(VoteReader):
    """Reads a member's labels into a table that has a column for each class."""

    def read(self, name: str, prediction: Prediction, out: Array) -> Floats | None:
        (codes,) = self.blank(1, len(out))
        confidence = super().read(name, prediction, codes)
        out[:] = codes[:, None] == np.arange(len(self.classes))
        out[codes == self.codec.missing] = np.nan
        return confidence


def find_midpoints(table: OutputTable, truth: Indices, is_free: Mask) -> Floats | None:
    """Find where each lone column of scores turns to the second class; else NaN.

    Grades from 0 to 10 turn at 5, and margins at 0, if that lies between the two
    classes' mean scores and no long tail misleads. ``is_free`` marks the members whose
    scale is unknown.
    """
    if table.holds_votes or table.n_classes != 2:
        return None
    first, second = table.by_member.transpose(2, 0, 1)
    low, high = np.fmin.reduce(second, axis=1), np.fmax.reduce(second, axis=1)
    is_lone = ~np.any(np.abs(first + second) > 0, axis=1)
    shares = [table.is_cast() & (truth == code) for code in (0, 1)]
    means = [
        np.sum(np.nan_to_num(second) * (own / own.sum(1, keepdims=True).clip(1)), 1)
        for own in shares
    ]
    usual = [np.zeros(len(low)), low / 2 + high / 2]
    parts_them = [
        np.sign(cut - means[0]) * np.sign(means[1] - cut) > 0 for cut in usual
    ]
    midpoints = np.select(parts_them, usual, means[0] / 2 + means[1] / 2)
    if not (is_lone := is_lone & is_free).any():
        return None
    for member in np.flatnonzero(is_lone):
        by_class = [second[member, own[member]] for own in shares]
        midpoints[member] = _despite_tails(midpoints[member], *by_class)
    return np.where(is_lone, midpoints, np.nan)


def _despite_tails(cut: float, first: Floats, second: Floats) -> float:
    """Cut two classes' scores by rank, if that is clearly better than ``cut``."""
    if not (n_rarer := min(len(first), len(second))):
        return cut
    scores = np.concatenate([first, second])
    weight = np.repeat([1 / len(first), 1 / len(second)], [len(first), len(second)])
    order = scores.argsort()
    median = scores[order[weight[order].cumsum().searchsorted(1 - 1e-9)]]
    usual, by_rank = (np.mean(second > c) - np.mean(first > c) for c in (cut, median))
    return median if by_rank - usual > _CLEAR_GAIN + n_rarer**-0.5 else cut


def around_midpoints(table: OutputTable) -> OutputTable:
    """Mirror each lone column of scores around its midpoint, for the first class."""
    if table.panel.midpoints is None or table.holds_votes:
        return table
    cells = table.cells.copy()
    cells[:, :, 0] += 2 * np.nan_to_num(table.panel.midpoints)[:, None]
    return replace(table, cells=cells)
