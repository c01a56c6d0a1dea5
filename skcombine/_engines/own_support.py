"""Running a rule that has only its public `support`."""

import sys
from typing import Any

from skcombine._arguments import as_floats
from skcombine._engines.engine import Engine, rows_in_block
from skcombine._messages import show
from skcombine._outputs.outputs import as_outputs
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats


class SupportEngine(Engine):
    """Calls `support` on all rows at once unless they are sparse, and checks it."""

    reads_every_cell = True

    def __init__(self, rule: Any, table: OutputTable) -> None:
        super().__init__(table.panel, sys.maxsize)
        self.rule = rule
        if table.is_sparse:  # `values` makes each block dense
            self.block_rows = 16 * rows_in_block(self.n_members + self.n_classes)

    @property
    def support_rows(self) -> int:
        return self.block_rows

    def block_support(self, block: OutputTable) -> Floats:
        name, shape = type(self.rule).__name__, (len(block), self.n_classes)
        wanted = f"{name}.support must give numbers from 0 to 1"
        support = as_floats(self.rule.support(as_outputs(block)), wanted)
        if support.shape != shape:
            raise ValueError(
                f"{name}.support must give a row for each row of outputs and a column "
                f"for each class, {shape}; got shape {support.shape}."
            )
        is_valid = (support >= 0) & (support <= 1 + 1e-6)
        if not is_valid.all():
            raise ValueError(
                f"{wanted}; got {show(support[~is_valid][0])}. Give all zeros on a row "
                "that has no vote."
            )
        return support.T
