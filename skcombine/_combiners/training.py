"""How a combiner learns: in one `fit`, anew from other rows, or a batch at a time."""

import copy
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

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
    find_classes,
    missing_classes_error,
    stored_columns,
    with_declared,
)
from skcombine._combiners.mixins import ADDED_ARGUMENTS
from skcombine._guards.best_member import warn_of_better_member
from skcombine._guards.leaks import warn_of_leaks
from skcombine._guards.misreading import (
    warn_of_inverted_scores,
    warn_of_light_weights,
    warn_of_lone_labels,
    warn_of_lookalikes,
    warn_of_silent_members,
    warn_of_unvoted_classes,
)
from skcombine._inputs import check_columns, count_rows, record_columns
from skcombine._labels import check_labels, choose_reject_label, distinct, plain_copy
from skcombine._members.ask_once import asking_once
from skcombine._members.asking import check_method, refuse_hidden_failures
from skcombine._members.cache import check_memory
from skcombine._members.estimators import (
    active_members,
    check_estimators,
    holds_trained,
    is_precomputed,
    is_trained,
    named_pairs,
    trained_parts,
)
from skcombine._members.fitting import (
    Folds,
    MemberFit,
    draw_seed,
    fit_members,
    seeded_copy,
)
from skcombine._members.judge import check_cache_keys
from skcombine._members.routing import route
from skcombine._members.splits import Split, check_cv, make_splits
from skcombine._messages import add_note, listing
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.score_columns import score_header
from skcombine._outputs.votes import classes_in_votes
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine._vote_table.table import (
    VoteTable,
    refuse_long_frame,
    warn_of_unaligned,
)
from skcombine.rules._base import BlockwiseRule, Rule
from skcombine.rules._posterior import PosteriorRule

if TYPE_CHECKING:
    from skcombine._combiners.base import Combiner


