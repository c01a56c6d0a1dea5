"""What the Displays share: matplotlib on demand, and names that stay text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skcombine._arguments import as_floats
from skcombine._messages import show
from skcombine._outputs.panel import numbered_names
from skcombine._types import Floats
from skcombine.inspection._rendering import short_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 30
_SMALLEST_FONT = 5.5  # in points, like the next one
_LARGEST_FONT = 10.0


class Display:
    """A plot that keeps its numbers, and the axes that it was last drawn on."""

    name: str | None

    def _chosen_name(self, name: str | None) -> str | None:
        return self.name if name is None else name

    def _finish(self, ax: "Axes") -> Self:
        _make_room(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self


class CurveDisplay(Display):
    """A curve with a ring of its colour at one point, and a legend if it has a name."""

    def _draw(
        self, ax: "Axes", x: Floats, y: Floats, point: Floats | None, options: Any
    ) -> None:
        # A vote has few distinct points, and nothing between them can be had.
        style = {"marker": "." if len(x) <= _MOST_DOTS else None}
        (self.line_,) = ax.plot(x, y, **style | options)
        ax.grid(alpha=0.3)
        self.marker_ = None
        if point is not None:
            ring: dict[str, Any] = {"ms": 10, "mew": 2, "mfc": "none", "zorder": 3}
            (self.marker_,) = ax.plot(*point, "o", color=self.line_.get_color(), **ring)

    def _finish(self, ax: "Axes") -> Self:
        if ax.get_legend_handles_labels()[0]:
            ax.legend(loc="best", fontsize="small")
        return super()._finish(ax)


def pyplot() -> Any:
    """Import pyplot, or say how to get it."""
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs matplotlib. Install it with: pip install matplotlib"
        ) from error
    return plt


def axes_for(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    """Give the user's axes, or new ones on a figure of this many inches."""
    plt = pyplot()
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, plt.Axes):
        raise ValueError(
            f"ax must be one matplotlib Axes, or None for a new figure; got {show(ax)}."
        )
    return ax


def literal(text: object) -> str:
    """Keep matplotlib from reading text as a formula, or hiding it from a legend.

    The guards are in the string, so they still hold if the user redraws the legend.
    """
    text = str(text)
    if pyplot().rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def member_labels(names: Sequence[str] | None, n_members: int) -> list[str]:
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
    return [literal(short_name(name, 30)) for name in names]


def legible_ticks(ax: "Axes", n_ticks: int) -> tuple[range, float]:
    """Choose which ticks to label, and a font size at which they do not overlap."""
    side = min(ax.bbox.height, ax.bbox.width if ax.get_aspect() == 1 else np.inf)
    room = 0.85 * side * 72 / ax.figure.dpi / n_ticks
    step = int(np.ceil(_SMALLEST_FONT / room))
    return range(0, n_ticks, step), min(room * step, _LARGEST_FONT)


def _make_room(ax: "Axes") -> None:
    """Turn on the tight layout if labels would run into other axes or off the edge.

    A figure whose layout the user has chosen is left alone.
    """
    figure = ax.figure
    if not isinstance(figure, pyplot().Figure) or _is_laid_out(figure):
        return
    own: Any = ax.get_tightbbox(for_layout_only=True)
    # The neighbours may still be empty, so keep well clear of them.
    others = [o.bbox.padded(figure.dpi / 4) for o in figure.axes if o is not ax]
    is_cut = own.x0 < 0 or own.y0 < 0 or own.x1 > figure.bbox.x1
    if is_cut or own.count_overlaps(others):
        figure.set_layout_engine("tight")


def _is_laid_out(figure: Any) -> bool:
    plt, grids = pyplot(), [ax.get_gridspec() for ax in figure.axes]
    return (
        figure.get_layout_engine() is not None
        or any(
            getattr(figure.subplotpars, side) != plt.rcParams[f"figure.subplot.{side}"]
            for side in ("left", "right", "bottom", "top", "wspace", "hspace")
        )
        or not all(isinstance(grid, plt.GridSpec) for grid in grids)
        or any(grid.locally_modified_subplot_params() for grid in grids)
    )


def check_numbers(name: str, values: Any, shape: tuple[int | None, ...]) -> Floats:
    """Give floats of the shape that a Display needs; None there is any length."""
    numbers = as_floats(values, f"{name} must hold numbers")
    if numbers.ndim != len(shape) or any(
        wanted not in (None, found)
        for wanted, found in zip(shape, numbers.shape, strict=True)
    ):
        raise ValueError(
            f"{name} must have the shape {str(shape).replace('None', 'n')}; got "
            f"{show(values)}, of shape {numbers.shape}."
        )
    return numbers


def check_shares(name: str, values: Any, shape: tuple[int | None, ...]) -> Floats:
    """Also refuse percentages and counts. NaN passes, and is not drawn."""
    shares = check_numbers(name, values, shape)
    if (is_outside := (shares < 0) | (shares > 1 + 1e-9)).any():
        raise ValueError(
            f"{name} must hold shares from 0 to 1; got {show(shares[is_outside][0])}."
        )
    return shares
