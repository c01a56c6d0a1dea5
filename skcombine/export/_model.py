"""Putting the members, the rule and the decision in one model, and checking it."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from skcombine._checks import listing, show, warn
from skcombine._core.label_encoded import LabelEncodedClassifier
from skcombine._core.view import View, unwrap
from skcombine._data.outputs import OutputTable
from skcombine._decision import Threshold
from skcombine._labels import Codec, kind_of, with_reject_label
from skcombine._sklearn import (
    as_array,
    final_estimator,
    is_transformer,
    steps_before,
)
from skcombine._types import Array, Data, Floats, Mask
from skcombine.exceptions import QualityWarning
from skcombine.export._formula import add_answers
from skcombine.export._graph import (
    Columns,
    Graph,
    Value,
    graph_inputs,
    register_boosters,
    run_model,
)
from skcombine.rules._linear import LinearForm

if TYPE_CHECKING:
    from onnx import ModelProto

_TOLERANCE = 1e-3  # a probability that is further off counts as another answer
_MOST_CHANGED = 0.1  # a larger share of changed rows is no accident of rounding
_BAD_CONVERTER = (
    "Its converter is at fault, or it needs double precision. Replace it or drop it, "
    "and fit again. If X is only a few rows, try a few hundred."
)
_SINGLE_PRECISION = (
    "Members run in single precision there, which can move a row that is near a "
    "threshold or a tie, and loses the tiny probabilities that the product rule "
    "depends on. If that matters, use another rule, or other members."
)


def to_onnx(estimator: Any, X: Data) -> "ModelProto":
    """Convert a fitted combiner, with its members and its decision, to an ONNX model.

    The rule must be `Auto`, `Vote`, `WeightedVote`, `NaiveBayes`, `SoftVote` by the
    mean or the product, `LearnedSoftVote` or `GreedySelection`. Members that have no
    say are left out, and skl2onnx must be able to convert the others. This needs the
    `onnx` extra. For XGBoost and LightGBM, install onnxmltools too; its converters are
    then registered with skl2onnx, unless you have registered others.

    A row with a NaN gets the answer of `predict`. If it reaches a step that refuses
    NaN, a `PowerTransformer` or an `OrdinalEncoder`, the row gets the reject label, and
    NaN for its probabilities. Infinities are not checked.

    The classifiers run in single precision, as do the steps whose converters know no
    other. So a row that is within rounding of `alpha`, of a tie or of a member's own
    threshold may get another answer. The model is run on `X` and compared with the
    estimator. Another label, or a probability that moves by over 0.001, gives a
    warning, or an error if it affects more than a tenth of the rows.

    A text vectorizer needs a locale where the model runs: `C.UTF-8` if it was exported
    on Linux, and otherwise `en_US.UTF-8`. With the default `token_pattern`, ONNX splits
    words at letters outside ASCII, so fit such text with a pattern like `"[^ ]+"`.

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
        `predict_proba` gives. Boolean labels come as 0 and 1 if a row can be rejected.
        The metadata "classes" and "reject_label" hold JSON.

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
    register_boosters()
    _as_tensor(view.labels)  # before a member is blamed for such labels
    for name, member in itertools.compress(view.members.items(), view.is_active):
        _refuse_python(name, member)  # before it is asked, which may cost money

    graph = Graph(graph_inputs(X))
    # Asking first lets the estimator say what is wrong with a sample that does not fit.
    outputs = view.needed_outputs(X)
    form = view.engine(outputs)
    if not (isinstance(form, LinearForm) and form.is_traceable):
        raise ValueError(
            f"The rule {type(view.rule).__name__} cannot be exported. Use one of Auto, "
            "Vote, WeightedVote, NaiveBayes, SoftVote by 'mean' or 'product', "
            "LearnedSoftVote, GreedySelection, and not a subclass with its own support."
        )
    columns = _add_transformers(graph, view.steps, graph.columns(), "the Pipeline")
    by_member, cause = _add_members(graph, view, columns, outputs)
    answer, proba = add_answers(
        by_member, form, view.is_active, view.decision, outputs.holds_votes
    )
    classes = view.panel.classes
    every_label = with_reject_label(classes, view.combiner.reject_label_)
    labels = view.labels
    if graph.need_numbers:
        labels = every_label
        is_refused = graph.has_refused_nan()
        rows = graph.op("Squeeze", is_refused, [1])
        answer = graph.op("Where", rows, len(classes), answer)
        proba = graph.op("Where", is_refused, np.nan, proba)
    labels = _as_tensor(labels)
    graph.alias(graph.op("Gather", labels, answer), "label")
    graph.alias(proba, "probabilities")
    model = graph.model(
        {"label": labels, "probabilities": view.panel.frequencies[None]}
    )
    *names, reject_label = every_label.tolist()
    model.metadata_props.add(key="classes", value=json.dumps(names))
    model.metadata_props.add(key="reject_label", value=json.dumps(reject_label))
    _check_model(model, graph.inputs, estimator, X, cause)
    return model


