"""Outputs that are stored in a table with a column, or several, for each member."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy import sparse

from skcombine._arguments import is_word
from skcombine._data.vote_table import refuse_long_frame
from skcombine._inputs import as_frame, describe_columns
from skcombine._labels import Codec, as_array
from skcombine._members.asking import Reader
from skcombine._messages import listing, show, warn
from skcombine._outputs.levels import around_midpoints
from skcombine._outputs.panel import Panel, numbered_names
from skcombine._outputs.score_columns import (
    Header,
    find_layout,
    named_classes,
    score_header,
)
from skcombine._outputs.scores import BinaryReader, are_probabilities
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import LiteralVoteReader, as_vote_table, columns_of
from skcombine._sources.base import Roster, Source, reader_for
from skcombine._types import Array, Data, Mask

_ROWS_TO_TELL = 10_000


class TableSource(Source):
    """Reads labels or scores from an array or a data frame."""

    holds_scores: bool | None = None  # found once, before X is flattened

    def roster(self, classes: Array) -> Roster:
        header = score_header(self.X)
        reader = self._reader(classes, self._kind(classes), header)
        self.X = reader.as_table(self.X)  # a list is converted only once
        return Roster(reader.members_in(self.X), describe_columns(self.X), header)

    def label_columns(self) -> Iterable[Array]:
        return columns_of(as_vote_table(self.X))

    def read_as_given(self, panel: Panel, level: str) -> OutputTable:
        return around_midpoints(self._read_with(self._reader_of(panel, level), panel))

    def warn_of_input(self, table: OutputTable) -> None:
        reader = self._reader_of(table.panel, table.panel.level(self.rule.level))
        reader.warn_of_table(self.X, table)

    def warn_of_answers(self, panel: Panel, table: OutputTable, answers: Array) -> None:
        if not is_word(self.combiner.classes, "votes"):
            return
        spelled = self._read_with(LiteralVoteReader(panel.classes), panel)
        (rows,) = np.nonzero(_is_voted(answers, table) & ~_is_voted(answers, spelled))
        if len(rows):
            warn(
                f"{len(rows):,} of the {len(answers):,} rows get an answer in a "
                f"spelling that none of their votes has, such as "
                f"{show(answers[rows[0]])} at position {rows[0]}. classes='votes' "
                "merges spellings across all rows, as in 'mW' and 'MW', or '1' and "
                "'True'. Use FreeFormCombiner, which answers each row from its own "
                "votes, or list the classes with classes=[...]."
            )

    def _kind(self, classes: Array) -> str:
        """Give the level to read X at, before telling probabilities from scores."""
        if self.rule.level != "auto":
            return self.rule.level
        if self.holds_scores is None:
            is_binary = is_word(self.combiner.estimators, "precomputed_binary")
            self.holds_scores = is_binary or _holds_scores(self.X, classes)
        return "score" if self.holds_scores else "label"

    def _levels(self, panel: Panel) -> tuple[str, ...]:
        level = self._kind(panel.classes)
        if level == "score" and self.rule.level == "auto":
            reader = self._reader(panel.classes, level, panel.header, True)
            scores = self._read_with(reader, panel).by_member
            is_binary = isinstance(reader, BinaryReader)
            if are_probabilities(scores[:, :, 1:] if is_binary else scores):
                level = "probability"
        return (level,) * len(panel.names)

    def _reader_of(self, panel: Panel, level: str) -> Reader:
        has_any_scale = panel.levels is not None and level == "score"
        return self._reader(panel.classes, level, panel.header, has_any_scale)

    def _reader(
        self, classes: Array, level: str, header: Header | None, any_scale: bool = False
    ) -> Reader:
        if is_word(self.combiner.estimators, "precomputed_binary"):
            declared = self.combiner.classes
            return BinaryReader(classes, level, declared, header, any_scale)
        return reader_for(self.combiner, classes, level, header, any_scale)

    def _read_with(self, reader: Reader, panel: Panel) -> OutputTable:
        table = reader.as_table(self.X)
        names, found = panel.names, reader.members_in(table)
        if set(found).isdisjoint(names):
            refuse_long_frame(self.X)
        if len(found) != len(names) or not panel.n_pruned:  # the columns of fit
            self._check_columns(table)
            names = panel.listed_names
        # scikit-learn checks only headers of text, and raters are often numbered.
        if found != names and numbered_names(len(names)) not in (found, names):
            raise ValueError(
                f"X has the members {listing(found)}, but fit saw {listing(names)}. "
                "Give the same columns, in the same order."
            )
        by_member = reader.read_table(names, table)
        if len(names) > len(panel.names):
            by_member = by_member[np.isin(names, panel.names)]
        return OutputTable(by_member, panel, precision=reader.precision)


def _holds_scores(X: Data, classes: Array) -> bool:
    """Tell a table of scores by its three dimensions, or by its columns' names."""
    if (frame := as_frame(X)) is None:
        return not sparse.issparse(X) and as_array(X).ndim == 3
    header, labels = score_header(X), tuple(classes.tolist())
    if not (header and all(named_classes(header, labels))):
        return False
    cells, codec = frame.head(_ROWS_TO_TELL).to_numpy(), Codec(classes)
    codes = codec.encode(cells.ravel())
    if np.sum(codes < codec.missing) <= np.sum(codes == codec.unknown):
        return find_layout(header, labels) is not None
    # Columns of labels name classes by chance, as "judge_0" and "judge_1" do. But a
    # tree's probabilities are mostly the labels 0 and 1 too.
    with suppress(TypeError, ValueError):
        if layout := find_layout(header, labels):
            return are_probabilities(cells.astype(float)[:, layout.columns])
    return False


def _is_voted(answers: Array, votes: OutputTable) -> Mask:
    rows, _, codes = votes.triples()
    is_answer = votes.classes[codes] == answers[rows]
    return np.bincount(rows[is_answer], minlength=len(answers)) > 0
