"""Who gets which fit parameter, with or without scikit-learn's metadata routing."""

from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)

from skcombine._checks import check_sample_weight, listing, show, warn
from skcombine._core.members import Members, Params, is_trained
from skcombine._core.splits import is_splitter
from skcombine._sklearn import is_ensemble, last_step
from skcombine._types import Floats
from skcombine.exceptions import LeakWarning

_OWN_PARAMS = ("sample_weight", "groups")


class Routed(NamedTuple):
    """Fit parameters, sorted by who takes them."""

    weight: Floats | None
    splitter: Params
    members: dict[str, Params]


def is_routing_enabled() -> bool:
    """Tell whether the user switched metadata routing on."""
    return get_config()["enable_metadata_routing"]


def make_router(owner: Any, members: Members) -> MetadataRouter:
    """Describe the routing to an estimator itself, its members and its splitter."""
    router = MetadataRouter(owner=type(owner).__name__).add_self_request(owner)
    to_fit = MethodMapping().add(caller="fit", callee="fit")
    for name, member in members.items():
        if _can_request(member):
            router.add(method_mapping=to_fit, **{name: member})
    if is_splitter(getattr(owner, "cv", None)):
        to_split = MethodMapping().add(caller="fit", callee="split")
        router.add(method_mapping=to_split, cv=owner.cv)
    return router


def route(owner: Any, members: Members, params: Params, n_rows: int) -> Routed:
    """Sort the parameters of ``owner.fit``."""
    params = {name: value for name, value in params.items() if value is not None}
    addressed = {name: params.pop(name) for name in [*params] if "__" in name}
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
    fitted = [name for name in members if not is_trained(members[name])]
    for path, value in addressed.items():
        name, _, param = path.partition("__")
        if name not in members and hasattr(owner, "estimator"):
            name, param = "estimator", path  # a wrapper passes it on as it is
        if name not in fitted:
            raise TypeError(
                f"{type(owner).__name__}.fit got {path!r}, but fits no member named "
                f"{name!r}. It fits {listing(fitted) or 'none'}."
            )
        routed.members[name][param] = value
    return routed


def _as_requested(owner: Any, members: Members, params: Params) -> Routed:
    routed = process_routing(owner, "fit", **params)
    requests = BaseEstimator.get_metadata_routing(owner).fit.requests
    own = {name: params[name] for name in params if requests.get(name, False)}
    to_splitter = _only(own, "groups")
    if is_splitter(getattr(owner, "cv", None)):
        to_splitter = dict(routed["cv"]["split"])
        if "groups" in own and not to_splitter:
            warn(
                f"cv={show(owner.cv)} ignores groups, so one group can be on both "
                "sides of a split. Give a fold count or a splitter that knows groups.",
                LeakWarning,
            )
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
    prefix, final = last_step(member)
    if is_ensemble(final):
        return {prefix + name: value for name, value in params.items()}
    return _only(params, "sample_weight")


def _only(params: Params, name: str) -> Params:
    return {name: params[name]} if name in params else {}
