"""What the estimators that wrap a combiner share."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skcombine._checks import add_note, is_word, listing, show, warn
from skcombine._core.asking import asking_once
from skcombine._core.classes import (
    check_target,
    declared_classes,
    has_unchecked_minus_one,
    refuse_placeholders_in_y,
    sure_classes,
    with_declared,
)
from skcombine._core.combiner import Combiner, rule_of
from skcombine._core.cross_validation import ending_in, skip_frozen_steps, steps_of
from skcombine._core.diagnostics import (
    refuse_reordered_columns,
    refuse_unvoted_minus_one,
    warn_of_leaks,
)
from skcombine._core.fitting import FitData
from skcombine._core.members import (
    active_members,
    answers_from_trained,
    draw_seed,
    fresh_copy,
    is_frozen,
    is_pairwise,
    is_precomputed,
    is_trained,
    needs_fitting,
    parts_of,
    seeded,
)
from skcombine._core.routing import MetaEstimator, route, spellings
from skcombine._core.splits import find_originals, lists_rows
from skcombine._core.view import EnsembleMixin, View, unwrap
from skcombine._data.outputs import OutputTable
from skcombine._data.sampling import is_unlike_the_rest
from skcombine._data.vote_table import stored_labels
from skcombine._data.votes import classes_in_votes
from skcombine._estimator import refuse_free_form
from skcombine._labels import (
    Codec,
    are_labelled,
    check_same_kind,
    distinct,
    refuse_stray_minus_one,
)
from skcombine._sklearn import (
    as_array,
    count_rows,
    describe_columns,
    final_estimator,
    is_ensemble,
    last_step,
    row_hashes,
)
from skcombine._types import Array, Data, Floats, Indices, Mask, Seed
from skcombine.rules._base import learns

_FEWEST_COPIES = 20  # a small class can have fewer by chance


class Wrapper(EnsembleMixin, MetaEstimator):
    """Wraps a combiner, and changes how its support becomes an answer."""

    _may_wrap: ClassVar[Any] = Combiner

    random_state: Seed

    estimator_: Any
    classes_: Array
    reject_label_: Any

    def fit(self, X: Data, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit the combiner, and learn how to decide on rows that it has not seen.

        Parameters
        ----------
        X : array-like
            Whatever `estimator` takes.
        y : array-like of shape (n_rows,)
            The true labels. Beside stored outputs, a row may have None or NaN, if the
            labelled rows are a random sample.
        **fit_params : dict
            Passed on to `estimator`, as the class describes.

        Returns
        -------
        self
            The fitted classifier.
        """
        classes = None
        if is_frozen(self.estimator):
            classes = getattr(self.estimator, "classes_", None)
        labels, is_labelled = self._check_target(X, y, classes)
        data = FitData(X, labels, fit_params)
        if labels is not None and not is_labelled.all():
            given = as_array(y)
            with_gaps = given.astype(np.result_type(given, labels))
            with_gaps[is_labelled] = labels
            data = data._replace(y=with_gaps)
        with self._fresh_fit():
            self._check_arguments()
            vars(self).update(describe_columns(X))
            seed = draw_seed(self.random_state)
            template = self._template(X, labels, seed)
            bare, X = skip_frozen_steps(template, X)
            with asking_once(X):
                self._choose(bare, data._replace(X=X), is_labelled, seed)
            if bare is not template:  # put the frozen steps back
                self.estimator_ = ending_in(template, last_step(self.estimator_)[1])
            self._adopt()
        return self

    def _check_target(self, X: Data, y: Any, classes: Array | None) -> tuple[Any, Mask]:
        """Give the true labels that there are, and mark the rows that have one."""
        # The estimator refuses the gaps if it cannot take them.
        return check_target(self, X, y, allow_gaps=True, classes=classes)

    @abstractmethod
    def _check_arguments(self) -> None:
        """Refuse bad arguments before anything is fitted."""

    @abstractmethod
    def _choose(
        self, template: Any, data: FitData, is_labelled: Mask, seed: int | None
    ) -> None:
        """Set ``estimator_``, and whatever else the wrapper learns."""

    def _inner_view(self) -> View:
        self._check_fitted()
        return replace(unwrap(self._snapshot_), wrapper=self)

    def _adopt(self) -> None:
        inner = final_estimator(self.estimator_)
        self.classes_ = inner.classes_
        self.reject_label_ = inner.reject_label_
        if is_word(getattr(final_estimator(self.estimator), "classes", None), "votes"):
            inner.classes = "votes"  # the template listed them for the folds
        # What was learned here suits this fit of the estimator, and no later one.
        self._snapshot_ = snapshot(self.estimator_)

    def _template(self, X: Data, y: Array | None, seed: int | None) -> Any:
        """Copy the estimator so that every fit of it knows all the classes."""
        refuse_free_form(final_estimator(self.estimator))
        template = seeded("estimator", fresh_copy(self.estimator), seed)
        is_fitted = is_trained(template)
        inner = final_estimator(template) if is_fitted else last_step(template)[1]
        if not isinstance(inner, self._may_wrap):
            raise ValueError(
                "estimator must be one of skcombine's combiners, a Pipeline that ends "
                "in one, or a FrozenEstimator of the whole; got "
                f"{show(self.estimator)}. A single model can be the one member of a "
                "SoftVoteCombiner. Only a cascade wraps another wrapper, as in "
                "CascadeClassifier(LeastCostClassifierCV(combiner)), and nothing wraps "
                "a cascade."
            )
        if is_fitted:
            classes = unwrap(template).panel.classes  # refuses one that is not fitted
            if y is not None:
                _compare_classes(y, classes)
            return snapshot(template)
        _, combiner = last_step(getattr(inner, "estimator", inner))
        if not isinstance(combiner, Combiner):
            return template  # the wrapper around it says what is wrong, if anything is
        members = active_members(combiner.estimators)
        if is_word(combiner.classes, "votes"):
            if combiner is template and is_word(combiner.estimators, "precomputed"):
                classes = classes_in_votes(stored_labels(X), y)
                combiner.classes = sure_classes(y, classes, None, members)
        elif y is not None:
            declared = declared_classes(combiner.classes, rule_of(combiner))
            classes = with_declared(y, declared)
            refuse_placeholders_in_y(y, declared, members)
            if declared is None or len(classes) > len(declared):
                combiner.classes = sure_classes(y, classes, declared, members)
        return template


