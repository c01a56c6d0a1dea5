"""The linear form, ``link(features @ coef + bias)``, which most rules take.

Each member adds a *term* to every class, which depends on its own output alone. So
predicting, bounding the members yet to vote, and leaving one out are written once.

Weights and tables of votes are rounded to a binary grid on which every possible sum is
exact. Totals then depend neither on the order of the members nor on how rows are
blocked, and ties stay ties.
"""

import operator
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._data.outputs import OutputTable
from skcombine._decision import TIE_SLACK, Lead
from skcombine._types import Array, Codes, Floats, Indices, Mask
from skcombine.rules._base import (
    NARROW,
    Bounds,
    Engine,
    Omissions,
    classes_first,
    rows_in_block,
)

TINY = 1e-15  # stands in for a probability of zero, which would wipe out a product
_WIDE = 16  # classes for each vote on a row, past which sorting the votes is faster
_MERGED_CELLS = 1 << 14  # a merged table should stay in cache
_CLEAR_LEAD = 1e-6  # in log odds; far from a tie
_ROUGH = 1e-5  # more than single precision can move a probability
_WIDEST_RATIO = 1e4  # of two weights on scores, whose sums are not exact


class ScoreTerm:
    """A feature of each member's scores, times the member's coefficient.

    ``feature`` maps (..., classes) scores to as many numbers, within ``span``.
    """

    def __init__(
        self,
        coef: Floats,
        feature: Callable[[Any], Any] = np.positive,
        span: ArrayLike = (0, 1),
    ) -> None:
        self.coef = coef
        self.feature = feature
        self.span = span

    def total(self, block: OutputTable) -> Floats:
        """Add up the members that gave an output, as (classes, rows)."""
        features = self.feature(block.by_member)
        is_cast = block.is_cast()
        if not is_cast.all():
            features = np.where(is_cast[:, :, None], features, 0)
        return classes_first(np.einsum("m,mrk->rk", self.coef, features))

    def of(self, members: Any, outputs: Array) -> Floats:
        """Give the (classes, n) terms of n outputs, from one member or one each."""
        return self.coef[members] * np.nan_to_num(self.feature(outputs)).T

    def trace(self, outputs: Any, members: Any) -> Any:
        """Give some members' (members, rows, classes) terms, as export needs them."""
        return self.feature(outputs) * self.coef[members, None, None]

    def extremes(self) -> Floats:
        """Give the least and the most that can be added: (2, members, classes or 1)."""
        return np.sort(np.multiply.outer(self.span, self.coef), axis=0)[:, :, None]


class WeightTerm(ScoreTerm):
    """A vote adds its member's coefficient to the class voted for, and nothing else."""

    def __init__(self, coef: Floats, n_classes: int) -> None:
        super().__init__(coef)
        self.n_classes = n_classes

    def total(self, block: OutputTable) -> Floats:
        n_rows = len(block)
        width = self.n_classes + 1
        if block.is_sparse:
            rows, members, votes = block.triples()
            added = self.coef[members]
        else:
            rows = np.arange(n_rows)
            votes = block.by_member
            added = self.coef.repeat(n_rows)
        cells = votes.astype(np.intp)
        is_narrow = self.n_classes <= NARROW
        if is_narrow:
            cells *= n_rows
        cells += rows * (1 if is_narrow else width)
        sums = np.asarray(np.bincount(cells.ravel(), added, width * n_rows), float)
        return sums.reshape((width, n_rows), order="C" if is_narrow else "F")[:-1]

    def voted(self, block: OutputTable) -> tuple[Codes, Floats]:
        """Give the classes that have a vote on each row, and their totals.

        Both are (places, rows), in the order of each class's earliest vote. An empty
        place has "no class" and 0, and members of weight 0 are passed over.
        """
        rows, members, codes = block.triples()
        order = np.argsort(rows * len(self.coef) + members, kind="stable")
        order = order[self.coef[members[order]] != 0]
        rows, members, codes = rows[order], members[order], codes[order]
        _, first, cell, _ = np.unique_all(rows * self.n_classes + codes)
        starts = np.searchsorted(rows, np.arange(len(block)))
        rows = rows[first]
        places = first - starts[rows]
        totals = np.zeros((places.max(initial=0) + 1, len(block)))
        totals[places, rows] = np.bincount(cell, self.coef[members])
        classes = np.full(totals.shape, self.n_classes, codes.dtype)
        classes[places, rows] = codes[first]
        return classes, totals

    def of(self, members: Any, outputs: Array) -> Floats:
        return self.coef[members] * (np.arange(self.n_classes)[:, None] == outputs)


