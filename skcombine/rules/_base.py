"""What a rule is, and the engine that runs one over many rows."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcombine._arguments import as_floats, check_sample_weight, is_word
from skcombine._estimator import VersionedMixin, is_built_in
from skcombine._labels import code_type
from skcombine._lead import TIE_SLACK, Lead, decide, lead_in
from skcombine._messages import listing, show, warn
from skcombine._outputs.outputs import Outputs, Panel, SparseOutputs
from skcombine._parallel import in_threads
from skcombine._types import Array, Codes, Floats, Indices, Mask
from skcombine._vote_table.table import is_bulk

_BLOCK_CELLS = 1 << 17  # small enough for the cache, large enough to repay each call
_ROWS_A_TASK = 1 << 17


class Rule(VersionedMixin, BaseEstimator, ABC):
    """The base class of rules. Subclass it and write `support` to make your own.

    As in scikit-learn, a rule's constructor only stores its arguments, and `fit` sets
    attributes whose names end in an underscore. Leave `fit` out if the rule learns
    nothing; the combiner then skips cross-validation. Ties, `alpha`, the wrappers,
    the report and pickling work with any rule.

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

    level: ClassVar[str] = "label"
    requires_y: ClassVar[bool] = True

    _named_alphas: ClassVar[Mapping[str, float]] = {}
    _alpha_hint: ClassVar[str] = ""
    #: Whether a member with no say still keeps a row from having no vote.
    _counts_any_vote: ClassVar[bool] = False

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

    @property
    def _learns(self) -> bool:
        return type(self).fit is not Rule.fit

    def _check_arguments(self, panel: Panel) -> None:
        """Refuse bad arguments. A combiner calls this before it fits any member."""

    @property
    def _is_built_in(self) -> bool:
        """Whether the private shortcuts hold, which a user's `support` would void."""
        return is_built_in(self.support)

    @property
    def _reads_silence(self) -> bool:
        return False

    def _own_classes(self) -> Any:
        """List the classes that the rule's arguments name, if they name any."""
        return None

    def _admit(self, outputs: SparseOutputs) -> Outputs:
        """Leave out members that fit has not seen, unless the rule can take them."""
        n_fitted = len(outputs.member_names) - outputs._panel.n_new
        new = outputs.member_names[n_fitted:]
        if not (new and self._learns):
            return outputs
        if not self._is_built_in:
            warn(
                f"The votes of {listing(new)} are not used, since "
                f"{type(self).__name__} was fitted without these members. Fit again to "
                "use them."
            )
            outputs = outputs._keeping(outputs._members < n_fitted)
            outputs._panel = outputs._panel._replace(
                names=outputs.member_names[:n_fitted], n_new=0
            )
        elif not self._trusts_new_members:
            n_votes, n_unused = (
                len(outputs._members),
                int(np.sum(outputs._members >= n_fitted)),
            )
            if n_unused == n_votes > 0 or is_bulk(n_unused, n_votes):
                some = f"{n_unused:,} of the {n_votes:,} votes are each"
                subject = "Every vote is" if n_unused == n_votes else some
                warn(
                    f"{subject} from a member that fit has not seen, such as "
                    f"{new[0]!r}, so none counts. Check the members' names; to count a "
                    "new member as an average one, use shrink_to='average' or "
                    "rules.DawidSkene."
                )
        return outputs

    @property
    def _trusts_new_members(self) -> bool:
        return not self.requires_y or is_word(
            getattr(self, "shrink_to", None), "average"
        )

    def _engine(self, outputs: Outputs) -> "Engine":
        """Get ready to run on these outputs, or on others of the same members."""
        return _SupportEngine(self, outputs)

    def _has_say(self, panel: Panel) -> Mask:
        """Mark the members whose outputs can change the support."""
        weights = self._member_weights(panel)
        if weights is None or not weights.any():
            return np.ones(len(panel.names), dtype=bool)
        return weights != 0

    def _pruned(self, is_kept: Mask) -> Self:
        """Copy the fitted rule for only the members that have a say."""
        return copy.copy(self)

    def _member_weights(self, panel: Panel) -> Floats | None:
        """Give each member's weight for a report, if one number describes it."""
        return None

    def _check_level(self, outputs: Outputs) -> None:
        """Refuse outputs of the wrong kind, which only a direct call can bring."""
        wanted = "labels" if self.level == "label" else "a score for each class"
        is_outputs = isinstance(outputs, Outputs)
        if not is_outputs or outputs._holds_votes != (self.level == "label"):
            raise TypeError(
                f"{type(self).__name__} takes a rules.Outputs that holds {wanted}; got "
                f"{show(outputs)}. To use the rule on X, give it to a Combiner."
            )

    def _check_fit(
        self, outputs: Outputs, y: Any, sample_weight: Any
    ) -> tuple[Indices, Floats]:
        """Check all that `fit` is given, and return the class codes and the weights."""
        self._check_level(outputs)
        self._check_arguments(outputs._panel)
        lowest = 0 if self.requires_y else -1
        codes = np.full(len(outputs), -1) if y is None else np.asarray(y)
        is_codes = codes.shape == (len(outputs),) and codes.dtype.kind in "iu"
        if not (is_codes and lowest <= codes.min() <= codes.max() < outputs.n_classes):
            raise ValueError(
                f"y must hold a class's position, from {lowest} to "
                f"{outputs.n_classes - 1}, for each of the {len(outputs)} rows; got "
                f"{show(y)}."
            )
        return codes.astype(np.intp), check_sample_weight(sample_weight, len(codes))

    def _rows_to_learn_from(self, outputs: Outputs, weight: Floats) -> Indices:
        """Give the usable validation rows, for a rule that cannot do without any."""
        rows = np.flatnonzero(outputs._shared_rows() & (weight > 0))
        if not len(rows):
            raise ValueError(
                f"{type(self).__name__} has nothing to learn from: no validation row "
                "has both a vote and a positive weight. Give more rows, or use "
                "SoftVote."
            )
        return rows

    def _check_support(self, outputs: Outputs) -> None:
        """Check what a direct call of `support` is given."""
        self._check_level(outputs)
        if self._learns:
            check_is_fitted(self)


