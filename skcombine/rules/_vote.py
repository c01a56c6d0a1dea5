"""The plain vote: a class's support is its share of the members' weight."""

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_option
from skcombine._engines.engine import Bounds, Omissions, rows_in_block
from skcombine._engines.evidence import EvidenceEngine, WeightEvidence, on_grid
from skcombine._engines.graph import GraphSupport, Operators
from skcombine._labels import code_type
from skcombine._lead import NAMED_FLOORS, Lead, first_leader, tied_for_top
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import CastVotes, OutputTable, SparseTable
from skcombine._types import Array, Codes, Floats, Indices, Mask
from skcombine.rules._base import ADDS_UP, Abilities, BlockwiseRule

_MOST_CANDIDATES = 48  # counting takes a pass for each; past this, one scatter wins
_FEW_ROWS = 16  # under this, one call beats a pass for each candidate
_ABILITIES = ADDS_UP._replace(named_alphas=NAMED_FLOORS)


class Vote(BlockwiseRule):
    """Count the members' labels. Nothing is learned.

    A class's support is the weight of the members that vote for it, divided by the
    weight of all members. With this rule, a combiner's `alpha` may also be "majority"
    (more than half) or "unanimity".

    Parameters
    ----------
    weights : array-like, default=None
        A weight for each entry of the combiner's `estimators`, dropped ones included.
    tie_break : {"first", "prior", "member"}, default="first"
        Which class wins a tie when `alpha` is None: the first in sorted order, the
        commonest in training, or the one that the earliest member voted for.
    share_of : {"all", "cast"}, default="all"
        Whether support is a share of all members, or of those that voted on the row.
        Use "cast" if each member sees only some rows, as in a `VoteTable`.

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[0, 1, -1]], classes=["cat", "dog"])
    >>> rules.Vote(weights=[3, 1, 1], share_of="cast").support(outputs)
    array([[0.75, 0.25]])
    """

    def __init__(
        self,
        weights: ArrayLike | None = None,
        tie_break: str = "first",
        share_of: str = "all",
    ) -> None:
        self.weights = weights
        self.tie_break = tie_break
        self.share_of = share_of

    def _declared(self) -> Abilities:
        return _ABILITIES

    def _check_arguments(self, panel: Panel) -> None:
        self._member_weights(panel)

    def _member_weights(self, panel: Panel) -> Floats:
        # All three can change after a preset's fit, so each use checks them.
        check_option("tie_break", self.tie_break, ["first", "prior", "member"])
        check_option("share_of", self.share_of, ["all", "cast"])
        return panel.weights(self.weights)

    def _engine(self, table: OutputTable) -> "VoteEngine":
        weights = self._member_weights(table.panel)
        return VoteEngine(weights, self.tie_break, self.share_of, table)


