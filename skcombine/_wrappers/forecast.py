"""Stopping where a linear forecast of the answer is clear.

After each member, a linear regression on the terms so far forecasts the full rule's
support. A row's *clearance* is the distance from that forecast to the nearest other
decision, in units of the forecast's usual error. The row stops once its clearance is
over a threshold, which split conformal prediction sets on other rows.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from skcombine._core.in_turn import (
    MOST_CELLS,
    SLACK,
    UNSETTLED,
    Prices,
    Schedule,
    is_given,
    settled,
)
from skcombine._data.outputs import OutputTable
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._base import Engine
from skcombine.rules._linear import TINY

_IMAGINED_ROWS = 10  # at zero, to steady the intercepts

_WIDEST_GAP = 1e3  # stands in for infinity, as under alpha=inf


class Forecast(NamedTuple):
    """Whom to ask and when to stop. Stage k has heard ``order[:k + 1]``."""

    order: Indices
    slopes: Floats  # (stages, members in order), zero above the diagonal
    intercepts: Floats  # (stages, classes)
    errors: Floats  # the usual size of each stage's error
    cuts: Floats  # the forecast support at which each class answers, given an alpha
    can_settle: Mask  # the stages at which it pays to look for certain answers
    threshold: float = math.inf

    def schedule(self, engine: Engine, floors: Floats | None) -> Schedule:
        """Get ready to follow this plan."""
        guess = partial(self._guess, engine, floors is not None)
        return Schedule(
            self.order,
            self.can_settle,
            most_rows_to_forecast(engine),
            guess,
            self.threshold,
        )

    def _guess(
        self,
        engine: Engine,
        may_abstain: bool,
        block: OutputTable,
        stage: int,
        kept: list[Array],
    ) -> tuple[Indices, Floats]:
        """Take in the next member, and keep the terms so far and who has been heard."""
        member = self.order[stage]
        output = block.by_member[member]
        terms = _for_forecast(engine, engine.term(member, output)[None])
        is_heard = is_given(output, engine.n_classes) | engine.reads_silence
        if kept:
            terms = np.concatenate([kept[0], terms])
            is_heard = kept[1] | is_heard
        kept[:] = terms, is_heard
        scores = np.einsum("m,mkr->kr", self.slopes[stage, : stage + 1], terms)
        scores += self.intercepts[stage, :, None]
        ranked = scores if engine.tilt is None else scores - engine.tilt
        guess = ranked.argmax(axis=0)
        top = ranked.max(axis=0)
        rival = np.where(engine.codes == guess, -np.inf, ranked).max(axis=0)
        gap = top - rival
        if may_abstain:
            # How far each class is from being the answer; positive if it is.
            leads = ranked - np.where(engine.codes == guess, rival, top)
            margin = np.minimum(leads, self._over_cuts(scores, engine.is_log)).max(
                axis=0
            )
            guess[margin <= 0] = engine.n_classes
            gap = np.abs(margin)
        # No guess rests on the intercepts alone, as when the first member fails.
        return guess, np.minimum(gap, _WIDEST_GAP) * is_heard / self.errors[stage]

    def _over_cuts(self, scores: Floats, is_log: bool) -> Floats:
        """Give each class's distance above its cut, on the scale of a lead."""
        cuts = self.cuts[:, None]
        if not is_log:  # what one class gains, another loses
            return 2 * (scores - np.where(cuts > 0, cuts, -np.inf))
        behind = scores - scores.max(axis=0)
        odds = np.exp(behind)
        rivals = np.maximum(odds.sum(axis=0) - odds, 1e-300)
        return behind - np.log(rivals) - special.logit(np.minimum(cuts, 1))


def fit_forecast(
    engine: Engine,
    floors: Floats | None,
    outputs: OutputTable,
    costs: Prices,
    always_settles: bool,
) -> Forecast:
    """Order the members, and regress the full support on the first few of them.

    It looks for certain answers at the stages that find some on these rows, or at all
    stages with ``always_settles``.
    """
    members = np.array([*costs])
    n_rows = len(outputs)
    terms = np.stack([engine.term(m, outputs.by_member[m]) for m in members])
    support = engine.support(outputs).T
    cuts = _cuts(floors, engine.lead_in(support, outputs).support)
    if engine.is_log:
        support = np.log(np.maximum(support, TINY))
    series = _for_forecast(engine, np.concatenate([terms, support[None]]))
    flat = series.reshape(len(series), -1)
    sums = series.sum(axis=2)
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
        always_settles
        or np.any(
            settled(engine, floors, outputs, totals[n - 1], order[n:]) != UNSETTLED
        )
        for n in range(1, len(order))
    ]
    return Forecast(order, slopes, intercepts, sizes, cuts, np.array(can_settle, bool))


def most_rows_to_forecast(engine: Engine) -> int:
    """Give the number of rows whose terms fit in memory at once."""
    return max(1, MOST_CELLS // (engine.n_members * engine.n_classes))


def _for_forecast(engine: Engine, terms: Floats) -> Floats:
    """Clip and centre (members, classes, rows) terms, for the regression."""
    if engine.is_log:
        terms = np.maximum(terms, 2 * math.log(TINY))  # a veto is far lower
    if engine.is_relative:
        terms = terms - terms.sum(axis=1, keepdims=True) / engine.n_classes
    return terms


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
    left = moments.copy()
    order = []
    # Each row of `mixes` writes what is left of a series in terms of the members.
    mixes = np.eye(len(moments))[:, :-1]
    slopes = []
    waiting = np.arange(len(costs))
    while len(waiting):
        shares = left[-1, waiting] ** 2 / (left[waiting, waiting] * left[-1, -1])
        information = 1e-12 - np.log1p(-shares)
        member = waiting[np.argmin(costs[waiting] / information)]
        factors = left[:, [member]] / left[member, member]
        left = left - factors * left[member]
        mixes = mixes - factors * mixes[member]
        order.append(member)
        slopes.append(-mixes[-1])
        waiting = waiting[waiting != member]
    return np.array(order), np.array(slopes)[:-1, order]
