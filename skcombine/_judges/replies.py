"""A judge's rows, the key of each, and the replies stored under those keys."""

import dis
import hashlib
import inspect
import os
import pickle
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import cache, partial
from numbers import Real
from pathlib import Path, PurePath
from string import Template
from types import CodeType, FunctionType
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import indexable

from skcombine._checks import show
from skcombine._core.cache import pack, unpack
from skcombine._labels import is_missing
from skcombine._sklearn import as_frame, count_rows
from skcombine._types import Data

Describe: TypeAlias = Callable[[Any], Any]
Literals: TypeAlias = dict[Any, list[str]]  # each function's, as digests in order
#: Each takes a folder, a cache_key and rows by key, and gives by key the replies that
#: older releases stored there. `_migrations` fills this in.
OLD_STORES: list[Callable[[Path, Any, dict[str, Any]], dict[str, Any]]] = []

#: Stored replies were paid for: this file and every key must be read for ever.
_FILE = "skcombine-replies.sqlite"
_TABLES = """
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS prompts (key TEXT PRIMARY KEY, digest TEXT) WITHOUT ROWID;
"""
_BUILT_IN = {float, int, str, bool}
_MANY_CELLS = 20
_PLAIN = str | bytes | Real | Enum
_FUNCTIONS = FunctionType, type(cache(len))
_PLACES = {"__name__", "__file__"}  # they change when a script is imported or moved


def check_folder(memory: Any) -> Path | None:
    """Give the folder of a path or a ``joblib.Memory``; None if there is none."""
    location = getattr(memory, "location", memory)
    location = getattr(location, "location", location)  # it may be a joblib backend
    is_local = getattr(memory, "backend", "local") == "local"
    if not (is_local and isinstance(location, str | os.PathLike | None)):
        raise ValueError(
            "memory must be None, a path, or a joblib.Memory of a local folder; got "
            f"{show(memory)}."
        )
    return None if location is None else Path(location).expanduser().absolute()


class Replies:
    """The replies in a judge's ``memory``, by key. With no memory, none is kept.

    Opening them raises if the judge's function has changed since they were stored.
    """

    def __init__(self, judge: Any) -> None:
        self.judge = judge
        self.folder = check_folder(judge.memory)
        self.keyless_rows: list[Any] = []  # kept alive, since their ids are their keys
        self.prompt = _prompt_digest(judge.function) if self.folder else ""
        if self._exists():
            with self._transaction() as database:
                self._check_prompt(database)

    def key_of(self, row: Any) -> str:
        """Give the key of a row's first reply."""
        try:
            return digest([self.judge.cache_key, row], is_kept=bool(self.folder))
        except Exception as error:  # it holds a lock, a lambda or itself
            if not self.folder:
                self.keyless_rows.append(row)
                return str(id(row))
            raise ValueError(
                f"memory cannot store the reply of {self.judge!r} to the row "
                f"{show(row)} ({error}). Make the row and cache_key of text, numbers, "
                "lists and dicts, or set memory=None."
            ) from None

    def find(self, rows: dict[str, Any]) -> dict[str, Any]:
        """Load the replies that are stored for any of these rows, by key."""
        found: dict[str, Any] = {}
        if self.folder is None:
            return found
        if self._exists():
            query = "SELECT reply FROM replies WHERE key = ?"
            with self._transaction() as database:
                for key in rows:
                    for (packed,) in database.execute(query, [key]).fetchall():
                        with suppress(Exception):  # it is damaged, or its class is gone
                            found[key] = unpack(packed)
        for read in OLD_STORES:
            absent = {key: row for key, row in rows.items() if key not in found}
            older = read(self.folder, self.judge.cache_key, absent)
            with suppress(OSError):  # a read-only folder is still worth reading
                self.store(older)
            found |= older
        return found

    def check_writable(self) -> None:
        """Raise now, before a call is paid for, if its reply could not be stored."""
        if self.folder:
            with self._transaction() as database:
                database.execute("PRAGMA user_version = 1")

    def store(self, replies: dict[str, Any]) -> None:
        """Keep some replies by key, each in place of any earlier one."""
        if not (self.folder and replies):
            return
        packed = {key: pack(reply) for key, reply in replies.items()}
        with self._transaction() as database:
            # The first reply sets the digest, so a broken function may be mended.
            database.execute(
                "INSERT OR IGNORE INTO prompts VALUES (?, ?)",
                [digest(self.judge.cache_key), self.prompt],
            )
            self._check_prompt(database)  # another process may have come first
            database.executemany("REPLACE INTO replies VALUES (?, ?)", packed.items())
        for key, reply in replies.items():
            if not packed[key]:
                raise TypeError(
                    f"memory cannot store the reply {show(reply)}, which cannot be "
                    "pickled. Make the function return the reply's text."
                )

    def _exists(self) -> bool:
        return self.folder is not None and (self.folder / _FILE).exists()

    def _check_prompt(self, database: sqlite3.Connection) -> None:
        values = [self.prompt, digest(self.judge.cache_key)]
        query = "SELECT digest FROM prompts WHERE digest != ? AND key = ?"
        if not (found := database.execute(query, values).fetchall()):
            return
        old, new = found[0][0].split(), self.prompt.split()
        is_other_python = old[0] == new[0] and old[1:2] != new[1:2]
        if self.judge.on_change == "raise" and not is_other_python:
            raise ValueError(
                f"The function of {self.judge!r} has changed since its replies were "
                f"stored in {self.folder}, so they may be from another prompt or "
                "model. To ask again, give it a new cache_key. If the change does not "
                "affect the replies, give the Judge on_change='reuse' for one run."
            )
        with suppress(sqlite3.OperationalError):  # it is read-only
            database.execute("UPDATE prompts SET digest = ? WHERE key = ?", values)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        assert self.folder is not None
        path = self.folder / _FILE
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=600)) as database, database:
                database.executescript(_TABLES)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise OSError(
                f"memory cannot keep replies in {path} ({error}). Give it a folder "
                "that can be written and has room. To keep the replies that are stored "
                "so far, copy the old folder's contents into it."
            ) from error


