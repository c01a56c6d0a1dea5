"""Deciding by expected cost, from recalibrated probabilities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import special

from skcombine._checks import as_counts
from skcombine._data.outputs import OutputTable
from skcombine._decision import TIE_SLACK, Lead, Outcome, Threshold
from skcombine._labels import code_type
from skcombine._types import Codes, Floats, Indices, Mask
from skcombine.metrics import make_reject_scorer
from skcombine.rules._base import Engine, classes_first
from skcombine.rules._fitter import (
    fit_factors,
    merged_weight,
    row_keys,
    thinned,
)

#: A vote share can be 0, which has no logarithm, and a posterior can be rightly tiny.
#: So the number that is added first is fitted too.
_OFFSETS = (1e-12, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1)
_FEWEST_TO_RECALIBRATE = 30


@dataclass(frozen=True)
class LeastCost:
    """Answers the class with the least expected cost, unless that is over the cut."""

    costs: Floats  # (true, answered)
    offset: float = 0.0
    factor: float = 1.0
    bias: Any = 0.0  # one for each class, once it is fitted
    cut: float = math.inf
    reject_cost: float | None = None  # the goals that the cut was chosen for
    min_coverage: float | None = None

    alpha = floors = if_silent = None
    follows_lead = False

    @property
    def may_abstain(self) -> bool:
        return self.cut < math.inf

    @property
    def scorer(self) -> Any:
        """A scorer that gives 1 minus the mean cost of a row."""
        reject_cost = self.reject_cost or 0
        return make_reject_scorer(reject_cost=reject_cost, error_cost=self.costs)

    def default_answer(self, engine: Engine) -> int:
        return int(self.outcome(None, engine.frequencies[None]).answers[0])

    def recalibrated(self, proba: Floats) -> Floats:
        logs = np.log(classes_first(proba) + self.offset).T
        return special.softmax(self.factor * logs + self.bias, axis=1)

    def cheapest(self, proba: Floats) -> tuple[Codes, Floats]:
        """Give each row's cheapest answer and its cost, from recalibrated ones."""
        expected = self.costs.T @ proba.T
        answers = expected.argmin(axis=0).astype(code_type(len(self.costs)))
        return answers, expected.min(axis=0)

    def is_reviewed(self, expected: Floats) -> Mask:
        """Mark the rows whose cheapest answer costs too much."""
        return expected > self.cut * (1 + TIE_SLACK)

    def outcome(self, lead: Lead | None, proba: Floats) -> Outcome:
        proba = self.recalibrated(proba)
        forced, expected = self.cheapest(proba)
        no_class = forced.dtype.type(len(self.costs))
        answers = np.where(self.is_reviewed(expected), no_class, forced)
        return Outcome(answers, forced, proba)

    def answers(self, engine: Engine, table: OutputTable, n_jobs: int | None) -> Codes:
        return self.outcome(None, engine.probabilities(table, n_jobs)).answers

    def ranking(self, lead: Lead, proba: Callable[[], Floats]) -> Lead:
        answers, expected = self.cheapest(proba())
        safety = 1 - expected / (2 * expected.max() or 1)
        return Lead(answers, safety > 0, safety)

    def refitted(self, proba: Callable[[], Floats], truth: Codes) -> Self:
        is_known = truth < len(self.costs)
        if is_known.sum() < _FEWEST_TO_RECALIBRATE:
            return self
        raw = proba()
        fitted = self.fitted(raw, truth.astype(np.intp), is_known.astype(float))
        return fitted.with_cut([(raw, None)])

    def fitted(self, proba: Floats, truth: Indices, weight: Floats) -> Self:
        """Fit one factor on log P and one bias per class, with the likeliest offset."""
        keys = row_keys(np.ascontiguousarray(proba).view(np.uint32).T)
        weight = merged_weight(keys, truth, as_counts(weight))
        rows, weight = thinned(weight, 8 * proba.shape[1])
        proba, truth = proba[rows], truth[rows]
        fits = []
        for offset in _OFFSETS:
            logs = np.log(proba + offset)
            (factor,), bias = fit_factors(
                logs[None], truth, weight, np.ones(1), penalty=0.5
            )
            fitted = special.log_softmax(factor * logs + bias, axis=1)
            likelihood = fitted[np.arange(len(truth)), truth] @ weight
            fits.append(
                (likelihood, replace(self, offset=offset, factor=factor, bias=bias))
            )
        # A larger offset has to earn its place, so that rounding never chooses it.
        best = max(likelihood for likelihood, _ in fits)
        return next(fit for likelihood, fit in fits if likelihood >= best - 0.5)

    def with_cut(self, trials: Sequence[tuple[Floats, Floats | None]]) -> Self:
        """Set the cut that meets the goals on each trial's raw, weighted rows."""
        if self.min_coverage is None:
            cut = math.inf if self.reject_cost is None else self.reject_cost
        elif self.min_coverage == 1:
            cut = math.inf  # a new row may cost more than all of these
        else:
            share = self.min_coverage * (1 - TIE_SLACK)
            cut = self.reject_cost or 0
            for proba, weight in trials:
                _, costs = self.cheapest(self.recalibrated(proba))
                own = np.quantile(costs, share, weights=weight, method="inverted_cdf")
                cut = max(cut, float(own))
        return replace(self, cut=float(cut))


#: Turns a rule's support into class codes, with "no class" for an abstention.
Decision: TypeAlias = Threshold | LeastCost
