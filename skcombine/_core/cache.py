"""Remembering member fits on disk, under a key that covers all they depend on.

A needless refit costs time, and a stale fit is wrong. A pickle only names its code,
so only code that is installed, and changes by being installed again, gets a key.
"""

import os
import pickle
import sys
import sysconfig
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import joblib
import numpy as np
import sklearn

from skcombine._checks import listing, show

_SKCOMBINE = Path(__file__).resolve().parents[1]
_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()
_SITE_FOLDERS = {"site-packages", "dist-packages"}


def check_memory(memory: Any) -> Any:
    """Give a ``joblib.Memory``, or None if nothing is to be cached."""
    if isinstance(memory, str | os.PathLike):
        return joblib.Memory(os.fspath(memory), verbose=0)
    if memory is not None and not hasattr(memory, "cache"):
        raise ValueError(
            f"memory must be None, a path or a joblib.Memory; got {show(memory)}."
        )
    return None if getattr(memory, "location", "") is None else memory


def remembered(
    memory: Any,
    key: str,
    work: Callable[[], Any],
    is_worth_keeping: Callable[[Any], bool],
) -> Any:
    """Load the result stored under the key, or do the work and store it.

    joblib writes entries atomically and recomputes one that it cannot read. A result
    that is damaged, was not kept or cannot be loaded is simply made again.
    """
    fresh = []

    def work_and_pack() -> bytes:
        fresh.append(work())
        return pack(fresh[0]) if is_worth_keeping(fresh[0]) else b""

    entry = memory.cache(_entry, ignore=["make"])
    stored = entry(key, work_and_pack)
    if not fresh:
        with suppress(Exception):
            return unpack(stored)
        getattr(entry, "call", _entry)(key, work_and_pack)  # call overwrites the entry
    return fresh[0]


def _entry(key: str, make: Callable[[], bytes]) -> bytes:
    return make()


def pack(result: Any) -> bytes:
    """Pickle a result behind a checksum; give no bytes if it cannot be pickled."""
    # The standard pickler loads a forest several times faster than joblib's. The
    # second form carries code by value, as a worker needs for a script's classes.
    for wrap in (lambda same, **_: same, joblib.wrap_non_picklable_objects):
        with suppress(Exception):
            data = pickle.dumps(wrap(result, keep_wrapper=False), protocol=5)
            return zlib.crc32(data).to_bytes(4) + data
    return b""


def unpack(stored: bytes) -> Any:
    """Undo `pack`, or raise if the bytes have changed."""
    data = memoryview(stored)[4:]
    if zlib.crc32(data).to_bytes(4) != stored[:4]:
        raise pickle.UnpicklingError("The cache entry is damaged.")
    return pickle.loads(data)


def fingerprint(*inputs: Any) -> str:
    """Hash the inputs of a fit and the files of their code.

    A ``PicklingError`` says why no key would tell these inputs from later ones.
    """
    finder = _CodeFinder()
    try:
        finder.dump(inputs)
        values = joblib.hash(inputs, coerce_mmap=True)
    except Exception as error:  # a __reduce__ may raise anything
        raise pickle.PicklingError("it cannot be pickled") from error
    modules = set(chain.from_iterable(map(_modules_behind, finder.found.values())))
    if own := {name for name, file in modules if not _is_installed(name, file)}:
        raise pickle.PicklingError(f"it uses code from {listing(sorted(own))}")
    return joblib.hash([values, sorted({_stamp(file) for _, file in modules if file})])


def environment() -> list[Any]:
    """Describe what every fit depends on, down to the packages' own dependencies."""
    # After an upgrade this process still runs the old code, so its fits must not be
    # found by a new process, for which the two lists are equal.
    return [sys.version, sklearn.get_config(), _INSTALLED_AT_IMPORT, _installed()]


class _CodeFinder(pickle.Pickler):
    """Pickles to nowhere, and collects the classes and functions on the way."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=lambda data: None), protocol=5)
        self.found: dict[int, Any] = {}

    def reducer_override(self, obj: Any) -> Any:
        code = obj if callable(obj) else type(obj)  # a __reduce__ may hide the class
        self.found[id(code)] = code
        if type(obj) is np.ndarray and not obj.dtype.hasobject:
            return tuple, ()  # it holds no code, and pickling might copy it
        return NotImplemented


def _modules_behind(code: Any) -> Iterator[tuple[str, str | None]]:
    """Give the name and file of the code's module, and of those of its methods."""
    if name := getattr(code, "__module__", None):
        files = (
            getattr(sys.modules.get(module), "__file__", None)
            for module in (name, name.partition(".")[0])
        )
        yield name, next(filter(None, files), None)
    # A method may have been patched in. Its globals tell, even under functools.wraps.
    for base in code.__mro__ if isinstance(code, type) else ():
        for value in list(vars(base).values()):
            if isinstance(value, staticmethod | classmethod):
                value = value.__func__
            method = value.fget if isinstance(value, property) else value
            home = method.__globals__ if isinstance(method, FunctionType) else {}
            if "__file__" in home or home.get("__name__") == "__main__":
                yield str(home.get("__name__")), home.get("__file__")


def _is_installed(name: str, file: str | None) -> bool:
    if name == "__main__":
        return False
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    if file is None:
        return is_standard
    path = Path(os.path.realpath(file))  # an editable install may be a link
    return path.is_file() and (
        not _SITE_FOLDERS.isdisjoint(path.parts)
        or path.is_relative_to(_SKCOMBINE)
        or (is_standard and path.is_relative_to(_STDLIB))
    )


def _installed() -> list[str]:
    """Stamp each package's record, and our own files, which may be a checkout."""
    sites = [path for path in map(Path, sys.path) if path.name in _SITE_FOLDERS]
    records = [record for site in sites for record in site.glob("*-info")]
    return [_stamp(path) for path in sorted([*records, *_SKCOMBINE.rglob("*.py")])]


def _stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except OSError:  # being uninstalled
        return str(path)
    # A reproducible build fixes the first time, but it cannot fix the second.
    return f"{path} {status.st_mtime_ns} {status.st_ctime_ns}"


_INSTALLED_AT_IMPORT = _installed()
