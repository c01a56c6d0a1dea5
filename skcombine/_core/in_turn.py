"""Asking members one at a time, each only about the rows that are still open.

A row stops once its answer is certain. In a cascade, each stage also has a guess for a
row, and a *clearance* that says how sure it is. The row then stops at the first stage
whose clearance is over a threshold, which split conformal prediction sets.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.utils import gen_batches

from skcombine._core.asking import Poll
from skcombine._data.outputs import OutputTable
from skcombine._decision import TIE_SLACK
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._base import Engine

UNSETTLED = -1
_MOST_CHECKS = 40  # each one cuts X anew, which can cost more than asking a member
MOST_CELLS = 1 << 23  # what is kept of the open rows, so long inputs go in parts

#: From the outputs so far on the open rows, a stage, and a list in which to keep arrays
#: that have those rows last, to each row's likely answer and how clear that is.
Guess: TypeAlias = Callable[[OutputTable, int, list[Array]], tuple[Indices, Floats]]

Prices: TypeAlias = dict[int, float]  # each active member's cost, by its position


class Schedule(NamedTuple):
    """Whom to ask in which order, and where to stop. Stage 0 has asked one member."""

    order: Indices
    can_settle: Mask  # the stages after which to look for certain answers
    most_rows: int  # to take through the stages at once
    guess: Guess | None = None
    threshold: float = math.inf  # a row stops on a guess that is clearer than this


def early_exit(engine: Engine, is_active: Mask) -> Schedule:
    """Ask the members as they are listed, and stop only where the answer is certain."""
    order = np.flatnonzero(is_active)
    can_settle = np.arange(1, len(order)) % math.ceil(len(order) / _MOST_CHECKS) == 0
    return Schedule(order, can_settle, max(1, MOST_CELLS // (2 * engine.n_classes)))


def ask_in_turn(
    poll: Poll | OutputTable, engine: Engine, floors: Floats | None, schedule: Schedule
) -> tuple[Indices, Indices]:
    """Give the early answers, with `UNSETTLED` on each row that needed every member.

    A dense table in place of the poll replays outputs that are all known.

    The second result is (2, members): the rows that each was asked about, and those of
    them on which it gave no output.
    """
    order, can_settle, most_rows, guess, threshold = schedule
    answers = np.full(len(poll), UNSETTLED)
    tallies = np.zeros((2, engine.n_members), np.intp)
    for part in gen_batches(len(poll), most_rows):
        rows = np.arange(part.start, part.stop)
        totals = np.zeros((engine.n_classes, len(rows)))
        kept: list[Array] = []
        for stage, member in enumerate(order.tolist()):
            if isinstance(poll, Poll):
                poll.ask([member], rows)
            output = poll.by_member[member, rows]
            tallies[0, member] += len(rows)
            tallies[1, member] += np.sum(~is_given(output, engine.n_classes))
            if stage == len(can_settle):
                break
            found = np.full(len(rows), UNSETTLED)
            if can_settle[stage:].any():
                totals += engine.term(member, output)
            if can_settle[stage]:
                block = poll.block(rows)
                waiting = order[stage + 1 :]
                found = settled(engine, floors, block, totals, waiting, guess is None)
            if guess:
                likely, clearance = guess(poll.block(rows), stage, kept)
                found = np.where(clearance > threshold, likely, found)
            is_open = found == UNSETTLED
            if not is_open.all():  # the same rows need no new cut of X
                answers[rows] = found
                rows = rows[is_open]
                totals, *kept = (own.compress(is_open, -1) for own in (totals, *kept))
                if not len(rows):
                    break
    return answers, tallies


def is_given(output: Array, n_classes: int) -> Mask:
    """Mark the rows on which one member's votes or scores are not missing."""
    return output < n_classes if output.ndim == 1 else ~np.isnan(output[:, 0])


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
    the order of their list and their votes are only counted.
    """
    if not engine.is_bounded:
        return np.full(len(block), UNSETTLED)
    rows = np.arange(len(block))
    if not is_in_order:  # a replay knows what they will say
        block = block.muted(waiting, rows)
    is_waiting = np.bincount(waiting, minlength=engine.n_members) > 0
    lowest, highest, whole = engine.bounds(block, totals, is_waiting)
    favourite = engine.lead_in(lowest, block).winner.astype(np.intp)
    least = lowest[favourite, rows]
    rivals = highest.copy()
    if floors is None and is_in_order and block.holds_votes and not engine.is_log:
        rivals[favourite, rows] = least
        wins = (engine.lead_in(rivals, block).winner == favourite) & (least > 0)
    else:
        rivals[favourite, rows] = 0
        # Scores that are any closer may tie, if they came as half floats.
        clear_lead = 1 + 10 * TIE_SLACK if block.holds_votes else 1.005
        rival = engine.untilted(rivals).max(axis=0)
        wins = engine.untilted(lowest)[favourite, rows] > rival * clear_lead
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


SLACK = 1e-6
MOST_ROWS_TO_LEARN = 5000
#: Times `max_changed`, the share of one answer's rows that may change.
WITHIN_ANSWER = 5


def rows_to_bound(max_changed: float) -> float:
    """Give the fewest rows that can show that so few answers change."""
    return np.ceil((1 - 1e-13) / max_changed) if max_changed else math.inf


def split_rows(
    max_changed: float, n_rows: int, n_to_learn: int, seed: int | None
) -> tuple[Indices, Indices]:
    """Draw the rows to learn the guesses from, and those that set the threshold.

    There are none of the second if there are too few for a bound.
    """
    rows = np.random.default_rng(seed).permutation(n_rows)
    n_held = 0
    if n_rows >= rows_to_bound(max_changed):
        # The bound is n_changed / (rows + 1), so only some sizes use all of the budget.
        n_spare = max(n_rows / 2, n_rows - n_to_learn)
        n_changed = max(1, min(round(max_changed * n_spare), int(max_changed * n_rows)))
        n_held = math.ceil(n_changed / max_changed * (1 - 1e-12)) - 1
    return rows[n_held:][:n_to_learn], rows[:n_held]


def guesses(guess: Guess, n_stages: int, block: OutputTable) -> Floats:
    """Give every stage's guess and clearance on some rows, as (2, stages, rows)."""
    kept: list[Array] = []
    found = [guess(block, stage, kept) for stage in range(n_stages)]
    return np.reshape(found, (n_stages, 2, len(block))).swapaxes(0, 1)


