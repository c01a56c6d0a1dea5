"""The one path: X -> outputs -> rule -> support -> decision -> labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from skcombine._checks import check_sample_weight, listing, show, warn
from skcombine._core.asking import (
    Poll,
    asking_once,
    has_opaque_input,
    refuse_reading_silence,
)
from skcombine._core.classes import (
    check_target,
    has_unchecked_minus_one,
)
from skcombine._core.cost_decision import Decision
from skcombine._core.diagnostics import refuse_unvoted_minus_one
from skcombine._core.in_turn import UNSETTLED, ask_in_turn, early_exit
from skcombine._core.members import Members, tags_of
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.stored import StoredOutputs
from skcombine._data.vote_table import is_bulk
from skcombine._data.votes import LIST_THE_CLASSES
from skcombine._decision import Lead, Threshold, c_at_1, class_floors
from skcombine._estimator import refuse_free_form
from skcombine._labels import (
    check_same_kind,
    distinct,
    is_rejected,
    refuse_placeholders,
    refuse_stray_minus_one,
    with_reject_label,
)
from skcombine._sklearn import (
    as_array,
    check_columns,
    check_same_length,
    count_rows,
    final_estimator,
    labelled_part,
    steps_before,
)
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine.exceptions import MemberWarning, QualityWarning
from skcombine.rules._base import (
    Engine,
    Rule,
    abilities_of,
    active_members_of,
    engine_of,
    has_engine,
    learns,
)

_FEWEST_ROWS_TO_WATCH = 200


@dataclass(frozen=True)
class View:
    """One fitted ensemble: its members, its rule and its decision.

    A combiner makes its own view, and a wrapper replaces parts of the one inside it.
    """

    combiner: Any
    panel: Panel
    members: Members  # none if their outputs are stored
    rule: Rule
    decision: Decision
    wrapper: Any = None  # the outermost one
    steps: tuple[Any, ...] = ()  # the transformers that X passes on its way
    min_coverage: float | None = None  # what a wrapper chose the decision for
    plan: Any = None  # a cascade's, whose `schedule` says where to stop
    #: Is told the tallies of `ask_in_turn`.
    watch_members: Callable[[Indices], None] | None = None

    def predict(self, X: Data) -> Array:
        """Give each row its label, asking the members no more than it takes."""
        exits_early = getattr(self.combiner, "early_exit", False) and self.members
        exits_early = exits_early and self.decision.follows_lead
        if self.plan or (exits_early and self.blank_engine().is_bounded):
            X = self.transformed(X)
            outputs = self.poll(X) if self.members else self.read(X)
            codes, table, engine, tallies = self.in_turn(outputs)
            # A batch with no vote at all has a warning of its own.
            if self.watch_members and sum(engine.defaulted) < len(table):
                self.watch_members(tallies)
        else:
            table = self.needed_outputs(X)
            engine = self.engine(table)
            codes = self._decided(engine, table)
        engine.check_outputs(table, bool(self.members))
        if engine.defaulted:
            self._warn_of_defaults(engine, len(table))
        answers = self.named(codes)
        if self.min_coverage is not None and len(answers) >= _FEWEST_ROWS_TO_WATCH:
            self._warn_of_lost_coverage(answers, self.min_coverage)
        return answers

    @property
    def level(self) -> str:
        """The level of the members' outputs, which may be "mixed"."""
        return self.panel.level(self.rule.level)

    @property
    def is_active(self) -> Mask:
        """Which members' outputs can change the support."""
        return active_members_of(self.rule, self.panel)

    @property
    def labels(self) -> Array:
        """The label of each answer's code."""
        if not (self.decision.may_abstain or self.decision.if_silent):
            return self.panel.classes
        return with_reject_label(self.panel.classes, self.combiner.reject_label_)

    def named(self, codes: Codes) -> Array:
        """Give the labels of some answers. Booleans are not widened for nothing."""
        is_wide = self.decision.may_abstain or codes.max() == len(self.panel.classes)
        return (self.labels if is_wide else self.panel.classes)[codes]

    def transformed(self, X: Data) -> Data:
        """Turn X into what the combiner is given."""
        for step in self.steps:
            X = step.transform(X)
        return X

    def outputs(self, X: Data) -> OutputTable:
        """Ask each member once, or read the stored outputs, at the rule's level."""
        return self.read(self.transformed(X))

    def needed_outputs(self, X: Data) -> OutputTable:
        """Do the same, but leave out the live members that are not active."""
        is_active = self.is_active
        if is_active.all() or not self.members:
            return self.outputs(X)
        poll = self.poll(self.transformed(X))
        poll.ask(np.flatnonzero(is_active).tolist())
        poll.ask(self._left_to_refuse_nan(poll.X))
        return self.finish(poll)

    def read(self, X: Data, level: str | None = None) -> OutputTable:
        """Give every member's outputs on transformed rows, by default for the rule."""
        table = self.read_as_given(X, level)
        return table.as_votes() if (level or self.level) == "label" else table

    def read_as_given(self, X: Data, level: str | None = None) -> OutputTable:
        """Do the same, but keep stored scores where only labels are asked for."""
        if self.members:
            poll = self.poll(X, level)
            poll.ask(range(len(self.members)))
            return poll.finish()
        count_rows(X)
        stored = StoredOutputs(self.combiner, X, self.panel, level or self.level)
        table = stored.read(self.panel)
        return self._with_new_members(table) if table.panel.n_new else table

    def poll(self, X: Data, level: str | None = None) -> Poll:
        """Get ready to ask the live members about some transformed rows at a time."""
        combiner = self.combiner
        panel = self.panel
        if level not in (None, self.level):  # one level for all
            panel = panel._replace(levels=None, midpoints=None)
        poll = Poll(combiner, self.members, panel, X, level or self.level)
        if hasattr(combiner, "classes_") and not poll.is_opaque:
            check_columns(combiner, X)
        if combiner.on_error == "missing":  # it can be set after fit
            refuse_reading_silence(self.rule)
        return poll

    def finish(self, poll: Poll, rows: Indices | None = None) -> OutputTable:
        """End a poll, once inactive members have had any say on some or all rows."""
        if abilities_of(self.rule).counts_any_vote:
            rows = np.arange(len(poll)) if rows is None else rows
            silent = rows[~poll.block(rows).has_vote()]
            if len(silent):
                poll.ask(np.flatnonzero(~self.is_active).tolist(), silent)
        return poll.finish()

    def engine(self, table: OutputTable) -> Engine:
        """Get the rule ready to run on such outputs."""
        return engine_of(self.rule, table)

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
            return self._decided(self.engine(table), table)
        return self.in_turn(table)[0]

    def in_turn(
        self, outputs: Poll | OutputTable
    ) -> tuple[Codes, OutputTable, Engine, Indices]:
        """Ask the members one at a time, and let the rule answer the rows left.

        This gives the answers, the outputs, the engine that decided the rows left, and
        the tallies of `ask_in_turn`.
        """
        known = outputs if isinstance(outputs, Poll) else outputs.as_dense()
        engine = self.engine(known.block(slice(None)))
        floors = self.decision.floors
        schedule = early_exit(engine, self.is_active)
        if self.plan:
            schedule = self.plan.schedule(engine, floors)
        if isinstance(outputs, Poll):
            outputs.try_judges(schedule.order, outputs.X)
        answers, tallies = ask_in_turn(known, engine, floors, schedule)
        if isinstance(outputs, Poll):
            table = self.finish(outputs, np.flatnonzero(answers == UNSETTLED))
        else:  # a member that fit has not seen is in no schedule
            table = outputs
            answers[table.sum_cast(1.0 * table.panel.is_new) > 0] = UNSETTLED
        engine = self.engine(table)
        rows = np.flatnonzero(answers == UNSETTLED)
        if len(rows):
            left = replace(table.block(rows), whole_X=table.X, rows_of_X=rows)
            answers[rows] = self._decided(engine, left)
        return answers.astype(engine.codes.dtype), table, engine, tallies

    def blank_engine(self) -> Engine:
        """Give the rule's engine before any member is asked, to see what it can do."""
        shape = len(self.panel.names), 0, len(self.panel.classes)
        no_rows = np.empty(shape[:2] if self.level == "label" else shape)
        return self.engine(OutputTable(no_rows, self.panel))

    def _checked_engine(self, table: OutputTable) -> Engine:
        engine = self.engine(table)
        engine.check_outputs(table, bool(self.members))
        return engine

    def _decided(self, engine: Engine, table: OutputTable) -> Codes:
        return self.decision.answers(engine, table, self.combiner.n_jobs)

    def _left_to_refuse_nan(self, X: Data) -> list[int]:
        """Pick an inactive member to raise on NaN, if only such members refuse it.

        The combiner's tags promise that refusal, and the estimator checks insist on it.
        """
        if not (isinstance(X, np.ndarray) and X.dtype.kind == "f"):
            return []
        tags = () if np.isfinite(X).all() else map(tags_of, self.members.values())
        refusing = [m for m, t in enumerate(tags) if t and not t.input_tags.allow_nan]
        return [] if self.is_active[refusing].any() else refusing[:1]

    def _with_new_members(self, table: OutputTable) -> OutputTable:
        """Warn if the votes of unseen members are lost, or are all that there is."""
        n_fitted = len(self.panel.names)
        new = table.member_names[n_fitted:]
        is_new = table.cells.members >= n_fitted
        n_new = int(is_new.sum())
        is_much = n_new and (is_new.all() or is_bulk(n_new, len(is_new)))
        rule = self.rule
        is_refused = learns(rule) and not has_engine(rule)
        is_unused = learns(rule) and not abilities_of(rule).trusts_new_members
        has_weights = learns(rule) or getattr(rule, "weights", None) is not None
        is_alien = is_bulk(n_new, len(is_new)) and is_new.all()
        if is_refused or (is_much and is_unused):
            warn(
                f"{n_new:,} of the {len(is_new):,} votes are not used, since they are "
                f"from members that fit has not seen: {listing(new)}. "
                "Check the members' names, or fit again. To count a new member as an "
                "average one, use shrink_to='average' or rules.DawidSkene."
            )
        elif is_alien and (has_weights or not self.panel.is_crowd):
            warn(
                f"Every vote is from a member that fit has not seen: {listing(new)}. "
                f"What is known of {listing(self.panel.names)} does not apply to them, "
                "and nor does a certificate. Name the members as in fit, or fit again."
            )
        if is_refused:
            return OutputTable(table.cells.keeping(~is_new), self.panel)
        return table

    def _warn_of_defaults(self, engine: Engine, n_rows: int) -> None:
        """Warn that rows on which no class has support were answered all the same."""
        if (code := self.decision.default_answer(engine)) < engine.n_classes:
            warn(
                f"No member has a usable vote on {sum(engine.defaulted):,} of the "
                f"{n_rows:,} rows: no class has any support there, so each gets the "
                f"default answer {show(self.panel.classes[code])}. To abstain on such "
                "rows, give the combiner any alpha, as in alpha=0.01, and refit a "
                "cascade around it. Under a wrapper that chooses the decision, "
                "estimator_.predict_support is all zero on them. If you expected "
                "votes, check what the members give, and the parse of a Judge.",
                MemberWarning,
            )

    def _warn_of_lost_coverage(self, answers: Array, min_coverage: float) -> None:
        share = is_rejected(answers, self.combiner.reject_label_).mean()
        if share > 2 * (allowed := round(1 - min_coverage, 12)):
            warn(
                f"{share:.1%} of these {len(answers):,} rows get no answer, though "
                f"min_coverage={min_coverage} allows {allowed:.1%}. A member may be "
                "broken, or the rows unlike those of fit. To find out, call "
                "inspection.ensemble_report(model, X, reference=earlier_X). If the "
                "change is here to stay, call refit_rule, or a cascade's fit, on new "
                "labelled rows.",
                QualityWarning,
            )


