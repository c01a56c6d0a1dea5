"""One model of every kind of output, which starts from the plain vote."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from skcombine._checks import check_option, check_weights, is_word, listing, show
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.sampling import with_clear_rows
from skcombine._data.scores import are_probabilities
from skcombine._types import Array, Floats, Indices, Mask
from skcombine.rules._auto_terms import (
    AutoForm,
    check_reach,
    designs_of,
    margin_quantiles,
    mean_rank,
    measure,
    measure_reach,
    order_shapes,
    probability_tables,
)
from skcombine.rules._base import (
    Abilities,
    Engine,
    FormulaEngine,
    LearningRule,
    engine_of,
)
from skcombine.rules._dawid_skene import (
    BY_LUCK,
    fit_to_agreement,
    keyword_members,
    least_voted_first,
    names_one_class,
    trust_in_agreement,
    votes_by_class,
)
from skcombine.rules._fitter import (
    BIAS,
    Coefficients,
    Design,
    Named,
    Prior,
    fit_penalised,
    merged,
    softmax_loss,
    thinned,
)
from skcombine.rules._linear import padded
from skcombine.rules._naive_bayes import warn_of_telling_silence
from skcombine.rules._soft_vote import Borda, SoftVote

_TRUST = "vote", "rank", "probability", "log", "score"
_ORDER = "above", "below", "distance"
_SHARED = "pool", "panel table", "agreement", "evidence", "kinds"  # by all the members
_MOST_TABLE_CELLS = 125_000
_ROWS_FOR_TABLES = 2000  # with fewer, the tables on probabilities are held near zero
_FIRST_SAY = 1.5  # of a lone member; that of n members is taken to be sqrt(n) times it
_CLEARLY_ORDERED = 2.5  # standard errors
_CLEAR_ROWS = 0.5  # any stronger, and labels could not overturn a wrong majority
# Agreement rests on all the rows, so a few labels should barely move a start from it.
# These multiply the penalties on what the members share, and on how they differ.
_SHARED_PULL, _OWN_PULL = 100, 3
_LEAST_EXCESS = 0.1  # of the errors, that are next to the truth beyond chance
_CLEARLY_UNEVEN = 3.0  # times the chi-square that even classes would show


class Auto(LearningRule):
    """The default rule: one model for labels, confidences and any scores.

    `y` may be None, or unknown on some rows. With few labels it stays close to the
    plain vote. With more, it learns whom to trust, which members repeat each other, and
    each member's bias. The support is a softmax over a bias for each class plus a few
    terms for each member, whose factors are not negative and are drawn toward each
    other. It is a fit, not a search.

    Pass stored outputs whole, with their unlabelled rows. On many independent raters
    the rule then starts from `DawidSkene`, and on a few members, or ones that copy each
    other, from nearly the plain vote. Those rows also show if the labels were put on
    doubtful rows, which it allows for. Live members are asked only about labelled rows.

    With no label at all, that start is the answer. Probabilities are then averaged, and
    scores are ranked and averaged. The support ranks the rows by doubt, but it is no
    probability.

    It reads a vote's confidence by its rank among that member's validation
    confidences, and a vote that lacks one counts as a middling one. A member that had
    no validation vote, or is new in a `VoteTable`, counts as the average member.

    Keep each member on the scale that it had in `fit`. A batch is refused if over a
    fifth of a member's stored scores or confidences, and more than luck explains, are
    over twice its largest in `fit`. A long tail in `fit` raises that limit, and one
    outlier is never refused. There is a warning if the confidences are gone, or if 20
    numbers or more have all shrunk to between 0 and 1.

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
    silence : {"auto", "ignore", "evidence"}, default="auto"
        With "ignore", the other members stand in for a missing one, and a row with no
        vote has no support. With "evidence", a missing vote says something about the
        class. "auto" takes it as evidence from a member that only ever votes for one
        class, as a keyword rule does, unless `on_error="missing"` can turn its failures
        into gaps. If such members cast most votes, a row with no vote is answered too.
    class_weight : "balanced" or dict, default=None
        How much each class's rows count in what the rule learns, as in scikit-learn.
        "balanced" makes the classes count alike, and a class that a dict leaves out
        has the weight 1. With None, the rule seeks the likeliest class, and so undoes
        any class weights of its members. With weights, the support is a probability
        only for classes that are as common as the weights make them. It needs some
        labels.

    Attributes
    ----------
    levels_ : list of str
        What was read from each member: "label", "probability" or "score".
    weights_ : ndarray of shape (n_members,)
        Each member's share of the fitted factors. Even a member with 0 is asked, since
        its confusions may tell something, and it stands in for the missing. What
        agreement shows of a rater is not in it: see `inspection.member_table`.

    Notes
    -----
    The manual's page on theory gives the terms and their penalties, in these symbols:
    c classes, v votes on the average row, m0 = 1.5 / sqrt(v), and the trust r.

    A member's scores are centred and scaled on at most 10,000 rows. 1, 4, 9 or 13
    thirtieths are first clipped at each end, if that raises their correlation with the
    labels by over 0.05 + 1 / sqrt(rows). A confidence is ranked among 31 quantiles,
    and one that never varied in `fit` is not read.

    The prior is the classes' smoothed share of the labels, mixed with even shares of
    the weight 3 (c - 1) / chi-square, up to 1. A class with no label counts as the
    rarest class that has one, so that the members can still give it.

    The classes are grades if wrong votes are next to the truth more often than by
    chance, by a tenth of those votes and by 2.5 standard errors. Give grades as
    numbers, so that they sort. Each member then has three more factors o: on the class
    above its vote, on the one below, and on -2 |class - vote| / (c - 1). Each has the
    penalty v sum of (o - mean o)^2 + (mean o / m0)^2.

    A missing member's term is the mean of that kind of term over the members present,
    times the share of validation rows on which it voted. If its silence is evidence,
    its terms are zero. A keyword rule is a member with gaps whose votes all name one
    class, when that has a chance under 0.001 for one that votes as the labels fall.

    Independent members are counted among the 100 busiest. Each pair's Cohen's kappa K
    is fitted by a product of two skills, a b. Their copying is (K - a b) / sqrt((1 -
    a^2) (1 - b^2)) - 2 / sqrt(their shared rows), clipped to lie from 0 to 1, and a
    member counts as 1 / (1 + its summed copying). r is 0 past 5 million members x c^2,
    or 50 million rows x c. With labels, the factor on agreement has the penalty (factor
    - r)^2 / 2. The penalty on the members' differences is multiplied by 1 + 3 r, and
    all the others by 1 + 100 r^2.

    With no labels, the ties of keyword rules go to the least-voted class. Scores get
    Borda's count, but with two classes a stored score is ranked among that member's
    other scores for the same class, and the signed ranks are averaged. A lone column of
    scores turns to the second class at 0 if it has both signs, and else at its median.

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

    requires_y = False

    def __init__(
        self, level: str = "auto", silence: str = "auto", class_weight: Any = None
    ) -> None:
        self.level = level
        self.silence = silence
        self.class_weight = class_weight

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Learn from the outputs and any labels (-1 is no label)."""
        if table.rows_of_X is not None:  # a row that is tested twice is still one label
            weight = weight / np.bincount(table.rows_of_X)[table.rows_of_X]
        self.levels_ = self._levels(table)
        self._has_labels_ = bool(truth.max() >= 0)
        self._reads_silence_ = False
        self._tie_order_: Indices | None = None
        self._scales_: Named = {}
        trust = 0.0
        if table.holds_votes and truth.min() < 0:
            trust = trust_in_agreement(table, weight)
        if trust:
            self._scales_ = fit_to_agreement(table, weight)
        if self._has_labels_:
            self._coefficients_ = self._fit_to_labels(table, truth, weight, trust)
        else:
            self._coefficients_ = self._fit_without_labels(table, weight, trust)
        self._bias_ = self._coefficients_.pop("bias")
        is_score = np.array(self.levels_) == "score"
        is_ranked = self._scales_["rank"]
        if np.any(is_score | is_ranked):  # on all rows: the labelled may be doubtful
            self._scales_ |= measure_reach(table, is_score, is_ranked)

    def _fit_without_labels(
        self, table: OutputTable, weight: Floats, trust: float
    ) -> Named:
        """Measure the scales, and give the coefficients at which a fit would start."""
        if self.class_weight is not None:
            raise ValueError(
                f"class_weight={show(self.class_weight)} weighs the labelled rows, but "
                "y has no label. Give some labels, or leave class_weight out."
            )
        votes = table.as_votes()
        are_keywords = len(keyword_members(votes, weight)) > 0
        if are_keywords:
            self._tie_order_ = least_voted_first(votes, weight)
        levels = np.full(len(self.levels_), "label")
        fills_gaps = np.full(len(levels), self.silence != "evidence")
        scales = self._scales_
        scales |= measure(votes, None, weight, levels, fills_gaps & (not are_keywords))
        if not scales["n_votes"].any():  # live members, which were not asked
            scales["n_votes"] = np.full(len(levels), weight.sum())
        if "score" in self.levels_ and table.n_classes == 2 and table.has_vote().any():
            scales["margins"] = margin_quantiles(table, weight)
        (prior,) = _priors(scales, weight.sum(), False, trust)
        fitted = prior.start() | {"bias": np.zeros(table.n_classes)}
        if trust:
            fitted["agreement"] = np.array([trust])
        return fitted

    def _fit_to_labels(
        self, table: OutputTable, truth: Indices, weight: Floats, trust: float
    ) -> Named:
        """Measure the scales of the terms, and give their fitted coefficients."""
        levels = np.array(self.levels_)
        votes = table.as_votes()
        is_telling = self._telling_members(votes, truth, weight)
        truth, weight = with_clear_rows(votes, truth, weight, _CLEAR_ROWS)
        counts = np.bincount(truth.clip(0), weight, table.n_classes).astype(float)
        weight = weight * self._class_weights(table.classes, counts)[truth]
        self._rows_to_learn_from(table, weight)  # refuses none
        is_small = len(levels) * table.n_classes**2 <= _MOST_TABLE_CELLS
        has_tables = is_small and set(levels) != {"probability"}
        table, truth, weight = merged(table, truth, weight)
        rows, weight = _rows_to_fit(table, weight, self._reads_silence_, has_tables)
        table = table.block(rows)
        truth = truth[rows]
        scales = self._scales_
        scales |= measure(table, truth, weight, levels, ~is_telling)
        fitted = _fit_coefficients(table, truth, weight, scales, has_tables, trust)
        if is_small and table.n_classes > 2 and scales["probability"].any():
            form = AutoForm(fitted, scales, table, self._reads_silence_)
            fitted["probability table"] = _fit_tables(form, table, truth, weight)
        return fitted

    def _telling_members(
        self, votes: OutputTable, truth: Indices, weight: Floats
    ) -> Mask:
        """Mark the members whose silence is evidence, and settle that of whole rows."""
        is_telling = np.full(len(self.levels_), self.silence == "evidence")
        self._reads_silence_ = self.silence == "evidence"
        if self.silence == "auto" and votes.votes_per_row().min() < len(is_telling):
            cast = votes_by_class(votes, weight)
            counts = np.bincount(truth + 1, weight, votes.n_classes + 1)[1:] + 1
            is_telling = _keyword_rules(cast, counts / counts.sum())
            is_telling &= cast.sum(axis=0) < weight.sum() * (1 - 1e-9)  # it has gaps
            is_telling &= np.array(self.levels_) == "label"
            is_telling &= ~np.isin(votes.member_names, votes.panel.fallible)
            is_most = cast[:, is_telling].sum() > cast.sum() / 2
            self._reads_silence_ = bool(is_most and not votes.panel.fallible)
        if not (is_telling.any() or votes.panel.fallible):
            warn_of_telling_silence(votes, truth.clip(0), weight * (truth >= 0))
        return is_telling

    @property
    def weights_(self) -> Floats:
        """Each member's share of the fitted factors."""
        fitted, _ = self._with_unseen(len(self.levels_))
        says = np.sum([fitted[name] for name in _TRUST + _ORDER if name in fitted], 0)
        return says / says.sum() if says.any() else np.full(len(says), 1 / len(says))

    def _abilities(self) -> Abilities:
        advice = "Give it more labels, or use that member alone."
        if self.class_weight is not None:
            advice = ""  # class weights give up accuracy by design
        return Abilities(
            reads_silence=getattr(self, "_reads_silence_", self.silence == "evidence"),
            spares_unlabelled=True,
            mixes_levels=True,
            alpha_hint=" For 'majority' or 'unanimity', use VotingCombiner.",
            needs_few_rows=True,
            trusts_new_members=True,
            advice_if_behind=advice,
        )

    def _check_arguments(self, panel: Panel) -> None:
        check_option("level", self.level, ["auto", "label", "probability", "score"])
        check_option("silence", self.silence, ["auto", "ignore", "evidence"])
        self._class_weights(panel.classes, panel.class_counts)

    def _class_weights(self, classes: Array, counts: Floats) -> Floats:
        """Give the weight of a row of each class, from the classes' counts."""
        if is_word(self.class_weight, "balanced"):
            n_seen = np.count_nonzero(counts)
            return counts.sum() / np.where(counts, counts * n_seen, np.inf)
        given = {} if self.class_weight is None else self.class_weight
        labels = classes.tolist()
        if not (isinstance(given, Mapping) and set(given) <= set(labels)):
            raise ValueError(
                "class_weight must be None, 'balanced' or a dict whose keys are among "
                f"the classes ({listing(labels)}); got {show(given)}."
            )
        weights = [given.get(label, 1) for label in labels]
        return check_weights("class_weight", weights, len(labels), "class")

    def _member_weights(self, panel: Panel) -> Floats:
        n_new = len(panel.names) - len(self.levels_)
        return np.pad(self.weights_, (0, n_new), "mean")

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

    def _engine(self, table: OutputTable) -> Engine:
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
        engine: Engine
        if "margins" in scales:
            formula = partial(mean_rank, scales["margins"])
            engine = FormulaEngine(formula, table, 2 * n_members)
        elif self._has_labels_ or "label" in self.levels_:
            engine = AutoForm(
                fitted | {"bias": self._bias_}, scales, table, self._reads_silence_
            )
            engine.tie_order = self._tie_order_
        else:
            return engine_of(Borda() if "score" in self.levels_ else SoftVote(), table)
        if "reach" in scales:
            is_score = np.array(self.levels_) == "score"
            engine.watch = partial(check_reach, scales, is_score)
        return engine

    def _with_unseen(self, n_members: int) -> tuple[Named, Named]:
        """Give the coefficients and scales, with unseen members as average voters."""
        fitted, scales = (
            {
                name: own if name in _SHARED else padded(own, n_members)
                for name, own in named.items()
            }
            for named in (self._coefficients_, self._scales_)
        )
        is_seen = scales["n_votes"] > 0
        for kin in _TRUST, ["above"], ["below"], ["distance"]:
            if names := [name for name in kin if name in fitted]:
                say = sum(fitted[name].sum() for name in names)
                fitted[names[0]][~is_seen] = say / is_seen.sum()
        return fitted, scales


