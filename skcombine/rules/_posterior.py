"""What the weighted vote and naive Bayes share: support is a calibrated posterior."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from skcombine._checks import check_option, check_weights, is_word, listing, show, warn
from skcombine._data.outputs import OutputTable, Panel
from skcombine._types import Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import ANOTHER_RULE, Abilities, LearningRule
from skcombine.rules._fitter import (
    Design,
    LogLoss,
    best_factors,
    coldest,
    least_between,
    merged,
)
from skcombine.rules._linear import SoftmaxForm, on_grid, padded, vote_term
from skcombine.rules._outputs import Outputs

#: How many imagined votes at chance level steady an accuracy, unless the user says.
DEFAULT_SMOOTHING = 2.0
_IMAGINED_VOTES = 10  # what a member with no record borrows from the average one
_LEAST_SKILL = 0.1  # of the average member, from 0 at chance to 1 if never wrong
_FEW_VOTES = 5
_UNEVEN = 6.6  # a chi-square for each degree of freedom that even classes seldom pass
MEMBER_ARRAYS = "_evidence_", "_gaps_", "_asked_", "discounts_"
_LEAST_LOG = 750  # a posterior this far down is zero in double precision
# In partial_fit, how firmly each row seen so far holds the calibration in place. These
# are low guesses at one row's curvature, so that a poor start is soon forgotten.
_TEMPERATURE_INERTIA, _DISCOUNT_INERTIA = 0.1, 0.02
_DISCOUNT = (
    "Members that share their errors can outvote a better one. Use rules.Auto or "
    "calibration='discount', which allow for that, or use the better one alone."
)

#: The members' evidence on some rows, and the log loss of any such design's "factors"
#: and a "bias".
Calibration: TypeAlias = tuple[Design, Callable[[Design], LogLoss]]


class PosteriorRule(LearningRule):
    """Counts each member's validation votes, and turns the counts into log evidence."""

    _alpha_hint: ClassVar[str] = ""
    _clear_rows: ClassVar[float] = 2  # any more would hide a majority that is wrong

    smoothing: Any
    priors: Any
    calibration: str | None
    shrink_to: str
    class_prior_: Floats
    discounts_: Floats
    _asked_: Floats
    # Predictions come from these alone, so a later change to how they are learned
    # cannot change the answers of a stored ensemble.
    _evidence_: Floats  # each member's weight, or its (votes + 1, classes) table
    _bias_: Floats
    _tilt_: Floats | None  # a further bias, which moves the support but no answer
    _gaps_: Floats | None  # what each member's missing vote adds to each class
    _newcomer_: Floats | float  # the evidence of a member that fit has not seen

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        table, truth, weight = merged(table, truth, weight)
        self._class_counts_ = table.class_counts(truth, weight)
        vars(self).update(self._count(table, truth, weight))
        self._n_calibrated_ = 0.0
        self._temperature_ = 1.0
        self._gaps_ = None
        self._correction_ = np.zeros(table.n_classes)
        self._weigh(table, truth, weight)
        self._warn_of_record()

    def _abilities(self) -> Abilities:
        advice = ANOTHER_RULE if self.calibration == "discount" else _DISCOUNT
        if not (isinstance(self.priors, str | None) and self.priors != "uniform"):
            advice = ""  # other priors give up accuracy by design
        return Abilities(
            needs_few_rows=True,
            counts_any_vote=True,
            trusts_new_members=getattr(self, "_borrows_", False),
            advice_if_behind=advice,
            reads_silence=getattr(self, "silence", None) == "evidence",
            alpha_hint=self._alpha_hint,
            clear_rows=self._clear_rows,
        )

    def _active_members(self, panel: Panel) -> Mask:
        if self._evidence_.ndim == 1:
            return self._evidence_ != 0
        can_veto = not self.smoothing  # which a table does under any discount
        return (self.discounts_ > 0) | can_veto

    def _updater(self) -> Callable[..., Self] | None:
        has_own_fit = type(self).fit is not LearningRule.fit
        if has_own_fit or hasattr(self, "partial_fit"):
            return super()._updater()
        return copy.copy(self)._add_batch  # noqa: SLF001

    def _add_batch(self, outputs: Outputs, y: Any, sample_weight: Any = None) -> Self:
        """Count one more batch, leaving the earlier arrays as they are."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        if not hasattr(self, "_evidence_"):
            self._fit(table, truth, weight)
            if not outputs.validated.any():  # a plain vote, until there are counts
                self._evidence_ = np.ones(len(table.member_names))
            return self
        if self._asked_ is None:
            raise ValueError(
                "This combiner was saved without the counts that partial_fit needs. "
                "Call refit_rule or fit once first."
            )
        table, truth, weight = merged(table, truth, weight)
        counts = self._count(table, truth, weight)
        n_members = len(self.discounts_)
        for name, added in counts.items():
            added[:n_members] += getattr(self, name)
        # A new member is taken to have been silent until now, as one fit would see it.
        before = self._class_counts_
        asked = counts["_asked_"]
        asked[n_members:] += before if asked.ndim == 2 else before.sum()
        vars(self).update(counts)
        self._class_counts_ = before + table.class_counts(truth, weight)
        self._weigh(table, truth, weight)
        return self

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
    ) -> Calibration:
        """Lay out the evidence of the validation votes, on rows that have a weight."""

    @abstractmethod
    def _learn_gaps(
        self, table: OutputTable, weight: Floats, before: Floats | None
    ) -> Floats | None:
        """Give what each member's missing vote adds to each class, if anything."""

    def _weigh(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Turn the counts into evidence, and calibrate it on these outputs."""
        self._borrows_ = self.shrink_to == "average"
        if self.shrink_to == "auto":
            self._borrows_ = table.panel.is_crowd
        counts = np.where(self._class_counts_ > 0, self._class_counts_, 1)
        self.class_prior_ = self._prior(counts / counts.sum(), table.panel)
        with np.errstate(divide="ignore"):
            bias = np.log(self.class_prior_)
        evidence = self._evidence_of_counts()
        discounts = np.ones(len(evidence))
        self._tilt_ = None
        if self.calibration is not None:
            discounts, bias = self._calibrate(table, truth, weight, bias, counts)
        # A veto stays a veto under any factor, zero included.
        by_member = evidence.T
        np.multiply(by_member, discounts, out=by_member, where=np.isfinite(by_member))
        on_grid(evidence[:-1])
        self.discounts_ = discounts[:-1]
        self._bias_ = bias - bias.max()
        self._evidence_ = evidence[:-1]
        self._newcomer_ = evidence[-1]
        before = self._gaps_
        self._gaps_ = None  # they are learned from the support without them
        self._gaps_ = self._learn_gaps(table, weight, before)
        whole_bias = self._bias_ if self._tilt_ is None else self._bias_ + self._tilt_
        make_vetoes_finite(evidence, whole_bias, self._gaps_)
        self._n_calibrated_ += float(weight @ table.shared_rows())

    def _needs_tilt(self, class_counts: Floats) -> bool:
        """Tell whether the support needs a bias of its own to be a true probability."""
        # Priors that the user states are for rows other than these.
        is_stated = not (self.priors is None or is_word(self.priors, "empirical"))
        if is_stated or self.calibration != "temperature":
            return False
        chi_square = len(class_counts) * class_counts.var() / class_counts.mean()
        return bool(chi_square > _UNEVEN * (len(class_counts) - 1))

    def _calibrate(
        self,
        table: OutputTable,
        truth: Indices,
        weight: Floats,
        bias: Floats,
        counts: Floats,
    ) -> tuple[Floats, Floats]:
        """Give each member's factor and last a new member's, and the new log prior."""
        n_members = len(table.member_names)
        is_discount = self.calibration == "discount"
        is_tilted = self._needs_tilt(counts)
        # A bias is fitted on the classes as they came, and the prior then takes their
        # place. A true class of prior 0 costs the same under any factor.
        seen = np.log(counts / counts.sum()) if is_discount or is_tilted else bias
        usable = weight * np.isfinite(seen[truth])
        design, loss_of = self._calibration(table, truth, usable)
        pooled = loss_of(Design.times(design.total(np.ones(n_members))))
        if is_tilted:
            (factor,) = self._fit_with_bias(
                pooled, np.array([self._temperature_]), seen
            )
            self._temperature_ = max(float(factor), coldest(n_members))
            tilt = seen + self._correction_ - self._temperature_ * bias
            self._tilt_ = tilt - tilt.max()
        else:
            self._temperature_ = self._fit_temperature(pooled, seen, n_members)
        factors = np.full(n_members + 1, self._temperature_)
        if not is_discount:
            return factors, self._temperature_ * bias
        # The factors are drawn toward the temperature. With many members and few votes
        # from each, that is a better guess than sharing one member's say.
        if self._n_calibrated_:
            factors[: len(self.discounts_)] = self.discounts_
        factors[:-1] = self._fit_with_bias(loss_of(design), factors[:-1], seen)
        return factors, bias + self._correction_

    def _fit_with_bias(
        self, log_loss: LogLoss, start: Floats, log_prior: Floats
    ) -> Floats:
        """Give factors that are fitted together with a correction to the log prior."""
        inertia = _DISCOUNT_INERTIA * self._n_calibrated_
        bias = log_prior + self._correction_
        factors, bias = best_factors(log_loss, start, bias, 1, inertia)
        self._correction_ = bias - log_prior
        return factors

    def _fit_temperature(
        self, log_loss: LogLoss, bias: Floats, n_members: int
    ) -> float:
        """Fit one factor on all the evidence and the bias, near the last batch's."""
        inertia = _TEMPERATURE_INERTIA * self._n_calibrated_

        def slope(factor: float) -> float:
            _, slopes = log_loss({"factors": np.array([factor]), "bias": factor * bias})
            of_bias = slopes["bias"] @ np.nan_to_num(bias, neginf=0)
            drift = factor - self._temperature_
            return slopes["factors"][0] + of_bias + 2 * inertia * drift

        return least_between(slope, coldest(n_members), 1.0)

    def _imagined_votes(self) -> tuple[Floats, float]:
        """Give the votes that each member and a new one borrow, and their accuracy."""
        right, cast, asked = self._record()
        if not (self._borrows_ and cast.any()):
            return np.zeros(len(cast) + 1), 0.5
        seen = np.divide(cast, asked, out=np.zeros_like(cast), where=asked > 0)
        unseen = np.append(1 - seen, 1).round(12)
        # A few labels can put the average below chance, and turn every vote around.
        chance = 1 / len(self.class_prior_)
        accuracy = max(right.sum() / cast.sum(), chance + _LEAST_SKILL * (1 - chance))
        return _IMAGINED_VOTES * unseen, float(accuracy)

    def _warn_of_record(self) -> None:
        _, cast, asked = self._record()
        n_unproven = np.sum((cast < _FEW_VOTES) & (cast < asked / 2))
        if not self._borrows_ and n_unproven >= max(3, len(cast) / 5):
            warn(
                f"{n_unproven:,} of the {len(cast):,} members have under {_FEW_VOTES} "
                "votes on the labelled rows, so they get little or no weight, and the "
                "plain vote may do better. The weighted vote and naive Bayes count "
                "them as the average member if you give them shrink_to='average'.",
                QualityWarning,
            )

    def _check_arguments(self, panel: Panel) -> None:
        check_option("calibration", self.calibration, ["temperature", "discount", None])
        check_option("shrink_to", self.shrink_to, ["auto", "chance", "average"])
        self._prior(panel.frequencies, panel)

    def _engine(self, table: OutputTable) -> SoftmaxForm:
        evidence = self._evidence_
        gaps = self._gaps_
        if n_new := len(table.member_names) - len(evidence):
            new = np.broadcast_to(self._newcomer_, (n_new, *evidence.shape[1:]))
            evidence = np.concatenate([evidence, new])
            gaps = None if gaps is None else padded(gaps, len(evidence))
        term = vote_term(evidence, table)
        reads_silence = self._abilities().reads_silence
        form = SoftmaxForm([term], self._bias_, table, reads_silence=reads_silence)
        form.gaps = gaps
        form.tilt = None if self._tilt_ is None else self._tilt_[:, None]
        return form

    def _prior(self, empirical: Floats, panel: Panel) -> Floats:
        labels = panel.classes.tolist()
        n_classes = len(labels)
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
        given = self.priors
        if panel.is_unsorted and not hasattr(given, "keys"):
            raise ValueError(
                f"priors={show(given)} would be read with the classes in sorted order "
                f"({listing(labels)}), but classes= lists them in another. Give priors "
                "as a dict {class: probability}."
            )
        if isinstance(given, dict):
            if set(given) != set(labels):
                raise ValueError(
                    f"priors names {listing(given)}, but needs a probability for each "
                    f"of {listing(labels)}, and no other."
                )
            given = [given[label] for label in labels]
        prior = check_weights("priors", given, n_classes, "class", labels)
        if abs(prior.sum() - 1) > 0.011:  # thirds may be typed as 0.33
            raise ValueError(
                f"priors must sum to 1; got {show(prior)}, which sums to "
                f"{prior.sum():g}. Divide them by their sum."
            )
        return prior / prior.sum()


def make_vetoes_finite(evidence: Floats, bias: Floats, gaps: Floats | None) -> None:
    """Turn each -inf, in place, into a penalty that no other evidence can make up.

    If every class is vetoed, those with the fewest vetoes then compete.
    """
    is_veto = np.isneginf(evidence)
    if is_veto.any():
        evidence[is_veto] = 0
        spread = np.ptp(evidence, axis=(1, 2)).sum() + np.ptp(bias[np.isfinite(bias)])
        if gaps is not None:
            spread += np.abs(gaps).sum()
        evidence[is_veto] = -np.ceil(spread + _LEAST_LOG)
