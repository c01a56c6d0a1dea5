"""Signs that a fit is not what it seems: leaks, misread input and weak results."""

import itertools
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from skcombine._checks import listing, show, warn
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.vote_table import VoteTable, votes_in
from skcombine._data.votes import mark_gaps_by_minus_one
from skcombine._labels import (
    are_labelled,
    id_text,
    kind_of,
    meaning_of,
    refuse_unlabelled,
)
from skcombine._sklearn import as_array, count_rows, index_of, take_rows
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine.exceptions import LeakWarning, MemberWarning, QualityWarning
from skcombine.metrics import _roc_auc
from skcombine.rules._base import Engine
from skcombine.rules._fitter import affordable_rows

_MANY_VOTES = 20
_LOW_ERROR_RATE, _HIGH_ERROR_RATE = 0.005, 0.05
_NEARLY_NO_MISRANKING, _SOME_MISRANKING = 0.001, 0.003  # as 1 - AUC
_COST_OF_ANSWER = 1600  # in cells per row; a rule is checked on about 10,000 rows


def warn_of_leaks(
    table: OutputTable, truth: Indices, weight: Floats, trained: Collection[str]
) -> None:
    """Warn about trained members whose votes, or the scores behind, are too good."""
    is_used = (weight > 0) & (truth >= 0)
    is_trained = np.array([name in trained for name in table.member_names])
    if not (is_used.any() and is_trained.any()):
        return
    votes = table.as_votes()
    names = np.array(table.member_names, dtype=object)
    right, wrong = votes.right_and_wrong(truth, is_used.astype(float))
    finding = _few_errors(right, wrong, names, is_trained)
    if not finding and not table.holds_votes:
        is_used = _thinned(truth, is_used)
        voted = [rows[is_used[rows]] for rows, _ in votes.member_votes()]
        finding = _perfect_ranking(table.by_member, truth, voted, names, is_trained)
    if finding:
        warn(
            f"{finding} A member that was trained on these rows, or a column that "
            "holds the truth, makes the ensemble look better than it is. Leave that "
            "column out, or fit on rows that the members have not seen.",
            LeakWarning,
        )


def _thinned(truth: Indices, is_used: Mask) -> Mask:
    """Thin out the large classes, so that the cost is bounded and a rare one stays."""
    counts = np.bincount(truth[is_used], minlength=truth.max() + 2)
    most = max(4000 / (np.count_nonzero(counts) or 1), 50)
    return is_used & (
        np.random.default_rng(0).random(len(truth)) * counts[truth] < most
    )


def _few_errors(right: Floats, wrong: Floats, names: Array, is_trained: Mask) -> str:
    """Describe the trained members that hardly ever err, unless luck explains it."""
    cast = right + wrong
    rates = wrong / np.maximum(cast, 1)
    if rates.max() < _HIGH_ERROR_RATE:
        return ""
    errs = rates > _LOW_ERROR_RATE
    # A member that skips the hard rows is rarely wrong, and honestly so.
    is_far_ahead = rates[errs].min() >= np.maximum(_HIGH_ERROR_RATE, 25 * rates)
    is_far_ahead &= cast >= 0.9 * cast.max()
    is_suspect = is_trained & ~errs & (right >= _MANY_VOTES)
    is_suspect &= (wrong == 0) | is_far_ahead
    hits = right[errs] + 1
    misses = wrong[errs] + 1
    for n_votes in np.unique(right[is_suspect]):
        # How many members like those that do err would get so many right?
        odds = special.betaln(hits + n_votes, misses) - special.betaln(hits, misses)
        if len(right) * np.exp(odds).mean() < 0.02:
            is_suspect &= right >= n_votes
            return (
                f"{listing(names[is_suspect])} may have seen the rows given to fit: at "
                f"most {rates[is_suspect].max():.2%} of the votes are wrong, while "
                f"another member is wrong on {rates.max():.0%}."
            )
    return ""


