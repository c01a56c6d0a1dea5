"""A wrapper for classifiers that only take the labels 0, 1, 2..."""

import sys
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.metadata_routing import UNUSED, process_routing
from sklearn.utils.metaestimators import available_if

from skcombine._checks import show
from skcombine._core.members import (
    fresh_copy,
    has_params,
    is_frozen,
    is_trained,
    parts_of,
)
from skcombine._core.routing import MetaEstimator, is_routing_enabled
from skcombine._estimator import Estimator
from skcombine._labels import Codec, check_labels, distinct
from skcombine._types import Array, Data

_Method = TypeVar("_Method")


def _if_inner_has(method: str) -> Callable[[_Method], _Method]:
    return available_if(
        lambda self: hasattr(vars(self).get("estimator_", self.estimator), method)
    )


class LabelEncodedClassifier(ClassifierMixin, MetaEstimator):
    """Fit a classifier on the codes 0..c-1, and answer in the real labels.

    The combiners put this around each XGBoost classifier in a member, when it is
    needed. Use it yourself for other classifiers with the same demand.

    A `class_weight` dict, at any depth, and an `eval_set` are given in the real
    labels. Once fitted, attributes such as `feature_importances_` are forwarded.

    Parameters
    ----------
    estimator : classifier
        Cloned and fitted on the codes.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone, which answers in codes.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels; a label's code is its position.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skcombine import LabelEncodedClassifier
    >>> model = LabelEncodedClassifier(DecisionTreeClassifier())
    >>> model.fit([[0], [1]], ["ham", "spam"]).predict([[1]]).tolist()
    ['spam']
    >>> model.estimator_.classes_, model.feature_importances_
    (array([0, 1]), array([1.]))
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Data, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit a clone on the codes of y, passing `fit_params` on, and return self."""
        if is_trained(self.estimator):
            raise ValueError(
                f"estimator must be a classifier that can be fitted; got "
                f"{show(self.estimator)}. A trained one needs no wrapper."
            )
        if is_routing_enabled() and hasattr(self.estimator, "get_metadata_routing"):
            fit_params = process_routing(self, "fit", **fit_params).estimator.fit
        return self._fit_codes(X, y, **fit_params)

    def predict(self, X: Data) -> Array:
        """Predict the real labels."""
        self._check_fitted()
        codes = np.asarray(self.estimator_.predict(X)).ravel()
        is_code = np.isin(codes, np.arange(len(self.classes_)))
        if not is_code.all():
            raise ValueError(
                f"estimator predicted {show(codes[~is_code][0])}, which is not one of "
                "the codes that it was fitted on. It must always answer with a class."
            )
        return self.classes_[codes.astype(np.intp)]

    @_if_inner_has("predict_proba")
    def predict_proba(self, X: Data) -> Array:
        """Give the probabilities, with a column for each of `classes_`."""
        self._check_fitted()
        return self.estimator_.predict_proba(X)

    @_if_inner_has("decision_function")
    def decision_function(self, X: Data) -> Array:
        """Give the wrapped classifier's scores."""
        self._check_fitted()
        return self.estimator_.decision_function(X)

    def __getattr__(self, name: str) -> Any:
        # Methods that take or give labels would speak in codes, so they stay behind.
        is_hidden = name.startswith(("_", "set_", "fit", "partial_fit", "staged_"))
        if is_hidden or "estimator_" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.estimator_, name)

    def __getitem__(self, key: Any) -> Any:
        """Give a step of the wrapped Pipeline."""
        return vars(self).get("estimator_", self.estimator)[key]

    def _fit_codes(self, X: Data, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit with parameters that have been routed already."""
        with self._fresh_fit():
            labels = check_labels(y)
            self.classes_ = distinct(labels)
            for name, pairs in fit_params.items():
                if name.rpartition("__")[2] == "eval_set" and pairs:
                    listed = [pairs] if hasattr(pairs[0], "shape") else pairs
                    fit_params[name] = [
                        (rows, self._encode(name, check_labels(truth, name)))
                        for rows, truth in listed
                    ]
            self.estimator_ = fresh_copy(self.estimator)
            self._encode_class_weights()
            self.estimator_.fit(X, self._encode("y", labels), **fit_params)
        return self

    def _encode(self, name: str, labels: Array) -> Array:
        codec = Codec(self.classes_)
        codes = codec.encode(labels)
        if codes.max() >= codec.missing:
            raise ValueError(
                f"{name} has the label {show(labels[codes.argmax()])}, which y lacks. "
                "Leave those rows out."
            )
        return codes.astype(np.intp)

    def _encode_class_weights(self) -> None:
        codes = {label: code for code, label in enumerate(self.classes_.tolist())}
        for part in parts_of(self.estimator_, is_frozen):
            is_settable = has_params(part) and not is_frozen(part)
            weights = getattr(part, "class_weight", None) if is_settable else None
            if isinstance(weights, dict):
                by_code = {codes[k]: w for k, w in weights.items() if k in codes}
                part.set_params(class_weight=by_code or weights)


class LabelEncodedStep(LabelEncodedClassifier):
    """Takes an XGBoost classifier's place in an estimator that expects the bare one."""

    __metadata_request__fit = {"sample_weight": UNUSED}  # noqa: RUF012

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; with `deep`, the classifier's by their own names."""
        own = BaseEstimator.get_params(self, deep)
        return {name.removeprefix("estimator__"): own[name] for name in own}

    def set_params(self, **params: Any) -> Self:
        """Set the classifier's parameters, as a search's grid names them."""
        self.estimator.set_params(**params)
        return self

    def fit(
        self, X: Data, y: ArrayLike, sample_weight: Any = None, **fit_params: Any
    ) -> Self:
        """Fit, with the weights in the signature, where a calibrator looks for them."""
        if sample_weight is not None:
            fit_params["sample_weight"] = sample_weight
        return super().fit(X, y, **fit_params)


def are_codes(y: Array) -> bool:
    """Tell whether the labels are 0, 1, 2 and so on."""
    classes = distinct(y).tolist()
    return classes == list(range(len(classes)))


def holds_xgboost(member: Any) -> bool:
    """Tell a member that passes its labels on to an XGBoost classifier."""
    xgboost = sys.modules.get("xgboost")  # a member cannot hold one without the import
    return xgboost is not None and any(
        isinstance(part, xgboost.XGBClassifier)
        for part in parts_of(member, _needs_no_recoding)
    )


def with_xgboost_recoded(member: Any) -> Any:
    """Wrap a fresh copy of a member if it is XGBoost, or else each such part of it.

    The estimators around XGBoost keep the real labels, which a `pos_label`, a scorer
    or a sampler may name.
    """
    # The two ensembles hand on codes anyway; the wrapper translates class weights.
    kinds = sys.modules["xgboost"].XGBClassifier, VotingClassifier, StackingClassifier
    if isinstance(member, kinds):
        return LabelEncodedClassifier(member)

    def recoded(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(recoded, value))
        if type(value) is dict:
            return {key: recoded(value[key]) for key in value}
        is_wrapped = isinstance(value, kinds) and holds_xgboost(value)
        return LabelEncodedStep(value) if is_wrapped else value

    for part in parts_of(member, _needs_no_recoding):
        if hasattr(part, "fit") and holds_xgboost(part):
            vars(part).update(recoded(vars(part)))
    return member


def _needs_no_recoding(part: Any) -> bool:
    return is_frozen(part) or isinstance(
        part, Estimator | BaggingClassifier | OneVsRestClassifier
    )
