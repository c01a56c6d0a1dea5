"""A judge's calls in one batch: paying once for each row, and counting lost votes."""

import asyncio
import inspect
import os
import random
import re
import threading
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from copy import copy
from functools import cache
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config

from skcombine._checks import add_note, listing, show
from skcombine._data.outputs import Answer
from skcombine._judges.replies import Replies, rows_of
from skcombine._labels import is_missing
from skcombine._parallel import in_threads, is_stopping
from skcombine._sklearn import count_rows, take_rows
from skcombine._types import Data

TRIAL_ROWS = 5
SMALL_BATCH = 20  # a trial would slow it down, and could save little
_LONG_RUN = 50  # of failures, for a judge that has had none before
_OTHER_LOOP = "different (event )?loop|Event loop is closed"
_LOCK = threading.Lock()

# Why a row has no label, in the words of the warning.
_FAILED = "failed on"
_UNPARSED = "could not parse the replies on"
_UNASKED = "gave up after a long run of failures, and was not asked about"


class Verdict(NamedTuple):
    """A row's label, or why it has none."""

    label: Any = None
    fault: str | None = None
    error: BaseException | None = None
    reply: Any = None  # only if it is unparsed


# What a combiner tells a judge, through whatever wraps the judge.
_BATCH: ContextVar[Any] = ContextVar("batch", default=None)
_DRAWS: ContextVar[Any] = ContextVar("draws", default=((), None))
#: How many async judges the running code is inside. It blocks each one's event loop.
_DEPTH = ContextVar("depth", default=0)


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

    A combiner calls `try_first` for all its judges, asks each of them inside
    `in_force`, and at last reports their `losses`. Rows that are equal and are the same
    draw share one call.
    """

    def __init__(self, judge: Any, usage: Counter[str], most_unparsed: float) -> None:
        self.judge = judge
        self.replies = Replies(judge)
        self.most_unparsed = most_unparsed  # as a share; more are an error
        self.usage = usage
        self.verdicts: dict[str, Verdict] = {}
        self.n_rows: Counter[str] = Counter()  # that have each key
        self.error: BaseException | None = None  # the one that ends the batch
        self.errors_left: float = _LONG_RUN
        self.n_calls = 0
        self.n_successes = 0
        self.is_tried = False
        self.lock = threading.Lock()

    def in_force(self) -> AbstractContextManager[None]:
        """Within this block, the judge answers as a part of this batch."""
        return _setting(_BATCH, self)

    def try_first(self, X: Data, check: Callable[[Data], object]) -> None:
        """Call ``check`` on the first few rows, once, so that errors come early."""
        is_trial = not self.is_tried and count_rows(X) > SMALL_BATCH
        self.is_tried = True
        if is_trial:
            with (
                self.in_force(),
                _setting(_DRAWS, ((), copy(_DRAWS.get()[1]))),  # it uses up no draw
                add_note(f"Found by trying each judge on the first {TRIAL_ROWS} rows."),
            ):
                check(take_rows(X, np.arange(TRIAL_ROWS)))

    @_setting(_BATCH, None)  # the function or parse may ask this very judge
    def labels(self, X: Data) -> list[Any]:
        """Give each row's label or None, making the calls that are still needed."""
        rows, prepare = rows_of(X)
        keys = self._keys(rows)
        places = {key: place for place, key in reversed([*enumerate(keys)])}

        def ask(key: str) -> Any:
            return self.judge.function(prepare(rows[places[key]]))

        def settle(_: None) -> None:
            with self.lock:
                pairs = zip(keys, rows, strict=True)
                new = {key: row for key, row in pairs if key not in self.verdicts}
                for key, verdict in self._verdicts(new, ask):
                    self._record(key, verdict, places[key])
                self.n_rows |= Counter(keys)  # not a sum: rows may come twice

        # This thread outlives Ctrl-C, and stores the replies that are under way.
        in_threads(settle, [None], 1, always=True)
        if self.error is not None:
            raise self.error
        return [self.verdicts[key].label for key in keys]

    def losses(self) -> str:
        """Describe the votes that were lost, or raise if too many were."""
        if self.error is not None:  # it has been raised
            return ""
        verdicts = [self.verdicts[key] for key in self.n_rows.elements()]
        faults = Counter(verdict.fault for verdict in verdicts)
        lines = [
            f"{self.judge!r} {fault} {count:,} of {len(verdicts):,} rows."
            for fault, count in faults.items()
            if fault
        ]
        if unparsed := Counter(show(v.reply) for v in verdicts if v.fault == _UNPARSED):
            sample = ", ".join(reply for reply, _ in unparsed.most_common(3))
            lines.append(
                f"The unparsed replies include {sample}. Change parse to read them, or "
                "to give NaN where no vote is meant. To ask again where a stored reply "
                "is unparsed, give the Judge reask=True."
            )
        if errors := [v.error for v in verdicts if v.error is not None]:
            text = "".join(traceback.format_exception_only(errors[0])).strip()
            lines.append(f"The first error was {text}")
        if faults[_UNPARSED] > self.most_unparsed * len(verdicts):
            raise ValueError(
                f"{' '.join(lines)} So many lost votes can bias the result. To go on "
                "without them, give the Judge on_error='missing'."
            )
        return " ".join(lines)

    def _keys(self, rows: list[Any]) -> list[str]:
        """Give each row's key, which ends in the number of any draw after the first."""
        draws, next_draw = _DRAWS.get()
        keys = [*map(self.replies.key_of, rows)]
        if next_draw is not None:
            for place, key in enumerate(keys):
                unused = next_draw.get(key, 0)
                draw = draws[place] if len(draws) == len(rows) else unused
                next_draw[key] = max(unused, draw + 1)
                keys[place] = f"{key}-{draw}" if draw else key
        return keys

    def _verdicts(
        self, rows: dict[str, Any], ask: Callable[[str], Any]
    ) -> Iterator[tuple[str, Verdict]]:
        """Give a verdict for each key: from a stored reply, from a call, or none."""
        for key, reply in self.replies.find(rows).items():
            verdict = _parsed(self.judge.parse, reply)
            if not (self.judge.reask and verdict.fault):
                self.usage["stored"] += 1
                yield key, verdict
        unasked = [key for key in rows if key not in self.verdicts]
        if unasked:
            self.replies.check_writable()
        if self.judge.on_error == "missing" and len(unasked) > _LONG_RUN:
            random.Random(0).shuffle(unasked)  # a bad stretch is then no run of errors

        def may_start() -> bool:
            return self.error is None and self.errors_left > 0 and not is_stopping()

        for done in _call_each(ask, unasked, self.judge.n_concurrent, may_start):
            self.replies.store({k: reply for k, reply, error in done if error is None})
            for key, reply, error in done:
                verdict = Verdict(None, _FAILED, error)
                if error is None:
                    verdict = _parsed(self.judge.parse, reply)
                self._count_call(verdict)
                yield key, verdict
        for key in unasked:
            self.verdicts.setdefault(key, Verdict(fault=_UNASKED))

    def _count_call(self, verdict: Verdict) -> None:
        """Count a call, and the failures in a row that are left before giving up."""
        self.usage["calls"] += 1
        self.n_calls += 1
        self.errors_left -= 1
        if verdict.error is None:
            # A judge that often fails has longer runs of failures by chance.
            self.n_successes += 1
            self.errors_left = _LONG_RUN * self.n_calls / self.n_successes

    def _record(self, key: str, verdict: Verdict, row: int) -> None:
        self.verdicts[key] = verdict
        if verdict.fault:
            self.usage["failed" if verdict.fault == _FAILED else "unparsed"] += 1
        if (error := verdict.error) is not None and self.error is None:
            error.add_note(f"Raised on row {row}.")
            if self.judge.on_error == "raise" or not isinstance(error, Exception):
                self.error = error