class TableTerm(ScoreTerm):
    """A vote adds a row of its member's (classes + 1, classes) table.

    The last row of a table is all zeros: it serves the missing vote. When ``n_rows``
    repays it, neighbouring tables are summed in advance for every combination of their
    votes, so that one lookup serves several members.
    """

    def __init__(self, coef: Floats, n_rows: int) -> None:
        super().__init__(coef)
        self.n_votes, self.n_classes = coef.shape[1:]
        self.stacked = coef.reshape(-1, self.n_classes)
        most_rows = min(_MERGED_CELLS // self.n_classes, n_rows // 8)
        self.group_size = 1
        while self.n_votes ** (self.group_size + 1) <= most_rows:
            self.group_size += 1

    @cached_property
    def merged(self) -> dict[int, Floats]:
        """The table of each group of members, by its first member."""

        def merge(left: Floats, right: Floats) -> Floats:
            return (left[:, None] + right).reshape(-1, self.n_classes)

        return {
            first: reduce(merge, self.coef[first : first + self.group_size])
            for first in range(0, len(self.coef), self.group_size)
        }

    def total(self, block: OutputTable) -> Floats:
        if block.is_sparse:
            sums = one_hot(block, self.n_votes) @ self.stacked
        else:
            lookups = map(partial(self._look_up, block.by_member), self.merged)
            sums = reduce(operator.iadd, lookups)
        return classes_first(sums)

    def of(self, members: Any, outputs: Array) -> Floats:
        return self.coef[members, outputs].T

    def trace(self, outputs: Any, members: Any) -> Any:
        return outputs @ self.coef[members, :-1]

    def extremes(self) -> Floats:
        return np.array([self.coef.min(axis=1), self.coef.max(axis=1)])

    def _look_up(self, votes: Codes, first: int) -> Floats:
        """Give the (rows, classes) total of the group that starts at this member."""
        combination, *others = votes[first : first + self.group_size]
        if others:
            combination = combination.astype(np.uint16)
        for own in others:
            combination *= self.n_votes
            combination += own
        return self.merged[first].take(combination, axis=0, mode="clip")


def vote_term(coef: Floats, table: OutputTable) -> ScoreTerm:
    """Give the term of a weight for each member, or of a table for each."""
    if coef.ndim == 1:
        return WeightTerm(coef, table.n_classes)
    return TableTerm(coef, len(table))


def count_votes(table: OutputTable, is_counted: Any = True) -> Floats:
    """Count the votes of all members, or of the marked ones, as (classes, rows)."""
    weights = np.ones(len(table.member_names)) * is_counted
    return WeightTerm(weights, table.n_classes).total(table)


def by_rows(rows: Indices, columns: Array, values: Any, shape: tuple[int, int]) -> Any:
    """Put values in a sparse matrix. Their rows are in order, so nothing is sorted."""
    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    return sparse.csr_array((values * np.ones(len(rows)), columns, starts), shape)


def one_hot(table: OutputTable, width: int) -> Any:
    """Give the votes as a sparse (rows, members x width) matrix of ones."""
    rows, members, codes = table.triples()
    shape = len(table), len(table.member_names) * width
    return by_rows(rows, members.astype(np.intp) * width + codes, 1, shape)


def padded(own: Array, n_members: int) -> Array:
    """Add zeros for the members that are new."""
    zeros = np.zeros((n_members - len(own), *own.shape[1:]), own.dtype)
    return np.concatenate([own, zeros])


def on_grid(coef: Floats) -> Floats:
    """Round weights or tables, in place, so that any sum over members is exact."""
    rows = coef.reshape(len(coef), -1)
    is_finite = np.isfinite(rows)
    highest = rows.max(axis=1, initial=0, where=is_finite)
    lowest = rows.min(axis=1, initial=0, where=is_finite)
    _, exponent = np.frexp(np.maximum(highest, -lowest).sum())
    np.ldexp(coef, 52 - exponent, out=coef)
    np.rint(coef, out=coef)
    return np.ldexp(coef, exponent - 52, out=coef)


def fill_gaps(scores: Floats, is_active: Any = True) -> Floats:
    """Put the mean of the active members that are present where one is missing.

    ``scores`` is (members, rows, classes). Where none is present, the gaps are zeros.
    """
    is_missing = np.isnan(scores)
    if not is_missing.any():
        return scores
    is_counted = ~is_missing & np.reshape(is_active, (-1, 1, 1))
    mean = scores.sum(axis=0, where=is_counted) / is_counted.sum(axis=0).clip(1)
    return np.where(is_missing, mean, scores)


class LinearForm(Engine):
    """Adds up the members' terms, and scales each row's totals to sum to 1.

    A row has support if its *presence* is positive. That is ``base_presence``, plus the
    ``presence`` of each member that gave an output on it.
    """

    is_bounded = True
    is_traceable = True  # whether export can follow its features
    imputes = False  # whether the term of a missing output depends on the others
    base_presence = 0.0
    gaps: Floats | None = None  # what each member's missing vote adds to each class

    def __init__(
        self, terms: list[ScoreTerm], table: OutputTable, presence: Array
    ) -> None:
        width = table.n_classes
        n_members = len(table.member_names)
        if not table.holds_votes:
            width *= n_members
        elif isinstance(terms[0], WeightTerm) and not table.is_sparse:
            width = max(width, n_members)
        super().__init__(table, width)
        self.terms = terms
        self.presence = presence.astype(float)
        is_weighted = isinstance(terms[0], WeightTerm) and table.holds_votes
        n_votes = table.votes_per_row().max(initial=1) if table.is_sparse else n_members
        #: Whether the classes are so many that only the voted ones should be scored.
        self.is_wide = is_weighted and table.n_classes > _WIDE * n_votes
        self.voted_rows = rows_in_block(4 * int(n_votes) + 1)

    def totals(self, block: OutputTable) -> Array:
        """Add up the members' terms, as (classes, rows)."""
        totals = reduce(operator.iadd, [term.total(block) for term in self.terms])
        if self.gaps is not None and (block.is_sparse or not block.is_cast().all()):
            totals += self.gaps.sum(axis=0)[:, None] - block.sum_cast(self.gaps)
        return totals

    def term(self, member: Any, output: Array) -> Floats:
        added = reduce(operator.iadd, [term.of(member, output) for term in self.terms])
        if self.gaps is not None:
            added += np.atleast_2d(self.gaps[member]).T * (output == self.n_classes)
        return added

    def trace(self, outputs: Any, is_active: Mask) -> Any:
        """Give (rows, classes) totals in operations that export can follow.

        ``outputs`` are the active members' (members, rows, classes) scores, or their
        votes as ones, with all zeros for a missing vote.
        """
        added = [term.trace(outputs, is_active) for term in self.terms]
        if self.gaps is not None:
            is_missing = 1.0 - outputs.sum(axis=2, keepdims=True)
            added.append(is_missing * self.gaps[is_active, None])
        return reduce(operator.add, added).sum(axis=0)

    def link(self, totals: Array, presence: Floats) -> Floats:
        """Turn (classes, rows) totals into support; the totals may be overwritten."""
        sums = totals.sum(axis=0)
        return totals / np.where((sums > 0) & (presence > 0), sums, np.inf)

    def presence_in(self, block: OutputTable) -> Floats:
        """Give each row's presence, or one number that serves them all."""
        base = np.array([self.base_presence])
        if self.presence.any() and (block.is_sparse or not block.is_cast().all()):
            return base + block.sum_cast(self.presence)
        return base + self.presence.sum()

    def block_support(self, block: OutputTable) -> Floats:
        support = self.link(self.totals(block), self.presence_in(block))
        return self._with_near_ties(support)

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        # What stands in for a missing output depends on those still to come.
        is_open = ~block.is_cast() if self.imputes else is_waiting[:, None]
        least, most = self.extremes
        return Bounds(totals + least.T @ is_open, totals + most.T @ is_open)

    @cached_property
    def extremes(self) -> Floats:
        """The least and the most that can be added, as (2, members, classes or 1)."""
        least, most = reduce(operator.add, [term.extremes() for term in self.terms])
        if self.gaps is not None:
            least = np.minimum(least, self.gaps)
            most = np.maximum(most, self.gaps)
        return np.array([least, most])

    def without_each(self, block: OutputTable) -> Omissions | None:
        """Take each member's term off the totals of each row where it counts."""
        if self.imputes or not (block.holds_votes or self._has_even_weights()):
            return None
        if self.reads_silence:  # a silence is evidence to take off too
            members, rows = np.indices(block.by_member.shape).reshape(2, -1)
            outputs = block.by_member.ravel()
        else:
            rows, members, outputs = block.triples()
        totals = self.totals(block)[:, rows] - self.term(members, outputs)
        if self.gaps is not None and not self.reads_silence:
            totals += self.gaps[members].T
        if not self.is_log:
            totals = totals.clip(0)  # which the subtraction can miss by rounding
        presence = np.broadcast_to(self.presence_in(block), len(block))[rows]
        support = self.link(totals, presence - self.presence[members])
        support = self._with_near_ties(support)

        def tie_winner(tied: Indices, is_leader: Mask) -> Codes:
            """Let a class's second backer take the place of an omitted first."""
            first = self._earliness(block)
            second = self._earliness(block, after=first)[:, rows[tied]]
            is_omitted = first[:, rows[tied]] == self.n_members - members[tied]
            earliness = np.where(is_omitted, second, first[:, rows[tied]])
            return self._best_ranked(is_leader, earliness)

        return Omissions(rows, members, support, self._lead_over(support, tie_winner))

    def _lead_of_votes(self, votes: Codes, scores: Array) -> Lead:
        """Find the lead in the scores of (places, rows) votes, earliest first."""
        return self._lead_among(
            votes, scores, lambda rows, leads: votes[leads.argmax(axis=0), rows]
        )

    def _has_even_weights(self) -> bool:
        """Tell whether each weight survives the rounding of a sum with the largest."""
        weights = self.terms[0].coef
        return bool(weights.max() < _WIDEST_RATIO * weights[weights > 0].min())


class ShareForm(LinearForm):
    """Takes each class's total as a share of the row's presence."""

    def link(self, totals: Array, presence: Floats) -> Floats:
        return totals / np.where(presence > 0, presence, np.inf)

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        whole = self.presence_in(block) + self.presence @ is_waiting
        return super().bounds(block, totals, is_waiting)._replace(whole=whole)


class SoftmaxForm(LinearForm):
    """Takes the softmax of the totals plus a bias for each class."""

    is_log = True

    def __init__(
        self,
        terms: list[ScoreTerm],
        bias: Floats,
        table: OutputTable,
        presence: Array | None = None,
        reads_silence: bool = False,
    ) -> None:
        if presence is None:
            presence = np.full(len(table.member_names), not reads_silence)
        super().__init__(terms, table, presence)
        self.bias = bias[:, None]
        self.reads_silence = reads_silence
        self.base_presence = float(reads_silence)

    @property
    def whole_bias(self) -> Floats:
        """All that is added to the totals, as (classes, 1)."""
        return self.bias if self.tilt is None else self.bias + self.tilt

    def link(self, totals: Array, presence: Floats) -> Floats:
        totals += self.whole_bias
        totals -= totals.max(axis=0)
        odds = np.exp(totals, out=totals)
        odds *= (presence > 0) / odds.sum(axis=0)
        return odds

    def lead(self, table: OutputTable, n_jobs: int | None = None) -> Lead:
        if not (self.is_wide and self.is_bounded):
            return super().lead(table, n_jobs)
        lead = self._gathered(self._voted_lead, table, self.voted_rows, n_jobs)
        is_open = lead.winner == self.n_classes
        if self.imputes or self.gaps is not None:  # a gap adds to every class
            is_open |= table.votes_per_row() < self.n_members
        (rest,) = np.nonzero(is_open)
        if len(rest):
            for whole, part in zip(lead, super().lead(table.block(rest)), strict=True):
                whole[rest] = part
        return lead

    def rough_lead(
        self, table: OutputTable, floors: Floats | None, n_jobs: int | None
    ) -> Lead:
        if self.is_wide:
            return self.lead(table, n_jobs)
        block_lead = partial(self._lead_in_logs, floors)
        return self._gathered(block_lead, table, self.block_rows, n_jobs)

    def _lead_in_logs(self, floors: Floats | None, block: OutputTable) -> Lead:
        """Find the lead with no exponential, which near a tie is 1 plus the gap.

        The floors need one, but single precision is far faster, and settles most rows.
        """
        odds = self.totals(block)
        odds += self.bias
        odds -= odds.max(axis=0)
        odds += 1
        odds[:, np.broadcast_to(self.presence_in(block) <= 0, len(block))] = 0
        tie_winner = partial(self._earliest_leader, block)
        lead = self._lead_among(self.codes, self._with_near_ties(odds), tie_winner)
        if floors is None:
            return lead
        if self.tilt is not None:
            odds += self.tilt
            odds -= odds.max(axis=0)
        rough = np.exp(odds, dtype=np.float32)
        own = rough.take(lead.winner * np.intp(len(block)) + np.arange(len(block)))
        support = lead.support * own / rough.sum(axis=0, dtype=float)
        (near,) = np.nonzero(np.abs(support - floors.take(lead.winner)) < _ROUGH)
        if len(near):
            exact = self.block_support(block.block(near))
            support[near] = exact[lead.winner[near], np.arange(len(near))]
        return lead._replace(support=support)

    def _voted_lead(self, block: OutputTable) -> Lead:
        """Find the lead among the voted classes, or "no class" if another may win."""
        classes, totals = self.terms[0].voted(block)  # type: ignore[attr-defined]
        scores = totals + np.append(self.bias, -np.inf)[classes]
        unvoted = self.bias.max() + _CLEAR_LEAD
        top = scores.max(axis=0).clip(unvoted)
        is_leader = (scores >= top - TIE_SLACK) | (top == unvoted)
        lead = self._lead_of_votes(classes, is_leader)
        lead.winner[top == unvoted] = self.n_classes
        bias = np.append(self.whole_bias, -np.inf)
        odds = np.exp(totals + bias[classes] - top)
        prior = np.exp(bias)
        rest = (prior.sum() - prior[classes].sum(axis=0)).clip(0) * np.exp(-top)
        own = np.sum(odds, axis=0, where=classes == lead.winner)
        return lead._replace(support=own / (odds.sum(axis=0) + rest))

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        least, most, _ = super().bounds(block, totals + self.whole_bias, is_waiting)
        top = most.max(axis=0)
        return Bounds(np.exp(least - top), np.exp(most - top))


def mean_form(weights: Floats, table: OutputTable) -> LinearForm:
    """Give the weighted mean of the members' probabilities."""
    return LinearForm([ScoreTerm(weights / weights.max())], table, weights > 0)
