"""Choosing alpha for a cost or a coverage, by cross-validation."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_n_jobs
from skcombine._costs import (
    MOST_CLASSES,
    answer_costs,
    check_goal,
    cost_matrix,
    stray_costs,
    warn_of_cost_order,
)
from skcombine._decision import floors_at
from skcombine._interop import final_estimator
from skcombine._labels import Codec
from skcombine._lead import TIE_SLACK, Lead, Sweep, curve, decide, floor_of, reaches
from skcombine._members.splits import check_cv
from skcombine._messages import show, warn
from skcombine._outputs.table import OutputTable
from skcombine._tuning.base import AlphaMixin
from skcombine._tuning.cross_validated import CrossValidatedWrapper, Trial
from skcombine._types import Array, Data, Floats, Mask, Seed
from skcombine._view import View, unwrap
from skcombine.exceptions import QualityWarning
from skcombine.metrics import RejectCurve


class TunedAlphaClassifierCV(AlphaMixin, CrossValidatedWrapper):
    """Choose the `alpha` that costs least, or is most accurate at a given coverage.

    Each member is fitted once a fold and once on all rows, and the rule is
    cross-validated on the folds' outputs. Every distinct alpha, None and infinity are
    judged on the pooled test rows, and among equals the most coverage wins. `fit` takes
    `sample_weight` and `groups`, and passes them on.

    Parameters
    ----------
    estimator : combiner, Pipeline ending in one, or FrozenEstimator of either
        Its own `alpha` is ignored. A frozen one is not fitted, and is judged on all
        rows, which it must not have seen.
    reject_cost : float, default=None
        Seek the least mean cost, where an abstention costs this and an error 1. Give
        exactly one of `reject_cost` and `min_coverage`.
    error_cost : dict or array-like, default=None
        With `reject_cost`: what errors cost, as in `LeastCostClassifierCV`. Each
        winning class then gets its own alpha. The answer is still the likeliest class,
        so prefer `LeastCostClassifierCV` when costs are far from equal.
    min_coverage : float in (0, 1], default=None
        Seek the best accuracy on answered rows, while answering at least this share.
    cv : int, float, splitter, list of splits or "train", default=5
        Which rows to judge on, as in `Combiner`. If the combiner has another `cv`,
        its own folds come on top.
    random_state : int, RandomState or None, default=None
        Seeds the hold-out split, and each step that has no seed of its own.
    n_jobs : int, default=None
        Workers for the folds.

    Attributes
    ----------
    alpha_ : float, dict or None
        The choice; a dict with `error_cost`. It is None if answering every row, ties
        included, is best, and infinite if answering none is.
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

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any,
        *,
        reject_cost: float | None = None,
        error_cost: Mapping[Any, float] | ArrayLike | None = None,
        min_coverage: float | None = None,
        cv: Any = 5,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.reject_cost = reject_cost
        self.error_cost = error_cost
        self.min_coverage = min_coverage
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def curve_(self) -> RejectCurve:
        """Coverage and accuracy at each distinct alpha, on the test rows."""
        self._check_fitted()
        return RejectCurve(*self._curve_)

    def predict(self, X: Data) -> Array:
        """Give each row its class, or `reject_label_` if it falls short of `alpha_`."""
        return self._within_budget(super().predict(X))

    def _view(self) -> View:
        # Defined beside predict, or an outer combiner would take that for a user's own
        # and ask the members twice.
        return super()._view()

    def _check_arguments(self) -> None:
        check_goal(self.reject_cost, self.error_cost, self.min_coverage)
        check_cv(self.cv)
        check_n_jobs(self.n_jobs)

    def _check_costs(self, combiner: Any, y: Array) -> None:
        if isinstance(self.error_cost, Mapping):  # refuses keys of the wrong kind
            answer_costs(self.error_cost, y[:1], y[:1], y[:1])

    @staticmethod
    def _support(view: View, outputs: OutputTable) -> Lead:
        return view.lead(outputs)

    def _learn_decision(self, trials: list[Trial], y: Array, weight: Floats) -> None:
        lead, view = _joined([t.support for t in trials]), unwrap(self.estimator_)
        right = view.panel.classes[lead.winner] == y
        self._curve_ = curve(lead, right, weight)
        if self.min_coverage is None:
            self._choose_cheapest(view, lead, y, weight)
            return
        self.alpha_ = most_accurate_alpha(lead, right, weight, self.min_coverage)
        if self.alpha_ is not None:
            refit = _joined([view.lead(trial.outputs) for trial in trials])
            self.alpha_ = _covering_alpha(
                self.alpha_, self.min_coverage, lead, refit, weight
            )

    def _choose_cheapest(
        self, view: View, lead: Lead, y: Array, weight: Floats
    ) -> None:
        classes, reject_cost = view.panel.classes, self.reject_cost or 0.0
        warn_of_cost_order(self.error_cost, final_estimator(self.estimator).classes)
        if stray := stray_costs(self.error_cost, classes.tolist()):
            warn(stray)
        costs = answer_costs(self.error_cost, y, classes[lead.winner], classes)
        if self.error_cost is None:
            self.alpha_ = cheapest_alpha(lead, reject_cost - costs, weight)
        else:
            alphas = cheapest_class_alphas(
                lead, reject_cost - costs, weight, len(classes)
            )
            self.alpha_ = alphas and dict(zip(classes.tolist(), alphas, strict=True))

        floors = floors_at(self.alpha_, classes, view.rule)
        costs[decide(lead, floors) == len(classes)] = reject_cost
        if len(classes) <= MOST_CLASSES:
            # A label that a frozen combiner does not know is an error under any answer.
            table = np.pad(
                cost_matrix(self.error_cost, classes),
                [(0, 2), (0, 0)],
                constant_values=1,
            )
            counts = np.bincount(Codec(classes).encode(y), weight, len(table))
            constant = counts @ table / weight.sum()
            tuned = np.average(costs, weights=weight)
            if constant.min() < tuned * (1 - TIE_SLACK):
                warn(
                    f"Always answering {show(classes[constant.argmin()])} would cost "
                    f"{constant.min():.3g} per row, less than the {tuned:.3g} of the "
                    "best alpha. An alpha can only withhold the likeliest class. "
                    "LeastCostClassifierCV answers the class with the least expected "
                    "cost.",
                    QualityWarning,
                )


