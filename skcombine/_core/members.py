"""The ``estimators`` argument: what kind each member is, and its nested parameters."""

import copy
import hashlib
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from skcombine._checks import NO_REGRESSION, check_seed, is_word, listing, show
from skcombine._core.splits import is_splitter, shuffles_unseeded
from skcombine._estimator import Estimator
from skcombine._types import Seed
from skcombine.rules._auto import Auto

Estimators: TypeAlias = (
    Sequence[tuple[str, Any]] | Literal["precomputed", "precomputed_binary"]
)
Members: TypeAlias = dict[str, Any]  # by name
Params: TypeAlias = dict[str, Any]  # of a call to fit


def is_precomputed(estimators: Any) -> bool:
    """Tell whether X holds the members' outputs."""
    return is_word(estimators, "precomputed") or is_word(
        estimators, "precomputed_binary"
    )


def named_pairs(estimators: Any) -> list[tuple[str, Any]]:
    """Give the (name, member) pairs; none for "precomputed" or for junk."""
    if isinstance(estimators, list | tuple) and all(map(_is_pair, estimators)):
        return [*map(tuple, estimators)]
    return []


def active_members(estimators: Any) -> Members:
    """Give the members that are not dropped, by name."""
    pairs = named_pairs(estimators)
    return {name: member for name, member in pairs if not is_word(member, "drop")}


def needs_fitting(members: Members) -> bool:
    """Tell whether any of these members is not trained yet."""
    return not all(map(is_trained, members.values()))


def copy_estimators(estimators: Any) -> Any:
    """Copy the list for `clone`, sharing the trained members."""
    if _is_pair(estimators):
        return type(estimators)([estimators[0], named_copy(*estimators)])
    if isinstance(estimators, list | tuple):
        return type(estimators)(map(copy_estimators, estimators))
    return fresh_copy(estimators)


def trained_parts(estimator: Any) -> list[Any]:
    """List the trained members of every combiner in an estimator, at any depth."""
    return [
        member
        for part in parts_of(estimator)
        if isinstance(part, Estimator)
        for member in active_members(vars(part).get("estimators")).values()
        if is_trained(member)
    ]


def holds_trained(estimator: Any) -> bool:
    """Tell what is trained or has a trained member, which may hold a lock or change."""
    return is_trained(estimator) or bool(trained_parts(estimator))


def answers_from_trained(member: Any) -> bool:
    """Tell a member that is trained, or is fitted around a classifier that is."""
    frozen = filter(is_frozen, parts_of(member))
    holds_frozen = any(hasattr(part, "classes_") for part in frozen)
    return holds_frozen or holds_trained(member)


def has_threshold(member: Any) -> bool:
    """Tell a member whose label is by design not always its likeliest class."""
    kinds = FixedThresholdClassifier, TunedThresholdClassifierCV
    return any(isinstance(part, kinds) for part in parts_of(member))


def reads_stored_outputs(estimator: Any) -> bool:
    """Tell whether there is a combiner of stored outputs, at any depth."""
    return any(
        isinstance(part, Estimator) and is_precomputed(vars(part).get("estimators"))
        for part in parts_of(estimator)
    )


def check_estimators(estimators: Any, reserved: Collection[str]) -> Members:
    """Give the active members, if each is a well named classifier."""
    pairs = named_pairs(estimators)
    if not pairs:
        raise ValueError(
            "estimators must be a non-empty list of (name, member) pairs, such as "
            f"[('tree', DecisionTreeClassifier())], 'precomputed' or "
            "'precomputed_binary'; "
            f"got {show(estimators)}."
        )
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1 or "__" in name or name in reserved:
            raise ValueError(
                f"The member name {name!r} would confuse set_params. Names must be "
                f"unique, with no '__', and not an argument ({listing(reserved, 20)})."
            )
    members = active_members(estimators)
    if not members:
        raise ValueError("Every member in estimators is 'drop'; keep at least one.")
    for name, member in members.items():
        _check_member(name, member)
    return members


def _is_pair(item: Any) -> bool:
    return (
        isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)
    )


def _check_member(name: str, member: Any) -> None:
    if isinstance(member, type):
        raise ValueError(
            f"Member {name!r} is the class {member.__name__}; give an instance, such "
            f"as {member.__name__}()."
        )
    tags = tags_of(member)
    if tags is not None and tags.estimator_type in ("regressor", "clusterer"):
        raise ValueError(
            f"Member {name!r} ({show(member)}) is a {tags.estimator_type}; it should "
            f"be a classifier. {NO_REGRESSION}"
        )
    inner = member.estimator if is_frozen(member) else None
    if isinstance(inner, BaseEstimator) and hasattr(inner, "fit"):
        try:
            check_is_fitted(inner)
        except NotFittedError:
            raise NotFittedError(
                f"Member {name!r} is frozen but not fitted. Fit it first, or pass it "
                "without FrozenEstimator."
            ) from None


def is_frozen(member: Any) -> bool:
    """Tell whether a member is wrapped against fitting."""
    return isinstance(member, FrozenEstimator)


def is_trained(member: Any) -> bool:
    """Tell a member that is used as it is from one that must be fitted."""
    return is_frozen(member) or not hasattr(member, "fit")


def has_params(member: Any) -> bool:
    """Tell whether a member follows scikit-learn's parameter protocol."""
    return hasattr(member, "get_params") and not isinstance(member, type)


