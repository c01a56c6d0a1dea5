"""The one `fit`: check everything, fit the members, then learn from their outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skcombine._arguments import check_n_jobs, check_sample_weight, is_word
from skcombine._combiners.ensemble import Ensemble
from skcombine._labels.reject import choose_reject_label
from skcombine._labels.target import check_labels
from skcombine._members.asking import Answer
from skcombine._members.cache import check_memory
from skcombine._members.classes import classes_wanted, find_classes
from skcombine._members.fitting import Task, fit_members
from skcombine._members.inputs import check_same_length, count_rows, record_columns
from skcombine._members.kinds import is_trained
from skcombine._members.reader import Reader
from skcombine._members.roster import check_roster, named_pairs
from skcombine._members.routing import Routed, route
from skcombine._members.seeding import draw_seed, seeded_copy
from skcombine._members.splits import Split, check_cv, make_splits
from skcombine._members.suspicions import (
    warn_of_lookalikes,
    warn_of_misgrouping,
    warn_of_silence,
    warn_of_unvoted_classes,
)
from skcombine._members.validation import Validation, gather
from skcombine._types import Array, Data, Floats, Seed


class Trainable(Ensemble, ABC):
    """A subclass says how outputs are read, and what is learned from them."""

    #: The members' methods that give the outputs, in order of preference.
    _methods: Sequence[str]

    cv: Any
    reject_label: Any
    classes: ArrayLike | None
    random_state: Seed
    n_jobs: int | None
    memory: Any
    verbose: bool

    classes_: Array
    reject_label_: Any
    _frequencies_: Floats

    def fit(self, X: Data, y: ArrayLike | None = None, **fit_params: Any) -> Self:
        """Fit the members, and learn from their validation outputs if the rule does.

        If this fails, the combiner stays as it was.

        Parameters
        ----------
        X : array-like
            Whatever the members take, or their outputs if they are "precomputed".
        y : array-like of shape (n_rows,), default=None
            The true labels. May be None if nothing has to be fitted or learned.
        **fit_params : dict
            `sample_weight` (how many times each row counts) and `groups` (rows that
            stay in one fold). With metadata routing, whatever the members request.

        Returns
        -------
        self
            The fitted combiner.
        """
        with self._fresh_fit():
            members, n_rows = self._checked_members(), count_rows(X)
            labels = self._checked_target(y, members, n_rows)
            self._settle_classes(X, labels, members)
            X = self._settle_columns(X, members)
            self._check_arguments()
            routed = route(self, members, fit_params, n_rows)
            splits, fold_answers = self._fit_members(members, X, labels, routed)
            self._study(X, labels, routed.weight, splits, fold_answers)
        return self

    @abstractmethod
    def _reader(self) -> Reader:
        """Give the reader of this combiner's level of output."""

    @property
    def _learns(self) -> bool:
        """Whether `_learn` is to be called, which takes y and ``cv``."""
        return False

    @property
    def _refuses_unknown(self) -> bool:
        return True

    def _learn(self, validation: Validation) -> None:
        raise NotImplementedError

    def _check_arguments(self) -> None:
        """Refuse bad arguments; the classes and the members' names are known by now."""
        check_n_jobs(self.n_jobs)
        if self._learns:
            check_cv(self.cv)

    def _checked_members(self) -> dict[str, Any]:
        if is_word(self.estimators, "precomputed"):
            return {}
        return check_roster(self.estimators, self.get_params(deep=False), self._methods)

    def _checked_target(self, y: Any, members: dict[str, Any], n_rows: int) -> Any:
        if y is not None:
            labels = check_labels(y)
            check_same_length(n_rows, len(labels))
            return labels
        if self._learns or not all(map(is_trained, members.values())):
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None. Only a rule that learns nothing, such as VotingCombiner's, over "
                "trained or precomputed members can do without it."
            )
        return None

    def _settle_classes(self, X: Data, labels: Any, members: dict[str, Any]) -> None:
        classes = find_classes(labels, self.classes, members, self._refuses_unknown)
        if classes is None:
            raise classes_wanted(X, members, self._methods)
        self.classes_ = classes
        self.reject_label_ = choose_reject_label(self.reject_label, classes)

    def _settle_columns(self, X: Data, members: dict[str, Any]) -> Data:
        if members:
            self.member_names_ = list(members)
            self._listed_names_ = [name for name, _ in named_pairs(self.estimators)]
        else:
            reader = self._reader()
            X = reader.as_table(X)
            self.member_names_ = reader.members_in(X)
            self._listed_names_ = list(self.member_names_)
        record_columns(self, X)
        return X

    def _fit_members(
        self, members: dict[str, Any], X: Data, labels: Any, routed: Routed
    ) -> tuple[list[Split], dict[str, list[Answer]]]:
        """Set ``estimators_``, and give the untrained ones' answers on each fold."""
        seed, memory = draw_seed(self.random_state), check_memory(self.memory)
        tasks = [
            Task(
                name,
                seeded_copy(name, member, seed),
                routed.members[name],
                self._methods,
            )
            for name, member in members.items()
            if not is_trained(member)
        ]
        if not tasks:
            self.estimators_ = list(members.values())
            return [], {}
        splits = []
        if self._learns:
            splits = make_splits(self.cv, X, labels, routed.splitter, seed)
        fitted, fold_answers = fit_members(
            tasks,
            splits,
            X,
            labels,
            n_jobs=self.n_jobs,
            memory=memory,
            verbose=self.verbose,
        )
        self.estimators_ = list((members | fitted).values())
        return splits, fold_answers

    def _study(
        self,
        X: Data,
        labels: Any,
        sample_weight: Floats | None,
        splits: list[Split],
        fold_answers: dict[str, list[Answer]],
    ) -> None:
        """Count the classes, check stored outputs, and learn what the rule learns."""
        reader, n_classes = self._reader(), len(self.classes_)
        outputs = {} if self.estimators_ else self._stored_outputs(reader, X)
        if labels is None:
            self._frequencies_ = np.full(n_classes, 1 / n_classes)
            return
        truth = reader.codec.encode(labels)
        if outputs and not self._refuses_unknown:
            warn_of_unvoted_classes(reader, outputs, truth)
        weight = check_sample_weight(sample_weight, len(truth))
        counts = np.bincount(truth, weight, n_classes)
        self._frequencies_ = counts / counts.sum()
        if self._learns:
            for name, member in zip(self.member_names_, self.estimators_, strict=False):
                outputs[name] = (
                    fold_answers.get(name)
                    or reader.collect([name], [member], X, None)[0]
                )
            self._learn(gather(reader, outputs, splits, truth, weight))

    def _stored_outputs(self, reader: Reader, table: Data) -> dict[str, Any]:
        names = self.member_names_
        outputs = dict(zip(names, reader.read_table(names, table), strict=True))
        warn_of_lookalikes(reader)
        warn_of_misgrouping(reader, outputs)
        if not self._learns:  # a rule that learns warns from its validation votes
            warn_of_silence(reader, outputs)
        return outputs
