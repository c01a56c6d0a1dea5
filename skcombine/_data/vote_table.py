"""A sparse table of stored votes, for many members that each saw a few items."""

# The functions here stand in for methods of VoteTable that users should not see.
# ruff: noqa: SLF001
import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable
from copy import copy
from functools import cached_property
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skcombine._checks import check_option, listing, show, warn
from skcombine._data.ids import (
    Ids,
    align_labels,
    factorize,
    id_array,
    id_keys,
    join_ids,
    match_axis,
    read_ids,
)
from skcombine._data.outputs import CastVotes, numbered_names, read_confidence
from skcombine._estimator import VersionedMixin
from skcombine._labels import (
    Spellings,
    are_labelled,
    id_text,
    is_blank_id,
    meaning_of,
    placeholders,
    tidy_id,
)
from skcombine._sklearn import (
    as_array,
    as_frame,
    as_label_table,
    as_table,
    coded_columns,
    columns_of,
    header_of,
    index_of,
)
from skcombine._types import Array, Data, Floats, Indices, Mask

_MANY_VOTES = 10
_WHY_REPEATS = (
    "If one id stands for several items or members, as when each batch starts at 1, "
    "list every column that tells them apart, as in item=['batch', 'number'], "
    "or for a model's samples member=['model', 'sample']. "
    "If each row is one of several ticked boxes, every box needs a table of its own, "
    "with label='ticked': in pandas, frame.assign(ticked=frame[label] == box)"
    ".groupby([item, member], as_index=False)['ticked'].any(), grouping by every "
    "column of the two ids."
)
ID_COLUMN = re.compile(
    r"(?i)(.*[\W_])?(q?idx?|index|item|k?fold)|(?-i:\w+Id)|unnamed: 0|"
)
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
    _confidence: Floats | None
    # The ids as they were given, for a join with the user's table.
    _member_ids: Array
    _item_spellings: Array | None = None  # None if they are item_ids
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
            of any member's votes as repeats gets a warning.
        confidence : str, default=None
            The column that says how sure each vote is, as in `Answer`. A cell may be
            empty.

        Returns
        -------
        VoteTable
            One row for each item.
        """
        check_option("duplicates", duplicates, ["error", "first", "last"])
        wanted = {"item": item, "member": member, "label": label}
        if confidence is not None:
            wanted["confidence"] = confidence
        columns = _named_columns(frame, wanted)
        (said,) = columns["label"]
        codes, labels = factorize(said)
        is_cast = are_labelled(labels)[codes]
        if not is_cast.any():
            raise ValueError(
                f"frame holds no votes: the column {show(label)} is empty."
            )

        def ids_of(argument: str) -> Ids:
            parts = [read_ids(argument, c, is_cast, said) for c in columns[argument]]
            return join_ids(parts) if isinstance(wanted[argument], list) else parts[0]

        items = ids_of("item")
        members = ids_of("member")
        name_of = id_text if isinstance(member, list) else str
        table = cls()
        table.item_ids = items.tidy
        table.member_names = [*map(name_of, members.tidy.tolist())]
        table._item_spellings = items.as_given
        table._member_ids = members.as_given
        table._item_columns = tuple(column.name for column in columns["item"])
        table._shared_ids = frozenset()
        table._labels = labels

        cast = slice(None) if is_cast.all() else is_cast
        stated = None
        if confidence is not None:
            owner = f"The column {show(confidence)}"
            stated = read_confidence(owner, as_array(columns["confidence"][0]))[cast]
        table._fill(
            items.codes[cast], members.codes[cast], codes[cast], stated, duplicates
        )
        table._check_overlap()
        return table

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
        wide = as_label_table(without_blank_columns(frame))
        refuse_shifted(wide)
        header = getattr(as_frame(wide), "columns", numbered_names(wide.shape[1]))
        is_cast, codes, labels = _cast_cells(wide)
        table = cls()
        table.member_names = [tidy_id(str(name)) for name in header]
        table._member_ids = id_array(header)
        index = index_of(wide)
        table.item_ids = np.arange(wide.shape[0]) if index is None else index
        table._item_columns = () if index is None else tuple(wide.index.names)
        name, count = Counter(map(id_text, header)).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"frame names the member {name!r} twice. Give each column its own name."
            )

        table._labels = labels
        members, rows = np.nonzero(is_cast)
        stated = None if confidence is None else _confidences(wide, confidence)[is_cast]
        table._fill(rows, members, codes, stated)

        unrated = np.flatnonzero(~is_cast.any(axis=0))
        if blank := [row for row in unrated if is_blank_id(table.item_ids[row])]:
            table = table[np.delete(np.arange(len(table)), blank)]
            if table.item_ids.dtype.kind == "f":  # the blanks made floats of integers
                table.item_ids = id_array(map(tidy_id, table.item_ids.tolist()))
        return table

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
        return align_labels(gold, self.item_ids, self._item_columns, self._shared_ids)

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
        part = copy(self)
        part._shared_ids = self._shared_ids  # a row drawn twice is still one item
        part.item_ids = self.item_ids[rows]
        part._item_spellings = ids_in(self)[0][rows]
        cells = votes_in(self)[0].of_rows(rows)
        part._starts, part._members, part._codes, part._confidence = cells
        return part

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

    def _fill(
        self,
        rows: Indices,
        members: Indices,
        codes: Indices,
        confidence: Floats | None,
        duplicates: str = "error",
    ) -> None:
        """Sort votes into rows, keeping one for each item and member.

        Each array has the shape (n_votes,).
        """
        places = np.arange(len(codes))
        cells = sparse.csr_array((places, (rows, members)), self.shape)
        if cells.nnz < len(codes):  # it has added repeats up
            kept = self._without_repeats(rows, members, codes, duplicates)
            cells = sparse.csr_array((kept, (rows[kept], members[kept])), self.shape)
        self._starts = cells.indptr.astype(np.intp)
        self._members = cells.indices.astype(np.int32)
        self._codes = codes.astype(np.min_scalar_type(len(self._labels)))[cells.data]
        self._confidence = None
        if confidence is not None and not np.isnan(confidence).all():
            self._confidence = confidence[cells.data]

    def _check_overlap(self) -> None:
        """Check that the ids bring together the votes on one item, and no others."""
        n_votes = np.diff(self._starts)
        if 1 == np.sum(2 * n_votes >= n_votes.max()) < len(self):  # one has far more
            _refuse_phantoms("item", [self.item_ids[n_votes.argmax()]])
        lone = self._members[self._starts[:-1][n_votes == 1]]
        n_lone = np.bincount(lone, minlength=self.shape[1])
        if n_lone.max() < _MANY_VOTES:
            return
        is_apart = n_lone == np.bincount(self._members, minlength=self.shape[1])
        # Raters may each have items of their own, but then hardly any are shared.
        n_shared = len(self._members) - len(lone)
        is_usual = n_shared > n_lone[~is_apart].sum()
        apart = np.flatnonzero(is_apart & (n_lone >= _MANY_VOTES))
        if len(apart) and (is_usual or self.shape[1] == 2):
            item = self.item_ids[n_votes == 1][lone == apart[0]][0]
            warn(
                "No other member voted on any item of "
                f"{listing(self.member_names[n] for n in apart)}, such as "
                f"{show(item)}, so those votes are combined with none. If they are on "
                "the same items as the others', write the item ids alike."
            )

    def _without_repeats(
        self, rows: Indices, members: Indices, codes: Indices, duplicates: str
    ) -> Indices:
        """Give the position of the vote that counts, for each item and member."""
        cells = np.ravel_multi_index((rows, members), self.shape)
        order = np.argsort(cells, kind="stable")
        is_repeat = np.diff(cells[order]) == 0
        earlier, later = order[:-1][is_repeat], order[1:][is_repeat]
        _refuse_phantoms("item", self.item_ids[np.unique(rows[later])])
        _refuse_phantoms("member", {self.member_names[n] for n in set(members[later])})
        meanings = np.fromiter(map(meaning_of, self._labels.tolist()), object)
        differs = meanings[codes[earlier]] != meanings[codes[later]]
        if duplicates == "error" and differs.any():
            one, other = earlier[differs][0], later[differs][0]
            raise ValueError(
                f"frame has {len(set(cells[later[differs]])):,} conflicting repeats: "
                "for one, "
                f"member {self.member_names[members[one]]!r} gave the item "
                f"{show(self.item_ids[rows[one]])} the votes "
                f"{listing(self._labels[codes[[one, other]]])}. {_WHY_REPEATS} If the "
                "member changed one answer, say which vote counts, with "
                "duplicates='first' or duplicates='last'."
            )
        n_lost = np.bincount(members[later], minlength=self.shape[1])
        is_heavy = is_bulk(n_lost, np.bincount(members, minlength=self.shape[1]))
        if is_heavy.any() or is_bulk(len(later), len(codes)):
            warn(
                f"{len(later):,} of the {len(codes):,} votes in frame are dropped as "
                f"repeats, most of all from {self.member_names[n_lost.argmax()]!r}. "
                f"{_WHY_REPEATS} If a member's vote does count once, drop the repeats "
                "from frame."
            )
        dropped = np.flatnonzero(is_repeat)
        return np.delete(order, dropped if duplicates == "last" else dropped + 1)

    @cached_property
    def _shared_ids(self) -> frozenset[str]:
        """The ids that named more than one row when the table was read."""
        ids = self.item_ids
        if ids.dtype.kind in "iu" and (ids[1:] > ids[:-1]).all():
            return frozenset()
        counts = Counter(id_keys(ids))
        return frozenset(key for key, count in counts.items() if key and count > 1)


def ids_in(table: VoteTable) -> tuple[Array, Array]:
    """Give the ids of the items and of the members, in the form that they came in."""
    items = table._item_spellings
    return table.item_ids if items is None else items, table._member_ids.astype(object)


def votes_in(table: VoteTable) -> tuple[CastVotes, Array]:
    """Give a table's votes, and the labels that their codes point to."""
    cells = CastVotes(table._starts, table._members, table._codes, table._confidence)
    return cells, table._labels


