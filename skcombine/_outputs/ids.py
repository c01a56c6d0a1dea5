"""Numbering the ids of items and members, however a table stores them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from skcombine._labels import is_missing
from skcombine._messages import warn
from skcombine._types import Array, Indices

_WHOLE_AS_TEXT = re.compile(r"(-?\d+)\.0+")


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


def read_ids(argument: str, column: Array) -> tuple[Indices, Array]:
    """Number ids in order of first appearance, with -1 where one is missing."""
    codes, ids = factorize(column)
    if ids.dtype.kind in "iu":
        return codes, ids
    values = list(ids) if ids.dtype.kind in "mM" else ids.tolist()
    if rounded := [v for v in values if isinstance(v, float) and abs(v) >= 2**53]:
        raise ValueError(
            f"The {argument} id {rounded[0]:.0f} is stored as a float, which may have "
            "merged it with others. Read that column as text."
        )
    position: dict[str, int] = {}
    merged = np.full(len(values), -1)
    kept: list[Any] = []
    for index, value in enumerate(values):
        text = str(value := _cleaned(value))
        if text not in ("", "nan", "NaT") and not is_missing(value):
            merged[index] = position.setdefault(text, len(position))
            if len(position) > len(kept):
                kept.append(value)
    warn_of_similar_ids(argument, position)
    is_plain = all(type(value) is int for value in kept)
    return merged[codes], np.array(kept) if is_plain else np.fromiter(kept, object)


def warn_of_similar_ids(argument: str, ids: Iterable[str]) -> None:
    """Warn about two ids that may be one. None is merged, since case can matter."""
    seen: dict[str, str] = {}
    for text in ids:
        if (other := seen.setdefault(text.casefold().lstrip("0"), text)) != text:
            warn(
                f"The {argument} ids {other!r} and {text!r} differ only in letter case "
                "or leading zeros, and are kept apart. If they are the same, clean "
                "that column, as with .str.lower()."
            )
            return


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
