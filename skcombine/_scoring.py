"""Applying a scikit-learn scorer to answers that are already known."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring, get_scorer_names

from skcombine._checks import add_note, listing, show
from skcombine._types import Array, Data, Floats

_MOST_CLASSES_TO_TRY = 1000


def check_scorer(scoring: Any) -> None:
    """Refuse what is neither the name of a scorer nor a scorer."""
    is_name = isinstance(scoring, str) and scoring in get_scorer_names()
    if not (is_name or callable(scoring)):
        raise ValueError(
            "scoring must be one name from sklearn.metrics.get_scorer_names(), or one "
            f"scorer, as from make_scorer; got {show(scoring)}."
        )
    check_scoring(scoring=scoring)  # refuses a bare metric


def try_named_scorer(scoring: Any, classes: Array) -> None:
    """Refuse a metric that does not suit the classes, before any member is paid for."""
    if not (isinstance(scoring, str) and 2 <= len(classes) <= _MOST_CLASSES_TO_TRY):
        return
    # Each class is answered rightly once and wrongly once, so any metric is defined.
    y = np.repeat(classes, 2)
    answers = np.roll(y, 1)
    trial = Replay(
        y, classes, answers.copy, lambda: 1.0 * (answers[:, None] == classes)
    )
    note = (
        f"Found by applying scoring={scoring} to the classes {listing(classes)}. To "
        "name the positive class, use make_scorer(metric, pos_label=...). For more "
        "than two classes, use a name such as 'f1_macro' or 'roc_auc_ovr'."
    )
    with add_note(note):
        check_scoring(scoring=scoring)(trial, y, y)


class Replay(ClassifierMixin, BaseEstimator):
    """The answers on one X, in the form of the fitted classifier that a scorer expects.

    Labels and probabilities are functions, since most scorers read only one of them.
    """

    reject_label_: Any

    def __init__(
        self,
        X: Data,
        classes: Array,
        labels: Callable[[], Array],
        proba: Callable[[], Floats],
    ) -> None:
        self.X = X
        self.labels = labels
        self.proba = proba
        self.classes = self.classes_ = classes

    def predict(self, X: Data) -> Array:
        """Give the known labels."""
        self._check_rows(X)
        return self.labels()

    def predict_proba(self, X: Data) -> Floats:
        """Give the known probabilities."""
        self._check_rows(X)
        return self.proba()

    def score_by(self, scorer: Callable[..., Any], y: Array, **params: Any) -> float:
        """Apply a scorer, and refuse a result that is not one number."""
        score = scorer(self, self.X, y, **params)
        if not isinstance(score, Real) or math.isnan(score):
            raise ValueError(
                f"scoring must give one number; got {show(score)}. Check that y holds "
                "every class that the metric needs."
            )
        return float(score)

    def _check_rows(self, X: Data) -> None:
        if X is not self.X:
            raise ValueError(
                "The scorer must predict on the same X that it is given. To score only "
                "some rows, select them from the predictions."
            )
