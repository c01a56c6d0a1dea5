"""What the two wrappers that learn their decision on folds share."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object

from skcombine._checks import (
    check_n_jobs,
    check_sample_weight,
    is_word,
    show,
)
from skcombine._core.combiner import rule_of
from skcombine._core.cross_validation import (
    CrossValidation,
    Fold,
    divide,
    ending_in,
    fit_steps,
    may_change_rows,
    splits_for,
    steps_of,
)
from skcombine._core.fitting import FitData
from skcombine._core.members import (
    draw_seed,
    holds_trained,
    is_trained,
    needs_fitting,
)
from skcombine._core.routing import route
from skcombine._core.splits import (
    Split,
    check_cv,
    inherited_cv,
    lists_rows,
    make_splits,
    tested_rows,
)
from skcombine._core.training import Training
from skcombine._core.view import View, is_built_in, unwrap
from skcombine._data.outputs import OutputTable
from skcombine._decision import Lead
from skcombine._parallel import run_calls
from skcombine._sklearn import cut_params, final_estimator, final_input, labelled_part
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine._wrappers.base import (
    DecidingWrapper,
    check_held_out,
    fitted_on,
    refuse_chosen_labels,
)
from skcombine.rules._base import learns


class FoldResult(NamedTuple):
    """Some rows, their outputs, and the support of a rule that has not seen them."""

    rows: Indices
    outputs: OutputTable
    support: Any  # in the form that the wrapper decides from


#: Some rows' support, in the form that the wrapper decides from, and their weights.
Trial: TypeAlias = tuple[Any, Floats]


class CrossValidatedWrapper(DecidingWrapper):
    """Learns its decision from rows that neither the members nor the rule have seen."""

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012

    cv: Any
    min_coverage: float | None
    n_jobs: int | None
    #: Runs a view's rule on some outputs, as far as the decision needs.
    _support: Any

    def refit_rule(
        self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the rule and the decision anew, and leave the members as they are.

        Both follow the current arguments. A Pipeline's steps stay as they are, and its
        samplers are not run. Around a frozen combiner only the decision is learned. A
        `cv` that needs groups or lists the rows of `fit` gives way to "auto". If
        this fails, the classifier stays as it was.

        Parameters
        ----------
        X : array-like
            Rows that the members were not trained on.
        y : array-like of shape (n_rows,)
            Their true labels, all among `classes_`, with gaps as in `fit`.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The updated classifier.
        """
        self._check_fitted()
        if is_trained(self.estimator):
            return self.fit(X, y, sample_weight=sample_weight)
        with self._all_or_nothing():
            self._check_arguments()
            labels, is_labelled = self._check_target(X, y, self.classes_)
            seed = draw_seed(self.random_state)
            combiner = self._successor(self._template(X, labels, seed))
            self._check_costs(combiner, labels)
            X = final_input(self.estimator_, X)
            training = Training(combiner, combiner._new_rule(), X)  # noqa: SLF001
            training.resume(combiner._fitted(), y, sample_weight)  # noqa: SLF001
            validation = training.validate({}, [], {})
            training.learn(validation)
            combiner._store(training.record())  # noqa: SLF001
            self.estimator_ = ending_in(self.estimator_, combiner)
            vars(self).update(training.columns)
            rows = np.flatnonzero(is_labelled)
            folds = [Fold(validation, rows, rows, training.panel.class_counts)]
            if training.learns:
                cv = _for_new_rows(inherited_cv(self.cv, self.estimator))
                splits = make_splits(
                    cv, labelled_part(X, is_labelled), labels, {}, seed
                )
                splits = _among_all_rows(splits, is_labelled)
                folds = divide([validation] * len(splits), splits, training, {}, seed)
            self._learn(
                self._refit_rules(folds),
                training.panel.classes[validation.truth],
                validation.weight,
                is_labelled,
                lambda: validation.table_for(training.rule),
            )
            self._adopt()
        return self

    def _check_arguments(self) -> None:
        check_cv(self.cv)
        check_n_jobs(self.n_jobs)

    def _check_costs(self, combiner: Any, y: Array) -> None:
        """Refuse costs that do not suit the classes, before any member is fitted."""

    @abstractmethod
    def _learn_decision(self, classes: Array, y: Array, trials: list[Trial]) -> None:
        """Learn from the first trial, whose labels y are; keep the coverage on all."""

    def _inner_view(self) -> View:
        return replace(super()._inner_view(), min_coverage=self.min_coverage)

    def _choose(
        self, template: Any, data: FitData, is_labelled: Mask, seed: int | None
    ) -> None:
        X, y, params, *_ = data
        routed = route(self, {"estimator": template}, params, len(y))
        data = data._replace(params=routed.members["estimator"])
        weight = check_sample_weight(routed.weight, len(y))
        known = np.flatnonzero(is_labelled)
        self._check_costs(final_estimator(template), y[known])
        if is_trained(template):
            self.estimator_ = template
            view = unwrap(template)
            whole = view.outputs(X)
            outputs = whole if is_labelled.all() else whole.block(known)
            check_held_out(template, outputs, y[known])
            result = FoldResult(known, outputs, self._support(view, outputs))
            return self._learn([result], y, weight, is_labelled, lambda: whole)
        cv = inherited_cv(self.cv, self.estimator)
        check_cv(cv)
        if lists_rows(cv) and not is_labelled.all():
            raise ValueError(
                "cv lists positions in X, but only the rows that y labels are split. "
                "Give cv='auto' or a splitter, or leave the unlabelled rows out."
            )
        splitter = cut_params(routed.splitter, known, len(y))
        splits = splits_for(
            template, cv, labelled_part(X, is_labelled), y[known], splitter, seed
        )
        splits = _among_all_rows(splits, is_labelled)
        _refuse_weightless(weight[tested_rows(splits)])
        if _can_share_folds(template, cv):
            shared = CrossValidation(
                template, X, y, data.params, splits, routed.splitter, seed, self.n_jobs
            )
            results = self._refit_rules(self._fit_members_once(shared, template, data))
        else:
            results = self._refit_estimators(template, data, splits)
        if self.min_coverage is not None and steps_of(template):
            # The final rule is run on these too, and knows only its own steps' columns.
            given = final_input(self.estimator_, X)
            results = [
                FoldResult(
                    rows, replace(outputs, whole_X=given, rows_of_X=rows), support
                )
                for rows, outputs, support in results
            ]
        read_all = partial(unwrap(self.estimator_).outputs, X)
        return self._learn(results, y, weight, is_labelled, read_all)

    def _learn(
        self,
        results: list[FoldResult],
        y: Array,
        weight: Floats,
        is_labelled: Mask,
        read_all: Callable[[], OutputTable],
    ) -> None:
        """Learn the decision; ``read_all`` gives ``estimator_``'s outputs on all X."""
        view = unwrap(self.estimator_)
        if not is_labelled.all():
            refuse_chosen_labels(read_all(), is_labelled)
        self._check_costs(view.combiner, y[is_labelled & (weight > 0)])
        rows = np.concatenate([result.rows for result in results])
        _refuse_weightless(weight[rows])
        trials = [(_joined([result.support for result in results]), weight[rows])]
        if self.min_coverage is not None:
            # Many rows may share one support, which each fit moves a little: the final
            # rule moves equal votes together, and the final members equal rows of X.
            refit = [self._support(view, result.outputs) for result in results]
            trials.append((_joined(refit), weight[rows]))
            trials.append((self._support(view, read_all()), weight))
        self._learn_decision(view.panel.classes, y[rows], trials)

    def _fit_members_once(
        self, shared: CrossValidation, template: Any, data: FitData
    ) -> list[Fold]:
        """Fit ``estimator_``, on the shared folds unless the combiner needs others."""
        self.estimator_, given = fit_steps(template, data)
        combiner = final_estimator(self.estimator_)
        on_folds = copy.copy(combiner)
        on_folds.n_jobs = self.n_jobs or combiner.n_jobs
        training = Training(on_folds, rule_of(combiner), given.X)
        training.prepare(given.y, given.params)
        is_own = self._serves_combiner(shared, training)
        shared.fit_members(training, [training.rule.level], refit=is_own)
        validation = shared.validate(training)
        folds = shared.folds(training, validation)
        if is_own:
            training.learn(validation)
            combiner._store(training.record())  # noqa: SLF001
            return folds
        combiner.fit(given.X, given.y, **given.params)
        # A hold-out leaves the rule few rows, so it is tried on as few.
        share = _share_tested(training.own_splits(), len(shared.y))
        shares = np.full(len(training.panel.classes), share)
        return [fold._replace(shares_kept=shares) for fold in folds]

    def _serves_combiner(self, shared: CrossValidation, training: Training) -> bool:
        """Tell whether the combiner's rule can learn from the wrapper's splits."""
        if not (training.learns and needs_fitting(training.members)):
            return True
        if not {*training.routed.splitter} <= {*shared.splitter}:
            return False  # groups that only the combiner was given
        own = final_estimator(self.estimator).cv
        if is_word(own, "auto"):
            return _share_tested(shared.splits, len(shared.y)) > 0.5
        # Splitters do not compare equal, but they print their arguments.
        cv = inherited_cv(self.cv, self.estimator)
        return str(cv) == str(5 if own is None else own)

    def _refit_rules(self, folds: list[Fold]) -> list[FoldResult]:
        """Fit only the rule on each fold."""
        view = unwrap(self.estimator_)
        # Not in threads, where scikit-learn's checks garble the filters of warnings.
        calls = [partial(fold.fit, clone(view.rule)) for fold in folds]
        fits = run_calls(calls, self.n_jobs if learns(view.rule) else None, False)
        return [
            FoldResult(
                fold.validation.rows[fold.tested],
                outputs,
                self._support(replace(view, rule=rule), outputs),
            )
            for fold, (rule, outputs) in zip(folds, fits, strict=True)
        ]

    def _refit_estimators(
        self, template: Any, data: FitData, splits: list[Split]
    ) -> list[FoldResult]:
        """Fit the estimator on each fold, and then as ``estimator_`` on all rows."""
        calls = [
            partial(_result_on, fold, template, self._support)
            for fold in data.folds(splits)
        ]
        results = run_calls(calls, self.n_jobs, holds_trained(template))
        self.estimator_ = template.fit(data.X, data.y, **data.params)
        view = unwrap(template)
        if view.members and not learns(view.rule):  # so fit did not ask
            cells = np.hstack([result.outputs.by_member for result in results])
            y = data.y[tested_rows(splits)]
            check_held_out(template, OutputTable(cells, view.panel), y)
        return results

    def _successor(self, template: Any) -> Any:
        """Give the template's combiner what the fitted one has learned."""
        new = final_estimator(template)
        old = final_estimator(self.estimator_)
        if type(new) is not type(old) or is_trained(self.estimator_):
            raise ValueError(
                f"estimator was replaced by {show(self.estimator)} after fit, so it "
                "has no fitted members to keep. Call fit."
            )
        for name, value in vars(old).items():
            if name.endswith("_") or name == "classes":
                setattr(new, name, value)
        return new


