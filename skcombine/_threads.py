"""Spreading work that writes into shared arrays over threads."""

from collections.abc import Callable

from sklearn.utils.parallel import Parallel, delayed


def in_threads(work: Callable[[int], None], items: range, n_jobs: int | None) -> None:
    """Call ``work`` on each item, skipping joblib's set-up when it cannot help."""
    if n_jobs in (None, 1) or len(items) == 1:
        for item in items:
            work(item)
    else:
        Parallel(n_jobs, backend="threading")(delayed(work)(item) for item in items)
