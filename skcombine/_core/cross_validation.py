"""Cross-validating rules on out-of-fold outputs, through a Pipeline's steps too."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from skcombine._checks import add_note
from skcombine._core.fitting import FitData
from skcombine._core.members import (
    Params,
    active_members,
    draw_seed,
    fresh_copy,
    holds_trained,
    is_frozen,
    needs_fitting,
)
from skcombine._core.splits import Split, make_splits, sample_by_class
from skcombine._core.training import Training, Validation
from skcombine._data.outputs import OutputTable
from skcombine._labels import are_labelled, distinct
from skcombine._parallel import run_calls
from skcombine._sklearn import (
    cut_params,
    final_estimator,
    final_input,
    is_transformer,
    last_step,
    replace_rows,
    take_rows,
)
from skcombine._types import Array, Data, Floats, Indices
from skcombine.rules._base import Rule, learns


def ending_in(estimator: Any, last: Any) -> Any:
    """Put another step at the end of nested Pipelines, and share the steps before."""
    if not isinstance(estimator, Pipeline):
        return last
    twin = copy.copy(estimator)
    (name, end) = estimator.steps[-1]
    twin.steps = [*estimator.steps[:-1], (name, ending_in(end, last))]
    return twin


def steps_of(estimator: Any) -> list[Any]:
    """List the steps before the last, samplers too, through nested Pipelines."""
    if not isinstance(estimator, Pipeline):
        return []
    *before, last = (step for _, step in estimator.steps)
    own = [step for step in before if step not in (None, "passthrough")]
    return own + steps_of(last)


def splits_for(
    estimator: Any, cv: Any, X: Data, y: Array, splitter: Params, seed: int | None
) -> list[Split]:
    """Split the rows to judge a combiner, or a Pipeline that ends in one."""
    combiner = final_estimator(estimator)
    members = active_members(combiner.estimators)
    fits_on_X = bool(steps_of(estimator)) or needs_fitting(members)
    if seed is None:
        seed = draw_seed(combiner.random_state)
    return make_splits(cv, X, y, splitter, seed, fits_on_X=fits_on_X)


def may_change_rows(estimator: Any) -> bool:
    """Tell whether a sampler, or a Pipeline's own `fit`, picks the last step's rows."""
    if not isinstance(estimator, Pipeline):
        return False
    return (
        type(estimator).fit is not Pipeline.fit
        or not all(map(is_transformer, steps_of(estimator)))
        or may_change_rows(estimator.steps[-1][1])
    )


def skip_frozen_steps(estimator: Any, X: Data) -> tuple[Any, Data]:
    """If no step is ever fitted, apply them to X once, and pass over them from then."""
    if not all(map(is_frozen, steps_of(estimator))):
        return estimator, X

    def bare(part: Any) -> Any:
        if not isinstance(part, Pipeline):
            return part
        twin = copy.copy(part)
        (*before, (name, last)) = part.steps
        twin.steps = [*((own, "passthrough") for own, _ in before), (name, bare(last))]
        return twin

    return bare(estimator), X if is_frozen(estimator) else final_input(estimator, X)


class _Recorder(BaseEstimator):
    """Stands in for a combiner at the end of a Pipeline, and keeps what it is given."""

    def __init__(self, combiner: Any = None) -> None:
        self.combiner = combiner

    def fit(self, X: Data, y: Array, **params: Any) -> Self:
        self.given_ = FitData(X, np.asarray(y), params)
        labels = self.given_.y[are_labelled(self.given_.y)]
        self.classes_ = distinct(labels)  # which a Pipeline shows as its own
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.combiner)


def fit_steps(estimator: Any, data: FitData) -> tuple[Any, FitData]:
    """Give a copy in which only the steps are fitted, and what they hand on in fit."""
    twin = fresh_copy(estimator)
    combiner = last_step(twin)[1]
    recorder = _Recorder(combiner)
    steps = ending_in(twin, recorder).fit(data.X, data.y, **data.params)
    return ending_in(steps, combiner), recorder.given_


def transform_fold(estimator: Any, fold: FitData) -> FitData:
    """Fit the steps on a fold's training rows, and pass all of X through them."""
    assert fold.split is not None
    train, test = fold.split
    on_all_rows = fold._replace(split=(train, np.arange(len(fold.y))))
    with (
        add_note("Raised by the Pipeline's steps, on a fold."),
        on_all_rows.cut_for(estimator) as cut,
    ):
        fitted, given = fit_steps(estimator, cut)
        whole = final_input(fitted, cut.X_test)
    X_test = take_rows(whole, test)
    # A target encoder keeps a row's label out of it in fit, but not in transform.
    if np.array_equal(given.y, cut.y):  # else a sampler has changed the rows
        whole = replace_rows(whole, train, given.X)
    return given._replace(where=fold.where, X_test=X_test, whole=whole)