def _can_share_folds(estimator: Any, cv: Any) -> bool:
    """Tell whether the members' outputs can be made once, and only the rule refitted.

    A subclass's own `fit` has to run. And a rule that learns from the training rows,
    or from a sampler's, is unlike one that learns from the folds' test rows.
    """
    combiner = final_estimator(estimator)
    return (
        is_built_in(combiner.fit)
        and not (is_word(cv, "train") or is_word(getattr(combiner, "cv", 0), "train"))
        and not may_change_rows(estimator)
    )


def _among_all_rows(splits: list[Split], is_labelled: Mask) -> list[Split]:
    """Place splits of the labelled rows in X, with the others always in training."""
    if is_labelled.all():
        return splits
    known = np.flatnonzero(is_labelled)
    unknown = np.flatnonzero(~is_labelled)
    return [(np.union1d(known[train], unknown), known[test]) for train, test in splits]


def _share_tested(splits: list[Split], n_rows: int) -> float:
    return len(np.unique(tested_rows(splits))) / n_rows


def _joined(supports: list[Any]) -> Any:
    """Put the folds' probabilities, or their leads, one after another."""
    if isinstance(supports[0], Lead):
        return Lead(*map(np.concatenate, zip(*supports, strict=True)))
    return np.concatenate(supports)


def _for_new_rows(cv: Any) -> Any:
    """Give "auto" in place of a cv that suits only the rows of `fit`."""
    needs_groups = get_routing_for_object(cv).consumes("split", ["groups"])
    return "auto" if needs_groups or lists_rows(cv) or is_word(cv, "train") else cv


def _refuse_weightless(tested: Floats) -> None:
    if not tested.any():
        raise ValueError(
            "sample_weight is zero on every test row of cv, so nothing can be judged. "
            "Give other splits."
        )


def _result_on(fold: FitData, template: Any, support: Any) -> FoldResult:
    """Fit the whole estimator on a fold. It stays in the worker."""
    assert fold.split is not None
    with fitted_on(fold, template) as (estimator, X_test):
        view = unwrap(estimator)
        outputs = view.outputs(X_test)
    return FoldResult(fold.split[1], outputs, support(view, outputs))
