"""The members' outputs on some rows, in the form that every rule is given."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._arguments import check_weights
from skcombine._inputs import take_rows
from skcombine._labels import check_labels, code_type
from skcombine._messages import listing, show
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask

_MOST_DENSE_CELLS = 250_000_000


class Prediction(NamedTuple):
    """A member's output as it gave it, before any class is looked up."""

    values: Array
    method: str
    classes: Any = None
    reject_label: Any = None
    header: tuple[str, ...] | None = None


class Panel(NamedTuple):
    """Who votes, and on which classes: all that a rule knows besides the outputs."""

    classes: Array
    names: list[str]
    listed_names: list[str]  # as in ``estimators``, with the dropped members
    class_counts: Floats
    n_pruned: int = 0
    n_new: int = 0  # the last of ``names``, from a VoteTable, that fit has not seen

    @property
    def frequencies(self) -> Floats:
        """The classes' shares in training, which decide a row that has no vote."""
        return self.class_counts / self.class_counts.sum()

    def weights(self, given: ArrayLike | None) -> Floats:
        """Give each member its weight, from one for each listed member, or else 1."""
        if given is None:
            return np.ones(len(self.names))
        listed = self.listed_names
        checked = check_weights("weights", given, len(listed), "member", listed)
        by_name = dict(zip(listed, checked.tolist(), strict=True))
        weights = np.array([by_name.get(name, 1.0) for name in self.names])
        if not weights.any():
            raise ValueError(
                f"weights is zero for all the members that are not dropped "
                f"({listing(self.names)}); give one a positive weight."
            )
        return weights


