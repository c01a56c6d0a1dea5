"""Cross-validating rules on out-of-fold outputs, with one fit of a member on a fold."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skcombine._combiners.classes import check_target
from skcombine._combiners.steps import fit_steps
from skcombine._combiners.training import Training
from skcombine._combiners.validation import Validation
from skcombine._inputs import count_rows, cut_params
from skcombine._labels import distinct
from skcombine._members.estimators import draw_seed, holds_trained
from skcombine._members.fitting import FoldFit, fit_and_ask, fit_on_fold
from skcombine._members.splits import Split, check_cv, make_splits
from skcombine._outputs.table import OutputTable
from skcombine._parallel import run_calls
from skcombine._types import Array, Data, Floats, Indices
from skcombine.rules._base import Rule, abilities_of

_LEAST_MIXED = 0.75  # the Gini impurity within folds, over that of all their rows


class Fold(NamedTuple):
    """The places in a `Validation` that a rule learns from, and is tested on."""

    validation: Validation
    taught: Indices
    tested: Indices
    class_counts: Floats  # of the training rows
    # Of each class's taught rows, if the rule's real fit gets fewer or another mix.
    shares_kept: Floats | None = None

    def part(self, places: Indices) -> Validation:
        """Select the taught or the tested places."""
        return self.validation.take(places, self.class_counts)

    def fit(self, rule: Rule) -> tuple[Rule, OutputTable]:
        """Give a fitted copy of a rule, and the outputs to test it on."""
        rule = clone(rule)
        if abilities_of(rule).learns:
            self.part(self._kept()).teach(rule)
        return rule, self.part(self.tested).table_for(rule)

    def _kept(self) -> Indices:
        if self.shares_kept is None or self.shares_kept.min() == 1:
            return self.taught
        places = np.random.default_rng(0).permutation(self.taught)
        truth = self.validation.truth[places]
        n_kept = np.ceil(
            np.bincount(truth, None, len(self.shares_kept)) * self.shares_kept
        )
        kept = [places[truth == code][: int(n)] for code, n in enumerate(n_kept)]
        return np.sort(np.concatenate(kept))


class OutOfFold:
    """The outputs of an unfitted combiner's members on the folds of its own ``cv``.

    Call `prepare` for each rule, `fit_members` once, and then `folds`, all within
    `asking_once`. ``steps`` and X come from `steps_to_fit`.
    """

    def __init__(
        self, combiner: Any, steps: Any, X: Data, y: Any, params: dict[str, Any]
    ) -> None:
        self.combiner, self.X, self.y, self.params = combiner, X, y, params
        self.labels: Any
        self.labels, _ = check_target(y, count_rows(X), allow_gaps=False)
        self.seed, groups = draw_seed(combiner.random_state), params.get("groups")
        self.groups = {} if groups is None else {"groups": groups}
        check_cv(combiner.cv)
        self.splits = make_splits(combiner.cv, X, self.labels, self.groups, self.seed)
        self.inputs = [
            fit_steps(steps, X, self.labels, split, self.seed)
            for split in (() if steps is None else self.splits)
        ]
        self.fits: dict[str, list[FoldFit]] = {}

    def prepare(self, rule: Rule, fold: int = 0) -> Training:
        """Check a rule against the members and the data, as `fit` would."""
        X = self.inputs[fold].whole if self.inputs else self.X
        return Training(self.combiner, rule, X).prepare(self.y, self.params)

    def fit_members(self, trainings: Sequence[Training]) -> None:
        """Fit each member once on each fold, and ask it at each training's level."""
        levels = sorted({training.rule.level for training in trainings})
        # After steps that are fitted, even a trained member gets other rows each time.
        tasks, calls = trainings[0].tasks(with_trained=bool(self.inputs)), []
        for fold, (train, test) in enumerate(self.splits):
            where = f" on fold {fold + 1} of {len(self.splits)}"
            fit = partial(fit_on_fold, X=self.X, y=self.labels)
            if self.inputs:
                X, y, X_test, _ = self.inputs[fold]
                fit = partial(fit_and_ask, X=X, y=y, X_test=X_test)
            for task in tasks:
                params = cut_params(task.params, train, len(self.labels))
                own = task._replace(params=params, split=(train, test), where=where)
                calls.append(partial(fit, own, levels, keeps_member=not fold))
        fits = run_calls(calls, self.combiner.n_jobs, holds_trained(self.combiner))
        self.fits = {t.name: fits[n :: len(tasks)] for n, t in enumerate(tasks)}

    def folds(self, training: Training) -> list[Fold]:
        """Lay out the outputs at a training's level, for its rule to learn from."""
        level, fits = training.rule.level, self.fits.items()
        whole = training.validate(
            {name: own[0].member for name, own in fits},
            self.splits,
            {name: [fit.answer(level) for fit in own] for name, own in fits},
        )
        validations = [whole] * len(self.splits)
        for fold, given in enumerate(self.inputs):
            if self.fits:
                validations[fold] = whole.on(given.whole)
            elif fold:  # the steps make the stored outputs
                own = self.prepare(training.rule, fold)
                validations[fold] = own.validate({}, [], {})
        folds = divide(validations, self.splits, training, self.groups, self.seed)
        shares = self._sampled_mix(training.panel.classes) if self.inputs else None
        return [fold._replace(shares_kept=shares) for fold in folds]

    @property
    def is_oversampled(self) -> bool:
        """Whether the steps add rows, as copies or blends of the given ones."""
        pairs = zip(self.inputs, self.splits, strict=False)
        return any(len(given.y_train) > len(train) for given, (train, _) in pairs)

    def _sampled_mix(self, classes: Array) -> Floats:
        """Give the share of each class to keep, for the mix that the steps hand on."""
        before, after = (
            np.bincount(classes.searchsorted(np.concatenate(y)), None, len(classes))
            for y in (
                [self.labels[train] for train, _ in self.splits],
                [given.y_train for given in self.inputs],
            )
        )
        growth = after / np.maximum(before, 1)
        return growth / growth.max()