def reads_stored(estimator: Any) -> bool:
    """Tell whether the combiner at the heart of an estimator is "precomputed"."""
    inner = final_estimator(estimator)
    if isinstance(inner, Wrapper):
        return reads_stored(inner.estimator)
    return is_precomputed(getattr(inner, "estimators", None))


def snapshot(fitted: Any) -> Any:
    """Copy a fitted estimator down to its steps and its combiner, but not the members.

    A new fit replaces attributes and never writes into them, so these can be shared.
    """
    twin = copy.copy(fitted)
    if isinstance(twin, Pipeline):
        twin.steps = [(name, snapshot(step)) for name, step in twin.steps]
    elif isinstance(twin, FrozenEstimator):
        twin.estimator = snapshot(twin.estimator)
    elif hasattr(twin, "best_estimator_"):
        twin.best_estimator_ = snapshot(twin.best_estimator_)
    return twin


def _compare_classes(y: Array, classes: Array) -> None:
    check_same_kind("y", y[0], "estimator", classes[0])
    refuse_stray_minus_one(y, classes)
    if strangers := set(distinct(y).tolist()) - set(classes.tolist()):
        warn(
            f"y has {listing(sorted(strangers))}, but the frozen estimator knows only "
            f"{listing(classes)}. Those rows are errors."
        )


class DecidingWrapper(Wrapper):
    """Learns a decision from labelled rows, in place of the combiner's own."""

    def predict_proba(self, X: Data) -> Floats:
        """Give each class's probability, on which the decision rests."""
        view = self._view()
        proba = view.combiner.predict_proba(view.transformed(X))
        return view.decision.recalibrated(proba)

    def _check_target(self, X: Data, y: Any, classes: Array | None) -> tuple[Any, Mask]:
        # Only stored outputs show for free whether the labelled rows were chosen.
        has_steps = not all(map(is_frozen, steps_of(self.estimator)))
        allow_gaps = reads_stored(self) and not has_steps and y is not None
        labels, is_labelled = check_target(self, X, y, allow_gaps, classes=classes)
        if labels is None:
            raise ValueError(f"{type(self).__name__} needs true labels; y has none.")
        return labels, is_labelled


@contextmanager
def fitted_on(fold: FitData, template: Any) -> Iterator[tuple[Any, Data]]:
    """Fit a copy on a fold's training rows, and give it with the test rows of X."""
    for part in parts_of(template, is_frozen):
        if _has_listed_splits(part):
            raise ValueError(
                f"The cv of {type(part).__name__} lists positions in X, but here it is "
                "fitted on only some of the rows, so they would point at others. Give "
                "it cv='auto' or a splitter. Or fit it yourself, wrap it in "
                "FrozenEstimator, and fit this wrapper on other rows."
            )
    with fold.cut_for(template) as cut:
        with add_note(f"Raised by the wrapped estimator,{fold.where}."):
            estimator = fresh_copy(template).fit(cut.X, cut.y, **cut.params)
        yield estimator, cut.X_test


