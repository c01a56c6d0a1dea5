"""A true rate or mean, from a few labels corrected by the votes on all rows."""

import math
from collections import Counter
from collections.abc import Hashable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, stats
from sklearn.utils import column_or_1d

from skcombine._checks import check_open_share, listing, show, warn
from skcombine._core.diagnostics import refuse_unaligned
from skcombine._data.outputs import OutputTable
from skcombine._data.sampling import is_unlike_the_rest
from skcombine._data.vote_table import VoteTable
from skcombine._labels import (
    are_labelled,
    check_labels,
    distinct,
    kind_of,
    meaning_of,
    refuse_merged_codes,
    refuse_placeholders,
)
from skcombine._sklearn import as_array, as_frame, index_of
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.inspection._diversity import (
    as_numbers,
    as_vote_table,
    read_votes,
)
from skcombine.inspection._predictions import check_aligned
from skcombine.inspection._scores import wilson_interval

_MOST_COLUMNS = 200  # of each kind; the rarer ones have too few labels to learn from
_PENALTIES = 0.5, 50.0, 30.0  # on the classes' shares, on single votes and on scores
_STEEPEST_SLOPE = 2.0
_ENOUGH_RARE = 5  # labels that differ from the commonest, to trust a slope in full
_N_STRATA = 10
_NEARLY_ALL = 0.9
_BY_LUCK = 0.001
_LEAST_SPANNED = 0.75  # of all rows, for chosen labels to show the range of the truth
_MOST_STRAYS = 0.25  # of a member's votes may be classes that the labelled rows missed


class _Rate(NamedTuple):
    """An estimated share, and the ends of its confidence interval."""

    rate: float
    low: float
    high: float


class _Mean(NamedTuple):
    """An estimated mean, and the ends of its confidence interval."""

    mean: float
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
    are left unused if fewer than two do. A member that votes on the labelled rows far
    more or far less often than on the others is left out.

    Parameters
    ----------
    votes : VoteTable, data frame or array-like of shape (n_rows, n_members)
        The members' labels or scores, with None, NaN or a blank where there is no
        vote. A member's numbers are scores if some are fractions, or if over a quarter
        of them are not labels of `y`. Only the order of its scores matters.
    y : array-like of shape (n_rows,)
        The true label of some rows, and None or NaN on the others, as
        `VoteTable.align` gives. Draw the labelled rows at random. If their votes
        plainly differ from the other rows', as when they were picked for being doubtful
        or to balance the classes, there is a warning. The interval is then widened to
        hold for rows picked by their votes or by their label, and the estimate is its
        middle. A mild difference goes unnoticed, and biases the result.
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
    outputs, rows, meanings = _read(votes, y, label)
    truth = check_labels(as_array(y).ravel()[rows])
    refuse_merged_codes("y", distinct(truth).tolist())
    known = set(meanings)
    wanted = meaning_of(label) if kind_of(label) else None
    # A label that y lacks is more likely misspelt than too rare to have been drawn.
    if wanted not in known and known | {wanted} != {0, 1}:
        voted = set(outputs.classes)
        if wanted not in voted or not known & voted:
            raise ValueError(
                f"label={show(label)} is not in y, which has "
                f"{listing(distinct(truth))}. Name the label as y does. If it is so "
                "rare that no labelled row has it, give y as 1 for that label and 0 "
                "for the others, and pass label=1."
            )
    is_label = np.array([meaning == wanted for meaning in meanings], float)
    votes, scores = _split_off_scores(outputs, [*known, wanted])
    if _are_chosen(votes, scores, rows):
        leaning = _leaning(votes, scores, votes.classes == wanted)
        return _Rate(*_from_chosen_rows(leaning, rows, is_label, (0, 1), level))
    rate, worth = _corrected_mean(votes, scores, rows, is_label, unit=1)
    rate = min(max(rate, 0.0), 1.0)
    low, high = wilson_interval(rate, worth, _quantile(level, rows)).tolist()
    # Wilson's interval stops short of a rate near 0 or 1, so the exact end is used.
    hits = int(is_label.sum())
    exact = stats.binomtest(hits, len(rows)).proportion_ci(level)
    if 0 < hits < _ENOUGH_RARE:
        low = min(low, float(exact.low))
    if 0 < len(rows) - hits < _ENOUGH_RARE:
        high = max(high, float(exact.high))
    return _Rate(rate, low, high)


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
        If those rows' scores plainly differ from the other rows', there is a warning,
        and a wider interval as in `estimate_rate`. It takes the true values to lie
        within the range of the known ones, and is unbounded if a quarter of the rows
        score beyond all labelled rows.
    confidence : float, default=0.95
        The confidence level of the interval.

    Returns
    -------
    named tuple
        `mean` is the estimate, and `low` and `high` are the ends of its interval. The
        interval is approximate, and is meant for 30 labels or more. It is widened for
        skewed and for extreme values, and is unbounded if all labels are equal.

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
    outputs, rows, meanings = _read(_as_table(scores), y)
    truth = as_numbers(meanings)
    given = as_array(y).ravel()
    if given.dtype.kind in "mM" or not np.isfinite(truth).all():
        first = rows[np.isfinite(truth).argmin()]
        raise ValueError(
            "y must hold finite numbers, and None or NaN where a row has no label; got "
            f"{show(given[first])} at position {first}. Map named grades to "
            "numbers, or use estimate_rate for the share of one label."
        )
    ends = truth.min(), truth.max()
    if ends[0] == ends[1]:
        return _Mean(float(truth[0]), -math.inf, math.inf)
    votes, scores = _split_off_scores(outputs, [])
    if _are_chosen(votes, scores, rows):
        leaning = _leaning(votes, scores, np.zeros(votes.n_classes))
        mean, low, high = _from_chosen_rows(leaning, rows, truth, ends, level)
        is_spanned = leaning == leaning.clip(leaning[rows].min(), leaning[rows].max())
        if is_spanned.mean() < _LEAST_SPANNED:
            return _Mean(mean, -math.inf, math.inf)
        return _Mean(mean, low, high)
    variance = float(truth.var(ddof=1))
    mean, worth = _corrected_mean(votes, scores, rows, truth, unit=variance)
    t = _quantile(level, rows)
    # A sample that missed the rare extreme values also has too small a spread. So the
    # extremes count twice, and the side of the long tail gets twice the first term of
    # Edgeworth's series, since a sample understates its skew too.
    error = float(np.append(truth, ends).std(ddof=1)) / math.sqrt(worth)
    tail = float(stats.skew(truth)) * (2 * t**2 + 1) / (3 * math.sqrt(len(rows)))
    low = mean - (t - min(tail, 0)) * error
    high = mean + (t + max(tail, 0)) * error
    return _Mean(mean, low, high)


