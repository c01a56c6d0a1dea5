"""Pooling the members' probabilities by a fixed formula."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skcombine._arguments import check_option, is_word
from skcombine._engines.engine import Bounds, odds_between
from skcombine._engines.graph import ROUNDING, GraphSupport, Operators
from skcombine._engines.pooling import (
    TINY,
    MeanEngine,
    PoolEngine,
    summing_to_one,
    weighted_sum,
)
from skcombine._messages import show
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Mask
from skcombine.rules._base import ADDS_UP, Abilities, BlockwiseRule

_QUANTILES = {"median": 0.5, "min": 0.0, "max": 1.0}


class SoftVote(BlockwiseRule):
    """Pool the members' probabilities by a fixed formula, and scale them to sum to 1.

    At its defaults this equals `VotingClassifier(voting="soft")`.

    Parameters
    ----------
    how : {"mean", "product", "median", "min", "max"}, default="mean"
        How each class's probabilities are pooled. "product" reads a zero as 1e-15. If
        "min" or "median" leaves every class at zero, the row counts as having no vote.
    weights : array-like, default=None
        For "mean" and "product": a weight for each entry of the combiner's
        `estimators`. A product uses them as exponents, scaled to a mean of 1.

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[[0.6, 0.4], [0.6, 0.4], [0.0, 1.0]]], ["a", "b"])
    >>> rules.SoftVote().support(outputs), rules.SoftVote("median").support(outputs)
    (array([[0.4, 0.6]]), array([[0.6, 0.4]]))
    """

    level = "probability"

    def __init__(self, how: str = "mean", weights: ArrayLike | None = None) -> None:
        self.how = how
        self.weights = weights

    def _declared(self) -> Abilities:
        # Under "min" and "max", the last member can always overturn the others.
        settles = not (is_word(self.how, "min") or is_word(self.how, "max"))
        return ADDS_UP._replace(settles=settles)

    def _check_arguments(self, panel: Panel) -> None:
        self._member_weights(panel)

    def _member_weights(self, panel: Panel) -> Floats:
        check_option("how", self.how, ["mean", "product", *_QUANTILES])
        if self.weights is not None and self.how in _QUANTILES:
            raise ValueError(
                f"weights={show(self.weights)} has no effect with how={self.how!r}. "
                "Use 'mean' or 'product', or leave weights out."
            )
        return panel.weights(self.weights)

    def _engine(self, table: OutputTable) -> PoolEngine:
        weights = self._member_weights(table.panel)
        if self.how in _QUANTILES:
            return _QuantileEngine(self.how, weights, table)
        return (MeanEngine if self.how == "mean" else _ProductEngine)(weights, table)


class _ProductEngine(PoolEngine):
    is_log = True

    def __init__(self, weights: Floats, table: OutputTable) -> None:
        super().__init__(weights, table)
        n_members = len(weights) + table.panel.n_pruned  # those count in the mean too
        self.mean_weight = self.weights.sum() / n_members
        self.exponents = self.weights / self.mean_weight

    def pool(self, scores: Floats, is_cast: Mask) -> Floats:
        logs = weighted_sum(np.log(np.maximum(scores, TINY)), is_cast, self.weights)
        return special.softmax(logs / self.mean_weight, axis=1)

    def term_of_scores(self, member: int, scores: Floats) -> Floats:
        return self.exponents[member] * np.log(np.maximum(scores, TINY))

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        return odds_between(totals + self.exponents @ is_waiting * np.log(TINY), totals)

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        logs = graph.op("Log", graph.op("Max", by_member, TINY))
        total = graph.weighted_sum(logs, self.exponents[has_say])
        return GraphSupport(graph.op("Softmax", total), ROUNDING)


class _QuantileEngine(PoolEngine):
    def __init__(self, how: str, weights: Floats, table: OutputTable) -> None:
        super().__init__(weights, table)
        self.how = how

    def pool(self, scores: Floats, is_cast: Mask) -> Floats:
        ordered = np.sort(scores, axis=0)  # NaN sorts last
        position = _QUANTILES[self.how] * (is_cast.sum(axis=0) - 1)
        rows = np.arange(len(position))
        below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
        return summing_to_one(ordered[below, rows] + ordered[above, rows])

    def bounds(
        self, block: OutputTable, totals: Floats, is_waiting: Mask
    ) -> Bounds | None:
        if self.how != "median":
            return None
        lowest, highest = (
            np.nanmedian(np.where(is_waiting[:, None, None], end, block.by_member), 0)
            for end in (0, 1)
        )
        return Bounds(lowest.T, highest.T)

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        raise ValueError(
            f"The soft vote by the {self.how} cannot be exported. Use 'mean' or "
            "'product'."
        )
