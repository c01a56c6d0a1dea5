"""Numbering the ids in a table's columns, and matching other data with them by id."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping, Set
from contextlib import suppress
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from skcombine._checks import listing, show, warn
from skcombine._labels import (
    Spellings,
    are_labelled,
    check_labels,
    exact_array,
    first_alike,
    first_rounded,
    id_text,
    is_blank_id,
    tidy_id,
)
from skcombine._sklearn import as_array, as_frame, coded
from skcombine._types import Array, Indices, Mask

#: In ids joined by line breaks: a whole number with a fraction, a time, a NaN, and a
#: number that a spreadsheet has shortened.
_UNTIDY = r"\.0+\n", r"-\d\d[T ]", r"\nnan\n", r"E\+"
_SHORTENED = re.compile(r"\d[.,]\d+E\+\d\d")


class Ids(NamedTuple):
    """The distinct ids of some rows, in order of first appearance."""

    codes: Indices  # each row's position among them, or -1 where it has none
    tidy: Array
    as_given: Array  # for a join with the user's table


def factorize(column: Any) -> tuple[Indices, Array]:
    """Number the distinct values of a narwhals Series or a vector.

    Gives each row's code, and the values in order of first appearance.
    """
    values, places = coded(column)
    is_whole = isinstance(places, slice)
    first_rows = _first_rows(values if is_whole else places)
    rows = np.flatnonzero(first_rows == np.arange(len(first_rows)))
    codes = np.empty(len(first_rows), np.intp)
    codes[rows] = np.arange(len(rows))
    return codes.take(first_rows), values[rows if is_whole else places[rows]]


def _first_rows(values: Array) -> Indices:
    """Give, for each row, the row in which its value first appears."""
    n_rows = len(values)
    if values.dtype == object or values.ndim > 1:
        first_row: dict[Any, int] = {}
        try:
            rows = map(first_row.setdefault, values.tolist(), count())
            return np.fromiter(rows, np.intp, n_rows)
        except TypeError:
            cell = next(cell for cell in values if not isinstance(cell, Hashable))
            raise TypeError(
                f"The table holds the cell {show(cell)}, but a vote or an id is one "
                "value. For an id of several parts, pass a list of columns. For ticked "
                "boxes, make a table for each box, whose votes say whether it was "
                "ticked: in pandas, "
                "column.map(lambda ticks: box in ticks, na_action='ignore')."
            ) from None
    is_integer = values.dtype.kind in "iu" and n_rows
    if is_integer and int(values.max()) - int(values.min()) < 2 * n_rows:
        slots = values.astype(np.intp) - values.min().astype(
            np.intp
        )  # counting beats sorting
    else:
        slots = np.unique(values, return_inverse=True)[1]  # one slot for all NaN
    first = np.full(slots.max(initial=0) + 1, n_rows)
    np.minimum.at(first, slots, np.arange(n_rows))
    return first.take(slots)


def read_ids(
    argument: str, column: nw.Series[Any], is_cast: Mask, said: nw.Series[Any]
) -> Ids:
    """Number a column's ids. Each row that casts a vote in ``said`` must have one."""
    codes, ids = factorize(column)
    if ids.dtype.kind in "iu":
        return Ids(codes, ids, ids)
    if getattr(column.dtype, "time_zone", None):  # which NumPy's dates have lost
        ids = as_array(column[np.unique_all(codes).indices].to_list())
    spellings = list(ids) if ids.dtype.kind in "mM" else ids.tolist()
    if _are_tidy(spellings):
        is_id = ids != ""
        positions = np.where(is_id, is_id.cumsum() - 1, -1)
        tidy = given = ids[is_id].astype(object, copy=False)
        warn_of_similar_ids(argument, tidy.tolist())
    else:
        positions, given = _merge_spellings(argument, spellings, id_keys(ids, argument))
        tidy = id_array(map(tidy_id, given.tolist()))
    codes = positions.take(codes)
    if len(orphans := np.flatnonzero(is_cast & (codes < 0))):
        raise ValueError(
            f"{len(orphans):,} votes have no {argument} id, the first being "
            f"{show(as_array(said)[orphans[0]])} in row {orphans[0]} of frame. Fill in "
            f"the column {show(column.name)}, with a word such as 'none' where a part "
            "of an id does not apply, or leave those rows out."
        )
    return Ids(codes, tidy, given)


