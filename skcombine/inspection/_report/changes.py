"""What has changed since an earlier batch of rows, found without true labels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, rel_entr

from skcombine._types import Array, Floats, Indices
from skcombine.inspection._predictions import Predictions
from skcombine.inspection._rendering import Block, Table, count, short_name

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


class _Change(NamedTuple):
    size: float
    what: str
    before: float
    after: float


class _Member(NamedTuple):
    rows: Indices
    outputs: Array  # a code, or a score for each class, on each of those rows
    confidence: Floats


class Batch:
    """The members' outputs and the answers on some rows, which may come in parts."""

    def __init__(self, *parts: Predictions) -> None:
        first = parts[0]
        self.labels = [short_name(label, 24) for label in first.classes.tolist()]
        self.frequencies = first.view.panel.frequencies
        self.is_sparse, self.n_rows = first.outputs.is_sparse, 0
        self.holds_votes = first.outputs.holds_votes
        self.answers = np.concatenate([part.answers for part in parts])
        pieces: dict[str, list[_Member]] = {}
        for part in parts:
            for name, member in zip(part.names, _members_in(part), strict=True):
                moved = member._replace(rows=member.rows + self.n_rows)
                pieces.setdefault(name, []).append(moved)
            self.n_rows += part.n_rows
        self.members = {
            name: _Member(*map(np.concatenate, zip(*own, strict=True)))
            for name, own in pieces.items()
        }
        self.voters = {name for name, own in self.members.items() if len(own.rows)}


def _members_in(part: Predictions) -> Iterator[_Member]:
    stated = part.votes.cast_confidence()
    if stated is None:
        stated = np.full(part.n_votes.sum(), np.nan)
    else:
        stated = stated[np.argsort(part.votes.triples()[1], kind="stable")]
    for i, confidence in enumerate(np.split(stated, np.cumsum(part.n_votes)[:-1])):
        rows, outputs = part.member_votes[i]
        if not part.outputs.holds_votes:
            outputs = part.outputs.by_member[i, rows]
        yield _Member(rows, outputs, confidence)


def changes_between(old: Batch, new: Batch) -> list[dict[str, Any]]:
    """List the members' changes, the gravest first, and then the ensemble's."""
    names = [name for name in old.members if name in new.members]
    n_tests = 2 * 5 * len(names)  # five measures each, on half of the false alarms
    changes: list[tuple[str | None, _Change]] = []
    # A broken member makes the others look changed too, so they are judged without it.
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        comparison = _Comparison(old, new, names, n_tests)
        found = {name: sorted(comparison.of(name), reverse=True) for name in names}
        gravity = {n: sum(c.size for c in own) for n, own in found.items() if own}
        least = 0.999 * max(gravity.values(), default=0) if rounds_left else 0
        for name in sorted(gravity, key=lambda name: -gravity[name]):
            if gravity[name] >= least:
                changes += [(name, change) for change in found[name]]
                names.remove(name)
        if not gravity:
            break
    of_ensemble = sorted(_ensemble_changes(old, new, comparison), reverse=True)
    return [
        {"member": name, "what": what, "before": float(before), "after": float(after)}
        for name, (_, what, before, after) in changes + [(None, c) for c in of_ensemble]
    ]


def _ensemble_changes(old: Batch, new: Batch, rest: "_Comparison") -> Iterator[_Change]:
    n_classes, n_tests = len(old.labels), 2 * 3
    abstained = [_shares(b.answers[:, None] == n_classes) for b in (old, new)]
    yield from _largest(["share of abstentions"], abstained, n_tests)
    # The answers can hide a new mix, for example if a rare class is never answered.
    for what, codes in [
        ("share of answers", (old.answers, new.answers)),
        ("share of rows leaning to", rest.leanings),
    ]:
        mixes = [_class_shares(own[own < n_classes], n_classes) for own in codes]
        if found := _largest([f"{what} '{c}'" for c in old.labels], mixes, n_tests):
            yield from found
        if found or (old.holds_votes and n_classes > _MOST_COLUMNS):
            return  # where classes share a column, a leaning names no one class


