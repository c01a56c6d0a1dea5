"""What the weighted vote and naive Bayes share: support is a calibrated posterior."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_option, check_weights, is_word
from skcombine._decision import TIE_SLACK, Lead, decide, first_leader
from skcombine._messages import show
from skcombine._outputs.outputs import Outputs, Panel
from skcombine._types import Array, Codes, Floats, Indices
from skcombine.rules._base import BlockwiseRule
from skcombine.rules._calibration import (
    TableCalibration,
    WeightCalibration,
    best_factors,
    best_temperature,
)
from skcombine.rules._evidence import (
    Evidence,
    EvidenceEngine,
    EvidenceWithGaps,
    TableEvidence,
    WeightEvidence,
    on_grid,
)

_ROUGH_ERROR = 1e-3  # far more than single precision can be off by


#: How many imagined votes at chance level steady an accuracy, unless the user says.
DEFAULT_SMOOTHING = 2.0


class PosteriorRule(BlockwiseRule):
    """Counts each member's validation votes, and turns the counts into log evidence."""

    priors: Any
    calibration: str | None

    class_prior_: Floats
    discounts_: Floats
    # Predictions come from these alone, so a later change to how they are learned
    # cannot change the answers of a stored ensemble.
    _evidence_: Floats
    _bias_: Floats
    _gaps_: Floats | None = None  # what each member's missing vote adds to each class

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Count each member's validation votes, calibrate, and return self."""
        truth, weight = self._check_fit(outputs, y, sample_weight)
        counts = outputs._class_counts(truth, weight)
        counts = np.where(counts > 0, counts, 1)
        empirical = counts / counts.sum()
        self.class_prior_ = self._prior(empirical, outputs.classes)
        with np.errstate(divide="ignore"):
            bias = np.log(self.class_prior_)
        evidence = self._learn_evidence(outputs, truth, weight)

        discounts = np.ones(len(evidence))
        if self.calibration is not None:
            calibration = self._calibration(outputs, truth, weight)
        if self.calibration == "temperature":
            temperature = best_temperature(calibration.slope(bias), len(evidence))
            discounts, bias = temperature * discounts, temperature * bias
        elif self.calibration == "discount":
            # The factors are drawn toward the temperature. With many members and few
            # votes from each, that is a better guess than sharing one member's say.
            seen = np.log(empirical)  # the prior takes their place after the fit
            discounts *= best_temperature(calibration.slope(seen), len(evidence))
            discounts, correction = best_factors(
                calibration.log_loss(seen), discounts, len(bias), penalty=1
            )
            bias += correction

        # A veto stays a veto under any factor, zero included.
        by_member = evidence.T
        np.multiply(by_member, discounts, out=by_member, where=np.isfinite(by_member))
        self.discounts_, self._evidence_ = discounts, on_grid(evidence)
        self._bias_, self._gaps_ = bias - bias.max(), None
        self._gaps_ = self._learn_gaps(outputs, weight)
        return self

    @abstractmethod
    def _learn_evidence(
        self, outputs: Outputs, truth: Indices, weight: Floats
    ) -> Floats:
        """Give each member's uncalibrated log evidence: a weight, or a table."""

    @abstractmethod
    def _calibration(
        self, outputs: Outputs, truth: Indices, weight: Floats
    ) -> TableCalibration | WeightCalibration:
        """Lay out the evidence of the validation votes."""

    def _learn_gaps(self, outputs: Outputs, weight: Floats) -> Floats | None:
        """Give what each member's missing vote adds to each class, if anything."""
        return None

    def _check_arguments(self, panel: Panel) -> None:
        check_option("calibration", self.calibration, ["temperature", "discount", None])
        self._prior(panel.frequencies, panel.classes)

    def _block_engine(self, outputs: Outputs) -> "PosteriorEngine":
        evidence: Evidence = (
            WeightEvidence(self._evidence_, outputs.n_classes)
            if self._evidence_.ndim == 1
            else TableEvidence(self._evidence_, len(outputs))
        )
        if self._gaps_ is not None:
            evidence = EvidenceWithGaps(evidence, self._gaps_)
        return PosteriorEngine(evidence, self._bias_, outputs)

    def _prior(self, empirical: Floats, classes: Array) -> Floats:
        n_classes = len(classes)
        keeps_learned = self.priors is None and self.calibration == "discount"
        if keeps_learned or is_word(self.priors, "empirical"):
            return empirical
        if self.priors is None or is_word(self.priors, "uniform"):
            return np.full(n_classes, 1 / n_classes)
        if isinstance(self.priors, str):
            raise ValueError(
                "priors must be 'uniform', 'empirical', None or a probability for each "
                f"class; got {show(self.priors)}."
            )
        labels = classes.tolist()
        prior = check_weights("priors", self.priors, n_classes, "class", labels)
        if abs(prior.sum() - 1) > 0.011:  # thirds may be typed as 0.33
            raise ValueError(
                f"priors must sum to 1; got {show(prior)}, which sums to "
                f"{prior.sum():g}. Divide them by their sum."
            )
        return prior / prior.sum()