def _as_table(scores: Data) -> Data:
    if isinstance(scores, VoteTable) or as_frame(scores) is not None:
        return scores
    if index_of(scores) is not None:  # y is checked against its index
        return scores.to_frame()
    array = as_array(scores)
    is_ragged = array.ndim == 1 and {list, tuple} & {*map(type, array.tolist())}
    if array.ndim not in (1, 2) or is_ragged:
        raise ValueError(
            "scores must be a vector, or a table with a column for each judge and None "
            f"in its gaps; got {show(scores)}."
        )
    return array[:, None] if array.ndim == 1 else array


def _read(votes: Data, y: Any, label: Any = None) -> tuple[OutputTable, Indices, Array]:
    """Give the votes, the rows that have a true label, and those labels' meanings."""
    table = as_vote_table(votes)
    check_aligned(table, y)
    given = column_or_1d(as_array(y))
    refuse_unaligned(votes, y)
    rows = np.flatnonzero(are_labelled(given))
    refuse_placeholders("y", set(given[rows].tolist()), "give it another name")
    meanings = np.fromiter(map(meaning_of, given[rows].tolist()), object)
    if len(rows) < 2:
        raise ValueError(
            f"y has a true label on {len(rows)} of its rows, which is too few for an "
            "interval. Label 30 or more rows, drawn at random."
        )
    outputs = read_votes(table)
    if len(rows) >= _NEARLY_ALL * len(table):
        _refuse_marker(Counter(meanings), set(outputs.classes), label)
    return outputs, rows, meanings


def _refuse_marker(counts: Counter[Any], voted: set[Any], label: Any) -> None:
    """Refuse a y with hardly a gap, in which -1 or a word seems to stand for them."""
    half = counts.total() / 2
    most = 0.8 if -1 in voted else 0.5  # of the rows, for a true -1
    suspects = {value for value in counts if value == -1 or counts[value] > half}
    for marker in suspects - {label}:
        others = counts.keys() - {marker}
        is_unvoted = marker not in voted and others <= voted
        if len(others) > 1 and (is_unvoted or counts[-1] > most * counts.total()):
            raise ValueError(
                f"y has {show(marker)} on {counts[marker]:,} rows. If it means that a "
                "row has no label, put None or NaN in its place. If it is a true "
                "value, nearly every row has one, so count or average y itself."
            )


