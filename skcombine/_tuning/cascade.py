"""Asking members one at a time, with a bound on the answers that this changes."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import (
    check_not_negative,
    check_number,
    check_open_share,
    is_word,
)
from skcombine._combiners.base import Combiner
from skcombine._combiners.classes import with_declared
from skcombine._decision import Decision, LeastCost, Threshold
from skcombine._guards.free_form import refuse_too_many_answers
from skcombine._inputs import count_rows, cut_fold, cut_params, describe_columns
from skcombine._interop import final_estimator, last_step
from skcombine._members.calls import interruptible
from skcombine._members.estimators import (
    active_members,
    draw_seed,
    fresh_copy,
    is_pairwise,
    is_precomputed,
    is_trained,
    named_pairs,
    seeded,
)
from skcombine._members.routing import route
from skcombine._messages import add_note, listing, show, warn
from skcombine._outputs.panel import Panel
from skcombine._outputs.poll import Rehearsal
from skcombine._outputs.table import OutputTable
from skcombine._stopping import imitation
from skcombine._stopping.conformal import can_bound
from skcombine._stopping.forecast import LinearForecast, Plan
from skcombine._stopping.imitation import Imitation, Stages
from skcombine._stopping.outage import warn_of_outage
from skcombine._stopping.prices import (
    check_budget,
    check_names,
    given_costs,
    time_shares,
)
from skcombine._tuning.base import (
    Wrapper,
    checked_labels,
    random_holdout,
    refuse_weights_and_groups,
    rule_of,
)
from skcombine._tuning.certified import CertifiedAlphaClassifier
from skcombine._tuning.cross_validated import CrossValidatedWrapper
from skcombine._tuning.least_cost import LeastCostClassifierCV
from skcombine._types import Array, Data, Floats, Seed
from skcombine._view import View, has_newcomer, unwrap
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import Rule, abilities_of, own_classes

_MOST_MEMBERS = 500  # each stage reads all the members before it
_USUAL_MAX_CHANGED = 0.01
_FEWEST_ROWS_FOR_BUDGET = 30  # fewer can show no change where one answer in ten does


class CascadeClassifier(Wrapper):
    """Ask members one at a time, until the rest are unlikely to change a row's answer.

    On new rows like those given to `fit`, the expected share of answers that differ
    from the full ensemble's is at most `max_changed`. An abstention counts as an
    answer. The expectation is over the held-out rows too, so one fitted cascade can be
    somewhat over or under, and less so the more rows it had. The bound is about all
    rows together: the changes may fall mostly on a rare class.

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
        `DawidSkene`, `MedianVote`, `Borda`, `SoftVote`, `LearnedSoftVote` and
        `GreedySelection`.
    member_costs : dict, "time" or None, default=None
        What it costs to ask each member about one row, as {name: cost} in any unit.
        None is equal costs. "time" measures them in `fit`, as the mean of a member's
        share of the time on a batch and its share on single rows, so the order can
        differ from one fit to the next.
    max_changed : float in [0, 1), default=0.01
        The share of answers that may differ from the full ensemble's. With 0, a row
        stops only where its answer cannot change, which is known only for the rules
        just listed. The same happens, with a warning, if fewer than 1 / `max_changed`
        rows are held out. Give three times as many or more to save the most.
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

    _requires_y = False

    # For pickles that are older than these.
    budget: float | None = None
    _least_cost_: dict[str, Any] | None = None
    _tallies_: Array | None = None

    def __init__(
        self,
        estimator: Any,
        *,
        member_costs: Mapping[str, float] | str | None = None,
        max_changed: float = 0.01,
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
            The true labels. Only the combiner uses them, so a frozen one needs none.
        **fit_params : dict
            Passed on to `estimator`.

        Returns
        -------
        self
            The fitted classifier.
        """
        if not isinstance(final_estimator(self.estimator), Wrapper):
            return super().fit(X, y, **fit_params)  # type: ignore[arg-type]
        with self._fresh_fit(), interruptible():
            self._check_arguments()
            labels = None if y is None else checked_labels(X, y)
            vars(self).update(describe_columns(X))
            seed = draw_seed(self.random_state)
            self._choose(
                self._around_wrapper(labels, seed), X, labels, fit_params, seed
            )
            wrapper = final_estimator(self.estimator_)
            self.classes_, self.reject_label_ = wrapper.classes_, wrapper.reject_label_
        return self

    def predict(self, X: Data) -> Array:
        """Give each row its class or `reject_label_`, asking members only as needed."""
        answers, inner = self._view().predict(X), final_estimator(self.estimator_)
        if isinstance(inner, CrossValidatedWrapper):
            return inner._within_budget(answers, "fit")  # noqa: SLF001
        return answers

    def _view(self) -> View:
        view = self._inner_view()
        self._check_members(view.panel.names)
        is_tuned = final_estimator(self.estimator_) is not view.combiner
        decision: Decision = Threshold(self._alpha_, lambda: self._floors_, is_tuned)
        if self._least_cost_:
            decision = LeastCost(**self._least_cost_)
        plan = (Stages if "has_gaps" in self._plan_ else Plan)(**self._plan_)
        promise = (
            "budget" if hasattr(self, "changed_share_") else "bound on changed answers"
        )
        check = partial(warn_of_outage, self._tallies_, promise)
        return replace(
            view, rule=self._rule_, decision=decision, plan=plan, check_poll=check
        )

    def _check_members(self, names: list[str]) -> None:
        """Refuse a frozen estimator that has lost members since fit."""
        asked = [names[m] for m in self._plan_["order"] if m < len(names)]
        n_members = 0 if self._tallies_ is None else self._tallies_.shape[1]
        if asked != self.order_ or len(names) < n_members:
            raise ValueError(
                "The frozen estimator has other members than when this cascade was "
                f"fitted: it now has {listing(names)}. Fit the cascade again."
            )

    def _migrate(self, version: int) -> None:
        if self.__sklearn_is_fitted__():  # format 2 kept only the floors
            alpha, floors = final_estimator(self.estimator_).alpha, self._floors_
            if (alpha is None) != (floors is None):  # it was changed after fit
                pairs = (
                    ()
                    if floors is None
                    else zip(self.classes_, floors.round(6), strict=True)
                )
                alpha = dict(pairs) or None
            self._alpha_: Any = alpha

    def _check_arguments(self) -> None:
        wanted = "a share from 0 up to 1, with 1 excluded"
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
        if self.max_changed != _USUAL_MAX_CHANGED:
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

    def _around_wrapper(self, y: Array | None, seed: int | None) -> Any:
        """Copy a wrapper so that its combiner knows the held-out rows' classes too."""
        if isinstance(final_estimator(self.estimator), CascadeClassifier):
            raise ValueError(
                "estimator is a CascadeClassifier, which already stops early. Give the "
                "combiner or wrapper that is inside it."
            )
        template = seeded("estimator", fresh_copy(self.estimator), seed)
        if is_trained(template):
            return template
        if not isinstance(wrapper := last_step(template)[1], Wrapper):
            raise ValueError(
                "estimator must be a wrapper, a Pipeline that ends in one, or a "
                f"FrozenEstimator of the whole; got {show(self.estimator)}."
            )
        combiner = last_step(wrapper.estimator)[1]
        if isinstance(combiner, Combiner) and not (
            y is None or is_word(combiner.classes, "votes")
        ):
            declared: Any = combiner.classes
            declared = own_classes(rule_of(combiner)) if declared is None else declared
            if declared is None or len(with_declared(y, declared)) > len(declared):
                combiner.classes = with_declared(y, declared)
        return template

    def _choose(
        self, template: Any, X: Data, y: Any, params: dict[str, Any], seed: int | None
    ) -> None:
        self._check_before_fitting(template, params)
        routed = route(self, {"estimator": template}, params, count_rows(X))
        if not is_trained(template):
            X = self._fit_and_hold_out(
                template, X, y, routed.members["estimator"], seed
            )
        view = unwrap(template)
        declared = getattr(final_estimator(self.estimator), "classes", None)
        refuse_too_many_answers(declared, count_rows(X), len(view.panel.classes))
        panel, decision = view.panel, view.decision
        has_forecast = self._has_forecast(view.rule, decision.follows_lead)
        check_names(self.member_costs, panel.names, panel.listed_names)
        _check_size(len(panel.names), len(panel.classes), has_forecast)
        check_budget(
            self.budget, self.member_costs, np.array(panel.names)[view.has_say].tolist()
        )
        # A frozen estimator is shared, and may be changed or refitted later on.
        self.estimator_, self._rule_ = template, view.rule
        self._alpha_, self._floors_ = copy.copy(decision.alpha), decision.floors
        if isinstance(decision, LeastCost):
            self._least_cost_ = asdict(decision)

        outputs, costs = self._outputs_and_costs(view, X)
        usual = _without_newcomers(outputs, view.panel)
        share_new = 1 - len(usual) / len(outputs)  # these rows cost as much as any can
        plan = self._learn_plan(view, usual, costs, share_new, seed)
        replace(view, plan=plan).in_turn(rehearsal := Rehearsal(usual))
        self._plan_, self._tallies_ = plan._asdict(), rehearsal.tallies
        self.order_ = [panel.names[member] for member in plan.order]
        n_asked = rehearsal.n_asked + (len(outputs) - len(usual))
        paid = (costs * n_asked)[plan.order].sum()
        full_cost = costs[plan.order].sum() * len(outputs)
        self.cost_share_ = float(paid / full_cost) if full_cost else 1.0
        if isinstance(view.wrapper, CertifiedAlphaClassifier):
            changed = 0.0 if plan.threshold == np.inf else self.max_changed
            _warn_of_certificate(
                view.wrapper.max_error,
                getattr(self, "changed_share_", changed),
                float(np.mean(view.answers(outputs) < len(panel.classes))),
            )

    def _has_forecast(self, rule: Rule, follows_lead: bool) -> bool:
        """Tell whether the rule's own terms can forecast the answer."""
        return abilities_of(rule).forecasts and follows_lead and self.budget is None

    def _learn_plan(
        self,
        view: View,
        outputs: OutputTable,
        costs: Floats,
        share_new: float,
        seed: int | None,
    ) -> Plan | Stages:
        prices = {m: costs[m] for m in np.flatnonzero(view.has_say).tolist()}
        max_changed, n_rows = float(self.max_changed), len(outputs)
        if self.budget is None and max_changed and not can_bound(max_changed, n_rows):
            warn(
                f"max_changed={self.max_changed} cannot be shown from {n_rows} "
                "held-out rows, so a row will stop only where its answer cannot "
                f"change. It takes {np.ceil(1 / self.max_changed):,.0f} held-out rows. "
                "Give more rows, raise max_changed, or set it to 0.",
                QualityWarning,
            )
        if self._has_forecast(view.rule, view.decision.follows_lead):
            forecast = LinearForecast(view.engine(outputs), self._floors_)
            return forecast.plan(outputs, prices, max_changed, seed)
        learner = Imitation(outputs, view.answers(outputs).astype(np.intp), prices)
        if self.budget is None:
            return learner.within_changes(max_changed, seed)
        budget = self.budget / (
            given_costs(self.member_costs, view.panel.names).max() or 1
        )
        left = (budget - share_new * sum(prices.values())) / (1 - share_new)
        if share_new and left < min(prices.values()):
            raise ValueError(
                f"budget={self.budget} cannot be kept, as {share_new:.0%} of the rows "
                "have a member that the combiner was not fitted with, and so need "
                "every member. Fit it with all of them, or raise the budget."
            )
        if n_rows < _FEWEST_ROWS_FOR_BUDGET:
            warn(
                f"The budget and changed_share_ rest on only {n_rows} held-out rows, "
                "so both may be far off. Give more rows, or raise holdout.",
                QualityWarning,
            )
        stages, changed = learner.within_budget(left, seed)
        self.changed_share_ = changed * (1 - share_new)
        return stages

    def _check_before_fitting(self, template: Any, params: dict[str, Any]) -> None:
        combiner = final = final_estimator(template)
        if isinstance(final, Wrapper):
            combiner = final_estimator(final.estimator)
        refuse_weights_and_groups(params)
        if not isinstance(combiner, Combiner):
            return  # the wrapper around it says what is wrong
        if is_precomputed(combiner.estimators) and is_word(self.member_costs, "time"):
            raise ValueError(
                "member_costs='time' has nothing to measure, as the outputs are "
                "precomputed. Give a dict {member name: cost for one row}, or None."
            )
        is_to_fit = not (is_trained(template) or combiner.__sklearn_is_fitted__())
        if is_to_fit and (members := active_members(combiner.estimators)):
            follows_lead = not isinstance(final, LeastCostClassifierCV)
            has_forecast = self._has_forecast(rule_of(combiner), follows_lead)
            classes = combiner.classes
            n_classes = len(classes) if isinstance(classes, np.ndarray | list) else 2
            _check_size(len(members), n_classes, has_forecast)
            check_names(
                self.member_costs, members, dict(named_pairs(combiner.estimators))
            )
            check_budget(self.budget, self.member_costs, [*members])

    def _fit_and_hold_out(
        self, template: Any, X: Data, y: Any, params: dict[str, Any], seed: int | None
    ) -> Data:
        """Fit on some of the rows, and give the others."""
        n_rows = count_rows(X)
        train, test = random_holdout(self.holdout, n_rows, seed)
        X_train, X_test = cut_fold(X, train, test, is_pairwise(template))
        y_train = None if y is None else y[train]
        with add_note("Raised by the wrapped estimator, on the rows not held out."):
            template.fit(X_train, y_train, **cut_params(params, train, n_rows))
        return X_test

    def _outputs_and_costs(self, view: View, X: Data) -> tuple[OutputTable, Floats]:
        """Ask the members that have a say about all rows, and give each one's cost."""
        if isinstance(self.member_costs, str):
            poll = view.source(X).poll(view.panel)
            shares = time_shares(poll, np.flatnonzero(view.has_say))
            if abilities_of(view.rule).counts_any_vote:
                poll.ask_where_silent(~view.has_say)
            return poll.finish(), shares
        given = given_costs(self.member_costs, view.panel.names)
        return view.needed_outputs(X), given / (given.max() or 1)


def _check_size(n_members: int, n_classes: int, has_forecast: bool) -> None:
    most, why = _MOST_MEMBERS, ""
    if not has_forecast:
        by_classes = max(1, imitation.MOST_MEMBERS_BY_CLASSES // n_classes)
        most = min(imitation.MOST_MEMBERS, by_classes)
        why = (
            f" for {n_classes:,} classes with a budget, the cost model, or a rule that "
            "does not add or pool the outputs"
        )
    if n_members > most:
        raise ValueError(
            f"The combiner has {n_members:,} members, over a cascade's limit of "
            f"{most}{why}. Keep fewer, or use the combiner by itself."
        )


def _without_newcomers(outputs: OutputTable, panel: Panel) -> OutputTable:
    """Keep the rows that may stop early, and the members that the rule has seen."""
    if not outputs.panel.n_new:
        return outputs.as_dense()
    if not len(rows := np.flatnonzero(~has_newcomer(outputs))):
        raise ValueError(
            "Every row of X has a vote from a member that the combiner was not fitted "
            f"with, such as {show(outputs.member_names[-1])}, so none can stop early. "
            "Fit it with every member, and wrap it in FrozenEstimator."
        )
    return replace(outputs.block(rows), panel=panel).as_dense()


def _warn_of_certificate(max_error: float, changed: float, coverage: float) -> None:
    if changed and coverage:
        # At worst, each change makes a right answer wrong.
        worst = min(1, max_error + changed / coverage)
        warn(
            f"The certificate of max_error={max_error} does not cover the cascade. It "
            f"may change {changed:.2%} of all answers while {coverage:.0%} of the rows "
            f"are answered, so the error among those may reach {worst:.2%}. To keep "
            "the certificate, set max_changed=0 and no budget.",
            QualityWarning,
        )
