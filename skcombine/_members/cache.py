"""Remembering member fits on disk, under a key that covers all they depend on.

The key errs on the safe side: a needless refit costs time, and a stale fit is wrong.
"""

import dis
import functools
import os
import pickle
import sys
import sysconfig
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import accumulate, pairwise
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import joblib
import sklearn
from joblib.hashing import NumpyHasher

from skcombine._messages import show, warn
from skcombine._version import __version__
from skcombine.exceptions import QualityWarning

_THIS_PROCESS = uuid.uuid4().hex
_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        *sklearn.__path__,
        Path(__file__).parents[1],
    )
)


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
            "Move lambdas, and classes or functions of a script, into a module.",
            QualityWarning,
        )
        return None


def remembered(memory: Any, key: str, work: Callable[[], Any]) -> Any:
    """Load the result stored under the key, or do the work and store it.

    joblib writes entries atomically and recomputes one that it cannot read. A result
    that is damaged, or cannot be stored or loaded, is simply made again.
    """
    fresh = []

    def work_and_pack() -> bytes:
        fresh.append(work())
        return pack(fresh[0])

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


def code_behind(member: Any) -> list[Any]:
    """List what a cache key must cover besides the member's pickle, which names code.

    That is the user's own code twice over: as it is in memory, with the values that it
    reads, and as it is on disk, with the files that it imports. An installed package
    counts by its version and the time when it was installed.
    """
    hasher = _CodeHasher()
    in_memory = hasher.hash_all_behind(member)
    on_disk = _stamps(hasher.files)
    return [__version__, sys.version, sklearn.get_config(), in_memory, on_disk]


class _CodeHasher(NumpyHasher):
    """Hashes an object, then each class, function and module that it leads to."""

    def __init__(self) -> None:
        super().__init__(coerce_mmap=True)  # type: ignore[no-untyped-call]
        self.files: set[Path] = set()
        self.numbers: dict[int, int] = {}
        self.found: list[Any] = []
        self.logs: set[str] = set()

    def hash_all_behind(self, member: Any) -> str:
        self.save(member)
        n_done, lists = 0, list[tuple[str, Any]]()
        while n_done < len(self.found) or lists:
            if n_done < len(self.found):
                for name, value in self._contents(self.found[n_done]):
                    if isinstance(value, list):
                        lists.append((name, value))
                    else:
                        self.save((name, value))
                n_done += 1
            # Lists wait until the code is read. One that the code appends to is a log
            # of calls, which would give each fit a new key.
            elif (named := lists.pop())[0] not in self.logs:
                self.save(named)
        return self.hash(None)  # type: ignore[no-untyped-call]

    def save(self, obj: Any) -> None:
        save: Callable[[Any], None] = super().save
        try:
            save(self._stand_in(obj))
        except Exception:  # a lock or a connection: only this very one is the same
            save(f"{_THIS_PROCESS} {id(obj)}")

    def _stand_in(self, obj: Any) -> Any:
        """Replace what pickle would only name, or refuse, with what it holds."""
        match obj:
            case type() | FunctionType() | ModuleType():
                if id(obj) not in self.numbers:
                    self.numbers[id(obj)] = len(self.found)
                    self.found.append(obj)
                return f"code {self.numbers[id(obj)]}"
            case CodeType():
                names = obj.co_names, obj.co_varnames
                return [obj.co_code, obj.co_exceptiontable, repr(names), *obj.co_consts]
            case staticmethod() | classmethod() | functools._lru_cache_wrapper():  # noqa: SLF001
                return [obj.__wrapped__]
            case property():
                return [obj.fget, obj.fset]
            case functools.cached_property():
                return [obj.func]
            case MappingProxyType():
                return dict(obj)
            case set() | frozenset():
                return ["set", *sorted(obj, key=repr)]
        return obj

    def _contents(self, owner: Any) -> Iterator[tuple[str, Any]]:
        """Give all that decides what a class, a function or a module does, by name."""
        module = _globals_of(owner)
        name, file = str(module.get("__name__")), module.get("__file__")
        yield name, getattr(owner, "__qualname__", None)
        if file:
            self.files.add(Path(file))
        if isinstance(owner, FunctionType):
            # A library's decorator holds the user's function in one of these.
            yield from vars(owner).items()
            for cell_name, cell in zip(
                owner.__code__.co_freevars, owner.__closure__ or (), strict=True
            ):
                with suppress(ValueError):  # not assigned yet
                    yield cell_name, cell.cell_contents
        if _is_installed(name, file):
            package = sys.modules.get(name.partition(".")[0])
            yield "version", str(getattr(package, "__version__", ""))
        elif isinstance(owner, FunctionType):
            yield "code", (owner.__code__, owner.__defaults__, owner.__kwdefaults__)
            yield from self._values_read(owner.__code__, module)
        else:
            yield "bases", (type(owner), *getattr(owner, "__bases__", ()))
            for key, value in list(vars(owner).items()):
                is_bookkeeping = key == "_abc_impl" or key[:2] == key[-2:] == "__"
                if not is_bookkeeping or callable(value):
                    yield key, value

    def _values_read(
        self, code: CodeType, module: dict[str, Any]
    ) -> Iterator[tuple[str, Any]]:
        uses = _scan(code)
        self.logs.update(uses.appended_to)
        yield from ((name, module[name]) for name in uses.globals if name in module)
        for level, path in uses.imports:
            self.files.update(_files_of(level, path, module.get("__file__")))
            package = str(module.get("__package__")).rsplit(".", level - 1)[0]
            names = [package, *path] if level else path
            for name in accumulate(names, "{}.{}".format):
                found = sys.modules.get(name)
                if found and not _is_installed(name, vars(found).get("__file__")):
                    yield name, found