def _saw_a_fair_share(
    members: Indices, voted: Indices, labelled: Indices, n_rows: int
) -> Mask:
    """Mark the members that vote on the labelled rows about as often as on the others.

    What is learned there about any other member would not hold on all rows. ``members``
    and ``voted`` give the member and the row of each vote.
    """
    n_votes = np.bincount(members)
    n_labelled = np.bincount(members, np.isin(voted, labelled))
    share = len(labelled) / n_rows
    chance = np.minimum(
        stats.binom.cdf(n_labelled, n_votes, share),
        stats.binom.sf(n_labelled - 1, n_votes, share),
    )
    return chance * len(n_votes) > _BY_LUCK


def _quantile(level: float, rows: Indices) -> float:
    return float(stats.t.isf((1 - level) / 2, len(rows) - 1))


def _corrected_mean(
    votes: OutputTable, scores: Any, rows: Indices, target: Floats, unit: float
) -> tuple[float, float]:
    """Estimate the mean over all rows of a ``target`` that is known on ``rows``.

    Also give the number of labels that would be as precise without the votes. They get
    no credit for explaining the first ``2 * unit / n`` of the target's variance.
    """
    n = len(rows)
    mean = float(target.mean())
    n_rare = n - stats.mode(target).count  # the labels that differ from the commonest
    if n_rare < 2:
        return mean, n
    members = votes.cells.members
    is_fair = _saw_a_fair_share(members, votes.triples()[0], rows, len(votes))
    votes = OutputTable(votes.cells.keeping(is_fair[members]), votes.panel)
    cells = scores.tocoo()
    scores = scores[:, _saw_a_fair_share(cells.col, cells.row, rows, len(votes))]
    features = votes.vote_shares(), _one_hot(votes), scores
    parts = [_commonest_columns(part, rows) for part in features]
    penalties = np.repeat(_PENALTIES, [part.shape[1] for part in parts])
    predicted = _ridge(sparse.hstack(parts, format="csr"), penalties, rows, target)
    (variance, covariance), (_, spread) = np.cov(target, predicted[rows])
    if covariance <= 0:
        return mean, n
    # A slope that rests on a few rows can be anything, so it is bounded and shrunk.
    trust = min(1, (n_rare - 1) / (_ENOUGH_RARE - 1))
    slope = min(covariance / spread, _STEEPEST_SLOPE) * trust
    mean += slope * (predicted.mean() - predicted[rows].mean())
    # Votes that match a few labels by luck would make the interval too narrow.
    gain = 2 * slope * covariance - slope**2 * spread
    explained = max(0, gain - 2 * unit / n) / variance
    return float(mean), float(n / (1 - explained * (1 - n / len(votes))))


def _split_off_scores(
    outputs: OutputTable, labels: list[Hashable]
) -> tuple[OutputTable, Any]:
    """Give the votes for classes, and a sparse column of ranks for each scorer.

    Numbers that are not among ``labels`` may be read as scores.
    """
    rows, members, codes = outputs.triples()
    numbers = as_numbers(outputs.classes)[codes]
    is_number = ~np.isnan(numbers)
    is_stray = is_number & ~np.isin(numbers, as_numbers(np.array(labels, object)))
    has_fractions = np.bincount(members, is_stray & (numbers != numbers.round())) > 0
    has_many_strays = np.bincount(members, is_stray - _MOST_STRAYS * is_number) > 0
    is_score = is_number & (has_fractions | has_many_strays)[members]
    scores = _columns(
        numbers[is_score], rows[is_score], members[is_score], len(outputs)
    )
    for start, end in pairwise(scores.indptr):
        ranks = _ranks(scores.data[start:end])
        # A missing score is then 0, which is the member's average.
        scores.data[start:end] = (ranks - ranks.mean()) / (ranks.std() or 1)
    return OutputTable(outputs.cells.keeping(~is_score), outputs.panel), scores


