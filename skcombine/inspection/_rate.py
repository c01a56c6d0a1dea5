"""The true share of one label, from votes on all rows and true labels on a few."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, stats

from skcombine._arguments import check_open_share
from skcombine._inputs import check_same_length
from skcombine._labels import are_labelled, as_array, check_labels, distinct, kind_of
from skcombine._messages import listing, show, warn
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.vote_table import warn_of_unaligned
from skcombine._types import Array, Data, Floats, Indices
from skcombine.inspection._votes import meaning_of, read_votes, tally, votes_per_row

_MOST_COLUMNS = 200  # of each kind; the rarer ones have too few labels to learn from
_SHARE_PENALTY, _VOTE_PENALTY = 0.5, 50.0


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

    Parameters
    ----------
    votes : VoteTable, data frame or array-like of shape (n_rows, n_members)
        The members' labels, with None, NaN or a blank where there is no vote.
    y : array-like of shape (n_rows,)
        The true label of some rows, and None or NaN on the others, as
        `VoteTable.align` gives. The labelled rows must have been drawn at random. If
        they were picked for being doubtful or easy, the result is wrong.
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
    rows, is_label = _read_truth(y, label, outputs)
    n, rate, explained = len(rows), float(is_label.mean()), 0.0
    if is_label.var():
        predicted = _predictions(outputs, rows, is_label)
        (variance, covariance), (_, spread) = np.cov(is_label, predicted[rows])
        if covariance > 0:
            rate += covariance / spread * (predicted.mean() - predicted[rows].mean())
            # Votes that match a few labels by luck would make the interval too narrow.
            explained = max(0, (covariance**2 / spread - 2 / n) / variance)
    rate = min(max(float(rate), 0.0), 1.0)
    worth = n / (1 - explained * (1 - n / len(outputs)))
    return _Rate(rate, *wilson(rate, worth, stats.t.ppf((1 + level) / 2, n - 1)))


def wilson(share: float, n_rows: float, quantile: float) -> tuple[float, float]:
    """Give the ends of Wilson's interval for a share that was seen in so many rows."""
    pull = quantile**2 / n_rows
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = float(centre - half), float(centre + half)
    return max(0.0, min(low, share)), min(1.0, max(high, share))


def _read_truth(y: Any, label: Any, votes: Outputs) -> tuple[Indices, Floats]:
    """Give the rows that have a true label, and 1 for each where it is ``label``."""
    given = as_array(y)
    if given.ndim != 1:
        raise ValueError(
            "y must hold a true label or None for each row of votes; got "
            f"{show(y)}. For a dict of labels by item, pass votes.align(y)."
        )
    check_same_length(len(votes), len(given))
    (rows,) = np.nonzero(are_labelled(given))
    rows = rows[[meaning_of(x) is not None for x in given[rows].tolist()]]
    if len(rows) < 2:
        raise ValueError(
            f"y has a true label on {len(rows)} of its rows, which is too few for an "
            "interval. Label 30 or more rows, drawn at random."
        )
    truth = check_labels(given[rows])
    known, voted = {*map(meaning_of, distinct(truth).tolist())}, {*votes.classes}
    if kind_of(label) is None or meaning_of(label) not in known | voted:
        raise ValueError(
            f"label={show(label)} is neither in y, which has "
            f"{listing(distinct(truth))}, nor among the votes. Name one of the labels."
        )
    if meaning_of(label) not in known and not known & voted:
        raise ValueError(
            f"label={show(label)} is among the votes, but y has only other labels: "
            f"{listing(distinct(truth))}. Name the label as y does."
        )
    if -1 in known - voted and meaning_of(label) != -1:
        warn(
            "y has -1, which no member votes, and it counts as a true label. If it "
            "means that a row has no label, put None or NaN in its place."
        )
    wanted = meaning_of(label)
    return rows, np.array([meaning_of(x) == wanted for x in truth.tolist()], float)


def _predictions(votes: Outputs, rows: Indices, target: Floats) -> Floats:
    """Predict every row by ridge regression, leaving a labelled row out of its fit."""
    features, penalties = _features(votes, rows)
    known = features[rows].toarray()
    means = known.mean(axis=0)
    known -= means
    inverse = linalg.solve(
        known.T @ known + np.diag(penalties), known.T, assume_a="pos"
    )
    slopes = inverse @ target
    # The intercept is left out: it would set each prediction against its own label.
    predicted = features @ slopes - means @ slopes
    leverage = np.einsum("rf,fr->r", known, inverse)
    residuals = target - target.mean() - predicted[rows]
    predicted[rows] -= residuals * leverage / (1 - leverage - 1 / len(rows))
    return predicted


def _features(votes: Outputs, labelled: Indices) -> tuple[Any, Floats]:
    """Give each class's share of a row's votes, and each member's vote, one-hot."""
    rows, members, codes = votes._triples()
    cells = members.astype(np.intp) * votes.n_classes + codes
    kinds, columns = np.unique(cells, return_inverse=True)
    one_hot = sparse.csr_array(
        (np.ones(len(rows)), (rows, columns)), shape=(len(votes), len(kinds))
    )
    per_vote: Array = 1 / np.maximum(votes_per_row(votes), 1)
    shares = sparse.csr_array(tally(votes).multiply(per_vote[:, None]))
    parts = [
        part[:, np.argsort(-part[labelled].sum(axis=0), kind="stable")[:_MOST_COLUMNS]]
        for part in (shares, one_hot)
    ]
    widths = [part.shape[1] for part in parts]
    penalties = np.repeat([_SHARE_PENALTY, _VOTE_PENALTY], widths)
    return sparse.csr_array(sparse.hstack(parts)), penalties