def _globals_of(owner: Any) -> dict[str, Any]:
    if isinstance(owner, FunctionType):  # a wrapper's __module__ is the wrapped one's
        return owner.__globals__
    if isinstance(owner, ModuleType):
        return vars(owner)
    module = sys.modules.get(owner.__module__)
    return vars(module) if module else {"__name__": owner.__module__}


def _is_installed(name: str, file: str | Path | None) -> bool:
    if file is None:  # built in, or made by a package, or typed into a notebook
        top = name.partition(".")[0]
        file = getattr(sys.modules.get(top), "__file__", None)
        if file is None:
            return top in sys.stdlib_module_names
    is_library = f"-packages{os.sep}" in str(file) or str(file).startswith(_LIBRARIES)
    return is_library and name != "__main__"


class _Uses(NamedTuple):
    globals: list[str]
    appended_to: list[str]
    imports: list[tuple[int, list[str]]]  # the leading dots, and the names after them


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType) -> _Uses:
    """Find the names that code uses, in its inner functions and classes too."""
    steps = [s for s in dis.get_instructions(code) if s.opname != "EXTENDED_ARG"]
    uses = _Uses(
        [s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")],
        [a.argval for a, b in pairwise(steps) if b.argval == "append"],
        [
            (level.argval, [*filter(None, [*step.argval.split("."), name])])
            for level, names, step in zip(steps, steps[1:], steps[2:], strict=False)
            if step.opname == "IMPORT_NAME"
            for name in names.argval or [""]
        ],
    )
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for ours, theirs in zip(uses, _scan(inner), strict=True):
                ours.extend(theirs)  # type: ignore[attr-defined]
    return uses


def _stamps(files: set[Path]) -> list[str]:
    """Describe these files, and all that the user's own among them import."""
    stamps, waiting = {}, set(files)
    while waiting:
        file = waiting.pop()
        stamps[file] = file.name
        with suppress(OSError):  # deleted since, or inside an archive
            if _is_installed("", file):
                stamps[file] += f" {file.stat().st_mtime_ns}"
                continue
            source = file.read_bytes()
            stamps[file] += f" {joblib.hash(source)}"
            for level, path in _imports_in(source):
                waiting |= set(_files_of(level, path, file)) - stamps.keys()
    return sorted(stamps.values())


@functools.lru_cache(maxsize=1024)
def _imports_in(source: bytes) -> list[tuple[int, list[str]]]:
    try:
        return _scan(compile(source, "<member>", "exec")).imports
    except (SyntaxError, ValueError):  # a compiled extension, or a half-made edit
        return []


def _files_of(level: int, path: list[str], importer: Any) -> Iterator[Path]:
    """Give the files that an import would run, without running them."""
    folders = list(Path(importer or "").parents)[level - 1 : level] if level else []
    if not level:
        with suppress(ImportError, ValueError):
            if spec := find_spec(path[0]):
                folders = [*map(Path, spec.submodule_search_locations or ())]
                if spec.has_location:
                    yield Path(str(spec.origin))
                    if _is_installed(path[0], spec.origin):
                        return
        path = path[1:]
    for folder in folders:
        for end in range(len(path) + 1):
            stem = folder.joinpath(*path[:end])
            yield from filter(Path.is_file, [Path(f"{stem}.py"), stem / "__init__.py"])
