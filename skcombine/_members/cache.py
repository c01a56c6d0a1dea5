"""Remembering member fits on disk, under a key that covers all they depend on."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

import joblib
import sklearn

from skcombine._members.kinds import parts_of
from skcombine._messages import show, warn
from skcombine._version import __version__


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
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        warn(
            f"memory is not used for {what}, which cannot be pickled ({error}). Define "
            "functions and classes at the top level of a module."
        )
        return None


def code_behind(member: Any) -> list[Any]:
    """Describe the code that a member runs, which its pickle only names."""
    owners = {
        owner: None
        for part in parts_of(member)
        for owner in ([part] if inspect.isfunction(part) else type(part).__mro__)
    }
    return [__version__, sklearn.get_config(), *map(_describe, owners)]


def remembered(memory: Any, key: str, work: Callable[[], Any]) -> Any:
    """Load the result stored under the key, or do the work and store it.

    joblib writes entries atomically and recomputes one that it cannot read.
    """
    return pickle.loads(memory.cache(_pickled, ignore=["work"])(key, work))


def _pickled(key: str, work: Callable[[], Any]) -> bytes:
    # The standard pickler loads a forest several times faster than joblib's.
    return pickle.dumps(work(), pickle.HIGHEST_PROTOCOL)


def _describe(owner: Any) -> Any:
    """Give an installed package's version, and otherwise the code itself."""
    package = sys.modules.get(str(owner.__module__).partition(".")[0])
    if "-packages" in str(getattr(package, "__file__", "")):
        return str(getattr(package, "__version__", ""))
    functions = [owner] if inspect.isfunction(owner) else vars(owner).values()
    return [_bytecode(f.__code__) for f in functions if inspect.isfunction(f)]


def _bytecode(code: Any) -> Any:
    if not inspect.iscode(code):
        return code
    return code.co_code, code.co_names, [_bytecode(item) for item in code.co_consts]
