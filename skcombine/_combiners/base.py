"""The one path: X -> members -> outputs -> rule -> support -> decision -> labels."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from skcombine._arguments import check_weights
from skcombine._combiners.abstaining import AbstainingMixin
from skcombine._combiners.training import Trainable
from skcombine._labels.reject import with_reject_label
from skcombine._members.inputs import check_columns, count_rows
from skcombine._members.reader import Reader
from skcombine._messages import listing
from skcombine._rules import blocks
from skcombine._rules.alpha import class_floors
from skcombine._rules.decision import Lead, probabilities
from skcombine._rules.rule import Rule
from skcombine._types import Array, Data, Floats

Alpha: TypeAlias = float | Mapping[Any, float] | None


class Combiner(AbstainingMixin, TransformerMixin, Trainable):
    """Answers from a fitted ensemble. A subclass supplies the rule."""

    _named_floors: ClassVar[Mapping[str, float]] = {}
    _alpha_hint: ClassVar[str] = ""

    alpha: Alpha | str

    def predict(self, X: Data) -> Array:
        """Give each row the class with the most support, or `reject_label_`.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            With an `alpha`, its dtype is wide enough for the reject label too.
        """
        return self._predict_at(X, self.alpha)

    def predict_support(self, X: Data) -> Floats:
        """Give the numbers that `alpha` is held against, with ties intact.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            From 0 to 1, and all zero on a row with no vote.
        """
        outputs = self._outputs(X)
        return blocks.supports(self._rule(outputs.shape[1]), outputs, self.n_jobs)

    def predict_proba(self, X: Data) -> Floats:
        """Give the support scaled to sum to 1, whatever `alpha` is.

        The winner of a tie is raised by less than 1e-6, so that the argmax is always
        the answer. A row with no vote gets the class frequencies of training.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `classes_`.
        """
        outputs = self._outputs(X)
        rule, codes = self._rule(outputs.shape[1]), np.arange(len(self.classes_))
        return probabilities(
            blocks.supports(rule, outputs, self.n_jobs),
            blocks.answers(rule, outputs, None, codes, self.n_jobs),
            self._frequencies_,
        )

    def transform(self, X: Data) -> Array:
        """Give the members' outputs, in the form that "precomputed" takes.

        Parameters
        ----------
        X : array-like
            The rows, in the form given to `fit`.

        Returns
        -------
        ndarray
            Labels of shape (n_rows, n_members), with NaN or None where a vote is
            missing. For ranks and probabilities, (n_rows, n_members * n_classes).
        """
        outputs = self._outputs(X)
        return self._reader().write_table(outputs)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns of `transform`: "member", or "member_class" for scores."""
        self._check_fitted()
        if hasattr(self, "n_features_in_"):  # called for its check of input_features
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # type: ignore[arg-type]
        return np.array(self._reader().column_names(self.member_names_), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.transformer_tags.preserves_dtype = []
        return tags

    @abstractmethod
    def _rule(self, n_rows: int) -> Rule:
        """Build the rule from the fitted state, ready for about so many rows."""

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self._floors(self.alpha)

    def _floors(self, alpha: Any) -> Floats | None:
        return class_floors(alpha, self.classes_, self._named_floors, self._alpha_hint)

    def _given_weights(self, weights: ArrayLike | None) -> Floats:
        """Give the active members' weights, from one for each listed member."""
        if weights is None:
            return np.ones(len(self.member_names_))
        listed, active = self._listed_names_, set(self.member_names_)
        checked = check_weights("weights", weights, len(listed), "member", listed)
        checked = checked[[name in active for name in listed]]
        if not checked.any():
            raise ValueError(
                f"weights is zero for all the members that are not dropped "
                f"({listing(self.member_names_)}); give one a positive weight."
            )
        return checked

    def _outputs(self, X: Data, reader: Reader | None = None) -> Array:
        """Ask each member once, or read the stored outputs."""
        self._check_fitted()
        reader, names = reader or self._reader(), self.member_names_
        if self.estimators_:
            check_columns(self, X)
            return reader.collect(names, self.estimators_, X, self.n_jobs)
        count_rows(X)
        table = reader.as_table(X)
        check_columns(self, table)
        reader.check_order(names, table)
        return reader.read_table(names, table)

    def _deciding_outputs(self, X: Data, floors: Floats | None) -> Array:
        """Give enough of the outputs to decide each row."""
        return self._outputs(X)

    def _predict_at(self, X: Data, alpha: Any) -> Array:
        self._check_fitted()
        floors, labels = self._floors(alpha), self.classes_
        if floors is not None:
            labels = with_reject_label(labels, self.reject_label_)
        outputs = self._deciding_outputs(X, floors)
        rule = self._rule(outputs.shape[1])
        return blocks.answers(rule, outputs, floors, labels, self.n_jobs)

    def _lead(self, X: Data) -> Lead:
        outputs = self._outputs(X)
        return blocks.leads(self._rule(outputs.shape[1]), outputs, self.n_jobs)