def _ranks(values: Floats) -> Floats:
    """Give mean ranks from 0 to 1, without the slow stable sort of `rankdata`."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places] / len(values)


def _one_hot(votes: OutputTable) -> Any:
    """Give a column for each class that each member votes for."""
    rows, members, codes = votes.triples()
    keys = members.astype(np.intp) * votes.n_classes + codes
    return _columns(np.ones(len(rows)), rows, keys, len(votes))


def _columns(values: Floats, rows: Indices, keys: Indices, n_rows: int) -> Any:
    """Put values in a sparse matrix that has a column for each distinct key."""
    kinds, columns = np.unique(keys, return_inverse=True)
    return sparse.csc_array((values, (rows, columns)), shape=(n_rows, len(kinds)))


def _leaning(votes: OutputTable, scores: Any, is_wanted: Array) -> Floats:
    """Sum up each row from 0 to 1, by its share of wanted votes and by its scores."""
    share = votes.vote_shares() @ is_wanted.astype(float)
    if not scores.shape[1]:
        return share
    return _ranks(share + scores.mean(axis=1))


def _are_chosen(votes: OutputTable, scores: Any, rows: Indices) -> bool:
    """Tell whether the labelled rows plainly differ from the others, and warn if so."""
    summaries = _commonest_columns(votes.vote_shares(), slice(None))
    if scores.shape[1]:
        # As shares of "high" and "low", so that middling scores count as doubtful.
        high = _leaning(votes, scores, np.zeros(votes.n_classes))
        sides = sparse.csr_array(np.column_stack([high, 1 - high]))
        summaries = sparse.hstack([summaries, sides])
    are_chosen = is_unlike_the_rest(summaries, np.isin(np.arange(len(votes)), rows))
    if are_chosen:
        warn(
            f"The {len(rows):,} labelled rows are not a random sample: their votes "
            "plainly differ from the other rows'. The interval is widened to allow for "
            "that, and the estimate is only its middle. For a narrow one, draw rows at "
            "random from all rows, and give only their labels in y. Leave out any "
            "member that voted only on the labelled rows.",
            QualityWarning,
        )
    return are_chosen


def _from_chosen_rows(
    leaning: Floats, rows: Indices, target: Floats, ends: Any, level: float
) -> list[float]:
    """Give the middle and the ends of an interval for a target that lies in ``ends``.

    The rows may have been chosen by their votes or by their truth, and the data cannot
    tell which. So the interval spans those of both cases.
    """
    least, greatest = ends
    scaled = (target - least) / (greatest - least)
    t = _quantile(level, rows)
    means = np.append(
        _if_chosen_by_votes(leaning, rows, scaled, t),
        _if_chosen_by_truth(leaning, rows, scaled, t),
    )
    low, high = least + (greatest - least) * np.clip([means.min(), means.max()], 0, 1)
    return [float(low + high) / 2, float(low), float(high)]


def _if_chosen_by_votes(
    leaning: Floats, rows: Indices, target: Floats, t: float
) -> Floats:
    """Bound the mean of a target from 0 to 1, stratified by the rows' leaning.

    A stratum can have any mean, unless its labelled rows look like its other rows.
    """
    strata = (leaning * _N_STRATA).round()
    mean = variance = unknown = 0.0
    for stratum in np.unique(strata):
        own = leaning[strata == stratum]
        share = len(own) / len(leaning)
        is_inside = strata[rows] == stratum
        known = target[is_inside]
        gap = np.sum(leaning[rows[is_inside]] - own.mean())
        if not len(known) or gap**2 > 4 * len(known) * own.var() + 1e-9:
            unknown += share
            continue
        mean += share * known.mean()
        # A few labels can all agree by luck, so one of each extreme is imagined.
        variance += share**2 * np.append(known, [0, 1]).var() / len(known)
    margin = t * math.sqrt(variance)
    return np.array([mean - margin, mean + unknown + margin])


def _if_chosen_by_truth(
    leaning: Floats, rows: Indices, target: Floats, t: float
) -> Floats:
    """List the means from 0 to 1 that would explain the mean leaning of all rows.

    The leaning is regressed on the target. For a rate, that is Rogan and Gladen's
    correction, with Fieller's interval.
    """
    means = np.linspace(0, 1, 10_001)
    if not np.ptp(target):
        return means
    design = np.vander(target, 2)
    inverse = linalg.pinv(design)
    line = inverse @ leaning[rows]
    # The votes on a few rows can all agree by luck, so no residual is taken for 0.
    squares = (leaning[rows] - design @ line) ** 2 + 1 / len(rows)
    points = np.vander(means, 2)
    variances = np.sum(points @ (inverse * squares @ inverse.T) * points, axis=1)
    variances += leaning.var() / len(leaning)
    return means[(points @ line - leaning.mean()) ** 2 <= t**2 * variances]


def _commonest_columns(table: Any, rows: Indices | slice) -> Any:
    """Keep the columns that are most filled on ``rows``."""
    filled = abs(table[rows, :]).sum(axis=0)
    (used,) = np.nonzero(filled)
    return table[:, used[np.argsort(-filled[used], kind="stable")[:_MOST_COLUMNS]]]


def _ridge(features: Any, penalties: Floats, rows: Indices, target: Floats) -> Floats:
    """Predict every row by ridge regression, leaving a labelled row out of its fit."""
    known = features[rows].toarray()
    means = known.mean(axis=0)
    known -= means
    gram = known.T @ known + np.diag(penalties)
    inverse = linalg.solve(gram, known.T, assume_a="pos")
    slopes = inverse @ target
    # The intercept is left out: it would set each prediction against its own label.
    predicted = features @ slopes - means @ slopes
    leverage = np.einsum("rf,fr->r", known, inverse)
    residuals = target - target.mean() - predicted[rows]
    predicted[rows] -= residuals * leverage / (1 - leverage - 1 / len(rows))
    return predicted
