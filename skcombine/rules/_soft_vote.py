"""Pooling the members' scores: by a fixed formula, by rank, or by learned factors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from skcombine._checks import check_option, show
from skcombine._data.outputs import OutputTable, Panel
from skcombine._types import Floats, Indices, Mask
from skcombine.rules._base import Bounds, BuiltInRule, Engine, LearningRule
from skcombine.rules._fitter import affordable_rows, fit_factors, fit_temperature
from skcombine.rules._linear import (
    TINY,
    ScoreTerm,
    ShareForm,
    SoftmaxForm,
    fill_gaps,
    mean_form,
    on_grid,
)

_QUANTILES = {"median": 0.5, "min": 0.0, "max": 1.0}


class SoftVote(BuiltInRule):
    """Pool the members' probabilities by a fixed formula, and scale them to sum to 1.

    At its defaults this equals `VotingClassifier(voting="soft")`.

    Parameters
    ----------
    how : {"mean", "product", "median", "min", "max"}, default="mean"
        How each class's probabilities are pooled. "product" reads a zero as 1e-15. If
        "min" or "median" leaves every class at zero, the row counts as having no vote.
    weights : array-like, default=None
        For "mean" and "product": a weight for each entry of the combiner's
        `estimators`. A product uses them as exponents, scaled to a mean of 1.

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[[0.6, 0.4], [0.6, 0.4], [0.0, 1.0]]], ["a", "b"])
    >>> rules.SoftVote().support(outputs), rules.SoftVote("median").support(outputs)
    (array([[0.4, 0.6]]), array([[0.6, 0.4]]))
    """

    level = "probability"

    def __init__(self, how: str = "mean", weights: ArrayLike | None = None) -> None:
        self.how = how
        self.weights = weights

    def _member_weights(self, panel: Panel) -> Floats:
        check_option("how", self.how, ["mean", "product", *_QUANTILES])
        if self.weights is not None and self.how in _QUANTILES:
            raise ValueError(
                f"weights={show(self.weights)} has no effect with how={self.how!r}. "
                "Use 'mean' or 'product', or leave weights out."
            )
        return panel.weights(self.weights)

    def _engine(self, table: OutputTable) -> Engine:
        weights = self._member_weights(table.panel)
        if self.how in _QUANTILES:
            return _QuantileEngine(_QUANTILES[self.how], table)
        if self.how == "mean":
            return mean_form(weights, table)
        weights = weights / weights.max()
        n_members = len(weights) + table.panel.n_pruned  # those count in the mean too
        exponents = weights / (weights.sum() / n_members)
        term = ScoreTerm(exponents, _clipped_log, (np.log(TINY), 0))
        return SoftmaxForm([term], np.zeros(table.n_classes), table, weights > 0)


def _clipped_log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, TINY))


class _QuantileEngine(Engine):
    """Takes a quantile of each class's probabilities, over the members that voted."""

    def __init__(self, quantile: float, table: OutputTable) -> None:
        super().__init__(table, len(table.member_names) * table.n_classes)
        self.quantile = quantile
        # Under "min" and "max", the last member can always overturn the others.
        self.is_bounded = 0 < quantile < 1

    def block_support(self, block: OutputTable) -> Floats:
        pooled = self._pooled(block.by_member)
        sums = pooled.sum(axis=0)
        return self._with_near_ties(pooled / np.where(sums > 0, sums, 1))

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        is_open = is_waiting[:, None, None]
        scores = block.by_member
        lowest = self._pooled(np.where(is_open, 0, scores))
        return Bounds(lowest, self._pooled(np.where(is_open, 1, scores)))

    def _pooled(self, scores: Floats) -> Floats:
        """Give (classes, rows) quantiles, far faster than `np.nanquantile` does."""
        ordered = np.sort(scores, axis=0)  # NaN sorts last
        place = self.quantile * (np.sum(~np.isnan(scores[:, :, 0]), axis=0) - 1)
        around = np.array([np.floor(place), np.ceil(place)], int)
        return np.nan_to_num(ordered[around, np.arange(len(place))].mean(axis=0)).T


class Borda(BuiltInRule):
    """Average the order in which each member puts the classes.

    A class's support is its mean rank, scaled from 0 (last for every member) to 1
    (first for every member). Tied classes share their ranks. Only the order counts, so
    probabilities and margins on any scale can be mixed.

    Parameters
    ----------
    weights : array-like, default=None
        A weight for each entry of the combiner's `estimators`, dropped ones included.

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[[9, 5, 1], [0.1, 0.6, 0.3]]], ["a", "b", "c"])
    >>> rules.Borda().support(outputs)
    array([[0.5 , 0.75, 0.25]])
    """

    level = "score"

    def __init__(self, weights: ArrayLike | None = None) -> None:
        self.weights = weights

    def _member_weights(self, panel: Panel) -> Floats:
        return panel.weights(self.weights)

    def _engine(self, table: OutputTable) -> ShareForm:
        weights = self._member_weights(table.panel)
        weights = on_grid(weights / weights.max())
        form = ShareForm([ScoreTerm(weights, _points_of)], table, weights)
        form.is_traceable = False
        return form