def give_away_classes(splits: list[Split], y: Array) -> bool:
    """Tell whether a row's fold says much about its class, as a lone group's does.

    Members then lean against the classes that they were not shown. A rule can learn
    that from some of the folds, and it holds on the others but on no new row.
    """
    codes, tests = distinct(y).searchsorted(y), [test for _, test in splits]

    def impurity(rows: Indices) -> float:
        return float(len(rows) - np.sum(np.bincount(codes[rows]) ** 2) / len(rows))

    return sum(map(impurity, tests)) < _LEAST_MIXED * impurity(np.concatenate(tests))


def divide(
    validations: list[Validation],
    splits: list[Split],
    training: Training,
    splitter: dict[str, Any],
    seed: int | None,
) -> list[Fold]:
    """Let a rule learn from each split's training rows that have outputs.

    A hold-out leaves it none, so the rule is then cross-validated within that.
    """
    rows = every_row = np.arange(training.n_rows)
    places = tests = [test for _, test in splits]
    if validations[0].table.rows_of_X is not None:  # the outputs come fold by fold
        rows = np.concatenate(tests)
        places = np.split(np.arange(len(rows)), np.cumsum([*map(len, tests)])[:-1])
    known, place = np.unique(rows, return_index=True)

    def fold(validation: Validation, split: Split, tested: Indices) -> Fold:
        train = np.setdiff1d(*split)
        taught = place[np.isin(known, train)]
        return Fold(validation, taught, tested, training.class_counts_on(train))

    folds = [*map(fold, validations, splits, places)]
    if folds := [fold for fold in folds if fold.validation.weight[fold.taught].any()]:
        return folds
    groups = {name: splitter[name] for name in splitter.keys() & {"groups"}}
    groups = cut_params(groups, known, len(every_row))
    return [
        fold(validations[0], (every_row, known[test]), place[test])
        for _, test in make_splits(5, None, training.labels[known], groups, seed)
    ]
