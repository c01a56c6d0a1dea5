"""Pooling the members' probabilities with factors learned from validation rows."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skcombine._engines.calibration import affordable_rows, fit_factors, fit_temperature
from skcombine._outputs.outputs import Outputs, Panel
from skcombine._types import Floats, Indices, Mask
from skcombine.rules._base import BlockwiseRule
from skcombine.rules._soft_vote import PoolEngine, weighted_sum

LOG_ADDEND = 0.04
PROBABILITY_SCALE = 4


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
        truth, weight = self._check_fit(outputs, y, sample_weight)
        n_members, n_classes = len(outputs.member_names), outputs.n_classes
        is_usable = outputs._shared_rows() & (weight > 0)
        rows = affordable_rows(is_usable, 2 * n_members * n_classes)
        scores, truth, weight = outputs._by_member[:, rows], truth[rows], weight[rows]
        # A member that never votes would be fitted as a copy of the others' mean.
        has_say = np.any(~np.isnan(scores[:, :, 0]), axis=1)
        self._factors_, self._bias_ = np.zeros(2 * n_members), np.zeros(n_classes)
        while has_say.any():
            factors, self._bias_ = _fit_terms(scores[has_say], truth, weight)
            self._factors_[np.tile(has_say, 2)] = factors
            is_idle = has_say & (self.weights_ == 0)
            if not (is_idle.any() and np.isnan(scores[has_say]).any()):
                break
            has_say &= ~is_idle  # its outputs must not fill the others' gaps
        return self

    @property
    def weights_(self) -> Floats:
        """Each member's share of the fitted factors."""
        totals = self._factors_.reshape(2, -1).sum(axis=0)
        return totals / (totals.sum() or 1)

    def _has_say(self, panel: Panel) -> Mask:
        return (self.weights_ > 0) | ~self.weights_.any()

    def _pruned(self, is_kept: Mask) -> Self:
        pruned = copy.copy(self)
        pruned._factors_ = self._factors_[np.tile(is_kept, 2)]
        return pruned

    def _block_engine(self, outputs: Outputs) -> PoolEngine:
        return PoolEngine(
            self._pool, self._has_say(outputs._panel).astype(float), outputs
        )

    def _pool(self, scores: Floats, is_cast: Mask, weights: Floats) -> Floats:
        terms = _terms(fill_gaps(scores, weights > 0))
        logits = np.einsum("t,trk->rk", self._factors_, terms)
        return special.softmax(logits + self._bias_, axis=1)


def fill_gaps(scores: Floats, has_say: Mask) -> Floats:
    """Put the mean of the present members that have a say where one is missing.

    ``scores`` is (members, rows, classes). Where none is present, the gaps are zeros.
    """
    is_cast = ~np.isnan(scores[:, :, 0])
    if is_cast.all():
        return scores
    total = weighted_sum(scores, is_cast, has_say.astype(float))
    mean = total / np.maximum(is_cast[has_say].sum(axis=0), 1)[:, None]
    return np.where(is_cast[:, :, None], scores, mean)


def _fit_terms(scores: Floats, truth: Indices, weight: Floats) -> tuple[Floats, Floats]:
    rows = ~np.isnan(scores[:, :, 0]).all(axis=0)
    filled = fill_gaps(scores[:, rows], np.ones(len(scores), dtype=bool))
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
    logs = np.log(probabilities + LOG_ADDEND / probabilities.shape[2])
    return np.concatenate([logs, PROBABILITY_SCALE * probabilities])
