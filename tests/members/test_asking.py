"""Members are asked as little as can be, side by side, and may fail."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcombine import (
    CertifiedAlphaClassifier,
    Combiner,
    Judge,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.theory import simulate_votes
from tests.pools import (
    STEPS,
    Spy,
    columns,
    each_combiner,
    each_label_combiner,
    each_learned,
    pool,
)

Y = STEPS.ravel()
FROZEN_COPY = FrozenEstimator(FunctionTransformer(np.copy))


class Flaky:
    """Reads its vote from X, unless it is down."""

    classes_ = np.arange(3)

    def __init__(self, is_down=False):
        self.is_down = is_down

    def predict_proba(self, X):
        if self.is_down:
            raise TimeoutError("no reply")
        return 0.1 + 0.7 * np.eye(3)[X[:, 0]]

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


@each_combiner
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_member_that_raises_has_missing_votes(combiner, n_jobs):
    first, second = Flaky(), Flaky()
    model = combiner([("a", first), ("b", second)], on_error="missing", n_jobs=n_jobs)
    outputs = model.fit(STEPS, Y).transform(STEPS).astype(float)
    outputs[:, : outputs.shape[1] // 2] = np.nan
    expected = (
        combiner("precomputed").fit(model.transform(STEPS), Y).predict_proba(outputs)
    )
    first.is_down = True
    with pytest.warns(UserWarning, match="Member 'a' raised TimeoutError") as caught:
        assert_allclose(model.predict_proba(STEPS), expected)
    assert [warning.filename for warning in caught] == [__file__]
    second.is_down = True
    with pytest.raises(TimeoutError, match="no reply"):
        model.predict(STEPS)


@each_label_combiner
def test_the_early_exit_goes_on_past_a_member_that_raises(combiner):
    members = [(name, Flaky()) for name in "abc"]
    model = combiner(members, on_error="missing", early_exit=True).fit(STEPS, Y)
    members[0][1].is_down = True
    with pytest.warns(UserWarning, match="Member 'a' raised"):
        assert_array_equal(model.predict(STEPS), Y)


class Mute(Spy):
    def predict(self, X):
        raise OSError("no connection")


class Unfit(Spy):
    def fit(self, X, y):
        raise OSError("no disk")


@each_learned
@pytest.mark.filterwarnings("ignore:There is no usable vote")
def test_failures_in_fit(combiner, tmp_path):
    members = [("down", Flaky(True)), ("mute", Mute()), pool()[2]]
    model = combiner(members, on_error="missing", memory=tmp_path)
    with pytest.warns(UserWarning, match="raised") as caught:
        model.fit(STEPS, Y)
    assert [str(w.message).split("'")[1] for w in caught[1:3]] == ["down", "mute"]
    with pytest.raises(OSError, match="no connection"):  # the failure was not cached
        model.set_params(down="drop", on_error="raise").fit(STEPS, Y)
    with pytest.raises(OSError, match="no disk"):
        model.set_params(mute=Unfit(), on_error="missing").fit(STEPS, Y)
    with pytest.raises(ValueError, match="on_error must be one of"):
        model.set_params(on_error="skip").fit(STEPS, Y)


def test_a_failure_is_not_silence():
    bayes = NaiveBayesCombiner(columns(1), silence="evidence")
    lenient = Judge(lambda row: row[0], on_error="missing")
    nested = VotingCombiner(columns(1), on_error="missing")
    with pytest.raises(ValueError, match="silence='evidence' cannot be used"):
        clone(bayes).fit(STEPS, Y).set_params(on_error="missing").predict(STEPS)
    for changes in {"on_error": "missing"}, {"m0": lenient}, {"m0": nested}:
        with pytest.raises(ValueError, match="silence='evidence' cannot be used"):
            clone(bayes).set_params(**changes).fit(STEPS, Y)


@pytest.mark.parametrize("n_jobs", [6, -1])
def test_members_are_asked_side_by_side_about_one_row(n_jobs):
    meeting = threading.Barrier(max(n_jobs, 1), timeout=20)

    def member(X):
        meeting.wait()
        return [get_config()["assume_finite"]] * len(X)

    members = [(f"m{index}", member) for index in range(6)]
    with config_context(assume_finite=True):
        model = WeightedVoteCombiner(members, n_jobs=n_jobs, classes=[False])
        assert model.fit([[0]] * 2, [True] * 2).predict([[0]])


class Counting:
    """Answers in words of growing length, and notes the ids that it is asked about."""

    def __init__(self, words):
        self.words, self.asked = words, []

    def __call__(self, X):
        self.asked += X[:, 0].tolist()
        return np.array([self.words[row] for row in X[:, 0]])


@pytest.mark.filterwarnings("ignore:No alpha can be certified|Always answering")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: TunedAlphaClassifierCV(m, min_coverage=0.5),
        lambda m: TunedAlphaClassifierCV(
            make_pipeline("passthrough", m), reject_cost=0.2, n_jobs=2
        ),
        lambda m: LeastCostClassifierCV(
            m, cv=ShuffleSplit(3, test_size=0.5, random_state=0)
        ),
        lambda m: LeastCostClassifierCV(make_pipeline(FROZEN_COPY, m)),
        lambda m: CertifiedAlphaClassifier(m, random_state=0),
        lambda m: NaiveBayesCombiner([("inner", m)], n_jobs=2),
        lambda m: TunedAlphaClassifierCV(
            WeightedVoteCombiner([("inner", m)]), reject_cost=0.2
        ),
    ],
)
@pytest.mark.parametrize("kind", [VotingCombiner, WeightedVoteCombiner])
def test_no_trained_member_is_asked_twice_about_a_row(wrap, kind):
    votes, y = simulate_votes([0.8, 0.7, 0.7], 60, n_classes=3, random_state=0)
    order, words = np.argsort(votes[:, 0]), np.array(["a", "bb", "ccc"])
    votes, y, ids = words[votes[order]], words[y[order]], np.arange(60)[:, None]
    members = [(f"m{index}", Counting(own)) for index, own in enumerate(votes.T)]
    model = wrap(kind(members, early_exit=True)).fit(ids, y)
    for _, member in members:
        assert len(member.asked) == len(set(member.asked))
    assert members[0][1].asked
    if not isinstance(model, NaiveBayesCombiner):
        stored = wrap(kind("precomputed")).fit(votes, y)
        assert_allclose(model.predict_proba(ids), stored.predict_proba(votes))


def test_a_member_that_is_down_is_not_tried_on_every_fold():
    calls = []

    def down(X):
        calls.append(len(X))
        raise TimeoutError

    vote = VotingCombiner([("down", down), *columns(1)], on_error="missing")
    with pytest.warns(UserWarning, match="'down' raised"):
        TunedAlphaClassifierCV(vote, reject_cost=0.2).fit(STEPS, Y)
    assert len(calls) == 1
    short = VotingCombiner([("short", lambda X: [0])])
    with pytest.raises(ValueError, match="one label for each row"):
        TunedAlphaClassifierCV(short, reject_cost=0.2).fit(STEPS, Y)


class Scores:
    def __init__(self, index):
        self.index, self.calls = index, 0

    def predict_proba(self, X):
        self.calls += 1
        return np.column_stack([1 - X[:, self.index], X[:, self.index]])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def with_two_harmful_members():
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = np.clip(0.3 + 0.4 * y[:, None] + random.normal(0, 0.25, (400, 5)), 0.01, 0.99)
    X[:, 1], X[:, 3] = 1 - X[:, 1], 1 - X[:, 3]
    return X, y, [(f"m{index}", Scores(index)) for index in range(5)]


@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote([1, 0, 2, 0, 1], share_of="cast"),
        rules.Borda([1, 0, 2, 0, 1]),
        rules.SoftVote("product", [1, 0, 2, 0, 1]),
        rules.LearnedSoftVote(),
    ],
    ids=repr,
)
def test_members_with_no_say_are_not_asked_and_can_be_pruned(rule):
    X, y, members = with_two_harmful_members()
    model = Combiner(members, rule, early_exit=True).fit(X, y)
    outputs = model.transform(X).astype(float)
    stored = Combiner("precomputed", rule).fit(outputs, y)
    before = [member.calls for _, member in members]
    model.predict(X), model.predict_support(X)
    assert_allclose(model.predict_proba(X), stored.predict_proba(outputs))
    was_asked = [m.calls > calls for (_, m), calls in zip(members, before, strict=True)]
    assert was_asked == [True, False, True, False, True]

    pruned = model.prune()
    assert (pruned.member_names_, len(model.estimators_)) == (["m0", "m2", "m4"], 5)
    assert pruned.named_estimators_.m1 == pruned.named_estimators.m1 == "drop"
    assert_allclose(pruned.prune().predict_proba(X), model.predict_proba(X))
    assert_allclose(
        stored.prune().predict_proba(pruned.transform(X)), model.predict_proba(X)
    )
    outputs[::2, : outputs.shape[1] // 5] = np.nan
    assert_allclose(
        stored.prune().predict_proba(outputs), stored.predict_proba(outputs)
    )


def test_the_learned_soft_vote_shows_its_weights():
    X, y, members = with_two_harmful_members()
    soft = SoftVoteCombiner(members, rule="learned").fit(X, y)
    assert (soft.weights_ > 0).tolist() == [True, False, True, False, True]
    assert_allclose(soft.prune().weights_, soft.weights_[::2])
    assert soft.weights_.sum() == pytest.approx(1)


@each_learned
def test_pruning_what_the_discount_gives_no_say(combiner):
    votes, y = simulate_votes([0.8, 0.8, 0.8], 3000, random_state=0)
    # It repeats every error of the first member, so beside that one it only misleads.
    votes = np.column_stack([votes, np.where(np.arange(3000) % 8, votes[:, 0], 1 - y)])
    model = combiner(columns(4), calibration="discount").fit(votes, y)
    assert model.discounts_[3] == 0
    assert_allclose(model.prune().predict_proba(votes), model.predict_proba(votes))
    assert model.prune().discounts_.tolist() == model.discounts_[:3].tolist()
    # It is asked only where nobody else votes, to tell a vote from none.
    rows = np.array([[1, 1, 1, 1], [np.nan] * 3 + [1], [np.nan] * 4])
    assert_allclose(model.predict_support(rows).sum(axis=1), [1, 1, 0])
    assert model.estimators_[3].rows_asked == [3000, 2]


def test_nan_is_refused_even_if_the_member_that_refuses_it_has_no_say():
    vote = VotingCombiner(pool()[1:], weights=[0, 1]).fit(STEPS, Y)
    with pytest.raises(ValueError, match="NaN"):
        vote.predict(np.array([[np.nan]]))
    assert vote.prune().predict(np.array([[np.nan]])) in Y
