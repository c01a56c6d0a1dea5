"""The learned rules: a class's support is the softmax of its log evidence."""

import numpy as np

from skcombine._rules.alpha import TIE_SLACK
from skcombine._rules.decision import Lead, decide, first_leader
from skcombine._rules.evidence import Evidence, TableEvidence
from skcombine._rules.rule import VoteRule
from skcombine._types import Array, Codes, Floats

_ROUGH_ERROR = 1e-3  # far more than single precision can be off by


class PosteriorRule(VoteRule):
    """Adds a bias a class to the members' log evidence. Minus infinity is a veto."""

    def __init__(self, evidence: Evidence, bias: Floats, frequencies: Floats) -> None:
        super().__init__(evidence, frequencies)
        self.bias = bias[:, None]

    def log_scores(self, votes: Codes) -> Floats:
        """Give the (classes, rows) log posterior, shifted so that its top is 0."""
        scores = self.evidence.total(votes)
        scores += self.bias
        top = scores.max(axis=0)
        if top.min() == -np.inf:
            all_vetoed = np.isneginf(top)
            scores[:, all_vetoed] = self._least_vetoed(votes[:, all_vetoed])
            top = scores.max(axis=0)
        scores -= top
        return scores

    def support(self, outputs: Codes) -> Floats:
        """Give the posterior."""
        odds = np.exp(self.log_scores(outputs))
        odds *= ~self._is_silent(outputs) / odds.sum(axis=0)
        return odds

    def lead(self, outputs: Codes) -> Lead:
        """Find each row's winner, its posterior, and whether it leads alone."""
        scores = self.log_scores(outputs)
        return self._lead_in(scores, _top_posterior(scores), outputs)

    def decide(self, outputs: Codes, floors: Floats | None) -> Codes:
        """Give each row's answer, with no more exponentials than it takes."""
        scores = self.log_scores(outputs)
        if floors is None:
            return self._lead_in(scores, np.zeros(scores.shape[1]), outputs).winner
        # Single precision is several times faster, and settles all but the close calls.
        rough = _top_posterior(scores.astype(np.float32))
        lead = self._lead_in(scores, rough, outputs)
        (close,) = np.nonzero(np.abs(rough - floors.take(lead.winner)) < _ROUGH_ERROR)
        lead.support[close] = _top_posterior(scores[:, close])
        return decide(lead, floors)

    def lead_from(self, totals: Floats, votes: Codes, n_asked: int) -> Lead:
        """Find the lead in given totals, as if all members after ``n_asked`` voted."""
        scores = totals + self.bias
        scores -= _finite_top(scores)
        return self._lead_in(scores, _top_posterior(scores), votes)

    def most_support(
        self, lowest: Floats, highest: Floats, votes: Codes, n_asked: int
    ) -> Floats:
        """Give each class's posterior at its best, with its rivals at their worst."""
        top = _finite_top(highest + self.bias)
        best, worst = (np.exp(totals + self.bias - top) for totals in (highest, lowest))
        # Shaving the sum keeps the subtraction's rounding on the safe side.
        rivals = worst.sum(axis=0) * (1 - TIE_SLACK) - worst
        is_bounded = rivals > 0
        return np.divide(best, best + rivals, out=np.ones_like(best), where=is_bounded)

    def _lead_in(self, scores: Floats, support: Floats, votes: Codes) -> Lead:
        winner, is_alone = first_leader(scores >= -TIE_SLACK, self.n_classes)
        lead = Lead(winner, is_alone, support)
        return self._unless_silent(lead, self._is_silent(votes))

    def _least_vetoed(self, votes: Codes) -> Floats:
        """Let the classes with the fewest vetoes compete on their other evidence."""
        assert isinstance(self.evidence, TableEvidence)  # only tables hold vetoes
        scores = np.repeat(self.bias, votes.shape[1], axis=1)
        vetoes = np.where(np.isneginf(scores), np.inf, 0)
        for member, member_votes in enumerate(votes):
            added = self.evidence.of_member(member, member_votes)
            vetoes += np.isneginf(added)
            scores += np.nan_to_num(added, neginf=0)
        return np.where(vetoes == vetoes.min(axis=0), scores, -np.inf)


def _finite_top(scores: Floats) -> Floats:
    return np.nan_to_num(scores.max(axis=0), neginf=0)


def _top_posterior(scores: Array) -> Floats:
    """Give the posterior of the class that scores 0; zero if every class is vetoed."""
    total_odds = np.exp(scores).sum(axis=0).astype(np.float64, copy=False)
    return (total_odds > 0) / np.maximum(total_odds, 1)
