"""Learning who is right from the votes alone, by expectation-maximisation (EM).

Items of one class and one hidden kind form a component. Throughout, counts and tables
are (true class, kind, voted class, member), and end with an extra member who has cast
no vote. Its table is the prior alone, which makes it the average member.
"""

import math
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches

from skcombine._checks import (
    check_cells,
    check_count,
    check_not_negative,
    listing,
    warn,
)
from skcombine._data.outputs import OutputTable, Panel
from skcombine._data.sampling import is_unlike_the_rest
from skcombine._types import Floats, Indices, Mask
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import (
    Abilities,
    Engine,
    FormulaEngine,
    LearningRule,
    rows_in_block,
)
from skcombine.rules._fitter import (
    Named,
    least_between,
    merged,
    thinned,
)
from skcombine.rules._linear import by_rows, count_votes, one_hot

_PSEUDO_VOTES = 6  # steady an accuracy, and each row of a confusion matrix
_PSEUDO_VOTES_PER_CLASS = 5  # steady the thinner rows of a model with several kinds
_PSEUDO_ROWS = 10
_LEAST_GAIN = 1e-3  # in log likelihood per vote; kinds that gain less only blur classes
_DAMPING = 0.35
_LEAST_VOTES = 2.5  # on the average row, for agreement to show who is right
_ENOUGH_LABELLED = 30  # votes of the average member, to show it without agreement
_MOST_COMPARED = 100  # members, in counting the independent ones
_CROWD = 15  # independent members, at which agreement counts as much as the plain vote
_LEAST_TRUST = 0.03  # enough to settle the closest votes
_MOST_TABLE_CELLS, _MOST_ROW_CELLS = 5_000_000, 50_000_000  # that Auto spends on it
BY_LUCK = 0.001
_FEWER = "Use fewer of these, or rules.Vote()."


