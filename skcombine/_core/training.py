"""How a combiner learns: in one `fit`, anew from other rows, or a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from skcombine._checks import (
    add_note,
    as_counts,
    check_flag,
    check_n_jobs,
    check_option,
    check_sample_weight,
    is_word,
    show,
)
from skcombine._core.asking import (
    Poll,
    asking_once,
    check_cache_keys,
    choose_method,
    fallible_members,
    has_opaque_input,
    may_gain_method,
    own_level,
    refuse_reading_silence,
)
from skcombine._core.classes import (
    check_target,
    declared_classes,
    has_unchecked_minus_one,
    may_be_unlabelled,
    refuse_new_classes,
    settle_classes,
    with_declared,
)
from skcombine._core.diagnostics import (
    refuse_reordered_columns,
    refuse_sorted_batch,
    refuse_unvoted_minus_one,
    warn_of_better_member,
    warn_of_leaks,
    warn_of_lone_labels,
    warn_of_silent_members,
    warn_of_unvoted_classes,
    warn_of_vanished_classes,
)
from skcombine._core.fitting import (
    FitData,
    OutOfFold,
    fit_members,
    updated_member,
)
from skcombine._core.label_encoded import LabelEncodedClassifier
from skcombine._core.members import (
    Members,
    Params,
    active_members,
    answers_from_trained,
    check_estimators,
    draw_seed,
    is_precomputed,
    is_trained,
    named_copy,
    named_pairs,
    needs_fitting,
    seeded,
)
from skcombine._core.routing import Routed, batch_weight, route
from skcombine._core.splits import Split, check_cv, make_splits, tested_rows
from skcombine._core.view import View, floors_at, threshold_at
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.sampling import with_clear_rows
from skcombine._data.scores import around_midpoints, find_midpoints
from skcombine._data.stored import (
    StoredOutputs,
    columns_named,
    new_members,
    refuse_list_of_members,
    refuse_long_frame,
)
from skcombine._data.vote_table import VoteTable
from skcombine._labels import (
    Codec,
    check_labels,
    choose_reject_label,
    order_objection,
    warn_of_lookalikes,
)
from skcombine._sklearn import (
    as_array,
    check_columns,
    check_same_length,
    count_rows,
    cut_params,
    describe_columns,
    hides_its_rows,
    take_rows,
)
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine.rules._base import (
    Rule,
    SupportEngine,
    abilities_of,
    check_rule,
    engine_of,
    learns,
    updater_of,
    weight_argument,
)
from skcombine.rules._outputs import as_outputs


class Validation(NamedTuple):
    """The members' outputs on rows that they were not fitted on, and the truth."""

    table: OutputTable
    truth: Indices  # -1 where a row has no label
    sample_weight: Floats | None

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
        table = self.table
        weight = self.sample_weight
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

    def labelled_for(self, rule: Rule) -> Self:
        """Leave out the rows that have no label, if a rule needs one on every row."""
        if self.truth.min() >= 0 or not rule.requires_y:
            return self
        filled = self
        if strength := abilities_of(rule).clear_rows:
            votes = self.table.as_votes()
            truth, weight = with_clear_rows(votes, self.truth, self.weight, strength)
            if np.any(truth != self.truth):
                filled = self._replace(truth=truth, sample_weight=weight)
        places = np.flatnonzero(filled.truth >= 0)
        return filled.take(places, self.table.panel.class_counts)

    def table_for(self, rule: Rule) -> OutputTable:
        """Give the outputs at a rule's level."""
        is_on_labels = self.table.panel.level(rule.level) == "label"
        return self.table.as_votes() if is_on_labels else self.table

    def teach(self, rule: Any, method: Callable[..., Any] | None = None) -> Any:
        """Call a method that learns, by default the one that fits the rule in place."""
        if method is None:
            method = rule.partial_fit if type(rule).fit is Rule.fit else rule.fit
        taught = self.labelled_for(rule)
        y = taught.truth if taught.truth.max() >= 0 else None
        outputs = as_outputs(taught.table_for(rule))
        return method(outputs, y, **weight_argument(taught.sample_weight))

    def warn_if_behind(self, rule: Rule) -> None:
        """Warn of a fitted rule that loses to a member, if it is cheap to run."""
        advice = abilities_of(rule).advice_if_behind
        table = self.table_for(rule)
        engine = engine_of(rule, table)
        # Labels on only some rows may have been put where the rule does worst.
        if isinstance(engine, SupportEngine) or not advice or self.truth.min() < 0:
            return
        weight = self.weight * _is_first(self.rows)
        warn_of_better_member(engine, table, self.truth, weight, advice)


