"""A user's rule learns in batches if it can, and no shortcut skips its methods."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from skcombine import Combiner, rules
from skcombine.export import to_onnx
from tests.pools import columns, gappy_votes, noisy_data, pool

pytestmark = pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")

VOTES, Y = gappy_votes(0, 90)
BATCHES = np.split(np.arange(90), 3)


class Counting(rules.Rule):
    """Each vote counts as much as its member's right votes so far."""

    def partial_fit(self, outputs, y, sample_weight=None):
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        vars(self).setdefault("hits_", np.zeros(len(outputs.member_names)))
        self.hits_ += weight @ (outputs.values == y[:, None])
        return self

    def support(self, outputs):
        voted = outputs.values[:, :, None] == np.arange(outputs.n_classes)
        return np.average(voted, axis=1, weights=self.hits_ + 1)


class CountingAfresh(Counting):
    def fit(self, outputs, y, sample_weight=None):
        self.hits_, self.was_fitted_ = np.zeros(len(outputs.member_names)), True
        return self.partial_fit(outputs, y, sample_weight)


class WithBoth(CountingAfresh):
    fit, partial_fit = CountingAfresh.fit, Counting.partial_fit


class Unweighted(Counting):
    def partial_fit(self, outputs, y):
        return super().partial_fit(outputs, y)


class Tiring(Counting):
    def partial_fit(self, outputs, y, sample_weight=None):
        super().partial_fit(outputs, y, sample_weight)
        if len(y) < 10:
            raise ArithmeticError("too few rows")
        return self


@pytest.mark.parametrize("members", ["precomputed", columns(5)], ids=["stored", "live"])
@pytest.mark.parametrize(
    ("rule", "weight"),
    [
        (Counting(), None),
        (Counting(), np.arange(90) % 4),
        (WithBoth(), np.arange(90) % 4),
        (Unweighted(), None),
    ],
)
def test_batches_and_one_fit_count_the_same(members, rule, weight):
    hits = (np.ones(90) if weight is None else weight) @ np.equal(VOTES, Y[:, None])
    model = Combiner(members, rule)
    for rows in BATCHES:
        part = None if weight is None else weight[rows]
        model.partial_fit(VOTES[rows], Y[rows], sample_weight=part)
    assert_array_equal(model.rule_.hits_, hits)
    expected = np.average(VOTES[:, :, None] == [0, 1, 2], axis=1, weights=hits + 1)
    assert_allclose(model.predict_support(VOTES), expected)
    assert_array_equal(model.fit(VOTES, Y, sample_weight=weight).rule_.hits_, hits)
    assert hasattr(model.rule_, "was_fitted_") == isinstance(rule, WithBoth)
    model.partial_fit(VOTES, Y, sample_weight=weight)
    assert_array_equal(model.rule_.hits_, 2 * hits)
    assert not hasattr(rule, "hits_")


def test_incremental_members_vote_on_a_batch_before_they_learn_from_it():
    X, y = noisy_data(90)
    X, alone, hits = np.abs(X), [GaussianNB(), MultinomialNB()], np.zeros(2)
    model = Combiner([("a", GaussianNB()), ("b", MultinomialNB())], Counting())
    for rows in BATCHES:
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        for position, member in enumerate(alone):
            if rows[0]:
                hits[position] += np.sum(member.predict(X[rows]) == y[rows])
            member.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        assert_array_equal(model.rule_.hits_, hits)
    assert_array_equal(model.transform(X).T, [member.predict(X) for member in alone])
    assert not hasattr(Combiner(pool(), Counting()), "partial_fit")


