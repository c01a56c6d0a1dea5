"""Building an ONNX graph, with the models that skl2onnx converts inside it."""

import copy
import itertools
import sys
import textwrap
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder, PowerTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from skcombine._checks import listing
from skcombine._core.label_encoded import LabelEncodedClassifier
from skcombine._core.members import tags_of
from skcombine._estimator import __version__
from skcombine._labels import kind_of
from skcombine._sklearn import as_array, as_frame, count_rows
from skcombine._types import Array, Data

_OPSETS = {"": 18, "ai.onnx.ml": 3}
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "matmul": "MatMul",
    "positive": "Identity",
    "log": "Log",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "less": "Less",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "invert": "Not",
}
_TREES = (
    DecisionTreeClassifier,
    ExtraTreeClassifier,
    RandomForestClassifier,
    ExtraTreesClassifier,
)
#: These leave a NaN to the steps inside them.
_HOLDERS = (
    CalibratedClassifierCV,
    OneVsRestClassifier,
    Pipeline,
    StackingClassifier,
    VotingClassifier,
)
_MISTAKE_NAN = OrdinalEncoder, PowerTransformer
#: For each library, its classifier and the module of onnxmltools that converts it.
_BOOSTERS = {
    "xgboost": ("XGBClassifier", "XGBoost"),
    "lightgbm": ("LGBMClassifier", "LightGbm"),
}