def _perfect_ranking(
    scores: Floats, truth: Indices, voted: list[Indices], names: Array, is_trained: Mask
) -> str:
    """Describe the trained members with an AUC of about 1, if the rest are far behind.

    A forest can miss a few of its own rows, and still rank them all rightly. ``scores``
    is (members, rows, classes), and ``voted`` holds the rows to judge each member on.
    """
    faults = np.full(len(scores), np.inf)
    for member in np.flatnonzero(is_trained):
        faults[member] = _misranked(
            scores[member], truth, voted[member], _SOME_MISRANKING
        )
    best = faults.argmin()
    if faults[best] > _NEARLY_NO_MISRANKING:
        return ""
    # Members often leak together, so one as good is no excuse.
    is_suspect = faults < _SOME_MISRANKING
    # The others are judged on its rows, in case it skips the hard ones.
    rivals = [
        _misranked(scores[member], truth, np.intersect1d(voted[member], voted[best]), 1)
        for member in np.flatnonzero(~is_suspect)
    ]
    next_best = min(rivals, default=0)
    n_rarer = len(voted[best]) - np.bincount(truth[voted[best]]).max()
    needed = max(_SOME_MISRANKING, 50 * faults[best], 3 / n_rarer)
    # Good honest members beside weak ones look the same, so that takes more proof.
    is_proven = (is_suspect.sum() == 1 and len(rivals) > 1) or (
        faults[best] <= _NEARLY_NO_MISRANKING / 10 and n_rarer >= 100
    )
    if not (is_proven and needed <= next_best < np.inf):
        return ""
    return (
        f"{listing(names[is_suspect])} may have seen the rows given to fit: the AUC "
        f"there reaches {1 - faults[best]:.4f}, against {1 - next_best:.4f} for the "
        "best of the other members."
    )


def _misranked(scores: Floats, truth: Indices, rows: Indices, enough: float) -> float:
    """Give 1 - AUC on some rows: each class against the rest, weighted by its size.

    The count stops once it has passed ``enough``. Rows of one class give infinity.
    """
    classes = np.unique(truth[rows])
    if len(classes) < 2:
        return np.inf
    total = 0.0
    for code in classes:
        is_own = truth[rows] == code
        total += is_own.mean() * (1 - _roc_auc(scores[rows, code], is_own))
        if total > enough:
            break
    return total


def warn_of_better_member(
    engine: Engine,
    outputs: OutputTable,
    truth: Indices,
    weight: Floats,
    remedy: str,
) -> None:
    """Warn if a member beats the rule on the very rows that the rule learned from.

    A missing vote counts as wrong, so that the member could stand in for the rule.
    """
    rows = affordable_rows(outputs.shared_rows() & (weight > 0), _COST_OF_ANSWER)
    if not len(rows):
        return
    block = outputs.block(rows)
    truth = truth[rows]
    share = weight[rows] / weight[rows].sum()
    votes = block.as_votes()
    accuracies = votes.right_and_wrong(truth, share)[0]
    best = accuracies.argmax()
    voted, labels = next(itertools.islice(votes.member_votes(), best, None))
    if len(np.unique(labels)) < 2:  # a keyword rule cannot stand in for the rule
        return
    gains = -share * (engine.lead(block).winner == truth)
    gains[voted] += share[voted] * (labels == truth[voted])
    # A sign test on the rows where just one is right, allowing for the pick of member.
    noise = -special.ndtri(0.005 / len(accuracies)) * np.linalg.norm(gains)
    gap = gains.sum()
    if gap > max(noise, 0.02):
        warn(
            f"The rule is behind its best member: it is right on "
            f"{accuracies[best] - gap:.1%} of the validation rows, and "
            f"{outputs.member_names[best]!r} alone on {accuracies[best]:.1%}. {remedy}",
            QualityWarning,
        )


_MANY_ROWS = 20
_CLEAR, _PROVEN = 2, 3
_ROWS_TO_PAIR, _COLUMNS_TO_PAIR, _VOTES_TO_PAIR = 1000, 100, 5
_ROWS_PER_CLASS = 5  # with fewer on average, a class of one row is no surprise
_READ_AS_NAN = {"none", "na", "n/a", "null", "nan"}


