"""Adding the members, and the Pipeline steps before them, to the graph."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from skcombine._interop import final_estimator, is_transformer, steps_before
from skcombine._labels import Codec, as_array
from skcombine._members.label_encoded import LabelEncodedClassifier
from skcombine._messages import show
from skcombine._types import Array
from skcombine.export._graph import Columns, Graph, Tensor


def add_transformers(
    graph: Graph, steps: Iterable[Any], X: Columns, place: str
) -> Columns:
    for step in _flattened(steps):
        name, sample = graph.embed(step, X, place)[0]
        if sample.dtype != object:
            name, sample = graph.cast(name, np.float32), sample.astype(np.float32)
        X = {"X": Tensor(name, sample)}
    return X


def refuse_python(name: str, member: Any) -> None:
    if not hasattr(final_estimator(member), "classes_"):
        raise ValueError(
            f"Member {name!r} ({show(member)}) cannot be exported. ONNX runs no Python "
            "code, so each member must be a classifier with classes_ that skl2onnx "
            "converts. Replace it or drop it, and fit again."
        )


def add_member(
    graph: Graph, name: str, member: Any, X: Columns, classes: Array, level: str
) -> Tensor:
    """Give a member's votes as codes, or its scores for the classes."""
    place, final = f"member {name!r}", final_estimator(member)
    # A class that the combiner does not know is a missing vote.
    codes = Codec(classes).encode(as_array(final.classes_)).astype(np.int64)
    codes = codes.clip(max=len(classes))
    X = add_transformers(graph, steps_before(member), X, place)
    while isinstance(final, LabelEncodedClassifier):
        X = add_transformers(graph, steps_before(final.estimator_), X, place)
        final = final_estimator(final.estimator_)
    label, scores, *_ = graph.embed(final, X, place)

    if level != "label":
        values = graph.cast(scores.name)
        if level == "probability":
            values = graph.op("Max", values, 0.0)  # 1 - p can round below
        if np.array_equal(codes, range(len(classes))) or scores.sample.shape[1] == 1:
            return Tensor(values, scores.sample)
        spread = 1.0 * (codes[:, None] == np.arange(len(classes)))
        return Tensor(graph.op("MatMul", values, spread), scores.sample @ spread)
    is_text = label.sample.dtype == object
    keys = as_array(final.classes_).astype(object if is_text else np.int64).tolist()
    votes = graph.op(
        "LabelEncoder",
        graph.op("Reshape", label.name, [-1]),
        domain="ai.onnx.ml",
        values_int64s=codes.tolist(),
        default_int64=len(classes),
        **{"keys_strings" if is_text else "keys_int64s": keys},
    )
    code_of = dict(zip(keys, codes, strict=True))
    sample = [code_of.get(key, len(classes)) for key in label.sample.flat]
    return Tensor(votes, np.array(sample))


def laid_out_as(graph: Graph, found: Tensor, expected: Array, level: str) -> Tensor:
    """Give a member's outputs the form that they have in the combiner's table."""
    if found.sample.ndim < expected.ndim:  # labels, in a mixed panel
        codes = np.arange(expected.shape[1])
        marks = graph.op("Equal", graph.op("Unsqueeze", found.name, [1]), codes)
        return Tensor(graph.cast(marks), found.sample[:, None] == codes)
    if level != "score" or expected.shape[1] != 2:
        return found
    # For two classes, converters give the margin once or twice, and with either sign.
    margin = found.sample[:, :1]
    signs = np.copysign(1, margin[:, 0] @ expected)
    first = graph.op("Gather", found.name, [0], axis=1)
    return Tensor(graph.op("Mul", first, signs), margin * signs)


def _flattened(steps: Iterable[Any]) -> Iterator[Any]:
    """List the transformers among some steps, with nested Pipelines laid flat."""
    for step in steps:
        yield from _flattened(steps_before(step))
        if is_transformer(last := final_estimator(step)):
            yield last
