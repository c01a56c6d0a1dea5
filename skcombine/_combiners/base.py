"""The one path: X -> members -> outputs -> rule -> support -> decision -> labels."""

import copy
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from skcombine._arguments import check_option, is_word
from skcombine._combiners.mixins import AbstainingMixin, NamedMembersMixin
from skcombine._combiners.training import Training, can_learn_from_batches
from skcombine._engines.evidence import EvidenceEngine, collect_votes
from skcombine._estimator import Estimator
from skcombine._guards.answers import (
    SET_ALPHA,
    warn_of_default_answers,
    warn_of_respelled_answers,
    warn_of_too_few_votes,
)
from skcombine._inputs import check_columns, count_rows
from skcombine._labels import with_reject_label
from skcombine._lead import Lead, class_floors, decide
from skcombine._members.asking import METHODS, Asker, Reader, refuse_hidden_failures
from skcombine._members.estimators import Estimators, named_pairs, tags_of
from skcombine._messages import show
from skcombine._outputs.outputs import Outputs, Panel, check_same_members
from skcombine._outputs.score_columns import Header
from skcombine._outputs.scores import BinaryReader, ScoreReader
from skcombine._outputs.votes import LiteralVoteReader, VoteReader
from skcombine._types import Array, Codes, Data, Floats, Mask, Seed
from skcombine._vote_table.table import VoteTable, refuse_long_frame
from skcombine.rules._base import Engine, Rule
from skcombine.rules._learned_soft_vote import LearnedSoftVote
from skcombine.rules._vote import Vote

Alpha: TypeAlias = float | str | Mapping[Any, float] | None


