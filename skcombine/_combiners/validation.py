"""The outputs that a rule learns from, and the warnings about them."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from skcombine._guards.members import warn_of_better_member, warn_of_leaks
from skcombine._guards.misreading import (
    warn_of_lone_labels,
    warn_of_silent_members,
    warn_of_unvoted_classes,
)
from skcombine._members.asking import Asker
from skcombine._members.fitting import Folds
from skcombine._members.splits import Split
from skcombine._outputs.table import OutputTable
from skcombine._types import Codes, Data, Floats, Indices, Mask
from skcombine.rules._base import Rule, abilities_of, engine_of, fit_rule


class Validation(NamedTuple):
    """The members' outputs on rows that they were not fitted on, and the truth."""

    table: OutputTable
    truth: Indices  # -1 where a row has no label
    sample_weight: Floats | None

    @property
    def y(self) -> Indices | None:
        """The truth as a rule takes it."""
        return self.truth if self.truth.max() >= 0 else None

    @property
    def weight(self) -> Floats:
        """How many times each row counts."""
        given = self.sample_weight
        return np.ones(len(self.truth)) if given is None else given

    @property
    def rows(self) -> Indices:
        """The row of X at each place."""
        given = self.table.rows_of_X
        return np.arange(len(self.truth)) if given is None else given

    def take(self, places: Indices, class_counts: Floats) -> Self:
        """Select places that have every member's output, each of another row."""
        table, weight = self.table, self.sample_weight
        part = replace(
            table.block(places),
            panel=table.panel._replace(class_counts=class_counts),
            whole_X=table.whole_X,
            rows_of_X=self.rows[places],
            groups=table.groups,
            covers_y=table.covers_y,
        )
        return type(self)(
            part, self.truth[places], None if weight is None else weight[places]
        )

    def on(self, X: Data) -> Self:
        """Show a rule the same rows as other steps transform them."""
        return self._replace(table=replace(self.table, whole_X=X))

    def table_for(self, rule: Rule) -> OutputTable:
        """Give the outputs at a rule's level."""
        is_on_labels = self.table.panel.level(rule.level) == "label"
        return self.table.as_votes() if is_on_labels else self.table

    def teach(self, rule: Rule) -> None:
        """Fit a rule in place."""
        fit_rule(rule, self.table_for(rule), self.y, self.sample_weight)

    def warn_of_outputs(self, rule: Rule, fitted: Collection[str]) -> None:
        """Warn if the outputs look wrong; ``fitted`` names the members fitted here."""
        table, truth, can = self.table, self.truth, abilities_of(rule)
        if can.learns and not fitted:  # making splits has its own warning
            warn_of_lone_labels(table.classes, truth[truth >= 0])
        warn_of_silent_members(table)
        warn_of_leaks(table, truth, self.weight, {*table.member_names} - {*fitted})
        if not fitted:
            warn_of_unvoted_classes(self.table_for(rule), truth, can.reads_silence)

    def warn_if_behind(self, rule: Rule) -> None:
        """Warn of a fitted rule that loses to a member, if it is cheap to run."""
        can, table, weight = abilities_of(rule), self.table_for(rule), self.weight
        # Labels on only some rows may have been put where the rule does worst.
        if not (can.has_engine and can.advice_if_behind) or self.truth.min() < 0:
            return

        def answer(block: OutputTable) -> Codes:
            return engine_of(rule, block).lead(block).winner

        if table.rows_of_X is not None:
            weight = weight * _is_first(table.rows_of_X)
        warn_of_better_member(table, self.truth, weight, answer, can.advice_if_behind)


def out_of_fold(asker: Asker, splits: list[Split], folds: Folds) -> OutputTable:
    """Put the fitted members' answers on the folds beside those of the trained ones.

    A trained member is judged on every row of X, and on each of them once, even where
    the splits leave rows out or test them twice.
    """
    is_asked = np.array([name not in folds for name in asker.panel.names])
    asker.ask(np.flatnonzero(is_asked).tolist())
    every_row = np.arange(asker.n_rows)
    rows = tested = np.concatenate([every_row[:0], *(test for _, test in splits)])
    if is_asked.any() or not splits:
        rows = np.concatenate([tested, np.setdiff1d(every_row, tested)])
    asker.rearrange(rows)
    ends = np.cumsum([0, *(len(test) for _, test in splits)]).tolist()
    for member in np.flatnonzero(~is_asked).tolist():
        answers = folds[asker.panel.names[member]]
        for given, span in zip(answers, itertools.pairwise(ends), strict=False):
            asker.read(member, given, slice(*span))
    table = replace(asker.finish(), rows_of_X=rows, covers_y=False)
    is_first, is_tested = _is_first(rows), np.arange(len(rows)) < len(tested)
    if is_tested.all() and (is_first.all() or not is_asked.any()):
        return table
    counted = np.where(is_asked[:, None], is_first, is_tested)
    return replace(table, validated=is_asked[:, None] | is_tested, counted=counted)


def _is_first(rows: Indices) -> Mask:
    """Mark one place of each row, since splits may test a row several times."""
    places = np.arange(len(rows))
    first = np.full(rows.max(initial=0) + 1, len(rows))
    np.minimum.at(first, rows, places)
    return first[rows] == places
