"""Stopping where a logistic regression is sure of the answer, whatever the rule.

The ensemble is a black box, and its answers are the target, with an abstention as one
more class. Each stage is a regression on the members asked so far. A row's *doubt* is 1
less that stage's top probability.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from skcombine._core.in_turn import (
    MOST_CELLS,
    MOST_ROWS_TO_LEARN,
    Prices,
    Schedule,
    guesses,
    is_given,
    just_above,
)
from skcombine._data.outputs import OutputTable
from skcombine._data.scores import are_probabilities
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._fitter import Coefficients, Design, fit_penalised, softmax_loss

_MOST_ROWS_TO_PRICE = 20_000  # a mean cost is then known well enough
_N_FOLDS = 5
_SHORTLIST = 5  # the members that are tried for each place after the first

_PRIOR_VARIANCE = 10  # a good member's vote moves the log odds by about 3

_TINY = 1e-12

_LEAST_PROBABILITY = 1e-3

_LOG_SCALE = 4  # brings a logarithm to about the size of a probability

_QUANTILES = np.linspace(0, 1, 101)


class Imitation(NamedTuple):
    """Whom to ask and when to stop. Stage k has heard ``order[:k + 1]``."""

    order: Indices
    slopes: list[Floats]  # each stage's (1 + features so far, answers)
    weights: Floats  # what a unit of doubt is worth at each stage, at most 1
    spreads: Floats  # the usual size of each member's scores; 0 for probabilities
    quantiles: Floats  # of its confidences, as (members, levels); NaN if it has none
    has_gaps: Mask  # the members that lacked an output on some row in fit
    threshold: float = math.inf

    def schedule(self, *_: Any) -> Schedule:
        """Get ready to follow this plan, which needs nothing of the rule."""
        most_rows = MOST_CELLS // max(map(len, self.slopes), default=1)
        never = np.zeros(len(self.slopes), bool)
        return Schedule(self.order, never, most_rows, self.guess, self.threshold)

    def guess(
        self, block: OutputTable, stage: int, kept: list[Array]
    ) -> tuple[Indices, Floats]:
        """Take in the next member, and keep the features so far and the usual rows."""
        member = self.order[stage]
        known, is_usual = kept or (np.ones((1, len(block))), np.ones(len(block), bool))
        known = np.vstack([known, self.features(block, member)])
        if not self.has_gaps[member]:  # so no stage knows what a gap of its means
            is_usual &= is_given(block.by_member[member], block.n_classes)
        kept[:] = known, is_usual
        proba = special.softmax(self.slopes[stage].T @ known, axis=0)
        doubt = np.maximum(1 - proba.max(axis=0), _TINY)
        clearance = -np.log(doubt * self.weights[stage])
        return proba.argmax(axis=0), np.where(is_usual, clearance, -np.inf)

    def features(self, table: OutputTable, member: int) -> Floats:
        """Give one member's (features, rows), which are 0 where it has no output."""
        output, quantiles = table.by_member[member], self.quantiles[member]
        if table.holds_votes:
            parts = [1.0 * (output == np.arange(table.n_classes)[:, None])]
        else:
            proba = output.clip(0, 1).T
            if spread := self.spreads[member]:
                proba = special.softmax(_behind(output) / spread, axis=1).T
            parts = [proba, np.log(np.maximum(proba, _LEAST_PROBABILITY)) / _LOG_SCALE]
        if not np.isnan(quantiles[0]):
            stated = np.nan if table.confidence is None else table.confidence[member]
            # A confidence may have any scale, so its rank stands in, from -1 to 1.
            passed = quantiles.searchsorted(stated) + quantiles.searchsorted(
                stated, "right"
            )
            ranks = np.where(np.isnan(stated), 0, passed / len(quantiles) - 1)
            parts.append(parts[0] * ranks)
        return np.nan_to_num(np.vstack(parts))


def imitate_within_budget(
    outputs: OutputTable,
    answers: Indices,
    costs: Prices,
    budget: float,
    seed: int | None,
) -> tuple[Imitation, float]:
    """Stop as late as keeps the mean cost; give the share of changed answers too."""
    rows = np.random.default_rng(seed).permutation(len(outputs))[:_MOST_ROWS_TO_PRICE]
    taught, spare = np.split(rows, [MOST_ROWS_TO_LEARN])
    plan, doubts = fit_imitation(outputs, answers, taught, costs, budget)
    prices = np.array([costs[member] for member in plan.order.tolist()])
    if budget >= prices.sum() * (1 - _TINY) or len(prices) == 1:
        return plan, 0.0
    plan = plan._replace(weights=_weights(doubts, prices))

    def guesses_of(plan: Imitation, rows: Indices) -> Floats:
        return guesses(plan.guess, len(doubts), outputs.block(rows))

    def without(fold: Indices) -> Imitation:
        """Learn the same stages' slopes from the other rows."""
        others = np.setdiff1d(taught, fold)
        block = outputs.block(others)
        known = np.ones((1, len(others)))
        slopes = [plan.slopes[0][:0]]
        for member in plan.order[:-1]:
            known = np.vstack([known, plan.features(block, member)])
            slopes.append(_regress(known, answers[others], slopes[-1])[0])
        return plan._replace(slopes=slopes[1:])

    folds = [guesses_of(without(f), f) for f in np.array_split(taught, _N_FOLDS)]
    # The stages are too sure of their own rows. The folds' are not, but they are other
    # stages, and part rows with equal votes otherwise. So both must pass.
    trials = np.dstack([*folds, guesses_of(plan, spare)]), guesses_of(plan, rows)
    threshold = min(_highest_affordable(own, prices, budget) for _, own in trials)
    changed = []
    for likely, clearance in trials:
        stops = clearance > threshold
        first = likely[stops.argmax(axis=0), np.arange(len(rows))]
        changed.append(float(np.mean(stops.any(axis=0) & (first != answers[rows]))))
    return plan._replace(threshold=threshold), max(changed)


