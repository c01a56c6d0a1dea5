"""One view of any fitted ensemble: its source, its rule and its decision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcombine._decision import Decision, Threshold
from skcombine._engines.engine import Engine
from skcombine._estimator import Ensemble, refuse_free_form
from skcombine._guards.answers import warn_of_default_answers, warn_of_too_few_votes
from skcombine._guards.free_form import refuse_too_many_answers
from skcombine._interop import final_estimator, steps_before
from skcombine._labels import code_type, with_reject_label
from skcombine._lead import Lead
from skcombine._messages import show
from skcombine._outputs.panel import Panel
from skcombine._outputs.poll import Poll, Rehearsal
from skcombine._outputs.table import OutputTable
from skcombine._sources import Source, source_of
from skcombine._stopping.forecast import Plan, schedule_of
from skcombine._stopping.imitation import Stages, follow
from skcombine._stopping.in_turn import UNSETTLED, ask_in_turn, early_exit
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine.rules._base import Rule, abilities_of, contributors, engine_of


@dataclass(frozen=True)
class View:
    """The path X -> source -> outputs -> rule -> support -> decision -> labels.

    A combiner makes its own view, and a wrapper replaces parts of the one inside it.
    """

    combiner: Any
    panel: Panel
    rule: Rule
    decision: Decision
    wrapper: Any = None  # the outermost one
    steps: tuple[Any, ...] = ()  # the transformers that X passes on its way
    plan: Plan | Stages | None = None  # a cascade's
    check_poll: Callable[[Poll], None] | None = None  # whether its promise still holds

    @property
    def members(self) -> dict[str, Any]:
        """The fitted members by name; none if their outputs are stored."""
        return dict(zip(self.panel.names, self.combiner.estimators_, strict=False))

    @property
    def level(self) -> str:
        """The level of the members' outputs, which may be "mixed"."""
        return self.panel.level(self.rule.level)

    @property
    def has_say(self) -> Mask:
        """Which members' outputs can change the support."""
        return contributors(self.rule, self.panel)

    @property
    def labels(self) -> Array:
        """The label of each answer's code."""
        if not self.decision.may_abstain:
            return self.panel.classes
        return with_reject_label(self.panel.classes, self.combiner.reject_label_)

    def transformed(self, X: Data) -> Data:
        """Turn X into what the combiner is given."""
        for step in self.steps:
            X = step.transform(X)
        return X

    def source(self, X: Data) -> Source:
        """Find where the outputs on X come from."""
        return source_of(self.combiner, self.rule, self.members, self.transformed(X))

    def outputs(self, X: Data) -> OutputTable:
        """Ask each member once, or read the stored outputs."""
        return self.source(X).read(self.panel)

    def needed_outputs(self, X: Data) -> OutputTable:
        """Do the same, but leave out the live members that have no say."""
        return self.source(X).read_needed(self.panel)

    def engine(self, table: OutputTable) -> Engine:
        """Get the rule ready to run on such outputs."""
        return engine_of(self.rule, table)

    def check_size(self, table: OutputTable) -> None:
        """Refuse a cell for each row and class, if those are free-form answers."""
        refuse_too_many_answers(self.combiner.classes, len(table), table.n_classes)

    def support(self, table: OutputTable) -> Floats:
        """Give the rule's (rows, classes) support."""
        return self._checked_engine(table).support(table, self.combiner.n_jobs)

    def lead(self, table: OutputTable) -> Lead:
        """Find which class is ahead on each row, and how clearly."""
        return self.engine(table).lead(table, self.combiner.n_jobs)

    def proba(self, table: OutputTable) -> Floats:
        """Give the probabilities that the decision rests on."""
        proba = self._checked_engine(table).probabilities(table, self.combiner.n_jobs)
        return self.decision.recalibrated(proba)

    def answers(self, table: OutputTable) -> Codes:
        """Give what `predict` would, as codes with "no class" for an abstention."""
        if self.plan is None:
            return self._decided(self.engine(table), table, self._codes)
        return self.in_turn(Rehearsal(table))[0]

    def predict(self, X: Data) -> Array:
        """Give each row its label, asking the members no more than it takes."""
        source, decision = self.source(X), self.decision
        exits_early = source.exits_early and decision.follows_lead
        if self.plan or (exits_early and abilities_of(self.rule).settles):
            codes, table, engine = self.in_turn(poll := source.poll(self.panel))
            if self.check_poll and engine.n_defaulted < len(table):  # else said below
                self.check_poll(poll)
            answers, is_whole = self.labels[codes], not self.members
        else:
            engine = self.engine(table := source.read_needed(self.panel))
            answers, is_whole = self._decided(engine, table, self.labels), True
        self._warn_of_defaults(engine, len(table))
        engine.warn_of_changes(table, bool(self.members))
        is_users = isinstance(decision, Threshold) and not decision.is_tuned
        if is_whole and is_users and decision.floors is not None:
            warn_of_too_few_votes(engine, table, decision.floors)
        source.warn_of_answers(self.panel, table, answers)
        return answers

    def in_turn(self, poll: Poll) -> tuple[Codes, OutputTable, Engine]:
        """Ask the members one at a time, and let the rule answer the rows left."""
        answers, has_say = self._early_answers(poll), self.has_say
        if poll.panel.n_new:  # a member that fit has not seen is in no schedule
            answers[has_newcomer(poll.finish())] = UNSETTLED
        (rows,) = np.nonzero(answers == UNSETTLED)
        if abilities_of(self.rule).counts_any_vote and self.members:
            poll.ask_where_silent(~has_say, rows)
        engine = self.engine(table := poll.finish())
        if len(rows):
            left = replace(table.block(rows), whole_X=table.X, rows_of_X=rows)
            answers[rows] = self._decided(engine, left, self._codes)
        return answers.astype(self._codes.dtype), table, engine

    def _checked_engine(self, table: OutputTable) -> Engine:
        self.check_size(table)
        engine = self.engine(table)
        engine.warn_of_changes(table, bool(self.members))
        return engine

    def _early_answers(self, poll: Poll) -> Indices:
        if isinstance(self.plan, Stages):
            return follow(self.plan, poll)
        engine, floors = self.engine(poll.so_far(slice(None))), self.decision.floors
        if self.plan is None:
            return ask_in_turn(poll, engine, floors, early_exit(self.has_say))
        return ask_in_turn(poll, engine, floors, schedule_of(self.plan, engine, floors))

    @property
    def _codes(self) -> Codes:
        n_classes = len(self.panel.classes)
        return np.arange(n_classes + 1, dtype=code_type(n_classes))

    def _decided(self, engine: Engine, table: OutputTable, labels: Array) -> Array:
        return self.decision.answers(engine, table, labels, self.combiner.n_jobs)

    def _warn_of_defaults(self, engine: Engine, n_rows: int) -> None:
        if not engine.n_defaulted:
            return
        remedy = "To abstain on such rows, set any alpha, as in alpha=0.01."
        if self.plan and self.decision.follows_lead:
            remedy = "To abstain on such rows, give the combiner any alpha, and refit."
        elif self.wrapper is not None:
            remedy = "estimator_.predict_support is all zero on them."
        if (code := self.decision.default_answer(engine)) < engine.n_classes:
            label = self.panel.classes[code]
            warn_of_default_answers(engine.n_defaulted, n_rows, label, remedy)


def has_newcomer(table: OutputTable) -> Mask:
    """Mark the rows with a vote from a member that fit has not seen."""
    n_members = len(table.member_names)
    is_new = np.arange(n_members) >= n_members - table.panel.n_new
    return table.sum_cast(is_new.astype(float)) > 0


def unwrap(estimator: Any) -> View:
    """View the fitted ensemble in a Pipeline, a search, a wrapper or any nesting."""
    final = final_estimator(estimator)
    if not isinstance(final, Ensemble):
        refuse_free_form(final)
        is_search = hasattr(final, "refit") and not isinstance(final, type)
        if is_search:
            check_is_fitted(final)
        raise ValueError(
            "estimator must be one of skcombine's combiners, or a Pipeline, search or "
            f"skcombine wrapper around one; got {show(final)}. "
            + (
                "A search keeps its best combiner only with refit=True."
                if is_search
                else "Put your models in one, such as VotingCombiner, and fit it."
            )
        )
    view: View = final._view()  # noqa: SLF001
    if final is estimator:
        return view
    return replace(view, steps=(*steps_before(estimator), *view.steps))
