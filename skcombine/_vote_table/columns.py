"""Finding the columns of a long table that the arguments of `from_long` name."""

from collections.abc import Hashable
from typing import Any

from skcombine._inputs import as_frame
from skcombine._labels import Spellings
from skcombine._messages import listing, show
from skcombine._types import Data


def named_columns(frame: Data, **wanted: Any) -> dict[str, list[Any]]:
    """Give each argument's columns. Only item and member may have several."""
    table = as_frame(frame)
    if table is None:
        raise TypeError(
            f"frame must be a pandas or polars DataFrame or an Arrow Table; got "
            f"{show(frame)}."
        )
    header = Spellings(table.columns)  # "Item " is the column "item"
    places = {key: _positions(header, key, names) for key, names in wanted.items()}
    item, member, *others = map(set, places.values())
    # Both ids may hold the batch, but each needs a column that the other lacks.
    used = [*item | member, *(position for other in others for position in other)]
    if item <= member or member <= item or len(set(used)) < len(used):
        raise ValueError(
            f"{', '.join(list(wanted)[:-1])} and {list(wanted)[-1]} must be "
            f"{'three' if len(wanted) == 3 else 'four'} columns, or each have one of "
            f"its own; got {listing(wanted.values())}."
        )
    columns = list(table.iter_columns())
    return {key: [columns[n] for n in positions] for key, positions in places.items()}


def _positions(header: Spellings, argument: str, names: Any) -> list[int]:
    is_list = isinstance(names, list) and names and argument in ("item", "member")
    for name in (listed := names if is_list else [names]):
        if not isinstance(name, Hashable) or header[name] >= header.missing:
            raise ValueError(
                f"{argument}={show(name)} is not a column of frame, which has "
                f"{listing(header.classes)}. {_advice(name)}"
            )
    return [header[name] for name in listed]


def _advice(name: Any) -> str:
    if isinstance(name, str | int):
        return (
            "If that is not the file's header, read it with another separator or skip "
            "the rows above the header: in pandas, sep= and skiprows=."
        )
    return "Only item and member take several columns, as a list of names."
