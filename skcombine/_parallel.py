"""Spreading work over threads or joblib's workers, and showing its progress."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from joblib import cpu_count
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed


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
        for done in [pool.submit(copy_context().run, run, item) for item in items]:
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
        work = [partial(copy_context().run, call) for call in work]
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
