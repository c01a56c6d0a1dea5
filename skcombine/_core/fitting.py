"""Fitting the members: on all rows and on each fold at once, or a batch at a time."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pickle import PicklingError
from typing import Any, NamedTuple, Self, TypeAlias

import joblib

from skcombine._checks import add_note, check_sample_weight, listing, warn
from skcombine._core.asking import MemberError, ask, choose_method, cut_from, own_level
from skcombine._core.cache import check_memory, environment, fingerprint, remembered
from skcombine._core.label_encoded import (
    are_codes,
    holds_xgboost,
    with_xgboost_recoded,
)
from skcombine._core.members import (
    Members,
    Params,
    fresh_copy,
    holds_trained,
    is_pairwise,
    is_trained,
    trained_parts,
)
from skcombine._core.routing import batch_weight
from skcombine._core.splits import Split
from skcombine._data.outputs import Prediction
from skcombine._labels import plain_copy
from skcombine._parallel import run_calls
from skcombine._sklearn import count_rows, cut_fold, cut_params
from skcombine._types import Array, Data
from skcombine.exceptions import QualityWarning

_WEIGHT_ADVICE = (
    " It was given sample_weight; if it cannot take that, also pass "
    "{}__sample_weight=None to fit it without, after the combiner's step name if it "
    "is in a Pipeline. In compare_rules, leave out the weights or that member."
)

_LABEL_ADVICE = (
    " If it takes only the labels 0, 1, 2 and so on, wrap it in "
    "skcombine.LabelEncodedClassifier."
)

#: What one fit of a member predicted at each level, or what asking for that raised.
Predictions: TypeAlias = dict[str, Prediction | Exception]

#: Each member's predictions on each fold, by its name.
OutOfFold: TypeAlias = dict[str, list[Predictions]]


class FitData(NamedTuple):
    """What one fit is given, and the rows to ask the fitted estimator about."""

    X: Data
    y: Any
    params: Params
    where: str = " on all rows"  # for the note on an error
    split: Split | None = None  # each worker cuts by it, so that X is not copied early
    X_test: Data = None  # once X, y and the params are cut to the training rows
    whole: Data = None  # all of X, after Pipeline steps fitted on the training rows

    def folds(self, splits: list[Split]) -> list[Self]:
        """Give the fit on each split, yet to be cut."""
        return [
            self._replace(where=f" on fold {number} of {len(splits)}", split=split)
            for number, split in enumerate(splits, start=1)
        ]

    @contextmanager
    def cut_for(self, estimator: Any) -> Iterator[Self]:
        """Apply the split, if there is one.

        Within the block, trained members are not asked again about a row they know.
        """
        if self.split is None:
            yield self
            return
        train, test = self.split
        X, X_test = cut_fold(self.X, train, test, is_pairwise(estimator))
        y = None if self.y is None else self.y[train]
        params = cut_params(self.params, train, count_rows(self.X))
        with cut_from(self.X, train, X), cut_from(self.X, test, X_test):
            yield self._replace(X=X, y=y, params=params, split=None, X_test=X_test)


def fit_members(
    combiner: Any, members: Members, fits: list[FitData], levels: list[str]
) -> tuple[Members, OutOfFold]:
    """Fit each member that is not trained on each of ``fits``, and ask it if they say.

    Their params are by member, and ``combiner`` has the options. This gives the members
    of the first fit, and each one's predictions on every fit's test rows.
    """
    if not (members and fits):
        return {}, {}
    memory = check_memory(combiner.memory)
    keys = _keys(members, fits) if memory else {}
    calls = []
    for number, data in enumerate(fits):
        # Only a fold's result depends on the levels, so combiners share final fits.
        asked = levels if data.split or data.X_test is not None else []
        for name, member in members.items():
            own = data._replace(params=data.params[name])
            call = partial(
                _fit_and_ask, name, member, own, asked, combiner.on_error, not number
            )
            if key := keys.get(name):
                key += joblib.hash((number, data.split, asked))
                call = partial(remembered, memory, key, call, _has_no_failure)
            calls.append(call)
    in_place = any(map(holds_trained, members.values()))
    results = run_calls(calls, combiner.n_jobs, in_place, combiner.verbose)
    fitted = {}
    predictions = {}
    for index, name in enumerate(members):
        fitted[name] = results[index][0]
        predictions[name] = [own for _, own in results[index :: len(members)] if own]
    return fitted, predictions


def _keys(members: Members, fits: list[FitData]) -> dict[str, str]:
    """Key all that a member's fits depend on but the splits; "" if that cannot be."""
    refused = []

    def key_of(what: str, inputs: Any) -> str:
        try:
            return fingerprint(what, inputs)
        except PicklingError as reason:
            refused.append(f"{what} ({reason})")
            return ""

    # The fits that have a split all cut the data of the first.
    sources = [fits[0], *(fit for fit in fits[1:] if not fit.split)]
    data = key_of(
        "X", [environment(), *((fit.X, fit.y, fit.X_test) for fit in sources)]
    )
    keys = {
        name: key_of(
            f"member {name!r}", [data, member, *(fit.params[name] for fit in sources)]
        )
        for name, member in members.items()
        if data and not holds_trained(member)
    }
    if refused:
        warn(
            f"memory is not used for {', '.join(refused)}. Only what can be "
            "pickled and has all its code in installed packages is cached, since an "
            "edit to other code could go unseen. Put your classes and functions in a "
            "package and install it without -e, or set memory=None.",
            QualityWarning,
        )
    return keys


