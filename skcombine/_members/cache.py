"""Remembering member fits on disk, under a key that covers all they depend on."""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import joblib

from skcombine._messages import show, warn


def check_memory(memory: Any) -> Any:
    """Give a ``joblib.Memory``, or None if nothing is to be cached."""
    if isinstance(memory, str | os.PathLike):
        return joblib.Memory(os.fspath(memory), verbose=0)
    if memory is not None and not hasattr(memory, "cache"):
        raise ValueError(
            f"memory must be None, a path or a joblib.Memory; got {show(memory)}."
        )
    return None if getattr(memory, "location", "") is None else memory


def fingerprint(what: str, *inputs: Any) -> str | None:
    """Hash the inputs of a fit; give None, with a warning, if they cannot be hashed."""
    try:
        return joblib.hash(inputs, coerce_mmap=True)
    except (pickle.PicklingError, TypeError, AttributeError):
        warn(
            f"memory is not used for {what}, which pickle cannot name in this process. "
            "Move lambdas, and classes or functions of a script, into a module."
        )
        return None


def remembered(memory: Any, key: str, work: Callable[[], Any]) -> Any:
    """Load the result stored under the key, or do the work and store it.

    joblib writes entries atomically and recomputes one that it cannot read. A result
    that cannot be stored or loaded is simply made again.
    """
    fresh = []

    def work_and_pickle() -> bytes:
        fresh.append(work())
        return _pickled(fresh[0])

    stored = memory.cache(_entry, ignore=["make"])(key, work_and_pickle)
    if fresh:
        return fresh[0]
    with suppress(Exception):
        return pickle.loads(stored)
    return work()


def _entry(key: str, make: Callable[[], bytes]) -> bytes:
    return make()


def _pickled(result: Any) -> bytes:
    # The standard pickler loads a forest several times faster than joblib's. The
    # second form carries code by value, as a worker needs for a script's classes.
    with suppress(Exception):
        return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
    with suppress(Exception):
        return pickle.dumps(
            joblib.wrap_non_picklable_objects(result, keep_wrapper=False)
        )
    return b""
