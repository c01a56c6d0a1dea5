"""What estimators and rules share: a versioned pickle and an all-or-nothing fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

__version__ = "0.4.0"
#: Raise this when fitted state or constructor arguments change, and bring the older
#: formats up to date in `_migrations`.
FORMAT_VERSION = 4
#: Each is given an object that was just loaded, and the older format that it had.
MIGRATIONS: list[Callable[[Any, int], None]] = []

_BY_CLASS = (
    "alpha",
    "alpha_",
    "_alpha_",
    "error_cost",
    "_error_cost",
    "priors",
    "class_weight",
)


class VersionedMixin:
    """Stamps a pickle with its format, and brings an older one up to date."""

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_format_version": FORMAT_VERSION}
        # skops writes a dict's keys as text, which turns False into True and has no
        # form for a pair. So a dict by class is saved as a list of its items.
        by_class = [name for name in _BY_CLASS if type(state.get(name)) is dict]
        if by_class:
            state["_items"] = {name: list(state.pop(name).items()) for name in by_class}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, "
                f"but skcombine {__version__} knows formats up to {FORMAT_VERSION}. "
                "Upgrade skcombine to load it."
            )
        state |= {name: dict(items) for name, items in state.pop("_items", {}).items()}
        vars(self).update(state)
        if version < FORMAT_VERSION:
            for migrate in MIGRATIONS:
                migrate(self, version)


class Estimator(VersionedMixin, BaseEstimator):
    """The root of this package's estimators."""

    __metadata_request__score = {"sample_weight": True}  # noqa: RUF012

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

    def _check_fitted(self) -> None:
        # check_is_fitted gathers every member's tags, which costs more than a
        # one-row prediction, so it is only called to raise.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put every attribute back on failure."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _fresh_fit(self) -> Iterator[None]:
        """Start from no fitted attribute, and put the old ones back on failure."""
        with self._all_or_nothing():
            for name in (
                vars(self).keys() - BaseEstimator.get_params(self, False).keys()
            ):
                if name.endswith("_"):
                    delattr(self, name)
            yield


def refuse_free_form(estimator: Any) -> None:
    """Refuse the one estimator of this package that has no classes."""
    if isinstance(estimator, Estimator) and not is_classifier(estimator):
        raise ValueError(
            "A FreeFormCombiner has no classes, so it cannot be wrapped, inspected, "
            "exported or scored by cost. Use its own alpha, score and predict_support. "
            "If all rows choose from the same answers, use VotingCombiner."
        )


def publish(package: dict[str, Any]) -> None:
    """Make a package's public classes pickle under its name, so files can move."""
    for name in package["__all__"]:
        if isinstance(package[name], type):
            package[name].__module__ = package["__name__"]
