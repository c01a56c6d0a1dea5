"""What errors and abstentions cost, and the goals that are stated in those terms."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from skcombine._arguments import check_number
from skcombine._labels import equal_to
from skcombine._messages import listing, show, warn
from skcombine._types import Array, Floats


def check_goal(reject_cost: Any, error_cost: Any, min_coverage: Any) -> None:
    """Insist on exactly one goal, with sensible numbers."""
    if (reject_cost is None) == (min_coverage is None):
        raise ValueError(
            "Give exactly one of reject_cost and min_coverage; got "
            f"reject_cost={show(reject_cost)} and min_coverage={show(min_coverage)}. "
            "reject_cost=0.2 says that an abstention costs a fifth of an error, and "
            "seeks the least cost. min_coverage=0.8 seeks the best accuracy while "
            "answering at least 80% of the rows."
        )
    if min_coverage is None:
        check_costs(reject_cost, error_cost)
        return
    check_number("min_coverage", min_coverage, lambda x: 0 < x <= 1, "in (0, 1]")
    if error_cost is not None:
        raise ValueError(
            f"error_cost={show(error_cost)} has no effect with min_coverage. Give "
            "reject_cost in its place, or leave error_cost out."
        )


def check_costs(reject_cost: Any, error_cost: Any) -> None:
    """Refuse costs that are negative, infinite or in the wrong form."""
    if not isinstance(error_cost, Mapping | None):
        raise ValueError(
            f"error_cost must be a dict {{true class: cost}}; got {show(error_cost)}."
        )
    costs = {f"error_cost[{show(k)}]": cost for k, cost in (error_cost or {}).items()}
    for name, cost in {"reject_cost": reject_cost, **costs}.items():
        check_number(name, cost, lambda x: 0 <= x < math.inf, "finite and at least 0")


def error_costs(error_cost: Mapping[Any, float] | None, truth: Array) -> Floats:
    """Give what an error on each row would cost."""
    costs = np.ones(len(truth))
    for label, cost in (error_cost or {}).items():
        if isinstance(label, str) != isinstance(truth[0], str):
            raise ValueError(
                f"error_cost has the key {show(label)}, but the true labels are of "
                f"another kind, such as {show(truth[0])}. Use the labels as keys."
            )
        costs[equal_to(truth, label)] = cost
    return costs


def warn_of_stray_costs(
    error_cost: Mapping[Any, float], classes: Iterable[Any]
) -> None:
    """Warn about a cost that can never be paid, which is likely a typo."""
    if stray := error_cost.keys() - set(classes):
        warn(f"error_cost names {listing(stray)}, but there is no such class.")
