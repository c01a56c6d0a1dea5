"""Minimising a smooth loss, without the cost of idle threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, cast

from scipy import optimize
from threadpoolctl import ThreadpoolController

from skcombine._types import Floats

_thread_pools = cache(ThreadpoolController)  # finding them is slow
_lock, _limit, _n_running = threading.Lock(), ExitStack(), 0


def minimize(
    loss_and_gradient: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    bounds: Any = None,
    **options: Any,
) -> Floats:
    """Run L-BFGS-B with these options, and give the point where it ends.

    NumPy and SciPy each have their own BLAS threads. When they take turns at small
    products, the idle ones spin, and a fit takes up to ten times as long.
    """
    with _one_blas_thread():
        return optimize.minimize(
            loss_and_gradient,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options=cast(Any, options),
        ).x


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Set a limit for the whole process, which the last fit to finish lifts."""
    global _n_running
    with _lock:
        if not _n_running:
            _limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _n_running += 1
    try:
        yield
    finally:
        with _lock:
            _n_running -= 1
            if not _n_running:
                _limit.close()
