"""What a rule is, and how the package runs one, a block of rows at a time."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcombine._checks import as_counts, as_floats, check_sample_weight, show
from skcombine._data.outputs import OutputTable, Panel
from skcombine._decision import (
    TIE_SLACK,
    Lead,
    first_leader,
    lead_in,
    tied_for_top,
)
from skcombine._estimator import VersionedMixin
from skcombine._labels import code_type
from skcombine._parallel import in_threads
from skcombine._types import Array, Codes, Floats, Indices, Mask
from skcombine.rules._outputs import Outputs, as_outputs, table_in

ANOTHER_RULE = "Try rules.Auto, or use that member alone."
NARROW = 48  # up to this many classes, a pass over the rows for each is the fastest way
_BLOCK_CELLS = 1 << 17  # small enough for the cache, large enough to repay each call

#: From some tied rows and their (candidates, rows) leaders to the class that wins each.
TieWinner: TypeAlias = Callable[[Indices, Mask], Codes]


class Abilities(NamedTuple):
    """What the package has to know about a rule, besides its level."""

    reads_silence: bool = False  # a missing vote is evidence
    mixes_levels: bool = False  # each member may have its own, and its own scale
    counts_any_vote: bool = False  # even an inactive member's ends a row's silence
    trusts_new_members: bool = False  # those of a VoteTable that fit has not seen
    spares_unlabelled: bool = False  # it needs no y, nor live votes on rows with none
    clear_rows: float = 0.0  # the strength of `with_clear_rows`, if fit needs every y
    needs_few_rows: bool = False  # so that cv="auto" may stop before its last fold
    order: Any = None  # the classes from lowest to highest, if its arguments give them
    named_alphas: Mapping[str, float] = {}
    alpha_hint: str = ""
    advice_if_behind: str = ANOTHER_RULE  # none if it may lose to a member by design


class Rule(VersionedMixin, BaseEstimator, ABC):
    """The base class of rules. Subclass it and write `support` to make your own.

    As in scikit-learn, a rule's constructor only stores its arguments, and `fit` sets
    attributes whose names end in an underscore. Leave `fit` out if the rule learns
    nothing; the combiner then skips cross-validation. Ties, `alpha`, the wrappers, the
    report and pickling work with any rule.

    A rule that defines `partial_fit(outputs, y, sample_weight=None)` gives its combiner
    `partial_fit`, if each member is trained, precomputed or has `partial_fit` itself.
    If such a rule has no `fit`, a fresh copy of it gets all validation rows as one
    batch. If a batch fails, the combiner stays as it was. A later `VoteTable` may bring
    new members, which come last in `outputs.member_names`.

    You can also subclass a built-in rule, and your methods are never skipped. With your
    own `fit`, the combiner has `partial_fit` only if you write that too. With your own
    `support`, `early_exit` asks every member, `prune` keeps them all, and the rule
    cannot be exported.

    Attributes
    ----------
    level : {"label", "probability", "score"}
        What the rule needs from each member: `predict` (the default), `predict_proba`,
        or either `predict_proba` or `decision_function`.
    requires_y : bool
        Whether `fit` needs every row's true class, which is the default. If False, its
        `y` may be None, or -1 on unlabelled rows.

    Examples
    --------
    This rule believes the first member that gives a vote:

    >>> import numpy as np
    >>> from skcombine import Combiner, rules
    >>> class FirstVote(rules.Rule):
    ...     def support(self, outputs):
    ...         votes = outputs.values
    ...         first = np.take_along_axis(votes, (votes >= 0).argmax(1)[:, None], 1)
    ...         return first == np.arange(outputs.n_classes)
    >>> votes = [["a", "b", "b"], [None, "b", "a"]]
    >>> combiner = Combiner("precomputed", FirstVote(), classes=["a", "b"]).fit(votes)
    >>> combiner.predict(votes).tolist()
    ['a', 'b']

    This one counts each vote by its member's right votes so far. `outputs.values` takes
    much memory on a sparse `VoteTable`, so it lists only the votes that were cast:

    >>> class RightSoFar(rules.Rule):
    ...     def partial_fit(self, outputs, y, sample_weight=None):
    ...         rows, voters, codes = outputs.to_long()
    ...         weight = 1 if sample_weight is None else sample_weight[rows]
    ...         before = getattr(self, "trust_", [])
    ...         self.trust_ = np.ones(len(outputs.member_names))
    ...         self.trust_[: len(before)] = before
    ...         np.add.at(self.trust_, voters, weight * (codes == y[rows]))
    ...         return self
    ...     def support(self, outputs):
    ...         rows, voters, codes = outputs.to_long()
    ...         totals = np.zeros((len(outputs), outputs.n_classes))
    ...         np.add.at(totals, (rows, codes), self.trust_[voters])
    ...         return totals / self.trust_.sum()
    >>> stream = Combiner("precomputed", RightSoFar())
    >>> stream = stream.partial_fit([["a", "b"], ["b", None]], ["a", "b"])
    >>> stream.partial_fit([["b", "a"]], ["b"]).predict_support([["a", "b"]])
    array([[0.8, 0.2]])
    """

    level: str = "label"
    requires_y: ClassVar[bool] = True
    #: Whether a `partial_fit`, if there is one, was written for today's `fit`.
    _has_fitting_batches: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)  # type: ignore[no-untyped-call]
        # As __eq__ does with __hash__, a new fit voids an inherited partial_fit.
        if vars(cls).keys() & {"fit", "partial_fit"}:
            cls._has_fitting_batches = "partial_fit" in vars(cls)

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from the members' outputs on rows that they were not trained on.

        Parameters
        ----------
        outputs : Outputs
            The members' outputs on the validation rows.
        y : ndarray of shape (n_rows,)
            Each row's true class, as its position in `outputs.classes`.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted rule.
        """
        return self

    @abstractmethod
    def support(self, outputs: Outputs) -> Floats:
        """Say how strongly the outputs favour each class.

        Parameters
        ----------
        outputs : Outputs
            The members' outputs on the rows to answer.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Numbers from 0 to 1. A row of zeros means that there was no vote.
        """

    # What a built-in rule overrides.

    def _abilities(self) -> Abilities:
        """Describe this rule, given its arguments."""
        return Abilities()

    def _check_arguments(self, panel: Panel) -> None:
        """Refuse bad arguments. A combiner calls this before it fits any member."""

    def _member_weights(self, panel: Panel) -> Floats | None:
        """Give each member's weight, if one number describes it."""
        return None

    def _updater(self) -> Callable[..., Self] | None:
        """Give a function like `fit` that adds one more batch to a copy."""
        if not (self._has_fitting_batches and hasattr(self, "partial_fit")):
            return None

        def updated(*batch: Any, **weight: Any) -> Any:
            twin: Any = copy.deepcopy(self)  # so that a failure changes nothing
            twin.partial_fit(*batch, **weight)
            return twin

        return updated


