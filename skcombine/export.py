"""Exporting a fitted combiner to ONNX, to predict without Python."""

import itertools
import textwrap
from collections.abc import Callable, Iterator
from functools import reduce
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from skcombine import rules
from skcombine._combiners.base import Combiner
from skcombine._decision import TIE_SLACK
from skcombine._inputs import as_frame, count_rows
from skcombine._interop import _inside, final_estimator, final_input
from skcombine._labels import Codec, as_array, kind_of, with_reject_label
from skcombine._members.label_encoded import LabelEncodedClassifier
from skcombine._messages import listing, show, warn
from skcombine._outputs.outputs import Outputs
from skcombine._tuning.base import AlphaMixin
from skcombine._types import Array, Data, Floats, Mask
from skcombine._version import __version__
from skcombine.rules._soft_vote import _TINY

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["to_onnx"]

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_OUTPUTS = ["label", "probabilities"]

#: How far single precision moves a forest's probability, as a share of it. Without
#: this slack, a support that is exactly alpha, or exactly tied, would fall either way.
_ROUNDING = 2e-6
_TOLERANCE = 1e-3  # a probability that is further off counts as another answer
_MOST_CHANGED = 0.1  # a larger share of changed rows is no accident of rounding


def to_onnx(estimator: Any, X: Data) -> "ModelProto":
    """Convert a fitted combiner, with its members and its `alpha`, to an ONNX model.

    The rule must be `Vote`, `WeightedVote`, `NaiveBayes`, `SoftVote` by the mean or
    the product, `LearnedSoftVote` or `GreedySelection`. Members that have no say are
    left out, and skl2onnx must be able to convert the others. This needs the `onnx`
    extra.

    The members run in single precision, so a row that is within rounding of `alpha`,
    of a tie or of a member's own threshold may get another answer. The model is run
    on `X` and compared with the estimator. A difference gives a warning, or an error
    if it affects more than a tenth of the rows.

    Parameters
    ----------
    estimator : fitted estimator
        A combiner, `TunedAlphaClassifierCV` or `CertifiedAlphaClassifier`, or a
        Pipeline, search or `FrozenEstimator` around one.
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
    if missing := [name for name in ("skl2onnx", "onnxruntime") if not find_spec(name)]:
        raise ImportError(
            f"to_onnx needs {' and '.join(missing)}. Install the onnx extra from your "
            'checkout of skcombine: pip install "path/to/the/checkout[onnx]"'
        )
    combiner, alpha, layers = _find_combiner(estimator)
    rule, panel = combiner.rule_, combiner._panel()
    convert_rule, has_say = _converter_of(rule), combiner._has_say()
    floors = combiner._floors(alpha)
    labels = _labels(combiner, floors is not None)
    members = dict(itertools.compress(combiner._members().items(), has_say))
    for name, member in members.items():
        _refuse_python(name, member)  # before it is asked, which may cost money

    graph = _Graph(_inputs(X))
    # Asking first lets the estimator say what is wrong with a sample that does not fit.
    X_inside = reduce(lambda X, layer: final_input(layer, X), layers, X)
    outputs = combiner._ask_those_with_say(X_inside)
    columns = graph.columns()
    for layer in layers:
        columns = _transform(graph, layer, columns, "the Pipeline")
    converted = []
    for name, expected in zip(members, outputs._by_member[has_say], strict=True):
        found = _member(graph, name, members[name], columns, panel.classes, rule.level)
        _check_member(name, _are_changed(found.sample, expected))
        converted.append(graph.op("Unsqueeze", found.name, [0]))

    by_member = graph.op("Concat", *converted, axis=0)
    support = convert_rule(graph, by_member, rule, outputs, has_say)
    answer, proba = _decide(graph, support, panel.frequencies, floors)
    model = graph.model(
        _Tensor(graph.op("Gather", labels, answer), labels),
        _Tensor(proba, panel.frequencies[None]),
    )
    _check_model(model, graph.inputs, estimator, X)
    return model


def _find_combiner(estimator: Any) -> tuple[Combiner, Any, list[Any]]:
    """Give the combiner, the alpha in force, and what X passes through on its way."""
    final, layers = final_estimator(estimator), [estimator]
    if isinstance(final, AlphaMixin):
        final._check_fitted()
        combiner, alpha = final_estimator(final.estimator_), final.alpha_
        layers.append(final.estimator_)
    elif isinstance(final, Combiner):
        final._check_fitted()
        combiner, alpha = final, final.alpha
    else:
        raise ValueError(
            f"{type(final).__name__} cannot be exported. estimator must be a fitted "
            "combiner, TunedAlphaClassifierCV or CertifiedAlphaClassifier, or a "
            "Pipeline, refitted search or FrozenEstimator around one."
        )
    if not combiner.estimators_:
        raise ValueError(
            f"A combiner with estimators={combiner.estimators!r} cannot be exported, "
            "since it has no members to convert. Give it the fitted models, each in a "
            "FrozenEstimator."
        )
    return combiner, alpha, layers


def _labels(combiner: Combiner, may_abstain: bool) -> Array:
    labels = combiner.classes_
    if may_abstain:
        labels = with_reject_label(labels, combiner.reject_label_)
    if kind_of(labels[0]) == "text":
        return labels.astype(object)
    if labels.dtype == object:
        raise ValueError(
            f"No number type of ONNX holds all of the labels {listing(labels)}. Use "
            "smaller whole numbers, or text."
        )
    return labels


def _inputs(X: Data) -> dict[str, Array]:
    """Give the sample as the exported model will take it."""
    count_rows(X)
    frame, is_sparse = as_frame(X), sparse.issparse(X)
    if frame is None or not all(isinstance(name, str) for name in frame.columns):
        return {"X": _tensor("X", X.toarray() if is_sparse else X)}
    if taken := [name for name in _OUTPUTS if name in frame.columns]:
        raise ValueError(
            f"X has a column named {taken[0]!r}, which is the name of an output of the "
            "model. Rename the column, and fit again."
        )
    return {
        name: _tensor(f"The column {name!r}", frame[name].to_native())[:, None]
        for name in frame.columns
    }


def _tensor(owner: str, values: Any) -> Array:
    array = as_array(values)
    if array.dtype.kind in "biuf":
        return array
    kinds = {kind_of(cell): cell for cell in array.flat}
    if kinds.keys() == {"number"}:
        return array.astype(np.float64)
    if kinds.keys() == {"text"}:
        return array.astype(object)
    raise ValueError(
        f"{owner} must be all numbers or all text for ONNX; got "
        f"{listing(kinds.values())}. Fill in missing text, and give columns of "
        "different kinds as a data frame with named columns."
    )


# The graph.


class _Tensor(NamedTuple):
    """A value in the graph, and what onnxruntime makes of it on the sample."""

    name: str
    sample: Array


_Columns: TypeAlias = dict[str, _Tensor]


class _Graph:
    """An ONNX graph under construction. Its values go by their names."""

    def __init__(self, inputs: dict[str, Array]) -> None:
        self.inputs = inputs
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.opsets = dict(_OPSETS)
        self.names = (f"skcombine/{number}" for number in itertools.count())

    def columns(self) -> _Columns:
        """Give the inputs, with numbers in the precision that every converter takes."""
        return {
            name: _Tensor(name, sample)
            if sample.dtype == object
            else _Tensor(self.cast(name, np.float32), sample.astype(np.float32))
            for name, sample in self.inputs.items()
        }

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, on values of the graph or on numbers."""
        from onnx.helper import make_node

        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(make_node(kind, names, [next(self.names)], **attributes))
        return self.nodes[-1].output[0]

    def cast(self, value: str, dtype: type = np.float64) -> str:
        """Change a value's type, by default to double precision."""
        from onnx.helper import np_dtype_to_tensor_dtype

        return self.op("Cast", value, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def embed(self, estimator: Any, columns: _Columns, place: str) -> list[_Tensor]:
        """Add one scikit-learn estimator as skl2onnx converts it; give its outputs."""
        from onnx.compose import add_prefix
        from onnx.helper import make_node

        parts = list(columns.values())
        is_alike = len({part.sample.dtype for part in parts}) == 1
        if parts[1:] and is_alike and not isinstance(estimator, ColumnTransformer):
            joined = self.op("Concat", *(part.name for part in parts), axis=1)
            parts = [_Tensor(joined, np.hstack([part.sample for part in parts]))]
            columns = {"X": parts[0]}
        try:
            model = add_prefix(_convert(estimator, columns), f"{next(self.names)}/")
            fed = dict(zip((v.name for v in model.graph.input), parts, strict=True))
            samples = _run(model, {name: part.sample for name, part in fed.items()})
        except Exception as error:  # converters raise errors of every kind
            raise ValueError(
                f"{type(estimator).__name__}, in {place}, cannot be converted to ONNX. "
                "Replace it, or if skl2onnx has no converter for it, register one with "
                f"skl2onnx.update_registered_converter. {type(error).__name__}: "
                f"{textwrap.shorten(str(error), 300)}"
            ) from error
        self.nodes += [make_node("Identity", [fed[to].name], [to]) for to in fed]
        self.nodes += model.graph.node
        self.constants += model.graph.initializer
        self.opsets = {o.domain: o.version for o in model.opset_import} | self.opsets
        return list(map(_Tensor, (v.name for v in model.graph.output), samples))

    def model(self, *outputs: _Tensor) -> Any:
        """Finish the graph. Each output takes its sample's type and width."""
        from onnx import helper

        def declared(name: str, like: Array) -> Any:
            kind = helper.np_dtype_to_tensor_dtype(like.dtype)
            return helper.make_tensor_value_info(name, kind, ["rows", *like.shape[1:]])

        for output, name in zip(outputs, _OUTPUTS, strict=True):
            self.nodes.append(helper.make_node("Identity", [output.name], [name]))
        graph = helper.make_graph(
            self.nodes,
            "skcombine",
            list(itertools.starmap(declared, self.inputs.items())),
            list(map(declared, _OUTPUTS, [output.sample for output in outputs])),
            self.constants,
        )
        return helper.make_model(
            graph,
            opset_imports=list(
                itertools.starmap(helper.make_opsetid, self.opsets.items())
            ),
            ir_version=8,  # that of the opsets, so that older runtimes load the model
            producer_name="skcombine",
            producer_version=__version__,
        )

    def _constant(self, value: Any) -> str:
        from onnx.numpy_helper import from_array

        self.constants.append(from_array(np.asarray(value), next(self.names)))
        return self.constants[-1].name


def _convert(estimator: Any, columns: _Columns) -> Any:
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    types = []
    for name, (_, sample) in columns.items():
        kind = StringTensorType if sample.dtype == object else FloatTensorType
        types.append((name, kind([None, *sample.shape[1:]])))
    model = convert_sklearn(estimator, initial_types=types, target_opset=dict(_OPSETS))
    # ZipMap turns probabilities into dicts, and not every converter can be told not to.
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.op_type, node.domain = "Identity", ""
            node.ClearField("attribute")
    for output in model.graph.output:
        output.ClearField("type")
    return model


def _run(model: Any, inputs: dict[str, Array]) -> list[Array]:
    from onnxruntime import InferenceSession

    session = InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, inputs)


