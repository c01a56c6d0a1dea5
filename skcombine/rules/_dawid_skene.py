"""Learning who is right from the votes alone, by expectation-maximisation (EM).

Items of one class and one hidden kind form a component. Throughout, counts and tables
are (true class, kind, voted class, member), and end with an extra member who has cast
no vote. Its table is the prior alone, which makes it the average member.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from skcombine._arguments import check_count, check_not_negative
from skcombine._engines.calibration import affordable_rows
from skcombine._engines.engine import Engine, rows_in_block
from skcombine._engines.keyword_vote import (
    KeywordVoteEngine,
    keyword_members,
    votes_by_class,
)
from skcombine._guards.sampling import is_unlike_the_rest
from skcombine._messages import listing, warn
from skcombine._outputs.outputs import Outputs
from skcombine._outputs.panel import Panel
from skcombine._outputs.table import OutputTable
from skcombine._types import Floats, Indices, Mask, Seed
from skcombine.exceptions import QualityWarning
from skcombine.rules._base import ADDS_UP, Abilities, BlockwiseRule

_MOST_TABLE_CELLS = 25_000_000
_MOST_ROW_CELLS = 250_000_000

_IMAGINED_VOTES = 6  # steady an accuracy, and each row of a confusion matrix
_IMAGINED_VOTES_PER_CLASS = 5  # steady the thinner rows of a model with several kinds
_IMAGINED_ROWS = 10
_LEAST_GAIN = 1e-3  # in log likelihood per vote; kinds that gain less only blur classes
_DAMPING = 0.35
_SAME_FIT = 0.1  # the share of rows on which two fits may differ and count as one
_OVERTURNED = 1 / 3
_LEAST_ODDS = 100  # in favour of a fit that was passed over, to warn of it


class DawidSkene(BlockwiseRule):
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
    but it promises no error rate.

    Labels may be chosen, such as those of the most doubtful items. If the labelled rows
    are plainly unlike the rest, `d` stays 0.35. Labels that were chosen by doubt cannot
    overturn the majority, as random ones can, and `fit` warns if they contradict it.

    Members that only ever name one class, as keyword rules do, are not raters. If they
    cast over a fifth of the votes, `fit` warns and the rule becomes a plain vote, with
    ties going to the class that is voted least. The attributes then take the vote
    shares for the unknown classes. Raters who blindly give one answer do not count.

    The rule is for many independent raters, most of whom are better than chance. With
    language models as judges, or classifiers that share training data, it often loses
    to the plain vote; label some rows and use `WeightedVote` or `NaiveBayes` there.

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
    random_state : int, RandomState or None, default=0
        Seeds the first split of the items into kinds.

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

    _tie_order_: Indices | None = None  # set only where the plain vote stands in

    def __init__(
        self,
        n_components: int = 3,
        max_iter: int = 100,
        tol: float = 1e-4,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(
        self, outputs: Outputs, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from the votes and any labels (-1 is no label), and return self."""
        table, truth, weight = self._check_fit(outputs, y, sample_weight)
        self._check_size(len(outputs), "rows", outputs.n_classes, _MOST_ROW_CELLS)
        crowd = _Crowd(table, truth, weight)
        if len(keywords := keyword_members(table, weight)):
            self._fit_vote(crowd, [table.member_names[j] for j in keywords])
        else:
            self._fit_em(crowd)
        return self

    def _fit_vote(self, crowd: "_Crowd", keywords: list[str]) -> None:
        warn(
            f"The members {listing(keywords)} each vote for one class only, as keyword "
            "rules do. They are not raters, and DawidSkene cannot learn from them, so "
            "it uses the plain vote, with ties going to the class that is voted least. "
            "To learn from when they vote, fit rules.NaiveBayes(silence='evidence') on "
            "labelled rows.",
            QualityWarning,
        )
        counts, sizes = crowd.count(crowd.as_voted(crowd.weight + crowd.lone_weight))
        self._describe(counts, counts, sizes)
        self.n_iter_ = 0
        self._tie_order_ = counts.sum(axis=(0, 1, 3)).round(6).argsort(kind="stable")

    def _fit_em(self, crowd: "_Crowd") -> None:
        if not crowd.weight.any():
            raise ValueError(
                "DawidSkene learns by comparing votes with each other or with labels, "
                "but no row has two votes or a label. Have some items rated twice, "
                "give some labels in y, or use rules.Vote()."
            )
        model = self._best_model(crowd)
        if model.change > self.tol:
            warn(
                f"DawidSkene has not settled after max_iter={self.max_iter} rounds: "
                f"the last changed the class probabilities by {model.change:.2g} on "
                f"average, and tol is {self.tol:g}. Raise max_iter or tol.",
                ConvergenceWarning,
            )

        counts, sizes = model.counts, model.sizes
        self._describe(counts, counts + crowd.lone_counts(model), sizes)
        self.n_iter_, self._tie_order_ = model.n_iter, None
        self._evidence_, self._bias_ = _evidence(counts), np.log(_shares(sizes))
        self._damping_ = crowd.damping(model)

    def _best_model(self, crowd: "_Crowd") -> "_Model":
        start = crowd.start()
        plain = crowd.fit(start.copy(), self.max_iter, self.tol)
        model = self._with_kinds(crowd, plain, start)
        if not crowd.is_chosen_by_doubt:
            return model
        # On doubtful rows even good members look no better than chance, so a start from
        # their labels can as well end in the mirror image of the truth.
        start = crowd.as_voted(crowd.weight)
        voted = crowd.fit(start.copy(), self.max_iter, self.tol)
        if plain.distance(voted) <= _SAME_FIT:
            return model
        voted = self._with_kinds(crowd, voted, start)
        is_likelier = crowd.gain(voted, model) > math.log(_LEAST_ODDS)
        if is_likelier and model.distance(voted) > _SAME_FIT:
            warn(
                "The labels speak against the majority of the votes, but the labelled "
                "rows are not a random sample, so DawidSkene follows the votes. That "
                "is right if you labelled the rows that it got wrong. If most members "
                "may be wrong, fit it with the labels of randomly drawn rows only.",
                QualityWarning,
            )
        return voted

    def _with_kinds(self, crowd: "_Crowd", plain: "_Model", start: Floats) -> "_Model":
        """Fit several kinds of item too, and keep the better model."""
        if self.n_components == 1:
            return plain
        start = crowd.split(start, self.n_components, self.random_state)
        rival = crowd.fit(start, self.max_iter, self.tol)
        if crowd.is_chosen_by_doubt and rival.distance(plain) > _OVERTURNED:
            return plain  # with kinds, EM can creep to the mirror image from any start
        return rival if crowd.gain(plain, rival, _LEAST_GAIN) > 0 else plain

    def _describe(self, counts: Floats, with_lone: Floats, sizes: Floats) -> None:
        self.accuracies_ = _accuracies(counts)[0, :-1]
        self.confusion_matrices_ = with_lone.sum(axis=1).transpose(2, 0, 1)[:-1].copy()
        self.class_prior_ = _shares(sizes).sum(axis=1)

    def _declared(self) -> Abilities:
        return ADDS_UP._replace(
            learns=True, trusts_new_members=True, settles=False, exports=False
        )

    def _check_arguments(self, panel: Panel) -> None:
        check_count("n_components", self.n_components)
        check_count("max_iter", self.max_iter)
        check_not_negative("tol", self.tol)
        if not isinstance(self.random_state, np.random.RandomState | None):
            check_count("random_state", self.random_state, least=0, most=2**32 - 1)
        n_members, n_classes = len(panel.names), len(panel.classes)
        self._check_size(n_members, "members", n_classes**2, _MOST_TABLE_CELLS)

    def _check_size(self, count: int, name: str, cells: int, most: int) -> None:
        needed = count * cells * int(self.n_components)
        if needed > most:
            raise ValueError(
                f"DawidSkene needs {needed:,} numbers for {count:,} {name} with this "
                f"many classes and n_components={self.n_components}, over the limit "
                f"of {most:,}. Use fewer {name}, classes or components, or "
                "rules.Vote()."
            )

    def _engine(self, table: OutputTable) -> Engine:
        if self._tie_order_ is not None:
            return KeywordVoteEngine(self._tie_order_, table)
        return _DampedEngine(self._evidence_, self._bias_, self._damping_, table)


