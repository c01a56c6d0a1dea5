"""Reading the members' outputs from an array, a data frame or a `VoteTable`."""

from contextlib import suppress
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skcombine._checks import is_word, listing, show, warn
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
    named_classes,
    score_header,
)
from skcombine._data.vote_table import (
    VoteTable,
    as_table,
    as_vote_table,
    is_bulk,
    label_columns,
    refuse_long_frame,
    votes_in,
)
from skcombine._data.votes import NOT_VOTES, MemberVotes, settle_unknown
from skcombine._labels import Codec, id_text, order_objection, refuse_rounded
from skcombine._sklearn import as_frame, check_columns, describe_columns, header_of
from skcombine._types import Array, Codes, Data, Floats

_CELLS_AT_ONCE = 1 << 19
_ROWS_TO_TELL = 10_000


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
        self.table = as_vote_table(X) if self.holds_votes else self._as_scores(X)
        if isinstance(self.table, VoteTable):
            self.names = list(X.member_names)
        elif self.holds_votes or self.is_binary:
            self.names = header_of(self.table) or numbered_names(self.table.shape[1])
        else:
            # An array at predict time has the columns of the frame that fit saw.
            header = score_header(X) or panel.header
            width = self.table.shape[1]
            if header and len(header) == width:
                self.layout = find_layout(header, tuple(self.classes.tolist()))
            self.names = numbered_names(width // len(self.classes))
            self.names = self.layout.names if self.layout else self.names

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
        if self.is_binary:
            self._warn_of_other_class(outputs)
        elif not self.holds_votes:
            self._warn_of_shifted_columns(outputs)
        elif is_word(self.combiner.classes, "votes") and not outputs.is_sparse:
            _warn_of_ids(outputs)

    def _as_scores(self, X: Data) -> Data:
        """Give a data frame, or an array with all of a member's columns in a row."""
        n_classes = len(self.classes)
        table = as_table(X)
        shape = table.shape
        if self.is_binary:
            if sparse.issparse(table) or len(shape) != 2 or n_classes != 2:
                raise ValueError(
                    "With estimators='precomputed_binary', there must be two classes, "
                    "and X must be a dense table with one column per member; got the "
                    f"classes {listing(self.classes)} and shape {shape}. Declare a "
                    "class that y lacks with classes=; for more classes, use "
                    "'precomputed'."
                )
            return table
        if shape[2:] == (n_classes,):
            table = table.reshape(shape[0], shape[1] * n_classes)
        width = table.shape[1] if len(table.shape) == 2 else 0
        if sparse.issparse(table) or not width or width % n_classes:
            raise ValueError(
                "With estimators='precomputed', X must be dense scores of shape (rows, "
                f"members, {n_classes}) or (rows, members x {n_classes}), for the "
                f"classes {listing(self.classes)}; got shape {shape}. {self._way_out()}"
                " If X holds labels, use a rule that reads them, such as rules.Auto."
            )
        return table

    def _read_votes(self, names: list[str]) -> Codes:
        """Encode the table as (members, rows), in the order it has in memory."""
        table = self.table
        codec = Codec(self.classes)
        votes = np.empty((len(names), table.shape[0]), codec.dtype)
        is_by_row = isinstance(table, np.ndarray) and not table.flags.f_contiguous
        if is_by_row:
            step = max(1, _CELLS_AT_ONCE // len(names))
            for start in range(0, len(table), step):
                block = table[start : start + step]
                codes = codec.encode(block.ravel()).reshape(block.shape)
                votes[:, start : start + step] = codes.T
        unreadable = []
        for name, column, codes in zip(names, label_columns(table), votes, strict=True):
            refuse_rounded(f"Member {name!r}", column, self.classes)
            if not is_by_row:
                codec.encode(column, codes)
            if np.maximum.reduce(codes) == codec.unknown:
                unreadable.append(MemberVotes(name, column, codes))
        if unreadable:
            settle_unknown(self.combiner, codec, unreadable)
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
        if self.is_binary:
            read = partial(both_classes, is_probability=not reader.has_any_scale)
            by_member = np.stack([*map(read, names, scores.T)])
        else:
            if self.layout:
                scores = scores[:, self.layout.columns]
                if score_header(self.table) is None and not self.layout.is_in_order:
                    warn(
                        "X has no column names, so its columns are taken to be those "
                        f"of fit: {listing(self.header or ())}. transform gives "
                        "another order; to read its output, call set_output(transform="
                        "'pandas'), and fit on that."
                    )
            by_member = scores.reshape(len(scores), len(names), -1).swapaxes(0, 1)
        for name, own in zip(names, by_member, strict=True):
            check_scores(name, own, self.level == "probability")
        return by_member

    def _warn_of_shifted_columns(self, outputs: OutputTable) -> None:
        if not self.layout:
            reader = ScoreReader(outputs.panel, self.level, self.combiner.classes)
            reader.warn_of_unnamed("X", score_header(self.table))
        scores = outputs.by_member
        is_outside = (scores < 0) | (scores > 1)
        if self.level == "score" and (len(self.classes) != 2 or is_outside.any()):
            return
        is_off = np.abs(scores.sum(axis=2) - 1) > SUM_TOLERANCE
        if is_off.any():
            member, row = np.argwhere(is_off)[0]
            warn(
                f"The probabilities of member {outputs.member_names[member]!r} sum to "
                f"{scores[member, row].sum():.3g}, not 1, at position {row}. X is read "
                f"as a column for each of {listing(self.classes)}, member after "
                f"member: give every class its column. {self._way_out()}"
            )

    def _warn_of_other_class(self, outputs: OutputTable) -> None:
        """Warn if some lone columns may hold the first class's probability."""
        first, second = self.classes.tolist()
        header = score_header(self.table) or ()
        named = named_classes(header, (first, second))
        objection = order_objection(self.combiner.classes)
        if named and all(own == {1} for own in named):
            objection = ""
        # A number in a column's name is more often a fold or a seed than a class.
        if isinstance(first, str) and {0} in named:
            objection = f"the column {header[named.index({0})]!r} names {first!r}"
        if objection:
            warn(
                f"Each column of X is read as the probability of {show(second)}, the "
                f"later class in sorted order, but {objection}. If a column holds the "
                f"probability of {show(first)}, give 1 minus it."
            )
        scores = outputs.by_member[:, :, 1]
        is_paired = len(scores) % 2 == 0 and len(outputs) > 2
        if is_paired and np.allclose(scores[::2] + scores[1::2], 1):
            warn(
                "Each two neighbouring columns of X sum to 1, so they may be one "
                "member's two classes. If so, use estimators='precomputed'."
            )

    def _way_out(self) -> str:
        advice = "Declare any class that y lacks with classes=."
        if len(self.classes) == 2:
            return (
                f"{advice} If each column is one member's probability of "
                f"{show(self.classes[1])}, use estimators='precomputed_binary'."
            )
        if -1 in self.classes.tolist():
            return "If -1 in y means 'unlabelled', leave those rows out."
        return advice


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
            return are_probabilities(cells.astype(float)[:, layout.columns])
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
    (cells, labels) = votes_in(votes)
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
    if (is_unknown := codes == codec.unknown).any():
        items = votes.item_ids.repeat(np.diff(cells.starts))
        by_member = positions_by_member(cells.members, len(given))
        unreadable = (
            MemberVotes(name, labels[cells.codes[own]], codes[own], items[own])
            for name, own in zip(given, by_member, strict=True)
            if is_unknown[own].any()
        )
        has_warned = settle_unknown(combiner, codec, unreadable)
        # Members who each cast a single vote lose too few for a warning of their own.
        n_unknown = int(is_unknown.sum())
        n_cast = int(np.sum(codes != codec.missing))
        if not has_warned and is_bulk(n_unknown, n_cast):
            strays = labels[np.unique(cells.codes[is_unknown])]
            warn(
                f"handle_unknown='missing' drops {n_unknown:,} of the {n_cast:,} "
                f"votes, such as {listing(strays, 3)}. The classes are "
                f"{listing(panel.classes)}. Declare or correct those that are answers."
            )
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