# The members.


def _transformers(estimator: Any) -> Iterator[Any]:
    """List the Pipeline steps before the final estimator, however they are nested."""
    while (inner := _inside(estimator)) is not None:
        for _, step in estimator.steps[:-1] if isinstance(estimator, Pipeline) else []:
            yield from _transformers(step)
            last = final_estimator(step)
            if last not in (None, "passthrough") and not hasattr(last, "fit_resample"):
                yield last
        estimator = inner


def _transform(graph: _Graph, estimator: Any, X: _Columns, place: str) -> _Columns:
    for step in _transformers(estimator):
        name, sample = graph.embed(step, X, place)[0]
        if sample.dtype != object:
            name, sample = graph.cast(name, np.float32), sample.astype(np.float32)
        X = {"X": _Tensor(name, sample)}
    return X


def _refuse_python(name: str, member: Any) -> None:
    if not hasattr(final_estimator(member), "classes_"):
        raise ValueError(
            f"Member {name!r} ({show(member)}) cannot be exported. ONNX runs no Python "
            "code, so each member must be a classifier with classes_ that skl2onnx "
            "converts. Replace it or drop it, and fit again."
        )


def _member(
    graph: _Graph, name: str, member: Any, X: _Columns, classes: Array, level: str
) -> _Tensor:
    """Give a member's votes as codes, or its probability of each of the classes."""
    place, final = f"member {name!r}", final_estimator(member)
    # A class that the combiner does not know is a missing vote.
    codes = Codec(classes).encode(as_array(final.classes_)).astype(np.int64)
    codes = codes.clip(max=len(classes))
    X = _transform(graph, member, X, place)
    while isinstance(final, LabelEncodedClassifier):
        X = _transform(graph, final.estimator_, X, place)
        final = final_estimator(final.estimator_)
    label, scores, *_ = graph.embed(final, X, place)

    if level != "label":
        proba = graph.op("Max", graph.cast(scores.name), 0.0)  # 1 - p can round below
        if np.array_equal(codes, range(len(classes))):
            return _Tensor(proba, scores.sample)
        spread = 1.0 * (codes[:, None] == np.arange(len(classes)))
        return _Tensor(graph.op("MatMul", proba, spread), scores.sample @ spread)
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
    return _Tensor(votes, np.array(sample))


