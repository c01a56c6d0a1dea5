"""Reading free-form answers, counting them by row, and learning their weights."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, count
from types import NoneType
from typing import Any

import numpy as np
from scipy import sparse

from skcombine._checks import is_word, require_each, show, warn
from skcombine._core.cache import pack
from skcombine._data.outputs import Answer, holds_answers, split_answers
from skcombine._data.stored import refuse_long_frame
from skcombine._data.vote_table import (
    VoteTable,
    id_columns,
    refuse_shifted,
    votes_in,
    without_blank_columns,
)
from skcombine._decision import TIE_SLACK, first_highest, floor_of
from skcombine._labels import answer_text, is_missing
from skcombine._sklearn import as_array, as_frame, header_of
from skcombine._types import Array, Data, Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.rules._fitter import Coefficients, Named, Prior, fit_penalised

_QUESTION = re.compile(r"(?i)\s*(id|question|prompt|problem|task|item)([\W_]*id)?\s*")
_OWN_KEYS = {str, int, NoneType}  # no value of one equals a value of another
_PULL_TOGETHER = 1.5  # so that few labels give the plain vote
_USUAL_WEIGHT = 1.5  # over the square root of the number of votes on a row


def ragged_cells(lengths: Any) -> tuple[Indices, Indices]:
    """Give the row and the column of each cell in rows of these lengths."""
    rows = np.arange(len(lengths)).repeat(lengths)
    starts = np.cumsum(lengths) - lengths
    return rows, np.arange(len(rows)) - starts[rows]


def stored_answers(X: Data) -> tuple[Indices, Indices, list[Any]]:
    """Give the row, the member and the value of each stored answer."""
    if not isinstance(X, VoteTable):
        rows = list(stored_rows(X))
        return *ragged_cells([*map(len, rows)]), [*chain.from_iterable(rows)]
    votes, labels = votes_in(X)
    answers = labels[votes.codes].tolist()
    if votes.confidence is not None:
        answers = [*map(Answer, answers, votes.confidence)]
    return ragged_cells(np.diff(votes.starts))[0], votes.members, answers


def stored_rows(X: Data) -> Iterator[Sequence[Any]]:
    """Give the answers of each row of a table, or of rows of unequal length."""
    if sparse.issparse(X):
        raise TypeError("X is a sparse matrix. Give sparse answers as a VoteTable.")
    if (frame := as_frame(X)) is not None:
        refuse_long_frame(X)
        refuse_shifted(X, may_lack_member=True)
        # As an answer, a question would win each tie.
        names = header_of(without_blank_columns(X)) or []
        ids = id_columns(names)
        for name in names:
            if _QUESTION.fullmatch(name) or name in ids:
                raise ValueError(
                    f"Every column of X counts as an answer, but {name!r} seems to "
                    "name the question. If each row is one question, leave that column "
                    "out. If each row is one sample, gather a question's answers: in "
                    f"pandas, X.groupby({name!r}, sort=False)['answer'].agg(list)."
                )
        yield from zip(*frame.to_dict(as_series=False).values(), strict=True)
        return
    for position, row in enumerate(X if isinstance(X, list | tuple) else as_array(X)):
        if isinstance(row, np.ndarray) and row.ndim == 1:
            yield row.tolist()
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


class Ballots:
    """The answers that were given to some rows, and that count for more than 0.

    ``cast`` has a column for each, in the order they came: its row, member, spelling
    and meaning. The last two are codes, and equal meanings are the same answer. The
    meaning 0 is no answer. Each spelling is normalised once.
    """

    def __init__(self, combiner: Any, weights: Floats | None) -> None:
        self.normalize = combiner.normalize
        self.on_error = combiner.on_error
        self.member_weights = weights
        self.cast = np.empty((4, 0), np.intp)
        self.weights = np.empty(0)  # of each column
        self.spelling_codes = defaultdict[Hashable, int](count().__next__)
        self.meaning_codes = defaultdict[Hashable, int](count(1).__next__, {None: 0})
        self.spellings: list[Any] = []  # by code
        self.meaning_of: list[int] = []  # by the spelling's code
        self.failures: list[str] = []

    def add(self, rows: Indices, members: Indices, answers: Any) -> None:
        """Read some more answers, each with its row and its member."""
        weights = np.ones(len(answers))
        if holds_answers(answers):
            answers, stated = split_answers("An Answer", answers)
            weights = np.nan_to_num(stated, nan=1)
            require_each(
                weights >= 0,
                weights,
                "An Answer counts by its confidence, which must be 0 or more, so give "
                "the exponential of a log-probability",
            )
        if self.member_weights is not None:
            weights *= self.member_weights[members]
        keys = [a if type(a) in _OWN_KEYS else _spelling_key(a) for a in answers]
        spellings = np.fromiter(map(self.spelling_codes.__getitem__, keys), np.intp)
        new_codes = np.arange(len(self.spellings), len(self.spelling_codes))
        firsts = np.maximum.accumulate(spellings).searchsorted(new_codes)
        unread = [answers[first] for first in firsts.tolist()]
        self.spellings += unread
        self.meaning_of += map(self._read, unread, rows[firsts].tolist())
        meanings = np.array(self.meaning_of, np.intp)[spellings]
        counts = meanings * weights > 0
        new = np.compress(counts, [rows, members, spellings, meanings], axis=1)
        self.cast = np.hstack([self.cast, new])
        self.weights = np.append(self.weights, weights[counts])

    def read_truth(self, y: Any) -> Indices:
        """Give the meaning of each true answer, or 0 where it is not known."""
        is_list = isinstance(y, list | tuple)
        truth = np.fromiter(y, object) if is_list else as_array(y)
        if truth.ndim != 1:
            raise ValueError(f"y must hold one true answer a row; got {show(y)}.")
        meanings = []
        for row, answer in enumerate(truth.tolist()):
            try:
                meanings.append(self._meaning(answer))
            except Exception as error:
                error.add_note(f"Raised by normalize in row {row} of y.")
                raise
            if not (meanings[-1] or is_missing(answer)):
                raise ValueError(
                    f"normalize finds no answer in {show(answer)}, in row {row} of y. "
                    "If the answer is not known, put None there. Otherwise give a "
                    "normalize that accepts it, since it reads the true answers too."
                )
        return np.array(meanings)

    def losses(self) -> str:
        """Describe the answers that could not be normalised."""
        if not self.failures:
            return ""
        return (
            f"normalize failed on {len(self.failures):,} different answers. The first "
            f"error was {self.failures[0]}."
        )

    def _read(self, answer: Any, row: int) -> int:
        try:
            return self._meaning(answer)
        except Exception as error:
            where = f"the answer {show(answer)} in row {row}"
            if self.on_error == "raise":
                error.add_note(f"Raised by normalize on {where}.")
                raise
            self.failures.append(f"{show(error)} on {where}")
            return 0

    def _meaning(self, answer: Any) -> int:
        if self.normalize is None:
            meaning = answer_text(answer)
        elif is_missing(answer) or is_word(answer, "nan"):  # as in an array of text
            meaning = None
        else:
            meaning = self.normalize(answer)
            meaning = None if answer_text(meaning) is None else meaning
        try:
            return self.meaning_codes[meaning]
        except TypeError:
            raise TypeError(
                f"Answers such as {show(meaning)} cannot be counted. Give a normalize "
                "that returns text, a number, a tuple or a frozenset. But if a column "
                "holds a list of answers for each question, give just that column as X."
            ) from None


def _spelling_key(answer: Any) -> Hashable:
    """Keep True, 1 and 1.0 apart, and allow for answers that cannot be hashed."""
    if isinstance(answer, int | float):
        return (repr(answer),)
    return pack(answer) or object()


class Tally:
    """The ballots counted, with one entry for each spelling in each row.

    The entries of one answer to one row form a group. For each row, ``leaders`` has the
    first entry of the answer that is ahead, ``top`` that answer's weight, ``second``
    the next one's, and ``whole`` that of all.
    """

    def __init__(self, ballots: Ballots, n_rows: int) -> None:
        self.ballots = ballots
        firsts, alike = _group(ballots.cast[0], ballots.cast[2])
        firsts.sort()  # into the order in which they came
        self.rows, _, self.spellings, self.meanings = ballots.cast[:, firsts]
        self.counts = np.bincount(alike)[alike[firsts]]
        weights = np.bincount(alike, ballots.weights)[alike[firsts]]
        rows = self.rows
        self.firsts, self.groups = _group(rows, self.meanings)
        self.totals = np.bincount(self.groups, weights)[self.groups]
        self.whole = np.bincount(rows, weights, n_rows)
        self.leaders, self.top = first_highest(rows, self.totals, n_rows)
        is_rival = self.groups != self.groups[self.leaders[rows]]
        _, self.second = first_highest(rows, self.totals * is_rival, n_rows)

    def winners(self, alpha: float | None) -> tuple[Indices, Indices]:
        """Give the rows that get an answer, and an entry for each one's answer."""
        is_answered = self.top > 0
        if alpha is not None:
            is_answered &= self.second < self.top * (1 - TIE_SLACK)
            is_answered &= self.top >= floor_of(alpha) * self.whole
        return np.flatnonzero(is_answered), self.leaders[is_answered]

    def spelled(self, chosen: Indices) -> Array:
        """Give each chosen entry's answer in its commonest spelling in that row."""
        commonest, _ = first_highest(self.groups, self.counts, len(self.firsts))
        codes = self.spellings[commonest[self.groups[chosen]]]
        return np.fromiter(self.ballots.spellings, object)[codes]

    def support(self) -> list[dict[Any, float]]:
        """Give each row's shares by spelling, from the largest down."""
        order = self.firsts[np.lexsort([self.firsts, -self.totals[self.firsts]])]
        rows = self.rows[order]
        shares = (self.totals[order] / self.whole[rows]).tolist()
        meanings = list(self.ballots.meaning_codes)
        supports: list[dict[Any, float]] = [{} for _ in self.whole]
        for row, code, spelling, share in zip(
            rows, self.meanings[order], self.spelled(order), shares, strict=True
        ):
            key = spelling if isinstance(spelling, Hashable) else meanings[code]
            # A normalize may make two answers of True and 1, which are one key.
            supports[row][str(key) if key in supports[row] else key] = share
        return supports


