"""Building an ONNX graph, with the models that skl2onnx converts inside it."""

import itertools
import sys
import textwrap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer

from skcombine._checks import listing
from skcombine._estimator import __version__
from skcombine._labels import kind_of
from skcombine._sklearn import as_array, as_frame, count_rows
from skcombine._types import Array, Data

_OPSETS = {"": 18, "ai.onnx.ml": 3}
OUTPUT_NAMES = ["label", "probabilities"]


def graph_inputs(X: Data) -> dict[str, Array]:
    """Give the sample as the exported model will take it."""
    count_rows(X)
    frame = as_frame(X)
    is_sparse = sparse.issparse(X)
    if frame is None or not all(isinstance(name, str) for name in frame.columns):
        return {"X": _tensor("X", X.toarray() if is_sparse else X)}
    if taken := [name for name in OUTPUT_NAMES if name in frame.columns]:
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


class Tensor(NamedTuple):
    """A value in the graph, and what onnxruntime makes of it on the sample."""

    name: str
    sample: Array


Columns: TypeAlias = dict[str, Tensor]


class Graph:
    """An ONNX graph under construction. Its values go by their names."""

    def __init__(self, inputs: dict[str, Array]) -> None:
        self.inputs = inputs
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.opsets = dict(_OPSETS)
        self.names = (f"skcombine/{number}" for number in itertools.count())

    def columns(self) -> Columns:
        """Give the inputs, as the converters take them."""
        return {
            name: self.in_single_precision(Tensor(name, sample))
            for name, sample in self.inputs.items()
        }

    def in_single_precision(self, value: Tensor) -> Tensor:
        """Cast numbers to the type that every converter takes, and leave text alone."""
        name, sample = value
        if sample.dtype == object:
            return value
        return Tensor(self.cast(name, np.float32), sample.astype(np.float32))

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

    def embed(self, estimator: Any, columns: Columns, place: str) -> list[Tensor]:
        """Add one scikit-learn estimator as skl2onnx converts it; give its outputs."""
        from onnx.compose import add_prefix
        from onnx.helper import make_node

        parts = list(columns.values())
        is_alike = len({part.sample.dtype for part in parts}) == 1
        if parts[1:] and is_alike and not isinstance(estimator, ColumnTransformer):
            joined = self.op("Concat", *(part.name for part in parts), axis=1)
            parts = [Tensor(joined, np.hstack([part.sample for part in parts]))]
            columns = {"X": parts[0]}
        try:
            model = _convert(estimator, columns)
            names = [value.name for value in model.graph.input]
            fed = dict(zip(names, parts, strict=True))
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
            self.nodes.append(make_node("Identity", [part.name], [prefix + to]))
        self.nodes += model.graph.node
        self.constants += model.graph.initializer
        self.opsets = {o.domain: o.version for o in model.opset_import} | self.opsets
        return list(map(Tensor, (v.name for v in model.graph.output), samples))

    def model(self, *outputs: Tensor) -> Any:
        """Finish the graph. Each output takes its sample's type and width."""
        from onnx import helper

        def declared(name: str, like: Array) -> Any:
            kind = helper.np_dtype_to_tensor_dtype(like.dtype)
            return helper.make_tensor_value_info(name, kind, ["rows", *like.shape[1:]])

        declared_outputs = []
        for output, name in zip(outputs, OUTPUT_NAMES, strict=True):
            self.nodes.append(helper.make_node("Identity", [output.name], [name]))
            declared_outputs.append(declared(name, output.sample))
        graph = helper.make_graph(
            self.nodes,
            "skcombine",
            [declared(name, sample) for name, sample in self.inputs.items()],
            declared_outputs,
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

    def _constant(self, value: Any) -> str:
        from onnx.numpy_helper import from_array

        self.constants.append(from_array(np.asarray(value), next(self.names)))
        return self.constants[-1].name


def _convert(estimator: Any, columns: Columns) -> Any:
    from onnx.helper import make_attribute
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
