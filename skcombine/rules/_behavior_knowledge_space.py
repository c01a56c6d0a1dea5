"""Behavior knowledge space: look up what the truth was when members voted this way."""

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
from skcombine.rules._fitter import pattern_keys
from skcombine.rules._linear import one_hot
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
        _, firsts, pattern, _ = np.unique_all(pattern_keys(table)[rows])
        owners, cells = one_hot(table.block(rows[firsts]), table.n_classes).nonzero()
        # One sorted key for each vote of each pattern: the patterns with a given vote
        # are a run of keys, and whether one pattern has it is a binary search.
        keys = np.sort(cells.astype(np.intp) * len(firsts) + owners)
        check_cells(
            len(keys) + len(firsts) * table.n_classes,
            f"{len(firsts):,} patterns of votes and their classes",
            "Fit on fewer rows, or use NaiveBayes, which keeps no patterns.",
        )
        self._bayes_ = NaiveBayes(calibration="discount", shrink_to="chance").fit(
            as_outputs(table), truth, weight
        )
        self._keys_ = keys
        self._counts_ = np.zeros((len(firsts), table.n_classes))
        np.add.at(self._counts_, (pattern, truth[rows]), weight[rows])
        self._voters_ = np.unique(cells // table.n_classes)

    def _support(self, table: OutputTable) -> Floats:
        """Give the smoothed class shares, or zeros on a row with no vote."""
        _, firsts, pattern, _ = np.unique_all(pattern_keys(table))
        table = table.block(firsts)
        support = self._bayes_.support(as_outputs(table))
        for rows in gen_batches(len(table), _BLOCK_ROWS):
            votes = one_hot(table.block(rows), table.n_classes).sorted_indices()
            votes.data *= np.isin(votes.indices // table.n_classes, self._voters_)
            votes.eliminate_zeros()
            counts = self._matching_counts(votes) + self.smoothing * support[rows]
            totals = counts.sum(axis=1, keepdims=True)
            np.divide(counts, totals, out=support[rows], where=totals > 0)
        return support.take(pattern, axis=0)

    def _check_arguments(self, panel: Panel) -> None:
        check_not_negative("smoothing", self.smoothing)
        check_rule(NaiveBayes(), panel)

    def _matching_counts(self, votes: Any) -> Floats:
        """Add up the counts of the patterns that have all of a row's one-hot votes.

        The rows' first votes are matched, then their second, and so on. Rows that
        begin alike share one list of the patterns left, so on a full table each step
        looks at a pattern no more than once for each class. One product of all rows
        with all patterns would take quadratic time.
        """
        n_patterns, n_classes = self._counts_.shape
        n_rows, width = votes.shape
        keys = self._keys_
        counts = np.zeros((n_rows, n_classes))
        rows = np.flatnonzero(np.diff(votes.indptr))
        places = votes.indptr[rows]  # of each open row's next vote
        prefix = votes.indices[places].astype(np.intp)  # each open row's row in matches
        ends = np.array([prefix.min(initial=width), prefix.max(initial=0) + 1])
        firsts = keys[slice(*keys.searchsorted(ends * n_patterns))]
        marks = np.ones(len(firsts), dtype=bool), np.divmod(firsts, n_patterns)
        matches: Any = sparse.csr_array(marks, shape=(width, n_patterns))
        while len(rows):
            places += 1
            is_done = places == votes.indptr[rows + 1]
            if is_done.any():
                counts[rows[is_done]] = (matches @ self._counts_)[prefix[is_done]]
            n_matches = np.diff(matches.indptr)
            is_open = ~is_done & (n_matches[prefix] > 0)
            rows = rows[is_open]
            places = places[is_open]
            longer = prefix[is_open] * width + votes.indices[places]
            longer, prefix = np.unique_inverse(longer)
            parents, cells = np.divmod(longer, width)
            if n_matches[parents].sum() > max(_MOST_PAIRS, n_patterns):
                halves = votes[: n_rows // 2], votes[n_rows // 2 :]
                return np.vstack([self._matching_counts(half) for half in halves])
            matches = matches[parents]
            wanted = cells.repeat(n_matches[parents]) * n_patterns + matches.indices
            matches.data = keys.take(keys.searchsorted(wanted), mode="clip") == wanted
            matches.eliminate_zeros()
        return counts
