"""Asking members one at a time, with a bound on the answers that this changes."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skcombine._checks import (
    check_not_negative,
    check_number,
    check_open_share,
    is_word,
    listing,
    show,
    warn,
)
from skcombine._core.asking import Poll
from skcombine._core.combiner import Combiner
from skcombine._core.fitting import FitData
from skcombine._core.in_turn import (
    MOST_ROWS_TO_LEARN,
    WITHIN_ANSWER,
    Prices,
    rows_to_bound,
    split_rows,
    threshold_for,
)
from skcombine._core.members import (
    active_members,
)
from skcombine._core.view import View, unwrap
from skcombine._data.outputs import OutputTable, Panel
from skcombine._sklearn import final_estimator
from skcombine._types import Data, Floats, Indices, Mask, Seed
from skcombine._wrappers.alpha import CertifiedAlphaClassifier
from skcombine._wrappers.base import (
    DecidingWrapper,
    Wrapper,
    check_held_out,
    holding_out,
    reads_stored,
)
from skcombine._wrappers.forecast import Forecast, fit_forecast, most_rows_to_forecast
from skcombine._wrappers.imitation import (
    Imitation,
    fit_imitation,
    imitate_within_budget,
)
from skcombine.exceptions import MemberWarning, QualityWarning

_MOST_MEMBERS = 500  # each stage reads all the members before it
#: An imitation's time and memory grow as the square of the members times the classes.
_MOST_IMITATED, _MOST_IMITATED_BY_CLASSES = 100, 500
_USUAL_MAX_CHANGED = 0.01

_FEWEST_ROWS_FOR_BUDGET = 30  # fewer can show no change where one answer in ten does

_ROWS_TIMED_ALONE = 3
_LEAST_RISE, _LEVEL = 0.1, 1e-4  # in a member's share of gaps, and of the test for it


class CascadeClassifier(Wrapper):
    """Ask members one at a time, until the rest are unlikely to change a row's answer.

    On new rows like those given to `fit`, the expected share of answers that differ
    from the full ensemble's is at most `max_changed`. An abstention counts as an
    answer. The expectation is over the held-out rows too, so one fitted cascade can be
    somewhat over or under, and less so the more rows it had.

    Within each answer, the share is at most about five times `max_changed`, so a rare
    class is kept. At the default, that takes about 20 held-out rows with the answer,
    and rarer answers share one bound. If there are too few even for that, `fit` warns.
    A `budget` gives no such protection.

    With a `budget`, it keeps to that mean cost of a row instead, and the answers stay
    as close to the full ensemble's as that allows.

    Some of the held-out rows set the order of the members, and teach a forecast of the
    answer from the first few. The others set how clear that forecast must be for a row
    to stop, by split conformal prediction. Nothing is refitted afterwards. For a
    budget, the forecast is cross-validated on the held-out rows instead. Either promise
    needs independent rows, so `fit` refuses `sample_weight` and `groups`. No member may
    have been trained on the held-out rows, and each must treat a row the same in any
    batch. `predict` warns if a member is down, since neither promise holds then. A row
    with a vote from a member that `fit` has not seen is answered by the whole rule.
    There is no `predict_proba`, since most members go unasked.

    Parameters
    ----------
    estimator : combiner or wrapper, Pipeline ending in one, or FrozenEstimator
        It may have any rule, and be inside `TunedAlphaClassifierCV`,
        `CertifiedAlphaClassifier` or `LeastCostClassifierCV`. Its rule and its decision
        apply as they were during `fit`. A frozen one is not fitted and needs no y, and
        all rows count as held out. Over precomputed outputs, the cascade shows what
        asking in turn would answer and save. The limit is 100 members, and 500 for
        members times classes. Without `budget` or the cost model, it is 500 members for
        the rules that add or pool their outputs: `Vote`, `WeightedVote`, `NaiveBayes`,
        `DawidSkene`, `MedianVote`, `Borda`, `SoftVote`, `LearnedSoftVote`,
        `GreedySelection`, and `Auto` on plain labels.
    member_costs : dict, "time" or None, default=None
        What it costs to ask each member about one row, as {name: cost} in any unit.
        None is equal costs. "time" measures them in `fit`, as the mean of a member's
        share of the time on a batch and its share on single rows, so the order can
        differ from one fit to the next.
    max_changed : float in [0, 1) or "auto", default="auto"
        The share of answers that may differ from the full ensemble's. "auto" is 0
        around a `CertifiedAlphaClassifier`, whose error rate then still holds, and 0.01
        otherwise. With 0, a row stops only where its answer cannot change, which is
        known only for the rules just listed. The same happens, with a warning, if fewer
        than 1 / `max_changed` rows are held out. Give three times as many or more to
        save the most.
    budget : float or None, default=None
        The mean cost of a row, in the units of `member_costs`, or in members if that is
        None. It must cover the cheapest member, and it takes the place of
        `max_changed`, which must be left at its default.
    holdout : float in (0, 1), default=0.3
        The share of rows, drawn at random, that the combiner is not fitted on.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows, and each step that has no seed of its own.

    Attributes
    ----------
    order_ : list of str
        The members' names, in the order of asking, without those that have no say.
    cost_share_ : float
        The mean cost of a held-out row, over the cost of asking all of `order_`.
    changed_share_ : float
        Only with `budget`: the expected share of answers that differ from the full
        ensemble's, as cross-validated on the held-out rows.
    estimator_ : estimator
        The combiner, wrapper or Pipeline, fitted on the rows that were not held out.
    classes_, reject_label_, n_features_in_, feature_names_in_
        As in `Combiner`.

    Examples
    --------
    The forest is dear, and is seldom needed:

    >>> from sklearn.datasets import load_digits
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from skcombine import CascadeClassifier, SoftVoteCombiner
    >>> X, y = load_digits(return_X_y=True)
    >>> members = [
    ...     ("forest", RandomForestClassifier(20)),
    ...     ("knn", KNeighborsClassifier()),
    ...     ("bayes", MultinomialNB()),
    ... ]
    >>> cascade = CascadeClassifier(
    ...     SoftVoteCombiner(members),
    ...     member_costs={"forest": 50, "knn": 5, "bayes": 1},
    ...     random_state=0,
    ... ).fit(X, y)
    >>> cascade.order_, cascade.cost_share_ < 0.25
    (['bayes', 'knn', 'forest'], True)
    """

    _may_wrap = Combiner | DecidingWrapper

    def __init__(
        self,
        estimator: Any,
        *,
        member_costs: Mapping[str, float] | str | None = None,
        max_changed: float | str = "auto",
        budget: float | None = None,
        holdout: float = 0.3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.member_costs = member_costs
        self.max_changed = max_changed
        self.budget = budget
        self.holdout = holdout
        self.random_state = random_state

    def fit(self, X: Data, y: ArrayLike | None = None, **fit_params: Any) -> Self:
        """Fit the combiner, and learn when to stop on rows that it has not seen.

        Parameters
        ----------
        X : array-like
            Whatever `estimator` takes.
        y : array-like of shape (n_rows,), default=None
            The true labels. Only `estimator` uses them, so they may have gaps if it
            takes those, and a frozen one needs none.
        **fit_params : dict
            Passed on to `estimator`.

        Returns
        -------
        self
            The fitted classifier.
        """
        return super().fit(X, y, **fit_params)  # type: ignore[arg-type]

    def _view(self) -> View:
        view = self._inner_view()
        return replace(
            view,
            plan=(Imitation if "has_gaps" in self._plan_ else Forecast)(**self._plan_),
            watch_members=partial(self._warn_of_outage, view.panel.names),
        )

    def _warn_of_outage(self, names: list[str], tallies: Indices) -> None:
        """Warn of members that have far more gaps than in fit, by Fisher's test."""
        n_before, gaps_before = self._tallies_
        n_asked, gaps = tallies[:, : len(n_before)]
        rise = gaps / n_asked.clip(1) - gaps_before / n_before.clip(1)
        if np.all(rise <= _LEAST_RISE):  # the test is slow beside one row
            return
        chance = stats.hypergeom.sf(
            gaps - 1, n_asked + n_before, gaps + gaps_before, n_asked
        )
        if down := [*compress(names, (rise > _LEAST_RISE) & (chance < _LEVEL))]:
            warn(
                "The cascade's budget or bound on changed answers does not hold on "
                f"these rows, since far more outputs of {listing(down)} are missing "
                "than in fit. Restore the members that are down, or fit the cascade "
                "again on rows like these.",
                MemberWarning,
            )

    def _check_arguments(self) -> None:
        if not is_word(self.max_changed, "auto"):
            wanted = "a share from 0 up to 1, with 1 excluded, or 'auto'"
            check_number("max_changed", self.max_changed, lambda x: 0 <= x < 1, wanted)
        check_open_share("holdout", self.holdout)
        costs = self.member_costs
        if isinstance(costs, Mapping):
            for name, cost in costs.items():
                check_not_negative(f"member_costs[{show(name)}]", cost)
        elif not (costs is None or is_word(costs, "time")):
            raise ValueError(
                "member_costs must be a dict {member name: cost for one row}, 'time' "
                f"or None; got {show(costs)}."
            )
        if self.budget is None:
            return
        check_not_negative("budget", self.budget)
        if self.max_changed != "auto":
            raise ValueError(
                f"budget={self.budget} and max_changed={self.max_changed} cannot both "
                "be kept. Give only one; with a budget, changed_share_ tells how many "
                "answers change."
            )
        if isinstance(costs, str):
            raise ValueError(
                "budget has no unit with member_costs='time'. Give the costs as a dict "
                "{member name: cost for one row}, such as its seconds."
            )

    def _choose(
        self, template: Any, data: FitData, is_labelled: Mask, seed: int | None
    ) -> None:
        self._check_before_fitting(final_estimator(template))
        with holding_out(self, template, data, seed) as (fitted, X_held, rows):
            view = unwrap(fitted)
            panel = view.panel
            decision = view.decision
            has_forecast = self.budget is None and decision.follows_lead
            has_forecast &= view.blank_engine().forecasts
            _check_size(len(panel.names), len(panel.classes), has_forecast)
            self._check_costs(panel.names, panel.listed_names, view.is_active)
            outputs, costs = self._outputs_and_costs(view, X_held)
        self.estimator_ = fitted
        if data.y is not None:
            check_held_out(fitted, outputs, data.y[rows])
        prices = {m: costs[m] for m in np.flatnonzero(view.is_active).tolist()}
        answers = view.answers(outputs).astype(np.intp)
        is_certified = isinstance(view.wrapper, CertifiedAlphaClassifier)
        changed: Any = self.max_changed
        if changed == "auto":
            changed = 0 if is_certified else _USUAL_MAX_CHANGED
        if self.budget is None:
            _warn_of_few_rows(len(outputs), rows_to_bound(changed) if changed else 0)
            plan = _plan(view, outputs, answers, prices, changed, has_forecast, seed)
        else:
            _warn_of_few_rows(len(outputs), _FEWEST_ROWS_FOR_BUDGET)
            plan, changed = imitate_within_budget(
                outputs, answers, prices, self.budget, seed
            )
            self.changed_share_ = changed
        *_, self._tallies_ = replace(view, plan=plan).in_turn(outputs)
        self._plan_ = plan._asdict()
        self.order_ = [panel.names[member] for member in plan.order]
        full_cost = sum(prices.values()) * len(outputs)
        paid = costs @ self._tallies_[0]
        self.cost_share_ = float(paid / full_cost) if full_cost else 1.0
        if is_certified and plan.threshold < np.inf:
            coverage = np.mean(answers < len(panel.classes))
            _warn_of_certificate(view.wrapper.max_error, changed, float(coverage))

    def _check_before_fitting(self, inner: Any) -> None:
        if reads_stored(inner) and is_word(self.member_costs, "time"):
            raise ValueError(
                "member_costs='time' has nothing to measure, as the outputs are "
                "precomputed. Give a dict {member name: cost for one row}, or None."
            )
        combiner = final_estimator(getattr(inner, "estimator", inner))
        if not isinstance(combiner, Combiner) or combiner.__sklearn_is_fitted__():
            return
        if names := [*active_members(combiner.estimators)]:
            _check_size(len(names), 2, has_forecast=True)  # the limit at its highest
            self._check_costs(names, [*combiner.named_estimators], True)

    def _check_costs(
        self, names: list[str], listed: list[str], is_active: Mask | bool
    ) -> None:
        """Refuse costs for other members than these, and too small a budget."""
        costs = self.member_costs
        if isinstance(costs, Mapping) and not {*names} <= {*costs} <= {*listed}:
            wrong = ({*names} - {*costs}) or ({*costs} - {*listed})
            raise ValueError(
                f"member_costs and the members differ in {listing(wrong)}. Give a cost "
                f"for each of {listing(names)}, and no other; a free one costs 0."
            )
        if self.budget is not None:
            given = np.where(is_active, self._given_costs(names), np.inf)
            if self.budget < given.min():
                raise ValueError(
                    f"budget={self.budget} is below the cost of the cheapest member "
                    f"that the rule uses, {show(names[given.argmin()])}, and every row "
                    f"needs one. Give a budget of at least {given.min()}."
                )

    def _given_costs(self, names: list[str]) -> Floats:
        costs: Any = self.member_costs
        return np.array([costs[name] if costs else 1 for name in names], dtype=float)

    def _outputs_and_costs(self, view: View, X: Data) -> tuple[OutputTable, Floats]:
        """Ask the active members about all rows, and give each one's cost."""
        if isinstance(self.member_costs, str):
            poll = view.poll(view.transformed(X))
            shares = _time_shares(poll, np.flatnonzero(view.is_active))
            return view.finish(poll), shares
        return _in_panel(view.needed_outputs(X), view.panel), self._given_costs(
            view.panel.names
        )