class BuiltInRule(Rule):
    """A rule whose arithmetic the package can run without the public `support`."""

    #: The fitted arrays that have an entry for each member, for `Combiner.prune`.
    _member_arrays: ClassVar[tuple[str, ...]] = ()

    def support(self, outputs: Outputs) -> Floats:
        """Give the (rows, classes) support, which is all zero on a row with no vote."""
        table = self._check_level(outputs)
        if isinstance(self, LearningRule):
            check_is_fitted(self)
        return self._engine(table).support(table)

    @abstractmethod
    def _engine(self, table: OutputTable) -> "Engine":
        """Get ready to run on these outputs, or on others of the same members."""

    def _check_arguments(self, panel: Panel) -> None:
        self._member_weights(panel)

    def _active_members(self, panel: Panel) -> Mask:
        """Mark the members whose outputs can change the support."""
        weights = self._member_weights(panel)
        return np.ones(len(panel.names), bool) if weights is None else weights != 0

    def _pruned(self, is_kept: Mask) -> Self:
        """Copy the fitted rule for only the marked members."""
        pruned = copy.copy(self)
        for name in self._member_arrays:
            if (array := getattr(self, name)) is not None:
                setattr(pruned, name, array[is_kept])
        return pruned

    def _check_level(self, outputs: Outputs) -> OutputTable:
        """Refuse outputs of the wrong kind, which only a direct call can bring."""
        wants_votes = self.level == "label"
        if isinstance(outputs, Outputs):
            table = table_in(outputs)
            if table.holds_votes == wants_votes or self.level == "auto":
                return table
        wanted = "labels" if wants_votes else "a score for each class"
        raise TypeError(
            f"{type(self).__name__} takes a rules.Outputs that holds {wanted}; got "
            f"{show(outputs)}. To use the rule on X, give it to a Combiner."
        )


