"""The terms of `Auto`: what each output adds to each class's log score.

The log scores are linear in the coefficients, which go by these names:

- "vote", "rank", "probability", "log" and "score" have a factor for each member.
- "above", "below" and "distance" do too, and spread a vote over ordered classes.
- "vote table" and "rank table" are each member's confusions, and "panel table" those
  of the mean vote.
- "pool" is one factor, on the logarithm of the mean probability.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask

Named: TypeAlias = dict[str, Array]

ADDEND = 0.04  # over all classes; it keeps a confident mistake from costing too much
POOL_ADDEND = 0.001  # it is far rarer that all members make that mistake
LOG_SCALE, SCORE_SCALE, FURTHEST_SCORE = 0.25, 0.5, 3.0
TIED_PROBABILITY = 1e-6  # wider than single precision's rounding
_N_QUANTILES = 31  # one less than a power of two, for the search in `_ranks`
_TRIMS = 1, 4, 9, 13  # of those quantiles, at each end
_SCALE_ROWS = 10_000
_CLEAR_GAIN = 0.05  # in correlation with the truth


class Part(NamedTuple):
    """A linear map from coefficients to (classes, rows) log scores, and its adjoint."""

    total: Callable[[Floats], Floats]
    slopes: Callable[[Floats], Floats]


def measure(
    table: OutputTable, truth: Indices, weight: Floats, levels: Array, fills_gaps: bool
) -> Named:
    """Take each member's scales from the validation rows, and mark its kinds of term.

    A member that never voted has no scale, so only its top class will be read.
    """
    rows, members, _ = table.as_votes().triples()
    n_votes = np.bincount(members, weight[rows], len(levels))
    scales = {
        "n_votes": n_votes,
        "share": n_votes / weight.sum() * fills_gaps,
        "tie": TIED_PROBABILITY * (levels == "probability"),
        "probability": (levels == "probability") & (n_votes > 0),
        "score": (levels == "score") & (n_votes > 0),
        "rank": np.zeros(len(levels), bool),
    }
    if (stated := table.cast_confidence()) is not None and np.isfinite(stated).any():
        quantiles = _quantiles(members, stated, weight[rows], len(levels))
        scales |= {"quantiles": quantiles, "rank": quantiles[:, 0] < quantiles[:, -1]}
    if scales["score"].any():
        scales |= _scales_of_scores(table, truth, weight)
    if (midpoints := table.panel.midpoints) is not None and "centre" in scales:
        # Such a scale has no zero to trust, so its top class is found after centring.
        scales["offset"] = scales["centre"] * ~np.isnan(midpoints)[:, None]
        stated = table.by_member[members, rows, 1]
        scales["score quantiles"] = _quantiles(
            members, stated, weight[rows], len(levels)
        )
    return scales


def parts_of(table: OutputTable, scales: Named, is_ordered: bool) -> dict[str, Part]:
    """Lay out the terms of some rows, at a cost that follows their outputs."""
    ranked = table
    if "offset" in scales:
        ranked = OutputTable(table.by_member - scales["offset"][:, None], table.panel)
    rows, members, codes = ranked.as_votes().triples()
    is_alone = np.ones(len(rows))
    if not table.holds_votes:
        top = ranked.by_member.max(axis=2) - scales["tie"][:, None]
        is_alone *= np.sum(ranked.by_member >= top[:, :, None], 2)[members, rows] == 1
    votes = _Votes(table, rows, members, codes, is_alone, scales["share"])
    parts = {
        "vote": votes.factors(),
        "vote table": votes.tables(),
        "panel table": Part(lambda w: w.T @ votes.mean, lambda r: votes.mean @ r.T),
    }
    if is_ordered:
        shapes = order_shapes(table.n_classes).items()
        parts |= {name: _spread(parts["vote"], shape) for name, shape in shapes}
    if scales["rank"].any():
        own, stated = scales["rank"][members], table.cast_confidence()
        values = is_alone[own]  # a vote with no confidence counts as a middling one
        if stated is not None:
            values *= 2 * _ranks(scales["quantiles"], members[own], stated[own])
        share = scales["share"] * scales["rank"]
        ranks = _Votes(table, rows[own], members[own], codes[own], values, share)
        parts |= {"rank": ranks.factors(), "rank table": ranks.tables()}
    return parts if table.holds_votes else parts | _parts_of_scores(table, scales)


def order_shapes(n_classes: int) -> Named:
    """Give the (votes, classes) tables by which a grade speaks for its neighbours."""
    step = np.arange(n_classes) - np.arange(n_classes)[:, None]
    return {
        "above": 1.0 * (step == 1),
        "below": 1.0 * (step == -1),
        "distance": -2 * np.abs(step) / (n_classes - 1),
    }


class _Terms:
    """One kind of term. A missing member's is the mean of the others' times its share.

    ``values`` is (classes x rows, members), and ``is_cast`` is (rows, members).
    """

    def __init__(self, values: Any, is_cast: Any, share: Floats, n_classes: int):
        self.values, self.is_cast, self.share = values, is_cast, share
        self.shape, everyone = (n_classes, is_cast.shape[0]), np.ones(len(share))
        self.n_cast = np.atleast_1d(is_cast @ everyone)
        self.mean = (values @ everyone).reshape(self.shape) / np.maximum(self.n_cast, 1)

    def factors(self) -> Part:
        """Give each member one factor on its terms."""
        by_member, cast_by_member, share = self.values.T, self.is_cast.T, self.share
        has_gaps = np.min(self.is_cast @ np.sign(share)) < np.count_nonzero(share)

        def total(factors: Floats) -> Floats:
            added = (self.values @ factors).reshape(self.shape)
            if has_gaps:
                missing = share @ factors - self.is_cast @ (share * factors)
                added += missing * self.mean
            return added

        def slopes(residual: Floats) -> Floats:
            found = np.atleast_1d(by_member @ residual.ravel())
            if has_gaps:
                by_row = np.einsum("kr,kr->r", residual, self.mean)
                found += share * (by_row.sum() - cast_by_member @ by_row)
            return found

        return Part(total, slopes)


class _Votes(_Terms):
    """Terms that are zero but for the class voted."""

    def __init__(
        self,
        table: OutputTable,
        rows: Indices,
        members: Array,
        codes: Array,
        values: Floats,
        share: Floats,
    ) -> None:
        n_rows, n_classes, n_members = len(table), table.n_classes, len(share)
        starts, codes = np.searchsorted(rows, np.arange(n_rows + 1)), codes.astype(int)
        cells = values, (codes * n_rows + rows, members)
        super().__init__(
            sparse.coo_array(cells, (n_classes * n_rows, n_members)),
            sparse.csr_array(
                (np.ones(len(rows)), members, starts), (n_rows, n_members)
            ),
            share,
            n_classes,
        )
        columns = members.astype(int) * n_classes + codes
        shape = n_rows, n_members * n_classes
        self.ballots = sparse.csr_array((values, columns, starts), shape)

    def tables(self) -> Part:
        """Give each member a (votes, classes) table, to which a gap adds nothing."""
        by_vote, n_classes = self.ballots.T, self.shape[0]
        return Part(
            lambda tables: (self.ballots @ tables.reshape(-1, n_classes)).T,
            lambda residual: (by_vote @ residual.T).reshape(-1, n_classes, n_classes),
        )


def _spread(votes: Part, shape: Floats) -> Part:
    return Part(lambda a: shape.T @ votes.total(a), lambda r: votes.slopes(shape @ r))


def _parts_of_scores(table: OutputTable, scales: Named) -> dict[str, Part]:
    scores, n_classes = table.by_member.transpose(0, 2, 1).copy(), table.n_classes

    def terms(values: Floats, owners: Mask) -> _Terms:
        is_cast = table.is_cast() & owners[:, None]
        values = np.where(is_cast[:, None], values, 0).reshape(len(values), -1)
        return _Terms(values.T, 1.0 * is_cast.T, scales["share"] * owners, n_classes)

    parts = {}
    if (owners := scales["probability"]).any():
        plain = terms(scores, owners)
        logs = LOG_SCALE * np.log(scores.clip(0) + ADDEND / n_classes)
        pooled = np.log(plain.mean + POOL_ADDEND / n_classes)
        parts["probability"] = plain.factors()
        parts["log"] = terms(logs, owners).factors()
        parts["pool"] = Part(lambda a: a * pooled, lambda r: np.sum(r * pooled)[None])
    if (owners := scales["score"]).any():
        z = _standardised(scores, scales)
        parts["score"] = terms(SCORE_SCALE * z, owners).factors()
    return parts


def _standardised(scores: Floats, scales: Named) -> Floats:
    """Put (members, classes, rows) scores on one scale."""
    centred = scores - scores.mean(1, keepdims=True) - scales["centre"][:, :, None]
    z: Floats = centred / scales["spread"][:, None, None]
    return z.clip(-FURTHEST_SCORE, FURTHEST_SCORE)


def _scales_of_scores(table: OutputTable, truth: Indices, weight: Floats) -> Named:
    """Measure each member's scores, without its tails if that clearly fits y better.

    A few huge scores would flatten all the rest, but a rare class lives in a tail.
    """
    if len(table) > _SCALE_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(len(table))[:_SCALE_ROWS])
        table, truth, weight = table.block(rows), truth[rows], weight[rows]
    counts = table.is_cast() * weight
    counts /= np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    scores = np.nan_to_num(table.by_member)
    is_true = truth == np.arange(table.n_classes)[:, None]

    def centred(values: Array) -> Floats:
        offsets: Floats = values - np.sum(values * counts[:, None], 2, keepdims=True)
        offsets *= np.sqrt(counts[:, None])
        return offsets / np.linalg.norm(offsets, axis=(1, 2), keepdims=True).clip(1e-9)

    def correlation(scales: Named) -> Array:
        z = _standardised(scores.transpose(0, 2, 1), scales)
        return np.asarray(np.sum(centred(z) * centred(is_true), axis=(1, 2)))

    best = _centres_and_spreads(scores, counts)
    to_beat = correlation(best) + _CLEAR_GAIN + weight.sum() ** -0.5
    shape = len(scores), table.n_classes, len(table)
    columns = np.repeat(np.arange(shape[0] * shape[1]), len(table))
    stated = scores.transpose(0, 2, 1).ravel()
    shares = np.broadcast_to(counts[:, None], shape).ravel()
    bounds = _quantiles(columns, stated, shares, shape[0] * shape[1])
    bounds = bounds.T.reshape(-1, shape[0], 1, shape[1])
    for trim in _TRIMS:
        own = _centres_and_spreads(scores.clip(bounds[trim], bounds[~trim]), counts)
        is_better = (found := correlation(own)) > to_beat
        to_beat[is_better] = found[is_better]
        for name, values in own.items():
            best[name][is_better] = values[is_better]
    return best


def _centres_and_spreads(scores: Floats, counts: Floats) -> Named:
    size = np.abs(scores).max(axis=(1, 2)).clip(1e-300)  # so that no square overflows
    scores = scores / size[:, None, None]
    scores -= scores.mean(axis=2, keepdims=True)
    centre = np.einsum("mr,mrk->mk", counts, scores)
    variance = np.einsum("mr,mrk->m", counts, (scores - centre[:, None]) ** 2)
    spread = np.sqrt(variance / scores.shape[2])
    spread[spread < 1e-13] = np.inf  # a constant score differs only by rounding
    return {"centre": centre * size[:, None], "spread": spread * size}


def _quantiles(
    members: Array, stated: Floats, weight: Floats, n_members: int
) -> Floats:
    """Give each member's confidences from its least to its greatest, in even steps."""
    (known,) = np.nonzero(~np.isnan(stated))
    order = known[np.lexsort((stated[known], members[known]))]
    bounds = np.searchsorted(members[order], np.arange(n_members + 1))[:, None]
    first, end = bounds[:-1], bounds[1:]
    before = np.concatenate([[0], np.cumsum(weight[order])])
    steps = np.linspace(0, 1 - 1e-9, _N_QUANTILES)  # rounding then moves no step
    wanted = before[first] + steps * (before[end] - before[first])
    places = np.searchsorted(before, wanted, "right") - 1
    return stated[order][np.minimum(places, end - 1)]


def _ranks(quantiles: Floats, members: Array, stated: Floats) -> Floats:
    """Rank each confidence from 0 to 1 among its member's, with ties in the middle."""
    before, n_passed = members.astype(int) * _N_QUANTILES - 1, 0
    for is_passed in np.less, np.less_equal:
        place = before.copy()
        for step in 16, 8, 4, 2, 1:
            place += step * is_passed(quantiles.take(place + step), stated)
        n_passed += place - before
    return np.where(np.isnan(stated), 0.5, n_passed / (2 * _N_QUANTILES))
