"""What every kind of input offers to a combiner."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from skcombine._inputs import check_columns, count_rows
from skcombine._members.asking import Reader
from skcombine._outputs.panel import Panel
from skcombine._outputs.poll import Poll, Rehearsal
from skcombine._outputs.score_columns import Header
from skcombine._outputs.scores import ScoreReader
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import VoteReader
from skcombine._types import Array, Data
from skcombine.rules._base import Rule, abilities_of


class Roster(NamedTuple):
    """What the first X shows of the members."""

    names: list[str]
    columns: dict[str, Any]  # n_features_in_ and feature_names_in_, where X has them
    header: Header | None = None


class Source(ABC):
    """The members' outputs on one X, read as a combiner's arguments say."""

    exits_early = False

    def __init__(self, combiner: Any, rule: Rule, X: Data) -> None:
        self.combiner, self.rule, self.X = combiner, rule, X
        self.n_rows = count_rows(X)

    @abstractmethod
    def roster(self, classes: Array) -> Roster:
        """Name the members, and describe the columns of X."""

    @abstractmethod
    def label_columns(self) -> Iterable[Array]:
        """Give all the votes as they came, a column at a time."""

    @abstractmethod
    def read_as_given(self, panel: Panel, level: str) -> OutputTable:
        """Give every member's outputs, which may be richer than ``level`` asks."""

    def read(self, panel: Panel, level: str | None = None) -> OutputTable:
        """Give every member's outputs, by default as the rule takes them."""
        table = self.read_as_given(
            panel, level := level or panel.level(self.rule.level)
        )
        return table.as_votes() if level == "label" else table

    def settled(self, panel: Panel) -> Panel:
        """Settle each member's level, if the rule lets them differ."""
        levels = self._levels(panel) if abilities_of(self.rule).mixes_levels else None
        return panel._replace(levels=levels, midpoints=None)

    def read_needed(self, panel: Panel) -> OutputTable:
        """Give the outputs that the support needs."""
        return self.read(panel)

    def poll(self, panel: Panel) -> Poll:
        """Get ready to ask some members about some rows at a time."""
        return Rehearsal(self.read(panel))

    def newcomers(self, panel: Panel) -> list[str]:
        """Name the members that the panel lacks, if X may bring any."""
        return []

    def warn_of_input(self, table: OutputTable) -> None:  # noqa: B027
        """Warn, in fit, if X was probably not read as it was meant."""

    def warn_of_answers(  # noqa: B027
        self, panel: Panel, table: OutputTable, answers: Array
    ) -> None:
        """Warn, in predict, of answers that X does not bear out."""

    @abstractmethod
    def _levels(self, panel: Panel) -> tuple[str, ...]:
        """Find the level of each member's outputs."""

    def _check_columns(self, X: Data) -> None:
        if self.combiner.__sklearn_is_fitted__():
            check_columns(self.combiner, X)


def reader_for(
    combiner: Any,
    classes: Array,
    level: str,
    header: Header | None = None,
    has_any_scale: bool = False,
) -> Reader:
    """Give the reader of one level of output, as a combiner's arguments say."""
    if level == "label":
        return VoteReader(classes, combiner.handle_unknown, combiner.classes)
    return ScoreReader(classes, level, combiner.classes, header, has_any_scale)
