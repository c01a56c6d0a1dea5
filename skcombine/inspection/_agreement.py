"""Counting how far the members agree with each other, which needs no true labels."""

import math
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import UndefinedMetricWarning

from skcombine._checks import check_option, listing, warn
from skcombine._data.outputs import Answer, OutputTable, Panel
from skcombine._data.stored import refuse_long_frame
from skcombine._data.vote_table import VoteTable, votes_in
from skcombine._data.votes import warn_of_placeholders
from skcombine._labels import Spellings, code_type, kind_of
from skcombine._sklearn import index_of
from skcombine._types import Data, Floats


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
    table = as_vote_table(votes)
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
        warn_of_placeholders(in_use, "give it another name")
    alpha = alpha_of(outputs, level)
    if math.isnan(alpha):
        warn(
            "All votes that can be compared are the same label, so Krippendorff's "
            "alpha is 0/0, and NaN. Include items of other classes.",
            UndefinedMetricWarning,
        )
    return alpha


def alpha_of(votes: OutputTable, level: str = "nominal") -> float:
    """Give Krippendorff's alpha, or NaN if it is undefined."""
    used = np.flatnonzero(votes.votes_per_class())  # a cut table keeps all its labels
    labels = votes.classes[used]
    counts = tally(votes)[np.flatnonzero(votes.votes_per_row() > 1)][:, used]
    totals = counts.sum(axis=0)
    if level != "nominal":
        values = np.array([*map(as_number, labels)])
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
    n_alike = tally(votes)[rows, codes] - 1 if len(rows) else None
    return np.bincount(members, n_alike, n_members) / n_others


def tally(votes: OutputTable) -> Any:
    """Count the votes for each class, as a sparse (rows, classes) matrix."""
    rows, _, codes = votes.triples()
    shape = len(votes), votes.n_classes
    return sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape=shape)


def vote_shares(votes: OutputTable) -> Any:
    """Give each class's share of a row's votes, for the classes that have any."""
    counts = tally(votes)[:, np.flatnonzero(votes.votes_per_class())]
    return sparse.csr_array(counts / votes.votes_per_row().clip(1)[:, None])


def as_vote_table(votes: Data) -> VoteTable:
    """Turn a wide table into a VoteTable, unless it is one."""
    if isinstance(votes, VoteTable):
        return votes
    refuse_long_frame(votes)
    if index_of(votes) is not None:  # y goes by position, so blank rows must stay
        votes = votes.reset_index(drop=True)
    return VoteTable.from_wide(votes)


def read_votes(table: VoteTable) -> OutputTable:
    """Read votes without a combiner. Their classes are the labels' meanings."""
    cells, labels = votes_in(table)
    code_of: dict[Hashable, int] = {}
    label_codes = [
        -1 if meaning is None else code_of.setdefault(meaning, len(code_of))
        for meaning in map(meaning_of, labels.tolist())
    ]
    codes = np.array(label_codes)[cells.codes]
    classes = np.fromiter(code_of, object, len(code_of))
    cells = cells._replace(codes=codes.astype(code_type(len(classes))))
    names = table.member_names
    panel = Panel(classes, names, names, np.ones(len(classes)))
    return OutputTable(cells.keeping(codes >= 0), panel)


def meaning_of(label: Any) -> Hashable:
    """Give what all spellings of a label share, or None if it is no label."""
    if type(label) is float:  # continuous scores are all distinct, so this is hot
        return None if math.isnan(label) else label
    if isinstance(label, Answer):
        return meaning_of(label.label)
    spellings = Spellings([])
    if spellings[label] == spellings.missing:
        return None
    meaning = Spellings.meaning(label)
    if isinstance(meaning, Decimal):  # "0.1" has to equal 0.1
        return int(meaning) if meaning == meaning.to_integral() else float(meaning)
    return meaning


def as_number(meaning: Any) -> float:
    """Give a label's meaning as a float, or NaN if it is no number."""
    if type(meaning) is float:
        return meaning
    try:
        return math.nan if kind_of(meaning) != "number" else float(meaning)
    except OverflowError:  # a code such as "12e4567"
        return math.nan