def lay_out_folds(
    poll: Poll, splits: list[Split], folds: OutOfFold, level: str
) -> OutputTable:
    """Put the members' predictions on the folds beside those of the other members.

    Those others are trained. Each is judged on every row of X, and on each of them
    once, even where the splits leave rows out or test them twice.
    """
    names = poll.panel.names
    is_asked = ~np.isin(names, [*folds])
    poll.ask(np.flatnonzero(is_asked).tolist())
    rows = tested = tested_rows(splits)
    if is_asked.any() or not splits:
        rows = np.concatenate([tested, np.setdiff1d(np.arange(len(poll)), tested)])
    poll.rearrange(rows)
    for name, own in folds.items():
        start = 0
        for fold, (_, test) in zip(own, splits, strict=True):
            given: Any = fold[level]
            if isinstance(given, ValueError):
                raise given
            poll.write(names.index(name), given, slice(start, start + len(test)))
            start += len(test)
    table = replace(poll.finish(), rows_of_X=rows, covers_y=False)
    is_first = _is_first(rows)
    is_tested = np.arange(len(rows)) < len(tested)
    if is_tested.all() and (is_first.all() or not is_asked.any()):
        return table
    counted = np.where(is_asked[:, None], is_first, is_tested)
    return replace(table, validated=is_asked[:, None] | is_tested, counted=counted)


def _is_first(rows: Indices) -> Mask:
    """Mark one place of each row, since splits may test a row several times."""
    return np.bincount(np.unique(rows, return_index=True)[1], minlength=len(rows)) > 0


class Fitted(NamedTuple):
    """All that a combiner learns."""

    panel: Panel
    members: Members  # none if their outputs are stored
    rule: Rule
    reject_label: Any
    columns: dict[str, Any]  # what is known of X, such as n_features_in_, if it is new


