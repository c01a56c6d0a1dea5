"""Reading a table of votes without a combiner, and counting the votes on each row."""

import math
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from skcombine._data.vote_table import VoteTable, refuse_long_frame, votes_in
from skcombine._inputs import index_of
from skcombine._labels import Spellings, code_type
from skcombine._outputs.confidence import Answer
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable, SparseTable
from skcombine._types import Array, Data, Indices

_VOTES_AT_ONCE = 1 << 18


def as_sparse_table(votes: Data) -> VoteTable:
    """Turn a wide table into a VoteTable, unless it is one."""
    if isinstance(votes, VoteTable):
        return votes
    refuse_long_frame(votes)
    if index_of(votes) is not None:  # y goes by position, so blank rows must stay
        votes = votes.reset_index(drop=True)
    return VoteTable.from_wide(votes)


def read_votes(votes: Data) -> SparseTable:
    """Read a wide table or a VoteTable. Its classes are the labels' meanings."""
    votes = as_sparse_table(votes)
    (cells, labels), names = votes_in(votes), votes.member_names
    code_of: dict[Hashable, int] = {}
    codes = np.array(
        [
            -1 if meaning is None else code_of.setdefault(meaning, len(code_of))
            for meaning in map(meaning_of, labels.tolist())
        ]
    )[cells.codes]
    classes = np.fromiter(code_of, object, len(code_of))
    cells = cells._replace(codes=codes.astype(code_type(len(classes))))
    panel = Panel(classes, names, names, np.ones(len(classes)))
    return SparseTable(cells.keeping(codes >= 0), panel)


def meaning_of(label: Any) -> Hashable:
    """Give what all spellings of a label share, or None if it is no label."""
    if type(label) is float:  # continuous scores are all distinct, so this is hot
        return None if math.isnan(label) else label
    if isinstance(label, Answer):
        return meaning_of(label.label)
    spellings = Spellings([])
    if spellings[label] == spellings.missing:
        return None
    meaning = Spellings.meaning(label)
    if isinstance(meaning, Decimal):  # "0.1" has to equal 0.1
        return int(meaning) if meaning == meaning.to_integral() else float(meaning)
    return meaning


def row_blocks(
    outputs: OutputTable, sizes: Array, most: int
) -> Iterator[tuple[Indices, OutputTable]]:
    """Cut the rows into blocks whose ``sizes`` add up to about ``most``."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // most)) + 1
    for rows in np.split(np.arange(len(outputs)), cuts):
        yield rows, outputs.block(slice(rows[0], rows[-1] + 1))


def tally(votes: OutputTable) -> Any:
    """Count the votes for each class, as a sparse (rows, classes) matrix."""
    parts = []
    for _, block in row_blocks(votes, votes.votes_per_row(), _VOTES_AT_ONCE):
        rows, _, codes = block.triples()
        cells = np.ones(len(rows)), (rows, codes.astype(np.intp))
        parts.append(sparse.csr_array(cells, shape=(len(block), votes.n_classes)))
    return sparse.csr_array(sparse.vstack(parts))
