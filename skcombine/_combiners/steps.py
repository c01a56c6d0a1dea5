"""Fitting the steps of a Pipeline apart from the combiner at its end."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from skcombine._inputs import cut_fold, replace_rows, take_rows
from skcombine._interop import final_input, is_transformer, last_step
from skcombine._labels import distinct
from skcombine._members.estimators import is_frozen, is_pairwise, seeded
from skcombine._members.splits import Split
from skcombine._messages import add_note
from skcombine._types import Array, Data


def steps_to_fit(estimator: Any, X: Data) -> tuple[Any, Data]:
    """Copy the steps before a combiner; if all are frozen, apply them to X instead."""
    if all(map(is_frozen, steps_of(estimator))):
        return None, final_input(estimator, X)
    return ending_in(clone(estimator), Intake()), X


def ending_in(estimator: Any, last: Any) -> Any:
    """Put another step at the end of nested Pipelines, and share the steps before."""
    if not isinstance(estimator, Pipeline):
        return last
    twin, (name, end) = copy.copy(estimator), estimator.steps[-1]
    twin.steps = [*estimator.steps[:-1], (name, ending_in(end, last))]
    return twin


def steps_of(estimator: Any) -> list[Any]:
    """List the steps before the last, samplers too, through nested Pipelines."""
    if not isinstance(estimator, Pipeline):
        return []
    *before, last = (step for _, step in estimator.steps)
    own = [step for step in before if step not in (None, "passthrough")]
    return own + steps_of(last)


def may_change_rows(estimator: Any) -> bool:
    """Tell whether a sampler, or a Pipeline's own `fit`, picks the last step's rows."""
    if not isinstance(estimator, Pipeline):
        return False
    return (
        type(estimator).fit is not Pipeline.fit
        or not all(map(is_transformer, steps_of(estimator)))
        or may_change_rows(estimator.steps[-1][1])
    )


class Given(NamedTuple):
    """What a Pipeline hands to the fit of its last step."""

    X: Data
    y: Array
    params: dict[str, Any]


class Intake(BaseEstimator):
    """Stands in for a combiner at the end of a Pipeline, and keeps what it is given."""

    def __init__(self, combiner: Any = None) -> None:
        self.combiner = combiner

    def fit(self, X: Data, y: Array, **params: Any) -> Self:
        self.given_ = Given(X, np.asarray(y), params)
        self.classes_ = distinct(self.given_.y)  # which a Pipeline shows as its own
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.combiner)


class Transformed(NamedTuple):
    """What the steps that were fitted on one fold make of the data."""

    X_train: Data
    y_train: Array
    X_test: Data
    whole: Data  # for a rule, which learns from some rows and is tested on others

    @classmethod
    def by(cls, steps: Any, given: Given, X: Data, y: Array, split: Split) -> Self:
        """Pass all of X through the steps, which handed on ``given`` in their fit."""
        (train, test), whole = split, final_input(steps, X)
        X_test = take_rows(whole, test)
        # A target encoder keeps a row's label out of it in fit, but not in transform.
        if np.array_equal(given.y, y[train]):  # else a sampler has changed the rows
            whole = replace_rows(whole, train, given.X)
        return cls(given.X, given.y, X_test, whole)


def fit_steps(
    steps: Any, X: Data, y: Array, split: Split, seed: int | None
) -> Transformed:
    """Fit a copy of the steps on a split's training rows, and pass X through it."""
    X_train, whole = cut_fold(X, split[0], np.arange(len(y)), is_pairwise(steps))
    with add_note("Raised by the Pipeline's steps, on a fold."):
        steps = seeded("steps", clone(steps), seed).fit(X_train, y[split[0]])
        return Transformed.by(steps, last_step(steps)[1].given_, whole, y, split)