class _Comparison:
    """Compares each of some members with its past, and with the rest of them.

    A change has to show against the old rows as they are, and also when they are
    weighted to the new class mix. So a new mix is not blamed on the members.
    """

    def __init__(self, old: Batch, new: Batch, names: list[str], n_tests: int) -> None:
        self.old, self.new, self.n_tests = old, new, n_tests
        self.has_newcomers = bool(new.voters - old.voters)
        self.scales = {
            name: _scale(old.members[name].outputs)
            for name in names
            if min(len(b.members[name].rows) for b in (old, new)) >= _FEWEST_VOTES
        }
        self.totals = {batch: self._total(batch) for batch in (old, new)}
        self.leanings = before, after = self._leanings()
        n_classes = len(old.labels)
        n_old, n_new = (
            np.bincount(codes, minlength=n_classes)[:n_classes] + 0.5
            for codes in (before, after)
        )
        self.weight = np.append(n_new / n_old * n_old.sum() / n_new.sum(), 1)[before]

    def of(self, name: str) -> Iterator[_Change]:
        """Find what has changed in one member."""
        yield from self._missing(name)
        if name not in self.scales:
            return
        old, new = self.old.members[name], self.new.members[name]
        weight, labels = self.weight[old.rows], self.old.labels
        if old.outputs.ndim == 1:
            yield from self._votes(name, weight)
        else:
            first = int(len(labels) == 2)  # two classes' scores mirror each other
            whats = [f"output for '{label}'" for label in labels[first:]]
            scores = old.outputs[:, first:], new.outputs[:, first:]
            yield from self._spread(whats, *scores, weight)
        had, has = (~np.isnan(member.confidence[:, None]) for member in (old, new))
        yield from self._gaps("share of missing confidences", ~had, ~has, weight)
        if min(had.sum(), has.sum()) >= _FEWEST_VOTES:
            stated = old.confidence[had[:, 0], None], new.confidence[has[:, 0], None]
            yield from self._spread(["confidence"], *stated, weight[had[:, 0]])
        yield from self._agreement(name)

    def _missing(self, name: str) -> list[_Change]:
        old, new = self.old, self.new
        is_regular = len(old.members[name].rows) >= _REGULAR * old.n_rows
        is_replaced = self.has_newcomers and not len(new.members[name].rows)
        if (old.is_sparse or new.is_sparse) and (is_replaced or not is_regular):
            return []
        before, after = (
            np.bincount(b.members[name].rows, minlength=b.n_rows)[:, None] == 0
            for b in (old, new)
        )
        return self._gaps("share of missing outputs", before, after, self.weight)

    def _votes(self, name: str, weight: Floats) -> list[_Change]:
        labels, batches = self.old.labels, (self.old, self.new)
        old, new = (batch.members[name].outputs for batch in batches)
        views = (old, None), (new, None), (old, weight)
        mixes = [_class_shares(codes, len(labels), w) for codes, w in views]
        # The best member shows more of a new mix than the weights allow for, so a
        # move that the others make too is not its own.
        others = [self._with_others(batch, name)[2] for batch in batches]
        if all(map(len, others)) and len(labels) <= _MOST_COLUMNS:
            before, after = (np.arcsin(np.sqrt(v.mean(axis=0))) * 2 for v in others)
            along = (after - before) * np.sign(mixes[1][0] - mixes[0][0])
            expected = np.where(along >= _LEAST_SIZE, mixes[1][0], mixes[2][0])
            mixes[2] = expected, mixes[2][1]
        whats = [f"share of votes for '{label}'" for label in labels]
        return _largest(whats, mixes, self.n_tests)

    def _gaps(self, what: str, old: Array, new: Array, weight: Floats) -> list[_Change]:
        if abs(old.mean() - new.mean()) < _LEAST_MISSING:
            return []
        shares = [_shares(old), _shares(new), _shares(old, weight)]
        return _largest([what], shares, self.n_tests)

    def _spread(
        self, whats: list[str], old: Floats, new: Floats, weight: Floats
    ) -> Iterator[_Change]:
        """Compare the shares of each column that lie beyond its old quantiles."""
        cuts = np.quantile(old, _QUANTILES, axis=0)
        slack = 0.01 * old.std(axis=0) + 1e-6 * np.abs(cuts)  # rounding is no change
        cuts = np.concatenate([cuts - slack, cuts + slack])
        before, after = ((v[:, None] > cuts).reshape(len(v), -1) for v in (old, new))
        shares = [_shares(before), _shares(after), _shares(before, weight)]
        sizes = _sizes(shares, self.n_tests).reshape(cuts.shape).max(axis=0)
        if sizes[column := sizes.argmax()]:
            pair = old[:, column], new[:, column]
            moments = {
                "spread of": [float(np.std(values - values[0])) for values in pair],
                "mean": [float(values.mean()) for values in pair],
            }
            moved = max(moments, key=lambda moment: np.ptp(moments[moment]))
            yield _Change(sizes[column], f"{moved} {whats[column]}", *moments[moved])

    def _agreement(self, name: str) -> Iterator[_Change]:
        old = self._with_others(self.old, name)
        new = self._with_others(self.new, name)
        if min(len(old[0]), len(new[0])) < _FEWEST_VOTES:
            return
        after, its_variance, n_new = _correlation(*new[1:], np.ones(len(new[0])))
        found, critical = [], chdtri(1, _FALSE_ALARMS / self.n_tests)
        for weight in np.ones(len(old[0])), self.weight[old[0]]:
            before, variance, n_old = _correlation(*old[1:], weight)
            # Welch's variance or the pooled one: a small batch can lack a rare class.
            noise = max(
                variance / n_old + its_variance / n_new,
                variance / n_new + its_variance / n_old,
            )
            low, high = sorted([before, after])
            is_large = high - low >= _LEAST_SIZE and high >= _LEAST_FACTOR * low
            if not (is_large and (high - low) ** 2 > noise * critical):
                return
            size = (high - low) / max(high, -low)
            found.append(_Change(size, "agreement with the others", before, after))
        yield found[0]

    def _with_others(self, batch: Batch, name: str) -> tuple[Indices, Floats, Floats]:
        """Give the rows that a member shares, its outputs and the others' mean."""
        (total, n_cast), rows = self.totals[batch], batch.members[name].rows
        is_shared = n_cast[rows] > 1
        rows, own = rows[is_shared], self._columns(batch, name)[is_shared]
        return rows, own, (total[rows] - own) / (n_cast[rows, None] - 1)

    def _columns(self, batch: Batch, name: str) -> Floats:
        """Give votes as one-hot columns, and scores in units of their old spread."""
        outputs, (mean, spread) = batch.members[name].outputs, self.scales[name]
        if outputs.ndim == 2:
            return (outputs - mean) / spread
        width = min(len(batch.labels), _MOST_COLUMNS)
        return np.eye(width)[outputs % width]

    def _total(self, batch: Batch) -> tuple[Floats, Floats]:
        width = len(batch.labels)
        if batch.holds_votes:
            width = min(width, _MOST_COLUMNS)
        total, n_cast = np.zeros((batch.n_rows, width)), np.zeros(batch.n_rows)
        for name in self.scales:
            total[batch.members[name].rows] += self._columns(batch, name)
            n_cast[batch.members[name].rows] += 1
        return total, n_cast

    def _leanings(self) -> tuple[Indices, ...]:
        """Give the class that the members favour on each row, old and new."""
        rng, leanings = np.random.default_rng(0), []
        means = [t / np.maximum(n, 1)[:, None] for t, n in self.totals.values()]
        bars: Any = 0
        if not self.old.holds_votes:  # each class gets about its usual share of rows
            columns = zip(means[0].T, self.old.frequencies, strict=True)
            bars = np.array([np.quantile(mean, 1 - share) for mean, share in columns])
        for mean, (_, n_cast) in zip(means, self.totals.values(), strict=True):
            winner = np.argmax(mean - bars + 1e-9 * rng.random(mean.shape), axis=1)
            leanings.append(np.where(n_cast, winner, len(self.old.labels)))
        return tuple(leanings)