def _check_packages() -> None:
    """Import the extra first, so that its failure is not blamed on a member."""
    for name in "onnxruntime", "skl2onnx":
        try:
            import_module(name)
        except Exception as error:  # a clash of versions can raise anything
            raise ImportError(
                f"to_onnx needs {name}. It is missing, or cannot be imported beside "
                f"scikit-learn {version('scikit-learn')} and NumPy {np.__version__}. "
                "Install the onnx extra from your checkout of skcombine: pip install "
                '"path/to/the/checkout[onnx]". If that changes the version of '
                f"scikit-learn, fit the estimator again. {error!r}"
            ) from error


def _exportable_view(estimator: Any) -> View:
    view = unwrap(estimator)
    if view.plan:
        raise ValueError(
            "A CascadeClassifier cannot be exported; export its estimator_, which asks "
            "every member."
        )
    if not view.members:
        raise ValueError(
            f"A combiner with estimators={view.combiner.estimators!r} cannot be "
            "exported, since it has no members to convert. Give it the fitted models, "
            "each in a FrozenEstimator."
        )
    if isinstance(view.decision, Threshold):  # members in a graph always vote
        return replace(view, decision=replace(view.decision, if_silent=None))
    return view


def _as_tensor(labels: Array) -> Array:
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


def _check_changes(owner: str, is_changed: Mask, way_out: str) -> str:
    """Describe the rows that the conversion changed, and refuse if they are many."""
    message = (
        f"{owner} gives another answer in ONNX on {is_changed.sum():,} of the "
        f"{len(is_changed):,} rows of X, first at position {is_changed.argmax()}. "
        f"{way_out}"
    )
    if is_changed.mean() > _MOST_CHANGED:
        raise ValueError(message)
    return message


def _check_model(
    model: Any, inputs: dict[str, Array], estimator: Any, X: Data, cause: str
) -> None:
    label, proba = run_model(model, inputs)
    is_changed = _are_changed(label, estimator.predict(X))
    is_changed |= _are_changed(proba, estimator.predict_proba(X))
    message = _check_changes("The estimator", is_changed, cause)
    if is_changed.any():
        warn(message, QualityWarning)


def _flattened(steps: Iterable[Any]) -> Iterator[Any]:
    """List the transformers in some steps, which may be Pipelines."""
    for step in steps:
        yield from _flattened(steps_before(step))
        if is_transformer(last := final_estimator(step)):
            yield last


def _add_transformers(
    graph: Graph, steps: Iterable[Any], X: Columns, place: str
) -> Columns:
    for step in _flattened(steps):
        X = {"X": graph.embed(step, X, place)[0]}
    return X


def _refuse_python(name: str, member: Any) -> None:
    if not hasattr(final_estimator(member), "classes_"):
        raise ValueError(
            f"Member {name!r} ({show(member)}) cannot be exported. ONNX runs no Python "
            "code, so each member must be a classifier with classes_ that skl2onnx "
            "converts. Replace it or drop it, and fit again."
        )


