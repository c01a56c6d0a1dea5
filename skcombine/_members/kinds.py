"""What kind of thing a member is, and what it holds."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags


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


def parts_of(
    member: Any, is_sealed: Callable[[Any], bool] = lambda part: False
) -> Iterator[Any]:
    """Walk a member and all that it is configured with, but not into sealed parts."""
    seen, waiting = {}, [member]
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
