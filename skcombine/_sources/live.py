"""Members that are asked about X."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from skcombine._inputs import describe_columns, take_rows
from skcombine._members.asking import (
    Asker,
    Reader,
    ask,
    own_level,
    refuse_hidden_failures,
)
from skcombine._members.estimators import tags_of
from skcombine._outputs.levels import OneHotReader
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._sources.base import Roster, Source, reader_for
from skcombine._types import Array, Data, Mask
from skcombine.rules._base import Rule, abilities_of, contributors

_ROWS_TO_SHOW = 3


class LiveSource(Source):
    """Asks each member no more than it has to, since a call may cost money."""

    def __init__(
        self, combiner: Any, rule: Rule, X: Data, members: dict[str, Any]
    ) -> None:
        super().__init__(combiner, rule, X)
        self.members = members
        self.exits_early = getattr(combiner, "early_exit", False)  # Borda's has none

    def roster(self, classes: Array) -> Roster:
        return Roster(list(self.members), describe_columns(self.X))

    def label_columns(self) -> Iterable[Array]:
        """Give the votes on a few rows only, since they serve only an error message."""
        rows = np.unique(np.linspace(0, self.n_rows - 1, _ROWS_TO_SHOW, dtype=np.intp))
        X = take_rows(self.X, rows)
        return [ask(*named, X, "label").values for named in self.members.items()]

    def read_as_given(self, panel: Panel, level: str) -> OutputTable:
        asker = self.poll(panel, level)
        asker.ask(range(len(self.members)))
        return asker.finish()

    def read_needed(self, panel: Panel) -> OutputTable:
        asker, has_say = self.poll(panel), contributors(self.rule, panel)
        asker.ask(np.flatnonzero(has_say).tolist())
        if not has_say.all():
            asker.ask(self._left_to_refuse_nan(has_say))
            if abilities_of(self.rule).counts_any_vote:
                asker.ask_where_silent(~has_say)
        return asker.finish()

    def poll(self, panel: Panel, level: str | None = None) -> Asker:
        self._check_columns(self.X)
        on_error, n_jobs = self.combiner.on_error, self.combiner.n_jobs
        if on_error == "missing" and abilities_of(self.rule).reads_silence:
            refuse_hidden_failures(on_error, ())  # it can be set after fit
        if level not in (None, panel.level(self.rule.level)):  # one level for all
            panel = panel._replace(levels=None, midpoints=None)
        readers = self._readers(panel, level or self.rule.level)
        return Asker([*self.members.values()], panel, self.X, readers, n_jobs, on_error)

    def _levels(self, panel: Panel) -> tuple[str, ...]:
        return tuple(own_level(m, self.rule.level) for m in self.members.values())

    def _readers(self, panel: Panel, level: str) -> list[Reader]:
        combiner, classes = self.combiner, panel.classes
        if panel.levels is None:
            return [reader_for(combiner, classes, level)] * len(self.members)
        readers = {
            own: reader_for(combiner, classes, own, has_any_scale=own == "score")
            for own in set(panel.levels)
        }
        if len(readers) > 1:
            handle_unknown = combiner.handle_unknown
            readers["label"] = OneHotReader(classes, handle_unknown, combiner.classes)
        return [readers[own] for own in panel.levels]

    def _left_to_refuse_nan(self, has_say: Mask) -> list[int]:
        """Pick a member with no say to raise on NaN, if only such members refuse it.

        The combiner's tags promise that refusal, and the estimator checks insist on it.
        """
        X = self.X
        if not (isinstance(X, np.ndarray) and X.dtype.kind == "f"):
            return []
        tags = () if np.isfinite(X).all() else map(tags_of, self.members.values())
        refusing = [m for m, t in enumerate(tags) if t and not t.input_tags.allow_nan]
        return [] if has_say[refusing].any() else refusing[:1]
