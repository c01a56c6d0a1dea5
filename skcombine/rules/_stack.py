"""Stacking: a classifier of the user's choice learns from the members' outputs."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from skcombine._arguments import check_flag
from skcombine._engines.pooling import fill_gaps
from skcombine._inputs import take_rows
from skcombine._messages import add_note, show
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Data, Floats, Indices
from skcombine.rules._base import Abilities, Rule, weight_argument


class Stack(Rule):
    """Fit a final classifier on the members' probabilities.

    On the same folds this equals `StackingClassifier(stack_method="predict_proba")`.
    As there, the final estimator gets a column for each member and class (for two
    classes, only the second), and its y numbers the classes from 0. A missing member
    is replaced by the mean of the others, and a class that y lacks gets no support.
    The only limit on size is the final estimator's own.

    Parameters
    ----------
    final_estimator : classifier, default=None
        It is cloned, and must have `predict_proba`. None is `LogisticRegression()`.
    passthrough : bool, default=False
        Whether the final estimator also gets the columns of X, after the members'.
        This needs live members, and an X that has columns.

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

    level = "probability"

    def __init__(self, final_estimator: Any = None, passthrough: bool = False) -> None:
        self.final_estimator = final_estimator
        self.passthrough = passthrough

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the final estimator on the validation rows, and return self."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        rows = self._rows_to_learn_from(table, weight)
        if table.rows_of_X is not None:  # a seeded forest depends on their order
            rows = rows[np.argsort(table.rows_of_X[rows], kind="stable")]
        seen, codes = np.unique(truth[rows], return_inverse=True)
        columns, final = self._columns(table, rows), self.final_estimator
        final = LogisticRegression() if final is None else clone(final, safe=False)
        if len(seen) == 1:  # which most classifiers refuse
            final = DummyClassifier()
        params = weight_argument(None if sample_weight is None else weight[rows])
        given = " with sample_weight, which it must accept" if params else ""
        with add_note(f"Stack was fitting its final_estimator{given}."):
            final.fit(columns, codes, **params)
        self.final_estimator_, self._seen_classes_ = final, seen
        return self

    def support(self, outputs: Outputs) -> Floats:
        """Give the final estimator's probabilities, or zeros on a row with no vote."""
        table = self._check_support(outputs)
        support = np.zeros((len(table), table.n_classes))
        rows = np.flatnonzero(table.has_vote())
        if len(rows):
            proba = self.final_estimator_.predict_proba(self._columns(table, rows))
            support[np.ix_(rows, self._seen_classes_)] = proba
        return support

    def _declared(self) -> Abilities:
        return Abilities(learns=True)

    def _check_arguments(self, panel: Panel) -> None:
        check_flag("passthrough", self.passthrough)
        final = self.final_estimator
        is_usable = hasattr(final, "fit") and hasattr(final, "predict_proba")
        if final is not None and (not is_usable or isinstance(final, type)):
            raise ValueError(
                "final_estimator must be an instance of a classifier that has "
                f"predict_proba, or None; got {show(final)}. CalibratedClassifierCV "
                "gives probabilities to a classifier that has none."
            )

    def _columns(self, table: OutputTable, rows: Indices) -> Data:
        """Lay out some rows as the final estimator's X."""
        scores = fill_gaps(table.by_member[:, rows])
        stacked = np.hstack(list(scores[:, :, int(table.n_classes == 2) :]))
        if not self.passthrough:
            return stacked
        X: Data = None if table.X is None else take_rows(table.X, rows)
        if sparse.issparse(X):
            blocks: Any = [stacked, X]
            return sparse.hstack(blocks, format="csr")
        columns = np.asarray(X)
        if columns.ndim != 2:
            found = "precomputed outputs" if X is None else f"shape {columns.shape}"
            raise ValueError(
                "passthrough=True needs live members and an X of shape (rows, "
                f"columns); got {found}. Set passthrough=False."
            )
        # Beside an array of text, the probabilities would become text too.
        is_text = columns.dtype.kind in "SU"
        return np.hstack([stacked, columns.astype(object) if is_text else columns])