def id_columns(names: list[str]) -> list[str]:
    """Pick the names of ids, unless most are such, as "gpt_label_id" and its kin."""
    found = [name for name in names if ID_COLUMN.fullmatch(name.strip())]
    return found if 2 * len(found) <= len(names) else []


def is_bulk(n_lost: Any, n_votes: Any) -> Any:
    """Tell whether losing so many votes is worth a warning: ten, and over a fifth."""
    return (n_lost >= _MANY_VOTES) & (n_lost > 0.2 * n_votes)


def _refuse_phantoms(argument: str, ids: Iterable[Any]) -> None:
    """Refuse an id such as "NA", among ids that stand on suspiciously many rows."""
    parts = {part for own in ids for part in (own if type(own) is tuple else [own])}
    # Alone, so that "none" beside numbers can still be a part that does not apply.
    if found := [part for part in parts if placeholders([part])]:
        raise ValueError(
            f"Many votes have the {argument} id {show(found[0])}, which seems to stand "
            f"for no id, and would make one {argument} of them all. Fill in their ids, "
            "or leave those rows out. If it is a real id, give it another name."
        )


def _named_columns(frame: Data, wanted: dict[str, Any]) -> dict[str, list[Any]]:
    """Give the columns that each argument of `from_long` names."""
    table = as_frame(frame)
    if table is None:
        raise TypeError(
            f"frame must be a pandas or polars DataFrame or an Arrow Table; got "
            f"{show(frame)}."
        )
    header = Spellings(table.columns)  # "Item " is the column "item"
    places = {}
    for argument, given in wanted.items():
        is_list = isinstance(given, list) and given and argument in ("item", "member")
        names = given if is_list else [given]
        for name in names:
            if not isinstance(name, Hashable) or header[name] >= header.missing:
                raise ValueError(
                    f"{argument}={show(name)} is not a column of frame, which has "
                    f"{listing(table.columns)}. If that is not the file's header, read "
                    "it with another separator or skip the rows above the header: in "
                    "pandas, sep= and skiprows=. Only item and member take several "
                    "columns, as a list of names."
                )
        places[argument] = [header[name] for name in names]

    # Both ids may hold the batch, but each needs a column that the others lack.
    item, member, *others = map(set, places.values())
    is_shared = len(item.union(member, *others)) < len(item | member) + len(others)
    if item <= member or member <= item or is_shared:
        raise ValueError(
            f"Each of {listing(wanted)} must be a column, or have one of its own; got "
            f"{listing(wanted.values())}."
        )
    columns = list(table.iter_columns())
    return {argument: [columns[n] for n in own] for argument, own in places.items()}


