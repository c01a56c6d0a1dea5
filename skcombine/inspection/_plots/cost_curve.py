"""The plot of what sending rows to a person saves."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_sample_weight
from skcombine._costs import (
    check_cost,
    check_error_cost,
    cost_matrix,
    refuse_stray_costs,
)
from skcombine._decision import LeastCost
from skcombine._lead import TIE_SLACK
from skcombine._messages import listing
from skcombine._types import Data, Floats
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._plots.drawing import (
    axes_for,
    check_numbers,
    check_shares,
    draw_curve,
    literal,
    make_room,
    pyplot,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CostCurveDisplay:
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

    def __init__(
        self,
        *,
        reviewed: ArrayLike,
        cost: ArrayLike,
        current_point: tuple[float, float] | None = None,
        constant_cost: float | None = None,
        name: str | None = None,
    ) -> None:
        self.reviewed = reviewed
        self.cost = cost
        self.current_point = current_point
        self.constant_cost = constant_cost
        self.name = name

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
        """Ask each member once, and draw the estimator's curve.

        Parameters
        ----------
        estimator : estimator
            A fitted combiner, or a Pipeline, search or skcombine wrapper around one.
        X : array-like
            Rows that it was not trained on.
        y : array-like of shape (n_rows,)
            Their true labels, all among its classes.
        error_cost : dict or array-like, default=None
            What errors cost, as in `LeastCostClassifierCV`. By default it is the
            wrapper's own `error_cost`, or else 1 for every error.
        reject_cost : float, default=None
            What a review costs; a reviewed row is taken to end up right. By default it
            is the wrapper's own `reject_cost`, or else 0.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.
        name : str, default=None
            The curve's name in the legend; by default, the estimator's class.
        ax : matplotlib Axes, default=None
            Where to draw; by default, on a new figure.
        **line_options : dict
            Passed to matplotlib's `plot`, such as `color`.

        Returns
        -------
        CostCurveDisplay
            Already drawn.
        """
        pyplot()  # fail before the members are asked
        check_error_cost(error_cost)
        if reject_cost is not None:
            check_cost("reject_cost", reject_cost)
        run = Evaluation(estimator, X, y)
        weight = check_sample_weight(sample_weight, run.n_rows)
        weight /= weight.sum()
        costs = _costs(run, error_cost)
        if reject_cost is None:
            reject_cost = getattr(run.view.wrapper, "reject_cost", None) or 0.0

        if_answered = costs[run.truth, run.forced]
        saved = weight * (if_answered - reject_cost)
        doubt = _doubt(run)
        order = np.argsort(-doubt, kind="stable")
        # Rows that are equally doubtful are reviewed together or not at all.
        is_last = np.diff(doubt[order], append=-np.inf) < -TIE_SLACK * doubt[order]
        reviewed, savings = (
            np.append(0, np.cumsum(part[order])[is_last]) for part in (weight, saved)
        )
        unreviewed, abstains = weight @ if_answered, run.answers == run.n_classes
        display = cls(
            reviewed=np.minimum(reviewed, 1),
            cost=np.maximum(unreviewed - savings, 0),
            current_point=(
                float(weight @ abstains),
                float(unreviewed - saved @ abstains),
            ),
            constant_cost=float(
                min(np.bincount(run.truth, weight, len(costs)) @ costs)
            ),
            name=type(run.view.wrapper or run.view.combiner).__name__
            if name is None
            else name,
        )
        return display.plot(ax, **line_options)

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **line_options: Any
    ) -> Self:
        """Draw the curve, and return self. The arguments are as in `from_estimator`."""
        reviewed = check_shares("reviewed", self.reviewed, (None,))
        cost = check_numbers("cost", self.cost, reviewed.shape)
        point = constant = None
        if self.current_point is not None:
            point = check_numbers("current_point", self.current_point, (2,))
        if self.constant_cost is not None:
            constant = float(check_numbers("constant_cost", self.constant_cost, ()))
        ax, name = axes_for(ax), self.name if name is None else name
        options = {"label": None if name is None else literal(name)} | line_options
        self.line_, self.marker_ = draw_curve(ax, reviewed, cost, point, options)
        if constant is not None:
            label = f"best constant answer ({constant:.3g})"
            if label not in ax.get_legend_handles_labels()[1]:
                ax.axhline(constant, color="grey", linestyle=":", label=label)
        ax.set(xlabel="Share of rows reviewed", ylabel="Mean cost per row")
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="best", fontsize="small")
        make_room(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _costs(run: Evaluation, error_cost: Any) -> Floats:
    if error_cost is None:
        error_cost = getattr(run.view.wrapper, "error_cost", None)
    refuse_stray_costs(error_cost, run.classes)
    if run.truth.max() >= run.n_classes:
        raise ValueError(
            f"y has labels other than the classes ({listing(run.classes)}), and those "
            "have no cost. Leave their rows out."
        )
    return cost_matrix(error_cost, run.classes)


def _doubt(run: Evaluation) -> Floats:
    """Give numbers from 0 up, highest on the rows where abstaining would start."""
    if isinstance(run.decision, LeastCost):
        return run.decision.cheapest(run.proba)[1]
    return 2 - run.lead.support * run.lead.is_alone
