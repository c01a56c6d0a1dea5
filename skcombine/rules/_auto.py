"""One model of every kind of output, which starts from the plain vote."""

from typing import NamedTuple

import numpy as np
from scipy import special

from skcombine._checks import check_option, listing
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.scores import are_probabilities
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._auto_terms import AutoForm, designs_of, measure, order_shapes
from skcombine.rules._base import Abilities, LearningRule
from skcombine.rules._fitter import (
    BIAS,
    Coefficients,
    Design,
    Named,
    affordable_rows,
    fit_penalised,
    softmax_loss,
)
from skcombine.rules._naive_bayes import warn_of_telling_silence

_TRUST = "vote", "rank", "probability", "log", "score"
_ORDER = "above", "below", "distance"
_MOST_TABLE_CELLS = 125_000
_FIRST_SAY = 1.5  # of a lone member; that of n members is taken to be sqrt(n) times it
_CLEARLY_ORDERED = 2.5  # standard errors
_LEAST_EXCESS = 0.1  # of the errors, that are next to the truth beyond chance
_CLEARLY_UNEVEN = 3.0  # times the chi-square that even classes would show


class Auto(LearningRule):
    """The rule to start with: one model for labels, confidences and any scores.

    With few labels it stays close to the plain vote. With more, it learns whom to
    trust, which members repeat each other, and each member's bias. The support is a
    softmax over a bias for each class plus a few terms for each member, whose factors
    are not negative and are drawn toward each other. It is a single fit, not a search.

    It reads a vote's confidence by its rank among that member's validation
    confidences, and a vote that lacks one counts as a middling one. A member that had
    no validation vote, or is new in a `VoteTable`, counts as the average member.

    If wrong votes are clearly too often next to the truth in the order of `classes_`,
    the classes are taken as grades, and each member's offset is learned too.

    Confusions and offsets are learned while members x classes^2 is at most 125,000.
    Past about 16 million validation outputs x classes, the fit uses a sample of rows.

    Parameters
    ----------
    level : {"auto", "label", "probability", "score"}, default="auto"
        What to read from the members. With "auto", a live member gives probabilities,
        else `decision_function`, else labels, and a panel may mix them. Functions and
        judges give labels. So does a stored table, unless it has three dimensions, its
        columns name their classes, or it is "precomputed_binary". Each member's scores
        may have a scale of their own.
    silence : {"ignore", "evidence"}, default="ignore"
        With "ignore", the other members stand in for a missing one, and a row with no
        vote has no support. Use "evidence" if a missing vote says something about the
        class, as it does from a keyword rule.

    Attributes
    ----------
    levels_ : list of str
        What was read from each member: "label", "probability" or "score".
    weights_ : ndarray of shape (n_members,)
        Each member's share of the fitted factors. Even a member with 0 is asked, since
        its confusions may tell something, and it stands in for the missing.

    Examples
    --------
    Two members repeat each other's mistakes, and the third is always right:

    >>> from skcombine import Combiner, rules
    >>> votes = [["a", "a", "a"], ["b", "b", "b"], ["b", "b", "a"], ["a", "a", "b"]]
    >>> y = ["a", "b", "a", "b"]
    >>> combiner = Combiner("precomputed", rules.Auto()).fit(votes * 4, y * 4)
    >>> combiner.predict(votes).tolist()
    ['a', 'b', 'a', 'b']
    >>> combiner.rule_.weights_.round(1)
    array([0.1, 0.1, 0.8])
    """

    def __init__(self, level: str = "auto", silence: str = "ignore") -> None:
        self.level = level
        self.silence = silence

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        levels = self._levels(table)
        reads_silence = self.silence == "evidence"
        if table.rows_of_X is not None:  # a row that is tested twice is still one label
            weight = weight / np.bincount(table.rows_of_X)[table.rows_of_X]
        is_small = len(levels) * table.n_classes**2 <= _MOST_TABLE_CELLS
        has_tables = is_small and set(levels) != {"probability"}
        self._rows_to_learn_from(table, weight)  # refuses a table that has none
        rows = _rows_to_fit(table, weight, reads_silence, has_tables)
        if not reads_silence:
            warn_of_telling_silence(table.as_votes(), truth, weight)
        table = table.block(rows)
        truth = truth[rows]
        weight = weight[rows]
        scales = measure(table, truth, weight, np.array(levels), not reads_silence)
        fitted = _fit_coefficients(table, truth, weight, scales, has_tables)
        self.levels_ = levels
        self._scales_ = scales
        self._bias_ = fitted.pop("bias")
        self._coefficients_ = fitted

    @property
    def weights_(self) -> Floats:
        """Each member's share of the fitted factors."""
        fitted, _ = self._with_unseen(len(self.levels_))
        says = np.sum([fitted[name] for name in _TRUST + _ORDER if name in fitted], 0)
        return says / says.sum() if says.any() else np.full(len(says), 1 / len(says))

    def _abilities(self) -> Abilities:
        return Abilities(
            reads_silence=self.silence == "evidence",
            mixes_levels=True,
            needs_few_rows=True,
            trusts_new_members=True,
            advice_if_behind="Give it more labels, or use that member alone.",
        )

    def _check_arguments(self, panel: Panel) -> None:
        check_option("level", self.level, ["auto", "label", "probability", "score"])
        check_option("silence", self.silence, ["ignore", "evidence"])

    def _member_weights(self, panel: Panel) -> Floats:
        weights = self.weights_
        n_new = len(panel.names) - len(self.levels_)
        return np.pad(weights, (0, n_new), "mean")

    def _active_members(self, panel: Panel) -> Mask:
        return np.ones(len(panel.names), dtype=bool)

    def _levels(self, table: OutputTable) -> list[str]:
        """Give each member's level. Outputs that a user made do not state them."""
        if table.panel.levels:
            return list(table.panel.levels)
        level = "label" if table.holds_votes else self.level
        if level == "auto":
            level = "probability" if are_probabilities(table.by_member) else "score"
        return [level] * len(table.member_names)

    def _engine(self, table: OutputTable) -> AutoForm:
        n_members = len(table.member_names)
        n_known = len(self.levels_)
        were_votes = set(self.levels_) == {"label"}
        is_same_panel = n_members >= n_known if were_votes else n_members == n_known
        is_same_kind = table.holds_votes == were_votes
        if not (is_same_panel and is_same_kind and table.n_classes == len(self._bias_)):
            raise ValueError(
                f"Auto was fitted on outputs of the levels {listing(self.levels_)} for "
                f"{len(self._bias_)} classes; got {n_members} members' outputs for "
                f"{table.n_classes}. Give it the same kind of outputs, or fit again."
            )
        fitted, scales = self._with_unseen(n_members)
        return AutoForm(fitted, scales, self._bias_, table, self.silence == "evidence")

    def _with_unseen(self, n_members: int) -> tuple[Named, Named]:
        """Give the coefficients and scales, with unseen members as average voters."""

        def padded(name: str, own: Array) -> Array:
            n_new = 0 if name in ("pool", "panel table") else n_members - len(own)
            return np.concatenate([own, np.zeros((n_new, *own.shape[1:]), own.dtype)])

        fitted, scales = (
            {name: padded(name, own) for name, own in named.items()}
            for named in (self._coefficients_, self._scales_)
        )
        is_seen = scales["n_votes"] > 0
        for kin in _TRUST, ["above"], ["below"], ["distance"]:
            if names := [name for name in kin if name in fitted]:
                say = sum(fitted[name].sum() for name in names)
                fitted[names[0]][~is_seen] = say / is_seen.sum()
        return fitted, scales


