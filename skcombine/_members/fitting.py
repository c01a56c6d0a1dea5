"""Fitting the members, on all rows and on each fold, in one batch of tasks."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from sklearn.utils.parallel import Parallel, delayed

from skcombine._members.asking import Answer, Noting, ask
from skcombine._members.cache import fingerprint, remembered
from skcombine._members.inputs import cut_fold, cut_params
from skcombine._members.kinds import fresh_copy, is_pairwise
from skcombine._members.label_encoded import adapted_to_labels
from skcombine._members.progress import with_progress
from skcombine._members.provenance import code_behind
from skcombine._members.roster import holds_trained
from skcombine._members.splits import Split
from skcombine._types import Array, Data

_WEIGHT_ADVICE = (
    " It was given sample_weight; if it cannot take that, call "
    "sklearn.set_config(enable_metadata_routing=True) and use set_fit_request to route "
    "the weights to the members that can."
)


class Task(NamedTuple):
    """One fit: on all rows, to keep the member, or on a fold, to keep its answer."""

    name: str
    member: Any
    params: dict[str, Any]
    methods: Sequence[str]
    split: Split | None = None
    where: str = " on all rows"


def fit_members(
    final_fits: list[Task],
    splits: list[Split],
    X: Data,
    y: Array,
    *,
    n_jobs: int | None,
    memory: Any,
    verbose: bool,
) -> tuple[dict[str, Any], dict[str, list[Answer]]]:
    """Give each member fitted on all rows, and its answer on each fold's test rows."""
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


def run_calls(
    calls: list[Any], n_jobs: int | None, in_place: bool, verbose: bool = False
) -> list[Any]:
    """Run joblib calls; ``in_place`` keeps what may hold a lock in this process."""
    options = {"n_jobs": n_jobs, "require": "sharedmem" if in_place else None}
    if not verbose:
        return Parallel(**options)(calls)
    try:
        parallel = Parallel(**options, return_as="generator")
    except ValueError:  # this backend only reports at the end
        parallel = Parallel(**options)
    return list(with_progress(parallel(calls), len(calls)))


def _keys(
    final_fits: list[Task], splits: list[Split], X: Data, y: Array
) -> Iterable[str | None]:
    """Key every task, hashing the data, each member and each split only once."""
    data = fingerprint("X", X, y)
    members = [data and _member_key(task, data) for task in final_fits]
    # Only a fold's answer depends on the method, so combiners share their final fits.
    methods = final_fits[0].methods
    folds = [fingerprint("cv", *numbered, methods) for numbered in enumerate(splits)]
    return [key and f"{key}-{fold}" for fold in ["all", *folds] for key in members]


def _member_key(task: Task, data: str) -> str | None:
    if holds_trained(task.member):  # it may change its answers unseen
        return None
    inputs = task.name, task.member, task.params  # the name keeps equal members apart
    return fingerprint(f"member {task.name!r}", inputs, code_behind(task.member), data)


def _run(task: Task, X: Data, y: Array, memory: Any, key: str | None) -> Any:
    work = partial(_fit, task, X, y)
    return remembered(memory, key, work) if key else work()


def _fit(task: Task, X: Data, y: Array) -> Any:
    params = task.params
    if task.split is not None:
        train, test = task.split
        X, held_out = cut_fold(X, train, test, is_pairwise(task.member))
        y, params = y[train], cut_params(params, train, len(y))
    member = adapted_to_labels(fresh_copy(task.member), y)
    advice = _WEIGHT_ADVICE if "sample_weight" in params else ""
    with Noting(f"Raised by member {task.name!r} while fitting{task.where}.{advice}"):
        member.fit(X, y, **params)
    if task.split is None:
        return member
    return ask(task.name, member, held_out, task.methods, task.where)
