"""What the estimators that wrap a combiner share."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter

from skcombine._arguments import is_word
from skcombine._combiners.base import Combiner
from skcombine._combiners.classes import refuse_label_columns, with_declared
from skcombine._combiners.mixins import AbstainingMixin
from skcombine._decision import threshold_at
from skcombine._estimator import Ensemble, refuse_free_form
from skcombine._guards.members import warn_of_leaks
from skcombine._inputs import (
    check_same_length,
    count_rows,
    cut_fold,
    cut_params,
    describe_columns,
)
from skcombine._interop import final_estimator, final_input, last_step
from skcombine._labels import Codec, check_labels, check_same_kind, distinct
from skcombine._members.ask_once import asking_once, cut_from
from skcombine._members.calls import interruptible
from skcombine._members.estimators import (
    draw_seed,
    fresh_copy,
    holds_trained,
    inherit_input_tags,
    is_frozen,
    is_pairwise,
    is_trained,
    seeded,
)
from skcombine._members.routing import make_router
from skcombine._members.splits import Split
from skcombine._messages import add_note, listing, show, warn
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import classes_in_votes
from skcombine._sources import source_of
from skcombine._types import Array, Data, Floats, Seed
from skcombine._view import View, unwrap
from skcombine._vote_table.table import warn_of_unaligned
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import Rule, own_classes


class Wrapper(AbstainingMixin, Ensemble, ABC):
    """Wraps a combiner, and changes how its support becomes an answer."""

    estimator: Any
    random_state: Seed

    #: If False, y may be None where the wrapped combiner allows it.
    _requires_y: ClassVar[bool] = True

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
            The true labels.
        **fit_params : dict
            Passed on to `estimator`, as the class describes.

        Returns
        -------
        self
            The fitted classifier.
        """
        with self._fresh_fit():
            self._check_arguments()
            labels: Any = None
            if y is not None or self._requires_y:
                labels = checked_labels(X, y)
            vars(self).update(describe_columns(X))
            seed = draw_seed(self.random_state)
            template = self._template(X, labels, seed)
            # Frozen steps give the same rows in every fold, so they run only once.
            if frozen := _frozen_steps(template):
                X = final_input(Pipeline([*frozen, ("end", "passthrough")]), X)
                template.steps[:-1] = [(name, "passthrough") for name, _ in frozen]
            with asking_once(X), interruptible():
                self._choose(template, X, labels, fit_params, seed)
            if frozen:
                self.estimator_.steps[:-1] = frozen
            combiner = final_estimator(self.estimator_)
            if is_word(final_estimator(self.estimator).classes, "votes"):
                combiner.classes = "votes"  # the template listed them for the folds
            self._adopt(combiner)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe which metadata `fit` takes and passes on."""
        return make_router(self, {"estimator": self.estimator})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        inherit_input_tags(tags, [self.estimator])
        return tags

    @abstractmethod
    def _check_arguments(self) -> None:
        """Refuse bad arguments before anything is fitted."""

    @abstractmethod
    def _choose(
        self, template: Any, X: Data, y: Array, params: dict[str, Any], seed: int | None
    ) -> None:
        """Set ``estimator_``, and whatever else the wrapper learns."""

    def _inner_view(self) -> View:
        self._check_fitted()
        return replace(unwrap(self.estimator_), wrapper=self)

    def _adopt(self, combiner: Any) -> None:
        self.classes_, self.reject_label_ = combiner.classes_, combiner.reject_label_

    def _template(self, X: Data, y: Array | None, seed: int | None) -> Any:
        """Copy the estimator so that every fit of it knows all the classes."""
        refuse_free_form(final_estimator(self.estimator))
        if not isinstance(final_estimator(self.estimator), Combiner) or not (
            is_trained(self.estimator)
            or isinstance(last_step(self.estimator)[1], Combiner)
        ):
            raise ValueError(
                "estimator must be one of skcombine's combiners, a Pipeline that ends "
                f"in one, or a FrozenEstimator of either; got {show(self.estimator)}. "
                "A single model can be the one member of a SoftVoteCombiner."
            )
        template = seeded("estimator", fresh_copy(self.estimator), seed)
        combiner = final_estimator(template)
        if is_trained(template):
            unwrap(template)  # refuses one that is not fitted
        elif is_word(combiner.classes, "votes"):
            if combiner is template and is_word(combiner.estimators, "precomputed"):
                source = source_of(combiner, rule_of(template), {}, X)
                known = None if y is None else distinct(y)
                combiner.classes = classes_in_votes(source.label_columns(), known)
            return template
        if y is None:
            return template
        if is_trained(template):
            check_same_kind("y", y[0], "estimator", combiner.classes_[0])
            if strangers := set(distinct(y).tolist()) - set(combiner.classes_.tolist()):
                warn(
                    f"y has {listing(sorted(strangers))}, but the frozen estimator "
                    f"knows only {listing(combiner.classes_)}. Those rows are errors."
                )
        else:
            declared = combiner.classes
            declared = own_classes(rule_of(template)) if declared is None else declared
            classes = with_declared(y, declared)
            if declared is None or len(classes) > len(declared):
                combiner.classes = classes
        return template


class DecidingWrapper(Wrapper):
    """Learns a decision that suits one fit of the combiner, and no later one."""

    def _adopt(self, combiner: Any) -> None:
        super()._adopt(combiner)
        # Whenever a combiner learns it makes this list anew, and a pickle keeps two
        # references to one list as one.
        self._members_at_fit_ = combiner.estimators_

    def _migrate(self, version: int) -> None:
        if self.__sklearn_is_fitted__():
            self._members_at_fit_ = final_estimator(self.estimator_).estimators_

    def _inner_view(self) -> View:
        view = super()._inner_view()
        if view.combiner.estimators_ is not self._members_at_fit_:
            method = "refit_rule" if hasattr(self, "refit_rule") else "fit"
            warn(
                f"The combiner inside this {type(self).__name__} was refitted after "
                "the decision was learned, so its costs, coverage and error rate no "
                f"longer hold. Call the wrapper's own {method} on new labelled rows.",
                QualityWarning,
            )
        return view

    def _template(self, X: Data, y: Array | None, seed: int | None) -> Any:
        if isinstance(inner := final_estimator(self.estimator), Wrapper):
            own = type(self).__name__
            raise ValueError(
                f"estimator must be one of skcombine's combiners; got a "
                f"{type(inner).__name__}. "
                + (
                    "Each of these wrappers replaces the whole decision, so keep one. "
                    * isinstance(inner, DecidingWrapper)
                )
                + f"Only a cascade wraps a wrapper: CascadeClassifier({own}(combiner))."
            )
        return super()._template(X, y, seed)


class AlphaMixin(DecidingWrapper):
    """Ignores the combiner's own alpha, and applies ``alpha_`` in its place."""

    alpha_: Any

    def predict(self, X: Data) -> Array:
        """Give each row its class, or `reject_label_` if it falls short of `alpha_`."""
        return self._view().predict(X)

    def predict_support(self, X: Data) -> Floats:
        """Give the combiner's support, which is compared with `alpha_`."""
        view = self._inner_view()
        return view.combiner.predict_support(view.transformed(X))

    def predict_proba(self, X: Data) -> Floats:
        """Give the combiner's probabilities."""
        view = self._inner_view()
        return view.combiner.predict_proba(view.transformed(X))

    def _view(self) -> View:
        view = self._inner_view()
        threshold = threshold_at(self.alpha_, self.classes_, view.rule)
        return replace(view, decision=replace(threshold, is_tuned=True))

    def _template(self, X: Data, y: Array | None, seed: int | None) -> Any:
        template = super()._template(X, y, seed)
        if not is_trained(template):
            final_estimator(template).alpha = None
        return template


