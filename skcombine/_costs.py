"""What errors and abstentions cost, and the goals that are stated in those terms."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from skcombine._checks import (
    check_amounts,
    check_not_negative,
    check_number,
    listing,
    show,
)
from skcombine._labels import Codec, Spellings, equal_to, kind_of, order_objection
from skcombine._sklearn import as_frame, index_of
from skcombine._types import Array, Floats

MOST_CLASSES = 2000
_FORMS = (
    "error_cost must be a dict {true class: cost} or {(true, answered): cost}, or a "
    "square (true, answered) array"
)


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
        check_not_negative("reject_cost", reject_cost)
        check_error_cost(error_cost)
        return
    check_min_coverage(min_coverage)
    if error_cost is not None:
        raise ValueError(
            f"error_cost={show(error_cost)} has no effect with min_coverage. Give "
            "reject_cost in its place, or leave error_cost out."
        )


def check_min_coverage(share: Any) -> None:
    """Refuse what is no share of the rows to answer."""
    check_number("min_coverage", share, lambda x: 0 < x <= 1, "in (0, 1]")


def check_error_cost(error_cost: Any) -> None:
    """Refuse costs that are in none of the three forms."""
    if not isinstance(error_cost, Mapping | None):
        shape = check_amounts("error_cost", error_cost).shape
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"{_FORMS}; got {show(error_cost)}, of shape {shape}.")
        return
    for key, cost in (error_cost or {}).items():
        if np.ndim(cost) or (isinstance(key, tuple) and len(key) != 2):
            raise ValueError(
                f"{_FORMS}; got the entry {show({key: cost})}. A cost for each row "
                "goes to LeastCostClassifierCV.expected_costs(X, error_cost=...)."
            )
        check_not_negative(f"error_cost[{show(key)}]", cost)


def answer_costs(
    error_cost: Any, truth: Array, answers: Array, classes: Array
) -> Floats:
    """Give what each answer costs; ``classes`` names the sides of an array of costs."""
    is_wrong = answers != truth
    costs = is_wrong.astype(np.float64)
    error_cost = _by_label(error_cost)
    if not isinstance(error_cost, Mapping):
        if len(error_cost) != len(classes):
            raise ValueError(
                f"error_cost has the shape {error_cost.shape}, but the classes are "
                f"{listing(classes)}. Give a row and a column for each, in that order, "
                "or a dict {(true, answered): cost}."
            )
        true, answered = map(Codec(classes).encode, (truth, answers))
        is_listed = np.maximum(true, answered) < len(classes)
        costs[is_listed] = error_cost[true[is_listed], answered[is_listed]]
        return costs
    spellings = Spellings(classes.tolist())
    # A pair is more exact than a class, so it is applied later.
    for key in sorted(error_cost, key=lambda key: isinstance(key, tuple)):
        labels = _labels_in(key)
        for label in labels:
            is_misspelt = label not in spellings.classes and spellings.meanings(label)
            if is_misspelt or kind_of(label) != kind_of(classes[0]):
                raise ValueError(
                    f"error_cost has the key {show(key)}, but the labels are "
                    f"{listing(classes)}. Write each key exactly as its label."
                )
        applies = equal_to(answers, key[1]) if len(labels) == 2 else is_wrong
        costs[equal_to(truth, labels[0]) & applies] = error_cost[key]
    return costs


def cost_matrix(error_cost: Any, classes: Array) -> Floats:
    """Give the (true, answered) costs, from any form of ``error_cost``."""
    check_error_cost(error_cost)
    refuse_stray_costs(error_cost, classes)
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"A table of costs is limited to {MOST_CLASSES:,} classes; got "
            f"{len(classes):,}. TunedAlphaClassifierCV needs no such table."
        )
    truth = np.repeat(classes, len(classes))
    answers = np.tile(classes, len(classes))
    return answer_costs(error_cost, truth, answers, classes).reshape(len(classes), -1)


def expected_costs(proba: Floats, error_cost: Any, classes: Array) -> Floats:
    """Give each answer's cost on each row; a dict may hold a cost for every row."""
    by_row = costs_by_row(error_cost)
    others = {**error_cost, **dict.fromkeys(by_row, 0)} if by_row else error_cost
    shared = cost_matrix(others, classes)
    expected = proba @ shared
    for key, given in by_row.items():
        name = f"error_cost[{show(key)}]"
        costs = check_amounts(name, given)
        if costs.shape != (len(proba),):
            raise ValueError(
                f"{name} must be one number, or one for each of the {len(proba)} rows "
                f"of X; got the shape {costs.shape}."
            )
        is_charged = cost_matrix(others | {key: 1}, classes) - shared
        expected += costs[:, None] * (proba @ is_charged)
    return expected


def costs_by_row(error_cost: Any) -> dict[Any, Any]:
    """Give the entries of a dict that are more than one number."""
    entries = error_cost.items() if isinstance(error_cost, Mapping) else ()
    return {key: cost for key, cost in entries if np.ndim(cost)}


def refuse_stray_costs(error_cost: Any, classes: Array) -> None:
    """Refuse costs that can never be paid, which are likely typos."""
    costs = _by_label(error_cost)
    keys = costs if isinstance(costs, Mapping) else ()
    named = {label for key in keys for label in _labels_in(key)}
    if stray := named - set(classes.tolist()):
        raise ValueError(
            f"error_cost names {listing(stray)}, but there is no such class. Use only "
            f"{listing(classes)} as keys."
        )


def _labels_in(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _by_label(error_cost: Any) -> Mapping[Any, float] | Floats:
    """Give a dict or an array; a frame with labels is read by them."""
    if isinstance(error_cost, Mapping | None):
        return error_cost or {}
    table = np.asarray(error_cost, dtype=np.float64)
    frame = as_frame(error_cost)
    positions: list[Any] = [*range(len(table))]
    if frame is None or frame.columns[0] == "column_0":  # as polars names no header
        return table
    index = index_of(error_cost)
    columns = frame.columns
    rows = positions if index is None else index.tolist()
    if rows == positions and set(columns) != set(positions):  # the header serves both
        rows = columns
    if rows == columns == positions:
        return table
    return dict(zip(itertools.product(rows, columns), table.flat, strict=True))


def refuse_cost_order(error_cost: Any, declared: Any) -> None:
    """Refuse an array of costs that may be in the order of ``classes=``, or sorted."""
    if not isinstance(_by_label(error_cost), Mapping) and order_objection(declared):
        raise ValueError(
            "An array of error_cost is read with the classes in sorted order, but "
            f"{order_objection(declared)}. Give a dict {{(true, answered): cost}}, or "
            "sort both classes= and the array."
        )
