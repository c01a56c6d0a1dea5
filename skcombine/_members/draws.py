"""Telling a judge which draw each row is, through whatever wraps the judge."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from copy import copy

_DRAWS: ContextVar[tuple[Sequence[int], dict[str, int] | None]] = ContextVar(
    "draws", default=((), None)
)


def numbered_draws(
    draws: Sequence[int], next_draw: dict[str, int] | None
) -> AbstractContextManager[None]:
    """Within this block, row i of an X of ``len(draws)`` rows is draw ``draws[i]``.

    In any other X, such as a chunk of that one, a row gets its next unused draw, as
    ``next_draw`` has it by key. That is None if every row is drawn only once.
    """
    outer = _DRAWS.get()[1]  # an inner vote would repeat its numbers in each outer draw
    return _set(draws, next_draw) if outer is None else _set((), outer)


def first_draws(n_first: int, n_rows: int) -> AbstractContextManager[None]:
    """Give a batch's first rows the draws that they will have in it, using up none."""
    given, next_draw = _DRAWS.get()
    return _set(given[:n_first] if len(given) == n_rows else (), copy(next_draw))


@contextmanager
def _set(draws: Sequence[int], next_draw: dict[str, int] | None) -> Iterator[None]:
    token = _DRAWS.set((draws, next_draw))
    try:
        yield
    finally:
        _DRAWS.reset(token)


def draw_numbers(keys: list[str]) -> list[int]:
    """Give each row's draw, which is 0, the first, unless the rows are numbered."""
    given, next_draw = _DRAWS.get()
    if next_draw is None:
        return [0] * len(keys)
    draws = []
    for row, key in enumerate(keys):
        unused = next_draw.get(key, 0)
        draws.append(given[row] if len(given) == len(keys) else unused)
        next_draw[key] = max(unused, draws[-1] + 1)
    return draws
