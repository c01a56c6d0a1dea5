"""The engine of the label rules: each vote adds a row of its member's table.

Tables are rounded to a binary grid on which every possible sum is exact. Totals then
depend neither on the order of the members nor on how they are grouped or blocked.
"""

from typing import Protocol

import numpy as np

from skcombine._types import Array, Codes, Floats

_BLOCK_CELLS = 1 << 17  # small enough for the cache, large enough to repay each call
_MERGED_CELLS = 1 << 14  # a merged table should stay in cache
_FEW_ROWS = 16  # under this, one call beats a pass for each candidate
_NARROW = 48  # up to this many classes, long rows of scores are worth a transpose


class Evidence(Protocol):
    """The members' tables, in whichever form is cheapest to add up."""

    n_members: int
    n_classes: int
    block_rows: int

    def total(self, votes: Codes) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""

    def of_member(self, member: int, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""

    def extremes(self) -> tuple[Floats, Floats]:
        """Give the least and the most that each member can add to each class."""


class WeightEvidence:
    """A vote adds its member's weight to the class voted for, and nothing else."""

    def __init__(self, weights: Floats, n_classes: int) -> None:
        self.weights = weights
        self.n_members = len(weights)
        self.n_classes = n_classes
        self.block_rows = rows_in_block(max(self.n_members, n_classes))

    def total(self, votes: Codes) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""
        n_rows, width = votes.shape[1], self.n_classes + 1
        cells = votes.astype(np.intp)
        is_narrow = self.n_classes <= _NARROW
        if is_narrow:
            cells *= n_rows
        cells += np.arange(n_rows) * (1 if is_narrow else width)
        sums: Array = np.bincount(
            cells.ravel(), self.weights.repeat(n_rows), minlength=width * n_rows
        )
        return sums.reshape((width, n_rows), order="C" if is_narrow else "F")[:-1]

    def of_member(self, member: int, votes: Codes) -> Floats:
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
        self.block_rows = rows_in_block(self.n_classes)
        most_rows = min(_MERGED_CELLS // self.n_classes, n_rows // 8)
        self.group_size = 1
        while self.n_votes ** (self.group_size + 1) <= most_rows:
            self.group_size += 1
        self.merged = [
            _merge(tables[start : start + self.group_size])
            for start in range(0, self.n_members, self.group_size)
        ]

    def total(self, votes: Codes) -> Floats:
        """Add up the evidence of all members, as (classes, rows)."""
        sums = self._group_total(0, votes)
        for group in range(1, len(self.merged)):
            sums += self._group_total(group, votes)
        return np.ascontiguousarray(sums.T) if self.n_classes <= _NARROW else sums.T

    def of_member(self, member: int, votes: Codes) -> Floats:
        """Give one member's evidence, as (classes, rows)."""
        return self.tables[member].take(votes, axis=0).T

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


def rows_in_block(cells_a_row: int) -> int:
    """Give the number of rows to combine at once."""
    return max(16, _BLOCK_CELLS // cells_a_row)


def count_agreeing(votes: Codes, candidates: Codes) -> Array:
    """Count the votes for each candidate: a class, or one member's row of votes."""
    dtype = np.min_scalar_type(len(votes))
    if votes.shape[1] < _FEW_ROWS:
        return (votes == candidates[:, None]).sum(axis=1, dtype=dtype)
    counts = np.empty((len(candidates), votes.shape[1]), dtype)
    for candidate, count in zip(candidates, counts, strict=True):
        np.add.reduce((votes == candidate).view(np.uint8), axis=0, out=count)
    return counts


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
