"""How far the members agree with each other, which needs no true labels."""

import math
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skcombine._arguments import check_option
from skcombine._data.vote_table import votes_in
from skcombine._labels import kind_of
from skcombine._messages import listing, warn
from skcombine._outputs.votes import warn_of_placeholders
from skcombine._types import Array, Codes, Data, Floats, Indices
from skcombine.inspection._votes import as_sparse_table, read_votes, tally


def krippendorff_alpha(votes: Data, *, level: str = "nominal") -> float:
    """Measure how far raters agree beyond chance, by Krippendorff's alpha.

    Alpha is 1 minus the disagreement between votes on the same item, divided by the
    disagreement between votes on any items. Only items with two or more votes count.
    It has nothing to do with the `alpha` argument of a combiner.

    Parameters
    ----------
    votes : VoteTable, data frame or array-like of shape (n_items, n_members)
        The labels, with None, NaN or a blank where there is no vote. Spellings that
        differ only in spacing or letter case are one label, and so are 1, 1.0 and "1".
        Text such as "None" or "N/A" is a label too, with a warning that names it.
    level : {"nominal", "ordinal", "interval"}, default="nominal"
        How far apart two different labels are. With "nominal" they are all equally
        far apart, with "ordinal" their order counts, and with "interval" their squared
        difference does. The last two need numbers.

    Returns
    -------
    float
        1 for perfect agreement, 0 for what chance would give, and below 0 for less.
        If all votes are the same label it is NaN, with a warning.

    Examples
    --------
    These raters often differ, but never by more than one grade:

    >>> from skcombine.inspection import krippendorff_alpha
    >>> grades = [[1, 1, 2], [3, 3, None], [4, 5, 5], [2, None, 2]]
    >>> round(krippendorff_alpha(grades), 2)
    0.54
    >>> round(krippendorff_alpha(grades, level="interval"), 2)
    0.91
    """
    check_option("level", level, ["nominal", "ordinal", "interval"])
    table = as_sparse_table(votes)
    outputs = read_votes(table)
    counts = tally(outputs)
    if counts.sum(axis=1).max() < 2:
        raise ValueError(
            "No item in votes has two votes, so there is no agreement to measure. Give "
            "a row for each item and a column for each of two or more members, and "
            "have some items rated twice."
        )
    if level == "nominal":
        cells, labels = votes_in(table)
        in_use = labels[np.unique(cells.codes)].tolist()
        warn_of_placeholders(in_use, "give it another name")
        alpha = nominal_alpha(counts)
    else:
        is_used = counts.sum(axis=0) > 0  # a cut table remembers the whole's labels
        numbers = _as_numbers(outputs.classes[is_used], level)
        alpha = _numeric_alpha(counts[:, np.flatnonzero(is_used)], numbers, level)
    if alpha is None:
        warn(
            "All votes that can be compared are the same label, so Krippendorff's "
            "alpha is 0/0, and NaN. Include items of other classes.",
            UndefinedMetricWarning,
        )
    return math.nan if alpha is None else alpha


def nominal_alpha(counts: Any) -> float | None:
    """Give alpha from sparse (items, classes) counts, or None if it is undefined."""
    counts, sizes, totals = _pairable(counts)
    if np.count_nonzero(totals) < 2:
        return None
    observed = np.sum((sizes**2 - counts.power(2).sum(axis=1)) / (sizes - 1))
    expected = (totals.sum() ** 2 - totals @ totals) / (totals.sum() - 1)
    return float(1 - observed / expected)


def agreement_with_others(counts: Any, rows: Indices, votes: Codes) -> float | None:
    """Give the share of the other votes on a member's rows that match its own."""
    shared = counts[rows]
    if not (n_others := shared.sum() - len(rows)):
        return None
    is_same = shared.indices == votes.repeat(np.diff(shared.indptr))
    return float((shared.data[is_same].sum() - len(rows)) / n_others)


def _numeric_alpha(counts: Any, values: Floats, level: str) -> float | None:
    counts, sizes, totals = _pairable(counts)
    if np.count_nonzero(totals) < 2:
        return None
    if level == "ordinal":  # the ordinal distance is that between mean ranks
        order = np.argsort(values)
        values[order] = np.cumsum(totals[order]) - totals[order] / 2
    values = values - np.average(values, weights=totals)
    # The squared differences among n numbers add up to 2n times their own spread.
    spreads = counts @ values**2 - (counts @ values) ** 2 / sizes
    observed = spreads @ (sizes / (sizes - 1))
    expected = totals @ values**2 * totals.sum() / (totals.sum() - 1)
    return min(1.0, float(1 - observed / expected))


def _pairable(counts: Any) -> tuple[Any, Floats, Floats]:
    """Keep the items with two or more votes, and sum them by item and by class."""
    counts = counts[np.flatnonzero(counts.sum(axis=1) > 1)]
    return counts, counts.sum(axis=1), counts.sum(axis=0)


def _as_numbers(labels: Array, level: str) -> Floats:
    if others := [x for x in labels if kind_of(x) != "number" or math.isinf(x)]:
        raise ValueError(
            f"level={level!r} needs finite numbers, but votes has {listing(others)}. "
            "Replace each label with its place in the order, such as 1 for 'poor' and "
            "2 for 'fair', or use level='nominal'. Where text stands for a missing "
            "vote, replace it with None."
        )
    return labels.astype(float)
