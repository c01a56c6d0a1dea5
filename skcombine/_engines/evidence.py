"""Label rules that add up evidence: each vote adds a row of its member's table.

Tables are rounded to a binary grid on which every possible sum is exact. Totals then
depend neither on the order of the members nor on how they are grouped or blocked.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from skcombine._lead import TIE_SLACK, Lead, decide
from skcombine._outputs.outputs import Outputs, SparseOutputs
from skcombine._types import Codes, Floats, Indices, Mask
from skcombine.rules._base import Engine, rows_in_block

_MERGED_CELLS = 1 << 14  # a merged table should stay in cache
_NARROW = 48  # up to this many classes, long rows of scores are worth a transpose


class Evidence(Protocol):
    """The members' tables, in whichever form is cheapest to add up."""

    def total(self, block: Outputs) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""

    def extremes(self) -> tuple[Floats, Floats]:
        """Give the least and the most that each member can add to each class."""


class WeightEvidence:
    """A vote adds its member's weight to the class voted for, and nothing else."""

    def __init__(self, weights: Floats, n_classes: int) -> None:
        self.weights = weights
        self.n_classes = n_classes

    def total(self, block: Outputs) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""
        n_rows, width = len(block), self.n_classes + 1
        if isinstance(block, SparseOutputs):
            rows, members, votes = block._triples()
            added = self.weights[members]
        else:
            rows, votes = np.arange(n_rows), block._by_member
            added = self.weights.repeat(n_rows)
        cells = votes.astype(np.intp)
        is_narrow = self.n_classes <= _NARROW
        if is_narrow:
            cells *= n_rows
        cells += rows * (1 if is_narrow else width)
        sums = np.bincount(cells.ravel(), added, width * n_rows).astype(
            float, copy=False
        )
        return sums.reshape((width, n_rows), order="C" if is_narrow else "F")[:-1]

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""
        return self.weights[member] * (np.arange(self.n_classes)[:, None] == votes)

    def extremes(self) -> tuple[Floats, Floats]:
        """Give the least and the most that each member can add to any class."""
        weights = self.weights[:, None]
        return np.minimum(weights, 0), np.maximum(weights, 0)