def graph_inputs(X: Data) -> dict[str, Array]:
    """Give the sample as the exported model will take it."""
    count_rows(X)
    frame = as_frame(X)
    is_sparse = sparse.issparse(X)
    if frame is None or not all(isinstance(name, str) for name in frame.columns):
        return {"X": _tensor("X", X.toarray() if is_sparse else X)}
    if taken := {"label", "probabilities"} & {*frame.columns}:
        raise ValueError(
            f"X has a column named {listing(taken)}, which is the name of an output "
            "of the model. Rename the column, and fit again."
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


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """A value in a graph, on which NumPy's operations add ONNX operators.

    What a converter takes or gives also has its ``sample``, as onnxruntime computes it.
    """

    def __init__(self, graph: "Graph", name: str, sample: Any = None) -> None:
        self.graph = graph
        self.name = name
        self.sample = sample

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Any:
        return self.graph.op(_OPERATORS[ufunc.__name__], *inputs)

    def sum(self, axis: int, keepdims: bool = False) -> Any:
        return self.graph.op("ReduceSum", self, [axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> Any:
        return self.graph.op("ReduceMax", self, [axis], keepdims=int(keepdims))

    def astype(self, dtype: type) -> Any:
        from onnx.helper import np_dtype_to_tensor_dtype

        return self.graph.op("Cast", self, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def as_float(self, widest: type) -> "Value":
        """Cast numbers to a type that converters take, and leave text alone."""
        if self.sample.dtype in (object, np.float32):
            return self
        cast = self.astype(widest)
        cast.sample = self.sample.astype(widest)
        return cast


Columns: TypeAlias = dict[str, Value]


class Graph:
    """An ONNX graph under construction, and a sample of its inputs."""

    def __init__(self, inputs: dict[str, Array]) -> None:
        self.inputs = inputs
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.opsets = dict(_OPSETS)
        #: The values that go into a step which cannot take a NaN.
        self.need_numbers: list[Value] = []
        self.names = (f"skcombine/{number}" for number in itertools.count())

    def columns(self) -> Columns:
        """Give the inputs, by name."""
        return {name: Value(self, name, sample) for name, sample in self.inputs.items()}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        """Add an operator on values of the graph or on numbers, and give its value."""
        from onnx.helper import make_node

        names = [*map(self._name_of, inputs)]
        output = next(self.names)
        self.nodes.append(make_node(kind, names, [output], **attributes))
        return Value(self, output)

    def embed(self, estimator: Any, columns: Columns, place: str) -> list[Value]:
        """Add one scikit-learn estimator as skl2onnx converts it; give its outputs."""
        # Trees split on exact values, so the steps before them should round as Python
        # does. Not every converter can, and no booster's does.
        if not is_classifier(estimator):
            with suppress(Exception):
                return self._embed(estimator, columns, np.float64)
        try:
            return self._embed(estimator, columns, np.float32)
        except Exception as error:  # converters raise errors of every kind
            raise ValueError(
                f"{type(estimator).__name__}, in {place}, cannot be converted to ONNX. "
                "Replace the step at fault. If skl2onnx has no converter for it, "
                "install onnxmltools for XGBoost and LightGBM, or register one with "
                "skl2onnx.update_registered_converter. "
                f"{type(error).__name__}: {textwrap.shorten(str(error), 300)}"
            ) from error

    def _embed(self, estimator: Any, columns: Columns, widest: type) -> list[Value]:
        from onnx.compose import add_prefix

        columns = {name: part.as_float(widest) for name, part in columns.items()}
        parts = list(columns.values())
        is_alike = len({part.sample.dtype == object for part in parts}) == 1
        if parts[1:] and is_alike and not isinstance(estimator, ColumnTransformer):
            sample = np.hstack([part.sample for part in parts])
            alike = [part.astype(sample.dtype.type) for part in parts]
            columns = {"X": self.op("Concat", *alike, axis=1)}
            columns["X"].sample = sample
        model, operators = _convert(estimator, columns)
        prefix = f"{next(self.names)}/"
        model = add_prefix(model, prefix)
        pairs = zip(model.graph.input, columns.values(), strict=True)
        fed = {to.name: part for to, part in pairs}
        samples = run_model(model, {to: part.sample for to, part in fed.items()})
        for to, part in fed.items():
            self.alias(part, to)
        self.need_numbers += [
            Value(self, prefix + given.onnx_name)
            for operator in operators
            if _needs_numbers(operator.raw_operator)
            for given in operator.inputs
            if type(given.type).__name__.startswith(("Float", "Double"))
        ]
        self.nodes += model.graph.node
        self.constants += model.graph.initializer
        self.opsets = {o.domain: o.version for o in model.opset_import} | self.opsets
        outputs = zip(model.graph.output, samples, strict=True)
        return [Value(self, output.name, sample) for output, sample in outputs]

    def has_refused_nan(self) -> Any:
        """Mark the rows in which a NaN reaches a step that cannot take it."""
        flags = [
            self.op("Flatten", self.op("IsNaN", value)).astype(np.float32).sum(1, True)
            for value in self.need_numbers
        ]
        return self.op("Sum", *flags) > np.float32(0)

    def model(self, outputs: dict[str, Array]) -> Any:
        """Give a model of the named values, each with its example's type and width."""
        from onnx import helper

        def declared(examples: dict[str, Array]) -> list[Any]:
            return [
                helper.make_tensor_value_info(
                    name,
                    helper.np_dtype_to_tensor_dtype(example.dtype),
                    ["rows", *example.shape[1:]],
                )
                for name, example in examples.items()
            ]

        graph = helper.make_graph(
            self.nodes,
            "skcombine",
            declared(self.inputs),
            declared(outputs),
            self.constants,
        )
        return helper.make_model(
            graph,
            opset_imports=[
                helper.make_opsetid(*opset) for opset in self.opsets.items()
            ],
            ir_version=8,  # that of the opsets, so that older runtimes load the model
            producer_name="skcombine",
            producer_version=__version__,
        )

    def alias(self, value: Value, name: str) -> None:
        """Give a value one more name."""
        from onnx.helper import make_node

        self.nodes.append(make_node("Identity", [value.name], [name]))

    def _name_of(self, value: Any) -> str:
        """Name a value of the graph, or add numbers to it as a constant."""
        from onnx.numpy_helper import from_array

        if isinstance(value, Value):
            return value.name
        self.constants.append(from_array(np.asarray(value), next(self.names)))
        return self.constants[-1].name


def register_boosters() -> None:
    """Give skl2onnx the converters of onnxmltools, unless it has others already."""
    from skl2onnx import get_model_alias, update_registered_converter
    from skl2onnx.common import shape_calculator

    for library in _BOOSTERS.keys() & sys.modules.keys():
        name, module = _BOOSTERS[library]
        booster = getattr(sys.modules[library], name)
        path = f"onnxmltools.convert.{library}.operator_converters.{module}"
        try:
            get_model_alias(booster)
        except RuntimeError:
            with suppress(ImportError):  # a member that needs it will say so
                update_registered_converter(
                    booster,
                    name,
                    shape_calculator.calculate_linear_classifier_output_shapes,
                    getattr(import_module(path), f"convert_{library}"),
                    options={"nocl": [True, False], "zipmap": [True, False]},
                )


def _with_bare_xgboost(estimator: Any) -> Any:
    """Copy an estimator, with each XGBoost in it free of column names and recoding."""
    if "xgboost" not in sys.modules:
        return estimator
    copies: dict[int, Any] = {}  # every part, at any depth
    twin = copy.deepcopy(estimator, copies)
    unwrapped = {}
    for part in copies.values():
        if isinstance(part, sys.modules["xgboost"].Booster) and part.feature_names:
            part.feature_names = part.feature_types = None
        elif isinstance(part, LabelEncodedClassifier):
            unwrapped[id(part)] = vars(part).get("estimator_", part.estimator)
    return copy.deepcopy(twin, unwrapped) if unwrapped else twin


def _needs_numbers(step: Any) -> bool:
    """Tell a step that refuses NaN in Python, or whose converter mistakes it."""
    tags = tags_of(step)
    if tags is None or tags.no_validation or isinstance(step, _HOLDERS):
        return False
    return not tags.input_tags.allow_nan or isinstance(step, _MISTAKE_NAN)


def _route_nan(node: Any, estimator: Any) -> None:
    """Send a NaN down the branches that scikit-learn does, which skl2onnx does not."""
    trees = [tree.tree_ for tree in getattr(estimator, "estimators_", [estimator])]
    goes_left = [tree.missing_go_to_left.tolist() for tree in trees]
    table = {attribute.name: attribute.ints for attribute in node.attribute}
    places = zip(table["nodes_treeids"], table["nodes_nodeids"], strict=True)
    table["nodes_missing_value_tracks_true"][:] = [goes_left[t][n] for t, n in places]


def _convert(estimator: Any, columns: Columns) -> tuple[Any, list[Any]]:
    """Give the model, and skl2onnx's operator for each step in it, at any depth."""
    from onnx.helper import make_attribute
    from skl2onnx import convert_sklearn
    from skl2onnx.common import data_types

    kinds = {
        "object": data_types.StringTensorType,
        "float32": data_types.FloatTensorType,
        "float64": data_types.DoubleTensorType,
    }
    model, topology = convert_sklearn(
        _with_bare_xgboost(estimator),
        initial_types=[
            (name, kinds[column.sample.dtype.name]([None, *column.sample.shape[1:]]))
            for name, column in columns.items()
        ],
        target_opset=dict(_OPSETS),
        options={StandardScaler: {"div": "div"}},  # as in Python; not times 1 / scale
        intermediate=True,
    )
    operators = list(topology.unordered_operator_iterator())
    makers = {node.output[-1]: node for node in model.graph.node}
    for operator in operators:
        if type(operator.raw_operator) in _TREES:
            _route_nan(makers[operator.outputs[1].onnx_name], operator.raw_operator)
    # ZipMap turns probabilities into dicts, and not every converter can be told not to.
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.op_type = "Identity"
            node.domain = ""
            node.ClearField("attribute")
        # The default locale, en_US.UTF-8, is missing from most Linux containers.
        if node.op_type == "StringNormalizer" and sys.platform == "linux":
            node.attribute.append(make_attribute("locale", "C.UTF-8"))
    for output in model.graph.output:
        output.ClearField("type")
    return model, operators


def run_model(model: Any, inputs: dict[str, Array]) -> list[Array]:
    from onnxruntime import InferenceSession

    session = InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, inputs)
