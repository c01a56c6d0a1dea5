"""Running a rule over many rows, a block at a time."""

from collections.abc import Callable

import numpy as np

from skcombine._rules.decision import Lead
from skcombine._rules.evidence import rows_in_block
from skcombine._rules.rule import Rule
from skcombine._threads import in_threads
from skcombine._types import Array, Floats

_ROWS_A_TASK = 1 << 17


def answers(
    rule: Rule, outputs: Array, floors: Floats | None, labels: Array, n_jobs: int | None
) -> Array:
    """Decide each row, and name the answer from ``labels``."""
    answered = np.empty(outputs.shape[1], labels.dtype)

    def fill(rows: slice) -> None:
        codes = rule.decide(outputs[:, rows], floors)
        labels.take(codes, out=answered[rows], mode="clip")

    _for_each_block(fill, len(answered), rule.block_rows, n_jobs)
    return answered


def leads(rule: Rule, outputs: Array, n_jobs: int | None) -> Lead:
    """Find each row's lead, without holding every class's support."""
    n_rows = outputs.shape[1]
    winners = np.empty(n_rows, np.min_scalar_type(rule.n_classes))
    lead = Lead(winners, np.empty(n_rows, dtype=bool), np.empty(n_rows))

    def fill(rows: slice) -> None:
        for whole, part in zip(lead, rule.lead(outputs[:, rows]), strict=True):
            whole[rows] = part

    _for_each_block(fill, n_rows, rule.block_rows, n_jobs)
    return lead


def supports(rule: Rule, outputs: Array, n_jobs: int | None) -> Floats:
    """Give the (rows, classes) support."""
    support = np.empty((outputs.shape[1], rule.n_classes))

    def fill(rows: slice) -> None:
        support[rows] = rule.support(outputs[:, rows]).T

    block_rows = min(rule.block_rows, rows_in_block(rule.n_classes))
    _for_each_block(fill, len(support), block_rows, n_jobs)
    return support


def _for_each_block(
    fill: Callable[[slice], None], n_rows: int, block_rows: int, n_jobs: int | None
) -> None:
    task_rows = block_rows * max(1, _ROWS_A_TASK // block_rows)

    def fill_span(first: int) -> None:
        for start in range(first, min(first + task_rows, n_rows), block_rows):
            fill(slice(start, start + block_rows))

    in_threads(fill_span, range(0, n_rows, task_rows), n_jobs)
