"""The members' outputs on some rows: who votes, on which classes, and what they say."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from skcombine._checks import check_cells, check_weights, listing, show
from skcombine._labels import code_type, is_missing
from skcombine._sklearn import take_rows
from skcombine._types import Array, Codes, Data, Floats, Indices, Mask

NOT_LABELS = (
    "If it gives a number for each class, use rules.Auto(level='probability'), or "
    "level='score' for numbers on another scale."
)


class Answer(NamedTuple):
    """A label and how sure its member is, which a member may give for a plain label.

    `rules.Auto`, `CascadeClassifier` and `FreeFormCombiner` use the confidence, and a
    rule of your own finds it in `outputs.confidence`. The other rules use the label.

    Attributes
    ----------
    label : str, number or None
        The vote, or None for no vote.
    confidence : float or None
        Any finite number, where more means surer. It need not be a probability, and
        each member may have its own scale. None or NaN means that it is not known.

    Examples
    --------
    >>> from skcombine import Answer, Judge, VotingCombiner
    >>> def parse(reply):
    ...     label, _, percent = reply.partition(" ")
    ...     return Answer(label, float(percent))
    >>> judge = Judge(lambda text: "spam 90", parse=parse)
    >>> judge.predict(["free money"]).tolist()
    [Answer(label='spam', confidence=90.0)]
    """

    label: Any
    confidence: float | None


def holds_answers(votes: Any) -> bool:
    """Tell whether any of some votes is an `Answer`."""
    return any(issubclass(kind, Answer) for kind in set(map(type, votes)))


def split_answers(owner: str, votes: Array) -> tuple[Array, Floats]:
    """Give the labels of some votes, and their confidences or NaN."""
    pairs = [vote if isinstance(vote, Answer) else (vote, None) for vote in votes]
    labels, stated = (np.fromiter(part, object) for part in zip(*pairs, strict=True))
    return labels, read_confidence(owner, stated)


def read_confidence(owner: str, values: Array) -> Floats:
    """Give a vector of confidences as floats, with NaN where one is missing."""
    if values.dtype.kind in "biuf":
        numbers = values.astype(np.float64)
    else:
        numbers = np.fromiter(
            map(as_confidence, values.tolist()), np.float64, len(values)
        )
    if (is_bad := np.isinf(numbers)).any():
        raise ValueError(
            f"{owner} has the confidence {show(values[is_bad.argmax()])} at position "
            f"{is_bad.argmax()}. A confidence must be a finite number, where more "
            "means surer, or None if it is not known. Turn words or percentages into "
            "numbers."
        )
    return numbers


def as_confidence(value: Any) -> float:
    """Give a float, which is NaN for a gap and infinite for what is no number."""
    try:
        return math.nan if is_missing(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.inf


class Prediction(NamedTuple):
    """A member's output as it gave it, before any class is looked up."""

    values: Array
    method: str
    classes: Any = None
    reject_label: Any = None
    header: tuple[str, ...] | None = None
    is_by_row: bool = False  # each row came as a list or a dict, so it is no label

    def labels(self, name: str, n_rows: int) -> Array:
        """Give the member's labels, of shape (n_rows,)."""
        if self.values.shape not in ((n_rows,), (n_rows, 1)):
            raise ValueError(
                f"Member {name!r} gave an output of shape {self.values.shape} for "
                f"{n_rows} rows. It must give one label for each row; Judge(function) "
                f"makes a member of a function of one row. {NOT_LABELS}"
            )
        return self.values.reshape(-1)


class Panel(NamedTuple):
    """Who votes, and on which classes: all that a rule knows besides the outputs."""

    classes: Array
    names: list[str]
    listed_names: list[str]  # as in ``estimators``, with the dropped members
    class_counts: Floats
    n_pruned: int = 0
    n_new: int = 0  # the last of ``names``, from a VoteTable, that fit has not seen
    header: tuple[str, ...] | None = None  # of stored scores in fit
    levels: tuple[str, ...] | None = None  # each member's, if the rule lets them differ
    midpoints: Floats | None = None  # of lone columns of scores on an unknown scale
    has_labels: bool = True  # if not, no class is the commonest
    is_crowd: bool = False  # fit was given a VoteTable, whose members see few rows each
    ties_by_member: bool = True  # whether the earliest vote wins a learned rule's tie
    is_unsorted: bool = False  # classes= was given in another order than ``classes``
    fallible: tuple[str, ...] = ()  # in fit, the members whose gaps can be failures

    def level(self, of_rule: str) -> str:
        """Give the level that all members' outputs have, or else "mixed"."""
        if self.levels is None:
            return of_rule
        return self.levels[0] if len(set(self.levels)) == 1 else "mixed"

    def joined_by(self, new: list[str]) -> Self:
        """Add members that give labels."""
        levels = self.levels and (*self.levels, *["label"] * len(new))
        return self._replace(names=[*self.names, *new], levels=levels)

    def keeping(self, is_kept: Mask) -> Self:
        """Prune the members that are not marked."""
        return self._replace(
            names=list(compress(self.names, is_kept)),
            n_pruned=self.n_pruned + int(np.sum(~is_kept)),
            levels=self.levels and tuple(compress(self.levels, is_kept)),
            midpoints=None if self.midpoints is None else self.midpoints[is_kept],
        )

    @property
    def is_new(self) -> Mask:
        """Which members fit has not seen."""
        return np.arange(len(self.names))[::-1] < self.n_new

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


