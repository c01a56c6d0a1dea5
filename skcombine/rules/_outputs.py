"""The public, read-only view of the members' outputs that a user's rule is given."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skcombine._checks import show
from skcombine._data.outputs import (
    CastVotes,
    OutputTable,
    Panel,
    numbered_names,
    read_confidence,
)
from skcombine._labels import check_labels, code_type
from skcombine._sklearn import as_array
from skcombine._types import Array, Data, Floats, Indices, Mask


class Outputs:
    """What the members say about some rows. A rule's `fit` and `support` take this.

    A combiner makes these for its rule. Make one yourself to test a rule alone. It does
    not change once it is made, and its arrays are read-only.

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
    confidence : array-like of shape (n_rows, n_members), default=None
        How sure each vote is, as in `Answer`, with NaN where that is not known. It is
        None if no member gave any.

    Attributes
    ----------
    values, classes, member_names, X, validated, confidence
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
    >>> rows, members, codes = outputs.to_long()
    >>> rows, codes
    (array([0, 0, 0, 1]), array([0, 0, 1, 1]))
    """

    def __init__(
        self,
        values: ArrayLike,
        classes: ArrayLike,
        *,
        member_names: Sequence[str] | None = None,
        X: Data = None,
        validated: ArrayLike | None = None,
        confidence: ArrayLike | None = None,
    ) -> None:
        labels = check_labels(classes, "classes").copy()
        cells = _members_first(np.asarray(values), len(labels))
        shape = cells.shape[:2]
        names = numbered_names(shape[0]) if member_names is None else [*member_names]
        asked = None if validated is None else np.array(validated, dtype=bool).T
        panel = Panel(labels, names, names, np.ones(len(labels)))
        stated = None if confidence is None else _confidence_cells(confidence, shape)
        self._table = OutputTable(
            cells, panel, X, confidence_cells=stated, validated=asked, counted=asked
        )
        if len(names) != shape[0] or self.validated.shape != shape[::-1]:
            raise ValueError(
                f"values has {shape[1]} rows and {shape[0]} members, but member_names "
                f"has {len(names)} names and validated the shape "
                f"{self.validated.shape}. Make them match, or leave them out."
            )

    @property
    def values(self) -> Array:
        """The outputs, with a cell for each row and member."""
        return self._table.by_row

    @property
    def classes(self) -> Array:
        """The class labels."""
        return np.broadcast_to(self._table.classes, self.n_classes)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self._table.n_classes

    @property
    def member_names(self) -> list[str]:
        """The members' names."""
        return list(self._table.member_names)

    @property
    def X(self) -> Data:
        """The rows that the members saw, or None if the outputs are precomputed."""
        return self._table.X

    @property
    def validated(self) -> Mask:
        """Which members were asked about which rows, as (rows, members)."""
        if (asked := self._table.validated) is None:
            return np.broadcast_to(True, (len(self), len(self._table.member_names)))
        return np.broadcast_to(asked, asked.shape).T

    @property
    def confidence(self) -> Floats | None:
        """How sure each vote is, as (rows, members); None if no member said so."""
        stated = self._table.confidence
        return None if stated is None else np.broadcast_to(stated, stated.shape).T

    def to_long(self) -> tuple[Indices, Indices, Indices]:
        """List the votes that were cast, at a cost that follows their number.

        A member that gives scores votes for the class with its highest score.

        Returns
        -------
        rows, members, codes : ndarray of shape (n_votes,)
            Each vote's row, its member's position in `member_names`, and its class's
            position in `classes`. The rows are in order.
        """
        rows, members, codes = self._table.as_votes().triples()
        return rows.astype(np.intp), members.astype(np.intp), codes.astype(np.intp)

    def __len__(self) -> int:
        return len(self._table)

    def __getstate__(self) -> dict[str, Any]:
        # A user's rule may keep its outputs, so they pickle as built-in types.
        table = self._table
        state = {name: getattr(table, name) for name in _FIELDS}
        state |= {"X": table.whole_X, "panel": tuple(table.panel)}
        state |= (
            table.cells._asdict() if table.is_sparse else {"by_member": table.cells}
        )
        return {f"_{name}": value for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name[1:]: value for name, value in state.items()}
        cells = state.get(
            "by_member", CastVotes._make(map(state.get, CastVotes._fields))
        )
        others = {name: state[name] for name in state.keys() & _FIELDS}
        self._table = OutputTable(
            cells, Panel(*state["panel"]), state.get("X"), **others
        )


_FIELDS = [field.name for field in fields(OutputTable)[3:]]


def as_outputs(table: OutputTable) -> Outputs:
    """Give a table the public interface."""
    outputs = Outputs.__new__(Outputs)
    vars(outputs).update(_table=table)
    return outputs


def table_in(outputs: Outputs) -> OutputTable:
    """Give the table behind the public interface."""
    return outputs._table  # noqa: SLF001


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


def _confidence_cells(confidence: ArrayLike, shape: tuple[int, ...]) -> Floats:
    cells = as_array(confidence)
    if cells.shape != shape[::-1]:
        raise ValueError(
            f"confidence must have a number for each row and member, {shape[::-1]}; "
            f"got shape {cells.shape}."
        )
    return read_confidence("confidence", cells.ravel()).reshape(cells.shape).T