class TableEvidence:
    """A vote adds a row of its member's (votes, classes) table.

    The last row of a table is all zeros: it serves the missing vote. When ``n_rows``
    repays it, neighbouring tables are summed in advance for every combination of their
    votes, so that one lookup serves several members.
    """

    def __init__(self, tables: Floats, n_rows: int) -> None:
        self.tables = tables
        self.n_members, self.n_votes, self.n_classes = tables.shape
        most_rows = min(_MERGED_CELLS // self.n_classes, n_rows // 8)
        self.group_size = 1
        while self.n_votes ** (self.group_size + 1) <= most_rows:
            self.group_size += 1

    @cached_property
    def merged(self) -> list[Floats]:
        """The table of each group of members."""
        starts = range(0, self.n_members, self.group_size)
        return [_merge(self.tables[at : at + self.group_size]) for at in starts]

    def total(self, block: Outputs) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""
        if isinstance(block, SparseOutputs):
            sums = one_hot(block, self.n_votes) @ self.tables.reshape(
                -1, self.n_classes
            )
        else:
            sums = self._group_total(0, block._by_member)
            for group in range(1, len(self.merged)):
                sums += self._group_total(group, block._by_member)
        return np.ascontiguousarray(sums.T) if self.n_classes <= _NARROW else sums.T

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""
        rows = member * self.n_votes + votes.astype(np.intp)
        return self.tables.reshape(-1, self.n_classes).take(rows, axis=0).T

    def extremes(self) -> tuple[Floats, Floats]:
        """Give the least and the most that each member can add to each class."""
        return self.tables.min(axis=1), self.tables.max(axis=1)

    def _group_total(self, group: int, votes: Codes) -> Floats:
        start = group * self.group_size
        first, *others = votes[start : start + self.group_size]
        combination = first.astype(np.uint16) if others else first
        for member_votes in others:
            combination *= self.n_votes
            combination += member_votes
        return self.merged[group].take(combination, axis=0, mode="clip")


class EvidenceWithGaps:
    """Other evidence, in which a missing vote adds its member's row of ``gaps``."""

    def __init__(self, of_votes: Evidence, gaps: Floats) -> None:
        self.of_votes = of_votes
        self.gaps = gaps

    def total(self, block: Outputs) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""
        total = self.of_votes.total(block)
        if isinstance(block, SparseOutputs) or not block._is_cast().all():
            total += self.of_gaps(block)
        return total

    def of_gaps(self, block: Outputs) -> Floats:
        """Add up the evidence of the missing votes, by taking the others from all."""
        return self.gaps.sum(axis=0)[:, None] - block._sum_cast(self.gaps)

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""
        gap = np.atleast_2d(self.gaps[member]).T * (votes == self.gaps.shape[1])
        return self.of_votes.of_member(member, votes) + gap

    def extremes(self) -> tuple[Floats, Floats]:
        """Give the least and the most that each member can add to each class."""
        least, most = self.of_votes.extremes()
        return np.minimum(least, self.gaps), np.maximum(most, self.gaps)


class EvidenceEngine(Engine):
    """Decides from the members' summed evidence, and so can tell early how rows end."""

    def __init__(self, evidence: Evidence, outputs: Outputs) -> None:
        width = outputs.n_classes
        if not isinstance(evidence, TableEvidence) and type(outputs) is Outputs:
            width = max(width, len(outputs.member_names))
        super().__init__(outputs._panel, rows_in_block(width))
        self.evidence = evidence

    @abstractmethod
    def lead_from(self, totals: Floats, block: Outputs, n_asked: int) -> Lead:
        """Find the lead in given totals, as if all members after ``n_asked`` voted."""

    @abstractmethod
    def most_support(
        self, lowest: Floats, highest: Floats, block: Outputs, n_asked: int
    ) -> Floats:
        """Bound each class's final support, given bounds on the final totals."""


def one_hot(outputs: Outputs, width: int) -> Any:
    """Give the votes as a sparse (rows, members x width) matrix of ones."""
    rows, members, codes = outputs._triples()
    starts = np.searchsorted(rows, np.arange(len(outputs) + 1))
    cells = np.ones(len(rows)), members.astype(np.intp) * width + codes, starts
    shape = len(outputs), len(outputs.member_names) * width
    return sparse.csr_array(cells, shape=shape)


def on_grid(evidence: Floats) -> Floats:
    """Round weights or tables, in place, so that any sum over members is exact."""
    rows = evidence.reshape(len(evidence), -1)
    is_finite = np.isfinite(rows)
    highest = rows.max(axis=1, initial=0, where=is_finite)
    lowest = rows.min(axis=1, initial=0, where=is_finite)
    _, exponent = np.frexp(np.maximum(highest, -lowest).sum())
    np.ldexp(evidence, 52 - exponent, out=evidence)
    np.rint(evidence, out=evidence)
    return np.ldexp(evidence, exponent - 52, out=evidence)


def _merge(tables: Floats) -> Floats:
    merged = tables[0]
    for table in tables[1:]:
        merged = (merged[:, None] + table).reshape(-1, table.shape[1])
    return merged


_MOST_CHECKS = 40  # each one cuts X anew, which can cost more than asking a member
_MOST_CELLS = 1 << 22  # running totals are classes x rows, so long inputs go in parts


def collect_votes(
    engine: EvidenceEngine,
    floors: Floats | None,
    outputs: Outputs,
    has_say: Mask,
    ask: Callable[[list[int], Indices], None],
) -> None:
    """Have ``ask([member], rows)`` fill in the outputs until every row is settled.

    Votes never asked for are left missing. A settled row ends the same however the
    others vote, so it also ends the same if they do not.
    """
    least, most = map(_still_to_come, engine.evidence.extremes())
    step = max(1, _MOST_CELLS // engine.n_classes)
    stride = math.ceil(has_say.sum() / _MOST_CHECKS)
    for start in range(0, len(outputs), step):
        rows = np.arange(start, min(start + step, len(outputs)))
        totals = np.zeros((engine.n_classes, len(rows)))
        for n_asked, member in enumerate(np.flatnonzero(has_say).tolist()):
            if n_asked and not n_asked % stride:
                bounds = totals + least[member], totals + most[member]
                block = outputs._block(rows)
                is_open = ~is_settled(engine, floors, *bounds, block, member)
                if not is_open.any():
                    break
                if not is_open.all():  # the same rows need no new cut of X
                    rows, totals = rows[is_open], totals[:, is_open]
            ask([member], rows)
            totals += engine.evidence.of_member(
                member, outputs._by_member[member, rows]
            )


def _still_to_come(extremes: Floats) -> Floats:
    """Sum over each member and all after it, as (members, classes, 1)."""
    return np.cumsum(extremes[::-1], axis=0)[::-1, :, None]


def is_settled(
    engine: EvidenceEngine,
    floors: Floats | None,
    lowest: Floats,
    highest: Floats,
    block: Outputs,
    n_asked: int,
) -> Mask:
    """Mark the rows whose favourite survives the worst case, or that cannot answer."""
    favourite = engine.lead_from(lowest, block, n_asked)
    # Where every class may yet be vetoed there is no favourite, and no bound holds.
    has_favourite = favourite.support > 0
    cells = np.minimum(favourite.winner, engine.n_classes - 1), np.arange(len(block))
    worst_case = highest.copy()
    worst_case[cells] = lowest[cells]
    lead = engine.lead_from(worst_case, block, n_asked)
    if floors is None:
        return has_favourite & (lead.winner == favourite.winner)
    will_answer = decide(lead, floors) == favourite.winner
    best_case = engine.most_support(lowest, highest, block, n_asked) * (1 + TIE_SLACK)
    return (has_favourite & will_answer) | (best_case < floors[:, None]).all(axis=0)
