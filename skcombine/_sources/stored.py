"""Outputs that are stored in a table with a column, or several, for each member."""

from collections.abc import Iterable

import numpy as np

from skcombine._arguments import is_word
from skcombine._inputs import describe_columns
from skcombine._members.asking import Reader
from skcombine._messages import listing, show, warn
from skcombine._outputs.panel import Panel, numbered_names
from skcombine._outputs.score_columns import Header, score_header
from skcombine._outputs.scores import BinaryReader
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import LiteralVoteReader, as_vote_table, columns_of
from skcombine._sources.base import Roster, Source, reader_for
from skcombine._types import Array, Mask
from skcombine._vote_table.table import refuse_long_frame


class TableSource(Source):
    """Reads labels or scores from an array or a data frame."""

    def roster(self, classes: Array) -> Roster:
        header = score_header(self.X)
        reader = self._reader(classes, self.rule.level, header)
        self.X = reader.as_table(self.X)  # a list is converted only once
        return Roster(reader.members_in(self.X), describe_columns(self.X), header)

    def label_columns(self) -> Iterable[Array]:
        return columns_of(as_vote_table(self.X))

    def read_as_given(self, panel: Panel, level: str) -> OutputTable:
        return self._read_with(self._reader(panel.classes, level, panel.header), panel)

    def warn_of_input(self, table: OutputTable) -> None:
        reader = self._reader(table.classes, self.rule.level, table.panel.header)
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

    def _reader(self, classes: Array, level: str, header: Header | None) -> Reader:
        if is_word(self.combiner.estimators, "precomputed_binary"):
            return BinaryReader(classes, level, self.combiner.classes, header)
        return reader_for(self.combiner, classes, level, header)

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


def _is_voted(answers: Array, votes: OutputTable) -> Mask:
    rows, _, codes = votes.triples()
    is_answer = votes.classes[codes] == answers[rows]
    return np.bincount(rows[is_answer], minlength=len(answers)) > 0