class LearningRule(BuiltInRule):
    """A built-in rule that learns from validation rows."""

    def fit(
        self, outputs: Outputs, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from the members' outputs, as in `Rule.fit`, and return self."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        self._fit(table, truth, as_counts(weight))
        return self

    def _check_arguments(self, panel: Panel) -> None:
        """Refuse nothing by default, since the weights are yet to be learned."""

    @abstractmethod
    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Learn from checked outputs, and each row's class code and weight."""

    def _check_fit(
        self, outputs: Outputs, y: Any, sample_weight: Any
    ) -> tuple[OutputTable, Indices, Floats]:
        """Check all that `fit` is given: the outputs, the classes and the weights."""
        table = self._check_level(outputs)
        self._check_arguments(table.panel)
        lowest = 0 if self.requires_y else -1
        codes = np.full(len(table), -1) if y is None else np.asarray(y)
        is_codes = codes.shape == (len(table),) and codes.dtype.kind in "iu"
        if not (is_codes and lowest <= codes.min() <= codes.max() < table.n_classes):
            raise ValueError(
                f"y must hold a class's position, from {lowest} to "
                f"{table.n_classes - 1}, for each of the {len(table)} rows; got "
                f"{show(y)}."
            )
        weight = check_sample_weight(sample_weight, len(codes))
        return table, codes.astype(np.intp), weight

    def _rows_to_learn_from(self, table: OutputTable, weight: Floats) -> Indices:
        """Give the usable validation rows, for a rule that cannot do without any."""
        rows = np.flatnonzero(table.shared_rows() & (weight > 0))
        if not len(rows):
            raise ValueError(
                f"{type(self).__name__} has nothing to learn from: no validation row "
                "has both a vote and a positive weight. Label rows that have votes, "
                "or use a rule that learns nothing, such as Vote or SoftVote."
            )
        return rows


class WholeTableRule(LearningRule):
    """A rule whose support is no sum over the members, and may need the rows' X."""

    def _engine(self, table: OutputTable) -> "Engine":
        return SupportEngine(self._support, table)

    @abstractmethod
    def _support(self, table: OutputTable) -> Floats:
        """Give the (rows, classes) support, which is all zero on a row with no vote."""


def learns(rule: Rule) -> bool:
    """Tell whether a rule has anything to fit."""
    return type(rule).fit is not Rule.fit or hasattr(rule, "partial_fit")


def has_engine(rule: Rule) -> TypeGuard[BuiltInRule]:
    """Tell a built-in rule from one with its own `support`, which is never skipped."""
    return type(rule).support is BuiltInRule.support


def abilities_of(rule: Rule) -> Abilities:
    """Describe a rule, given its arguments."""
    return rule._abilities()  # noqa: SLF001


def check_rule(rule: Rule, panel: Panel) -> None:
    """Refuse a rule's bad arguments, and sizes past its limits."""
    rule._check_arguments(panel)  # noqa: SLF001


def updater_of(rule: Rule) -> Callable[..., Rule] | None:
    """Give a function like `fit` that adds a batch to a copy; None if there is none."""
    return rule._updater()  # noqa: SLF001


def active_members_of(rule: Rule, panel: Panel) -> Mask:
    """Mark the members whose outputs can change a rule's support; all, if none can."""
    if has_engine(rule):
        is_active = rule._active_members(panel)  # noqa: SLF001
        if is_active.any():
            return is_active
    return np.ones(len(panel.names), dtype=bool)


def engine_of(rule: Rule, table: OutputTable) -> "Engine":
    """Get a rule ready to run on these outputs, or on others of the same members."""
    engine: Engine
    if has_engine(rule):
        engine = rule._engine(table)  # noqa: SLF001
    else:
        engine = SupportEngine(partial(_checked_support, rule), table)
    is_open = engine.tie_order is None and table.panel.ties_by_member
    if is_open and table.holds_votes and learns(rule):
        is_active = active_members_of(rule, table.panel)
        engine.tie_breakers = np.ones(engine.n_members, dtype=bool)
        engine.tie_breakers[: len(is_active)] = is_active
    return engine


def _checked_support(rule: Rule, table: OutputTable) -> Floats:
    """Call a user's `support`, and refuse what is not (rows, classes) shares."""
    name = type(rule).__name__
    shape = (len(table), table.n_classes)
    wanted = f"{name}.support must give numbers from 0 to 1"
    support = as_floats(rule.support(as_outputs(table)), wanted)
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
    return support


def weight_argument(sample_weight: Any) -> dict[str, Any]:
    """Pass weights only if there are any, since a user's method may not take them."""
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def rows_in_block(cells_per_row: int) -> int:
    """Give the number of rows to combine at once."""
    return max(16, _BLOCK_CELLS // cells_per_row)


def classes_first(values: Floats) -> Floats:
    """Turn (rows, classes) into (classes, rows), laid out for sums over the classes."""
    return np.ascontiguousarray(values.T) if values.shape[1] <= NARROW else values.T


class Bounds(NamedTuple):
    """The (classes, rows) range of final scores, to which supports are proportional."""

    lowest: Floats
    highest: Floats
    whole: Floats | None = None  # what they are shares of, if not of their own sum


class Omissions(NamedTuple):
    """What becomes of rows that each lose one member. A row can be here many times."""

    rows: Indices
    members: Indices
    support: Floats  # (classes, omissions)
    lead: Lead


class Engine(ABC):
    """Runs a rule for one panel of members, in blocks that stay in the cache.

    Within a block, supports are (classes, rows), so that each reduction runs along a
    long, contiguous axis.
    """

    reads_every_cell = False  # True if a block of sparse votes is made dense
    reads_silence = False  # True if a missing vote is evidence
    is_log = False  # whether the terms add up to log support, or to support
    is_relative = True  # whether adding the same to every class tells nothing
    forecasts = True  # whether a regression on its terms forecasts the support well
    is_bounded = False  # whether it has `bounds`
    #: The classes from the first to the last to win a tie; None is sorted order.
    tie_order: Indices | None = None
    #: The members whose earliest vote wins a tie, if that is how ties are broken.
    tie_breakers: Mask | None = None
    #: A (classes, 1) part of the log support that has no say in which class leads.
    tilt: Floats | None = None
    #: Compares some outputs, and whether they are live, with those of fit.
    watch: Callable[[OutputTable, bool], None] | None = None

    def __init__(self, table: OutputTable, cells_per_row: int) -> None:
        self.n_members = len(table.member_names)
        self.n_classes = table.n_classes
        self.frequencies = table.panel.frequencies
        self.codes = np.arange(self.n_classes, dtype=code_type(self.n_classes))[:, None]
        self.block_rows = rows_in_block(cells_per_row)
        self.support_rows = rows_in_block(max(cells_per_row, self.n_classes))
        self.rounding = 4 * table.precision  # of scores that came in a short type
        self.defaulted: list[int] = []  # rows with no support; threads add to it

    @property
    def default_class(self) -> int:
        """The winner of a row with no support: the commonest class, else the first."""
        return int(lead_in(self.frequencies[:, None]).winner[0])

    def check_outputs(self, table: OutputTable, is_live: bool) -> None:
        """Refuse outputs that are plainly not like those of fit, or warn of them."""
        if self.watch is not None:
            self.watch(table, is_live)

    def support(self, table: OutputTable, n_jobs: int | None = None) -> Floats:
        """Give the (rows, classes) support."""
        support = np.empty((len(table), self.n_classes))

        def fill(rows: slice, block: OutputTable) -> None:
            support[rows] = self.block_support(block).T

        _each_block(fill, table, self.support_rows, n_jobs)
        return support

    def probabilities(self, table: OutputTable, n_jobs: int | None = None) -> Floats:
        """Give the support scaled to sum to 1, with the winner of a tie on top."""
        proba = np.empty((len(table), self.n_classes))

        def fill(rows: slice, block: OutputTable) -> None:
            support = self.block_support(block)
            shares = support.T.astype(float)  # which keeps the rows contiguous
            self.normalize(shares, self.lead_in(support, block).winner)
            proba[rows] = shares

        _each_block(fill, table, self.support_rows, n_jobs)
        return proba

    def normalize(self, support: Floats, winner: Codes) -> None:
        """Turn (rows, classes) support into probabilities, in place."""
        support[~support.any(axis=1)] = self.frequencies
        (lost_tie,) = np.nonzero(support.argmax(axis=1) != winner)
        support[lost_tie, winner[lost_tie]] *= 1 + 10 * TIE_SLACK
        support /= support.sum(axis=1, keepdims=True)

    def lead(self, table: OutputTable, n_jobs: int | None = None) -> Lead:
        """Find each row's lead, without holding every class's support."""
        return self._gathered(self.block_lead, table, self.block_rows, n_jobs)

    def rough_lead(
        self, table: OutputTable, floors: Floats | None, n_jobs: int | None
    ) -> Lead:
        """Find each row's lead, with a support that is exact only at 0 and a floor."""
        return self.lead(table, n_jobs)

    def _gathered(
        self,
        block_lead: Callable[[OutputTable], Lead],
        table: OutputTable,
        block_rows: int,
        n_jobs: int | None,
    ) -> Lead:
        """Join the leads of a table's blocks."""
        kinds = self.codes.dtype, bool, float
        lead = Lead._make(np.empty(len(table), kind) for kind in kinds)

        def fill(rows: slice, block: OutputTable) -> None:
            for whole, part in zip(lead, block_lead(block), strict=True):
                whole[rows] = part

        _each_block(fill, table, block_rows, n_jobs)
        return lead

    @abstractmethod
    def block_support(self, block: OutputTable) -> Floats:
        """Give the (classes, rows) support, all zero on a row with no vote."""

    def block_lead(self, block: OutputTable) -> Lead:
        """Find each row's winner, its support, and whether it leads alone."""
        return self.lead_in(self.block_support(block), block)

    def lead_in(self, support: Array, block: OutputTable) -> Lead:
        """Find the lead in a block's (classes, rows) support."""
        return self._lead_over(support, partial(self._earliest_leader, block))

    def untilted(self, support: Floats) -> Floats:
        """Give the (classes, rows) scores whose highest is the leader."""
        return support if self.tilt is None else support * np.exp(-self.tilt)

    def without_each(self, block: OutputTable) -> Omissions | None:
        """Leave out each output in turn, if that needs no new pass over the others."""
        return None

    def term(self, member: int, output: Array) -> Floats:
        """Give what one member's votes or scores add to each class: (classes, rows)."""
        if output.ndim == 1:
            return 1.0 * (self.codes == output)
        return np.nan_to_num(output).T

    def bounds(self, block: OutputTable, totals: Floats, is_waiting: Mask) -> Bounds:
        """Bound the final scores, given the summed terms of those not waiting."""
        raise NotImplementedError

    def _lead_over(self, support: Array, tie_winner: TieWinner) -> Lead:
        """Find the lead among all classes, with the support of the leader."""
        lead = self._lead_among(self.codes, self.untilted(support), tie_winner)
        if self.tilt is None:
            return lead
        return lead._replace(support=support[lead.winner, np.arange(support.shape[1])])

    def _lead_among(
        self, candidates: Codes, scores: Array, tie_winner: TieWinner
    ) -> Lead:
        """Find the lead in the (candidates, rows) scores of some classes."""
        is_leader, top = tied_for_top(scores)
        places = candidates
        if self.tie_order is not None:
            ranks = np.append(self.tie_order.argsort(), self.n_classes)
            places = ranks.astype(candidates.dtype)[candidates]
        winner, is_alone = first_leader(is_leader, places, self.n_classes)
        if self.tie_order is not None:
            winner[:] = self.tie_order.take(winner, mode="clip")
        if self.tie_breakers is not None and not is_alone.all():
            (tied,) = np.nonzero(~is_alone)
            winner[tied] = tie_winner(tied, is_leader.take(tied, axis=1))
        is_silent = top == 0
        if is_silent.any():
            self.defaulted.append(int(is_silent.sum()))
            winner[is_silent] = self.default_class
            is_alone[is_silent] = False
        return Lead(winner, is_alone, top)

    def _earliest_leader(
        self, block: OutputTable, rows: Indices, is_leader: Mask
    ) -> Codes:
        """Pick, on some rows of a block, the leader that got the earliest vote."""
        return self._best_ranked(is_leader, self._earliness(block.block(rows)))

    def _best_ranked(self, is_leader: Mask, earliness: Array) -> Codes:
        """Pick each row's earliest leader, or the first if none of them has a vote."""
        ranks = is_leader * (earliness + 1)
        return first_leader(ranks == ranks.max(axis=0), self.codes, self.n_classes)[0]

    def _earliness(self, block: OutputTable, after: Array | None = None) -> Array:
        """Rank each (class, row) by its earliest vote, from 0 for none upward.

        Members that break no ties count only on rows where no other voted. With
        ``after``, only the votes that come later than those ranks count.
        """
        assert self.tie_breakers is not None
        dtype = np.min_scalar_type(self.n_members + 1)
        order = np.arange(self.n_members, 0, -1, dtype=dtype)
        is_plain = after is None and self.tie_breakers.all()
        if is_plain and self.n_classes <= NARROW and not block.is_sparse:
            cells = np.ascontiguousarray(block.by_member)
            return np.array([((cells == k).T * order).max(axis=1) for k in self.codes])
        rows, members, votes = block.triples()
        is_spoken_for = block.sum_cast(1.0 * self.tie_breakers) > 0
        ranks = order[members] * (self.tie_breakers[members] | ~is_spoken_for[rows])
        if after is not None:
            ranks *= ranks < after[votes, rows]
        earliness = np.zeros((self.n_classes, len(block)), dtype)
        np.maximum.at(earliness, (votes, rows), ranks)
        return earliness

    def _with_near_ties(self, support: Floats) -> Floats:
        """Level a lead that is within the scores' own rounding."""
        if not self.rounding:
            return support
        top = support.max(axis=0)
        return np.where(support >= top * (1 - self.rounding), top, support)


class FormulaEngine(Engine):
    """Calls a function for each block's (classes, rows) support."""

    def __init__(
        self,
        formula: Callable[[OutputTable], Floats],
        table: OutputTable,
        cells_per_row: int,
    ) -> None:
        super().__init__(table, cells_per_row)
        self.formula = formula

    def block_support(self, block: OutputTable) -> Floats:
        return self._with_near_ties(self.formula(block) * block.has_vote())


class SupportEngine(Engine):
    """Calls a function for the (rows, classes) support, on all rows unless sparse."""

    reads_every_cell = True
    forecasts = False

    def __init__(
        self, support_of: Callable[[OutputTable], Floats], table: OutputTable
    ) -> None:
        super().__init__(table, len(table.member_names) + table.n_classes)
        self.support_of = support_of
        self.block_rows *= 16 if table.is_sparse else sys.maxsize
        self.support_rows = self.block_rows

    def block_support(self, block: OutputTable) -> Floats:
        return classes_first(self.support_of(block))


def _each_block(
    fill: Callable[[slice, OutputTable], None],
    table: OutputTable,
    block_rows: int,
    n_jobs: int | None,
) -> None:
    """Call ``fill`` with each span of rows and its outputs."""
    if len(table) <= block_rows:
        fill(slice(None), table)
        return

    def fill_from(start: int) -> None:
        rows = slice(start, start + block_rows)
        fill(rows, table.block(rows))

    in_threads(fill_from, range(0, len(table), block_rows), n_jobs)