def _group(major: Indices, minor: Indices) -> tuple[Indices, Indices]:
    """Give the first place of each distinct pair, in sorted order, and all codes."""
    pairs = major * (minor.max(initial=0) + 1) + minor
    return np.unique_all(pairs)[1:3]


def learn_weights(tally: Tally, truth: Indices, n_members: int) -> Floats:
    """Fit a softmax over each row's answers, of the summed weights of their voters.

    Takes each row's true meaning, and gives shape (n_members,).
    """
    rows, members, _, meanings = tally.ballots.cast
    is_true = meanings == truth[rows]
    is_used = np.isin(rows, rows[is_true]) & (tally.second[rows] > 0)
    if is_used.any():
        firsts, answers = _group(rows[is_used], meanings[is_used])
        firsts = np.flatnonzero(is_used)[firsts]
        # The unit of the confidences must not decide how much the penalties count.
        confidence = tally.ballots.weights[is_used]
        votes = sparse.csr_array(
            (confidence / confidence.mean(), (answers, members[is_used])),
            (len(firsts), n_members),
        )
        usual = _USUAL_WEIGHT / np.sqrt(len(answers) / is_true[firsts].sum())
        weights = _best_weights(votes, rows[firsts], is_true[firsts], usual)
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
    votes: sparse.csr_array, rows: Indices, is_true: Mask, usual: float
) -> Floats:
    """Minimise the penalised log loss of (n_answers, n_members) votes.

    ``rows`` and ``is_true`` give each answer's row, in rising order, and its truth.
    """
    evenly = np.ones(votes.shape[1])
    prior = Prior({"weights": evenly}, _PULL_TOGETHER, centre=1, unit=usual, pull=1)
    _, starts, _, lengths = np.unique_all(rows)

    def loss(fitted: Named) -> tuple[float, Named]:
        scores = votes @ fitted["weights"]
        log_shares = scores - np.logaddexp.reduceat(scores, starts).repeat(lengths)
        slopes = {"weights": votes.T @ (np.exp(log_shares) - is_true)}
        return prior.penalty(fitted, slopes) - log_shares @ is_true, slopes

    wanted = {"weights": Coefficients(usual * evenly, lowest=0)}
    return fit_penalised(loss, wanted)["weights"]
