"""What has changed since an earlier batch of rows, found without true labels.

Every measure but the agreement is a set of marks on the rows, as a (rows, columns)
matrix, and one test compares each column's share in the two batches.
"""

from collections.abc import Iterator
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import chdtri, rel_entr

from skcombine._types import Array, Floats, Indices
from skcombine.inspection._predictions import Member, Predictions
from skcombine.inspection._rendering import short_name

_FALSE_ALARMS = 0.05  # at most; half for the members, and half for the ensemble
_LEAST_FACTOR = 1.4  # by which the odds of a share, or an agreement, have to move
_LEAST_SIZE = 0.1  # in Cohen's h, which is 0.25% to 0, or 2% to 3.6%
_LEAST_MISSING = 0.03
_UNEXPLAINED = 0.4  # the part of a change that a new class mix must not account for
_REGULAR = 0.8  # a rater who votes on fewer of the rows is free to come and go
_FEWEST_VOTES = 10
_MOST_ROUNDS = 5
_MOST_COLUMNS = 32  # further classes share these, so that the cost follows the votes
_QUANTILES = [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]

#: A size, which is 0 for no change; the measure in words; and its two values.
Change: TypeAlias = tuple[float, str, float, float]


def changes_between(old: Predictions, new: Predictions) -> list[dict[str, Any]]:
    """List the members' changes, the gravest first, and the ensemble's.

    The ensemble's come last, unless most members have changed.
    """
    now = dict(zip(new.names, new.members, strict=True))
    pairs = {
        name: (member, now[name])
        for name, member in zip(old.names, old.members, strict=True)
        if name in now
    }
    level = _FALSE_ALARMS / 2 / (5 * len(pairs))  # each member has five measures
    n_compared = len(pairs)
    changes: dict[str | None, list[Change]] = {}
    # A broken member makes the others look changed too, so they are judged without it.
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        drift = _Drift(old, new, pairs, level)
        found = {name: [*drift.of_member(name)] for name in pairs}
        gravity = {n: sum(change[0] for change in own) for n, own in found.items()}
        worst = max(gravity.values(), default=0)
        if not worst:
            break
        for name in sorted(gravity, key=lambda name: -gravity[name]):
            if gravity[name] > (0.999 * worst if rounds_left else 0):
                changes[name] = found[name]
                del pairs[name]
    if len(changes) > max(n_compared / 2, 1):  # then what they share has changed
        what = "share of members that changed"
        changes = {None: [(1, what, 0, len(changes) / n_compared)], **changes}
    changes.setdefault(None, []).extend(drift.of_ensemble())
    return [
        {"member": name, "what": what, "before": before, "after": after}
        for name, own in changes.items()
        for size, what, before, after in sorted(own, reverse=True)
        if size
    ]


