"""Borda's count."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skcombine._engines.engine import Bounds
from skcombine._engines.pooling import PoolEngine, weighted_sum
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Mask
from skcombine.rules._base import ADDS_UP, Abilities, BlockwiseRule


class Borda(BlockwiseRule):
    """Average the order in which each member puts the classes.

    A class's support is its mean rank, scaled from 0 (last for every member) to 1
    (first for every member). Tied classes share their ranks. Only the order counts, so
    probabilities and margins on any scale can be mixed.

    Parameters
    ----------
    weights : array-like, default=None
        A weight for each entry of the combiner's `estimators`, dropped ones included.

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[[9, 5, 1], [0.1, 0.6, 0.3]]], ["a", "b", "c"])
    >>> rules.Borda().support(outputs)
    array([[0.5 , 0.75, 0.25]])
    """

    level = "score"

    def __init__(self, weights: ArrayLike | None = None) -> None:
        self.weights = weights

    def _declared(self) -> Abilities:
        return ADDS_UP._replace(exports=False)

    def _check_arguments(self, panel: Panel) -> None:
        self._member_weights(panel)

    def _member_weights(self, panel: Panel) -> Floats:
        return panel.weights(self.weights)

    def _engine(self, table: OutputTable) -> PoolEngine:
        return _MeanRankEngine(self._member_weights(table.panel), table)


def ranks(scores: Floats) -> Floats:
    """Rank along the last axis, 1 for the highest; tied classes share their ranks."""
    return stats.rankdata(-scores, axis=-1)


def _points_of(scores: Floats) -> Floats:
    """Give the top class 1 point, the last 0, and the others even steps between."""
    n_classes = scores.shape[-1]
    return (n_classes - ranks(scores)) / max(n_classes - 1, 1)


class _MeanRankEngine(PoolEngine):
    def pool(self, scores: Floats, is_cast: Mask) -> Floats:
        if self.n_classes == 1:
            return np.ones(scores.shape[1:])
        points = weighted_sum(_points_of(scores), is_cast, self.weights)
        return points / (self.weights @ is_cast)[:, None]

    def term_of_scores(self, member: int, scores: Floats) -> Floats:
        return self.weights[member] * _points_of(scores)

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        to_come = self.weights @ is_waiting
        return Bounds(totals, totals + to_come, block.sum_cast(self.weights) + to_come)
