"""The two plots that have a line for each member: their diversity, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.metrics import average_precision_score, make_scorer

from skcombine._checks import (
    check_open_share,
    check_option,
    show,
)
from skcombine._data.outputs import numbered_names
from skcombine._types import Data, Floats
from skcombine.inspection._displays import Display, literal, prepare
from skcombine.inspection._diversity import MORE_DIVERSE, pairwise_diversity
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import short_name
from skcombine.inspection._scores import Scorer, margin_of, wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ANNOTATED = 12
_SMALLEST_FONT, _LARGEST_FONT = 5.5, 10.0  # in points
_LUMINANCE = (0.299, 0.587, 0.114, 0)  # of red, green, blue and opacity
_DOMINANT_SHARE = 0.9


@dataclass(kw_only=True, eq=False, repr=False)
class DiversityDisplay(Display):
    """A heat map of one diversity measure for each pair of members.

    With any measure, the darker a cell, the more alike the two members err. The
    diagonal is left blank, so that it does not stretch the scale. Up to 12 members,
    cells with room show their values. When names would overlap, only some are shown.

    Parameters
    ----------
    matrix : array-like of shape (n_members, n_members)
        As `pairwise_diversity` gives it.
    member_names : list of str, default=None
        The members' names; by default "x0", "x1" and so on.
    measure : str, default="disagreement"
        The key of `diversity` that `matrix` holds.
    name : str, default=None
        The ensemble's name, for the title.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        The heat map. Its `colorbar` is the scale.
    ax_, figure_
        As in `RejectCurveDisplay`.

    Examples
    --------
    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import DiversityDisplay
    >>> votes, y = [[0, 0, 0], [1, 1, 1], [0, 1, 1], [1, 1, 0]], [0, 1, 0, 1]
    >>> vote = VotingCombiner("precomputed").fit(votes, y)
    >>> DiversityDisplay.from_estimator(vote, votes, y).matrix
    array([[0.  , 0.25, 0.5 ],
           [0.25, 0.  , 0.25],
           [0.5 , 0.25, 0.  ]])
    """

    matrix: ArrayLike
    member_names: Sequence[str] | None = None
    measure: str = "disagreement"
    name: str | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Data,
        y: ArrayLike,
        *,
        measure: str = "disagreement",
        name: str | None = None,
        ax: "Axes | None" = None,
        **image_options: Any,
    ) -> Self:
        """Ask each member once, draw the heat map, and return the display.

        Parameters
        ----------
        estimator, X, y
            As in `RejectCurveDisplay.from_estimator`, with two or more members. A pair
            is measured on the rows where both voted. If the estimator decides by cost,
            so does each member, in place of voting for its likeliest class.
        measure : str, default="disagreement"
            Any key of `diversity`.
        name : str, default=None
            The title; by default, the combiner's class.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure that suits the members.
        **image_options : dict
            Passed to matplotlib's `imshow`, such as `cmap` or `vmax`.
        """
        check_option("measure", measure, list(MORE_DIVERSE))
        predictions, name = prepare(estimator, X, y, name)
        oracle = predictions.oracle()
        for member, answers in enumerate(predictions.alone):
            oracle[answers.rows, member] = predictions.is_right(answers)
        return cls(
            matrix=pairwise_diversity(oracle, measure=measure),
            member_names=predictions.names,
            measure=measure,
            name=name,
        ).plot(ax, **image_options)

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        check_option("measure", self.measure, list(MORE_DIVERSE))
        matrix = np.array(self.matrix, float)
        size = len(matrix)
        matrix[np.eye(size, dtype=bool)] = np.nan  # which fails unless it is square
        labels = _member_labels(self.member_names, size)
        inches = min(5.5 + size / 10, 13.5)
        ax = self._axes(ax, (inches + 1.5, inches))

        direction = MORE_DIVERSE[self.measure]
        colours = "viridis" if direction == "higher" else "viridis_r"
        style: dict[str, Any] = {"cmap": colours, "interpolation": "nearest"}
        self.image_ = ax.imshow(matrix, **style | options)
        scale = ax.inset_axes((1.04, 0, 0.05, 1))
        caption = f"{self.measure}\n({direction} is more diverse)"
        ax.figure.colorbar(self.image_, cax=scale).set_label(caption, size="small")
        scale.tick_params(labelsize="small")
        if name is not None:
            ax.set_title(literal(name))

        ticks, font = _legible_ticks(ax, size)
        ax.set_yticks(ticks, labels[:: ticks.step], fontsize=font)
        ax.set_xticks(
            ticks,
            labels[:: ticks.step],
            fontsize=font,
            rotation=45 if size <= _MOST_ANNOTATED else 90,
            ha="right",
            va="center",
            rotation_mode="anchor",
        )
        # A value is about four lines wide, and the layout may yet shrink the cells.
        ticks, font = _legible_ticks(ax, 4 * size)
        if size <= _MOST_ANNOTATED and ticks.step == 1:
            is_dark = self.image_.to_rgba(matrix) @ _LUMINANCE < 0.5
            for y, x in np.argwhere(np.isfinite(matrix)):
                colour = "white" if is_dark[y, x] else "black"
                value = f"{matrix[y, x]:.2g}"
                ax.text(x, y, value, color=colour, size=font, ha="center", va="center")


@dataclass(kw_only=True, eq=False, repr=False)
class MemberDisplay(Display):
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

    accuracies: ArrayLike
    intervals: ArrayLike
    ensemble_accuracy: float
    ensemble_interval: tuple[float, float]
    coverages: ArrayLike | None = None
    member_names: Sequence[str] | None = None
    name: str | None = None

    _scores: ClassVar[Any] = None  # an instance's are drawn in place of the accuracies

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
        tail = (1 - check_open_share("confidence", confidence)) / 2
        predictions, name = prepare(estimator, X, y, name)
        scorer = Scorer(scoring, X, predictions.y)
        every = [predictions.answers, *predictions.alone]
        accuracies = np.array([*map(Scorer(None, X, predictions.y).if_defined, every)])
        n_rows = np.append(predictions.n_rows, predictions.n_votes)
        intervals = wilson_interval(accuracies, n_rows, norm.isf(tail)).T
        display = cls(
            accuracies=accuracies[1:],
            intervals=intervals[1:],
            ensemble_accuracy=float(accuracies[0]),
            ensemble_interval=tuple(intervals[0].tolist()),
            coverages=n_rows[1:] / n_rows[0],
            member_names=predictions.names,
            name=name,
        )
        display._scores = _member_scores(predictions, scorer, tail, accuracies)  # type: ignore[misc]
        return display.plot(ax, **point_options)

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        members = np.column_stack([self.accuracies, self.intervals])
        ensemble = np.append(self.ensemble_accuracy, self.ensemble_interval)
        size = len(members)
        measure = "Accuracy"
        is_cost = False
        if self._scores:
            measure, members, ensemble, is_cost = self._scores
        labels = _member_labels(self.member_names, size)
        if self.coverages is not None:
            labels = [
                f"{label} (voted on {coverage:.1%})" if coverage < 1 else label
                for label, coverage in zip(
                    labels, np.ravel(self.coverages), strict=True
                )
            ]
        ax = self._axes(ax, (6.4, min(2.5 + size / 7, 14)))

        order = np.argsort(members[:, 0] if is_cost else -members[:, 0], kind="stable")
        values, low, high = members[order].T
        ticks, font = _legible_ticks(ax, size)
        diameter = max(0.6 * font / ticks.step, 2)
        style = {"label": "members", "zorder": 3, "markersize": diameter}
        (self.points_,) = ax.plot(values, range(size), "o", **style)
        self.points_.set(**options)
        ax.hlines(range(size), low, high, color=self.points_.get_color())
        label = "ensemble" if name is None else literal(name)
        self.line_ = ax.axvline(ensemble[0], color="C1", label=label)
        ax.axvspan(*ensemble[1:], color="C1", alpha=0.2, linewidth=0)

        ax.set_yticks(ticks, [labels[i] for i in order[:: ticks.step]], fontsize=font)
        if np.isfinite(low).any():
            measure += " and its interval"
        ax.set(xlabel=literal(measure), ylim=(size - 0.5, -0.5))
        ax.grid(axis="x", alpha=0.3)
        ax.locator_params(axis="x", nbins=5)  # with a rare class, they have many digits
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
            ncols=2,
            frameon=False,
            fontsize="small",
        )


def _member_scores(
    predictions: Predictions, scorer: Scorer, tail: float, accuracies: Floats
) -> Any:
    """Score as the user asks, or by what suits the estimator; None for accuracy.

    Give the measure's name, the (members, 3) values with the ends of their intervals,
    the ensemble's three, and whether they are costs.
    """
    scoring = scorer.scoring
    measure = scoring if isinstance(scoring, str) else "Score"
    is_cost = False
    if scoring is None and predictions.truth.max() < predictions.n_classes:
        measure = "Mean cost per row"
        scoring = predictions.decision.scorer
        is_cost = scoring is not None
        if not is_cost:
            measure, scoring = _for_a_rare_class(predictions, np.nanmax(accuracies))
        scorer = Scorer(scoring, scorer.X, scorer.y)
    if scorer.is_accuracy:
        return None
    scorer.score(predictions.answers)  # fail with the reason
    every = [predictions.answers, *predictions.alone]
    scores = np.array([*map(scorer.if_defined, every)])
    margins = [margin_of(predictions.jackknife(scorer, own), tail) for own in every]
    table = np.column_stack([scores, scores - margins, scores + margins])
    if is_cost:
        table = np.maximum(1 - table[:, [0, 2, 1]], 0)
    return measure, table[1:], table[0], is_cost


def _for_a_rare_class(predictions: Predictions, best: float) -> tuple[str, Any]:
    """Name and give a scorer, if the best accuracy only repeats a class's share."""
    counts = np.bincount(predictions.truth, minlength=predictions.n_classes)
    constant = counts.max() / predictions.n_rows
    beats_constant = wilson_interval(best, predictions.n_rows, 1.96)[0] > constant
    if beats_constant or not _DOMINANT_SHARE <= constant < 1:
        return "Accuracy", None
    if predictions.outputs.holds_votes or predictions.n_classes > 2:
        return "Balanced accuracy", "balanced_accuracy"
    rare = predictions.classes.tolist()[counts.argmin()]
    scorer = make_scorer(
        average_precision_score, response_method="predict_proba", pos_label=rare
    )
    return f'Average precision for "{short_name(rare)}"', scorer


def _member_labels(names: Sequence[str] | None, n_members: int) -> list[str]:
    """Give a tick label for each member."""
    if names is None:
        return numbered_names(n_members)
    if isinstance(names, str) or len(names) != n_members:
        raise ValueError(
            f"member_names must hold a name for each of the {n_members} members; got "
            f"{show(names)}."
        )
    return [literal(short_name(name)) for name in names]


def _legible_ticks(ax: "Axes", n_ticks: int) -> tuple[range, float]:
    """Choose which ticks to label, and a font size at which they do not overlap."""
    side = min(ax.bbox.height, ax.bbox.width if ax.get_aspect() == 1 else np.inf)
    room = 0.85 * side * 72 / ax.figure.dpi / n_ticks
    step = int(np.ceil(_SMALLEST_FONT / room))
    return range(0, n_ticks, step), min(room * step, _LARGEST_FONT)
