"""Asking one member, and keeping what is needed to read its answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from skcombine._interop import final_estimator
from skcombine._labels.vectors import as_array
from skcombine._members.roster import choose_method
from skcombine._types import Array, Data


class Answer(NamedTuple):
    """A member's output as it gave it, before any class is looked up."""

    values: Array
    method: str
    classes: Any = None
    reject_label: Any = None


def ask(
    name: str, member: Any, X: Data, methods: Sequence[str], where: str = ""
) -> Answer:
    """Call the first of the methods that the member has."""
    method = choose_method(name, member, methods)
    final = final_estimator(getattr(member, "__self__", member))
    if (
        method == "decision_function"
        and getattr(final, "decision_function_shape", None) == "ovo"
        and len(final.classes_) > 2
    ):
        raise ValueError(
            f"Member {name!r} scores pairs of classes (decision_function_shape='ovo'), "
            "not classes. Set decision_function_shape='ovr'."
        )
    with Noting(f"Raised by member {name!r} while predicting{where}."):
        values = as_array(getattr(member, method)(X))
    if "predict" in methods:
        return Answer(values, method, None, getattr(final, "reject_label_", None))
    return Answer(values, method, getattr(member, "classes_", None))


class Noting:
    """Lets an exception propagate as it is, with a note on where it came from."""

    def __init__(self, note: str) -> None:
        self.note = note

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is not None:
            error.add_note(self.note)
