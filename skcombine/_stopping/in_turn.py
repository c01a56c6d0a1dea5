"""Asking members one at a time, each only about the rows that are still open."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from skcombine._engines.engine import Engine
from skcombine._lead import TIE_SLACK
from skcombine._outputs.poll import Poll
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask

UNSETTLED = -1

_MOST_CHECKS = 40  # each one cuts X anew, which can cost more than asking a member
_MOST_CELLS = 1 << 22  # running totals are classes x rows, so long inputs go in parts


class Forecast(Protocol):
    """Guesses answers before they are certain, for one part of the rows at a time."""

    most_rows: int

    def hear(self, stage: int, output: Array, term: Floats) -> Indices:
        """Take in the next member's output, and answer the rows that are now clear."""

    def keep(self, is_open: Mask) -> None:
        """Forget the rows that have stopped."""


class Schedule(NamedTuple):
    """Whom to ask in which order, and after whom to look for certain answers."""

    order: Indices
    can_settle: Mask
    forecast: Forecast | None = None


def early_exit(has_say: Mask) -> Schedule:
    """Ask the members as they are listed, and stop only where the answer is certain."""
    order = np.flatnonzero(has_say)
    stride = math.ceil(len(order) / _MOST_CHECKS)
    return Schedule(order, np.arange(1, len(order)) % stride == 0)


def ask_in_turn(
    poll: Poll, engine: Engine, floors: Floats | None, schedule: Schedule
) -> Indices:
    """Give the early answers, with `UNSETTLED` on each row that needed every member."""
    order, can_settle, forecast = schedule
    step = forecast.most_rows if forecast else max(1, _MOST_CELLS // engine.n_classes)
    answers = np.full(poll.n_rows, UNSETTLED)
    poll.expect(order)
    for start in range(0, poll.n_rows, step):
        rows = np.arange(start, min(start + step, poll.n_rows))
        totals = np.zeros((engine.n_classes, len(rows)))
        for stage, member in enumerate(order[:-1].tolist()):
            poll.ask_one(member, rows)
            output = poll.by_member[member, rows]
            totals += (term := engine.term(member, output))
            found = np.full(len(rows), UNSETTLED)
            if can_settle[stage]:
                block, waiting = poll.so_far(rows), order[stage + 1 :]
                found = settled(engine, floors, block, totals, waiting, not forecast)
            if forecast:
                guess = forecast.hear(stage, output, term)
                found = np.where(guess == UNSETTLED, found, guess)
            is_open = found == UNSETTLED
            if not is_open.all():  # the same rows need no new cut of X
                answers[rows] = found
                rows, totals = rows[is_open], totals.compress(is_open, axis=1)
                if not len(rows):
                    break
                if forecast:
                    forecast.keep(is_open)
        else:
            poll.ask_one(int(order[-1]), rows)
    return answers


def settled(
    engine: Engine,
    floors: Floats | None,
    block: OutputTable,
    totals: Floats,
    waiting: Indices,
    is_in_order: bool = False,
) -> Indices:
    """Give the answers that the waiting members cannot change, else `UNSETTLED`.

    ``totals`` sums the other members' terms. How a tie is broken can depend on who
    votes first, so a row that may end in one stays open, unless members are asked in
    the order of their list.
    """
    is_waiting = np.bincount(waiting, minlength=engine.n_members) > 0
    if (bounds := engine.bounds(block, totals, is_waiting)) is None:
        return np.full(len(block), UNSETTLED)
    lowest, highest, whole = bounds
    favourite = engine.lead_in(lowest, block).winner.astype(np.intp)
    cells, rivals = (favourite, np.arange(len(block))), highest.copy()
    least = lowest[cells]
    if floors is None and is_in_order and engine.adds_exactly:
        rivals[cells] = least
        wins = (engine.lead_in(rivals, block).winner == favourite) & (least > 0)
    else:
        rivals[cells] = 0
        wins = least > rivals.max(axis=0) * engine.clear_lead
    wins &= block.has_vote()
    if floors is None:
        return np.where(wins, favourite, UNSETTLED)
    at_worst = at_best = whole
    if at_worst is None or at_best is None:
        at_worst = least + rivals.sum(axis=0)
        # Shaving the sum keeps the subtraction's rounding on the safe side.
        at_best = highest + lowest.sum(axis=0) * (1 - TIE_SLACK) - lowest
    reachable = np.minimum(floors, 2)[:, None]  # infinity times zero is no number
    wins &= least >= reachable[favourite, 0] * at_worst
    abstains = (highest < reachable * at_best * (1 - 1e-12)).all(axis=0)
    return np.where(abstains, len(floors), np.where(wins, favourite, UNSETTLED))
