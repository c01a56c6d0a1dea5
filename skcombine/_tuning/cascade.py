"""Asking members one at a time, with a bound on the answers that this changes."""

import time
from collections.abc import Collection, Mapping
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
from skcombine._guards.answers import (
    warn_of_default_answers,
    warn_of_too_few_votes,
)
from skcombine._inputs import count_rows, cut_fold, cut_params
from skcombine._interop import final_estimator, final_input
from skcombine._labels import code_type, with_reject_label
from skcombine._members.asking import Asker
from skcombine._members.estimators import (
    active_members,
    is_pairwise,
    is_precomputed,
    is_trained,
    named_pairs,
)
from skcombine._members.routing import route
from skcombine._messages import add_note, listing, show, warn
from skcombine._outputs.outputs import Outputs
from skcombine._stopping.forecast import Cascade, Plan, can_bound
from skcombine._stopping.tallies import UNSETTLED, tally_maker
from skcombine._tuning.base import Wrapper, random_holdout, refuse_weights_and_groups
from skcombine._types import Array, Codes, Data, Floats, Indices, Seed
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import Engine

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
        combiner, X = self._combiner_for(X)
        labels = self.classes_
        if self._floors_ is not None:
            labels = with_reject_label(labels, self.reject_label_)
        if combiner.estimators_:
            asker = combiner._asker(X, self._rule_.level)
            cascade = Cascade(self._rule_, self._floors_, asker.outputs)
            answers = cascade.run(Plan(**self._plan_), asker.outputs, asker.ask)
            self._ask_for_any_vote(asker, np.flatnonzero(answers == UNSETTLED))
            outputs = asker.finish()
        else:
            answers = self._early_answers(outputs := _dense(combiner._ask(X)))
        engine = self._rule_._engine(outputs)
        predicted = labels[self._completed(answers, outputs, engine)]
        if self._floors_ is None:
            default = labels[engine.default_class]
            remedy = "To abstain on such rows, give the combiner any alpha, and refit."
            warn_of_default_answers(engine.n_defaulted, len(outputs), default, remedy)
        elif not combiner.estimators_:  # or else the gaps are the cascade's own
            warn_of_too_few_votes(engine, outputs, self._floors_)
        combiner._check_spelling(X, outputs, predicted)
        return predicted

    def _decide(self, outputs: Outputs) -> Codes:
        answers = self._early_answers(outputs := _dense(outputs))
        return self._completed(answers, outputs, self._rule_._engine(outputs))

    def _early_answers(self, outputs: Outputs) -> Indices:
        cascade = Cascade(self._rule_, self._floors_, outputs)
        return cascade.run(Plan(**self._plan_), outputs, lambda members, rows: None)

    def _completed(self, answers: Indices, outputs: Outputs, engine: Engine) -> Codes:
        """Let the rule itself answer the rows that every member was asked about."""
        (rows,) = np.nonzero(answers == UNSETTLED)
        if len(rows):
            codes = np.arange(outputs.n_classes + 1)
            answers[rows] = engine.answers(outputs._block(rows), self._floors_, codes)
        return answers.astype(code_type(outputs.n_classes))

    def _ask_for_any_vote(self, asker: Asker, rows: Indices) -> None:
        """Ask members with no say where, as in the combiner, all others were silent."""
        if self._rule_._counts_any_vote and len(rows):
            asker.ask_where_silent(~self._rule_._has_say(asker.outputs._panel), rows)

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
        combiner = final_estimator(template)
        self._check_before_fitting(combiner, is_trained(template), params)
        routed = route(self, {"estimator": template}, params, count_rows(X))
        if not is_trained(template):
            X = self._fit_and_hold_out(
                template, X, y, routed.members["estimator"], seed
            )
        self._check_members(combiner.member_names_, combiner._listed_names_)
        # A frozen combiner is shared, and its arguments may be changed later on.
        self.estimator_, self._rule_ = template, combiner.rule_
        self._floors_ = combiner._floors(combiner.alpha)

        outputs, costs = self._outputs_and_costs(combiner, final_input(template, X))
        if self.max_changed and not can_bound(self.max_changed, len(outputs)):
            warn(
                f"max_changed={self.max_changed} cannot be shown from {len(outputs)} "
                "held-out rows, so a row will stop only where its answer cannot "
                f"change. It takes {np.ceil(1 / self.max_changed):,.0f} held-out rows. "
                "Give more rows, raise max_changed, or set it to 0.",
                QualityWarning,
            )
        cascade = Cascade(self._rule_, self._floors_, outputs)
        plan = cascade.plan(outputs, costs, float(self.max_changed), seed)
        n_asked = np.zeros(len(costs))
        cascade.run(
            plan, outputs, lambda members, rows: np.add.at(n_asked, members, len(rows))
        )
        self._plan_ = plan._asdict()
        self.order_ = [combiner.member_names_[member] for member in plan.order]
        full_cost = costs[plan.order].sum() * len(outputs)
        self.cost_share_ = float(costs @ n_asked / full_cost) if full_cost else 1.0

    def _check_before_fitting(
        self, combiner: Combiner, is_frozen: bool, params: dict[str, Any]
    ) -> None:
        tally_maker(combiner.rule_ if is_frozen else combiner._new_rule())
        refuse_weights_and_groups(params)
        if is_precomputed(combiner.estimators) and is_word(self.member_costs, "time"):
            raise ValueError(
                "member_costs='time' has nothing to measure, as the outputs are "
                "precomputed. Give a dict {member name: cost for one row}, or None."
            )
        if not is_frozen and (members := active_members(combiner.estimators)):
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

    def _outputs_and_costs(self, combiner: Combiner, X: Data) -> tuple[Outputs, Floats]:
        """Ask the members that have a say about all rows, and give each one's cost."""
        names, costs = combiner.member_names_, self.member_costs
        if isinstance(costs, str):
            asker = combiner._asker(X)
            shares = _time_shares(asker, np.flatnonzero(combiner._has_say()))
            self._ask_for_any_vote(asker, np.arange(len(asker.outputs)))
            return asker.finish(), shares
        outputs = _dense(combiner._ask_those_with_say(X))
        if len(outputs.member_names) > len(names):
            raise ValueError(
                f"X has votes from {listing(outputs.member_names[len(names) :])}, whom "
                "the combiner was not fitted with. Fit it with every member, and wrap "
                "it in FrozenEstimator."
            )
        given = np.array([costs[name] if costs else 1 for name in names], dtype=float)
        return outputs, given / (given.max() or 1)


def _dense(outputs: Outputs) -> Outputs:
    """Give a cell to each member and row, which a `VoteTable` does not."""
    if type(outputs) is Outputs:
        return outputs
    return Outputs._of(outputs._by_member, outputs._panel)


def _time_shares(asker: Asker, members: Indices) -> Floats:
    """Ask about every row once, and give each member's share of the time.

    A forest is slow to start and then fast, and a kernel machine is the opposite. The
    size of later batches is not known, so single rows count as much as a large batch.
    """
    rows = np.arange(len(asker.outputs))
    parts = np.split(rows, range(1, min(_ROWS_TIMED_ALONE + 1, len(rows))))
    seconds = np.zeros((len(parts), len(asker.members)))
    for part, times in zip(parts, seconds, strict=True):
        asker.ask([], part)  # cutting X is no member's cost
        for member in members.tolist():
            start = time.perf_counter()
            asker.ask([member], part)
            times[member] = time.perf_counter() - start
    alone, together = seconds.min(axis=0), seconds[-1]
    return (alone / alone.sum() + together / together.sum()) / 2
