"""Reading free-form answers, and counting those of one row."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from skcombine._labels import as_array, is_missing, kind_of
from skcombine._lead import TIE_SLACK, floor_of
from skcombine._messages import add_note, show, warn
from skcombine._outputs.confidence import Answer
from skcombine.exceptions import MemberWarning


class Ballot(NamedTuple):
    """One member's answer to one row; equal meanings are the same answer."""

    member: int
    meaning: Hashable
    spelling: Any
    confidence: float | None

    @property
    def strength(self) -> float:
        """What the answer counts for, before its member's weight."""
        return 1.0 if self.confidence is None else self.confidence


def plain_meaning(answer: Any) -> Any:
    """Ignore letter case and surrounding spaces."""
    # A table's reader gives 7, 7.0 or "7", depending on the rest of the column.
    if isinstance(answer, float | np.floating) and answer.is_integer():
        answer = int(answer)
    return str(answer).strip().casefold() if kind_of(answer) else answer


class BallotReader:
    """Turns answers into ballots, and normalises each text once."""

    def __init__(self, normalize: Callable[[Any], Any] | None, on_error: str) -> None:
        self.normalize = plain_meaning if normalize is None else normalize
        self.on_error = on_error
        self.meanings: dict[str, Hashable] = {}
        self.n_failed, self.first_failure = 0, ""

    def read(self, row: int, answers: Iterable[tuple[int, Any]]) -> list[Ballot]:
        """Read a row's (member, answer) pairs, and leave out the missing answers."""
        ballots = []
        for member, answer in answers:
            confidence = None
            if isinstance(answer, Answer):
                answer, confidence = answer.label, _confidence_of(answer, row)
            try:
                meaning = self._meaning(answer)
            except Exception as error:
                where = f"the answer {show(answer)} in row {row}"
                if self.on_error == "raise":
                    error.add_note(f"Raised by normalize on {where}.")
                    raise
                self.n_failed += 1
                self.first_failure = self.first_failure or f"{show(error)} on {where}"
                continue
            if meaning is not None:
                ballots.append(Ballot(member, meaning, answer, confidence))
        return ballots

    def read_truth(self, y: Any) -> list[Hashable]:
        """Give the meaning of each true answer, or None where it is not known."""
        is_list = isinstance(y, list | tuple)
        truth = np.fromiter(y, object, len(y)) if is_list else as_array(y)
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
        if self.n_failed:
            warn(
                f"normalize failed on {self.n_failed:,} answers, which count as "
                f"missing. The first error was {self.first_failure}.",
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


def _confidence_of(answer: Answer, row: int) -> float | None:
    if is_missing(stated := answer.confidence):
        return None
    try:
        if 0 <= (confidence := float(stated)) < math.inf:  # type: ignore[arg-type]
            return confidence
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(
        f"The answer {show(answer.label)} in row {row} has the confidence "
        f"{show(stated)}. An answer counts by its confidence, which must be a finite "
        "number, 0 or more. For a log-probability, give its exponential."
    )


class Tally:
    """The answers to one row in the order they came, with the share of each."""

    def __init__(self, ballots: list[Ballot], weights: Sequence[float] | None) -> None:
        totals: dict[Hashable, float] = {}
        self.spellings: dict[Hashable, list[Any]] = {}
        for ballot in ballots:
            member, meaning, spelling, _ = ballot
            if weight := ballot.strength * (1 if weights is None else weights[member]):
                totals[meaning] = totals.get(meaning, 0) + weight
                self.spellings.setdefault(meaning, []).append(spelling)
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