class PosteriorEngine(EvidenceEngine):
    """Takes the softmax of the log evidence plus a bias. Minus infinity is a veto."""

    def __init__(self, evidence: Evidence, bias: Floats, outputs: Outputs) -> None:
        super().__init__(evidence, outputs)
        self.bias = bias[:, None]

    def log_scores(self, block: Outputs) -> Floats:
        """Give the (classes, rows) log posterior, shifted so that its top is 0."""
        scores = self.evidence.total(block)
        scores += self.bias
        top = scores.max(axis=0)
        if top.min() == -np.inf:
            all_vetoed = np.flatnonzero(np.isneginf(top))
            scores[:, all_vetoed] = self._least_vetoed(block._block(all_vetoed))
            top = scores.max(axis=0)
        scores -= top
        return scores

    def block_support(self, block: Outputs) -> Floats:
        """Give the posterior."""
        odds = np.exp(self.log_scores(block))
        odds *= block._has_vote() / odds.sum(axis=0)
        return odds

    def block_lead(self, block: Outputs) -> Lead:
        """Find each row's winner, its posterior, and whether it leads alone."""
        scores = self.log_scores(block)
        return self._lead_of(scores, _top_posterior(scores), block)

    def block_decision(self, block: Outputs, floors: Floats | None) -> Codes:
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

    def lead_from(self, totals: Floats, block: Outputs, n_asked: int) -> Lead:
        """Find the lead in given totals, as if all members after ``n_asked`` voted."""
        scores = totals + self.bias
        scores -= _finite_top(scores)
        return self._lead_of(scores, _top_posterior(scores), block)

    def most_support(
        self, lowest: Floats, highest: Floats, block: Outputs, n_asked: int
    ) -> Floats:
        """Give each class's posterior at its best, with its rivals at their worst."""
        top = _finite_top(highest + self.bias)
        best, worst = (np.exp(totals + self.bias - top) for totals in (highest, lowest))
        # Shaving the sum keeps the subtraction's rounding on the safe side.
        rivals = worst.sum(axis=0) * (1 - TIE_SLACK) - worst
        is_bounded = rivals > 0
        return np.divide(best, best + rivals, out=np.ones_like(best), where=is_bounded)

    def _lead_of(self, scores: Floats, support: Floats, block: Outputs) -> Lead:
        winner, is_alone = first_leader(scores >= -TIE_SLACK, self.n_classes)
        lead = Lead(winner, is_alone, support)
        return self._unless_silent(lead, ~block._has_vote())

    def _least_vetoed(self, block: Outputs) -> Floats:
        """Let the classes with the fewest vetoes compete on their other evidence."""
        scores = np.repeat(self.bias, len(block), axis=1)
        vetoes = np.where(np.isneginf(scores), np.inf, 0)
        for member, (rows, votes) in enumerate(block._member_votes()):
            added = self.evidence.of_member(member, votes)
            vetoes[:, rows] += np.isneginf(added)
            scores[:, rows] += np.nan_to_num(added, neginf=0)
        return np.where(vetoes == vetoes.min(axis=0), scores, -np.inf)


def _finite_top(scores: Floats) -> Floats:
    return np.nan_to_num(scores.max(axis=0), neginf=0)


def _top_posterior(scores: Array) -> Floats:
    """Give the posterior of the class that scores 0; zero if every class is vetoed."""
    total_odds = np.exp(scores).sum(axis=0).astype(np.float64, copy=False)
    return (total_odds > 0) / np.maximum(total_odds, 1)
