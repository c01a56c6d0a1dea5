"""Giving every part of a member a seed of its own, from one `random_state`."""

import hashlib
import inspect
from typing import Any

from sklearn.utils import check_random_state

from skcombine._members.estimators import has_params, is_trained
from skcombine._members.splits import is_splitter, shuffles_unseeded
from skcombine._messages import show
from skcombine._types import Seed


def draw_seed(random_state: Seed) -> int | None:
    """Reduce ``random_state`` to one integer for this fit, or None."""
    if random_state is None:
        return None
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError:
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1, or a "
            f"numpy.random.RandomState; got {show(random_state)}."
        ) from None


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
