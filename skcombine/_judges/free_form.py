"""The majority vote on free-form answers."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc
from sklearn.utils import Tags

from skcombine._checks import (
    check_count,
    check_n_jobs,
    check_number,
    check_option,
    check_sample_weight,
    check_share,
    check_weights,
    is_word,
    listing,
    show,
)
from skcombine._core.asking import (
    MemberError,
    ask,
    batch_for,
    check_cache_keys,
    choose_method,
    report_losses,
)
from skcombine._core.diagnostics import refuse_unaligned
from skcombine._core.members import (
    Estimators,
    MemberParamsMixin,
    check_estimators,
    is_trained,
    named_pairs,
)
from skcombine._data.vote_table import VoteTable
from skcombine._data.votes import report_failures
from skcombine._decision import TIE_SLACK, c_at_1
from skcombine._estimator import Estimator
from skcombine._judges.ballots import (
    Ballots,
    Tally,
    learn_weights,
    ragged_cells,
    stored_answers,
    stored_rows,
)
from skcombine._judges.calls import SMALL_BATCH, TRIAL_ROWS, numbered_draws
from skcombine._labels import id_text, is_missing, is_rejected
from skcombine._parallel import in_threads
from skcombine._sklearn import (
    check_same_length,
    count_rows,
    final_estimator,
    header_of,
    labelled_part,
    take_rows,
)
from skcombine._types import Array, Data, Floats, Indices


class FreeFormCombiner(MemberParamsMixin, Estimator):
    """The majority vote for questions that each have answers of their own.

    This is self-consistency: sample several answers, and keep the commonest. There are
    no classes, so it is not a classifier, and no row affects another. It needs no `fit`
    unless it learns its weights.

    Parameters
    ----------
    estimators : list of (str, member) or "precomputed"
        Trained members, such as a `Judge`, a `FrozenEstimator` or a function of X. With
        "precomputed", X holds the answers: a table with a column for each member, a
        `VoteTable`, or lists of unequal length. None, NaN or a blank is no answer.
    normalize : callable, default=None
        Two answers are the same if this maps them to equal, hashable values. A result
        of None, or a placeholder such as "N/A", means no answer. It also reads y. By
        default letter case and surrounding spaces are ignored, and plain numbers are
        equal by value, so 7 is "7.0".
    weights : array-like of shape (n_members,) or "learned", default=None
        How much each member counts; "learned" needs `fit` with y. An `Answer` counts by
        its weight times its confidence, which may not be negative, and is 1 if unknown.
        What counts for 0 is no answer, and a member whose weight is 0 is not asked.
    max_draws : int, default=1
        The most times that each live member is asked about a row. A member may get a
        row several times in one call; a `Judge` makes and stores a call for each.
    stop_probability : float, default=None
        Stop drawing for a row once its leader is this likely to be the commonest
        answer, or cannot be caught. Every member is asked at least once. It needs equal
        votes, and so refuses `weights` and confidences.
    alpha : float, default=None
        Abstain if the winner is tied, or has less than this share of the answers that
        were given. By default a tie goes to the answer that came first.
    reject_label : object, default=None
        What `predict` gives for an abstention, or for a row with no answer.
    on_error : {"raise", "missing"}, default="raise"
        What to do when a member or `normalize` raises. "missing" leaves those answers
        out, with a warning.
    n_jobs : int, default=None
        How many members are asked at a time, in threads.

    Attributes
    ----------
    weights_ : ndarray of shape (n_members,) or None
        The weights that `fit` learned or was given.
    member_names_ : list of str or None
        Whose weights they are, if the members have names. Stored answers are then
        matched by name, and a new member in a `VoteTable` gets the mean weight.

    Examples
    --------
    >>> from skcombine import FreeFormCombiner
    >>> answers = [["Paris", "Lyon", "paris ", "Paris"], ["12", "14"], []]
    >>> vote = FreeFormCombiner("precomputed", alpha=0.6)
    >>> vote.predict(answers).tolist()
    ['Paris', None, None]
    >>> vote.predict_support(answers)
    [{'Paris': 0.75, 'Lyon': 0.25}, {'12': 0.5, '14': 0.5}, {}]
    """

    def __init__(
        self,
        estimators: Estimators,
        *,
        normalize: Callable[[Any], Any] | None = None,
        weights: ArrayLike | str | None = None,
        max_draws: int = 1,
        stop_probability: float | None = None,
        alpha: float | None = None,
        reject_label: Any = None,
        on_error: str = "raise",
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.normalize = normalize
        self.weights = weights
        self.max_draws = max_draws
        self.stop_probability = stop_probability
        self.alpha = alpha
        self.reject_label = reject_label
        self.on_error = on_error
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: ArrayLike | None = None) -> Self:
        """Check the arguments, and with `weights="learned"` learn the weights.

        Parameters
        ----------
        X : array-like
            The questions, or with "precomputed" their answers.
        y : array-like of shape (n_rows,), default=None
            The true answers, with None where one is not known. Members are asked only
            to learn weights, and only about the rows that have a true answer.

        Returns
        -------
        self
            The fitted combiner.
        """
        self._check_arguments(X)
        names = self._names(X)
        weights = None
        if self._learns:
            ballots = Ballots(self, None)
            if y is None or not (truth := _read_truth(ballots, X, y)).any():
                raise ValueError("weights='learned' needs true answers: fit(X, y).")
            tally = self._tally(labelled_part(X, truth > 0), ballots)
            weights = learn_weights(tally, truth[truth > 0], _count_members(names, X))
        elif self.weights is not None:
            weights = self._given_weights(names, X)
        self.weights_ = weights
        self.member_names_ = names
        self._has_learned_ = self._learns
        return self

    def predict(self, X: Data) -> Array:
        """Give each row's winning answer, in its commonest spelling in that row.

        Parameters
        ----------
        X : array-like
            The questions, or with "precomputed" their answers.

        Returns
        -------
        ndarray of shape (n_rows,)
            The answers as objects, with `reject_label` where there is none.
        """
        tally = self._tally(X, self._new_ballots(X))
        rows, winners = tally.winners(self.alpha)
        answers = np.fromiter([self.reject_label] * count_rows(X), object)
        answers[rows] = tally.spelled(winners)
        return answers

    def predict_support(self, X: Data) -> list[dict[Any, float]]:
        """Give each answer's share of the answers to its row.

        Parameters
        ----------
        X : array-like
            The questions, or with "precomputed" their answers.

        Returns
        -------
        list of dict
            For each row, the shares by answer, from the largest down.
        """
        return self._tally(X, self._new_ballots(X)).support()

    def score(
        self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute c@1 under `normalize`, as `Combiner.score` does.

        Parameters
        ----------
        X : array-like
            The questions, or with "precomputed" their answers.
        y : array-like of shape (n_rows,)
            The true answers. Rows with None or NaN are left out, and no member is
            asked about them.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts.

        Returns
        -------
        float
            The accuracy, if every row has an answer.
        """
        ballots = self._new_ballots(X)
        truth = _read_truth(ballots, X, y)
        is_labelled = truth > 0
        if not is_labelled.any():
            raise ValueError("score needs true answers, but y has none.")
        truth = truth[is_labelled]
        weight = check_sample_weight(
            labelled_part(sample_weight, is_labelled), len(truth)
        )
        tally = self._tally(labelled_part(X, is_labelled), ballots)
        rows, winners = tally.winners(self.alpha)
        meanings = np.zeros_like(truth)
        meanings[rows] = tally.meanings[winners]
        return c_at_1(meanings == truth, meanings == 0, weight)

    def __sklearn_is_fitted__(self) -> bool:
        return not self._learns or getattr(self, "_has_learned_", False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.requires_fit = tags.target_tags.required = self._learns
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _learns(self) -> bool:
        return is_word(self.weights, "learned")

    @property
    def _is_stored(self) -> bool:
        return is_word(self.estimators, "precomputed")

    def _check_arguments(self, X: Data) -> None:
        """Refuse bad arguments before any member is asked."""
        if not (self.normalize is None or callable(self.normalize)):
            raise ValueError(
                f"normalize must be a function or None; got {show(self.normalize)}."
            )
        if isinstance(self.weights, str):
            check_option("weights", self.weights, [None, "learned"])
        if self.alpha is not None:
            check_share("alpha", self.alpha)
        check_option("on_error", self.on_error, ["raise", "missing"])
        check_n_jobs(self.n_jobs)
        is_repeated = check_count("max_draws", self.max_draws) > 1
        if stops := self.stop_probability is not None:
            check_number(
                "stop_probability",
                self.stop_probability,
                lambda x: 0.5 < x <= 1 and self.weights is None,
                "above 0.5 and at most 1, such as 0.95, or else None if there are "
                "weights, since it needs equal votes",
            )
        if not self._is_stored:
            self._check_members()
        elif stops or is_repeated:
            raise ValueError(
                "max_draws and stop_probability are for live members. With "
                "estimators='precomputed' every answer counts, so leave them out."
            )
        count_rows(X)

    def _check_members(self) -> None:
        if not named_pairs(self.estimators):
            raise ValueError(
                "estimators must be 'precomputed' or a list of (name, member) pairs, "
                f"such as [('model', Judge(ask))]; got {show(self.estimators)}."
            )
        members = check_estimators(self.estimators, self.get_params(deep=False))
        for name, member in members.items():
            if not is_trained(member):
                raise ValueError(
                    f"Member {name!r} has a fit method, but FreeFormCombiner fits no "
                    "member. Fit it first, and wrap it in FrozenEstimator."
                )
            choose_method(name, member, "label")
        check_cache_keys(members)

    def _names(self, X: Data) -> list[str] | None:
        if not self._is_stored:
            return [name for name, _ in named_pairs(self.estimators)]
        return list(X.member_names) if isinstance(X, VoteTable) else header_of(X)

    def _given_weights(self, names: list[str] | None, X: Data) -> Array:
        n_members = _count_members(names, X)
        return check_weights("weights", self.weights, n_members, "member", names or ())

    def _weights_for(self, X: Data) -> Floats | None:
        """Give the weights in the order of X's members."""
        self._check_fitted()
        if self.weights is None:
            return None
        names = self._names(X)
        if not (n_members := _count_members(names, X)):  # every row is empty
            return None
        is_by_name = self._is_stored or self._learns
        fitted = getattr(self, "member_names_", None) if is_by_name else None
        weights: Any = (
            self.weights_ if self._learns else self._given_weights(fitted or names, X)
        )
        if names and fitted:
            return _by_name(weights, fitted, names, isinstance(X, VoteTable))
        if len(weights) != n_members:
            raise ValueError(
                f"X has {n_members} members, but fit saw {len(weights)}. Give the same "
                "ones in the same order, with None where one gave no answer."
            )
        return weights

    def _new_ballots(self, X: Data) -> Ballots:
        self._check_arguments(X)
        return Ballots(self, self._weights_for(X))

    def _tally(self, X: Data, ballots: Ballots) -> Tally:
        """Add the answers to X to the ballots, and count them."""
        batches = []
        if self._is_stored:
            ballots.add(*stored_answers(X))
        else:
            batches = Sampler(self, X, ballots).run()
        report_losses([*batches, ballots])
        return Tally(ballots, count_rows(X))


def _read_truth(ballots: Ballots, X: Data, y: Any) -> Indices:
    refuse_unaligned(X, y)
    truth = ballots.read_truth(y)
    check_same_length(count_rows(X), len(truth))
    return truth


def _count_members(names: list[str] | None, X: Data) -> int:
    """Count the members, for weights that must each belong to one."""
    if names is not None:
        return len(names)
    lengths = set(map(len, stored_rows(X)))
    if len(lengths - {0}) > 1:
        raise ValueError(
            f"weights needs to know whose each answer is, but the rows of X hold from "
            f"{min(lengths)} to {max(lengths)} answers. Give each member its own place "
            "in every row, with None where it gave no answer."
        )
    return max(lengths)


def _by_name(
    weights: Array, fitted: list[str], names: list[str], may_be_new: bool
) -> Floats:
    """Put the weights of the fitted members in the order of the names."""
    weight_of = dict(zip(map(id_text, fitted), weights.tolist(), strict=True))
    new = [name for name in names if id_text(name) not in weight_of]
    if new and not may_be_new:
        raise ValueError(
            f"There is no weight for {listing(new)}: fit saw {listing(fitted)}. "
            "Correct the names, or fit again."
        )
    return np.array([weight_of.get(id_text(name), weights.mean()) for name in names])


@lru_cache(maxsize=1 << 16)
def samples_to_settle(
    first: float, second: float, n_left: int, probability: float
) -> int:
    """Count the fewest samples that would stop a row if its leader got them all."""

    def would_stop(more: int) -> bool:
        lead = first + more
        chance = float(betainc(second + 1, lead + 1, 0.5))
        is_likely = lead > second and chance >= probability * (1 - TIE_SLACK)
        return is_likely or lead - second > n_left - more

    return bisect_left(range(n_left), True, key=would_stop)


class Sampler:
    """Asks the members of a `FreeFormCombiner` in turn about the rows of X.

    Of n members, a row's sample s is draw s // n of member s % n. A member whose weight
    is 0 is not one of them.
    """

    def __init__(self, combiner: Any, X: Data, ballots: Ballots) -> None:
        self.combiner = combiner
        self.X = X
        self.ballots = ballots
        self.members = named_pairs(combiner.estimators)
        self.batches = {
            position: batch_for(member, combiner.on_error)
            for position, (_, member) in enumerate(self.members)
            if not is_word(member, "drop")
            and (ballots.member_weights is None or ballots.member_weights[position])
        }
        if not self.batches:
            raise ValueError("Every member that has a weight above 0 is 'drop'.")
        self.next_draw: dict[str, int] | None = {} if combiner.max_draws > 1 else None
        self.errors: dict[str, Exception] = {}
        self.has_reply = False

    def run(self) -> list[Any]:
        """Draw in rounds until every row is settled, and give the judges' batches."""
        drawn = np.zeros(count_rows(self.X), np.intp)
        more = self._still_needed(drawn)
        judges = [*filter(None, self.batches.values())]
        if judges and len(drawn) > SMALL_BATCH:  # so that errors come early
            more = (np.arange(len(drawn)) < TRIAL_ROWS) * len(self.batches)
        while more.any():
            rows, samples = ragged_cells(more)
            self._draw(rows, drawn[rows] + samples)
            drawn += more
            more = self._still_needed(drawn)
        report_failures(self.errors, self.has_reply)
        return judges

    def _still_needed(self, drawn: Indices) -> Indices:
        """Count the samples that each row is sure to need, after so many."""
        probability = self.combiner.stop_probability
        n_left = int(self.combiner.max_draws) * len(self.batches) - drawn
        if probability is None:
            return n_left
        tally = Tally(self.ballots, len(drawn))
        more = map(
            samples_to_settle, tally.top, tally.second, n_left, repeat(probability)
        )
        # Members differ, so the first few may not settle a row for all of them.
        return np.maximum(list(more), len(self.batches) - drawn)

    def _draw(self, rows: Indices, samples: Indices) -> None:
        """Add these samples of these rows to the ballots, asking each member once."""
        draws, turns = np.divmod(samples, len(self.batches))
        positions = np.take([*self.batches], turns)
        answers = np.full(len(rows), None)

        def visit(position: int) -> None:
            own = positions == position
            batch = self.batches[position]
            is_whole = np.array_equal(rows[own], np.arange(count_rows(self.X)))
            X = self.X if is_whole else take_rows(self.X, rows[own])
            try:
                with (
                    numbered_draws(draws[own].tolist(), self.next_draw),
                    batch.in_force() if batch else nullcontext(),
                ):
                    answers[own] = self._ask(*self.members[position], X)
                self.has_reply = True
            except MemberError as failure:
                self.errors.setdefault(*failure.args)

        in_threads(visit, np.unique(positions).tolist(), self.combiner.n_jobs)
        self.ballots.add(rows, positions, answers)
        unequal = self.ballots.cast[1, self.ballots.weights != 1]
        if self.combiner.stop_probability is not None and len(unequal):
            raise ValueError(
                "stop_probability needs equal votes, but member "
                f"{self.members[unequal[0]][0]!r} gave an Answer with a confidence. "
                "Give plain answers, or set stop_probability=None."
            )

    def _ask(self, name: str, member: Any, X: Data) -> Array:
        """Give a member's answers, of shape (n_rows,), with None where it abstains."""
        given = ask(name, member, X, "label", self.combiner.on_error)
        answers = given.labels(name, count_rows(X))
        owner = final_estimator(getattr(member, "__self__", member))
        # A nested FreeFormCombiner may be unfitted, and then has only the argument.
        reject = getattr(owner, "reject_label_", getattr(owner, "reject_label", None))
        if is_missing(reject):
            return answers
        return np.where(is_rejected(answers, reject), np.array(None), answers)
