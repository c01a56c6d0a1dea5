"""How alike the members are: in their votes, in their errors, and as near-copies."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from skcombine._checks import check_option, listing, show
from skcombine._data.outputs import Answer, OutputTable, Panel
from skcombine._data.stored import refuse_list_of_members, refuse_long_frame
from skcombine._data.vote_table import VoteTable, id_columns, refuse_shifted, votes_in
from skcombine._data.votes import refuse_ids_among_votes
from skcombine._labels import (
    are_labelled,
    code_type,
    kind_of,
    meaning_of,
    refuse_merged_codes,
    refuse_placeholders,
)
from skcombine._sklearn import as_array, index_of
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask
from skcombine.inspection._predictions import Predictions

_ROWS_AT_ONCE = 1 << 13  # bounds the memory, and keeps float32 counts exact

# Accurate members agree on most rows however unrelated they are, so near-copies must
# share their errors too. With a rare class, that is not enough: hence Cohen's kappa.
_LEAST_AGREEMENT = 0.95
_LEAST_SHARED_ERRORS = 2 / 3
_LEAST_KAPPA = 0.8
_LEAST_CORRELATION = 0.95
_FEW_ROWS = 20
_SKETCH_SIZE, _LEAST_LIKENESS = 512, 0.65
_GROUP_SIZE, _N_GROUPINGS = 256, 16
_MOST_PAIRS = 5000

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
        Text such as "None" or "N/A" is refused, since it may stand for no vote.
    level : {"nominal", "ordinal", "interval"}, default="nominal"
        How far apart two different labels are. With "nominal" they are all equally
        far apart, with "ordinal" their order counts, and with "interval" their squared
        difference does. The last two need numbers.

    Returns
    -------
    float
        1 for perfect agreement, 0 for what chance would give, and below 0 for less.
        If all votes are the same label it is NaN.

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
    table = as_vote_table(votes)
    ids = id_columns(table.member_names)
    if ids and table is not votes:
        raise ValueError(
            f"Every column of votes counts as a rater, but {listing(ids)} seems to "
            "name the items. Leave that column out or, if it is a rater, rename it."
        )
    outputs = read_votes(table)
    if outputs.votes_per_row().max() < 2:
        raise ValueError(
            "No item in votes has two votes, so there is no agreement to measure. Give "
            "a row for each item and a column for each of two or more members, and "
            "have some items rated twice."
        )
    if level == "nominal":
        cells, labels = votes_in(table)
        in_use = labels[np.unique(cells.codes)].tolist()
        cast = [label for label in in_use if meaning_of(label) is not None]
        refuse_placeholders("votes", cast, "give it another name")
        refuse_merged_codes("votes", cast)
        if len(table.member_names) > 2:
            refuse_ids_among_votes(outputs)
    return alpha_of(outputs, level)


def alpha_of(votes: OutputTable, level: str = "nominal") -> float:
    """Give Krippendorff's alpha, or NaN if it is undefined."""
    used = np.flatnonzero(votes.votes_per_class())  # a cut table keeps all its labels
    labels = votes.classes[used]
    counts = votes.tally()[np.flatnonzero(votes.votes_per_row() > 1)][:, used]
    totals = counts.sum(axis=0)
    if level != "nominal":
        values = as_numbers(labels)
        if not np.isfinite(values).all():
            raise ValueError(
                f"level={level!r} needs finite numbers, but votes has "
                f"{listing(labels[~np.isfinite(values)])}. Replace each label with its "
                "place in the order, such as 1 for 'poor' and 2 for 'fair', or use "
                "level='nominal'. Where text stands for a missing vote, replace it "
                "with None."
            )
    if np.count_nonzero(totals) < 2:
        return math.nan
    if level == "ordinal":  # the ordinal distance is that between mean ranks
        order = np.argsort(values)
        values[order] = np.cumsum(totals[order]) - totals[order] / 2

    def disagreement(counts: Any) -> Any:
        """Sum the distances within each item, over its number of votes less 1."""
        sizes = counts.sum(axis=-1)
        if level == "nominal":
            distances = sizes**2 - (counts**2).sum(axis=-1)
        else:
            centred = values - np.average(values, weights=totals)
            distances = sizes * (counts @ centred**2) - (counts @ centred) ** 2
        return np.sum(distances / (sizes - 1))

    return min(1.0, float(1 - disagreement(counts) / disagreement(totals)))


@np.errstate(invalid="ignore")
def agreement_with_others(votes: OutputTable) -> Floats:
    """Give each member the share of the other votes on its rows that match its own."""
    rows, members, codes = votes.triples()
    n_members = len(votes.member_names)
    n_others = np.bincount(members, votes.votes_per_row()[rows] - 1, n_members)
    n_alike = votes.tally()[rows, codes] - 1 if len(rows) else None
    return np.bincount(members, n_alike, n_members) / n_others