class _Drift:
    """Compares each of some members with its past, and with the rest of them.

    A change has to show against the old rows as they are, and also when they are
    weighted to the new class mix. So a new mix is not blamed on the members.
    """

    def __init__(
        self,
        old: Predictions,
        new: Predictions,
        pairs: dict[str, tuple[Member, Member]],
        level: float,
    ) -> None:
        self.batches = (old, new)
        self.pairs = pairs
        self.level = level
        self.labels = [*map(short_name, old.classes.tolist())]
        self.is_crowd = old.outputs.is_sparse or new.outputs.is_sparse
        voters = [set(compress(batch.names, batch.n_votes)) for batch in (old, new)]
        self.has_newcomers = bool(voters[1] - voters[0])
        self.width = old.n_classes
        if old.outputs.holds_votes:
            self.width = min(self.width, _MOST_COLUMNS)
        self.totals = [np.zeros((batch.n_rows, self.width)) for batch in (old, new)]
        self.n_cast = [np.zeros((batch.n_rows, 1)) for batch in (old, new)]
        for pair in filter(_has_enough_votes, pairs.values()):
            for side, member in enumerate(pair):
                self.totals[side][member.rows] += self._columns(member, pair[0])
                self.n_cast[side][member.rows] += 1
        self.leanings = [*self._leanings()]
        n_old, n_new = (self._one_hot(own).sum(axis=0) + 0.5 for own in self.leanings)
        growth = n_new / n_old * n_old.sum() / n_new.sum()
        self.weight = np.append(growth, 1)[self.leanings[0]]

    def _leanings(self) -> Iterator[Indices]:
        """Give the class that the members favour on each row, old and then new."""
        old = self.batches[0]
        rng = np.random.default_rng(0)
        means = [t / n.clip(1) for t, n in zip(self.totals, self.n_cast, strict=True)]
        bars: Any = 0
        if not old.outputs.holds_votes:  # each class gets about its usual share of rows
            bars = [*map(np.quantile, means[0].T, 1 - old.view.panel.frequencies)]
        for mean, n_cast in zip(means, self.n_cast, strict=True):
            winner = np.argmax(mean - bars + 1e-9 * rng.random(mean.shape), axis=1)
            yield np.where(n_cast[:, 0], winner, old.n_classes)

    def of_ensemble(self) -> Iterator[Change]:
        """Find what has changed in the answers."""
        level = _FALSE_ALARMS / 2 / 3
        # A few rows more or less go without a vote whenever raters come and go.
        old, new = (~batch.outputs.has_vote() for batch in self.batches)
        yield from self._gaps("rows with no vote", old, new, None)
        old, new = (~b.is_answered[b.outputs.has_vote(), None] for b in self.batches)
        yield _largest(["share of abstentions"], old, new, None, level)
        mixes = {"share of answers": [batch.answers.codes for batch in self.batches]}
        # The answers can hide a new mix, for example if a rare class is never answered.
        if self.width == len(self.labels):
            mixes["share of rows leaning to"] = self.leanings
        for what, codes in mixes.items():
            old, new = map(self._one_hot, codes)
            whats = [f"{what} '{label}'" for label in self.labels]
            change = _largest(whats, old, new, None, level)
            if change[0]:
                yield change
                return

    def of_member(self, name: str) -> Iterator[Change]:
        """Find what has changed in one member."""
        old, new = pair = self.pairs[name]
        is_regular = len(old.rows) >= _REGULAR * len(self.weight)
        is_replaced = self.has_newcomers and not len(new.rows)
        if not self.is_crowd or (is_regular and not is_replaced):
            before, after = (
                np.bincount(member.rows, minlength=batch.n_rows) == 0
                for member, batch in zip(pair, self.batches, strict=True)
            )
            yield from self._gaps("missing outputs", before, after, self.weight)
        if not _has_enough_votes(pair):
            return
        weight = self.weight[old.rows]
        shared = [self._with_others(pair, side) for side in (0, 1)]
        n_shared = min(len(rows) for rows, _, _ in shared)
        if old.outputs.ndim == 1:
            yield self._votes(old, new, weight, shared if n_shared else [])
        else:
            first = int(len(self.labels) == 2)  # two classes' scores mirror each other
            whats = [f"output for '{label}'" for label in self.labels[first:]]
            before, after = old.outputs[:, first:], new.outputs[:, first:]
            yield self._spread(whats, before, after, weight)
        had = ~np.isnan(old.confidence)
        has = ~np.isnan(new.confidence)
        yield from self._gaps("missing confidences", ~had, ~has, weight)
        if min(had.sum(), has.sum()) >= _FEWEST_VOTES:
            before = old.confidence[had, None]
            after = new.confidence[has, None]
            yield self._spread(["confidence"], before, after, weight[had])
        if n_shared >= _FEWEST_VOTES:
            yield self._agreement(*shared)

    def _votes(self, old: Member, new: Member, weight: Floats, shared: Any) -> Change:
        """Compare the mix of a member's votes. ``shared`` is from `_with_others`."""
        votes = self._one_hot(old.votes)
        later = self._one_hot(new.votes)
        # The best member shows more of a new mix than the weights allow for, so a
        # move that the others make too is not its own.
        is_own: Any = True
        if shared and self.width == len(self.labels):
            before, after = (others.mean(axis=0) for _, _, others in shared)
            direction = np.sign(later.mean(axis=0) - votes.mean(axis=0))
            is_own = _cohens_h(before, after) * direction < _LEAST_SIZE
        whats = [f"share of votes for '{label}'" for label in self.labels]
        return _largest(whats, votes, later, weight, self.level, is_own)

    def _gaps(
        self, what: str, old: Array, new: Array, weight: Floats | None
    ) -> Iterator[Change]:
        if abs(old.mean() - new.mean()) >= _LEAST_MISSING:
            whats = [f"share of {what}"]
            yield _largest(whats, old[:, None], new[:, None], weight, self.level)

    def _spread(
        self, whats: list[str], old: Floats, new: Floats, weight: Floats
    ) -> Change:
        """Compare the shares of each column that lie beyond its old quantiles."""
        cuts = np.quantile(old, _QUANTILES, axis=0)
        slack = 0.01 * old.std(axis=0) + 1e-6 * np.abs(cuts)  # rounding is no change
        cuts = np.concatenate([cuts - slack, cuts + slack])
        level = self.level / len(cuts)
        sizes = np.max([_sizes(old > c, new > c, weight, level) for c in cuts], axis=0)
        column = sizes.argmax()
        pair = old[:, column], new[:, column]
        moments = {
            "spread of": [np.std(values - values[0]) for values in pair],
            "mean": [values.mean() for values in pair],
        }
        moved = max(moments, key=lambda moment: np.ptp(moments[moment]))
        before, after = moments[moved]
        return sizes[column], f"{moved} {whats[column]}", before, after

    def _agreement(self, old: Any, new: Any) -> Change:
        """Compare a member's correlation with the others, from `_with_others`."""
        after, new_variance, n_new = _correlation(new, np.ones(len(new[0])))
        is_changed: Any = True
        for weight in self.weight[old[0]], np.ones(len(old[0])):
            before, variance, n_old = _correlation(old, weight)
            # Welch's variance or the pooled one: a small batch can lack a rare class.
            noise = max(
                variance / n_old + new_variance / n_new,
                variance / n_new + new_variance / n_old,
            )
            low, high = sorted([before, after])
            is_changed &= high - low >= _LEAST_SIZE and high >= _LEAST_FACTOR * low
            is_changed &= (high - low) ** 2 > noise * chdtri(1, self.level)
        size = (high - low) / max(high, -low) if is_changed else 0
        return size, "agreement with the others", before, after

    def _with_others(self, pair: Any, side: int) -> tuple[Indices, Floats, Floats]:
        """Give the rows that a member shares, its outputs and the others' mean."""
        member, n_cast = pair[side], self.n_cast[side]
        is_shared = n_cast[member.rows, 0] > 1
        rows, own = member.rows[is_shared], self._columns(member, pair[0])[is_shared]
        return rows, own, (self.totals[side][rows] - own) / (n_cast[rows] - 1)

    def _columns(self, member: Member, past: Member) -> Floats:
        """Give votes as one-hot columns, and scores in units of their past spread."""
        if member.outputs.ndim == 1:
            return np.eye(self.width)[member.votes % self.width]
        spread = past.outputs.std(axis=0)
        spread[spread <= 1e-12] = 1
        return (member.outputs - past.outputs.mean(axis=0)) / spread

    def _one_hot(self, codes: Array) -> Any:
        """Give a (codes, classes) matrix of marks, leaving out "no class"."""
        codes = codes[codes < len(self.labels)]
        if len(self.labels) <= _MOST_COLUMNS:  # much faster for each of many raters
            return np.eye(len(self.labels))[codes]
        cells = np.ones(len(codes)), codes, np.arange(len(codes) + 1)
        return sparse.csr_array(cells, shape=(len(codes), len(self.labels)))


