"""Seeding and fitting the members, on all rows and on each fold, in one batch."""

import hashlib
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from sklearn.utils import check_random_state
from sklearn.utils.parallel import delayed

from skcombine._inputs import cut_fold, cut_params
from skcombine._members.asking import ask
from skcombine._members.cache import fingerprint, remembered
from skcombine._members.estimators import (
    fresh_copy,
    has_params,
    holds_trained,
    is_pairwise,
    is_trained,
)
from skcombine._members.label_encoded import adapted_to_labels
from skcombine._members.provenance import code_behind
from skcombine._members.splits import Split
from skcombine._messages import add_note, show
from skcombine._outputs.outputs import Prediction
from skcombine._parallel import run_calls
from skcombine._types import Array, Data, Seed

_WEIGHT_ADVICE = (
    " It was given sample_weight; if it cannot take that, call "
    "sklearn.set_config(enable_metadata_routing=True) and use set_fit_request to route "
    "the weights to the members that can."
)


class MemberFit(NamedTuple):
    """One fit: on all rows, to keep the member, or on a fold, to keep its answer."""

    name: str
    member: Any
    params: dict[str, Any]
    level: str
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
) -> tuple[dict[str, Any], dict[str, list[Prediction]]]:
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
        delayed(_run)(task, X, y, memory, key)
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
    return fingerprint(f"member {task.name!r}", inputs, code_behind(task.member), data)


def _run(task: MemberFit, X: Data, y: Array, memory: Any, key: str | None) -> Any:
    work = partial(_fit, task, X, y)
    return remembered(memory, key, work) if key else work()


def _fit(task: MemberFit, X: Data, y: Array) -> Any:
    params = task.params
    if task.split is not None:
        train, test = task.split
        X, held_out = cut_fold(X, train, test, is_pairwise(task.member))
        y, params = y[train], cut_params(params, train, len(y))
    member = adapted_to_labels(fresh_copy(task.member), y)
    advice = _WEIGHT_ADVICE if "sample_weight" in params else ""
    with add_note(f"Raised by member {task.name!r} while fitting{task.where}.{advice}"):
        member.fit(X, y, **params)
    if task.split is None:
        return member
    return ask(task.name, member, held_out, task.level, task.where)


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
    """Copy a member, seeding each step that has no seed of its own.

    Seeds come from names, so reordering or dropping members changes no other's fit.
    """
    member = fresh_copy(member)
    if seed is None or is_trained(member):
        return member
    if has_params(member) and hasattr(member, "set_params"):
        params = member.get_params(deep=True)
        # A nested combiner shares its trained members with the user.
        shared = tuple(
            f"{path}__"
            for path, value in params.items()
            if hasattr(value, "predict") and is_trained(value)
        )
        member.set_params(
            **{
                path: _seed_for(seed, f"{name}__{path}")
                for path, value in params.items()
                if path.rpartition("__")[2] == "random_state" and value is None
                if not path.startswith(shared)
            }
        )
    elif getattr(member, "random_state", 0) is None:
        member.random_state = _seed_for(seed, name)
    return member


def _seed_for(seed: int, path: str) -> int:
    digest = hashlib.sha256(f"{seed}:{path}".encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
