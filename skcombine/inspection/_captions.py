"""Short forms of names and of alpha, for reports and plots alike."""

from collections.abc import Mapping
from typing import Any


def short_name(name: object, most: int) -> str:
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
    if isinstance(alpha, str):
        return f"alpha='{alpha}'"
    return "alpha=None" if alpha is None else f"alpha={float(alpha):.4g}"