def _parsed(parse: Any, reply: Any) -> Verdict:
    """Turn a reply into a label."""
    is_dict = isinstance(parse, Mapping)
    if reply is None and not (is_dict and None in parse):
        return Verdict(fault=None if parse is None else _UNPARSED)
    try:
        if is_dict:
            return Verdict(_look_up(parse, reply))
        label = reply if parse is None else parse(reply)
    except Exception as error:
        return Verdict(None, _UNPARSED, error, reply)
    vote = label.label if parse and isinstance(label, Answer) else label
    if vote is None or (isinstance(vote, str) and is_missing(vote)):
        return Verdict(label, _UNPARSED, None, reply)
    return Verdict(label)


def _look_up(labels: Mapping[Any, Any], reply: Any) -> Any:
    try:
        return labels[reply]
    except (KeyError, TypeError):
        raise ValueError(
            f"The reply {show(reply)} is none of the keys of parse "
            f"({listing(labels)}). Add it, with None for a missing vote, or make parse "
            "a function."
        ) from None


def _call_each(
    ask: Callable[[str], Any],
    keys: list[str],
    n_concurrent: int,
    may_start: Callable[[], bool],
) -> Iterator[list[Any]]:
    """Make the calls, and give each lot that has finished as (key, reply, error).

    A call starts in a thread, which does not hold up an exit. If it gives something to
    await, an event loop takes over, and no more threads are started.
    """
    waiting: SimpleQueue[str | None] = SimpleQueue()
    finished: SimpleQueue[Any] = SimpleQueue()
    tasks = {}  # an event loop does not keep them alive
    config = get_config()  # it is kept for each thread

    async def wait_for(key: str, reply: Awaitable[Any]) -> None:
        _DEPTH.set(_DEPTH.get() + 1)
        try:
            finished.put((key, await reply, None))
        except BaseException as error:  # SystemExit would stop the loop for good
            # A client may wrap asyncio's error in one of its own.
            if re.search(_OTHER_LOOP, "".join(traceback.format_exception(error))):
                error.add_note(
                    "An async client belongs to the event loop that first used it, and "
                    "judges run on a loop of their own. Make a new client that only "
                    "judges use, or call the client that is not async."
                )
            finished.put((key, None, error))

    @config_context(**config)
    def work() -> None:
        for key in iter(waiting.get, None):
            try:
                if inspect.isawaitable(reply := ask(key)):
                    with _LOCK:  # a forked process inherits no threads
                        loop = _event_loop(_DEPTH.get(), os.getpid())
                    task = wait_for(key, reply)
                    tasks[key] = asyncio.run_coroutine_threadsafe(task, loop)
                else:
                    finished.put((key, reply, None))
            except BaseException as error:
                finished.put((key, None, error))

    unasked = iter(keys)
    n_running = 0
    n_threads = 0
    try:
        while True:
            for key in islice(unasked, n_concurrent - n_running if may_start() else 0):
                waiting.put(key)
                n_running += 1
                if n_threads < n_running and not tasks:
                    n_threads += 1
                    _start(work)
            if not n_running:
                return
            done = [finished.get() for _ in range(finished.qsize() or 1)]
            n_running -= len(done)
            yield done
    finally:
        for _ in range(n_threads):
            waiting.put(None)


@cache
def _event_loop(depth: int, process: int) -> asyncio.AbstractEventLoop:
    """Start a loop that judges share. It lives on, as a client's connections need."""
    loop = asyncio.new_event_loop()
    _start(loop.run_forever)
    return loop


def _start(work: Callable[[], None]) -> None:
    threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
