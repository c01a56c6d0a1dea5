"""The plot of what abstaining buys."""

import math
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from skcombine._arguments import check_sample_weight
from skcombine._decision import LeastCost
from skcombine._lead import curve
from skcombine._types import Data
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._plots import drawing
from skcombine.inspection._rendering import alpha_caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RejectCurveDisplay(drawing.CurveDisplay):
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

    def __init__(
        self,
        *,
        coverage: ArrayLike,
        accuracy: ArrayLike,
        current_point: tuple[float, float] | None = None,
        current_alpha: Any = None,
        name: str | None = None,
    ) -> None:
        self.coverage = coverage
        self.accuracy = accuracy
        self.current_point = current_point
        self.current_alpha = current_alpha
        self.name = name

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
        drawing.pyplot()  # fail before the members are asked
        evaluation = Evaluation(estimator, X, y)
        weight = check_sample_weight(sample_weight, evaluation.n_rows)
        lead = evaluation.lead
        if isinstance(evaluation.decision, LeastCost):
            answers, risk = evaluation.decision.cheapest(evaluation.proba)
            safety = 1 - risk / (2 * risk.max() or 1)  # stands in for the support
            lead = lead._replace(winner=answers, support=safety, is_alone=safety > 0)
        _, coverage, accuracy = curve(lead, lead.winner == evaluation.truth, weight)
        answered, right = evaluation.at_alpha(weight)
        display = cls(
            coverage=coverage,
            accuracy=accuracy,
            current_point=(answered, math.nan if right is None else right),
            current_alpha=evaluation.decision.alpha,
            name=evaluation.combiner_name if name is None else name,
        )
        return display.plot(ax, **line_options)

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **line_options: Any
    ) -> Self:
        """Draw the curve, and return self. The arguments are as in `from_estimator`."""
        coverage = drawing.check_shares("coverage", self.coverage, (None,))
        accuracy = drawing.check_shares("accuracy", self.accuracy, coverage.shape)
        point = None
        if self.current_point is not None:
            point = drawing.check_shares("current_point", self.current_point, (2,))
        ax = drawing.axes_for(ax)
        options = {"label": self._label(self._chosen_name(name))} | line_options
        self._draw(ax, coverage, accuracy, point, options)
        ax.set_xlabel("Coverage (share of rows answered)")
        ax.set_ylabel("Accuracy on answered rows")
        return self._finish(ax)

    def _label(self, name: str | None) -> str | None:
        if self.current_point is None:
            return None if name is None else drawing.literal(name)
        caption = alpha_caption(self.current_alpha)
        if self.current_alpha is None and self.current_point[0] < 1:
            caption = "its review threshold"
        is_silent = not self.current_point[0]
        mark = f"{caption} answers no row" if is_silent else f"ring: {caption}"
        return drawing.literal(mark if name is None else f"{name} ({mark})")
