"""Rules on (members, rows, classes) scores. A member's row of NaN is a missing vote."""

from abc import abstractmethod

import numpy as np
from scipy import special, stats

from skcombine._rules.calibration import affordable_rows, fit_factors, fit_temperature
from skcombine._rules.evidence import rows_in_block
from skcombine._rules.rule import Rule
from skcombine._types import Codes, Floats, Mask

_TINY = 1e-15  # stands in for a zero, which would wipe out a product


class PoolRule(Rule):
    """Pools the scores of those members that voted and have a weight."""

    def __init__(self, weights: Floats, frequencies: Floats) -> None:
        block_rows = rows_in_block(len(weights) * len(frequencies))
        super().__init__(len(weights), frequencies, block_rows)
        self.weights = weights / weights.max()

    def support(self, outputs: Floats) -> Floats:
        """Give the pooled scores."""
        is_cast = ~np.isnan(outputs[:, :, 0]) & (self.weights > 0)[:, None]
        has_vote = is_cast.any(axis=0)
        if has_vote.all():
            return self._pool(outputs, is_cast).T
        support = np.zeros(outputs.shape[1:])
        support[has_vote] = self._pool(outputs[:, has_vote], is_cast[:, has_vote])
        return support.T

    @abstractmethod
    def _pool(self, scores: Floats, is_cast: Mask) -> Floats:
        """Give the (rows, classes) support of rows that all have a vote."""

    def _weighted_sum(self, scores: Floats, is_cast: Mask) -> Floats:
        if not is_cast.all():
            scores = np.where(is_cast[:, :, None], scores, 0)
        return np.einsum("m,mrk->rk", self.weights, scores)


class RankRule(PoolRule):
    """Borda's count: the mean rank, from 0 for last place to 1 for first."""

    def _pool(self, scores: Floats, is_cast: Mask) -> Floats:
        if self.n_classes == 1:
            return np.ones(scores.shape[1:])
        points = (self.n_classes - ranks(scores)) / (self.n_classes - 1)
        return self._weighted_sum(points, is_cast) / (self.weights @ is_cast)[:, None]


class MeanRule(PoolRule):
    """The weighted mean of probabilities."""

    def _pool(self, scores: Floats, is_cast: Mask) -> Floats:
        return _summing_to_one(self._weighted_sum(scores, is_cast))


class ProductRule(PoolRule):
    """The product of probabilities, with weights of mean 1 as exponents."""

    def _pool(self, scores: Floats, is_cast: Mask) -> Floats:
        logs = self._weighted_sum(np.log(np.maximum(scores, _TINY)), is_cast)
        return special.softmax(logs / self.weights.mean(), axis=1)


class OrderRule(PoolRule):
    """The least, the middle or the greatest of each class's probabilities."""

    def __init__(self, statistic: str, n_members: int, frequencies: Floats) -> None:
        super().__init__(np.ones(n_members), frequencies)
        self.quantile = {"min": 0.0, "median": 0.5, "max": 1.0}[statistic]

    def _pool(self, scores: Floats, is_cast: Mask) -> Floats:
        ordered = np.sort(scores, axis=0)  # NaN sorts last
        position = self.quantile * (is_cast.sum(axis=0) - 1)
        rows = np.arange(len(position))
        below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
        return _summing_to_one(ordered[below, rows] + ordered[above, rows])


class LearnedRule(PoolRule):
    """A softmax over fitted multiples of each member's log P and of its P."""

    def __init__(self, factors: Floats, bias: Floats, frequencies: Floats) -> None:
        super().__init__(np.ones(len(factors) // 2), frequencies)
        self.factors = factors
        self.bias = bias

    def _pool(self, scores: Floats, is_cast: Mask) -> Floats:
        logits = np.einsum("t,trk->rk", self.factors, _terms(scores))
        return special.softmax(logits + self.bias, axis=1)


def fit_learned_rule(
    probabilities: Floats, truth: Codes, weight: Floats
) -> tuple[Floats, Floats]:
    """Fit the factors and the bias of a `LearnedRule`."""
    n_terms, n_classes = 2 * len(probabilities), probabilities.shape[2]
    has_vote = ~np.isnan(probabilities[:, :, 0]).all(axis=0)
    rows = affordable_rows(has_vote & (weight > 0), n_terms * n_classes)
    terms = np.ascontiguousarray(_terms(probabilities[:, rows]).transpose(0, 2, 1))
    truth, weight = truth[rows], weight[rows]
    temperature = fit_temperature(terms.sum(axis=0), truth, weight, n_terms)
    return fit_factors(
        terms.reshape(n_terms, n_classes * len(rows)),
        np.zeros((n_classes, 1)),
        truth,
        weight,
        start=np.full(n_terms, temperature),
        penalty=3.0,
    )


def ranks(scores: Floats) -> Floats:
    """Rank along the last axis, 1 for the highest; tied classes share their ranks."""
    return stats.rankdata(-scores, axis=-1)


def _terms(probabilities: Floats) -> Floats:
    # The log tells unlikely classes apart, and P itself the likely ones. The small
    # addend keeps a confident mistake from costing without limit.
    logs = np.log(probabilities + 0.04 / probabilities.shape[2])
    return np.nan_to_num(np.concatenate([logs, 4 * probabilities]), copy=False)


def _summing_to_one(scores: Floats) -> Floats:
    sums = scores.sum(axis=1, keepdims=True)
    return scores / np.where(sums > 0, sums, 1)
