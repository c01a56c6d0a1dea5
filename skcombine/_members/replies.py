"""A judge's rows, the key of each, and the replies stored under those keys."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import partial
from itertools import product
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from types import FunctionType
from typing import Any
from uuid import uuid4

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import indexable

from skcombine._inputs import as_frame, count_rows
from skcombine._labels import is_missing
from skcombine._members.cache import check_memory, pack, unpack
from skcombine._members.draws import draw_numbers
from skcombine._messages import show, warn
from skcombine._types import Data
from skcombine.exceptions import QualityWarning

#: Stored replies were paid for: this name and every key must be read for ever.
_FOLDER = "skcombine-replies"


class Replies:
    """The calls that the rows of X stand for, and the replies that are kept for them.

    ``keys`` has a key for each row, and ``row_of`` the row for each distinct key. Rows
    share a key, and so a call, if they are equal and are the same draw.
    """

    def __init__(self, X: Data, memory: Any, cache_key: Any) -> None:
        self._stores, self._cache_key = check_store(memory, cache_key), cache_key
        self._unpicklable: list[Any] = []
        self._write_error: OSError | None = None
        self._has_warned = False
        self._rows = rows_of(X)
        keys = list(map(self._key_of, self._rows))
        self._draws = draw_numbers(keys)
        self.keys = [
            f"{key}-{draw}" if draw else key
            for key, draw in zip(keys, self._draws, strict=True)
        ]
        self.row_of = dict(zip(self.keys, self._rows, strict=True))

    def find(self) -> dict[str, Any]:
        """Load the stored replies by key, and warn now if new ones would be lost."""
        found: dict[str, Any] = {}
        if not self._stores:
            return found
        for key, store in product(self.row_of, self._stores):
            with suppress(Exception):  # absent or damaged
                if key not in found:
                    found[key] = unpack(store.load_item([_FOLDER, key], verbose=0))
        for key, row, draw in zip(self.keys, self._rows, self._draws, strict=True):
            if key not in found and draw == 0:
                found |= self._under_old_key(key, row)
        if len(found) < len(self.row_of) and isinstance(self._stores[0], _LocalStore):
            try:
                self._stores[0].try_writing()
            except OSError as error:
                self._warn_of_folder(error)
        return found

    def store(self, key: str, reply: Any) -> None:
        """Keep a reply in place of any earlier one. Any thread may call this."""
        if not self._stores:
            return
        if not (packed := pack(reply)):
            self._unpicklable.append(reply)
            return
        try:
            self._stores[0].dump_item([_FOLDER, key], packed, verbose=0)
        except OSError as error:
            self._write_error = error

    def warn_of_losses(self, judge: str) -> None:
        """Say which replies could not be kept, once the calls are over."""
        if self._write_error is not None:
            self._warn_of_folder(self._write_error)
        if lost := self._unpicklable:
            warn(
                f"{judge} could not store {len(lost)} replies that cannot be pickled, "
                f"such as {show(lost[0])}. Make the function return the reply's text.",
                QualityWarning,
            )

    def _warn_of_folder(self, error: OSError) -> None:
        # It names no judge or row, so that Python shows it once for a whole jury.
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"Replies are not being kept, since {self._stores[0].location!r} "
                f"cannot be written ({error.strerror}). The next run will pay for them "
                "again. Give memory a folder that can be written and has room.",
                QualityWarning,
            )

    def _under_old_key(self, key: str, row: Any) -> dict[str, Any]:
        """Find a reply under the key that 0.2 gives the row, and copy it to `key`."""
        for store in self._stores:
            with suppress(Exception):  # absent or damaged, or 0.2 had no key for it
                old_key = digest([self._cache_key, row], portable=False)
                packed = store.load_item([_FOLDER, old_key], verbose=0)
                reply = unpack(packed)
                with suppress(OSError):
                    self._stores[0].dump_item([_FOLDER, key], packed, verbose=0)
                return {key: reply}
        return {}

    def _key_of(self, row: Any) -> str:
        try:
            return digest([self._cache_key, row])
        except Exception as error:  # it holds a lock, a lambda or itself
            if self._stores:
                raise ValueError(
                    "memory cannot store a reply under "
                    f"cache_key={show(self._cache_key)} and the row {show(row)} "
                    f"({error}). Make both of text, numbers, lists and dicts, or set "
                    "memory=None."
                ) from None
            return str(id(row))


class _LocalStore:
    """The files of joblib's store, which would itself only warn of a failed write."""

    def __init__(self, location: Path, compress: Any) -> None:
        self.location, self.compress = str(location), compress

    def load_item(self, names: list[str], verbose: int) -> Any:
        return joblib.load(Path(self.location, *names, "output.pkl"))

    def dump_item(self, names: list[str], item: bytes, verbose: int) -> None:
        folder = Path(self.location, *names)
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / uuid4().hex  # so that nobody reads half a reply
        joblib.dump(item, draft, compress=self.compress)
        draft.replace(folder / "output.pkl")

    def try_writing(self) -> None:
        folder = Path(self.location, _FOLDER)
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()


def check_store(memory: Any, cache_key: Any) -> list[Any]:
    """Refuse a judge's bad memory, and give the stores to read; the first is written.

    Not ``Memory.cache``, which wipes its entries when the caching function is edited.
    """
    is_path = isinstance(memory, str | os.PathLike)
    location = memory if is_path else getattr(memory, "location", None)
    # joblib cannot open a read-only folder, whose replies are still worth reading.
    is_read_only = is_path and os.path.isdir(memory) and not os.access(memory, os.W_OK)
    if not is_read_only and (memory := check_memory(memory)) is None:
        return []
    if cache_key is None:
        raise ValueError(
            "memory needs a cache_key that names what is asked, such as "
            "cache_key='my-model, prompt 3'. Change it when the replies would."
        )
    is_local = is_path or getattr(memory, "backend", None) == "local"
    if not (is_local and isinstance(location, str | os.PathLike)):
        return [memory.store_backend]
    # joblib adds a subfolder to a location that is text, but not to a Path.
    folder, compress = Path(location).expanduser(), getattr(memory, "compress", False)
    return [_LocalStore(path, compress) for path in (folder / "joblib", folder)]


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


def digest(value: Any, portable: bool = True) -> str:
    """Give equal values one key, which is the same in every process.

    A portable key is also the same on every version of Python and of the libraries.
    The other is the key of 0.2. The two are equal for text, numbers, lists and dicts.
    """
    return hashlib.sha256(_spell(value, portable).encode()).hexdigest()[:32]


def _spell(value: Any, portable: bool) -> str:
    """Write a value out, the same way whichever container or process it came from.

    A hash of its pickle would also depend on which of its parts are one object.
    """
    spell = partial(_spell, portable=portable)
    match _or_none(value):
        case None:
            return "None"
        case np.datetime64() | np.timedelta64():
            return _spell_time(value) if portable else f"time {value}"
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
    recipe = (portable and _contents(value)) or value.__reduce_ex__(4)
    return f"object{spell([[*p] if isinstance(p, Iterator) else p for p in recipe])}"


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


def _contents(value: Any) -> list[Any] | None:
    """Give what a value holds, if what pickle rebuilds it from varies by version."""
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
        places = getattr(cells, "coords", None) or (cells.row, cells.col)
        return ["sparse", cells.shape, np.array(places, np.int64), cells.data]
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
