"""Describing the code that a member runs, which its pickle only names."""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import sklearn

from skcombine._members.estimators import parts_of
from skcombine._version import __version__


def code_behind(member: Any) -> list[Any]:
    """List what a cache key must cover besides the member's parameters.

    That is the version of each installed package, and the user's own code itself, with
    the helpers that it calls. A function given as a parameter has no parameters of its
    own to say what it does, so the global values that it reads count too.
    """
    found: list[Any] = [__version__, sklearn.get_config()]
    seen: set[Any] = set()
    for part in parts_of(member):
        if inspect.isfunction(part):
            found.extend(_describe(part, seen, with_values=True))
        else:
            found.extend(_describe(type(part), seen, with_values=False))
    return found


def _describe(owner: Any, seen: set[Any], with_values: bool) -> Iterator[Any]:
    if owner in seen:
        return
    seen.add(owner)
    top_name = str(owner.__module__).partition(".")[0]
    package = sys.modules.get(top_name)
    if top_name in sys.stdlib_module_names:
        return
    if top_name in ("sklearn", "skcombine") or "-packages" in str(
        getattr(package, "__file__", "")
    ):
        yield str(getattr(package, "__version__", ""))
        return
    if inspect.isclass(owner):
        used = [*owner.__bases__, *vars(owner).values()]
    else:
        yield _bytecode(owner.__code__)
        yield [*(owner.__defaults__ or ()), owner.__kwdefaults__]
        used = [owner.__globals__.get(name) for name in _names(owner.__code__)]
    for value in used:
        value = getattr(value, "__func__", value)  # static and class methods
        if inspect.isfunction(value) or inspect.isclass(value):
            yield from _describe(value, seen, with_values and inspect.isfunction(value))
        elif with_values and not inspect.ismodule(value):
            yield value


def _names(code: CodeType) -> list[str]:
    nested = filter(inspect.iscode, code.co_consts)
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]


def _bytecode(code: Any) -> Any:
    if not inspect.iscode(code):
        return code
    return code.co_code, code.co_names, [_bytecode(item) for item in code.co_consts]
