"""Asking live members for their outputs."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from skcombine._inputs import count_rows
from skcombine._interop import final_estimator, final_input
from skcombine._labels import as_array
from skcombine._members.estimators import is_trained, parts_of
from skcombine._messages import show
from skcombine._outputs.outputs import Prediction
from skcombine._outputs.score_columns import score_header
from skcombine._outputs.scores import ScoreReader
from skcombine._outputs.votes import VoteReader
from skcombine._parallel import in_threads
from skcombine._types import Array, Data

Reader: TypeAlias = VoteReader | ScoreReader

#: The methods that give each level of output, in order of preference.
METHODS = {
    "label": ("predict",),
    "probability": ("predict_proba",),
    "score": ("predict_proba", "decision_function"),
}


def choose_method(name: str, member: Any, level: str) -> str:
    """Name the member's method for a level of output."""
    for method in METHODS[level]:
        if hasattr(member, method):
            return method
    # A function can give labels, and a booster or a network can give scores.
    if is_trained(member) and (level == "label" or not hasattr(member, "classes_")):
        if hasattr(member, "predict"):
            return "predict"
        if callable(final_estimator(member)):
            return "__call__"
    advice = (
        "Give a classifier, a function of X, or 'drop'."
        if level == "label" or not hasattr(member, "predict")
        else "Wrap it in CalibratedClassifierCV, or combine labels with VotingCombiner."
    )
    raise ValueError(
        f"Member {name!r} ({show(member)}) has no {' or '.join(METHODS[level])} "
        f"method. {advice}"
    )


def check_method(name: str, member: Any, level: str) -> None:
    """Refuse a member that lacks the method, unless fit may yet give it one.

    A search or a stack takes its methods from a part that is settled only in fit.
    """
    may_gain = not is_trained(member) and any(
        hasattr(type(part), method) and not hasattr(part, method)
        for part in parts_of(member)
        if hasattr(part, "cv")
        for method in METHODS[level]
    )
    if not may_gain:
        choose_method(name, member, level)


def ask(name: str, member: Any, X: Data, level: str, where: str = "") -> Prediction:
    """Call the member's method for a level of output."""
    method = choose_method(name, member, level)
    owner = getattr(member, "__self__", member)
    final = final_estimator(owner)
    if (
        method == "decision_function"
        and getattr(final, "decision_function_shape", None) == "ovo"
        and len(final.classes_) > 2
    ):
        raise ValueError(
            f"Member {name!r} scores pairs of classes (decision_function_shape='ovo'), "
            "not classes. Set decision_function_shape='ovr'."
        )
    try:
        if method == "predict_proba" and hasattr(type(final), "_answered_proba"):
            given = final._answered_proba(final_input(owner, X))  # a nested combiner
        else:
            given = getattr(member, method)(X)
        values = as_array(given)
    except Exception as error:
        error.add_note(f"Raised by member {name!r} while predicting{where}.")
        raise
    if level == "label":
        return Prediction(values, method, None, getattr(final, "reject_label_", None))
    classes = getattr(owner, "classes_", None)
    return Prediction(values, method, classes, None, score_header(given))


def ask_members(
    members: Mapping[str, Any], X: Data, reader: Reader, n_jobs: int | None
) -> Array:
    """Ask each member once about all of X, and read what it gives."""
    names, n_rows = list(members), count_rows(X)
    by_member = reader.blank(len(names), n_rows)

    def fill(index: int) -> None:
        name = names[index]
        reader.read(name, ask(name, members[name], X, reader.level), by_member[index])

    in_threads(fill, range(len(names)), n_jobs if n_rows >= 4096 else None)
    return by_member