class BlockwiseRule(Rule):
    """A built-in rule with an engine of its own, which works a block at a time."""

    def support(self, outputs: Outputs) -> Floats:
        """Give the (rows, classes) support, which is all zero on a row with no vote."""
        self._check_support(outputs)
        return self._block_engine(outputs).support(outputs)

    @abstractmethod
    def _block_engine(self, outputs: Outputs) -> "Engine":
        """Build the engine from the arguments and the fitted state."""

    def _engine(self, outputs: Outputs) -> "Engine":
        if type(self).support is BlockwiseRule.support:
            return self._block_engine(outputs)
        return super()._engine(outputs)  # a user's subclass has the last word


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

    def __init__(self, panel: Panel, block_rows: int) -> None:
        self.n_members = len(panel.names)
        self.n_classes = len(panel.classes)
        self.frequencies = panel.frequencies
        self.block_rows = block_rows
        self._defaulted: list[int] = []  # a list, since threads add to it

    @property
    def default_class(self) -> int:
        """The winner of a row with no support: the commonest class, else the first."""
        return int(lead_in(self.frequencies[:, None]).winner[0])

    @property
    def n_defaulted(self) -> int:
        """How many rows with no support this engine has met so far."""
        return sum(self._defaulted)

    def support(self, outputs: Outputs, n_jobs: int | None = None) -> Floats:
        """Give the (rows, classes) support."""
        support = np.empty((len(outputs), self.n_classes))

        def fill(rows: slice, block: Outputs) -> None:
            support[rows] = self.block_support(block).T

        self._each_block(fill, outputs, n_jobs, self.support_rows)
        return support

    def probabilities(self, outputs: Outputs, n_jobs: int | None = None) -> Floats:
        """Give the support scaled to sum to 1, with the winner of a tie on top."""
        proba = np.empty((len(outputs), self.n_classes))

        def fill(rows: slice, block: Outputs) -> None:
            support = self.block_support(block)
            winner = self.lead_in(support, block).winner
            proba[rows] = support.T
            self.normalize(proba[rows], winner)

        self._each_block(fill, outputs, n_jobs, self.support_rows)
        return proba

    def normalize(self, support: Floats, winner: Codes) -> None:
        """Turn (rows, classes) support into probabilities, in place."""
        support[~support.any(axis=1)] = self.frequencies
        (lost_tie,) = np.nonzero(support.argmax(axis=1) != winner)
        support[lost_tie, winner[lost_tie]] *= 1 + 10 * TIE_SLACK
        support /= support.sum(axis=1, keepdims=True)

    def lead(self, outputs: Outputs, n_jobs: int | None = None) -> Lead:
        """Find each row's lead, without holding every class's support."""
        winners = np.empty(len(outputs), code_type(self.n_classes))
        lead = Lead(winners, np.empty(len(outputs), bool), np.empty(len(outputs)))

        def fill(rows: slice, block: Outputs) -> None:
            for whole, part in zip(lead, self.block_lead(block), strict=True):
                whole[rows] = part

        self._each_block(fill, outputs, n_jobs, self.block_rows)
        return lead

    def answers(
        self,
        outputs: Outputs,
        floors: Floats | None,
        labels: Array,
        n_jobs: int | None = None,
    ) -> Array:
        """Decide each row, and name the answer from ``labels``."""
        answers = np.empty(len(outputs), labels.dtype)

        def fill(rows: slice, block: Outputs) -> None:
            codes = self.block_decision(block, floors)
            labels.take(codes, out=answers[rows], mode="clip")

        self._each_block(fill, outputs, n_jobs, self.block_rows)
        return answers

    @property
    def support_rows(self) -> int:
        """The size of a block when every class's support is wanted."""
        return min(self.block_rows, rows_in_block(self.n_classes))

    @abstractmethod
    def block_support(self, block: Outputs) -> Floats:
        """Give the (classes, rows) support, all zero on a row with no vote."""

    def block_lead(self, block: Outputs) -> Lead:
        """Find each row's winner, its support, and whether it leads alone."""
        return self.lead_in(self.block_support(block), block)

    def block_decision(self, block: Outputs, floors: Floats | None) -> Codes:
        """Give each row's answer: a class, or "no class" to abstain."""
        return decide(self.block_lead(block), floors)

    def lead_in(self, support: Floats, block: Outputs) -> Lead:
        """Find the lead in a block's support; a tie goes to the first class."""
        lead = lead_in(support)
        return self._unless_silent(lead, lead.support == 0)

    def without_each(self, block: Outputs) -> Omissions | None:
        """Leave out each output in turn, if that needs no new pass over the others."""
        return None

    def support_if_unanimous(self, block: Outputs) -> Floats | None:
        """Give the most support that each row's voters allow, if gaps can lower it."""
        return None

    def _unless_silent(self, lead: Lead, is_silent: Mask) -> Lead:
        if n_silent := np.count_nonzero(is_silent):
            self._defaulted.append(int(n_silent))
            lead.winner[is_silent] = self.default_class
            lead.is_alone[is_silent] = False
            lead.support[is_silent] = 0
        return lead

    def _each_block(
        self,
        fill: Callable[[slice, Outputs], None],
        outputs: Outputs,
        n_jobs: int | None,
        block_rows: int,
    ) -> None:
        if len(outputs) <= block_rows:
            return fill(slice(None), outputs)
        task_rows = block_rows * max(1, _ROWS_A_TASK // block_rows)

        def fill_span(first: int) -> None:
            for start in range(first, min(first + task_rows, len(outputs)), block_rows):
                rows = slice(start, start + block_rows)
                fill(rows, outputs._block(rows))

        return in_threads(fill_span, range(0, len(outputs), task_rows), n_jobs)


class _SupportEngine(Engine):
    """Calls a rule's public `support`, on all rows at once unless they are sparse."""

    reads_every_cell = True

    def __init__(self, rule: Rule, outputs: Outputs) -> None:
        super().__init__(outputs._panel, sys.maxsize)
        self.rule = rule
        if isinstance(outputs, SparseOutputs):  # `values` makes each block dense
            self.block_rows = 64 * rows_in_block(self.n_members + self.n_classes)

    @property
    def support_rows(self) -> int:
        return self.block_rows

    def block_support(self, block: Outputs) -> Floats:
        name, shape = type(self.rule).__name__, (len(block), self.n_classes)
        wanted = f"{name}.support must give numbers from 0 to 1"
        support = as_floats(self.rule.support(block), wanted)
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


def rows_in_block(cells_per_row: int) -> int:
    """Give the number of rows to combine at once."""
    return max(16, _BLOCK_CELLS // cells_per_row)
