"""Asking members one at a time, with a bound on the answers that this changes."""

import copy
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import (
    check_not_negative,
    check_number,
    check_open_share,
    is_word,
)
from skcombine._decision import Threshold
from skcombine._inputs import count_rows, cut_fold, cut_params
from skcombine._interop import final_estimator
from skcombine._members.estimators import (
    active_members,
    is_pairwise,
    is_precomputed,
    is_trained,
    named_pairs,
)
from skcombine._members.routing import route
from skcombine._messages import add_note, listing, show, warn
from skcombine._outputs.poll import Poll, Rehearsal
from skcombine._outputs.table import OutputTable
from skcombine._stopping.forecast import LinearForecast, Plan, can_bound
from skcombine._tuning.base import (
    Wrapper,
    random_holdout,
    refuse_weights_and_groups,
    rule_of,
)
from skcombine._types import Array, Data, Floats, Indices, Seed
from skcombine._view import View, unwrap
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import abilities_of

_MOST_MEMBERS = 500  # each stage reads all the members before it
_ROWS_TIMED_ALONE = 3


class CascadeClassifier(Wrapper):
    """Ask members one at a time, until the rest are unlikely to change a row's answer.

    On new rows like those given to `fit`, the expected share of answers that differ
    from the full ensemble's is at most `max_changed`. An abstention counts as an
    answer. The expectation is over the held-out rows too, so one fitted cascade can be
    somewhat over or under, and less so the more rows it had. The bound is about all
    rows together: the changes may fall mostly on a rare class.

    Some of the held-out rows set the order of the members, and teach a linear forecast
    of the full support from the first few. The others set how clear that forecast must
    be for a row to stop, by split conformal prediction. Nothing is refitted afterwards.
    The bound needs independent rows, so `fit` refuses `sample_weight` and `groups`. No
    member may have been trained on the held-out rows, and each must treat a row the
    same in any batch. There is no `predict_proba`, since most members go unasked.

    Parameters
    ----------
    estimator : combiner, Pipeline ending in one, or FrozenEstimator of either
        It may have up to 500 members, and its rule must add or pool their outputs:
        `Vote`, `WeightedVote`, `NaiveBayes`, `DawidSkene`, `MedianVote`, `Borda`,
        `SoftVote`, `LearnedSoftVote` or `GreedySelection`. Its `alpha` and its rule
        apply as they were during `fit`. A frozen one is not fitted and needs no y, and
        all rows count as held out. Over precomputed outputs, the cascade shows what
        asking in turn would answer and save.
    member_costs : dict, "time" or None, default=None
        What it costs to ask each member about one row, as {name: cost} in any unit.
        None is equal costs. "time" measures them in `fit`, as the mean of a member's
        share of the time on a batch and its share on single rows, so the order can
        differ from one fit to the next.
    max_changed : float in [0, 1), default=0.01
        The share of answers that may differ from the full ensemble's. With 0, a row
        stops only where its answer cannot change. The same happens, with a warning,
        if fewer than 1 / `max_changed` rows are held out. Give three times as many or
        more to save the most.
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
    estimator_ : estimator
        The combiner or Pipeline, fitted on the rows that were not held out.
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

    def __init__(
        self,
        estimator: Any,
        *,
        member_costs: Mapping[str, float] | str | None = None,
        max_changed: float = 0.01,
        holdout: float = 0.3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.member_costs = member_costs
        self.max_changed = max_changed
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
        return super().fit(X, y, **fit_params)  # type: ignore[arg-type]

    def predict(self, X: Data) -> Array:
        """Give each row its class or `reject_label_`, asking members only as needed."""
        return self._view().predict(X)

    def _view(self) -> View:
        view = self._inner_view()
        decision = Threshold(self._alpha_, lambda: self._floors_)
        plan = Plan(**self._plan_)
        return replace(view, rule=self._rule_, decision=decision, plan=plan)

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
        self._check_members(view.panel.names, view.panel.listed_names)
        # A frozen combiner is shared, and its arguments may be changed later on.
        self.estimator_, self._rule_ = template, view.rule
        self._alpha_, self._floors_ = (
            copy.copy(view.decision.alpha),
            view.decision.floors,
        )

        outputs, costs = self._outputs_and_costs(view, X)
        if self.max_changed and not can_bound(self.max_changed, len(outputs)):
            warn(
                f"max_changed={self.max_changed} cannot be shown from {len(outputs)} "
                "held-out rows, so a row will stop only where its answer cannot "
                f"change. It takes {np.ceil(1 / self.max_changed):,.0f} held-out rows. "
                "Give more rows, raise max_changed, or set it to 0.",
                QualityWarning,
            )
        prices = {
            member: costs[member] for member in np.flatnonzero(view.has_say).tolist()
        }
        forecast = LinearForecast(view.engine(outputs), self._floors_)
        plan = forecast.plan(outputs, prices, float(self.max_changed), seed)
        replace(view, plan=plan).in_turn(rehearsal := Rehearsal(outputs))
        self._plan_ = plan._asdict()
        self.order_ = [view.panel.names[member] for member in plan.order]
        paid = (costs * rehearsal.n_asked)[plan.order].sum()
        full_cost = costs[plan.order].sum() * len(outputs)
        self.cost_share_ = float(paid / full_cost) if full_cost else 1.0

    def _check_before_fitting(self, template: Any, params: dict[str, Any]) -> None:
        combiner, rule = final_estimator(template), rule_of(template)
        if not abilities_of(rule).forecasts:
            raise ValueError(
                f"A cascade cannot foresee the answer of {type(rule).__name__} from "
                "only some members. Use a rule that adds or pools their outputs: Vote, "
                "WeightedVote, NaiveBayes, DawidSkene, MedianVote, Borda, SoftVote, "
                "LearnedSoftVote, GreedySelection."
            )
        refuse_weights_and_groups(params)
        if is_precomputed(combiner.estimators) and is_word(self.member_costs, "time"):
            raise ValueError(
                "member_costs='time' has nothing to measure, as the outputs are "
                "precomputed. Give a dict {member name: cost for one row}, or None."
            )
        if not is_trained(template) and (
            members := active_members(combiner.estimators)
        ):
            self._check_members(members, dict(named_pairs(combiner.estimators)))

    def _check_members(self, names: Collection[str], listed: Collection[str]) -> None:
        if len(names) > _MOST_MEMBERS:
            raise ValueError(
                f"The combiner has {len(names):,} members, over a cascade's limit of "
                f"{_MOST_MEMBERS}. Keep fewer, or use the combiner by itself."
            )
        if not isinstance(costs := self.member_costs, Mapping):
            return
        if strangers := [name for name in costs if name not in listed]:
            raise ValueError(
                f"member_costs names {listing(strangers)}, but the members are "
                f"{listing(names)}."
            )
        if lacking := [name for name in names if name not in costs]:
            raise ValueError(
                f"member_costs has no cost for {listing(lacking)}. Give one for every "
                "member; a free one costs 0."
            )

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
        names, costs = view.panel.names, self.member_costs
        if isinstance(costs, str):
            poll = view.source(X).poll(view.panel)
            shares = _time_shares(poll, np.flatnonzero(view.has_say))
            if abilities_of(view.rule).counts_any_vote:
                poll.ask_where_silent(~view.has_say)
            return poll.finish(), shares
        outputs = view.needed_outputs(X).as_dense()
        if len(outputs.member_names) > len(names):
            raise ValueError(
                f"X has votes from {listing(outputs.member_names[len(names) :])}, whom "
                "the combiner was not fitted with. Fit it with every member, and wrap "
                "it in FrozenEstimator."
            )
        given = np.array([costs[name] if costs else 1 for name in names], dtype=float)
        return outputs, given / (given.max() or 1)


def _time_shares(poll: Poll, members: Indices) -> Floats:
    """Ask about every row once, and give each member's share of the time.

    A forest is slow to start and then fast, and a kernel machine is the opposite. The
    size of later batches is not known, so single rows count as much as a large batch.
    """
    rows = np.arange(poll.n_rows)
    parts = np.split(rows, range(1, min(_ROWS_TIMED_ALONE + 1, len(rows))))
    seconds = np.zeros((len(parts), len(poll.panel.names)))
    for part, times in zip(parts, seconds, strict=True):
        poll.ask([], part)  # cutting X is no member's cost
        for member in members.tolist():
            start = time.perf_counter()
            poll.ask([member], part)
            times[member] = time.perf_counter() - start
    alone, together = seconds.min(axis=0), seconds[-1]
    return (alone / alone.sum() + together / together.sum()) / 2
