"""Putting the exported model together, and checking it on the sample."""

import itertools
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from skcombine._estimator import Ensemble, refuse_free_form
from skcombine._interop import final_estimator
from skcombine._labels import kind_of
from skcombine._messages import listing, warn
from skcombine._types import Array, Data, Mask
from skcombine._view import View, unwrap
from skcombine.exceptions import QualityWarning
from skcombine.export._decision import add_decision
from skcombine.export._graph import Graph, Tensor, graph_inputs, run_model
from skcombine.export._members import (
    add_member,
    add_transformers,
    laid_out_as,
    refuse_python,
)
from skcombine.rules._base import abilities_of

if TYPE_CHECKING:
    from onnx import ModelProto

_PACKAGES = "skl2onnx", "onnxruntime"
_TOLERANCE = 1e-3  # a probability that is further off counts as another answer
_MOST_CHANGED = 0.1  # a larger share of changed rows is no accident of rounding


def to_onnx(estimator: Any, X: Data) -> "ModelProto":
    """Convert a fitted combiner, with its members and its decision, to an ONNX model.

    The rule must be `Auto`, `Vote`, `WeightedVote`, `NaiveBayes`, `SoftVote` by the
    mean or the product, `LearnedSoftVote` or `GreedySelection`. Members that have no
    say are left out, and skl2onnx must be able to convert the others. This needs the
    `onnx` extra.

    The members run in single precision, so a row that is within rounding of `alpha`,
    of a tie or of a member's own threshold may get another answer. The model is run
    on `X` and compared with the estimator. A difference gives a warning, or an error
    if it affects more than a tenth of the rows.

    Parameters
    ----------
    estimator : fitted estimator
        A combiner, `TunedAlphaClassifierCV`, `CertifiedAlphaClassifier` or
        `LeastCostClassifierCV`, or a Pipeline, search or `FrozenEstimator` around one.
    X : array-like
        A sample of a few hundred rows. An array gives the model one input, "X", of the
        same dtype. A data frame gives it one input of shape (n_rows, 1) for each
        column, under the column's name.

    Returns
    -------
    onnx.ModelProto
        Its output "label" is what `predict` gives, and "probabilities" is what
        `predict_proba` gives.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcombine import VotingCombiner
    >>> from skcombine.export import to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> members = [("ridge", RidgeClassifier()), ("bayes", GaussianNB())]
    >>> combiner = VotingCombiner(members, alpha="unanimity").fit(X, y)
    >>> session = InferenceSession(to_onnx(combiner, X).SerializeToString())
    >>> label, probabilities = session.run(None, {"X": X[[0, 51]]})
    >>> label.tolist()
    [0, -1]
    >>> probabilities
    array([[1. , 0. , 0. ],
           [0. , 0.5, 0.5]])
    """
    _check_packages()
    view = _exportable_view(estimator)
    rule, panel, has_say, labels = view.rule, view.panel, view.has_say, _labels(view)
    members = dict(itertools.compress(view.members.items(), has_say))
    for name, member in members.items():
        refuse_python(name, member)  # before it is asked, which may cost money

    graph = Graph(graph_inputs(X))
    # Asking first lets the estimator say what is wrong with a sample that does not fit.
    outputs = view.needed_outputs(X)
    columns = add_transformers(graph, view.steps, graph.columns(), "the Pipeline")
    converted = []
    levels = itertools.compress(panel.levels or [rule.level] * len(has_say), has_say)
    for name, level, expected in zip(
        members, levels, outputs.by_member[has_say], strict=True
    ):
        found = add_member(graph, name, members[name], columns, panel.classes, level)
        found = laid_out_as(graph, found, expected, level)
        _check_member(name, _are_changed(found.sample, expected))
        converted.append(graph.op("Unsqueeze", found.name, [0]))

    by_member = graph.op("Concat", *converted, axis=0)
    support = view.engine(outputs).export(graph, by_member, has_say)
    answer, proba = add_decision(graph, support, panel.frequencies, view.decision)
    model = graph.model(
        Tensor(graph.op("Gather", labels, answer), labels),
        Tensor(proba, panel.frequencies[None]),
    )
    _check_model(model, graph.inputs, estimator, X)
    return model


