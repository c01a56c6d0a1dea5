"""What a rule is, what it can do, and how the package runs one."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcombine._arguments import check_sample_weight
from skcombine._engines.engine import Engine
from skcombine._engines.own_support import SupportEngine
from skcombine._estimator import VersionedMixin, is_defined_below
from skcombine._labels import check_labels
from skcombine._messages import show
from skcombine._outputs.outputs import Outputs, as_outputs, table_in
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Indices, Mask

ANOTHER_RULE = "Try rules.Auto, or use that member alone."


class Abilities(NamedTuple):
    """What a rule can do, as it declares in ``_declared``."""

    learns: bool = False
    learns_in_batches: bool = False  # by ``_updated``
    reads_silence: bool = False  # a missing vote is evidence
    mixes_levels: bool = False  # each member may have its own, and its own scale
    order: Any = None  # the classes from lowest to highest, if its arguments give them
    named_alphas: Mapping[str, float] = {}
    alpha_hint: str = ""
    advice_if_behind: str = ANOTHER_RULE  # none if it may lose to a member by design
    #: Whether a member with no say still keeps a row from having no vote.
    counts_any_vote: bool = False
    # The rest are shortcuts around `support`, which a subclass's own would void.
    has_engine: bool = False
    takes_new_members: bool = False  # those of a VoteTable that fit has not seen
    trusts_new_members: bool = False
    forecasts: bool = False  # its engine's terms add up to a forecast of the support
    settles: bool = False  # its engine bounds the support before all have voted
    exports: bool = False  # its engine writes itself in ONNX


_NO_SHORTCUTS: dict[str, Any] = dict.fromkeys(
    Abilities._fields[Abilities._fields.index("has_engine") :], False
)

#: The shortcuts of a rule whose engine adds up one term for each member.
ADDS_UP = Abilities(
    has_engine=True, takes_new_members=True, forecasts=True, settles=True, exports=True
)


class Rule(VersionedMixin, BaseEstimator, ABC):
    """The base class of rules. Subclass it and write `support` to make your own.

    As in scikit-learn, a rule's constructor only stores its arguments, and `fit` sets
    attributes whose names end in an underscore. Leave `fit` out if the rule learns
    nothing; the combiner then skips cross-validation. A rule that also defines
    `partial_fit(outputs, y, sample_weight=None)` gives its combiner `partial_fit`.
    Ties, `alpha`, the wrappers, the report and pickling work with any rule.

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
    """

    level: str = "label"
    requires_y: ClassVar[bool] = True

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

    def _declared(self) -> Abilities:
        """Say what this class can do, given its arguments."""
        return Abilities()

    def _check_arguments(self, panel: Panel) -> None:
        """Refuse bad arguments. A combiner calls this before it fits any member."""

    def _engine(self, table: OutputTable) -> Engine:
        """Get ready to run on these outputs, or on others of the same members."""
        return SupportEngine(self, table)

    def _member_weights(self, panel: Panel) -> Floats | None:
        """Give each member's weight for a report, if one number describes it."""
        return None

    def _contributors(self, panel: Panel) -> Mask:
        """Mark the members whose outputs can change the support."""
        weights = self._member_weights(panel)
        if weights is None or not weights.any():
            return np.ones(len(panel.names), dtype=bool)
        return weights != 0

    def _pruned(self, is_kept: Mask) -> Self:
        """Copy the fitted rule for only the members that have a say."""
        return copy.copy(self)

    def _updated(self, outputs: Outputs, y: Any, sample_weight: Any) -> Self:
        """Copy the rule, fitted or not, with one more batch learned."""
        raise NotImplementedError

    # What a built-in rule calls.

    def _check_level(self, outputs: Outputs) -> OutputTable:
        """Refuse outputs of the wrong kind, which only a direct call can bring."""
        wanted = "labels" if self.level == "label" else "a score for each class"
        table = table_in(outputs) if isinstance(outputs, Outputs) else None
        is_on_labels = self.level == "label"
        if table is None or (
            table.holds_votes != is_on_labels and self.level != "auto"
        ):
            raise TypeError(
                f"{type(self).__name__} takes a rules.Outputs that holds {wanted}; got "
                f"{show(outputs)}. To use the rule on X, give it to a Combiner."
            )
        return table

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
                "has both a vote and a positive weight. Give more rows, or use "
                "SoftVote."
            )
        return rows

    def _check_support(self, outputs: Outputs) -> OutputTable:
        """Check what a direct call of `support` is given."""
        table = self._check_level(outputs)
        if self._declared().learns:
            check_is_fitted(self)
        return table


