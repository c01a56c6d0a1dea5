"""Choosing alpha: for a cost or a coverage, or for a guaranteed error rate."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from skcombine._checks import check_open_share, warn
from skcombine._core.fitting import FitData
from skcombine._core.members import is_trained
from skcombine._core.view import View, threshold_at, unwrap
from skcombine._costs import (
    check_goal,
)
from skcombine._decision import Lead, Sweep, curve, floor_of, reaches
from skcombine._sklearn import final_estimator
from skcombine._types import Array, Data, Floats, Mask, Seed
from skcombine._wrappers.base import (
    DecidingWrapper,
    check_held_out,
    holding_out,
    refuse_chosen_labels,
)
from skcombine._wrappers.cross_validated import CrossValidatedWrapper, Trial
from skcombine.exceptions import QualityWarning
from skcombine.metrics import RejectCurve


class AlphaMixin(DecidingWrapper):
    """Ignores the combiner's own alpha, and applies ``alpha_`` in its place."""

    alpha_: Any

    def predict_support(self, X: Data) -> Floats:
        """Give the combiner's support, which is compared with `alpha_`."""
        view = self._inner_view()
        return view.combiner.predict_support(view.transformed(X))

    def _view(self) -> View:
        view = self._inner_view()
        threshold = threshold_at(self.alpha_, self.classes_, view.rule)
        threshold = replace(threshold, if_silent=view.decision.if_silent)
        return replace(view, decision=threshold)

    def _template(self, X: Data, y: Array | None, seed: int | None) -> Any:
        template = super()._template(X, y, seed)
        if not is_trained(template):
            final_estimator(template).alpha = None
        return template


