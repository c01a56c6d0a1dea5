"""The plain vote: a class's support is its share of the members' weight."""

import numpy as np

from skcombine._rules.decision import Lead, first_leader, tied_for_top
from skcombine._rules.evidence import (
    WeightEvidence,
    count_agreeing,
    on_grid,
    rows_in_block,
)
from skcombine._rules.rule import VoteRule
from skcombine._types import Array, Codes, Floats, Mask

_MOST_CANDIDATES = 48  # counting takes a pass for each; past this, one scatter wins


class ShareRule(VoteRule):
    """Plurality with weights and a rule for ties."""

    def __init__(
        self, weights: Floats, frequencies: Floats, tie_break: str, share_of: str
    ) -> None:
        is_equal = weights.min() == weights.max()
        self.weights = np.ones(len(weights))
        if not is_equal:
            # A power of two rules out overflow, and keeps whole weights exact.
            self.weights = on_grid(np.ldexp(weights, -np.frexp(weights.max())[1]))
        super().__init__(WeightEvidence(self.weights, len(frequencies)), frequencies)
        self.tie_break = tie_break
        self.share_of = share_of
        n_candidates = min(self.n_members, self.n_classes)
        self.counts_heads = is_equal and n_candidates <= _MOST_CANDIDATES
        if self.counts_heads:  # bytes take less room than floats
            self.block_rows = 4 * rows_in_block(max(self.n_members, 16))

    def support(self, outputs: Codes) -> Floats:
        """Give each class's share of the vote."""
        if self.counts_heads and self.n_classes <= _MOST_CANDIDATES:
            totals = count_agreeing(outputs, self._every_class(outputs))
        else:
            totals = self.evidence.total(outputs)
        return totals / self._whole(outputs, self.n_members)

    def lead(self, outputs: Codes) -> Lead:
        """Find each row's winner, its share, and whether it leads alone."""
        if not self.counts_heads:
            return self.lead_from(self.evidence.total(outputs), outputs, self.n_members)
        if self.n_classes <= self.n_members:
            candidates = self._every_class(outputs)
            counts = count_agreeing(outputs, candidates)
        else:  # only a class that someone voted for can win
            candidates = outputs
            counts = count_agreeing(outputs, candidates) * (outputs < self.n_classes)
        return self._lead_among(candidates, counts, outputs, self.n_members)

    def lead_from(self, totals: Floats, votes: Codes, n_asked: int) -> Lead:
        """Find the lead in given totals, as if all members after ``n_asked`` voted."""
        return self._lead_among(self._every_class(votes), totals, votes, n_asked)

    def most_support(
        self, lowest: Floats, highest: Floats, votes: Codes, n_asked: int
    ) -> Floats:
        """Give the share that each class gets if all the others vote for it."""
        return highest / self._whole(votes, n_asked)

    def _every_class(self, votes: Codes) -> Codes:
        return np.arange(self.n_classes, dtype=votes.dtype)[:, None]

    def _whole(self, votes: Codes, n_asked: int) -> Floats:
        """Give the weight that shares are taken of."""
        if self.share_of == "all":
            return self.weights.sum(keepdims=True)
        cast = self.weights @ (votes < self.n_classes) + self.weights[n_asked:].sum()
        return np.where(cast > 0, cast, 1)

    def _lead_among(
        self, candidates: Codes, totals: Array, votes: Codes, n_asked: int
    ) -> Lead:
        is_leader, top = tied_for_top(totals)
        winner, is_alone = first_leader(is_leader, self.n_classes, candidates)
        if self.tie_break != "first" and not is_alone.all():
            (tied,) = np.nonzero(~is_alone & (top > 0))
            leaders = np.where(
                is_leader[:, tied],
                np.broadcast_to(candidates, totals.shape)[:, tied],
                self.n_classes,
            )
            winner[tied] = self._break_ties(leaders, votes[:, tied], winner[tied])
        lead = Lead(winner, is_alone, top / self._whole(votes, n_asked))
        return self._unless_silent(lead, top == 0)

    def _break_ties(self, leaders: Codes, votes: Codes, first: Codes) -> Codes:
        """Choose among (candidates, rows) leaders, padded with "no class"."""
        if self.tie_break == "prior":
            commonness = np.append(self.frequencies, 0.0)[leaders] + 1
            is_commonest, _ = tied_for_top(commonness * (leaders < self.n_classes))
            return first_leader(is_commonest, self.n_classes, leaders)[0]
        for member_votes in votes[self.weights > 0][::-1]:  # the earliest writes last
            is_backed: Mask = (leaders == member_votes).any(axis=0)
            first = np.where(
                is_backed & (member_votes < self.n_classes), member_votes, first
            )
        return first
