"""What the weighted vote and naive Bayes share: support is a calibrated posterior."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_option, check_weights, is_word
from skcombine._engines.calibration import (
    TableCalibration,
    WeightCalibration,
    best_factors,
    best_temperature,
)
from skcombine._engines.evidence import (
    Evidence,
    EvidenceEngine,
    EvidenceWithGaps,
    TableEvidence,
    WeightEvidence,
    on_grid,
)
from skcombine._lead import TIE_SLACK, Lead, decide, first_leader
from skcombine._messages import show, warn
from skcombine._outputs.outputs import Outputs, Panel
from skcombine._types import Array, Codes, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import BlockwiseRule, Omissions

_ROUGH_ERROR = 1e-3  # far more than single precision can be off by


#: How many imagined votes at chance level steady an accuracy, unless the user says.
DEFAULT_SMOOTHING = 2.0

_IMAGINED_VOTES = 10  # what a member with no record borrows from the average one
_LEAST_SKILL = 0.1  # of the average member, from 0 at chance to 1 if never wrong
_FEW_VOTES = 5
# In partial_fit, how firmly each row seen so far holds the calibration in place. These
# are low guesses at one row's curvature, so that a poor start is soon forgotten.
_TEMPERATURE_INERTIA, _DISCOUNT_INERTIA = 0.1, 0.02


class PosteriorRule(BlockwiseRule):
    """Counts each member's validation votes, and turns the counts into log evidence."""

    _counts_any_vote = True
    #: The fitted arrays that have one entry for each member.
    _member_arrays: ClassVar[tuple[str, ...]]

    priors: Any
    calibration: str | None
    shrink_to: str

    class_prior_: Floats
    discounts_: Floats
    _asked_: Floats
    # Predictions come from these alone, so a later change to how they are learned
    # cannot change the answers of a stored ensemble.
    _evidence_: Floats
    _bias_: Floats
    _gaps_: Floats | None = None  # what each member's missing vote adds to each class
    _newcomer_: Floats | float = 0.0  # the evidence of a member that fit has not seen

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Count each member's validation votes, calibrate, and return self."""
        truth, weight = self._check_fit(outputs, y, sample_weight)
        self._class_counts_ = outputs._class_counts(truth, weight)
        vars(self).update(self._count(outputs, truth, weight))
        self._warn_of_record(outputs, truth, weight)
        self._n_calibrated_, self._temperature_, self._gaps_ = 0.0, 1.0, None
        self._correction_ = np.zeros(outputs.n_classes)
        self._weigh(outputs, truth, weight)
        return self

    def _updated(self, outputs: Outputs, truth: Indices, weight: Floats) -> Self:
        """Copy the fitted rule, with one more batch counted. New members come last."""
        if not hasattr(self, "_n_calibrated_"):
            raise ValueError(
                "This combiner was fitted by skcombine 0.1, which did not keep all "
                "that partial_fit needs. Call refit_rule or fit once first."
            )
        updated, n_members = copy.copy(self), len(self.discounts_)
        counts = self._count(outputs, truth, weight)
        for name, added in counts.items():
            added[:n_members] += getattr(self, name)
        # A new member is taken to have been silent until now, as one fit would see it.
        before = self._class_counts_
        counts["_asked_"][n_members:] += (
            before if counts["_asked_"].ndim == 2 else before.sum()
        )
        vars(updated).update(counts)
        updated._class_counts_ = before + outputs._class_counts(truth, weight)
        updated._weigh(outputs, truth, weight)
        return updated

    def _pruned(self, is_kept: Mask) -> Self:
        pruned = copy.copy(self)
        for name in (
            "_evidence_",
            "_gaps_",
            "_asked_",
            "discounts_",
            *self._member_arrays,
        ):
            if (array := getattr(self, name, None)) is not None:
                setattr(pruned, name, array[is_kept])
        return pruned

    @abstractmethod
    def _count(
        self, outputs: Outputs, truth: Indices, weight: Floats
    ) -> dict[str, Floats]:
        """Count each member's votes and ``_asked_`` rows, as fitted attributes."""

    @abstractmethod
    def _record(self) -> tuple[Floats, Floats, Floats]:
        """Give each member's right votes, its cast votes, and the rows it was asked."""

    @abstractmethod
    def _evidence_of_counts(self) -> Floats:
        """Give each member's uncalibrated weight or table, and last a new member's."""

    @abstractmethod
    def _calibration(
        self, outputs: Outputs, truth: Indices, weight: Floats
    ) -> TableCalibration | WeightCalibration:
        """Lay out the evidence of the validation votes."""

    @abstractmethod
    def _learn_gaps(
        self, outputs: Outputs, weight: Floats, before: Floats | None
    ) -> Floats | None:
        """Give what each member's missing vote adds to each class, if anything."""

    def _weigh(self, outputs: Outputs, truth: Indices, weight: Floats) -> None:
        """Turn the counts into evidence, and calibrate it on these outputs."""
        counts = np.where(self._class_counts_ > 0, self._class_counts_, 1)
        empirical = counts / counts.sum()
        self.class_prior_ = self._prior(empirical, outputs.classes)
        with np.errstate(divide="ignore"):
            bias = np.log(self.class_prior_)
        evidence = self._evidence_of_counts()

        discounts = np.ones(len(evidence))
        if self.calibration is not None:
            calibration = self._calibration(outputs, truth, weight)
        if self.calibration == "temperature":
            discounts *= self._fit_temperature(
                calibration.slope(bias), len(evidence) - 1
            )
            bias *= self._temperature_
        elif self.calibration == "discount":
            # The factors are drawn toward the temperature. With many members and few
            # votes from each, that is a better guess than sharing one member's say.
            seen = np.log(empirical)  # the prior takes their place after the fit
            discounts *= self._fit_temperature(
                calibration.slope(seen), len(evidence) - 1
            )
            if self._n_calibrated_:
                discounts[: len(self.discounts_)] = self.discounts_
            discounts[:-1], step = best_factors(
                calibration.log_loss(seen + self._correction_),
                discounts[:-1],
                len(bias),
                penalty=1,
                inertia=_DISCOUNT_INERTIA * self._n_calibrated_,
            )
            self._correction_ = self._correction_ + step
            bias += self._correction_

        # A veto stays a veto under any factor, zero included.
        by_member = evidence.T
        np.multiply(by_member, discounts, out=by_member, where=np.isfinite(by_member))
        self.discounts_, self._newcomer_ = discounts[:-1], evidence[-1]
        self._evidence_, self._bias_ = on_grid(evidence[:-1]), bias - bias.max()
        before, self._gaps_ = self._gaps_, None
        self._gaps_ = self._learn_gaps(outputs, weight, before)
        self._n_calibrated_ += float(weight @ outputs._shared_rows())

    def _fit_temperature(
        self, slope: Callable[[float], float], n_members: int
    ) -> float:
        inertia, before = _TEMPERATURE_INERTIA * self._n_calibrated_, self._temperature_
        self._temperature_ = best_temperature(
            lambda t: slope(t) + 2 * inertia * (t - before), n_members
        )
        return self._temperature_

    def _imagined_votes(self) -> tuple[Floats, float]:
        """Give the votes that each member and a new one borrow, and their accuracy."""
        right, cast, asked = self._record()
        if self.shrink_to == "chance" or not cast.any():
            return np.zeros(len(cast) + 1), 0.5
        seen = np.divide(cast, asked, out=np.zeros_like(cast), where=asked > 0)
        unseen = np.append(1 - seen, 1).round(12)
        # A few labels can put the average below chance, and turn every vote around.
        chance = 1 / len(self.class_prior_)
        accuracy = max(right.sum() / cast.sum(), chance + _LEAST_SKILL * (1 - chance))
        return _IMAGINED_VOTES * unseen, float(accuracy)

    def _warn_of_record(self, outputs: Outputs, truth: Indices, weight: Floats) -> None:
        _, cast, asked = self._record()
        n_unproven = np.sum((cast < _FEW_VOTES) & (cast < asked / 2))
        if self.shrink_to == "chance" and n_unproven >= max(3, len(cast) / 5):
            warn(
                f"{n_unproven:,} of the {len(cast):,} members have under {_FEW_VOTES} "
                "votes on the labelled rows, so they get little or no weight, and the "
                "plain vote may do better. With shrink_to='average', they count as the "
                "average member.",
                QualityWarning,
            )

    def _check_arguments(self, panel: Panel) -> None:
        check_option("calibration", self.calibration, ["temperature", "discount", None])
        check_option("shrink_to", self.shrink_to, ["chance", "average"])
        self._prior(panel.frequencies, panel.classes)

    def _block_engine(self, outputs: Outputs) -> "PosteriorEngine":
        learned, gaps = self._evidence_, self._gaps_
        if n_new := len(outputs.member_names) - len(learned):
            new = np.broadcast_to(self._newcomer_, (n_new, *learned.shape[1:]))
            learned = np.concatenate([learned, new])
            gaps = None if gaps is None else padded(gaps, len(learned))
        evidence: Evidence = (
            WeightEvidence(learned, outputs.n_classes)
            if learned.ndim == 1
            else TableEvidence(learned, len(outputs))
        )
        if gaps is not None:
            evidence = EvidenceWithGaps(evidence, gaps)
        return PosteriorEngine(evidence, self._bias_, outputs, self._reads_silence)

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

    def __init__(
        self, evidence: Evidence, bias: Floats, outputs: Outputs, reads_silence: bool
    ) -> None:
        super().__init__(evidence, outputs)
        self.bias = bias[:, None]
        self.reads_silence = reads_silence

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
        odds *= self._is_informed(block) / odds.sum(axis=0)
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

    def without_each(self, block: Outputs) -> Omissions:
        """Take each member's evidence off the total, counting the vetoes apart."""
        rows, members, votes = block._triples()
        if self.reads_silence:  # a silence is evidence to take off too
            members, rows = np.indices(block._by_member.shape).reshape(2, -1)
            votes = block._by_member.ravel()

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

    def _is_informed(self, block: Outputs) -> Mask:
        return np.ones(len(block), bool) if self.reads_silence else block._has_vote()

    def _lead_of(self, scores: Floats, support: Floats, block: Outputs) -> Lead:
        winner, is_alone = first_leader(scores >= -TIE_SLACK, self.n_classes)
        lead = Lead(winner, is_alone, support)
        return self._unless_silent(lead, ~self._is_informed(block))

    def _least_vetoed(self, block: Outputs) -> Floats:
        """Let the classes with the fewest vetoes compete on their other evidence."""
        scores = np.repeat(self.bias, len(block), axis=1)
        if isinstance(self.evidence, EvidenceWithGaps):
            scores += self.evidence.of_gaps(block)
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


def padded(gaps: Floats, n_members: int) -> Floats:
    """Add rows of zeros for members that are new."""
    return np.pad(gaps, [(0, n_members - len(gaps)), (0, 0)])
