"""Rules that count labels and learn nothing: the plain vote and the median."""

import numpy as np
from numpy.typing import ArrayLike

from skcombine._checks import check_option, listing, show
from skcombine._data.outputs import OutputTable, Panel
from skcombine._decision import NAMED_FLOORS, Lead, lead_in
from skcombine._labels import Codec, check_labels, distinct
from skcombine._types import Array, Codes, Floats, Indices
from skcombine.rules._base import NARROW, Abilities, BuiltInRule, Engine, rows_in_block
from skcombine.rules._linear import ShareForm, WeightTerm, count_votes, on_grid

_TIE_BREAKS = "member", "first", "prior"
_SHARES = "auto", "all", "cast"


class Vote(BuiltInRule):
    """Count the members' labels. Nothing is learned.

    A class's support is the weight of the members that vote for it, divided by the
    weight of all members. With this rule, a combiner's `alpha` may also be "majority"
    (more than half) or "unanimity".

    Parameters
    ----------
    weights : array-like, default=None
        A weight for each entry of the combiner's `estimators`, dropped ones included.
    tie_break : {"member", "first", "prior"}, default="member"
        Which class wins a tie when `alpha` is None: the one that the earliest member
        voted for, the first in sorted order (as in scikit-learn's `VotingClassifier`),
        or the commonest in training.
    share_of : {"auto", "all", "cast"}, default="auto"
        Whether support is a share of all members, or of those that voted on the row.
        "auto" is "cast" if `fit` was given a `VoteTable`, and otherwise "all".

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[0, 1, -1]], classes=["cat", "dog"])
    >>> rules.Vote(weights=[3, 1, 1], share_of="cast").support(outputs)
    array([[0.75, 0.25]])
    """

    def __init__(
        self,
        weights: ArrayLike | None = None,
        tie_break: str = "member",
        share_of: str = "auto",
    ) -> None:
        self.weights = weights
        self.tie_break = tie_break
        self.share_of = share_of

    def _abilities(self) -> Abilities:
        return Abilities(named_alphas=NAMED_FLOORS)

    def _check_arguments(self, panel: Panel) -> None:
        check_option("tie_break", self.tie_break, _TIE_BREAKS)
        check_option("share_of", self.share_of, _SHARES)
        super()._check_arguments(panel)

    def _member_weights(self, panel: Panel) -> Floats:
        return panel.weights(self.weights)

    def _engine(self, table: OutputTable) -> "VoteForm":
        if self.tie_break not in _TIE_BREAKS or self.share_of not in _SHARES:
            self._check_arguments(table.panel)  # a preset's can be set after its fit
        weights = exact_weights(self._member_weights(table.panel))
        of_cast = self.share_of == "cast"
        if self.share_of == "auto":
            of_cast = table.panel.is_crowd
        form = VoteForm(weights, of_cast, table)
        if self.tie_break == "prior":
            form.tie_order = np.argsort(-form.frequencies.round(12), kind="stable")
        elif self.tie_break == "member":
            form.tie_breakers = weights > 0
        return form


def exact_weights(weights: Floats) -> Floats:
    """Scale weights to at most 1, on a grid where their sums are exact."""
    if weights.min() == weights.max():
        return np.ones(len(weights))
    # A power of two rules out overflow, and keeps whole weights exact.
    return on_grid(np.ldexp(weights, -np.frexp(weights.max())[1]))


class VoteForm(ShareForm):
    """The linear form of the vote, which counts equal votes in bytes."""

    def __init__(self, weights: Floats, of_cast: bool, table: OutputTable) -> None:
        # A member that fit has not seen counts only where it votes, or a row's support
        # would depend on its batch.
        presence = weights * (table.panel.is_new | of_cast)
        super().__init__([WeightTerm(weights, table.n_classes)], table, presence)
        self.base_presence = (weights - presence).sum()
        self.is_relative = of_cast
        # Counting takes a pass for each candidate; with many, one scatter wins.
        is_narrow = min(self.n_members, self.n_classes) <= NARROW
        self.counts_heads = is_narrow and weights.min() == 1 and not table.is_sparse
        if self.counts_heads:  # bytes take less room than floats
            self.block_rows = 4 * rows_in_block(max(self.n_members, 16))
        elif self.is_wide:
            self.block_rows = self.voted_rows

    def totals(self, block: OutputTable) -> Array:
        if self.counts_heads and self.n_classes <= NARROW:
            return _count_agreeing(block.by_member, self.codes)
        return super().totals(block)

    def block_lead(self, block: OutputTable) -> Lead:
        if self.counts_heads and self.n_classes > min(self.n_members, NARROW):
            votes = block.by_member  # only a class that someone voted for can win
            counts = _count_agreeing(votes, votes) * (votes < self.n_classes)
            lead = self._lead_of_votes(votes, counts)
        elif self.is_wide:
            lead = self._lead_of_votes(*self.terms[0].voted(block))  # type: ignore[attr-defined]
        else:
            lead = self.lead_in(self.totals(block), block)
        return lead._replace(support=self.link(lead.support, self.presence_in(block)))


def _count_agreeing(votes: Codes, candidates: Codes) -> Array:
    """Count the votes for each candidate: a class, or one member's row of votes."""
    counts = np.empty((len(candidates), votes.shape[1]), np.min_scalar_type(len(votes)))
    for candidate, count in zip(candidates, counts, strict=True):
        np.add.reduce((votes == candidate).view(np.uint8), axis=0, out=count)
    return counts


class MedianVote(BuiltInRule):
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
        A combiner whose `classes` is None takes its classes from here.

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

    def _abilities(self) -> Abilities:
        return Abilities(order=self.order)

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
        super().__init__(table, max(width, len(steps)))
        self.steps = steps
        self.rising = np.argsort(steps)

    @property
    def default_class(self) -> int:
        return int(self.rising[lead_in(self.frequencies[self.rising, None]).winner[0]])

    def block_support(self, block: OutputTable) -> Floats:
        counts = count_votes(block)
        n_cast = counts.sum(axis=0)
        median, _ = self._middle_votes(counts)
        is_near = np.abs(self.steps[:, None] - self.steps[median]) <= 1
        support = np.zeros_like(counts)
        n_near = (counts * is_near).sum(axis=0)
        support[median, np.arange(len(block))] = n_near / np.maximum(n_cast, 1)
        return support

    def lead_in(self, support: Floats, block: OutputTable) -> Lead:
        lead = super().lead_in(support, block)
        lower, upper = self.steps[self._middle_votes(count_votes(block))]
        return lead._replace(is_alone=lead.is_alone & (upper - lower <= 1))

    def _middle_votes(self, counts: Floats) -> Indices:
        """Give the classes of the lower and the upper middle vote, as (2, rows)."""
        so_far = counts[self.rising].cumsum(axis=0)
        half = so_far[-1] / 2
        places = np.sum([so_far < half, so_far <= half], axis=1)
        return self.rising.take(places, mode="clip")
