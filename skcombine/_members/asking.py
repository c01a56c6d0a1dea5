"""Asking live members for their outputs."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from skcombine._estimator import Ensemble, Estimator
from skcombine._inputs import count_rows, take_rows
from skcombine._interop import final_estimator, final_input
from skcombine._labels import is_missing
from skcombine._members.ask_once import ORIGINS, ask_once, batches_on, cut_from
from skcombine._members.estimators import is_trained, parts_of
from skcombine._messages import show, warn
from skcombine._outputs.confidence import as_outputs_array
from skcombine._outputs.levels import around_midpoints
from skcombine._outputs.panel import Panel, Prediction
from skcombine._outputs.poll import Poll
from skcombine._outputs.score_columns import score_header
from skcombine._outputs.scores import ScoreReader
from skcombine._outputs.table import OutputTable
from skcombine._outputs.votes import VoteReader
from skcombine._parallel import in_threads
from skcombine._types import Data, Indices
from skcombine.exceptions import MemberWarning

Reader: TypeAlias = VoteReader | ScoreReader

#: The methods that give each level of output, in order of preference.
METHODS = {
    "label": ("predict",),
    "probability": ("predict_proba",),
    "score": ("predict_proba", "decision_function"),
}


class MemberError(Exception):
    """Carries a member's name and its error, when its votes are to count as missing."""


def own_level(member: Any, level: str) -> str:
    """Give the level of what a member gives when it is asked at a rule's level."""
    if level in ("auto", "score") and hasattr(member, "predict_proba"):
        return "probability"
    if level == "auto":
        return "score" if hasattr(member, "decision_function") else "label"
    return level


def choose_method(name: str, member: Any, level: str) -> str:
    """Name the member's method for a level of output."""
    level = own_level(member, level) if level == "auto" else level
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
        " rules.Auto() takes any member, and Stack(level='score') any with scores."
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
        for method in METHODS.get(level, ())
    )
    if not may_gain:
        choose_method(name, member, level)


def refuse_hidden_failures(on_error: str, members: Iterable[Any]) -> None:
    """Refuse to turn failures into missing votes, when those are read as evidence."""
    parts = (getattr(part, "__self__", part) for part in parts_of(list(members)))
    settings = [
        part.on_error
        for part in parts
        if (is_judge(part) or isinstance(part, Estimator)) and hasattr(part, "on_error")
    ]
    if "missing" in (on_error, *settings):
        raise ValueError(
            "silence='evidence' cannot be used with on_error='missing', on the "
            "combiner or on a member: a failure would be read as a sign of the class. "
            "Leave one of the two at its default."
        )


def ask(
    name: str,
    member: Any,
    X: Data,
    level: str,
    on_error: str = "raise",
    where: str = "",
) -> Prediction:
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
        is_ours = isinstance(final, Ensemble)
        may_abstain = is_ours and getattr(final, "alpha", True) is not None
        if method == "predict_proba" and may_abstain:  # a nested combiner
            given = final._answered_proba(final_input(owner, X))  # noqa: SLF001
        else:
            given = getattr(member, method)(X)
        values = as_outputs_array(given)
    except Exception as error:
        error.add_note(f"Raised by member {name!r} while predicting{where}.")
        if on_error == "missing":
            raise MemberError(name, error) from error
        raise
    if own_level(member, level) == "label":
        return Prediction(values, method, None, getattr(final, "reject_label_", None))
    classes = getattr(owner, "classes_", None)
    return Prediction(values, method, classes, None, score_header(given))


def is_judge(part: Any) -> bool:
    """Tell a `Judge`, whose module lies above this one, from anything else."""
    return hasattr(type(part), "_new_batch")


def batch_for(member: Any) -> Any:
    """Open a batch for the judge that gives a member's answers; None if none does."""
    final = final_estimator(getattr(member, "__self__", member))
    return final._new_batch() if is_judge(final) else None  # noqa: SLF001


def check_cache_keys(members: dict[str, Any]) -> None:
    """Refuse two members that would read each other's stored replies."""
    owners: dict[str, str] = {}
    for name, member in members.items():
        parts = (getattr(part, "__self__", part) for part in parts_of(member))
        for judge in filter(is_judge, parts):
            key = judge._cache_id()  # noqa: SLF001
            if key and owners.setdefault(key, name) != name:
                raise ValueError(
                    f"Members {owners[key]!r} and {name!r} both have "
                    f"cache_key={show(judge.cache_key)}, so one would be given the "
                    "other's replies. Give each Judge a cache_key of its own."
                )


