"""What the Displays share: matplotlib on demand, and names that stay text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from skcombine._arguments import as_floats
from skcombine._messages import show
from skcombine._outputs.outputs import numbered_names
from skcombine._types import Floats
from skcombine.inspection._page import short_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SMALLEST_FONT = 5.5  # in points, like the next one
_LARGEST_FONT = 10.0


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


def keep_labels_inside(ax: "Axes") -> None:
    """Shrink the axes until their labels are clear of any neighbour and the edge.

    A layout engine does this for the whole figure. Without one, only these axes move.
    """
    if ax.figure.get_layout_engine() is not None:
        return
    place = ax.get_position(original=True)
    left, bottom, right, top = place.extents
    # By default, matplotlib leaves a fifth of the size of the axes between them.
    room = [max(0, left - place.width / 6), max(0, bottom - place.height / 6), right]
    to_figure = ax.figure.transSubfigure.inverted()
    for _ in range(3):  # square axes do not fill their place, so they move by less
        drawn = ax.get_tightbbox(for_layout_only=True)
        assert drawn is not None
        drawn = drawn.transformed(to_figure)
        left += np.clip(room[0] - drawn.x0, 0, (right - left) / 2)
        right -= np.clip(drawn.x1 - room[2], 0, (right - left) / 2)
        bottom += np.clip(room[1] - drawn.y0, 0, (top - bottom) / 2)
        ax.set_position((left, bottom, right - left, top - bottom))
    ax.set_in_layout(True)  # so that a later tight_layout still arranges them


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
