"""Seeing through scikit-learn's wrappers, and the only uses of its private API."""

from collections.abc import Iterator, Sequence
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from skcombine._types import Data, Indices

try:
    from sklearn.utils._repr_html.estimator import _VisualBlock
except ImportError:  # pragma: no cover (scikit-learn 1.6 and 1.7.0)
    from sklearn.utils._estimator_html_repr import (  # type: ignore[no-redef, import-not-found]
        _VisualBlock,
    )


def take(X: Data, positions: Indices, axis: int = 0) -> Data:
    """Select rows or columns by position, keeping the kind of container."""
    # scikit-learn 1.6 cannot cut Arrow's tables and columns.
    if type(X).__module__.startswith("pyarrow."):
        return X.select(positions.tolist()) if axis else X.take(positions)
    return _safe_indexing(X, positions, axis=axis)


def side_by_side(names: Sequence[str], members: Sequence[Any]) -> Any:
    """Lay members out in parallel in scikit-learn's HTML diagram."""
    return _VisualBlock("parallel", members, names=names)


def final_estimator(estimator: Any) -> Any:
    """Find the estimator that answers for a Pipeline, search or frozen wrapper."""
    while (inner := _inside(estimator)) is not None:
        estimator = inner
    return estimator


def steps_before(estimator: Any) -> Iterator[Any]:
    """List the Pipeline steps that X passes on its way to the final estimator."""
    while (inner := _inside(estimator)) is not None:
        for _, step in estimator.steps[:-1] if isinstance(estimator, Pipeline) else []:
            if is_transformer(step):
                yield step
        estimator = inner


def is_transformer(step: Any) -> bool:
    """Tell a step that changes X; imbalanced-learn's samplers act only in fit."""
    return step not in (None, "passthrough") and not hasattr(step, "fit_resample")


def final_input(estimator: Any, X: Data) -> Data:
    """Turn X into what the final estimator is given."""
    for step in steps_before(estimator):
        X = step.transform(X)
    return X


def last_step(estimator: Any) -> tuple[str, Any]:
    """Find the end of nested Pipelines, and the prefix that addresses it."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _inside(estimator: Any) -> Any:
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator
    if isinstance(estimator, Pipeline):
        return estimator.steps[-1][1]
    # Not getattr: a wrapper that forwards attributes answers for itself.
    return getattr(estimator, "__dict__", {}).get("best_estimator_")
