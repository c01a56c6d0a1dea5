"""Telling a judge which draw each row is, through whatever wraps the judge."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from skcombine._types import Indices

_DRAWS: ContextVar[tuple[int, ...]] = ContextVar("draws", default=())


@contextmanager
def numbered_draws(draws: Indices) -> Iterator[None]:
    """Within this block, row i of an X of ``len(draws)`` rows is draw ``draws[i]``."""
    token = _DRAWS.set(tuple(map(int, draws)))
    try:
        yield
    finally:
        _DRAWS.reset(token)


def draw_numbers(n_rows: int) -> tuple[int, ...]:
    """Give each row's draw, which is 0, the first, unless the rows are numbered."""
    draws = _DRAWS.get()
    return draws if len(draws) == n_rows else (0,) * n_rows
