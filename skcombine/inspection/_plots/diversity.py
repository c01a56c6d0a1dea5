"""The heat map of which members err alike."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_option
from skcombine._decision import LeastCost
from skcombine._types import Data, Floats
from skcombine.inspection._diversity import MORE_DIVERSE, pairwise_diversity
from skcombine.inspection._evaluation import Evaluation
from skcombine.inspection._oracle import oracle_array
from skcombine.inspection._plots import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ANNOTATED = 12
_NO_DISAGREEMENT = (
    "All members are right on the same rows. If none ever votes for\n"
    "a rare class, give its cost to LeastCostClassifierCV, and plot that."
)
_LUMINANCE = (0.299, 0.587, 0.114, 0)  # of red, green, blue and opacity


class DiversityDisplay(drawing.Display):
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

    def __init__(
        self,
        *,
        matrix: ArrayLike,
        member_names: Sequence[str] | None = None,
        measure: str = "disagreement",
        name: str | None = None,
    ) -> None:
        self.matrix = matrix
        self.member_names = member_names
        self.measure = measure
        self.name = name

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
        drawing.pyplot()  # fail before the members are asked
        check_option("measure", measure, list(MORE_DIVERSE))
        evaluation = Evaluation(estimator, X, y)
        if len(evaluation.names) < 2:
            raise ValueError(
                f"estimator has only the member {evaluation.names[0]!r}, and "
                "diversity lies between members. Give it two or more."
            )
        is_right, is_cast = evaluation.oracle()
        if isinstance(evaluation.decision, LeastCost):
            for member in range(evaluation.n_members):
                rows, outcome = evaluation.member_outcome(member)
                is_right[rows, member] = outcome.forced == evaluation.truth[rows]
        oracle = oracle_array(is_right, is_cast)
        display = cls(
            matrix=pairwise_diversity(oracle, measure=measure),
            member_names=evaluation.names,
            measure=measure,
            name=evaluation.combiner_name if name is None else name,
        )
        return display.plot(ax, **image_options)

    def plot(
        self, ax: "Axes | None" = None, *, name: str | None = None, **image_options: Any
    ) -> Self:
        """Draw the map, and return self. The arguments are as in `from_estimator`."""
        check_option("measure", self.measure, list(MORE_DIVERSE))
        size = len(drawing.check_numbers("matrix", self.matrix, (None, None)))
        matrix = drawing.check_numbers("matrix", self.matrix, (size, size))
        np.fill_diagonal(matrix, np.nan)
        labels = drawing.member_labels(self.member_names, size)
        inches = min(5.5 + size / 10, 13.5)
        ax = drawing.axes_for(ax, (inches + 1.5, inches))

        direction = MORE_DIVERSE[self.measure]
        colours = "viridis" if direction == "higher" else "viridis_r"
        style: dict[str, Any] = {"cmap": colours, "interpolation": "nearest"}
        self.image_ = ax.imshow(matrix, **style | image_options)
        caption = f"{self.measure}\n({direction} is more diverse)"
        if self.measure == "disagreement" and np.nanmax(matrix, initial=-1) == 0:
            ax.set_xlabel(_NO_DISAGREEMENT, size="small")
            if not {"vmin", "vmax", "norm"} & set(image_options):
                self.image_.set_clim(0, 1)
        scale = ax.inset_axes((1.04, 0, 0.05, 1))
        ax.figure.colorbar(self.image_, cax=scale).set_label(caption, size="small")
        scale.tick_params(labelsize="small")
        _write_names(ax, labels)
        if size <= _MOST_ANNOTATED:
            self._write_values(ax, matrix)
        if (title := self._chosen_name(name)) is not None:
            ax.set_title(drawing.literal(title))
        return self._finish(ax)

    def _write_values(self, ax: "Axes", matrix: Floats) -> None:
        is_dark = self.image_.to_rgba(matrix) @ _LUMINANCE < 0.5
        # A rare class makes all values small, so the largest keeps two digits.
        largest = np.nanmax(np.abs(matrix), initial=0) or 1
        decimals = max(2, 1 - int(np.floor(np.log10(largest))))
        # Four characters are three lines wide, and the layout may yet shrink the cells.
        ticks, font = drawing.legible_ticks(ax, max(4, decimals + 1) * len(matrix))
        if ticks.step > 1:  # the cells are too small
            return
        style: dict[str, Any] = {"fontsize": font, "ha": "center", "va": "center"}
        for row, column in np.argwhere(np.isfinite(matrix)):
            colour = "white" if is_dark[row, column] else "black"
            value = f"{matrix[row, column]:.{decimals}f}"
            ax.text(column, row, value, color=colour, **style)


def _write_names(ax: "Axes", labels: list[str]) -> None:
    ticks, font = drawing.legible_ticks(ax, len(labels))
    shown, is_few = labels[:: ticks.step], len(labels) <= _MOST_ANNOTATED
    ax.set_xticks(ticks, shown, fontsize=font, rotation=45 if is_few else 90)
    for label in ax.get_xticklabels():
        label.set(ha="right", va="center", rotation_mode="anchor")
    ax.set_yticks(ticks, shown, fontsize=font)
