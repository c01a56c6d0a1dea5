"""Reading the members' outputs from an array, a data frame or a `VoteTable`."""

import re
from contextlib import suppress
from itertools import cycle, repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse, stats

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
from skcombine._data.vote_table import (
    ID_COLUMN,
    VoteTable,
    refuse_shifted,
    votes_in,
    without_blank_columns,
)
from skcombine._data.votes import refuse_ids_among_votes, settle_unknown
from skcombine._labels import Codec, id_text, refuse_rounded
from skcombine._sklearn import (
    as_cells,
    as_frame,
    as_label_table,
    as_table,
    check_columns,
    coded_columns,
    columns_of,
    describe_columns,
    header_of,
)
from skcombine._types import Array, Codes, Data, Floats, Indices

_CELLS_AT_ONCE = 1 << 19
_ROWS_TO_TELL = 10_000
_FEW_ROWS = 500
_MANY_ROWS = 20
_LEFT_AT_ZERO = (
    "If no prediction was made on such rows, as on the first ones of a "
    "TimeSeriesSplit, put NaN there, or leave them out of X and y."
)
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
        header = header_of(X)
        if header not in (None, panel.listed_names):
            X = without_blank_columns(X, panel.listed_names)
            header = header_of(X)
        if level == "auto":
            holds_scores = self.is_binary or _holds_scores(X, self.classes)
            level = "score" if holds_scores else "label"
        self.level = level
        self.holds_votes = level == "label" and not self.is_binary
        # An array at predict time has the columns of the frame that fit saw.
        self.header = None if self.holds_votes else score_header(X) or panel.header
        self.layout = None
        if self.holds_votes and isinstance(X, VoteTable):
            self.table: Data = X
            self.names = list(X.member_names)
        elif self.holds_votes or self.is_binary:
            self.table = self._as_scores(X) if self.is_binary else as_label_table(X)
            self.names = header or numbered_names(self.table.shape[1])
        else:
            self.table = self._as_scores(X)
            width = self.table.shape[1]
            if self.header and len(self.header) == width:
                self.layout = find_layout(self.header, tuple(self.classes.tolist()))
            is_flat = len(as_table(X).shape) == 2
            self.may_be_binary = is_flat and len(self.classes) == 2 and not self.layout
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
        # Probabilities with rows left at zero are refused, and not taken for scores.
        filled = scores[scores.any(axis=2)]
        is_probability = are_probabilities(filled[:, int(self.is_binary) :])
        return "probability" if is_probability else "score"

    def read(self, panel: Panel) -> OutputTable:
        """Check the table against the panel's members, and give their outputs."""
        if isinstance(self.table, VoteTable):
            return _read_vote_table(self.combiner, self.table, panel)
        if self.table.shape[0] > 2:  # fewer rows cannot show it
            refuse_shifted(self.table, may_lack_member=True)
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
        reader = ScoreReader(panel, self.level)
        scores = self._read_scores(names, reader)[kept]
        return around_midpoints(OutputTable(scores, panel, precision=reader.precision))

    def check_reading(self, outputs: OutputTable, truth: Indices) -> None:
        """Refuse, in fit, columns that are not what they were taken for.

        ``truth`` has each row's class, or -1.
        """
        refuse_shifted(self.table, may_be_cut=True)
        if self.holds_votes:
            if is_word(self.combiner.classes, "votes"):
                refuse_ids_among_votes(outputs)
            return
        if self.is_binary:
            _check_lone_columns(outputs.member_names, outputs.by_member[:, :, 1], truth)
        else:
            self._check_sums(outputs)
        if not self.layout:
            weight = np.where(truth < 0, 0.0, 1.0)
            right, wrong = outputs.as_votes().right_and_wrong(truth, weight)
            codes = [1] if self.is_binary else range(len(self.classes))
            ScoreReader(outputs.panel, self.level).check_unnamed(
                "X", score_header(self.table), cycle(codes), all(right > wrong)
            )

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
        refuse_rounded(
            map("Member {!r}".format, names), columns_of(table), self.classes
        )
        votes = np.empty((len(names), table.shape[0]), codec.dtype)
        if table.shape[0] <= _FEW_ROWS:  # too few to pay for a call on each column
            table = as_cells(table)
        if isinstance(table, np.ndarray) and table.strides[0] >= table.strides[1]:
            step = max(1, _CELLS_AT_ONCE // len(names))
            for start in range(0, len(table), step):
                block = table[start : start + step]
                codes = codec.encode(block.ravel()).reshape(block.shape)
                votes[:, start : start + step] = codes.T
        else:
            for own, (values, places) in zip(votes, coded_columns(table), strict=True):
                if isinstance(places, slice):
                    own[:] = codec.encode(values)
                else:
                    codec.encode(values).take(places, out=own, mode="wrap")
        if votes.max() == codec.unknown:
            members = zip(names, columns_of(table), votes, repeat(None), strict=False)
            settle_unknown(self.combiner, codec, members)
            votes[votes == codec.unknown] = codec.missing
        return votes

    def _read_scores(self, names: list[str], reader: ScoreReader) -> Floats:
        """Check the table, and give it as (members, rows, classes)."""
        cells = self.table
        if (frame := as_frame(cells)) is not None:
            types = frame.schema.dtypes()
            is_plain = all(kind.is_float() for kind in types)
            cells = frame.to_numpy() if is_plain else np.array([*columns_of(cells)]).T
            if nw.Float32 in types:  # beside other types it is widened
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

    def _check_sums(self, outputs: OutputTable) -> None:
        """Check that probabilities add up to 1, as those of one member must."""
        scores = outputs.by_member
        sums = scores.sum(axis=2)
        is_off = np.abs(sums - 1) > SUM_TOLERANCE
        if is_off.any():
            _refuse_classes_first(scores)
        # Two models' probabilities of one class would pass for one model's of two.
        is_mispaired = self.may_be_binary and is_off.sum() > np.sum(sums >= 0) / 2
        is_mispaired &= not np.any((scores < 0) | (scores > 1))
        if not (is_mispaired or (is_off.any() and self.level == "probability")):
            return
        member, row = np.argwhere(is_off)[0]
        problem = (
            f"The probabilities of member {outputs.member_names[member]!r} sum to "
            f"{sums[member, row]:.3g}, not 1, at position {row}."
        )
        if not sums[is_off].any():
            raise ValueError(f"{problem} {_LEFT_AT_ZERO}")
        problem += f" The classes are {listing(self.classes)}. {_SHAPES}"
        if is_mispaired:
            raise ValueError(
                f"{problem} If X is laid out so, give it three dimensions."
            )
        warn(problem)  # a model for each class against the rest gives such sums


def _holds_scores(X: Data, classes: Array) -> bool:
    """Tell a table of scores by its three dimensions, or by its columns' names."""
    if (frame := as_frame(X)) is None:
        return not isinstance(X, VoteTable) and as_table(X).ndim == 3
    header = score_header(X)
    labels = tuple(classes.tolist())
    if not (header and all(named_classes(header, labels))):
        return False
    cells = as_cells(frame.head(_FEW_ROWS).to_native())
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


def _refuse_classes_first(scores: Floats) -> None:
    """Refuse (members, rows, classes) scores that sum to 1 if read the other way."""
    n_members, n_rows, n_classes = scores.shape
    by_class = scores.swapaxes(0, 1).reshape(n_rows, n_classes, n_members)
    if are_probabilities(by_class.swapaxes(1, 2)):
        raise ValueError(
            "X seems to have its members and its classes the wrong way round, since "
            "only the other way do its probabilities sum to 1. Give an array of shape "
            "(rows, members, classes), as from np.stack(arrays, axis=1), or end each "
            "column's name in its class, as in 'fold_2_class_0'."
        )


def _check_lone_columns(names: list[str], columns: Floats, truth: Indices) -> None:
    """Refuse (members, rows) numbers that are not each a score for the second class."""
    head = columns[:, :_ROWS_TO_TELL]
    is_paired = len(head) % 2 == 0 and head.shape[1] > 2
    if is_paired and np.allclose(head[::2] + head[1::2], 1, atol=0.01):
        raise ValueError(
            "Each two neighbouring columns of X sum to 1, like one member's. Keep only "
            "the second class's columns, or use estimators='precomputed'."
        )
    total = np.nansum(head, axis=0)
    for name, column in zip(names, head, strict=True):
        if _holds_ids(name, column, total - column):
            raise ValueError(
                f"The column {name!r} of X seems to number the rows or folds, with "
                f"{listing(column.astype(int), 3)}, but would be read as a member's "
                "scores. Leave it out. If it does hold scores, add 0.5 to them."
            )
    is_used = (truth >= 0) & np.any(columns >= 0, axis=0)
    if n_rows := _count_left_at_zero(columns[:, is_used], truth[is_used]):
        raise ValueError(
            f"Every column of X is exactly 0 on {n_rows:,} rows, but y has the second "
            f"class there far more often than on the next lowest rows. {_LEFT_AT_ZERO}"
        )


def _holds_ids(name: str, column: Floats, others: Floats) -> bool:
    """Tell ids from scores that are whole numbers, as grades and ranks are."""
    if not (column.max() > 1 and np.all(column == column.round())):
        return False
    n_rows = len(column)
    is_named = bool(ID_COLUMN.fullmatch(name))
    is_distinct = len(np.unique(column)) == n_rows
    # Ranks are distinct too, and a "risk_index" is named like an id.
    is_unclear = is_distinct != is_named and (is_distinct or "index" in name.lower())
    if not (is_unclear and n_rows >= _MANY_ROWS and np.ptp(others) and np.ptp(column)):
        return is_named
    # Unlike scores, ids never fall from row to row, or are unrelated to the others.
    chance = stats.spearmanr(column, others, alternative="greater").pvalue
    is_unrelated = chance > 0.001 and (is_named or n_rows >= 100)
    return bool(is_unrelated or np.diff(column).min() >= 0)


def _count_left_at_zero(columns: Floats, truth: Indices) -> int:
    """Count the rows that are 0 for all members, if the labels plainly belie that."""
    totals = np.nansum(np.abs(columns), axis=0)
    n_zeros = int(np.sum(totals == 0))
    if not 0 < n_zeros < len(totals) or np.any(columns < 0):
        return 0
    zeros, lowest, _ = np.split(truth[np.argsort(totals)], [n_zeros, 2 * n_zeros])
    counts = np.array([np.bincount(rows, minlength=2) for rows in (lowest, zeros)])
    chance = stats.fisher_exact(counts, alternative="greater").pvalue
    return n_zeros if chance < 1e-4 and lowest.mean() < truth.mean() else 0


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
    refuse_rounded(["A member"], [labels], panel.classes)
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


def refuse_list_of_members(X: Data) -> None:
    """Refuse a few long arrays, which are more likely members than rows."""
    if not isinstance(X, list | tuple) or len(X) < 2:
        return
    shape = getattr(X[0], "shape", ())
    if shape and shape[0] > len(X) ** 2 and shape[0] >= _MANY_ROWS:
        raise ValueError(
            f"X is a list of {len(X)} arrays of shape {shape}, and each would be read "
            "as a row. If each holds one member's outputs, pass np.stack(X, axis=1). "
            "If they are rows, pass np.stack(X)."
        )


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
