"""Sending free-form answers to their own combiner, once they are too many classes."""

from typing import Any

from skcombine._arguments import is_word

_MOST_CELLS = 250_000_000
USE_FREE_FORM = (
    "With classes='votes', each answer to any question is a class. For free-form "
    "answers, use FreeFormCombiner, whose cost follows the number of answers."
)


def refuse_too_many_answers(declared: Any, n_rows: int, n_classes: int) -> None:
    """Refuse a cell for each row and class, if answers became too many classes."""
    if is_word(declared, "votes") and n_rows * n_classes > _MOST_CELLS:
        raise ValueError(
            f"This needs a cell for each of {n_rows:,} rows and {n_classes:,} classes, "
            f"which is over the limit of {_MOST_CELLS:,} cells. {USE_FREE_FORM}"
        )
