"""Pooling the members' probabilities with factors learned from validation rows."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skcombine._engines.calibration import affordable_rows, fit_factors, fit_temperature
from skcombine._engines.engine import Bounds, odds_between
from skcombine._engines.graph import ROUNDING, GraphSupport, Operators
from skcombine._engines.pooling import PoolEngine, fill_gaps
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Indices, Mask
from skcombine.rules._base import ADDS_UP, Abilities, BlockwiseRule

_ADDEND = 0.04
_SCALE = 4


class LearnedSoftVote(BlockwiseRule):
    """Learn how much to trust each member's probabilities.

    The support is a softmax over a bias per class plus fitted multiples of each
    member's probabilities and of their logarithms. No factor is negative, and each is
    drawn toward an equal share, so the rule needs few rows. The mean of the other
    members stands in for one that is missing.

    Attributes
    ----------
    weights_ : ndarray of shape (n_members,)
        Each member's share of the fitted factors. A member with 0 has no say.

    Examples
    --------
    The first member is informative, and the second is not:

    >>> from skcombine import rules
    >>> scores = [[[0.8, 0.2], [0.3, 0.7]], [[0.2, 0.8], [0.3, 0.7]]] * 20
    >>> outputs = rules.Outputs(scores, classes=["a", "b"])
    >>> rules.LearnedSoftVote().fit(outputs, [0, 1] * 20).support(outputs)[0].round(1)
    array([1., 0.])
    """

    level = "probability"

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the factors and the bias by penalised likelihood, and return self."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        n_members, n_classes = len(table.member_names), table.n_classes
        is_usable = table.shared_rows() & (weight > 0)
        rows = affordable_rows(is_usable, 2 * n_members * n_classes)
        scores, truth, weight = table.by_member[:, rows], truth[rows], weight[rows]
        # A member that never votes would be fitted as a copy of the others' mean.
        has_say = np.any(~np.isnan(scores[:, :, 0]), axis=1)
        self._factors_, self._bias_ = np.zeros(2 * n_members), np.zeros(n_classes)
        while has_say.any():
            factors, self._bias_ = _fit_terms(scores[has_say], truth, weight)
            self._factors_[np.tile(has_say, 2)] = factors
            is_idle = has_say & (self.weights_ == 0)
            if not (is_idle.any() and np.isnan(scores[has_say]).any()):
                break
            has_say &= ~is_idle  # its table must not fill the others' gaps
        return self

    @property
    def weights_(self) -> Floats:
        """Each member's share of the fitted factors."""
        totals = self._factors_.reshape(2, -1).sum(axis=0)
        return totals / (totals.sum() or 1)

    def _declared(self) -> Abilities:
        return ADDS_UP._replace(learns=True)

    def _contributors(self, panel: Panel) -> Mask:
        return (self.weights_ > 0) | ~self.weights_.any()

    def _pruned(self, is_kept: Mask) -> Self:
        pruned = copy.copy(self)
        vars(pruned).update(_factors_=self._factors_[np.tile(is_kept, 2)])
        return pruned

    def _engine(self, table: OutputTable) -> PoolEngine:
        has_say = self._contributors(table.panel)
        return _FactorEngine(self._factors_, self._bias_, has_say, table)


class _FactorEngine(PoolEngine):
    is_log = True

    def __init__(
        self, factors: Floats, bias: Floats, has_say: Mask, table: OutputTable
    ) -> None:
        super().__init__(has_say.astype(float), table)
        self.factors, self.bias = factors.reshape(2, -1), bias

    def pool(self, scores: Floats, is_cast: Mask) -> Floats:
        terms = _terms(fill_gaps(scores, self.weights > 0))
        logits = np.einsum("t,trk->rk", self.factors.ravel(), terms)
        return special.softmax(logits + self.bias, axis=1)

    def term_of_scores(self, member: int, scores: Floats) -> Floats:
        log, linear = _terms(scores[None])
        return self.factors[0, member] * log + self.factors[1, member] * linear

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        # A gap is filled from the other members, so it is open too.
        factors, known = self.factors @ ~block.is_cast(), totals + self.bias[:, None]
        least, most = (
            known + _terms(np.full((1, 1, self.n_classes), end))[:, 0, 0] @ factors
            for end in (0.0, 1.0)
        )
        return odds_between(least, most)

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        of_logs, of_proba = self.factors[:, has_say]
        logs = graph.op("Log", graph.op("Add", by_member, _ADDEND / self.n_classes))
        total = graph.op(
            "Add",
            graph.weighted_sum(logs, of_logs),
            graph.weighted_sum(by_member, _SCALE * of_proba),
        )
        support = graph.op("Softmax", graph.op("Add", total, self.bias))
        return GraphSupport(support, ROUNDING)


def _fit_terms(scores: Floats, truth: Indices, weight: Floats) -> tuple[Floats, Floats]:
    rows = ~np.isnan(scores[:, :, 0]).all(axis=0)
    filled = fill_gaps(scores[:, rows])
    terms = _terms(filled).transpose(0, 2, 1).copy()
    truth, weight = truth[rows], weight[rows]
    temperature = fit_temperature(terms.sum(axis=0), truth, weight, len(terms))
    return fit_factors(
        terms.reshape(len(terms), -1),
        np.zeros((scores.shape[2], 1)),
        truth,
        weight,
        start=np.full(len(terms), temperature),
        penalty=3.0,
    )


def _terms(probabilities: Floats) -> Floats:
    # The log tells unlikely classes apart, and P itself the likely ones. The small
    # addend keeps a confident mistake from costing without limit.
    logs = np.log(probabilities + _ADDEND / probabilities.shape[2])
    return np.concatenate([logs, _SCALE * probabilities])
