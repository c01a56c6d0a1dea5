"""The one path: X -> members -> outputs -> rule -> support -> decision -> labels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from skcombine._arguments import (
    check_flag,
    check_n_jobs,
    check_option,
    check_sample_weight,
    is_word,
)
from skcombine._combiners.mixins import (
    ADDED_ARGUMENTS,
    AbstainingMixin,
    NamedMembersMixin,
)
from skcombine._combiners.validation import (
    check_target,
    class_counts,
    encode_target,
    find_classes,
    missing_classes_error,
    stored_columns,
    validation_outputs,
)
from skcombine._decision import class_floors, decide
from skcombine._estimator import Estimator
from skcombine._inputs import check_columns, count_rows, record_columns, take_rows
from skcombine._labels import choose_reject_label, distinct, with_reject_label
from skcombine._members.asking import (
    METHODS,
    Reader,
    ask_members,
    check_method,
)
from skcombine._members.cache import check_memory
from skcombine._members.estimators import (
    Estimators,
    check_estimators,
    is_precomputed,
    is_trained,
    named_pairs,
)
from skcombine._members.fitting import MemberFit, draw_seed, fit_members, seeded_copy
from skcombine._members.routing import Routed, route
from skcombine._members.splits import Split, check_cv, make_splits
from skcombine._messages import show
from skcombine._outputs.outputs import Outputs, Panel, Prediction, check_same_members
from skcombine._outputs.score_columns import score_header
from skcombine._outputs.scores import BinaryReader, ScoreReader
from skcombine._outputs.vote_table import VoteTable, refuse_long_frame
from skcombine._outputs.votes import (
    VoteReader,
    classes_in_votes,
)
from skcombine._outputs.warnings import (
    warn_of_leaks,
    warn_of_light_weights,
    warn_of_lone_labels,
    warn_of_lookalikes,
    warn_of_silent_members,
    warn_of_unvoted_classes,
)
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask, Seed
from skcombine.rules._base import Engine, Rule
from skcombine.rules._evidence import EvidenceEngine, collect_votes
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
        precomputed labels, for free-form answers; a typo then becomes a class too.
    handle_unknown : {"error", "missing"}, default="error"
        What to do with a label that is neither a class nor missing.
    early_exit : bool, default=False
        Let `predict` ask the members in order, each only about the rows that could
        still change. The labels are the same if members treat rows independently.
        This serves the vote, the weighted vote and naive Bayes; other rules ask all.
    random_state : int, RandomState or None, default=None
        Seeds the hold-out split, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads for large predictions.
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
            rule, n_rows = self._new_rule(), count_rows(X)
            members = self._checked_members(rule.level)
            if not members:
                refuse_long_frame(X)
            labels, is_labelled = self._checked_target(y, n_rows, rule, members)
            self._set_classes(X, labels, members, rule)
            X = self._set_member_names(X, members, rule.level)
            routed = route(self, members, fit_params, n_rows)
            truth = encode_target(labels, is_labelled, self.classes_)
            self._class_counts_ = class_counts(truth, routed.weight, len(self.classes_))
            self._check_arguments(rule)
            seed = draw_seed(self.random_state)
            rule = seeded_copy("rule", rule, seed)
            splits, folds = self._fit_members(members, X, labels, routed, rule, seed)
            self._fit_rule(rule, X, truth, routed.weight, splits, folds)
        return self

    def predict(self, X: Data) -> Array:
        """Give each row the class with the most support, or `reject_label_`.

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
        outputs = self._ask(X)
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
        outputs = self._ask(X)
        return self._engine(outputs).probabilities(outputs, self.n_jobs)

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
        check_columns(self, X)
        reader = self._reader(level)
        by_member = ask_members(self._members(), X, reader, self.n_jobs)
        return reader.outputs(by_member, self._panel(), X)

    def _engine(self, outputs: Outputs) -> Engine:
        """Get the rule ready to turn such outputs into support and answers."""
        return self.rule_._engine(outputs)

    def _floors(self, alpha: Any, rule: Rule | None = None) -> Floats | None:
        """Give the support that each class needs to win, or None never to abstain."""
        rule = rule or self.rule_
        return class_floors(alpha, self.classes_, rule._named_alphas, rule._alpha_hint)

    def _predict_at(self, X: Data, alpha: Any) -> Array:
        """Predict as if `alpha` had this value."""
        floors, labels = self._floors(alpha), self.classes_
        if floors is not None:
            labels = with_reject_label(labels, self.reject_label_)
        is_lazy = self.rule_.level == "label" and self.early_exit and self.estimators_
        outputs = self._ask_until_settled(X, floors) if is_lazy else self._ask(X)
        return self._engine(outputs).answers(outputs, floors, labels, self.n_jobs)

    def _proba_at(self, X: Data, alpha: Any) -> Floats:
        """Give the probabilities, with NaN on the rows where this `alpha` abstains."""
        if (floors := self._floors(alpha)) is None:
            return self.predict_proba(X)
        outputs = self._ask(X)
        engine = self._engine(outputs)
        proba = engine.probabilities(outputs, self.n_jobs)
        proba[decide(engine.lead(outputs, self.n_jobs), floors) == len(floors)] = np.nan
        return proba

    def _answered_proba(self, X: Data) -> Floats:
        """Answer as another combiner's member, for which abstaining is not voting."""
        return self._proba_at(X, self.alpha)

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

    # The steps of fit and predict.

    def _members(self) -> dict[str, Any]:
        return dict(zip(self.member_names_, self.estimators_, strict=False))

    def _panel(self) -> Panel:
        return Panel(
            self.classes_, self.member_names_, self._listed_names_, self._class_counts_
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
            outputs = X._read(reader, self._panel())
            return self.rule_._admit(outputs, len(self.member_names_))
        table = reader.as_table(X)
        check_columns(self, table)
        check_same_members(reader.members_in(table), self.member_names_)
        by_member = reader.read_table(self.member_names_, table)
        return reader.outputs(by_member, self._panel())

    def _ask_until_settled(self, X: Data, floors: Floats | None) -> Outputs:
        reader, n_rows = self._reader("label"), count_rows(X)
        outputs = Outputs._of(
            reader.blank(len(self.estimators_), n_rows), self._panel()
        )
        engine = self._engine(outputs)
        if not isinstance(engine, EvidenceEngine):
            return self._ask(X)
        check_columns(self, X)

        def votes_on(part: Data, index: int) -> Codes:
            member = {self.member_names_[index]: self.estimators_[index]}
            return ask_members(member, part, reader, None)[0]

        def asker(rows: Indices) -> Callable[[int], Codes]:
            return partial(votes_on, X if len(rows) == n_rows else take_rows(X, rows))

        collect_votes(engine, floors, asker, outputs)
        return outputs

    def _checked_members(self, level: str) -> dict[str, Any]:
        if is_precomputed(self.estimators):
            return {}
        members = check_estimators(
            self.estimators,
            [
                name
                for name in self.get_params(deep=False)
                if name not in ADDED_ARGUMENTS
            ],
        )
        for name, member in members.items():
            check_method(name, member, level)
        return members

    def _checked_target(
        self, y: Any, n_rows: int, rule: Rule, members: dict[str, Any]
    ) -> tuple[Array | None, Mask]:
        """Give the labels that there are, and mark the rows that have one."""
        fits_members = not all(map(is_trained, members.values()))
        if y is None and (fits_members or (rule._learns and rule.requires_y)):
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None. Only a rule that needs no labels, such as the plain vote, over "
                "trained or precomputed members can do without it."
            )
        return check_target(y, n_rows, not (fits_members or rule.requires_y))

    def _set_classes(
        self, X: Data, labels: Array | None, members: dict[str, Any], rule: Rule
    ) -> None:
        level = rule.level
        is_strict = level != "label" or not is_word(self.handle_unknown, "missing")
        classes: Array | None
        if not is_word(self.classes, "votes"):
            declared = rule._own_classes() if self.classes is None else self.classes
            classes = find_classes(labels, declared, members, is_strict)
        elif level == "label" and is_word(self.estimators, "precomputed"):
            known = None if labels is None else distinct(labels)
            classes = classes_in_votes(stored_columns(X), known)
        else:
            raise ValueError(
                "classes='votes' needs stored labels: estimators='precomputed', and a "
                "rule that combines labels. Otherwise, list the classes."
            )
        if classes is None:
            raise missing_classes_error(X, members, level)
        self.classes_ = classes
        self.reject_label_ = choose_reject_label(self.reject_label, classes)

    def _set_member_names(self, X: Data, members: dict[str, Any], level: str) -> Data:
        self._header_ = None if members else score_header(X)
        if members:
            self.member_names_ = list(members)
            self._listed_names_ = [name for name, _ in named_pairs(self.estimators)]
        else:
            reader = self._stored_reader(level)
            if isinstance(X, VoteTable) and level == "label":
                self.member_names_ = list(X.member_names)
            else:
                X = reader.as_table(X)
                self.member_names_ = reader.members_in(X)
            self._listed_names_ = list(self.member_names_)
        record_columns(self, X)
        if isinstance(X, VoteTable):
            self.feature_names_in_ = np.array(X.member_names, dtype=object)
        return X

    def _check_arguments(self, rule: Rule) -> None:
        check_n_jobs(self.n_jobs)
        # A preset has only the arguments that mean something to its rule.
        if hasattr(self, "early_exit"):
            check_flag("early_exit", self.early_exit)
            check_option("handle_unknown", self.handle_unknown, ["error", "missing"])
        if rule._learns:
            check_cv(self.cv)
        self._floors(self.alpha, rule)
        rule._check_arguments(self._panel())

    def _fit_members(
        self,
        members: dict[str, Any],
        X: Data,
        labels: Any,
        routed: Routed,
        rule: Rule,
        seed: int | None,
    ) -> tuple[list[Split], dict[str, list[Prediction]]]:
        """Set ``estimators_``, and give the untrained ones' outputs on each fold."""
        memory = check_memory(self.memory)
        fits = [
            MemberFit(
                name, seeded_copy(name, member, seed), routed.members[name], rule.level
            )
            for name, member in members.items()
            if not is_trained(member)
        ]
        splits: list[Split] = []
        if fits and rule._learns:
            splits = make_splits(self.cv, X, labels, routed.splitter, seed)
        fitted, folds = fit_members(
            fits, splits, X, labels, self.n_jobs, memory, self.verbose
        )
        self.estimators_ = list((members | fitted).values())
        return splits, folds

    def _fit_rule(
        self,
        rule: Rule,
        X: Data,
        truth: Indices,
        sample_weight: Floats | None,
        splits: list[Split],
        folds: dict[str, list[Prediction]],
    ) -> None:
        """Let the rule learn from validation outputs, and warn if they look wrong."""
        self._rule_ = rule
        if self.estimators_ and not rule._learns:
            return  # a trained member may cost money to ask
        outputs, rows = self._validation_outputs(X, rule.level, splits, folds)
        weight = check_sample_weight(sample_weight, len(truth))
        if rule._learns:
            warn_of_light_weights(weight, len(self.classes_))
            if not splits:  # making splits has its own warning
                warn_of_lone_labels(self.classes_, truth[truth >= 0])
        truth, weight, votes = truth[rows], weight[rows], outputs._as_votes()
        warn_of_silent_members(votes)
        warn_of_leaks(votes, truth, weight, {*self.member_names_} - folds.keys())
        if not (folds or rule._reads_silence):
            warn_of_unvoted_classes(outputs, truth)
        if rule._learns:
            given = {} if sample_weight is None else {"sample_weight": weight}
            rule.fit(outputs, truth if truth.max() >= 0 else None, **given)
            self._show_rule_attributes()

    def _validation_outputs(
        self,
        X: Data,
        level: str,
        splits: list[Split],
        folds: dict[str, list[Prediction]],
    ) -> tuple[Outputs, Indices]:
        """Give the outputs that the rule learns from, and their rows in X."""
        if not self.estimators_:
            reader = self._stored_reader(level)
            outputs = self._read_stored(X, reader)
            reader.warn_of_table(X, outputs)
            warn_of_lookalikes(self.classes_)
            rows = np.arange(len(outputs))
            return outputs._as_votes() if level == "label" else outputs, rows
        reader = self._reader(level)
        trained = {name: m for name, m in self._members().items() if name not in folds}
        asked = dict(zip(trained, ask_members(trained, X, reader, None), strict=True))
        return validation_outputs(reader, self._panel(), X, asked, folds, splits)

    def _show_rule_attributes(self) -> None:
        for name in self._rule_attributes:
            setattr(self, name, getattr(self._rule_, name))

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
        else:
            self._rule_ = Vote()  # never used: these presets follow their arguments
