"""Finding the combiner inside any nest of Pipelines, searches and choosers."""

from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from skcombine._combiners.base import Combiner
from skcombine._interop import final_estimator, final_input
from skcombine._messages import show
from skcombine._tuning.base import Chooser
from skcombine._types import Data


class Unwrapped(NamedTuple):
    """A fitted combiner, the X that reaches it, and the alpha that is in force."""

    combiner: Combiner
    X: Data
    alpha: Any


def unwrap(estimator: Any, X: Data) -> Unwrapped:
    """Go down to the combiner, transforming X on the way."""
    final = final_estimator(estimator)
    if not isinstance(final, Combiner | Chooser):
        is_search = hasattr(final, "refit") and not isinstance(final, type)
        if is_search:
            check_is_fitted(final)
        raise ValueError(
            "estimator must be one of skcombine's combiners, or a Pipeline, search or "
            f"chooser of alpha around one; got {show(final)}. "
            + (
                "A search keeps its best combiner only with refit=True."
                if is_search
                else "Put your models in one, such as VotingCombiner, and fit it."
            )
        )
    final._check_fitted()
    X = final_input(estimator, X)
    if isinstance(final, Chooser):
        return unwrap(final.estimator_, X)._replace(alpha=final.alpha_)
    return Unwrapped(final, X, final.alpha)