def _plan(
    view: View,
    outputs: OutputTable,
    answers: Indices,
    prices: Prices,
    max_changed: float,
    has_forecast: bool,
    seed: int | None,
) -> Forecast | Imitation:
    """Learn the guesses on some of the rows, and the threshold on the others."""
    engine = view.engine(outputs)
    floors = view.decision.floors
    n_to_learn = MOST_ROWS_TO_LEARN
    if has_forecast:
        n_to_learn = min(n_to_learn, most_rows_to_forecast(engine))
    taught, held = split_rows(max_changed, len(outputs), n_to_learn, seed)
    plan: Forecast | Imitation
    if has_forecast:
        block = outputs.block(taught)
        plan = fit_forecast(engine, floors, block, prices, not len(held))
    else:
        plan, _ = fit_imitation(outputs, answers, taught, prices)
    if not len(held):
        return plan
    _warn_of_rare_answers(view.panel, answers, max_changed)
    schedule = plan.schedule(engine, floors)
    threshold = threshold_for(schedule, outputs, answers, held, max_changed)
    return plan._replace(threshold=threshold)


def _warn_of_few_rows(n_rows: int, needed: float) -> None:
    if n_rows < needed:
        warn(
            f"The cascade has only {n_rows} held-out rows of {needed:,.0f} needed. "
            "Under max_changed, a row will stop only where its answer cannot "
            "change; a budget and changed_share_ may be far off. Give more rows, "
            "or raise holdout or max_changed.",
            QualityWarning,
        )