# The rules. Each takes the outputs of the members that have a say, as (members, rows)
# codes or (members, rows, classes) probabilities.


class _Support(NamedTuple):
    """The (rows, classes) support, which is all zero on a row with no vote."""

    values: str
    rounding: float = 0.0  # how far off it may be, as a share of itself
    preference: str | Floats | None = None  # positive; the highest wins a tie


def _vote(
    graph: _Graph, votes: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    weights = rule._engine(outputs).weights[has_say]
    ballots = _one_hot(graph, votes, np.arange(outputs.n_classes))
    totals = _weighted_sum(graph, ballots, weights)
    whole = weights.sum()
    if rule.share_of == "cast":
        whole = graph.op(
            "Max", graph.op("ReduceSum", totals, [1]), np.finfo(float).tiny
        )
    preference: str | Floats | None = None
    if rule.tie_break == "prior":
        preference = outputs._panel.frequencies + 1
    elif rule.tie_break == "member":
        earliness = np.arange(len(weights), 0.0, -1) * (weights > 0)
        backing = graph.op("Mul", ballots, earliness[:, None, None])
        preference = graph.op(
            "Add", graph.op("ReduceMax", backing, [0], keepdims=0), 1.0
        )
    return _Support(graph.op("Div", totals, whole), preference=preference)


def _weighted_vote(
    graph: _Graph, votes: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    ballots = _one_hot(graph, votes, np.arange(outputs.n_classes))
    totals = _weighted_sum(graph, ballots, rule._evidence_[has_say])
    return _posterior(graph, totals, votes, rule, has_say)


def _naive_bayes(
    graph: _Graph, votes: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    tables = rule._evidence_[has_say]
    cells = graph.op("Add", votes, tables.shape[1] * np.arange(len(tables))[:, None])

    def total(tables: Floats) -> str:
        rows = graph.op("Gather", tables.reshape(-1, outputs.n_classes), cells)
        return graph.op("ReduceSum", rows, [0], keepdims=0)

    is_veto = np.isneginf(tables)
    totals = total(np.where(is_veto, 0, tables))
    if is_veto.any():  # the classes with the fewest compete, unless their prior is zero
        barred = np.where(np.isneginf(rule._bias_), np.inf, 0)
        vetoes = graph.op("Add", total(1.0 * is_veto), barred)
        is_out = graph.op("Greater", vetoes, graph.op("ReduceMin", vetoes, [1]))
        totals = graph.op("Where", is_out, -np.inf, totals)
    return _posterior(graph, totals, votes, rule, has_say)


def _posterior(
    graph: _Graph, totals: str, votes: str, rule: Any, has_say: Mask
) -> _Support:
    is_missing = _one_hot(graph, votes, np.array([len(rule._bias_)]))
    if rule._gaps_ is not None:
        gaps = _weighted_sum(graph, is_missing, rule._gaps_[has_say])
        totals = graph.op("Add", totals, gaps)
    posterior = graph.op("Softmax", graph.op("Add", totals, rule._bias_))
    if rule._reads_silence:
        return _Support(posterior)
    is_silent = graph.op("ReduceMin", is_missing, [0], keepdims=0)
    return _Support(graph.op("Mul", posterior, graph.op("Sub", 1.0, is_silent)))


def _mean(
    graph: _Graph, proba: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    total = _weighted_sum(graph, proba, rule._engine(outputs).weights[has_say])
    return _Support(_summing_to_one(graph, total), _ROUNDING)


def _soft_vote(
    graph: _Graph, proba: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    if rule.how == "mean":
        return _mean(graph, proba, rule, outputs, has_say)
    if rule.how != "product":
        raise ValueError(
            f"The soft vote by the {rule.how} cannot be exported. Use 'mean' or "
            "'product'."
        )
    logs = graph.op("Log", graph.op("Max", proba, _TINY))
    weights = rule._engine(outputs).weights
    mean_weight = weights.sum() / (len(weights) + outputs._panel.n_pruned)
    total = _weighted_sum(graph, logs, weights[has_say] / mean_weight)
    return _Support(graph.op("Softmax", total), _ROUNDING)


def _learned_soft_vote(
    graph: _Graph, proba: str, rule: Any, outputs: Outputs, has_say: Mask
) -> _Support:
    of_logs, of_proba = rule._factors_.reshape(2, -1)[:, has_say]
    logs = graph.op("Log", graph.op("Add", proba, 0.04 / outputs.n_classes))
    total = graph.op(
        "Add",
        _weighted_sum(graph, logs, of_logs),
        _weighted_sum(graph, proba, 4 * of_proba),
    )
    return _Support(graph.op("Softmax", graph.op("Add", total, rule._bias_)), _ROUNDING)


_Converter: TypeAlias = Callable[[_Graph, str, Any, Outputs, Mask], _Support]

#: By exact type, since a subclass may compute anything.
_CONVERTERS: dict[type, _Converter] = {
    rules.Vote: _vote,
    rules.WeightedVote: _weighted_vote,
    rules.NaiveBayes: _naive_bayes,
    rules.SoftVote: _soft_vote,
    rules.LearnedSoftVote: _learned_soft_vote,
    rules.GreedySelection: _mean,
}


def _converter_of(rule: rules.Rule) -> _Converter:
    if type(rule) not in _CONVERTERS:
        raise ValueError(
            f"The rule {type(rule).__name__} cannot be exported. Use one of "
            f"{', '.join(known.__name__ for known in _CONVERTERS)}, and not a subclass."
        )
    return _CONVERTERS[type(rule)]


def _one_hot(graph: _Graph, votes: str, codes: Array) -> str:
    return graph.cast(graph.op("Equal", graph.op("Unsqueeze", votes, [2]), codes))


def _weighted_sum(graph: _Graph, by_member: str, weights: Floats) -> str:
    """Add up the members, each with one weight or with one for each class."""
    weighted = graph.op("Mul", by_member, weights.reshape(len(weights), 1, -1))
    return graph.op("ReduceSum", weighted, [0], keepdims=0)


def _summing_to_one(graph: _Graph, scores: str) -> str:
    return graph.op("Div", scores, graph.op("ReduceSum", scores, [1]))


# The decision, and the check on the sample.


def _decide(
    graph: _Graph, support: _Support, frequencies: Floats, floors: Floats | None
) -> tuple[str, str]:
    """Give each row's answer as a code, and its probabilities, as an Engine does."""
    op, n_classes = graph.op, len(frequencies)

    def top_moved_by(share: float, scores: str) -> str:
        # Not times 1 + share: onnxruntime drops a factor that is 1 in single precision.
        top = op("ReduceMax", scores, [1])
        return op("Add", top, op("Mul", top, share))

    def tied_for_top(scores: str, slack: float) -> str:
        return graph.cast(op("GreaterOrEqual", scores, top_moved_by(-slack, scores)))

    top = op("ReduceMax", support.values, [1])
    has_vote = op("Greater", top, 0.0)
    scores = op("Where", has_vote, support.values, frequencies)
    leaders = favourites = tied_for_top(scores, TIE_SLACK + support.rounding)
    if support.preference is not None:
        favourites = tied_for_top(op("Mul", leaders, support.preference), TIE_SLACK)
    answer = winner = op("ArgMax", favourites, axis=1)

    lost_tie = op("Not", op("Equal", op("ArgMax", scores, axis=1), winner))
    is_raised = op("And", lost_tie, op("Equal", winner, np.arange(n_classes)))
    raised = top_moved_by(10 * TIE_SLACK, scores)
    proba = _summing_to_one(graph, op("Where", is_raised, raised, scores))

    if floors is not None:
        is_alone = op("And", has_vote, op("Less", op("ReduceSum", leaders, [1]), 2.0))
        needed = op("Gather", floors * (1 - support.rounding), winner)
        answers = op("And", is_alone, op("GreaterOrEqual", top, needed))
        answer = op("Where", answers, winner, n_classes)
    return op("Squeeze", answer, [1]), proba


def _are_changed(found: Array, expected: Array) -> Mask:
    if expected.ndim == 1:
        return (found != expected) & (expected == expected)  # NaN may mean "reject"
    return ~np.all(np.abs(found - expected) <= _TOLERANCE, axis=1)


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
    label, proba = _run(model, inputs)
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
        warn(message)
