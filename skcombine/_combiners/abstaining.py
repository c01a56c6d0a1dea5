"""What every classifier that may abstain shares."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from skcombine._arguments import check_sample_weight
from skcombine._labels.reject import is_rejected
from skcombine._labels.target import check_labels, check_same_kind
from skcombine._members.inputs import check_same_length
from skcombine._messages import warn
from skcombine._types import Data


class AbstainingMixin(ClassifierMixin):
    """A `score` that knows the reject label."""

    def score(
        self: Any, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the accuracy, counting an abstention as wrong.

        A search on this score always picks the lowest `alpha`, so it warns on meeting
        an abstention. Search with `skcombine.metrics.make_reject_scorer` instead.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.
        y : array-like of shape (n_rows,)
            Their true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        float
            The share of all rows that got the right answer.
        """
        answers, truth = self.predict(X), check_labels(y)
        check_same_length(len(answers), len(truth))
        check_same_kind("y", truth[0], "classes_", self.classes_[0])
        abstains = is_rejected(answers, self.reject_label_)
        if abstains.any():
            warn(
                "score counts an abstention as an error, so a search on it always "
                "picks the lowest alpha. Say what an abstention costs: "
                "GridSearchCV(combiner, grid, scoring=make_reject_scorer("
                "reject_cost=0.2)), with make_reject_scorer from skcombine.metrics."
            )
        weight = check_sample_weight(sample_weight, len(truth))
        return float(np.average((answers == truth) & ~abstains, weights=weight))
