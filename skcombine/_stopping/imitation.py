"""Stopping where a logistic regression is sure of the answer, whatever the rule.

The ensemble is a black box, and its answers are the target, with an abstention as one
more class. Each stage is a regression on the members asked so far. A row's *doubt* is 1
less that stage's top probability.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from skcombine._optimize import minimize
from skcombine._outputs.poll import Poll, is_given
from skcombine._outputs.table import OutputTable
from skcombine._stopping.conformal import can_bound, just_above, risks_of, rows_to_hold
from skcombine._stopping.features import Scales
from skcombine._stopping.in_turn import UNSETTLED
from skcombine._types import Floats, Indices, Mask

#: Time and memory grow as the square of the members times the square of the classes.
MOST_MEMBERS, MOST_MEMBERS_BY_CLASSES = 100, 500

_MOST_ROWS_TO_LEARN = 5000
_MOST_ROWS_TO_PRICE = 20_000  # a mean cost is then known well enough
_N_FOLDS = 5
_MOST_CELLS = 1 << 23  # so long inputs go in parts
_SHORTLIST = 5  # the members that are tried for each place after the first
_PRIOR_VARIANCE = 10  # a good member's vote moves the log odds by about 3
_TINY = 1e-12


class Stages(NamedTuple):
    """Whom to ask and when to stop. Stage k has heard ``order[:k + 1]``."""

    order: Indices
    slopes: list[Floats]  # each stage's (1 + features so far, answers)
    weights: Floats  # what a unit of doubt is worth at each stage, at most 1
    spreads: Floats  # these two are the members' `Scales`
    quantiles: Floats
    has_gaps: Mask  # the members that lacked an output on some row in fit
    threshold: float = math.inf


def follow(stages: Stages, poll: Poll) -> Indices:
    """Give the early answers, with `UNSETTLED` on each row that needed every member."""
    answers, step = np.full(poll.n_rows, UNSETTLED), _rows_at_once(stages)
    poll.expect(stages.order)
    for start in range(0, poll.n_rows, step):
        rows = np.arange(start, min(start + step, poll.n_rows))
        heard = _Heard(stages, len(rows))
        for stage, member in enumerate(stages.order[:-1].tolist()):
            poll.ask_one(member, rows)
            guess, clearance = heard.guess(stage, poll.so_far(rows))
            if (stops := clearance > stages.threshold).any():
                answers[rows[stops]], rows = guess[stops], rows[~stops]
                heard.keep(~stops)
                if not len(rows):
                    break
        else:
            poll.ask_one(int(stages.order[-1]), rows)
    return answers


class Imitation:
    """Learns the stages, and sets the threshold on rows that did not teach them."""

    def __init__(
        self, outputs: OutputTable, answers: Indices, costs: dict[int, float]
    ) -> None:
        """Take the whole ensemble's answers, and each member's cost by its position."""
        self.outputs, self.answers, self.costs = outputs, answers, costs

    def within_changes(self, max_changed: float, seed: int | None) -> Stages:
        """Stop as early as keeps the expected share of changed answers this low."""
        rows = np.random.default_rng(seed).permutation(len(self.outputs))
        if not can_bound(max_changed, len(rows)):
            return self._learn(rows, math.inf)[0]
        n_held, n_changed = rows_to_hold(max_changed, len(rows), _MOST_ROWS_TO_LEARN)
        stages, _ = self._learn(rows[n_held:], math.inf)
        risks = [
            risks_of(self._guesses(stages, part), self.answers[part])
            for part in np.array_split(
                rows[:n_held], math.ceil(n_held / _rows_at_once(stages))
            )
        ]
        risk = np.sort(np.concatenate(risks))[-n_changed]
        return stages._replace(threshold=just_above(risk))

    def within_budget(self, budget: float, seed: int | None) -> tuple[Stages, float]:
        """Stop as late as keeps the mean cost; give the share of changes too."""
        rows = np.random.default_rng(seed).permutation(len(self.outputs))
        stages, doubts = self._learn(rows, budget)
        prices = np.array([self.costs[member] for member in stages.order.tolist()])
        if budget >= prices.sum() * (1 - _TINY) or len(prices) == 1:
            return stages, 0.0
        stages = stages._replace(weights=_weights(doubts, prices))
        rows = rows[:_MOST_ROWS_TO_PRICE]
        taught, spare = np.split(rows, [_MOST_ROWS_TO_LEARN])
        folds = np.array_split(taught, _N_FOLDS)
        parts = [(self._refit(stages, np.setdiff1d(taught, f)), f) for f in folds]
        found = [[*self._guesses(*part)] for part in [*parts, (stages, spare)]]
        # The stages are too sure of their own rows. The folds' are not, but they are
        # other stages, and part rows with equal votes otherwise. So both must pass.
        trials = np.concatenate(found, axis=2), np.array([*self._guesses(stages, rows)])
        threshold = min(_highest_affordable(t[:, 1], prices, budget) for t in trials)
        changed = max(_share_changed(t, threshold, self.answers[rows]) for t in trials)
        return stages._replace(threshold=threshold), changed

    def _guesses(
        self, stages: Stages, rows: Indices
    ) -> Iterator[tuple[Indices, Floats]]:
        heard, block = _Heard(stages, len(rows)), self.outputs.block(rows)
        return (heard.guess(stage, block) for stage in range(len(stages.slopes)))

    def _refit(self, stages: Stages, rows: Indices) -> Stages:
        """Learn the same stages' slopes from only these rows."""
        block = self.outputs.block(rows)
        scales = Scales(stages.spreads, stages.quantiles)
        known, slopes = np.ones((len(rows), 1)), [stages.slopes[0][:0]]
        for member in stages.order[:-1]:
            known = np.hstack([known, scales.features(block, member)])
            slopes.append(_regress(known, self.answers[rows], slopes[-1])[0])
        return stages._replace(slopes=slopes[1:])

    def _learn(self, rows: Indices, most_first: float) -> tuple[Stages, Floats]:
        """Take next the member that removes the most doubt for its cost.

        This gives the stages, and the mean doubt at each of them.
        """
        rows, costs = rows[:_MOST_ROWS_TO_LEARN], self.costs
        block, answers = self.outputs.block(rows), self.answers[rows]
        scales, known = Scales.of(block), np.ones((len(rows), 1))
        n_answers = max(block.n_classes, int(answers.max(initial=0)) + 1)
        slopes, doubt = _regress(known, answers, np.zeros((0, n_answers)))
        most_first = max(most_first, min(costs.values()))
        worth = dict.fromkeys(costs, math.inf)  # as last tried
        order: list[int] = []
        fits = []
        while len(worth) > 1:
            tried = [member for member in worth if costs[member] <= most_first]
            if order:
                tried = sorted(worth, key=lambda member: -worth[member])[:_SHORTLIST]
            found = {}
            for member in tried:
                features = np.hstack([known, scales.features(block, member)])
                found[member] = _regress(features, answers, slopes)
                fall = max(doubt - found[member][1], _TINY)
                worth[member] = fall / max(costs[member], _TINY**2)
            del worth[best := max(tried, key=worth.__getitem__)]
            known = np.hstack([known, scales.features(block, best)])
            slopes, doubt = found[best]
            order.append(best)
            fits.append(found[best])
        stages = Stages(
            np.array([*order, *worth]),
            [slopes for slopes, _ in fits],
            np.ones(len(fits)),
            *scales,
            np.any(~self.outputs.is_cast(), axis=1),
        )
        return stages, np.array([doubt for _, doubt in fits])


