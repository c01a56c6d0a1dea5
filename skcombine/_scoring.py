"""Applying a scikit-learn scorer to answers that are already known."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring, get_scorer_names

from skcombine._messages import show
from skcombine._types import Array, Data, Floats


def check_scorer(scoring: Any) -> None:
    """Refuse what is neither the name of a scorer nor a scorer."""
    is_name = isinstance(scoring, str) and scoring in get_scorer_names()
    if not (is_name or callable(scoring)):
        raise ValueError(
            "scoring must be one name from sklearn.metrics.get_scorer_names(), or one "
            f"scorer, as from make_scorer; got {show(scoring)}."
        )
    check_scoring(scoring=scoring)  # refuses a bare metric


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
        self.X, self.labels, self.proba = X, labels, proba
        self.classes = self.classes_ = classes

    def predict(self, X: Data) -> Array:
        """Give the known labels."""
        self._check_rows(X)
        return self.labels()

    def predict_proba(self, X: Data) -> Floats:
        """Give the known probabilities."""
        self._check_rows(X)
        return self.proba()

    def _check_rows(self, X: Data) -> None:
        if X is not self.X:
            raise ValueError(
                "The scorer must predict on the same X that it is given. To score only "
                "some rows, select them from the predictions."
            )
