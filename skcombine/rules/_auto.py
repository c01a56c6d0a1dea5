"""One model of every kind of output, which starts from the plain vote."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from skcombine._arguments import check_option, is_word
from skcombine._engines.calibration import affordable_rows
from skcombine._engines.term_engine import TermEngine
from skcombine._engines.terms import Named, Part, measure, order_shapes, parts_of
from skcombine._optimize import minimize
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.panel import Panel
from skcombine._outputs.scores import are_probabilities
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._base import Abilities, BlockwiseRule
from skcombine.rules._naive_bayes import warn_of_telling_silence

_TRUST = "vote", "rank", "probability", "log", "score"
_ORDER = "above", "below", "distance"
_MOST_TABLE_CELLS = 125_000
_FIRST_SAY = 1.5  # of a lone member; that of n members is taken to be sqrt(n) times it
_CLEARLY_ORDERED = 2.5  # standard errors
_LEAST_EXCESS = 0.1  # of the errors, that are next to the truth beyond chance
_CLEARLY_UNEVEN = 3.0  # times the chi-square that even classes would show


class Auto(BlockwiseRule):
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

    def fit(
        self, outputs: Outputs, y: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the coefficients by penalised likelihood, and return self."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        levels, reads_silence = self._levels(table), self._declared().reads_silence
        if table.rows_of_X is not None:  # a row that is tested twice is still one label
            weight = weight / np.bincount(table.rows_of_X)[table.rows_of_X]
        has_tables = set(levels) != {"probability"} and (
            len(levels) * table.n_classes**2 <= _MOST_TABLE_CELLS
        )
        rows = _rows_to_fit(table, weight, reads_silence, has_tables)
        if not reads_silence:
            warn_of_telling_silence(table.as_votes(), truth, weight)
        table, truth, weight = table.block(rows), truth[rows], weight[rows]
        scales = measure(table, truth, weight, np.array(levels), not reads_silence)
        fitted = _Likelihood(table, truth, weight, scales, has_tables).best()
        self.levels_, self._scales_, self._bias_ = levels, scales, fitted.pop("bias")
        self._coefficients_ = fitted
        return self

    @property
    def weights_(self) -> Floats:
        """Each member's share of the fitted factors."""
        fitted, _ = self._with_unseen(len(self.levels_))
        says = np.sum([fitted[name] for name in _TRUST + _ORDER if name in fitted], 0)
        return says / says.sum() if says.any() else np.full(len(says), 1 / len(says))

    def _declared(self) -> Abilities:
        return Abilities(
            learns=True,
            reads_silence=is_word(self.silence, "evidence"),
            mixes_levels=True,
            advice_if_behind="Give it more labels, or use that member alone.",
            has_engine=True,
            takes_new_members=True,
            trusts_new_members=True,
            exports=True,
        )

    def _check_arguments(self, panel: Panel) -> None:
        check_option("level", self.level, ["auto", "label", "probability", "score"])
        check_option("silence", self.silence, ["ignore", "evidence"])

    def _member_weights(self, panel: Panel) -> Floats:
        weights, n_new = self.weights_, len(panel.names) - len(self.levels_)
        return np.pad(weights, (0, n_new), "mean")

    def _contributors(self, panel: Panel) -> Mask:
        return np.ones(len(panel.names), dtype=bool)

    def _levels(self, table: OutputTable) -> list[str]:
        """Give each member's level. Outputs that a user made do not state them."""
        if table.panel.levels:
            return list(table.panel.levels)
        level = "label" if table.holds_votes else self.level
        if level == "auto":
            level = "probability" if are_probabilities(table.by_member) else "score"
        return [level] * len(table.member_names)

    def _engine(self, table: OutputTable) -> TermEngine:
        n_members, were_votes = len(table.member_names), set(self.levels_) == {"label"}
        n_new = n_members - len(self.levels_)
        found = table.holds_votes, table.n_classes, bool(n_new and not were_votes)
        if n_new < 0 or found != (were_votes, len(self._bias_), False):
            raise ValueError(
                f"Auto was fitted on {'labels' if were_votes else 'scores'} from "
                f"{len(self.levels_)} members for {len(self._bias_)} classes; got "
                f"{'labels' if table.holds_votes else 'scores'} from {n_members} for "
                f"{table.n_classes}. Give it the same kind of outputs, or fit again."
            )
        fitted, scales = self._with_unseen(n_members)
        reads_silence = self._declared().reads_silence
        return TermEngine(fitted, scales, self._bias_, table, reads_silence)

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
        for names in _TRUST, *zip(_ORDER):
            if names[0] in fitted:
                say = sum(fitted[name].sum() for name in names if name in fitted)
                fitted[names[0]][~is_seen] = say / is_seen.sum()
        return fitted, scales


def _rows_to_fit(
    table: OutputTable, weight: Floats, with_silent: bool, has_tables: bool
) -> Indices:
    is_usable = table.shared_rows(with_silent) & (weight > 0)
    if not (n_votes := table.votes_per_row()[is_usable]).any():
        raise ValueError(
            "Auto has nothing to learn from: no validation row has both a vote and a "
            "positive weight. Label rows that have votes, or use rules.Vote()."
        )
    n_members, n_classes = len(table.member_names), table.n_classes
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
        drift, excess = factors - say * shares, say / self.unit - self.centre
        by_say = excess / self.unit - self.firmness * np.vdot(drift, shares)
        for name, own in zip(self.shares, drift, strict=True):
            slopes[name] += 2 * (self.firmness * own + by_say / shares.sum())
        return float(self.firmness * np.vdot(drift, drift) + excess**2)


