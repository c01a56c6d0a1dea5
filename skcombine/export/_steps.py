"""Cutting a composite estimator down, to find the step that cannot be converted."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import FeatureUnion, Pipeline

_COPIERS = (
    AdaBoostClassifier,
    BaggingClassifier,
    OneVsOneClassifier,
    OneVsRestClassifier,
)


def cuts_by_step(estimator: Any) -> Iterator[tuple[Any, Any]]:
    """Pair each innermost step with the least of the estimator that leads to it."""
    if estimator is None or isinstance(estimator, str):  # "drop" or "passthrough"
        return
    if isinstance(estimator, Pipeline):
        for position, (name, part) in enumerate(estimator.steps):
            for step, cut in cuts_by_step(part):
                yield step, Pipeline([*estimator.steps[:position], (name, cut)])
    elif isinstance(estimator, ColumnTransformer):
        for name, part, columns in estimator.transformers_:
            for step, cut in cuts_by_step(part):
                branch = copy(estimator)
                branch.transformers_ = [(name, cut, columns)]
                yield step, branch
    elif parts := _parallel_parts(estimator):
        for part in parts:
            yield from cuts_by_step(part)
    else:
        yield estimator, estimator


def _parallel_parts(estimator: Any) -> list[Any]:
    """List the parts that are each given the estimator's own input."""
    if isinstance(estimator, FeatureUnion):
        return [part for _, part in estimator.transformer_list]
    if isinstance(estimator, CalibratedClassifierCV):
        return [estimator.calibrated_classifiers_[0].estimator]
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        return list(estimator.estimators_)
    if isinstance(estimator, _COPIERS):
        return list(estimator.estimators_[:1])
    return []