def _scale(outputs: Array) -> tuple[Any, Any]:
    spread = outputs.std(axis=0)
    return outputs.mean(axis=0), np.where(spread > 1e-12, spread, 1)


def _correlation(own: Floats, others: Floats, weight: Floats) -> tuple[float, ...]:
    """Give the correlation, the variance of one row's part in it, and the rows."""
    share = weight / weight.sum()
    own, others = own - share @ own, others - share @ others
    squares = [share @ np.square(columns).sum(axis=1) for columns in (own, others)]
    scale = np.sqrt(np.prod(squares)) if min(squares) > 1e-12 else np.inf
    parts = (own * others).sum(axis=1) / scale
    return share @ parts, share @ (parts - share @ parts) ** 2, _n_effective(weight)


def _n_effective(weight: Floats) -> float:
    return weight.sum() ** 2 / (weight @ weight) if len(weight) else 0


def _shares(marks: Array, weight: Floats | None = None) -> tuple[Floats, float]:
    weight = np.ones(len(marks)) if weight is None else weight
    return np.einsum("r,rc", weight, marks) / weight.sum(), _n_effective(weight)


def _class_shares(
    codes: Array, n_classes: int, weight: Floats | None = None
) -> tuple[Floats, float]:
    weight = np.ones(len(codes)) if weight is None else weight
    counts = np.bincount(codes, weight, n_classes)
    return counts / (counts.sum() or 1), _n_effective(weight)