class _Likelihood:
    """The summed log loss of the validation rows, plus the penalties."""

    def __init__(
        self,
        table: OutputTable,
        truth: Indices,
        weight: Floats,
        scales: Named,
        has_tables: bool,
    ) -> None:
        self.weight, self.true_cells = weight, (truth, np.arange(len(truth)))
        self.shape = table.n_classes, len(truth)
        is_ordered = has_tables and _errs_by_one(table.as_votes(), truth, weight)
        self.priors = _priors(scales, weight.sum(), is_ordered)
        self.log_prior = _log_prior(np.bincount(truth, weight, table.n_classes))
        self.parts = parts_of(table, scales, is_ordered) | {
            "bias": Part(lambda b: b[:, None], lambda r: r.sum(axis=1)),
            "prior": Part(
                lambda a: a * self.log_prior[:, None],
                lambda r: (self.log_prior @ r.sum(axis=1))[None],
            ),
        }
        # The other coefficients are each drawn toward their start, this firmly.
        self.ridges = {"bias": 4.0, "prior": 0.5, "pool": 0.5}
        if has_tables:
            n_seen = int(np.count_nonzero(scales["n_votes"]))
            self.ridges |= {
                "panel table": 1,
                "vote table": n_seen,
                "rank table": n_seen,
            }
        self.ridges = {n: ridge for n, ridge in self.ridges.items() if n in self.parts}
        nothing = np.zeros(self.shape)
        self.start = {name: self.parts[name].slopes(nothing) for name in self.ridges}
        self.start["prior"] += "pool" not in self.parts  # probabilities hold it already
        for prior in self.priors:
            say = prior.centre * prior.unit
            self.start |= {name: say * share for name, share in prior.shares.items()}

    def best(self) -> Named:
        """Minimise it. The problem is convex, so the answer is the only one."""
        start = self.start
        ends = np.cumsum([own.size for own in start.values()])[:-1]
        scale = self._flat(self._curvatures()) ** -0.5

        def named(steps: Floats) -> Named:
            pieces = zip(start, np.split(scale * steps, ends), strict=True)
            return {name: own.reshape(start[name].shape) for name, own in pieces}

        def loss_and_gradient(steps: Floats) -> tuple[float, Floats]:
            loss, slopes = self._loss_and_slopes(named(steps))
            return loss, scale * self._flat(slopes)

        is_free = {name: name == "bias" or "table" in name for name in start}
        highest: dict[str, Any] = dict.fromkeys(start, np.inf)
        for prior in self.priors:  # a member has no factor on a term that it lacks
            highest |= {n: np.where(s > 0, np.inf, 0) for n, s in prior.shares.items()}
        lowest = np.where(self._flat(is_free), -np.inf, 0)
        # With more rows, more steps would go to what only the penalties tell apart.
        tolerance = min(1e-6, (5e-8 * self.weight.sum()) ** 2)
        bounds = optimize.Bounds(lowest, self._flat(highest))
        first = self._flat(start) / scale
        found = minimize(loss_and_gradient, first, bounds, maxiter=300, ftol=tolerance)
        fitted = named(found)
        fitted["bias"] += fitted.pop("prior") * self.log_prior
        return fitted

    def _flat(self, named: dict[str, Any]) -> Floats:
        pieces = (np.broadcast_to(named[n], own.shape) for n, own in self.start.items())
        return np.concatenate(list(pieces), axis=None)

    def _posterior_and_loss(self, fitted: Named) -> tuple[Floats, float]:
        scores = np.zeros(self.shape)
        for name, own in fitted.items():
            scores += self.parts[name].total(own)
        scores -= scores.max(axis=0)
        true_scores, odds = scores[self.true_cells], np.exp(scores, out=scores)
        odds /= (total := odds.sum(axis=0))
        return odds, float(self.weight @ (np.log(total) - true_scores))

    def _loss_and_slopes(self, fitted: Named) -> tuple[float, Named]:
        residual, loss = self._posterior_and_loss(fitted)
        residual[self.true_cells] -= 1
        residual *= self.weight
        slopes = {name: self.parts[name].slopes(residual) for name in fitted}
        for name, ridge in self.ridges.items():
            drift = fitted[name] - self.start[name]
            loss += ridge * float(np.vdot(drift, drift))
            slopes[name] += 2 * ridge * drift
        return loss + sum(p.penalty(fitted, slopes) for p in self.priors), slopes

    def _curvatures(self) -> Named:
        """Guess each coefficient's curvature, since even scales save most steps."""
        posterior, _ = self._posterior_and_loss(self.start)
        variance = self.weight * posterior * (1 - posterior)
        of_votes = self.parts["vote"].slopes(variance).clip(0)
        return {
            name: np.abs(self.parts[name].slopes(variance)) + 2 * ridge
            for name, ridge in self.ridges.items()
        } | {name: of_votes + 2 * p.firmness for p in self.priors for name in p.shares}


def _priors(scales: Named, n_rows: float, is_ordered: bool) -> list[_Prior]:
    is_seen = scales["n_votes"] > 0
    votes_per_row = max(scales["n_votes"].sum() / n_rows, 1)
    unit = _FIRST_SAY / np.sqrt(votes_per_row)
    has = scales | {"vote": is_seen, "log": scales["probability"]}
    n_terms = np.sum([has[name] for name in _TRUST], axis=0).clip(1)
    shares = {name: has[name] / n_terms for name in _TRUST if has[name].any()}
    return [_Prior(shares, 0.5, 1, unit)] + [
        _Prior({name: 1.0 * is_seen}, votes_per_row, 0, unit)
        for name in _ORDER * is_ordered
    ]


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
    is_next, is_wrong = shapes["above"] + shapes["below"], codes != truth[rows]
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
