"""A member made from a function of one row, such as a call to a language model."""

import inspect
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, starmap
from typing import Any, Self

import numpy as np

from skcombine._arguments import check_count, check_option
from skcombine._estimator import VersionedMixin
from skcombine._members.calls import Calls, Outcome, wait_for
from skcombine._members.estimators import parts_of
from skcombine._members.replies import Replies, check_store, digest
from skcombine._messages import listing, show, warn
from skcombine._types import Array, Data
from skcombine.exceptions import MemberWarning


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
    n_concurrent : int, default=8
        The most calls that one `predict` has under way at a time.
    on_error : {"raise", "missing"}, default="raise"
        What to do when `function` or `parse` raises. "raise" starts no more calls,
        waits for those under way, and raises the error. "missing" gives the row a
        missing vote, with one warning that has the count and the first error.
    memory : str, path or joblib.Memory, default=None
        A folder in which each reply is stored as it arrives, before it is parsed. A run
        that failed or was killed then resumes where it stopped, and a new `parse` costs
        no calls. A call that raised is not stored.
    cache_key : str or tuple, default=None
        Names what is asked, such as the model and the version of the prompt. `memory`
        needs it. Replies are found by this key and the row alone, so change it whenever
        `function` would reply differently. Each member needs a key of its own.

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
    ) -> None:
        self.function = function
        self.parse = parse
        self.n_concurrent = n_concurrent
        self.on_error = on_error
        self.memory = memory
        self.cache_key = cache_key
        self._check_arguments()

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
        keys = replies.keys
        labels, errors = self._ask(replies)
        replies.warn_of_losses(repr(self))
        if failed := [row for row, key in enumerate(keys) if key in errors]:
            first = errors[keys[failed[0]]]
            warn(
                f"{self!r} failed on {len(failed)} of {len(keys)} rows, whose votes "
                f"are missing. The first error, on row {failed[0]}, was "
                f"{type(first).__name__}: {first}",
                MemberWarning,
            )
        votes = [labels.get(key) for key in keys]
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
        check_store(self.memory, self.cache_key)

    def _ask(self, replies: Replies) -> tuple[dict[str, Any], dict[str, Exception]]:
        """Give the labels and the errors by key, parsing each reply as it arrives."""
        keys, caller = replies.keys, threading.current_thread()
        labels, errors = {}, {}

        def call(key: str) -> Any:
            reply = self.function(replies.row_of[key])
            if inspect.isawaitable(reply):
                reply = wait_for(reply, caller.name)
            replies.store(key, reply)
            return reply

        with Calls(call, stop_on_error=self.on_error == "raise") as calls:
            stored = replies.find()
            unasked = [key for key in replies.row_of if key not in stored]
            for outcome in chain(
                starmap(Outcome, stored.items()),
                calls.outcomes(unasked, self.n_concurrent),
            ):
                try:
                    labels[outcome.key] = self._label(outcome.result())
                except Exception as error:
                    if self.on_error == "raise":
                        error.add_note(f"Raised on row {keys.index(outcome.key)}.")
                        raise
                    errors[outcome.key] = error
        return labels, errors

    def _label(self, reply: Any) -> Any:
        if not isinstance(self.parse, Mapping):
            return reply if self.parse is None or reply is None else self.parse(reply)
        try:
            return self.parse.get(None) if reply is None else self.parse[reply]
        except (KeyError, TypeError):
            raise ValueError(
                f"The reply {show(reply)} is none of the keys of parse "
                f"({listing(self.parse)}). Add it, with None for a missing vote, or "
                "make parse a function."
            ) from None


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