def as_vote_table(votes: Data) -> VoteTable:
    """Turn a wide table into a VoteTable, unless it is one."""
    if isinstance(votes, VoteTable):
        return votes
    refuse_long_frame(votes)
    refuse_list_of_members(votes)
    refuse_shifted(votes, may_lack_member=True)
    if index_of(votes) is not None:  # y goes by position, so blank rows must stay
        votes = votes.reset_index(drop=True)
    return VoteTable.from_wide(votes)


def read_votes(table: VoteTable) -> OutputTable:
    """Read votes without a combiner. Their classes are the labels' meanings."""
    cells, labels = votes_in(table)
    if labels.dtype == object and {*map(type, labels)} == {float}:  # from lists
        labels = labels.astype(float)
    if labels.dtype.kind in "iuf":  # continuous scores are nearly all distinct
        classes = labels
        codes = cells.codes
    else:
        code_of: dict[Hashable, int] = {}
        said = (v.label if isinstance(v, Answer) else v for v in labels.tolist())
        label_codes = [
            -1 if meaning is None else code_of.setdefault(meaning, len(code_of))
            for meaning in map(meaning_of, said)
        ]
        classes = np.fromiter(code_of, object, len(code_of))
        codes = np.array(label_codes, int)[cells.codes]
    cells = cells._replace(codes=codes.astype(code_type(len(classes))))
    names = table.member_names
    panel = Panel(classes, names, names, np.ones(len(classes)))
    return OutputTable(cells.keeping(codes >= 0), panel)


def as_numbers(meanings: Array) -> Floats:
    """Give labels' meanings as floats, with NaN for what is no number."""
    if meanings.dtype != object:
        return meanings.astype(float)
    # A code such as "12e4567" reads as a number that no float can hold.
    numbers = (
        x if kind_of(x) == "number" and not 1e308 < abs(x) < math.inf else math.nan
        for x in meanings
    )
    return np.fromiter(numbers, float)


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
        The ten measures. One that comes to 0/0 is NaN: `q` and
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
    is_right, is_cast = _read_oracle(oracle)
    pairs = np.triu_indices(len(is_right), 1)
    tables = [cell[pairs] for cell in _pair_tables(is_right, is_cast)]
    mean = np.mean if is_cast.all() else _mean_where_defined
    of_pairs = {name: mean(value) for name, value in _pair_measures(*tables).items()}
    size = is_cast.sum(axis=0)
    is_shared = size > 1
    right = is_right.sum(axis=0)[is_shared]
    of_rows = _row_measures(np.ones(len(right)), right, size[is_shared], of_pairs)
    return {name: float(value) for name, value in (of_pairs | of_rows).items()}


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
        diagonal pairs a member with a copy of itself. 0/0 is NaN, as in `diversity`.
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
    a, b, c, d = _pair_tables(*_read_oracle(oracle))
    found = _pair_measures(a, b, c, d)
    if measure not in found:
        tally = np.stack([d, b + c, a], axis=-1)
        found = _row_measures(tally, np.arange(3), np.full(3, 2), found)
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
    excess = a * d - b * c
    n_shared = a + b + c + d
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

    accuracy = mean(right / size)
    error = mean(wrong / size)
    has_error = mean(wrong > 0)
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


def _read_oracle(oracle: Any) -> tuple[Mask, Mask]:
    """Mark the votes that are right and those that are cast, as (members, rows)."""
    table = as_array(oracle)
    if table.ndim != 2 or not table.shape[0] or table.shape[1] < 2:
        raise ValueError(
            "oracle must be a dense table with one or more rows, and a column for each "
            f"of two or more members; got shape {table.shape}. Diversity lies between "
            "members: pass member_outputs(estimator, X, y, level='oracle')."
        )
    is_cast = are_labelled(table.ravel()).reshape(table.shape)
    cells = table.copy()
    cells[~is_cast] = 0
    is_invalid = (cells != 0) & (cells != 1)
    if is_invalid.any():
        row, column = np.argwhere(is_invalid)[0]
        raise ValueError(
            "oracle must hold 1 where a member is right, 0 where it is wrong and NaN "
            f"where it did not vote; got {show(table[row, column])} in row {row}, "
            f"column {column}. To turn votes into that, use member_outputs(estimator, "
            "X, y, level='oracle')."
        )
    if is_cast.sum(axis=1).max() < 2:
        raise ValueError(
            "oracle must have a row on which two members voted; got "
            f"{show(table[~is_cast][0])} for all but one in every row."
        )
    return cells.T == 1, is_cast.T


