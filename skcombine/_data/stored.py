"""Reading the members' outputs from an array, a data frame or a `VoteTable`."""

import re
from contextlib import suppress
from itertools import cycle, repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skcombine._checks import is_word, listing, warn
from skcombine._data.ids import warn_of_similar_ids
from skcombine._data.outputs import (
    OutputTable,
    Panel,
    numbered_names,
    positions_by_member,
)
from skcombine._data.scores import (
    SUM_TOLERANCE,
    ScoreReader,
    are_probabilities,
    around_midpoints,
    both_classes,
    check_scores,
    find_layout,
    is_in_order,
    named_classes,
    score_header,
)
from skcombine._data.vote_table import VoteTable, votes_in
from skcombine._data.votes import NOT_VOTES, settle_unknown
from skcombine._labels import Codec, id_text, refuse_rounded
from skcombine._sklearn import (
    as_frame,
    as_label_table,
    as_table,
    check_columns,
    columns_of,
    describe_columns,
    header_of,
)
from skcombine._types import Array, Codes, Data, Floats

_CELLS_AT_ONCE = 1 << 19
_ROWS_TO_TELL = 10_000
_SHAPES = (
    "'precomputed' takes (rows, members, classes), or a column for each class, member "
    "after member. 'precomputed_binary' takes two classes, and one column per member. "
    "Declare any class that y lacks with classes=, and if -1 in y means 'unlabelled', "
    "leave those rows out."
)
#: Words for an item, a member and a label. A long table has a column of each.
_LONG_HEADER = (
    "item|task|question|example|sample|id",
    "member|worker|rater|annotator|judge|coder|model",
    "label|vote|answer|rating|response|grade|verdict",
)


