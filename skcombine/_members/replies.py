"""A judge's rows, the key of each, and the replies stored under those keys."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from types import FunctionType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import indexable

from skcombine._inputs import as_frame, count_rows
from skcombine._labels import is_missing
from skcombine._members.cache import pack, unpack
from skcombine._types import Data

#: Stored replies were paid for: neither this name nor `digest` may ever change.
_FOLDER = "skcombine-replies"


def store_reply(store: Any, key: str, reply: Any) -> bool:
    """Store a reply, and tell whether it could be pickled."""
    if packed := pack(reply):
        store.dump_item([_FOLDER, key], packed, verbose=0)
    return bool(packed)


def stored_replies(store: Any, keys: Iterable[str]) -> dict[str, Any]:
    """Load the replies that are stored under any of the keys."""
    # Not Memory.cache, which wipes its entries when the caching function is edited.
    replies = {}
    for key in keys:
        with suppress(Exception):  # absent or damaged
            replies[key] = unpack(store.load_item([_FOLDER, key], verbose=0))
    return replies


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