def ranks(scores: Floats) -> Floats:
    """Rank along the last axis, 1 for the highest; tied classes share their ranks."""
    return stats.rankdata(-scores, axis=-1)


def _points_of(scores: Floats) -> Floats:
    """Give the top class 1 point, the last 0, and the others even steps between."""
    return 1 - (ranks(scores) - 1) / max(scores.shape[-1] - 1, 1)


_ADDEND = 0.04  # over all classes; it keeps a confident mistake from costing too much


class LearnedSoftVote(LearningRule):
    """Learn how much to trust each member's probabilities.

    The support is a softmax over a bias per class plus fitted multiples of each
    member's probabilities and of their logarithms. No factor is negative, and each is
    drawn toward an equal share, so the rule needs few rows. The mean of the other
    members stands in for one that is missing.

    Attributes
    ----------
    weights_ : ndarray of shape (n_members,)
        Each member's share of the fitted factors. A member with 0 has no say.

    Examples
    --------
    The first member is informative, and the second is not:

    >>> from skcombine import rules
    >>> scores = [[[0.8, 0.2], [0.3, 0.7]], [[0.2, 0.8], [0.3, 0.7]]] * 20
    >>> outputs = rules.Outputs(scores, classes=["a", "b"])
    >>> rules.LearnedSoftVote().fit(outputs, [0, 1] * 20).support(outputs)[0].round(1)
    array([1., 0.])
    """

    level = "probability"
    _member_arrays = ("_factors_",)

    @property
    def weights_(self) -> Floats:
        """Each member's share of the fitted factors."""
        totals = self._factors_.sum(axis=1)
        return totals / (totals.sum() or 1)

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        n_members = len(table.member_names)
        n_classes = table.n_classes
        is_usable = table.shared_rows() & (weight > 0)
        rows = affordable_rows(is_usable, 2 * n_members * n_classes)
        scores = table.by_member[:, rows]
        truth = truth[rows]
        weight = weight[rows]
        self._factors_ = np.zeros((n_members, 2))
        self._bias_ = np.zeros(n_classes)
        # A member that never votes would be fitted as a copy of the others' mean.
        is_cast = ~np.isnan(scores[:, :, 0])
        is_active = is_cast.any(axis=1)
        while is_active.any():
            has_vote = is_cast[is_active].any(axis=0)
            filled = fill_gaps(scores[is_active][:, has_vote])
            factors, self._bias_ = _fit_terms(filled, truth[has_vote], weight[has_vote])
            self._factors_[is_active] = factors.reshape(2, -1).T
            is_idle = is_active & (self.weights_ == 0)
            if not is_idle.any() or is_cast[is_active].all():
                break
            is_active &= ~is_idle  # its scores must not fill the others' gaps

    def _active_members(self, panel: Panel) -> Mask:
        return self.weights_ > 0

    def _engine(self, table: OutputTable) -> SoftmaxForm:
        terms = [
            ScoreTerm(factors, feature, feature(np.array([0, 1])))
            for factors, feature in zip(
                self._factors_.T, _features(table.n_classes), strict=True
            )
        ]
        is_active = (self.weights_ > 0) | ~self.weights_.any()
        return _ImputingForm(terms, self._bias_, table, is_active)


class _ImputingForm(SoftmaxForm):
    """Lets the mean of the active members stand in for a missing one."""

    imputes = True

    def totals(self, block: OutputTable) -> Floats:
        filled = fill_gaps(block.by_member, self.presence > 0)
        return super().totals(OutputTable(filled, block.panel))


def softened_log(probabilities: Floats, n_classes: int) -> Floats:
    """Give the logarithms of probabilities, kept well above minus infinity."""
    return np.log(probabilities + _ADDEND / n_classes)


def _features(n_classes: int) -> list[Callable[[Any], Any]]:
    # The logarithm tells unlikely classes apart, and the probability the likely ones.
    return [partial(softened_log, n_classes=n_classes), partial(np.multiply, 4.0)]


def _fit_terms(scores: Floats, truth: Indices, weight: Floats) -> tuple[Floats, Floats]:
    """Fit a factor for each feature of each member, drawn toward one temperature."""
    features = np.concatenate(
        [feature(scores) for feature in _features(scores.shape[2])]
    )
    temperature = fit_temperature(features.sum(axis=0).T, truth, weight, len(features))
    start = np.full(len(features), temperature)
    return fit_factors(features, truth, weight, start, penalty=3.0)
