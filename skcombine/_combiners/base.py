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

from skcombine._arguments import check_option
from skcombine._combiners.mixins import AbstainingMixin, NamedMembersMixin
from skcombine._combiners.training import Fitted, Training
from skcombine._decision import threshold_at
from skcombine._members.asking import METHODS, Reader
from skcombine._members.estimators import (
    Estimators,
    active_members,
    is_trained,
    named_pairs,
)
from skcombine._messages import show
from skcombine._outputs.panel import Panel
from skcombine._outputs.score_columns import Header
from skcombine._sources.base import reader_for
from skcombine._types import Array, Data, Floats, Seed
from skcombine._view import View
from skcombine.rules._base import Rule, abilities_of
from skcombine.rules._learned_soft_vote import LearnedSoftVote
from skcombine.rules._vote import Vote

Alpha: TypeAlias = float | str | Mapping[Any, float] | None


def _learns_in_batches(combiner: Any) -> bool:
    """Tell whether a combiner has `partial_fit`."""
    try:
        can = abilities_of(combiner._next_rule())  # noqa: SLF001
    except ValueError:
        return False
    members = active_members(combiner.estimators).values()
    if (can.learns_in_batches or not can.learns) and all(
        is_trained(member) or hasattr(member, "partial_fit") for member in members
    ):
        return True
    raise AttributeError(  # scikit-learn shows this as the cause of its own error
        "partial_fit needs members that are trained or have partial_fit, and a rule "
        "that learns nothing or in batches, such as rules.NaiveBayes. Otherwise, keep "
        "the rows and call refit_rule or fit on them all."
    )


