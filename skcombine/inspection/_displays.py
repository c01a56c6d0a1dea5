"""The four plots, in scikit-learn's Display pattern."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.metrics import average_precision_score, make_scorer

from skcombine._checks import (
    as_floats,
    check_not_negative,
    check_open_share,
    check_option,
    check_sample_weight,
    listing,
    show,
)
from skcombine._costs import cost_matrix, refuse_stray_costs
from skcombine._data.outputs import numbered_names
from skcombine._decision import Sweep, curve
from skcombine._scoring import check_scorer
from skcombine._sklearn import final_estimator
from skcombine._types import Data, Floats
from skcombine.inspection._diversity import MORE_DIVERSE, pairwise_diversity
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import alpha_caption, short_name
from skcombine.inspection._scores import Scorer, margin_of, wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 30
_MOST_ANNOTATED = 12
_SMALLEST_FONT, _LARGEST_FONT = 5.5, 10.0  # in points
_LUMINANCE = (0.299, 0.587, 0.114, 0)  # of red, green, blue and opacity
_DOMINANT_SHARE = 0.9


class _Display:
    """A plot that keeps its numbers, and the axes that it was last drawn on."""

    name: str | None

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **options: Any
    ) -> Self:
        """Draw the plot, and return self. The arguments are as in `from_estimator`."""
        self._draw(ax, self.name if name is None else name, options)
        _make_room(self.ax_)
        return self

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        """Check the numbers before calling `_axes`, so an error opens no figure."""
        raise NotImplementedError

    def _axes(self, ax: Any, size: tuple[float, float] | None = None) -> Any:
        """Take the user's axes, or new ones on a figure of this many inches."""
        if ax is None:
            _, ax = _pyplot().subplots(figsize=size, layout="constrained")
        elif not isinstance(ax, _pyplot().Axes):
            raise ValueError(
                "ax must be one matplotlib Axes, or None for a new figure; got "
                f"{show(ax)}."
            )
        self.ax_ = ax
        self.figure_ = ax.figure
        return ax

    def _numbers(self, name: str, *shape: int | str, are_shares: bool = True) -> Any:
        """Give an attribute as floats of a shape, in which "n" is any length.

        An optional one may be None. NaN passes, and is not drawn.
        """
        given = getattr(self, name)
        if given is None and hasattr(type(self), name):
            return None
        numbers = as_floats(given, f"{name} must hold numbers")
        sides = zip(shape, numbers.shape, strict=False)
        if numbers.ndim != len(shape) or any(a not in ("n", b) for a, b in sides):
            raise ValueError(
                f"{name} must have the shape {shape}; got {show(given)}, of shape "
                f"{numbers.shape}."
            )
        outside = numbers[(numbers < 0) | (numbers > 1 + 1e-9)]
        if are_shares and len(outside):
            raise ValueError(
                f"{name} must hold shares from 0 to 1; got {show(outside[0])}."
            )
        return numbers

    def _curve(
        self, x: Floats, y: Floats, point: Any, label: Any, options: Any
    ) -> None:
        """Draw a curve, a ring of its colour at one point, and the legend."""
        ax = self.ax_
        # A vote has few distinct points, and nothing between them can be had.
        marker = "." if len(x) <= _MOST_DOTS else None
        style = {"marker": marker, "label": label and _literal(label)}
        (self.line_,) = ax.plot(x, y, **style | options)
        ax.grid(alpha=0.3)
        self.marker_ = None
        if point is not None:
            colour = self.line_.get_color()
            (self.marker_,) = ax.plot(
                *point, "o", color=colour, ms=10, mew=2, mfc="none", zorder=3
            )
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="best", fontsize="small")