def warn_of_silent_members(votes: OutputTable) -> None:
    """Warn about members with no usable vote, unless most members see few rows."""
    if votes.is_sparse:
        return
    is_cast = votes.is_cast()
    has_voted: Mask = np.any(is_cast, axis=1)
    if not has_voted.all() and not 0 < is_cast.mean() < 0.25:
        warn(
            f"There is no usable vote from "
            f"{listing(itertools.compress(votes.member_names, ~has_voted))}: every one "
            "is missing or unknown. Check the labels that they give, or leave them "
            "out.",
            MemberWarning,
        )


def refuse_reordered_columns(
    table: OutputTable, truth: Indices, weight: Floats
) -> None:
    """Refuse scores whose columns plainly belong to other classes.

    An honest judge of two classes can be worse than chance, so there it must hold of
    all members, and clearly of most. With more classes, proof of one is enough.
    """
    is_used = _thinned(truth, (weight > 0) & (truth >= 0))
    found = {
        name: _better_order(scores[rows], truth[rows])
        for name, scores, rows in zip(
            table.member_names, table.by_member, table.is_cast() & is_used, strict=True
        )
        if rows.any()
    }
    strengths = np.array([strength for _, strength in found.values()])
    is_shared = strengths.all() and 2 * np.sum(strengths >= _CLEAR) > len(strengths)
    classes = table.classes
    if not is_shared and len(classes) == 2:
        return
    needed = _CLEAR if is_shared else _PROVEN
    for name, (order, strength) in found.items():
        if strength >= needed:
            raise ValueError(
                f"y contradicts the scores of member {name!r}. Its columns are read "
                f"with the classes in sorted order ({listing(classes, 20)}), but fit y "
                f"far better as {listing(classes[order], 20)}. Put each member's "
                "columns in sorted order, in fit and in predict, or name each after "
                f"its member and its class, as in '{name}_{classes[0]}'. If a member's "
                f"only column is the probability of {show(classes[0])}, give 1 minus "
                "that."
            )


def _better_order(scores: Floats, truth: Indices) -> tuple[Indices, int]:
    """Give the class that each column of some scores fits best, and how surely.

    That is 0 for the order as it is, and 1 for another. It is `_CLEAR` if the top class
    shows it beyond chance, and `_PROVEN` if the ranking of the rows does too.
    """
    present, codes = np.unique(truth, return_inverse=True)
    centred = scores - scores.mean(axis=0)  # so that leaning to a class is no evidence
    sums = np.zeros((len(present), len(present)))
    np.add.at(sums, codes, centred[:, present])
    best = present[optimize.linear_sum_assignment(sums, maximize=True)[1]]
    (moved,) = np.nonzero(best[codes] != truth)
    now = truth[moved]
    then = best[codes[moved]]
    gains = centred[moved, then] - centred[moved, now]
    votes = scores[moved].argmax(axis=1)
    n_now = np.sum(votes == now)
    n_then = np.sum(votes == then)
    # In squared standard errors, with an allowance for each class's pick of a column.
    needed = 9 + 2 * np.sum(best != present) * np.log(len(present))
    is_clear = n_then > 1.5 * n_now and (n_then - n_now) ** 2 > needed * (
        n_then + n_now
    )
    # A judge that grades one step too high leaves some grade no column of its own.
    is_homeless = np.bincount(now, centred[moved, then]) <= 0
    is_homeless &= np.bincount(now) >= _MANY_ROWS
    order = np.arange(scores.shape[1])
    order[best] = present
    if not is_clear or is_homeless.any():
        return order, int(len(moved) > 0)
    is_proven = n_then > 4 * n_now and gains.sum() ** 2 > needed * (gains @ gains)
    # A member that is merely bad spreads its errors over all the other classes.
    is_proven &= n_then > 1.5 * (len(votes) - n_now) / (len(order) - 1)
    return order, _PROVEN if is_proven else _CLEAR


