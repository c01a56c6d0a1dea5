"""Answering the class with the least expected cost, or sending the row for review."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._checks import check_not_negative, is_word, listing, show
from skcombine._core.asking import is_judge
from skcombine._core.classes import refuse_new_classes, with_declared
from skcombine._core.combiner import Combiner
from skcombine._core.cost_decision import LeastCost
from skcombine._core.fitting import FitData
from skcombine._core.members import trained_parts
from skcombine._core.routing import spellings
from skcombine._core.view import View, unwrap
from skcombine._costs import (
    check_error_cost,
    check_min_coverage,
    cost_matrix,
    costs_by_row,
    expected_costs,
    refuse_cost_order,
)
from skcombine._decision import TIE_SLACK
from skcombine._labels import Codec, distinct
from skcombine._sklearn import final_estimator, index_of
from skcombine._types import Array, Data, Floats, Mask, Seed
from skcombine._wrappers.base import refuse_copies
from skcombine._wrappers.cross_validated import CrossValidatedWrapper, Trial


class LeastCostClassifierCV(CrossValidatedWrapper):
    """Answer the class with the least expected cost, which need not be the likeliest.

    Each member is fitted once a fold and once on all rows. The rule is cross-validated
    on the folds' outputs, and its probabilities are recalibrated there, so any rule
    will do. A row is sent for review, and gets `reject_label_`, where that is cheaper
    than the best answer. With neither `reject_cost` nor `min_coverage`, every row is
    answered. `fit` takes `sample_weight` and `groups`, and passes them on. The limit is
    2,000 classes. The folds are used as in `TunedAlphaClassifierCV`.

    Parameters
    ----------
    estimator : combiner, Pipeline ending in one, or FrozenEstimator of either
        Its own `alpha` is ignored. A frozen one is not fitted, and is recalibrated on
        all rows, which it must not have seen.
    error_cost : dict or array-like, default=None
        `{true class: cost of missing it}`, `{(true, answered): cost}`, or a (true,
        answered) array over the sorted classes. An error that is left out costs 1.
    reject_cost : float, default=None
        What the review of one row costs.
    min_coverage : float in (0, 1], default=None
        The share of rows that must be answered: 0.9 is a review budget of 10%. It is
        spent on the rows where it saves most. Given alone, it makes review free. The
        cut is fixed in `fit`, so a row's answer does not depend on its batch.
    cv : "auto", int, float, splitter, list of splits or "train", default=None
        Which rows to recalibrate on, as in `Combiner`. None is the combiner's count,
        splitter or list, and otherwise "auto", with all five folds. If the combiner has
        another `cv`, its own folds come on top.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each step that has no seed of its own.
    n_jobs : int, default=None
        Workers for the folds.

    Attributes
    ----------
    expected_cost_ : float
        The mean cost per row on the folds' test rows, reviews included.
    reject_threshold_ : float
        The expected cost above which a row is reviewed; infinite if none ever is.
    estimator_ : estimator
        The combiner or Pipeline, fitted on all rows.
    classes_, reject_label_, n_features_in_, feature_names_in_
        As in `Combiner`.

    Examples
    --------
    If a missed 1 costs 20 times a false alarm, one vote in three is enough:

    >>> from skcombine import LeastCostClassifierCV, VotingCombiner
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.8] * 3, 2000, random_state=0)
    >>> model = LeastCostClassifierCV(VotingCombiner("precomputed"), error_cost={1: 20})
    >>> model.fit(votes, y).predict([[1, 0, 0], [0, 0, 0]])
    array([1, 0])
    """

    _support = staticmethod(View.proba)

    def __init__(
        self,
        estimator: Any,
        *,
        error_cost: Mapping[Any, float] | ArrayLike | None = None,
        reject_cost: float | None = None,
        min_coverage: float | None = None,
        cv: Any = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.error_cost = error_cost
        self.reject_cost = reject_cost
        self.min_coverage = min_coverage
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def reject_threshold_(self) -> float:
        """The expected cost above which a row is reviewed; infinite if none ever is."""
        self._check_fitted()
        # A budget's cut is a cost that rows really have, which rounding must not pass.
        return self._cut_ * (1 if self._cut_ == self.reject_cost else 1 + TIE_SLACK)

    def expected_costs(
        self, X: Data, *, error_cost: Mapping[Any, ArrayLike] | ArrayLike | None = None
    ) -> Floats:
        """Give what each answer is expected to cost on each row.

        `predict` answers a row's cheapest class, unless that costs more than
        `reject_threshold_`.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.
        error_cost : dict or array-like, default=None
            Costs to use in place of all the fitted ones. In a dict, a cost may be an
            array with a value for each row, in the order of X.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`.
        """
        proba = self.predict_proba(X)
        if error_cost is None:
            return proba @ self._costs_
        expected = expected_costs(proba, error_cost, self.classes_)
        refuse_cost_order(error_cost, final_estimator(self.estimator).classes)
        for key, costs in costs_by_row(error_cost).items():
            _refuse_other_order(X, costs, f"error_cost[{show(key)}]")
        return expected

    def _view(self) -> View:
        view = self._inner_view()
        decision = LeastCost(
            self._costs_,
            self._offset_,
            self._factor_,
            self._bias_,
            self._cut_,
            self.reject_cost,
            self.min_coverage,
        )
        return replace(view, decision=decision)

    def _check_arguments(self) -> None:
        check_error_cost(self.error_cost)
        if self.reject_cost is not None:
            check_not_negative("reject_cost", self.reject_cost)
        if self.min_coverage is not None:
            check_min_coverage(self.min_coverage)
        super()._check_arguments()

    def _choose(
        self, template: Any, data: FitData, is_labelled: Mask, seed: int | None
    ) -> None:
        if not spellings("groups", self, data.params):
            refuse_copies(template, data.X, data.y, share=0.5)
        super()._choose(template, data, is_labelled, seed)

    def _learn_decision(self, classes: Array, y: Array, trials: list[Trial]) -> None:
        self._costs_ = cost_matrix(self.error_cost, classes)
        truth = Codec(classes).encode(y).astype(np.intp)
        proba, weight = trials[0]
        goals = LeastCost(
            self._costs_, reject_cost=self.reject_cost, min_coverage=self.min_coverage
        )
        decision = goals.fitted(proba, truth, weight).with_cut(trials)
        self._offset_ = decision.offset
        self._factor_ = decision.factor
        self._bias_ = decision.bias
        self._cut_ = decision.cut
        answers, forced, _ = decision.outcome(None, proba)
        paid = np.where(
            answers == forced, self._costs_[truth, forced], self.reject_cost or 0
        )
        self.expected_cost_ = float(np.average(paid, weights=weight))

    def _check_costs(self, combiner: Combiner, y: Array) -> None:
        refuse_cost_order(self.error_cost, final_estimator(self.estimator).classes)
        if combiner.__sklearn_is_fitted__():
            panel = unwrap(combiner).panel
            present = distinct(y)
            refuse_new_classes(present, None, panel.classes)
            costs = cost_matrix(self.error_cost, panel.classes)
            # A class that is only listed, and has no cost of its own, may be absent.
            is_priced = np.any(costs != 1 - np.eye(len(costs)), axis=1)
            needed = panel.classes[is_priced | (panel.class_counts > 0)]
            if absent := sorted({*needed.tolist()} - {*present.tolist()}):
                raise ValueError(
                    f"y has no row of {listing(absent)}, so the cost model would learn "
                    "that such rows do not occur, and miss them whatever that costs. "
                    "Give rows of every class, in their usual shares."
                )
        elif (
            combiner.classes is not None
            and not is_word(combiner.classes, "votes")
            # A trained model may know more classes, but a judge knows none.
            and all(map(is_judge, trained_parts(combiner)))
        ):
            cost_matrix(self.error_cost, with_declared(None, combiner.classes))


def _refuse_other_order(X: Data, costs: Any, name: str) -> None:
    rows = getattr(X, "item_ids", index_of(X))
    keys = index_of(costs)
    if rows is None or keys is None:
        return
    if [*keys] != [*rows] and {*keys} == {*rows}:
        raise ValueError(
            f"{name} is read by position, but its index lists the rows of X in another "
            "order. Reorder it with .loc, or pass .to_numpy() if the order is right."
        )
