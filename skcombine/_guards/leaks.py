"""Warnings about a member that is too good not to have seen the rows."""

from collections.abc import Collection
from functools import cache

import numpy as np
from scipy import special

from skcombine._messages import listing, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.exceptions import LeakWarning

_MANY_ROWS, _ROWS_TO_PROVE = 20, 100
_HIGH_ERROR_RATE = 0.05
_FALSE_ALARMS = 0.02  # how many honest members may be accused of a leak, in all
_NEARLY_NO_ERRORS = 0.005
_NEARLY_NO_MISRANKING, _SOME_MISRANKING = 0.001, 0.003  # as 1 - AUC
_FAR_BEHIND = 50  # the ratio of the next member's faults to a suspect's
_ROWS_TO_RANK, _LEAST_OF_A_CLASS = 4000, 50


def warn_of_leaks(
    table: OutputTable, truth: Indices, weight: Floats, trained: Collection[str]
) -> None:
    """Warn about trained members whose votes, or the scores behind, are too good."""
    is_used = (weight > 0) & (truth >= 0)
    is_trained = np.array([name in trained for name in table.member_names])
    if not (is_used.any() and is_trained.any()):
        return
    votes, names = table.as_votes(), np.array(table.member_names, dtype=object)
    right, wrong = votes.right_and_wrong(truth, is_used.astype(float))
    finding = _no_errors(right, wrong, names, is_trained)
    if not finding and not table.holds_votes:
        is_used &= _sample_of_each_class(truth, is_used)
        voted = [rows[is_used[rows]] for rows, _ in votes.member_votes()]
        finding = _perfect_ranking(table.by_member, truth, voted, names, is_trained)
    if finding := finding or _few_errors(right, wrong, names, is_trained):
        warn(
            f"{finding} A member that was trained on these rows, or a column that "
            "holds the truth, makes the ensemble look better than it is. Leave that "
            "column out, or fit on rows that the members have not seen.",
            LeakWarning,
        )


def _no_errors(right: Floats, wrong: Floats, names: Array, is_trained: Mask) -> str:
    """Describe the trained members that are never wrong, unless luck explains it."""
    errs = wrong > 0
    worst = np.max(wrong[errs] / (right + wrong)[errs], initial=0)
    if worst < _HIGH_ERROR_RATE:
        return ""

    @cache
    def lucky_members(n_votes: float) -> float:
        """Count how many members like those that do err would get so many right."""
        prior = right[errs] + 1, wrong[errs] + 1
        odds = special.betaln(prior[0] + n_votes, prior[1]) - special.betaln(*prior)
        return float(len(right) * np.exp(odds).mean())

    flawless = np.flatnonzero(is_trained & ~errs & (right >= _MANY_ROWS))
    suspects = [m for m in flawless if lucky_members(right[m]) < _FALSE_ALARMS]
    if not suspects:
        return ""
    return (
        f"There is no error from {listing(names[suspects])} on the rows given to fit, "
        f"while another member is wrong on {worst:.0%}."
    )


def _few_errors(right: Floats, wrong: Floats, names: Array, is_trained: Mask) -> str:
    """Describe the trained members that hardly err, if all the others often do."""
    cast = right + wrong
    rates = (wrong + 1) / (cast + 1)  # a short record is not a good one
    # A member that skips the hard rows is rarely wrong, and honestly so.
    is_suspect = is_trained & (rates <= _NEARLY_NO_ERRORS) & (cast >= 0.9 * cast.max())
    is_rival = ~is_suspect & (cast >= _MANY_ROWS)
    if not (is_suspect.any() and is_rival.any()):
        return ""
    next_best = rates[is_rival].min()
    is_suspect &= next_best >= np.maximum(_HIGH_ERROR_RATE, _FAR_BEHIND / 2 * rates)
    if not is_suspect.any():
        return ""
    return (
        f"{listing(names[is_suspect])} may have seen the rows given to fit: at most "
        f"{np.max(wrong[is_suspect] / cast[is_suspect]):.2%} of the votes are wrong, "
        f"against {next_best:.0%} for the next best member."
    )


def _perfect_ranking(
    scores: Floats, truth: Indices, voted: list[Indices], names: Array, is_trained: Mask
) -> str:
    """Describe the trained members with an AUC of about 1, if the rest are far behind.

    A forest can miss a few of its own rows, and still rank them all rightly.
    """
    faults = np.array(
        [
            _misranked(own, truth, rows, _SOME_MISRANKING)
            for own, rows in zip(scores, voted, strict=True)
        ]
    )
    if not np.any(is_trained & (faults <= _NEARLY_NO_MISRANKING)):
        return ""
    best = int(np.nanargmin(np.where(is_trained, faults, np.nan)))
    # Members often leak together, so one as good is no excuse.
    is_suspect = is_trained & (faults < _SOME_MISRANKING)
    # The others are judged on its rows, in case it skips the hard ones.
    rivals = [
        _misranked(scores[member], truth, np.intersect1d(voted[member], voted[best]))
        for member in np.flatnonzero(~is_suspect)
    ]
    next_best = np.fmin.reduce([np.nan, *rivals])
    n_rarer = len(voted[best]) - np.bincount(truth[voted[best]]).max()
    needed = max(_SOME_MISRANKING, _FAR_BEHIND * faults[best], 3 / n_rarer)
    # Good honest members beside weak ones look the same, so that takes more proof.
    is_proven = (is_suspect.sum() == 1 and len(rivals) > 1) or (
        faults[best] <= _NEARLY_NO_MISRANKING / 10 and n_rarer >= _ROWS_TO_PROVE
    )
    if not (is_proven and next_best >= needed):
        return ""
    return (
        f"{listing(names[is_suspect])} may have seen the rows given to fit: the AUC "
        f"there reaches {1 - faults[best]:.4f}, against {1 - next_best:.4f} for the "
        "best of the other members."
    )


def _misranked(
    scores: Floats, truth: Indices, rows: Indices, enough: float = 1
) -> float:
    """Give 1 - AUC on some rows: each class against the rest, weighted by its size.

    The count stops once it has passed ``enough``.
    """
    scores, truth = scores[rows], truth[rows]
    classes = np.unique(truth)
    if len(classes) < 2:
        return np.nan
    total = 0.0
    for code in classes:
        is_own = truth == code
        own, others = scores[is_own, code], np.sort(scores[~is_own, code])
        twice_below = others.searchsorted(own) + others.searchsorted(own, "right")
        total += len(own) - twice_below.sum() / (2 * len(others))
        if total > enough * len(rows):
            break
    return total / len(rows)


def _sample_of_each_class(truth: Indices, is_used: Mask) -> Mask:
    """Thin out the large classes, so that the cost is bounded and a rare one stays."""
    counts = np.bincount(truth[is_used], minlength=truth.max() + 1)
    most = max(_ROWS_TO_RANK / np.count_nonzero(counts), _LEAST_OF_A_CLASS)
    return np.random.default_rng(0).random(len(truth)) * counts[truth] < most
