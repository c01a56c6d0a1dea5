"""The terms of `Auto`: what each output adds to each class's log score.

The log scores are linear in the coefficients, which go by these names:

- "vote", "rank", "probability", "log" and "score" have a factor for each member.
- "above", "below" and "distance" do too, and spread a vote over ordered classes.
- "vote table" and "rank table" are each member's confusions, and "panel table" those
  of the mean vote.
- "pool" is one factor, on the logarithm of the mean probability.
- "probability table" is what each member's probability of one class says of another.
- "agreement" is one factor, on the log support of Dawid-Skene fitted without labels.
"""

from functools import cached_property, reduce
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse, special

from skcombine._checks import listing, warn
from skcombine._data.outputs import OutputTable
from skcombine._data.sampling import sample_of
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._base import classes_first
from skcombine.rules._dawid_skene import log_support
from skcombine.rules._fitter import Design, Named
from skcombine.rules._linear import TINY, SoftmaxForm, by_rows, vote_term
from skcombine.rules._soft_vote import softened_log

_POOL_ADDEND = 0.001  # it is rare that all members make a confident mistake
_LOG_SCALE, _SCORE_SCALE, _FURTHEST_SCORE = 0.25, 0.5, 3.0
TIED_PROBABILITY = 1e-6  # wider than single precision's rounding
_N_QUANTILES = 31  # one less than a power of two, for the search in `_ranks`
_TRIMS = np.array([1, 4, 9, 13]) / 30  # the shares of scores to clip, at each end
_SCALE_ROWS = 10_000
_CLEAR_GAIN = 0.05  # in correlation with the truth
_AS_IN_FIT = "Give them as in fit, or call refit_rule on outputs like these."
_MANY_VOTES = 20
_FAR = 2  # times the largest number of fit
_LONG_TAIL = 6  # the largest number over the mean one; a normal sample seldom has more
_BY_LUCK = 1e-4
_RAREST = 0.01  # the least share of a class, so that a stray label stops no check