@dataclass(kw_only=True, eq=False, repr=False)
class RejectCurveDisplay(_Display):
    """Accuracy on the answered rows against coverage, as alpha varies.

    A ring marks the current alpha. It can lie off the curve: None answers tied rows
    too, and a dict has a floor for each class. To compare ensembles, draw them on the
    same `ax`. If a class is rare, accuracy says little, and `CostCurveDisplay` more.
    An estimator that decides by cost gives up the highest expected costs first.

    Parameters
    ----------
    coverage : array-like of shape (n_alphas,)
        The share of rows answered at each alpha, as `reject_curve` gives it.
    accuracy : array-like of shape (n_alphas,)
        The accuracy on those rows.
    current_point : (float, float), default=None
        The coverage and the accuracy to mark; None marks nothing.
    current_alpha : float, str, dict or None, default=None
        The alpha at `current_point`, for the legend.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    marker_ : matplotlib Line2D or None
        The ring at `current_point`.
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import RejectCurveDisplay
    >>> votes, y = [[0, 0, 0], [1, 1, 1], [0, 1, 1], [1, 1, 0]], [0, 1, 0, 1]
    >>> vote = VotingCombiner("precomputed", alpha="unanimity").fit(votes, y)
    >>> display = RejectCurveDisplay.from_estimator(vote, votes, y)
    >>> display.coverage, display.accuracy
    (array([1. , 0.5]), array([0.75, 1.  ]))
    >>> display.current_point
    (0.5, 1.0)
    """

    coverage: ArrayLike
    accuracy: ArrayLike
    current_point: tuple[float, float] | None = None
    current_alpha: Any = None
    name: str | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Data,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: "Axes | None" = None,
        **line_options: Any,
    ) -> Self:
        """Ask each member once, and draw the ensemble's curve, and return the display.

        If the current alpha answers no row, the accuracy in `current_point` is NaN, and
        the legend says so.

        Parameters
        ----------
        estimator : estimator
            A fitted combiner, or a Pipeline, search or skcombine wrapper around one.
        X : array-like
            Rows that it was not trained on.
        y : array-like of shape (n_rows,)
            Their true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.
        name : str, default=None
            The curve's name in the legend; by default, the combiner's class.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.
        **line_options : dict
            Passed to matplotlib's `plot`, such as `color`.
        """
        predictions, name = _prepare(estimator, X, y, name)
        weight = check_sample_weight(sample_weight, predictions.n_rows)
        ranking = predictions.ranking
        _, coverage, accuracy = curve(
            ranking, ranking.winner == predictions.truth, weight
        )
        answered = float(weight @ predictions.is_answered)
        right = float(weight @ (predictions.answers.codes == predictions.truth))
        return cls(
            coverage=coverage,
            accuracy=accuracy,
            current_point=(
                answered / float(weight.sum()),
                right / (answered or np.nan),
            ),
            current_alpha=predictions.decision.alpha,
            name=name,
        ).plot(ax, **line_options)

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        coverage = self._numbers("coverage", "n")
        accuracy = self._numbers("accuracy", len(coverage))
        point = self._numbers("current_point", 2)
        if point is not None:
            caption = alpha_caption(self.current_alpha)
            if self.current_alpha is None and point[0] < 1 - 1e-9:
                caption = "its review threshold"
            mark = f"ring: {caption}" if point[0] else f"{caption} answers no row"
            name = mark if name is None else f"{name} ({mark})"
        self._axes(ax).set(
            xlabel="Coverage (share of rows answered)",
            ylabel="Accuracy on answered rows",
        )
        self._curve(coverage, accuracy, point, name, options)