class Fold(NamedTuple):
    """The places in a `Validation` that a rule learns from, and is tested on."""

    validation: Validation
    taught: Indices
    tested: Indices
    class_counts: Floats  # of the training rows
    # Of each class's taught rows, if the rule's real fit gets fewer or another mix.
    shares_kept: Floats | None = None

    def part(self, places: Indices) -> Validation:
        """Select the taught or the tested places."""
        return self.validation.take(places, self.class_counts)

    def fit(self, rule: Rule) -> tuple[Rule, OutputTable]:
        """Give a fitted copy of a rule, and the outputs to test it on."""
        rule = clone(rule)
        if learns(rule):
            self.part(self._kept()).teach(rule)
        return rule, self.part(self.tested).table_for(rule)

    def _kept(self) -> Indices:
        if self.shares_kept is None or self.shares_kept.min() == 1:
            return self.taught
        truth = self.validation.truth[self.taught]
        counts = np.bincount(truth, None, len(self.shares_kept))
        return self.taught[sample_by_class(truth, counts * self.shares_kept)]


class CrossValidation:
    """The outputs of an unfitted combiner's members, or a Pipeline's, on some splits.

    Call `fit_members` once, and then `folds` for each rule, all within `asking_once`.
    ``params`` are for the estimator's `fit`, and ``splitter`` made the splits.
    """

    def __init__(
        self,
        estimator: Any,
        X: Data,
        y: Array,
        params: Params,
        splits: list[Split],
        splitter: Params,
        seed: int | None,
        n_jobs: int | None,
    ) -> None:
        self.y = y
        self.splits = splits
        self.splitter = splitter
        self.seed = seed
        folds = FitData(X, y, params).folds(splits) if steps_of(estimator) else []
        calls = [partial(transform_fold, estimator, fold) for fold in folds]
        self.inputs = run_calls(calls, n_jobs, holds_trained(estimator))

    def fit_members(self, training: Training, levels: list[str], refit: bool) -> None:
        """Fit each member once on each fold, and with ``refit`` on all rows too."""
        self.members, self.predictions = training.out_of_fold(
            self.splits, levels, refit, self.inputs
        )

    def validate(self, training: Training) -> Validation:
        """Lay out the outputs at a training's level."""
        return training.validate(self.members, self.splits, self.predictions)

    def folds(self, training: Training, whole: Validation) -> list[Fold]:
        """Divide what `validate` gave, for the training's rule to learn from."""
        validations = [whole] * len(self.splits)
        for number, given in enumerate(self.inputs):
            table = replace(whole.table, whole_X=given.whole)
            validations[number] = whole._replace(table=table)
            if not self.members:  # the steps make the stored outputs
                own = Training(training.combiner, training.rule, given.whole)
                own.prepare(self.y, {"sample_weight": training.sample_weight})
                validations[number] = own.validate({}, [], {})
        folds = divide(validations, self.splits, training, self.splitter, self.seed)
        shares = self._sampled_mix(training.panel.classes) if self.inputs else None
        return [fold._replace(shares_kept=shares) for fold in folds]

    def _sampled_mix(self, classes: Array) -> Floats:
        """Give the share of each class to keep, for the mix that the steps hand on."""
        before, after = (
            np.bincount(classes.searchsorted(np.concatenate(y)), None, len(classes))
            for y in (
                [self.y[train] for train, _ in self.splits],
                [given.y for given in self.inputs],
            )
        )
        growth = np.divide(after, before, out=np.zeros(len(classes)), where=before > 0)
        return np.where(before > 0, growth / growth.max(), 1)


def divide(
    validations: list[Validation],
    splits: list[Split],
    training: Training,
    splitter: Params,
    seed: int | None,
) -> list[Fold]:
    """Let a rule learn from each split's training rows that have outputs.

    A hold-out leaves it none, so the rule is then cross-validated within that.
    """
    rows = every_row = np.arange(training.n_rows)
    places = tests = [test for _, test in splits]
    if validations[0].table.rows_of_X is not None:  # the outputs come fold by fold
        rows = np.concatenate(tests)
        places = np.split(np.arange(len(rows)), np.cumsum([*map(len, tests)])[:-1])
    known, place = np.unique(rows, return_index=True)

    def fold(validation: Validation, split: Split, tested: Indices) -> Fold:
        train = np.setdiff1d(*split)
        taught = place[np.isin(known, train)]
        return Fold(validation, taught, tested, training.class_counts(train))

    folds = [*map(fold, validations, splits, places)]
    if folds := [fold for fold in folds if fold.validation.weight[fold.taught].any()]:
        return folds
    groups = {name: splitter[name] for name in splitter.keys() & {"groups"}}
    groups = cut_params(groups, known, len(every_row))
    return [
        fold(validations[0], (every_row, known[test]), place[test])
        for _, test in make_splits("auto", None, training.labels[known], groups, seed)
    ]
