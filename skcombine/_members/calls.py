"""Making a judge's calls several at a time, so that they can be interrupted."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

_LOOP_THREAD = "skcombine event loop"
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
        self.waiting: deque[str] = deque()
        self.arrived: SimpleQueue[Outcome] = SimpleQueue()
        self.threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        _running.add(self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.waiting.clear()
        _running.discard(self)
        if isinstance(error, Exception):
            for thread in self.threads:
                thread.join()

    def outcomes(self, keys: list[str], n_concurrent: int) -> Iterator[Outcome]:
        """Make a call for each key, and give the outcomes as they arrive."""
        self.waiting.extend(keys)
        if not self.arrived.empty():  # interrupted while stored replies were read
            raise KeyboardInterrupt
        for _ in range(min(n_concurrent, len(keys))):
            run = partial(copy_context().run, self._work)
            thread = threading.Thread(target=run, daemon=True)
            thread.start()
            self.threads.append(thread)
        for _ in keys:
            yield self.arrived.get()

    def _work(self) -> None:
        with suppress(IndexError):
            while key := self.waiting.popleft():
                try:
                    self.arrived.put(Outcome(key, self.ask(key)))
                except BaseException as error:
                    if self.stop_on_error:
                        self.waiting.clear()
                    self.arrived.put(Outcome(key, error=error))


@contextmanager
def interruptible() -> Iterator[None]:
    """Pass an interrupt, which only the main thread gets, to judges in other ones."""
    try:
        yield
    except KeyboardInterrupt:
        for calls in _running.copy():
            calls.arrived.put(Outcome("", error=KeyboardInterrupt()))
            calls.waiting.clear()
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
            return Outcome("", error=error)

    return asyncio.run_coroutine_threadsafe(settle(), _loops[key]).result().result()