def measure(
    table: OutputTable, truth: Any, weight: Floats, levels: Array, fills_gaps: Mask
) -> Named:
    """Take each member's scales from the validation rows, and mark its kinds of term.

    A member that never voted has no scale, so only its top class will be read. Only
    scores need the ``truth``.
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
        if (is_lone := _is_lone(table)).any():
            # Such a scale has no zero to trust, so it is centred to find its top class.
            scales["offset"] = scales["centre"] * is_lone[:, None]
    return scales


def designs_of(
    table: OutputTable, scales: Named, has_tables: bool, is_ordered: bool
) -> dict[str, Design]:
    """Lay out the terms of some rows, at a cost that follows their outputs."""
    ranked = table
    if "offset" in scales:
        ranked = OutputTable(table.by_member - scales["offset"][:, None], table.panel)
    rows, members, codes = ranked.as_votes().triples()
    values = np.ones(len(rows))
    if not table.holds_votes:
        values = _alone_on_top(_rows_last(ranked), scales)[members, rows, codes]
    square = table.n_classes, table.n_classes
    designs = {}

    def add_votes(name: str, values: Floats, owners: Mask) -> Floats:
        """Add a factor and a (votes, classes) table for each owner; give their mean."""
        cells = codes.astype(int) * len(table) + rows
        shape = table.n_classes * len(table), len(owners)
        terms = sparse.coo_array((values, (cells, members)), shape)
        is_cast = by_rows(rows, members, owners[members], (len(table), len(owners)))
        designs[name], mean = _factors(terms, is_cast, scales["share"] * owners)
        if has_tables:
            columns = members.astype(int) * table.n_classes + codes
            width = len(owners) * table.n_classes
            features = by_rows(rows, columns, values, (len(table), width))
            designs[f"{name} table"] = _tables_on(features, (-1, *square))
        return mean

    mean = add_votes("vote", values, np.ones(len(scales["share"]), bool))
    if has_tables:
        designs["panel table"] = _tables_on(mean.T, square)
    if "evidence" in scales:
        scores = log_support(table, scales["evidence"], scales["kinds"])
        designs["agreement"] = Design.times(scores)
    if is_ordered:
        for name, shape in order_shapes(table.n_classes).items():
            designs[name] = _spread(designs["vote"], shape)
    if scales["rank"].any():
        ranks: Any = 0.5  # a vote with no confidence counts as a middling one
        if (stated := table.cast_confidence()) is not None:
            ranks = _ranks(scales["quantiles"], members, stated)
        add_votes("rank", 2 * ranks * values * scales["rank"][members], scales["rank"])
    return designs if table.holds_votes else designs | _designs_of_scores(table, scales)


def _alone_on_top(scores: Any, scales: Named) -> Any:
    """Put a 1 on the top class of (members, rows, classes) scores, unless tied."""
    top = scores.max(axis=2, keepdims=True)
    is_top = (scores >= top - _each(scales["tie"])).astype(float)
    return is_top * (is_top.sum(axis=2, keepdims=True) < 2.0).astype(float)


def order_shapes(n_classes: int) -> Named:
    """Give the (votes, classes) tables by which a grade speaks for its neighbours."""
    step = np.arange(n_classes) - np.arange(n_classes)[:, None]
    return {
        "above": 1.0 * (step == 1),
        "below": 1.0 * (step == -1),
        "distance": -2 * np.abs(step) / (n_classes - 1),
    }


def _factors(values: Any, is_cast: Any, share: Floats) -> tuple[Design, Floats]:
    """Give each member a factor on its terms; also give their (classes, rows) mean.

    ``values`` is (classes x rows, members), and ``is_cast`` is (rows, members). A
    missing member's term is the mean of the others' times its share.
    """
    everyone = np.ones(len(share))
    sums = (values @ everyone).reshape(-1, is_cast.shape[0])
    mean = sums / np.maximum(is_cast @ everyone, 1)
    plain = Design.of(values.T, mean.shape)
    if np.min(is_cast @ np.sign(share)) == np.count_nonzero(share):  # no gaps
        return plain, mean
    cast_by_member = is_cast.T

    def total(factors: Floats) -> Floats:
        missing = share @ factors - is_cast @ (share * factors)
        return plain.total(factors) + missing * mean

    def gradient(residual: Floats) -> Floats:
        by_row = np.einsum("kr,kr->r", residual, mean)
        of_gaps = share * (by_row.sum() - cast_by_member @ by_row)
        return plain.gradient(residual) + of_gaps

    return Design(total, gradient), mean


def _tables_on(features: Any, shape: tuple[int, ...]) -> Design:
    """Multiply (rows, features) by tables of some shape, which ends in the classes."""
    by_feature = features.T
    return Design(
        lambda tables: (features @ tables.reshape(-1, shape[-1])).T,
        lambda residual: (by_feature @ residual.T).reshape(shape),
    )


def _spread(votes: Design, shape: Floats) -> Design:
    return Design(
        lambda a: shape.T @ votes.total(a), lambda r: votes.gradient(shape @ r)
    )


def _designs_of_scores(table: OutputTable, scales: Named) -> dict[str, Design]:
    scores = _rows_last(table)
    designs = {}
    for name, features in _features(scores, scales, table.n_classes).items():
        owners = scales["score" if name == "score" else "probability"]
        is_cast = table.is_cast() & owners[:, None]
        values = np.where(is_cast[:, None], features.mT, 0).reshape(len(owners), -1)
        designs[name], mean = _factors(
            values.T, 1.0 * is_cast.T, scales["share"] * owners
        )
        if name == "probability":
            designs["pool"] = Design.times(_pooled_log(mean, table.n_classes))
    return designs


def _rows_last(table: OutputTable) -> Floats:
    """Copy the scores so that the rows are contiguous, for fast sums over classes."""
    return table.by_member.mT.copy().mT


def _features(scores: Any, scales: Named, n_classes: int) -> dict[str, Any]:
    """Give, by name, the features of (members, rows, classes) scores."""
    features = {}
    if scales["probability"].any():
        features["probability"] = scores
        features["log"] = _LOG_SCALE * softened_log(np.maximum(scores, 0.0), n_classes)
    if scales["score"].any():
        features["score"] = _SCORE_SCALE * _standardised(scores, scales, n_classes)
    return features


def _pooled_log(mean: Any, n_classes: int) -> Any:
    return np.log(mean + _POOL_ADDEND / n_classes)


def probability_tables(table: OutputTable, owners: Mask) -> Design:
    """Give each member a (classes, classes) table on its centred probabilities."""
    n_classes = table.n_classes
    centred = np.nan_to_num(table.by_member - 1 / n_classes) * _each(owners)
    return _tables_on(np.concatenate(centred, axis=1), (-1, n_classes, n_classes))


def _standardised(scores: Any, scales: Named, n_classes: int) -> Any:
    """Put (members, rows, classes) scores on one scale."""
    centred = scores - scores.sum(axis=2, keepdims=True) / float(n_classes)
    z = (centred - scales["centre"][:, None]) / _each(scales["spread"])
    return np.minimum(np.maximum(z, -_FURTHEST_SCORE), _FURTHEST_SCORE)


def _scales_of_scores(table: OutputTable, truth: Indices, weight: Floats) -> Named:
    """Measure each member's scores, without its tails if that clearly fits y better.

    A few huge scores would flatten all the rest, but a rare class lives in a tail.
    """
    rows = sample_of(weight > 0, _SCALE_ROWS)
    table = table.block(rows)
    counts = table.is_cast() * weight[rows]
    counts /= np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    scores = np.nan_to_num(_rows_last(table))
    is_true = truth[rows] == np.arange(table.n_classes)[:, None]

    def centred(values: Array) -> Floats:
        offsets: Floats = values - np.sum(values * counts[:, None], 2, keepdims=True)
        offsets *= np.sqrt(counts[:, None])
        return offsets / np.linalg.norm(offsets, axis=(1, 2), keepdims=True).clip(1e-9)

    def correlation(scales: Named) -> Array:
        z = _standardised(scores, scales, table.n_classes).mT
        return np.asarray(np.sum(centred(z) * centred(is_true), axis=(1, 2)))

    best = _centres_and_spreads(scores, counts)
    to_beat = correlation(best) + _CLEAR_GAIN + weight[rows].sum() ** -0.5
    weights = np.broadcast_to(counts[:, :, None], scores.shape)
    steps = np.array([_TRIMS, 1 - _TRIMS]).T * (1 - 1e-9)  # rounding then moves none
    bounds = np.quantile(
        scores,
        steps,
        1,
        keepdims=True,
        method="inverted_cdf",
        weights=weights.clip(1e-300),
    )
    for lowest, highest in bounds:
        own = _centres_and_spreads(scores.clip(lowest, highest), counts)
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
    first = bounds[:-1]
    end = bounds[1:]
    before = np.concatenate([[0], np.cumsum(weight[order])])
    steps = np.linspace(0, 1 - 1e-9, _N_QUANTILES)  # rounding then moves no step
    wanted = before[first] + steps * (before[end] - before[first])
    places = np.searchsorted(before, wanted, "right") - 1
    return stated[order][np.minimum(places, end - 1)]


def _ranks(quantiles: Floats, members: Array, stated: Floats) -> Floats:
    """Rank each confidence from 0 to 1 among its member's, with ties in the middle."""
    before = members.astype(int) * _N_QUANTILES - 1
    n_passed = 0
    for is_passed in np.less, np.less_equal:
        place = before.copy()
        for step in 16, 8, 4, 2, 1:
            place += step * is_passed(quantiles.take(place + step), stated)
        n_passed += place - before
    return np.where(np.isnan(stated), 0.5, n_passed / (2 * _N_QUANTILES))


