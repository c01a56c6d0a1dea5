"""A sparse table of stored votes, for many members that each saw a few items."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np

from skcombine._arguments import check_option
from skcombine._estimator import VersionedMixin
from skcombine._inputs import as_frame, header_of, index_of
from skcombine._labels import are_labelled, as_array
from skcombine._messages import listing, show, warn
from skcombine._outputs.confidence import read_confidence
from skcombine._outputs.panel import numbered_names
from skcombine._outputs.table import CastVotes
from skcombine._outputs.votes import as_vote_table, columns_of
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine._vote_table.alignment import align_labels, with_levels_in_order
from skcombine._vote_table.columns import named_columns
from skcombine._vote_table.confidence import confidence_columns
from skcombine._vote_table.factorize import factorize, factorize_column
from skcombine._vote_table.ids import (
    Ids,
    id_array,
    id_text,
    is_blank_id,
    join_ids,
    read_ids,
    tidy_id,
)
from skcombine._vote_table.repeats import Axes, into_rows

_ITEM_WORDS = {"item", "task", "question", "example", "sample", "id"}
_MEMBER_WORDS = {"member", "worker", "rater", "annotator", "judge", "coder", "model"}
_LABEL_WORDS = {"label", "vote", "answer", "rating", "response", "grade", "verdict"}
# What pandas, polars and Arrow call a column whose header cell is blank.
_NO_NAME = re.compile(r"(Unnamed: \d+|_duplicated_\d+|\.\d+)?")


class VoteTable(VersionedMixin):
    """Stored votes with a row for each item, holding only the votes that were cast.

    Make one with `from_long` or `from_wide`. It is the X of any "precomputed" combiner
    of labels, and splitters and searches can cut it, as `votes[rows]` does. Time and
    memory follow the number of votes. At predict time its members are matched by name,
    so members may be absent or new.

    Attributes
    ----------
    item_ids : ndarray of shape (n_items,)
        The items, in order of first appearance. An id of several columns is a tuple.
    member_names : list of str
        The members' ids as text, in order of first appearance.
    shape : tuple
        The number of items and of members.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcombine import VoteTable, VotingCombiner
    >>> frame = pd.DataFrame(
    ...     [(7, "ann", "cat"), (7, "bo", "cat"), (9, "cy", "dog")],
    ...     columns=["photo", "rater", "answer"],
    ... )
    >>> votes = VoteTable.from_long(frame, item="photo", member="rater", label="answer")
    >>> votes
    <VoteTable: 3 votes on 2 items by 3 members>
    >>> vote = VotingCombiner("precomputed", classes=["cat", "dog"]).fit(votes)
    >>> vote.predict(votes).tolist()
    ['cat', 'dog']
    >>> votes.align({9: "dog"}).tolist()
    [None, 'dog']
    """

    item_ids: Array
    member_names: list[str]

    # Row r holds the cells from _starts[r] to _starts[r + 1]. A cell's code is the
    # position of its vote in _labels, where each spelling stands once.
    _starts: Indices
    _members: Array
    _codes: Array
    _labels: Array
    _confidence: Floats | None = None
    # The ids as they were given, which a pickle of format 2 lacks.
    _member_ids: Array | None = None
    _item_spellings: Array | None = None  # only if they differ from item_ids
    _item_columns: tuple[Any, ...] = ()

    @classmethod
    def from_long(
        cls,
        frame: Data,
        *,
        item: Any,
        member: Any,
        label: Any,
        duplicates: str = "error",
        confidence: Any = None,
    ) -> Self:
        """Read a table that has one row for each vote.

        Ids are matched however they are stored: 7, 7.0 and " 7" are one id. Empty rows
        are skipped, and a row with no label names its item and member but casts no
        vote. A repeat of the same vote counts once. A vote is one label, so a question
        with several boxes to tick needs a table of yes and no for each box.

        Parameters
        ----------
        frame : pandas or polars DataFrame, or Arrow Table
            The votes.
        item, member : str or list of str
            The columns that say what was voted on, and by whom. With a list, each id is
            a tuple with a part for each column, and a vote needs every part.
        label : str
            The column of votes.
        duplicates : {"error", "first", "last"}, default="error"
            What to do when a member gave one item different labels. Losing over a fifth
            of the votes this way gets a warning.
        confidence : str, default=None
            The column that says how sure each vote is, as in `Answer`. A cell may be
            empty.

        Returns
        -------
        VoteTable
            One row for each item.
        """
        check_option("duplicates", duplicates, ["error", "first", "last"])
        also = {} if confidence is None else {"confidence": confidence}
        columns = named_columns(frame, item=item, member=member, label=label, **also)
        with _refusing_lists(label, said := columns["label"][0]):
            codes, labels = factorize_column(said)
        is_cast = are_labelled(labels)[codes]
        items = _ids_of_votes("item", item, columns["item"], is_cast, said)
        members = _ids_of_votes("member", member, columns["member"], is_cast, said)
        if not is_cast.any():
            raise ValueError(
                f"frame holds no votes: the column {show(label)} is empty."
            )
        cast = slice(None) if is_cast.all() else is_cast
        names = map(id_text if isinstance(member, list) else str, members.tidy.tolist())
        axes = Axes(items.tidy, [*names], labels)
        stated = None
        if confidence is not None:
            owner = f"The column {show(confidence)}"
            stated = read_confidence(owner, as_array(columns["confidence"][0]))[cast]
        votes = items.codes[cast], members.codes[cast], codes[cast]
        cells = into_rows(axes, *votes, stated, duplicates)
        return cls._of(
            axes,
            cells,
            _member_ids=members.as_given,
            _item_spellings=None if items.as_given is items.tidy else items.as_given,
            _item_columns=tuple(column.name for column in columns["item"]),
            _shared_ids=frozenset(),
        )

    @classmethod
    def from_wide(cls, frame: Data, *, confidence: Data = None) -> Self:
        """Read a table that has one row for each item and one column for each member.

        A column with neither a name nor a vote is skipped, and so is a row with no vote
        whose id in the index is blank. Any other row stays, to keep its place beside y.

        Parameters
        ----------
        frame : data frame or array-like of shape (n_items, n_members)
            The votes, with None, NaN or a blank where there is none. The index of a
            pandas frame gives the item ids; otherwise they are 0, 1, 2 and so on.
        confidence : data frame or array-like of the same shape, default=None
            How sure each vote is, as in `Answer`. A cell may be empty. Its columns and
            its index are matched with those of `frame` by name, where both have them.

        Returns
        -------
        VoteTable
            The rows and members, in the same order.
        """
        wide = as_vote_table(frame)
        names: list[str] = []
        member_ids = []
        cells = []
        code_of: dict[Any, int] = {}
        header = header_of(wide) or numbered_names(wide.shape[1])
        given = header if (named := as_frame(wide)) is None else named.columns
        sureness = [] if confidence is None else confidence_columns(wide, confidence)
        stated = []
        for position, column in enumerate(columns_of(wide)):
            name = tidy_id(header[position])
            with _refusing_lists(name, column):
                (rows,) = np.nonzero(are_labelled(column))
                own, labels = factorize(column[rows])
            if not len(rows) and _NO_NAME.fullmatch(name):
                continue
            codes = [code_of.setdefault(vote, len(code_of)) for vote in labels.tolist()]
            cells.append(
                (rows, np.full(len(rows), len(names)), np.array(codes, int)[own])
            )
            names.append(name)
            member_ids.append(given[position])
            stated += [sureness[position][rows]] if sureness else []
        _check_members(wide, names, [len(rows) for rows, _, _ in cells])
        index = index_of(wide)
        item_ids = np.arange(wide.shape[0]) if index is None else index
        axes = Axes(item_ids, names, np.fromiter(code_of, object, len(code_of)))
        rows, members, all_codes = map(np.concatenate, zip(*cells, strict=True))
        joined = np.concatenate(stated) if stated else None
        votes = into_rows(axes, rows, members, all_codes, joined)
        table = cls._of(axes, votes, _member_ids=id_array(member_ids))
        return _without_blank_rows(table, np.bincount(rows, minlength=len(table)))

    @property
    def shape(self) -> tuple[int, int]:
        """The number of items and of members."""
        return len(self.item_ids), len(self.member_names)

    def align(self, gold: Any) -> Array:
        """Put true labels in the order of the rows, as `fit` and `score` take them.

        Parameters
        ----------
        gold : dict or pandas Series
            The true label of each item that has one. An item that the table lacks gets
            a warning. An id that `from_wide` found on several rows is an error.
            Ids of several columns are tuples, or a MultiIndex, whose levels are matched
            by name if they are named as those columns.

        Returns
        -------
        ndarray of shape (n_items,)
            One label for each row. If some are unknown, it holds objects, and those
            are None.
        """
        gold = with_levels_in_order(gold, self._item_columns)
        return align_labels(gold, self.item_ids, self._shared_ids)

    def __len__(self) -> int:
        return len(self.item_ids)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, tuple) and rows[1:] in ((), (...,), (slice(None),)):
            rows = rows[0]  # as scikit-learn cuts an array
        asked = np.asarray(rows)
        if isinstance(rows, tuple) or asked.ndim > 1 or asked.dtype.kind == "U":
            raise TypeError(
                f"A VoteTable is cut by position; got {show(rows)}. To select items by "
                "id, use votes[[item in ids for item in votes.item_ids]]."
            )
        if not isinstance(rows, slice):
            rows = np.atleast_1d(np.arange(len(self))[rows])
        cells, spellings = self._votes()[0].of_rows(rows), self._item_spellings
        axes = Axes(self.item_ids[rows], self.member_names, self._labels)
        return self._of(
            axes,
            cells,
            _member_ids=self._member_ids,
            _item_spellings=None if spellings is None else spellings[rows],
            _item_columns=self._item_columns,
            _shared_ids=self._shared_ids,  # a row drawn twice is still one item
        )

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError(
            "A VoteTable is sparse, and is the X of a 'precomputed' combiner of labels "
            "only, such as Combiner('precomputed', rules.Auto()). For a dense table, "
            "call such a combiner's transform."
        )

    def __repr__(self) -> str:
        return (
            f"<VoteTable: {len(self._codes):,} votes on {len(self):,} items by "
            f"{len(self.member_names):,} members>"
        )

    @classmethod
    def _of(cls, axes: Axes, cells: CastVotes, **about_ids: Any) -> Self:
        table = cls()
        table.item_ids, table.member_names = axes.item_ids, axes.member_names
        state = {f"_{name}": part for name, part in cells._asdict().items()}
        vars(table).update(state | about_ids, _labels=axes.labels)
        return table

    @cached_property
    def _shared_ids(self) -> frozenset[str]:
        """The ids that named more than one row when the table was read."""
        ids = self.item_ids
        if ids.dtype.kind in "iu" and (ids[1:] > ids[:-1]).all():
            return frozenset()
        counts = Counter(id_text(item) for item in ids if not is_blank_id(item))
        return frozenset(key for key, count in counts.items() if count > 1)

    def _votes(self) -> tuple[CastVotes, Array]:
        cells = self._starts, self._members, self._codes, self._confidence
        return CastVotes(*cells), self._labels

    def _ids_as_given(self) -> tuple[Array, Array]:
        items = self.item_ids if self._item_spellings is None else self._item_spellings
        members = self.member_names if self._member_ids is None else self._member_ids
        return items, np.array(members, object)


def ids_in(table: VoteTable) -> tuple[Array, Array]:
    """Give the ids of the items and of the members, in the form that they came in."""
    return table._ids_as_given()  # noqa: SLF001


def votes_in(table: VoteTable) -> tuple[CastVotes, Array]:
    """Give a table's votes, and the labels that their codes point to."""
    return table._votes()  # noqa: SLF001