@dataclass(kw_only=True, eq=False, repr=False)
class CostCurveDisplay(_Display):
    """The mean cost of a row against the share of rows that a person reviews.

    Rows go to review in the order in which the estimator would abstain on them. That
    is the lowest support first, or for `LeastCostClassifierCV` the highest expected
    cost first. A ring marks what `predict` does now, and a dotted line the cost of the
    best constant answer. To compare estimators, draw them on the same `ax`.

    Parameters
    ----------
    reviewed : array-like of shape (n_points,)
        The shares of rows that are reviewed.
    cost : array-like of shape (n_points,)
        The mean cost of a row at each share, with the reviews included.
    current_point : (float, float), default=None
        The share and the cost to mark; None marks nothing.
    constant_cost : float, default=None
        The mean cost of the best constant answer; None draws no line.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_, marker_, ax_, figure_
        As in `RejectCurveDisplay`.

    Examples
    --------
    The vote misses one positive, which costs 20. Reviewing both split votes costs 2:

    >>> from skcombine import VotingCombiner
    >>> from skcombine.inspection import CostCurveDisplay
    >>> votes, y = [[0, 0, 0], [1, 1, 1], [0, 0, 1], [0, 1, 0]], [0, 1, 1, 0]
    >>> vote = VotingCombiner("precomputed").fit(votes, y)
    >>> display = CostCurveDisplay.from_estimator(
    ...     vote, votes, y, error_cost={1: 20}, reject_cost=1
    ... )
    >>> display.reviewed, display.cost
    (array([0. , 0.5, 1. ]), array([5. , 0.5, 1. ]))
    """

    reviewed: ArrayLike
    cost: ArrayLike
    current_point: tuple[float, float] | None = None
    constant_cost: float | None = None
    name: str | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Data,
        y: ArrayLike,
        *,
        error_cost: Any = None,
        reject_cost: float | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: "Axes | None" = None,
        **line_options: Any,
    ) -> Self:
        """Ask each member once, draw the estimator's curve, and return the display.

        Parameters
        ----------
        estimator, X, y, sample_weight, ax, **line_options
            As in `RejectCurveDisplay.from_estimator`. All labels in `y` must be among
            the classes.
        error_cost : dict or array-like, default=None
            What errors cost, as in `LeastCostClassifierCV`. By default it is the
            wrapper's own `error_cost`, or else 1 for every error.
        reject_cost : float, default=None
            What a review costs; a reviewed row is taken to end up right. By default it
            is the wrapper's own `reject_cost`, or else 0.
        name : str, default=None
            The curve's name in the legend; by default, the estimator's class.
        """
        predictions, _ = _prepare(estimator, X, y, name)
        view = predictions.view
        truth = predictions.truth
        classes = predictions.classes
        wrapper = view.wrapper
        if view.plan is not None:  # a cascade, whose costs are those inside it
            wrapper = final_estimator(wrapper.estimator_)
        if error_cost is None:
            error_cost = view.decision.costs
        if error_cost is None:
            error_cost = getattr(wrapper, "error_cost", None)
        if reject_cost is None:
            reject_cost = getattr(wrapper, "reject_cost", None) or 0.0
        check_not_negative("reject_cost", reject_cost)
        costs = cost_matrix(error_cost, classes)
        refuse_stray_costs(error_cost, classes)
        if truth.max() >= len(classes):
            raise ValueError(
                f"y has labels other than the classes ({listing(classes)}), and those "
                "have no cost. Leave their rows out."
            )
        weight = check_sample_weight(sample_weight, len(truth))
        weight /= weight.sum()
        # What answering each row costs, beyond reviewing it.
        extra = weight * (costs[truth, predictions.answers.forced] - reject_cost)
        # Tied rows come first, and rows that are equally sure go together.
        ranking = predictions.ranking
        sureness = ranking.support * ranking.is_alone
        sweep = Sweep(
            ranking._replace(support=sureness, is_alone=weight > 0), weight > 0
        )
        is_answered = predictions.is_answered
        return cls(
            reviewed=np.append(1 - sweep.answered(weight), 1).round(12).clip(0),
            cost=np.maximum(reject_cost + np.append(sweep.answered(extra), 0), 0),
            current_point=(
                float(weight @ ~is_answered),
                float(reject_cost + extra @ is_answered),
            ),
            constant_cost=float(min(np.bincount(truth, weight, len(costs)) @ costs)),
            name=type(view.wrapper or view.combiner).__name__ if name is None else name,
        ).plot(ax, **line_options)

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        reviewed = self._numbers("reviewed", "n")
        cost = self._numbers("cost", len(reviewed), are_shares=False)
        point = self._numbers("current_point", 2, are_shares=False)
        constant = self._numbers("constant_cost", are_shares=False)
        ax = self._axes(ax)
        ax.set(xlabel="Share of rows reviewed", ylabel="Mean cost per row")
        self._curve(reviewed, cost, point, name, options)
        if constant is not None:
            label = f"best constant answer ({constant:.3g})"
            if label not in ax.get_legend_handles_labels()[1]:
                ax.axhline(float(constant), color="grey", linestyle=":", label=label)
                ax.legend(loc="best", fontsize="small")


