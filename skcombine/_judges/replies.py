"""A judge's rows, the key of each, and the replies stored under those keys."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from types import FunctionType
from typing import Any, TypeAlias
from uuid import uuid4

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import indexable

from skcombine._checks import show, warn
from skcombine._core.cache import check_memory, pack, unpack
from skcombine._labels import is_missing
from skcombine._sklearn import as_frame, count_rows
from skcombine._types import Data
from skcombine.exceptions import QualityWarning

Describe: TypeAlias = Callable[[Any], Any]
#: Other keys and places under which a reply may lie; `_migrations` fills these in.
OLD_DESCRIPTIONS: list[Describe] = []
OLD_FOLDERS: list[str] = []

#: Stored replies were paid for: this name and every key must be read for ever.
_FOLDER = "skcombine-replies"


class Replies:
    """The replies in a judge's ``memory``, by key. With no memory, none is kept.

    This is not ``Memory.cache``, which wipes its entries when the caching function is
    edited. Nor does joblib write to a local folder, since it only warns of a failure.
    """

    def __init__(self, memory: Any, cache_key: Any) -> None:
        self.cache_key = cache_key
        self.folder: Path | None = None
        self.backend: Any = None  # of a joblib.Memory that is no local folder
        self.loss = ""  # why a reply was not kept
        self.has_warned = False

        is_path = isinstance(memory, str | os.PathLike)
        # joblib cannot open a read-only folder, whose replies are still worth reading.
        is_folder = is_path and os.path.isdir(memory)
        is_read_only = is_folder and not os.access(memory, os.W_OK)
        self.is_kept = is_read_only or check_memory(memory) is not None
        if self.is_kept and cache_key is None:
            raise ValueError(
                "memory needs a cache_key that names what is asked, such as "
                "cache_key='my-model, prompt 3'. Change it when the replies would."
            )
        location = memory if is_path else getattr(memory, "location", None)
        is_local = getattr(memory, "backend", "local") == "local"
        if is_local and isinstance(location, str | os.PathLike):
            self.folder = Path(location, "joblib").expanduser()
        elif self.is_kept:
            self.backend = memory.store_backend
        self.compress = getattr(memory, "compress", False)

    def key_of(self, row: Any) -> str | None:
        """Give the key of a row's first reply; None if it has none and needs none."""
        try:
            return digest([self.cache_key, row])
        except Exception as error:  # it holds a lock, a lambda or itself
            if not self.is_kept:
                return None
            raise ValueError(
                f"memory cannot store a reply under cache_key={show(self.cache_key)} "
                f"and the row {show(row)} ({error}). Make both of text, numbers, "
                "lists and dicts, or set memory=None."
            ) from None

    def find(self, rows: dict[str, Any]) -> dict[str, Any]:
        """Load the replies to rows by key, and warn now if new ones would be lost."""
        found: dict[str, Any] = {}
        if not self.is_kept:
            return found
        for key, row in rows.items():
            with suppress(Exception):  # absent or damaged
                found[key] = unpack(self._read(key))
            for describe in OLD_DESCRIPTIONS:
                if key not in found and "-" not in key:  # a later draw has no older key
                    with suppress(Exception):
                        packed = self._read(digest([self.cache_key, row], describe))
                        found[key] = unpack(packed)
                        self._write(key, packed)  # the older key may vary by version
        if self.folder and len(found) < len(rows):
            with self._noting_loss():
                TemporaryFile(dir=_made(self.folder / _FOLDER)).close()
            self.warn_of_losses()
        return found

    def store(self, key: str, reply: Any) -> None:
        """Keep a reply in place of any earlier one. Any thread may call this."""
        if not self.is_kept:
            return
        if packed := pack(reply):
            with self._noting_loss():
                self._write(key, packed)
        else:
            self.loss = (
                f"memory could not store replies that cannot be pickled, such as "
                f"{show(reply)}. Make the function return the reply's text."
            )

    def warn_of_losses(self) -> None:
        """Say, once, why replies are not being kept."""
        if self.loss and not self.has_warned:
            self.has_warned = True
            warn(
                "Replies are not being kept, and the next run will pay for them again: "
                f"{self.loss}",
                QualityWarning,
            )

    @contextmanager
    def _noting_loss(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # It names no judge or row, so that Python shows it once for a whole jury.
            self.loss = (
                f"{self.folder or self.backend} cannot be written ({error.strerror}). "
                "Give memory a folder that can be written and has room."
            )

    def _read(self, key: str) -> bytes:
        if self.folder is None:
            return self.backend.load_item([_FOLDER, key], verbose=0)
        paths = [
            os.path.normpath(Path(self.folder, place, _FOLDER, key, "output.pkl"))
            for place in (".", *OLD_FOLDERS)
        ]
        return joblib.load(next(filter(os.path.exists, paths)))

    def _write(self, key: str, packed: bytes) -> None:
        if self.folder is None:
            self.backend.dump_item([_FOLDER, key], packed, verbose=0)
            return
        # It is renamed when it is whole, so that nobody reads half a reply.
        draft = _made(self.folder / _FOLDER / key) / uuid4().hex
        joblib.dump(packed, draft, compress=self.compress)
        draft.replace(draft.with_name("output.pkl"))


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def rows_of(X: Data) -> list[Any]:
    """Split X into the rows that a judge's function is given."""
    count_rows(X)
    if (frame := as_frame(X)) is not None:
        return [
            {name: _or_none(cell) for name, cell in row.items()}
            for row in frame.iter_rows(named=True)
        ]
    series = nw.from_native(X, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return [_or_none(cell) for cell in series.to_list()]
    if hasattr(X, "__array__"):
        X = np.asanyarray(X)
        # tolist gives Python's own types, but turns times into integers.
        return X.tolist() if X.ndim == 1 and X.dtype.kind not in "mM" else list(X)
    return list(indexable(X)[0])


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


def digest(value: Any, describe: Describe = _describe) -> str:
    """Give equal values one key, the same in every process and on every version."""
    return hashlib.sha256(_spell(value, describe).encode()).hexdigest()[:32]


def _spell(value: Any, describe: Describe) -> str:
    """Write a value out, the same way whichever container or process it came from.

    A hash of its pickle would also depend on which of its parts are one object.
    """
    spell = partial(_spell, describe=describe)
    match _or_none(value):
        case None:
            return "None"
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
        case str():
            return ascii(str.__str__(value))
        case bytes():
            return f"bytes {hashlib.sha256(value).hexdigest()}"
        case bool():
            return str(value)
        case int() | float():  # pandas makes floats of the integers beside a gap
            return repr(int(value) if value % 1 == 0 else float(value))
        case date():
            return f"time {value.isoformat()}"
        case timedelta():
            nanoseconds = getattr(value, "nanoseconds", 0)
            return f"span {value // timedelta.resolution} {nanoseconds}"
        case list() | tuple():
            return f"[{','.join(map(spell, value))}]"
        case Mapping():
            return f"dict[{','.join(sorted(map(spell, value.items())))}]"
        case set() | frozenset():
            return f"set[{','.join(sorted(map(spell, value)))}]"
        case type() | FunctionType() if "<" not in value.__qualname__:
            return f"code {value.__qualname__}"
    recipe = describe(value) or value.__reduce_ex__(4)
    return f"object{spell([[*p] if isinstance(p, Iterator) else p for p in recipe])}"