def refuse_long_frame(X: Data) -> None:
    """Refuse a frame whose header shows that it has one row for each vote."""
    names = {
        re.sub(r"[\W_]*(id|name)$(?<=...)", "", n.casefold())
        for n in header_of(X) or ()
    }
    if names & _ITEM_WORDS and names & _MEMBER_WORDS and names & _LABEL_WORDS:
        raise ValueError(
            f"X has the columns {listing(header_of(X) or ())}, so it seems to hold one "
            "vote per row. Read it with VoteTable.from_long(X, item=..., member=..., "
            "label=...). If each column is a member, use VoteTable.from_wide(X)."
        )


def warn_of_unaligned(X: Data, y: Any) -> None:
    """Warn if y is indexed by a VoteTable's items, but in another order."""
    if not isinstance(X, VoteTable) or (index := index_of(y)) is None:
        return

    def key(item: Any) -> Hashable:  # a MultiIndex may have its levels in any order
        is_joint = isinstance(item, tuple) and len(item) > 1
        return tuple(sorted(map(id_text, item))) if is_joint else id_text(item)

    keys, ids = [*map(key, index)], [*map(key, X.item_ids)]
    if keys != ids and set(keys) == set(ids):
        warn(
            "y is read by position, but its index lists the VoteTable's items in "
            "another order. To match labels by item id, pass votes.align(y). If y is "
            "already in the order of item_ids, pass y.to_numpy()."
        )