def fresh_copy(member: Any) -> Any:
    """Clone a member, unless it is trained: it may hold a lock or a connection."""
    return member if is_trained(member) else clone(member, safe=False)


def named_copy(name: str, member: Any) -> Any:
    """Make a fresh copy, and name the member if that cannot be done."""
    try:
        return fresh_copy(member)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise type(error)(
            f"Member {name!r} cannot be cloned: {error}. If its constructor copies a "
            "list, as CatBoost's does with cat_features, give a tuple, or pass it to "
            f"fit as {name}__cat_features=. Or fit it yourself, and wrap it in "
            "FrozenEstimator."
        ) from error


def draw_seed(random_state: Seed) -> int | None:
    """Reduce ``random_state`` to one integer for this fit, or None."""
    if random_state is None:
        return None
    return int(check_seed(random_state).randint(2**31))


def seeded(name: str, member: Any, seed: int | None) -> Any:
    """Seed, in place, each step and each splitter that has no seed of its own.

    Seeds come from names, so reordering or dropping members changes no other's fit.
    """
    if seed is None or is_trained(member):
        return member
    parts = {name: member}
    if has_params(member):
        parts |= {f"{name}__{path}": part for path, part in member.get_params().items()}
    # A nested combiner shares its trained members with the user.
    shared = tuple(
        f"{path}__"
        for path, part in parts.items()
        if hasattr(part, "predict") and is_trained(part)
    )
    for path, part in parts.items():
        if not f"{path}__".startswith(shared) and _is_unseeded(part):
            if hasattr(part, "set_params"):
                part.set_params(random_state=_seed_for(seed, f"{path}__random_state"))
            else:
                part.random_state = _seed_for(seed, path)
    return member


def _is_unseeded(part: Any) -> bool:
    if is_splitter(part):
        return shuffles_unseeded(part)
    if not (has_params(part) and hasattr(part, "set_params")):
        return hasattr(part, "fit") and getattr(part, "random_state", 0) is None
    params = part.get_params(deep=False)
    if "random_state" in params:
        return params["random_state"] is None
    # CatBoost lists only the arguments that were set, and has a synonym for this one.
    accepted = inspect.signature(type(part)).parameters
    return "random_state" in accepted and params.get("random_seed") is None


def _seed_for(seed: int, path: str) -> int:
    digest = hashlib.sha256(f"{seed}:{path}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def parts_of(
    member: Any, is_sealed: Callable[[Any], bool] = lambda part: False
) -> Iterator[Any]:
    """Walk a member and all that it is configured with, but not into sealed parts."""
    seen = {}
    waiting = [member]
    while waiting:
        part = waiting.pop()
        if id(part) not in seen:
            seen[id(part)] = part  # kept alive, so that its id is not reused
            yield part
            if not is_sealed(part):
                waiting.extend(_contents(part))


def tags_of(member: Any) -> Tags | None:
    """Give a member's scikit-learn tags, if it has any."""
    try:
        return get_tags(member) if hasattr(member, "__sklearn_tags__") else None
    except (AttributeError, TypeError):  # half-built, or junk among the parameters
        return None


def is_pairwise(member: Any) -> bool:
    """Tell whether fitting a member takes a square kernel or distance matrix."""
    tags = None if is_trained(member) else tags_of(member)
    return tags is not None and tags.input_tags.pairwise


def inherit_input_tags(tags: Tags, members: list[Any]) -> None:
    """Accept what every member accepts, and demand what any member demands."""
    known = [found for found in map(tags_of, members) if found is not None]
    for name in ("sparse", "allow_nan", "string"):
        accepted = [getattr(found.input_tags, name) for found in known]
        setattr(tags.input_tags, name, 0 < sum(accepted) == len(members))
    tags.input_tags.positive_only = any(t.input_tags.positive_only for t in known)
    tags.input_tags.pairwise = any(map(is_pairwise, members))
    tags.non_deterministic = any(found.non_deterministic for found in known)


def _contents(part: Any) -> Iterable[Any]:
    if isinstance(part, list | tuple):
        return part
    if isinstance(part, dict):
        return part.values()
    if isinstance(part, partial):
        return part.func, part.args, part.keywords
    if has_params(part):
        return part.get_params(deep=False).values()
    if hasattr(part, "fit") and not isinstance(part, type):
        return getattr(part, "__dict__", {}).values()
    return ()


class MemberParamsMixin(BaseEstimator):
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
        return members | params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace a member by its name, or set its `name__param`."""
        self.estimators = params.pop("estimators", self.estimators)
        pairs = named_pairs(self.estimators)
        own = self.get_params(deep=False)
        replaced = (dict(pairs).keys() & params.keys()) - own.keys()
        if replaced:
            new = {name: params.pop(name) for name in replaced}
            self.estimators = [(name, new.get(name, old)) for name, old in pairs]
        is_default_rule = "rule" in own and params.get("rule", own["rule"]) is None
        if is_default_rule and any(name.startswith("rule__") for name in params):
            params["rule"] = Auto()
        return BaseEstimator.set_params(self, **params)

    def __sklearn_clone__(self) -> Self:
        # The standard clone would deep-copy trained members, so it is not shown them.
        shell = copy.copy(self)
        shell.estimators = []
        twin = BaseEstimator.__sklearn_clone__(shell)
        twin.estimators = copy_estimators(self.estimators)
        return twin
