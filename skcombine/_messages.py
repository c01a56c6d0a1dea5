"""The wording that errors and warnings share."""

import inspect
import reprlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from skcombine.exceptions import InputWarning

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80

NO_REGRESSION = (
    "Regression is out of scope: use scikit-learn's VotingRegressor or "
    "StackingRegressor."
)
NO_MULTILABEL = (
    "A multilabel y is out of scope. Give y a column for each label, and fit one "
    "combiner for each column of y, on the members or the stored predictions for that "
    "label. scikit-learn's MultiOutputClassifier does so only if no member is already "
    "trained or stored, since it gives every label the same members and the same X."
)


def show(value: object) -> str:
    """Write a value briefly, and as the user would type it."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    return _BRIEF.repr(value)


def listing(values: Iterable[object], most: int = 10) -> str:
    """Write the first few values, and how many more there are."""
    values = list(values)
    shown = ", ".join(show(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"


def warn(message: str, category: type[Warning] = InputWarning) -> None:
    """Warn at the line that called into this package, however deep we are."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("skcombine."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def add_note(note: str) -> Iterator[None]:
    """Let an exception propagate as it is, with a note on where it came from."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise
