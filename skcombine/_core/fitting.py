"""Fitting the members: on all rows and on each fold at once, or a batch at a time."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import joblib

from skcombine._checks import add_note, listing, warn
from skcombine._core.asking import MemberError, ask, choose_method, cut_from, own_level
from skcombine._core.cache import (
    NoKeyError,
    check_memory,
    environment,
    fingerprint,
    remembered,
)
from skcombine._core.label_encoded import (
    LabelEncodedClassifier,
    are_codes,
    fit_routed,
    needs_codes,
)
from skcombine._core.members import (
    fresh_copy,
    holds_trained,
    is_pairwise,
    is_trained,
    trained_parts,
)
from skcombine._core.splits import Split
from skcombine._data.outputs import Prediction
from skcombine._labels import plain_copy
from skcombine._parallel import run_calls
from skcombine._sklearn import count_rows, cut_fold, cut_params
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

#: What one fit of a member predicted at each level, or what asking for that raised.
Predictions: TypeAlias = dict[str, Prediction | Exception]


class FitData(NamedTuple):
    """The rows of one fit of every member, and the rows to ask it about."""

    X: Data
    y: Array
    params: dict[str, dict[str, Any]]  # by member
    where: str = " on all rows"
    split: Split | None = None  # by which each worker cuts X, y and the params itself
    X_test: Data = None  # if X and y are the training rows already


def fit_members(
    combiner: Any, members: dict[str, Any], fits: list[FitData], levels: list[str]
) -> tuple[dict[str, Any], dict[str, list[Predictions]]]:
    """Fit each member that is not trained on each of ``fits``, and ask it if they say.

    This gives the members of the first fit, and each member's predictions on the test
    rows of each fit that has some. ``combiner`` has the options.
    """
    if not (members and fits):
        return {}, {}
    memory = check_memory(combiner.memory)
    keys = _keys(members, fits, levels) if memory else {}
    calls = []
    for number, data in enumerate(fits):
        for name, member in members.items():
            work = partial(
                _fit_and_ask, name, member, data, levels, combiner.on_error, not number
            )
            key = keys.get((number, name))
            calls.append(partial(_cached, memory, key, work) if key else work)
    in_place = holds_trained(list(members.values())) or any(
        map(is_trained, members.values())
    )
    results = run_calls(calls, combiner.n_jobs, in_place, combiner.verbose)
    fitted = {}
    predictions = {}
    for index, name in enumerate(members):
        fitted[name] = results[index][0]
        predictions[name] = [own for _, own in results[index :: len(members)] if own]
    return fitted, predictions


def _keys(
    members: dict[str, Any], fits: list[FitData], levels: list[str]
) -> dict[tuple[int, str], str]:
    """Key each member's fits by their number, hashing no input twice."""
    refused = {}
    found: dict[Any, str | None] = {}
    keys = {}

    def key_of(what: str, *inputs: Any) -> str | None:
        identity = what, *map(id, inputs)
        if identity not in found:
            try:
                found[identity] = fingerprint(what, *inputs)
            except NoKeyError as reason:
                found[identity] = None
                refused[what] = f"{what} ({reason})"
        return found[identity]

    installed = environment()
    for number, (X, y, params, _, split, X_test) in enumerate(fits):
        data = key_of("X", X, y, X_test, installed)
        # Only a fold's answer depends on the level, so combiners share final fits.
        is_final = split is None and X_test is None
        fold = "all" if is_final else joblib.hash((number, split, levels))
        for name, member in members.items():
            # A trained part may change unseen.
            if not data or is_trained(member) or holds_trained(member):
                continue
            if own := key_of(f"member {name!r}", member, params[name]):
                keys[number, name] = f"{data}-{own}-{fold}"
    if refused:
        warn(
            f"memory is not used for {', '.join(refused.values())}. Only what can be "
            "pickled and has all its code in installed packages is cached, since an "
            "edit to other code could go unseen. Put your classes and functions in a "
            "package and install it without -e, or set memory=None.",
            QualityWarning,
        )
    return keys


def _cached(memory: Any, key: str, work: Callable[[], Any]) -> Any:
    """Load the result of `_fit_and_ask`, or make it; one with a failure is not kept."""
    made = []

    def work_or_raise() -> Any:
        made.append(work())
        if any(isinstance(own, Exception) for own in made[0][1].values()):
            raise MemberError
        return made[0]

    with suppress(MemberError):
        return remembered(memory, key, work_or_raise)
    return made[0]


def _fit_and_ask(
    name: str,
    member: Any,
    data: FitData,
    levels: list[str],
    on_error: str,
    keeps_member: bool,
) -> tuple[Any, Predictions]:
    """Fit a copy unless the member is trained, and call each method that is needed."""
    X, y, by_member, where, split, X_test = data
    with cut_by(split, X, y, by_member[name], member) as (X, y, params, X_left):
        X_test = X_test if split is None else X_left
        if not is_trained(member):
            member = _fitted_copy(name, member, X, y, params, where)
        by_method: dict[tuple[str, bool], Prediction] = {}
        predictions: Predictions = {}
        for level in () if X_test is None else levels:
            try:
                method = choose_method(name, member, level)
                key = method, own_level(member, level) == "label"
                if key not in by_method:
                    by_method[key] = ask(name, member, X_test, level, on_error, where)
                predictions[level] = by_method[key]
            except (MemberError, ValueError) as error:  # another level may still serve
                if len(levels) == 1 and isinstance(error, ValueError):
                    raise
                predictions[level] = error
    return member if keeps_member else None, predictions


@contextmanager
def cut_by(
    split: Split | None, X: Data, y: Any, params: dict[str, Any], estimator: Any
) -> Iterator[tuple[Data, Any, dict[str, Any], Data]]:
    """Give X, y and the params on a split's training rows, and X on its test rows.

    Within the block, trained members are not asked again about a row that they know.
    With no split, all rows are for training.
    """
    if split is None:
        yield X, y, params, None
        return
    train, test = split
    X_train, X_test = cut_fold(X, train, test, is_pairwise(estimator))
    params = cut_params(params, train, count_rows(X))
    with cut_from(X, train, X_train), cut_from(X, test, X_test):
        yield X_train, None if y is None else y[train], params, X_test


def _fitted_copy(
    name: str, member: Any, X: Data, y: Array, params: dict[str, Any], where: str
) -> Any:
    advice = ""
    if "sample_weight" in params:  # like y, it may be shuffled in place
        params = params | {"sample_weight": copy.copy(params["sample_weight"])}
        advice = _WEIGHT_ADVICE
    member = fresh_copy(member)
    fit = member.fit
    if needs_codes(member, y):
        member = LabelEncodedClassifier(member)
        fit = partial(fit_routed, member)
    try:
        fit(X, plain_copy(y), **params)
    except Exception as error:
        if fit == member.fit and not are_codes(y):
            advice += _LABEL_ADVICE
        error.add_note(f"Raised by member {name!r} while fitting{where}.{advice}")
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


class Transformed(NamedTuple):
    """What a Pipeline's steps make of the data, once fitted on some of the rows."""

    X: Data  # these three are what the last step's fit is given
    y: Array
    params: dict[str, Any]
    X_test: Data = None
    whole: Data = (
        None  # for a rule, which learns from some rows and is tested on others
    )