class Training:
    """One call that learns from X. It reads the combiner, and never writes to it."""

    panel: Panel
    members: Members
    labels: Any  # the true labels that there are, or None

    def __init__(self, combiner: Any, rule: Rule, X: Data) -> None:
        self.combiner = combiner
        self.rule = rule
        self.X = X
        self.learns = learns(rule)
        # Asking live members for a rule that learns nothing would only cost money.
        self.reads_outputs = self.learns or is_precomputed(combiner.estimators)
        self.is_opaque = False  # whether only the members can count the rows of X
        self.doubts_minus_one = False  # whether it takes a vote to make it a class
        self.routed = Routed(None, {}, {})
        self.splits: list[Split] = []  # that `fit` validated the members on
        self.predictions: OutOfFold = {}

    def fit(self, y: Any, params: Params, may_stop: bool = True) -> Fitted:
        """Check everything, fit the members, then let the rule learn from them."""
        self.prepare(y, params)
        if self.learns and needs_fitting(self.members):
            self.splits = self.own_splits(may_stop)
        levels = [self.rule.level]
        fitted, self.predictions = self.out_of_fold(self.splits, levels, refit=True)
        if self.reads_outputs:
            self.learn(self.validate(fitted, self.splits, self.predictions))
        else:
            self.members |= fitted
            self._check_methods()
        return self.record()

    def prepare(self, y: Any, params: Params) -> Self:
        """Check all that can be checked before a member is fitted."""
        self._start(y, self.combiner.classes)
        self.params = params
        self.routed = route(self.combiner, self.members, params, self.n_rows)
        self._count_classes(self.routed.weight)
        self._check_arguments()
        return self

    def own_splits(self, may_stop: bool = True) -> list[Split]:
        """Split the rows as ``cv`` says; "auto" ``may_stop`` at rows enough."""
        stops = may_stop and abilities_of(self.rule).needs_few_rows
        return self._split(self.combiner.cv, self.weight if stops else None)

    def held_out_outputs(self, view: View) -> OutputTable:
        """Give the outputs on X that are safe to learn from, once ``view`` is fitted.

        A member that is right on every held-out row gains nothing from having seen it.
        It keeps the outputs of its fit on all rows, as scikit-learn expects.
        """
        table = view.outputs(self.X)
        cv = getattr(self.combiner, "cv", "auto")
        if is_word(cv, "train") or not needs_fitting(self.members):
            return table
        check_cv(cv)
        splits = self.splits or self._split(cv)
        if len(np.unique(tested_rows(splits))) < self.n_rows:
            splits = self._split("auto")
        level = self.rule.level
        if splits is not self.splits:
            self.members = active_members(self.combiner.estimators)
            _, self.predictions = self.out_of_fold(splits, [level], refit=False)
        rows, places = np.unique(tested_rows(splits), return_index=True)
        held = lay_out_folds(view.poll(self.X), splits, self.predictions, level)
        held = held.block(places)
        errs = np.any(held.as_votes().by_member != self.truth[rows], axis=1)
        table.by_member[np.ix_(errs, rows)] = held.by_member[errs]
        return table

    def out_of_fold(
        self,
        splits: list[Split],
        levels: list[str],
        refit: bool,
        inputs: Sequence[FitData] = (),
    ) -> tuple[Members, OutOfFold]:
        """Fit each member on each split, and ask it about the test rows at some levels.

        This gives the members, and their predictions. The members are fitted on all
        rows with ``refit``, and else are the first split's. ``inputs`` has what a
        Pipeline's steps make of each split.
        """
        whole = FitData(self.X, self.labels, self.routed.members)
        fits = whole.folds(splits)
        for number, given in enumerate(inputs):
            params = given.params or cut_params(
                self.params, splits[number][0], self.n_rows
            )
            routed = route(self.combiner, self.members, params, len(given.y))
            fits[number] = given._replace(params=routed.members, whole=None)
        if refit:  # the longest fits go first, so that no worker ends on one alone
            fits.insert(0, whole)
        # After steps that are fitted, even a trained member gets other rows each time.
        members = (self.members if inputs else {}) | self._copies()
        with asking_once(self.X, self.n_rows):
            return fit_members(self.combiner, members, fits, levels)

    def validate(
        self, fitted: Members, splits: list[Split], predictions: OutOfFold
    ) -> Validation:
        """Give the outputs for the rule to learn from, and warn if they look wrong."""
        self.members |= fitted
        self._settle_levels()
        validation = self._validation(splits, predictions)
        self._warn_of(
            validation, {name for name in fitted if not is_trained(fitted[name])}
        )
        return validation

    def levels(self) -> tuple[str, ...]:
        """Give each member's level as far as it is known, if the rule mixes them."""
        if not abilities_of(self.rule).mixes_levels:
            return ()
        level = self.rule.level
        if self.members:
            return tuple(own_level(member, level) for member in self.members.values())
        if level == "auto":
            level = self._stored(level).own_level(self.panel)
        return (level,) * len(self.panel.names)

    def learn(self, validation: Validation) -> None:
        """Let the rule learn from validation outputs, if it learns at all."""
        if self.learns:
            validation.teach(self.rule)
            validation.warn_if_behind(self.rule)
        self._warn_of_unvoted_classes(validation)

    def record(self) -> Fitted:
        """Give all that has been learned."""
        return Fitted(
            self.panel, self.members, self.rule, self.reject_label, self.columns
        )

    def refit_rule(self, before: Fitted, y: Any, sample_weight: Any) -> Fitted:
        """Learn the rule from the outputs of the members as they are."""
        self.resume(before, y, sample_weight)
        if self.reads_outputs:
            self.learn(self.validate({}, [], {}))
        return self.record()

    def resume(self, before: Fitted, y: Any, sample_weight: Any) -> None:
        """Check all that `refit_rule` is given, before a member is asked."""
        self._continue(_as_listed_now(before, self.combiner), y, fits_members=False)
        self.panel = self.panel._replace(ties_by_member=True)
        self._count_classes(sample_weight)
        if self.learns and before.panel.has_labels:
            warn_of_vanished_classes(before.panel, self.panel)
        self._settle_levels()
        read_labels = before.panel.level(before.rule.level) == "label"
        reads_labels = self.panel.level(self.rule.level) == "label"
        if (
            is_word(self.combiner.estimators, "precomputed")
            and read_labels != reads_labels
        ):
            raise ValueError(
                f"{type(self.rule).__name__} reads another kind of stored output than "
                "the rule that this combiner was fitted with. Call fit."
            )
        self._check_methods()
        self._check_arguments()

    def add_batch(
        self, before: Fitted | None, y: Any, classes: Any, sample_weight: Any
    ) -> Fitted:
        """Count the members' votes on a batch, and only then let them learn from it."""
        new = {}  # the members that have yet to learn anything, and so have no vote
        own_weight = batch_weight(self.combiner, sample_weight)
        if before is None:
            declared = self.combiner.classes
            if classes is not None:
                also = None if is_word(declared, "votes") else declared
                declared = with_declared(check_labels(classes, "classes"), also)
            self._start(y, declared)
            self._count_classes(own_weight, earlier=0.0)
            self._check_arguments()
            new = self._copies()
            self.members |= new
        else:
            self._continue(before, y, needs_fitting(before.members), classes)
            self._count_classes(own_weight, earlier=before.panel.class_counts)
            check_rule(self.rule, self.panel)
            if self.learns and needs_fitting(before.members):
                refuse_sorted_batch(before.panel, self.truth)
            if not (self.reads_outputs or self.is_opaque):  # X is still checked
                check_columns(self.combiner, self.X)
        if self.reads_outputs:
            batch = self._validation([], {name: [] for name in new})
            if not (before or new):
                self._warn_of(batch, set())
                self._warn_of_unvoted_classes(batch)
            if update := updater_of(self.rule):
                self.rule = batch.teach(self.rule, update)
        first_classes = None if before else self.panel.classes
        self.members = {
            name: updated_member(
                name, member, self.X, self.labels, sample_weight, first_classes
            )
            for name, member in self.members.items()
        }
        return self.record()

    def _split(self, cv: Any, stop_by: Any = None) -> list[Split]:
        check_same_length(count_rows(self.X), self.n_rows)  # an opaque X cannot be cut
        params = self.routed.splitter
        return make_splits(
            cv, self.X, self.labels, params, self.seed, fits_on_X=True, stop_by=stop_by
        )

    def _start(self, y: Any, declared: Any) -> None:
        """Settle the members, the classes and the columns, as the first call must."""
        combiner = self.combiner
        self.members = {}
        if is_precomputed(combiner.estimators):
            refuse_long_frame(self.X)
            refuse_list_of_members(self.X)
            if isinstance(self.X, list | tuple):  # so that it is converted only once
                self.X = as_array(self.X)
        else:
            reserved = combiner.get_params(deep=False)
            self.members = check_estimators(combiner.estimators, reserved)
        self._check_methods(before_fit=True)
        check_cache_keys(self.members)
        fits_members = needs_fitting(self.members)
        if not self.reads_outputs:
            self.is_opaque = hides_its_rows(self.X, y, fits_members)
        self._check_target(y, fits_members)
        declared = declared_classes(declared, self.rule)
        classes = settle_classes(
            combiner, self.rule, self.members, self.X, self.labels, declared
        )
        self.doubts_minus_one = may_be_unlabelled(
            self.labels, classes, declared, self.members
        )
        warn_of_lookalikes(classes)
        self.reject_label = choose_reject_label(combiner.reject_label, classes)
        listed = [name for name, _ in named_pairs(combiner.estimators)]
        is_unsorted = bool(order_objection(combiner.classes))
        self.panel = Panel(
            classes, [*self.members], listed, np.empty(0), is_unsorted=is_unsorted
        )
        if self.is_opaque:
            self.columns = {"_has_opaque_input_": True}
        elif self.members:
            self.columns = describe_columns(self.X)
        else:
            stored = self._stored(self.rule.level)
            self.columns = stored.columns()
            self.panel = self.panel._replace(
                names=stored.names,
                listed_names=[*stored.names],
                header=stored.header,
                is_crowd=isinstance(self.X, VoteTable),
            )

    def _continue(
        self, before: Fitted, y: Any, fits_members: bool, declared: Any = None
    ) -> None:
        """Go on from an earlier call, with any new members of a VoteTable."""
        self.panel, self.members, _, self.reject_label, self.columns = before
        self.is_opaque = has_opaque_input(self.combiner) and not self.reads_outputs
        self._check_target(y, fits_members, self.panel.classes)
        self.doubts_minus_one = has_unchecked_minus_one(
            self.combiner, before.rule, self.labels
        )
        refuse_new_classes(self.labels, declared, self.panel.classes)
        if isinstance(self.X, VoteTable):
            self.panel = self.panel._replace(is_crowd=True)
        is_open = getattr(self.rule, "weights", None) is None  # a list fixes them
        if is_open and not self.members and (new := new_members(self.X, self.panel)):
            listed = [*self.panel.listed_names, *new]
            self.panel = self.panel.joined_by(new)._replace(listed_names=listed)
            self.columns = columns_named(listed)

    def _check_methods(self, before_fit: bool = False) -> None:
        """Refuse a member that cannot give the rule's level of output."""
        level = self.rule.level
        for name, member in self.members.items():
            if not (before_fit and may_gain_method(member, level)):
                choose_method(name, member, level)

    def _settle_levels(self) -> None:
        self.panel = self.panel._replace(levels=self.levels() or None, midpoints=None)

    def _stored(self, level: str) -> StoredOutputs:
        return StoredOutputs(self.combiner, self.X, self.panel, level)

    def _copies(self) -> Members:
        """Give a seeded copy of each member that has to be fitted."""
        return {
            name: seeded(name, named_copy(name, member), self.seed)
            for name, member in self.members.items()
            if not is_trained(member)
        }

    def _check_target(
        self, y: Any, fits_members: bool, classes: Array | None = None
    ) -> None:
        allow_gaps = y is None or not fits_members
        self.labels, self.is_labelled = check_target(
            self.combiner, self.X, y, allow_gaps, self.is_opaque, classes
        )
        self.n_rows = len(self.is_labelled)
        needs_labels = fits_members or (self.learns and self.rule.requires_y)
        if needs_labels and self.labels is None:
            raise ValueError(
                f"{type(self.combiner).__name__} requires y to be passed, but the "
                "target y is None, or has no label. Only a rule that needs no labels, "
                "such as rules.Auto or the plain vote, over trained or precomputed "
                "members can do without."
            )

    def _count_classes(
        self, sample_weight: Any, earlier: Floats | float | None = None
    ) -> None:
        """Encode the labels, with -1 for none, and weigh each class.

        A batch adds to the ``earlier`` counts. A whole fit has none, and its weights
        may be on any scale.
        """
        classes = self.panel.classes
        self.truth = np.full(self.n_rows, -1)
        if self.labels is not None:
            self.truth[self.is_labelled] = Codec(classes).encode(self.labels)
        self.weight = check_sample_weight(sample_weight, self.n_rows)
        if earlier is None:
            self.weight = as_counts(self.weight)
            earlier = 0.0
            _refuse_one_class(classes, self.truth, self.weight)
        self.sample_weight = None if sample_weight is None else self.weight
        self.panel = self.panel._replace(
            class_counts=self.class_counts(slice(None), earlier),
            has_labels=self.labels is not None,
        )

    def class_counts(
        self, rows: Indices | slice, earlier: Floats | float = 0.0
    ) -> Array:
        """Weigh each class among some rows; evenly, if they have no label."""
        width = len(self.panel.classes) + 1
        counts = (
            np.bincount(self.truth[rows] + 1, self.weight[rows], width)[1:] + earlier
        )
        return counts if counts.any() else np.ones(len(counts))

    def _check_arguments(self) -> None:
        """Refuse bad arguments, draw this call's seed, and take a copy of the rule."""
        combiner = self.combiner
        rule = self.rule
        check_n_jobs(combiner.n_jobs)
        check_option("on_error", combiner.on_error, ["raise", "missing"])
        # The presets for scores lack these two, or one of them.
        check_flag("early_exit", getattr(combiner, "early_exit", False))
        handle_unknown = getattr(combiner, "handle_unknown", "error")
        check_option("handle_unknown", handle_unknown, ["error", "missing"])
        if self.learns:
            check_cv(combiner.cv)
        check_rule(rule, self.panel)
        floors_at(combiner.alpha, self.panel.classes, rule)
        fallible = fallible_members(combiner.on_error, self.members)
        self.panel = self.panel._replace(fallible=fallible)
        if fallible:
            refuse_reading_silence(rule)
        self.seed = draw_seed(combiner.random_state)
        with add_note(
            f"The rule {type(rule).__name__} cannot be cloned. Its constructor must "
            "store each argument as it is, under the argument's own name."
        ):
            self.rule = seeded("rule", clone(rule), self.seed)

    def _validation(self, splits: list[Split], folds: OutOfFold) -> Validation:
        """Read the outputs, and find the scale of any lone column of scores."""
        decision = threshold_at(None, self.panel.classes, self.rule)
        view = View(self.combiner, self.panel, self.members, self.rule, decision)
        if folds:
            table = lay_out_folds(view.poll(self.X), splits, folds, self.rule.level)
        else:
            table = self._read(view)
        rows = slice(None) if table.rows_of_X is None else table.rows_of_X
        if self.panel.levels:
            members = map(self.members.get, self.panel.names)
            is_free = np.array([not hasattr(m, "decision_function") for m in members])
            midpoints = find_midpoints(table, self.truth[rows], is_free)
            self.panel = self.panel._replace(midpoints=midpoints)
            table = around_midpoints(replace(table, panel=self.panel))
        table = replace(table, groups=self.routed.splitter.get("groups"))
        weight = None if self.sample_weight is None else self.sample_weight[rows]
        return Validation(table, self.truth[rows], weight)

    @property
    def _spares_rows(self) -> bool:
        """Whether live members, who may cost money, go unasked on unlabelled rows."""
        can_spare = self.rule.requires_y or abilities_of(self.rule).spares_unlabelled
        return bool(self.members and can_spare and not self.is_labelled.all())

    @property
    def _asks_nobody(self) -> bool:
        return self._spares_rows and self.labels is None

    def _read(self, view: View) -> OutputTable:
        """Give the outputs of members that are all trained or stored."""
        if not self._spares_rows:
            return view.read_as_given(self.X)
        if self._asks_nobody:  # a blank row shows the rule who the members are
            rows = np.arange(1)
            table = view.poll(self.X).block(rows)
        else:
            rows = np.flatnonzero(self.is_labelled)
            table = view.read_as_given(take_rows(self.X, rows))
        return replace(table, whole_X=self.X, rows_of_X=rows)

    def _warn_of(self, validation: Validation, fitted: set[str]) -> None:
        """Warn if the outputs look wrong; ``fitted`` names the members fitted here."""
        table, truth, _ = validation
        if self._asks_nobody:
            return
        if not self.members:
            self._stored(self.panel.level(self.rule.level)).check_reading(table, truth)
        warn_of_silent_members(table)
        new = {name for name in fitted if not answers_from_trained(self.members[name])}
        warn_of_leaks(table, truth, validation.weight, {*table.member_names} - new)
        if fitted:  # such a member names its columns, and splitting warns of rare ones
            return
        if not table.holds_votes:
            refuse_reordered_columns(table, truth, validation.weight)
        if self.learns:
            warn_of_lone_labels(table.classes, truth[truth >= 0])

    def _warn_of_unvoted_classes(self, validation: Validation) -> None:
        """Warn of them once the rule knows whether silence stands for one."""
        table = validation.table_for(self.rule)
        if table.covers_y and not self._asks_nobody:
            if self.doubts_minus_one:
                refuse_unvoted_minus_one(table)
            reads_silence = abilities_of(self.rule).reads_silence
            warn_of_unvoted_classes(table, validation.truth, reads_silence)