@dataclass(kw_only=True, eq=False, repr=False)
class DiversityDisplay(_Display):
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
        predictions, name = _prepare(estimator, X, y, name)
        if len(predictions.names) < 2:
            raise ValueError(
                f"estimator has only the member {predictions.names[0]!r}, and "
                "diversity lies between members. Give it two or more."
            )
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
        size = len(self._numbers("matrix", "n", "n", are_shares=False))
        matrix = self._numbers("matrix", size, size, are_shares=False)
        np.fill_diagonal(matrix, np.nan)
        labels = _member_labels(self.member_names, size)
        inches = min(5.5 + size / 10, 13.5)
        ax = self._axes(ax, (inches + 1.5, inches))

        direction = MORE_DIVERSE[self.measure]
        colours = "viridis" if direction == "higher" else "viridis_r"
        style: dict[str, Any] = {"cmap": colours, "interpolation": "nearest"}
        self.image_ = ax.imshow(matrix, **style | options)
        if self.measure == "disagreement" and np.nanmax(matrix, initial=-1) == 0:
            ax.set_xlabel(
                "All members are right on the same rows. If none ever votes for\n"
                "a rare class, give its cost to LeastCostClassifierCV, and plot that.",
                size="small",
            )
            if not {"vmin", "vmax", "norm"} & set(options):
                self.image_.set_clim(0, 1)
        scale = ax.inset_axes((1.04, 0, 0.05, 1))
        caption = f"{self.measure}\n({direction} is more diverse)"
        ax.figure.colorbar(self.image_, cax=scale).set_label(caption, size="small")
        scale.tick_params(labelsize="small")
        if name is not None:
            ax.set_title(_literal(name))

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
        # A rare class makes all values small, so the largest keeps two digits.
        largest = np.nanmax(np.abs(matrix), initial=0) or 1
        decimals = max(2, 1 - int(np.floor(np.log10(largest))))
        # Four characters are three lines wide, and the layout may yet shrink the cells.
        ticks, font = _legible_ticks(ax, max(4, decimals + 1) * size)
        if size <= _MOST_ANNOTATED and ticks.step == 1:
            is_dark = self.image_.to_rgba(matrix) @ _LUMINANCE < 0.5
            for y, x in np.argwhere(np.isfinite(matrix)):
                colour = "white" if is_dark[y, x] else "black"
                value = f"{matrix[y, x]:.{decimals}f}"
                ax.text(x, y, value, color=colour, size=font, ha="center", va="center")


@dataclass(kw_only=True, eq=False, repr=False)
class MemberDisplay(_Display):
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
        if scoring is not None:
            check_scorer(scoring)
        predictions, name = _prepare(estimator, X, y, name)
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
        display._scores = _member_scores(predictions, X, scoring, tail, accuracies)  # type: ignore[misc]
        return display.plot(ax, **point_options)

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        accuracies = self._numbers("accuracies", "n")
        size = len(accuracies)
        members = np.column_stack([accuracies, self._numbers("intervals", size, 2)])
        band = self._numbers("ensemble_interval", 2)
        ensemble = np.append(self._numbers("ensemble_accuracy"), band)
        measure = "Accuracy"
        is_cost = False
        if self._scores:
            measure, members, ensemble, is_cost = self._scores
        labels = _member_labels(self.member_names, size)
        coverages = self._numbers("coverages", size)
        for member, coverage in enumerate(() if coverages is None else coverages):
            if coverage < 1:
                labels[member] += f" (voted on {coverage:.1%})"
        ax = self._axes(ax, (6.4, min(2.5 + size / 7, 14)))

        order = np.argsort(members[:, 0] if is_cost else -members[:, 0], kind="stable")
        values, low, high = members[order].T
        ticks, font = _legible_ticks(ax, size)
        style = {"label": "members", "zorder": 3} | options
        (self.points_,) = ax.plot(values, range(size), "o", **style)
        if not {"ms", "markersize"} & set(options):
            self.points_.set_markersize(max(0.6 * font / ticks.step, 2))
        ax.hlines(range(size), low, high, color=self.points_.get_color())
        label = "ensemble" if name is None else _literal(name)
        self.line_ = ax.axvline(ensemble[0], color="C1", label=label)
        if np.isfinite(ensemble).all():
            ax.axvspan(*ensemble[1:], color="C1", alpha=0.2, linewidth=0)

        ax.set_yticks(ticks, [labels[i] for i in order[:: ticks.step]], fontsize=font)
        if np.isfinite(low).any():
            measure += " and its interval"
        ax.set(xlabel=_literal(measure), ylim=(size - 0.5, -0.5))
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


