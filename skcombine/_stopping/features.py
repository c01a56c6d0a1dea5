"""What a cascade's logistic stages read of each member's output."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from skcombine._outputs.table import OutputTable
from skcombine._types import Floats

_LEAST_PROBABILITY = 1e-3
_LOG_SCALE = 4  # brings a logarithm to about the size of a probability
_QUANTILES = np.linspace(0, 1, 101)


class Scales(NamedTuple):
    """The scale of each member's scores and confidences, as seen in fit."""

    spreads: Floats  # the usual size of its scores, or 0 if they are probabilities
    quantiles: Floats  # of its confidences, as (members, levels); NaN if it has none

    @classmethod
    def of(cls, table: OutputTable) -> Self:
        """Measure the members on these rows."""
        n_members, stated = len(table.member_names), table.confidence
        spreads = np.zeros(n_members)
        quantiles = np.full((n_members, len(_QUANTILES)), np.nan)
        for member, is_cast in enumerate(table.is_cast()):
            scores = table.by_member[member, is_cast]
            if not table.holds_votes and np.any((scores < 0) | (scores > 1 + 1e-3)):
                gaps = np.abs(_behind(scores))
                gaps = gaps[(gaps > 0) & np.isfinite(gaps)]
                spreads[member] = np.median(gaps) if len(gaps) else 1
            if stated is not None and not np.isnan(stated[member]).all():
                quantiles[member] = np.nanquantile(stated[member], _QUANTILES)
        return cls(spreads, quantiles)

    def features(self, table: OutputTable, member: int) -> Floats:
        """Give one member's (rows, features), which are 0 where it has no output."""
        output, quantiles = table.by_member[member], self.quantiles[member]
        if table.holds_votes:
            parts = [1.0 * (output[:, None] == np.arange(table.n_classes))]
        else:
            proba = self._probabilities(table, member)
            parts = [proba, np.log(np.maximum(proba, _LEAST_PROBABILITY)) / _LOG_SCALE]
        if not np.isnan(quantiles[0]):
            stated = np.full(len(table), np.nan)
            if table.confidence is not None:
                stated = table.confidence[member]
            # A confidence may have any scale, so its rank stands in, from -1 to 1.
            below = np.searchsorted(quantiles, stated, "left")
            ranks = (below + np.searchsorted(quantiles, stated, "right")) / len(
                quantiles
            )
            parts.append(parts[0] * np.where(np.isnan(stated), 0, ranks - 1)[:, None])
        return np.nan_to_num(np.hstack(parts))

    def _probabilities(self, table: OutputTable, member: int) -> Floats:
        scores, midpoints = table.by_member[member], table.panel.midpoints
        if midpoints is not None and midpoints[member]:  # a poll mirrors it only last
            scores = np.column_stack(
                [2 * midpoints[member] - scores[:, 1], scores[:, 1]]
            )
        if not (spread := self.spreads[member]):
            return np.clip(scores, 0, 1)
        return special.softmax(_behind(scores) / spread, axis=1)


def _behind(scores: Floats) -> Floats:
    """Give each score less its row's highest, which may be infinite."""
    finite = np.clip(scores, -1e150, 1e150)
    return finite - finite.max(axis=1, keepdims=True)