class BlockwiseRule(Rule):
    """A built-in rule with an engine of its own, which works a block at a time."""

    def support(self, outputs: Outputs) -> Floats:
        """Give the (rows, classes) support, which is all zero on a row with no vote."""
        table = self._check_support(outputs)
        return self._engine(table).support(table)

    @abstractmethod
    def _engine(self, table: OutputTable) -> Engine:
        """Build the engine from the arguments and the fitted state."""


def abilities_of(rule: Rule) -> Abilities:
    """Give what a rule declares, less what the methods of a subclass rule out."""
    abilities = rule._declared()  # noqa: SLF001
    if "_declared" in vars(type(rule)):
        return abilities
    if is_defined_below(rule, "support", "_declared"):
        abilities = abilities._replace(**_NO_SHORTCUTS)
    if _has_own_batches(rule):
        return abilities._replace(learns=True, learns_in_batches=True)
    if is_defined_below(rule, "fit", "_declared"):
        return abilities._replace(learns=True, learns_in_batches=False)
    return abilities


def own_classes(rule: Rule) -> Any:
    """List the classes that a rule's arguments name, if they name any."""
    order = abilities_of(rule).order
    return None if order is None else check_labels(order, "order")


def check_rule(rule: Rule, panel: Panel) -> None:
    """Refuse a rule's bad arguments, and sizes past its limits."""
    rule._check_arguments(panel)  # noqa: SLF001


def engine_of(rule: Rule, table: OutputTable) -> Engine:
    """Get a rule ready to run on these outputs, or on others of the same members."""
    if abilities_of(rule).has_engine:
        return rule._engine(table)  # noqa: SLF001
    return SupportEngine(rule, table)


def contributors(rule: Rule, panel: Panel) -> Mask:
    """Mark the members whose outputs can change a rule's support."""
    if abilities_of(rule).has_engine:
        return rule._contributors(panel)  # noqa: SLF001
    return np.ones(len(panel.names), dtype=bool)


def fit_rule(rule: Any, table: OutputTable, y: Any, sample_weight: Any) -> None:
    """Fit a rule in place, as one batch if it has only `partial_fit`."""
    has_own_fit = is_defined_below(rule, "fit", "_check_fit")
    fit = rule.fit if has_own_fit else rule.partial_fit
    fit(as_outputs(table), y, **weight_argument(sample_weight))


def updated(rule: Rule, table: OutputTable, y: Any, sample_weight: Any) -> Rule:
    """Copy a rule with one more batch learned, so that a failure changes nothing."""
    if not _has_own_batches(rule):
        return rule._updated(as_outputs(table), y, sample_weight)  # noqa: SLF001
    twin: Any = copy.deepcopy(rule)
    twin.partial_fit(as_outputs(table), y, **weight_argument(sample_weight))
    return twin


def weight_argument(sample_weight: Any) -> dict[str, Any]:
    """Pass weights only if there are any, since a user's method may not take them."""
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def _has_own_batches(rule: Rule) -> bool:
    """Tell a rule with a `partial_fit` that would not skip a subclass's `fit`."""
    has_method = hasattr(rule, "partial_fit")
    return has_method and not is_defined_below(rule, "fit", "partial_fit")
