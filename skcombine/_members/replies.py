"""A judge's rows, the key of each, and the replies stored under those keys."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from types import FunctionType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import indexable

from skcombine._inputs import as_frame, count_rows
from skcombine._labels import is_missing
from skcombine._members.cache import check_memory, pack, unpack
from skcombine._members.draws import draw_numbers
from skcombine._messages import show, warn
from skcombine._types import Data
from skcombine.exceptions import QualityWarning

#: Stored replies were paid for: neither this name nor `digest` may ever change.
_FOLDER = "skcombine-replies"


class Replies:
    """The calls that the rows of X stand for, and the replies that are kept for them.

    ``keys`` has a key for each row, and ``row_of`` the row for each distinct key. Rows
    share a key, and so a call, if they are equal and are the same draw.
    """

    def __init__(self, X: Data, memory: Any, cache_key: Any) -> None:
        self._store, self._cache_key = check_store(memory, cache_key), cache_key
        self._unpicklable: list[Any] = []
        rows = rows_of(X)
        self.keys = list(map(self._key_of, rows, draw_numbers(len(rows))))
        self.row_of = dict(zip(self.keys, rows, strict=True))

    def find(self) -> dict[str, Any]:
        """Load the stored replies, by key."""
        # Not Memory.cache, which wipes its entries when the caching function is edited.
        replies = {}
        for key in self.row_of if self._store else ():
            with suppress(Exception):  # absent or damaged
                replies[key] = unpack(self._store.load_item([_FOLDER, key], verbose=0))
        return replies

    def store(self, key: str, reply: Any) -> None:
        """Keep a reply in place of any earlier one. Any thread may call this."""
        if self._store is None:
            return
        if packed := pack(reply):
            self._store.dump_item([_FOLDER, key], packed, verbose=0)
        else:
            self._unpicklable.append(reply)

    def warn_of_losses(self, judge: str) -> None:
        """Say which replies could not be kept, once the calls are over."""
        if lost := self._unpicklable:
            warn(
                f"{judge} could not store {len(lost)} replies that cannot be pickled, "
                f"such as {show(lost[0])}. Make the function return the reply's text.",
                QualityWarning,
            )

    def _key_of(self, row: Any, draw: int) -> str:
        try:
            key = digest([self._cache_key, row])
        except Exception as error:  # it holds a lock, a lambda or itself
            if self._store is not None:
                raise ValueError(
                    "memory cannot store a reply under "
                    f"cache_key={show(self._cache_key)} and the row {show(row)} "
                    f"({error}). Make both of text, numbers, lists and dicts, or set "
                    "memory=None."
                ) from None
            key = str(id(row))
        return f"{key}-{draw}" if draw else key


def check_store(memory: Any, cache_key: Any) -> Any:
    """Refuse a judge's bad memory, and give joblib's store, or None."""
    if (memory := check_memory(memory)) is None:
        return None
    if cache_key is None:
        raise ValueError(
            "memory needs a cache_key that names what is asked, such as "
            "cache_key='my-model, prompt 3'. Change it when the replies would."
        )
    return memory.store_backend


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


def digest(value: Any) -> str:
    """Give equal values one key, which is the same in every process."""
    return hashlib.sha256(_spell(value).encode()).hexdigest()[:32]


def _spell(value: Any) -> str:
    """Write a value out, the same way whichever container or process it came from.

    A hash of its pickle would also depend on which of its parts are one object.
    """
    match _or_none(value):
        case None:
            return "None"
        case np.datetime64() | np.timedelta64():
            return f"time {value}"
        case np.ndarray() if value.size > 10_000 and value.dtype.kind in "biuf":
            # As large as an image, so it is not written out number by number.
            return f"{value.dtype.str}{value.shape}{_spell(value.tobytes())}"
        case np.ndarray() if value.ndim:
            return _spell(list(value))
        case np.floating():
            return _spell(float(value))
        case np.ndarray() | np.generic():
            return _spell(value.tolist())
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
            return f"[{','.join(map(_spell, value))}]"
        case Mapping():
            return f"dict{_spell_unordered(value.items())}"
        case set() | frozenset():
            return f"set{_spell_unordered(value)}"
        case type() | FunctionType() if "<" not in value.__qualname__:
            return f"code {value.__qualname__}"
    recipe = value.__reduce_ex__(4)  # what pickle would rebuild it from
    return f"object{_spell([[*p] if isinstance(p, Iterator) else p for p in recipe])}"


def _spell_unordered(items: Any) -> str:
    return f"[{','.join(sorted(map(_spell, items)))}]"