class Combiner(AbstainingMixin, TransformerMixin, NamedMembersMixin):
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
        This serves the rules that add up votes or pool scores, except by "min" and
        "max". Other rules ask every member.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and each member or step with no seed of its own.
    n_jobs : int, default=None
        Workers for the members' fits, and threads that ask them side by side.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits, so that a search does not repeat them. Only
        members whose code is all in installed packages are cached. Clear it if a member
        depends on outside state, such as a file, and that changes.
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
    _levels_: tuple[str, ...] | None = None
    _midpoints_: Floats | None = None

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
            self._store(Training(self, self._new_rule(), X).fit(y, fit_params))
        return self

    def refit_rule(
        self,
        X: Data,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn the rule anew from these rows, and leave the members as they are.

        The rule is built from the current arguments, and a member that is now "drop"
        is left out. If this fails, the combiner stays as it was.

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
        training = Training(self, self._new_rule(), X)
        return self._store(training.refit_rule(self._fitted(), y, sample_weight))

    @available_if(_learns_in_batches)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Data,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of rows, keeping none of them.

        This exists if the rule learns nothing, is the weighted vote or naive Bayes, or
        has a `partial_fit` of its own, and each member is trained, precomputed or has
        `partial_fit`. Such a member votes on a batch before it learns from it, so
        members that are all new count alike until the second batch. If this fails, the
        combiner stays as it was.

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
        training = Training(self, self._next_rule(), X)
        batch = y, classes, sample_weight
        if self.__sklearn_is_fitted__():
            return self._store(training.next_batch(self._fitted(), *batch))
        return self._store(training.first_batch(*batch))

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
        view, pruned = self._view(), copy.copy(self)
        if (has_say := view.has_say).all():
            return pruned
        panel = view.panel.keeping(has_say)
        if view.members:
            pruned.estimators = [
                (name, member if name in panel.names else "drop")
                for name, member in named_pairs(self.estimators)
            ]
        fitted = self._fitted()._replace(
            panel=panel,
            members=dict(itertools.compress(view.members.items(), has_say)),
            rule=view.rule._pruned(has_say),  # noqa: SLF001
        )
        return pruned._store(fitted)  # noqa: SLF001

    def predict(self, X: Data) -> Array:
        """Give each row the class with the most support, or `reject_label_`.

        Without an `alpha`, rows with no vote get the commonest class of training, and
        a warning counts them.

        Returns
        -------
        ndarray of shape (n_rows,)
            With an `alpha`, its dtype is wide enough for the reject label too.
        """
        return self._view().predict(X)

    def predict_support(self, X: Data) -> Floats:
        """Give each class's support, which is compared with `alpha`. Ties stay ties.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            From 0 to 1, and all zero on a row with no vote.
        """
        view = self._view()
        return view.support(view.needed_outputs(X))

    def predict_proba(self, X: Data) -> Floats:
        """Give the support scaled to sum to 1, whatever `alpha` is.

        The winner of a tie is raised by less than 1e-6, so that the argmax is always
        the answer. A row with no vote gets the class frequencies of training.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`.
        """
        view = self._view()
        return view.proba(view.needed_outputs(X))

    def transform(self, X: Data) -> Array:
        """Give the members' outputs, in the form that "precomputed" takes.

        Returns
        -------
        ndarray
            Labels of shape (n_rows, n_members), with NaN or None where a vote is
            missing. For ranks and probabilities, (n_rows, n_members * n_classes).
            A panel that mixes levels gives labels.
        """
        table, reader = self._view().outputs(X), self._writer()
        table = table.as_votes() if reader.level == "label" else table
        return reader.write_table(table.by_member[: len(self.member_names_)])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns of `transform`: "member", or "member_class" for scores."""
        reader = self._writer()
        if hasattr(self, "n_features_in_"):  # called for its check of input_features
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # type: ignore[arg-type]
        return np.array(reader.column_names(self.member_names_), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        assert tags.transformer_tags is not None
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _view(self) -> View:
        rule = self.rule_
        decision = threshold_at(self.alpha, self.classes_, rule)
        return View(self, self._panel(), rule, decision)

    def _writer(self) -> Reader:
        rule = self.rule_
        level = self._panel().level(rule.level)
        return reader_for(self, self.classes_, "label" if level == "mixed" else level)

    def _next_rule(self) -> Rule:
        """Give the fitted rule or, before any fit, the one that the arguments name."""
        return self.rule_ if self.__sklearn_is_fitted__() else self._new_rule()

    # What a preset overrides.

    def _new_rule(self) -> Rule:
        """Build the rule from the arguments."""
        if not isinstance(self.rule, Rule | None):
            raise ValueError(
                "rule must be an instance of a subclass of rules.Rule, such as "
                f"rules.NaiveBayes(), or None; got {show(self.rule)}."
            )
        rule = Vote() if self.rule is None else self.rule
        levels = ["auto"] * abilities_of(rule).mixes_levels + list(METHODS)
        check_option(f"{type(rule).__name__}.level", rule.level, levels)
        return rule

    def _current_rule(self) -> Rule:
        """Give the rule that predicts, which may follow arguments set after fit."""
        return self._rule_

    # The fitted state, which is kept as plain attributes so that it pickles as such.

    def _store(self, fitted: Fitted) -> Self:
        panel, members, self._rule_, self.reject_label_, columns = fitted
        self.classes_, self.member_names_ = panel.classes, panel.names
        self._listed_names_ = panel.listed_names
        self._class_counts_ = panel.class_counts
        self._n_pruned_, self._header_ = panel.n_pruned, panel.header
        self._levels_, self._midpoints_ = panel.levels, panel.midpoints
        self.estimators_ = list(members.values())
        vars(self).update(columns)
        for name in self._rule_attributes:
            vars(self).pop(name, None)
            if abilities_of(fitted.rule).learns:
                setattr(self, name, getattr(fitted.rule, name))
        return self

    def _fitted(self) -> Fitted:
        members = dict(zip(self.member_names_, self.estimators_, strict=False))
        return Fitted(self._panel(), members, self._rule_, self.reject_label_, {})

    def _panel(self) -> Panel:
        return Panel(
            self.classes_,
            self.member_names_,
            self._listed_names_,
            self._class_counts_,
            self._n_pruned_,
            header=self._header_,
            levels=self._levels_,
            midpoints=self._midpoints_,
        )

    def _migrate(self, version: int) -> None:
        # Format 1 had no rule objects, and kept what they learn on the combiner.
        state = vars(self)
        if version > 1 or "classes_" not in state:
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
            self._store(self._fitted())
        else:
            self._rule_ = Vote()  # never used: these presets follow their arguments