def _joined(leads: list[Lead]) -> Lead:
    return Lead(*map(np.concatenate, zip(*leads, strict=True)))


def _covering_alpha(
    alpha: float, min_coverage: float, of_folds: Lead, of_refit: Lead, weight: Floats
) -> float | None:
    """Lower an alpha chosen on the folds, if the refitted rule would answer too little.

    Each fit of a rule has supports of its own, so what carries over to the refit is
    the share of rows that the folds answered, and not the number.
    """

    def coverage_of(lead: Lead) -> float:
        is_answered = lead.is_alone & (lead.support >= floor_of(alpha))
        return float(np.average(is_answered, weights=weight))

    noise = math.sqrt(min_coverage * (1 - min_coverage) / len(weight))
    if reaches(coverage_of(of_refit), min_coverage - noise):
        return alpha
    alphas, coverage, _ = curve(of_refit, of_refit.is_alone, weight)
    # The last candidate that is enough; the goal itself if ties rule the share out.
    for share in coverage_of(of_folds), min_coverage:
        if len(enough := alphas[reaches(coverage, share)]):
            return float(enough[-1])
    return None


def most_accurate_alpha(
    lead: Lead, is_right: Mask, weight: Floats, min_coverage: float
) -> float | None:
    """Find the best selective accuracy that still answers enough of the rows."""
    alphas, coverage, accuracy = curve(lead, is_right, weight)
    allowed = reaches(coverage, min_coverage)
    never_abstaining = np.average(is_right, weights=weight)
    best = _first_best([never_abstaining, *accuracy[allowed]], scale=1)
    return [None, *alphas[allowed].tolist()][best]


def cheapest_alpha(lead: Lead, saving: Floats, weight: Floats) -> float | None:
    """Find the alpha that saves most; ``saving`` is a row's gain from an answer."""
    alpha, saved = _best_floor(lead, saving * weight, weight > 0)
    return None if _answering_all_matches(saved, saving * weight) else alpha


def cheapest_class_alphas(
    lead: Lead, saving: Floats, weight: Floats, n_classes: int
) -> list[float] | None:
    """Find the alpha that saves most for each winning class on its own.

    A class that never won takes the best single alpha. The answer is None only if
    answering the tied rows as well would be cheaper than any floors.
    """
    gains, is_counted = saving * weight, (weight > 0) & lead.is_alone
    alphas = [_best_floor(lead, gains, is_counted)[0]] * n_classes
    saved = 0.0
    for code in np.unique(lead.winner[is_counted]):
        alphas[code], by_class = _best_floor(
            lead, gains, is_counted & (lead.winner == code)
        )
        saved += by_class
    is_best = _first_best([saved, gains.sum()], np.abs(gains).sum()) == 0
    return alphas if is_best else None


def _best_floor(lead: Lead, gains: Floats, is_counted: Mask) -> tuple[float, float]:
    sweep = Sweep(lead, is_counted)
    saved = [*sweep.answered(gains), 0.0]
    best = _first_best(saved, np.abs(gains).sum())
    return [*sweep.alphas.tolist(), math.inf][best], saved[best]


def _answering_all_matches(saved: float, gains: Floats) -> bool:
    return _first_best([gains.sum(), saved], np.abs(gains).sum()) == 0


def _first_best(merits: Iterable[float], scale: float) -> int:
    """Pick the first of the highest merits; candidates come in falling coverage."""
    values = np.fromiter(merits, np.float64)
    return int(np.argmax(values >= values.max() - 1e-12 * scale))
