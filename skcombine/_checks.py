"""Checks of plain arguments, and the wording that errors and warnings share."""

import inspect
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skcombine._types import Floats, Mask, Seed
from skcombine.exceptions import InputWarning

_IS_MUTED: ContextVar[Callable[[str], bool]] = ContextVar(
    "is_muted", default=lambda _: False
)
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
    if _IS_MUTED.get()(message):
        return
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("skcombine."):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def muting_warnings(is_muted: Callable[[str], bool]) -> Iterator[None]:
    """Drop some of our own warnings by their text, and leave other threads alone."""
    token = _IS_MUTED.set(is_muted)
    try:
        yield
    finally:
        _IS_MUTED.reset(token)


@contextmanager
def add_note(note: str) -> Iterator[None]:
    """Let an exception propagate as it is, with a note on where it came from."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


_MOST_CELLS = 250_000_000


def is_number(value: object) -> bool:
    """Tell a real number from anything else, booleans included."""
    return isinstance(value, Real) and not isinstance(value, bool)


def is_whole(value: object) -> bool:
    """Tell an integer from anything else, booleans included."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_word(value: object, word: str) -> bool:
    """Compare with a keyword, when the value might as well be an array."""
    return isinstance(value, str) and value == word


def check_option(name: str, value: object, options: Sequence[str | None]) -> None:
    """Refuse a value that is none of the options."""
    if not (isinstance(value, str | None) and value in options):
        raise ValueError(
            f"{name} must be one of {listing(options)}; got {show(value)}."
        )


def check_flag(name: str, value: object) -> None:
    """Refuse a value that is neither True nor False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {show(value)}.")


def check_instance(name: str, value: object, method: str, way_out: str) -> None:
    """Refuse what is neither None nor an estimator with this method."""
    is_estimator = hasattr(value, "fit") and not isinstance(value, type)
    if value is not None and not (is_estimator and hasattr(value, method)):
        raise ValueError(
            f"{name} must be an instance of an estimator that has {method}, or None; "
            f"got {show(value)}. {way_out}"
        )


def check_number(
    name: str, value: Any, is_allowed: Callable[[float], bool], wanted: str
) -> float:
    """Return the value as a float, or say what was ``wanted`` in its place."""
    with suppress(OverflowError):
        if is_number(value) and is_allowed(float(value)):
            return float(value)
    raise ValueError(f"{name} must be {wanted}; got {show(value)}.")


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return a whole number as a Python int, which cannot overflow."""
    if not is_whole(value) or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {span}; got {show(value)}.")
    return int(value)


def check_not_negative(name: str, value: object) -> float:
    """Return a finite number, 0 or more."""
    return check_number(
        name, value, lambda x: 0 <= x < np.inf, "a finite number, 0 or more"
    )


def check_share(name: str, value: object) -> float:
    """Return one number from 0 to 1."""
    return check_number(name, value, lambda x: 0 <= x <= 1, "a number from 0 to 1")


def check_open_share(name: str, value: object) -> float:
    """Return a share that is neither 0 nor 1, such as a confidence level."""
    return check_number(
        name, value, lambda x: 0 < x < 1, "a share between 0 and 1, both excluded"
    )


def as_floats(values: Any, wanted: str) -> Floats:
    """Copy numbers into an array, or say what was ``wanted``."""
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{wanted}; got {show(values)}.") from None


def require_each(is_allowed: Mask, values: Floats, wanted: str) -> None:
    """Point at the first value that is not allowed, and say what was ``wanted``."""
    if not is_allowed.all():
        position = is_allowed.argmin()
        raise ValueError(
            f"{wanted}; got {show(values.flat[position])} at position {position}."
        )


def check_amounts(name: str, values: object) -> Floats:
    """Return an array of any shape, of finite numbers that are not negative."""
    checked = as_floats(values, f"{name} must be numbers")
    is_amount = np.isfinite(checked) & (checked >= 0)
    require_each(is_amount, checked, f"{name} must be finite and not negative")
    return checked


def check_cells(n_cells: int, what: str, way_out: str) -> None:
    """Refuse to hold too many numbers for ``what``, and say what to do instead."""
    if n_cells > _MOST_CELLS:
        raise ValueError(
            f"{what} would take {n_cells:,} numbers, over the limit of "
            f"{_MOST_CELLS:,}. {way_out}"
        )


def check_seed(random_state: Seed) -> np.random.RandomState:
    """Return the generator that a ``random_state`` stands for."""
    try:
        return check_random_state(random_state)
    except ValueError:
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1, or a "
            f"numpy.random.RandomState; got {show(random_state)}."
        ) from None


def check_n_jobs(n_jobs: object) -> None:
    """Refuse a worker count that joblib cannot use."""
    if n_jobs is not None and (not is_whole(n_jobs) or n_jobs == 0):
        raise ValueError(
            "n_jobs must be None, a number of workers, or -1 for every core; "
            f"got {show(n_jobs)}."
        )


def check_weights(
    name: str, weights: Any, count: int, each: str, labels: Sequence[Any] = ()
) -> Floats:
    """Return ``count`` finite weights, none negative and not all zero.

    A pandas Series with an index of its own is read by the ``labels``.
    """
    if len(labels) and hasattr(weights, "loc"):
        weights = _by_label(name, weights, labels)
    checked = check_amounts(name, weights)
    if checked.shape != (count,):
        raise ValueError(
            f"{name} must hold {count} numbers, one for each {each}; "
            f"got {show(checked)}, of shape {checked.shape}."
        )
    if not checked.any():
        raise ValueError(f"{name} is all zero; give some {each} a positive weight.")
    return checked


def check_sample_weight(sample_weight: Any, n_rows: int) -> Floats:
    """Return a weight for each row, which is 1 where none was given."""
    if sample_weight is None:
        return np.ones(n_rows)
    return check_weights("sample_weight", sample_weight, n_rows, "row")


def as_counts(weight: Floats) -> Floats:
    """Scale weights that are shares up to the number of rows that they are worth.

    That is Kish's effective sample size. Whole numbers never sum to less, and stay.
    """
    if not weight.any():
        return weight
    relative = weight / weight.max()  # whose squares cannot underflow
    scale = relative.sum() / (relative @ relative)
    return relative * scale if scale > weight.max() * (1 + 1e-9) else weight


def _by_label(name: str, series: Any, labels: Sequence[Any]) -> Any:
    # Members' names are text even where a table numbers its columns.
    index = [str(key) if isinstance(labels[0], str) else key for key in series.index]
    if len(index) == len(labels) and set(index) == set(labels):
        return series.set_axis(index).reindex(list(labels))
    if list(series.index) == list(range(len(index))):
        return series
    raise ValueError(
        f"{name} is a Series indexed by {listing(series.index)}, but should be by "
        f"{listing(labels)}. Correct the index, or pass a list in that order."
    )
