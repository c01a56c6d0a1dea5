"""What the weighted vote and naive Bayes share: priors and calibration."""

from abc import abstractmethod
from typing import Any

import numpy as np

from skcombine._arguments import check_option, check_weights, is_word
from skcombine._combiners.label_level import LabelCombiner
from skcombine._members.validation import Record, Validation
from skcombine._messages import show
from skcombine._rules.calibration import VoteCalibration
from skcombine._rules.evidence import Evidence, on_grid
from skcombine._rules.posterior import PosteriorRule
from skcombine._types import Codes, Floats


class LearnedCombiner(LabelCombiner):
    """A combiner whose support is a posterior, learned from validation votes."""

    priors: Any
    calibration: str | None

    class_prior_: Floats
    discounts_: Floats
    # Predictions come from these two alone, so a later change to how they are
    # learned cannot change the answers of a stored ensemble.
    _evidence_: Floats
    _bias_: Floats

    @abstractmethod
    def _learn_evidence(self, records: list[Record]) -> Floats:
        """Make the members' uncalibrated log evidence, one entry a member."""

    @abstractmethod
    def _engine(self, evidence: Floats, n_rows: int) -> Evidence:
        """Wrap that evidence for adding up."""

    @abstractmethod
    def _validation_evidence(
        self, member: int, votes: Codes, truth: Codes, weight: Floats
    ) -> Any:
        """Give the sparse (classes, rows) evidence of one member's counted votes."""

    @property
    @abstractmethod
    def _cells_a_vote(self) -> int:
        """How many classes one vote gives evidence on."""

    @property
    def _learns(self) -> bool:
        return True

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_option("calibration", self.calibration, ["temperature", "discount", None])
        self._prior(np.ones(len(self.classes_)))

    def _rule(self, n_rows: int) -> PosteriorRule:
        engine = self._engine(self._evidence_, n_rows)
        return PosteriorRule(engine, self._bias_, self._frequencies_)

    def _learn(self, validation: Validation) -> None:
        counts = np.where(validation.class_counts > 0, validation.class_counts, 1)
        empirical = counts / counts.sum()
        self.class_prior_ = self._prior(empirical)
        with np.errstate(divide="ignore"):
            bias = np.log(self.class_prior_)
        evidence = self._learn_evidence(validation.records)

        discounts = np.ones(len(evidence))
        if self.calibration == "temperature":
            temperature = self._calibration(validation.shared).temperature(bias)
            discounts, bias = temperature * discounts, temperature * bias
        elif self.calibration == "discount":
            seen = np.log(empirical)
            discounts, learned = self._calibration(validation.shared).discounts(seen)
            bias += learned - seen  # the prior takes the place of the frequencies seen

        # A veto stays a veto under any factor, zero included.
        by_member = evidence.T
        np.multiply(by_member, discounts, out=by_member, where=np.isfinite(by_member))
        self.discounts_, self._evidence_ = discounts, on_grid(evidence)
        self._bias_ = bias - bias.max()

    def _calibration(self, record: Record) -> VoteCalibration:
        return VoteCalibration(
            self._validation_evidence, len(self.classes_), self._cells_a_vote, *record
        )

    def _prior(self, empirical: Floats) -> Floats:
        n_classes = len(self.classes_)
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
        labels = self.classes_.tolist()
        prior = check_weights("priors", self.priors, n_classes, "class", labels)
        if abs(prior.sum() - 1) > 0.011:  # thirds may be typed as 0.33
            raise ValueError(
                f"priors must sum to 1; got {show(prior)}, which sums to "
                f"{prior.sum():g}. Divide them by their sum."
            )
        return prior / prior.sum()
