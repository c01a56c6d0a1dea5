"""Fitting the members: on all rows and on each fold at once, or a batch at a time."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import joblib

from skcombine._inputs import cut_fold, cut_params
from skcombine._labels import plain_copy
from skcombine._members.ask_once import cut_from
from skcombine._members.asking import MemberError, ask, choose_method, own_level
from skcombine._members.cache import NoKeyError, environment, fingerprint, remembered
from skcombine._members.estimators import (
    fresh_copy,
    holds_trained,
    is_pairwise,
    is_trained,
    trained_parts,
)
from skcombine._members.label_encoded import (
    LabelEncodedClassifier,
    are_codes,
    fit_routed,
    needs_codes,
)
from skcombine._members.splits import Split
from skcombine._messages import add_note, listing, warn
from skcombine._outputs.panel import Prediction
from skcombine._parallel import run_calls
from skcombine._types import Array, Data
from skcombine.exceptions import QualityWarning

_WEIGHT_ADVICE = (
    " It was given sample_weight; if it cannot take that, pass name__sample_weight= "
    "for each member that can, or request the weights with set_fit_request after "
    "sklearn.set_config(enable_metadata_routing=True)."
)
_LABEL_ADVICE = (
    " If it takes only the labels 0, 1, 2 and so on, wrap it in "
    "skcombine.LabelEncodedClassifier."
)


#: Each fitted member's prediction on each fold's test rows.
Folds: TypeAlias = dict[str, list[Prediction | MemberError]]


class MemberFit(NamedTuple):
    """One fit: on all rows, to keep the member, or on a fold, to keep its answer."""

    name: str
    member: Any
    params: dict[str, Any]
    level: str
    on_error: str
    split: Split | None = None
    where: str = " on all rows"


class FoldFit(NamedTuple):
    """What one fit on a fold gave at each level."""

    member: Any  # None, unless it was to be kept
    answers: dict[str, Prediction | Exception]

    def answer(self, level: str) -> Prediction | MemberError:
        """Give the answer at a level, or raise what asking for it raised."""
        if isinstance(given := self.answers[level], Prediction | MemberError):
            return given
        raise given


def fit_members(
    final_fits: list[MemberFit],
    splits: list[Split],
    X: Data,
    y: Array,
    n_jobs: int | None,
    memory: Any,
    verbose: bool,
) -> tuple[dict[str, Any], Folds]:
    """Give each member fitted on all rows, and its answer on each fold's test rows."""
    if not final_fits:
        return {}, {}
    # The longest fits go first, so that no worker is left with one at the end.
    tasks = final_fits + [
        task._replace(split=split, where=f" on fold {number} of {len(splits)}")
        for number, split in enumerate(splits, start=1)
        for task in final_fits
    ]
    keys = _keys(final_fits, splits, X, y) if memory else [None] * len(tasks)
    calls = [
        partial(_run, task, X, y, memory, key)
        for task, key in zip(tasks, keys, strict=True)
    ]
    members = [task.member for task in final_fits]
    results = run_calls(calls, n_jobs, holds_trained(members), verbose)
    names = [task.name for task in final_fits]
    return dict(zip(names, results, strict=False)), {
        name: results[len(names) + index :: len(names)]
        for index, name in enumerate(names)
    }


def _keys(
    final_fits: list[MemberFit], splits: list[Split], X: Data, y: Array
) -> Iterable[str | None]:
    """Key every task, hashing the data, each member and each split only once."""
    refused = []

    def key_of(what: str, *inputs: Any) -> str | None:
        try:
            return fingerprint(*inputs)
        except NoKeyError as reason:
            refused.append(f"{what} ({reason})")
            return None

    data = key_of("X", X, y, environment())
    members = [
        # A trained part may change unseen. The name keeps equal members apart.
        key_of(f"member {task.name!r}", task.name, task.member, task.params, data)
        if data and not holds_trained(task.member)
        else None
        for task in final_fits
    ]
    if refused:
        warn(
            f"memory is not used for {', '.join(refused)}. Only what can be pickled "
            "and has all its code in installed packages is cached, since an edit to "
            "other code could go unseen. Put your classes and functions in a package "
            "and install it without -e, or set memory=None.",
            QualityWarning,
        )
    # Only a fold's answer depends on the level, so combiners share their final fits.
    level = final_fits[0].level
    folds = [joblib.hash((numbered, level)) for numbered in enumerate(splits)]
    return [key and f"{key}-{fold}" for fold in ["all", *folds] for key in members]


