"""What every estimator here shares: a versioned pickle and an all-or-nothing fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcombine._version import __version__

#: Raise this when fitted state or constructor arguments change, and migrate the
#: older formats in ``__setstate__``.
FORMAT_VERSION = 1


class Estimator(BaseEstimator):
    """The root of this package's estimators."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, "
                f"but skcombine {__version__} knows formats up to {FORMAT_VERSION}. "
                "Upgrade skcombine to load it."
            )
        vars(self).update(state)

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def _check_fitted(self) -> None:
        # check_is_fitted gathers every member's tags, which costs more than a
        # one-row prediction, so it is only called to raise.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    @contextmanager
    def _fresh_fit(self) -> Iterator[None]:
        """Start from no fitted attribute, and put the old ones back on failure."""
        state = vars(self)
        before = dict(state)
        for name in before:
            if name.endswith("_"):
                del state[name]
        try:
            yield
        except BaseException:
            state.clear()
            state.update(before)
            raise
