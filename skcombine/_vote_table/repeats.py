"""Sorting votes into rows, where a member may have voted on an item twice."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from skcombine._labels import Spellings
from skcombine._messages import show, warn
from skcombine._outputs.table import CastVotes
from skcombine._types import Array, Floats, Indices

_BULK_SHARE, _BULK_COUNT = 0.2, 10  # losing fewer votes is no surprise
_SHARED_ID = (
    "If one id stands for several items or members, as when each batch starts at 1, "
    "list every column that tells them apart, as in item=['batch', 'number']."
)
_ROW_PER_TICK = (
    "If each row is one of several ticked boxes, every box needs a table of its own, "
    "with label='ticked': in pandas, frame.assign(ticked=frame[label] == box)"
    ".groupby([item, member], as_index=False)['ticked'].any(), grouping by every "
    "column of the two ids."
)


class Axes(NamedTuple):
    """What a vote's row, member and code point to."""

    item_ids: Array
    member_names: list[str]
    labels: Array


def into_rows(
    axes: Axes,
    rows: Indices,
    members: Indices,
    codes: Indices,
    confidence: Floats | None,
    duplicates: str = "error",
) -> CastVotes:
    """Sort the votes into rows, keeping one for each item and member."""
    shape = len(axes.item_ids), len(axes.member_names)
    codes = codes.astype(np.min_scalar_type(len(axes.labels)))
    # Sorting the votes' positions takes longer than sorting their small codes.
    held = codes if confidence is None else np.arange(len(codes))
    table = sparse.csr_array((held, (rows, members)), shape=shape)
    if table.nnz < len(codes):  # it has added repeats up
        kept = _without_repeats(axes, rows, members, codes, duplicates)
        table = sparse.csr_array((held[kept], (rows[kept], members[kept])), shape=shape)
    places = table.indptr.astype(np.intp), table.indices.astype(np.int32)
    if confidence is None:
        return CastVotes(*places, table.data)
    stated = None if np.isnan(confidence).all() else confidence[table.data]
    return CastVotes(*places, codes[table.data], stated)


def _without_repeats(
    axes: Axes, rows: Indices, members: Indices, codes: Indices, duplicates: str
) -> Indices:
    cells = rows.astype(np.int64) * len(axes.member_names) + members
    order = np.argsort(cells, kind="stable")
    is_repeat = np.diff(cells[order]) == 0
    earlier, later = order[:-1][is_repeat], order[1:][is_repeat]
    meanings = np.fromiter(map(Spellings.meaning, axes.labels.tolist()), object)
    differs = meanings[codes[earlier]] != meanings[codes[later]]
    if duplicates == "error" and differs.any():
        earlier, later = earlier[differs], later[differs]
        raise _conflict(axes, cells[earlier], codes[earlier[0]], codes[later[0]])
    if is_bulk(differs.sum(), len(codes)):
        warn(
            f"duplicates={duplicates!r} drops {differs.sum():,} differing votes of "
            f"the {len(codes):,} in frame. {_SHARED_ID} {_ROW_PER_TICK} If "
            "the members did change their answers, drop the repeats from frame."
        )
    if duplicates == "last":
        return order[np.append(~is_repeat, True)]
    return order[np.append(True, ~is_repeat)]


def _conflict(axes: Axes, cells: Array, code: int, other_code: int) -> ValueError:
    row, member = divmod(cells[0], len(axes.member_names))
    return ValueError(
        f"frame has {len(set(cells)):,} conflicting repeats: for one, member "
        f"{axes.member_names[member]!r} gave the item {show(axes.item_ids[row])} "
        f"both {show(axes.labels[code])} and {show(axes.labels[other_code])}. "
        f"{_SHARED_ID} {_ROW_PER_TICK} If the member changed one answer, say which "
        "vote counts, with duplicates='first' or duplicates='last'."
    )


def is_bulk(n_lost: int, n_votes: int) -> bool:
    """Tell whether losing so many votes is worth a warning."""
    return n_lost >= _BULK_COUNT and n_lost > _BULK_SHARE * n_votes