def _run(task: MemberFit, X: Data, y: Array, memory: Any, key: str | None) -> Any:
    work = partial(_fit, task, X, y)
    try:
        return remembered(memory, key, work) if key else work()
    except MemberError as failure:  # caught out here, so that it is never cached
        return failure


def _fit(task: MemberFit, X: Data, y: Array) -> Any:
    if task.split is None:
        member = _fitted_copy(task, X, y, task.params)
        choose_method(task.name, member, task.level)
        return member
    task = task._replace(params=cut_params(task.params, task.split[0], len(y)))
    answer = fit_on_fold(task, [task.level], X, y).answer(task.level)
    if isinstance(answer, MemberError):
        raise answer
    return answer


def fit_on_fold(
    task: MemberFit, levels: list[str], X: Data, y: Array, keeps_member: bool = False
) -> FoldFit:
    """Cut the data by the task's split, whose ``params`` are already cut, and fit."""
    assert task.split is not None
    train, test = task.split
    X_train, X_test = cut_fold(X, train, test, is_pairwise(task.member))
    with cut_from(X, train, X_train), cut_from(X, test, X_test):
        return fit_and_ask(task, levels, X_train, y[train], X_test, keeps_member)


def fit_and_ask(
    task: MemberFit,
    levels: list[str],
    X: Data,
    y: Array,
    X_test: Data,
    keeps_member: bool = False,
) -> FoldFit:
    """Fit a member unless it is trained, and call each method that the levels need."""
    name, member = task.name, task.member
    if not is_trained(member):
        member = _fitted_copy(task, X, y, task.params)
    by_method: dict[tuple[str, bool], Prediction] = {}
    answers: dict[str, Prediction | Exception] = {}
    for level in levels:
        try:
            key = (
                choose_method(name, member, level),
                own_level(member, level) == "label",
            )
            if key not in by_method:
                by_method[key] = ask(
                    name, member, X_test, level, task.on_error, task.where
                )
            answers[level] = by_method[key]
        except (MemberError, ValueError) as error:  # another level may still serve
            answers[level] = error
    return FoldFit(member if keeps_member else None, answers)


def _fitted_copy(task: MemberFit, X: Data, y: Array, params: dict[str, Any]) -> Any:
    if "sample_weight" in params:  # like y, it may be shuffled in place
        params = params | {"sample_weight": copy.copy(params["sample_weight"])}
    member = fresh_copy(task.member)
    fit = member.fit
    if needs_codes(member, y):
        member = LabelEncodedClassifier(member)
        fit = partial(fit_routed, member)
    try:
        fit(X, plain_copy(y), **params)
    except Exception as error:
        advice = _WEIGHT_ADVICE * ("sample_weight" in params)
        advice += _LABEL_ADVICE * (fit == member.fit and not are_codes(y))
        error.add_note(
            f"Raised by member {task.name!r} while fitting{task.where}.{advice}"
        )
        raise
    return member


def updated_member(
    name: str, member: Any, X: Data, y: Array, weight: Any, classes: Array | None
) -> Any:
    """Let a member learn from a batch. Only the first batch comes with ``classes``."""
    if is_trained(member):
        return member
    given: dict[str, Any] = {} if weight is None else {"sample_weight": weight.copy()}
    if classes is not None:
        given["classes"] = plain_copy(classes)
    elif new := {*y.tolist()} - {*getattr(member, "classes_", y)}:
        raise ValueError(
            f"Member {name!r} was fitted without the classes {listing(new)}, and "
            "cannot add one. Start with partial_fit(X, y, classes=...) in place of fit."
        )
    else:  # a failure must leave the fitted one as it was; trained parts are shared
        member = copy.deepcopy(member, {id(p): p for p in trained_parts(member)})
    with add_note(f"Raised by member {name!r} while learning from a batch."):
        member.partial_fit(X, plain_copy(y), **given)
    return member
