"""Stopping where a linear forecast of the answer is clear.

After each member, a linear regression on the terms so far forecasts the full rule's
support. A row's *clearance* is the distance from that forecast to the nearest other
decision, in units of the forecast's usual error. The row stops once its clearance is
over a threshold, which split conformal prediction sets on other rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from skcombine._engines.engine import Engine
from skcombine._engines.pooling import TINY
from skcombine._outputs.poll import is_given
from skcombine._outputs.table import OutputTable
from skcombine._stopping.conformal import (
    SLACK,
    can_bound,
    just_above,
    risks_of,
    rows_to_hold,
)
from skcombine._stopping.in_turn import UNSETTLED, Schedule, settled
from skcombine._types import Array, Floats, Indices, Mask

_MOST_CELLS = 1 << 23  # terms are members x classes x rows, so long inputs go in parts
_MOST_ROWS_TO_LEARN = 5000
_IMAGINED_ROWS = 10  # at zero, to steady the intercepts
_WIDEST_GAP = 1e3  # stands in for infinity, as under alpha=inf


class Plan(NamedTuple):
    """Whom to ask and when to stop. Stage k has heard ``order[:k + 1]``."""

    order: Indices
    slopes: Floats  # (stages, members in order), zero above the diagonal
    intercepts: Floats  # (stages, classes)
    errors: Floats  # the usual size of each stage's error
    cuts: Floats  # the forecast support at which each class answers, given an alpha
    can_settle: Mask  # the stages at which it pays to look for certain answers
    threshold: float = math.inf


def schedule_of(plan: Plan, engine: Engine, floors: Floats | None) -> Schedule:
    """Get ready to follow a plan."""
    forecast = _Progress(LinearForecast(engine, floors), plan)
    return Schedule(plan.order, plan.can_settle, forecast)


class LinearForecast:
    """Forecasts one rule's answers from the terms of the first few members."""

    def __init__(self, engine: Engine, floors: Floats | None) -> None:
        self.engine, self.floors, self.n_classes = engine, floors, engine.n_classes
        self.step = max(1, _MOST_CELLS // (engine.n_members * self.n_classes))

    def plan(
        self,
        outputs: OutputTable,
        costs: dict[int, float],
        max_changed: float,
        seed: int | None,
    ) -> Plan:
        """Learn the forecasts on some of the rows, and the threshold on the others.

        ``costs`` has the cost of each member with a say, by its position.
        """
        n_rows = len(outputs)
        rows = np.random.default_rng(seed).permutation(n_rows)
        n_to_learn = min(_MOST_ROWS_TO_LEARN, self.step)
        if not can_bound(max_changed, n_rows):
            plan = self._learn(outputs.block(rows[:n_to_learn]), costs)
            return plan._replace(can_settle=np.ones_like(plan.can_settle))
        n_held, n_changed = rows_to_hold(max_changed, n_rows, n_to_learn)
        plan = self._learn(outputs.block(rows[n_held:][:n_to_learn]), costs)
        parts = np.array_split(rows[:n_held], math.ceil(n_held / self.step))
        risks = [
            risks_of(
                self._guesses(plan, block),
                self.engine.block_decision(block, self.floors),
            )
            for block in map(outputs.block, parts)
        ]
        risk = np.sort(np.concatenate(risks))[-n_changed]
        return plan._replace(threshold=just_above(risk))

    def _learn(self, outputs: OutputTable, costs: dict[int, float]) -> Plan:
        """Order the members, and regress the full support on the first few of them."""
        members, n_rows = np.array([*costs]), len(outputs)
        terms, support = self._terms(members, outputs), self.engine.support(outputs).T
        cuts = _cuts(self.floors, support.max(axis=0))
        if self.engine.is_log:
            support = np.log(np.maximum(support, TINY))
        series = self._for_forecast(np.concatenate([terms, support[None]]))
        flat, sums = series.reshape(len(series), -1), series.sum(axis=2)
        moments = flat @ flat.T - sums @ sums.T / (n_rows + _IMAGINED_ROWS)
        # A ridge of one row keeps copies of a member, and few rows, from doing harm.
        moments += np.diag(moments.diagonal() / n_rows + 1e-12)
        order, slopes = _forward_selection(moments, np.array([*costs.values()]))

        errors = series[-1] - np.tensordot(slopes, series[order], 1)
        intercepts = errors.sum(axis=2) / (n_rows + _IMAGINED_ROWS)
        squares = np.square(errors - intercepts[:, :, None]).sum(axis=1)
        # It is the rare large errors that change answers, hence the fourth power.
        sizes = np.square(squares).mean(axis=1) ** 0.25 + SLACK
        intercepts += np.mean(support - series[-1])  # the level that centring took out

        order, totals = members[order], terms[order].cumsum(axis=0)
        can_settle = [
            (self._settled(outputs, order[n:], totals[n - 1]) != UNSETTLED).any()
            for n in range(1, len(order))
        ]
        return Plan(order, slopes, intercepts, sizes, cuts, np.array(can_settle, bool))

    def _guesses(
        self, plan: Plan, outputs: OutputTable
    ) -> Iterator[tuple[Indices, Floats]]:
        terms = self._terms(plan.order, outputs)
        is_heard = np.zeros(len(outputs), dtype=bool)
        for stage, member in enumerate(plan.order[:-1]):
            is_heard |= self.is_heard(outputs.by_member[member])
            yield self.guess(plan, terms[: stage + 1], is_heard)

    def _terms(self, members: Indices, outputs: OutputTable) -> Floats:
        return np.stack([self.engine.term(m, outputs.by_member[m]) for m in members])

    def is_heard(self, output: Array) -> Mask:
        """Mark the rows on which one member's output tells something."""
        reads_silence = self.engine.reads_silence and output.ndim == 1
        return is_given(output, self.n_classes) | reads_silence

    def _settled(self, table: OutputTable, waiting: Indices, totals: Floats) -> Indices:
        """Give the answers that are certain without the waiting members."""
        known = table.by_member.copy()
        known[waiting] = table.missing
        block = OutputTable(known, table.panel)
        return settled(self.engine, self.floors, block, totals, waiting)

    def _for_forecast(self, terms: Floats) -> Floats:
        if self.engine.is_log:
            terms = np.maximum(terms, 2 * math.log(TINY))  # a veto is minus infinity
        if self.engine.is_relative:
            terms = terms - terms.sum(axis=1, keepdims=True) / self.n_classes
        return terms

    def guess(
        self, plan: Plan, terms: Floats, is_heard: Mask
    ) -> tuple[Indices, Floats]:
        """Forecast each row's answer from the terms so far, and give its clearance."""
        stage, classes = len(terms) - 1, np.arange(self.n_classes)[:, None]
        slopes = plan.slopes[stage, : stage + 1]
        scores = np.einsum("m,mkr->kr", slopes, self._for_forecast(terms))
        scores += plan.intercepts[stage, :, None]
        guess, top = scores.argmax(axis=0), scores.max(axis=0)
        rival = np.where(classes == guess, -np.inf, scores).max(axis=0)
        if self.floors is None:
            gap = top - rival
        else:
            # How far each class is from being the answer; positive if it is.
            leads = scores - np.where(classes == guess, rival, top)
            margin = np.minimum(leads, self._over(plan.cuts, scores)).max(axis=0)
            guess[margin <= 0], gap = self.n_classes, np.abs(margin)
        # No guess rests on the intercepts alone, as when the first member fails.
        return guess, np.minimum(gap, _WIDEST_GAP) * is_heard / plan.errors[stage]

    def _over(self, cuts: Floats, scores: Floats) -> Floats:
        """Give each class's distance above its cut, on the scale of a lead."""
        if not self.engine.is_log:  # what one class gains, another loses
            return 2 * (scores - np.where(cuts > 0, cuts, -np.inf)[:, None])
        behind = scores - scores.max(axis=0)
        odds = np.exp(behind)
        rivals = np.maximum(odds.sum(axis=0) - odds, 1e-300)
        return behind - np.log(rivals) - special.logit(np.minimum(cuts, 1))[:, None]


class _Progress:
    """What a forecast has heard about the rows that are still open."""

    def __init__(self, forecast: LinearForecast, plan: Plan) -> None:
        self.forecast, self.plan, self.most_rows = forecast, plan, forecast.step

    def hear(self, stage: int, output: Array, term: Floats) -> Indices:
        if not stage:
            self.terms, self.is_heard = term[None][:0], np.zeros(len(output), bool)
        self.terms = np.concatenate([self.terms, term[None]])
        self.is_heard |= self.forecast.is_heard(output)
        guess, clearance = self.forecast.guess(self.plan, self.terms, self.is_heard)
        return np.where(clearance <= self.plan.threshold, UNSETTLED, guess)

    def keep(self, is_open: Mask) -> None:
        self.terms, self.is_heard = self.terms[:, :, is_open], self.is_heard[is_open]


def _cuts(floors: Floats | None, supports: Floats) -> Floats:
    """Move each floor to the middle of the gap between the supports around it.

    A vote's support takes few values, and its floor is often one of them. A forecast of
    "all five agree" should then be told from four of five, not from exactly five.
    """
    if floors is None:
        return np.empty(0)
    seen = np.unique(supports)
    above = np.searchsorted(seen, floors)
    middles = (seen.take(above - 1, mode="clip") + seen.take(above, mode="clip")) / 2
    return np.where((above > 0) & (above < len(seen)), middles, floors)


def _forward_selection(moments: Floats, costs: Floats) -> tuple[Indices, Floats]:
    """Take next the member that tells the most about the target, for its cost.

    ``moments`` holds the members' inner products, and last the target's. This gives
    the order and, for each stage but the last, the target's slopes on those so far.
    """
    left, order = moments.copy(), []
    # Each row of `mixes` writes what is left of a series in terms of the members.
    mixes, slopes = np.eye(len(moments))[:, :-1], []
    waiting = np.arange(len(costs))
    while len(waiting):
        shares = left[-1, waiting] ** 2 / (left[waiting, waiting] * left[-1, -1])
        information = 1e-12 - np.log1p(-shares)
        member = waiting[np.argmin(costs[waiting] / information)]
        factors = left[:, [member]] / left[member, member]
        left, mixes = left - factors * left[member], mixes - factors * mixes[member]
        order.append(member)
        slopes.append(-mixes[-1])
        waiting = waiting[waiting != member]
    return np.array(order), np.array(slopes)[:-1, order]
