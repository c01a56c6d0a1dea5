"""Spreading work over threads or joblib's workers, and showing its progress."""

import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from threading import Thread, current_thread, main_thread
from typing import Any

from joblib import cpu_count
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

#: The errors so far in each group of threads that the running code is a part of.
_ERRORS: ContextVar[tuple[list[BaseException], ...]] = ContextVar("errors", default=())


class Stopped(BaseException):
    """Ends work whose result is no longer wanted; no ``on_error`` may swallow it."""


def in_threads(
    work: Callable[[Any], Any],
    items: Sequence[Any],
    n_jobs: int | None,
    verbose: bool = False,
    always: bool = False,
) -> list[Any]:
    """Give ``work(item)`` for each item, computed in up to ``n_jobs`` threads.

    After an error or an interrupt no more items start, here or in the threads that
    ``work`` starts with this function. An error waits for the items under way, since
    they may be paid for. An interrupt does not, and the threads do not hold up an exit.
    Work for one thread stays in the calling thread, unless ``always`` is set.
    """
    n_threads = n_jobs or 1
    if n_threads < 0:
        n_threads = max(cpu_count() + 1 + n_threads, 1)
    n_threads = min(n_threads, len(items))
    if n_threads <= 1 and not always:
        return list(_with_progress(map(work, items), len(items), verbose))

    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    groups = (*_ERRORS.get(), errors)
    config = get_config()  # it is kept for each thread
    waiting: SimpleQueue[int | None] = SimpleQueue()
    finished: SimpleQueue[int] = SimpleQueue()
    for position in [*range(len(items)), *[None] * n_threads]:
        waiting.put(position)

    def work_through_items() -> None:
        _ERRORS.set(groups)
        with config_context(**config):
            for position in iter(waiting.get, None):
                try:
                    if not any(groups):
                        results[position] = work(items[position])
                except BaseException as error:
                    errors.append(error)
                finished.put(position)

    try:
        with _keeping_filters():
            for _ in range(n_threads):
                run = copy_context().run
                Thread(target=run, args=[work_through_items], daemon=True).start()
            list(_with_progress((finished.get() for _ in items), len(items), verbose))
    except BaseException as interrupt:
        errors.append(interrupt)
        raise
    if any(groups):
        raise errors[0] if errors else Stopped
    return results


def is_stopping() -> bool:
    """Tell work in `in_threads` that an error or an interrupt has made it needless."""
    return any(_ERRORS.get())


def run_calls(
    work: Sequence[Callable[[], Any]],
    n_jobs: int | None,
    in_place: bool,
    verbose: bool = False,
) -> list[Any]:
    """Run calls on joblib; ``in_place`` keeps what may hold a lock in this process."""
    if in_place:
        # The user's parallel_config may supply the number of threads.
        n_jobs = Parallel(n_jobs, require="sharedmem", prefer="threads").n_jobs
        return in_threads(operator.call, work, n_jobs, verbose)
    try:
        parallel = Parallel(n_jobs, return_as="generator" if verbose else "list")
    except ValueError:  # this backend only reports at the end
        parallel = Parallel(n_jobs)
    with _keeping_filters():
        results = parallel([delayed(call)() for call in work])
        return list(_with_progress(results, len(work), verbose))


def _keeping_filters() -> AbstractContextManager[Any]:
    """Put the filters of warnings back once the threads are done.

    scikit-learn swaps them in its checks and around each job, and threads that do so
    at once restore each other's. Off the main thread, we would be one more of those.
    """
    is_main = current_thread() is main_thread()
    return warnings.catch_warnings() if is_main else nullcontext()


def _with_progress(results: Iterable[Any], total: int, verbose: bool) -> Iterator[Any]:
    """Pass results through, under a bar, or with plain lines if tqdm is absent."""
    if not verbose:
        yield from results
        return
    try:
        from tqdm.auto import tqdm
    except ImportError:
        for done, result in enumerate(results, start=1):
            print(f"Fitting members: {done}/{total}", file=sys.stderr, flush=True)
            yield result
    else:
        yield from tqdm(results, desc="Fitting members", total=total, unit="fit")
