"""Pooling the members' probabilities with factors learned from validation rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skcombine._outputs.outputs import Outputs
from skcombine._types import Floats, Mask
from skcombine.rules._base import BlockwiseRule
from skcombine.rules._calibration import affordable_rows, fit_factors, fit_temperature
from skcombine.rules._soft_vote import PoolEngine


class LearnedSoftVote(BlockwiseRule):
    """Learn how much to trust each member's probabilities.

    The support is a softmax over a bias per class plus fitted multiples of each
    member's probabilities and of their logarithms. No factor is negative, and each is
    drawn toward an equal share, so the rule needs few rows.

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
        truth, weight = self._check_fit(outputs, y, sample_weight)
        n_terms, n_classes = 2 * len(outputs.member_names), outputs.n_classes
        is_usable = outputs._shared_rows() & (weight > 0)
        rows = affordable_rows(is_usable, n_terms * n_classes)
        terms = _terms(outputs._by_member[:, rows]).transpose(0, 2, 1).copy()
        truth, weight = truth[rows], weight[rows]
        temperature = fit_temperature(terms.sum(axis=0), truth, weight, n_terms)
        self._factors_, self._bias_ = fit_factors(
            terms.reshape(n_terms, n_classes * len(rows)),
            np.zeros((n_classes, 1)),
            truth,
            weight,
            start=np.full(n_terms, temperature),
            penalty=3.0,
        )
        return self

    def _block_engine(self, outputs: Outputs) -> PoolEngine:
        return PoolEngine(self._pool, np.ones(len(self._factors_) // 2), outputs)

    def _pool(self, scores: Floats, is_cast: Mask, _: Floats) -> Floats:
        logits = np.einsum("t,trk->rk", self._factors_, _terms(scores))
        return special.softmax(logits + self._bias_, axis=1)


def _terms(probabilities: Floats) -> Floats:
    # The log tells unlikely classes apart, and P itself the likely ones. The small
    # addend keeps a confident mistake from costing without limit.
    logs = np.log(probabilities + 0.04 / probabilities.shape[2])
    return np.nan_to_num(np.concatenate([logs, 4 * probabilities]), copy=False)
