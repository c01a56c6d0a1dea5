"""The plot of each member's accuracy, cost or score beside the ensemble's."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

from skcombine._arguments import check_open_share
from skcombine._scoring import check_scorer
from skcombine._types import Data, Floats
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._plots import drawing
from skcombine.inspection._plots.member_scores import MemberScores, member_scores
from skcombine.inspection._shares import wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MemberDisplay(drawing.Display):
    """Each member's accuracy, cost or score beside the ensemble's, with intervals.

    The members are sorted, the best on top; the ensemble is a line with a band. All
    are judged on the same rows, so overlapping intervals do not rule out a real gap:
    `ensemble_report` has the paired test.

    Parameters
    ----------
    accuracies : array-like of shape (n_members,)
        Each member's accuracy on the rows that it voted on; NaN if there are none.
    intervals : array-like of shape (n_members, 2)
        The lower and the upper end of each one's interval.
    ensemble_accuracy : float
        The ensemble's accuracy when it answers every row.
    ensemble_interval : (float, float)
        The ends of its interval.
    coverages : array-like of shape (n_members,), default=None
        The share of rows that each member voted on, shown by its name if below 1.
    member_names : list of str, default=None
        The members' names; by default "x0", "x1" and so on.
    name : str, default=None
        The ensemble's name in the legend; by default "ensemble".

    Attributes
    ----------
    points_ : matplotlib Line2D
        The values drawn for the members, the best first.
    line_ : matplotlib Line2D
        The value drawn for the ensemble.
    ax_, figure_
        As in `RejectCurveDisplay`.

    Examples
    --------
    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import MemberDisplay
    >>> votes, y = [[0, 0, 0], [1, 1, 1], [0, 1, 1], [1, 1, 0]], [0, 1, 0, 1]
    >>> vote = VotingCombiner("precomputed").fit(votes, y)
    >>> display = MemberDisplay.from_estimator(vote, votes, y)
    >>> display.accuracies, display.ensemble_accuracy
    (array([1.  , 0.75, 0.5 ]), 0.75)
    >>> display.intervals[2].round(2)
    array([0.15, 0.85])
    """

    _scores: MemberScores | None = None  # drawn in place of the accuracies

    def __init__(
        self,
        *,
        accuracies: ArrayLike,
        intervals: ArrayLike,
        ensemble_accuracy: float,
        ensemble_interval: tuple[float, float],
        coverages: ArrayLike | None = None,
        member_names: Sequence[str] | None = None,
        name: str | None = None,
    ) -> None:
        self.accuracies = accuracies
        self.intervals = intervals
        self.ensemble_accuracy = ensemble_accuracy
        self.ensemble_interval = ensemble_interval
        self.coverages = coverages
        self.member_names = member_names
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Data,
        y: ArrayLike,
        *,
        scoring: Any = None,
        confidence: float = 0.95,
        name: str | None = None,
        ax: "Axes | None" = None,
        **point_options: Any,
    ) -> Self:
        """Ask each member once, draw the plot, and return the display.

        Each member is judged under the ensemble's costs and budget, as in
        `ensemble_report`. Whatever is drawn, `accuracies` holds accuracies.

        Parameters
        ----------
        estimator, X, y
            As in `RejectCurveDisplay.from_estimator`.
        scoring : str or callable, default=None
            What to draw, as in `ensemble_report`. None draws the mean cost if the
            estimator decides by cost, and otherwise the accuracy on all rows. If one
            class has 90% of the rows and nobody clearly beats always answering it,
            None draws average precision or, for labels or over two classes, balanced
            accuracy.
        confidence : float, default=0.95
            The confidence level of each interval. It is Wilson's for accuracy, and
            otherwise a jackknife's, which needs 10 rows outside the commonest class.
        name : str, default=None
            The ensemble's name in the legend; by default, the combiner's class.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure that suits the members.
        **point_options : dict
            Passed to matplotlib's `plot` for the members, such as `color`.
        """
        drawing.pyplot()  # fail before the members are asked
        level = check_open_share("confidence", confidence)
        if scoring is not None:
            check_scorer(scoring)
        evaluation = Evaluation(estimator, X, y)
        estimate = partial(_estimate, float(norm.ppf((1 + level) / 2)))
        n_right = evaluation.n_right_alone
        members = np.array([*map(estimate, n_right, evaluation.n_votes)])
        accuracy, lower, upper = estimate(evaluation.is_right.sum(), evaluation.n_rows)
        display = cls(
            accuracies=members[:, 0],
            intervals=members[:, 1:],
            ensemble_accuracy=accuracy,
            ensemble_interval=(lower, upper),
            coverages=evaluation.n_votes / evaluation.n_rows,
            member_names=evaluation.names,
            name=evaluation.combiner_name if name is None else name,
        )
        display._scores = member_scores(evaluation, X, scoring, level)
        return display.plot(ax, **point_options)

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **point_options: Any
    ) -> Self:
        """Draw the plot, and return self. The arguments are as in `from_estimator`."""
        measure, members, ensemble, is_cost = self._scores or self._accuracies()
        values, intervals, size = members[:, 0], members[:, 1:], len(members)
        labels = self._labels(size)
        ax = drawing.axes_for(ax, (6.4, min(2.5 + size / 7, 14)))

        order = np.argsort(values if is_cost else -values, kind="stable")
        ticks, font = drawing.legible_ticks(ax, size)
        style: dict[str, Any] = {"label": "members", "zorder": 3} | point_options
        (self.points_,) = ax.plot(values[order], range(size), "o", **style)
        if not {"ms", "markersize"} & set(point_options):
            self.points_.set_markersize(max(0.6 * font / ticks.step, 2))
        ax.hlines(range(size), *intervals[order].T, color=self.points_.get_color())
        name = self._chosen_name(name)
        label = "ensemble" if name is None else drawing.literal(name)
        self.line_ = ax.axvline(ensemble[0], color="C1", label=label)
        if np.isfinite(ensemble).all():
            ax.axvspan(*ensemble[1:], color="C1", alpha=0.2, linewidth=0)

        ax.set_yticks(ticks, [labels[i] for i in order[:: ticks.step]], fontsize=font)
        measure += " and its interval" if np.isfinite(intervals).any() else ""
        ax.set(xlabel=drawing.literal(measure), ylim=(size - 0.5, -0.5))
        ax.grid(axis="x", alpha=0.3)
        ax.locator_params(axis="x", nbins=5)  # with a rare class, they have many digits
        legend: dict[str, Any] = {"ncols": 2, "frameon": False, "fontsize": "small"}
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, **legend)
        return self._finish(ax)

    def _accuracies(self) -> MemberScores:
        check = drawing.check_shares
        accuracies = check("accuracies", self.accuracies, (None,))
        intervals = check("intervals", self.intervals, (len(accuracies), 2))
        ensemble = check("ensemble_accuracy", self.ensemble_accuracy, ())
        band = check("ensemble_interval", self.ensemble_interval, (2,))
        members = np.column_stack([accuracies, intervals])
        return MemberScores("Accuracy", members, np.append(ensemble, band))

    def _labels(self, size: int) -> list[str]:
        coverages: Floats = np.ones(size)
        if self.coverages is not None:
            coverages = drawing.check_shares("coverages", self.coverages, (size,))
        labels = drawing.member_labels(self.member_names, size)
        return [
            f"{label} (voted on {coverage:.1%})" if coverage < 1 else label
            for label, coverage in zip(labels, coverages, strict=True)
        ]


def _estimate(quantile: float, n_right: int, n_rows: int) -> tuple[float, float, float]:
    """Give the accuracy, and the ends of its interval."""
    if not n_rows:
        return math.nan, math.nan, math.nan
    accuracy = float(n_right / n_rows)
    return accuracy, *wilson_interval(accuracy, n_rows, quantile)