class Outputs:
    """What the members say about some rows. A rule's `fit` and `support` take this.

    A combiner makes these for its rule. Make one yourself to test a rule alone.

    Parameters
    ----------
    values : array-like
        For labels, integers of shape (n_rows, n_members): each vote's position in
        `classes`, or -1 where it is missing. For probabilities and scores, floats of
        shape (n_rows, n_members, n_classes), all NaN where a member gave nothing.
    classes : array-like of shape (n_classes,)
        The class labels.
    member_names : list of str, default=None
        The members' names; by default "x0", "x1" and so on.
    X : array-like, default=None
        The rows that the members saw. It is None if their outputs are precomputed.
    validated : array-like of shape (n_rows, n_members), default=None
        In `fit`, False where a member was not asked about a row, which is not the
        same as giving no vote. By default, every member was asked about every row.

    Attributes
    ----------
    values, classes, member_names, X, validated
        As above.
    n_classes : int
        The number of classes.

    Examples
    --------
    >>> from skcombine import rules
    >>> outputs = rules.Outputs([[0, 0, 1], [1, -1, -1]], classes=["ham", "spam"])
    >>> rules.Vote().support(outputs).round(2)
    array([[0.67, 0.33],
           [0.  , 0.33]])
    """

    # Built-in rules read the private views, in which the members come first, and a
    # missing vote is the code after the last class. That keeps the rows contiguous.
    _by_member: Array
    _panel: Panel
    _X: Data = None
    _rows_of_X: Indices | None = None  # X is cut only if a rule looks at it
    _groups: Any = None  # as given to fit, one for each row of the whole X
    _validated: Mask | None = None
    _counted: Mask | None = None  # leaves out a trained member's repeated rows
    _precision = 0.0  # the machine epsilon of scores that came in a short type
    _covers_y = True  # False if these are only the test rows of some splits

    def __init__(
        self,
        values: ArrayLike,
        classes: ArrayLike,
        *,
        member_names: Sequence[str] | None = None,
        X: Data = None,
        validated: ArrayLike | None = None,
    ) -> None:
        labels = check_labels(classes, "classes")
        self._by_member = _members_first(np.asarray(values), len(labels))
        shape = self._by_member.shape[:2]
        names = numbered_names(shape[0]) if member_names is None else [*member_names]
        self._panel, self._X = Panel(labels, names, names, np.ones(len(labels))), X
        if validated is not None:
            self._validated = self._counted = np.asarray(validated, dtype=bool).T
        if len(names) != shape[0] or self.validated.shape != shape[::-1]:
            raise ValueError(
                f"values has {shape[1]} rows and {shape[0]} members, but member_names "
                f"has {len(names)} names and validated the shape "
                f"{self.validated.shape}. Make them match, or leave them out."
            )

    @classmethod
    def _of(cls, by_member: Array, panel: Panel, X: Data = None) -> Self:
        """Wrap outputs that are already checked, and have the members first."""
        outputs = cls.__new__(cls)
        outputs._by_member, outputs._panel, outputs._X = by_member, panel, X
        return outputs

    @cached_property
    def values(self) -> Array:
        """The outputs, with the rows first. They are read-only."""
        values = self._by_member.swapaxes(0, 1)
        if values.ndim == 2:
            values = values.astype(np.intp)
            values[values == self.n_classes] = -1
        values.flags.writeable = False
        return values

    @property
    def classes(self) -> Array:
        """The class labels."""
        return self._panel.classes

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self._panel.classes)

    @property
    def member_names(self) -> list[str]:
        """The members' names."""
        return self._panel.names

    @cached_property
    def X(self) -> Data:
        """The rows that the members saw, or None if the outputs are precomputed."""
        if self._X is None or self._rows_of_X is None:
            return self._X
        return take_rows(self._X, self._rows_of_X)

    @property
    def validated(self) -> Mask:
        """Which members were asked about which rows, as (rows, members)."""
        if self._validated is None:
            return np.broadcast_to(True, (len(self), len(self.member_names)))
        return self._validated.T

    def __len__(self) -> int:
        return self._by_member.shape[1]

    @property
    def _holds_votes(self) -> bool:
        return self._by_member.ndim == 2

    def _block(self, rows: slice | Indices) -> "Outputs":
        """Select rows for arithmetic, which needs no X."""
        return Outputs._of(self._by_member[:, rows], self._panel)

    def _muted(self, member: int, rows: Indices) -> "Outputs":
        """Select rows, with their X, and make one member's outputs missing on them."""
        muted = Outputs._of(self._by_member.take(rows, axis=1), self._panel, self.X)
        muted._by_member[member] = self.n_classes if self._holds_votes else np.nan
        muted._rows_of_X = rows
        return muted

    def _as_votes(self) -> "Outputs":
        """Reduce scores to the class that each favours; votes stay as they are."""
        if self._holds_votes:
            return self
        votes = np.where(self._is_cast(), self._by_member.argmax(-1), self.n_classes)
        reduced = Outputs._of(votes.astype(code_type(self.n_classes)), self._panel)
        reduced._validated, reduced._counted = self._validated, self._counted
        return reduced

    def _is_cast(self) -> Mask:
        """Mark the (members, rows) outputs that are not missing."""
        if self._holds_votes:
            return self._by_member < self.n_classes
        return ~np.isnan(self._by_member[:, :, 0])

    def _has_vote(self) -> Mask:
        """Mark the rows on which some member voted."""
        if self._holds_votes:
            return np.minimum.reduce(self._by_member, axis=0) < self.n_classes
        return np.any(self._is_cast(), axis=0)

    def _sum_cast(self, values: Floats) -> Floats:
        """Add up each member's value, or row of values, on the rows where it voted."""
        return values.T @ self._is_cast()

    def _triples(self) -> tuple[Indices, Indices, Codes]:
        """Give the row, the member and the class of each vote cast, row by row."""
        rows, members = np.nonzero(self._is_cast().T)
        return rows, members, self._by_member[members, rows]

    def _member_votes(self) -> Iterator[tuple[Indices, Codes]]:
        """Give each member's votes and their rows, counting no vote twice."""
        for member, votes in enumerate(self._by_member):
            is_cast = votes < self.n_classes
            if self._counted is not None:
                is_cast &= self._counted[member]
            yield np.flatnonzero(is_cast), votes[is_cast]

    def _n_votes(self) -> Indices:
        """Count the votes for each class."""
        width = self.n_classes + 1
        counts = np.zeros(width, np.intp)
        for votes in self._by_member:
            counts += np.bincount(votes, minlength=width)
        return counts[:-1]

    def _right_and_wrong(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh each member's right and its wrong votes, as (2, members)."""
        tallies = [
            np.bincount(votes != truth[rows], weight[rows], 2)
            for rows, votes in self._member_votes()
        ]
        return np.array(tallies, dtype=float).T

    def _asked(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh the rows that each member was asked about, as (members, classes)."""
        masks = [np.True_] if self._counted is None else self._counted
        asked = [np.bincount(truth, weight * mask, self.n_classes) for mask in masks]
        return np.broadcast_to(
            np.array(asked, float), (len(self.member_names), self.n_classes)
        )

    def _class_counts(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh each class among all rows given to fit, each of them once."""
        if self._covers_y:
            return np.bincount(truth, weight, self.n_classes).astype(float)
        return self._panel.class_counts

    def _shared_rows(self, with_silent: bool = False) -> Mask:
        """Mark the rows that have a vote, and that every member was asked about."""
        is_shared = self._has_vote() | with_silent
        if self._validated is None:
            return is_shared
        return is_shared & self._validated.all(axis=0)


class SparseOutputs(Outputs):
    """Only the votes that were cast: row r has ``starts[r]`` to ``starts[r + 1]``."""

    _holds_votes = True

    def __init__(
        self, starts: Indices, members: Array, codes: Codes, panel: Panel
    ) -> None:
        self._starts, self._members, self._codes = starts, members, codes
        self._panel = panel

    @cached_property
    def _by_member(self) -> Codes:  # type: ignore[override]
        shape = len(self.member_names), len(self)
        if shape[0] * shape[1] > _MOST_DENSE_CELLS:
            raise ValueError(
                f"This needs a cell for each of {shape[1]:,} items and {shape[0]:,} "
                f"members, which is over the limit of {_MOST_DENSE_CELLS:,} cells. "
                "Take fewer items at a time, as in votes[:1000]."
            )
        dense = np.full(shape, self.n_classes, self._codes.dtype)
        rows, members, codes = self._triples()
        dense[members, rows] = codes
        return dense

    def __len__(self) -> int:
        return len(self._starts) - 1

    def _block(self, rows: slice | Indices) -> "SparseOutputs":
        starts, cells = select_rows(self._starts, rows)
        members, codes = self._members[cells], self._codes[cells]
        return SparseOutputs(starts, members, codes, self._panel)

    def _muted(self, member: int, rows: Indices) -> "SparseOutputs":
        block = self._block(rows)
        return block._keeping(block._members != member)

    def _keeping(self, is_kept: Mask) -> "SparseOutputs":
        """Make the votes that are not marked missing."""
        starts = np.concatenate([[0], np.cumsum(is_kept)])[self._starts]
        members, codes = self._members[is_kept], self._codes[is_kept]
        return SparseOutputs(starts, members, codes, self._panel)

    def _has_vote(self) -> Mask:
        return np.diff(self._starts) > 0

    def _sum_cast(self, values: Floats) -> Floats:
        cast = np.ones(len(self._members)), self._members, self._starts
        matrix: Any = sparse.csr_array(cast, shape=(len(self), len(values)))
        return (matrix @ values).T

    def _triples(self) -> tuple[Indices, Indices, Codes]:
        rows = np.repeat(np.arange(len(self)), np.diff(self._starts))
        return rows, self._members, self._codes

    def _n_votes(self) -> Indices:
        return np.bincount(self._codes, minlength=self.n_classes)

    def _member_votes(self) -> Iterator[tuple[Indices, Codes]]:
        rows, members, codes = self._triples()
        ends = np.cumsum(np.bincount(members, minlength=len(self.member_names)))
        for cells in np.split(np.argsort(members, kind="stable"), ends[:-1]):
            yield rows[cells], codes[cells]


def select_rows(starts: Indices, rows: slice | Indices) -> tuple[Indices, Indices]:
    """Give the new starts of some rows of a sparse table, and the cells they hold."""
    first, end = starts[:-1][rows], starts[1:][rows]
    new_starts = np.concatenate([[0], np.cumsum(end - first)])
    shifts = np.repeat(first - new_starts[:-1], end - first)
    return new_starts, shifts + np.arange(len(shifts))


def numbered_names(n_members: int) -> list[str]:
    """Name the members of a table that has no header."""
    return [f"x{index}" for index in range(n_members)]


def _members_first(values: Array, n_classes: int) -> Array:
    if values.size and values.shape[2:] == (n_classes,) and values.dtype.kind in "iuf":
        return values.astype(np.float64).swapaxes(0, 1)
    is_codes = values.size and values.ndim == 2 and values.dtype.kind in "iu"
    if not (is_codes and -1 <= values.min() <= values.max() < n_classes):
        raise ValueError(
            f"values must be (rows, members) integers from -1 to {n_classes - 1}, or "
            f"(rows, members, {n_classes}) floats; got {show(values)}, of shape "
            f"{values.shape}."
        )
    codes = np.where(values < 0, np.intp(n_classes), values)
    return codes.T.astype(code_type(n_classes), order="C")


def check_same_members(found: list[str], names: list[str]) -> None:
    """Refuse a table whose header names other members than in fit.

    scikit-learn checks only headers of text, and raters are often numbered.
    """
    if found != names and numbered_names(len(names)) not in (found, names):
        raise ValueError(
            f"X has the members {listing(found)}, but fit saw {listing(names)}. "
            "Give the same columns, in the same order."
        )
