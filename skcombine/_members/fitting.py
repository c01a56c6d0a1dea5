"""Seeding and fitting the members, on all rows and on each fold, in one batch."""

import copy
import hashlib
import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from sklearn.utils import check_random_state

from skcombine._inputs import cut_fold, cut_params
from skcombine._labels import plain_copy
from skcombine._members.ask_once import cut_from
from skcombine._members.asking import MemberError, ask, choose_method
from skcombine._members.cache import code_behind, fingerprint, remembered
from skcombine._members.calls import interruptible
from skcombine._members.estimators import (
    fresh_copy,
    has_params,
    holds_trained,
    is_pairwise,
    is_trained,
    named_copy,
)
from skcombine._members.label_encoded import (
    LabelEncodedClassifier,
    are_codes,
    needs_codes,
)
from skcombine._members.splits import Split, is_splitter, shuffles_unseeded
from skcombine._messages import show
from skcombine._outputs.outputs import Prediction
from skcombine._parallel import run_calls
from skcombine._types import Array, Data, Seed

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
    with interruptible():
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
    data = fingerprint("X", X, y)
    members = [data and _member_key(task, data) for task in final_fits]
    # Only a fold's answer depends on the level, so combiners share their final fits.
    level = final_fits[0].level
    folds = [fingerprint("cv", *numbered, level) for numbered in enumerate(splits)]
    return [key and f"{key}-{fold}" for fold in ["all", *folds] for key in members]


def _member_key(task: MemberFit, data: str) -> str | None:
    if holds_trained(task.member):  # it may change its answers unseen
        return None
    inputs = task.name, task.member, task.params  # the name keeps equal members apart
    return fingerprint(f"member {task.name!r}", inputs, code_behind(inputs), data)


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
    train, test = task.split
    X_train, X_test = cut_fold(X, train, test, is_pairwise(task.member))
    with cut_from(X, train, X_train), cut_from(X, test, X_test):
        params = cut_params(task.params, train, len(y))
        member = _fitted_copy(task, X_train, y[train], params)
        return ask(task.name, member, X_test, task.level, task.on_error, task.where)


def _fitted_copy(task: MemberFit, X: Data, y: Array, params: dict[str, Any]) -> Any:
    if "sample_weight" in params:  # like y, it may be shuffled in place
        params = params | {"sample_weight": copy.copy(params["sample_weight"])}
    member = fresh_copy(task.member)
    fit = member.fit
    if needs_codes(member, y):
        member = LabelEncodedClassifier(member)
        fit = member._fit_codes  # the parameters are routed already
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


def draw_seed(random_state: Seed) -> int | None:
    """Reduce ``random_state`` to one integer for this fit, or None."""
    if random_state is None:
        return None
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError:
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1, or a "
            f"numpy.random.RandomState; got {show(random_state)}."
        ) from None


def seeded_copy(name: str, member: Any, seed: int | None) -> Any:
    """Copy a member, seeding each step and each splitter that has no seed of its own.

    Seeds come from names, so reordering or dropping members changes no other's fit.
    """
    member = named_copy(name, member)
    if seed is None or is_trained(member):
        return member
    parts = {name: member}
    if has_params(member):
        parts |= {f"{name}__{path}": part for path, part in member.get_params().items()}
    # A nested combiner shares its trained members with the user.
    shared = tuple(
        f"{path}__"
        for path, part in parts.items()
        if hasattr(part, "predict") and is_trained(part)
    )
    for path, part in parts.items():
        if not f"{path}__".startswith(shared) and _is_unseeded(part):
            if hasattr(part, "set_params"):
                part.set_params(random_state=_seed_for(seed, f"{path}__random_state"))
            else:
                part.random_state = _seed_for(seed, path)
    return member


def _is_unseeded(part: Any) -> bool:
    if is_splitter(part):
        return shuffles_unseeded(part)
    if not (has_params(part) and hasattr(part, "set_params")):
        return hasattr(part, "fit") and getattr(part, "random_state", 0) is None
    params = part.get_params(deep=False)
    if "random_state" in params:
        return params["random_state"] is None
    # CatBoost lists only the arguments that were set, and has a synonym for this one.
    accepted = inspect.signature(type(part)).parameters
    return "random_state" in accepted and params.get("random_seed") is None


def _seed_for(seed: int, path: str) -> int:
    digest = hashlib.sha256(f"{seed}:{path}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