def _ids_of_votes(
    argument: str, names: Any, columns: list[Any], is_cast: Mask, labels: Any
) -> Ids:
    """Read the ids in one column or several, all of which a vote must fill."""
    parts = [read_ids(argument, column) for column in columns]
    for column, ids in zip(columns, parts, strict=True):
        if (is_orphan := is_cast & (ids.codes < 0)).any():
            row = int(is_orphan.argmax())
            filler = " (with a word such as 'none' where it does not apply)"
            raise ValueError(
                f"{is_orphan.sum():,} votes have no {argument} id, the first being "
                f"{show(as_array(labels)[row])} in row {row} of frame. Fill in the "
                f"column {show(column.name)}{filler if parts[1:] else ''}, or leave "
                "those rows out."
            )
    return join_ids(parts) if isinstance(names, list) else parts[0]


def _without_blank_rows(table: Any, n_votes: Indices) -> Any:
    blank = [r for r in np.flatnonzero(n_votes == 0) if is_blank_id(table.item_ids[r])]
    if not blank:
        return table
    table = table[np.delete(np.arange(len(table)), blank)]
    if table.item_ids.dtype.kind == "f":  # the blanks made floats of whole numbers
        table.item_ids = id_array([*map(tidy_id, table.item_ids.tolist())])
    return table


