"""The true mean of a number, from scores on all rows and true values on a few."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skcombine._arguments import check_open_share
from skcombine._data.vote_table import VoteTable, warn_of_unaligned
from skcombine._inputs import as_frame
from skcombine._labels import as_array
from skcombine._messages import show, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Data, Floats, Indices
from skcombine.exceptions import InputWarning, QualityWarning
from skcombine.inspection._correction import (
    ENOUGH_RARE,
    as_number,
    corrected_mean,
    count_rare,
    labelled_rows,
)
from skcombine.inspection._votes import meaning_of, read_votes


class _Mean(NamedTuple):
    """An estimated mean, and the ends of its confidence interval."""

    mean: float
    low: float
    high: float


def estimate_mean(scores: Data, y: ArrayLike, *, confidence: float = 0.95) -> _Mean:
    """Estimate a true mean, such as of grades, from many scores and a few true values.

    The method is that of `estimate_rate`: judges that are biased or useless cost
    precision, but do not bias the result. To compare two systems on the same rows,
    give the differences between their scores, and between their true values.

    Parameters
    ----------
    scores : array-like of shape (n_rows,) or (n_rows, n_judges), frame or VoteTable
        The judges' scores, with None, NaN or a blank where there is none. Only the
        order of a judge's numbers matters. Other text is read as a vote for a class.
    y : array-like of shape (n_rows,)
        The true value of some rows, drawn at random, and None or NaN on the others.
        There is a warning if those rows' scores plainly differ from the other rows',
        or if fewer than five values differ from the commonest.
    confidence : float, default=0.95
        The confidence level of the interval.

    Returns
    -------
    named tuple
        `mean` is the estimate, and `low` and `high` are the ends of its interval. The
        interval is approximate, and is meant for 30 labels or more. It is too narrow
        if the truth is strongly skewed, and is unbounded if all labels are equal.

    Examples
    --------
    The true mean is 3. The judge is a point too kind, and 100 rows have a true grade:

    >>> import numpy as np
    >>> from skcombine.inspection import estimate_mean
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.integers(1, 6, 5000)
    >>> y = np.where(np.arange(5000) < 100, truth, np.nan)
    >>> [round(x, 1) for x in estimate_mean(truth + rng.normal(1, 0.7, 5000), y)]
    [3.1, 3.0, 3.3]
    """
    level = check_open_share("confidence", confidence)
    outputs = read_votes(_as_table(scores))
    warn_of_unaligned(scores, y)
    rows, truth = _read_truth(y, outputs)
    variance = float(truth.var(ddof=1))
    mean, worth = corrected_mean(outputs, rows, truth, set(), unit=variance)
    if (n_rare := count_rare(truth)) < ENOUGH_RARE:
        warn(
            f"Only {n_rare} of the {len(rows):,} labels differ from the commonest, "
            "so their spread is unknown and the interval cannot be trusted. Label more "
            "rows, drawn at random. For the share of one value, use estimate_rate.",
            QualityWarning,
        )
    error = math.sqrt(variance / worth) if n_rare else math.inf
    margin = float(stats.t.isf((1 - level) / 2, len(rows) - 1)) * error
    return _Mean(mean, mean - margin, mean + margin)


def _as_table(scores: Data) -> Data:
    if isinstance(scores, VoteTable) or as_frame(scores) is not None:
        return scores
    array = as_array(scores)
    if array.ndim not in (1, 2) or any(isinstance(x, list | tuple) for x in array):
        raise ValueError(
            "scores must be a vector, or a table with a column for each judge and None "
            f"in its gaps; got {show(scores)}."
        )
    return array[:, None] if array.ndim == 1 else array


def _read_truth(y: Any, scores: OutputTable) -> tuple[Indices, Floats]:
    """Give the labelled rows and their true values."""
    rows, given = labelled_rows(y, len(scores))
    truth = np.array([as_number(meaning_of(x)) for x in given.tolist()])
    if given.dtype.kind in "mM" or not np.isfinite(truth).all():
        first = np.isfinite(truth).argmin()
        raise ValueError(
            "y must hold finite numbers, and None or NaN where a row has no label; got "
            f"{show(given[first])} at position {rows[first]}. Map named grades to "
            "numbers, or use estimate_rate for the share of one label."
        )
    if len(rows) == len(scores) and truth.min() == -1 and -1 not in {*scores.classes}:
        warn(
            "y has no gaps, and has -1, which no judge gives. It counts as a true "
            "value. If it means that a row has no label, put None or NaN in its place.",
            InputWarning,
        )
    return rows, truth