def threshold_for(
    schedule: Schedule,
    outputs: OutputTable,
    answers: Array,
    held: Indices,
    max_changed: float,
) -> float:
    """Give the lowest threshold that bounds the changes, in all and within each answer.

    It rests on the ``held`` rows. The answers that have too few of those for a bound of
    their own share one. If even that pool is too small, none of its rows may change,
    held or not.
    """
    within = WITHIN_ANSWER * max_changed
    counts = np.bincount(answers[held], minlength=answers.max() + 1)
    groups = np.where(counts[answers] + 1 >= rows_to_bound(within), answers, -1)
    risks = _risks(schedule, outputs.block(held), answers[held])
    highest = [_conformal(risks, max_changed)]
    for group in np.unique(groups):
        own = risks[groups[held] == group]
        if len(own) + 1 >= rows_to_bound(within):
            highest.append(_conformal(own, within))
        else:
            rows = np.flatnonzero(groups == group)
            highest.append(_risks(schedule, outputs.block(rows), answers[rows]).max())
    return just_above(max(highest))


def _risks(schedule: Schedule, outputs: OutputTable, answers: Array) -> Floats:
    """Give each row's highest clearance at a stage whose guess is wrong."""
    assert schedule.guess is not None
    risks = np.empty(len(outputs))
    for rows in gen_batches(len(outputs), schedule.most_rows):
        n_stages = len(schedule.can_settle)
        likely, clearance = guesses(schedule.guess, n_stages, outputs.block(rows))
        risks[rows] = clearance.max(axis=0, where=likely != answers[rows], initial=0)
    return risks


def _conformal(risks: Floats, share: float) -> float:
    """Give the risk that a new row passes with this chance at most, or else the top."""
    rank = np.clip(int(share * (len(risks) + 1) + SLACK), 1, len(risks))
    return float(np.sort(risks)[-rank])


def just_above(clearance: float) -> float:
    """Give the threshold at which rows of this clearance go on."""
    # Votes give equal clearances, and rounding must not lift one over the other.
    return float(clearance * (1 + SLACK) + SLACK)
