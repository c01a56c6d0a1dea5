"""Drawing answers from live members, in rounds, until each row is settled."""

from bisect import bisect_left
from collections import Counter
from contextlib import nullcontext, suppress
from copy import copy
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.special import bdtr

from skcombine._free_form.ballots import Ballot, BallotReader
from skcombine._inputs import count_rows, take_rows
from skcombine._interop import final_estimator
from skcombine._judges.calls import numbered_draws
from skcombine._labels import is_missing
from skcombine._lead import TIE_SLACK
from skcombine._members.asking import MemberError, ask, batch_for
from skcombine._messages import show, warn
from skcombine._parallel import in_threads
from skcombine._types import Data, Indices
from skcombine.exceptions import MemberWarning


@lru_cache(maxsize=1 << 16)
def samples_to_settle(first: int, second: int, n_left: int, probability: float) -> int:
    """Count the fewest samples that would stop a row if its leader got them all."""

    def would_stop(more: int) -> bool:
        lead = first + more
        chance = float(bdtr(lead, lead + second + 1, 0.5))
        is_likely = lead > second and chance >= probability * (1 - TIE_SLACK)
        return is_likely or lead - second > n_left - more

    return bisect_left(range(n_left), True, key=would_stop)


class Sampler:
    """Asks n members in turn: a row's sample s is draw s // n of member s % n."""

    def __init__(
        self,
        members: dict[int, tuple[str, Any]],
        X: Data,
        reader: BallotReader,
        n_jobs: int | None,
        stop_probability: float | None,
    ) -> None:
        self.members, self.X, self.reader, self.n_jobs = members, X, reader, n_jobs
        self.stop_probability = stop_probability
        self.ballots: list[list[Ballot]] = [[] for _ in range(count_rows(X))]
        self.n_drawn = np.zeros(len(self.ballots), np.intp)
        self.trials = {m: batch_for(member) for m, (_, member) in self.members.items()}
        self.errors: dict[str, Exception] = {}
        self.has_reply = False
        self.next_draw: dict[str, int] | None = None

    def run(self, max_draws: int) -> list[list[Ballot]]:
        """Give each row's ballots, in the order of its samples."""
        limit, rows = max_draws * len(self.members), np.arange(len(self.ballots))
        trials = [*filter(None, self.trials.values())]
        if max_draws > 1:
            self.next_draw = {}
            for trial in trials:
                trial.defers_report = True
        if (probability := self.stop_probability) is None:
            self._draw(rows, np.full(len(rows), limit))
        else:
            # Members differ, so the first few may not settle a row for all of them.
            opening = max(
                samples_to_settle(0, 0, limit, probability), len(self.members)
            )
            wanted = np.full(len(rows), opening)
            while len(rows):
                self._draw(rows, wanted)
                wanted = np.array(
                    [self._wanted(int(r), limit, probability) for r in rows]
                )
                rows, wanted = rows[wanted > 0], wanted[wanted > 0]
        for trial in trials:
            trial.report("draw")
        self._report_errors()
        return self.ballots

    def _report_errors(self) -> None:
        for name, error in self.errors.items():
            if not self.has_reply:
                raise error
            warn(
                f"Member {name!r} raised {show(error)}, so the answers of that call "
                "count as missing (on_error='missing').",
                MemberWarning,
            )

    def _try(self, position: int, rows: Indices, X: Data) -> None:
        """Read the answers on the first of these rows, so that errors come early."""
        given = ask(*self.members[position], X, "label", self.reader.on_error)
        reader = copy(self.reader)  # the whole batch will count the failures
        for row, answer in zip(rows.tolist(), given.values.tolist(), strict=False):
            self._check_equal_votes(reader.read(row, [(position, answer)]))

    def _check_equal_votes(self, ballots: list[Ballot]) -> None:
        if self.stop_probability is None:
            return
        for ballot in ballots:
            if ballot.confidence is not None:
                raise ValueError(
                    "stop_probability needs equal votes, but member "
                    f"{self.members[ballot.member][0]!r} gave an Answer with a "
                    "confidence. Give plain answers, or set stop_probability=None."
                )

    def _wanted(self, row: int, limit: int, probability: float) -> int:
        self._check_equal_votes(self.ballots[row])
        counts = Counter(ballot.meaning for ballot in self.ballots[row])
        first, second, *_ = *sorted(counts.values(), reverse=True), 0, 0
        n_left = limit - int(self.n_drawn[row])
        return samples_to_settle(first, second, n_left, probability)

    def _draw(self, rows: Indices, counts: Indices) -> None:
        """Make one round, with at most one call to each member."""
        starts = np.cumsum(counts) - counts
        samples = np.arange(counts.sum()) + np.repeat(
            self.n_drawn[rows] - starts, counts
        )
        draws, turns = np.divmod(samples, len(self.members))
        asked, positions = np.repeat(rows, counts), np.array([*self.members])
        answers = np.full(len(samples), None, object)

        def try_first(turn: int) -> None:
            if trial := self.trials[positions[turn]]:
                own = turns == turn
                call = partial(self._try, positions[turn], asked[own])
                with (
                    numbered_draws(draws[own].tolist(), self.next_draw),
                    suppress(MemberError),
                ):
                    trial.try_first(take_rows(self.X, asked[own]), call)

        def fill(turn: int) -> None:
            own = turns == turn
            answers[own] = self._ask(positions[turn], asked[own], draws[own])

        in_threads(try_first, np.unique(turns).tolist(), self.n_jobs)
        in_threads(fill, np.unique(turns).tolist(), self.n_jobs)
        pairs = list(zip(positions[turns].tolist(), answers.tolist(), strict=True))
        for row, start, count in zip(rows, starts, counts, strict=True):
            self.ballots[row] += self.reader.read(row, pairs[start : start + count])
        self.n_drawn[rows] += counts

    def _ask(self, position: int, rows: Indices, draws: Indices) -> Any:
        name, member = self.members[position]
        is_whole = np.array_equal(rows, np.arange(len(self.ballots)))
        X = self.X if is_whole else take_rows(self.X, rows)
        trial = self.trials[position]
        try:
            with (
                numbered_draws(draws.tolist(), self.next_draw),
                trial.in_force() if trial else nullcontext(),
            ):
                given = ask(name, member, X, "label", self.reader.on_error)
        except MemberError as failure:
            self.errors.setdefault(*failure.args)
            return None
        if (answers := given.values).shape != rows.shape:
            raise ValueError(
                f"Member {name!r} was asked about {len(rows)} rows, and gave the shape "
                f"{answers.shape}. It must give one answer for each row. To make a "
                "member from a function of one row, use Judge(function)."
            )
        self.has_reply = True
        owner = final_estimator(getattr(member, "__self__", member))
        # A nested FreeFormCombiner may be unfitted, and then has only the argument.
        reject = getattr(owner, "reject_label_", getattr(owner, "reject_label", None))
        if is_missing(reject):
            return answers
        return np.where(answers.astype(object) == reject, np.array(None), answers)