def _prompt_digest(function: Any) -> str:
    """Give three words: for the prompt, this Python, and the order of the literals.

    Each version of Python orders and repeats the literals in its own way, so their
    order can only be compared on one.
    """
    seen: Literals = {}
    prompt = digest(_prompt_of(function, seen))
    return f"{prompt} {sys.implementation.cache_tag} {digest([*seen.values()])}"


def _prompt_of(function: Any, seen: Literals) -> list[Any]:
    """List what usually holds a function's prompt and model, and its helpers' too.

    ``seen`` has the functions that are listed already, and takes in the others.
    """
    # From a decorator, such as one that retries. A partial may name what it wraps too.
    function = inspect.unwrap(function, stop=lambda inner: isinstance(inner, partial))
    if isinstance(function, partial):
        arguments = function.args, *sorted(function.keywords.items())
        return [_prompt_of(function.func, seen), *_parts(arguments, _PLAIN, seen)]
    if not isinstance(function, FunctionType):  # a method, or an object
        function = getattr(function, "__func__", type(function).__call__)
        function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or function in seen:
        return []
    used = _operands(function.__code__, defaultdict(list))
    literals = tuple(used["LOAD_CONST"])
    if {"any", "all"} & set(used["LOAD_GLOBAL"]):  # Python 3.14 writes these out
        literals += True, False
    defaults = function.__defaults__, *sorted((function.__kwdefaults__ or {}).items())
    seen[function] = [*map(digest, _parts(literals, _PLAIN, seen))]
    return [
        set(seen[function]),
        *_parts(defaults, _PLAIN, seen),
        *_parts(_outer_values(function, used), str | bytes, seen),
    ]