def fit_imitation(
    outputs: OutputTable,
    answers: Indices,
    rows: Indices,
    costs: Prices,
    most_first: float = math.inf,
) -> tuple[Imitation, Floats]:
    """Take next the member that removes the most doubt on some rows, for its cost.

    ``answers`` are the whole ensemble's.
    The first may cost ``most_first``. This gives the plan, and each stage's mean doubt.
    """
    block = outputs.block(rows)
    answers = answers[rows]
    has_gaps = np.any(~outputs.is_cast(), axis=1)
    plan = Imitation(
        rows[:0], [], np.ones(len(costs) - 1), *_scales_of(block), has_gaps
    )
    known = np.ones((1, len(rows)))
    n_answers = max(block.n_classes, int(answers.max(initial=0)) + 1)
    slopes, doubt = _regress(known, answers, np.zeros((0, n_answers)))
    most_first = max(most_first, min(costs.values()))
    worth = dict.fromkeys(costs, math.inf)  # as last tried
    order: list[int] = []
    doubts = []
    while len(worth) > 1:
        tried = [member for member in worth if costs[member] <= most_first]
        if order:
            tried = sorted(worth, key=lambda member: -worth[member])[:_SHORTLIST]
        found = {}
        for member in tried:
            features = np.vstack([known, plan.features(block, member)])
            found[member] = _regress(features, answers, slopes)
            fall = max(doubt - found[member][1], _TINY)
            worth[member] = fall / max(costs[member], _TINY**2)
        order.append(best := max(tried, key=worth.__getitem__))
        del worth[best]
        known = np.vstack([known, plan.features(block, best)])
        slopes, doubt = found[best]
        plan.slopes.append(slopes)
        doubts.append(doubt)
    return plan._replace(order=np.array([*order, *worth])), np.array(doubts)


def _scales_of(table: OutputTable) -> tuple[Floats, Floats]:
    """Measure each member's `Imitation.spreads` and `Imitation.quantiles`."""
    n_members = len(table.member_names)
    stated = table.confidence
    spreads = np.zeros(n_members)
    quantiles = np.full((n_members, len(_QUANTILES)), np.nan)
    for member, is_cast in enumerate(table.is_cast()):
        scores = table.by_member[member, is_cast]
        if not (table.holds_votes or are_probabilities(scores)):
            gaps = np.abs(_behind(scores))
            spreads[member] = np.median(gaps[gaps > 0]) if gaps.any() else 1
        if stated is not None and not np.isnan(stated[member]).all():
            quantiles[member] = np.nanquantile(stated[member], _QUANTILES)
    return spreads, quantiles


def _behind(scores: Floats) -> Floats:
    """Give each score less its row's highest, which may be infinite."""
    finite = np.clip(scores, -1e150, 1e150)
    return finite - finite.max(axis=1, keepdims=True)


def _regress(features: Floats, answers: Indices, start: Floats) -> tuple[Floats, float]:
    """Fit a logistic regression on (features, rows) from an earlier stage's slopes.

    This gives the slopes and the mean doubt. scikit-learn's cannot start from fewer
    features, nor fit a single class.
    """
    start = np.pad(start, [(0, len(features) - len(start)), (0, 0)])
    share = 1 / max(len(answers), 1)
    design = Design(
        lambda slopes: slopes.T @ features, lambda errors: features @ errors.T
    )
    log_loss = softmax_loss({"slopes": design}, answers, np.full(len(answers), share))
    wanted = {"slopes": Coefficients(start, share / (2 * _PRIOR_VARIANCE), centre=0)}
    slopes = fit_penalised(log_loss, wanted, maxiter=100, gtol=1e-4)["slopes"]
    tops = special.softmax(design.total(slopes), axis=0).max(axis=0)
    return slopes, float(np.sum(1 - tops) * share)


def _weights(doubts: Floats, prices: Floats) -> Floats:
    """Give the largest share of each stage's doubt that a unit of price can remove."""
    doubts = np.append(np.maximum(doubts, _TINY), 0)
    paid = prices.cumsum()
    weights = np.array(
        [
            np.max((1 - doubts[n:] / doubt) / np.maximum(paid[n:] - paid[n - 1], _TINY))
            for n, doubt in enumerate(doubts[:-1], start=1)
        ]
    )
    return weights / weights.max()


def _highest_affordable(clearances: Floats, prices: Floats, budget: float) -> float:
    """Find the highest threshold that keeps the budget, from (stages, rows) clearances.

    One more row, which asks every member, is counted in, as in conformal risk control.
    That makes up for the threshold being chosen on these rows.
    """
    n_rows = clearances.shape[1]
    later = prices[1:]
    # A row pays for the next member once the threshold reaches its highest so far.
    steps = np.maximum.accumulate(clearances).ravel()
    order = np.argsort(steps)
    spent = np.repeat(later, n_rows)[order].cumsum() + later.sum()
    n_paid = np.searchsorted(spent, (budget - prices[0]) * (n_rows + 1), "right")
    if not n_paid:
        return -1.0  # no clearance is negative
    # Just below the first step that is too dear, so that all rows tied with it stop.
    too_dear = steps[order[min(n_paid, len(steps) - 1)]]
    return float(2 * too_dear - just_above(too_dear))