def _keyword_rules(cast: Floats, shares: Floats) -> Mask:
    """Mark the members of `names_one_class`, or all if each is of that kind."""
    n_named = np.count_nonzero(cast, axis=0)
    by_luck = np.sum(shares[:, None] ** cast.sum(axis=0), axis=0)
    if n_named.max() == 1 and by_luck[n_named == 1].prod() < BY_LUCK:
        return n_named <= 1  # each may have few votes, but they cannot all be lucky
    return names_one_class(cast, shares)


def _rows_to_fit(
    table: OutputTable, weight: Floats, with_silent: bool, has_tables: bool
) -> tuple[Indices, Floats]:
    """Give as many usable rows as the terms have room for, and their weights."""
    is_usable = table.shared_rows(with_silent) & (weight > 0)
    n_votes = table.votes_per_row()[is_usable]
    n_members = len(table.member_names)
    n_classes = table.n_classes
    per_vote = n_classes if has_tables else 2
    width = per_vote * n_votes.mean() if table.holds_votes else n_members * n_classes
    return thinned(weight * is_usable, 4 * n_classes + width)


def _fit_coefficients(
    table: OutputTable,
    truth: Indices,
    weight: Floats,
    scales: Named,
    has_tables: bool,
    trust: float,
) -> Named:
    """Minimise the log loss plus the penalties, which is a convex problem.

    ``trust`` is the share of the start that goes to agreement, and not to the vote.
    """
    is_ordered = has_tables and _errs_by_one(table.as_votes(), truth, weight)
    priors = _priors(scales, weight.sum(), is_ordered, trust)
    pull = priors[0].pull
    log_prior = _log_prior(np.bincount(truth, weight, table.n_classes))
    designs = designs_of(table, scales, has_tables, is_ordered)
    designs["bias"] = BIAS
    designs["prior"] = Design(
        lambda factor: factor * log_prior[:, None],
        lambda residual: (log_prior @ residual.sum(axis=1))[None],
    )
    # The coefficients that are no member's factors are each drawn toward their start.
    ridges = {"bias": 4.0, "prior": 0.5, "pool": 0.5, "agreement": 0.5}
    n_seen = int(np.count_nonzero(scales["n_votes"]))
    ridges |= {"panel table": 1, "vote table": n_seen, "rank table": n_seen}
    ridges = {name: ridge * pull for name, ridge in ridges.items() if name in designs}
    nothing = np.zeros((table.n_classes, len(table)))
    start = {name: designs[name].gradient(nothing) for name in ridges}
    # Probabilities hold the prior already, and so does Dawid-Skene's support.
    start["prior"] += ("pool" not in designs) - trust
    if trust:
        start["agreement"] += trust
    for prior in priors:
        start |= prior.start()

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


