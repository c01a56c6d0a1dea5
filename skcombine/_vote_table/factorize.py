"""Numbering the distinct values of a column in order of first appearance."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skcombine._labels import as_array
from skcombine._types import Array, Indices

_MOST_WORDS = 8  # of 8 bytes; every text is padded to the longest


def factorize_column(column: nw.Series[Any]) -> tuple[Indices, Array]:
    """Do as `factorize`, making no Python object for each cell. Null text is ""."""
    if column.dtype != nw.String or not len(column):
        return factorize(as_array(column))
    if column.null_count():
        column = column.fill_null("")
    words = _as_words(column)
    first = _first_rows(column) if words is None else _first_rows_by_hash(column, words)
    rows = np.flatnonzero(first == np.arange(len(first), dtype=first.dtype))
    codes = np.empty_like(first)
    codes[rows] = np.arange(len(rows))
    return codes.take(first), as_array(column[rows])


def _first_rows(column: nw.Series[Any]) -> Indices:
    """Give the row in which each text first appears."""
    frame = column.alias("text").to_frame().with_row_index("row")
    first = frame.select(nw.col("row").min().over("text"))["row"]
    return first.to_numpy().astype(np.intp)


def _first_rows_by_hash(column: nw.Series[Any], words: Array) -> Indices:
    """Do as `_first_rows`, which is slow on many distinct texts, by one table lookup.

    Every hit is verified, so a collision costs time and never merges two texts.
    """
    n_rows, n_bits = len(words), len(words).bit_length()
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype="u8")
    hashes = np.einsum("rw,w->r", words, factors | np.uint64(1))
    hashes >>= np.uint64(64 - n_bits)
    slots = hashes.view(np.int64)
    table = np.full(1 << n_bits, n_rows, np.min_scalar_type(-n_rows - 1))
    np.minimum.at(table, slots, np.arange(n_rows, dtype=table.dtype))
    first = table.take(slots)
    (clashes,) = np.nonzero((words.take(first, axis=0) != words).any(axis=1))
    if len(clashes):
        first[clashes] = clashes[_first_rows(column[clashes])]
    return first


def _as_words(column: nw.Series[Any]) -> Array | None:
    """Give each text's bytes as a row of integers, if Arrow can and all are short."""
    if nw.dependencies.get_pyarrow() is None:
        return None
    try:
        texts = column.to_arrow()
    except (TypeError, ValueError):  # objects that are not all text
        return None
    if "string" not in str(texts.type):  # Arrow takes text beside bytes for bytes
        return None
    texts = texts.cast("large_string")
    texts = texts.combine_chunks() if hasattr(texts, "chunks") else texts
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    lengths = np.diff(starts)
    width = 8 * -(-int(lengths.max()) // 8)
    if not 0 < width <= 8 * _MOST_WORDS:
        return None
    padded = b"".join([data, bytes(width)])
    windows = np.ndarray(len(data) + 1, f"V{width}", padded, strides=(1,))
    words = windows[starts[:-1]].view(np.uint64).reshape(len(texts), -1)
    # What follows a text's end becomes 255, which no byte of UTF-8 is.
    tails = np.triu(np.full((width + 1, width), 255, np.uint8)).view(np.uint64)
    words |= tails.take(lengths, axis=0)
    return words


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