def _cast_cells(wide: Data) -> tuple[Mask, Indices, Array]:
    """Mark the (columns, rows) cells that hold a vote; give their codes and labels."""
    is_cast = []
    said = []
    picks = []  # the place of each vote among all that is said
    n_said = 0
    for values, places in coded_columns(wide):
        is_label = are_labelled(values)
        is_cast.append(is_label[places])
        said.append(values[is_label])
        picks.append((n_said + is_label.cumsum() - 1)[places][is_cast[-1]])
        n_said += len(said[-1])
    is_mixed = len({column.dtype for column in said}) > 1
    codes, labels = factorize(np.concatenate(said, dtype=object if is_mixed else None))
    return np.array(is_cast), codes[np.concatenate(picks)], labels


def _confidences(wide: Data, confidence: Data) -> Floats:
    """Give a (n_columns, n_rows) array in the order of the wide table of votes."""
    table = as_table(without_blank_columns(confidence, header_of(wide) or ()))
    if table.shape != wide.shape:
        raise ValueError(
            f"confidence must have a cell for each cell of frame, {wide.shape}; got "
            f"shape {table.shape}. Leave a cell empty where there is no confidence."
        )
    rows = match_axis("rows", index_of(wide), index_of(table))
    columns = match_axis("columns", header_of(wide), header_of(table))
    names = header_of(table) or range(table.shape[1])
    stated = [
        read_confidence(f"The column {name!r} of confidence", column)[rows]
        for name, column in zip(names, columns_of(table), strict=True)
    ]
    return np.array(stated)[columns]


