"""What the two wrappers that learn their decision on folds share."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.metadata_routing import get_routing_for_object

from skcombine._arguments import check_sample_weight, is_number, is_word
from skcombine._combiners.cross_validation import Fold, divide, give_away_classes
from skcombine._combiners.steps import ending_in, may_change_rows, steps_of
from skcombine._combiners.training import Training
from skcombine._estimator import is_defined_below
from skcombine._interop import final_estimator, final_input
from skcombine._labels import is_rejected
from skcombine._members.ask_once import asking_once
from skcombine._members.calls import interruptible
from skcombine._members.estimators import (
    active_members,
    draw_seed,
    dropped_names,
    holds_trained,
    is_trained,
    needs_fitting,
)
from skcombine._members.routing import route
from skcombine._members.splits import Split, is_splitter, make_splits
from skcombine._messages import show, warn
from skcombine._outputs.table import OutputTable
from skcombine._parallel import run_calls
from skcombine._tuning.base import (
    DecidingWrapper,
    checked_labels,
    fit_and_ask,
    rule_of,
    warn_of_seen_rows,
)
from skcombine._tuning.shared_folds import SharedFolds
from skcombine._types import Array, Data, Floats, Indices
from skcombine._view import View, unwrap
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import abilities_of

_FEWEST_ROWS_TO_WATCH = 200


class Trial(NamedTuple):
    """Some rows, their outputs, and the support of a rule that has not seen them."""

    rows: Indices
    outputs: OutputTable
    support: Any  # in the form that the wrapper decides from

    def on(self, X: Data) -> Self:
        """Show the same rows as other steps transform them."""
        if self.outputs.whole_X is None:  # the outputs are stored
            return self
        outputs = replace(self.outputs, whole_X=X, rows_of_X=self.rows)
        return self._replace(outputs=outputs)


class CrossValidatedWrapper(DecidingWrapper):
    """Learns its decision from rows that neither the members nor the rule have seen."""

    cv: Any
    min_coverage: float | None
    n_jobs: int | None

    def refit_rule(
        self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the rule and the decision anew, and leave the members as they are.

        Both follow the current arguments. A Pipeline's steps stay as they are, and its
        samplers are not run. Around a frozen combiner only the decision is learned. A
        `cv` that needs groups or lists the rows of `fit` gives way to five folds. If
        this fails, the classifier stays as it was.

        Parameters
        ----------
        X : array-like
            Rows that the members were not trained on.
        y : array-like of shape (n_rows,)
            Their true labels, all among `classes_`.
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
        with self._all_or_nothing(), interruptible():
            self._check_arguments()
            labels, seed = checked_labels(X, y), draw_seed(self.random_state)
            combiner = self._successor(self._template(X, labels, seed))
            self._check_costs(combiner, labels)
            X = final_input(self.estimator_, X)
            with asking_once(X):
                training = Training(combiner, combiner._new_rule(), X)  # noqa: SLF001
                fitted = training.refit_rule(combiner._fitted(), labels, sample_weight)  # noqa: SLF001
                validation = training.validation or training.validate({}, [], {})
            self.estimator_ = ending_in(self.estimator_, combiner._store(fitted))  # noqa: SLF001
            vars(self).update(fitted.columns)
            rows = validation.rows
            folds = [Fold(validation, rows, rows, fitted.panel.class_counts)]
            if training.learns:
                splits = make_splits(_for_new_rows(self.cv), X, labels, {}, seed)
                folds = divide([validation] * len(splits), splits, training, {}, seed)
            self._learn(self._try_rule(folds), labels, validation.weight)
            self._adopt(combiner)
        return self

    @abstractmethod
    def _check_costs(self, combiner: Any, y: Array) -> None:
        """Refuse costs that do not suit the classes, before any member is fitted."""

    @staticmethod
    @abstractmethod
    def _support(view: View, outputs: OutputTable) -> Any:
        """Run a rule, as far as the decision needs."""

    @abstractmethod
    def _learn_decision(self, trials: list[Trial], y: Array, weight: Floats) -> None:
        """Learn from the trials, with a label and a weight for each of their rows."""

    def _choose(
        self, template: Any, X: Data, y: Array, params: dict[str, Any], seed: int | None
    ) -> None:
        routed = route(self, {"estimator": template}, params, len(y))
        weight = check_sample_weight(routed.weight, len(y))
        combiner = final_estimator(template)
        self._check_costs(combiner, y)
        if is_trained(template):
            self.estimator_, view = template, unwrap(template)
            warn_of_seen_rows(template, [outputs := view.outputs(X)], y)
            trial = Trial(np.arange(len(y)), outputs, self._support(view, outputs))
            return self._learn([trial], y, weight)
        splits = make_splits(self.cv, X, y, routed.splitter, seed)
        _refuse_weightless(weight[np.concatenate([test for _, test in splits])])
        data = template, X, y, routed.members["estimator"], splits
        if _can_share_folds(template, self.cv) and not give_away_classes(splits, y):
            # Splitters do not compare equal, but they print their arguments.
            cvs = self.cv, final_estimator(self.estimator).cv
            is_same = len({str(5 if cv is None else cv) for cv in cvs}) == 1
            shared = SharedFolds(*data, routed.splitter, seed)
            self.estimator_, folds = shared.fit(is_same, self.n_jobs)
            trials = self._try_rule(folds)
        else:
            trials = self._try_whole_fits(*data)
        if self.min_coverage is not None and steps_of(template):
            # The final rule is run on these too, and knows only its own steps' columns.
            final = final_input(self.estimator_, X)
            trials = [trial.on(final) for trial in trials]
        return self._learn(trials, y, weight)

    def _learn(self, trials: list[Trial], y: Array, weight: Floats) -> None:
        rows = np.concatenate([trial.rows for trial in trials])
        _refuse_weightless(weight[rows])
        self._learn_decision(trials, y[rows], weight[rows])

    def _try_rule(self, folds: list[Fold]) -> list[Trial]:
        """Fit only the rule on each fold."""
        view = unwrap(self.estimator_)
        calls = [partial(_rule_trial, self._support, view, fold) for fold in folds]
        return run_calls(calls, self.n_jobs, in_place=True)

    def _try_whole_fits(
        self,
        template: Any,
        X: Data,
        y: Array,
        params: dict[str, Any],
        splits: list[Split],
    ) -> list[Trial]:
        """Fit the estimator on each fold, and then as ``estimator_`` on all rows."""
        fit = partial(_whole_trial, self._support, template, X, y, params)
        calls = [
            partial(fit, split=split, where=f"on fold {n} of {len(splits)}")
            for n, split in enumerate(splits, start=1)
        ]
        trials = run_calls(calls, self.n_jobs, holds_trained(template))
        self.estimator_ = template.fit(X, y, **params)
        view = unwrap(template)
        if view.members and not abilities_of(view.rule).learns:  # so fit did not ask
            rows, outputs, _ = zip(*trials, strict=True)
            warn_of_seen_rows(template, [*outputs], y[np.concatenate(rows)])
        return trials

    def _successor(self, template: Any) -> Any:
        """Give the template's combiner what the fitted one has learned."""
        new, old = final_estimator(template), final_estimator(self.estimator_)
        if type(new) is not type(old) or is_trained(self.estimator_):
            raise ValueError(
                f"estimator was replaced by {show(self.estimator)} after fit, so it "
                "has no fitted members to keep. Call fit."
            )
        dropped = dropped_names(new.estimators) & {*old.named_estimators}
        for name, value in vars(old).items():
            if name.endswith("_") or name in ("estimators", "classes"):
                setattr(new, name, value)
        return new.set_params(**dict.fromkeys(dropped, "drop"))

    def _within_budget(self, answers: Array, method: str = "refit_rule") -> Array:
        """Pass the answers on, and warn if far too many of them are abstentions."""
        if self.min_coverage is not None and len(answers) >= _FEWEST_ROWS_TO_WATCH:
            share = is_rejected(answers, self.reject_label_).mean()
            if share > 2 * (allowed := round(1 - self.min_coverage, 12)):
                warn(
                    f"{share:.1%} of these {len(answers):,} rows get no answer, though "
                    f"min_coverage={self.min_coverage} allows {allowed:.1%}. A member "
                    "may be broken, or the rows unlike those of fit. To find out, call "
                    "inspection.ensemble_report(model, X, reference=earlier_X). If the "
                    f"change is here to stay, call {method} on new labelled rows.",
                    QualityWarning,
                )
        return answers