def near_copies(predictions: Predictions) -> list[dict[str, Any]]:
    """List the pairs that say nearly the same, the highest agreement first.

    A short random sketch of each member picks the pairs that are worth comparing in
    full, so the time follows the votes and not the pairs of members.
    """
    pairs = _likely_pairs(_sketches(predictions))
    found = filter(None, (_as_near_copies(predictions, pair) for pair in pairs))
    return sorted(found, key=lambda pair: -pair["agreement"])


def _as_near_copies(predictions: Predictions, pair: Indices) -> dict[str, Any] | None:
    """Describe two members if they are near-copies."""
    first, second = (predictions.alone[member] for member in pair)
    here = np.isin(first.rows, second.rows)
    there = np.isin(second.rows, first.rows)
    if here.sum() < min(_FEW_ROWS, predictions.n_rows / 2):
        return None
    ours = first.forced[here]
    theirs = second.forced[there]
    truth = predictions.truth[first.rows[here]]
    n_either = len(here) + len(there) - len(truth)
    n_errors = np.sum(~predictions.is_right(first)) + np.sum(
        ~predictions.is_right(second)
    )
    n_errors -= np.sum((ours != truth) & (theirs != truth))
    is_same = ours == theirs
    agreement = is_same.sum() / n_either
    shared_errors = np.sum(is_same & (ours != truth)) / max(n_errors, 1)
    if predictions.view.level == "probability":
        a = _residuals(first.proba()[here], truth)
        b = _residuals(second.proba()[there], truth)
        is_alike = a @ b > _LEAST_CORRELATION * np.sqrt((a @ a) * (b @ b))
        is_copy = is_alike and len(truth) >= _LEAST_AGREEMENT * n_either
        if predictions.decision.costs is not None:
            is_copy &= agreement >= _LEAST_AGREEMENT
    else:
        chance = np.bincount(ours, minlength=predictions.n_classes)[theirs].mean()
        is_copy = (
            agreement >= _LEAST_AGREEMENT
            and shared_errors >= _LEAST_SHARED_ERRORS
            and is_same.sum() - chance >= _LEAST_KAPPA * (len(truth) - chance) > 0
        )
    if not is_copy:
        return None
    names = [predictions.names[member] for member in pair]
    return {"members": names, "agreement": agreement, "shared_errors": shared_errors}


def _residuals(proba: Floats, truth: Codes) -> Floats:
    """Give (rows * classes) probabilities, less their mean in the true class."""
    sums = np.array([np.bincount(truth, column) for column in proba.T]).T
    return (proba - sums[truth] / np.bincount(truth)[truth, None]).round(12).ravel()


def _sketches(predictions: Predictions) -> Floats:
    """Add each member's outputs into a few signed buckets, which keeps their angles."""
    n_classes = predictions.n_classes
    truth = predictions.truth
    n_hashes = min(len(truth) * n_classes, 1_000_003)
    rng = np.random.default_rng(0)
    buckets = rng.permutation(n_hashes) % _SKETCH_SIZE
    signs = rng.choice([-1.0, 1.0], n_hashes)
    # Votes for a class that most rows have would make all members look alike.
    is_telling = np.bincount(truth, minlength=n_classes) <= len(truth) / 2
    sums = []
    for _, rows, _, votes, proba in predictions.alone:
        cells = rows * n_classes + votes
        values: Array = is_telling[votes]
        if predictions.view.level == "probability":
            cells = np.ravel(rows[:, None] * n_classes + np.arange(n_classes))
            values = _residuals(proba(), truth[rows])
        cells %= n_hashes
        sums.append(np.bincount(buckets[cells], signs[cells] * values, _SKETCH_SIZE))
    return normalize(sums)


def _likely_pairs(sketches: Floats) -> list[Any]:
    """Give the most alike pairs, from groups of members that point the same way."""
    rng = np.random.default_rng(0)
    centred = sketches - sketches.mean(axis=0)
    likeness: dict[Any, float] = {}
    for _ in range(1 if len(sketches) <= _GROUP_SIZE else _N_GROUPINGS):
        order = np.lexsort(rng.normal(size=(16, _SKETCH_SIZE)) @ centred.T > 0)
        for batch in gen_batches(len(order), _GROUP_SIZE):
            group = np.sort(order[batch])
            cosines = np.triu(sketches[group] @ sketches[group].T, 1)
            is_alike = cosines >= _LEAST_LIKENESS
            pairs = map(tuple, group[np.argwhere(is_alike)].tolist())
            likeness.update(zip(pairs, cosines[is_alike], strict=True))
            if len(likeness) > _MOST_PAIRS:
                likeness = dict(Counter(likeness).most_common(_MOST_PAIRS))
    return sorted(likeness)
