"""What the rules on scores share: pooling the members that voted."""

from abc import abstractmethod

import numpy as np

from skcombine._engines.engine import Bounds, Engine, Omissions, rows_in_block
from skcombine._engines.graph import ROUNDING, GraphSupport, Operators
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Mask

TINY = 1e-15  # stands in for a zero, which would wipe out a product


class PoolEngine(Engine):
    """Pools the scores of those members that voted and have a weight."""

    def __init__(self, weights: Floats, table: OutputTable) -> None:
        super().__init__(table.panel, rows_in_block(len(weights) * table.n_classes))
        self.weights = weights / weights.max()
        self.tie_slack = 4 * table.precision

    @abstractmethod
    def pool(self, scores: Floats, is_cast: Mask) -> Floats:
        """Give the (rows, classes) support of rows that all have a vote.

        ``is_cast`` marks which of the (members, rows, classes) scores count.
        """

    def term_of_scores(self, member: int, scores: Floats) -> Floats:
        """Give what one member's (rows, classes) scores add."""
        return scores

    def term(self, member: int, output: Array) -> Floats:
        added = self.term_of_scores(member, output).T
        return np.where(np.isnan(output[:, 0]), 0, added)

    def block_support(self, block: OutputTable) -> Floats:
        scores = block.by_member
        is_cast = block.is_cast() & (self.weights > 0)[:, None]
        has_vote = is_cast.any(axis=0)
        if has_vote.all():
            support = self.pool(scores, is_cast).T
        else:
            support = np.zeros(scores.shape[:0:-1])
            support[:, has_vote] = self.pool(
                scores[:, has_vote], is_cast[:, has_vote]
            ).T
        return self._with_near_ties(support)

    def _with_near_ties(self, support: Floats) -> Floats:
        if self.tie_slack:  # a lead within the scores' own rounding is a tie
            top = support.max(axis=0)
            support = np.where(support >= top * (1 - self.tie_slack), top, support)
        return support


class MeanEngine(PoolEngine):
    """Pools by the weighted mean."""

    def pool(self, scores: Floats, is_cast: Mask) -> Floats:
        return summing_to_one(weighted_sum(scores, is_cast, self.weights))

    def term_of_scores(self, member: int, scores: Floats) -> Floats:
        return self.weights[member] * scores

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        return Bounds(totals, totals + self.weights @ is_waiting)

    def without_each(self, block: OutputTable) -> Omissions:
        """Add the members before each one to those after it."""
        scores = np.nan_to_num(block.by_member) * self.weights[:, None, None]
        others = np.zeros_like(scores)
        others[1:] += scores[:-1].cumsum(axis=0)
        others[:-1] += scores[:0:-1].cumsum(axis=0)[::-1]
        members, rows = np.nonzero(block.is_cast())
        support = self._with_near_ties(summing_to_one(others[members, rows]).T)
        return Omissions(rows, members, support, self.lead_in(support, block))

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        total = graph.weighted_sum(by_member, self.weights[has_say])
        return GraphSupport(graph.summing_to_one(total), ROUNDING)


def weighted_sum(scores: Floats, is_cast: Mask, weights: Floats) -> Floats:
    """Add up the members' scores, leaving out the missing ones."""
    if not is_cast.all():
        scores = np.where(is_cast[:, :, None], scores, 0)
    return np.einsum("m,mrk->rk", weights, scores)


def summing_to_one(scores: Floats) -> Floats:
    """Scale each row of (rows, classes) scores, unless it is all zero."""
    sums = scores.sum(axis=1, keepdims=True)
    return scores / np.where(sums > 0, sums, 1)


def fill_gaps(scores: Floats, has_say: Mask | None = None) -> Floats:
    """Put the mean of the present members that have a say where one is missing.

    ``scores`` is (members, rows, classes). Where none is present, the gaps are zeros.
    """
    is_cast = ~np.isnan(scores[:, :, 0])
    if is_cast.all():
        return scores
    has_say = np.ones(len(scores), dtype=bool) if has_say is None else has_say
    total = weighted_sum(scores, is_cast, has_say.astype(float))
    mean = total / np.maximum(is_cast[has_say].sum(axis=0), 1)[:, None]
    return np.where(is_cast[:, :, None], scores, mean)
