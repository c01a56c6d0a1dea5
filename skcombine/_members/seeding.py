"""Giving every unseeded member a seed of its own."""

import hashlib
from typing import Any

from sklearn.utils import check_random_state

from skcombine._members.kinds import fresh_copy, has_params, is_trained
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


def seeded_copy(name: str, member: Any, seed: int | None) -> Any:
    """Copy a member, seeding each step that has no seed of its own.

    Seeds come from names, so reordering or dropping members changes no other's fit.
    """
    member = fresh_copy(member)
    if seed is None or is_trained(member):
        return member
    if has_params(member) and hasattr(member, "set_params"):
        params = member.get_params(deep=True)
        # A nested combiner shares its trained members with the user.
        shared = tuple(
            f"{path}__"
            for path, value in params.items()
            if hasattr(value, "predict") and is_trained(value)
        )
        member.set_params(
            **{
                path: _seed_for(seed, f"{name}__{path}")
                for path, value in params.items()
                if path.rpartition("__")[2] == "random_state" and value is None
                if not path.startswith(shared)
            }
        )
    elif getattr(member, "random_state", 0) is None:
        member.random_state = _seed_for(seed, name)
    return member


def _seed_for(seed: int, path: str) -> int:
    digest = hashlib.sha256(f"{seed}:{path}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