@pytest.mark.parametrize("n_batches", [0, 2])
def test_a_batch_that_the_rule_fails_on_changes_nothing(n_batches):
    X, y = noisy_data(90)
    model = Combiner([("a", GaussianNB())], Tiring())
    for rows in BATCHES[:n_batches]:
        model.partial_fit(X[rows], y[rows])
    before = pickle.dumps(model)
    with pytest.raises(ArithmeticError, match="too few rows"):
        model.partial_fit(X[-9:], y[-9:], classes=[0, 1, 2])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "parent", [rules.Vote, rules.WeightedVote, rules.NaiveBayes, Counting]
)
def test_batches_never_skip_a_subclasses_fit(parent):
    class OwnFit(parent):
        def fit(self, outputs, y, sample_weight=None):
            self.n_rows_ = len(y)
            return super().fit(outputs, y, sample_weight)

    class Grandchild(OwnFit):
        pass

    assert hasattr(Combiner("precomputed", parent()), "partial_fit")
    for rule in OwnFit(), Grandchild():
        model = Combiner("precomputed", rule)
        assert not hasattr(model, "partial_fit")
        assert model.fit(VOTES, Y).rule_.n_rows_ == 90
        assert not hasattr(model, "partial_fit")


class LastWord:
    """Believes the last member, whatever weight the rule gave it."""

    def support(self, outputs):
        last = outputs.values[:, -1]
        return last if last.ndim == 2 else np.eye(outputs.n_classes)[last]


@pytest.mark.parametrize(
    ("parent", "arguments"),
    [
        (rules.Vote, {"weights": [5, 1, 0]}),
        (rules.WeightedVote, {}),
        (rules.NaiveBayes, {}),
        (rules.SoftVote, {"weights": [5, 1, 0]}),
        (rules.Borda, {"weights": [5, 1, 0]}),
        (rules.LearnedSoftVote, {}),
        (rules.GreedySelection, {"max_members": 1}),
    ],
)
@pytest.mark.parametrize("is_mixin", [False, True])
def test_no_shortcut_skips_a_subclasses_support(parent, arguments, is_mixin):
    X, y = noisy_data(300)
    good = GaussianNB().fit(X[:99], y[:99])
    bad = GaussianNB().fit(X[:30], np.arange(30) % 3)
    members = list(zip("abc", map(FrozenEstimator, [good, good, bad]), strict=True))
    bases = (LastWord, parent) if is_mixin else (parent,)
    kind = type("Own", bases, {} if is_mixin else {"support": LastWord.support})
    model = Combiner(members, kind(**arguments), early_exit=True).fit(X, y)
    assert_array_equal(model.predict(X), bad.predict(X))
    assert model.prune().member_names_ == ["a", "b", "c"]
    assert_array_equal(model.prune().predict(X), bad.predict(X))
    pytest.importorskip("skl2onnx", exc_type=ImportError)
    with pytest.raises(ValueError, match="rule Own cannot be exported"):
        to_onnx(model, X)


@pytest.mark.parametrize("parent", [rules.WeightedVote, rules.NaiveBayes])
def test_a_subclasses_support_still_answers_after_batches(parent):
    votes, y = gappy_votes(0, 90, missing=0)
    model = Combiner("precomputed", type("Own", (LastWord, parent), {})())
    for rows in BATCHES:
        model.partial_fit(votes[rows], y[rows])
    assert_array_equal(model.predict(votes), votes[:, -1])


class Converting(Counting):
    def __init__(self, weights=None):
        self.weights = list(weights)


class Renaming(Counting):
    def __init__(self, weights=None):
        self.shares = weights


@pytest.mark.parametrize("kind", [Converting, Renaming])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_rule_that_cannot_be_cloned_gets_its_own_message(kind, method):
    with pytest.raises((RuntimeError, AttributeError)) as caught:
        getattr(Combiner("precomputed", kind([1, 2])), method)(VOTES, Y)
    (note,) = caught.value.__notes__
    assert f"The rule {kind.__name__} cannot be cloned" in note
    assert "store each argument" in note
    assert "CatBoost" not in note


def test_a_fit_that_calls_super_and_its_own_partial_fit_counts_once():
    class Both(rules.Vote):
        def fit(self, outputs, y, sample_weight=None):
            self.n_rows_ = 0
            super().fit(outputs, y, sample_weight)
            return self.partial_fit(outputs, y)

        def partial_fit(self, outputs, y, sample_weight=None):
            self.n_rows_ += len(y)
            return self

    assert Combiner("precomputed", Both()).fit(VOTES, Y).rule_.n_rows_ == len(Y)
