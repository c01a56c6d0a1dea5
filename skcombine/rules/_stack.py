"""Stacking: a classifier of the user's choice learns from the members' outputs."""

from itertools import compress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skcombine._checks import (
    add_note,
    check_instance,
    check_option,
    is_word,
    listing,
    show,
)
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.scores import column_names
from skcombine._sklearn import as_frame, take_rows
from skcombine._types import Data, Floats, Indices, Mask
from skcombine.rules._base import (
    WholeTableRule,
    weight_argument,
)
from skcombine.rules._linear import fill_gaps

_ROUNDING = 1e-6  # of probabilities in single precision


class Stack(WholeTableRule):
    """Fit a final classifier on the members' probabilities or scores.

    On the same folds this equals `StackingClassifier(stack_method="predict_proba")`.
    As there, the final estimator gets a column for each member and class (for two
    classes, only the second), and its y numbers the classes from 0. A missing member
    is replaced by the mean of the others, and a class that y lacks gets no support.
    The only limit on size is the final estimator's own.

    Parameters
    ----------
    final_estimator : classifier, default=None
        It is cloned, and must have `predict_proba`. None is `LogisticRegression()`.
    passthrough : bool or "frame", default=False
        Whether the final estimator also gets the columns of X, after the members'.
        This needs live members, and an X that has columns. True gives it an array.
        "frame" needs a data frame, and gives it one that keeps X's names and types,
        with the members' columns named "member_class".
    level : {"probability", "score"}, default="probability"
        With "score", a member that lacks `predict_proba` gives its `decision_function`,
        as with `stack_method="auto"`. Since scales may then differ, a missing member is
        replaced by its own mean, and of two classes the first keeps its column unless
        that only mirrors the second.

    Attributes
    ----------
    final_estimator_ : classifier
        The fitted final estimator, or a `DummyClassifier` if y has only one class.

    Examples
    --------
    A tree can learn that the answer is "b" where two members disagree:

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skcombine import rules
    >>> a, b = [0.9, 0.1], [0.2, 0.8]
    >>> outputs = rules.Outputs([[a, a], [a, b], [b, a], [b, b]], classes=["a", "b"])
    >>> stack = rules.Stack(DecisionTreeClassifier()).fit(outputs, [0, 1, 1, 0])
    >>> stack.support(outputs)[:, 1]
    array([0., 1., 1., 0.])
    """

    def __init__(
        self,
        final_estimator: Any = None,
        passthrough: bool | str = False,
        *,
        level: str = "probability",
    ) -> None:
        self.final_estimator = final_estimator
        self.passthrough = passthrough
        self.level = level

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Fit the final estimator on the validation rows."""
        rows = self._rows_to_learn_from(table, weight)
        if table.rows_of_X is not None:  # a seeded forest depends on their order
            rows = rows[np.argsort(table.rows_of_X[rows], kind="stable")]
        seen, codes = np.unique(truth[rows], return_inverse=True)
        self._means_: Floats | None = None  # of each member's scores
        self._is_used_: Mask | None = None  # the (members, classes) that get a column
        if self.level == "score":
            self._learn_scales(table.by_member[:, rows], weight[rows])
        columns = self._columns(table, rows)
        final = self.final_estimator
        final = LogisticRegression() if final is None else clone(final, safe=False)
        if len(seen) == 1:  # which most classifiers refuse
            final = DummyClassifier()
        params = weight_argument(None if np.all(weight == 1) else weight[rows])
        given = " with sample_weight, which it must accept" if params else ""
        with add_note(f"Stack was fitting its final_estimator{given}."):
            final.fit(columns, codes, **params)
        self.final_estimator_ = final
        self._seen_classes_ = seen

    def _support(self, table: OutputTable) -> Floats:
        """Give the final estimator's probabilities, or zeros on a row with no vote."""
        support = np.zeros((len(table), table.n_classes))
        rows = np.flatnonzero(table.has_vote())
        if len(rows):
            proba = self.final_estimator_.predict_proba(self._columns(table, rows))
            support[np.ix_(rows, self._seen_classes_)] = proba
        return support

    def _check_arguments(self, panel: Panel) -> None:
        check_option("Stack.level", self.level, ["probability", "score"])
        is_flag = isinstance(self.passthrough, bool | np.bool_)
        if not (is_flag or is_word(self.passthrough, "frame")):
            raise ValueError(
                "passthrough must be True, False or 'frame'; got "
                f"{show(self.passthrough)}."
            )
        check_instance(
            "final_estimator",
            self.final_estimator,
            "predict_proba",
            "CalibratedClassifierCV gives probabilities to a classifier that has none.",
        )

    def _learn_scales(self, scores: Floats, weight: Floats) -> None:
        """Find what stands in for a missing member, and which columns say anything."""
        masked = np.ma.masked_invalid(scores)
        self._means_ = np.ma.filled(np.ma.average(masked, 1, weight), 0)
        if scores.shape[2] == 2:
            swing = abs(scores.sum(axis=2) - self._means_.sum(axis=1)[:, None])
            is_free = np.any(swing > _ROUNDING, axis=1)
            self._is_used_ = is_free[:, None] | [False, True]

    def _columns(self, table: OutputTable, rows: Indices) -> Data:
        """Lay out some rows as the final estimator's X."""
        scores = table.by_member[:, rows]
        if self._means_ is not None:
            np.copyto(scores, self._means_[:, None], where=np.isnan(scores))
        is_used = np.ones(scores.shape[::2], dtype=bool)
        if table.n_classes == 2:
            is_used &= [False, True] if self._is_used_ is None else self._is_used_
        stacked = fill_gaps(scores).swapaxes(0, 1)[:, is_used]
        if not self.passthrough:
            return stacked
        if table.X is None:
            raise ValueError(
                "passthrough needs live members; got precomputed outputs. Set "
                "passthrough=False."
            )
        X = take_rows(table.X, rows)
        if is_word(self.passthrough, "frame"):
            names = column_names(table.member_names, table.classes)
            return _joined_frame([*compress(names, is_used.flat)], stacked, X)
        if sparse.issparse(X):
            return sparse.hstack([stacked, X], format="csr")  # type: ignore[call-overload]
        columns = np.asarray(X)
        if columns.ndim != 2:
            raise ValueError(
                "passthrough=True needs an X of shape (rows, columns); got shape "
                f"{columns.shape}. Set passthrough=False."
            )
        # Beside an array of text, the probabilities would become text too.
        is_text = columns.dtype.kind in "SU"
        return np.hstack([stacked, columns.astype(object) if is_text else columns])


def _joined_frame(names: list[str], stacked: Floats, X: Data) -> Data:
    """Put the members' columns before those of X, in the same kind of frame."""
    if (frame := as_frame(X)) is None:
        raise ValueError(
            f"passthrough='frame' needs a data frame as X; got {type(X).__name__}. In "
            "a Pipeline, call set_output(transform='pandas'). For an array, set "
            "passthrough=True."
        )
    # scikit-learn refuses a frame in which only some names are text.
    frame = frame.rename({name: str(name) for name in frame.columns})
    columns = dict(zip(names, stacked.T, strict=True))
    if len({*columns, *frame.columns}) < len(names + frame.columns):
        raise ValueError(
            f"passthrough='frame' names the members' columns {listing(names)}, which "
            "would give two columns one name. Rename the member, or the column of X."
        )
    own = nw.from_dict(columns, backend=frame.implementation)
    return nw.concat([own, nw.maybe_reset_index(frame)], how="horizontal").to_native()
