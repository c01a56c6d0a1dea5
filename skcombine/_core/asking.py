"""Asking live members for their outputs, and no trained one twice about a row."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from skcombine._checks import show, warn
from skcombine._core.members import Members, is_trained, parts_of
from skcombine._data.outputs import (
    OutputTable,
    Panel,
    Prediction,
    holds_answers,
    split_answers,
)
from skcombine._data.scores import ScoreReader, around_midpoints, score_header
from skcombine._data.votes import report_failures, settle_unknown
from skcombine._estimator import Estimator
from skcombine._labels import Codec, is_missing, is_rejected, refuse_rounded
from skcombine._parallel import in_threads
from skcombine._sklearn import (
    as_array,
    count_rows,
    final_estimator,
    final_input,
    innermost,
    is_ensemble,
    take_rows,
)
from skcombine._types import Array, Data, Floats, Indices
from skcombine.exceptions import MemberWarning
from skcombine.rules._base import Rule, abilities_of


class _Replies:
    """One member's prediction on all rows of X, filled in as they are asked about."""

    def __init__(self, member: Any, n_rows: int) -> None:
        self.member = member  # kept alive, so that its id is not reused
        self.lock = threading.Lock()
        self.is_known = np.zeros(n_rows, dtype=bool)
        self.known: Prediction | None = None
        self.error: Exception | None = None

    def on(
        self, X: Data, rows: Indices, ask: Callable[[Data], Prediction]
    ) -> Prediction:
        """Give the prediction on X, which holds these rows; ask only about new ones."""
        with self.lock:
            first = np.sort(np.unique(rows, return_index=True)[1])
            new = first[~self.is_known[rows[first]]]
            if len(new):
                if self.error is not None:
                    raise self.error
                try:
                    fresh = ask(X if len(new) == len(rows) else take_rows(X, new))
                except Exception as error:
                    self.error = error
                    raise
                if fresh.values.shape[:1] != new.shape:
                    return fresh  # the reader says what is wrong with it
                self._store(rows[new], fresh)
            assert self.known is not None
            return self.known._replace(values=self.known.values[rows])

    def _store(self, rows: Indices, fresh: Prediction) -> None:
        shape = (len(self.is_known), *fresh.values.shape[1:])
        dtype = fresh.values.dtype
        values = np.zeros(shape, dtype) if self.known is None else self.known.values
        if values.dtype != dtype:  # longer text, or a first missing vote
            values = values.astype(object)
        values[rows] = fresh.values
        self.is_known[rows] = True
        self.known = fresh._replace(values=values)


class _Origin(NamedTuple):
    """Which rows of the whole X a part holds, and what was said about any of them."""

    rows: Indices
    n_rows: int
    replies: dict[Hashable, _Replies]
    batches: dict[Hashable, Any]


#: By the id of each X that is known.
ORIGINS: ContextVar[Mapping[int, _Origin]] = ContextVar(
    "origins", default=MappingProxyType({})
)


@contextmanager
def asking_once(X: Data, n_rows: int | None = None) -> Iterator[None]:
    """Within this block, ask no trained member twice about a row of X.

    The votes that judges lose are reported when the outermost such block ends.
    """
    n_rows = n_rows or count_rows(X)
    new = _Origin(np.arange(n_rows), n_rows, {}, {})
    try:
        with _noted(X, ORIGINS.get().get(id(X), new)):
            yield
    except ValueError:  # lost votes may be its cause
        report_losses(new.batches.values())
        raise
    report_losses(new.batches.values())


def cut_from(X: Data, rows: Indices, part: Data) -> AbstractContextManager[None]:
    """Within this block, know ``part`` as those rows of X."""
    origin = ORIGINS.get().get(id(X))
    return _noted(part, origin and origin._replace(rows=origin.rows[rows]))


def ask_once(
    member: Any, role: Hashable, X: Data, ask: Callable[[Data], Prediction]
) -> Prediction:
    """Call ``ask`` on the rows of X that the member has not answered in this role."""
    origin = ORIGINS.get().get(id(X))
    if origin is None or not is_trained(member):
        return ask(X)
    replies = origin.replies.setdefault(
        (id(member), role), _Replies(member, origin.n_rows)
    )
    return replies.on(X, origin.rows, ask)


