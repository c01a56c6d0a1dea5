"""Telling which ids of items and members are the same, however a table stores them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from skcombine._labels import as_array, exact_array, is_missing
from skcombine._messages import show, warn
from skcombine._types import Array, Indices
from skcombine._vote_table.factorize import factorize, factorize_column

_WHOLE_AS_TEXT = re.compile(r"(-?\d+)\.0+")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_DOTTED = re.compile(r"\d+\.\d*[1-9]\d*")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d[T ][\d:]+)(\.\d+)?(Z|[+-][\d:]+)?")
_OTHER_WIDTH = re.compile("[\u00a0\u202f\u3000\uff00-\uffef]+")


class Ids(NamedTuple):
    """The ids in a column, in order of first appearance."""

    codes: Indices  # each row's position among them, or -1 where it has none
    tidy: Array
    as_given: Array  # for a join with the user's table; often the very same array


def id_text(value: Any) -> str:
    """Write an id so that 7, 7.0 and " 7" are the same, as are a date's many types."""
    if isinstance(value, tuple):
        return _tuple_text(value)
    if isinstance(value, timedelta | np.timedelta64):
        return str(np.timedelta64(getattr(value, "asm8", value), "ns"))
    text = str(tidy_id(value))
    if moment := _MOMENT.fullmatch(text):
        with suppress(ValueError):  # it only looks like one
            return _moment_text(*moment.groups(""))
    return text


def _tuple_text(parts: tuple[Any, ...]) -> str:
    """Write an id of several parts as Python would, whose quotes keep them apart."""
    texts = ["" if is_blank_id(part) else id_text(part) for part in parts]
    if len(texts) == 1:  # pandas makes a plain index of a list of one column
        return texts[0]
    return f"({', '.join(t if _INTEGER.fullmatch(t) else repr(t) for t in texts)})"


def _moment_text(whole: str, fraction: str, zone: str) -> str:
    """Write a time in UTC if it has a zone, and a plain midnight as its date."""
    moment = datetime.fromisoformat(whole + zone)
    fraction = fraction.rstrip("0").rstrip(".")  # datetime would lose nanoseconds
    if zone:
        return f"{moment.astimezone(UTC).replace(tzinfo=None)}{fraction}Z"
    return f"{moment}{fraction}".removesuffix(" 00:00:00")


def tidy_id(value: Any) -> Any:
    """Undo what typing and saving do to an id, and keep its type otherwise."""
    if isinstance(value, str):
        text = value.strip()
        if not text.isascii():  # NFKC throughout would also make 10² the id 102
            text = _OTHER_WIDTH.sub(lambda m: unicodedata.normalize("NFKC", m[0]), text)
            text = unicodedata.normalize("NFC", text)
        whole = "." in text and _WHOLE_AS_TEXT.fullmatch(text)
        return whole[1] if whole else text
    is_float = isinstance(value, float | np.floating)
    return int(value) if is_float and float(value).is_integer() else value


