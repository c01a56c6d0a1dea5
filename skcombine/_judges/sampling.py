"""Drawing answers from live members, in rounds, until each row is settled."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from scipy.special import bdtr

from skcombine._inputs import count_rows, take_rows
from skcombine._interop import final_estimator
from skcombine._judges.ballots import Ballot, BallotReader
from skcombine._judges.calls import numbered_draws
from skcombine._labels import is_missing
from skcombine._lead import TIE_SLACK
from skcombine._members.asking import MemberError, ask, batch_for
from skcombine._messages import show, warn
from skcombine._outputs.confidence import Answer
from skcombine._parallel import in_threads
from skcombine._types import Array, Data, Indices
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
    """Asks the members of a `FreeFormCombiner` in turn about the rows of X.

    Of n members, a row's sample s is draw s // n of member s % n. ``members`` has the
    (name, member) pairs to ask, by their position in the combiner.
    """

    def __init__(
        self, combiner: Any, members: dict[int, tuple[str, Any]], X: Data
    ) -> None:
        self.combiner = combiner
        self.members = members
        self.X = X
        self.batches = {n: batch_for(member) for n, (_, member) in members.items()}
        self.next_draw: dict[str, int] | None = {} if combiner.max_draws > 1 else None
        self.errors: dict[str, Exception] = {}
        self.has_reply = False

    def run(self, reader: BallotReader) -> list[list[Ballot]]:
        """Give each row's ballots, in the order of its samples."""
        probability = self.combiner.stop_probability
        limit = opening = int(self.combiner.max_draws) * len(self.members)
        if probability is not None:
            # Members differ, so the first few may not settle a row for all of them.
            opening = max(
                samples_to_settle(0, 0, limit, probability), len(self.members)
            )
        batches = [*filter(None, self.batches.values())]
        for batch in batches:
            batch.defers_report = self.next_draw is not None

        ballots: list[list[Ballot]] = [[] for _ in range(count_rows(self.X))]
        wanted = dict.fromkeys(range(len(ballots)), range(opening))
        while wanted:
            answers = self._draw(wanted)
            drawn, wanted = wanted, {}
            for row, samples in drawn.items():
                ballots[row] += reader.read(row, islice(answers, len(samples)))
                counts = Counter(ballot.meaning for ballot in ballots[row])
                first, second, *_ = *sorted(counts.values(), reverse=True), 0, 0
                n_left = limit - samples.stop
                if more := samples_to_settle(first, second, n_left, probability):
                    wanted[row] = range(samples.stop, samples.stop + more)

        for batch in batches:
            batch.report("draw")
        for name, error in self.errors.items():
            if not self.has_reply:
                raise error
            warn(
                f"Member {name!r} raised {show(error)}, so the answers of that call "
                "count as missing (on_error='missing').",
                MemberWarning,
            )
        return ballots

    def _draw(self, wanted: dict[int, range]) -> Iterator[tuple[int, Any]]:
        """Give (member, answer) for each row's samples, asking each member once."""
        rows = np.repeat([*wanted], [*map(len, wanted.values())])
        draws, turns = np.divmod([*chain(*wanted.values())], len(self.members))
        positions = np.take([*self.members], turns)
        answers = np.full(len(rows), None)

        def visit(position: int, is_trial: bool) -> None:
            own, batch = positions == position, self.batches[position]
            is_whole = np.array_equal(rows[own], np.arange(count_rows(self.X)))
            X = self.X if is_whole else take_rows(self.X, rows[own])
            try:
                with (
                    numbered_draws(draws[own].tolist(), self.next_draw),
                    batch.in_force() if batch else nullcontext(),
                ):
                    if is_trial:
                        batch.try_first(X, partial(self._try, position, rows[own]))
                    else:
                        answers[own] = self._ask(position, X)
                        self.has_reply = True
            except MemberError as failure:
                self.errors.setdefault(*failure.args)

        asked = np.unique(positions).tolist()
        judges = [*filter(self.batches.get, asked)]
        in_threads(partial(visit, is_trial=True), judges, self.combiner.n_jobs)
        in_threads(partial(visit, is_trial=False), asked, self.combiner.n_jobs)
        return zip(positions.tolist(), answers.tolist(), strict=True)

    def _try(self, position: int, rows: Indices, X: Data) -> None:
        """Read the answers on the first of these rows, so that errors come early."""
        reader = BallotReader(self.combiner.normalize, self.combiner.on_error)
        for row, answer in zip(rows, self._ask(position, X).tolist(), strict=False):
            reader.read(row, [(position, answer)])

    def _ask(self, position: int, X: Data) -> Array:
        """Give a member's answers, of shape (n_rows,), with None where it abstains."""
        name, member = self.members[position]
        answers = ask(name, member, X, "label", self.combiner.on_error).values
        if answers.shape != (count_rows(X),):
            raise ValueError(
                f"Member {name!r} was asked about {count_rows(X)} rows, and gave the "
                f"shape {answers.shape}. It must give one answer for each row. To make "
                "a member from a function of one row, use Judge(function)."
            )
        if self.combiner.stop_probability is not None and not all(
            is_missing(a.label) or is_missing(a.confidence)
            for a in answers
            if isinstance(a, Answer)
        ):
            raise ValueError(
                f"stop_probability needs equal votes, but member {name!r} gave an "
                "Answer with a confidence. Give plain answers, or set "
                "stop_probability=None."
            )
        owner = final_estimator(getattr(member, "__self__", member))
        # A nested FreeFormCombiner may be unfitted, and then has only the argument.
        reject = getattr(owner, "reject_label_", getattr(owner, "reject_label", None))
        if is_missing(reject):
            return answers
        return np.where(answers.astype(object) == reject, np.array(None), answers)
