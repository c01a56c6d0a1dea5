"""Turning a list, Series or column of labels into an array, changing no value."""

from numbers import Real
from typing import Any

import numpy as np

from skcombine._types import Array


def as_array(values: Any) -> Array:
    """Convert without NumPy's habit of casting mixed values to text or to float."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.array(values.tolist(), dtype=object)
    if isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    array = np.asarray(values)
    dtype = getattr(values, "dtype", array.dtype)
    if array.dtype.kind == "f" and not isinstance(dtype, np.dtype):
        # A nullable integer Series arrives as floats, which round long ids.
        is_rounded = (np.abs(array) >= 2.0**53).any()
        if is_rounded and hasattr(values, "to_list"):
            return np.array(values.to_list(), dtype=object)
    return array


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, pandas' nulls and blank text."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, Real):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def kind_of(label: object) -> str | None:
    """Name a label's kind: "text", "number" (booleans too), or None if neither."""
    if isinstance(label, str):
        return "text"
    return "number" if isinstance(label, Real | np.bool_) else None