def _warn_of_rare_answers(panel: Panel, answers: Indices, max_changed: float) -> None:
    classes = panel.classes
    within = WITHIN_ANSWER * max_changed
    needed = rows_to_bound(within) - 1
    counts = np.bincount(answers, minlength=len(classes))[: len(classes)]
    can_occur = counts + panel.class_counts > 0
    is_rare = can_occur & (counts < needed)
    if is_rare.any() and (n_rare := counts[is_rare].sum()) < needed:
        warn(
            f"Only {n_rare} of the {len(answers):,} held-out rows are answered "
            f"{listing(classes[is_rare])}, and it takes {needed:,.0f} to show that at "
            f"most {within:.1%} of such answers change. The cascade may lose many of "
            "them. Give more rows, which need no labels around a FrozenEstimator, or "
            "set max_changed=0.",
            QualityWarning,
        )


def _check_size(n_members: int, n_classes: int, has_forecast: bool) -> None:
    most = _MOST_MEMBERS
    if not has_forecast:
        most = min(_MOST_IMITATED, _MOST_IMITATED_BY_CLASSES // n_classes) or 1
    if n_members > most:
        raise ValueError(
            f"The combiner has {n_members:,} members, over this cascade's limit of "
            f"{most}. Keep fewer, or use the combiner by itself. The limit is lower, "
            "and falls with the classes, under a budget, the cost model, or a rule "
            "that does not add or pool the outputs."
        )


def _time_shares(poll: Poll, members: Indices) -> Floats:
    """Ask about every row once, and give each member's share of the time.

    A forest is slow to start and then fast, and a kernel machine is the opposite. The
    size of later batches is not known, so single rows count as much as a large batch.
    """
    rows = np.arange(len(poll))
    parts = np.split(rows, range(1, min(_ROWS_TIMED_ALONE + 1, len(rows))))
    seconds = np.zeros((len(parts), len(poll.panel.names)))
    for part, times in zip(parts, seconds, strict=True):
        poll.ask([], part)  # cutting X is no member's cost
        for member in members.tolist():
            start = time.perf_counter()
            poll.ask([member], part)
            times[member] = time.perf_counter() - start
    alone = seconds.min(axis=0)
    together = seconds[-1]
    return (alone / alone.sum() + together / together.sum()) / 2


def _in_panel(outputs: OutputTable, panel: Panel) -> OutputTable:
    """Give dense outputs of the members that the rule has seen, and refuse others."""
    if outputs.sum_cast(1.0 * outputs.panel.is_new).any():
        raise ValueError(
            "X has votes from members that the combiner was not fitted with, among "
            f"{listing(outputs.member_names[len(panel.names) :])}, and they have no "
            "place in the order of asking. Fit the combiner with every member."
        )
    return replace(outputs, panel=panel).as_dense()


def _warn_of_certificate(max_error: float, changed: float, coverage: float) -> None:
    if changed and coverage:
        # At worst, each change makes a right answer wrong.
        worst = min(1, max_error + changed / coverage)
        warn(
            f"The certificate of max_error={max_error} does not cover the cascade. It "
            f"may change {changed:.2%} of all answers while {coverage:.0%} of the rows "
            f"are answered, so the error among those may reach {worst:.2%}. To keep "
            "the certificate, leave max_changed and budget at their defaults.",
            QualityWarning,
        )
