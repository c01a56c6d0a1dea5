"""Panels whose members each have their own level of output, and their own scale."""

from dataclasses import replace

import numpy as np

from skcombine._outputs.panel import Prediction
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import VoteReader
from skcombine._types import Array, Floats, Indices, Mask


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
    classes' mean scores. ``is_free`` marks the members whose scale is unknown.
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
    is_lone &= is_free
    return np.where(is_lone, midpoints, np.nan) if is_lone.any() else None


def around_midpoints(table: OutputTable) -> OutputTable:
    """Mirror each lone column of scores around its midpoint, for the first class."""
    if table.panel.midpoints is None or table.holds_votes:
        return table
    cells = table.cells.copy()
    cells[:, :, 0] += 2 * np.nan_to_num(table.panel.midpoints)[:, None]
    return replace(table, cells=cells)