def _check_packages() -> None:
    """Import the extra first, so that its failure is not blamed on a member."""
    advice = (
        "Install the onnx extra from your checkout of skcombine: pip install "
        '"path/to/the/checkout[onnx]". If that changes the version of scikit-learn, '
        "fit the estimator again."
    )
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise ImportError(f"to_onnx needs {' and '.join(missing)}. {advice}")
    for name in _PACKAGES:
        try:
            import_module(name)
        except Exception as error:  # a clash of versions can raise anything
            raise ImportError(
                f"to_onnx cannot import {name} {version(name)} beside scikit-learn "
                f"{version('scikit-learn')} and NumPy {np.__version__}. The installed "
                f"versions clash, and the estimator is not at fault. {advice} "
                f"{type(error).__name__}: {error}"
            ) from error


def _exportable_view(estimator: Any) -> View:
    final = final_estimator(estimator)
    refuse_free_form(final)
    view = unwrap(estimator) if isinstance(final, Ensemble) else None
    if view is None or view.plan:
        raise ValueError(
            f"{type(final).__name__} cannot be exported. estimator must be a fitted "
            "combiner, any of its wrappers but CascadeClassifier, or a "
            "Pipeline, refitted search or FrozenEstimator around one. Of a cascade, "
            "export its estimator_, which asks every member."
        )
    if not view.members:
        raise ValueError(
            f"A combiner with estimators={view.combiner.estimators!r} cannot be "
            "exported, since it has no members to convert. Give it the fitted models, "
            "each in a FrozenEstimator."
        )
    if not abilities_of(view.rule).exports:
        raise ValueError(
            f"The rule {type(view.rule).__name__} cannot be exported. Use one of Auto, "
            "Vote, WeightedVote, NaiveBayes, SoftVote, LearnedSoftVote, "
            "GreedySelection, and not a subclass with its own support."
        )
    return view


def _labels(view: View) -> Array:
    labels = view.labels
    if kind_of(labels[0]) == "text":
        return labels.astype(object)
    if labels.dtype == object:
        raise ValueError(
            f"No number type of ONNX holds all of the labels {listing(labels)}. Use "
            "smaller whole numbers, or text."
        )
    return labels


def _are_changed(found: Array, expected: Array) -> Mask:
    if expected.ndim == 1:
        return (found != expected) & (expected == expected)  # NaN may mean "reject"
    expected = np.nan_to_num(expected)
    scale = max(1, np.abs(expected).max())  # scores may have any
    return ~np.all(np.abs(found - expected) <= _TOLERANCE * scale, axis=1)


def _changes(is_changed: Mask) -> str:
    return (
        f"gives another answer in ONNX on {is_changed.sum():,} of the "
        f"{len(is_changed):,} rows of X, first at position {is_changed.argmax()}"
    )


def _check_member(name: str, is_changed: Mask) -> None:
    if is_changed.mean() > _MOST_CHANGED:
        raise ValueError(
            f"Member {name!r} {_changes(is_changed)}. Its converter is at fault, or it "
            "needs double precision. Replace it or drop it, and fit again. If X is "
            "only a few rows, try a few hundred."
        )


def _check_model(model: Any, inputs: dict[str, Array], estimator: Any, X: Data) -> None:
    label, proba = run_model(model, inputs)
    is_changed = _are_changed(label, estimator.predict(X))
    is_changed |= _are_changed(proba, estimator.predict_proba(X))
    message = (
        f"The estimator {_changes(is_changed)}. Members run in single precision there, "
        "which can move a row that is near a threshold or a tie, and loses the tiny "
        "probabilities that the product rule depends on."
    )
    if is_changed.mean() > _MOST_CHANGED:
        raise ValueError(f"{message} Use another rule, or other members.")
    if is_changed.any():
        warn(message, QualityWarning)
