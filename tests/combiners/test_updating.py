"""A fitted combiner takes in new labels without refitting its members."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.naive_bayes import BernoulliNB, GaussianNB

from skcombine import (
    Combiner,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VoteTable,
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
    each_learned,
    gappy_votes,
    noisy_data,
    pool,
)
from tests.test_estimator_checks import check
from tests.test_pickles import FOLDER, load

Y = STEPS.ravel()


@each_combiner
def test_refit_rule_equals_a_fit_on_frozen_members(combiner):
    X, y = noisy_data(400)
    model = combiner(pool()).fit(X[:200], y[:200])
    members, weight = list(model.estimators_), 1.0 + y[200:]
    frozen = [(name, FrozenEstimator(m)) for name, m in model.named_estimators_.items()]
    expected = combiner(frozen).fit(X[200:], y[200:], sample_weight=weight)
    assert model.refit_rule(X[200:], y[200:], weight) is model
    assert model.estimators_ == members
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


def test_refit_rule_takes_up_a_new_rule_and_new_raters():
    votes, y = gappy_votes(0, 200)
    table = VoteTable.from_wide(pd.DataFrame(votes))
    model = Combiner("precomputed").fit(
        VoteTable.from_wide(pd.DataFrame(votes[:, :2])), y
    )
    model.set_params(rule=rules.NaiveBayes()).refit_rule(table, y)
    expected = NaiveBayesCombiner("precomputed", shrink_to="average").fit(votes, y)
    assert_allclose(model.predict_proba(table), expected.predict_proba(votes))


def in_batches(model, X, y, size, weight=None):
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        model.partial_fit(
            X[rows], y[rows], np.unique(y), None if weight is None else weight[rows]
        )
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote(tie_break="prior"),
        rules.WeightedVote(calibration=None, priors="empirical", shrink_to="average"),
        rules.NaiveBayes(calibration=None, silence="evidence"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("size", [1, 25])
def test_batches_count_what_one_fit_counts(rule, size):
    votes, y = gappy_votes(0, missing=0.4)
    weight = 1.0 + np.arange(len(y)) % 3
    batched = in_batches(Combiner("precomputed", rule), votes, y, size, weight)
    whole = Combiner("precomputed", rule).fit(votes, y, sample_weight=weight)
    assert_allclose(batched.predict_proba(votes), whole.predict_proba(votes))


@each_learned
def test_raters_may_join_in_a_later_batch(combiner):
    votes, y = gappy_votes(0, 200)
    votes[:100, 3:] = np.nan
    model = combiner("precomputed", calibration=None, shrink_to="average")
    expected = model.fit(votes, y).predict_proba(votes)
    model.fit(VoteTable.from_wide(votes[:100, :3]), y[:100])
    model.partial_fit(VoteTable.from_wide(votes[100:]), y[100:])
    assert_allclose(model.predict_proba(VoteTable.from_wide(votes)), expected)


@each_learned
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("calibration", ["temperature", "discount"])
@pytest.mark.parametrize("size", [10, 200])
def test_calibration_follows_the_batches(combiner, calibration, size):
    votes, y = simulate_votes(
        [0.8, 0.75, 0.7, 0.6], 6000, n_classes=3, correlation=0.5, random_state=0
    )
    votes = votes[:, [0, 1, 2, 3, 3, 3]]
    whole = combiner("precomputed", calibration=calibration).fit(votes[:1000], y[:1000])
    batched = combiner("precomputed", calibration=calibration)
    in_batches(batched, votes[:1000], y[:1000], size)
    losses = [
        log_loss(y[1000:], m.predict_proba(votes[1000:])) for m in (batched, whole)
    ]
    assert losses[0] < losses[1] + 0.02
    assert len(pickle.dumps(batched)) < 1.1 * len(pickle.dumps(whole))


def test_a_member_votes_on_a_batch_before_it_learns_from_it():
    X, y = noisy_data(300)
    alone, expected = GaussianNB(), 0
    for rows in np.split(np.arange(300), 3):
        if rows[0]:
            expected += confusion_matrix(y[rows], alone.predict(X[rows]))
        alone.partial_fit(X[rows], y[rows], [0, 1, 2])
    member = GaussianNB()
    bayes = NaiveBayesCombiner([("new", member)]).partial_fit(X[:100], y[:100])
    assert_array_equal(bayes.predict(X), bayes.estimators_[0].predict(X))
    in_batches(bayes, X[100:], y[100:], 100)
    assert_array_equal(bayes.confusion_matrices_[0], expected)
    assert_array_equal(bayes.estimators_[0].theta_, alone.theta_)
    assert not hasattr(member, "theta_")


def test_who_has_partial_fit():
    assert hasattr(SoftVoteCombiner([("a", GaussianNB()), *columns(1)]), "partial_fit")
    for model in (
        VotingCombiner(pool()),
        SoftVoteCombiner("precomputed", rule="learned"),
        Combiner("precomputed", "junk"),
    ):
        assert not hasattr(model, "partial_fit")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("combiner", [SoftVoteCombiner, NaiveBayesCombiner])
def test_the_estimator_checks_of_partial_fit(combiner):
    check(combiner([("a", GaussianNB()), ("b", GaussianNB(var_smoothing=0.1))]))


class Tiring(Spy):
    def partial_fit(self, X, y, classes=None):
        if hasattr(self, "classes_"):
            raise MemoryError
        return self.fit(X, y)


def test_a_failed_update_changes_nothing():
    model = WeightedVoteCombiner([("a", BernoulliNB()), ("b", Tiring())])
    before = pickle.dumps(model.partial_fit(STEPS, Y))
    with pytest.raises(MemoryError, match="member 'b' while learning"):
        model.partial_fit(STEPS, Y)
    for update in model.partial_fit, model.refit_rule:
        with pytest.raises(ValueError, match="classes 3 are new"):
            update(STEPS, Y + 1)
        with pytest.raises(ValueError, match="has 2 features"):
            update(np.hstack([STEPS, STEPS]), Y)
    assert pickle.dumps(model) == before


def test_a_combiner_of_the_first_release_is_told_to_refit_its_rule():
    bayes, _ = load(FOLDER / "format_1/bayes-stored.pickle")
    votes, y = gappy_votes(0, n_members=3)
    with pytest.raises(ValueError, match="Call refit_rule or fit once first"):
        bayes.partial_fit(votes, y)
    bayes.refit_rule(votes, y).partial_fit(votes, y)
    assert bayes.confusion_matrices_.sum() == 2 * np.isfinite(votes).sum()


def plain_or_tuned(members, is_wrapped):
    combiner = NaiveBayesCombiner(members)
    return LeastCostClassifierCV(combiner) if is_wrapped else combiner


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_refit_rule_takes_up_a_trained_member_in_anothers_place(is_wrapped):
    votes, y = simulate_votes([0.5, 1.0], 100, random_state=0)
    (_, guesser), (_, expert) = columns(2)
    model = plain_or_tuned([("a", guesser), ("b", "drop")], is_wrapped).fit(votes, y)
    prefix = "estimator__" if is_wrapped else ""
    model.set_params(**{f"{prefix}a": expert})
    assert model.score(votes, y) < 0.7
    assert model.refit_rule(votes, y).score(votes, y) == 1
    for change in {"a": GaussianNB()}, {"a": expert, "b": guesser}:
        model.set_params(**{prefix + name: own for name, own in change.items()})
        with pytest.raises(ValueError, match=r"has joined .*Call fit"):
            model.refit_rule(votes, y)


@each_learned
def test_refit_rule_warns_of_a_class_that_has_vanished(combiner):
    votes, y = simulate_votes([0.8, 0.7, 0.7], 300, n_classes=3, random_state=0)
    model = combiner("precomputed").fit(votes, y)
    with pytest.warns(UserWarning, match="y has no row of 2, as it had in fit"):
        model.refit_rule(votes[y < 2], y[y < 2])


def test_refit_rule_refuses_members_that_have_moved_or_changed_their_kind():
    X, y = noisy_data()
    a, b = ("a", GaussianNB()), ("b", BernoulliNB())
    model = VotingCombiner([a, b], weights=[2, 1]).fit(X, y)
    for members in [b, a], [a, ("b", GaussianNB().fit(X, y))]:
        with pytest.raises(ValueError, match="'b' has joined or moved"):
            model.set_params(estimators=members).refit_rule(X, y)


@each_learned
def test_batches_that_are_sorted_by_class_are_refused(combiner):
    X, y = make_classification(400, class_sep=2, flip_y=0, random_state=0)

    def in_batches(order):
        model = combiner([("a", GaussianNB()), ("b", BernoulliNB())])
        for rows in np.array_split(order, 4):
            model.partial_fit(X[rows], y[rows], classes=[0, 1])
        return model

    with pytest.raises(ValueError, match="are of 1, which no earlier batch had"):
        in_batches(np.argsort(y))
    assert in_batches(np.arange(400)).score(X, y) > 0.9


def test_small_shuffled_batches_of_many_classes_are_not_taken_for_sorted_ones():
    y = np.random.default_rng(0).integers(100, size=160)
    X = np.eye(100)[y]
    model = NaiveBayesCombiner([("a", BernoulliNB())])
    for rows in np.split(np.arange(160), 4):
        model.partial_fit(X[rows], y[rows], classes=range(100))
    assert model.estimators_[0].class_count_.sum() == 160


def test_updates_that_need_a_new_fit():
    vote = VotingCombiner([("a", GaussianNB())], classes=[2]).fit(STEPS[:20], Y[:20])
    with pytest.raises(
        ValueError, match=r"'a' was fitted without the classes 2.*partial_fit"
    ):
        vote.partial_fit(STEPS, Y)
    stored = Combiner("precomputed").fit(STEPS, Y).set_params(rule=rules.SoftVote())
    with pytest.raises(ValueError, match="another kind of stored output"):
        stored.refit_rule(STEPS, Y)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_refit_rule_leaves_out_a_member_that_was_dropped_since(is_wrapped):
    X, y = noisy_data(400)
    members = [(name, FrozenEstimator(m.fit(X[:200], y[:200]))) for name, m in pool()]
    X, y, name = X[200:], y[200:], "estimator__bayes" if is_wrapped else "bayes"

    def fitted(members):
        model = Combiner(members, rules.Auto())
        return (LeastCostClassifierCV(model) if is_wrapped else model).fit(X, y)

    model = fitted(members).set_params(**{name: "drop"}).refit_rule(X, y)
    expected = fitted(members[::2]).predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