def margin_quantiles(table: OutputTable, weight: Floats) -> Floats:
    """Measure each member's leads for either of two classes: (members, 2, steps)."""
    rows, sides, margins = _margins(table)
    n_members = len(table.member_names)
    quantiles = _quantiles(sides, np.abs(margins), weight[rows], 2 * n_members)
    return quantiles.reshape(n_members, 2, -1)


def mean_rank(quantiles: Floats, block: OutputTable) -> Floats:
    """Give (2, rows) support from the rank of each member's lead among its others."""
    rows, sides, margins = _margins(block)
    ranks = _ranks(quantiles.reshape(-1, _N_QUANTILES), sides, np.abs(margins))
    signed = np.sign(margins) * ranks.clip(0.5 / _N_QUANTILES)
    mean = np.bincount(rows, signed, len(block)) / block.votes_per_row().clip(1)
    return np.array([1 - mean, 1 + mean]) / 2


def _margins(table: OutputTable) -> tuple[Indices, Indices, Floats]:
    """Give each output's row, 2 x its member + its vote, and class 1's lead."""
    rows, members, codes = table.as_votes().triples()
    first, second = table.by_member[members, rows].T
    return rows, 2 * members + codes, second / 2 - first / 2


class AutoForm(SoftmaxForm):
    """Takes the softmax of a bias plus each kind of term times its coefficients.

    On labels with no gap and no confidence, all the kinds add up to one linear term.
    """

    imputes = True

    def __init__(
        self,
        fitted: Named,
        scales: Named,
        table: OutputTable,
        reads_silence: bool,
    ) -> None:
        self.fitted = fitted = fitted.copy()
        bias = fitted.pop("bias")
        self.scales = scales
        self.holds_votes = table.holds_votes
        self.is_ordered = "above" in fitted
        # What a vote adds to each class, and the mean vote in place of a missing one.
        coef = fitted["vote"]
        of_mean = scales["share"] * coef
        if "vote table" in fitted:
            shapes = order_shapes(table.n_classes) if self.is_ordered else {}
            shapes["vote"] = np.eye(table.n_classes)
            own = sum(_each(fitted[name]) * shapes[name] for name in shapes)
            shared = fitted["panel table"] / len(coef)
            for_missing = (0, 0), (0, 1), (0, 0)
            coef = np.pad(own + shared + fitted["vote table"], for_missing)
            of_mean = np.pad(_each(scales["share"]) * own + shared, for_missing)
        self.stand_in = vote_term(of_mean, table)
        super().__init__([vote_term(coef, table)], bias, table, None, reads_silence)
        is_sum = fitted.keys().isdisjoint(["rank", "agreement"])
        self.is_bounded = self.forecasts = table.holds_votes and is_sum
        self.rounding = 0

    def totals(self, block: OutputTable) -> Floats:
        is_plain = "rank" not in self.fitted and "offset" not in self.scales
        if is_plain and not self.holds_votes and block.is_cast().all():
            scores = _rows_last(block)
            votes = _alone_on_top(scores, self.scales)
            return classes_first(self._of_outputs(scores, votes, slice(None)))
        if block.is_sparse or not self.is_bounded:
            return self._by_kind(block)
        totals = super().totals(block)
        (rows,) = np.nonzero(block.by_member.max(axis=0) == block.missing)
        if len(rows):
            totals[:, rows] = self._by_kind(block.block(rows))
        return totals

    def _by_kind(self, block: OutputTable) -> Floats:
        designs = designs_of(
            block, self.scales, "vote table" in self.fitted, self.is_ordered
        )
        if "probability table" in self.fitted:
            owners = self.scales["probability"]
            designs["probability table"] = probability_tables(block, owners)
        totals = np.zeros((self.n_classes, len(block)))
        for name, coefficients in self.fitted.items():
            totals += designs[name].total(coefficients)
        return totals

    @cached_property
    def extremes(self) -> Floats:
        least, most = np.stack([self.terms[0].extremes(), self.stand_in.extremes()], 1)
        return np.array([least.min(axis=0), most.max(axis=0)])

    def trace(self, outputs: Any, is_active: Mask) -> Any:
        """Give the totals in operations that export can follow; no score is missing."""
        votes = outputs if self.holds_votes else _alone_on_top(outputs, self.scales)
        has_scores = _each(self.scales["probability"] | self.scales["score"])
        is_cast = (outputs * outputs + has_scores).max(axis=2, keepdims=True) >= TINY
        is_cast = is_cast.astype(float)
        mean = votes.sum(axis=0) / np.maximum(is_cast.sum(axis=0), 1.0)
        of_gaps = self.stand_in.trace(mean, is_active) * (1.0 - is_cast)
        return self._of_outputs(outputs, votes, is_active) + of_gaps.sum(axis=0)

    def _of_outputs(self, outputs: Any, votes: Any, is_active: Any) -> Any:
        """Give the (rows, classes) totals, with nothing in place of a missing vote."""
        fitted = self.fitted
        totals = super().trace(votes, is_active)
        for name, features in _features(outputs, self.scales, self.n_classes).items():
            totals = totals + (features * _each(fitted[name])).sum(axis=0)
        if "probability table" in fitted:
            centred = outputs - 1 / self.n_classes
            totals = totals + (centred @ fitted["probability table"]).sum(axis=0)
        if "pool" not in fitted:
            return totals
        owners = self.scales["probability"]
        mean = (outputs * _each(owners / owners.sum())).sum(axis=0)
        return totals + _pooled_log(mean, self.n_classes) * fitted["pool"]


