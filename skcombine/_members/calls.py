"""Making a judge's calls several at a time, so that they can be interrupted."""

import asyncio
import os
import re
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from skcombine._parallel import Stopped, stop_if_another_failed

_LOOP_THREAD = "skcombine event loop"
_OTHER_LOOP = re.compile("different (event )?loop|Event loop is closed")
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_running: set["Calls"] = set()


class Outcome(NamedTuple):
    """The reply to one call, or the error that it raised."""

    key: str
    reply: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        """Give the reply, or raise the error."""
        if self.error is not None:
            raise self.error
        return self.reply


class Calls:
    """Calls in daemon threads, which unlike an executor's do not hold up an exit.

    On leaving the ``with`` block no more calls start. After an error, those under way
    are waited for, since they are paid for. After an interrupt they are not.
    """

    def __init__(self, ask: Callable[[str], Any], stop_on_error: bool) -> None:
        self.ask, self.stop_on_error = ask, stop_on_error
        self.is_open = True
        self.started: SimpleQueue[str | None] = SimpleQueue()
        self.arrived: SimpleQueue[Outcome] = SimpleQueue()
        self.threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        _running.add(self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        _running.discard(self)
        for _ in self.threads:
            self.started.put(None)
        if isinstance(error, Exception | Stopped):
            for thread in self.threads:
                thread.join()

    def outcomes(
        self, keys: list[str], n_concurrent: int, has_hope: Callable[[], bool]
    ) -> Iterator[Outcome]:
        """Make a call for each key while there is hope, and give the outcomes.

        A call starts only when an earlier outcome has been dealt with, so that the
        spending never runs ahead of a reason to stop.
        """
        waiting, n_under_way = deque(keys), 0
        while True:
            room = min(len(waiting), n_concurrent - n_under_way) if has_hope() else 0
            for _ in range(room if self.is_open else 0):
                stop_if_another_failed()
                self.started.put(waiting.popleft())
                if (n_under_way := n_under_way + 1) > len(self.threads):
                    self._add_thread()
            if not n_under_way and self.is_open:  # else an error is on its way
                return
            yield self.arrived.get()
            n_under_way -= 1

    def _add_thread(self) -> None:
        run = partial(copy_context().run, self._work)
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self.threads.append(thread)

    def _work(self) -> None:
        while (key := self.started.get()) is not None:
            try:
                self.arrived.put(Outcome(key, self.ask(key)))
            except BaseException as error:
                if self.stop_on_error:
                    self.is_open = False
                self.arrived.put(Outcome(key, error=error))


@contextmanager
def interruptible() -> Iterator[None]:
    """Pass an interrupt, which only the main thread gets, to judges in other ones."""
    try:
        yield
    except KeyboardInterrupt:
        for calls in _running.copy():
            calls.is_open = False
            calls.arrived.put(Outcome("", error=KeyboardInterrupt()))
        raise


def wait_for(reply: Awaitable[Any], caller: str) -> Any:
    """Await a reply on a loop that lives on, as a client's open connections need."""
    # A Judge that is called from a loop blocks it, and so gets another.
    name = f"{caller}+" if caller.startswith(_LOOP_THREAD) else _LOOP_THREAD
    key = os.getpid(), name  # a forked process inherits no threads
    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
        else:
            loop.close()

    async def settle() -> Outcome:
        try:
            return Outcome("", await reply)
        except BaseException as error:  # SystemExit would stop the loop for good
            # A client may wrap asyncio's error in one of its own.
            if _OTHER_LOOP.search("".join(traceback.format_exception(error))):
                error.add_note(
                    "An async client belongs to the event loop that first used it, and "
                    "judges run on a loop of their own. Make a new client that only "
                    "judges use, or call the client that is not async."
                )
            return Outcome("", error=error)

    return asyncio.run_coroutine_threadsafe(settle(), _loops[key]).result().result()
