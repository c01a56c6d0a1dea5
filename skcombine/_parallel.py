"""Spreading work over threads or joblib's workers, and showing its progress."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from joblib import cpu_count
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

#: The errors so far in each group of work that the running code is a part of.
_ERRORS: ContextVar[tuple[list[Exception], ...]] = ContextVar("errors", default=())


class Stopped(BaseException):
    """Ends work whose result is no longer wanted; no ``on_error`` may swallow it."""


def stop_if_another_failed() -> None:
    """Raise `Stopped` if work that runs beside this has raised."""
    if any(_ERRORS.get()):
        raise Stopped


def _failing_together(work: Iterable[Callable[[], Any]]) -> list[Callable[[], Any]]:
    """Ready calls for other threads; one that is stopped raises the first error."""
    errors: list[Exception] = []

    def run(call: Callable[[], Any]) -> Any:
        _ERRORS.set((*_ERRORS.get(), errors))
        try:
            stop_if_another_failed()
            return call()
        except Exception as error:
            errors.append(error)
            raise
        except Stopped:
            if not errors:  # the error is in a group further out
                raise
        raise errors[0]

    return [partial(copy_context().run, run, call) for call in work]


def in_threads(
    work: Callable[[int], None], items: Sequence[int], n_jobs: int | None
) -> None:
    """Call ``work`` on each item; joblib's start-up would outlast a small batch."""
    if n_jobs is None or n_jobs == 1 or len(items) <= 1:
        for item in items:
            work(item)
        return
    config = get_config()  # it is kept for each thread

    def run(item: int) -> None:
        with config_context(**config):
            work(item)

    pool = ThreadPoolExecutor(
        n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)
    )
    try:
        calls = _failing_together(partial(run, item) for item in items)
        for done in [pool.submit(call) for call in calls]:
            done.result()
    except Exception:
        pool.shutdown(cancel_futures=True)  # what is under way may be paid for
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_calls(
    work: Sequence[Callable[[], Any]],
    n_jobs: int | None,
    in_place: bool,
    verbose: bool = False,
) -> list[Any]:
    """Run calls on joblib; ``in_place`` keeps what may hold a lock in this process."""
    options: dict[str, Any] = {"n_jobs": n_jobs}
    if in_place:  # otherwise both are left to the user's parallel_config
        options |= {"require": "sharedmem", "prefer": "threads"}
        work = _failing_together(work)
    calls = [delayed(call)() for call in work]
    if not verbose:
        return Parallel(**options)(calls)
    try:
        parallel = Parallel(**options, return_as="generator")
    except ValueError:  # this backend only reports at the end
        parallel = Parallel(**options)
    return list(_with_progress(parallel(calls), len(calls)))


def _with_progress(results: Iterable[Any], total: int) -> Iterator[Any]:
    """Pass results through, under a bar, or with plain lines if tqdm is absent."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        for done, result in enumerate(results, start=1):
            print(f"Fitting members: {done}/{total}", file=sys.stderr, flush=True)
            yield result
    else:
        yield from tqdm(results, desc="Fitting members", total=total, unit="fit")
