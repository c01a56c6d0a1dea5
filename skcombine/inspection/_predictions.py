"""Running an ensemble once on some rows, with and without each member."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from skcombine._decision import LeastCost, Outcome
from skcombine._engines.engine import Omissions
from skcombine._lead import Lead
from skcombine._sources import Source
from skcombine._types import Codes, Floats, Indices, Mask
from skcombine._view import View
from skcombine.inspection._votes import row_blocks

_CELLS_AT_ONCE = 1 << 18

# Leaving out the members may read the outputs this many times, or so many numbers.
_MOST_PASSES, _MOST_READS = 100, 500_000_000
_READS_TO_SUBTRACT = 10  # taking one output off a total is slower than reading it


class Predictions:
    """An estimator's outputs and answers on some rows. Each member is asked once."""

    def __init__(self, view: View, source: Source) -> None:
        self.view, self.decision, self.X = view, view.decision, source.X
        self.outputs = source.read(view.panel)
        view.check_size(self.outputs)
        self.engine, self.votes = view.engine(self.outputs), self.outputs.as_votes()
        # A VoteTable can bring members that fit has not seen.
        self.names = [str(name) for name in self.outputs.member_names]
        self.classes = view.panel.classes
        self.n_rows, self.n_classes = len(self.outputs), len(self.classes)
        self.n_members = len(self.names)
        self.combiner_name = type(view.combiner).__name__
        self.wrapper_name = type(view.wrapper).__name__ if view.wrapper else None

    @cached_property
    def member_votes(self) -> list[tuple[Indices, Codes]]:
        """The rows that each member voted on, and its votes there."""
        return list(self.votes.member_votes())

    @cached_property
    def member_confidence(self) -> list[Floats]:
        """The confidence that each member stated with each of its votes, or NaN."""
        if (stated := self.votes.cast_confidence()) is None:
            return [np.broadcast_to(np.nan, n_votes) for n_votes in self.n_votes]
        _, members, _ = self.votes.triples()
        by_member = stated[np.argsort(members, kind="stable")]
        return np.split(by_member, np.cumsum(self.n_votes)[:-1])

    def member_proba(self, member: int) -> Floats:
        """Give a member's probabilities on its rows. A label is taken to be certain."""
        rows, votes = self.member_votes[member]
        if self.outputs.holds_votes:
            return 1.0 * (votes[:, None] == np.arange(self.n_classes))
        scores = self.outputs.by_member[member, rows]
        are_margins = (scores < 0).any() or not np.allclose(scores.sum(axis=1), 1)
        return special.softmax(scores, axis=1) if are_margins else scores

    @cached_property
    def n_votes(self) -> Indices:
        """The number of rows that each member voted on."""
        return np.array([len(rows) for rows, _ in self.member_votes])

    @cached_property
    def lead(self) -> Lead:
        """The class with the most support on each row, and how clearly it leads."""
        return self.view.lead(self.outputs)

    @cached_property
    def answers(self) -> Codes:
        """What `predict` gives, with "no class" for an abstention."""
        return self.view.answers(self.outputs)

    @cached_property
    def is_answered(self) -> Mask:
        """The rows on which `predict` does not abstain."""
        return self.answers < self.n_classes

    @cached_property
    def forced(self) -> Codes:
        """The answers, with the estimator's best guess in place of an abstention."""
        guess = self.lead.winner
        if isinstance(self.decision, LeastCost):
            guess = self.decision.cheapest(self.proba)[0]
        return np.where(self.is_answered, self.answers, guess)

    @cached_property
    def proba(self) -> Floats:
        """What `predict_proba` gives."""
        return self.view.proba(self.outputs)

    def omissions(self) -> Iterator[Omissions] | None:
        """Leave each member out of each row where it counts; None past the limit."""
        n_cast = self.outputs.votes_per_row()
        every_member = np.full(self.n_rows, self.n_members)
        stored = n_cast if self.outputs.is_sparse else every_member
        depth = 1 if self.outputs.holds_votes else self.n_classes
        if self.engine.without_each(self.outputs.block(slice(1))) is None:
            read = every_member if self.engine.reads_every_cell else stored
            work, omissions = depth * (n_cast @ read), self._combining_again()
        else:
            read = every_member if self.engine.reads_silence else stored
            work, omissions = _READS_TO_SUBTRACT * read.sum(), self._subtracting(read)
        most = max(_MOST_PASSES * depth * stored.sum(), _MOST_READS)
        return omissions if work <= most else None

    def outcome(self, omitted: Omissions) -> Outcome:
        """Decide as the estimator would, from the support without a member."""
        proba, winner = omitted.support.T.copy(), omitted.lead.winner
        self.engine.normalize(proba, winner)
        outcome, rows = self.decision.outcome(omitted.lead, proba), omitted.rows
        return outcome if self.view.plan is None else self.as_cascade(outcome, rows)

    def as_cascade(self, outcome: Outcome, rows: Indices) -> Outcome:
        """Keep a cascade's own answer wherever the whole ensemble's stays the same."""
        is_same = outcome.answers == self.whole.answers[rows]
        is_forced_same = outcome.forced == self.whole.forced[rows]
        return outcome._replace(
            answers=np.where(is_same, self.answers[rows], outcome.answers),
            forced=np.where(is_forced_same, self.forced[rows], outcome.forced),
        )

    @cached_property
    def whole(self) -> Outcome:
        """What the decision makes of all the outputs, with no cascade."""
        proba = self.engine.probabilities(self.outputs, None)
        return self.decision.outcome(self.lead, proba)

    def _subtracting(self, sizes: Indices) -> Iterator[Omissions]:
        most = max(1, _CELLS_AT_ONCE // self.n_classes)
        for rows, block in row_blocks(self.outputs, sizes + 1, most):
            omitted = self.engine.without_each(block)
            assert omitted is not None
            yield omitted._replace(rows=rows[omitted.rows])

    def _combining_again(self) -> Iterator[Omissions]:
        for member, (rows, _) in enumerate(self.member_votes):
            if len(rows):
                muted = self.outputs.muted(member, rows)
                support = self.engine.support(muted).T
                lead = self.engine.lead_in(support, muted)
                yield Omissions(rows, np.full(len(rows), member), support, lead)