@contextmanager
def _refusing_lists(name: Any, column: Iterable[Any]) -> Iterator[None]:
    """Explain the failure to look up a cell that holds several labels."""
    try:
        yield
    except TypeError:
        cell = next((cell for cell in column if not isinstance(cell, Hashable)), None)
        if cell is None:
            raise
        raise TypeError(
            f"The column {show(name)} holds {show(cell)}, but a vote is one label. For "
            "ticked boxes, make a table for each box, whose votes say whether it was "
            "ticked: in pandas, column.map(lambda ticks: box in ticks, "
            "na_action='ignore')."
        ) from None


def _check_members(wide: Data, names: list[str], n_votes: list[int]) -> None:
    """Refuse members that cannot be told apart, and warn of one that may not exist."""
    if not names:
        raise ValueError("frame holds no votes: every column is empty and unnamed.")
    name, count = Counter(map(id_text, names)).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"frame names the member {name!r} twice. Give each column its own name."
        )
    is_last_alone_empty = len(names) > 2 and all(n_votes[:-1]) and not n_votes[-1]
    if not is_last_alone_empty or index_of(wide) is None or len(wide) < 3:
        return
    if wide.iloc[0, -1] is not None:  # pandas reads an empty cell as NaN, never as None
        warn(
            f"The last column of frame, {names[-1]!r}, holds no vote but counts as a "
            "member. If the file's rows end in a comma that its header lacks, the "
            "columns have shifted: read it with pandas' index_col=False, and then set "
            "the index. If the column is no member, drop it."
        )
