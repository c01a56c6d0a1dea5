"""Running a rule's arithmetic over many rows, a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skcombine._engines.graph import GraphSupport, Operators
from skcombine._labels import code_type
from skcombine._lead import TIE_SLACK, Lead, decide, lead_in
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._parallel import in_threads
from skcombine._types import Array, Codes, Floats, Indices, Mask

_BLOCK_CELLS = 1 << 17  # small enough for the cache, large enough to repay each call
_ROWS_A_TASK = 1 << 17


class Bounds(NamedTuple):
    """The (classes, rows) range of final scores, to which supports are proportional."""

    lowest: Floats
    highest: Floats
    whole: Floats | None = None  # what they are shares of, if not of their own sum


def odds_between(least: Floats, most: Floats) -> Bounds:
    """Turn a range of log scores into one of odds."""
    top = np.nan_to_num(most.max(axis=0), neginf=0)  # every class may be vetoed
    return Bounds(np.exp(least - top), np.exp(most - top))


class Omissions(NamedTuple):
    """What becomes of rows that each lose one member. A row can be here many times."""

    rows: Indices
    members: Indices
    support: Floats  # (classes, omissions)
    lead: Lead


class Engine(ABC):
    """Runs a rule for one panel of members, in blocks that stay in the cache.

    Within a block, supports are (classes, rows), so that each reduction runs along a
    long, contiguous axis.
    """

    reads_every_cell = False  # True if a block of sparse votes is made dense
    reads_silence = False  # True if a missing vote is evidence
    is_log = False  # whether the terms add up to log support, or to support
    is_relative = True  # whether adding the same to every class tells nothing
    adds_exactly = False  # whether totals are the same in any order
    clear_lead = 1.005  # scores closer than this may tie, if they came as half floats

    def __init__(self, panel: Panel, block_rows: int) -> None:
        self.n_members = len(panel.names)
        self.n_classes = len(panel.classes)
        self.frequencies = panel.frequencies
        self.block_rows = block_rows
        self._defaulted: list[int] = []  # a list, since threads add to it

    @property
    def default_class(self) -> int:
        """The winner of a row with no support: the commonest class, else the first."""
        return int(lead_in(self.frequencies[:, None]).winner[0])

    @property
    def n_defaulted(self) -> int:
        """How many rows with no support this engine has met so far."""
        return sum(self._defaulted)

    def warn_of_changes(self, table: OutputTable, is_live: bool) -> None:  # noqa: B027
        """Warn of outputs that are plainly not like those of fit."""

    def support(self, table: OutputTable, n_jobs: int | None = None) -> Floats:
        """Give the (rows, classes) support."""
        support = np.empty((len(table), self.n_classes))

        def fill(rows: slice, block: OutputTable) -> None:
            support[rows] = self.block_support(block).T

        self._each_block(fill, table, n_jobs, self.support_rows)
        return support

    def probabilities(self, table: OutputTable, n_jobs: int | None = None) -> Floats:
        """Give the support scaled to sum to 1, with the winner of a tie on top."""
        proba = np.empty((len(table), self.n_classes))

        def fill(rows: slice, block: OutputTable) -> None:
            support = self.block_support(block)
            winner = self.lead_in(support, block).winner
            proba[rows] = support.T
            self.normalize(proba[rows], winner)

        self._each_block(fill, table, n_jobs, self.support_rows)
        return proba

    def normalize(self, support: Floats, winner: Codes) -> None:
        """Turn (rows, classes) support into probabilities, in place."""
        support[~support.any(axis=1)] = self.frequencies
        (lost_tie,) = np.nonzero(support.argmax(axis=1) != winner)
        support[lost_tie, winner[lost_tie]] *= 1 + 10 * TIE_SLACK
        support /= support.sum(axis=1, keepdims=True)

    def lead(self, table: OutputTable, n_jobs: int | None = None) -> Lead:
        """Find each row's lead, without holding every class's support."""
        winners = np.empty(len(table), code_type(self.n_classes))
        lead = Lead(winners, np.empty(len(table), bool), np.empty(len(table)))

        def fill(rows: slice, block: OutputTable) -> None:
            for whole, part in zip(lead, self.block_lead(block), strict=True):
                whole[rows] = part

        self._each_block(fill, table, n_jobs, self.block_rows)
        return lead

    def answers(
        self,
        table: OutputTable,
        floors: Floats | None,
        labels: Array,
        n_jobs: int | None = None,
    ) -> Array:
        """Decide each row, and name the answer from ``labels``."""
        answers = np.empty(len(table), labels.dtype)

        def fill(rows: slice, block: OutputTable) -> None:
            codes = self.block_decision(block, floors)
            labels.take(codes, out=answers[rows], mode="clip")

        self._each_block(fill, table, n_jobs, self.block_rows)
        return answers

    @property
    def support_rows(self) -> int:
        """The size of a block when every class's support is wanted."""
        return min(self.block_rows, rows_in_block(self.n_classes))

    @abstractmethod
    def block_support(self, block: OutputTable) -> Floats:
        """Give the (classes, rows) support, all zero on a row with no vote."""

    def block_lead(self, block: OutputTable) -> Lead:
        """Find each row's winner, its support, and whether it leads alone."""
        return self.lead_in(self.block_support(block), block)

    def block_decision(self, block: OutputTable, floors: Floats | None) -> Codes:
        """Give each row's answer: a class, or "no class" to abstain."""
        return decide(self.block_lead(block), floors)

    def lead_in(self, support: Floats, block: OutputTable) -> Lead:
        """Find the lead in a block's support; a tie goes to the first class."""
        lead = lead_in(support)
        return self._unless_silent(lead, lead.support == 0)

    def without_each(self, block: OutputTable) -> Omissions | None:
        """Leave out each output in turn, if that needs no new pass over the others."""
        return None

    def support_if_unanimous(self, block: OutputTable) -> Floats | None:
        """Give the most support that each row's voters allow, if gaps can lower it."""
        return None

    def term(self, member: int, output: Array) -> Floats:
        """Give what one member's output adds to each class, as (classes, rows)."""
        return 1.0 * (np.arange(self.n_classes)[:, None] == output)

    def bounds(
        self, block: OutputTable, totals: Floats, is_waiting: Mask
    ) -> Bounds | None:
        """Bound the final scores, given the summed terms of those not waiting."""
        return None

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        """Write the support in ONNX, from the outputs of the members with a say."""
        raise NotImplementedError

    def _unless_silent(self, lead: Lead, is_silent: Mask) -> Lead:
        if n_silent := np.count_nonzero(is_silent):
            self._defaulted.append(int(n_silent))
            lead.winner[is_silent] = self.default_class
            lead.is_alone[is_silent] = False
            lead.support[is_silent] = 0
        return lead

    def _each_block(
        self,
        fill: Callable[[slice, OutputTable], None],
        table: OutputTable,
        n_jobs: int | None,
        block_rows: int,
    ) -> None:
        if len(table) <= block_rows:
            fill(slice(None), table)
            return
        task_rows = block_rows * max(1, _ROWS_A_TASK // block_rows)

        def fill_span(first: int) -> None:
            for start in range(first, min(first + task_rows, len(table)), block_rows):
                rows = slice(start, start + block_rows)
                fill(rows, table.block(rows))

        in_threads(fill_span, range(0, len(table), task_rows), n_jobs)


def rows_in_block(cells_per_row: int) -> int:
    """Give the number of rows to combine at once."""
    return max(16, _BLOCK_CELLS // cells_per_row)