def without_blank_columns(table: Data, members: Container[str] = ()) -> Data:
    """Drop a frame's columns that have no name and no value, as trailing commas leave.

    Any that is one of the ``members`` stays.
    """
    if (frame := as_frame(table)) is None:
        return table
    blank = [
        name
        for name in frame.columns
        if _NO_NAME.fullmatch(str(name).strip())
        and name not in members
        and not are_labelled(as_array(frame[name])).any()
    ]
    if blank and len(blank) == len(frame.columns):
        raise ValueError("The table holds no votes: every column is empty and unnamed.")
    return frame.drop(blank).to_native() if blank else table


def refuse_shifted(
    table: Data, may_be_cut: bool = False, may_lack_member: bool = False
) -> None:
    """Refuse a frame in which pandas seems to have taken a column for the index.

    It does so if the rows end in a comma that the header lacks. Where the frame may be
    cut from a larger one, an index of distinct integers is no sign of that. Where a
    member may be down, only an index of fractions, or of labels like the rest, is.
    """
    if not nw.dependencies.is_pandas_dataframe(table) or min(table.shape) < 3:
        return
    index = table.index
    if any(index.names) or table.iloc[:, -1].notna().any():
        return
    if table.isna().mean().iloc[:-1].max() ** len(table) > 1e-4:  # empty by chance
        return
    must_hold_labels = may_lack_member and index.dtype.kind != "f"
    if must_hold_labels and index.isin(table.to_numpy().ravel()).mean() <= 0.5:
        return
    is_positions = np.array_equal(index, range(len(index))) or (
        may_be_cut and index.dtype.kind == "i" and index.is_unique
    )
    # pandas reads an empty cell as NaN, never as None.
    is_read = table.iloc[0, -1] is not None
    if is_read and (ID_COLUMN.fullmatch(str(table.columns[0])) or not is_positions):
        raise ValueError(
            f"The last column, {show(table.columns[-1])}, is empty, and the index has "
            f"no name but holds {listing(index, 3)}. If the file's rows end in a comma "
            "that its header lacks, the columns have shifted: read it with pandas' "
            "index_col=False, and then set the index. Otherwise drop that column, or "
            "name the index, as with .rename_axis('item')."
        )


def stored_labels(X: Data) -> Iterable[Any]:
    """Give the votes in any stored table as they came, in one or more vectors."""
    if isinstance(X, VoteTable):
        return [X._labels[X._codes]]
    table = as_label_table(X)
    frame = as_frame(table)
    return table.T if frame is None else frame.iter_columns()
