"""Ten measures of how differently the members err."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import gen_batches

from skcombine._arguments import check_option
from skcombine._messages import listing, warn
from skcombine._types import Array, Floats, Mask
from skcombine.inspection._oracle import read_oracle

_ROWS_AT_ONCE = 1 << 13  # bounds the memory, and keeps float32 counts exact

#: Each measure, and which of its values mean more diversity.
MORE_DIVERSE = {
    "q": "lower",
    "correlation": "lower",
    "disagreement": "higher",
    "double_fault": "lower",
    "entropy": "higher",
    "kohavi_wolpert": "higher",
    "kappa": "lower",
    "difficulty": "lower",
    "generalized": "higher",
    "coincident_failure": "higher",
}


def diversity(oracle: ArrayLike) -> dict[str, float]:
    """Measure in ten ways how differently the members err.

    For a pair of members, a, b, c and d are the shares of rows on which both are
    right, only the first, only the second, and neither; the first four measures are
    means over the pairs. Of L members, x are right on a row, and m is their mean
    accuracy.

    | key | formula | more diverse |
    |---|---|---|
    | `q` | (ad - bc) / (ad + bc) | lower |
    | `correlation` | (ad - bc) / sqrt((a + b)(c + d)(a + c)(b + d)) | lower |
    | `disagreement` | b + c | higher |
    | `double_fault` | d | lower |
    | `entropy` | mean of min(x, L - x) / floor(L / 2) | higher |
    | `kohavi_wolpert` | mean of x(L - x) / L^2 | higher |
    | `kappa` | 1 - disagreement / (2m(1 - m)) | lower |
    | `difficulty` | variance of x / L | lower |
    | `generalized` | 1 - double_fault / (1 - m) | higher |
    | `coincident_failure` | mean of x / (L - 1) where x < L; 0 if nowhere | higher |

    A missing vote is not an error. A pair is measured on the rows where both voted,
    and left out of the mean if that gives 0/0. L is then each row's number of votes,
    m the mean of x / L, and rows with under two votes are left out.

    Diversity describes an ensemble, and does not predict its accuracy.

    Parameters
    ----------
    oracle : array-like of shape (n_rows, n_members)
        1 where a member is right, 0 where it is wrong and NaN where it did not vote,
        for two or more members; or what `member_outputs` gives with `level="oracle"`.

    Returns
    -------
    dict
        The ten measures. One that comes to 0/0 is NaN, with a warning: `q` and
        `correlation` do if any member is always right or never right.

    See Also
    --------
    pairwise_diversity : One measure for each pair of members.

    Examples
    --------
    Three members that never err on the same row:

    >>> from skcombine.inspection import diversity
    >>> measures = diversity([[0, 1, 1], [1, 0, 1], [1, 1, 0], [1, 1, 1]])
    >>> measures["q"], measures["disagreement"], measures["double_fault"]
    (-1.0, 0.5, 0.0)
    """
    is_right, is_cast = read_oracle(oracle)
    pairs = np.triu_indices(len(is_right), 1)
    tables = [cell[pairs] for cell in _pair_tables(is_right, is_cast)]
    mean = np.mean if is_cast.all() else _mean_where_defined
    of_pairs = {name: mean(value) for name, value in _pair_measures(*tables).items()}
    counts = np.array([is_right.sum(axis=0), is_cast.sum(axis=0)])
    (right, size), tally = np.unique(
        counts[:, counts[1] > 1], axis=1, return_counts=True
    )
    found = of_pairs | _row_measures(tally, right, size, of_pairs)
    measures = {name: float(value) for name, value in found.items()}
    if undefined := [name for name, value in measures.items() if np.isnan(value)]:
        _warn_of_nan(undefined, is_right, is_cast)
    return measures


def pairwise_diversity(oracle: ArrayLike, *, measure: str = "disagreement") -> Floats:
    """Measure how differently each two members err.

    Parameters
    ----------
    oracle
        As in `diversity`.
    measure : str, default="disagreement"
        Any key of `diversity`. For "q", "correlation", "disagreement" and
        "double_fault", the mean over the pairs is the whole ensemble's value.

    Returns
    -------
    ndarray of shape (n_members, n_members)
        Entry (i, j) is the measure for an ensemble of members i and j alone; the
        diagonal pairs a member with a copy of itself. 0/0 is NaN, with a warning.
        Only the rows where both voted count, and a pair with no such row is NaN.

    See Also
    --------
    DiversityDisplay : This matrix as a heat map.

    Examples
    --------
    The first two members are copies:

    >>> from skcombine.inspection import pairwise_diversity
    >>> pairwise_diversity([[1, 1, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0]])
    array([[0. , 0. , 0.5],
           [0. , 0. , 0.5],
           [0.5, 0.5, 0. ]])
    """
    check_option("measure", measure, list(MORE_DIVERSE))
    is_right, is_cast = read_oracle(oracle)
    a, b, c, d = _pair_tables(is_right, is_cast)
    found = _pair_measures(a, b, c, d)
    if measure not in found:
        tally = np.stack([d, b + c, a], axis=-1)
        found = _row_measures(tally, np.arange(3), np.full(3, 2), found)
    if np.isnan(found[measure][a + b + c + d > 0]).any():
        _warn_of_nan([measure], is_right, is_cast)
    return found[measure]


def _pair_tables(is_right: Mask, is_cast: Mask) -> Floats:
    """Count for each pair the rows with both right, the first, the second, neither."""
    tables = np.zeros((4, len(is_right), len(is_right)))
    for rows in gen_batches(is_right.shape[1], _ROWS_AT_ONCE):
        right = is_right[:, rows].astype(np.float32)
        wrong = is_cast[:, rows] - right
        tables[0] += right @ right.T
        tables[1] += right @ wrong.T
        tables[3] += wrong @ wrong.T
    tables[2] = tables[1].T
    return tables


@np.errstate(invalid="ignore")
def _pair_measures(a: Floats, b: Floats, c: Floats, d: Floats) -> dict[str, Floats]:
    excess, n_shared = a * d - b * c, a + b + c + d
    return {
        "q": excess / (a * d + b * c),
        "correlation": excess / np.sqrt(((a + b) * (c + d)) * ((a + c) * (b + d))),
        "disagreement": (b + c) / n_shared,
        "double_fault": d / n_shared,
    }


@np.errstate(invalid="ignore")
def _row_measures(
    tally: Array, right: Array, size: Array, of_pairs: dict[str, Any]
) -> dict[str, Floats]:
    """Compute the rest from ``tally[..., i]`` rows with ``right[i]`` of ``size[i]``."""
    wrong = size - right

    def mean(by_count: Array) -> Floats:
        return tally @ by_count / tally.sum(axis=-1)

    accuracy, error, has_error = mean(right / size), mean(wrong / size), mean(wrong > 0)
    amid_errors = mean(right / (size - 1) * (wrong > 0))
    return {
        "entropy": mean(np.minimum(right, wrong) / (size // 2)),
        "kohavi_wolpert": mean(right * wrong / size**2),
        "kappa": 1 - of_pairs["disagreement"] / (2 * accuracy * error),
        "difficulty": np.maximum(mean((right / size) ** 2) - accuracy**2, 0),
        "generalized": 1 - of_pairs["double_fault"] / error,
        "coincident_failure": amid_errors / np.where(has_error == 0, 1, has_error),
    }


def _mean_where_defined(values: Floats) -> Any:
    return np.nan if np.isnan(values).all() else np.nanmean(values)


def _warn_of_nan(measures: list[str], is_right: Mask, is_cast: Mask) -> None:
    constant = np.flatnonzero((is_right == is_cast).all(axis=1) | ~is_right.any(axis=1))
    where = "on the rows that it shares with another"
    if len(constant):
        where = f"(column {listing(constant)} of oracle)"
    warn(
        f"Diversity is 0/0, and so NaN, for {listing(measures)}: a member is always "
        f"right or never right {where}. Use more rows, or a measure such as "
        "'disagreement', which is always defined.",
        UndefinedMetricWarning,
    )