def _refuse_one_class(classes: Array, truth: Indices, weight: Floats) -> None:
    """Refuse weights that leave only one of several classes."""
    (left,) = np.nonzero(np.bincount(truth + 1, weight)[1:])
    if len(left) == 1 and not np.isin(truth, [-1, *left]).all():
        raise ValueError(
            "sample_weight is zero on the rows of every class but "
            f"{show(classes[left[0]])}, so there is nothing to tell apart. Give a "
            "positive weight to rows of a second class."
        )


def _as_listed_now(fitted: Fitted, combiner: Any) -> Fitted:
    """Follow `set_params` since the fit: drop members, and swap in trained ones."""
    if not fitted.members:
        return fitted
    listed = check_estimators(combiner.estimators, ())
    check_cache_keys(listed)
    members = {name: own for name, own in fitted.members.items() if name in listed}
    for (name, member), old in zip_longest(listed.items(), list(members)):
        kinds = type(member), LabelEncodedClassifier
        if name != old or not (is_trained(member) or isinstance(members[name], kinds)):
            raise ValueError(
                f"Member {name!r} has joined or moved since fit, and refit_rule "
                "neither adds nor fits a member. Call fit. A fitted model can take "
                "another's place if it is in a FrozenEstimator."
            )
        if is_trained(member):
            members[name] = member
    panel = fitted.panel._replace(names=list(members), levels=None, midpoints=None)
    return fitted._replace(panel=panel, members=members)
