"""scikit-learn's conventions: the rows and columns of X, and its wrappers.

The only uses of its private API are here.
"""

import copy
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import (
    _check_feature_names,
    _check_n_features,
    check_consistent_length,
    validate_data,
)

from skcombine._checks import listing, show
from skcombine._types import Array, Data, Indices, Mask

try:
    from sklearn.utils._repr_html.estimator import _VisualBlock
except ImportError:  # pragma: no cover (scikit-learn 1.6 and 1.7.0)
    from sklearn.utils._estimator_html_repr import (  # type: ignore[no-redef, import-not-found]
        _VisualBlock,
    )


_BEYOND_NUMPY = nw.Int128, nw.UInt128, nw.Struct, nw.Array
_TEXT_TYPES = nw.String, nw.Categorical, nw.Enum


def as_array(values: Any) -> Array:
    """Convert without NumPy's habit of casting mixed values to text or to float."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.array(values.tolist(), dtype=object)
    if isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return np.asarray(values)
    if _is_dictionary(series):
        return np.take(*coded(series))  # to_numpy fills in the nulls
    if series.dtype in _BEYOND_NUMPY:
        return np.fromiter(series.to_list(), object)
    array = series.to_numpy()
    # Integers beside a null arrive as floats, which round long ids.
    if array.dtype.kind == "f" and (np.abs(array) >= 2.0**53).any():
        return np.array(series.to_list(), dtype=object)
    return array


def as_frame(X: Data) -> nw.DataFrame[Any] | None:
    """Give a pandas, polars or Arrow table one interface; None for anything else."""
    if isinstance(X, np.ndarray):
        return None
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a LazyFrame, which has no rows yet. Pass X.collect().")
    try:
        frame = nw.from_native(X, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"Give each column of X its own name. {error}") from None
    return frame if isinstance(frame, nw.DataFrame) else None


def as_table(X: Data) -> Data:
    """Leave a frame or a sparse matrix as it is, and make an array of anything else."""
    return X if as_frame(X) is not None or sparse.issparse(X) else as_array(X)


def as_label_table(X: Data) -> Data:
    """Give stored labels as a frame or an array, of shape (n_rows, n_members)."""
    if sparse.issparse(X):
        raise TypeError(
            "X is sparse, and an empty cell could mean the class 0 or a missing vote. "
            "Pass a VoteTable, or a dense table with NaN where a vote is missing."
        )
    table = as_table(X)
    if len(table.shape) != 2 or not table.shape[1]:
        raise ValueError(
            "With estimators='precomputed', X must be a table of labels with a row for "
            f"each item and a column for each member; got shape {table.shape}. Reshape "
            "your data, padding short rows with None; share_of='cast' keeps the "
            "padding from counting in the plain vote. If X has a score for each class, "
            "fit rules.Auto on it, or give np.asarray(classes)[X.argmax(axis=2)]."
        )
    return table


def columns_of(table: Data) -> Iterator[Array]:
    """Give the columns of a frame or an array, each in its own dtype."""
    frame = as_frame(table)
    yield from table.T if frame is None else map(as_array, frame.iter_columns())


def coded(column: Any) -> tuple[Array, Any]:
    """Give a column as labels and places, such that ``labels[places]`` is the column.

    A frame's own library numbers its text and categories, with no Python object for
    each cell. The last label is then None, for the nulls. Any other column is its own
    labels, and its places are a slice.
    """
    if isinstance(column, np.ndarray):
        return column, slice(None)
    if column.dtype not in _TEXT_TYPES and not _is_dictionary(column):
        return as_array(column), slice(None)
    native = column.to_native()
    if column.implementation.is_polars():
        return _coded_by_polars(native)
    if column.implementation.is_pyarrow():
        encoded = native.dictionary_encode()
        if any(chunk.dictionary.null_count for chunk in encoded.chunks):
            # Arrow cannot join dictionaries that list a null.
            encoded = encoded.cast(encoded.type.value_type).dictionary_encode()
        encoded = encoded.combine_chunks()
        found = encoded.dictionary.to_pylist()
        places = encoded.indices.cast("int32").fill_null(-1).to_numpy()
    elif hasattr(native, "cat"):
        found = native.array.categories.tolist()
        places = native.array.codes
    elif native.dtype == object:
        return native.to_numpy(), slice(None)
    else:
        places, found = native.factorize()
        found = found.to_numpy(object)
    return np.fromiter(chain(found, [None]), object), places


def _is_dictionary(column: Any) -> bool:
    """Tell Arrow's form of categories, which may be numbers."""
    is_arrow = column.implementation.is_pyarrow()
    return is_arrow and hasattr(column.to_native().type, "index_type")