class _Heard:
    """What the stages have heard about the rows that are still open."""

    def __init__(self, stages: Stages, n_rows: int) -> None:
        self.stages, self.scales = stages, Scales(stages.spreads, stages.quantiles)
        self.known, self.is_usual = np.ones((n_rows, 1)), np.ones(n_rows, dtype=bool)

    def guess(self, stage: int, block: OutputTable) -> tuple[Indices, Floats]:
        """Take in the next member's output; give each row's guess and clearance."""
        stages, member = self.stages, self.stages.order[stage]
        self.known = np.hstack([self.known, self.scales.features(block, member)])
        if not stages.has_gaps[member]:  # so no stage knows what a gap of its means
            self.is_usual &= is_given(block.by_member[member], block.n_classes)
        proba = special.softmax(self.known @ stages.slopes[stage], axis=1)
        doubt = np.maximum(1 - proba.max(axis=1), _TINY)
        clearance = -np.log(doubt * stages.weights[stage])
        return proba.argmax(axis=1), np.where(self.is_usual, clearance, -np.inf)

    def keep(self, is_open: Mask) -> None:
        self.known, self.is_usual = self.known[is_open], self.is_usual[is_open]


def _rows_at_once(stages: Stages) -> int:
    return _MOST_CELLS // max(map(len, stages.slopes), default=1)


def _regress(features: Floats, answers: Indices, start: Floats) -> tuple[Floats, float]:
    """Fit a logistic regression from an earlier stage's slopes; give its mean doubt.

    scikit-learn's cannot start from fewer features, nor fit a single class.
    """
    start = np.pad(start, [(0, features.shape[1] - len(start)), (0, 0)])
    rows, n_rows = np.arange(len(answers)), max(len(answers), 1)
    by_feature = np.ascontiguousarray(features.T)

    def loss(flat: Floats) -> tuple[float, Floats]:
        slopes = flat.reshape(start.shape)
        logs = special.log_softmax(slopes.T @ by_feature, axis=0)
        errors = np.exp(logs)
        errors[answers, rows] -= 1
        value = flat @ flat / (2 * _PRIOR_VARIANCE) - logs[answers, rows].sum()
        gradient = by_feature @ errors.T + slopes / _PRIOR_VARIANCE
        return value / n_rows, gradient.ravel() / n_rows

    slopes = minimize(loss, start.ravel(), maxiter=100, gtol=1e-4).reshape(start.shape)
    tops = special.softmax(features @ slopes, axis=1).max(axis=1)
    return slopes, float(np.sum(1 - tops) / n_rows)


def _weights(doubts: Floats, prices: Floats) -> Floats:
    """Give the largest share of each stage's doubt that a unit of price can remove."""
    doubts, paid = np.append(np.maximum(doubts, _TINY), 0), prices.cumsum()
    weights = np.array(
        [
            np.max((1 - doubts[n:] / doubt) / np.maximum(paid[n:] - paid[n - 1], _TINY))
            for n, doubt in enumerate(doubts[:-1], start=1)
        ]
    )
    return weights / weights.max()


def _share_changed(trial: Floats, threshold: float, answers: Indices) -> float:
    """Count the rows that stop on another answer, from each stage's `_Heard.guess`."""
    stops = trial[:, 1] > threshold
    first = trial[stops.argmax(axis=0), 0, np.arange(len(answers))]
    return float(np.mean(stops.any(axis=0) & (first != answers)))


def _highest_affordable(clearances: Floats, prices: Floats, budget: float) -> float:
    """Find the highest threshold that keeps the budget, from (stages, rows) clearances.

    One more row, which asks every member, is counted in, as in conformal risk control.
    That makes up for the threshold being chosen on these rows.
    """
    n_rows, later = clearances.shape[1], prices[1:]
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
