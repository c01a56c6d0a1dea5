"""Matching a wide table of confidences with the table of votes that it describes."""

from skcombine._inputs import as_frame, header_of, index_of
from skcombine._labels import as_array
from skcombine._messages import listing
from skcombine._outputs.confidence import read_confidence
from skcombine._outputs.votes import columns_of
from skcombine._types import Data, Floats
from skcombine._vote_table.ids import id_text


def confidence_columns(votes: Data, confidence: Data) -> list[Floats]:
    """Give the confidences of each column of votes, by name where both have names."""
    table = as_array(confidence) if as_frame(confidence) is None else confidence
    if tuple(table.shape) != tuple(votes.shape):
        raise ValueError(
            f"confidence must have a cell for each cell of frame, {votes.shape}; got "
            f"shape {table.shape}. Leave a cell empty where there is no confidence."
        )
    rows = _positions("rows", index_of(votes), index_of(table))
    columns = list(columns_of(table))
    order = _positions("columns", header_of(votes), header_of(table))
    names = header_of(table) or range(len(columns))
    return [
        read_confidence(f"The column {names[n]!r} of confidence", columns[n])[
            slice(None) if rows is None else rows
        ]
        for n in order or range(len(columns))
    ]


def _positions(axis: str, wanted: Data, found: Data) -> list[int] | None:
    """Find each wanted label among those found; None if they go by position."""
    if wanted is None or found is None or list(wanted) == list(found):
        return None
    wanted, found = [*map(id_text, wanted)], [*map(id_text, found)]
    if wanted == found:
        return None
    position = {label: n for n, label in enumerate(found)}
    if len(position) < len(found) or position.keys() != set(wanted):
        raise ValueError(
            f"confidence has the {axis} {listing(found, 5)}, but frame has "
            f"{listing(wanted, 5)}. Give them the same names or, if they are in the "
            "same order, pass confidence.to_numpy()."
        )
    return [position[label] for label in wanted]
