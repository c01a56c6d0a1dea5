"""A judge's calls in one batch: paying once for each row, and counting lost votes."""

import asyncio
import inspect
import math
import os
import random
import re
import threading
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skcombine._checks import add_note, listing, show, warn
from skcombine._judges.replies import Replies, rows_of
from skcombine._labels import is_missing
from skcombine._parallel import in_threads
from skcombine._sklearn import count_rows, take_rows
from skcombine._types import Data
from skcombine.exceptions import MemberWarning

TRIAL_ROWS = 5
SMALL_BATCH = 20  # a trial would slow it down, and could save little
_MOST_FAILURES = 50
_LOOP_THREAD = "skcombine event loop"
_OTHER_LOOP = "different (event )?loop|Event loop is closed"
_LOCK = threading.Lock()

# Why a row has no label, in the words of the warning.
_FAILED = "failed on"
_UNPARSED = "could not parse the replies on"
_UNASKED = (
    "gave up, since it failed on rows from all over the batch and succeeded on none. "
    "It was not asked about"
)


class Verdict(NamedTuple):
    """A row's label, or why it has none."""

    label: Any = None
    fault: str | None = None
    error: Exception | None = None
    reply: Any = None  # only if it is unparsed


# What a combiner tells a judge, through whatever wraps the judge.
_BATCH: ContextVar[Any] = ContextVar("batch", default=None)
_DRAWS: ContextVar[Any] = ContextVar("draws", default=((), None))


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def numbered_draws(
    draws: Sequence[int], next_draw: dict[str, int] | None
) -> AbstractContextManager[None]:
    """Within this block, row i of an X of ``len(draws)`` rows is draw ``draws[i]``.

    In any other X, such as a chunk of that one, a row gets its next unused draw, as
    ``next_draw`` has it by key. That is None if every row is drawn only once.
    """
    _, outer = _DRAWS.get()
    # An inner vote would repeat its own numbers in each draw of the outer one.
    return _setting(_DRAWS, (draws, next_draw) if outer is None else ((), outer))


def batch_in_force(judge: Any) -> "Batch | None":
    """Give the batch that a combiner has opened for this judge, if any."""
    batch = _BATCH.get()
    return batch if batch and batch.judge is judge else None


class Batch:
    """What one judge has said during one call of a combiner, or of its own `predict`.

    A combiner calls `try_first` for all its judges, and then asks each of them inside
    `in_force`. Rows that are equal and are the same draw share one call.
    """

    def __init__(self, judge: Any, usage: Counter[str]) -> None:
        self.judge = judge
        self.usage = usage
        self.verdicts: dict[str, Verdict] = {}
        self.unreported: list[Verdict] = []
        self.defers_report = False  # until the last round of draws
        self.keyless_rows: list[Any] = []  # kept alive, since their ids are their keys
        self.errors_left: float = _MOST_FAILURES
        self.is_trial = False
        self.is_tried = False
        self.trial_lock = threading.Lock()
        self.parse_lock = threading.Lock()  # the user's parse need not be thread-safe

    def in_force(self) -> AbstractContextManager[None]:
        """Within this block, the judge answers as a part of this batch."""
        return _setting(_BATCH, self)

    def try_first(self, X: Data, check: Callable[[Data], object]) -> None:
        """Call ``check`` on the first few rows, once, so that errors come early."""
        with (
            self.trial_lock,
            self.in_force(),
            _setting(_DRAWS, ((), copy(_DRAWS.get()[1]))),  # it uses up no draw
            add_note(f"Found by trying each judge on the first {TRIAL_ROWS} rows."),
        ):
            self.is_trial = not self.is_tried and count_rows(X) > SMALL_BATCH
            self.is_tried = True
            try:
                if self.is_trial:
                    check(take_rows(X, np.arange(TRIAL_ROWS)))
            finally:
                self.is_trial = False

    @_setting(_BATCH, None)  # the function or parse may ask this very judge
    def labels(self, X: Data, replies: Replies) -> list[Any]:
        """Give each row's label or None, making the calls that are still needed."""
        rows = rows_of(X)
        keys = self._keys(rows, replies)
        row_of = dict(zip(keys, rows, strict=True))
        raises = self.judge.on_error == "raise"
        caller = threading.current_thread().name

        def raise_error(key: str) -> None:
            if raises and (error := self.verdicts[key].error) is not None:
                error.add_note(f"Raised on row {keys.index(key)}.")
                raise error

        def ask(key: str) -> None:
            if self.errors_left > 0:
                self._call(key, row_of[key], replies, caller)
                raise_error(key)

        new = {key: row for key, row in row_of.items() if key not in self.verdicts}
        for key, reply in replies.find(new).items():
            self._reuse(key, reply)
        for key in filter(self.verdicts.__contains__, row_of):
            raise_error(key)
        unasked = [key for key in new if key not in self.verdicts]
        order = unasked if raises else _sample_first(unasked)
        in_threads(ask, order, self.judge.n_concurrent, always=True)

        verdicts = [self.verdicts.get(key, Verdict(fault=_UNASKED)) for key in keys]
        replies.warn_of_losses()
        if not self.is_trial:  # the whole batch has those rows too
            if self.errors_left > 0:
                self.errors_left = _MOST_FAILURES
            self.unreported += verdicts
            if not self.defers_report:
                self.report("row")
        return [verdict.label for verdict in verdicts]

    def report(self, unit: str) -> None:
        """Warn of the votes that were lost since the last report."""
        verdicts = self.unreported
        self.unreported = []
        lines = [
            f"{self.judge!r} {fault} {count} of {len(verdicts)} {unit}s, whose votes "
            "are missing."
            for fault, count in Counter(verdict.fault for verdict in verdicts).items()
            if fault
        ]
        if unparsed := Counter(show(v.reply) for v in verdicts if v.fault == _UNPARSED):
            sample = ", ".join(reply for reply, _ in unparsed.most_common(3))
            lines.append(
                f"The unparsed replies include {sample}. Change parse to read them, or "
                "to give NaN where no vote is meant. To replace stored replies, such "
                "as empty ones, set reask=True."
            )
        for position, verdict in enumerate(verdicts):
            if verdict.error is not None:
                text = "".join(traceback.format_exception_only(verdict.error)).strip()
                lines.append(f"The first error, on {unit} {position}, was {text}")
                break
        if lines:
            warn(" ".join(lines), MemberWarning)

    def _keys(self, rows: list[Any], replies: Replies) -> list[str]:
        """Give each row's key, which ends in the number of any draw after the first."""
        draws, next_draw = _DRAWS.get()
        keys = []
        for position, row in enumerate(rows):
            if (key := replies.key_of(row)) is None:
                key = str(id(row))
                self.keyless_rows.append(row)
            draw = 0
            if next_draw is not None:
                unused = next_draw.get(key, 0)
                draw = draws[position] if len(draws) == len(rows) else unused
                next_draw[key] = max(unused, draw + 1)
            keys.append(f"{key}-{draw}" if draw else key)
        return keys

    def _reuse(self, key: str, reply: Any) -> None:
        """Take a stored reply, unless it is to be asked again."""
        verdict = self._parse(reply)
        parse = self.judge.parse
        expects_none = parse is None or (isinstance(parse, Mapping) and None in parse)
        is_bad = verdict.fault or (reply is None and not expects_none)
        if not (self.judge.reask and is_bad):
            self._count("stored")
            self.verdicts[key] = verdict

    def _call(self, key: str, row: Any, replies: Replies, caller: str) -> None:
        self._count("calls")
        try:
            reply = self.judge.function(row)
            if inspect.isawaitable(reply):
                reply = _wait_for(reply, caller)
        except Exception as error:
            self._count("failed")
            verdict = Verdict(None, _FAILED, error)
        else:
            replies.store(key, reply)
            verdict = self._parse(reply)
        self.verdicts[key] = verdict
        with _LOCK:
            is_success = verdict.error is None
            self.errors_left = math.inf if is_success else self.errors_left - 1

    def _parse(self, reply: Any) -> Verdict:
        with self.parse_lock:
            verdict = _parsed(self.judge.parse, reply)
        if verdict.fault:
            self._count("unparsed")
        return verdict

    def _count(self, name: str) -> None:
        with _LOCK:
            self.usage[name] += 1