class Training:
    """One call that learns from X, and writes what it learns to the combiner."""

    def __init__(self, combiner: "Combiner", rule: Rule, X: Data) -> None:
        self.combiner = combiner
        self.rule = rule
        self.X = X
        self.n_rows = count_rows(X)

    def fit(self, y: Any, params: dict[str, Any]) -> None:
        """Check everything, fit the members, then let the rule learn from them."""
        combiner = self.combiner
        members = self._start(y, combiner.classes)
        routed = route(combiner, members, params, self.n_rows)
        self._count_classes(routed.weight)
        seed, memory = self._check_arguments(members), check_memory(combiner.memory)
        fits = [
            MemberFit(
                name,
                seeded_copy(name, member, seed),
                routed.members[name],
                self.rule.level,
                combiner.on_error,
            )
            for name, member in members.items()
            if not is_trained(member)
        ]
        splits: list[Split] = []
        if fits and self.rule._learns:
            splits = make_splits(
                combiner.cv, self.X, self.labels, routed.splitter, seed
            )
        with (
            asking_once(self.X)
            if holds_trained([f.member for f in fits])
            else nullcontext()
        ):
            fitted, folds = fit_members(
                fits,
                splits,
                self.X,
                self.labels,
                combiner.n_jobs,
                memory,
                combiner.verbose,
            )
        combiner.estimators_ = list((members | fitted).values())
        self._fit_rule(splits, folds, routed.splitter.get("groups"))

    def refit_rule(self, y: Any, sample_weight: Any) -> None:
        """Learn the rule from the outputs of the members as they are."""
        combiner = self.combiner
        self._check_target(y, fits_members=False)
        self._encode_known_target()
        self._count_classes(sample_weight)
        if is_word(combiner.estimators, "precomputed") and (
            (self.rule.level == "label") != (combiner._rule_.level == "label")
        ):
            raise ValueError(
                f"{type(self.rule).__name__} reads another kind of stored output than "
                "the rule that this combiner was fitted with. Call fit."
            )
        self._add_new_members()
        self._check_arguments(combiner._members())
        self._fit_rule([], {})

    def partial_fit(self, y: Any, classes: Any, sample_weight: Any) -> None:
        """Count the members' votes on a batch, and only then let them learn from it."""
        combiner = self.combiner
        is_first = not combiner.__sklearn_is_fitted__()
        if is_first:
            declared = combiner.classes
            if classes is not None:
                also = None if is_word(declared, "votes") else declared
                declared = with_declared(check_labels(classes, "classes"), also)
            members = self._start(y, declared)
            self._count_classes(sample_weight)
            seed = self._check_arguments(members)
            members = {name: seeded_copy(name, m, seed) for name, m in members.items()}
            combiner.estimators_ = list(members.values())
            self._fit_rule(
                [], {name: [] for name in members if not is_trained(members[name])}
            )
        else:
            members = combiner._members()
            self._check_target(y, not all(map(is_trained, members.values())))
            self._encode_known_target(classes)
            self._count_classes(sample_weight, earlier=combiner._class_counts_)
            self._update_rule()
        combiner.estimators_ = [
            self._updated_member(name, member, is_first)
            for name, member in members.items()
        ]

    def _start(self, y: Any, declared: Any) -> dict[str, Any]:
        """Settle the members, the classes and the columns, as the first call must."""
        combiner, members = self.combiner, self._checked_members()
        self._check_target(y, not all(map(is_trained, members.values())))
        combiner.classes_ = self._find_classes(members, declared)
        warn_of_lookalikes(combiner.classes_)
        combiner.reject_label_ = choose_reject_label(
            combiner.reject_label, combiner.classes_
        )
        self.truth = encode_target(self.labels, self.is_labelled, combiner.classes_)
        self._name_members(members)
        return members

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

    def _check_target(self, y: Any, fits_members: bool) -> None:
        if y is None and (fits_members or (self.rule._learns and self.rule.requires_y)):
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

    def _find_classes(self, members: dict[str, Any], declared: Any) -> Array:
        combiner, level = self.combiner, self.rule.level
        if is_word(declared, "votes"):
            if level != "label" or not is_word(combiner.estimators, "precomputed"):
                raise ValueError(
                    "classes='votes' needs stored labels: estimators='precomputed', "
                    "and a rule that combines labels. Otherwise, list the classes."
                )
            known = None if self.labels is None else distinct(self.labels)
            return classes_in_votes(stored_columns(self.X), known)
        is_strict = level != "label" or not is_word(combiner.handle_unknown, "missing")
        declared = self.rule._own_classes() if declared is None else declared
        classes = find_classes(self.labels, declared, members, is_strict)
        if classes is None:
            raise missing_classes_error(self.X, members, level)
        return classes

    def _encode_known_target(self, declared: Any = None) -> None:
        classes = self.combiner.classes_
        if self.labels is not None:
            given = with_declared(self.labels, declared).tolist()
            if new := sorted(set(given) - set(classes.tolist())):
                raise ValueError(
                    f"The classes {listing(new)} are new: this combiner knows only "
                    f"{listing(classes)}. Fit a new one, or list every class in "
                    "classes= on the first call."
                )
        self.truth = encode_target(self.labels, self.is_labelled, classes)

    def _name_members(self, members: dict[str, Any]) -> None:
        combiner, X = self.combiner, self.X
        combiner._header_, combiner._n_pruned_ = None if members else score_header(X), 0
        if members:
            names = list(members)
        elif isinstance(X, VoteTable) and self.rule.level == "label":
            names = list(X.member_names)
        else:
            reader = combiner._stored_reader(self.rule.level)
            self.X = reader.as_table(X)
            names = reader.members_in(self.X)
        combiner.member_names_ = names
        combiner._listed_names_ = [
            name for name, _ in named_pairs(combiner.estimators)
        ] or [*names]
        record_columns(combiner, self.X)
        if isinstance(X, VoteTable):
            combiner.feature_names_in_ = np.array(names, dtype=object)

    def _count_classes(self, sample_weight: Any, earlier: Floats | float = 0.0) -> None:
        self.weight = check_sample_weight(sample_weight, self.n_rows)
        self.is_weighted = sample_weight is not None
        n_classes = len(self.combiner.classes_)
        counts: Array = (
            np.bincount(self.truth + 1, self.weight, n_classes + 1)[1:] + earlier
        )
        self.combiner._class_counts_ = counts if counts.any() else np.ones(n_classes)

    def _check_arguments(self, members: dict[str, Any]) -> int | None:
        """Refuse bad arguments, take a copy of the rule, and give this call's seed."""
        combiner, rule = self.combiner, self.rule
        check_n_jobs(combiner.n_jobs)
        check_option("on_error", combiner.on_error, ["raise", "missing"])
        if hasattr(combiner, "early_exit"):  # the presets for scores lack these two
            check_flag("early_exit", combiner.early_exit)
            check_option(
                "handle_unknown", combiner.handle_unknown, ["error", "missing"]
            )
        if rule._learns:
            check_cv(combiner.cv)
        combiner._floors(combiner.alpha, rule)
        rule._check_arguments(combiner._panel())
        if rule._reads_silence:
            refuse_hidden_failures(combiner.on_error, members.values())
        seed = draw_seed(combiner.random_state)
        self.rule = seeded_copy("rule", rule, seed)
        return seed

    def _fit_rule(self, splits: list[Split], folds: Folds, groups: Any = None) -> None:
        """Let the rule learn from validation outputs, and warn if they look wrong."""
        combiner, rule = self.combiner, self.rule
        combiner._rule_ = rule
        if combiner.estimators_ and not rule._learns:
            return  # a trained member may cost money to ask
        outputs, rows = self._validation_outputs(splits, folds)
        truth, weight = self.truth[rows], self.weight[rows]
        if splits or not folds:  # or else some members have yet to learn anything
            self._warn_of_outputs(outputs, truth, weight, folds)
        if rule._learns:
            outputs = outputs._as_votes() if rule.level == "label" else outputs
            outputs._groups = groups
            given = {"sample_weight": weight} if self.is_weighted else {}
            rule.fit(outputs, truth if truth.max() >= 0 else None, **given)
            if isinstance(rule, PosteriorRule) and not outputs.validated.any():
                # A plain vote, until there are counts.
                rule._evidence_ = np.ones(len(folds))
            combiner._set_rule(rule)
            _compare_with_members(rule, outputs, truth, weight * _is_first(rows))

    def _warn_of_outputs(
        self, outputs: Outputs, truth: Indices, weight: Floats, folds: Folds
    ) -> None:
        votes, classes = outputs._as_votes(), outputs.classes
        if self.rule._learns:
            warn_of_light_weights(self.weight, len(classes))
            if not folds:  # making splits has its own warning
                warn_of_lone_labels(classes, truth[truth >= 0])
        warn_of_silent_members(votes)
        if is_word(self.combiner.estimators, "precomputed_binary") and truth.max() >= 0:
            warn_of_inverted_scores(votes, truth, weight)
        trained = {*outputs.member_names} - folds.keys()
        warn_of_leaks(votes, truth, weight, trained, scores=outputs)
        if not folds:
            read = votes if self.rule.level == "label" else outputs
            warn_of_unvoted_classes(read, truth, self.rule._reads_silence)

    def _validation_outputs(
        self, splits: list[Split], folds: Folds
    ) -> tuple[Outputs, Indices]:
        """Give the validation outputs as they came, and their rows in X."""
        combiner, level = self.combiner, self.rule.level
        every_row = np.arange(self.n_rows)
        if not combiner.estimators_:
            reader = combiner._stored_reader(level)
            outputs = combiner._read_stored(self.X, reader)
            reader.warn_of_table(self.X, outputs)
            return outputs, every_row
        asker = combiner._asker(self.X, level)
        is_asked = np.array([name not in folds for name in asker.names])
        asker.ask(np.flatnonzero(is_asked).tolist())
        if not folds:
            return asker.finish(), every_row

        # A trained member is judged on every row of X, and on each of them once, even
        # where the splits leave rows out or test them twice.
        tested = np.concatenate([every_row[:0], *(test for _, test in splits)])
        untested = (
            np.setdiff1d(every_row, tested)
            if is_asked.any() or not splits
            else tested[:0]
        )
        rows = np.concatenate([tested, untested])
        by_member = asker.outputs._by_member = asker.outputs._by_member.take(
            rows, axis=1
        )
        ends = np.cumsum([len(test) for _, test in splits], dtype=int)
        for member in np.flatnonzero(~is_asked).tolist():
            places = np.split(by_member[member], ends)
            for given, out in zip(folds[asker.names[member]], places, strict=False):
                asker.read(member, given, out)
        outputs = asker.finish()
        outputs._rows_of_X, outputs._covers_y = rows, False
        is_first = _is_first(rows)
        if len(untested) or (is_asked.any() and not is_first.all()):
            is_tested = np.arange(len(rows)) < len(tested)
            outputs._validated = is_asked[:, None] | is_tested
            outputs._counted = np.where(is_asked[:, None], is_first, is_tested)
        return outputs, rows

    def _add_new_members(self) -> None:
        """Take in a VoteTable's new members, unless a list of weights fixes them."""
        combiner = self.combiner
        if combiner.estimators_ or not isinstance(self.X, VoteTable):
            return
        if getattr(self.rule, "weights", None) is None:
            new = self.X._members_beyond(combiner._listed_names_)
            combiner.member_names_ = [*combiner.member_names_, *new]
            names = combiner._listed_names_ = [*combiner._listed_names_, *new]
            combiner.n_features_in_ = len(names)
            combiner.feature_names_in_ = np.array(names, dtype=object)

    def _update_rule(self) -> None:
        combiner, rule = self.combiner, self.rule
        self._add_new_members()
        rule._check_arguments(combiner._panel())
        if isinstance(rule, PosteriorRule):
            outputs = combiner._ask(self.X)
            combiner._set_rule(rule._updated(outputs, self.truth, self.weight))
        elif combiner.estimators_:  # nothing is learned, but X is still checked
            check_columns(combiner, self.X)
        else:
            combiner._ask(self.X)

    def _updated_member(self, name: str, member: Any, is_first: bool) -> Any:
        if is_trained(member):
            return member
        given: dict[str, Any] = (
            {"sample_weight": self.weight.copy()} if self.is_weighted else {}
        )
        if is_first:
            given["classes"] = plain_copy(self.combiner.classes_)
        elif new := {*self.labels.tolist()} - {
            *getattr(member, "classes_", self.labels)
        }:
            raise ValueError(
                f"Member {name!r} was fitted without the classes {listing(new)}, and "
                "cannot add one. Start with partial_fit(X, y, classes=...) in place of "
                "fit."
            )
        else:
            # A failure must leave the fitted one as it was. Trained parts are shared.
            shared = {id(part): part for part in trained_parts(member)}
            member = copy.deepcopy(member, shared)
        with add_note(f"Raised by member {name!r} while learning from a batch."):
            member.partial_fit(self.X, plain_copy(self.labels), **given)
        return member


