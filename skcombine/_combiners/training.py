"""How a combiner learns: in one `fit`, anew from other rows, or a batch at a time."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from skcombine._arguments import (
    check_flag,
    check_n_jobs,
    check_option,
    check_sample_weight,
    is_word,
)
from skcombine._combiners.classes import (
    check_target,
    encode_target,
    refuse_new_classes,
    settle_classes,
    with_declared,
)
from skcombine._combiners.mixins import ADDED_ARGUMENTS
from skcombine._combiners.validation import Validation, out_of_fold
from skcombine._decision import floors_at
from skcombine._guards.free_form import USE_FREE_FORM, refuse_too_many_answers
from skcombine._guards.misreading import (
    warn_of_inverted_scores,
    warn_of_light_weights,
    warn_of_lookalikes,
)
from skcombine._inputs import check_columns, count_rows
from skcombine._labels import check_labels, choose_reject_label
from skcombine._members.ask_once import asking_once
from skcombine._members.asking import check_method, refuse_hidden_failures
from skcombine._members.cache import check_memory
from skcombine._members.estimators import (
    check_estimators,
    draw_seed,
    dropped_names,
    holds_trained,
    is_precomputed,
    is_trained,
    named_copy,
    named_pairs,
    needs_fitting,
    seeded,
)
from skcombine._members.fitting import Folds, MemberFit, fit_members, updated_member
from skcombine._members.judge import check_cache_keys
from skcombine._members.routing import Routed, route
from skcombine._members.splits import Split, check_cv, make_splits
from skcombine._messages import add_note
from skcombine._outputs.levels import around_midpoints, find_midpoints
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._sources import Source, source_of
from skcombine._sources.live import LiveSource
from skcombine._sources.vote_table import columns_named
from skcombine._types import Array, Data, Floats, Indices
from skcombine._vote_table.table import refuse_long_frame, warn_of_unaligned
from skcombine.rules._base import Rule, abilities_of, check_rule, updated
from skcombine.rules._weighted_vote import WeightedVote


class Fitted(NamedTuple):
    """All that a combiner learns."""

    panel: Panel
    members: dict[str, Any]  # none if their outputs are stored
    rule: Rule
    reject_label: Any
    columns: dict[str, Any]  # n_features_in_ and feature_names_in_, if they are new


class Training:
    """One call that learns from X. It reads the combiner, and never writes to it."""

    source: Source
    panel: Panel
    validation: Validation | None = None  # what `fit` or `refit_rule` has read

    def __init__(self, combiner: Any, rule: Rule, X: Data) -> None:
        self.combiner, self.rule, self.X = combiner, rule, X
        self.n_rows, self.learns = count_rows(X), abilities_of(rule).learns

    def fit(self, y: Any, params: dict[str, Any]) -> Fitted:
        """Check everything, fit the members, then let the rule learn from them."""
        self.prepare(y, params)
        splits: list[Split] = []
        if self.learns and needs_fitting(self.members):
            cv, splitter = self.combiner.cv, self.routed.splitter
            splits = make_splits(cv, self.X, self.labels, splitter, self.seed)
        fitted, folds = self.fit_members(splits)
        self._settle_levels(fitted)
        self._fit_rule(splits, folds, self.routed.splitter.get("groups"))
        return self._record()

    def fit_members(
        self, splits: list[Split], where: str = " on all rows"
    ) -> tuple[dict[str, Any], Folds]:
        """Give the members fitted on all of X, and their answers on the splits."""
        combiner, fits = self.combiner, [t._replace(where=where) for t in self.tasks()]
        asks_trained = holds_trained([task.member for task in fits])
        options = combiner.n_jobs, check_memory(combiner.memory), combiner.verbose
        with asking_once(self.X) if asks_trained else nullcontext():
            return fit_members(fits, splits, self.X, self.labels, *options)

    def learn(self, validation: Validation) -> Fitted:
        """Let the rule learn from validation outputs, if it learns at all."""
        if self.learns:
            validation.teach(self.rule)
            validation.warn_if_behind(self.rule)
        return self._record()

    def prepare(self, y: Any, params: dict[str, Any]) -> Self:
        """Check all that can be checked before a member is fitted."""
        self._start(y, self.combiner.classes)
        self.routed = route(self.combiner, self.members, params, self.n_rows)
        self._count_classes(self.routed.weight)
        self.seed = self._check_arguments()
        return self

    def tasks(self, with_trained: bool = False) -> list[MemberFit]:
        """Describe the fit of each member that needs one, or of every member."""
        members = (self.members if with_trained else {}) | self._copies(self.seed)
        options = self.rule.level, self.combiner.on_error
        return [
            MemberFit(name, member, self.routed.members[name], *options)
            for name, member in members.items()
        ]

    def levels(self) -> tuple[str, ...]:
        """Give each member's level as far as it is known, if the rule mixes them."""
        return self.source.settled(self.panel).levels or ()

    def validate(
        self, fitted: dict[str, Any], splits: list[Split], folds: Folds
    ) -> Validation:
        """Give the outputs that a rule would learn from, after fits made elsewhere."""
        self._settle_levels(fitted)
        validation = self._validation(splits, folds, self.routed.splitter.get("groups"))
        self._warn_of(validation, [n for n in fitted if not is_trained(fitted[n])])
        return validation

    def class_counts_on(self, rows: Indices) -> Floats:
        """Weigh each class among some rows."""
        weight = None if self.sample_weight is None else self.sample_weight[rows]
        counts = np.bincount(self.truth[rows], weight, len(self.panel.classes))
        return counts.astype(float) if counts.any() else np.ones(len(counts))

    def refit_rule(self, before: Fitted, y: Any, sample_weight: Any) -> Fitted:
        """Learn the rule from the outputs of the members as they are."""
        self._resume(_without_dropped(before, self.combiner), y, fits_members=False)
        self.routed = Routed(sample_weight, {}, {})
        self._count_classes(sample_weight)
        self.panel = self.source.settled(self.panel)
        levels = (
            self.panel.level(self.rule.level),
            before.panel.level(before.rule.level),
        )
        if (
            is_word(self.combiner.estimators, "precomputed")
            and levels.count("label") == 1
        ):
            raise ValueError(
                f"{type(self.rule).__name__} reads another kind of stored output than "
                "the rule that this combiner was fitted with. Call fit."
            )
        for name, member in self.members.items():
            check_method(name, member, self.rule.level)
        self._check_arguments()
        self._fit_rule([], {})
        return self._record()

    def first_batch(self, y: Any, classes: Any, sample_weight: Any) -> Fitted:
        """Start to learn from batches. A new member has no vote on the first."""
        declared = self.combiner.classes
        if classes is not None:
            also = None if is_word(declared, "votes") else declared
            declared = with_declared(check_labels(classes, "classes"), also)
        self._start(y, declared)
        self._count_classes(sample_weight)
        self.members |= (new := self._copies(self._check_arguments()))
        if self.learns or not self.members:
            validation = self._validation([], {name: [] for name in new})
            if not new:  # or else some members have yet to learn anything
                self._warn_of(validation, ())
            self._update_rule(validation)
        return self._with_members_updated(self.panel.classes)

    def next_batch(
        self, before: Fitted, y: Any, classes: Any, sample_weight: Any
    ) -> Fitted:
        """Count the members' votes on a batch, and only then let them learn from it."""
        fits_members = needs_fitting(before.members)
        self._resume(before, y, fits_members, classes)
        self._count_classes(sample_weight, earlier=before.panel.class_counts)
        check_rule(self.rule, self.panel)
        if self.learns or not self.members:
            self._update_rule(self._validation([], {}))
        else:  # nothing is asked, but X is still checked
            check_columns(self.combiner, self.X)
        return self._with_members_updated(None)

    def _settle_levels(self, fitted: dict[str, Any]) -> None:
        self.members |= fitted
        if fitted:
            self.source = source_of(self.combiner, self.rule, self.members, self.X)
        self.panel = self.source.settled(self.panel)

    def _record(self) -> Fitted:
        return Fitted(
            self.panel, self.members, self.rule, self.reject_label, self.columns
        )

    def _start(self, y: Any, declared: Any) -> None:
        """Settle the members, the classes and the columns, as the first call must."""
        combiner, self.members = self.combiner, self._checked_members()
        self.source = source_of(combiner, self.rule, self.members, self.X)
        self._check_target(y, needs_fitting(self.members))
        classes = settle_classes(self.source, self.members, self.labels, declared)
        warn_of_lookalikes(classes)
        self.reject_label = choose_reject_label(combiner.reject_label, classes)
        self.truth = encode_target(self.labels, self.is_labelled, classes)
        names, self.columns, header = self.source.roster(classes)
        listed = [name for name, _ in named_pairs(combiner.estimators)] or [*names]
        self.panel = Panel(classes, names, listed, np.empty(0), header=header)

    def _resume(
        self, before: Fitted, y: Any, fits_members: bool, declared: Any = None
    ) -> None:
        """Go on from an earlier call, with any new members of a VoteTable."""
        panel, self.members, _, self.reject_label, self.columns = before
        self.source = source_of(self.combiner, self.rule, self.members, self.X)
        self._check_target(y, fits_members)
        refuse_new_classes(self.labels, declared, panel.classes)
        self.truth = encode_target(self.labels, self.is_labelled, panel.classes)
        is_open = getattr(self.rule, "weights", None) is None  # a list fixes them
        if is_open and (new := self.source.newcomers(panel)):
            listed = [*panel.listed_names, *new]
            panel = panel.joined_by(new)._replace(listed_names=listed)
            self.columns = columns_named(listed)
        self.panel = panel

    def _checked_members(self) -> dict[str, Any]:
        estimators = self.combiner.estimators
        if is_precomputed(estimators):
            refuse_long_frame(self.X)
            return {}
        arguments = self.combiner.get_params(deep=False)
        members = check_estimators(
            estimators, [name for name in arguments if name not in ADDED_ARGUMENTS]
        )
        for name, member in members.items():
            check_method(name, member, self.rule.level)
        check_cache_keys(members)
        return members

    def _copies(self, seed: int | None) -> dict[str, Any]:
        """Give a seeded copy of each member that has to be fitted."""
        return {
            name: seeded(name, named_copy(name, member), seed)
            for name, member in self.members.items()
            if not is_trained(member)
        }

    def _check_target(self, y: Any, fits_members: bool) -> None:
        if y is None and (fits_members or (self.learns and self.rule.requires_y)):
            raise ValueError(
                f"{type(self.combiner).__name__} requires y to be passed, but the "
                "target y is None. Only a rule that needs no labels, such as the plain "
                "vote or rules.DawidSkene, over trained or precomputed members can do "
                "without it."
            )
        warn_of_unaligned(self.X, y)
        allow_gaps = not (fits_members or self.rule.requires_y)
        self.labels: Any
        self.labels, self.is_labelled = check_target(y, self.n_rows, allow_gaps)

    def _count_classes(self, sample_weight: Any, earlier: Floats | float = 0.0) -> None:
        weight = check_sample_weight(sample_weight, self.n_rows)
        self.sample_weight = None if sample_weight is None else weight
        n_classes = len(self.panel.classes)
        counts: Array = np.bincount(self.truth + 1, weight, n_classes + 1)[1:] + earlier
        counts = counts if counts.any() else np.ones(n_classes)
        self.panel = self.panel._replace(class_counts=counts)

    def _check_arguments(self) -> int | None:
        """Refuse bad arguments, take a copy of the rule, and give this call's seed."""
        combiner, rule = self.combiner, self.rule
        check_n_jobs(combiner.n_jobs)
        check_option("on_error", combiner.on_error, ["raise", "missing"])
        # The presets for scores lack these two, or one of them.
        check_flag("early_exit", getattr(combiner, "early_exit", False))
        handle_unknown = getattr(combiner, "handle_unknown", "error")
        check_option("handle_unknown", handle_unknown, ["error", "missing"])
        if self.learns:
            check_cv(combiner.cv)
        floors_at(combiner.alpha, self.panel.classes, rule)
        self._check_rule()
        if abilities_of(rule).reads_silence:
            refuse_hidden_failures(combiner.on_error, self.members.values())
        seed = draw_seed(combiner.random_state)
        with add_note(
            f"The rule {type(rule).__name__} cannot be cloned. Its constructor must "
            "store each argument as it is, under the argument's own name."
        ):
            self.rule = seeded("rule", clone(rule), seed)
        return seed

    def _fit_rule(self, splits: list[Split], folds: Folds, groups: Any = None) -> None:
        """Let the rule learn from validation outputs, and warn if they look wrong."""
        if self.members and not self.learns:
            return  # a trained member may cost money to ask
        self.validation = self._validation(splits, folds, groups)
        self._warn_of(self.validation, folds)
        self.learn(self.validation)

    def _check_rule(self) -> None:
        declared, n_classes = self.combiner.classes, len(self.panel.classes)
        if self.learns and not isinstance(self.rule, WeightedVote):  # it fits on votes
            refuse_too_many_answers(declared, self.n_rows, n_classes)
        with add_note(USE_FREE_FORM) if is_word(declared, "votes") else nullcontext():
            check_rule(self.rule, self.panel)

    def _update_rule(self, batch: Validation) -> None:
        if self.learns:
            table = batch.table_for(self.rule)
            self.rule = updated(self.rule, table, batch.y, batch.sample_weight)

    def _validation(
        self, splits: list[Split], folds: Folds, groups: Any = None
    ) -> Validation:
        if folds:
            live = LiveSource(self.combiner, self.rule, self.X, self.members)
            table = out_of_fold(live.poll(self.panel), splits, folds)
        else:
            level = self.panel.level(self.rule.level)
            table = self.source.read_as_given(self.panel, level)
        if self.panel.levels:
            table = self._with_midpoints(table)
        rows = slice(None) if table.rows_of_X is None else table.rows_of_X
        weight = None if self.sample_weight is None else self.sample_weight[rows]
        return Validation(replace(table, groups=groups), self.truth[rows], weight)

    def _with_midpoints(self, table: OutputTable) -> OutputTable:
        members = map(self.members.get, self.panel.names)
        is_free = np.array([not hasattr(m, "decision_function") for m in members])
        truth = self.truth if table.rows_of_X is None else self.truth[table.rows_of_X]
        self.panel = self.panel._replace(
            midpoints=find_midpoints(table, truth, is_free)
        )
        return around_midpoints(replace(table, panel=self.panel))

    def _warn_of(self, validation: Validation, fitted: Collection[str]) -> None:
        self.source.warn_of_input(validation.table)
        if self.learns and self.sample_weight is not None:
            warn_of_light_weights(self.sample_weight, len(self.panel.classes))
        table, truth, _ = validation
        # A member that is fitted here names its columns, so they cannot be misread.
        is_live = bool(self.members) and not (fitted or table.holds_votes)
        if table.n_classes == 2 and (
            is_live or is_word(self.combiner.estimators, "precomputed_binary")
        ):
            warn_of_inverted_scores(table, truth, validation.weight, is_live)
        validation.warn_of_outputs(self.rule, fitted)

    def _with_members_updated(self, classes: Array | None) -> Fitted:
        batch = self.X, self.labels, self.sample_weight
        self.members = {
            name: updated_member(name, member, *batch, classes)
            for name, member in self.members.items()
        }
        return self._record()


def _without_dropped(fitted: Fitted, combiner: Any) -> Fitted:
    """Leave out the fitted members that have been set to "drop" since."""
    dropped = dropped_names(combiner.estimators)
    if dropped.isdisjoint(fitted.members):
        return fitted
    check_estimators(combiner.estimators, ())  # refuses dropping them all
    members = {name: m for name, m in fitted.members.items() if name not in dropped}
    panel = fitted.panel._replace(names=list(members), levels=None, midpoints=None)
    return fitted._replace(panel=panel, members=members)
