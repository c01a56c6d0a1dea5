"""What ``alpha`` asks of a winner's support."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from skcombine._arguments import is_number
from skcombine._messages import listing, show
from skcombine._types import Array, Floats

#: Relative slacks that keep rounding from moving a decision.
ALPHA_SLACK = 1e-7
TIE_SLACK = 1e-9

NAMED_FLOORS = {"majority": 0.5 * (1 + TIE_SLACK), "unanimity": 1 - ALPHA_SLACK}


def floor_of(alpha: Any) -> Any:
    """Give the least support that counts as reaching alpha."""
    return alpha * (1 - ALPHA_SLACK)


def class_floors(
    alpha: Any, classes: Array, named: Mapping[str, float], hint: str = ""
) -> Floats | None:
    """Give the support that each class needs to win, or None never to abstain."""
    if alpha is None:
        return None
    if isinstance(alpha, str) and alpha in named:
        return np.full(len(classes), named[alpha])
    if _is_threshold(alpha):
        return np.full(len(classes), floor_of(float(alpha)))
    if not isinstance(alpha, Mapping):
        words = "".join(f"{word!r}, " for word in named)
        raise ValueError(
            f"alpha must be None, a number in (0, 1], infinity, {words}or a dict "
            f"{{class: number}}; got {show(alpha)}.{hint}"
        )
    floors = dict.fromkeys(classes.tolist(), 0.0)
    for label, threshold in alpha.items():
        if label not in floors:
            raise ValueError(
                f"alpha has the key {show(label)}, which is not a class. The classes "
                f"are {listing(floors)}."
            )
        if not _is_threshold(threshold):
            raise ValueError(
                f"alpha[{show(label)}] must be a number in (0, 1] or infinity; got "
                f"{show(threshold)}. Leave a class out to give it no floor."
            )
        floors[label] = floor_of(float(threshold))
    return np.array(list(floors.values()))


def _is_threshold(alpha: Any) -> bool:
    return is_number(alpha) and (0 < floor_of(float(alpha)) <= 1 or alpha == math.inf)