class VoteEngine(EvidenceEngine):
    """Plurality with weights and a rule for ties."""

    def __init__(
        self, weights: Floats, tie_break: str, share_of: str, table: OutputTable
    ) -> None:
        is_equal = weights.min() == weights.max()
        self.weights = np.ones(len(weights))
        if not is_equal:
            # A power of two rules out overflow, and keeps whole weights exact.
            self.weights = on_grid(np.ldexp(weights, -np.frexp(weights.max())[1]))
        super().__init__(WeightEvidence(self.weights, table.n_classes), table)
        self.tie_break = tie_break
        self.share_of, self.is_relative = share_of, share_of == "cast"
        self.is_new = np.arange(self.n_members) >= self.n_members - table.panel.n_new
        self.counts_heads = (
            is_equal
            and not table.is_sparse
            and min(self.n_members, self.n_classes) <= _MOST_CANDIDATES
        )
        if self.counts_heads:  # bytes take less room than floats
            self.block_rows = 4 * rows_in_block(max(self.n_members, 16))

    def block_support(self, block: OutputTable) -> Floats:
        """Give each class's share of the vote."""
        if self.counts_heads and self.n_classes <= _MOST_CANDIDATES:
            totals = _count_agreeing(block.by_member, self._every_class())
        else:
            totals = self.evidence.total(block)
        return totals / self._whole(block)

    def block_lead(self, block: OutputTable) -> Lead:
        """Find each row's winner, its share, and whether it leads alone."""
        if not self.counts_heads:
            candidates, counts = self._every_class(), self.evidence.total(block)
        elif self.n_classes <= self.n_members:
            candidates = self._every_class()
            counts = _count_agreeing(block.by_member, candidates)
        else:  # only a class that someone voted for can win
            candidates = votes = block.by_member
            counts = _count_agreeing(votes, candidates) * (votes < self.n_classes)
        return self._lead_among(candidates, counts, self._whole(block), block)

    def lead_in(self, support: Floats, block: OutputTable) -> Lead:
        """Find the lead in a block's support, breaking ties as asked."""
        return self._lead_among(self._every_class(), support, np.ones(1), block)

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        to_come = self.weights @ is_waiting
        whole = totals.sum(axis=0) + to_come if self.is_relative else self._whole(block)
        return Bounds(totals, totals + to_come, whole)

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        weights = self.weights[has_say]
        ballots = graph.one_hot(by_member, np.arange(self.n_classes))
        totals, whole = graph.weighted_sum(ballots, weights), weights.sum()
        if self.share_of == "cast":
            cast = graph.op("ReduceSum", totals, [1])
            whole = graph.op("Max", cast, np.finfo(float).tiny)
        preference: str | Floats | None = None
        if self.tie_break == "prior":
            preference = self.frequencies + 1
        elif self.tie_break == "member":
            earliness = np.arange(len(weights), 0.0, -1) * (weights > 0)
            backing = graph.op("Mul", ballots, earliness[:, None, None])
            earliest = graph.op("ReduceMax", backing, [0], keepdims=0)
            preference = graph.op("Add", earliest, 1.0)
        return GraphSupport(graph.op("Div", totals, whole), preference=preference)

    def support_if_unanimous(self, block: OutputTable) -> Floats | None:
        """Give the share of the weight that was cast, unless shares are of that."""
        if self.share_of == "cast":
            return None
        return block.sum_cast(self.weights) / self._whole(block)

    def without_each(self, block: OutputTable) -> Omissions:
        """Take each vote off its row's totals."""
        rows, members, votes = block.triples()
        totals = self.evidence.total(block)[:, rows]
        totals -= self.evidence.of_member(members, votes)
        whole = np.broadcast_to(self._whole(block), len(block))[rows]
        whole = whole - (self.weights * self.is_new)[members]
        if self.share_of == "cast":
            whole = np.where(totals.any(axis=0), totals.sum(axis=0), 1)
        if self.tie_break == "member":  # nothing else looks at the votes again
            cells = self._first_two_backers(block).of_rows(rows)
            is_other = cells.members != members.repeat(np.diff(cells.starts))
            block = SparseTable(cells.keeping(is_other), block.panel)
        lead = self._lead_among(self._every_class(), totals, whole, block)
        return Omissions(rows, members, totals / whole, lead)

    def _first_two_backers(self, block: OutputTable) -> CastVotes:
        """Keep the only votes that can break a tie once one vote has gone."""
        rows, members, votes = block.triples()
        backed = np.where(self.weights[members] > 0, rows * self.n_classes + votes, -1)
        order = np.lexsort((members, backed))
        is_early = np.ones(len(order), dtype=bool)
        is_early[order[2:]] = backed[order[2:]] != backed[order[:-2]]
        starts = np.searchsorted(rows, np.arange(len(block) + 1))
        return CastVotes(starts, members, votes).keeping(is_early)

    def _every_class(self) -> Codes:
        return np.arange(self.n_classes, dtype=code_type(self.n_classes))[:, None]

    def _whole(self, block: OutputTable) -> Floats:
        """Give the weight that shares are taken of."""
        if self.share_of == "all":
            if not self.is_new[-1]:
                return self.weights.sum(keepdims=True)
            # A new member counts only where it votes, or a row would depend on its
            # batch.
            new = self.weights * self.is_new
            return (self.weights - new).sum() + block.sum_cast(new)
        cast = block.sum_cast(self.weights)
        return np.where(cast > 0, cast, 1)

    def _lead_among(
        self, candidates: Codes, totals: Array, whole: Floats, block: OutputTable
    ) -> Lead:
        is_leader, top = tied_for_top(totals)
        winner, is_alone = first_leader(is_leader, self.n_classes, candidates)
        if self.tie_break != "first" and not is_alone.all():
            (tied,) = np.nonzero(~is_alone & (top > 0))
            leaders = np.where(
                is_leader[:, tied],
                np.broadcast_to(candidates, totals.shape)[:, tied],
                self.n_classes,
            )
            if self.tie_break == "prior":
                winner[tied] = self._commonest(leaders)
            else:
                rows, votes = self._earliest_backed(leaders, block.block(tied))
                winner[tied[rows]] = votes
        return self._unless_silent(Lead(winner, is_alone, top / whole), top == 0)

    def _commonest(self, leaders: Codes) -> Codes:
        """Choose among (candidates, rows) leaders, padded with "no class"."""
        commonness = np.append(self.frequencies, 0.0)[leaders] + 1
        is_commonest, _ = tied_for_top(commonness * (leaders < self.n_classes))
        return first_leader(is_commonest, self.n_classes, leaders)[0]

    def _earliest_backed(
        self, leaders: Codes, block: OutputTable
    ) -> tuple[Indices, Codes]:
        """Give the rows where a leader has a vote, and the earliest such vote."""
        rows, members, votes = block.triples()
        width = self.n_classes + 1
        is_leader = np.isin(
            rows * width + votes, np.arange(len(block)) * width + leaders
        )
        backing = np.flatnonzero(is_leader & (self.weights[members] > 0))
        backing = backing[np.argsort(members[backing], kind="stable")]
        backed, earliest = np.unique(rows[backing], return_index=True)
        return backed, votes[backing[earliest]]


def _count_agreeing(votes: Codes, candidates: Codes) -> Array:
    """Count the votes for each candidate: a class, or one member's row of votes."""
    dtype = np.min_scalar_type(len(votes))
    if votes.shape[1] < _FEW_ROWS:
        return (votes == candidates[:, None]).sum(axis=1, dtype=dtype)
    counts = np.empty((len(candidates), votes.shape[1]), dtype)
    for candidate, count in zip(candidates, counts, strict=True):
        np.add.reduce((votes == candidate).view(np.uint8), axis=0, out=count)
    return counts
