"""What the plots share, in scikit-learn's Display pattern, and the two curves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._checks import (
    check_not_negative,
    check_sample_weight,
    show,
)
from skcombine._costs import cost_matrix, refuse_cost_order
from skcombine._decision import Sweep, curve
from skcombine._sklearn import final_estimator
from skcombine._types import Data
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import alpha_caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 30


class Display:
    """A plot that keeps its numbers, and the axes that it was last drawn on."""

    name: str | None

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **options: Any
    ) -> Self:
        """Draw the plot, and return self. The arguments are as in `from_estimator`."""
        self._draw(ax, self.name if name is None else name, options)
        _make_room(self.figure_)
        return self

    def _draw(self, ax: Any, name: str | None, options: dict[str, Any]) -> None:
        """Draw on `_axes(ax)`, with the options for the main artist."""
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

    def _curve(self, x: Any, y: Any, point: Any, label: Any, options: Any) -> None:
        """Draw a curve, a ring of its colour at one point, and the legend."""
        ax = self.ax_
        # A vote has few distinct points, and nothing between them can be had.
        marker = "." if len(x) <= _MOST_DOTS else None
        style = {"marker": marker, "label": label and literal(label)}
        (self.line_,) = ax.plot(x, y, **style | options)
        ax.grid(alpha=0.3)
        self.marker_ = None
        if point is not None:
            colour = self.line_.get_color()
            (self.marker_,) = ax.plot(
                *point, "o", color=colour, ms=10, mew=2, mfc="none", zorder=3
            )
        if ax.get_legend_handles_labels()[0]:
            ax.legend(fontsize="small")


@dataclass(kw_only=True, eq=False, repr=False)
class RejectCurveDisplay(Display):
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
        predictions, name = prepare(estimator, X, y, name)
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
        point = self.current_point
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
        self._curve(self.coverage, self.accuracy, point, name, options)


@dataclass(kw_only=True, eq=False, repr=False)
class CostCurveDisplay(Display):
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
        predictions, _ = prepare(estimator, X, y, name, allow_others=False)
        view = predictions.view
        truth = predictions.truth
        classes = predictions.classes
        wrapper = view.wrapper
        if view.plan is not None:  # a cascade, whose costs are those inside it
            wrapper = final_estimator(wrapper.estimator_)
        refuse_cost_order(error_cost, view.combiner.classes)
        if error_cost is None:
            error_cost = view.decision.costs
        if reject_cost is None:
            reject_cost = getattr(wrapper, "reject_cost", None) or 0.0
        check_not_negative("reject_cost", reject_cost)
        costs = cost_matrix(error_cost, classes)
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
        constant = self.constant_cost
        ax = self._axes(ax)
        ax.set(xlabel="Share of rows reviewed", ylabel="Mean cost per row")
        self._curve(self.reviewed, self.cost, self.current_point, name, options)
        if constant is not None:
            label = f"best constant answer ({constant:.3g})"
            if label not in ax.get_legend_handles_labels()[1]:
                ax.axhline(constant, color="grey", linestyle=":", label=label)
                ax.legend(fontsize="small")


def prepare(
    estimator: Any, X: Data, y: Any, name: Any, allow_others: bool = True
) -> tuple[Predictions, str]:
    """Check what can fail before a member is asked, and give the default name."""
    _pyplot()
    predictions = Predictions(
        estimator, X, y, allow_gaps=False, allow_others=allow_others
    )
    if name is None:
        name = type(predictions.view.combiner).__name__
    return predictions, name


def _pyplot() -> Any:
    """Import pyplot, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib. Install it with: pip install matplotlib"
        ) from error
    return plt


def literal(text: object) -> str:
    """Keep matplotlib from reading text as a formula, or hiding it from a legend.

    The guards are in the string, so they still hold if the user redraws the legend.
    """
    text = str(text)
    if _pyplot().rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def _make_room(figure: Any) -> None:
    """Turn on the tight layout, unless the user has chosen or adjusted a layout."""
    plt = _pyplot()
    if not isinstance(figure, plt.Figure) or figure.get_layout_engine() is not None:
        return
    grids = [ax.get_gridspec() for ax in figure.axes]
    is_adjusted = vars(figure.subplotpars) != vars(type(figure.subplotpars)()) or any(
        not isinstance(grid, plt.GridSpec) or grid.locally_modified_subplot_params()
        for grid in grids
    )
    if not is_adjusted:
        figure.set_layout_engine("tight")