class Asker(Poll):
    """Collects the outputs of live members on X."""

    def __init__(
        self,
        members: Sequence[Any],
        panel: Panel,
        X: Data,
        readers: Sequence[Reader],
        n_jobs: int | None,
        on_error: str,
    ) -> None:
        widest = next((r for r in readers if r.level != "label"), readers[0])
        super().__init__(widest.blank(len(members), count_rows(X)), panel)
        self.members, self.names, self.X = members, panel.names, X
        self.readers, self.n_jobs, self.on_error = readers, n_jobs, on_error
        self.errors: dict[str, Exception] = {}
        self.has_answer = False
        self.last_cut: tuple[Indices | None, Data] = None, X
        self.batches = {
            index: batches_on(X).setdefault((id(batch.judge), self.names[index]), batch)
            for index, batch in enumerate(map(batch_for, members))
            if batch
        }

    def ask(self, members: Sequence[int], rows: Indices | None = None) -> None:
        """Ask the members at these positions, side by side, about some or all rows."""
        if rows is None or len(rows) == self.n_rows:
            self._ask_about(self.X, None, members)
            return
        if self.last_cut[0] is not rows:
            self.last_cut = rows, take_rows(self.X, rows)
        with cut_from(self.X, rows, self.last_cut[1]):
            self._ask_about(self.last_cut[1], rows, members)

    def read(
        self, member: int, given: Prediction | MemberError, rows: Indices | slice
    ) -> None:
        """Write what a member gave on some rows, or note that it failed."""
        if isinstance(given, MemberError):
            self.errors.setdefault(*given.args)
            return
        out = self.by_member[member, rows]
        stated = self.readers[member].read(self.names[member], given, out)
        if not isinstance(rows, slice):  # so it was a copy
            self.by_member[member, rows] = out
        if stated is not None:
            self.note_confidence(member, rows, stated)
        self.has_answer = True

    def rearrange(self, rows: Indices) -> None:
        """Put what is known so far in this order of the rows, which may repeat."""
        self.by_member, self.n_rows = self.by_member.take(rows, axis=1), len(rows)
        self.confidence = {m: stated[rows] for m, stated in self.confidence.items()}

    def finish(self) -> OutputTable:
        """Report the members that failed, and give the outputs."""
        if self.errors and not self.has_answer:
            raise next(iter(self.errors.values()))
        for name, error in self.errors.items():
            warn(
                f"Member {name!r} raised {show(error)}, so its votes count as missing "
                "(on_error='missing').",
                MemberWarning,
            )
        precision = max(reader.precision for reader in self.readers)
        table = replace(self.so_far(slice(None)), whole_X=self.X, precision=precision)
        return around_midpoints(table)

    def expect(self, members: Indices) -> None:
        """Try the judges among the members before the first of them has its turn."""
        self._try_judges(members.tolist(), self.X)

    def _try_judges(self, members: Sequence[int], X: Data) -> None:
        """Put a few rows to each judge not yet asked, so that errors come early."""
        if judges := [index for index in members if index in self.batches]:
            in_threads(
                lambda m: self.batches[m].try_first(X, partial(self._try, m)),
                judges,
                self.n_jobs,
            )

    def _try(self, index: int, X: Data) -> None:
        name, reader = self.names[index], copy(self.readers[index])
        with suppress(MemberError):  # it comes up again in the whole batch
            given = ask(name, self.members[index], X, reader.level, self.on_error)
            is_strict = getattr(reader, "handle_unknown", None) != "missing"
            if is_strict and not all(map(is_missing, given.values.ravel().tolist())):
                blank = np.empty_like(self.by_member[index, : count_rows(X)])
                # So few scores may all be 0 or 1 by chance, and must not be warned of.
                reader.read(name, given._replace(is_by_row=True), blank)

    def _ask_about(self, X: Data, rows: Indices | None, members: Sequence[int]) -> None:
        def fill(index: int) -> None:
            name, member = self.names[index], self.members[index]
            level, batch = self.readers[index].level, self.batches.get(index)
            call = partial(ask, name, member, level=level, on_error=self.on_error)
            given: Prediction | MemberError
            try:
                with batch.in_force() if batch else nullcontext():
                    if id(X) in ORIGINS.get():
                        given = ask_once(member, (name, level), X, call)
                    else:
                        given = call(X)
            except MemberError as failure:
                given = failure
            self.read(index, given, slice(None) if rows is None else rows)

        self._try_judges(members, X)
        if self.n_jobs is None:
            for index in members:
                fill(index)
        else:
            in_threads(fill, members, self.n_jobs)
