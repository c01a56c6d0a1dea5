"""Collecting outputs from some members on some rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask


def is_given(output: Array, n_classes: int) -> Mask:
    """Mark the rows on which one member's votes or scores are not missing."""
    return output < n_classes if output.ndim == 1 else ~np.isnan(output[:, 0])


class Poll(ABC):
    """The outputs on X so far. One that is never asked for stays missing."""

    def __init__(self, blank: Array, panel: Panel) -> None:
        self.by_member, self.panel, self.n_rows = blank, panel, blank.shape[1]
        self.confidence: dict[int, Floats] = {}  # of the members that have given any
        self.errors: dict[str, Exception] = {}  # of the members that have failed
        # How many rows `ask_one` has put to each member, and how many got no output.
        self.tallies = np.zeros((2, len(blank)), dtype=np.intp)

    @abstractmethod
    def ask(self, members: Sequence[int], rows: Indices | None = None) -> None:
        """Ask the members at these positions about some or all rows."""

    @abstractmethod
    def finish(self) -> OutputTable:
        """Give the outputs. Nothing is asked after this."""

    def expect(self, members: Indices) -> None:  # noqa: B027
        """Hear who will be asked in turn, so that a broken judge can raise now."""

    def ask_one(self, member: int, rows: Indices) -> None:
        """Ask the member whose turn it is, and count its gaps."""
        self.ask([member], rows)
        given = is_given(self.by_member[member, rows], len(self.panel.classes))
        self.tallies[:, member] += len(rows), int(np.count_nonzero(~given))

    def so_far(self, rows: Indices | slice) -> OutputTable:
        """Give what is known about some rows by now."""
        cells, stated = self.by_member[:, rows], None
        if self.confidence:
            stated = np.full(cells.shape[:2], np.nan)
            for member, own in self.confidence.items():
                stated[member] = own[rows]
        return OutputTable(cells, self.panel, confidence_cells=stated)

    def note_confidence(
        self, member: int, rows: Indices | slice, stated: Floats
    ) -> None:
        """Keep how sure a member is of its votes on some rows."""
        if member not in self.confidence:
            self.confidence[member] = np.full(self.n_rows, np.nan)
        self.confidence[member][rows] = stated

    def ask_where_silent(self, is_asked: Mask, rows: Indices | None = None) -> None:
        """Ask the marked members about those of the rows that have no vote yet."""
        block = self.so_far(slice(None) if rows is None else rows)
        if len(silent := np.flatnonzero(~block.has_vote())):
            members = np.flatnonzero(is_asked).tolist()
            self.ask(members, silent if rows is None else rows[silent])


class Rehearsal(Poll):
    """Reveals known outputs as live members would give them, and counts the rows."""

    def __init__(self, known: OutputTable) -> None:
        super().__init__(np.full_like(known.by_member, known.missing), known.panel)
        self.known, self.n_asked = known, np.zeros(len(known.member_names))

    def ask(self, members: Sequence[int], rows: Indices | None = None) -> None:
        """Copy these members' outputs on some or all rows."""
        cut = slice(None) if rows is None else rows
        for member in members:
            self.by_member[member, cut] = self.known.by_member[member, cut]
            if (stated := self.known.confidence) is not None:
                self.note_confidence(member, cut, stated[member, cut])
            self.n_asked[member] += self.n_rows if rows is None else len(rows)

    def finish(self) -> OutputTable:
        """Give all the outputs, asked for or not."""
        return self.known
