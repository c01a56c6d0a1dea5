"""Who gets which fit parameter, with or without scikit-learn's metadata routing."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from skcombine._checks import check_sample_weight, listing
from skcombine._core.members import Members, Params, inherit_input_tags, is_trained
from skcombine._core.splits import inherited_cv, is_splitter
from skcombine._estimator import Estimator
from skcombine._sklearn import is_ensemble, last_step

_OWN_PARAMS = ("sample_weight", "groups")


class Routed(NamedTuple):
    """Fit parameters, sorted by who takes them."""

    weight: Any  # None, or one for each row
    splitter: Params
    members: dict[str, Params]


class MetaEstimator(Estimator):
    """Holds one other estimator, to which it passes X and the metadata of `fit`."""

    estimator: Any

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe which metadata `fit` takes and passes on."""
        return make_router(self, {"estimator": self.estimator})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        inherit_input_tags(tags, [self.estimator])
        return tags


def is_routing_enabled() -> bool:
    """Tell whether the user switched metadata routing on."""
    return get_config()["enable_metadata_routing"]


def make_router(owner: Any, members: Members) -> MetadataRouter:
    """Describe the routing to an estimator itself, its members and its splitter."""
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    to_fit = MethodMapping()
    to_split = MethodMapping()
    for caller in ("fit", "fit_transform"):
        to_fit.add(caller=caller, callee="fit")
        to_split.add(caller=caller, callee="split")
    for name, member in members.items():
        if _can_request(member):
            router.add(method_mapping=to_fit, **{name: member})
    if is_splitter(cv := _cv_of(owner)):
        router.add(method_mapping=to_split, cv=cv)
    return router


def route(owner: Any, members: Members, params: Params, n_rows: int) -> Routed:
    """Sort the parameters of ``owner.fit``."""
    groups = [params[path] for path in spellings("groups", owner, params)]
    if any(not np.array_equal(groups[0], other) for other in groups[1:]):
        raise ValueError(
            f"{listing(spellings('groups', owner, params))} differ, and the folds can "
            "keep only one grouping whole. Give the same groups to each."
        )
    weights = [params[path] for path in spellings("sample_weight", owner, params)]
    addressed = {path: value for path, value in params.items() if "__" in path}
    params = {
        name: value
        for name, value in params.items()
        if value is not None and name not in addressed
    }
    if "sample_weight" in params:
        params["sample_weight"] = check_sample_weight(params["sample_weight"], n_rows)
    if is_routing_enabled():
        routed = _as_requested(owner, members, params)
    elif others := params.keys() - _OWN_PARAMS:
        raise TypeError(
            f"{type(owner).__name__}.fit got {listing(sorted(others))}, but takes only "
            f"sample_weight and groups. Pass name__{min(others)}= to send it to the "
            "member of that name, or call "
            "sklearn.set_config(enable_metadata_routing=True) and set_fit_request on "
            "each member that should get it."
        )
    else:
        shared = {name: _for_member(member, params) for name, member in members.items()}
        routed = Routed(params.get("sample_weight"), _only(params, "groups"), shared)
    if groups and "groups" not in params:
        routed.splitter["groups"] = groups[0]
    if weights and "sample_weight" not in params:
        routed = routed._replace(weight=weights[0])
    for path, value in addressed.items():
        _deliver(owner, members, path, value, routed)
    return routed


def spellings(name: str, owner: Any, params: Params) -> list[str]:
    """List the parameters that give "groups" or "sample_weight", under any name.

    Rows that belong together for one member do so for all. But a member's own weights
    say nothing of how much a row counts, so only the combiner's are listed.
    """
    combiner = owner
    prefixes = {""}  # a wrapper's "estimator__" may be left out
    while is_ensemble(combiner) and hasattr(combiner, "estimator"):
        steps, combiner = last_step(combiner.estimator)
        ways = "", steps, "estimator__", f"estimator__{steps}"
        prefixes = {prefix + way for prefix in prefixes for way in ways}
    paths = {prefix + name for prefix in prefixes}
    if name == "groups":
        paths |= {path for path in params if path.endswith("__groups")}
    if is_routing_enabled() and name == "groups":
        paths |= _group_aliases(get_routing_for_object(owner))
    elif is_routing_enabled() and is_ensemble(combiner):
        paths.add(_own_requests(combiner).fit.requests.get(name))
    return [path for path in params if path in paths and params[path] is not None]