def _fit_tables(
    form: AutoForm, table: OutputTable, truth: Indices, weight: Floats
) -> Floats:
    """Fit what each member's probability of one class adds to another's log score.

    The other terms stay as they are: one fit of all is no better, and much slower.
    """
    design = probability_tables(table, form.scales["probability"])
    log_loss = softmax_loss(
        {"tables": design}, truth, weight, form.totals(table) + form.bias
    )
    start = np.zeros((len(table.member_names), table.n_classes, table.n_classes))
    wanted = {"tables": Coefficients(start, max(0.5, _ROWS_FOR_TABLES / weight.sum()))}
    return fit_penalised(log_loss, wanted, maxiter=100, ftol=1e-6)["tables"]


def _scaled(
    start: Named,
    ridges: dict[str, float],
    priors: list[Prior],
    designs: dict[str, Design],
    variance: Floats,
) -> dict[str, Coefficients]:
    """Bound each coefficient, and scale it by a guess at the loss's curvature.

    ``variance`` is that of the (classes, rows) posterior at the start.
    """
    wanted = {}
    of_votes = designs["vote"].gradient(variance).clip(0)
    for prior in priors:
        scale = (of_votes + 2 * prior.firmness) ** -0.5
        for name, share in prior.shares.items():
            highest = np.where(share > 0, np.inf, 0)  # no factor on a term it lacks
            wanted[name] = Coefficients(start[name], 0, 0, highest, scale)
    for name, ridge in ridges.items():
        curvature = np.abs(designs[name].gradient(variance)) + 2 * ridge
        lowest = 0 if name in ("prior", "pool", "agreement") else -np.inf
        wanted[name] = Coefficients(start[name], ridge, lowest, scale=curvature**-0.5)
    return wanted


def _priors(
    scales: Named, n_rows: float, is_ordered: bool, trust: float
) -> list[Prior]:
    """Give one prior for the factors of trust, and one for each term of order."""
    is_seen = scales["n_votes"] > 0
    votes_per_row = max(scales["n_votes"].sum() / n_rows, 1)
    unit = _FIRST_SAY / np.sqrt(votes_per_row)
    has = scales | {"vote": is_seen, "log": scales["probability"]}
    n_terms = np.sum([has[name] for name in _TRUST], axis=0).clip(1)
    shares = {name: has[name] / n_terms for name in _TRUST if has[name].any()}
    pull = 1 + _SHARED_PULL * trust**2
    priors = [Prior(shares, 0.5 * (1 + _OWN_PULL * trust), 1 - trust, unit, pull)]
    if is_ordered:
        priors += [
            Prior({name: 1.0 * is_seen}, votes_per_row, 0, unit, pull)
            for name in _ORDER
        ]
    return priors


def _log_prior(counts: Array) -> Floats:
    """Give the classes' log shares, which stay even until they clearly are not."""
    # A class with no label at all may only have been passed over, so it is not barred.
    seen = counts[counts > 0]
    chi_square = len(seen) * seen.var() / seen.mean()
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