def batches_on(X: Data) -> dict[Hashable, Any]:
    """Give the judges' batches, which all parts that are cut from one X share."""
    origin = ORIGINS.get().get(id(X))
    return {} if origin is None else origin.batches


@contextmanager
def _noted(part: Data, origin: _Origin | None) -> Iterator[None]:
    token = ORIGINS.set({**ORIGINS.get(), **({id(part): origin} if origin else {})})
    try:
        yield
    finally:
        ORIGINS.reset(token)


#: The methods that give each level of output, in order of preference.
METHODS = {
    "label": ("predict",),
    "probability": ("predict_proba",),
    "score": ("predict_proba", "decision_function"),
}

_FIRST_CONFIDENCE = threading.Lock()  # members are read side by side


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
    raise ValueError(
        f"Member {name!r} ({show(member)}) has no {' or '.join(METHODS[level])} "
        "method. Give a classifier, a function of X, or 'drop'. If it has predict, "
        "wrap it in CalibratedClassifierCV, or combine labels with VotingCombiner. "
        "rules.Auto() takes any member, and Stack(level='score') any with scores."
    )


def may_gain_method(member: Any, level: str) -> bool:
    """Tell a search or a stack, whose methods come from a part that fit settles."""
    return not is_trained(member) and any(
        hasattr(type(part), method) and not hasattr(part, method)
        for part in parts_of(member)
        if hasattr(part, "cv")
        for method in METHODS.get(level, ())
    )


def fallible_members(on_error: str, members: Members) -> tuple[str, ...]:
    """Name the members whose failure can become a missing vote."""
    return tuple(
        name
        for name, member in members.items()
        if on_error == "missing" or any(map(_hides_failures, _owners_in(member)))
    )


def _hides_failures(part: Any) -> bool:
    is_ours = is_judge(part) or isinstance(part, Estimator)
    return is_ours and getattr(part, "on_error", None) == "missing"


def _owners_in(member: Any) -> Iterator[Any]:
    """Walk a member's parts, with each bound method's object in its place."""
    return (getattr(part, "__self__", part) for part in parts_of(member))


def refuse_reading_silence(rule: Rule) -> None:
    """Refuse a rule that reads missing votes as evidence, when they can be failures."""
    if abilities_of(rule).reads_silence:
        raise ValueError(
            "silence='evidence' cannot be used with on_error='missing', on the "
            "combiner or on a member: a failure would be read as a sign of the class. "
            "Leave one of the two at its default. Under silence='auto', fit again "
            "after setting on_error."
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
    inner = innermost(final)
    if (
        method == "decision_function"
        and getattr(inner, "decision_function_shape", None) == "ovo"
        and len(final.classes_) > 2
    ):
        raise ValueError(
            f"Member {name!r} scores pairs of classes (decision_function_shape='ovo'), "
            "not classes. Set decision_function_shape='ovr'."
        )
    try:
        if method == "predict_proba" and is_ensemble(final):  # a nested combiner
            given = final._answered_proba(final_input(owner, X))  # noqa: SLF001
        else:
            given = getattr(member, method)(X)
        if isinstance(given, list | tuple) and holds_answers(given):
            given = np.fromiter(given, object)  # each Answer stays one cell
        values = as_array(given)
    except Exception as error:
        error.add_note(f"Raised by member {name!r} while predicting{where}.")
        if on_error == "missing":
            raise MemberError(name, error) from error
        raise
    if own_level(member, level) == "label":
        return Prediction(values, method, None, getattr(inner, "reject_label_", None))
    classes = getattr(owner, "classes_", None)
    return Prediction(values, method, classes, None, score_header(given))


def is_judge(part: Any) -> bool:
    """Tell a `Judge`, whose module lies above this one, from anything else."""
    return hasattr(type(part), "_new_batch")


def batch_for(member: Any, on_error: str) -> Any:
    """Open a batch for the judge that gives a member's answers; None if none does."""
    final = final_estimator(getattr(member, "__self__", member))
    return final._new_batch(on_error) if is_judge(final) else None  # noqa: SLF001


def report_losses(batches: Iterable[Any]) -> None:
    """Warn once of the votes that judges lost, or raise if one lost too many."""
    losses = [batch.losses() for batch in batches]
    if text := "\n".join(filter(None, losses)):
        warn(f"Some votes are missing. {text}", MemberWarning)


def check_cache_keys(members: Members) -> None:
    """Refuse two members that would read each other's stored replies."""
    owners: dict[str, str] = {}
    for name, member in members.items():
        for judge in filter(is_judge, _owners_in(member)):
            key = judge._cache_id()  # noqa: SLF001
            if key and owners.setdefault(key, name) != name:
                raise ValueError(
                    f"Members {owners[key]!r} and {name!r} both have "
                    f"cache_key={show(judge.cache_key)}, so one would be given the "
                    "other's replies. Give each Judge a cache_key of its own."
                )


def has_opaque_input(combiner: Any) -> bool:
    """Tell a combiner that was fitted on an X whose rows only its members can count."""
    return "_has_opaque_input_" in vars(combiner)


class Poll:
    """The outputs of live members on X so far. One never asked for stays missing.

    ``level`` is a rule's; a panel that has `levels` gives each member its own.
    """

    def __init__(
        self, combiner: Any, members: Members, panel: Panel, X: Data, level: str
    ) -> None:
        self.combiner = combiner
        self.members = list(members.values())
        self.panel = panel
        self.X = X
        self.levels = panel.levels or [level] * len(members)
        self.codec = Codec(panel.classes)
        self.readers = {
            own: ScoreReader(panel, own) for own in set(self.levels) - {"label"}
        }
        self.is_opaque = has_opaque_input(combiner)
        self.batches = {}  # of the members that are judges
        for index, (name, member) in enumerate(members.items()):
            if batch := batch_for(member, combiner.on_error):
                key = id(batch.judge), name
                self.batches[index] = batches_on(X).setdefault(key, batch)
        replies = []
        if self.is_opaque:  # it cannot be cut, so all are asked about all of it now
            work = partial(self._reply, X)
            replies = in_threads(work, range(len(members)), combiner.n_jobs)
            given = (own.values for own in replies if isinstance(own, Prediction))
            shape = len(members), len(np.atleast_1d(next(given, 0)))
        else:
            shape = len(members), count_rows(X)
        if self.readers:
            self.by_member = np.full((*shape, len(panel.classes)), np.nan)
        else:
            self.by_member = np.full(shape, self.codec.missing, self.codec.dtype)
        self.confidence: Floats | None = None  # (members, rows), once a vote has one
        self.errors: dict[str, Exception] = {}  # of the members that have failed
        self.has_answer = False
        self.last_cut: tuple[Indices | None, Data] = None, X
        for index, reply in enumerate(replies):
            self.write(index, reply, slice(None))

    def __len__(self) -> int:
        return self.by_member.shape[1]

    def ask(self, members: Sequence[int], rows: Indices | None = None) -> None:
        """Ask the members at these positions, side by side, about some or all rows."""
        if self.is_opaque:
            return
        if rows is None or len(rows) == len(self):
            self._ask_about(self.X, slice(None), members)
            return
        if self.last_cut[0] is not rows:
            self.last_cut = rows, take_rows(self.X, rows)
        with cut_from(self.X, rows, self.last_cut[1]):
            self._ask_about(self.last_cut[1], rows, members)

    def try_judges(self, members: Iterable[int], X: Data) -> None:
        """Put a few rows to each judge not yet asked, so that errors come early."""

        def try_first(index: int) -> None:
            self.batches[index].try_first(X, partial(self._try, index))

        if judges := [index for index in members if index in self.batches]:
            in_threads(try_first, judges, self.combiner.n_jobs)

    def write(
        self, member: int, given: Prediction | MemberError, rows: Indices | slice
    ) -> None:
        """Take in what a member gave on some rows, or note that it failed."""
        if isinstance(given, MemberError):
            self.errors.setdefault(*given.args)
            return
        n_rows = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        self.by_member[member, rows], stated = self._read(member, given, n_rows)
        if stated is not None:
            with _FIRST_CONFIDENCE:
                if self.confidence is None:
                    self.confidence = np.full(self.by_member.shape[:2], np.nan)
            self.confidence[member, rows] = stated
        self.has_answer = True

    def rearrange(self, rows: Indices) -> None:
        """Put what is known so far in this order of the rows, which may repeat."""
        self.by_member = self.by_member.take(rows, axis=1)
        if self.confidence is not None:
            self.confidence = self.confidence[:, rows]

    def block(self, rows: Indices | slice) -> OutputTable:
        """Give what is known about some rows by now."""
        precision = max((own.precision for own in self.readers.values()), default=0.0)
        table = OutputTable(
            self.by_member, self.panel, None, None, precision, self.confidence
        )
        table = table.block(rows)
        return around_midpoints(table) if self.readers else table

    def finish(self) -> OutputTable:
        """Report the members that failed, and give the outputs."""
        if self.batches and id(self.X) not in ORIGINS.get():
            report_losses(self.batches.values())
        if self.errors:
            report_failures(self.errors, self.has_answer)
        return replace(self.block(slice(None)), whole_X=self.X)

    def _ask_about(
        self, X: Data, rows: Indices | slice, members: Sequence[int]
    ) -> None:
        def fill(index: int) -> None:
            self.write(index, self._reply(X, index), rows)

        self.try_judges(members, X)
        if self.combiner.n_jobs is None:  # the shortest way for a single row
            for index in members:
                fill(index)
        else:
            in_threads(fill, members, self.combiner.n_jobs)

    def _reply(self, X: Data, index: int) -> Prediction | MemberError:
        batch = self.batches.get(index)
        call = partial(self._call, index)
        role = self.panel.names[index], self.levels[index]
        try:
            with batch.in_force() if batch else nullcontext():
                return ask_once(self.members[index], role, X, call)
        except MemberError as failure:
            return failure

    def _call(self, index: int, X: Data) -> Prediction:
        name, member = self.panel.names[index], self.members[index]
        return ask(name, member, X, self.levels[index], self.combiner.on_error)

    def _try(self, index: int, X: Data) -> None:
        """Raise now what reading a judge's answers would raise later."""
        with suppress(MemberError):  # it comes up again in the whole batch
            given = self._call(index, X)
            drops = (
                self.levels[index] == "label"
                and self.combiner.handle_unknown == "missing"
            )
            if not (drops or all(map(is_missing, given.values.ravel().tolist()))):
                # So few scores may all be 0 or 1 by chance, and must not be warned of.
                self._read(index, given._replace(is_by_row=True), count_rows(X))

    def _read(
        self, member: int, given: Prediction, n_rows: int
    ) -> tuple[Array, Floats | None]:
        """Give a member's cells on some rows, and the confidences of its votes."""
        name = self.panel.names[member]
        codec = self.codec
        if reader := self.readers.get(self.levels[member]):
            return reader.read(name, given, n_rows), None
        labels = given.labels(name, n_rows)
        stated = None
        codes = codec.encode(labels)
        if labels.dtype == object and holds_answers(labels[codes == codec.unknown]):
            labels, stated = split_answers(f"Member {name!r}", labels)
            codes = codec.encode(labels)
        if given.reject_label is not None:
            codes[is_rejected(labels, given.reject_label)] = codec.missing
        refuse_rounded([f"Member {name!r}"], [labels], codec.classes)
        if np.maximum.reduce(codes) == codec.unknown:
            settle_unknown(self.combiner, codec, [(name, labels, codes, None)])
            codes[codes == codec.unknown] = codec.missing
        if stated is not None:
            stated[codes == codec.missing] = np.nan
        if not self.readers:
            return codes, stated
        ones = codes[:, None] == np.arange(codec.missing)  # beside others' scores
        return np.where(codes[:, None] < codec.missing, ones, np.nan), stated