def _coded_by_polars(column: Any) -> tuple[Array, Array]:
    pl = nw.dependencies.get_polars()
    dtype = column.dtype  # which polars builds anew at each look
    if dtype == pl.String:
        text = column
        for rows in text.head(1000), text:  # the first rows mostly hold every label
            dtype = pl.Enum(rows.unique().drop_nulls())
            column = text.cast(dtype, strict=False)
            if column.null_count() == text.null_count():
                break
    if isinstance(dtype, pl.Enum):
        labels = np.array([*dtype.categories.to_list(), None], object)
    else:
        found = column.unique().drop_nulls()
        codes = found.to_physical().to_numpy()
        labels = np.full(int(codes.max(initial=0)) + 2, None)
        labels[codes] = found.to_list()
    places = column.to_physical()
    if places.null_count():
        places = places.fill_null(len(labels) - 1)
    return labels, places.to_numpy()


def coded_columns(table: Data) -> Iterable[tuple[Array, Any]]:
    """Give the same for each column of a frame or an array."""
    frame = as_frame(table)
    return map(coded, table.T if frame is None else frame.iter_columns())


def as_cells(table: Data) -> Array:
    """Give a frame as an array of objects, each in its own type; leave an array."""
    if (frame := as_frame(table)) is None:
        return table
    if not frame.implementation.is_pandas():
        return np.fromiter(chain(*frame.rows()), object).reshape(frame.shape)
    # A row is quicker to get, but pandas may round its integers to floats.
    if len(table) == 1 and (row := table.iloc[0]).dtype.kind == "O":
        return row.to_numpy(object)[None]
    return np.ascontiguousarray(table.to_numpy(object))


def header_of(table: Data) -> list[str] | None:
    """Give a frame's column names as text, if no two are the same."""
    if (frame := as_frame(table)) is None:
        return None
    names = [str(column) for column in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"X has more than one column named {listing(repeated)}. Give each its own "
            "name."
        )
    return names


def index_of(table: Data) -> Array | None:
    """Give the row labels of a pandas frame or Series, or None for anything else."""
    pd = nw.dependencies.get_pandas()
    is_pandas = pd and isinstance(table, pd.DataFrame | pd.Series)
    return np.asarray(table.index) if is_pandas else None


def count_rows(X: Data) -> int:
    """Count the rows, of which there must be some."""
    shape = getattr(X, "shape", None)
    if shape is None:
        is_sized = hasattr(X, "__len__") and not isinstance(X, str | bytes | dict)
        shape = (len(X),) if is_sized else np.asarray(X, dtype=object).shape
    if not len(shape):
        raise TypeError(
            "X must be an array, a data frame, a sparse matrix or a list of rows; "
            f"got {show(X)}. For a LazyFrame, pass X.collect()."
        )
    n_rows = shape[0] if isinstance(shape[0], int) and shape[0] >= 0 else len(X)
    if not n_rows:
        raise ValueError("X has no rows (0 samples); at least one is needed.")
    return n_rows


def hides_its_rows(X: Data, y: Any, members_check: bool) -> bool:
    """Tell an X whose length is not its number of rows, such as a dict of arrays.

    Another length than y's may be a mistake. It passes in a pandas panel of time
    series or, unless X is an array, if ``members_check`` it when they are fitted.
    """
    if isinstance(X, Mapping):
        return True
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return False
    is_panel = getattr(getattr(X, "index", None), "nlevels", 1) > 1
    return (members_check or is_panel) and _length(y) not in (None, 0, count_rows(X))


def check_same_length(n_rows: int, n_labels: int) -> None:
    """Refuse a y that does not match X."""
    if n_rows != n_labels:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_rows} rows and y "
            f"has {n_labels}. Give one label for each row."
        )


def describe_columns(X: Data) -> dict[str, Any]:
    """Give ``n_features_in_`` and ``feature_names_in_``, where X has columns."""
    validate_data(probe := BaseEstimator(), X, skip_check_array=True)
    if isinstance(X, list | tuple) and vars(probe):
        # Rows of tokens, of messages or of unequal length are sequences, not columns.
        has_numbers = any(isinstance(cell, Real | np.bool_) for cell in X[0])
        if not has_numbers or len(set(map(len, X))) > 1:
            return {}
    return vars(probe)


def check_columns(estimator: Any, X: Data) -> None:
    """Refuse other columns than in fit."""
    shape = getattr(X, "shape", ())
    n_columns = getattr(estimator, "n_features_in_", None)
    if len(shape) == 1 and n_columns is not None:
        raise ValueError(
            f"X is one-dimensional, but fit saw {n_columns} columns. Reshape your "
            "data: a single row is X.reshape(1, -1)."
        )
    # validate_data would gather every member's tags, which is slow beside one row.
    _check_feature_names(estimator, X, reset=False)
    _check_n_features(estimator, X, reset=False)


