"""The true share of one label, from votes on all rows and true labels on a few."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skcombine._arguments import check_open_share
from skcombine._data.vote_table import warn_of_unaligned
from skcombine._labels import check_labels, distinct, kind_of
from skcombine._messages import listing, show, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Data, Floats, Indices
from skcombine.inspection._correction import ENOUGH_RARE, corrected_mean, labelled_rows
from skcombine.inspection._shares import wilson_interval
from skcombine.inspection._votes import meaning_of, read_votes


class _Rate(NamedTuple):
    """An estimated share, and the ends of its confidence interval."""

    rate: float
    low: float
    high: float


def estimate_rate(
    votes: Data, y: ArrayLike, *, label: Any, confidence: float = 0.95
) -> _Rate:
    """Estimate the true share of one label, from many votes and a few true labels.

    Counting the votes gives a biased share whenever the members lean one way, and the
    true labels alone give a wide interval. This uses both, by prediction-powered
    inference: a ridge regression predicts the label from the votes, and the share in
    the labelled rows is corrected by how their predictions differ from all rows'.
    Members that are biased or useless cost precision, but do not bias the result.
    The votes count in full once five labelled rows have `label` and five do not, and
    are left unused if fewer than two do.

    Parameters
    ----------
    votes : VoteTable, data frame or array-like of shape (n_rows, n_members)
        The members' labels or scores, with None, NaN or a blank where there is no
        vote. A member's numbers are scores if some are fractions, or if over a quarter
        of them are not labels of `y`. Only the order of its scores matters.
    y : array-like of shape (n_rows,)
        The true label of some rows, and None or NaN on the others, as
        `VoteTable.align` gives. The labelled rows must have been drawn at random. If
        they were picked for being doubtful or easy, or to balance the classes, the
        result is wrong. There is a warning if their votes plainly differ from the
        other rows', but a mild difference goes unnoticed.
    label : str or number
        The label whose share is wanted.
    confidence : float, default=0.95
        The confidence level of the interval.

    Returns
    -------
    named tuple
        `rate` is the estimate, and `low` and `high` are the ends of its interval. The
        interval is approximate, and is meant for 30 labels or more.

    Examples
    --------
    The true rate is 30%. The judge passes too much, and 100 rows have a true label:

    >>> import numpy as np
    >>> from skcombine.inspection import estimate_rate
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.random(5000) < 0.3
    >>> judge = truth | (rng.random(5000) < 0.15)
    >>> y = np.where(np.arange(5000) < 100, truth, np.nan)
    >>> float(judge.mean().round(2))
    0.4
    >>> [round(x, 2) for x in estimate_rate(judge[:, None], y, label=1)]
    [0.29, 0.23, 0.36]
    """
    level = check_open_share("confidence", confidence)
    outputs = read_votes(votes)
    warn_of_unaligned(votes, y)
    rows, is_label, labels = _read_truth(y, label, outputs)
    rate, worth = corrected_mean(outputs, rows, is_label, labels, unit=1)
    rate, n, tail = min(max(rate, 0.0), 1.0), len(rows), (1 - level) / 2
    low, high = wilson_interval(rate, worth, stats.t.isf(tail, n - 1))
    # Wilson's interval stops short of a rate near 0 or 1, so the exact end is used.
    if 0 < (hits := is_label.sum()) < ENOUGH_RARE:
        low = min(low, float(stats.beta.ppf(tail, hits, n - hits + 1)))
    if 0 < n - hits < ENOUGH_RARE:
        high = max(high, float(stats.beta.isf(tail, hits + 1, n - hits)))
    return _Rate(rate, low, high)


def _read_truth(
    y: Any, label: Any, votes: OutputTable
) -> tuple[Indices, Floats, set[Hashable]]:
    """Give the labelled rows, 1 for each that has ``label``, and all of y's labels."""
    rows, given = labelled_rows(y, len(votes))
    truth = check_labels(given)
    known, voted = {*map(meaning_of, distinct(truth).tolist())}, {*votes.classes}
    _check_label(label, truth, known, voted)
    if -1 in known - voted and meaning_of(label) != -1:
        warn(
            "y has -1, which no member votes, and it counts as a true label. If it "
            "means that a row has no label, put None or NaN in its place."
        )
    wanted = meaning_of(label)
    is_label = np.array([meaning_of(x) == wanted for x in truth.tolist()], float)
    return rows, is_label, known | {wanted}


def _check_label(
    label: Any, truth: Array, known: set[Hashable], voted: set[Hashable]
) -> None:
    """Refuse a label that is more likely misspelt than too rare to have been drawn."""
    wanted = meaning_of(label) if kind_of(label) else None
    if wanted in known or known | {wanted} == {0, 1}:
        return
    if wanted not in voted:
        raise ValueError(
            f"label={show(label)} is neither in y, which has "
            f"{listing(distinct(truth))}, nor among the votes. Name one of the labels. "
            "If it is so rare that no labelled row has it, give y as 1 for that label "
            "and 0 for the others, and pass label=1."
        )
    if not known & voted:
        raise ValueError(
            f"label={show(label)} is among the votes, but y has only other labels: "
            f"{listing(distinct(truth))}. Name the label as y does."
        )