def _add_members(
    graph: Graph, view: View, X: Columns, outputs: OutputTable
) -> tuple[Value, str]:
    """Give the active members' (members, rows, classes) outputs, if they are right.

    With them comes the likeliest cause of any answer that differs in the end.
    """
    parts = []
    cause = _SINGLE_PRECISION
    for member in np.flatnonzero(view.is_active).tolist():
        name = view.panel.names[member]
        place = f"member {name!r}"
        expected = outputs.by_member[member]
        if outputs.holds_votes:
            expected = 1.0 * (expected[:, None] == np.arange(outputs.n_classes))
        steps, final = _taken_apart(view.members[name])
        given = _add_transformers(graph, steps, X, place)
        label, scores, *_ = graph.embed(final, given, place)
        added = _as_output(view, member, final.classes_, label, scores, expected)
        parts.append(graph.op("Unsqueeze", added, [0]))

        (found,) = run_model(graph.model({added.name: expected}), graph.inputs)
        is_changed = _are_changed(found, expected)
        if is_changed.any():
            cause = _blame([*view.steps, *steps], final, given, label, scores)
            _check_changes(f"Member {name!r}", is_changed, cause)
            cause = f"Member {name!r} differs. {cause}"
    return graph.op("Concat", *parts, axis=0), cause


def _taken_apart(member: Any) -> tuple[list[Any], Any]:
    """Give a member's steps, and the classifier that they lead to."""
    steps = list(steps_before(member))
    final = final_estimator(member)
    if isinstance(final, LabelEncodedClassifier):
        later, final = _taken_apart(final.estimator_)
        steps += later
    return steps, final


def _blame(
    steps: list[Any], final: Any, X: Columns, label: Value, scores: Value
) -> str:
    """Tell whether a member differs by its own converter, or by what it is given."""
    if not steps:
        return _BAD_CONVERTER
    if hasattr(final, "predict_proba"):
        is_changed = _are_changed(scores.sample, final.predict_proba(X["X"].sample))
    else:
        is_changed = _are_changed(label.sample, final.predict(X["X"].sample))
    if is_changed.any():
        return _BAD_CONVERTER
    names = ", ".join(type(step).__name__ for step in _flattened(steps))
    return (
        f"{type(final).__name__} itself converts exactly, but the steps before it "
        f"({names}) give other values in ONNX. Mostly they ran in single precision, "
        "which moves rows across a tree's splits. Trees need no scaler, so put it in a "
        "Pipeline with only the members that do, and fit again. Or apply the steps "
        "yourself, and export what follows them."
    )


def _as_output(
    view: View, member: int, own: Array, label: Any, scores: Any, expected: Floats
) -> Any:
    """Give a member's (rows, classes) scores, or its votes as ones.

    Its converter answers in the classes ``own``, which may be codes.
    """
    graph = label.graph
    panel = view.panel
    level = panel.levels[member] if panel.levels else view.rule.level
    final = final_estimator(view.members[panel.names[member]])
    # A class that the combiner does not know has no column, and so is a missing vote.
    codes = Codec(panel.classes).encode(as_array(final.classes_))
    columns = np.arange(len(panel.classes))
    if level == "label":
        is_text = label.sample.dtype == object
        keys = as_array(own).astype(object if is_text else np.int64).tolist()
        votes = graph.op(
            "LabelEncoder",
            graph.op("Reshape", label, [-1, 1]),
            domain="ai.onnx.ml",
            values_int64s=codes.tolist(),
            **{"keys_strings" if is_text else "keys_int64s": keys},
        )
        return (votes == columns).astype(float)
    values = scores.astype(float)
    if level == "score" and len(columns) == 2:
        # Converters give the margin once or twice, and with either sign.
        signs = np.copysign(1, scores.sample[:, 0] @ expected)
        return graph.op("Gather", values, [0], axis=1) * signs
    if level == "probability":
        values = np.maximum(values, 0.0)  # 1 - p can round below
    if np.array_equal(codes, columns):
        return values
    return values @ (1.0 * (codes[:, None] == columns))
