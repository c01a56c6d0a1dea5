"""Numbering the ids of items and members, however a table stores them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skcombine._labels import as_array
from skcombine._messages import warn
from skcombine._types import Array, Indices

_WHOLE_AS_TEXT = re.compile(r"(-?\d+)\.0+")
_BLANKS = {"", "nan", "None", "<NA>", "NaT"}  # how missing values are written


def id_text(value: Any) -> str:
    """Write an id so that 7, 7.0 and " 7" are the same."""
    return str(_cleaned(value))


def _cleaned(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip()
        if not text.isascii():  # full-width digits, and accents typed in two ways
            text = unicodedata.normalize("NFKC", text)
        whole = "." in text and _WHOLE_AS_TEXT.fullmatch(text)
        return whole[1] if whole else text
    is_float = isinstance(value, float | np.floating)
    return int(value) if is_float and float(value).is_integer() else value


def read_ids(argument: str, column: nw.Series[Any]) -> tuple[Indices, Array]:
    """Number ids in order of first appearance, with -1 where one is missing."""
    codes, ids = factorize_column(column)
    if ids.dtype.kind in "iu":
        return codes, ids
    values = list(ids) if ids.dtype.kind in "mM" else ids.tolist()
    if rounded := [v for v in values if isinstance(v, float) and abs(v) >= 2**53]:
        raise ValueError(
            f"The {argument} id {rounded[0]:.0f} is stored as a float, which may have "
            "merged it with others. Read that column as text."
        )
    cleaned = [*map(_cleaned, values)]
    texts = [*map(str, cleaned)]
    kept = dict(zip(texts, cleaned, strict=True))
    for blank in kept.keys() & _BLANKS:
        if blank in ("", "nan") or not isinstance(kept[blank], str):
            del kept[blank]
    if len(kept) < len(texts):
        position = {text: index for index, text in enumerate(kept)}
        codes = np.array([position.get(text, -1) for text in texts], np.intp)[codes]
    warn_of_similar_ids(argument, kept)
    if all(type(value) is int for value in kept.values()):
        return codes, np.array([*kept.values()])
    return codes, np.fromiter(kept.values(), object)


def warn_of_similar_ids(argument: str, ids: Collection[str]) -> None:
    """Warn about two ids that may be one. None is merged, since case can matter."""
    keys = [text.casefold().lstrip("0") for text in ids]
    if len(set(keys)) < len(keys):
        shared = Counter(keys).most_common(1)[0][0]
        one, other, *_ = (
            text for text, key in zip(ids, keys, strict=True) if key == shared
        )
        warn(
            f"The {argument} ids {one!r} and {other!r} differ only in letter case or "
            "leading zeros, and are kept apart. If they are the same, clean that "
            "column, as with .str.lower()."
        )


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
    if values.dtype == object:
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
