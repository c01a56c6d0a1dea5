"""Handing results to the user: as text, as HTML, and in built-in types."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from html import escape
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

#: Columns under their titles. The first holds names, and the others numbers as text.
Table: TypeAlias = dict[str, list[Any]]
Block: TypeAlias = Table | str

#: Of a longer table, text keeps the first eight lines and the last three.
MOST_LINES = 12


class Result:
    """Prints as text, and renders as HTML in a notebook."""

    _most_lines: float = MOST_LINES

    def _page(self, is_html: bool) -> Iterator[Any]:
        """Give a title and then blocks, which may be empty."""
        raise NotImplementedError

    def __repr__(self) -> str:
        title, *blocks = filter(None, self._page(is_html=False))
        texts = (_as_text(block, self._most_lines) for block in blocks)
        return f"{title}\n{'=' * len(title)}\n\n" + "\n\n".join(texts)

    def _repr_html_(self) -> str:
        title, *blocks = filter(None, self._page(is_html=True))
        body = "\n".join(map(_as_html, blocks))
        # The classes keep Jupyter's MathJax from reading dollar signs in names.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="max-width:46em;'
            f'line-height:1.4">\n<h4>{escape(title)}</h4>\n{body}\n</div>'
        )


def _as_text(block: Block, most_lines: float) -> str:
    if isinstance(block, str):
        return textwrap.fill(short_name(block, 2000), 80, break_on_hyphens=False)
    columns: list[list[str]] = []
    for title, cells in block.items():
        if len(cells) > most_lines:
            gap = "" if columns else f"({len(cells) - 11:,} more)"
            cells = [*cells[:8], gap, *cells[-3:]]
        texts = [short_name(cell, 44) for cell in [title, *cells]]
        justify = str.rjust if columns else str.ljust
        width = max(map(len, texts))
        columns.append([justify(text, width) for text in texts])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _as_html(block: Block) -> str:
    if isinstance(block, str):
        return f'<p style="margin:.6em 0">{escape(block)}</p>'
    # The one colour is a translucent grey, which suits light and dark notebooks.
    header = _html_row(block, "th", "border-bottom:1px solid #8886;")
    rows = "\n".join(map(_html_row, zip(*block.values(), strict=True)))
    return (
        '<div style="margin:1.2em 0;max-height:22em;max-width:100%;width:fit-content;'
        'overflow:auto"><table style="border-collapse:collapse;'
        'font-variant-numeric:tabular-nums">'
        f"<thead>{header}</thead><tbody>{rows}</tbody></table></div>"
    )


def _html_row(cells: Iterable[Any], tag: str = "td", style: str = "") -> str:
    written = "".join(
        f'<{tag} style="{style}padding:.15em .7em;white-space:nowrap;text-align:'
        f'{"right" if column else "left"}">{escape(short_name(cell, 80))}</{tag}>'
        for column, cell in enumerate(cells)
    )
    return f"<tr>{written}</tr>"


def plain(value: Any) -> Any:
    """Turn nested dicts, lists and arrays into built-in types, with None for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [*map(plain, value)]
    if isinstance(value, Fraction):
        return float(value)
    return None if value != value else value


def records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn columns into a dict for each row. A short column ends in None."""
    rows = zip_longest(*columns.values())
    return [dict(zip(columns, row, strict=True)) for row in rows]


def short_name(name: object, most: int = 30) -> str:
    """Fit a name on one line, keeping its end, which often tells members apart."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(name))
    if len(text) <= most:
        return text
    end = (most - 3) // 2
    return f"{text[: most - 3 - end]}...{text[-end:]}"


def alpha_caption(alpha: Any) -> str:
    """Write alpha as an argument, unless it is a dict of any length."""
    if isinstance(alpha, Mapping):
        return "alpha by class"
    if isinstance(alpha, str | None):
        return f"alpha={plain(alpha)!r}"
    return f"alpha={float(alpha):.4g}"


def decimals_for(numbers: ArrayLike, fewest: int = 2) -> int:
    """Give the decimals, up to 9, that tell numbers from each other and from 0."""
    values = np.unique(np.append(numbers, 0).round(9))
    enough = (n for n in range(fewest, 9) if np.diff(values.round(n)).all())
    return next(enough, 9)


def count(number: int, noun: str) -> str:
    """Write a number of things, such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