def _each(values: Array) -> Floats:
    """Shape one number for each member to multiply (members, rows, classes)."""
    return 1.0 * values[:, None, None]


def measure_reach(table: OutputTable, is_score: Mask, is_ranked: Mask) -> Named:
    """Note the range of each member's scores or confidences, for `check_reach`."""
    members, values = _stated(table, is_score)
    reach = 1.0 * is_ranked  # low confidences may all be shares
    np.maximum.at(reach, members, np.abs(values))
    n_stated = np.bincount(members, minlength=len(reach)) * (is_score | is_ranked)
    n_shares = np.bincount(members, np.abs(values - 0.5) <= 0.5, len(reach))
    # A long tail, as of a rare class, goes on far past the largest number seen.
    sums = np.bincount(members, np.abs(values), len(reach))
    reach *= np.maximum(reach / sums.clip(1e-300) * n_stated / _LONG_TAIL, 1)
    return {"reach": reach, "n_stated": n_stated, "shares": n_shares > n_stated / 2}


def check_reach(
    scales: Named, is_score: Mask, table: OutputTable, is_live: bool
) -> None:
    """Refuse scores or confidences that have outgrown those of fit.

    Those that are gone, or have shrunk to between 0 and 1, may be innocent. Any other
    way to shrink cannot be told from a batch of one class, or of hard rows.
    """
    n_fitted = scales["n_stated"]
    if is_live:  # a fitted model keeps its scale, however far out its rows are
        n_fitted = n_fitted * (_is_lone(table) | scales["rank"])
    sample = table.block(slice(None, None, 1 + len(table) // _SCALE_ROWS))
    members, values = _stated(sample, is_score)

    def count(is_marked: Mask | None = None) -> Array:
        return np.bincount(members, is_marked, len(n_fitted))

    n_far = count(np.abs(values) / _FAR > scales["reach"][members])
    # This is the chance that the batch holds the n_far largest numbers, whatever their
    # tail. It may be all of the rarest class, so only that class's rows in fit count.
    n_alike = (n_fitted * max(table.panel.frequencies.min(), _RAREST)).clip(1e-9)
    n_near = count() - n_far + 1
    log_luck = special.betaln(n_near + n_far, n_alike) - special.betaln(n_near, n_alike)
    has_grown = (n_far > np.maximum(count() / 5, 1)) & (log_luck < np.log(_BY_LUCK))
    if has_grown.any():
        first = has_grown.argmax()
        names = [*compress(table.member_names, has_grown)]
        raise ValueError(
            f"The scores or confidences of {listing(names)} are on another scale than "
            f"in fit: they reach {np.abs(values[members == first]).max():.3g}, where "
            f"up to {scales['reach'][first]:.3g} was expected. {_AS_IN_FIT}"
        )
    n_inside = np.minimum(count((values > 0) & (values < 1)), n_fitted)
    is_doubtful = (n_inside >= _MANY_VOTES) & ~scales["shares"]
    is_doubtful &= count(np.abs(values - 0.5) > 0.5) == 0
    if sample.cast_confidence() is None:
        n_lost = sample.sum_cast(1.0 * scales["rank"]).sum()
        n_spared = _MANY_VOTES if is_live else 1  # a live member may skip a few
        is_doubtful |= scales["rank"] & (n_lost >= n_spared)
    if names := [*compress(table.member_names, is_doubtful)]:
        warn(
            f"The scores or confidences of {listing(names)} seem to be on another "
            f"scale than in fit, or are missing. {_AS_IN_FIT}"
        )


def _stated(table: OutputTable, is_score: Mask) -> tuple[Array, Floats]:
    """List each member's confidences, lone scores, or half ranges of its scores."""
    rows, members, _ = table.as_votes().triples()
    values = table.cast_confidence()
    if values is None:
        values = np.full(len(rows), np.nan)
    if not table.holds_votes:
        by_class = table.by_member[members, rows].T
        half = reduce(np.maximum, by_class) / 2 - reduce(np.minimum, by_class) / 2
        sizes = np.where(_is_lone(table)[members], by_class[-1], half)
        values = np.where(is_score[members], sizes, values)
    return members[~np.isnan(values)], values[~np.isnan(values)]


def _is_lone(table: OutputTable) -> Mask:
    """Mark the members that give one column of scores, on a scale of their own."""
    if (midpoints := table.panel.midpoints) is None:
        return np.zeros(len(table.member_names), bool)
    return ~np.isnan(midpoints)