def is_blank_id(value: Any) -> bool:
    """Recognise a missing id, also as the text that `astype(str)` makes of NaN."""
    if isinstance(value, tuple):
        return all(map(is_blank_id, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return is_missing(value) or (isinstance(value, str) and value.strip() == "nan")


def read_ids(argument: str, column: nw.Series[Any]) -> Ids:
    """Number a column's ids, taking the spellings of one id together."""
    try:
        codes, ids = factorize_column(column)
    except TypeError:
        raise TypeError(
            f"The {argument} column {show(column.name)} holds lists or other "
            f"containers. Give each row one {argument} id, such as a number or text. "
            f"For an id of several parts, pass a list of columns as {argument}."
        ) from None
    if ids.dtype.kind in "iu":
        return Ids(codes, ids, ids)
    if column.dtype == nw.String and _are_tidy(texts := ids.tolist()):
        if "" in texts:
            blank = texts.index("")
            codes = np.where(codes == blank, -1, codes - (codes > blank))
            ids = np.delete(ids, blank)
            del texts[blank]
        warn_of_similar_ids(argument, texts)
        ids = ids.astype(object, copy=False)
        return Ids(codes, ids, ids)
    if getattr(column.dtype, "time_zone", None):  # which NumPy's dates have lost
        ids = as_array(column[np.unique(codes, return_index=True)[1]].to_list())
    refuse_rounded_ids(argument, ids)
    merged = _merge_spellings(argument, ids)
    return merged._replace(codes=merged.codes[codes])


def join_ids(parts: list[Ids]) -> Ids:
    """Do as `read_ids` for the tuples of several columns that it has read."""
    (rows,) = np.nonzero(np.all([part.codes >= 0 for part in parts], axis=0))
    joint = np.zeros(len(rows), np.int64)
    for codes, ids, _ in parts:  # numbering afresh each time keeps the product small
        joint, distinct = factorize(joint * len(ids) + codes[rows])
    example = np.empty(len(distinct), np.intp)
    example[joint] = rows
    positions = np.full(len(parts[0].codes), -1, np.intp)
    positions[rows] = joint

    def tuples(columns: Iterable[Array]) -> Array:
        pairs = zip(columns, parts, strict=True)
        values = (ids[part.codes[example]].tolist() for ids, part in pairs)
        return np.fromiter(zip(*values, strict=True), object, len(example))

    tidy = tuples(part.tidy for part in parts)
    if all(part.as_given is part.tidy for part in parts):
        return Ids(positions, tidy, tidy)
    return Ids(positions, tidy, tuples(part.as_given for part in parts))


def _are_tidy(texts: list[Any]) -> bool:
    """Tell at a glance that each id is its own `id_text`, and that none is "nan"."""
    try:
        joined = "\n".join(["", *texts, ""])
    except TypeError:  # only the first cells of a column of objects decide its dtype
        return False
    return (
        joined.isascii()
        and not re.search(r"\.0+\n", joined)
        and not re.search(r"-\d\d[T ]", joined)
        and "\nnan\n" not in joined
        and [*map(str.strip, texts)] == texts
    )


def _merge_spellings(argument: str, spellings: Array) -> Ids:
    """Find each spelling's id. Of several spellings, a tidy one counts as given."""
    values = list(spellings) if spellings.dtype.kind in "mM" else spellings.tolist()
    keys = [None if is_blank_id(value) else id_text(value) for value in values]
    first: dict[str, Any] = {}
    given: dict[str, Any] = {}
    for key, value in zip(keys, values, strict=True):
        if key is not None and key not in first:
            first[key] = tidy_id(value)
            given[key] = value if isinstance(value, str) else first[key]
        elif key is not None and isinstance(value, str) and value == first[key]:
            given[key] = value
    warn_of_similar_ids(argument, first)
    if len(first) < len(keys):
        _warn_of_merged_versions(argument, values)
    position: dict[str | None, int] = {key: index for index, key in enumerate(first)}
    positions = np.array([position.get(key, -1) for key in keys], np.intp)
    tidy = id_array([*first.values()])
    return Ids(positions, tidy, tidy if given == first else id_array([*given.values()]))


def id_array(ids: list[Any]) -> Array:
    """Hold ids as integers if they all are, and else as they are."""
    if all(type(value) is int for value in ids):
        return exact_array(ids)
    return np.fromiter(ids, object, len(ids))


def refuse_rounded_ids(argument: str, ids: Iterable[Any]) -> None:
    """Refuse floats too large to tell neighbouring whole numbers apart."""
    for value in ids:
        if isinstance(value, tuple):
            refuse_rounded_ids(argument, value)
        is_float = isinstance(value, float | np.floating)
        if is_float and abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise ValueError(
                f"The {argument} id {value:.0f} is stored as a float, which may have "
                "merged it with others. Read that column as text."
            )


def _warn_of_merged_versions(argument: str, values: list[Any]) -> None:
    """Warn if "2" and "2.0" became one id, though "2.1" shows them to be no counts."""
    texts = dict.fromkeys(value.strip() for value in values if isinstance(value, str))
    if not any(map(_DOTTED.fullmatch, texts)):
        return
    first: dict[str, str] = {}
    for text in texts:
        if (earlier := first.setdefault(tidy_id(text), text)) != text:
            warn(
                f"The {argument} ids {earlier!r} and {text!r} are read as one. "
                "If they are two, put a letter before each id in that column."
            )
            return


def warn_of_similar_ids(argument: str, ids: Collection[str]) -> None:
    """Warn about two ids that may be one. None is merged, since case can matter."""
    joined = "\n" + "\n".join(ids)
    is_one_case = joined.isascii() and joined in (joined.lower(), joined.upper())
    if is_one_case and not re.search("\n0.", joined):
        return
    keys = [unicodedata.normalize("NFKC", text).casefold().lstrip("0") for text in ids]
    if len(set(keys)) < len(keys):
        shared = Counter(keys).most_common(1)[0][0]
        one, other, *_ = (
            text for text, key in zip(ids, keys, strict=True) if key == shared
        )
        warn(
            f"The {argument} ids {one!r} and {other!r} differ only in letter case, "
            "letter form or leading zeros, and are kept apart. If they are the same, "
            "clean that column, as with .str.lower()."
        )
