"""Remembering what trained members said during one fit, since asking may cost money.

Folds overlap, and each reaches a member as a new object, perhaps through a Pipeline or
a nested combiner. So every part that is cut from X is noted with the rows that it
holds.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from skcombine._inputs import count_rows, take_rows
from skcombine._members.estimators import is_trained
from skcombine._outputs.panel import Prediction
from skcombine._types import Data, Indices


class _Replies:
    """One member's prediction on all rows of X, filled in as they are asked about."""

    def __init__(self, member: Any, n_rows: int) -> None:
        self.member = member  # kept alive, so that its id is not reused
        self.lock = threading.Lock()
        self.is_known = np.zeros(n_rows, dtype=bool)
        self.known: Prediction | None = None
        self.error: Exception | None = None

    def on(
        self, X: Data, rows: Indices, ask: Callable[[Data], Prediction]
    ) -> Prediction:
        """Give the prediction on X, which holds these rows; ask only about new ones."""
        with self.lock:
            first = np.sort(np.unique(rows, return_index=True)[1])
            if len(new := first[~self.is_known[rows[first]]]):
                if self.error is not None:
                    raise self.error
                try:
                    fresh = ask(X if len(new) == len(rows) else take_rows(X, new))
                except Exception as error:
                    self.error = error
                    raise
                if fresh.values.shape[:1] != new.shape:
                    return fresh  # the reader says what is wrong with it
                self._store(rows[new], fresh)
            assert self.known is not None
            return self.known._replace(values=self.known.values[rows])

    def _store(self, rows: Indices, fresh: Prediction) -> None:
        shape, dtype = (len(self.is_known), *fresh.values.shape[1:]), fresh.values.dtype
        values = np.zeros(shape, dtype) if self.known is None else self.known.values
        if values.dtype != dtype:  # longer text, or a first missing vote
            values = values.astype(object)
        values[rows], self.is_known[rows] = fresh.values, True
        self.known = fresh._replace(values=values)


class _Origin(NamedTuple):
    """Which rows of the whole X a part holds, and what was said about any of them."""

    rows: Indices
    n_rows: int
    replies: dict[Hashable, _Replies]
    batches: dict[Hashable, Any]


#: By the id of each X that is known, so that other calls can skip this module.
ORIGINS: ContextVar[Mapping[int, _Origin]] = ContextVar(
    "origins", default=MappingProxyType({})
)


def asking_once(X: Data) -> AbstractContextManager[None]:
    """Within this block, ask no trained member twice about a row of X."""
    n_rows = count_rows(X)
    new = _Origin(np.arange(n_rows), n_rows, {}, {})
    return _noted(X, ORIGINS.get().get(id(X), new))


def cut_from(X: Data, rows: Indices, part: Data) -> AbstractContextManager[None]:
    """Within this block, know ``part`` as those rows of X."""
    origin = ORIGINS.get().get(id(X))
    return _noted(part, origin and origin._replace(rows=origin.rows[rows]))


def ask_once(
    member: Any, role: Hashable, X: Data, ask: Callable[[Data], Prediction]
) -> Prediction:
    """Call ``ask`` on the rows of X that the member has not answered in this role."""
    origin = ORIGINS.get().get(id(X))
    if origin is None or not is_trained(member):
        return ask(X)
    replies = origin.replies.setdefault(
        (id(member), role), _Replies(member, origin.n_rows)
    )
    return replies.on(X, origin.rows, ask)


def batches_on(X: Data) -> dict[Hashable, Any]:
    """Give the judges' batches, which all parts that are cut from one X share."""
    origin = ORIGINS.get().get(id(X))
    return {} if origin is None else origin.batches


@contextmanager
def _noted(part: Data, origin: _Origin | None) -> Iterator[None]:
    token = ORIGINS.set({**ORIGINS.get(), **({id(part): origin} if origin else {})})
    try:
        yield
    finally:
        ORIGINS.reset(token)
