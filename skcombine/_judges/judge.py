"""A member made from a function of one row, such as a call to a language model."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from skcombine._checks import check_count, check_flag, check_option, show
from skcombine._core.asking import report_losses
from skcombine._estimator import VersionedMixin
from skcombine._judges.calls import Batch, batch_in_force
from skcombine._judges.replies import check_folder, digest
from skcombine._types import Array, Data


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
        arrives as a dict of plain Python values, with None for each missing one.
    parse : callable or dict, default=None
        Turns a reply into a label. By default the reply is the label, and None is a
        missing vote. It may also give an `Answer` or, for a rule on probabilities, a
        dict by class or a list in the classes' order. To abstain on purpose, give NaN
        from a function or None from a dict. A reply is *unparsed* if a function gives
        None or a blank for it, also as the label of an `Answer`, if it is None and no
        dict lists that, or if this raises, as a dict does on any other reply that it
        lacks. It runs outside the calling thread, on one reply at a time.
    n_concurrent : int, default=8
        The most calls that one `predict` has under way at a time.
    on_error : {"raise", "missing"}, default="raise"
        With "raise", an error from `function` or `parse` starts no more calls, and is
        raised when those under way are stored. Other unparsed replies are an error at
        the end of the batch, if they are over 5% of it. "missing" makes all of these
        missing votes, with one warning, and gives up after a long run of errors.
    memory : str, path or joblib.Memory, default=None
        A folder with an SQLite file, in which each reply is stored as it arrives and
        before it is parsed. A run that failed or was killed then resumes where it
        stopped, and a new `parse` costs no calls. A call that raised is not stored.
    cache_key : str or tuple, default=None
        Names what is asked, such as the model and the version of the prompt. `memory`
        needs it. Replies are found by this key and the row alone, so change it whenever
        `function` would reply differently. Each member needs a key of its own.
    reask : bool, default=False
        Whether a stored reply that is unparsed or empty is asked again, once in each
        call of `predict`. The new reply takes its place.
    on_change : {"raise", "reuse"}, default="raise"
        What to do if `function` has changed since replies were stored under this
        `cache_key`. "raise" does so before any call. "reuse" accepts the change and
        keeps the replies. It sees literals, defaults, the plain arguments of a
        `partial`, and text in a closure or a global, but not a prompt in a file, a
        list, a dict or an attribute.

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

    _most_unparsed = 0.05  # as a share of a batch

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
        on_change: str = "raise",
    ) -> None:
        self.function = function
        self.parse = parse
        self.n_concurrent = n_concurrent
        self.on_error = on_error
        self.memory = memory
        self.cache_key = cache_key
        self.reask = reask
        self.on_change = on_change
        self._check_arguments()

    @property
    def usage(self) -> dict[str, int]:
        """Running counts of what this judge has spent, which a pickle leaves out.

        They are the `calls` made, the `stored` replies reused, the calls that `failed`
        and the replies that were `unparsed`. Calls in other processes are not counted.
        """
        counts = vars(self).get("_usage", Counter())
        return {key: counts[key] for key in ("calls", "stored", "failed", "unparsed")}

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
        if batch := batch_in_force(self):
            votes = batch.labels(X)
        else:
            batch = self._new_batch(self.on_error)
            votes = batch.labels(X)
            report_losses([batch])
        if set(map(type, votes)) in ({bool}, {int}, {float}):
            with suppress(OverflowError):
                return np.array(votes, dtype=type(votes[0]))
        return np.fromiter(votes, dtype=object)

    def __repr__(self) -> str:
        key = "" if self.cache_key is None else f", cache_key={show(self.cache_key)}"
        return f"{type(self).__name__}({_name_of(self.function)}{key})"

    def __sklearn_clone__(self) -> Self:
        return self  # it learns nothing, and its client may not survive a copy

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_usage", None)
        return state

    def _new_batch(self, on_error: str) -> Batch:
        """Open a batch under a combiner's `on_error`. A judge is known by this."""
        self._check_arguments()
        is_strict = self.on_error == on_error == "raise"
        usage = vars(self).setdefault("_usage", Counter())
        return Batch(self, usage, self._most_unparsed if is_strict else 1)

    def _cache_id(self) -> str | None:
        """Give what is equal for two judges that would share their stored replies."""
        return None if self.cache_key is None else digest(self.cache_key)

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
        check_option("on_change", self.on_change, ["raise", "reuse"])
        if check_folder(self.memory) and self.cache_key is None:
            raise ValueError(
                "memory needs a cache_key that names what is asked, such as "
                "cache_key='my-model, prompt 3'. Change it when the replies would."
            )


def _name_of(function: Any) -> str:
    # Not its repr: the arguments of a partial may hold a secret.
    if isinstance(function, partial):
        return f"partial({_name_of(function.func)}, ...)"
    return getattr(function, "__name__", f"{type(function).__name__}(...)")
