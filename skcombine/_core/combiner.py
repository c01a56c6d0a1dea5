"""`Combiner`, which holds the members, a rule and a threshold."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skcombine._checks import check_option, show
from skcombine._core.asking import METHODS, asking_once
from skcombine._core.members import (
    Estimators,
    MemberParamsMixin,
    active_members,
    has_params,
    inherit_input_tags,
    is_precomputed,
    is_trained,
    named_pairs,
)
from skcombine._core.routing import make_router
from skcombine._core.training import Fitted, Training
from skcombine._core.view import EnsembleMixin, View, is_built_in, threshold_at
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.scores import column_names
from skcombine._estimator import Estimator
from skcombine._labels import Codec
from skcombine._sklearn import side_by_side
from skcombine._types import Array, Data, Floats, Seed
from skcombine.rules._auto import Auto
from skcombine.rules._base import Rule, abilities_of, learns, updater_of

Alpha: TypeAlias = float | str | Mapping[Any, float] | None

#: The attribute that holds each field of the `Panel`, which so pickles as plain state.
_PANEL_ATTRIBUTES = {
    "classes": "classes_",
    "names": "member_names_",
    "listed_names": "_listed_names_",
    "class_counts": "_class_counts_",
    "n_pruned": "_n_pruned_",
    "header": "_header_",
    "levels": "_levels_",
    "midpoints": "_midpoints_",
    "has_labels": "_has_labels_",
    "is_crowd": "_is_crowd_",
    "ties_by_member": "_ties_by_member_",
    "is_unsorted": "_is_unsorted_",
}


def _learns_in_batches(combiner: Any) -> bool:
    """Tell whether a combiner has `partial_fit`."""
    try:
        rule = rule_of(combiner)
    except ValueError:
        return False
    members = active_members(combiner.estimators).values()
    if (updater_of(rule) or not learns(rule)) and all(
        is_trained(member) or hasattr(member, "partial_fit") for member in members
    ):
        return True
    raise AttributeError(  # scikit-learn shows this as the cause of its own error
        "partial_fit needs members that are trained or have partial_fit, and a rule "
        "that learns nothing or in batches, as in VotingCombiner or "
        "NaiveBayesCombiner. Otherwise, keep the rows and call refit_rule or fit on "
        "them all."
    )


class Combiner(EnsembleMixin, TransformerMixin, MemberParamsMixin, Estimator):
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
        One of `skcombine.rules`, or your own. None is `rules.Auto()`, which works with
        no labels, some or all. A new rule, or a new `rule__param`, takes effect at the
        next `fit`.
    cv : "auto", int, float, splitter, list of splits or "train", default="auto"
        Which rows a rule learns from. "auto" makes five stratified folds from short
        runs of neighbouring rows, and keeps groups and an oversampler's copies
        together. Without groups, `rules.Auto`, the weighted vote and naive Bayes stop
        once the folds so far hold 4,000 rows, and 200 of each class. Otherwise give a
        number of stratified folds, the share of one hold-out, the splits, or "train"
        for the training rows themselves. The members are then refitted on all rows.
        Trained and precomputed members are judged on all rows. A count is not shuffled,
        and is capped at the size of the largest class. A class's only row or group
        stays in training. Given splits may overlap or leave rows out, but are refused
        if most test rows have a class that their training rows lack. A list of splits
        is refused where a wrapper fits the combiner on only some rows.
    alpha : float, dict or None, default=None
        Answer only where one class leads alone with at least this much support, from 0
        to 1 or infinite. A dict sets it by winning class. None answers even a tie. It
        acts at predict time, so changing it needs no refit.
    reject_label : str or number, default="auto"
        What `predict` gives for an abstention: by default -1 or "reject", moved aside
        if that is a class.
    classes : array-like or "votes", default=None
        Classes that y lacks, or all of them if there is no y. "votes" takes up to
        1,000 from precomputed labels, so a typo becomes a class too. For free-form
        answers, use `FreeFormCombiner`.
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
        "max", and `rules.Auto` on plain labels. Other rules ask every member.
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
    array([0.84, 0.95])
    """

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    #: A preset's rule, the arguments that it hands on to it, and the rule's fitted
    #: attributes that it shows as its own.
    _rule_type: ClassVar[type[Rule] | None] = None
    _rule_arguments: ClassVar[tuple[str, ...]] = ()
    _rule_attributes: ClassVar[tuple[str, ...]] = ()

    classes_: Array
    member_names_: list[str]
    reject_label_: Any
    n_features_in_: int
    feature_names_in_: Array
    _rule_: Rule
    _listed_names_: list[str]

    def __init__(
        self,
        estimators: Estimators,
        rule: Rule | None = None,
        *,
        cv: Any = "auto",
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
        """The fitted rule. If a preset's learns nothing, it follows the arguments."""
        if not hasattr(self, "_rule_"):
            check_is_fitted(self)
        if self._rule_type and self._rule_type.fit is Rule.fit:
            if not learns(rule := self._new_rule()):
                return rule
            if not learns(self._rule_):
                raise NotFittedError(
                    "rule='learned' was set after fit. Call fit again."
                )
        return self._rule_

    @property
    def named_estimators(self) -> Bunch:
        """The members by name, as they were given."""
        return Bunch(**dict(named_pairs(self.estimators)))

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members by name; a dropped one is "drop"."""
        self._check_fitted()
        if not self.estimators_:
            return Bunch()
        fitted = dict(zip(self.member_names_, self.estimators_, strict=True))
        return Bunch(**{name: fitted.get(name, "drop") for name in self._listed_names_})

    def fit(self, X: Data, y: ArrayLike | None = None, **fit_params: Any) -> Self:
        """Fit the members, and learn from their validation outputs if the rule does.

        If this fails, the combiner stays as it was.

        Parameters
        ----------
        X : array-like
            Whatever the members take, or their outputs if they are "precomputed".
            Precomputed labels may be a `VoteTable`.
        y : array-like of shape (n_rows,), default=None
            The true labels. If no member has to be fitted, a row may have None or NaN,
            and y itself may be None if the rule needs no labels. With stored outputs,
            pass the unlabelled rows too. A live member is not asked about them, unless
            the rule is `rules.DawidSkene` or your own with `requires_y = False`.
        **fit_params : dict
            `sample_weight` (how many times each row counts) and `groups` (rows that
            stay in one fold). Weights reach a Pipeline member's last step.
            `name__param` goes to the `fit` of the member of that name, in place of what
            all get, so `name__sample_weight=None` fits it without weights. With
            metadata routing, each member gets what it requests, in `partial_fit` too,
            and one that could take weights must request or decline them. Groups that
            are addressed to a part, as in `step__groups`, also shape the folds.
            Weights that are shares are scaled up for the rule, but not for the members
            or in `partial_fit`, to `sum(w)**2 / sum(w**2)` rows.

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

        The rule is built from the current arguments. A member that is now "drop" is
        left out, and a trained one that has taken another's place is used. If this
        fails, the combiner stays as it was.

        Parameters
        ----------
        X : array-like
            Rows that the members were not trained on.
        y : array-like of shape (n_rows,), default=None
            Their true labels, all among `classes_`, or None or NaN where unknown.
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
        before = self._fitted() if self.__sklearn_is_fitted__() else None
        training = Training(self, rule_of(self), X)
        return self._store(training.add_batch(before, y, classes, sample_weight))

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
        view = self._view()
        pruned = copy.copy(self)
        if (is_active := view.is_active).all():
            return pruned
        panel = view.panel.keeping(is_active)
        members = dict(compress(view.members.items(), is_active))
        rule = view.rule._pruned(is_active)  # type: ignore[attr-defined]  # noqa: SLF001
        if members:
            pruned.estimators = [
                (name, member if name in members else "drop")
                for name, member in named_pairs(self.estimators)
            ]
        return pruned._store(Fitted(panel, members, rule, self.reject_label_, {}))  # noqa: SLF001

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

        The winner of a tie is raised by less than 1e-6, so that the argmax is the
        answer. Only the weighted vote on uneven classes may answer a class that is not
        the likeliest. A row with no vote gets the class frequencies of training.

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
        view = self._view()
        return self._as_columns(view.outputs(X), view.level)

    def fit_transform(
        self, X: Data, y: ArrayLike | None = None, **fit_params: Any
    ) -> Array:
        """Fit, and give outputs on these rows that a later step can safely learn from.

        Unlike `fit(X, y).transform(X)`, this gives the out-of-fold outputs of each
        member that is fitted here and is wrong on any held-out row. The folds are those
        of `cv`, or of "auto" if `cv` leaves rows out. With `cv="train"` there are none.
        Here "auto" never stops short of its five folds.

        Parameters
        ----------
        X, y, **fit_params
            As in `fit`.

        Returns
        -------
        ndarray
            As in `transform`.
        """
        if type(self).transform is not Combiner.transform:  # it is never skipped
            return self.fit(X, y, **fit_params).transform(X)
        with self._fresh_fit(), asking_once(X):
            training = Training(self, self._new_rule(), X)
            if is_built_in(self.fit):
                self._store(training.fit(y, fit_params, may_stop=False))
            else:
                self.fit(X, y, **fit_params)
                training.prepare(y, fit_params)
            view = self._view()
            return self._as_columns(training.held_out_outputs(view), view.level)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns of `transform`: "member", or "member_class" for scores."""
        level = self._view().level
        names = self.member_names_
        if hasattr(self, "n_features_in_"):  # called for its check of input_features
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # type: ignore[arg-type]
        if level not in ("label", "mixed"):
            names = column_names(names, self.classes_)
        return np.array(names, dtype=object)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe which metadata `fit` takes and passes on."""
        return make_router(self, active_members(self.estimators))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        inherit_input_tags(tags, list(active_members(self.estimators).values()))
        if is_precomputed(self.estimators):
            tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _sk_visual_block_(self) -> Any:
        pairs = named_pairs(self.estimators) or [("estimators", str(self.estimators))]
        return side_by_side(
            [name for name, _ in pairs],
            [member if has_params(member) else str(member) for _, member in pairs],
        )

    def _view(self) -> View:
        rule = self.rule_
        (panel, members, *_) = self._fitted()
        decision = threshold_at(self.alpha, self.classes_, rule)
        if not panel.has_labels:
            decision = replace(decision, if_silent=len(self.classes_))
        return View(self, panel, members, rule, decision)

    def _as_columns(self, table: OutputTable, level: str) -> Array:
        if level in ("label", "mixed"):
            votes = table.as_votes().by_member[: len(self.member_names_)]
            return Codec(self.classes_).decode(votes.T)
        return np.concatenate(table.by_member, axis=1)

    def _new_rule(self) -> Rule:
        """Build the rule from the arguments."""
        if self._rule_type:
            return self._rule_type(*map(vars(self).get, self._rule_arguments))
        return checked_rule(Auto() if self.rule is None else self.rule)

    def _store(self, fitted: Fitted) -> Self:
        panel, members, self._rule_, self.reject_label_, columns = fitted
        for field, name in _PANEL_ATTRIBUTES.items():
            setattr(self, name, getattr(panel, field))
        self.estimators_ = list(members.values())
        vars(self).update(columns)
        for name in self._rule_attributes:
            vars(self).pop(name, None)
            if learns(fitted.rule):
                setattr(self, name, getattr(fitted.rule, name))
        return self

    def _fitted(self) -> Fitted:
        state = vars(self)
        panel = Panel(
            **{field: state[name] for field, name in _PANEL_ATTRIBUTES.items()}
        )
        members = dict(zip(self.member_names_, self.estimators_, strict=False))
        return Fitted(panel, members, self._rule_, self.reject_label_, {})


def checked_rule(rule: Any) -> Rule:
    """Refuse what is no rule, or asks the members for no known level of output."""
    if not isinstance(rule, Rule):
        raise ValueError(
            "rule must be an instance of a subclass of rules.Rule, such as "
            f"rules.NaiveBayes(), or None; got {show(rule)}."
        )
    levels = ["auto", *METHODS] if abilities_of(rule).mixes_levels else [*METHODS]
    check_option(f"{type(rule).__name__}.level", rule.level, levels)
    return rule


def rule_of(combiner: Combiner) -> Rule:
    """Give the fitted rule or, before any fit, the one that the arguments name."""
    if combiner.__sklearn_is_fitted__():
        return combiner.rule_
    return combiner._new_rule()  # noqa: SLF001
