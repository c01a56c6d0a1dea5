"""Building an ONNX graph, with the models that skl2onnx converts inside it."""

import itertools
import sys
import textwrap
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer

from skcombine._checks import listing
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

    def in_single_precision(self) -> "Value":
        """Cast numbers to the type that every converter takes, and leave text alone."""
        if self.sample.dtype == object:
            return self
        cast = self.astype(np.float32)
        cast.sample = self.sample.astype(np.float32)
        return cast


Columns: TypeAlias = dict[str, Value]


class Graph:
    """An ONNX graph under construction, and a sample of its inputs."""

    def __init__(self, inputs: dict[str, Array]) -> None:
        self.inputs = inputs
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.opsets = dict(_OPSETS)
        self.names = (f"skcombine/{number}" for number in itertools.count())

    def columns(self) -> Columns:
        """Give the inputs, as the converters take them."""
        return {
            name: Value(self, name, sample).in_single_precision()
            for name, sample in self.inputs.items()
        }

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        """Add an operator on values of the graph or on numbers, and give its value."""
        from onnx.helper import make_node

        names = [*map(self._name_of, inputs)]
        output = next(self.names)
        self.nodes.append(make_node(kind, names, [output], **attributes))
        return Value(self, output)

    def embed(self, estimator: Any, columns: Columns, place: str) -> list[Value]:
        """Add one scikit-learn estimator as skl2onnx converts it; give its outputs."""
        from onnx.compose import add_prefix

        parts = list(columns.values())
        is_alike = len({part.sample.dtype for part in parts}) == 1
        if parts[1:] and is_alike and not isinstance(estimator, ColumnTransformer):
            joined = self.op("Concat", *parts, axis=1)
            joined.sample = np.hstack([part.sample for part in parts])
            columns = {"X": joined}
        try:
            model = _convert(estimator, columns)
            pairs = zip(model.graph.input, columns.values(), strict=True)
            fed = {to.name: part for to, part in pairs}
            samples = run_model(model, {to: part.sample for to, part in fed.items()})
        except Exception as error:  # converters raise errors of every kind
            raise ValueError(
                f"{type(estimator).__name__}, in {place}, cannot be converted to ONNX. "
                "Replace the step at fault, or if skl2onnx has no converter for it, "
                "register one with skl2onnx.update_registered_converter. "
                f"{type(error).__name__}: {textwrap.shorten(str(error), 300)}"
            ) from error
        prefix = f"{next(self.names)}/"
        model = add_prefix(model, prefix)
        for to, part in fed.items():
            self.alias(part, prefix + to)
        self.nodes += model.graph.node
        self.constants += model.graph.initializer
        self.opsets = {o.domain: o.version for o in model.opset_import} | self.opsets
        outputs = zip(model.graph.output, samples, strict=True)
        return [Value(self, output.name, sample) for output, sample in outputs]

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


def _convert(estimator: Any, columns: Columns) -> Any:
    from onnx.helper import make_attribute
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    types = []
    for name, column in columns.items():
        kind = StringTensorType if column.sample.dtype == object else FloatTensorType
        types.append((name, kind([None, *column.sample.shape[1:]])))
    model = convert_sklearn(estimator, initial_types=types, target_opset=dict(_OPSETS))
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
    return model


def run_model(model: Any, inputs: dict[str, Array]) -> list[Array]:
    from onnxruntime import InferenceSession

    session = InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(None, inputs)
