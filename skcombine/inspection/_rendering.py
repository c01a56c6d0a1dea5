"""A page of headings, sentences and tables, as text or as HTML."""

import textwrap
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

_WIDTH = 80
_FIRST_ROWS, _LAST_ROWS = 8, 3  # what text keeps of a long table

# No colours but translucent grey, so that the page suits light and dark notebooks.
_RULE = "border-bottom:1px solid #8886"
_CELL = "padding:.15em .7em;white-space:nowrap"


class Heading(NamedTuple):
    """The line that names a page."""

    text: str


class Table(NamedTuple):
    """A column of names, and columns of numbers that are already written out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_whole: bool = False  # text keeps its middle, however long it is


Block: TypeAlias = Heading | Table | str


def as_text(page: Sequence[Block]) -> str:
    """Write a page for a terminal, leaving out the middle of a long table."""
    return "\n\n".join(map(_text_block, page))


def as_html(page: Sequence[Block]) -> str:
    """Write a page for a notebook, where a long table scrolls."""
    body = "\n".join(map(_html_block, page))
    # The classes keep Jupyter's MathJax from reading dollar signs in names.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="max-width:46em;line-height:1.4">\n{body}\n</div>'
    )


def _text_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"{block.text}\n{'=' * len(block.text)}"
    if isinstance(block, str):
        return textwrap.fill(block, _WIDTH, break_on_hyphens=False)
    rows = [block.header, *block.rows]
    n_hidden = len(block.rows) - _FIRST_ROWS - _LAST_ROWS
    if n_hidden > 1 and not block.is_whole:
        gap = [f"({n_hidden:,} more)"] + [""] * (len(block.header) - 1)
        rows[1 + _FIRST_ROWS : -_LAST_ROWS] = [gap]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, numbers, others)]).rstrip()
        for name, *numbers in rows
    )


def _html_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"<h4>{escape(block.text)}</h4>"
    if isinstance(block, str):
        return f'<p style="margin:.6em 0">{escape(block)}</p>'
    header = _html_row(block.header, "th", f"{_CELL};{_RULE}")
    rows = "\n".join(_html_row(row, "td", _CELL) for row in block.rows)
    return (
        '<div style="max-height:22em;max-width:100%;width:fit-content;overflow:auto">'
        '<table style="border-collapse:collapse;font-variant-numeric:tabular-nums">'
        f"<thead>{header}</thead><tbody>{rows}</tbody></table></div>"
    )


def _html_row(cells: Sequence[str], tag: str, style: str) -> str:
    written = (
        f'<{tag} style="{style};text-align:{"right" if column else "left"}">'
        f"{escape(cell)}</{tag}>"
        for column, cell in enumerate(cells)
    )
    return f"<tr>{''.join(written)}</tr>"


def short_name(name: object, most: int) -> str:
    """Fit a name on one line, keeping its end, which often tells members apart."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    if len(text) <= most:
        return text
    end = (most - 3) // 2
    return f"{text[: most - 3 - end]}...{text[-end:]}"


def plain_alpha(alpha: Any) -> Any:
    """Give any form of alpha in built-in types."""
    if isinstance(alpha, Mapping):
        return {np.asarray(label).item(): float(alpha[label]) for label in alpha}
    if isinstance(alpha, str):
        return str(alpha)
    return None if alpha is None else float(alpha)


def alpha_caption(alpha: Any) -> str:
    """Write alpha as an argument, unless it is a dict of any length."""
    if isinstance(alpha, Mapping):
        return "alpha by class"
    if isinstance(alpha, str):
        return f"alpha='{alpha}'"
    return "alpha=None" if alpha is None else f"alpha={float(alpha):.4g}"


def decimals_for(numbers: ArrayLike) -> int:
    """Give the decimals, from 2 to 6, that tell numbers from each other and from 0."""
    values = np.append(numbers, 0)
    values = np.unique(values[np.isfinite(values)].round(9))
    is_enough = (len(np.unique(values.round(n))) == len(values) for n in range(2, 6))
    return 2 + [*is_enough, True].index(True)


def count(number: int, noun: str) -> str:
    """Write a number of things, such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