def _rows_to_fit(
    table: OutputTable, weight: Floats, with_silent: bool, has_tables: bool
) -> Indices:
    """Pick the usable validation rows, or as many as the terms have room for."""
    is_usable = table.shared_rows(with_silent) & (weight > 0)
    n_votes = table.votes_per_row()[is_usable]
    n_members = len(table.member_names)
    n_classes = table.n_classes
    per_vote = n_classes if has_tables else 2
    width = per_vote * n_votes.mean() if table.holds_votes else n_members * n_classes
    return affordable_rows(is_usable, 4 * n_classes + width)


class _Prior(NamedTuple):
    """Draws the members toward one say, and that toward ``centre`` x ``unit``."""

    shares: Named  # of its member's say, for each factor
    firmness: float
    centre: float
    unit: float

    def penalty(self, fitted: Named, slopes: Named) -> float:
        """Give the penalty, and add its gradient to ``slopes``."""
        shares = np.array([*self.shares.values()])
        factors = np.array([fitted[name] for name in self.shares])
        say = factors.sum() / shares.sum()
        drift = factors - say * shares
        excess = say / self.unit - self.centre
        by_say = excess / self.unit - self.firmness * np.vdot(drift, shares)
        for name, own in zip(self.shares, drift, strict=True):
            slopes[name] += 2 * (self.firmness * own + by_say / shares.sum())
        return float(self.firmness * np.vdot(drift, drift) + excess**2)


