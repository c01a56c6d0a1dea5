"""Fitting a combiner so that its rule and a decision learn from the same folds."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skcombine._combiners.cross_validation import Fold, divide
from skcombine._combiners.steps import Intake, Transformed, ending_in, steps_of
from skcombine._combiners.training import Training
from skcombine._inputs import cut_fold, cut_params
from skcombine._interop import final_estimator, last_step
from skcombine._members.ask_once import cut_from
from skcombine._members.asking import MemberError, ask
from skcombine._members.estimators import fresh_copy, holds_trained, is_pairwise
from skcombine._members.splits import Split, make_splits
from skcombine._messages import add_note
from skcombine._parallel import run_calls
from skcombine._tuning.base import rule_of
from skcombine._types import Array, Data
from skcombine._view import unwrap


class SharedFolds(NamedTuple):
    """An unfitted combiner, or a Pipeline of transformers and one, with its data."""

    template: Any
    X: Data
    y: Array
    params: dict[str, Any]
    splits: list[Split]
    splitter: dict[str, Any]  # what the splits were made with
    seed: int | None

    def fit(self, has_same_cv: bool, n_jobs: int | None) -> tuple[Any, list[Fold]]:
        """Give the estimator fitted on all rows, and the folds to try its rule on."""
        calls = [partial(self._ask_on_fold, n) for n in range(len(self.splits))]
        answers, inputs = zip(
            *run_calls(calls, n_jobs, holds_trained(self.template)), strict=True
        )
        steps, combiner, given = self._fit_steps(self.X, self.y, self.params)
        training = _prepared(combiner, *given)
        # Groups that only the combiner was given are not kept apart by these splits.
        is_shared = has_same_cv and {*training.routed.splitter} <= {*self.splitter}
        if is_shared:
            members, _ = training.fit_members([])
        else:
            members = unwrap(combiner.fit(given.X, given.y, **given.params)).members
        by_member = {name: [fold[name] for fold in answers] for name in answers[0]}
        validation = training.validate(members, self.splits, by_member)
        if is_shared:
            combiner._store(training.learn(validation))  # noqa: SLF001
        validations = [validation if X is None else validation.on(X) for X in inputs]
        folds = divide(validations, self.splits, training, self.splitter, self.seed)
        if not is_shared:  # a hold-out leaves the rule few rows, so try it on as few
            cv, splitter = combiner.cv, training.routed.splitter
            with warnings.catch_warnings(action="ignore"):  # its fit has given them
                own = make_splits(cv, given.X, given.y, splitter, training.seed)
            n_tested = len(np.unique(np.concatenate([test for _, test in own])))
            shares = np.full(len(training.panel.classes), n_tested / len(self.y))
            folds = [fold._replace(shares_kept=shares) for fold in folds]
        return ending_in(steps, combiner), folds

    def _ask_on_fold(self, fold: int) -> tuple[dict[str, Any], Data]:
        """Give the members' answers on a fold, and what any steps make of all of X."""
        (train, test), n_rows = self.splits[fold], len(self.y)
        has_steps = bool(steps_of(self.template))
        wanted = np.arange(n_rows) if has_steps else test
        X_train, X_test = cut_fold(self.X, train, wanted, is_pairwise(self.template))
        where = f" on fold {fold + 1} of {len(self.splits)}"
        with (
            add_note(f"Raised by the wrapped estimator,{where}."),
            cut_from(self.X, train, X_train),
            cut_from(self.X, wanted, X_test),
        ):
            params = cut_params(self.params, train, n_rows)
            steps, combiner, given = self._fit_steps(X_train, self.y[train], params)
            training, whole = _prepared(combiner, *given), None
            members, _ = training.fit_members([], where)
            if has_steps:  # so even a trained member gets other rows on each fold
                split = train, test
                *_, X_test, whole = Transformed.by(steps, given, X_test, self.y, split)
                members = training.members | members
            answers: dict[str, Any] = {}
            options = training.rule.level, combiner.on_error, where
            for name, member in members.items():
                try:
                    answers[name] = ask(name, member, X_test, *options)
                except MemberError as failure:
                    answers[name] = failure
        return answers, whole

    def _fit_steps(self, X: Data, y: Array, params: dict[str, Any]) -> tuple[Any, ...]:
        """Give fitted steps, a copy of the combiner, and what its fit would get."""
        estimator = fresh_copy(self.template)
        combiner = final_estimator(estimator)
        steps = ending_in(estimator, Intake(combiner)).fit(X, y, **params)
        return steps, combiner, vars(last_step(steps)[1]).pop("given_")


def _prepared(combiner: Any, X: Data, y: Array, params: dict[str, Any]) -> Training:
    return Training(combiner, rule_of(combiner), X).prepare(y, params)
