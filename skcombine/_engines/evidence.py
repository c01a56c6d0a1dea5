"""Label rules that add up evidence: each vote adds a row of its member's table.

Tables are rounded to a binary grid on which every possible sum is exact. Totals then
depend neither on the order of the members nor on how they are grouped or blocked.
"""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from skcombine._engines.engine import Engine, rows_in_block
from skcombine._engines.graph import Operators
from skcombine._lead import TIE_SLACK
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Codes, Floats, Indices, Mask

_MERGED_CELLS = 1 << 14  # a merged table should stay in cache
_NARROW = 48  # up to this many classes, long rows of scores are worth a transpose


class Evidence(Protocol):
    """The members' tables, in whichever form is cheapest to add up."""

    def total(self, block: OutputTable) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""

    def extremes(self) -> tuple[Floats, Floats]:
        """Give the least and the most that each member can add to each class."""

    def export(self, graph: Operators, votes: str, has_say: Mask, bias: Floats) -> str:
        """Write the (rows, classes) total in ONNX; ``bias`` may veto classes."""


class WeightEvidence:
    """A vote adds its member's weight to the class voted for, and nothing else."""

    def __init__(self, weights: Floats, n_classes: int) -> None:
        self.weights = weights
        self.n_classes = n_classes

    def total(self, block: OutputTable) -> Floats:
        n_rows, width = len(block), self.n_classes + 1
        if block.is_sparse:
            rows, members, votes = block.triples()
            added = self.weights[members]
        else:
            rows, votes = np.arange(n_rows), block.by_member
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
        return self.weights[member] * (np.arange(self.n_classes)[:, None] == votes)

    def extremes(self) -> tuple[Floats, Floats]:
        weights = self.weights[:, None]
        return np.minimum(weights, 0), np.maximum(weights, 0)

    def export(self, graph: Operators, votes: str, has_say: Mask, bias: Floats) -> str:
        ballots = graph.one_hot(votes, np.arange(self.n_classes))
        return graph.weighted_sum(ballots, self.weights[has_say])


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

    def total(self, block: OutputTable) -> Floats:
        if block.is_sparse:
            sums = one_hot(block, self.n_votes) @ self.tables.reshape(
                -1, self.n_classes
            )
        else:
            sums = self._group_total(0, block.by_member)
            for group in range(1, len(self.merged)):
                sums += self._group_total(group, block.by_member)
        return np.ascontiguousarray(sums.T) if self.n_classes <= _NARROW else sums.T

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        rows = member * self.n_votes + votes.astype(np.intp)
        return self.tables.reshape(-1, self.n_classes).take(rows, axis=0).T

    def extremes(self) -> tuple[Floats, Floats]:
        return self.tables.min(axis=1), self.tables.max(axis=1)

    def export(self, graph: Operators, votes: str, has_say: Mask, bias: Floats) -> str:
        tables = self.tables[has_say]
        cells = graph.op("Add", votes, self.n_votes * np.arange(len(tables))[:, None])

        def total(tables: Array) -> str:
            rows = graph.op("Gather", tables.reshape(-1, self.n_classes), cells)
            return graph.op("ReduceSum", rows, [0], keepdims=0)

        is_veto = np.isneginf(tables)
        totals = total(np.where(is_veto, 0, tables))
        if not is_veto.any():
            return totals
        # The classes with the fewest vetoes compete, unless their prior is zero.
        barred = np.where(np.isneginf(bias), np.inf, 0)
        vetoes = graph.op("Add", total(1.0 * is_veto), barred)
        is_out = graph.op("Greater", vetoes, graph.op("ReduceMin", vetoes, [1]))
        return graph.op("Where", is_out, -np.inf, totals)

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

    def total(self, block: OutputTable) -> Floats:
        total = self.of_votes.total(block)
        if block.is_sparse or not block.is_cast().all():
            total += self.of_gaps(block)
        return total

    def of_gaps(self, block: OutputTable) -> Floats:
        """Add up the evidence of the missing votes, by taking the others from all."""
        return self.gaps.sum(axis=0)[:, None] - block.sum_cast(self.gaps)

    def of_member(self, member: int | Indices, votes: Codes) -> Floats:
        gap = np.atleast_2d(self.gaps[member]).T * (votes == self.gaps.shape[1])
        return self.of_votes.of_member(member, votes) + gap

    def extremes(self) -> tuple[Floats, Floats]:
        least, most = self.of_votes.extremes()
        return np.minimum(least, self.gaps), np.maximum(most, self.gaps)

    def export(self, graph: Operators, votes: str, has_say: Mask, bias: Floats) -> str:
        is_missing = graph.one_hot(votes, np.array([len(bias)]))
        gaps = graph.weighted_sum(is_missing, self.gaps[has_say])
        return graph.op("Add", self.of_votes.export(graph, votes, has_say, bias), gaps)


class EvidenceEngine(Engine):
    """Decides from the members' summed evidence."""

    adds_exactly = True
    clear_lead = 1 + 10 * TIE_SLACK

    def __init__(self, evidence: Evidence, table: OutputTable) -> None:
        width = table.n_classes
        if not (isinstance(evidence, TableEvidence) or table.is_sparse):
            width = max(width, len(table.member_names))
        super().__init__(table.panel, rows_in_block(width))
        self.evidence = evidence

    def term(self, member: int, output: Array) -> Floats:
        return self.evidence.of_member(member, output)


def one_hot(table: OutputTable, width: int) -> Any:
    """Give the votes as a sparse (rows, members x width) matrix of ones."""
    rows, members, codes = table.triples()
    starts = np.searchsorted(rows, np.arange(len(table) + 1))
    cells = np.ones(len(rows)), members.astype(np.intp) * width + codes, starts
    shape = len(table), len(table.member_names) * width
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
