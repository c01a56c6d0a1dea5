"""The ``estimators`` argument: reading, checking and copying the list."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Literal, TypeAlias

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from skcombine._arguments import is_word
from skcombine._estimator import Estimator
from skcombine._interop import final_estimator
from skcombine._members.kinds import (
    fresh_copy,
    is_frozen,
    is_trained,
    parts_of,
    tags_of,
)
from skcombine._messages import listing, show

Estimators: TypeAlias = Sequence[tuple[str, Any]] | Literal["precomputed"]


def named_pairs(estimators: Any) -> list[tuple[str, Any]]:
    """Give the (name, member) pairs; none for "precomputed" or for junk."""
    if isinstance(estimators, list | tuple) and all(map(_is_pair, estimators)):
        return [(name, member) for name, member in estimators]
    return []


def active_members(estimators: Any) -> dict[str, Any]:
    """Give the members that are not dropped, by name."""
    pairs = named_pairs(estimators)
    return {name: member for name, member in pairs if not is_word(member, "drop")}


def copy_roster(estimators: Any) -> Any:
    """Copy the list for `clone`, sharing the trained members."""
    if isinstance(estimators, list | tuple):
        return type(estimators)(map(copy_roster, estimators))
    return fresh_copy(estimators)


def holds_trained(estimator: Any) -> bool:
    """Tell whether there is a combiner with a trained member, at any depth."""
    return any(
        is_trained(member)
        for part in parts_of(estimator)
        if isinstance(part, Estimator)
        for member in active_members(vars(part).get("estimators")).values()
    )


def check_roster(
    estimators: Any, reserved: Collection[str], methods: Sequence[str]
) -> dict[str, Any]:
    """Give the active members, if each is well named and has one of the methods."""
    pairs = named_pairs(estimators)
    if not pairs:
        raise ValueError(
            "estimators must be a non-empty list of (name, member) pairs, such as "
            f"[('tree', DecisionTreeClassifier())], or 'precomputed'; "
            f"got {show(estimators)}."
        )
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(
                f"The member name {name!r} is used {count} times in estimators. "
                "Names must be unique."
            )
        if "__" in name or name in reserved:
            raise ValueError(
                f"The member name {name!r} would confuse set_params. Choose one with "
                f"no '__' that is not an argument ({listing(reserved, 20)})."
            )
    members = active_members(estimators)
    if not members:
        raise ValueError("Every member in estimators is 'drop'; keep at least one.")
    for name, member in members.items():
        _check_member(name, member)
        choose_method(name, member, methods)
    return members


def choose_method(name: str, member: Any, methods: Sequence[str]) -> str:
    """Name the first of the methods that the member has; a function can predict."""
    for method in methods:
        if hasattr(member, method):
            return method
    if (
        "predict" in methods
        and callable(final_estimator(member))
        and is_trained(member)
    ):
        return "__call__"
    advice = (
        "Give a classifier, a function from X to labels, or 'drop'."
        if "predict" in methods
        else "Wrap it in CalibratedClassifierCV, or combine labels with VotingCombiner."
    )
    raise ValueError(
        f"Member {name!r} ({show(member)}) has no {' or '.join(methods)} method. "
        f"{advice}"
    )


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
            "be a classifier."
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
