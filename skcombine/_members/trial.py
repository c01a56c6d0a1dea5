"""Trying a judge on a few rows first, and keeping what it said for the whole batch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from skcombine._members.verdicts import Verdict

_CURRENT: ContextVar["Trial | None"] = ContextVar("trial", default=None)


class Trial:
    """The verdicts that one judge gave ahead of a batch, by key."""

    def __init__(self, judge: Any) -> None:
        self.judge, self.lock = judge, threading.Lock()
        self.is_over = self.has_given_up = False
        self.verdicts: dict[str, Verdict] = {}
        self.replies: Any = None  # keeps the rows alive, since a key may be a row's id
        # If a batch is drawn in rounds, the verdicts wait here for one warning.
        self.drawn: list[Verdict | None] | None = None

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Within this block, the judge adds to the verdicts, or later draws on them."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def trial_of(judge: Any) -> Trial | None:
    """Give the trial that is in force, if it is this judge's."""
    trial = _CURRENT.get()
    return trial if trial and trial.judge is judge else None