def checked_labels(X: Data, y: Any) -> Array:
    """Insist on one true label for each row."""
    warn_of_unaligned(X, y)
    refuse_label_columns(y)
    labels = check_labels(y)
    check_same_length(count_rows(X), len(labels))
    return labels


def _frozen_steps(estimator: Any) -> list[tuple[str, Any]]:
    """Give the steps before a Pipeline's last one, if none of them is ever fitted."""
    steps = estimator.steps[:-1] if isinstance(estimator, Pipeline) else []
    is_fixed = (is_frozen(step) or step in (None, "passthrough") for _, step in steps)
    return steps if all(is_fixed) else []


def refuse_weights_and_groups(params: dict[str, Any]) -> None:
    """Refuse what would void a guarantee that rests on held-out rows."""
    for name in ("sample_weight", "groups"):
        if params.get(name) is not None:
            raise ValueError(
                f"{name} cannot be used: the guarantee needs independent rows of equal "
                "weight. Fit the combiner with it, wrap that in FrozenEstimator, and "
                "fit this wrapper on other, independent rows."
            )


def random_holdout(share: float, n_rows: int, seed: int | None) -> Split:
    """Hold rows out without stratifying, since a guarantee needs a plain sample."""
    if (n_held_out := math.ceil(share * n_rows)) == n_rows:
        raise ValueError(
            f"holdout={share} leaves no row to fit on (n_samples={n_rows}). Give more "
            "rows, or lower holdout."
        )
    order = np.random.default_rng(seed).permutation(n_rows)
    return np.sort(order[n_held_out:]), np.sort(order[:n_held_out])


def fit_and_ask(
    template: Any, X: Data, y: Array, params: dict[str, Any], split: Split, where: str
) -> tuple[Any, OutputTable]:
    """Fit a copy on a split's training rows, and ask its members about the rest."""
    train, test = split
    X_train, X_test = cut_fold(X, train, test, is_pairwise(template))
    estimator = fresh_copy(template)
    with (
        add_note(f"Raised by the wrapped estimator, {where}."),
        cut_from(X, train, X_train),
        cut_from(X, test, X_test),
    ):
        estimator.fit(X_train, y[train], **cut_params(params, train, len(y)))
        return estimator, unwrap(estimator).outputs(X_test)


def rule_of(estimator: Any) -> Rule:
    """Give the rule of the combiner in an estimator, fitted or not."""
    return final_estimator(estimator)._next_rule()  # noqa: SLF001


def warn_of_seen_rows(fitted: Any, parts: list[OutputTable], y: Array) -> None:
    """Warn of members that were trained before, and are too good on these rows."""
    table, members = parts[0], unwrap(fitted).members
    trained = [
        name
        for name in table.member_names
        if is_trained(fitted)
        or is_trained(members.get(name))  # as a stored member is
        or holds_trained(members[name])
    ]
    if trained:
        if parts[1:]:
            table = OutputTable(np.hstack([p.by_member for p in parts]), table.panel)
        truth = Codec(table.classes).encode(y).astype(np.intp)
        warn_of_leaks(table, truth, np.ones(len(y)), trained)