class TunedAlphaClassifierCV(AlphaMixin, CrossValidatedWrapper):
    """Choose the `alpha` that costs least, or is most accurate at a given coverage.

    Each member is fitted once a fold and once on all rows, and the rule is
    cross-validated on the folds' outputs. Every distinct alpha, None and infinity are
    judged on the pooled test rows, and among equals the most coverage wins. `fit` takes
    `sample_weight` and `groups`, and passes them on.

    Nested folds decide no better, as `python benchmarks/accuracy.py nesting` shows. The
    whole estimator is still fitted on each fold under `cv="train"`, or if it is a
    subclass with its own `fit`, such as imbalanced-learn's Pipeline.

    Parameters
    ----------
    estimator : combiner, Pipeline ending in one, or FrozenEstimator of either
        Its own `alpha` is ignored. A frozen one is not fitted, and is judged on all
        rows, which it must not have seen.
    reject_cost : float, default=None
        Seek the least mean cost, where an abstention costs this and an error 1. Give
        exactly one of `reject_cost` and `min_coverage`. If errors differ in cost, use
        `LeastCostClassifierCV`.
    min_coverage : float in (0, 1], default=None
        Seek the best accuracy on answered rows, while answering at least this share.
    cv : "auto", int, float, splitter, list of splits or "train", default=None
        Which rows to judge on, as in `Combiner`. None is the combiner's count, splitter
        or list, and otherwise "auto", with all five folds. If the combiner has another
        `cv`, its own folds come on top.
    random_state : int, RandomState or None, default=None
        Seeds the hold-out split, and each step that has no seed of its own.
    n_jobs : int, default=None
        Workers for the folds.

    Attributes
    ----------
    alpha_ : float or None
        The choice. It is None if answering every row, ties included, is best, and
        infinite if answering none is.
    curve_ : RejectCurve
        Coverage and accuracy at each distinct alpha, on the test rows.
    estimator_ : estimator
        The combiner or Pipeline, fitted on all rows.
    classes_, reject_label_, n_features_in_, feature_names_in_
        As in `Combiner`.

    Examples
    --------
    Three of five votes are too often wrong to be worth an answer here:

    >>> from skcombine import TunedAlphaClassifierCV, VotingCombiner
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.7] * 5, 2000, random_state=0)
    >>> tuned = TunedAlphaClassifierCV(VotingCombiner("precomputed"), reject_cost=0.2)
    >>> tuned.fit(votes, y).alpha_
    0.8
    >>> tuned.predict([[1, 1, 1, 1, 0], [1, 1, 1, 0, 0]])
    array([ 1, -1])
    """

    _support = staticmethod(View.lead)

    def __init__(
        self,
        estimator: Any,
        *,
        reject_cost: float | None = None,
        min_coverage: float | None = None,
        cv: Any = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.reject_cost = reject_cost
        self.min_coverage = min_coverage
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def curve_(self) -> RejectCurve:
        """Coverage and accuracy at each distinct alpha, on the test rows."""
        self._check_fitted()
        return RejectCurve(*self._curve_)

    def _check_arguments(self) -> None:
        check_goal(self.reject_cost, None, self.min_coverage)
        super()._check_arguments()

    def _learn_decision(self, classes: Array, y: Array, trials: list[Trial]) -> None:
        (lead, weight), *of_refit = trials
        is_right = classes[lead.winner] == y
        self._curve_ = alphas, coverage, accuracy = curve(lead, is_right, weight)
        # Answering every row comes first, and answering none last.
        candidates = [None, *alphas.tolist(), math.inf]
        coverage = np.r_[1, coverage, 0]
        accuracy = np.r_[np.average(is_right, weights=weight), accuracy, 0]
        if self.min_coverage is None:
            merits = coverage * (self.reject_cost - (1 - accuracy))  # the cost saved
        else:
            merits = np.where(reaches(coverage, self.min_coverage), accuracy, -1)
        self.alpha_ = candidates[np.argmax(merits >= merits.max() - 1e-12)]
        for trial in of_refit:
            if self.min_coverage is not None and self.alpha_ is not None:
                self.alpha_ = _covering_alpha(self.alpha_, self.min_coverage, *trial)


def _covering_alpha(
    alpha: float, min_coverage: float, lead: Lead, weight: Floats
) -> float | None:
    """Lower an alpha, if it answers clearly too few of the rows with these leads."""
    is_answered = lead.is_alone & (lead.support >= floor_of(alpha))
    noise = math.sqrt(min_coverage * (1 - min_coverage) / len(weight))
    if reaches(np.average(is_answered, weights=weight), min_coverage - noise):
        return alpha
    alphas, coverage, _ = curve(lead, lead.is_alone, weight)
    enough = alphas[reaches(coverage, min_coverage)]
    return float(enough[-1]) if len(enough) else None


_STARTING_COVERAGES = (0.1, 0.3, 0.5, 0.7, 0.9)


class CertifiedAlphaClassifier(AlphaMixin):
    """Answer as much as possible, with a guaranteed error rate on the answered rows.

    With probability `confidence` over the held-out rows, the true error rate on
    answered rows is at most `max_error`. The method is Learn then Test, with exact
    binomial tests. The combiner is not refitted, as that would void the certificate.

    The guarantee needs rows that are independent and drawn like the future ones, so
    `fit` refuses `sample_weight` and `groups`. No member may have been trained on the
    held-out rows. The guarantee is about all answered rows together, and says nothing
    about a rare class's recall. Tied rows always abstain.

    Parameters
    ----------
    estimator : combiner, Pipeline ending in one, or FrozenEstimator of either
        Its own `alpha` is ignored. A frozen one is not fitted, and is certified on all
        rows, which it must not have seen.
    max_error : float in (0, 1), default=0.05
        The highest error rate allowed on answered rows.
    confidence : float in (0, 1), default=0.95
        The probability with which that holds.
    holdout : float in (0, 1), default=0.3
        The share of rows, drawn at random, that is kept for certifying.
    random_state : int, RandomState or None, default=None
        Seeds that draw, and each step that has no seed of its own.

    Attributes
    ----------
    alpha_ : float
        The lowest certified alpha. If there is none it is infinite, every row
        abstains, and `fit` warns.
    estimator_ : estimator
        The combiner or Pipeline, fitted on the rows that were not held out.
    classes_, reject_label_, n_features_in_, feature_names_in_
        As in `Combiner`.

    Examples
    --------
    The majority of these members is wrong on 16% of rows, and four of five on 6%:

    >>> from skcombine import CertifiedAlphaClassifier, VotingCombiner
    >>> from skcombine.theory import simulate_votes
    >>> votes, y = simulate_votes([0.7] * 5, 5000, random_state=0)
    >>> certified = CertifiedAlphaClassifier(
    ...     VotingCombiner("precomputed"), max_error=0.1, random_state=0
    ... )
    >>> certified.fit(votes, y).alpha_
    0.8
    """

    def __init__(
        self,
        estimator: Any,
        *,
        max_error: float = 0.05,
        confidence: float = 0.95,
        holdout: float = 0.3,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.max_error = max_error
        self.confidence = confidence
        self.holdout = holdout
        self.random_state = random_state

    def _check_arguments(self) -> None:
        for name in ("max_error", "confidence", "holdout"):
            check_open_share(name, getattr(self, name))

    def _choose(
        self, template: Any, data: FitData, is_labelled: Mask, seed: int | None
    ) -> None:
        with holding_out(self, template, data, seed) as (fitted, X_test, rows):
            self.estimator_ = fitted
            view = unwrap(fitted)
            outputs = view.outputs(X_test)
        if not is_labelled.all():
            refuse_chosen_labels(view.outputs(data.X), is_labelled)
            outputs = outputs.block(np.flatnonzero(is_labelled[rows]))
        y = data.y[rows[is_labelled[rows]]]
        check_held_out(fitted, outputs, y)
        lead = view.lead(outputs)
        right = outputs.classes[lead.winner] == y
        self.alpha_ = certified_alpha(lead, right, self.max_error, self.confidence)
        if self.alpha_ == math.inf:
            warn(
                f"No alpha can be certified for max_error={self.max_error} at "
                f"confidence={self.confidence} from {len(y)} held-out rows, so every "
                "row will abstain. It takes at least "
                f"{rows_to_certify(self.max_error, self.confidence)} held-out rows, "
                "all answered rightly, and many more if some are wrong. Give more "
                "rows or better members, or raise max_error.",
                QualityWarning,
            )


def rows_to_certify(max_error: float, confidence: float) -> int:
    """Give the fewest answered rows that can certify, if not one of them is wrong."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_error))


def certified_alpha(
    lead: Lead, is_right: Mask, max_error: float, confidence: float
) -> float:
    """Find the lowest alpha whose error rate is certified; infinity if there is none.

    This is Learn then Test with five fixed sequences. Each starts at a set coverage
    with a fifth of the level, and lowers alpha until a binomial test fails. No start
    depends on which rows are right. A sequence that reaches the next start could hand
    on all of its level (the fallback procedure). It hands on half, which leaves a
    margin for the candidates being the held-out rows' own supports.
    """
    everything = np.ones(len(is_right), dtype=bool)
    sweep = Sweep(lead, everything)
    if not len(sweep.alphas):
        return math.inf
    answered, errors = sweep.answered(everything)[::-1], sweep.answered(~is_right)[::-1]
    p_values = np.asarray(stats.binom.cdf(errors, answered, max_error))

    share = (1 - confidence) / len(_STARTING_COVERAGES)
    # A sequence that started on fewer rows would fail even with no error.
    fewest = rows_to_certify(max_error, 1 - share)
    sizes = np.maximum(np.multiply(_STARTING_COVERAGES, len(is_right)), fewest)
    starts = np.minimum(np.searchsorted(answered, sizes), len(answered) - 1)

    alpha = math.inf
    level = 0.0
    for start, end in zip(starts, [*starts[1:], len(answered)], strict=True):
        level += share
        if start == end:  # sequences with one start are one sequence
            continue
        n_passed = np.logical_and.accumulate(p_values[start:end] <= level).sum()
        if n_passed:
            alpha = float(sweep.alphas[::-1][start + n_passed - 1])
        level = level / 2 if n_passed == end - start else 0.0
    return alpha