def join_ids(parts: list[Ids]) -> Ids:
    """Number the tuples that the ids of several columns make."""
    rows = np.flatnonzero(np.all([part.codes >= 0 for part in parts], axis=0))
    joint = np.zeros(len(rows), np.int64)
    for part in parts:  # numbering afresh each time keeps the product small
        joint, distinct = factorize(joint * len(part.tidy) + part.codes[rows])
    example = np.empty(len(distinct), np.intp)
    example[joint] = rows
    codes = np.full(len(parts[0].codes), -1)
    codes[rows] = joint
    tidy = (part.tidy[part.codes[example]].tolist() for part in parts)
    given = (part.as_given[part.codes[example]].tolist() for part in parts)
    return Ids(
        codes, id_array(zip(*tidy, strict=True)), id_array(zip(*given, strict=True))
    )


def group_codes(groups: Any) -> Indices:
    """Number each row's group, read as an id, or give -1 where it has none.

    The numbers follow the groups' sorted order, so the folds are scikit-learn's.
    """
    values = as_array(groups).ravel()
    if values.dtype.kind in "iu":
        return np.unique_inverse(values).inverse_indices
    codes, names = factorize(values)
    order = np.arange(len(names))
    with suppress(TypeError):  # text beside numbers has no order
        order = names.argsort()
    merged = _number_keys("group", id_keys(names[order]))
    return merged[order.argsort()][codes]


def id_array(ids: Iterable[Any]) -> Array:
    """Hold ids as integers if they all are, and else as they are."""
    ids = list(ids)
    if all(type(value) is int for value in ids):
        return exact_array(ids)
    return np.fromiter(ids, object)


def id_keys(ids: Array, argument: str = "") -> list[Any]:
    """Give each id's `id_text`, or None for a blank one.

    Ids that may have been rounded are refused, if their ``argument`` is named.
    """
    values = ids.tolist() if ids.dtype.kind in "iuUO" else list(ids)
    if _are_tidy(values) and all(values):
        return values
    if {*map(type, values)} == {int}:
        return [*map(str, values)]
    if argument:
        _refuse_rounded_ids(argument, values)
    return [None if is_blank_id(value) else id_text(value) for value in values]


def _are_tidy(ids: list[Any]) -> bool:
    """Tell at a glance that each id is its own `id_text`, and that none is "nan"."""
    try:
        joined = "\n".join(["", *ids, ""])
    except TypeError:
        return False
    return (
        joined.isascii()
        and not any(re.search(pattern, joined) for pattern in _UNTIDY)
        and [*map(str.strip, ids)] == ids
    )


def _merge_spellings(
    argument: str, spellings: list[Any], keys: list[Any]
) -> tuple[Indices, Array]:
    """Give each spelling's id or -1, and for each id a spelling, if possible tidy."""
    given: dict[Any, Any] = {}
    for key, value in zip(keys, spellings, strict=True):
        if key and (key not in given or value == tidy_id(given[key])):
            given[key] = value if isinstance(value, str) else tidy_id(value)
    positions = _number_keys(argument, keys)

    # "2.1" shows that "2" and "2.0" are versions, and not one count.
    texts = dict.fromkeys(text.strip() for text in spellings if isinstance(text, str))
    if re.search(r"(?m)^\d+\.\d*[1-9]\d*$", "\n".join(texts)) and (
        pair := first_alike(texts, map(tidy_id, texts))
    ):
        raise ValueError(
            f"The {argument} ids {pair} would be read as one. If they are two, put a "
            "letter before each id in that column. If they are one, spell them alike."
        )
    return positions, id_array(given.values())


def _number_keys(argument: str, keys: list[Any]) -> Indices:
    """Number `id_keys` in order of first appearance; a blank one gets -1."""
    position = dict(zip(dict.fromkeys(filter(None, keys)), count()))
    warn_of_similar_ids(argument, position)
    return np.array([position.get(key, -1) for key in keys])


def warn_of_similar_ids(argument: str, ids: Collection[str]) -> None:
    """Warn about two ids that may be one. None is merged, since case can matter."""
    joined = "\n" + "\n".join(ids)
    is_one_case = joined.isascii() and joined in (joined.lower(), joined.upper())
    if is_one_case and not re.search("\n0.", joined):
        return
    keys = (unicodedata.normalize("NFKC", text).casefold().lstrip("0") for text in ids)
    if pair := first_alike(ids, keys):
        warn(
            f"The {argument} ids {pair} differ only in letter case, letter form or "
            "leading zeros, and are kept apart. If they are the same, clean that "
            "column, as with .str.lower() or .str.lstrip('0')."
        )


