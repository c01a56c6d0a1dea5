"""The median of votes on ordered classes."""

import numpy as np
from numpy.typing import ArrayLike

from skcombine._engines.engine import Engine, rows_in_block
from skcombine._engines.evidence import WeightEvidence
from skcombine._labels import Codec, check_labels, distinct
from skcombine._lead import Lead, lead_in
from skcombine._messages import listing, show
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices
from skcombine.rules._base import ADDS_UP, Abilities, BlockwiseRule


class MedianVote(BlockwiseRule):
    """Answer the middle vote, for classes that have an order, such as grades.

    With an even number of votes, the answer is the lower of the two middle ones. Its
    support is the share of the cast votes that lie within one step of it, and the
    other classes have none. Two middle votes that are more than one step apart are a
    tie, on which any `alpha` abstains. A step leads from one class to the next, so list
    the grades that nobody gave too. Nothing is learned.

    Parameters
    ----------
    order : list, default=None
        The classes from lowest to highest. Text labels need it; numbers are sorted.
        A combiner whose `classes` is None takes its classes from here. With no `y`
        and no `alpha`, a row with no vote gets the lowest.

    Examples
    --------
    The plain vote would call these grades a three-way tie, and answer 1:

    >>> from skcombine import Combiner, rules
    >>> median = Combiner("precomputed", rules.MedianVote(order=[1, 2, 3, 4, 5]))
    >>> median.fit([[1, 4, 5]]).predict([[1, 4, 5]])
    array([4])
    >>> median.predict_support([[1, 4, 5]]).round(2)
    array([[0.  , 0.  , 0.  , 0.67, 0.  ]])
    """

    def __init__(self, order: ArrayLike | None = None) -> None:
        self.order = order

    def _declared(self) -> Abilities:
        return ADDS_UP._replace(order=self.order, settles=False, exports=False)

    def _check_arguments(self, panel: Panel) -> None:
        self._steps(panel.classes)

    def _engine(self, table: OutputTable) -> Engine:
        return _MedianEngine(self._steps(table.classes), table)

    def _steps(self, classes: Array) -> Indices:
        """Give each class's place in the order."""
        if self.order is None:
            if isinstance(classes[0], str):
                raise ValueError(
                    f"MedianVote needs to know the order of {listing(classes)}. List "
                    "them from lowest to highest, as in order=['poor', 'fair', 'good']."
                )
            return np.argsort(np.argsort(classes))
        order = check_labels(self.order, "order")
        steps = Codec(order).encode(classes).astype(np.intp)
        if steps.max() >= len(order) or len(distinct(order)) < len(order):
            raise ValueError(
                f"order must list each of the classes ({listing(classes)}) once; got "
                f"{show(order)}."
            )
        return steps


class _MedianEngine(Engine):
    def __init__(self, steps: Indices, table: OutputTable) -> None:
        width = 1 if table.is_sparse else len(table.member_names)
        super().__init__(table.panel, rows_in_block(max(width, len(steps))))
        self.steps, self.rising = steps, np.argsort(steps)
        self.votes = WeightEvidence(np.ones(self.n_members), self.n_classes)

    @property
    def default_class(self) -> int:
        return int(self.rising[lead_in(self.frequencies[self.rising, None]).winner[0]])

    def block_support(self, block: OutputTable) -> Floats:
        counts = self.votes.total(block)
        n_cast, (median, _) = counts.sum(axis=0), self._middle_votes(counts)
        is_near = np.abs(self.steps[:, None] - self.steps[median]) <= 1
        support = np.zeros_like(counts)
        n_near = (counts * is_near).sum(axis=0)
        support[median, np.arange(len(block))] = n_near / np.maximum(n_cast, 1)
        return support

    def lead_in(self, support: Floats, block: OutputTable) -> Lead:
        lead = super().lead_in(support, block)
        lower, upper = self.steps[self._middle_votes(self.votes.total(block))]
        return lead._replace(is_alone=lead.is_alone & (upper - lower <= 1))

    def _middle_votes(self, counts: Floats) -> Indices:
        """Give the classes of the lower and the upper middle vote, as (2, rows)."""
        so_far = counts[self.rising].cumsum(axis=0)
        half = so_far[-1] / 2
        return self.rising[np.argmax([so_far >= half, so_far > half], axis=1)]
