"""Scoring that knows abstentions, and named members in scikit-learn's tools."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import MetadataRouter

from skcombine._arguments import check_sample_weight, is_word
from skcombine._data.vote_table import warn_of_unaligned
from skcombine._estimator import Ensemble, Estimator, is_defined_below
from skcombine._inputs import check_same_length, count_rows
from skcombine._interop import side_by_side
from skcombine._labels import as_array, check_labels, check_same_kind, is_rejected
from skcombine._members.estimators import (
    Estimators,
    active_members,
    copy_estimators,
    has_params,
    inherit_input_tags,
    is_precomputed,
    named_pairs,
)
from skcombine._members.routing import make_router
from skcombine._messages import warn
from skcombine._types import Data, Floats
from skcombine.exceptions import QualityWarning
from skcombine.rules._vote import Vote

#: Arguments that came after release 0.1, when a member could have any of these names.
#: A class attribute gives each its default, for older pickles and subclasses.
ADDED_ARGUMENTS = {"early_exit", "on_error", "shrink_to", "silence"}


class AbstainingMixin(ClassifierMixin):
    """A `score` that knows the reject label, and a way to abstain as a member."""

    def score(
        self: Any, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the accuracy, counting an abstention as wrong.

        A search on this score always picks the lowest `alpha`, so it warns on meeting
        an abstention. Search with `skcombine.metrics.make_reject_scorer` instead.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.
        y : array-like of shape (n_rows,)
            Their true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        float
            The share of all rows that got the right answer.
        """
        warn_of_unaligned(X, y)
        self._check_fitted()
        truth = check_labels(y)  # before any member is paid for
        check_same_length(count_rows(X), len(truth))
        check_same_kind("y", truth[0], "classes_", self.classes_[0])
        answers = self.predict(X)
        abstains = is_rejected(answers, self.reject_label_)
        if abstains.any():
            warn(
                "score counts an abstention as an error, so a search on it always "
                "picks the lowest alpha. Say what an abstention costs: "
                "GridSearchCV(combiner, grid, scoring=make_reject_scorer("
                "reject_cost=0.2)), with make_reject_scorer from skcombine.metrics.",
                QualityWarning,
            )
        weight = check_sample_weight(sample_weight, len(truth))
        return float(np.average((answers == truth) & ~abstains, weights=weight))

    def _answered_proba(self: Any, X: Data) -> Floats:
        view = self._view()
        own = (
            (self, "predict"),
            (self, "predict_proba"),
            (view.combiner, "predict_proba"),
        )
        if not any(is_defined_below(*method, "_view") for method in own):
            table = view.needed_outputs(X)  # once for both
            proba = view.proba(table)
            abstains = view.answers(table) == len(self.classes_)
        else:  # a user's subclass has the last word
            proba = np.array(self.predict_proba(X), dtype=np.float64)
            abstains = is_rejected(as_array(self.predict(X)), self.reject_label_)
        proba[abstains] = np.nan
        return proba


class MemberParamsMixin(Estimator):
    """Nested parameters, and cloning that shares the trained members."""

    estimators: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; with `deep`, also each member and its `name__param`."""
        params = BaseEstimator.get_params(self, deep=False)
        if not deep:
            return params
        members = dict(named_pairs(self.estimators))
        for name, part in ({"rule": params.get("rule")} | members).items():
            if has_params(part):
                nested = part.get_params(deep=True).items()
                params.update({f"{name}__{key}": value for key, value in nested})
        return (
            members
            | params
            | {name: members[name] for name in members.keys() & ADDED_ARGUMENTS}
        )

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace a member by its name, or set its `name__param`."""
        self.estimators = params.pop("estimators", self.estimators)
        pairs, own = named_pairs(self.estimators), self.get_params(deep=False)
        replaced = {
            name: params.pop(name)
            for name, _ in pairs
            if name in params
            if name not in own or (name in ADDED_ARGUMENTS and _is_member(params[name]))
        }
        if replaced:
            self.estimators = [(name, replaced.get(name, old)) for name, old in pairs]
        is_default_rule = "rule" in own and params.get("rule", own["rule"]) is None
        if is_default_rule and any(name.startswith("rule__") for name in params):
            params["rule"] = Vote()
        return BaseEstimator.set_params(self, **params)

    def __sklearn_clone__(self) -> Self:
        # The standard clone would deep-copy trained members, so it is not shown them.
        shell = copy.copy(self)
        shell.estimators = []
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimators = copy_estimators(self.estimators)
        return twin


class NamedMembersMixin(MemberParamsMixin, Ensemble):
    """The members by name, and the tags, routing and diagram that follow from them."""

    estimators: Estimators
    estimators_: list[Any]
    member_names_: list[str]
    _listed_names_: list[str]  # dropped members too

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

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe which metadata `fit` takes and passes on."""
        return make_router(self, active_members(self.estimators))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        inherit_input_tags(tags, list(active_members(self.estimators).values()))
        if is_precomputed(self.estimators):
            tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _sk_visual_block_(self) -> Any:
        pairs = named_pairs(self.estimators) or [("estimators", str(self.estimators))]
        return side_by_side(
            [name for name, _ in pairs],
            [member if has_params(member) else str(member) for _, member in pairs],
        )


def _is_member(value: Any) -> bool:
    """Tell a member from the word or the flag that an added argument takes."""
    return is_word(value, "drop") or not isinstance(value, str | bool | np.bool_)
