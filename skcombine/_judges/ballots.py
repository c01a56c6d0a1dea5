"""Reading free-form answers, counting those of one row, and learning their weights."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skcombine._checks import add_note, show, warn
from skcombine._data.outputs import Answer, as_confidence
from skcombine._data.stored import refuse_long_frame
from skcombine._data.vote_table import VoteTable, votes_in
from skcombine._decision import TIE_SLACK, floor_of
from skcombine._labels import answer_text, is_missing
from skcombine._sklearn import as_array, as_frame
from skcombine._types import Data, Floats, Indices
from skcombine.exceptions import MemberWarning, QualityWarning
from skcombine.rules._fitter import Coefficients, Named, fit_penalised

_NOT_AN_ANSWER = r"(?i)\s*(id|(question|prompt|problem|task|item)([\W_]*id)?)\s*"
_PULL_TOGETHER = 1.5  # so that few labels give the plain vote
_USUAL_WEIGHT = 1.5  # over the square root of the number of votes on a row


class Ballot(NamedTuple):
    """One member's answer to one row; equal meanings are the same answer."""

    member: int
    meaning: Hashable
    spelling: Any
    confidence: float  # 1 if none was given


def stored_rows(X: Data) -> Iterator[Iterable[tuple[int, Any]]]:
    """Give the (member, answer) pairs of one stored row after another."""
    if not isinstance(X, VoteTable):
        yield from map(enumerate, stored_cells(X))
        return
    cells, labels = votes_in(X)
    for start, end in pairwise(cells.starts.tolist()):
        answers = labels[cells.codes[start:end]].tolist()
        if cells.confidence is not None:
            answers = map(Answer, answers, cells.confidence[start:end].tolist())
        yield zip(cells.members[start:end].tolist(), answers, strict=True)


def stored_cells(X: Data) -> Iterator[Sequence[Any]]:
    """Give the answers of each row of a table, or of rows of unequal length."""
    if sparse.issparse(X):
        raise TypeError("X is a sparse matrix. Give sparse answers as a VoteTable.")
    if (frame := as_frame(X)) is not None:
        refuse_long_frame(X)
        for name in frame.columns:  # as an answer, a question would win each tie
            if re.fullmatch(_NOT_AN_ANSWER, str(name)):
                raise ValueError(
                    f"Every column of X counts as an answer, but {name!r} seems to "
                    "name the question. If each row is one question, leave that column "
                    "out. If each row is one sample, gather a question's answers: in "
                    f"pandas, X.groupby({name!r}, sort=False)['answer'].agg(list)."
                )
        yield from frame.iter_rows()
        return
    for position, row in enumerate(X if isinstance(X, list | tuple) else as_array(X)):
        if isinstance(row, np.ndarray) and row.ndim == 1:
            # An array of text holds a NaN as "nan".
            is_text = row.dtype.kind == "U"
            yield (np.where(row == "nan", "", row) if is_text else row).tolist()
        elif isinstance(row, list | tuple) and not isinstance(row, Answer):
            yield row
        elif is_missing(row):
            yield ()
        else:
            raise ValueError(
                "With estimators='precomputed', each row of X must be a list of the "
                f"answers to one question; row {position} is {show(row)}. For a single "
                "question, pass [answers]."
            )


class BallotReader:
    """Turns answers into ballots, and normalises each text once."""

    def __init__(self, normalize: Callable[[Any], Any] | None, on_error: str) -> None:
        self.normalize = answer_text if normalize is None else normalize
        self.on_error = on_error
        self.meanings: dict[str, Hashable] = {}
        self.failures: list[str] = []

    def read(self, row: int, answers: Iterable[tuple[int, Any]]) -> list[Ballot]:
        """Read a row's (member, answer) pairs, and leave out the missing answers."""
        ballots = []
        for member, answer in answers:
            confidence = 1.0
            if isinstance(answer, Answer):
                answer, confidence = answer.label, _confidence_of(answer, row)
            try:
                if (meaning := self._meaning(answer)) is not None:
                    ballots.append(Ballot(member, meaning, answer, confidence))
            except Exception as error:
                where = f"the answer {show(answer)} in row {row}"
                if self.on_error == "raise":
                    error.add_note(f"Raised by normalize on {where}.")
                    raise
                self.failures.append(f"{show(error)} on {where}")
        return ballots

    def read_truth(self, y: Any) -> list[Hashable]:
        """Give the meaning of each true answer, or None where it is not known."""
        is_list = isinstance(y, list | tuple)
        truth = np.fromiter(y, object) if is_list else as_array(y)
        if truth.ndim != 1:
            raise ValueError(f"y must hold one true answer a row; got {show(y)}.")
        meanings = []
        for row, answer in enumerate(truth.tolist()):
            with add_note(f"Raised by normalize on {show(answer)}, in row {row} of y."):
                meanings.append(self._meaning(answer))
            if meanings[-1] is None and not is_missing(answer):
                raise ValueError(
                    f"normalize finds no answer in {show(answer)}, in row {row} of y. "
                    "It reads the true answers too, so make it accept them."
                )
        return meanings

    def report(self) -> None:
        """Warn of the answers that could not be normalised."""
        if self.failures:
            warn(
                f"normalize failed on {len(self.failures):,} answers, which count as "
                f"missing. The first error was {self.failures[0]}.",
                MemberWarning,
            )

    def _meaning(self, answer: Any) -> Hashable:
        if not isinstance(answer, str):
            return self._normalized(answer)
        if answer not in self.meanings:
            self.meanings[answer] = self._normalized(answer)
        return self.meanings[answer]

    def _normalized(self, answer: Any) -> Hashable:
        if is_missing(answer) or is_missing(meaning := self.normalize(answer)):
            return None
        try:
            hash(meaning)
        except TypeError:
            raise TypeError(
                f"Answers such as {show(meaning)} cannot be counted. Give a normalize "
                "that returns text, a number, a tuple or a frozenset. But if a column "
                "holds a list of answers for each question, give just that column as X."
            ) from None
        return meaning


