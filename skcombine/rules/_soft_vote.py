"""Pooling the members' probabilities by a fixed formula."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from skcombine._arguments import check_option
from skcombine._messages import show
from skcombine._outputs.outputs import Outputs, Panel
from skcombine._types import Floats, Mask
from skcombine.rules._base import BlockwiseRule, Engine, Omissions, rows_in_block

TINY = 1e-15  # stands in for a zero, which would wipe out a product
_QUANTILES = {"median": 0.5, "min": 0.0, "max": 1.0}

#: From (members, rows, classes) scores, the (members, rows) mask of those that count,
#: and the members' weights, to the (rows, classes) support. Every row has a vote.
Pool: TypeAlias = Callable[[Floats, Mask, Floats], Floats]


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

    def _block_engine(self, outputs: Outputs) -> "PoolEngine":
        weights = self._member_weights(outputs._panel)
        pool: Pool = mean_of
        if self.how == "product":  # pruned members still count in the mean weight
            pool = partial(_product_of, len(weights) + outputs._panel.n_pruned)
        if self.how in _QUANTILES:
            pool = partial(_quantile_of, _QUANTILES[self.how])
        return PoolEngine(pool, weights, outputs)


class PoolEngine(Engine):
    """Pools the scores of those members that voted and have a weight."""

    def __init__(self, pool: Pool, weights: Floats, outputs: Outputs) -> None:
        super().__init__(
            outputs._panel, rows_in_block(len(weights) * outputs.n_classes)
        )
        self.pool = pool
        self.weights = weights / weights.max()
        self.tie_slack = 4 * outputs._precision

    def block_support(self, block: Outputs) -> Floats:
        """Give the pooled scores."""
        scores = block._by_member
        is_cast = block._is_cast() & (self.weights > 0)[:, None]
        has_vote = is_cast.any(axis=0)
        if has_vote.all():
            support = self.pool(scores, is_cast, self.weights).T
        else:
            support = np.zeros(scores.shape[:0:-1])
            support[:, has_vote] = self.pool(
                scores[:, has_vote], is_cast[:, has_vote], self.weights
            ).T
        return self._with_near_ties(support)

    def without_each(self, block: Outputs) -> Omissions | None:
        """For the mean, add the members before each one to those after it."""
        if self.pool is not mean_of:
            return None
        scores = np.nan_to_num(block._by_member) * self.weights[:, None, None]
        others = np.zeros_like(scores)
        others[1:] += scores[:-1].cumsum(axis=0)
        others[:-1] += scores[:0:-1].cumsum(axis=0)[::-1]
        members, rows = np.nonzero(block._is_cast())
        support = self._with_near_ties(_summing_to_one(others[members, rows]).T)
        return Omissions(rows, members, support, self.lead_in(support, block))

    def _with_near_ties(self, support: Floats) -> Floats:
        if self.tie_slack:  # a lead within the scores' own rounding is a tie
            top = support.max(axis=0)
            support = np.where(support >= top * (1 - self.tie_slack), top, support)
        return support


def weighted_sum(scores: Floats, is_cast: Mask, weights: Floats) -> Floats:
    """Add up the members' scores, leaving out the missing ones."""
    if not is_cast.all():
        scores = np.where(is_cast[:, :, None], scores, 0)
    return np.einsum("m,mrk->rk", weights, scores)


def mean_of(scores: Floats, is_cast: Mask, weights: Floats) -> Floats:
    """Pool by the weighted mean."""
    return _summing_to_one(weighted_sum(scores, is_cast, weights))


def _product_of(
    n_members: int, scores: Floats, is_cast: Mask, weights: Floats
) -> Floats:
    logs = weighted_sum(np.log(np.maximum(scores, TINY)), is_cast, weights)
    return special.softmax(logs / (weights.sum() / n_members), axis=1)


def _quantile_of(quantile: float, scores: Floats, is_cast: Mask, _: Floats) -> Floats:
    ordered = np.sort(scores, axis=0)  # NaN sorts last
    position = quantile * (is_cast.sum(axis=0) - 1)
    rows = np.arange(len(position))
    below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
    return _summing_to_one(ordered[below, rows] + ordered[above, rows])


def _summing_to_one(scores: Floats) -> Floats:
    sums = scores.sum(axis=1, keepdims=True)
    return scores / np.where(sums > 0, sums, 1)