def _operands(code: CodeType, used: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Add what each kind of instruction acts on, also in inner functions."""
    for step in dis.get_instructions(code):
        value = step.argval
        if step.opcode in dis.hasconst:
            value = code.co_consts[step.arg or 0]
            used["LOAD_CONST"].append(value)
        elif step.opname == "LOAD_SMALL_INT" and code.co_name != "__annotate__":
            used["LOAD_CONST"].append(value)  # Python 3.14 lists these apart
        else:
            used[step.opname].append(value)
        # The body of an inner class holds its line number.
        if isinstance(value, CodeType) and value.co_flags & inspect.CO_OPTIMIZED:
            _operands(value, used)
    return used


def _outer_values(function: Any, used: dict[str, list[Any]]) -> tuple[Any, ...]:
    """Give the globals and the closure that a function reads and never assigns."""
    values = {}
    for name in used["LOAD_GLOBAL"]:
        value = function.__globals__.get(name)
        if not isinstance(value, _FUNCTIONS) or value.__module__ == function.__module__:
            values[name] = value
    for place, name in enumerate(function.__code__.co_freevars):
        with suppress(ValueError):  # it has no value yet
            values[name] = function.__closure__[place].cell_contents
    names = values.keys() - _PLACES - {*used["STORE_GLOBAL"], *used["STORE_DEREF"]}
    return tuple(values[name] for name in sorted(names))


def _parts(value: Any, kinds: Any, seen: Literals) -> Iterator[Any]:
    """Give a value if it is of these kinds, and look into tuples and functions."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif isinstance(value, Template):
        value = value.template
    if isinstance(value, kinds):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _parts(item, kinds, seen)
    elif isinstance(value, (*_FUNCTIONS, partial)):
        yield _prompt_of(value, seen)


def rows_of(X: Data) -> tuple[list[Any], Callable[[Any], Any]]:
    """Split X into rows, and give what makes one ready for a judge's function.

    A row's key comes from the row as it is here, which still has all its detail.
    """
    count_rows(X)
    if (frame := as_frame(X)) is not None:
        return list(frame.iter_rows(named=True)), _as_python
    series = nw.from_native(X, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.to_list(), _as_python
    if hasattr(X, "__array__"):
        X = np.asanyarray(X)
        # tolist gives Python's own types, but turns times into integers.
        X = X.tolist() if X.ndim == 1 and X.dtype.kind not in "mM" else X
    return list(indexable(X)[0]), _own_copy


def _own_copy(value: Any) -> Any:
    """Copy the lists and dicts of a row, since a function may append to a chat."""
    if type(value) is dict:
        return dict(zip(value, map(_own_copy, value.values()), strict=True))
    return [*map(_own_copy, value)] if type(value) is list else value


def _as_python(value: Any) -> Any:
    """Turn NumPy's and pandas' values into Python's own, with None for a gap."""
    if type(value) in _BUILT_IN:
        return value if value == value else None
    if isinstance(value, np.generic | np.ndarray) and value.ndim < 2:  # not an image
        if value.dtype.kind in "mM":  # finer times would become integers
            value = value.astype(f"{value.dtype.kind}8[us]")
        value = value.tolist()
    value = _or_none(value)
    if type(value) is dict:
        return dict(zip(value, map(_as_python, value.values()), strict=True))
    if type(value) is list:
        return [*map(_as_python, value)]
    if hasattr(type(value), "to_pytimedelta"):
        return value.to_pytimedelta()
    is_timestamp = isinstance(value, date) and hasattr(type(value), "to_pydatetime")
    return value.to_pydatetime(warn=False) if is_timestamp else value


def _or_none(cell: Any) -> Any:
    is_container = hasattr(cell, "__len__")
    return None if not is_container and is_missing(cell) else cell


def _spell_time(value: Any) -> str:
    """Write NumPy's time as Python's would be, since pandas changes the unit."""
    unit, _ = np.datetime_data(value.dtype)
    if unit in ("Y", "M", "generic", "ps", "fs", "as"):  # Python has nothing like it
        return f"time {value}"
    coarse = value.astype(f"{value.dtype.kind}8[us]") if unit == "ns" else value
    nanoseconds = int(value.astype(np.int64)) % 1000 if unit == "ns" else 0
    if isinstance(item := coarse.item(), timedelta):
        return f"span {item // timedelta.resolution} {nanoseconds}"
    is_exact = isinstance(item, date) and not nanoseconds
    return f"time {item.isoformat() if is_exact else value}"


def _describe(value: Any) -> Any:
    """Give a time's text, or an object's contents if its pickle varies by version."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _spell_time(value)
    if isinstance(value, PurePath):
        return [type(value), value.parts]
    if isinstance(value, Enum):
        return [type(value), [value.value]]
    if isinstance(value, time):
        return [time, value.isoformat(), str(value.tzinfo)]
    if sparse.issparse(value):
        matrix: Any = value
        cells = matrix.copy().tocoo()  # tocoo leaves a mark that alters the key of 0.2
        cells.sum_duplicates()
        return ["sparse", cells.shape, np.array(cells.coords, np.int64), cells.data]
    if (pd := nw.dependencies.get_pandas()) is not None:
        if isinstance(value, pd.Series):
            return ["series", value.name, value.index, value.tolist(), value.attrs]
        if isinstance(value, pd.DataFrame):
            return ["frame", value.index, value.columns, [*value.items()], value.attrs]
        if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
            return ["array", list(getattr(value, "names", [])), list(value)]
        if isinstance(value, pd.Period):
            return ["period", str(value), value.ordinal, value.month, value.freq.n]
    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series):
        nanoseconds = table.to_numpy() if table.dtype.is_temporal() else None
        return ["series", table.name, table.to_list(), nanoseconds]
    if isinstance(table, nw.DataFrame):
        return ["frame", table.columns, [table[c].to_native() for c in table.columns]]
    return None


def digest(value: Any, describe: Describe = _describe, is_kept: bool = True) -> str:
    """Give equal values one key, the same in every process and on every version.

    A key that is not kept need not last, and is quicker to make for many numbers. It
    also tells the order of a dict's keys.
    """
    return hashlib.sha256(_spell(value, describe, is_kept).encode()).hexdigest()[:32]


def _spell(value: Any, describe: Describe, is_kept: bool) -> str:
    """Write a value out, the same way whichever container or process it came from.

    A hash of its pickle would also depend on which of its parts are one object.
    """
    if isinstance(value, str):
        return ascii(str.__str__(value))
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, int | float) and value == value:
        # pandas makes floats of the integers beside a gap.
        return repr(int(value) if value % 1 == 0 else float(value))
    spell = partial(_spell, describe=describe, is_kept=is_kept)
    match _or_none(value):
        case None:
            return "None"
        case np.ndarray() if not is_kept and value.size > _MANY_CELLS:
            return spell(pickle.dumps(value, 4))
        case list() | tuple() | dict() if not is_kept and len(value) > _MANY_CELLS:
            return spell(pickle.dumps(value, 4))
        case np.datetime64() | np.timedelta64():
            return describe(value)
        case np.ndarray() if value.size > 10_000 and value.dtype.kind in "biuf":
            # As large as an image, so it is not written out number by number.
            return f"{value.dtype.str}{value.shape}{spell(value.tobytes())}"
        case np.ndarray() if value.ndim:
            return spell(list(value))
        case np.floating():
            return spell(float(value))
        case np.ndarray() | np.generic():
            return spell(value.tolist())
        case bytes():
            return f"bytes {hashlib.sha256(value).hexdigest()}"
        case date():
            return f"time {value.isoformat()}"
        case timedelta():
            nanoseconds = getattr(value, "nanoseconds", 0)
            return f"span {value // timedelta.resolution} {nanoseconds}"
        case list() | tuple():
            return f"[{','.join(map(spell, value))}]"
        case Mapping():
            items = map(spell, value.items())
            return f"dict[{','.join(sorted(items) if is_kept else items)}]"
        case set() | frozenset():
            return f"set[{','.join(sorted(map(spell, value)))}]"
        case type() | FunctionType() if "<" not in value.__qualname__:
            return f"code {value.__qualname__}"
    recipe = describe(value) or value.__reduce_ex__(4)
    return f"object{spell([[*p] if isinstance(p, Iterator) else p for p in recipe])}"