def _has_enough_votes(pair: tuple[Member, Member]) -> bool:
    return min(len(member.rows) for member in pair) >= _FEWEST_VOTES


def _correlation(shared: Any, weight: Floats) -> tuple[float, float, float]:
    """Give the correlation, the variance of one row's part in it, and the rows."""
    share = weight / weight.sum()
    own, others = (columns - share @ columns for columns in shared[1:])
    squares = [share @ np.square(columns).sum(axis=1) for columns in (own, others)]
    scale = np.sqrt(np.prod(squares)) if min(squares) > 1e-12 else np.inf
    parts = (own * others).sum(axis=1) / scale
    return share @ parts, share @ (parts - share @ parts) ** 2, 1 / (share @ share)


def _shares(marks: Any, weight: Floats | None = None) -> tuple[Floats, Any]:
    """Give each column's share of marked rows, and the effective number of rows."""
    weight = np.ones(marks.shape[0]) if weight is None else weight
    total = weight.sum() or 1
    return (weight @ marks / total).clip(0, 1), total**2 / (weight @ weight or np.inf)


def _cohens_h(before: Floats, after: Floats) -> Floats:
    return 2 * (np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))


def _sizes(old: Any, new: Any, weight: Floats | None, level: float) -> Floats:
    """Give Cohen's h for each column, or 0 if its change is slight or may be chance."""
    after, n_new = _shares(new)
    moves = []
    for before, n_old in _shares(old), _shares(old, weight):
        pooled = (n_old * before + n_new * after) / (n_old + n_new or 1)
        pooled = pooled.clip(1e-12, 1 - 1e-12)
        surprise = sum(
            n * (rel_entr(p, pooled) + rel_entr(1 - p, 1 - pooled))
            for p, n in [(before, n_old), (after, n_new)]
        )
        low, high = np.sort([before, after], axis=0)
        is_large = high * (1 - low) >= _LEAST_FACTOR * low * (1 - high)
        # Chernoff's bound, since chi-square's tail is too thin for small counts.
        is_real = surprise > np.log(len(after) / level)
        move = _cohens_h(before, after)
        moves.append(move * (is_large & is_real & (np.abs(move) >= _LEAST_SIZE)))
    plain, reweighted = moves
    return np.abs(plain) * (reweighted * plain >= _UNEXPLAINED * plain**2)


def _largest(
    whats: list[str],
    old: Any,
    new: Any,
    weight: Floats | None,
    level: float,
    is_counted: Any = True,
) -> Change:
    """Give the change in the column of marks that has moved the most."""
    sizes = _sizes(old, new, weight, level) * is_counted
    i = np.argsort(sizes.round(9), kind="stable")[-1]  # of two classes, the second
    return sizes[i], whats[i], _shares(old)[0][i], _shares(new)[0][i]
