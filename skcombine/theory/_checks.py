"""Checks of the counts and probabilities that describe an ensemble."""

from typing import Any

import numpy as np

from skcombine._arguments import as_floats, check_number, is_whole, require_each
from skcombine._messages import show
from skcombine._types import Floats


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return a whole number as a Python int, which cannot overflow."""
    if not is_whole(value) or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {span}; got {show(value)}.")
    return int(value)


def check_quota(quota: object, n_members: int) -> int:
    """Return how many members must be right, which by default is more than half."""
    if quota is None:
        return n_members // 2 + 1
    return check_count("quota", quota, most=n_members)


def check_share(name: str, value: object) -> float:
    """Return one number from 0 to 1."""
    return check_number(name, value, lambda x: 0 <= x <= 1, "a number from 0 to 1")


def check_per_member(name: str, values: Any) -> Floats:
    """Return a finite number for each of one or more members."""
    wanted = f"{name} must be a list of finite numbers, one for each member"
    checked = as_floats(values, wanted)
    if checked.ndim != 1 or not checked.size:
        raise ValueError(f"{wanted}; got {show(values)}, of shape {checked.shape}.")
    require_each(np.isfinite(checked), checked, wanted)
    return checked


def check_accuracies(name: str, values: object) -> Floats:
    """Return a number from 0 to 1 for each of one or more members."""
    checked = check_per_member(name, values)
    is_share = (checked >= 0) & (checked <= 1)
    require_each(is_share, checked, f"{name} must hold numbers from 0 to 1")
    return checked