class DawidSkene(LearningRule):
    """Learn each member's confusion matrix from the votes, with few labels or none.

    This is naive Bayes with the unknown classes filled in by expectation-maximisation
    (Dawid and Skene, 1979). `y` may be None, or unknown on some rows. While it learns,
    labelled rows keep their class; `predict` reads only the votes, even on those rows.
    A member with few votes is drawn toward the others, and one that `fit` never saw
    counts as the average member. Only rows with a label or at least two votes show who
    is right, and `fit` refuses a table that has none.

    Members often err on the same items. So a second model is fitted, in which each
    class has several hidden kinds of item, each with its own confusion counts. It is
    kept if it better predicts the votes on an item left out of the counts. For the same
    reason, a row's log scores are divided by `1 + d * (votes - 1)`, where `d` is 0.35
    unless labelled rows show otherwise. Without labels, the support ranks rows well,
    but it promises no error rate. Nothing is random: the names of the classes and the
    order of the rows and members do not change the support.

    Labels may be chosen, such as those of the most doubtful items. If the labelled rows
    are plainly unlike the rest, `d` stays 0.35. Labels that were chosen by doubt cannot
    overturn the majority, as random ones can, and `fit` warns if they contradict it.

    With under 2.5 votes on the average item, agreement cannot show who is right. The
    answer is then the plain vote's, and the model only breaks its ties, unless the
    labelled items hold half of the votes, or 30 for each member.

    Members that only ever name one class, as keyword rules do, are not raters. If they
    cast over a fifth of the votes, `fit` warns and the rule becomes a plain vote, with
    ties going to the class that is voted least. The attributes then take the vote
    shares for the unknown classes. Raters who blindly give one answer do not count.

    The rule is for many independent raters, most of whom are better than chance. With
    language models as judges, or classifiers that share training data, it often loses
    to the plain vote. `Auto` tells the two cases apart by itself.

    Time and memory follow the number of votes. `fit` refuses more than 25 million
    members x classes^2 x `n_components`, or 250 million rows x classes x
    `n_components`.

    Parameters
    ----------
    n_components : int, default=3
        The number of hidden kinds of item in each class, in the second model. With 1,
        only the first model is fitted.
    max_iter : int, default=100
        The most rounds for each model. If the model that is kept has not settled by
        then, `fit` gives a `ConvergenceWarning`.
    tol : float, default=0.0001
        A model has settled when one round changes the rows' class probabilities by no
        more than this on average.

    Attributes
    ----------
    accuracies_ : ndarray of shape (n_members,)
        Each member's estimated accuracy, as if it had also cast six average votes.
    confusion_matrices_ : ndarray of shape (n_members, n_classes, n_classes)
        The expected counts, by member, true class and voted class.
    class_prior_ : ndarray of shape (n_classes,)
        The estimated share of each class.
    n_iter_ : int
        The number of rounds run for the model that was kept, or 0 for the plain vote.

    Notes
    -----
    Each class starts split among its kinds by softmax(z t), where z is the row's
    standardised share of votes for that class, and t runs evenly from -0.1 to 0.1.

    With labels, the fit starts from the labelled rows. They count as chosen if their
    mean share of votes for some class, or their mean top share, is too far from that of
    all rows for a random sample. If the top share differs, a second fit starts from the
    vote shares, and is kept. Its kinds are dropped if they change the class of over a
    third of the rows. `fit` warns if the first fit differs from it on over a tenth of
    the rows, and is 100 times as likely.

    Where the model only breaks ties, one of c classes with n of a row's v votes and the
    posterior p has the support (n + p / 2 + 1.5 / c) / (v + 2). Among keyword rules it
    has (n + 1) / (v + c). A member is one if its m votes all name one class, whose
    share s of all votes has s^m < 0.001.

    Examples
    --------
    Two careful raters and three careless ones vote on 1,000 items. The rule tells them
    apart without any label, and lets the two outvote the three:

    >>> from skcombine import Combiner, rules
    >>> from skcombine.theory import simulate_votes
    >>> votes, _ = simulate_votes([0.9, 0.9, 0.6, 0.6, 0.6], 1000, random_state=0)
    >>> combiner = Combiner("precomputed", rules.DawidSkene(), classes=[0, 1])
    >>> combiner.fit(votes).rule_.accuracies_.round(1)
    array([0.9, 0.9, 0.6, 0.6, 0.6])
    >>> combiner.predict([[1, 1, 0, 0, 0]])
    array([1])
    """

    requires_y = False

    def __init__(
        self, n_components: int = 3, max_iter: int = 100, tol: float = 1e-4
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol

    def _fit(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        """Learn from the votes and any labels (-1 is no label)."""
        n_cells = len(table) * table.n_classes * int(self.n_components)
        check_cells(n_cells, "DawidSkene's rows x classes x n_components", _FEWER)
        em = _EM(table, truth, weight, self)
        if len(keywords := keyword_members(table, weight)):
            warn(
                f"The members {listing(table.member_names[j] for j in keywords)} each "
                "vote for one class only, as keyword rules do. They are not raters, "
                "and DawidSkene cannot learn from them, so it uses the plain vote, "
                "with ties going to the class that is voted least. To learn from when "
                "they vote, label some rows and use rules.Auto().",
                QualityWarning,
            )
            expected = em.as_voted(em.given_weight)
            model = _Model(expected, *em.count(expected))
            counts = model.counts
            self._tie_order_: Indices | None = least_voted_first(table, weight)
        else:
            model = em.best_model()
            self._tie_order_ = None
            self._evidence_ = _evidence(model.counts)
            self._bias_ = _log_prior(model.sizes)
            self._damping_ = em.damping(model)
            self._only_breaks_ties_ = _is_too_thin(table, truth >= 0, weight)
            # The lone votes, which EM leaves out, are shared as each alone suggests.
            shares = special.softmax(self._evidence_ + self._bias_.ravel(), axis=1)
            lone = shares.T * ((em.given_weight - em.weight) @ em.votes)
            counts = model.counts + lone.reshape(model.counts.shape)
        if model.change > self.tol:
            warn(
                f"DawidSkene has not settled after max_iter={self.max_iter} rounds: "
                f"the last changed the class probabilities by {model.change:.2g} on "
                f"average, and tol is {self.tol:g}. Raise max_iter or tol.",
                ConvergenceWarning,
            )
        self.n_iter_ = model.n_iter
        self.accuracies_ = _accuracies(model.counts)[0, :-1]
        self.class_prior_ = np.exp(_log_prior(model.sizes)).sum(axis=1)
        self.confusion_matrices_ = np.einsum("tkvm->mtv", counts)[:-1]

    def _abilities(self) -> Abilities:
        return Abilities(trusts_new_members=True)

    def _check_arguments(self, panel: Panel) -> None:
        n_kinds = check_count("n_components", self.n_components)
        check_count("max_iter", self.max_iter)
        check_not_negative("tol", self.tol)
        check_cells(
            10 * len(panel.names) * len(panel.classes) ** 2 * n_kinds,
            "DawidSkene's ten tables of members x classes^2 x n_components",
            _FEWER,
        )

    def _engine(self, table: OutputTable) -> Engine:
        if self._tie_order_ is None:
            return FormulaEngine(self._posterior, table, self._bias_.size)
        engine = FormulaEngine(_smoothed_shares, table, table.n_classes)
        engine.tie_order = self._tie_order_
        return engine

    def _posterior(self, block: OutputTable) -> Floats:
        scores = log_support(block, self._evidence_, self._bias_, self._damping_)
        posterior = special.softmax(scores, axis=0)
        if not self._only_breaks_ties_:
            return posterior
        # Of two more votes, the model casts half of one, which can overturn no lead.
        return _smoothed_shares(block, 0.5 * posterior + 1.5 / block.n_classes)


def log_support(
    block: OutputTable, evidence: Floats, bias: Floats, damping: float = _DAMPING
) -> Floats:
    """Add the votes' evidence, pool the kinds, and damp by the number of votes.

    This gives (classes, rows) log scores, with a mean of 0 on each row.
    """
    votes = _vote_matrix(block, len(evidence) // block.n_classes - 1)
    scores = _pool_kinds(_log_joint(votes, evidence, bias))
    scores -= scores.mean(axis=0)
    return scores / (1 + damping * np.maximum(block.votes_per_row() - 1, 0))


def fit_to_agreement(table: OutputTable, weight: Floats) -> Named:
    """Fit the default model without labels; give `log_support` its two arrays."""
    model = _EM(table, np.full(len(table), -1), weight, DawidSkene()).best_model()
    return {"evidence": _evidence(model.counts), "kinds": _log_prior(model.sizes)}


def trust_in_agreement(table: OutputTable, weight: Floats) -> float:
    """Say from 0 to 1 how far to follow the model, and not the plain vote.

    It takes many independent members, and more than two votes on a row.
    """
    n_table_cells = len(table.member_names) * table.n_classes**2
    n_row_cells = len(table) * table.n_classes
    if n_table_cells > _MOST_TABLE_CELLS or n_row_cells > _MOST_ROW_CELLS:
        return 0.0
    overlap = min(_mean_votes(table, weight) - 2, 1)
    if overlap <= 0 or len(keyword_members(table, weight)):
        return 0.0
    of_crowd = 1 / (1 + (_CROWD / _count_independent(table, weight)) ** 4)
    return overlap * (_LEAST_TRUST + (1 - _LEAST_TRUST) * of_crowd)


def _is_too_thin(table: OutputTable, is_labelled: Mask, weight: Floats) -> bool:
    """Tell whether neither agreement nor the labels can show who is right."""
    cast = weight * table.votes_per_row()
    n_voters = np.count_nonzero(votes_by_class(table, weight).sum(axis=0))
    enough = min(_ENOUGH_LABELLED * n_voters, cast.sum() / 2)
    return bool(
        _mean_votes(table, weight) < _LEAST_VOTES and cast @ is_labelled < enough
    )


def _mean_votes(table: OutputTable, weight: Floats) -> float:
    """Give the number of votes on the average row that has any, or else 0."""
    n_votes = table.votes_per_row()
    return float(weight @ n_votes / (weight @ (n_votes > 0) or 1))


def _count_independent(table: OutputTable, weight: Floats) -> float:
    """Count the busiest members, so that those who copy each other count as one.

    Independent members j and l agree beyond chance (Cohen's kappa) by the product of
    their skills. Their copying is what clearly remains, as a partial correlation.
    """
    table, _, weight = merged(table, np.zeros(len(table), int), weight)
    sample, counts = thinned(weight, 16 * _mean_votes(table, weight))
    n_classes = table.n_classes
    votes = (one_hot(table.block(sample), n_classes) * counts[:, None] ** 0.5).tocsc()
    n_cast = votes_by_class(table, weight).sum(axis=0)
    busiest = np.argsort(-n_cast, kind="stable")[: np.count_nonzero(n_cast)]
    busiest = busiest[:_MOST_COMPARED]
    by_class = [votes[:, busiest * n_classes + code] for code in range(n_classes)]
    cast: Any = sum(by_class)
    shared = (cast.T @ cast).toarray()
    np.fill_diagonal(shared, 0)
    n_shared = np.where(shared > 0, shared, np.inf)
    agreed = sum((own.T @ own).toarray() for own in by_class) / n_shared
    shares = [(own.T @ cast).toarray() / n_shared for own in by_class]
    by_chance = sum(own * own.T for own in shares)
    kappa = (agreed - by_chance) / np.maximum(1 - by_chance, 1e-9)

    skill = np.full(len(busiest), 0.5)
    for _ in range(50):  # least squares, by damped steps
        best = (shared * kappa) @ skill / np.maximum(shared @ skill**2, 1e-9)
        skill = (skill + best.clip(0, 0.99)) / 2
    spread = np.sqrt(1 - skill**2)
    excess = (kappa - np.outer(skill, skill)) / np.outer(spread, spread)
    copying = (excess - 2 / np.sqrt(n_shared)).clip(0, 1) * (shared > 0)
    return float(np.sum(1 / (1 + copying.sum(axis=1))))


def least_voted_first(table: OutputTable, weight: Floats) -> Indices:
    """Order the classes for the ties of keyword rules: a rare keyword says more."""
    return (count_votes(table) @ weight).round(6).argsort(kind="stable")


def _smoothed_shares(block: OutputTable, added: Any = 1) -> Floats:
    """Count the votes plus some for each class, so that no vote looks certain."""
    counts = count_votes(block) + added
    return counts / counts.sum(axis=0)


class _Model(NamedTuple):
    """Where EM ended. ``expected`` is each row's weight, shared among components."""

    expected: Floats  # (rows, classes, kinds)
    counts: Floats
    sizes: Floats  # (classes, kinds)
    n_iter: int = 0
    change: float = 0.0

    def distance(self, other: Self) -> float:
        """Give the share of the rows' weight that two models class differently."""
        gaps = self.expected.sum(axis=2) - other.expected.sum(axis=2)
        return abs(gaps).sum() / (2 * self.sizes.sum())


class _EM:
    """Fits a rule's models to some votes, labels and weights, and picks the best."""

    def __init__(
        self, table: OutputTable, truth: Indices, weight: Floats, rule: DawidSkene
    ) -> None:
        rows = np.flatnonzero((weight > 0) & table.has_vote())
        is_labelled = truth[rows] >= 0
        shares = (count_votes(table) / table.votes_per_row().clip(1)).T[rows]
        self.are_chosen = is_unlike_the_rest(shares, is_labelled)
        self.are_doubtful = self.are_chosen and is_unlike_the_rest(
            shares.max(axis=1, keepdims=True), is_labelled
        )

        table, truth, self.given_weight = merged(table, truth, weight)
        self.rule = rule
        self.truth = truth
        self.votes = _vote_matrix(table, len(table.member_names))
        self.n_votes = table.votes_per_row()
        self.shares = count_votes(table) / self.n_votes.clip(1)  # (classes, rows)
        self.is_labelled = truth >= 0
        is_other = truth != np.arange(table.n_classes)[:, None, None]
        self.is_ruled_out = self.is_labelled & is_other  # (classes, 1, rows)
        # A lone vote with no label says nothing about who is right, and makes EM drift.
        self.weight = self.given_weight * (self.is_labelled | (self.n_votes > 1))

    def as_voted(self, weight: Floats) -> Floats:
        """Give each row's weight to its label, or share it as its votes are shared."""
        shares = np.where(self.is_labelled, ~self.is_ruled_out[:, 0], self.shares)
        return (shares * weight).T[:, :, None].copy()

    def count(self, expected: Floats) -> tuple[Floats, Floats]:
        """Give the expected counts of votes, and of rows in each component."""
        shape = expected.shape[1:]
        counts = (expected.reshape(len(expected), -1).T @ self.votes).copy()
        return counts.reshape(*shape, shape[0], -1), np.einsum("rck->ck", expected)

    def best_model(self) -> _Model:
        """Fit from the labels, unless there are none or they were chosen by doubt."""
        if not self.weight.any():
            raise ValueError(
                "DawidSkene learns by comparing votes with each other or with labels, "
                "but no row has two votes or a label. Have some items rated twice, "
                "give some labels in y, or use rules.Vote()."
            )
        if not self.weight @ self.is_labelled:
            return self._plain_or_kinds(self.as_voted(self.weight))
        # A few labels cannot pull EM out of a wrong majority, so they go first: for
        # one round, all the other rows together count as only a few.
        share = _PSEUDO_ROWS / (self.weight @ ~self.is_labelled + _PSEUDO_ROWS)
        start = self.as_voted(self.weight * np.where(self.is_labelled, 1, share))
        model = self._plain_or_kinds(self._fit(start, 1).expected)
        if not self.are_doubtful:
            return model
        # On doubtful rows even good members look no better than chance, so a start from
        # their labels can as well end in the mirror image of the truth.
        voted = self._plain_or_kinds(self.as_voted(self.weight))
        if model.distance(voted) > 0.1 and self._gain(model, voted, 0) > math.log(100):
            warn(
                "The labels speak against the majority of the votes, but the labelled "
                "rows are not a random sample, so DawidSkene follows the votes. That "
                "is right if you labelled the rows that it got wrong. If most members "
                "may be wrong, fit it with the labels of randomly drawn rows only.",
                QualityWarning,
            )
        return voted

    def damping(self, model: _Model) -> float:
        """Fit the damping to the labelled rows, drawing it toward the usual value."""
        is_usable = self.is_labelled & (self.n_votes > 1) & (self.weight > 0)
        if self.are_chosen or not is_usable.any():
            return _DAMPING
        rows, weight = self._sample(is_usable, model)
        scores = _pool_kinds(self._left_out_joint(model, rows))
        margins = scores - scores[self.truth[rows], np.arange(len(rows))]

        def slope(log_ratio: float) -> float:
            """Differentiate the log loss plus ``2 * log_ratio ** 2``."""
            divisor = 1 + _DAMPING * math.exp(log_ratio) * (self.n_votes[rows] - 1)
            mean = (special.softmax(margins / divisor, axis=0) * margins).sum(axis=0)
            return 4 * log_ratio - mean * (divisor - 1) / divisor**2 @ weight

        # Any further, and real differences between classes would pass for ties.
        return _DAMPING * math.exp(least_between(slope, -8, 8))

    def _plain_or_kinds(self, start: Floats) -> _Model:
        """Fit one kind and several from a (rows, classes, 1) start, and keep one."""
        plain = self._fit(start.copy(), self.rule.max_iter)
        if self.rule.n_components == 1:
            return plain
        # Split the start almost evenly, by how clear the votes for each class are, so
        # that only real differences grow into kinds. After a wider split, EM drifts.
        z = self.shares.T - np.average(self.shares, 1, self.weight)
        z /= np.sqrt(np.average(z**2, 0, self.weight)) + 1e-9
        tilts = np.linspace(-0.1, 0.1, self.rule.n_components)
        split = np.exp(np.einsum("rc,k->rck", z, tilts, order="C"))
        split *= start / np.einsum("rck->rc", split)[:, :, None]
        rival = self._fit(split, self.rule.max_iter)
        if self.are_doubtful and rival.distance(plain) > 1 / 3:
            return plain  # with kinds, EM can creep to the mirror image from any start
        return rival if self._gain(rival, plain, _LEAST_GAIN) > 0 else plain

    def _fit(self, expected: Floats, max_iter: int) -> _Model:
        """Run EM from a start, which is overwritten.

        Plain EM crawls where votes are few. So each round carries the counts on in the
        direction of the last, ever further until it overshoots (Nesterov's momentum).
        """
        spans = gen_batches(len(expected), rows_in_block(expected[0].size))
        blocks = [(rows, self.votes[rows]) for rows in spans]
        by_class = np.einsum("rck->cr", expected).copy()
        now = ahead = self.count(expected)
        n_iter = 0
        streak = 0
        change = math.inf
        while n_iter < max_iter and change > self.rule.tol:
            evidence = _evidence(ahead[0])
            bias = _log_prior(ahead[1])
            n_iter += 1
            change = 0.0
            for rows, votes in blocks:
                scores = _log_joint(votes, evidence, bias)
                np.copyto(scores, -np.inf, where=self.is_ruled_out[..., rows])
                scores -= scores.max(axis=(0, 1))
                # Single precision is far faster here, and far finer than any `tol`.
                odds = np.exp(scores, out=scores, dtype=np.float32)
                odds *= self.weight[rows] / odds.sum(axis=(0, 1))
                pooled = odds.sum(axis=1)
                change += abs(pooled - by_class[:, rows]).sum()
                by_class[:, rows] = pooled
                expected[rows] = odds.transpose(2, 0, 1)
            change /= self.weight.sum() * len(bias)

            before = now
            now = self.count(expected)
            is_on_course = np.vdot(now[0] - ahead[0], now[0] - before[0]) > 0
            streak = streak + 1 if is_on_course else 0
            ahead = tuple(  # type: ignore[assignment]
                np.maximum(new + streak / (streak + 3) * (new - old), 0)
                for new, old in zip(now, before, strict=True)
            )
        return _Model(expected, *now, n_iter, change)

    def _gain(self, model: _Model, other: _Model, toll: float) -> float:
        """Give a model's lead in left-out log likelihood, less a toll for each vote."""
        rows, weight = self._sample(self.weight > 0, model)
        is_possible = ~self.is_ruled_out[..., rows]
        ours, theirs = (
            special.logsumexp(self._left_out_joint(each, rows), (0, 1), is_possible)
            for each in (model, other)
        )
        return (ours - theirs - toll * self.n_votes[rows]) @ weight

    def _sample(self, is_usable: Mask, model: _Model) -> tuple[Indices, Floats]:
        """Pick and weigh the rows to leave out; each vote takes several arrays."""
        # Ranked by what they hold, the rows give the same sample in any order.
        rank = self.votes @ model.counts.std(axis=(0, 1)).ravel()
        rank += np.tensordot(model.expected, model.sizes)
        order = rank.argsort()
        n_cells = 16 * (1 + self.n_votes[is_usable].mean()) * model.sizes.size
        places, weight = thinned((self.weight * is_usable)[order], n_cells)
        return order[places], weight

    def _left_out_joint(self, model: _Model, rows: Indices) -> Floats:
        """Score rows as `_log_joint` does, but take each out of the counts first."""
        votes = self.votes[rows].tocoo()
        codes, members = np.divmod(votes.col, model.counts.shape[-1])
        own = model.expected[rows].T / np.maximum(self.weight[rows], 1)
        own = own.swapaxes(0, 1)[..., votes.row]
        tables = model.counts + _pseudo_counts(model.counts)
        chances = tables[..., codes, members] - own
        chances /= tables.sum(axis=2)[..., members] - own
        evidence = np.log(chances).reshape(model.sizes.size, -1).T
        each_vote = by_rows(votes.row, np.arange(votes.nnz), 1, (len(rows), votes.nnz))
        return _log_joint(each_vote, evidence, _log_prior(model.sizes))


def votes_by_class(table: OutputTable, weight: Floats) -> Floats:
    """Weigh each member's votes for each class, as (classes, members)."""
    return (weight @ one_hot(table, table.n_classes)).reshape(-1, table.n_classes).T


def names_one_class(cast: Floats, shares: Floats) -> Mask:
    """Mark the members that vote for one class only, and too often for a rater.

    ``cast`` counts the votes as (classes, members), and ``shares`` are the classes'.
    """
    is_unlikely = np.prod(shares[:, None] ** cast, axis=0) < BY_LUCK
    return is_unlikely & (np.count_nonzero(cast, axis=0) == 1)


def keyword_members(table: OutputTable, weight: Floats) -> Indices:
    """List the members that name one class only, if they cast many of the votes.

    What a keyword rule knows is in when it votes, which EM does not read.
    """
    cast = votes_by_class(table, weight)
    is_keyword = names_one_class(cast, cast.sum(axis=1) / (cast.sum() or 1))
    if cast[:, is_keyword].sum() <= 0.2 * cast.sum():
        return np.empty(0, np.intp)

    # If the others can check most of these votes, and agree with them only by chance,
    # they come from raters who always click the same, whom EM learns to ignore.
    others = count_votes(table, ~is_keyword)
    suspect = count_votes(table, is_keyword) * weight
    n_others = others.sum(axis=0)
    checked = suspect @ (n_others > 0)
    if checked.sum() >= suspect.sum() / 2:
        chance = others @ weight / (n_others @ weight)
        excess = np.vdot(suspect, others / np.maximum(n_others, 1)) - checked @ chance
        noise = math.sqrt(checked @ (chance * (1 - chance)))
        is_keyword &= excess >= max(3 * noise, 0.05 * checked @ (1 - chance))
    return np.flatnonzero(is_keyword)


def _vote_matrix(table: OutputTable, n_known: int) -> Any:
    """Mark the votes in a sparse (rows, voted classes x members) matrix."""
    rows, members, codes = table.triples()
    columns = codes.astype(np.intp) * (n_known + 1) + np.minimum(members, n_known)
    return by_rows(rows, columns, 1, (len(table), table.n_classes * (n_known + 1)))


def _log_joint(votes: Any, evidence: Floats, bias: Floats) -> Floats:
    """Give the (classes, kinds, rows) log probability of a component and the votes."""
    scores = np.add((votes @ evidence).T, bias.reshape(-1, 1), order="C")
    return scores.reshape(*bias.shape, -1)


def _pool_kinds(scores: Floats) -> Floats:
    """Reduce (classes, kinds, rows) log probabilities to (classes, rows)."""
    return reduce(np.logaddexp, scores.swapaxes(0, 1))  # which skips a lone kind


def _log_prior(sizes: Floats) -> Floats:
    """Give each component's log probability, with one pseudo-row in each class."""
    return np.log((sizes + 1 / sizes.shape[1]) / (sizes.sum() + len(sizes)))


def _evidence(counts: Floats) -> Floats:
    """Give log P(vote | component), as (voted classes x members, components)."""
    tables = counts + _pseudo_counts(counts)
    tables /= tables.sum(axis=2, keepdims=True)
    return np.log(tables, out=tables).reshape(-1, tables[0, 0].size).T.copy()


def _accuracies(counts: Floats) -> Floats:
    """Give each member's chance to be right and to be wrong, as (2, members)."""
    is_right = np.eye(len(counts))
    tallies = np.tensordot([is_right, 1 - is_right], counts.sum(axis=1))
    cast = tallies.sum(axis=0) + _PSEUDO_VOTES
    # The average is over members, not votes, or one busy spammer would set it.
    average = tallies @ (_PSEUDO_VOTES / cast) + 1
    return (tallies + _PSEUDO_VOTES * average[:, None] / average.sum()) / cast


def _pseudo_counts(counts: Floats) -> Floats:
    """Give the prior that is added to the counts: the votes to expect of each member.

    With one kind, that is the average member's confusion matrix, moved to the member's
    own accuracy and own favourite answers. With several, errors are spread evenly, as
    nothing else keeps one class's kinds from taking over the items of another.
    """
    n_classes, n_kinds = counts.shape[:2]
    is_wrong = 1 - np.eye(n_classes, dtype=np.intp)[:, None]
    chances = _accuracies(counts) / [[1], [max(n_classes - 1, 1)]]
    if n_kinds > 1:
        return _PSEUDO_VOTES_PER_CLASS * n_classes * chances[is_wrong]

    cast = counts.sum(axis=2, keepdims=True)
    average = (counts / (cast + _PSEUDO_VOTES)).sum(axis=3) + chances[is_wrong, -1]
    table = average[..., None] * (chances / chances[:, -1:])[is_wrong]
    table /= table.sum(axis=2, keepdims=True)
    given = counts.sum(axis=0)
    foreseen = (table * cast).sum(axis=0)
    table *= (given + _PSEUDO_VOTES) / (foreseen + _PSEUDO_VOTES)
    table *= _PSEUDO_VOTES / table.sum(axis=2, keepdims=True)
    return table
