"""What a rule offers to the combiners."""

from abc import ABC, abstractmethod

import numpy as np

from skcombine._rules.decision import Lead, decide, lead_in
from skcombine._rules.evidence import Evidence
from skcombine._types import Array, Codes, Floats, Mask


class Rule(ABC):
    """Turns a block of the members' outputs into support for each class.

    ``frequencies`` are the classes' shares in training, which decide a row that has
    no support at all. ``block_rows`` is the size of block that runs fastest.
    """

    def __init__(self, n_members: int, frequencies: Floats, block_rows: int) -> None:
        self.n_members = n_members
        self.n_classes = len(frequencies)
        self.frequencies = frequencies
        self.block_rows = block_rows

    @abstractmethod
    def support(self, outputs: Array) -> Floats:
        """Give the (classes, rows) support, all zero on a row with no vote."""

    def lead(self, outputs: Array) -> Lead:
        """Find each row's winner, its support, and whether it leads alone."""
        lead = lead_in(self.support(outputs))
        return self._unless_silent(lead, lead.support == 0)

    def decide(self, outputs: Array, floors: Floats | None) -> Codes:
        """Give each row's answer: a class, or "no class" to abstain."""
        return decide(self.lead(outputs), floors)

    def _unless_silent(self, lead: Lead, is_silent: Mask) -> Lead:
        if is_silent.any():
            lead.winner[is_silent] = lead_in(self.frequencies[:, None]).winner[0]
            lead.is_alone[is_silent] = False
            lead.support[is_silent] = 0
        return lead


class VoteRule(Rule):
    """A rule that adds up evidence from labels, and so can tell early how rows end."""

    def __init__(self, evidence: Evidence, frequencies: Floats) -> None:
        super().__init__(evidence.n_members, frequencies, evidence.block_rows)
        self.evidence = evidence

    @abstractmethod
    def lead_from(self, totals: Floats, votes: Codes, n_asked: int) -> Lead:
        """Find the lead in given totals, as if all members after ``n_asked`` voted."""

    @abstractmethod
    def most_support(
        self, lowest: Floats, highest: Floats, votes: Codes, n_asked: int
    ) -> Floats:
        """Bound each class's final support, given bounds on the final totals."""

    def _is_silent(self, votes: Codes) -> Mask:
        return np.minimum.reduce(votes, axis=0) == self.n_classes
