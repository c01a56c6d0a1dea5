"""Matching true labels to the rows of a table by item id."""

from collections.abc import Set
from contextlib import suppress
from typing import Any

import numpy as np

from skcombine._inputs import as_frame
from skcombine._labels import Spellings, check_labels, is_missing
from skcombine._messages import listing, show, warn
from skcombine._types import Array
from skcombine._vote_table.ids import id_text, is_blank_id, refuse_rounded_ids


def align_labels(gold: Any, item_ids: Array, shared_ids: Set[str]) -> Array:
    """Give each row's label. ``shared_ids`` are those that name more than one item."""
    by_id = _labels_by_id(gold)
    if unclear := sorted(by_id.keys() & shared_ids):
        raise ValueError(
            f"{len(unclear):,} of the ids in gold name more than one row of the frame "
            f"that the table was made from: {listing(unclear, 5)}. Give each row its "
            "own id in the index, which may have several levels, and key gold by "
            "those. Labels that are already in the order of the rows need no align: "
            "pass them as y."
        )
    ids = [None if is_blank_id(item) else id_text(item) for item in item_ids]
    if strangers := sorted(by_id.keys() - ids):
        problem = (
            f"{len(strangers):,} of the {len(by_id):,} items in gold are not in "
            f"the table: {listing(strangers, 5)}. Its items are {listing(ids, 5)}."
        )
        if len(strangers) == len(by_id):
            raise ValueError(f"{problem} Key gold by those ids.")
        warn(f"{problem} Their labels are not used.")
    labels = [None if key is None else by_id.get(key) for key in ids]
    if all(label is not None for label in labels):
        with suppress(ValueError):  # free-form answers and grades need not be classes
            return check_labels(labels, "gold")
    return np.fromiter(labels, object, len(labels))


def with_levels_in_order(gold: Any, columns: tuple[Any, ...]) -> Any:
    """Order the levels of a MultiIndex as the item columns that they are named for."""
    levels = getattr(getattr(gold, "index", None), "names", ())
    header = Spellings(list(levels))
    order = [header[column] for column in columns]
    is_match = len(levels) > 1 and sorted(order) == [*range(len(levels))]
    return gold.reorder_levels([levels[n] for n in order]) if is_match else gold


def _labels_by_id(gold: Any) -> dict[str, Any]:
    if not hasattr(gold, "items") or as_frame(gold) is not None:
        raise TypeError(
            f"gold must be a dict or a pandas Series from item id to label; got "
            f"{type(gold).__name__}. From a frame, make one with "
            "dict(zip(frame['item'], frame['truth'])) or, for ids of several columns, "
            "frame.set_index(['batch', 'item'])['truth']."
        )
    known = [(item, label) for item, label in gold.items() if not is_missing(label)]
    refuse_rounded_ids("gold item", (item for item, _ in known))
    by_id: dict[str, Any] = {}
    for item, label in known:
        if (earlier := by_id.setdefault(id_text(item), label)) != label:
            raise ValueError(
                f"gold gives the item {show(item)} both {show(earlier)} and "
                f"{show(label)}. Keep one."
            )
    return by_id