def _confidence_of(answer: Answer, row: int) -> float:
    confidence = as_confidence(answer.confidence)
    if confidence < 0 or confidence == math.inf:
        raise ValueError(
            f"The answer {show(answer.label)} in row {row} has the confidence "
            f"{show(answer.confidence)}. An answer counts by its confidence, which "
            "must be a finite number, 0 or more. For a log-probability, give its "
            "exponential."
        )
    return 1.0 if math.isnan(confidence) else confidence


class Tally:
    """The answers to one row in the order they came, with the share of each."""

    def __init__(self, ballots: list[Ballot], weights: Sequence[float] | None) -> None:
        totals: dict[Hashable, float] = defaultdict(float)
        self.spellings: dict[Hashable, list[Any]] = defaultdict(list)
        for member, meaning, spelling, confidence in ballots:
            if weight := confidence * (weights[member] if weights else 1):
                totals[meaning] += weight
                self.spellings[meaning].append(spelling)
        whole = sum(totals.values())
        self.shares = {meaning: total / whole for meaning, total in totals.items()}

    def winner(self, alpha: float | None) -> Hashable:
        """Give the meaning that wins, or None to abstain."""
        if not self.shares:
            return None
        top = max(self.shares.values())
        tied = top * (1 - TIE_SLACK)
        first, *rivals = (m for m, share in self.shares.items() if share >= tied)
        is_unclear = alpha is not None and (rivals or top < floor_of(alpha))
        return None if is_unclear else first

    def spelling(self, meaning: Hashable) -> Any:
        """Give an answer's commonest spelling, or the first of several."""
        spellings = self.spellings[meaning]
        texts = [*map(repr, spellings)]  # a spelling need not be hashable
        return spellings[texts.index(max(texts, key=Counter(texts).__getitem__))]

    def support(self) -> dict[Any, float]:
        """Give the shares by spelling, from the largest down."""
        support = {}
        for meaning, share in sorted(self.shares.items(), key=lambda item: -item[1]):
            spelling = self.spelling(meaning)
            # True and 1 are two answers, but one key.
            is_key = isinstance(spelling, Hashable) and spelling not in support
            support[spelling if is_key else meaning] = share
        return support


def learn_weights(
    labelled: Iterable[tuple[list[Ballot], Hashable]], n_members: int
) -> Floats:
    """Fit a softmax over each row's answers, of the summed weights of their voters.

    Takes each row's ballots and its true meaning, and gives shape (n_members,).
    """
    cells: list[tuple[float, int, int]] = []
    starts, truths = [0], []  # positions among the distinct answers of all rows
    for ballots, truth in labelled:
        cast = [ballot for ballot in ballots if ballot.confidence]
        meanings = dict.fromkeys(ballot.meaning for ballot in cast)
        if truth in meanings and len(meanings) > 1:
            place = dict(zip(meanings, count(starts[-1])))
            cells += [(b.confidence, place[b.meaning], b.member) for b in cast]
            truths.append(place[truth])
            starts.append(starts[-1] + len(place))
    if cells:
        confidence, answers, members = map(np.array, zip(*cells, strict=True))
        # The unit of the confidences must not decide how much the penalties count.
        votes = sparse.csr_array(
            (confidence / confidence.mean(), (answers, members)),
            (starts[-1], n_members),
        )
        usual = _USUAL_WEIGHT / np.sqrt(len(cells) / len(truths))
        weights = _best_weights(votes, np.array(starts), np.array(truths), usual)
        if weights.any():
            return weights
    warn(
        "weights='learned' gives equal weights, since no row of X holds both its true "
        "answer and a rival, or no member gives the true answer more often than a "
        "rival. Check that y is in the order of X and is written as the answers are, "
        "or label more rows.",
        QualityWarning,
    )
    return np.ones(n_members)


def _best_weights(
    votes: sparse.csr_array, starts: Indices, truths: Indices, usual: float
) -> Floats:
    """Minimise the penalised log loss of (n_answers, n_members) votes."""
    n_members = votes.shape[1]

    def loss(fitted: Named) -> tuple[float, Named]:
        weights = fitted["weights"]
        scores = votes @ weights
        totals = np.logaddexp.reduceat(scores, starts[:-1])
        log_shares = scores - totals.repeat(np.diff(starts))
        residuals = np.exp(log_shares)
        residuals[truths] -= 1
        spread = weights - weights.mean()
        excess = weights.mean() / usual - 1
        penalty = _PULL_TOGETHER * spread @ spread + excess**2
        slope = 2 * _PULL_TOGETHER * spread + 2 * excess / (usual * n_members)
        return penalty - log_shares[truths].sum(), {
            "weights": votes.T @ residuals + slope
        }

    wanted = {"weights": Coefficients(np.full(n_members, usual), lowest=0)}
    return fit_penalised(loss, wanted)["weights"]
