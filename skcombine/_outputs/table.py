"""The members' outputs on some rows, as the package itself works on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from skcombine._inputs import take_rows
from skcombine._labels import code_type
from skcombine._outputs.panel import Panel
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask

_MOST_DENSE_CELLS = 250_000_000


@dataclass(frozen=True, eq=False)
class OutputTable:
    """Votes as (members, rows) codes, or scores as (members, rows, classes) floats.

    A missing vote is the code after the last class, and missing scores are NaN. The
    members come first, which keeps the rows contiguous.
    """

    cells: Any
    panel: Panel
    whole_X: Data = None
    rows_of_X: Indices | None = None  # X is cut only if a rule looks at it
    precision: float = 0.0  # the machine epsilon of scores that came in a short type
    confidence_cells: Floats | None = None  # (members, rows), if any vote has one
    # The rest describes the validation rows of a fit.
    groups: Any = None  # one for each row of the whole X
    validated: Mask | None = None  # the (members, rows) that were asked about
    counted: Mask | None = None  # the same, without a trained member's repeated rows
    covers_y: bool = True  # False if these are only the test rows of some splits

    is_sparse: ClassVar[bool] = False

    @property
    def by_member(self) -> Array:
        """A cell for each member and row."""
        return self.cells

    @property
    def confidence(self) -> Floats | None:
        """Each (members, rows) vote's confidence or NaN; None if no vote has one."""
        return self.confidence_cells

    @cached_property
    def by_row(self) -> Array:
        """The same, read-only, with the rows first and -1 for a missing vote."""
        values = self.by_member.swapaxes(0, 1)
        if self.holds_votes:
            values = values.astype(np.intp)
            values[values == self.n_classes] = -1
        values.flags.writeable = False
        return values

    @cached_property
    def X(self) -> Data:
        """The rows that the members saw, or None if the outputs are stored."""
        if self.whole_X is None or self.rows_of_X is None:
            return self.whole_X
        return take_rows(self.whole_X, self.rows_of_X)

    @property
    def classes(self) -> Array:
        """The class labels."""
        return self.panel.classes

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.panel.classes)

    @property
    def member_names(self) -> list[str]:
        """The members' names."""
        return self.panel.names

    @property
    def holds_votes(self) -> bool:
        """Whether the outputs are labels, and not scores."""
        return self.is_sparse or self.cells.ndim == 2

    @property
    def missing(self) -> float:
        """What a cell holds where there is no output."""
        return self.n_classes if self.holds_votes else np.nan

    def __len__(self) -> int:
        return self.cells.shape[1]

    def block(self, rows: slice | Indices) -> Self:
        """Select rows for arithmetic, which needs no X."""
        stated = None if self.confidence is None else self.confidence[:, rows]
        cells, precision = self.cells[:, rows], self.precision
        return type(self)(cells, self.panel, None, None, precision, stated)

    def muted(self, member: int, rows: Indices) -> Self:
        """Select rows, with their X, and make one member's outputs missing on them."""
        cells = self.cells.take(rows, axis=1)
        cells[member] = self.missing
        stated = None if self.confidence is None else self.confidence.take(rows, axis=1)
        if stated is not None:
            stated[member] = np.nan
        return type(self)(cells, self.panel, self.X, rows, confidence_cells=stated)

    def as_dense(self) -> "OutputTable":
        """Give each member and row a cell, if they do not have one."""
        if not self.is_sparse:
            return self
        return OutputTable(self.by_member, self.panel, confidence_cells=self.confidence)

    def as_votes(self) -> Self:
        """Reduce scores to the class that each favours; votes stay as they are."""
        if self.holds_votes:
            return self
        votes = np.where(self.is_cast(), self.cells.argmax(-1), self.n_classes)
        return replace(self, cells=votes.astype(code_type(self.n_classes)))

    def is_cast(self) -> Mask:
        """Mark the (members, rows) outputs that are not missing."""
        if self.holds_votes:
            return self.by_member < self.n_classes
        return ~np.isnan(self.cells[:, :, 0])

    def has_vote(self) -> Mask:
        """Mark the rows on which some member voted."""
        if self.holds_votes:
            return np.minimum.reduce(self.cells, axis=0) < self.n_classes
        return np.any(self.is_cast(), axis=0)

    def votes_per_row(self) -> Indices:
        """Count the members that voted on each row."""
        return self.is_cast().sum(axis=0)

    def votes_per_class(self) -> Indices:
        """Count the votes for each class."""
        width = self.n_classes + 1
        return np.sum([np.bincount(v, minlength=width) for v in self.cells], 0)[:-1]

    def sum_cast(self, values: Floats) -> Floats:
        """Add up each member's value, or row of values, on the rows where it voted."""
        return values.T @ self.is_cast()

    def triples(self) -> tuple[Indices, Indices, Codes]:
        """Give the row, the member and the class of each vote cast, row by row."""
        rows, members = np.nonzero(self.is_cast().T)
        return rows, members, self.cells[members, rows]

    def cast_confidence(self) -> Floats | None:
        """Give the confidence of each of `triples`; None if no vote has one."""
        return None if self.confidence is None else self.confidence.T[self.is_cast().T]

    def member_votes(self) -> Iterator[tuple[Indices, Codes]]:
        """Give each member's votes and their rows, counting no vote twice."""
        for member, votes in enumerate(self.cells):
            is_cast = votes < self.n_classes
            if self.counted is not None:
                is_cast &= self.counted[member]
            yield np.flatnonzero(is_cast), votes[is_cast]

    def right_and_wrong(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh each member's right and its wrong votes, as (2, members)."""
        tallies = [
            np.bincount(votes != truth[rows], weight[rows], 2)
            for rows, votes in self.member_votes()
        ]
        return np.array(tallies, dtype=float).T

    def asked(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh the rows that each member was asked about, as (members, classes)."""
        masks = [np.True_] if self.counted is None else self.counted
        asked = [np.bincount(truth, weight * mask, self.n_classes) for mask in masks]
        shape = len(self.member_names), self.n_classes
        return np.broadcast_to(np.array(asked, float), shape)

    def class_counts(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh each class among all rows given to fit, each of them once."""
        if self.covers_y:
            return np.bincount(truth, weight, self.n_classes).astype(float)
        return self.panel.class_counts

    def shared_rows(self, with_silent: bool = False) -> Mask:
        """Mark the rows that have a vote, and that every member was asked about."""
        is_shared = self.has_vote() | with_silent
        if self.validated is None:
            return is_shared
        return is_shared & self.validated.all(axis=0)


class CastVotes(NamedTuple):
    """Only the votes that were cast: row r has ``starts[r]`` to ``starts[r + 1]``."""

    starts: Indices
    members: Array
    codes: Array
    confidence: Floats | None = None

    def of_rows(self, rows: slice | Indices) -> Self:
        """Select rows."""
        return self._taking(*select_rows(self.starts, rows))

    def keeping(self, is_kept: Mask) -> Self:
        """Make the votes that are not marked missing."""
        starts = np.concatenate([[0], np.cumsum(is_kept)])[self.starts]
        return self._taking(starts, is_kept)

    def _taking(self, starts: Indices, cells: Array) -> Self:
        stated = None if self.confidence is None else self.confidence[cells]
        return type(self)(starts, self.members[cells], self.codes[cells], stated)


class SparseTable(OutputTable):
    """Votes at a cost that follows their number."""

    cells: CastVotes
    is_sparse = True

    @cached_property
    def by_member(self) -> Codes:
        return self._spread(self.cells.codes, self.n_classes)

    @cached_property
    def confidence(self) -> Floats | None:
        stated = self.cells.confidence
        return None if stated is None else self._spread(stated, np.nan)

    def cast_confidence(self) -> Floats | None:
        return self.cells.confidence

    def _spread(self, values: Array, missing: float) -> Array:
        """Give a cell to each member and row, if that is not too many."""
        shape = len(self.member_names), len(self)
        if shape[0] * shape[1] > _MOST_DENSE_CELLS:
            raise ValueError(
                f"This needs a cell for each of {shape[1]:,} items and {shape[0]:,} "
                f"members, which is over the limit of {_MOST_DENSE_CELLS:,} cells. "
                "Take fewer items at a time, as in votes[:1000]."
            )
        rows, members, _ = self.triples()
        dense = np.full(shape, missing, values.dtype)
        dense[members, rows] = values
        return dense

    def __len__(self) -> int:
        return len(self.cells.starts) - 1

    def block(self, rows: slice | Indices) -> Self:
        return type(self)(self.cells.of_rows(rows), self.panel)

    def muted(self, member: int, rows: Indices) -> Self:
        cells = self.cells.of_rows(rows)
        return type(self)(cells.keeping(cells.members != member), self.panel)

    def has_vote(self) -> Mask:
        return self.votes_per_row() > 0

    def votes_per_row(self) -> Indices:
        return np.diff(self.cells.starts)

    def votes_per_class(self) -> Indices:
        return np.bincount(self.cells.codes, minlength=self.n_classes)

    def sum_cast(self, values: Floats) -> Floats:
        starts, members, *_ = self.cells
        cast = np.ones(len(members)), members, starts
        matrix: Any = sparse.csr_array(cast, shape=(len(self), len(values)))
        return (matrix @ values).T

    def triples(self) -> tuple[Indices, Indices, Codes]:
        rows = np.repeat(np.arange(len(self)), self.votes_per_row())
        return rows, self.cells.members, self.cells.codes

    def member_votes(self) -> Iterator[tuple[Indices, Codes]]:
        rows, members, codes = self.triples()
        ends = np.cumsum(np.bincount(members, minlength=len(self.member_names)))
        for cells in np.split(np.argsort(members, kind="stable"), ends[:-1]):
            yield rows[cells], codes[cells]


def select_rows(starts: Indices, rows: slice | Indices) -> tuple[Indices, Indices]:
    """Give the new starts of some rows of a sparse table, and the cells they hold."""
    first, end = starts[:-1][rows], starts[1:][rows]
    new_starts = np.concatenate([[0], np.cumsum(end - first)])
    shifts = np.repeat(first - new_starts[:-1], end - first)
    return new_starts, shifts + np.arange(len(shifts))
