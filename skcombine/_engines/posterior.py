"""A posterior from log scores, such as the summed evidence of naive Bayes."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from skcombine._engines.engine import Bounds, Engine, Omissions, odds_between
from skcombine._engines.evidence import Evidence, EvidenceEngine, EvidenceWithGaps
from skcombine._engines.graph import GraphSupport, Operators
from skcombine._lead import TIE_SLACK, Lead, decide, first_leader
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Codes, Floats, Mask

_ROUGH_ERROR = 1e-3  # far more than single precision can be off by


class SoftmaxEngine(Engine):
    """Decides from log scores, whose softmax is the support."""

    is_log = True

    @abstractmethod
    def log_scores(self, block: OutputTable) -> Floats:
        """Give the (classes, rows) log posterior, shifted so that its top is 0."""

    def block_support(self, block: OutputTable) -> Floats:
        """Give the posterior."""
        odds = np.exp(self.log_scores(block))
        odds *= self._is_informed(block) / odds.sum(axis=0)
        return odds

    def block_lead(self, block: OutputTable) -> Lead:
        """Find each row's winner, its posterior, and whether it leads alone."""
        scores = self.log_scores(block)
        return self._lead_of(scores, _top_posterior(scores), block)

    def block_decision(self, block: OutputTable, floors: Floats | None) -> Codes:
        """Give each row's answer, with no more exponentials than it takes."""
        scores = self.log_scores(block)
        if floors is None:
            return self._lead_of(scores, np.zeros(scores.shape[1]), block).winner
        # Single precision is several times faster, and settles all but the close calls.
        rough = _top_posterior(scores.astype(np.float32))
        lead = self._lead_of(scores, rough, block)
        (close,) = np.nonzero(np.abs(rough - floors.take(lead.winner)) < _ROUGH_ERROR)
        lead.support[close] = _top_posterior(scores[:, close])
        return decide(lead, floors)

    def _is_informed(self, block: OutputTable) -> Mask:
        return np.ones(len(block), bool) if self.reads_silence else block.has_vote()

    def _lead_of(self, scores: Floats, support: Floats, block: OutputTable) -> Lead:
        winner, is_alone = first_leader(scores >= -TIE_SLACK, self.n_classes)
        lead = Lead(winner, is_alone, support)
        return self._unless_silent(lead, ~self._is_informed(block))


class PosteriorEngine(EvidenceEngine, SoftmaxEngine):
    """Takes the softmax of the log evidence plus a bias. Minus infinity is a veto."""

    def __init__(
        self, evidence: Evidence, bias: Floats, table: OutputTable, reads_silence: bool
    ) -> None:
        super().__init__(evidence, table)
        self.bias = bias[:, None]
        self.reads_silence = reads_silence

    def log_scores(self, block: OutputTable) -> Floats:
        scores = self.evidence.total(block)
        scores += self.bias
        top = scores.max(axis=0)
        if top.min() == -np.inf:
            all_vetoed = np.flatnonzero(np.isneginf(top))
            scores[:, all_vetoed] = self._least_vetoed(block.block(all_vetoed))
            top = scores.max(axis=0)
        scores -= top
        return scores

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        least, most = (
            totals + self.bias + extreme[is_waiting].sum(axis=0)[:, None]
            for extreme in self._extremes
        )
        return odds_between(least, most)

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        totals = self.evidence.export(graph, by_member, has_say, self.bias[:, 0])
        posterior = graph.op("Softmax", graph.op("Add", totals, self.bias[:, 0]))
        if self.reads_silence:
            return GraphSupport(posterior)
        is_missing = graph.one_hot(by_member, np.array([self.n_classes]))
        is_silent = graph.op("ReduceMin", is_missing, [0], keepdims=0)
        return GraphSupport(graph.op("Mul", posterior, graph.op("Sub", 1.0, is_silent)))

    @cached_property
    def _extremes(self) -> tuple[Floats, Floats]:
        return self.evidence.extremes()

    def without_each(self, block: OutputTable) -> Omissions:
        """Take each member's evidence off the total, counting the vetoes apart."""
        rows, members, votes = block.triples()
        if self.reads_silence:  # a silence is evidence to take off too
            members, rows = np.indices(block.by_member.shape).reshape(2, -1)
            votes = block.by_member.ravel()

        def of_others(own: Array) -> Floats:
            return (
                np.array([np.bincount(rows, part)[rows] for part in own], float) - own
            )

        added = self.evidence.of_member(members, votes)
        vetoes = np.where(np.isneginf(self.bias), np.inf, of_others(np.isneginf(added)))
        scores = self.bias + of_others(np.nan_to_num(added, neginf=0))
        if isinstance(self.evidence, EvidenceWithGaps) and not self.reads_silence:
            gaps = self.evidence.of_gaps(block)[:, rows]
            scores += gaps + self.evidence.gaps[members].T
        scores[vetoes > vetoes.min(axis=0)] = -np.inf
        support = np.exp(scores - scores.max(axis=0))
        is_informed = self.reads_silence | (np.bincount(rows)[rows] > 1)
        support *= is_informed / support.sum(axis=0)
        return Omissions(rows, members, support, self.lead_in(support, block))

    def _least_vetoed(self, block: OutputTable) -> Floats:
        """Let the classes with the fewest vetoes compete on their other evidence."""
        scores = np.repeat(self.bias, len(block), axis=1)
        if isinstance(self.evidence, EvidenceWithGaps):
            scores += self.evidence.of_gaps(block)
        vetoes = np.where(np.isneginf(scores), np.inf, 0)
        for member, (rows, votes) in enumerate(block.member_votes()):
            added = self.evidence.of_member(member, votes)
            vetoes[:, rows] += np.isneginf(added)
            scores[:, rows] += np.nan_to_num(added, neginf=0)
        return np.where(vetoes == vetoes.min(axis=0), scores, -np.inf)


def _top_posterior(scores: Array) -> Floats:
    """Give the posterior of the class that scores 0; zero if every class is vetoed."""
    total_odds = np.exp(scores).sum(axis=0).astype(np.float64, copy=False)
    return (total_odds > 0) / np.maximum(total_odds, 1)
