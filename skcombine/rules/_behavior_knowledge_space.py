"""Behavior knowledge space: look up what the truth was when members voted this way."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._arguments import check_not_negative
from skcombine._messages import warn
from skcombine._outputs.outputs import Outputs, as_outputs
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable, select_rows
from skcombine._types import Floats, Indices
from skcombine.rules._base import Abilities, Rule, check_rule
from skcombine.rules._naive_bayes import NaiveBayes

_MOST_CELLS = 100_000_000
_MOST_PAIRS = 1 << 21  # of a row and a pattern, held at once
_BLOCK_ROWS = 1 << 17


class BehaviorKnowledgeSpace(Rule):
    """Count the true classes of the validation rows that got the same votes.

    This is the rule of Huang and Suen (1995). It assumes nothing about how the members
    depend on one another, so it suits few members, few classes and many rows. The
    support is proportional to the counts for the row's pattern of votes, plus
    `smoothing` times the posterior of `NaiveBayes(calibration="discount")`. A pattern
    that was never seen gets that posterior.

    A row with missing votes counts every validation row that has the votes it does
    have, just as if the missing members had never been there. A member that cast no
    validation vote, or that is new in a `VoteTable`, is ignored.

    The fitted state grows with the validation rows, since it holds each distinct
    pattern's votes and a count for each class. More than 100 million such numbers are
    refused, and the limit of `NaiveBayes` applies too.

    Parameters
    ----------
    smoothing : float, default=10.0
        How many rows the posterior of naive Bayes counts as. With 0, a pattern that
        was seen is judged by its counts alone, as in the textbook.

    Examples
    --------
    The answer is "b" where two members disagree, which no weighting could express:

    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[0, 0], [0, 1], [1, 0], [1, 1]] * 40, ["a", "b"])
    >>> rule = rules.BehaviorKnowledgeSpace().fit(outputs, [0, 1, 1, 0] * 40)
    >>> rule.support(outputs)[:4, 1].round(2)
    array([0.1, 0.9, 0.9, 0.1])
    """

    def __init__(self, smoothing: float = 10.0) -> None:
        self.smoothing = smoothing

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Count the classes for each pattern of votes, and return self."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        rows = np.flatnonzero(table.shared_rows() & (weight > 0))
        starts, cells = _cells_of(table.block(rows))
        _, firsts, pattern = np.unique(
            _number_patterns(starts, cells), return_index=True, return_inverse=True
        )
        starts, kept = select_rows(starts, firsts)
        n_patterns, n_classes = len(firsts), table.n_classes
        if (size := len(kept) + n_patterns * n_classes) > _MOST_CELLS:
            raise ValueError(
                f"{n_patterns:,} patterns of votes and {n_classes:,} classes need "
                f"{size:,} numbers, over the limit of {_MOST_CELLS:,}. Fit on fewer "
                "rows, or use NaiveBayes, which keeps no patterns."
            )
        self._bayes_ = _fit_naive_bayes(outputs, truth, weight)
        self._counts_ = np.zeros((n_patterns, n_classes))
        np.add.at(self._counts_, (pattern, truth[rows]), weight[rows])
        # One sorted key for each vote of each pattern: the patterns with a given vote
        # are a run of keys, and whether one pattern has it is a binary search.
        owners = np.repeat(np.arange(n_patterns), np.diff(starts))
        self._keys_ = np.sort(cells[kept] * n_patterns + owners)
        self._voters_ = np.unique(cells // n_classes)
        return self

    def support(self, outputs: Outputs) -> Floats:
        """Give the smoothed class shares, or zeros on a row with no vote."""
        table = self._check_support(outputs)
        support = np.empty((len(table), table.n_classes))
        for start in range(0, len(table), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = table.block(rows)
            posterior = self._bayes_.support(as_outputs(block))
            starts, cells = _cells_of(block)
            is_known = np.isin(cells // table.n_classes, self._voters_)
            starts = np.concatenate([[0], np.cumsum(is_known)])[starts]
            counts = self._matching_counts(starts, cells[is_known])
            totals = counts.sum(axis=1, keepdims=True) + self.smoothing
            counts += self.smoothing * posterior
            support[rows] = np.divide(counts, totals, out=posterior, where=totals > 0)
        return support

    def _declared(self) -> Abilities:
        return Abilities(learns=True, takes_new_members=True)

    def _check_arguments(self, panel: Panel) -> None:
        check_not_negative("smoothing", self.smoothing)
        check_rule(NaiveBayes(), panel)

    def _matching_counts(self, starts: Indices, cells: Indices) -> Floats:
        """For each row, add up the counts of the patterns that have all its votes.

        The rows' first votes are matched, then their second, and so on. Rows that
        begin alike share one list of the patterns left, so on a full table each step
        looks at a pattern no more than once for each class.
        """
        n_patterns, lengths = len(self._counts_), np.diff(starts)
        counts = np.zeros((len(lengths), self._counts_.shape[1]))
        rows = np.flatnonzero(lengths)
        prefix, depth = np.zeros(len(rows), np.intp), 0
        matches: Any = None  # (prefixes, patterns), sparse
        while len(rows):
            parents, cell, prefix = _extend(prefix, cells[starts[rows] + depth])
            if matches is None:
                matches = self._patterns_with(cell)
            elif len(rows) > 1 and np.diff(matches.indptr)[parents].sum() > _MOST_PAIRS:
                for half in np.array_split(rows, 2):
                    half_starts, kept = select_rows(starts, half)
                    counts[half] = self._matching_counts(half_starts, cells[kept])
                break
            else:
                matches = matches[parents]
                keys = (
                    cell.repeat(np.diff(matches.indptr)) * n_patterns + matches.indices
                )
                found = self._keys_.take(self._keys_.searchsorted(keys), mode="clip")
                matches.data = found == keys
                matches.eliminate_zeros()
            depth += 1
            is_done = lengths[rows] == depth
            if is_done.any():
                counts[rows[is_done]] = (matches @ self._counts_)[prefix[is_done]]
            is_open = ~is_done & (np.diff(matches.indptr)[prefix] > 0)
            rows, prefix = rows[is_open], prefix[is_open]
        return counts

    def _patterns_with(self, cells: Indices) -> Any:
        """Mark, for each of some distinct votes, the patterns that have it."""
        n_patterns = len(self._counts_)
        runs = self._keys_.searchsorted(
            np.add.outer(cells, [0, 1]).ravel() * n_patterns
        )
        starts, kept = select_rows(runs, slice(None, None, 2))
        marks = np.ones(len(kept), dtype=bool), self._keys_[kept] % n_patterns, starts
        return sparse.csr_array(marks, shape=(len(cells), n_patterns))


def _fit_naive_bayes(outputs: Outputs, truth: Indices, weight: Floats) -> NaiveBayes:
    # Its warnings about the votes hold here too, but advise arguments of its own.
    with warnings.catch_warnings(record=True, action="always") as caught:
        bayes = NaiveBayes(calibration="discount").fit(outputs, truth, weight)
    for warning in caught:
        warn(
            f"{warning.message} For that, change the rule to NaiveBayes.",
            warning.category,
        )
    return bayes


def _cells_of(table: OutputTable) -> tuple[Indices, Indices]:
    """Give where each row starts, and one number for each vote's member and class."""
    rows, members, codes = table.triples()
    cells = members.astype(np.intp) * table.n_classes + codes.astype(np.intp)
    # A long table may list an item's votes in any order.
    cells = cells[np.argsort(rows * (cells.max(initial=0) + 1) + cells, kind="stable")]
    return np.searchsorted(rows, np.arange(len(table) + 1)), cells


def _extend(prefix: Indices, cells: Indices) -> tuple[Indices, Indices, Indices]:
    """Add a vote to each row's prefix: the distinct (old, vote), and each row's new."""
    width = cells.max() + 1
    distinct, longer = np.unique(prefix * width + cells, return_inverse=True)
    return distinct // width, distinct % width, longer


def _number_patterns(starts: Indices, cells: Indices) -> Indices:
    """Give equal numbers to rows with equal votes, and to no others."""
    lengths = np.diff(starts)
    rows, prefix = np.arange(len(lengths)), np.zeros(len(lengths), np.intp)
    for depth in range(lengths.max(initial=0)):
        rows = rows[lengths[rows] > depth]
        prefix[rows] = _extend(prefix[rows], cells[starts[rows] + depth])[2]
    return lengths * len(lengths) + prefix