def _is_first(rows: Indices) -> Mask:
    """Mark one place of each row, since splits may test a row several times."""
    places = np.arange(len(rows))
    first = np.full(rows.max(initial=0) + 1, len(rows))
    np.minimum.at(first, rows, places)
    return first[rows] == places


def _compare_with_members(
    rule: Rule, outputs: Outputs, truth: Indices, weight: Floats
) -> None:
    """Warn of a fitted rule that loses to a member, if the rule is cheap to run."""
    # Labels on only some rows may have been put where the rule does worst.
    if not (isinstance(rule, BlockwiseRule) and rule._is_built_in) or truth.min() < 0:
        return
    remedy = "Try another rule, or use that member alone."
    if isinstance(rule, PosteriorRule):
        if not (rule.priors is None or is_word(rule.priors, "empirical")):
            return  # other priors give up accuracy on these rows by design
        if rule.calibration != "discount":
            remedy = (
                "Members that share their errors can outvote a better one. Set "
                "calibration='discount', which allows for that, or use the better "
                "one alone."
            )

    def answer(block: Outputs) -> Codes:
        return rule._engine(block).lead(block).winner

    warn_of_better_member(outputs, truth, weight, answer, remedy)


def can_learn_from_batches(combiner: "Combiner") -> bool:
    """Tell whether a combiner has `partial_fit`."""
    try:
        rule = (
            combiner.rule_ if combiner.__sklearn_is_fitted__() else combiner._new_rule()
        )
    except ValueError:
        return False
    members = active_members(combiner.estimators).values()
    return (not rule._learns or type(rule).fit is PosteriorRule.fit) and all(
        is_trained(member) or hasattr(member, "partial_fit") for member in members
    )