def _can_share_folds(estimator: Any, cv: Any) -> bool:
    """Tell whether fitting the combiner on each fold would nest its members' fits.

    A subclass's own `fit` has to run. And a rule that learns from the training rows,
    or from a sampler's, is unlike one that learns from the folds' test rows.
    """
    combiner = final_estimator(estimator)
    return (
        abilities_of(rule_of(combiner)).learns
        and needs_fitting(active_members(combiner.estimators))
        and not is_defined_below(combiner, "fit", "_view")
        and not (is_word(cv, "train") or is_word(combiner.cv, "train"))
        and not may_change_rows(estimator)
    )


def _for_new_rows(cv: Any) -> Any:
    """Give five folds in place of a cv that suits only the rows of `fit`."""
    if is_splitter(cv):
        needs_groups = get_routing_for_object(cv).consumes("split", ["groups"])
        return 5 if needs_groups or isinstance(cv, PredefinedSplit) else cv
    return cv if is_number(cv) else 5


def _refuse_weightless(tested: Floats) -> None:
    if not tested.any():
        raise ValueError(
            "sample_weight is zero on every test row of cv, so nothing can be judged. "
            "Give other splits."
        )


def _rule_trial(support: Any, view: View, fold: Fold) -> Trial:
    rule, outputs = fold.fit(view.rule)
    rows = fold.validation.rows[fold.tested]
    return Trial(rows, outputs, support(replace(view, rule=rule), outputs))


def _whole_trial(support: Any, *data: Any, split: Split, where: str) -> Trial:
    # The fitted ensemble itself stays in the worker.
    estimator, outputs = fit_and_ask(*data, split, where)  # type: ignore[call-arg]
    return Trial(split[1], outputs, support(unwrap(estimator), outputs))