def _has_no_failure(result: tuple[Any, Predictions]) -> bool:
    return not any(isinstance(own, Exception) for own in result[1].values())


def _fit_and_ask(
    name: str,
    member: Any,
    data: FitData,
    levels: list[str],
    on_error: str,
    keeps_member: bool,
) -> tuple[Any, Predictions]:
    """Fit a copy unless the member is trained, and call each method that is needed."""
    by_method = {}
    predictions: Predictions = {}
    with data.cut_for(member) as cut:
        if not is_trained(member):
            member = _fitted_copy(name, member, cut)
        for level in levels:
            try:
                key = (
                    choose_method(name, member, level),
                    own_level(member, level) == "label",
                )
                if key not in by_method:
                    by_method[key] = ask(
                        name, member, cut.X_test, level, on_error, cut.where
                    )
                predictions[level] = by_method[key]
            except (MemberError, ValueError) as error:  # another level may still serve
                if len(levels) == 1 and isinstance(error, ValueError):
                    raise
                predictions[level] = error
    return member if keeps_member else None, predictions


def _fitted_copy(name: str, member: Any, data: FitData) -> Any:
    params = dict(data.params)
    advice = ""
    for path in params:
        if path.endswith("sample_weight"):  # like y, it may be shuffled in place
            params[path] = copy.copy(params[path])
            advice = _WEIGHT_ADVICE.format(name)
    member = fresh_copy(member)
    fit = member.fit
    if holds_xgboost(member) and not are_codes(data.y):
        member = with_xgboost_recoded(member)
        fit = getattr(member, "_fit_codes", fit)  # the parameters are routed already
    try:
        fit(data.X, plain_copy(data.y), **params)
    except Exception as error:
        if "groups" in str(error):
            advice = f" A member that splits by groups takes them as {name}__groups=."
        elif fit == member.fit and not are_codes(data.y):
            advice += _LABEL_ADVICE
        error.add_note(f"Raised by member {name!r} while fitting{data.where}.{advice}")
        raise
    return member


def updated_member(
    name: str, member: Any, X: Data, y: Array, weight: Any, classes: Array | None
) -> Any:
    """Let a member learn from a batch. Only the first batch comes with ``classes``."""
    if is_trained(member):
        return member
    given: dict[str, Any] = {}
    if batch_weight(member, weight) is not None:
        given["sample_weight"] = check_sample_weight(weight, len(y)).copy()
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