def batch_weight(estimator: Any, weight: Any) -> Any:
    """Give the weights of a `partial_fit`, or None if the estimator declines them.

    With no request for that method, the one for `fit` holds.
    """
    if is_routing_enabled() and isinstance(estimator, BaseEstimator):
        requests = _own_requests(estimator)
        for method in (requests.partial_fit, requests.fit):
            if (request := method.requests.get("sample_weight")) is not None:
                return weight if request is True else None
    return weight


def _deliver(owner: Any, members: Members, path: str, value: Any, to: Routed) -> None:
    """Give ``name__param`` to that member, in place of what all members get."""
    name, _, param = path.partition("__")
    if name not in members and hasattr(owner, "estimator"):
        name, param = "estimator", path  # a wrapper passes it on as it is
    fitted = [name for name in members if not is_trained(members[name])]
    if name not in fitted:
        raise TypeError(
            f"{type(owner).__name__}.fit got {path!r}, but fits no member named "
            f"{name!r}. It fits {listing(fitted) or 'none'}."
        )
    prefix, final = last_step(members[name])
    if param in _OWN_PARAMS and not is_routing_enabled():
        param = prefix + param
    to.members[name][param] = value
    if value is None and not is_ensemble(final):  # which has members to pass it to
        del to.members[name][param]


def _cv_of(owner: Any) -> Any:
    return inherited_cv(getattr(owner, "cv", "auto"), getattr(owner, "estimator", None))


def _own_requests(estimator: Any) -> Any:
    """Give what an estimator requests for itself, and not for its parts."""
    return BaseEstimator.get_metadata_routing(estimator)


def _group_aliases(routing: Any) -> set[Any]:
    """Give what each consumer, at any depth, has set as its request for groups."""
    if isinstance(routing, MetadataRouter):
        return {alias for _, pair in routing for alias in _group_aliases(pair.router)}
    return {method.requests.get("groups") for method in (routing.fit, routing.split)}


def _as_requested(owner: Any, members: Members, params: Params) -> Routed:
    routed = process_routing(owner, "fit", **params)
    requests = _own_requests(owner).fit.requests
    own = {name: params[name] for name in params if requests.get(name, False)}
    to_splitter = _only(own, "groups")
    if is_splitter(_cv_of(owner)):
        to_splitter |= routed["cv"]["split"]
    to_members = {
        name: dict(routed[name]["fit"])
        if _can_request(member)
        else _only(own, "sample_weight")
        for name, member in members.items()
    }
    return Routed(own.get("sample_weight"), to_splitter, to_members)


def _can_request(member: Any) -> bool:
    return hasattr(member, "get_metadata_routing") and not is_trained(member)


def _for_member(member: Any, params: Params) -> Params:
    """Give weights to all, and groups to a nested combiner, which splits rows too."""
    shared = groups_for(member, params.get("groups"))
    if "sample_weight" in params:
        shared[f"{last_step(member)[0]}sample_weight"] = params["sample_weight"]
    return shared


def groups_for(estimator: Any, groups: Any, prefix: str = "") -> Params:
    """Address any groups to a combiner, or to each that is a step of a Pipeline."""
    if not isinstance(estimator, Pipeline):
        takes_them = groups is not None and is_ensemble(estimator)
        return {f"{prefix}groups": groups} if takes_them else {}
    addressed: Params = {}
    for name, step in estimator.steps:
        addressed |= groups_for(step, groups, f"{prefix}{name}__")
    return addressed


def _only(params: Params, name: str) -> Params:
    return {name: params[name]} if name in params else {}