def _parsed(parse: Any, reply: Any) -> Verdict:
    """Turn a reply into a label."""
    try:
        if isinstance(parse, Mapping):
            return Verdict(_look_up(parse, reply))
        if reply is None:
            return Verdict()
        label = reply if parse is None else parse(reply)
    except Exception as error:
        return Verdict(None, _UNPARSED, error, reply)
    is_empty = all(isinstance(v, str) and is_missing(v) for v in (reply, label))
    if label is None or is_empty:
        return Verdict(label, _UNPARSED, None, reply)
    return Verdict(label)


def _look_up(labels: Mapping[Any, Any], reply: Any) -> Any:
    try:
        return labels.get(None) if reply is None else labels[reply]
    except (KeyError, TypeError):
        raise ValueError(
            f"The reply {show(reply)} is none of the keys of parse "
            f"({listing(labels)}). Add it, with None for a missing vote, or make parse "
            "a function."
        ) from None


def _sample_first(keys: list[str]) -> list[str]:
    """Start on keys from all over, so that one bad stretch is not taken for all."""
    if len(keys) <= _MOST_FAILURES:
        return keys
    ends = [len(keys) * n // _MOST_FAILURES for n in range(_MOST_FAILURES + 1)]
    pick = random.Random(0).randrange  # even steps could keep time with the bad rows
    return list(dict.fromkeys([keys[pick(*span)] for span in pairwise(ends)] + keys))


def _wait_for(reply: Awaitable[Any], caller: str) -> Any:
    """Await a reply for the thread of this name, on a loop that judges share."""
    outcome: Future[Any] = Future()

    async def settle() -> None:
        try:
            outcome.set_result(await reply)
        except BaseException as error:  # SystemExit would stop the loop for good
            # A client may wrap asyncio's error in one of its own.
            if re.search(_OTHER_LOOP, "".join(traceback.format_exception(error))):
                error.add_note(
                    "An async client belongs to the event loop that first used it, and "
                    "judges run on a loop of their own. Make a new client that only "
                    "judges use, or call the client that is not async."
                )
            outcome.set_exception(error)

    # A Judge that is called from a loop blocks it, and so gets another.
    name = f"{caller}+" if caller.startswith(_LOOP_THREAD) else _LOOP_THREAD
    with _LOCK:
        loop = _event_loop(name, os.getpid())  # a forked process inherits no threads
    asyncio.run_coroutine_threadsafe(settle(), loop).result()
    return outcome.result()


@cache
def _event_loop(name: str, process: int) -> asyncio.AbstractEventLoop:
    """Start a loop that lives on, as a client's open connections need."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop
