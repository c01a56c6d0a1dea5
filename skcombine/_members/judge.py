"""A member made from a function of one row, such as a call to a language model."""

import inspect
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from skcombine._arguments import check_count, check_flag, check_option
from skcombine._estimator import VersionedMixin
from skcombine._members.calls import Calls, wait_for
from skcombine._members.estimators import parts_of
from skcombine._members.replies import Replies, check_store, digest
from skcombine._members.trial import trial_of
from skcombine._members.verdicts import (
    Verdict,
    is_worth_asking_again,
    parsed,
    warn_of_lost_votes,
)
from skcombine._messages import show
from skcombine._types import Array, Data

_MOST_FAILURES = 50
_COUNTING = threading.Lock()


class Judge(VersionedMixin):
    """A trained member made from a function of one row, such as a call to an LLM.

    It asks about several rows at a time, asks about equal rows once, and can store
    each reply so that it is never paid for twice. It has no timeouts and no retries:
    set those in the client library that your function calls.

    Parameters
    ----------
    function : callable
        Takes one row and gives a reply. It may be plain or `async`, and it runs outside
        the calling thread, so it also works in a notebook. A row of a data frame
        arrives as a dict, with None for each missing value.
    parse : callable or dict, default=None
        Turns a reply into a label. By default the reply is the label. A label of None
        is a missing vote, and so is a reply of None, unless the dict lists it. Any
        other reply that the dict lacks is an error. It may also give an `Answer` or,
        for a rule on probabilities, a dict by class or a list in the classes' order.
        A reply is unparsed if this raises, or is a function and gives None. Such
        replies are counted in a warning. A function gives NaN to abstain on purpose.
    n_concurrent : int, default=8
        The most calls that one `predict` has under way at a time.
    on_error : {"raise", "missing"}, default="raise"
        What to do when `function` or `parse` raises. "raise" starts no more calls,
        waits for those under way, and raises the error. "missing" gives the row a
        missing vote, with one warning that has the count and the first error. It
        gives up on a batch after 50 errors on rows from all over it and no success.
    memory : str, path or joblib.Memory, default=None
        A folder in which each reply is stored as it arrives, before it is parsed. A run
        that failed or was killed then resumes where it stopped, and a new `parse` costs
        no calls. A call that raised is not stored. Each reply takes about 8 KB and two
        inodes.
    cache_key : str or tuple, default=None
        Names what is asked, such as the model and the version of the prompt. `memory`
        needs it. Replies are found by this key and the row alone, so change it whenever
        `function` would reply differently. Each member needs a key of its own.
    reask : bool, default=False
        Whether a stored reply that is unparsed or empty is asked again, once in each
        call of `predict`. The new reply takes its place.

    Examples
    --------
    >>> from functools import partial
    >>> from skcombine import Judge, VotingCombiner
    >>> def ask(word, text):  # a call to your model goes here
    ...     return "Yes" if word in text else "No"
    >>> labels = {"Yes": "spam", "No": "ham"}
    >>> jury = [
    ...     (word, Judge(partial(ask, word), parse=labels))
    ...     for word in ["free", "prize", "now"]
    ... ]
    >>> texts = ["a free prize", "call me now"]
    >>> jury[0][1].predict(texts).tolist()
    ['spam', 'ham']
    >>> vote = VotingCombiner(jury, classes=["ham", "spam"]).fit(texts)
    >>> vote.predict(texts).tolist()
    ['spam', 'ham']
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        parse: Callable[[Any], Any] | Mapping[Any, Any] | None = None,
        n_concurrent: int = 8,
        on_error: str = "raise",
        memory: Any = None,
        cache_key: Any = None,
        reask: bool = False,
    ) -> None:
        self.function = function
        self.parse = parse
        self.n_concurrent = n_concurrent
        self.on_error = on_error
        self.memory = memory
        self.cache_key = cache_key
        self.reask = reask
        self._check_arguments()

    @property
    def usage(self) -> dict[str, int]:
        """Running counts of what this judge has spent, which a pickle leaves out.

        They are the `calls` made, the `stored` replies reused, the calls that `failed`
        and the replies that were `unparsed`. Calls in other processes are not counted.
        """
        zeros = dict.fromkeys(["calls", "stored", "failed", "unparsed"], 0)
        return zeros | vars(self).get("_usage", {})

    def predict(self, X: Data) -> Array:
        """Give each row's label, calling the function where no reply is stored.

        Parameters
        ----------
        X : list, array, series or data frame
            The rows, such as texts, chats or records.

        Returns
        -------
        ndarray of shape (n_rows,)
            The labels, with None for a missing vote.
        """
        self._check_arguments()
        replies = Replies(X, self.memory, self.cache_key)
        trial = trial_of(self)
        found: dict[str, Verdict] = {}
        if trial and not trial.is_over:  # the whole batch will give the warnings
            trial.replies, found = replies, trial.verdicts
            self._ask(replies, {}, found)
        else:
            self._ask(replies, trial.verdicts if trial else {}, found)
            if trial:
                trial.has_given_up = len(found) < len(replies.row_of)
            replies.warn_of_losses(repr(self))
            verdicts = [*map(found.get, replies.keys)]
            if trial and trial.drawn is not None:
                trial.drawn += verdicts
            else:
                warn_of_lost_votes(repr(self), verdicts)
        votes = [found[key].label if key in found else None for key in replies.keys]
        if set(map(type, votes)) in ({bool}, {int}, {float}):
            with suppress(OverflowError):
                return np.array(votes, dtype=type(votes[0]))
        return np.fromiter(votes, dtype=object)

    def __repr__(self) -> str:
        arguments = [_name_of(self.function)]
        for name, default in Judge.__init__.__kwdefaults__.items():  # type: ignore[union-attr]
            value = getattr(self, name)
            if type(value) is not type(default) or value != default:
                text = _name_of(value) if callable(value) else show(value)
                arguments.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __sklearn_clone__(self) -> Self:
        return self  # it learns nothing, and its client may not survive a copy

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_usage", None)
        return state

    def _migrate(self, version: int) -> None:
        self.reask = False

    def _check_arguments(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"function must be a function of one row; got {show(self.function)}."
            )
        is_plain = callable(self.parse) and not inspect.iscoroutinefunction(self.parse)
        if not (is_plain or isinstance(self.parse, Mapping | None)):
            raise ValueError(
                "parse must be None, a dict from replies to labels, or a plain "
                f"function of one reply; got {show(self.parse)}."
            )
        check_count("n_concurrent", self.n_concurrent)
        check_option("on_error", self.on_error, ["raise", "missing"])
        check_flag("reask", self.reask)
        check_store(self.memory, self.cache_key)

    def _ask(
        self, replies: Replies, tried: dict[str, Verdict], verdicts: dict[str, Verdict]
    ) -> None:
        """Fill in the verdicts by key, parsing each reply as it arrives."""
        stops, caller = self.on_error == "raise", threading.current_thread().name
        n_errors, has_succeeded = 0, False

        def keep(key: str, verdict: Verdict) -> None:
            nonlocal has_succeeded
            verdicts[key] = verdict
            if stops and verdict.error is not None:
                verdict.error.add_note(f"Raised on row {replies.keys.index(key)}.")
                raise verdict.error
            has_succeeded |= verdict.error is None and not verdict.is_stored

        def has_hope() -> bool:
            return has_succeeded or n_errors < _MOST_FAILURES

        with Calls(partial(self._call, replies, caller), stops) as calls:
            for key, verdict in self._known(replies, tried):
                keep(key, verdict)
            unasked = [key for key in replies.row_of if key not in verdicts]
            order = unasked if stops else _sample_first(unasked)
            for key, reply, error in calls.outcomes(order, self.n_concurrent, has_hope):
                if not isinstance(error, Exception | None):
                    raise error
                failure = Verdict(error=error, fault="failed")
                keep(key, self._parse(reply) if error is None else failure)
                n_errors += verdicts[key].error is not None

    def _known(
        self, replies: Replies, tried: dict[str, Verdict]
    ) -> Iterator[tuple[str, Verdict]]:
        """Give the verdicts that need no call: a trial's, and the stored replies'."""
        yield from ((key, tried[key]) for key in tried if key in replies.row_of)
        for key, reply in replies.find().items():
            if key not in tried:
                verdict = self._parse(reply)
                if not (self.reask and is_worth_asking_again(self.parse, verdict)):
                    self._count("stored")
                    yield key, verdict._replace(is_stored=True)

    def _call(self, replies: Replies, caller: str, key: str) -> Any:
        self._count("calls")
        try:
            reply = self.function(replies.row_of[key])
            if inspect.isawaitable(reply):
                reply = wait_for(reply, caller)
        except Exception:
            self._count("failed")
            raise
        replies.store(key, reply)
        return reply

    def _parse(self, reply: Any) -> Verdict:
        if (verdict := parsed(self.parse, reply)).fault:
            self._count("unparsed")
        return verdict

    def _count(self, name: str) -> None:
        with _COUNTING:
            usage = vars(self).setdefault("_usage", {})
            usage[name] = usage.get(name, 0) + 1


def _sample_first(keys: list[str]) -> list[str]:
    """Start on keys from all over, so that one bad stretch is not taken for all."""
    if len(keys) <= _MOST_FAILURES:
        return keys
    ends = [len(keys) * n // _MOST_FAILURES for n in range(_MOST_FAILURES + 1)]
    pick = random.Random(0).randrange  # even steps could keep time with the bad rows
    return list(dict.fromkeys([keys[pick(*span)] for span in pairwise(ends)] + keys))


def check_cache_keys(members: dict[str, Any]) -> None:
    """Refuse two members that would read each other's stored replies."""
    owners: dict[str, str] = {}
    for name, member in members.items():
        for key in (judge.cache_key for judge in _judges_in(member)):
            if key is not None and owners.setdefault(digest(key), name) != name:
                raise ValueError(
                    f"Members {owners[digest(key)]!r} and {name!r} both have "
                    f"cache_key={show(key)}, so one would be given the other's "
                    "replies. Give each Judge a cache_key of its own."
                )


def _judges_in(member: Any) -> list[Judge]:
    parts = (p.__self__ if inspect.ismethod(p) else p for p in parts_of(member))
    return [part for part in parts if isinstance(part, Judge)]


def _name_of(function: Any) -> str:
    # Not its repr: the arguments of a partial may hold a secret.
    if isinstance(function, partial):
        return f"partial({_name_of(function.func)}, ...)"
    return getattr(function, "__name__", f"{type(function).__name__}(...)")
