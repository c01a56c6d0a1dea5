"""What it costs to ask each member, as given or as timed."""

import time
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from skcombine._messages import listing, show
from skcombine._outputs.poll import Poll
from skcombine._types import Floats, Indices

_ROWS_TIMED_ALONE = 3


def check_names(costs: Any, names: Collection[str], listed: Collection[str]) -> None:
    """Insist that a dict of costs names every member, and nobody who is not listed."""
    if not isinstance(costs, Mapping):
        return
    if strangers := [name for name in costs if name not in listed]:
        raise ValueError(
            f"member_costs names {listing(strangers)}, but the members are "
            f"{listing(names)}."
        )
    if lacking := [name for name in names if name not in costs]:
        raise ValueError(
            f"member_costs has no cost for {listing(lacking)}. Give one for every "
            "member; a free one costs 0."
        )


def check_budget(budget: float | None, costs: Any, names: list[str]) -> None:
    """Insist that a budget pays for at least one of these members."""
    if budget is not None and budget < (given := given_costs(costs, names)).min():
        raise ValueError(
            f"budget={budget} is below the cost of the cheapest member that the rule "
            f"uses, {show(names[given.argmin()])}, and every row needs one. Give a "
            f"budget of at least {given.min()}."
        )


def given_costs(costs: Any, names: list[str]) -> Floats:
    """Give each member its cost from a dict, or 1 if there is none."""
    return np.array([costs[name] if costs else 1 for name in names], dtype=float)


def time_shares(poll: Poll, members: Indices) -> Floats:
    """Ask about every row once, and give each member's share of the time.

    A forest is slow to start and then fast, and a kernel machine is the opposite. The
    size of later batches is not known, so single rows count as much as a large batch.
    """
    rows = np.arange(poll.n_rows)
    parts = np.split(rows, range(1, min(_ROWS_TIMED_ALONE + 1, len(rows))))
    seconds = np.zeros((len(parts), len(poll.panel.names)))
    for part, times in zip(parts, seconds, strict=True):
        poll.ask([], part)  # cutting X is no member's cost
        for member in members.tolist():
            start = time.perf_counter()
            poll.ask([member], part)
            times[member] = time.perf_counter() - start
    alone, together = seconds.min(axis=0), seconds[-1]
    return (alone / alone.sum() + together / together.sum()) / 2