class Combiner(AbstainingMixin, TransformerMixin, NamedMembersMixin, Estimator):
    """Combine classifiers by any rule, and abstain where the answer is doubtful.

    The classifiers are the combiner's *members*. A *rule* turns their outputs into a
    *support* from 0 to 1 for each class, and the class with the most support is the
    answer. `VotingCombiner` and the other four presets are this class with a fixed
    rule.

    Parameters
    ----------
    estimators : list of (str, member), "precomputed" or "precomputed_binary"
        A member is a classifier, which is cloned and fitted; something already trained
        (a `FrozenEstimator`, an object without `fit`, or a function of X); or "drop".
        With "precomputed", X holds the members' outputs: one column of labels for each
        member, or scores of shape (rows, members, classes), which may be flattened.
        With "precomputed_binary", each column of X is one member's probability of the
        second of two classes.
    rule : Rule, default=None
        One of `skcombine.rules`, or your own. None is `rules.Vote()`. A new rule, or
        a new `rule__param`, takes effect at the next `fit`.
    cv : int, float, splitter, list of splits or "train", default=5
        Which rows a rule learns from: those held out by this many stratified folds, by
        one hold-out of this share, or by the given splits; or the training rows
        themselves. The members are then refitted on all rows. Trained and precomputed
        members are judged on all rows.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with at least this much support, in
        (0, 1] or infinite. A dict sets it by winning class. None never abstains. It
        acts at predict time, so changing it needs no refit.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like or "votes", default=None
        Classes that y lacks, or all of them if there is no y. "votes" takes them from
        precomputed labels, so a typo becomes a class too, and all rows share one
        spelling of each. For free-form answers, use `FreeFormCombiner`.
    handle_unknown : {"error", "missing"}, default="error"
        What to do with a label that is neither a class nor missing.
    on_error : {"raise", "missing"}, default="raise"
        What to do when a member raises while it is asked for its outputs. "missing"
        counts its votes as missing, with a warning, unless every member raises. An
        error in fitting a member is always raised.
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
        This serves the vote, the weighted vote and naive Bayes; other rules ask all.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads that ask them side by side.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits, so that a search does not repeat them. Clear
        it if a member depends on outside state, such as a file, and that changes.
    verbose : bool, default=False
        Show the progress of the fits.

    Attributes
    ----------
    rule_ : Rule
        The fitted rule.
    classes_ : ndarray of shape (n_classes,)
        The sorted classes.
    estimators_ : list
        The fitted members; empty if they are "precomputed".
    named_estimators_ : Bunch
        The same, by name.
    member_names_ : list of str
        The names of the members that are not dropped.
    reject_label_ : str or number
        The label of an abstention.
    n_features_in_ : int
        The number of columns of X, if it has columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they are all text.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.linear_model import RidgeClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcombine import Combiner, rules
    >>> X, y = load_iris(return_X_y=True)
    >>> members = [("ridge", RidgeClassifier()), ("bayes", GaussianNB())]
    >>> combiner = Combiner(members, rules.WeightedVote()).fit(X, y)
    >>> combiner.rule_.accuracies_.round(2)
    array([0.82, 0.95])
    """

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    #: The fitted attributes of its rule that a preset shows as its own.
    _rule_attributes: ClassVar[tuple[str, ...]] = ()

    on_error = "raise"

    classes_: Array
    reject_label_: Any
    n_features_in_: int
    feature_names_in_: Array
    _rule_: Rule
    _class_counts_: Floats
    _header_: Header | None  # of precomputed scores
    _n_pruned_ = 0

    def __init__(
        self,
        estimators: Estimators,
        rule: Rule | None = None,
        *,
        cv: Any = 5,
        alpha: Alpha = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        handle_unknown: str = "error",
        on_error: str = "raise",
        early_exit: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        self.estimators = estimators
        self.rule: Any = rule
        self.cv = cv
        self.alpha = alpha
        self.reject_label = reject_label
        self.classes = classes
        self.handle_unknown = handle_unknown
        self.on_error = on_error
        self.early_exit = early_exit
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    @property
    def rule_(self) -> Rule:
        """The fitted rule."""
        self._check_fitted()
        return self._current_rule()

    def fit(self, X: Data, y: ArrayLike | None = None, **fit_params: Any) -> Self:
        """Fit the members, and learn from their validation outputs if the rule does.

        If this fails, the combiner stays as it was.

        Parameters
        ----------
        X : array-like
            Whatever the members take, or their outputs if they are "precomputed".
            Precomputed labels may be a `VoteTable`.
        y : array-like of shape (n_rows,), default=None
            The true labels. May be None if no member has to be fitted and the rule
            needs none. `rules.DawidSkene` also takes None or NaN on some rows.
        **fit_params : dict
            `sample_weight` (how many times each row counts) and `groups` (rows that
            stay in one fold). `name__param` goes to the `fit` of the member of that
            name. With metadata routing, each member also gets what it requests.

        Returns
        -------
        self
            The fitted combiner.
        """
        with self._fresh_fit():
            Training(self, self._new_rule(), X).fit(y, fit_params)
        return self

    def refit_rule(
        self,
        X: Data,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn the rule anew from these rows, and leave the members as they are.

        The rule is built from the current arguments. If this fails, the combiner stays
        as it was.

        Parameters
        ----------
        X : array-like
            Rows that the members were not trained on.
        y : array-like of shape (n_rows,), default=None
            Their true labels, all among `classes_`.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The updated combiner.
        """
        self._check_fitted()
        with self._all_or_nothing():
            Training(self, self._new_rule(), X).refit_rule(y, sample_weight)
        return self

    @available_if(can_learn_from_batches)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Data,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of rows, keeping none of them.

        This exists if the rule learns nothing, or is the weighted vote or naive Bayes,
        and each member is trained, precomputed or has `partial_fit`. Such a member
        votes on a batch before it learns from it, so members that are all new count
        alike until the second batch. If this fails, the combiner stays as it was.

        Parameters
        ----------
        X : array-like
            The batch.
        y : array-like of shape (n_rows,)
            Its true labels.
        classes : array-like, default=None
            On the first call, all the classes that will ever occur.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The updated combiner.
        """
        with self._all_or_nothing():
            rule = self.rule_ if self.__sklearn_is_fitted__() else self._new_rule()
            Training(self, rule, X).partial_fit(y, classes, sample_weight)
        return self

    def prune(self) -> Self:
        """Copy the fitted combiner without the members that have no say.

        Nothing is refitted, and the probabilities stay the same on every row where a
        remaining member votes. The removed members become "drop" in `estimators`. With
        precomputed members, X may have all of the old columns, or only the kept ones.

        Returns
        -------
        Combiner
            The copy, which shares the fitted members with this combiner.
        """
        has_say, pruned = self._has_say(), copy.copy(self)
        if has_say.all():
            return pruned
        pruned.member_names_ = list(itertools.compress(self.member_names_, has_say))
        pruned.estimators_ = list(itertools.compress(self.estimators_, has_say))
        pruned._n_pruned_ = self._n_pruned_ + int(np.sum(~has_say))
        if self.estimators_:
            pruned.estimators = [
                (name, member if name in pruned.member_names_ else "drop")
                for name, member in named_pairs(self.estimators)
            ]
        pruned._set_rule(self.rule_._pruned(has_say))
        return pruned

    def predict(self, X: Data) -> Array:
        """Give each row the class with the most support, or `reject_label_`.

        Without an `alpha`, rows with no vote get the commonest class of training, and
        a warning counts them.

        Returns
        -------
        ndarray of shape (n_rows,)
            With an `alpha`, its dtype is wide enough for the reject label too.
        """
        return self._predict_at(X, self.alpha)

    def predict_support(self, X: Data) -> Floats:
        """Give each class's support, which is compared with `alpha`. Ties stay ties.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            From 0 to 1, and all zero on a row with no vote.
        """
        outputs = self._ask_those_with_say(X)
        return self._engine(outputs).support(outputs, self.n_jobs)

    def predict_proba(self, X: Data) -> Floats:
        """Give the support scaled to sum to 1, whatever `alpha` is.

        The winner of a tie is raised by less than 1e-6, so that the argmax is always
        the answer. A row with no vote gets the class frequencies of training.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`.
        """
        return self._proba(self._ask_those_with_say(X))

    def transform(self, X: Data) -> Array:
        """Give the members' outputs, in the form that "precomputed" takes.

        Returns
        -------
        ndarray
            Labels of shape (n_rows, n_members), with NaN or None where a vote is
            missing. For ranks and probabilities, (n_rows, n_members * n_classes).
        """
        outputs = self._ask(X)
        return self._reader(self.rule_.level).write_table(
            outputs._by_member[: len(self.member_names_)]
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns of `transform`: "member", or "member_class" for scores."""
        reader = self._reader(self.rule_.level)
        if hasattr(self, "n_features_in_"):  # called for its check of input_features
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # type: ignore[arg-type]
        return np.array(reader.column_names(self.member_names_), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        assert tags.transformer_tags is not None
        tags.transformer_tags.preserves_dtype = []
        return tags

    # What wrappers, inspection and export use, besides `rule_`.

    def _ask(self, X: Data, level: str | None = None) -> Outputs:
        """Ask each member once, or read the stored outputs."""
        level = level or self.rule_.level
        if not self.estimators_:
            outputs = self._read_stored(X, self._stored_reader(level))
            return outputs._as_votes() if level == "label" else outputs
        asker = self._asker(X, level)
        asker.ask(range(len(self.estimators_)))
        return asker.finish()

    def _ask_those_with_say(
        self, X: Data, floors: Floats | None = None, early_exit: bool = False
    ) -> Outputs:
        """Give the outputs that the support needs, or just enough for ``floors``."""
        rule = self.rule_
        if not self.estimators_:
            return self._ask(X)
        asker, has_say = self._asker(X, rule.level), self._has_say()
        if early_exit and isinstance(
            engine := rule._engine(asker.outputs), EvidenceEngine
        ):
            collect_votes(engine, floors, asker.outputs, has_say, asker.ask)
        else:
            asker.ask(np.flatnonzero(has_say).tolist())
        if not has_say.all():
            asker.ask(_left_to_refuse_nan(self.estimators_, has_say, X))
            if rule._counts_any_vote:
                asker.ask_where_silent(~has_say)
        return asker.finish()

    def _asker(self, X: Data, level: str | None = None) -> Asker:
        """Get ready to ask live members about X, any of them at a time."""
        check_columns(self, X)
        reader = self._reader(level or self.rule_.level)
        if self.on_error == "missing" and self.rule_._reads_silence:  # set after fit
            refuse_hidden_failures(self.on_error, ())
        return Asker(
            self.estimators_, self._panel(), X, reader, self.n_jobs, self.on_error
        )

    def _has_say(self) -> Mask:
        """Mark the members whose outputs can change the support."""
        rule = self.rule_
        if rule._is_built_in:
            return rule._has_say(self._panel())
        return np.ones(len(self.member_names_), dtype=bool)

    def _engine(self, outputs: Outputs) -> Engine:
        """Get the rule ready to turn such outputs into support and answers."""
        return self.rule_._engine(outputs)

    def _floors(self, alpha: Any, rule: Rule | None = None) -> Floats | None:
        """Give the support that each class needs to win, or None never to abstain."""
        rule = rule or self.rule_
        return class_floors(alpha, self.classes_, rule._named_alphas, rule._alpha_hint)

    def _predict_at(self, X: Data, alpha: Any, is_tuned: bool = False) -> Array:
        """Predict as if `alpha` had this value, which a wrapper may have chosen."""
        floors, labels = self._floors(alpha), self.classes_
        if floors is not None:
            labels = with_reject_label(labels, self.reject_label_)
        early_exit = getattr(self, "early_exit", False) and bool(self.estimators_)
        outputs = self._ask_those_with_say(X, floors, early_exit)
        engine = self._engine(outputs)
        answers = engine.answers(outputs, floors, labels, self.n_jobs)
        if floors is None:
            remedy = "predict_support is all zero on them." if is_tuned else SET_ALPHA
            default = labels[engine.default_class] if engine.n_defaulted else None
            warn_of_default_answers(engine.n_defaulted, len(answers), default, remedy)
        elif not (is_tuned or early_exit):  # which leaves gaps of its own
            warn_of_too_few_votes(engine, outputs, floors)
        self._check_spelling(X, outputs, answers)
        return answers

    def _check_spelling(self, X: Data, outputs: Outputs, answers: Array) -> None:
        """Warn of answers that `classes="votes"` spells as only other rows did."""
        if is_word(self.classes, "votes") and not self.estimators_:
            spelled = self._read_stored(X, LiteralVoteReader(self.classes_))
            warn_of_respelled_answers(answers, outputs, spelled)

    def _proba(self, outputs: Outputs) -> Floats:
        """Give the probabilities that follow from the members' outputs."""
        return self._engine(outputs).probabilities(outputs, self.n_jobs)

    def _lead(self, outputs: Outputs) -> Lead:
        """Find which class is ahead on each row, and how clearly."""
        return self._engine(outputs).lead(outputs, self.n_jobs)

    def _decide(self, outputs: Outputs) -> Codes:
        """Give the answers as class codes, with "no class" for an abstention."""
        return decide(self._lead(outputs), self._floors(self.alpha))

    def _combiner_for(self, X: Data) -> tuple[Self, Data]:
        return self, X

    # What a preset overrides.

    def _new_rule(self) -> Rule:
        """Build the rule from the arguments."""
        if not isinstance(self.rule, Rule | None):
            raise ValueError(
                "rule must be an instance of a subclass of rules.Rule, such as "
                f"rules.NaiveBayes(), or None; got {show(self.rule)}."
            )
        rule = Vote() if self.rule is None else self.rule
        check_option(f"{type(rule).__name__}.level", rule.level, list(METHODS))
        return rule

    def _current_rule(self) -> Rule:
        """Give the rule that predicts, which may follow arguments set after fit."""
        return self._rule_

    # Reading outputs, and keeping the fitted state.

    def _members(self) -> dict[str, Any]:
        return dict(zip(self.member_names_, self.estimators_, strict=False))

    def _panel(self) -> Panel:
        return Panel(
            self.classes_,
            self.member_names_,
            self._listed_names_,
            self._class_counts_,
            self._n_pruned_,
        )

    def _reader(self, level: str) -> Reader:
        if level == "label":
            return VoteReader(self.classes_, self.handle_unknown, self.classes)
        return ScoreReader(self.classes_, level, self.classes, self._header_)

    def _stored_reader(self, level: str) -> Reader:
        if is_word(self.estimators, "precomputed_binary"):
            return BinaryReader(self.classes_, level, self.classes, self._header_)
        return self._reader(level)

    def _read_stored(self, X: Data, reader: Reader) -> Outputs:
        count_rows(X)
        if isinstance(X, VoteTable) and isinstance(reader, VoteReader):
            return self.rule_._admit(X._read(reader, self._panel()))
        table = reader.as_table(X)
        names, found = self.member_names_, reader.members_in(table)
        if set(found).isdisjoint(names):
            refuse_long_frame(X)
        if len(found) != len(names) or not self._n_pruned_:  # the columns of fit
            check_columns(self, table)
            names = self._listed_names_
        check_same_members(found, names)
        by_member = reader.read_table(names, table)
        if len(names) > len(self.member_names_):
            by_member = by_member[np.isin(names, self.member_names_)]
        outputs = Outputs._of(by_member, self._panel())
        outputs._precision = reader.precision
        return outputs

    def _set_rule(self, rule: Rule) -> None:
        self._rule_ = rule
        for name in self._rule_attributes if rule._learns else ():
            setattr(self, name, getattr(rule, name))

    def _migrate(self) -> None:
        # Format 1 had no rule objects, and kept what they learn on the combiner.
        state = vars(self)
        if "classes_" not in state:
            return
        self._class_counts_ = state.pop("_frequencies_")
        self._header_ = tuple(state.get("feature_names_in_", ())) or None
        if "_bias_" in state:
            self._rule_ = (
                LearnedSoftVote() if "_factors_" in state else self._new_rule()
            )
            for name in state.keys() & {"_evidence_", "_factors_", "_bias_"}:
                setattr(self._rule_, name, state.pop(name))
            for name in state.keys() & self._rule_attributes:
                setattr(self._rule_, name, state[name])
            self._set_rule(self._rule_)
        else:
            self._rule_ = Vote()  # never used: these presets follow their arguments


def _left_to_refuse_nan(members: list[Any], has_say: Mask, X: Data) -> list[int]:
    """Pick a member with no say to raise on NaN, if only such members refuse it.

    The combiner's tags promise that refusal, whichever weights it has learned.
    """
    if not (isinstance(X, np.ndarray) and X.dtype.kind == "f") or np.isfinite(X).all():
        return []
    tags = [tags_of(member) for member in members]
    refuses = np.array(
        [own is not None and not own.input_tags.allow_nan for own in tags]
    )
    return [] if refuses[has_say].any() else np.flatnonzero(refuses)[:1].tolist()
