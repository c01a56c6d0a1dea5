"""Spreading work over threads or joblib's workers, and showing its progress."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sklearn.utils.parallel import Parallel, delayed


def in_threads(work: Callable[[int], None], items: range, n_jobs: int | None) -> None:
    """Call ``work`` on each item, skipping joblib's set-up when it cannot help."""
    if n_jobs in (None, 1) or len(items) == 1:
        for item in items:
            work(item)
    else:
        Parallel(n_jobs, backend="threading")(delayed(work)(item) for item in items)


def run_calls(
    calls: list[Any], n_jobs: int | None, in_place: bool, verbose: bool = False
) -> list[Any]:
    """Run joblib calls; ``in_place`` keeps what may hold a lock in this process."""
    options: dict[str, Any] = {"n_jobs": n_jobs}
    if in_place:  # otherwise both are left to the user's parallel_config
        options |= {"require": "sharedmem", "prefer": "threads"}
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