def numbered_names(n_members: int) -> list[str]:
    """Name the members of a table that has no header."""
    return [f"x{index}" for index in range(n_members)]


class CastVotes(NamedTuple):
    """Only the votes that were cast: row r has ``starts[r]`` to ``starts[r + 1]``."""

    starts: Indices
    members: Array
    codes: Array
    confidence: Floats | None = None

    def of_rows(self, rows: slice | Indices) -> Self:
        """Select rows."""
        first = self.starts[:-1][rows]
        lengths = self.starts[1:][rows] - first
        starts = np.append(0, lengths.cumsum())
        shifts = np.repeat(first - starts[:-1], lengths)
        return self._taking(starts, shifts + np.arange(len(shifts)))

    def keeping(self, is_kept: Mask) -> Self:
        """Make the votes that are not marked missing."""
        starts = np.append(0, is_kept.cumsum())[self.starts]
        return self._taking(starts, is_kept)

    def _taking(self, starts: Indices, cells: Array) -> Self:
        stated = None if self.confidence is None else self.confidence[cells]
        return type(self)(starts, self.members[cells], self.codes[cells], stated)


@dataclass(frozen=True, eq=False)
class OutputTable:
    """Votes as (members, rows) codes, or scores as (members, rows, classes) floats.

    A missing vote is the code after the last class, and missing scores are NaN. The
    members come first, which keeps the rows contiguous. Sparse votes are `CastVotes`,
    on which all but `by_member` and `confidence` cost as much as there are votes.
    """

    cells: Any
    panel: Panel
    whole_X: Data = None
    rows_of_X: Indices | None = None  # X is cut only if a rule looks at it
    precision: float = 0.0  # the machine epsilon of scores that came in a short type
    confidence_cells: Floats | None = None  # (members, rows), if any vote has one
    # The rest describes the validation rows of a fit.
    groups: Any = None  # one for each row of the whole X
    validated: Mask | None = None  # the (members, rows) that were asked about
    counted: Mask | None = None  # the same, without a trained member's repeated rows
    covers_y: bool = True  # False if these are only the test rows of some splits

    @cached_property
    def is_sparse(self) -> bool:
        """Whether only the votes that were cast are held."""
        return isinstance(self.cells, CastVotes)

    @cached_property
    def by_member(self) -> Array:
        """A cell for each member and row."""
        if self.is_sparse:
            return self._spread(self.cells.codes, self.n_classes)
        return self.cells

    @cached_property
    def confidence(self) -> Floats | None:
        """Each (members, rows) vote's confidence or NaN; None if no vote has one."""
        if self.is_sparse and self.cells.confidence is not None:
            return self._spread(self.cells.confidence, np.nan)
        return self.confidence_cells

    @cached_property
    def by_row(self) -> Array:
        """The same, read-only, with the rows first and -1 for a missing vote."""
        values = self.by_member.swapaxes(0, 1)
        if self.holds_votes:
            values = values.astype(np.intp)
            values[values == self.n_classes] = -1
        values.flags.writeable = False
        return values

    @cached_property
    def X(self) -> Data:
        """The rows that the members saw, or None if the outputs are stored."""
        if self.whole_X is None or self.rows_of_X is None:
            return self.whole_X
        return take_rows(self.whole_X, self.rows_of_X)

    @property
    def classes(self) -> Array:
        """The class labels."""
        return self.panel.classes

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.panel.classes)

    @property
    def member_names(self) -> list[str]:
        """The members' names."""
        return self.panel.names

    @property
    def holds_votes(self) -> bool:
        """Whether the outputs are labels, and not scores."""
        return self.is_sparse or self.cells.ndim == 2

    @property
    def missing(self) -> float:
        """What a cell holds where there is no output."""
        return self.n_classes if self.holds_votes else np.nan

    def __len__(self) -> int:
        return len(self.cells.starts) - 1 if self.is_sparse else self.cells.shape[1]

    def block(self, rows: slice | Indices) -> Self:
        """Select rows for arithmetic, which needs no X."""
        cells = self.cells.of_rows(rows) if self.is_sparse else self.cells[:, rows]
        stated = (
            None if self.confidence_cells is None else self.confidence_cells[:, rows]
        )
        return type(self)(cells, self.panel, None, None, self.precision, stated)

    def muted(self, members: int | Indices, rows: Indices) -> Self:
        """Select rows, with their X, and make some members' outputs missing on them."""
        block = replace(self.block(rows), whole_X=self.X, rows_of_X=rows)
        if self.is_sparse:
            is_other = ~np.isin(block.cells.members, members)
            return replace(block, cells=block.cells.keeping(is_other))
        block.cells[members] = self.missing
        if block.confidence is not None:
            block.confidence[members] = np.nan
        return block

    def as_dense(self) -> Self:
        """Give each member and row a cell, if they do not have one."""
        return replace(self, cells=self.by_member, confidence_cells=self.confidence)

    def as_votes(self) -> Self:
        """Reduce scores to the class that each favours; votes stay as they are."""
        return self if self.holds_votes else self._favourites

    @cached_property
    def _favourites(self) -> Self:
        votes = np.where(self.is_cast(), self.cells.argmax(-1), self.n_classes)
        return replace(self, cells=votes.astype(code_type(self.n_classes)))

    def is_cast(self) -> Mask:
        """Mark the (members, rows) outputs that are not missing."""
        if self.holds_votes:
            return self.by_member < self.n_classes
        return ~np.isnan(self.cells[:, :, 0])

    def has_vote(self) -> Mask:
        """Mark the rows on which some member voted."""
        if self.is_sparse:
            return self.votes_per_row() > 0
        return np.logical_or.reduce(self.is_cast())

    def votes_per_row(self) -> Indices:
        """Count the members that voted on each row."""
        return np.diff(self.cells.starts) if self.is_sparse else self.is_cast().sum(0)

    def votes_per_class(self) -> Indices:
        """Count the votes for each class."""
        runs = [self.cells.codes] if self.is_sparse else self.cells
        counts = [np.bincount(run, minlength=self.n_classes + 1) for run in runs]
        return np.sum(counts, axis=0)[:-1]

    def tally(self) -> Any:
        """Count the votes for each class, as a sparse (rows, classes) matrix."""
        rows, _, codes = self.triples()
        shape = len(self), self.n_classes
        return sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape)

    def vote_shares(self) -> Any:
        """Give each class's share of a row's votes, in the same form."""
        return sparse.csr_array(self.tally() / self.votes_per_row().clip(1)[:, None])

    def sum_cast(self, values: Array) -> Floats:
        """Add up each member's value, or row of values, on the rows where it voted."""
        if not self.is_sparse:
            return values.T @ self.is_cast()
        cast = np.ones(len(self.cells.members)), self.cells.members, self.cells.starts
        matrix: Any = sparse.csr_array(cast, shape=(len(self), len(values)))
        return (matrix @ values).T

    def triples(self) -> tuple[Indices, Indices, Codes]:
        """Give the row, the member and the class of each vote cast, row by row."""
        if self.is_sparse:
            rows = np.repeat(np.arange(len(self)), self.votes_per_row())
            return rows, self.cells.members, self.cells.codes
        rows, members = np.nonzero(self.is_cast().T)
        return rows, members, self.cells[members, rows]

    def cast_confidence(self) -> Floats | None:
        """Give the confidence of each of `triples`; None if no vote has one."""
        if self.is_sparse:
            return self.cells.confidence
        return None if self.confidence is None else self.confidence.T[self.is_cast().T]

    def member_votes(self) -> Iterator[tuple[Indices, Codes]]:
        """Give the rows and the votes of each member, counting no vote twice."""
        if self.is_sparse:
            rows, members, codes = self.triples()
            for own in positions_by_member(members, len(self.member_names)):
                yield rows[own], codes[own]
            return
        for member, votes in enumerate(self.cells):
            is_cast = votes < self.n_classes
            if self.counted is not None:
                is_cast &= self.counted[member]
            yield np.flatnonzero(is_cast), votes[is_cast]

    def right_and_wrong(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh each member's right and its wrong votes, as (2, members)."""
        tallies = [
            np.bincount(votes != truth[rows], weight[rows], 2)
            for rows, votes in self.member_votes()
        ]
        return np.array(tallies, dtype=float).T

    def asked(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh the rows that each member was asked about, as (members, classes)."""
        masks = [np.True_] if self.counted is None else self.counted
        asked = [np.bincount(truth, weight * mask, self.n_classes) for mask in masks]
        shape = len(self.member_names), self.n_classes
        return np.broadcast_to(np.array(asked, float), shape)

    def class_counts(self, truth: Indices, weight: Floats) -> Floats:
        """Weigh each class among all rows given to fit, each of them once."""
        if self.covers_y:
            return np.bincount(truth, weight, self.n_classes).astype(float)
        return self.panel.class_counts

    def shared_rows(self, with_silent: bool = False) -> Mask:
        """Mark the rows that have a vote, and that every member was asked about."""
        is_shared = self.has_vote() | with_silent
        if self.validated is None:
            return is_shared
        return is_shared & self.validated.all(axis=0)

    def _spread(self, values: Array, missing: float) -> Array:
        """Give a cell to each member and row, if that is not too many."""
        shape = len(self.member_names), len(self)
        check_cells(
            math.prod(shape),
            f"A cell for each of {shape[1]:,} items and {shape[0]:,} members",
            "Take fewer items at a time, as in votes[:1000].",
        )
        rows, members, _ = self.triples()
        dense = np.full(shape, missing, values.dtype)
        dense[members, rows] = values
        return dense


def positions_by_member(members: Array, n_members: int) -> list[Indices]:
    """List where each member stands in a vector of members, in order."""
    ends = np.cumsum(np.bincount(members, minlength=n_members))
    return np.split(np.argsort(members, kind="stable"), ends[:-1])