def take_rows(X: Data, rows: Indices) -> Data:
    """Select rows by position, keeping the kind of container."""
    return _take(X, rows, axis=0)


def _take(X: Data, positions: Indices, axis: int) -> Data:
    if type(X).__module__.startswith("pyarrow."):  # scikit-learn cannot cut them all
        return X.select(positions.tolist()) if axis else X.take(positions)
    return _safe_indexing(indexable(X)[0], positions, axis=axis)


def labelled_part(values: Data, is_labelled: Mask) -> Data:
    """Select the marked rows of X, or of an argument that may be None."""
    if values is None or is_labelled.all():
        return values
    check_consistent_length(values, is_labelled)
    return take_rows(values, np.flatnonzero(is_labelled))


def row_hashes(X: Data) -> Array:
    """Give each row an integer, which its copies share, whatever the container."""
    random = np.random.default_rng(0)
    if sparse.issparse(X):
        cells: Data = X
        cells = cells.tocsr(copy=True)
        cells.data = _cell_hashes(cells.data)
        return cells @ random.integers(2**63, size=cells.shape[1])
    table = np.fromiter(X, object) if isinstance(X, list | tuple) else as_table(X)
    if isinstance(table, np.ndarray):
        table = table.reshape(len(table), -1)
    hashes = np.zeros(len(table), np.int64)
    for column in columns_of(table):
        hashes += _cell_hashes(column) * random.integers(2**63)
    return hashes


def _cell_hashes(cells: Array) -> Array:
    if cells.dtype.kind in "biuf":
        # A matrix product may round a row and its copy differently in the last bits.
        return cells.astype(np.float64).view(np.int64) >> 20
    contents = (
        c.tobytes() if hasattr(c, "tobytes") else repr(c) for c in cells.tolist()
    )
    return np.fromiter(map(hash, contents), np.int64)


def replace_rows(X: Data, rows: Indices, new: Data) -> Data:
    """Copy an array or a frame with other values on some rows; leave anything else."""
    parts = [X, new]
    if sparse.issparse(X):
        both: Data = sparse.vstack(parts, format="csr")
    elif isinstance(X, np.ndarray):
        both = np.concatenate(parts)
    elif as_frame(X) is not None:
        both = nw.concat(map(nw.from_native, parts)).to_native()
        if nw.dependencies.is_pandas_dataframe(X):  # it drops categories that differ
            both = both.astype(X.select_dtypes("category").dtypes)
    else:
        return X
    order = np.arange(count_rows(X))
    order[rows] = len(order) + np.arange(len(rows))
    return take_rows(both, order)


def cut_fold(
    X: Data, train: Indices, test: Indices, is_kernel: bool
) -> tuple[Data, Data]:
    """Give the training and the test part of X; a kernel is cut on both axes."""
    if is_kernel:
        X = X if hasattr(X, "shape") else np.asarray(X)
        if len(X.shape) != 2 or X.shape[0] != X.shape[1]:
            raise ValueError(
                f"X must be a square kernel or distance matrix; got shape {X.shape}."
            )
        X = _take(X, train, axis=1)
    return take_rows(X, train), take_rows(X, test)


def cut_params(params: dict[str, Any], rows: Indices, n_rows: int) -> dict[str, Any]:
    """Select rows from those fit parameters that have a value for each row."""
    return {
        name: take_rows(value, rows) if _length(value) == n_rows else value
        for name, value in params.items()
    }


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def side_by_side(names: Sequence[str], members: Sequence[Any]) -> Any:
    """Lay members out in parallel in scikit-learn's HTML diagram."""
    return _VisualBlock("parallel", members, names=names)


def final_estimator(estimator: Any) -> Any:
    """Find the estimator that answers for a Pipeline, search or frozen wrapper."""
    while (inner := _inside(estimator)) is not None:
        estimator = inner
    return estimator


def innermost(estimator: Any) -> Any:
    """Go on from there through wrappers that hand on what one fitted part gives."""
    final = final_estimator(estimator)
    fitted = getattr(final, "__dict__", {})
    inner = fitted.get("final_estimator_", fitted.get("estimator_"))
    return final if inner is None or is_ensemble(final) else innermost(inner)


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


def is_ensemble(estimator: Any) -> bool:
    """Tell a combiner, or a wrapper around one, from any other estimator."""
    return hasattr(type(estimator), "_view")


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


def with_zero_division(scorer: Any) -> Any:
    """Copy a scorer such as F1's, so that it gives its usual 0 for 0/0 in silence."""
    metric = getattr(scorer, "_score_func", None)
    if metric is None or "zero_division" not in inspect.signature(metric).parameters:
        return scorer
    scorer = copy.copy(scorer)
    scorer._kwargs = {"zero_division": 0} | scorer._kwargs  # noqa: SLF001
    return scorer
