"""The plot of what sending rows to a person saves."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_not_negative, check_sample_weight
from skcombine._costs import (
    check_error_cost,
    cost_matrix,
    refuse_stray_costs,
)
from skcombine._decision import LeastCost
from skcombine._interop import final_estimator
from skcombine._lead import TIE_SLACK
from skcombine._messages import listing
from skcombine._types import Data, Floats
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._plots import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CostCurveDisplay(drawing.CurveDisplay):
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
        drawing.pyplot()  # fail before the members are asked
        check_error_cost(error_cost)
        if reject_cost is not None:
            check_not_negative("reject_cost", reject_cost)
        evaluation = Evaluation(estimator, X, y)
        weight = check_sample_weight(sample_weight, evaluation.n_rows)
        weight /= weight.sum()
        costs = _costs(evaluation, error_cost)
        if reject_cost is None:
            reject_cost = _own(evaluation, "reject_cost") or 0.0

        if_answered = costs[evaluation.truth, evaluation.forced]
        saved = weight * (if_answered - reject_cost)
        doubt = _doubt(evaluation)
        order = np.argsort(-doubt, kind="stable")
        # Rows that are equally doubtful are reviewed together or not at all.
        is_last = np.diff(doubt[order], append=-np.inf) < -TIE_SLACK * doubt[order]
        reviewed, savings = (
            np.append(0, np.cumsum(part[order])[is_last]) for part in (weight, saved)
        )
        unreviewed, abstains = weight @ if_answered, ~evaluation.is_answered
        current_cost = unreviewed - saved @ abstains
        constant_costs = np.bincount(evaluation.truth, weight, len(costs)) @ costs
        if name is None:
            name = evaluation.wrapper_name or evaluation.combiner_name
        display = cls(
            reviewed=np.minimum(reviewed, 1),
            cost=np.maximum(unreviewed - savings, 0),
            current_point=(float(weight @ abstains), float(current_cost)),
            constant_cost=float(min(constant_costs)),
            name=name,
        )
        return display.plot(ax, **line_options)

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **line_options: Any
    ) -> Self:
        """Draw the curve, and return self. The arguments are as in `from_estimator`."""
        reviewed = drawing.check_shares("reviewed", self.reviewed, (None,))
        cost = drawing.check_numbers("cost", self.cost, reviewed.shape)
        point = constant = None
        if self.current_point is not None:
            point = drawing.check_numbers("current_point", self.current_point, (2,))
        if self.constant_cost is not None:
            constant = float(
                drawing.check_numbers("constant_cost", self.constant_cost, ())
            )
        ax, name = drawing.axes_for(ax), self._chosen_name(name)
        options = {
            "label": None if name is None else drawing.literal(name)
        } | line_options
        self._draw(ax, reviewed, cost, point, options)
        if constant is not None:
            label = f"best constant answer ({constant:.3g})"
            if label not in ax.get_legend_handles_labels()[1]:
                ax.axhline(constant, color="grey", linestyle=":", label=label)
        ax.set(xlabel="Share of rows reviewed", ylabel="Mean cost per row")
        return self._finish(ax)


def _own(evaluation: Evaluation, name: str) -> Any:
    """Give a cost that the estimator decides by, which may be inside a cascade."""
    decision, wrapper = evaluation.decision, evaluation.view.wrapper
    if isinstance(decision, LeastCost):
        return decision.costs if name == "error_cost" else decision.reject_cost
    if evaluation.view.plan is not None:
        wrapper = final_estimator(wrapper.estimator_)
    return getattr(wrapper, name, None)


def _costs(evaluation: Evaluation, error_cost: Any) -> Floats:
    if error_cost is None:
        error_cost = _own(evaluation, "error_cost")
    classes = evaluation.classes
    refuse_stray_costs(error_cost, classes)
    if evaluation.truth.max() >= evaluation.n_classes:
        raise ValueError(
            f"y has labels other than the classes ({listing(classes)}), and those "
            "have no cost. Leave their rows out."
        )
    return cost_matrix(error_cost, classes)


def _doubt(evaluation: Evaluation) -> Floats:
    """Give numbers from 0 up, highest on the rows where abstaining would start."""
    if isinstance(evaluation.decision, LeastCost):
        return evaluation.decision.cheapest(evaluation.proba)[1]
    return 2 - evaluation.lead.support * evaluation.lead.is_alone
