"""Asking members in turn, and stopping where a forecast of the answer is clear.

After each member, a linear regression on the terms so far forecasts the full rule's
support. A row's *clearance* is the distance from that forecast to the nearest other
decision, in units of the forecast's usual error. The row stops once its clearance is
over a threshold, which split conformal prediction sets on other rows. It also
stops once the members still to come cannot change its answer, which a `Tally` knows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from skcombine._outputs.outputs import Outputs
from skcombine._stopping.tallies import LOG_TINY, UNSETTLED, tally_maker
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._base import Rule
from skcombine.rules._soft_vote import TINY

_MOST_CELLS = 1 << 23  # terms are members x classes x rows, so long inputs go in parts
_MOST_ROWS_TO_LEARN = 5000
_IMAGINED_ROWS = 10  # at zero, to steady the intercepts
_WIDEST_GAP = 1e3  # stands in for infinity, as under alpha=inf
_SLACK = 1e-6


class Plan(NamedTuple):
    """Whom to ask and when to stop. Stage k has heard ``order[:k + 1]``."""

    order: Indices
    slopes: Floats  # (stages, members in order), zero above the diagonal
    intercepts: Floats  # (stages, classes)
    errors: Floats  # the usual size of each stage's error
    cuts: Floats  # the forecast support at which each class answers, given an alpha
    can_settle: Mask  # the stages at which it pays to look for certain answers
    threshold: float = math.inf


def can_bound(max_changed: float, n_rows: int) -> bool:
    """Tell whether there are enough rows to show that so few answers change."""
    return max_changed * n_rows >= 1 - 1e-13


class Cascade:
    """Plans and runs a cascade for one rule, over outputs like the given ones."""

    def __init__(self, rule: Rule, floors: Floats | None, outputs: Outputs) -> None:
        self.floors, self.n_classes = floors, outputs.n_classes
        self.engine = rule._engine(outputs)
        self.tally = tally_maker(rule)(rule, self.engine, outputs._panel)
        self.has_say = rule._has_say(outputs._panel)
        self.step = max(1, _MOST_CELLS // (len(self.has_say) * self.n_classes))

    def plan(
        self, outputs: Outputs, costs: Floats, max_changed: float, seed: int | None
    ) -> Plan:
        """Learn the forecasts on some of the rows, and the threshold on the others."""
        n_rows = len(outputs)
        rows = np.random.default_rng(seed).permutation(n_rows)
        n_to_learn = min(_MOST_ROWS_TO_LEARN, self.step)
        if not can_bound(max_changed, n_rows):
            plan = self._learn(outputs._block(rows[:n_to_learn]), costs)
            return plan._replace(can_settle=np.ones_like(plan.can_settle))
        # The bound is n_changed / (rows + 1), so only some sizes use all of the budget.
        n_spare = max(n_rows / 2, n_rows - n_to_learn)
        n_changed = max(1, min(round(max_changed * n_spare), int(max_changed * n_rows)))
        n_held = math.ceil(n_changed / max_changed * (1 - 1e-12)) - 1
        plan = self._learn(outputs._block(rows[n_held:][:n_to_learn]), costs)
        risks = [
            self._risks(plan, outputs._block(part))
            for part in np.array_split(rows[:n_held], math.ceil(n_held / self.step))
        ]
        risk = np.sort(np.concatenate(risks))[-n_changed]
        # Votes give equal clearances, and rounding must not lift one over the other.
        return plan._replace(threshold=float(risk * (1 + _SLACK) + _SLACK))

    def run(
        self, plan: Plan, outputs: Outputs, ask: Callable[[list[int], Indices], None]
    ) -> Indices:
        """Have ``ask([member], rows)`` fill in the outputs, and give the early answers.

        A row that needed every member is left `UNSETTLED`, for the rule itself.
        """
        answers = np.full(len(outputs), UNSETTLED)
        for start in range(0, len(outputs), self.step):
            rows = np.arange(start, min(start + self.step, len(outputs)))
            terms = np.empty((0, self.n_classes, len(rows)))
            is_heard = np.zeros(len(rows), dtype=bool)
            for stage, member in enumerate(plan.order[:-1].tolist()):
                ask([member], rows)
                output = outputs._by_member[member, rows]
                terms = np.concatenate([terms, self.tally.term(member, output)[None]])
                is_heard |= self._is_heard(output)
                guess, clearance = self._guess(plan, terms, is_heard)
                is_open = clearance <= plan.threshold
                if plan.can_settle[stage] and is_open.any():
                    guess[is_open] = self._settled(
                        outputs._block(rows[is_open]),
                        plan.order[: stage + 1],
                        terms.sum(axis=0)[:, is_open],
                    )
                    is_open = guess == UNSETTLED
                answers[rows] = np.where(is_open, UNSETTLED, guess)
                if not is_open.any():
                    break
                if not is_open.all():  # the same rows need no new cut of X
                    rows, is_heard = rows[is_open], is_heard[is_open]
                    terms = terms[:, :, is_open]
            else:
                ask(plan.order[-1:].tolist(), rows)
        return answers

    def _learn(self, outputs: Outputs, costs: Floats) -> Plan:
        """Order the members, and regress the full support on the first few of them."""
        members, n_rows = np.flatnonzero(self.has_say), len(outputs)
        terms, support = self._terms(members, outputs), self.engine.support(outputs).T
        cuts = _cuts(self.floors, support.max(axis=0))
        if self.tally.is_log:
            support = np.log(np.maximum(support, TINY))
        series = self._for_forecast(np.concatenate([terms, support[None]]))
        flat, sums = series.reshape(len(series), -1), series.sum(axis=2)
        moments = flat @ flat.T - sums @ sums.T / (n_rows + _IMAGINED_ROWS)
        # A ridge of one row keeps copies of a member, and few rows, from doing harm.
        moments += np.diag(moments.diagonal() / n_rows + 1e-12)
        order, slopes = _forward_selection(moments, costs[members])

        errors = series[-1] - np.tensordot(slopes, series[order], 1)
        intercepts = errors.sum(axis=2) / (n_rows + _IMAGINED_ROWS)
        squares = np.square(errors - intercepts[:, :, None]).sum(axis=1)
        # It is the rare large errors that change answers, hence the fourth power.
        sizes = np.square(squares).mean(axis=1) ** 0.25 + _SLACK
        intercepts += np.mean(support - series[-1])  # the level that centring took out

        order, totals = members[order], terms[order].cumsum(axis=0)
        can_settle = [
            (self._settled(outputs, order[:n], totals[n - 1]) != UNSETTLED).any()
            for n in range(1, len(order))
        ]
        return Plan(order, slopes, intercepts, sizes, cuts, np.array(can_settle, bool))

    def _risks(self, plan: Plan, outputs: Outputs) -> Floats:
        """Give each row the lowest threshold from which on its answer is unchanged."""
        terms = self._terms(plan.order, outputs)
        full = self.engine.block_decision(outputs, self.floors)
        risks, highest = np.zeros((2, len(outputs)))
        is_heard = np.zeros(len(outputs), dtype=bool)
        for stage, member in enumerate(plan.order[:-1]):
            is_heard |= self._is_heard(outputs._by_member[member])
            guess, clearance = self._guess(plan, terms[: stage + 1], is_heard)
            # Only a new high can be the first to pass a threshold.
            risks = np.where((guess != full) & (clearance > highest), clearance, risks)
            highest = np.maximum(highest, clearance)
        return risks

    def _terms(self, members: Indices, outputs: Outputs) -> Floats:
        return np.stack([self.tally.term(m, outputs._by_member[m]) for m in members])

    def _is_heard(self, output: Array) -> Mask:
        """Mark the rows on which one member's output tells something."""
        if output.ndim == 2:
            return ~np.isnan(output[:, 0])
        return (output < self.n_classes) | self.tally.rule._reads_silence

    def _settled(self, outputs: Outputs, asked: Indices, totals: Floats) -> Indices:
        """Give the answers that the asked members make certain, from them alone."""
        missing = self.n_classes if outputs._holds_votes else np.nan
        known = np.full_like(outputs._by_member, missing)
        known[asked] = outputs._by_member[asked]
        is_waiting = self.has_say.copy()
        is_waiting[asked] = False
        block = Outputs._of(known, outputs._panel)
        return self.tally.settled(block, totals, is_waiting, self.floors)

    def _for_forecast(self, terms: Floats) -> Floats:
        if self.tally.is_log:
            terms = np.maximum(terms, 2 * LOG_TINY)  # a veto is minus infinity
        if self.tally.is_relative:
            terms = terms - terms.sum(axis=1, keepdims=True) / self.n_classes
        return terms

    def _guess(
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
        if not self.tally.is_log:  # what one class gains, another loses
            return 2 * (scores - np.where(cuts > 0, cuts, -np.inf)[:, None])
        behind = scores - scores.max(axis=0)
        odds = np.exp(behind)
        rivals = np.maximum(odds.sum(axis=0) - odds, 1e-300)
        return behind - np.log(rivals) - special.logit(np.minimum(cuts, 1))[:, None]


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