def _fit_coefficients(
    table: OutputTable, truth: Indices, weight: Floats, scales: Named, has_tables: bool
) -> Named:
    """Minimise the log loss plus the penalties, which is a convex problem."""
    is_ordered = has_tables and _errs_by_one(table.as_votes(), truth, weight)
    priors = _priors(scales, weight.sum(), is_ordered)
    log_prior = _log_prior(np.bincount(truth, weight, table.n_classes))
    designs = designs_of(table, scales, is_ordered)
    designs["bias"] = BIAS
    designs["prior"] = Design(
        lambda factor: factor * log_prior[:, None],
        lambda residual: (log_prior @ residual.sum(axis=1))[None],
    )
    # The coefficients that are no member's factors are each drawn toward their start.
    ridges = {"bias": 4.0, "prior": 0.5, "pool": 0.5}
    if has_tables:
        n_seen = int(np.count_nonzero(scales["n_votes"]))
        ridges |= {"panel table": 1, "vote table": n_seen, "rank table": n_seen}
    ridges = {name: ridge for name, ridge in ridges.items() if name in designs}
    nothing = np.zeros((table.n_classes, len(table)))
    start = {name: designs[name].gradient(nothing) for name in ridges}
    start["prior"] += "pool" not in designs  # probabilities hold the prior already
    for prior in priors:
        say = prior.centre * prior.unit
        start |= {name: say * share for name, share in prior.shares.items()}

    scores = sum((designs[name].total(own) for name, own in start.items()), nothing)
    posterior = special.softmax(scores, axis=0)
    variance = weight * posterior * (1 - posterior)
    wanted = _scaled(start, ridges, priors, designs, variance)
    log_loss = softmax_loss(designs, truth, weight)

    def with_priors(fitted: Named) -> tuple[float, Named]:
        loss, slopes = log_loss(fitted)
        return loss + sum(prior.penalty(fitted, slopes) for prior in priors), slopes

    # With more rows, more steps would go to what only the penalties tell apart.
    tolerance = min(1e-6, (5e-8 * weight.sum()) ** 2)
    fitted = fit_penalised(with_priors, wanted, maxiter=300, ftol=tolerance)
    fitted["bias"] += fitted.pop("prior") * log_prior
    return fitted


def _scaled(
    start: Named,
    ridges: dict[str, float],
    priors: list[_Prior],
    designs: dict[str, Design],
    variance: Floats,
) -> dict[str, Coefficients]:
    """Bound each coefficient, and scale it by a guess at the loss's curvature.

    ``variance`` is that of the (classes, rows) posterior at the start.
    """
    wanted = {}
    for name, ridge in ridges.items():
        curvature = np.abs(designs[name].gradient(variance)) + 2 * ridge
        lowest = 0 if name in ("prior", "pool") else -np.inf
        wanted[name] = Coefficients(start[name], ridge, lowest, scale=curvature**-0.5)
    of_votes = designs["vote"].gradient(variance).clip(0)
    for prior in priors:
        scale = (of_votes + 2 * prior.firmness) ** -0.5
        for name, share in prior.shares.items():
            highest = np.where(share > 0, np.inf, 0)  # no factor on a term it lacks
            wanted[name] = Coefficients(start[name], 0, 0, highest, scale)
    return wanted


def _priors(scales: Named, n_rows: float, is_ordered: bool) -> list[_Prior]:
    """Give one prior for the factors of trust, and one for each term of order."""
    is_seen = scales["n_votes"] > 0
    votes_per_row = max(scales["n_votes"].sum() / n_rows, 1)
    unit = _FIRST_SAY / np.sqrt(votes_per_row)
    has = scales | {"vote": is_seen, "log": scales["probability"]}
    n_terms = np.sum([has[name] for name in _TRUST], axis=0).clip(1)
    shares = {name: has[name] / n_terms for name in _TRUST if has[name].any()}
    priors = [_Prior(shares, 0.5, 1, unit)]
    if is_ordered:
        priors += [
            _Prior({name: 1.0 * is_seen}, votes_per_row, 0, unit) for name in _ORDER
        ]
    return priors


def _log_prior(counts: Array) -> Floats:
    """Give the classes' log shares, which stay even until they clearly are not."""
    # A class with no label at all may only have been passed over, so it is not barred.
    seen = counts[counts > 0]
    chi_square = np.sum((seen - seen.mean()) ** 2) / seen.mean()
    by_chance = _CLEARLY_UNEVEN * (len(seen) - 1)
    trust = 1 - by_chance / chi_square if chi_square > by_chance else 0
    shares = (counts.clip(seen.min()) + 1) / (seen.mean() + 1)
    logs = np.log(trust * shares + 1 - trust)
    return logs - logs.mean()


def _errs_by_one(votes: OutputTable, truth: Indices, weight: Floats) -> bool:
    """Tell ordered classes: wrong votes are clearly too often next to the truth."""
    if (n_classes := votes.n_classes) < 3:
        return False
    rows, _, codes = votes.triples()
    shapes = order_shapes(n_classes)
    is_next = shapes["above"] + shapes["below"]
    is_wrong = codes != truth[rows]
    counts = np.bincount(codes, weight[rows], n_classes) + 1
    by_chance = is_next @ counts / (counts.sum() - counts)
    rows, codes = rows[is_wrong], codes[is_wrong]
    excess = is_next[truth[rows], codes] - by_chance[truth[rows]]
    # Members share their errors, so a row is one observation.
    by_row = np.bincount(rows, excess / np.bincount(rows)[rows], len(truth))
    noise = _CLEARLY_ORDERED * np.sqrt(weight @ by_row**2)
    return bool(
        weight @ by_row > max(noise, _LEAST_EXCESS * weight[np.unique(rows)].sum())
    )