def _prepare(estimator: Any, X: Data, y: Any, name: Any) -> tuple[Predictions, str]:
    """Check what can fail before a member is asked, and give the default name."""
    _pyplot()
    predictions = Predictions(estimator, X, y)
    return predictions, type(
        predictions.view.combiner
    ).__name__ if name is None else name


def _member_scores(
    predictions: Predictions, X: Data, scoring: Any, tail: float, accuracies: Floats
) -> Any:
    """Score by ``scoring``, or by what suits the estimator; None for accuracy.

    Give the measure's name, the (members, 3) values with the ends of their intervals,
    the ensemble's three, and whether they are costs.
    """
    measure = scoring if isinstance(scoring, str) else "Score"
    is_cost = False
    if scoring is None and predictions.truth.max() < predictions.n_classes:
        measure = "Mean cost per row"
        scoring = predictions.decision.scorer
        is_cost = scoring is not None
        if not is_cost:
            measure, scoring = _for_a_rare_class(predictions, np.nanmax(accuracies))
    scorer = Scorer(scoring, X, predictions.y)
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
    return f'Average precision for "{short_name(rare, 30)}"', make_scorer(
        average_precision_score, response_method="predict_proba", pos_label=rare
    )


def _pyplot() -> Any:
    """Import pyplot, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib. Install it with: pip install matplotlib"
        ) from error
    return plt


def _literal(text: object) -> str:
    """Keep matplotlib from reading text as a formula, or hiding it from a legend.

    The guards are in the string, so they still hold if the user redraws the legend.
    """
    text = str(text)
    if _pyplot().rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def _member_labels(names: Sequence[str] | None, n_members: int) -> list[str]:
    """Give a tick label for each member."""
    if not n_members:
        raise ValueError("There are no members to draw; give numbers for one or more.")
    if names is None:
        return numbered_names(n_members)
    if isinstance(names, str) or len(names) != n_members:
        raise ValueError(
            f"member_names must hold a name for each of the {n_members} members; got "
            f"{show(names)}."
        )
    return [_literal(short_name(name, 30)) for name in names]


def _legible_ticks(ax: "Axes", n_ticks: int) -> tuple[range, float]:
    """Choose which ticks to label, and a font size at which they do not overlap."""
    side = min(ax.bbox.height, ax.bbox.width if ax.get_aspect() == 1 else np.inf)
    room = 0.85 * side * 72 / ax.figure.dpi / n_ticks
    step = int(np.ceil(_SMALLEST_FONT / room))
    return range(0, n_ticks, step), min(room * step, _LARGEST_FONT)


def _make_room(ax: Any) -> None:
    """Turn on the tight layout if labels would run into other axes or off the edge.

    A figure whose layout the user has chosen is left alone.
    """
    plt = _pyplot()
    figure = ax.figure
    if not isinstance(figure, plt.Figure) or figure.get_layout_engine() is not None:
        return
    grids = [other.get_gridspec() for other in figure.axes]
    is_adjusted = vars(figure.subplotpars) != vars(type(figure.subplotpars)()) or any(
        not isinstance(grid, plt.GridSpec) or grid.locally_modified_subplot_params()
        for grid in grids
    )
    own = ax.get_tightbbox(for_layout_only=True)
    # The neighbours may still be empty, so keep well clear of them.
    others = [o.bbox.padded(figure.dpi / 4) for o in figure.axes if o is not ax]
    is_cut = own.x0 < 0 or own.y0 < 0 or own.x1 > figure.bbox.x1
    if not is_adjusted and (is_cut or own.count_overlaps(others)):
        figure.set_layout_engine("tight")