class EnsembleMixin(ClassifierMixin, ABC):
    """What combiners and their wrappers do through a `View`."""

    @abstractmethod
    def _view(self) -> View:
        """Give the view of the fitted ensemble."""

    def predict(self, X: Data) -> Array:
        """Give each row its class, or `reject_label_` where the estimator abstains.

        With no `alpha`, rows with no vote get the commonest class of training, and a
        warning counts them. If training had no labels, they get the reject label.

        Returns
        -------
        ndarray of shape (n_rows,)
            If it may abstain, the dtype is wide enough for the reject label too.
        """
        return self._view().predict(X)

    def score(
        self: Any, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the accuracy, with some credit for each abstention (c@1).

        A right answer earns 1 and a wrong one 0. An abstention earns the share of all
        rows that were answered rightly, so a search over `alpha` finds one that pays,
        if any does. With every row answered, this is the accuracy.

        Like accuracy, it does not protect a rare class. For that, or if you know what
        an error costs, use `LeastCostClassifierCV` or `metrics.make_reject_scorer`.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.
        y : array-like of shape (n_rows,)
            Their true labels. Rows with None or NaN are left out, and no member is
            asked about them.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        float
            `r * (1 + u)`, where r is the share of all rows that got the right answer,
            and u the share that got none.
        """
        truth, answers, weight = self._answers_to_score(X, y, sample_weight)
        abstains = is_rejected(answers, self.reject_label_)
        return c_at_1((answers == truth) & ~abstains, abstains, weight)

    def _answers_to_score(
        self: Any, X: Data, y: ArrayLike, sample_weight: Any
    ) -> tuple[Array, Array, Floats]:
        """Give the labelled rows' truth, answers and weights, for a scorer too."""
        self._check_fitted()
        truth, is_labelled = check_target(
            self, X, y, True, has_opaque_input(self), self.classes_
        )
        if truth is None:
            raise ValueError("score needs true labels, but y has no label.")
        check_same_kind("y", truth[0], "classes_", self.classes_[0])
        refuse_placeholders("y", distinct(truth), LIST_THE_CLASSES, self.classes_)
        weight = check_sample_weight(
            labelled_part(sample_weight, is_labelled), len(truth)
        )
        answers = self._predict_for(labelled_part(X, is_labelled), truth)
        check_same_length(len(answers), len(truth))
        return truth, answers, weight

    def _predict_for(self: Any, X: Data, truth: Array) -> Array:
        """Predict, and refuse a -1 among the true labels that means "unlabelled"."""
        refuse_stray_minus_one(truth, self.classes_)
        view = self._view()
        if not has_unchecked_minus_one(view.combiner, view.rule, truth):
            return self.predict(X)
        with asking_once(X, len(truth)):
            refuse_unvoted_minus_one(view.outputs(X))
            return self.predict(X)

    def _answered_proba(self: Any, X: Data) -> Floats:
        """Answer as another combiner's member, with NaN on the rows of abstention."""
        view = self._view()
        if getattr(self, "alpha", True) is None and not view.decision.if_silent:
            return self.predict_proba(X)
        methods = self.predict, self.predict_proba, view.combiner.predict_proba
        if all(map(is_built_in, methods)):
            table = view.needed_outputs(X)  # once for both
            proba = view.proba(table)
            abstains = view.answers(table) == len(self.classes_)
        else:  # a user's subclass has the last word
            proba = np.array(self.predict_proba(X), dtype=np.float64)
            abstains = is_rejected(as_array(self.predict(X)), self.reject_label_)
        proba[abstains] = np.nan
        return proba


def is_built_in(method: Any) -> bool:
    """Tell the package's own method from a subclass's, which is never skipped."""
    code = getattr(method, "__globals__", {})
    return str(code.get("__name__")).startswith("skcombine.")


def unwrap(estimator: Any) -> View:
    """View the fitted ensemble in a Pipeline, a search, a wrapper or any nesting."""
    final = final_estimator(estimator)
    if not isinstance(final, EnsembleMixin):
        refuse_free_form(final)
        if hasattr(final, "refit") and not isinstance(final, type):
            check_is_fitted(final)
        raise ValueError(
            "estimator must be one of skcombine's combiners, or a Pipeline, search or "
            f"skcombine wrapper around one; got {show(final)}. Put your models in one, "
            "such as VotingCombiner, and fit it. A search keeps its best combiner only "
            "with refit=True."
        )
    view = final._view()  # noqa: SLF001
    return replace(view, steps=(*steps_before(estimator), *view.steps))


def threshold_at(alpha: Any, classes: Array, rule: Rule) -> Threshold:
    """Give the decision that an alpha stands for under a rule."""
    return Threshold(alpha, lambda: floors_at(alpha, classes, rule))


def floors_at(alpha: Any, classes: Array, rule: Rule) -> Floats | None:
    """Check an alpha, and give the support that each class needs under a rule."""
    can = abilities_of(rule)
    return class_floors(alpha, classes, can.named_alphas, can.alpha_hint)