def _has_listed_splits(part: Any) -> bool:
    """Tell a combiner or a wrapper whose `fit` would use splits that list rows."""
    if not (is_ensemble(part) and lists_rows(getattr(part, "cv", None))):
        return False
    if isinstance(part, Wrapper):
        return not is_trained(part.estimator)
    return learns(rule_of(part)) and needs_fitting(active_members(part.estimators))


@contextmanager
def holding_out(
    wrapper: Any, template: Any, data: FitData, seed: int | None
) -> Iterator[tuple[Any, Data, Indices]]:
    """Give a fitted estimator, and the rows of X that a guarantee can rest on.

    Their positions come last. They are a plain sample, and so are not stratified.
    """
    for name in ("sample_weight", "groups"):
        if given := spellings(name, wrapper, data.params):
            raise ValueError(
                f"{given[0]} cannot be used: the guarantee needs independent rows of "
                "equal weight. Fit the combiner with it, wrap that in FrozenEstimator, "
                "and fit this wrapper on other, independent rows."
            )
    refuse_copies(template, data.X, data.y)
    n_rows = count_rows(data.X)
    params = route(wrapper, {"estimator": template}, data.params, n_rows).members[
        "estimator"
    ]
    if is_trained(template):
        yield template, data.X, np.arange(n_rows)
        return
    if is_pairwise(template):
        raise ValueError(
            f"{type(wrapper).__name__} cannot hold rows out of a precomputed kernel, "
            "whose columns are rows too. Fit the combiner yourself, wrap it in "
            "FrozenEstimator, and fit this wrapper on the kernel of other rows."
        )
    n_held_out = math.ceil(wrapper.holdout * n_rows)
    if n_held_out == n_rows:
        raise ValueError(
            f"holdout={wrapper.holdout} leaves no row to fit on (n_samples={n_rows}). "
            "Give more rows, or lower holdout."
        )
    order = np.random.default_rng(seed).permutation(n_rows)
    train = np.sort(order[n_held_out:])
    test = np.sort(order[:n_held_out])
    fold = FitData(data.X, data.y, params, " on the rows not held out", (train, test))
    with fitted_on(fold, template) as (estimator, X_test):
        yield estimator, X_test, test


def refuse_copies(template: Any, X: Data, y: Array | None, share: float = 0) -> None:
    """Refuse an oversampler's copies, if they are over this share of their classes."""
    # Stored votes repeat too freely to show its copies.
    if y is None or reads_stored(template) or not are_labelled(y).all():
        return
    is_copy = find_originals(X, y) != np.arange(len(y))
    is_oversampled = np.isin(y, y[is_copy])
    if is_copy.sum() < max(_FEWEST_COPIES, share * is_oversampled.sum()):
        return
    # Where the other classes' rows repeat too, these may well do so by nature.
    others = row_hashes(X)[~is_oversampled]
    if len(np.unique(others)) > 0.95 * len(others):
        raise ValueError(
            f"{is_copy.sum():,} rows of {listing(distinct(y[is_copy]))} are copies of "
            "others, as after oversampling, but a guarantee or a cost needs "
            "independent rows in their usual shares. Give the rows as they were, and "
            "put the sampler in a Pipeline inside this wrapper, or give the members a "
            "class_weight. If they repeat by nature, a cost model takes groups that "
            "keep them together."
        )


def refuse_chosen_labels(stored: OutputTable, is_labelled: Mask) -> None:
    """Refuse labelled rows whose outputs are plainly unlike the other rows'."""
    voted = np.flatnonzero(stored.has_vote())
    if stored.holds_votes:
        summary = stored.vote_shares()
    else:  # tanh keeps scores of any size in bounds
        summary = np.tanh(np.nan_to_num(stored.by_member)).mean(axis=0)
    if is_unlike_the_rest(summary[voted], is_labelled[voted]):
        raise ValueError(
            f"The {is_labelled.sum():,} rows that y labels are not a random sample: "
            "their outputs plainly differ from the other rows', so an error rate or a "
            "cost that holds on them would not hold on new rows. Fit the combiner on "
            "these, wrap it in FrozenEstimator, and fit this wrapper on other rows "
            "that were drawn at random, with only those in X."
        )


def check_held_out(fitted: Any, table: OutputTable, y: Array) -> None:
    """Check outputs that no fit has read, as a combiner's `fit` checks its own."""
    view = unwrap(fitted)
    if has_unchecked_minus_one(view.combiner, view.rule, y):
        refuse_unvoted_minus_one(table)
    trained = [
        name
        for name in table.member_names  # a stored member is None, and so is trained
        if is_trained(fitted) or answers_from_trained(view.members.get(name))
    ]
    truth = Codec(table.classes).encode(y).astype(np.intp)
    truth[truth >= table.n_classes] = -1
    warn_of_leaks(table, truth, np.ones(len(y)), trained)
    if trained == table.member_names and not table.holds_votes:
        refuse_reordered_columns(table, truth, np.ones(len(y)))
