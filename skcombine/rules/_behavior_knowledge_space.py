"""Behavior knowledge space: look up what the truth was when members voted this way."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from skcombine._checks import check_cells, check_not_negative
from skcombine._data.outputs import OutputTable, Panel
from skcombine._types import Floats, Indices
from skcombine.rules._base import (
    WholeTableRule,
    check_rule,
)
from skcombine.rules._naive_bayes import NaiveBayes
from skcombine.rules._outputs import as_outputs

_MOST_PAIRS = 1 << 21  # of a row and a pattern, held at once
_BLOCK_ROWS = 1 << 17


class BehaviorKnowledgeSpace(WholeTableRule):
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
    pattern's votes and a count for each class. More than 250 million such numbers are
    refused. The limit of `NaiveBayes` applies too, and so do its warnings about the
    votes.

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

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Count the classes for each pattern of votes."""
        rows = np.flatnonzero(table.shared_rows() & (weight > 0))
        owners, cells = _sorted_votes(table.block(rows))
        pattern = np.empty(len(rows), np.intp)  # the first row with the same votes
        for alike, votes in _dense_batches(owners, cells):
            prefix = np.zeros(len(alike), np.intp)
            for column in votes.T:
                prefix = np.unique_inverse(column * len(alike) + prefix).inverse_indices
            pattern[alike] = alike[np.unique_all(prefix).indices[prefix]]
        is_first = pattern[owners] == owners
        firsts, pattern = np.unique(pattern, return_inverse=True)
        # One sorted key for each vote of each pattern: the patterns with a given vote
        # are a run of keys, and whether one pattern has it is a binary search.
        keys = np.sort((cells * len(firsts) + pattern[owners])[is_first])
        check_cells(
            len(keys) + len(firsts) * table.n_classes,
            f"{len(firsts):,} patterns of votes and their classes",
            "Fit on fewer rows, or use NaiveBayes, which keeps no patterns.",
        )
        self._bayes_ = NaiveBayes(calibration="discount").fit(
            as_outputs(table), truth, weight
        )
        self._keys_ = keys
        self._counts_ = np.zeros((len(firsts), table.n_classes))
        np.add.at(self._counts_, (pattern, truth[rows]), weight[rows])
        self._voters_ = np.unique(cells // table.n_classes)

    def _support(self, table: OutputTable) -> Floats:
        """Give the smoothed class shares, or zeros on a row with no vote."""
        support = self._bayes_.support(as_outputs(table))
        for batch in gen_batches(len(table), _BLOCK_ROWS):
            owners, cells = _sorted_votes(table.block(batch))
            is_known = np.isin(cells // table.n_classes, self._voters_)
            for rows, votes in _dense_batches(owners[is_known], cells[is_known]):
                posterior = support[batch][rows]
                counts = self._matching_counts(votes) + self.smoothing * posterior
                totals = counts.sum(axis=1, keepdims=True)
                np.divide(counts, totals, out=posterior, where=totals > 0)
                support[batch][rows] = posterior
        return support

    def _check_arguments(self, panel: Panel) -> None:
        check_not_negative("smoothing", self.smoothing)
        check_rule(NaiveBayes(), panel)

    def _matching_counts(self, votes: Indices) -> Floats:
        """For each row of votes, add up the counts of the patterns that have them all.

        The rows' first votes are matched, then their second, and so on. Rows that
        begin alike share one list of the patterns left, so on a full table each step
        looks at a pattern no more than once for each class. One product of all rows
        with all patterns would take quadratic time.
        """
        n_patterns = len(self._counts_)
        width = votes.max() + 1
        keys = self._keys_
        prefix = votes[:, 0]  # each row's row in matches
        ends = np.array([prefix.min(), prefix.max() + 1]) * n_patterns
        firsts = keys[slice(*keys.searchsorted(ends))]
        marks = np.ones(len(firsts), dtype=bool), np.divmod(firsts, n_patterns)
        matches: Any = sparse.csr_array(marks, shape=(width, n_patterns))
        rows = np.arange(len(votes))  # those that some pattern still matches
        for column in votes.T[1:]:
            is_matched = np.diff(matches.indptr)[prefix] > 0
            rows = rows[is_matched]
            longer, prefix = np.unique_inverse(
                prefix[is_matched] * width + column[rows]
            )
            parents, cells = np.divmod(longer, width)
            n_left = np.diff(matches.indptr)[parents]
            if n_left.sum() > max(_MOST_PAIRS, n_patterns):
                halves = np.array_split(votes, 2)
                return np.vstack([self._matching_counts(half) for half in halves])
            matches = matches[parents]
            wanted = cells.repeat(n_left) * n_patterns + matches.indices
            matches.data = keys.take(keys.searchsorted(wanted), mode="clip") == wanted
            matches.eliminate_zeros()
        counts = np.zeros((len(votes), self._counts_.shape[1]))
        counts[rows] = (matches @ self._counts_)[prefix]
        return counts


def _sorted_votes(table: OutputTable) -> tuple[Indices, Indices]:
    """Give each vote's row, and one number for its member and class, in that order."""
    rows, members, codes = table.triples()
    cells = members.astype(np.intp) * table.n_classes + codes
    # A long table may list an item's votes in any order.
    order = np.argsort(rows * (cells.max(initial=0) + 1) + cells, kind="stable")
    return rows, cells[order]


def _dense_batches(rows: Indices, cells: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Group sorted votes into rows of like length, and give their (rows, votes) cells.

    A shorter row repeats its last vote, which changes no match.
    """
    lengths = np.bincount(rows)
    ends = lengths.cumsum()
    octaves = np.frexp(lengths)[1]
    for octave in np.unique(octaves[lengths > 0]):
        alike = np.flatnonzero(octaves == octave)
        places = (ends - lengths)[alike, None] + np.arange(lengths[alike].max())
        yield alike, cells[np.minimum(places, ends[alike, None] - 1)]