class StoredOutputs:
    """A table of labels or scores, laid out as a combiner's arguments say.

    ``level`` is a rule's. With "auto", the table's form tells labels from scores.
    """

    def __init__(self, combiner: Any, X: Data, panel: Panel, level: str) -> None:
        self.combiner = combiner
        self.classes = panel.classes
        self.is_binary = combiner.estimators == "precomputed_binary"
        if level == "auto":
            holds_scores = self.is_binary or _holds_scores(X, self.classes)
            level = "score" if holds_scores else "label"
        self.level = level
        self.holds_votes = level == "label" and not self.is_binary
        self.header = panel.header
        self.layout = None
        if self.holds_votes and isinstance(X, VoteTable):
            self.table: Data = X
            self.names = list(X.member_names)
        elif self.holds_votes or self.is_binary:
            self.table = self._as_scores(X) if self.is_binary else as_label_table(X)
            self.names = header_of(self.table) or numbered_names(self.table.shape[1])
        else:
            self.table = self._as_scores(X)
            # An array at predict time has the columns of the frame that fit saw.
            header = score_header(X) or panel.header
            width = self.table.shape[1]
            if header and len(header) == width:
                self.layout = find_layout(header, tuple(self.classes.tolist()))
            numbered = numbered_names(width // len(self.classes))
            self.names = [name or "x0" for name in self.layout or numbered]

    def columns(self) -> dict[str, Any]:
        """Give ``n_features_in_`` and ``feature_names_in_``, where there are names."""
        if isinstance(self.table, VoteTable):
            return columns_named(self.names)
        return describe_columns(self.table)

    def own_level(self, panel: Panel) -> str:
        """Give the level, with scores that pass for probabilities taken as such."""
        if self.level != "score":
            return self.level
        scores = self.read(panel._replace(levels=(), midpoints=None)).by_member
        is_probability = are_probabilities(scores[:, :, int(self.is_binary) :])
        return "probability" if is_probability else "score"

    def read(self, panel: Panel) -> OutputTable:
        """Check the table against the panel's members, and give their outputs."""
        if isinstance(self.table, VoteTable):
            return _read_vote_table(self.combiner, self.table, panel)
        names = panel.names
        found = self.names
        if set(found).isdisjoint(names):
            refuse_long_frame(self.table)
        if len(found) != len(names) or not panel.n_pruned:  # the columns of fit
            names = panel.listed_names
            if hasattr(self.combiner, "classes_"):
                check_columns(self.combiner, self.table)
        # scikit-learn checks only headers of text, and raters are often numbered.
        if found != names and numbered_names(len(names)) not in (found, names):
            raise ValueError(
                f"X has the members {listing(found)}, but fit saw {listing(names)}. "
                "Give the same columns, in the same order."
            )
        kept = np.isin(names, panel.names) if len(names) > len(panel.names) else ...
        if self.holds_votes:
            return OutputTable(self._read_votes(names)[kept], panel)
        reader = ScoreReader(panel, self.level, self.combiner.classes)
        scores = self._read_scores(names, reader)[kept]
        return around_midpoints(OutputTable(scores, panel, precision=reader.precision))

    def warn_of_misreading(self, outputs: OutputTable) -> None:
        """Warn, in fit, about columns that may not be what they were taken for."""
        if self.holds_votes:
            if is_word(self.combiner.classes, "votes") and not outputs.is_sparse:
                _warn_of_ids(outputs)
            return
        if not self.layout:
            codes = [1] if self.is_binary else range(len(self.classes))
            reader = ScoreReader(outputs.panel, self.level, self.combiner.classes)
            reader.warn_of_unnamed("X", score_header(self.table), cycle(codes))
        if problem := self._odd_sums(outputs.by_member, outputs.member_names):
            warn(f"{problem} The classes are {listing(self.classes)}. {_SHAPES}")

    def _as_scores(self, X: Data) -> Data:
        """Give a data frame, or an array with all of a member's columns in a row."""
        n_classes = len(self.classes)
        table = as_table(X)
        shape = table.shape
        if shape[2:] == (n_classes,) and not self.is_binary:
            table = table.reshape(shape[0], shape[1] * n_classes)
        width = table.shape[1] if len(table.shape) == 2 else 0
        fits = n_classes == 2 if self.is_binary else width % n_classes == 0
        if sparse.issparse(table) or not (width and fits):
            raise ValueError(
                f"With estimators={self.combiner.estimators!r}, X cannot be read as "
                f"dense scores for the classes {listing(self.classes)}; got shape "
                f"{shape}. {_SHAPES} If X holds labels, use a rule that reads them, "
                "such as rules.Auto."
            )
        return table

    def _read_votes(self, names: list[str]) -> Codes:
        """Encode the table as (members, rows), in the order it has in memory."""
        table = self.table
        codec = Codec(self.classes)
        votes = np.empty((len(names), table.shape[0]), codec.dtype)
        if isinstance(table, np.ndarray) and table.strides[0] >= table.strides[1]:
            refuse_rounded("A member", table, self.classes)
            step = max(1, _CELLS_AT_ONCE // len(names))
            for start in range(0, len(table), step):
                block = table[start : start + step]
                codes = codec.encode(block.ravel()).reshape(block.shape)
                votes[:, start : start + step] = codes.T
        else:
            for n, column in enumerate(columns_of(table)):
                refuse_rounded(f"Member {names[n]!r}", column, self.classes)
                codec.encode(column, votes[n])
        if votes.max() == codec.unknown:
            members = zip(names, columns_of(table), votes, repeat(None), strict=False)
            settle_unknown(self.combiner, codec, members)
            votes[votes == codec.unknown] = codec.missing
        return votes

    def _read_scores(self, names: list[str], reader: ScoreReader) -> Floats:
        """Check the table, and give it as (members, rows, classes)."""
        cells = self.table
        if (frame := as_frame(cells)) is not None:
            cells = frame.to_numpy()
            if nw.Float32 in frame.schema.values():  # beside other types it is widened
                reader.precision = float(np.finfo(np.float32).eps)
        scores = reader.as_floats("X", cells)
        is_probability = self.level == "probability"
        if self.is_binary:
            is_probability = not reader.has_any_scale
            by_member = both_classes(np.ascontiguousarray(scores.T), is_probability)
        elif self.layout:
            by_member = scores[:, [*self.layout.values()]].swapaxes(0, 1)
            if score_header(self.table) is None and not is_in_order(self.layout):
                warn(
                    "X has no column names, so its columns are taken to be those of "
                    f"fit: {listing(self.header or ())}. transform gives another "
                    "order; to read its output, call set_output(transform='pandas'), "
                    "and fit on that."
                )
        else:
            by_member = scores.reshape(len(scores), len(names), -1).swapaxes(0, 1)
        for name, own in zip(names, by_member, strict=True):
            check_scores(name, own, is_probability)
        return by_member

    def _odd_sums(self, scores: Floats, names: list[str]) -> str | None:
        """Say how the sums of (members, rows, classes) scores belie their layout."""
        if self.is_binary:
            second = scores[:, :, 1]
            is_paired = len(second) % 2 == 0 and second.shape[1] > 2
            if is_paired and np.allclose(second[::2] + second[1::2], 1):
                return "Each two neighbouring columns of X sum to 1, like one member's."
            return None
        is_outside = (scores < 0) | (scores > 1)
        if self.level == "score" and (len(self.classes) != 2 or is_outside.any()):
            return None
        sums = scores.sum(axis=2)
        for member, row in np.argwhere(np.abs(sums - 1) > SUM_TOLERANCE):
            return (
                f"The probabilities of member {names[member]!r} sum to "
                f"{sums[member, row]:.3g}, not 1, at position {row}."
            )
        return None


def _holds_scores(X: Data, classes: Array) -> bool:
    """Tell a table of scores by its three dimensions, or by its columns' names."""
    if (frame := as_frame(X)) is None:
        return not isinstance(X, VoteTable) and as_table(X).ndim == 3
    header = score_header(X)
    labels = tuple(classes.tolist())
    if not (header and all(named_classes(header, labels))):
        return False
    cells = frame.head(_ROWS_TO_TELL).to_numpy()
    codec = Codec(classes)
    codes = codec.encode(cells.ravel())
    if np.sum(codes < codec.missing) <= np.sum(codes == codec.unknown):
        return find_layout(header, labels) is not None
    # Columns of labels name classes by chance, as "judge_0" and "judge_1" do. But a
    # tree's probabilities are mostly the labels 0 and 1 too.
    with suppress(TypeError, ValueError):
        if layout := find_layout(header, labels):
            return are_probabilities(cells.astype(float)[:, [*layout.values()]])
    return False


def _warn_of_ids(outputs: OutputTable) -> None:
    """Warn about a column of ids whose values became classes."""
    votes = outputs.by_member[:200, :500]
    for name, own in zip(outputs.member_names, votes, strict=False):
        (cast,) = np.nonzero(own < outputs.n_classes)
        is_backed = np.sum(votes[:, cast] == own[cast], axis=0) > 1
        if len(votes) > 1 and len(set(own[cast])) >= 10 and is_backed.mean() < 0.1:
            warn(
                f"Member {name!r} hardly ever agrees with another, and with "
                f"classes='votes' each of its values became a class. {NOT_VOTES}"
            )
            return


def _read_vote_table(combiner: Any, votes: VoteTable, panel: Panel) -> OutputTable:
    """Encode the votes, and number the members as in the panel, new ones last."""
    cells, labels = votes_in(votes)
    given = votes.member_names
    members = np.arange(len(given), dtype=np.int32)
    new = []
    if given != panel.names:
        position = {id_text(name): -1 for name in panel.listed_names}  # if pruned
        if new := new_members(votes, panel):
            warn_of_similar_ids("member", [*position, *map(id_text, new)])
        names = map(id_text, [*panel.names, *new])
        position |= {name: index for index, name in enumerate(names)}
        members[:] = [position[id_text(name)] for name in given]
    codec = Codec(panel.classes)
    refuse_rounded("A member", labels, panel.classes)
    codes = codec.encode(labels)[cells.codes]
    if codec.unknown in codes:
        items = votes.item_ids.repeat(np.diff(cells.starts))
        by_member = positions_by_member(cells.members, len(given))
        unreadable = (
            (name, labels[cells.codes[own]], codes[own], items[own])
            for name, own in zip(given, by_member, strict=True)
        )
        settle_unknown(combiner, codec, unreadable)
    cells = cells._replace(members=members[cells.members], codes=codes)
    is_kept = (codes < codec.missing) & (cells.members >= 0)
    return OutputTable(
        cells if is_kept.all() else cells.keeping(is_kept),
        panel.joined_by(new)._replace(n_new=len(new)),
    )


def new_members(X: Data, panel: Panel) -> list[str]:
    """Name the members that X brings and the panel lacks, as only a VoteTable can."""
    if not isinstance(X, VoteTable):
        return []
    known = set(map(id_text, panel.listed_names))
    return [name for name in X.member_names if id_text(name) not in known]


def columns_named(names: list[str]) -> dict[str, Any]:
    """Describe a `VoteTable`'s members as scikit-learn describes columns."""
    return {"n_features_in_": len(names), "feature_names_in_": np.array(names, object)}


def refuse_long_frame(X: Data) -> None:
    """Refuse a frame whose header shows that it has one row for each vote."""
    header = header_of(X) or ()
    if all(
        any(re.fullmatch(rf"(?i)({words})([\W_]*(id|name))?", name) for name in header)
        for words in _LONG_HEADER
    ):
        raise ValueError(
            f"X has the columns {listing(header)}, so it seems to hold one "
            "vote per row. Read it with VoteTable.from_long(X, item=..., member=..., "
            "label=...). If each column is a member, use VoteTable.from_wide(X)."
        )