def refuse_unaligned(X: Data, y: Any) -> None:
    """Refuse a pandas y that fits stored outputs clearly better by its index.

    The rows of an X with no ids are known by their positions. In a fold, only some of
    y's ids are among those of X, and they are enough.
    """
    ids: Any = getattr(X, "item_ids", index_of(X))
    if index_of(y) is None or y.size != count_rows(X) or sparse.issparse(X):
        return
    index = y.index
    if isinstance(X, VoteTable):
        # The levels of a MultiIndex may come in any order, if that merges no two ids.
        flat = index.to_flat_index()
        may_sort = index.nlevels > 1 and flat.map(_sorted_id).is_unique
        key = _sorted_id if may_sort else id_text
        index = flat.map(key)
        ids = [*map(key, ids)]
    elif ids is not None and {index.dtype.kind, ids.dtype.kind} == {"i", "O"}:
        index, ids = (own.to_flat_index().astype(str) for own in (index, X.index))
    if not index.is_unique:
        return
    places = index.get_indexer(range(len(y)) if ids is None else ids)
    labels = as_array(y).ravel()
    (rows,) = np.nonzero((places >= 0) & (places != np.arange(len(y))))
    rows = rows[are_labelled(labels[rows]) | are_labelled(labels[places[rows]])]
    rows = rows[:: 1 + len(rows) // _ROWS_TO_PAIR]
    if len(rows) < _MANY_ROWS:
        return
    columns = np.column_stack(
        [labels[rows].astype(object), labels[places[rows]], _some_cells(X, rows)]
    )
    numbers = _standardised(columns)
    cells = numbers[:, 2:]
    by_position, by_index = (_association(cells, own) for own in numbers.T[:2])
    # By chance, a column adds under 1 on average, and alike ones add together.
    chance = cells.shape[1] + 12 * np.linalg.norm(cells.T @ cells / len(rows))
    if by_index > 2 * by_position + chance:
        raise ValueError(
            "y is paired with the stored outputs by position, but fits them far better "
            "by its index, so its rows seem to be in another order. Pass "
            "y.loc[X.index] beside a frame, y.sort_index() beside an array, or "
            "VoteTable.align(X, y) beside a VoteTable. If the positions are right, "
            "pass y.to_numpy()."
        )


def _sorted_id(item: Any) -> str:
    return str(sorted(map(id_text, item if isinstance(item, tuple) else [item])))


def _some_cells(X: Data, rows: Indices) -> Array:
    """Give the first outputs on some rows, as (rows, outputs)."""
    if not isinstance(X, VoteTable):
        table = as_array(take_rows(X, rows)).reshape(len(rows), -1)
        return table[:, :_COLUMNS_TO_PAIR]
    votes, labels = votes_in(X)
    places = votes.starts[rows, None] + np.arange(_VOTES_TO_PAIR)
    is_own = places < votes.starts[rows + 1, None]
    cells = np.full(places.shape, None)
    cells[is_own] = labels[votes.codes[places[is_own]]]
    return cells


def _standardised(columns: Array) -> Floats:
    """Centre and scale labels and the outputs beside them, with 0 in their gaps."""
    cells = np.fromiter(map(_as_number, columns.flat), float)
    numbers = np.ma.masked_invalid(cells.reshape(columns.shape))
    means = numbers.mean(axis=0)
    # A keyword rule has only one vote, which is high or low beside the labels.
    means[numbers.ptp(axis=0).filled(0) == 0] = means[0]
    centred = (numbers - means).filled(0)
    return centred / np.sqrt(np.mean(centred**2, axis=0) + 1e-300)


def _as_number(cell: Any) -> Any:
    """Let a number stand for itself, and a word for some number from 0 to 1."""
    meaning = meaning_of(cell) if kind_of(cell) else None
    if isinstance(meaning, str):
        return zlib.crc32(ascii(meaning).encode()) / 2**32
    return np.nan if meaning is None else meaning


def _association(cells: Floats, labels: Floats) -> float:
    """Add up the squared z-scores of the columns that rise with the labels.

    The noise is also taken from the rows themselves, so one rare row proves nothing.
    """
    noise = (labels**2 @ cells**2).clip(labels @ labels + 1)
    return float(np.sum((labels @ cells).clip(0) ** 2 / noise))


def _are_unvoted(outputs: OutputTable) -> Mask:
    """Mark the classes that have no vote, or no score but 0."""
    if outputs.holds_votes:
        return outputs.votes_per_class() == 0
    return ~np.any(np.abs(outputs.by_member) > 0, axis=(0, 1))


def warn_of_unvoted_classes(
    outputs: OutputTable, truth: Indices, reads_silence: bool
) -> None:
    """Warn about a class that has no votes, unless silence may stand for it."""
    is_unvoted = _are_unvoted(outputs)
    if not is_unvoted.any():
        return
    has_gaps = outputs.holds_votes and bool(
        outputs.votes_per_class().sum() < len(outputs) * len(outputs.member_names)
    )
    n_rows = np.bincount(truth + 1, minlength=outputs.n_classes + 1)[1:]
    if not n_rows.any():  # with no y, a class's votes can only be hiding in the gaps
        n_rows += has_gaps * (len(outputs) // outputs.n_classes)
    unvoted = zip(outputs.classes[is_unvoted].tolist(), n_rows[is_unvoted], strict=True)
    if suspects := [
        label
        for label, count in unvoted
        if (count >= _MANY_ROWS and not reads_silence)
        or (has_gaps and str(label).casefold() in _READ_AS_NAN)
    ]:
        warn(
            f"No member votes for {listing(suspects)}, in {len(outputs):,} rows. Check "
            "that y, classes= and the votes use the same labels. "
            "cross_val_predict(method='predict_proba') renumbers y, and pandas reads "
            "text such as 'None' as NaN unless read_csv is given keep_default_na=False."
        )


def refuse_unvoted_minus_one(outputs: OutputTable) -> None:
    """Refuse the class -1 if the members' outputs do not bear it out."""
    if -1 in outputs.classes[_are_unvoted(outputs)]:
        refuse_unlabelled()
    labels = (outputs.classes[np.unique(v)] for _, v in outputs.member_votes())
    has_no_gap = outputs.votes_per_row().min() == len(outputs.member_names)
    if outputs.holds_votes and has_no_gap and mark_gaps_by_minus_one(labels):
        raise ValueError(
            "Most members give only -1 and one other label, as keyword rules do, so -1 "
            "seems to mark the gaps. Put NaN in its place, in the votes and in y. If "
            "it is a class, fit with every class listed in classes=."
        )


def warn_of_lone_labels(classes: Array, truth: Indices) -> None:
    """Warn about a class with one row among many, as a stray cell in y makes."""
    if len(truth) >= _ROWS_PER_CLASS * len(classes):
        warn_of_rare_classes(classes[np.bincount(truth, minlength=len(classes)) == 1])


def refuse_sorted_batch(before: Panel, truth: Indices) -> None:
    """Refuse a batch that mostly tests the members on classes that are new to them."""
    unseen = before.classes[truth[before.class_counts[truth] == 0]]
    # By chance, a class that is new after some rows comes only a few times.
    most = max(len(truth) / 2, _MANY_ROWS * len(np.unique(unseen)))
    if len(unseen) > most and before.class_counts.sum() >= _MANY_ROWS:
        raise ValueError(
            f"Most rows of this batch are of {listing(np.unique(unseen))}, which no "
            "earlier batch had. No member can be right on them, so the rule would "
            "learn to distrust them all. Shuffle the rows before you cut them into "
            "batches, or use VotingCombiner."
        )


def warn_of_vanished_classes(before: Panel, now: Panel) -> None:
    """Warn about classes that an earlier fit had rows of, and this one has not."""
    is_gone = (before.class_counts > 0) & (now.class_counts == 0)
    if is_gone.any():
        warn(
            f"y has no row of {listing(now.classes[is_gone])}, as it had in fit, so "
            "the rule may stop giving that answer. Add some earlier rows that have "
            "it, unless such rows no longer occur.",
            QualityWarning,
        )


def warn_of_rare_classes(rare: Array) -> None:
    """Warn about any classes that have too few rows to learn from."""
    if len(rare):
        warn(
            f"The rare classes {listing(rare)} have too few rows or groups in y, so "
            "little is learned about them. If they are typos, correct y. A fold count "
            "in cv is capped at the largest class, and a class's only row or group "
            "stays in training.",
            QualityWarning,
        )
