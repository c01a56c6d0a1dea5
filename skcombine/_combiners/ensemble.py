"""Making a list of named members work with scikit-learn's tools."""

import copy
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Bunch, Tags
from sklearn.utils.metadata_routing import MetadataRouter

from skcombine._arguments import is_word
from skcombine._estimator import Estimator
from skcombine._interop import side_by_side
from skcombine._members.kinds import has_params, inherit_input_tags
from skcombine._members.roster import (
    Estimators,
    active_members,
    copy_roster,
    named_pairs,
)
from skcombine._members.routing import make_router


class Ensemble(Estimator):
    """Nested parameters, cloning, tags, routing and the diagram."""

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    estimators: Estimators
    estimators_: list[Any]
    member_names_: list[str]
    _listed_names_: list[str]  # dropped members too

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members by name; a dropped one is "drop"."""
        self._check_fitted()
        if not self.estimators_:
            return Bunch()
        fitted = dict(zip(self.member_names_, self.estimators_, strict=True))
        return Bunch(**{name: fitted.get(name, "drop") for name in self._listed_names_})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; with `deep`, also each member and its `name__param`."""
        params = BaseEstimator.get_params(self, deep=False)
        for name, member in named_pairs(self.estimators) if deep else ():
            params.setdefault(name, member)
            if has_params(member):
                nested = member.get_params(deep=True).items()
                params.update({f"{name}__{key}": value for key, value in nested})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace a member by its name, or set its `name__param`."""
        self.estimators = params.pop("estimators", self.estimators)
        pairs, own = named_pairs(self.estimators), self.get_params(deep=False)
        replaced = {
            name: params.pop(name)
            for name, _ in pairs
            if name in params and name not in own
        }
        if replaced:
            self.estimators = [(name, replaced.get(name, old)) for name, old in pairs]
        return BaseEstimator.set_params(self, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe which metadata `fit` takes and passes on."""
        return make_router(self, active_members(self.estimators))

    def __sklearn_clone__(self) -> Self:
        # The standard clone would deep-copy trained members, so it is not shown them.
        shell = copy.copy(self)
        shell.estimators = []
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimators = copy_roster(self.estimators)
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        inherit_input_tags(tags, list(active_members(self.estimators).values()))
        if is_word(self.estimators, "precomputed"):
            tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _sk_visual_block_(self) -> Any:
        pairs = named_pairs(self.estimators) or [("estimators", str(self.estimators))]
        return side_by_side(
            [name for name, _ in pairs],
            [member if has_params(member) else str(member) for _, member in pairs],
        )