class _DampedEngine(Engine):
    """Adds the votes' evidence, pools the kinds, and damps by the number of votes."""

    def __init__(
        self, evidence: Floats, bias: Floats, damping: float, table: OutputTable
    ) -> None:
        super().__init__(table.panel, rows_in_block(bias.size))
        self.evidence, self.bias, self.damping = evidence, bias, damping

    def block_support(self, block: OutputTable) -> Floats:
        votes = _vote_matrix(block, len(self.evidence) // len(self.bias) - 1)
        n_votes = np.diff(votes.indptr)
        scores = _pool_kinds(_log_scores(votes, self.evidence, self.bias))
        scores /= _divisor(self.damping, n_votes)
        return special.softmax(scores, axis=0) * (n_votes > 0)


class _Model(NamedTuple):
    """Where EM ended. ``expected`` is each row's weight, shared among components."""

    expected: Floats  # (rows, classes, kinds)
    counts: Floats
    sizes: Floats  # (classes, kinds)
    n_iter: int
    change: float

    def distance(self, other: Self) -> float:
        """Give the share of the rows' weight that two models class differently."""
        ours, theirs = self.expected.sum(axis=2), other.expected.sum(axis=2)
        return float(np.abs(ours - theirs).sum() / (2 * ours.sum()))


class _Crowd:
    """The votes, labels and weights that the models are fitted to and judged on."""

    def __init__(self, table: OutputTable, truth: Indices, weight: Floats) -> None:
        self.n_classes = table.n_classes
        self.votes = _vote_matrix(table, len(table.member_names))
        self.n_votes = np.diff(self.votes.indptr)
        self.truth, self.is_labelled = truth, truth >= 0
        # A lone vote with no label says nothing about who is right, and makes EM drift.
        self.weight = weight * (self.is_labelled | (self.n_votes > 1))
        self.lone_weight = weight - self.weight
        self.table = table
        self.has_labels = bool(self.weight[self.is_labelled].any())
        self.has_chosen_labels = self.is_chosen_by_doubt = False
        if self.has_labels:
            rows = (weight > 0) & (self.n_votes > 0)
            shares = votes_by_class(table)[rows] / self.n_votes[rows, None]
            self.has_chosen_labels, self.is_chosen_by_doubt = (
                is_unlike_the_rest(summary, self.is_labelled[rows])
                for summary in (shares, shares.max(axis=1, keepdims=True))
            )
            self.is_chosen_by_doubt &= self.has_chosen_labels

    def as_voted(self, weight: Floats) -> Floats:
        """Give each row's weight to its label, or share it as its votes are shared."""
        shares = votes_by_class(self.table)
        shares[self.is_labelled] = np.eye(self.n_classes)[self.truth[self.is_labelled]]
        shares *= (weight / np.maximum(shares.sum(axis=1), 1))[:, None]
        return shares[:, :, None]

    def start(self) -> Floats:
        """Share each row's weight among the classes, in one kind."""
        if not self.has_labels:
            return self.as_voted(self.weight)
        # A few labels cannot pull EM out of a wrong majority, so they go first: for
        # one round, all the other rows together count as only a few.
        weight, is_open = self.weight.copy(), ~self.is_labelled
        weight[is_open] *= _IMAGINED_ROWS / (weight[is_open].sum() + _IMAGINED_ROWS)
        return self.fit(self.as_voted(weight), 1, 0).expected

    def split(self, start: Floats, n_kinds: int, seed: Seed) -> Floats:
        """Split the start almost evenly, so that only real differences grow into kinds.

        The chance is in the votes, not the rows: equal rows split alike, so a weight
        of two is the same as a repeated row, and the order of the rows is immaterial.
        """
        shape = self.votes.shape[1], self.n_classes * n_kinds
        nudges = self.votes @ check_random_state(seed).normal(scale=0.3, size=shape)
        nudges /= np.sqrt(np.maximum(self.n_votes, 1))[:, None]
        odds = np.exp(nudges, out=nudges).reshape(-1, self.n_classes, n_kinds)
        odds *= start / (odds @ np.ones((n_kinds, 1)))
        return odds

    def fit(self, expected: Floats, max_iter: int, tol: float) -> _Model:
        """Run EM from a start, which is overwritten.

        Plain EM crawls where votes are few. So each round carries the counts on in the
        direction of the last, ever further until it overshoots (Nesterov's momentum).
        """
        step = rows_in_block(expected[0].size)
        spans = [slice(first, first + step) for first in range(0, len(expected), step)]
        blocks = [(rows, self.votes[rows]) for rows in spans]
        by_class = np.einsum("rkm->kr", expected).copy()
        counts, sizes = ahead = self.count(expected)
        n_iter, streak, change = 0, 0, math.inf
        while n_iter < max_iter and change > tol:
            evidence, bias = _evidence(ahead[0]), np.log(_shares(ahead[1]))
            n_iter, change = n_iter + 1, 0.0
            for rows, votes in blocks:
                scores = self._hold_labels(_log_scores(votes, evidence, bias), rows)
                scores -= scores.max(axis=(0, 1))
                odds = np.exp(scores, out=scores)
                odds *= self.weight[rows] / odds.sum(axis=(0, 1))
                expected[rows], now = odds.transpose(2, 0, 1), odds.sum(axis=1)
                change += np.abs(now - by_class[:, rows]).sum()
                by_class[:, rows] = now
            change /= self.weight.sum() * self.n_classes

            before, (counts, sizes) = (counts, sizes), self.count(expected)
            moves = counts - before[0], sizes - before[1]
            streak = streak + 1 if np.vdot(counts - ahead[0], moves[0]) > 0 else 0
            momentum = streak / (streak + 3)
            ahead = (
                np.maximum(counts + momentum * moves[0], 0),
                np.maximum(sizes + momentum * moves[1], 0),
            )
        return _Model(expected, counts, sizes, n_iter, change)

    def gain(self, model: _Model, rival: _Model, toll: float = 0.0) -> float:
        """Give the rival's lead in left-out log likelihood, less a toll per vote."""
        rows = self._sample(
            self.weight > 0, max(model, rival, key=lambda m: m.sizes.size)
        )
        gains = np.subtract(*(self._likelihoods(m, rows) for m in (rival, model)))
        return float((gains - toll * self.n_votes[rows]) @ self.weight[rows])

    def damping(self, model: _Model) -> float:
        """Fit the damping to the labelled rows, drawing it toward the usual value."""
        is_usable = self.is_labelled & (self.n_votes > 1) & (self.weight > 0)
        if self.has_chosen_labels or not is_usable.any():
            return _DAMPING
        rows = self._sample(is_usable, model)
        scores = _pool_kinds(self._left_out_scores(model, rows))
        margins = scores - scores[self.truth[rows], np.arange(len(rows))]

        def slope(log_ratio: float) -> float:
            """Differentiate the log loss plus ``2 * log_ratio ** 2``."""
            divisor = _divisor(_DAMPING * math.exp(log_ratio), self.n_votes[rows])
            mean = (special.softmax(margins / divisor, axis=0) * margins).sum(axis=0)
            return 4 * log_ratio - mean * (divisor - 1) / divisor**2 @ self.weight[rows]

        # Any more, and real differences between classes would pass for ties.
        most = 8.0
        if slope(most) <= 0 or slope(-most) >= 0:
            return _DAMPING * math.exp(-most if slope(-most) >= 0 else most)
        return _DAMPING * math.exp(optimize.brentq(slope, -most, most, xtol=1e-14))

    def lone_counts(self, model: _Model) -> Floats:
        """Give the expected counts of the lone votes, which EM leaves out."""
        cast = (self.votes.T @ self.lone_weight).reshape(model.counts.shape[2:])
        joint = np.exp(_evidence(model.counts).T) * _shares(model.sizes).reshape(-1, 1)
        return (joint / joint.sum(axis=0)).reshape(model.counts.shape) * cast

    def count(self, expected: Floats) -> tuple[Floats, Floats]:
        """Give the expected counts of votes, and of rows in each component."""
        flat, shape = expected.reshape(len(expected), -1), expected.shape[1:]
        counts = np.ascontiguousarray((self.votes.T @ flat).T)
        sizes = np.ones(len(flat)) @ flat
        return counts.reshape(*shape, self.n_classes, -1), sizes.reshape(shape)

    def _hold_labels(self, scores: Floats, rows: slice | Indices) -> Floats:
        """Rule out all but the true class of each labelled row."""
        if self.is_labelled[rows].any():
            is_other = self.truth[rows] != np.arange(self.n_classes)[:, None, None]
            np.copyto(scores, -np.inf, where=is_other & self.is_labelled[rows])
        return scores

    def _sample(self, is_usable: Mask, model: _Model) -> Indices:
        """Pick the rows to leave out; each vote takes several arrays of components."""
        n_votes = self.n_votes[is_usable].mean()
        return affordable_rows(is_usable, 16 * (1 + n_votes) * model.sizes.size)

    def _likelihoods(self, model: _Model, rows: Indices) -> Floats:
        """Give the log probability of each left-out row's votes and label."""
        scores = self._hold_labels(self._left_out_scores(model, rows), rows)
        return special.logsumexp(scores, axis=(0, 1))

    def _left_out_scores(self, model: _Model, rows: Indices) -> Floats:
        """Score rows as `_log_scores` does, but take each out of the counts first."""
        votes = self.votes[rows].tocoo()
        codes, members = np.divmod(votes.col, model.counts.shape[-1])
        own = model.expected[rows] / np.maximum(self.weight[rows], 1)[:, None, None]
        own = own.transpose(1, 2, 0)[:, :, votes.row]
        imagined = _imagined_votes(model.counts)
        alike = np.maximum(model.counts[:, :, codes, members] - own, 0)
        alike += imagined[:, :, codes, members]
        cast = np.maximum(model.counts.sum(axis=2)[:, :, members] - own, 0)
        alike /= cast + imagined.sum(axis=2)[:, :, members]
        evidence = np.log(alike, out=alike).reshape(model.sizes.size, -1).T
        cells = votes.data, (votes.row, np.arange(votes.nnz))
        each_vote = sparse.csr_array(cells, shape=(len(rows), votes.nnz))
        return _log_scores(each_vote, evidence, np.log(_shares(model.sizes)))


def _vote_matrix(table: OutputTable, n_known: int) -> Any:
    """Mark the votes in a sparse (rows, voted classes x members) matrix."""
    rows, members, codes = table.triples()
    columns = codes.astype(np.intp) * (n_known + 1) + np.minimum(members, n_known)
    starts = np.concatenate([[0], np.bincount(rows, minlength=len(table)).cumsum()])
    shape = len(table), table.n_classes * (n_known + 1)
    return sparse.csr_array((np.ones(len(rows)), columns, starts), shape=shape)


def _log_scores(votes: Any, evidence: Floats, bias: Floats) -> Floats:
    """Give the (classes, kinds, rows) log probability of a component and the votes."""
    scores = np.add((votes @ evidence).T, bias.reshape(-1, 1), order="C")
    return scores.reshape(*bias.shape, -1)


def _pool_kinds(scores: Floats) -> Floats:
    return scores[:, 0] if scores.shape[1] == 1 else special.logsumexp(scores, axis=1)


def _divisor(damping: float, n_votes: Indices) -> Floats:
    return 1 + damping * np.maximum(n_votes - 1.0, 0)


def _shares(sizes: Floats) -> Floats:
    """Give each component's probability, with one imagined row in each class."""
    return (sizes + 1 / sizes.shape[1]) / (sizes.sum() + len(sizes))


def _evidence(counts: Floats) -> Floats:
    """Give log P(vote | component), as (voted classes x members, components)."""
    tables = counts + _imagined_votes(counts)
    tables /= tables.sum(axis=2, keepdims=True)
    return np.log(tables, out=tables).reshape(-1, tables[0, 0].size).T.copy()


def _accuracies(counts: Floats) -> Floats:
    """Give each member's chance to be right and to be wrong, as (2, members)."""
    is_right = np.eye(len(counts))
    tallies = np.tensordot([is_right, 1 - is_right], counts.sum(axis=1))
    cast = tallies.sum(axis=0) + _IMAGINED_VOTES
    # The average is over members, not votes, or one busy spammer would set it.
    average = tallies @ (_IMAGINED_VOTES / cast) + 1
    return (tallies + _IMAGINED_VOTES * average[:, None] / average.sum()) / cast


def _imagined_votes(counts: Floats) -> Floats:
    """Give the prior that is added to the counts: the votes to expect of each member.

    With one kind, that is the average member's confusion matrix, moved to the member's
    own accuracy and own favourite answers. With several, errors are spread evenly, as
    nothing else keeps one class's kinds from taking over the items of another.
    """
    n_classes, n_kinds = counts.shape[:2]
    is_wrong = 1 - np.eye(n_classes, dtype=np.intp)[:, None]
    chances = _accuracies(counts) / [[1], [max(n_classes - 1, 1)]]
    if n_kinds > 1:
        return _IMAGINED_VOTES_PER_CLASS * n_classes * chances[is_wrong]

    cast = counts.sum(axis=2, keepdims=True)
    average = (counts / (cast + _IMAGINED_VOTES)).sum(axis=3) + chances[is_wrong, -1]
    table = average[..., None] * (chances / chances[:, -1:])[is_wrong]
    table /= table.sum(axis=2, keepdims=True)
    given, foreseen = counts.sum(axis=0), (table * cast).sum(axis=0)
    table *= (given + _IMAGINED_VOTES) / (foreseen + _IMAGINED_VOTES)
    table *= _IMAGINED_VOTES / table.sum(axis=2, keepdims=True)
    return table
