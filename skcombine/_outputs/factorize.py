"""Numbering the distinct values of a column in order of first appearance."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skcombine._labels import as_array
from skcombine._types import Array, Indices


def factorize_column(column: nw.Series[Any]) -> tuple[Indices, Array]:
    """Do as `factorize`, but let the frame's own library hash a column of text."""
    if column.dtype != nw.String:
        return factorize(as_array(column))
    frame = column.fill_null("").alias("text").to_frame().with_row_index("row")
    first = frame.select(nw.col("row").min().over("text"))["row"].to_numpy()
    codes, rows = factorize(first.astype(np.intp))
    return codes, as_array(column[rows])


def factorize(values: Array) -> tuple[Indices, Array]:
    """Give each value's position among the distinct ones, in order of appearance."""
    if values.dtype == object or values.ndim > 1:  # a list is no key, and so fails
        listed = values.tolist()
        position = {value: index for index, value in enumerate(dict.fromkeys(listed))}
        codes = np.fromiter(map(position.__getitem__, listed), np.intp, len(listed))
        return codes, np.fromiter(position, object, len(position))
    is_compact = (
        values.dtype.kind == "i"
        and len(values)
        and (int(values.max()) - int(values.min()) < 2 * len(values))
    )
    if is_compact:  # counting beats sorting
        codes = values.astype(np.intp) - values.min()
    else:
        codes = np.unique(values, return_inverse=True)[1]
    first = np.full(codes.max(initial=0) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    order = np.argsort(first)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank[codes], values[first[order[: np.sum(first < len(codes))]]]