def _sizes(shares: list[tuple[Floats, float]], n_tests: int) -> Floats:
    """Give Cohen's h for each share, or 0 if its change is slight or may be chance.

    ``shares`` holds the old ones, the new ones, and perhaps the old ones reweighted.
    """
    old, (after, n_new), *reweighted = ((p.clip(0, 1), n) for p, n in shares)
    moves = []
    for before, n_old in old, *reweighted:
        pooled = (n_old * before + n_new * after) / (n_old + n_new or 1)
        pooled = pooled.clip(1e-12, 1 - 1e-12)
        g_statistic = 2 * sum(
            n * (rel_entr(p, pooled) + rel_entr(1 - p, 1 - pooled))
            for p, n in [(before, n_old), (after, n_new)]
        )
        low, high = np.minimum(before, after), np.maximum(before, after)
        is_large = high * (1 - low) >= _LEAST_FACTOR * low * (1 - high)
        # Chernoff's bound, since chi-square's tail is too thin for small counts.
        is_real = g_statistic > 2 * np.log(n_tests * len(after) / _FALSE_ALARMS)
        move = 2 * (np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
        moves.append(move * (is_large & is_real & (np.abs(move) >= _LEAST_SIZE)))
    return np.abs(moves[0]) * (moves[-1] * moves[0] >= _UNEXPLAINED * moves[0] ** 2)


def _largest(
    whats: list[str], shares: list[tuple[Floats, float]], n_tests: int
) -> list[_Change]:
    sizes = _sizes(shares, n_tests)
    i = len(sizes) - 1 - sizes.round(9)[::-1].argmax()  # of two classes, the second
    change = _Change(sizes[i], whats[i], shares[0][0][i], shares[1][0][i])
    return [change] if change.size else []


def blocks_of(changes: list[dict[str, Any]], n_rows: int, width: int) -> list[Block]:
    """Lay out the changes since a reference of so many rows."""
    since = f"since the reference of {count(n_rows, 'row')}"
    if not changes:
        return [f"No change {since} is both beyond chance and large enough to matter."]
    rows = []
    for change in changes:
        name, what = change["member"], change["what"]
        who = "ensemble" if name is None else short_name(name, width)
        form = ".1%" if what.startswith("share") else ".3g"
        values = (format(change[when], form) for when in ("before", "after"))
        rows.append([f"{who}: {what}", *values])
    verdict = "No single member stands out, so the rows themselves may have changed."
    if (first := changes[0]["member"]) is not None:
        verdict = f"Look first at the member {short_name(first, width)}."
    return [
        f"Found {count(len(changes), 'change')} {since}. {verdict}",
        Table(["what changed", "before", "after"], rows),
    ]