def _refuse_rounded_ids(argument: str, ids: list[Any]) -> None:
    parts = [*chain.from_iterable(i if isinstance(i, tuple) else [i] for i in ids)]
    shortened = (i for i in parts if isinstance(i, str) and _SHORTENED.fullmatch(i))
    if value := first_rounded(np.fromiter(parts, object)) or next(shortened, None):
        raise ValueError(
            f"The {argument} id {show(value)} was stored as a float, which may have "
            "merged it with others. Save and read that column as text."
        )


def match_axis(axis: str, wanted: Any, found: Any) -> list[int] | slice:
    """Find each of frame's row or column names among those of its confidences."""
    if wanted is None or found is None or list(wanted) == list(found):
        return slice(None)
    wanted = [*map(id_text, wanted)]
    found = [*map(id_text, found)]
    if wanted == found:
        return slice(None)
    position = dict(zip(found, count()))
    if sorted(position) != sorted(wanted):
        raise ValueError(
            f"confidence has the {axis} {listing(found, 5)}, but frame has "
            f"{listing(wanted, 5)}. Give them the same names or, if they are in the "
            "same order, pass confidence.to_numpy()."
        )
    return [position[name] for name in wanted]


def align_labels(
    gold: Any, item_ids: Array, item_columns: tuple[Any, ...], shared_ids: Set[str]
) -> Array:
    """Give each row's label. ``shared_ids`` are those that name more than one item."""
    by_id, labels = _read_gold(gold, item_columns)
    if unclear := sorted(by_id.keys() & shared_ids):
        raise ValueError(
            f"{len(unclear):,} of the ids in gold name more than one row of the frame "
            f"that the table was made from: {listing(unclear, 5)}. Give each row its "
            "own id in the index, which may have several levels, and key gold by "
            "those. Labels that are already in the order of the rows need no align: "
            "pass them as y."
        )
    ids = id_keys(item_ids)
    found = np.fromiter(map(by_id.get, ids, repeat(-1)), np.intp, len(ids))
    if len(np.flatnonzero(np.bincount(found + 1)[1:])) < len(by_id):
        strangers = sorted(by_id.keys() - ids)
        problem = (
            f"{len(strangers):,} of the {len(by_id):,} items in gold are not in "
            f"the table: {listing(strangers, 5)}. Its items are {listing(ids, 5)}."
        )
        if len(strangers) == len(by_id):
            raise ValueError(f"{problem} Key gold by those ids.")
        warn(f"{problem} Their labels are not used.")
    aligned = np.append(labels, np.full(1, None))[found]
    if (found >= 0).all():
        with suppress(ValueError, TypeError):  # answers and grades need not be classes
            codes, classes = factorize(aligned)
            return check_labels(classes.tolist(), "gold")[codes]
    return aligned


def _read_gold(
    gold: Any, item_columns: tuple[Any, ...]
) -> tuple[dict[str, int], Array]:
    """Give the known labels, and the position among them of each item's `id_text`."""
    if not hasattr(gold, "items") or as_frame(gold) is not None:
        raise TypeError(
            f"gold must be a dict or a pandas Series from item id to label; got "
            f"{type(gold).__name__}. From a frame, make one with "
            "dict(zip(frame['item'], frame['truth'])) or, for ids of several columns, "
            "frame.set_index(['batch', 'item'])['truth']."
        )
    # The levels of a MultiIndex may be named as the item columns, in another order.
    levels = list(getattr(getattr(gold, "index", None), "names", ()))
    order = [Spellings(levels)[column] for column in item_columns]
    if len(levels) > 1 and sorted(order) == [*range(len(levels))]:
        gold = gold.reorder_levels([levels[n] for n in order])
    if isinstance(gold, Mapping):
        items, labels = np.fromiter(gold, object), np.fromiter(gold.values(), object)
    else:
        items, labels = gold.index.to_numpy(), gold.to_numpy(object)
    is_known = are_labelled(labels)
    items, labels = items[is_known], labels[is_known]
    keys = id_keys(items, "gold item")
    by_id = dict(zip(keys, count()))
    if None in by_id:  # a blank id names no item
        by_id[""] = by_id.pop(None)
    repeats = zip(items, keys, labels, strict=True) if len(by_id) < len(keys) else ()
    for item, key, label in repeats:
        if (last := labels[by_id[key or ""]]) != label:
            raise ValueError(
                f"gold gives the item {show(item)} both {show(label)} and "
                f"{show(last)}. Keep one."
            )
    return by_id, labels
