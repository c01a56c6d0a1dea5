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
    EvidenceWithGaps,
    TableEvidence,
    WeightEvidence,
    on_grid,
)
from skcombine._engines.posterior import PosteriorEngine
from skcombine._messages import show, warn
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import ADDS_UP, ANOTHER_RULE, Abilities, BlockwiseRule

#: How many imagined votes at chance level steady an accuracy, unless the user says.
DEFAULT_SMOOTHING = 2.0

_IMAGINED_VOTES = 10  # what a member with no record borrows from the average one
_LEAST_SKILL = 0.1  # of the average member, from 0 at chance to 1 if never wrong
_FEW_VOTES = 5
# In partial_fit, how firmly each row seen so far holds the calibration in place. These
# are low guesses at one row's curvature, so that a poor start is soon forgotten.
_TEMPERATURE_INERTIA, _DISCOUNT_INERTIA = 0.1, 0.02

_DISCOUNT = (
    "Members that share their errors can outvote a better one. Use rules.Auto or "
    "calibration='discount', which allow for that, or use the better one alone."
)
_ABILITIES = ADDS_UP._replace(learns=True, learns_in_batches=True, counts_any_vote=True)


class PosteriorRule(BlockwiseRule):
    """Counts each member's validation votes, and turns the counts into log evidence."""

    #: The fitted arrays that have one entry for each member.
    _member_arrays: ClassVar[tuple[str, ...]]
    _alpha_hint: ClassVar[str] = ""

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
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        self._class_counts_ = table.class_counts(truth, weight)
        vars(self).update(self._count(table, truth, weight))
        self._warn_of_record(table, truth, weight)
        self._n_calibrated_, self._temperature_, self._gaps_ = 0.0, 1.0, None
        self._correction_ = np.zeros(table.n_classes)
        self._weigh(table, truth, weight)
        return self

    def _declared(self) -> Abilities:
        advice = ANOTHER_RULE if is_word(self.calibration, "discount") else _DISCOUNT
        # Other priors give up accuracy on the validation rows by design.
        seeks_accuracy = self.priors is None or is_word(self.priors, "empirical")
        return _ABILITIES._replace(
            reads_silence=self._reads_silence,
            trusts_new_members=is_word(self.shrink_to, "average"),
            advice_if_behind=advice * seeks_accuracy,
            alpha_hint=self._alpha_hint,
        )

    @property
    def _reads_silence(self) -> bool:
        return False

    def _updated(self, outputs: Outputs, y: Any, sample_weight: Any) -> Self:
        """Copy the rule, with one more batch counted. New members come last."""
        if not hasattr(self, "_evidence_"):
            first = copy.copy(self).fit(outputs, y, sample_weight)
            if not outputs.validated.any():  # a plain vote, until there are counts
                vars(first).update(_evidence_=np.ones(len(outputs.member_names)))
            return first
        if not hasattr(self, "_n_calibrated_"):
            raise ValueError(
                "This combiner was fitted by skcombine 0.1, which did not keep all "
                "that partial_fit needs. Call refit_rule or fit once first."
            )
        updated = copy.copy(self)
        updated._add_batch(*self._check_fit(outputs, y, sample_weight))  # noqa: SLF001
        return updated

    def _add_batch(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        counts, n_members = self._count(table, truth, weight), len(self.discounts_)
        for name, added in counts.items():
            added[:n_members] += getattr(self, name)
        # A new member is taken to have been silent until now, as one fit would see it.
        before, asked = self._class_counts_, counts["_asked_"]
        asked[n_members:] += before if asked.ndim == 2 else before.sum()
        vars(self).update(counts)
        self._class_counts_ = before + table.class_counts(truth, weight)
        self._weigh(table, truth, weight)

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
        self, table: OutputTable, truth: Indices, weight: Floats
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
        self, table: OutputTable, truth: Indices, weight: Floats
    ) -> TableCalibration | WeightCalibration:
        """Lay out the evidence of the validation votes."""

    @abstractmethod
    def _learn_gaps(
        self, table: OutputTable, weight: Floats, before: Floats | None
    ) -> Floats | None:
        """Give what each member's missing vote adds to each class, if anything."""

    def _weigh(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Turn the counts into evidence, and calibrate it on these outputs."""
        counts = np.where(self._class_counts_ > 0, self._class_counts_, 1)
        empirical = counts / counts.sum()
        self.class_prior_ = self._prior(empirical, table.classes)
        with np.errstate(divide="ignore"):
            bias = np.log(self.class_prior_)
        evidence = self._evidence_of_counts()

        discounts = np.ones(len(evidence))
        if self.calibration is not None:
            calibration = self._calibration(table, truth, weight)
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
        self._gaps_ = self._learn_gaps(table, weight, before)
        self._n_calibrated_ += float(weight @ table.shared_rows())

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

    def _warn_of_record(
        self, table: OutputTable, truth: Indices, weight: Floats
    ) -> None:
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

    def _engine(self, table: OutputTable) -> PosteriorEngine:
        learned, gaps = self._evidence_, self._gaps_
        if n_new := len(table.member_names) - len(learned):
            new = np.broadcast_to(self._newcomer_, (n_new, *learned.shape[1:]))
            learned = np.concatenate([learned, new])
            gaps = None if gaps is None else padded(gaps, len(learned))
        evidence: Evidence = (
            WeightEvidence(learned, table.n_classes)
            if learned.ndim == 1
            else TableEvidence(learned, len(table))
        )
        if gaps is not None:
            evidence = EvidenceWithGaps(evidence, gaps)
        return PosteriorEngine(evidence, self._bias_, table, self._reads_silence)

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


def padded(gaps: Floats, n_members: int) -> Floats:
    """Add rows of zeros for members that are new."""
    return np.pad(gaps, [(0, n_members - len(gaps)), (0, 0)])
