import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import CategoricalNB

from skcombine import NaiveBayesCombiner, VotingCombiner, WeightedVoteCombiner
from skcombine.theory import simulate_votes
from tests import literal
from tests.pools import each_learned, gappy_votes, noisy_data, pool

CONFUSIONS = [[[6, 2, 0], [1, 8, 0], [1, 0, 2]], [[4, 3, 1], [3, 5, 1], [0, 0, 3]]]


def worked_example(smoothing, calibration=None):
    votes = [np.repeat([0, 1, 2] * 3, np.ravel(matrix)) for matrix in CONFUSIONS]
    bayes = NaiveBayesCombiner(
        "precomputed", smoothing=smoothing, calibration=calibration
    )
    return bayes.fit(np.transpose(votes), np.repeat([0, 1, 2], [8, 9, 3]))


@pytest.mark.parametrize(
    ("smoothing", "odds"),
    [(0, [3, 8, 0]), (1 / 3, [11648, 29160, 243]), (1, [1440, 3267, 121])],
)
def test_worked_example(smoothing, odds):
    bayes = worked_example(smoothing)
    assert_array_equal(bayes.confusion_matrices_, CONFUSIONS)
    assert_allclose(
        bayes.predict_support([[1, 0]])[0], np.divide(odds, sum(odds)), 1e-12
    )


def test_when_all_are_vetoed_the_other_factors_decide():
    # One zero each, which leaves 8/20 * 4/8, 9/20 * 3/9 and 3/20 * 2/3.
    assert_allclose(
        worked_example(0).predict_support([[2, 0]]), [[4 / 9, 3 / 9, 2 / 9]]
    )


@pytest.mark.parametrize("calibration", ["temperature", "discount"])
def test_a_veto_outlasts_calibration(calibration):
    support = worked_example(0, calibration).predict_support([[1, 0], [2, 0]])
    assert support[0, 2] == 0
    assert_allclose(support.sum(axis=1), 1)


def test_what_is_learned_equals_cross_val_predict():
    X, y = noisy_data()
    votes = [cross_val_predict(member, X, y, cv=5) for _, member in pool()]
    p = np.mean(np.equal(votes, y), axis=1)
    weighted = WeightedVoteCombiner(pool(), cv=5, smoothing=0, chance_correction=False)
    weighted.fit(X, y)
    assert_allclose(weighted.accuracies_, p)
    assert_allclose(weighted.weights_, np.log(p / (1 - p)))
    bayes = NaiveBayesCombiner(pool(), cv=5).fit(X, y)
    assert_array_equal(
        bayes.confusion_matrices_, [confusion_matrix(y, v) for v in votes]
    )


@pytest.mark.parametrize("smoothing", [0.25, 1, 3.5])
def test_naive_bayes_equals_categorical_nb(smoothing):
    votes, y = simulate_votes([0.5, 0.6, 0.8, 0.3], 300, n_classes=4, random_state=0)
    ours = NaiveBayesCombiner("precomputed", smoothing=smoothing, calibration=None)
    theirs = CategoricalNB(alpha=smoothing).fit(votes, y)
    assert_allclose(
        ours.fit(votes, y).predict_support(votes), theirs.predict_proba(votes)
    )


@pytest.mark.parametrize(
    ("combiner", "options"),
    [
        (WeightedVoteCombiner, {}),
        (WeightedVoteCombiner, {"smoothing": 0.5, "chance_correction": False}),
        (NaiveBayesCombiner, {}),
        (NaiveBayesCombiner, {"smoothing": 0}),
        (NaiveBayesCombiner, {"smoothing": 0.5}),
    ],
)
@pytest.mark.parametrize(("n_members", "n_classes"), [(7, 2), (5, 4), (3, 50)])
def test_every_kernel_equals_the_literal_rule(combiner, options, n_members, n_classes):
    votes, y = gappy_votes(1, 100, n_members, n_classes)
    rows = gappy_votes(2, 15, n_members, n_classes)[0]
    rows = rows[~np.isnan(rows).all(axis=1)]
    prior = np.random.default_rng(0).dirichlet(np.ones(n_classes))
    model = combiner("precomputed", priors=prior, calibration=None, **options).fit(
        votes, y
    )
    is_bayes = combiner is NaiveBayesCombiner
    posterior = literal.bayes_posterior if is_bayes else literal.weighted_posterior
    expected = np.array([posterior(votes, y, row, prior, **options) for row in rows])
    for copies in 1, 900:  # many rows take merged tables, and several blocks
        many = np.tile(rows, (copies, 1))
        assert_allclose(model.predict_support(many)[-len(rows) :], expected, rtol=1e-10)
        assert_array_equal(
            model.predict(many), np.tile(expected.argmax(axis=1), copies)
        )


@pytest.mark.filterwarnings("ignore:There is no usable vote")
@pytest.mark.parametrize("smoothing", [0, 2])
def test_spotless_hopeless_and_silent_members(smoothing):
    y = np.array([0, 1] * 5)
    votes = np.column_stack([y, 1 - y, np.full(10, np.nan)])
    weighted = WeightedVoteCombiner("precomputed", smoothing=smoothing).fit(votes, y)
    odds = 11 / 1 if smoothing else 9.5 / 0.5
    assert_allclose(weighted.weights_, [np.log(odds), -np.log(odds), 0])
    assert_array_equal(weighted.accuracies_, [1, 0, np.nan])
    assert_array_equal(weighted.predict([[None, 1, 1]]), [0])
    bayes = NaiveBayesCombiner("precomputed", smoothing=smoothing).fit(votes, y)
    assert_allclose(bayes.predict_support([[None, None, 1]]), [[0.5, 0.5]])


@each_learned
def test_priors(combiner):
    votes, y = [[0], [0], [0], [1]], [0, 0, 0, 1]

    def prior(priors):
        model = combiner("precomputed", classes=[2], priors=priors)
        return model.fit(votes, y).class_prior_

    assert_allclose(prior("empirical"), [3 / 5, 1 / 5, 1 / 5])
    assert_allclose(prior("uniform"), [1 / 3] * 3)
    assert_allclose(prior(None), [1 / 3] * 3)
    assert_allclose(prior([0.2, 0.8, 0]), [0.2, 0.8, 0])
    assert_allclose(prior(pd.Series({2: 0.5, 0: 0.3, 1: 0.2})), [0.3, 0.2, 0.5])
    assert_allclose(prior({2: 0.5, 0: 0.3, 1: 0.2}), [0.3, 0.2, 0.5])
    for wrong in [{0: 0.5, 1: 0.5}, {0: 0.3, 1: 0.2, "2": 0.5}]:
        with pytest.raises(ValueError, match=r"priors names .* each of 0, 1, 2"):
            prior(wrong)


@each_learned
def test_a_list_of_priors_beside_unsorted_classes_is_refused(combiner):
    votes, y = [["ok"], ["fraud"]], ["ok", "fraud"]
    model = combiner("precomputed", classes=["ok", "fraud"], priors=[0.9, 0.1])
    with pytest.raises(ValueError, match="Give priors as a dict"):
        model.fit(votes, y)
    for by_class in dict, pd.Series:
        model.set_params(priors=by_class({"ok": 0.9, "fraud": 0.1})).fit(votes, y)
        assert_allclose(model.class_prior_, [0.1, 0.9])


@each_learned
@pytest.mark.parametrize("calibration", [None, "temperature", "discount"])
def test_a_class_of_prior_zero_never_wins(combiner, calibration):
    votes, y = gappy_votes(0, missing=0)
    model = combiner("precomputed", priors=[0.5, 0, 0.5], calibration=calibration)
    support = model.set_params(smoothing=0).fit(votes, y).predict_support(votes)
    assert not support[:, 1].any()
    assert_allclose(support.sum(axis=1), 1)


def dependent_votes(n_rows, seed):
    accuracies = [0.8, 0.75, 0.7, 0.7, 0.6]
    return simulate_votes(
        accuracies, n_rows, n_classes=3, correlation=0.6, random_state=seed
    )


@each_learned
def test_temperature_is_the_likeliest_and_changes_no_winner(combiner):
    votes, y = dependent_votes(3000, 0)
    raw = combiner("precomputed", calibration=None).fit(votes, y)
    damped = combiner("precomputed").fit(votes, y)
    scores, grid = np.log(raw.predict_support(votes)), np.linspace(0.3, 1, 141)
    losses = [log_loss(y, softmax(t * scores, axis=1)) for t in grid]
    assert_array_equal(raw.discounts_, np.ones(5))
    # Naive Bayes leaves each vote out of its own table, which here moves t a little.
    slack = 0.005 if combiner is WeightedVoteCombiner else 0.01
    assert_allclose(damped.discounts_, [grid[np.argmin(losses)]] * 5, atol=slack)
    expected = softmax(damped.discounts_[0] * scores, axis=1)
    assert_allclose(damped.predict_support(votes), expected)

    votes, y = dependent_votes(20_000, 1)
    assert_array_equal(damped.predict(votes), raw.predict(votes))
    assert raw.predict_proba(votes).max(axis=1).mean() > raw.score(votes, y) + 0.05
    confidence = damped.predict_proba(votes).max(axis=1).mean()
    assert confidence == pytest.approx(damped.score(votes, y), abs=0.025)


def test_temperature_stays_positive_when_the_evidence_misleads():
    votes, y = simulate_votes([0.3] * 3, 500, n_classes=10, random_state=0)
    raw, damped = (
        WeightedVoteCombiner("precomputed", chance_correction=False, calibration=how)
        for how in (None, "temperature")
    )
    assert_array_equal(
        damped.fit(votes, y).predict(votes), raw.fit(votes, y).predict(votes)
    )
    assert 0 < damped.discounts_[0] < 0.01


@each_learned
def test_copies_of_a_member_share_one_say(combiner):
    votes, y = simulate_votes([0.85, 0.8, 0.8, 0.65], 8000, n_classes=3, random_state=0)
    crowded = votes[:, [0, 1, 2, *[3] * 6]]

    def score(model, table):
        return model.fit(table[:2000], y[:2000]).score(table[2000:], y[2000:])

    plain, model = (
        VotingCombiner("precomputed"),
        combiner("precomputed", calibration="discount"),
    )
    assert score(plain, crowded) < score(plain, votes) - 0.15
    alone, say = score(model, votes), model.discounts_[3]
    assert score(model, crowded) == pytest.approx(alone, abs=0.005)
    assert model.discounts_[3:].sum() == pytest.approx(say, abs=0.1)


@each_learned
def test_discount_swaps_priors_in_after_the_fit(combiner):
    votes, y = dependent_votes(3000, 0)
    is_kept = (y == 0) | (np.arange(len(y)) % 5 == 0)
    votes, y = votes[is_kept], y[is_kept]
    frequencies = np.bincount(y) / len(y)

    def support(priors):
        model = combiner("precomputed", calibration="discount", priors=priors)
        return model.fit(votes, y).predict_support(votes)

    learned = support("empirical")
    assert_allclose(learned.mean(axis=0), frequencies, atol=0.01)
    assert_allclose(support(None), learned)
    for priors, prior in [("uniform", 1), ([0.2, 0.3, 0.5], np.array([0.2, 0.3, 0.5]))]:
        swapped = learned * prior / frequencies
        assert_allclose(support(priors), swapped / swapped.sum(axis=1, keepdims=True))


@each_learned
@pytest.mark.parametrize("calibration", [None, "temperature", "discount"])
def test_weights_are_frequencies(combiner, calibration):
    votes, y = gappy_votes(0)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted, repeated = (
        combiner("precomputed", calibration=calibration) for _ in "ab"
    )
    weighted.fit(votes, y, sample_weight=counts)
    repeated.fit(votes.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict_proba(votes), repeated.predict_proba(votes), 1e-6)


@each_learned
@pytest.mark.filterwarnings("ignore:There is no usable vote")
@pytest.mark.parametrize("calibration", ["temperature", "discount"])
def test_nothing_to_learn_from(combiner, calibration):
    model = combiner("precomputed", calibration=calibration)
    assert_array_equal(
        model.fit([["a"], ["a"]], ["a", "a"]).predict_support([["a"]]), [[1]]
    )
    assert_allclose(
        model.fit([[None], [None]], [0, 1]).predict_support([[1]]), [[0.5, 0.5]]
    )


@pytest.mark.parametrize("calibration", ["temperature", "discount"])
def test_calibration_is_not_flattered_by_thin_confusion_matrices(calibration):
    votes, y = simulate_votes(
        [0.5] * 8, 5200, n_classes=10, correlation=0.3, random_state=0
    )
    bayes = NaiveBayesCombiner("precomputed", calibration=calibration)
    proba = bayes.fit(votes[:200], y[:200]).predict_proba(votes[200:])
    accuracy = np.mean(proba.argmax(axis=1) == y[200:])
    assert proba.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@each_learned
def test_an_alpha_a_hair_from_the_support_is_decided_exactly(combiner):
    votes, y = dependent_votes(200, 0)
    model = combiner("precomputed").fit(votes, y)
    for row, support in zip(votes[:30], model.predict_support(votes), strict=False):
        for excess, expected in [(0.99e-7, support.argmax()), (1.01e-7, -1)]:
            model.set_params(alpha=support.max() * (1 + excess))
            assert model.predict([row])[0] == expected


def test_naive_bayes_temperature_is_the_likeliest_on_left_out_votes():
    votes, y = dependent_votes(60, 0)
    prior, others = np.bincount(y) / 60, ~np.eye(60, dtype=bool)
    scores = np.log(
        [
            literal.bayes_posterior(votes[rest], y[rest], row, prior)
            for row, rest in zip(votes, others, strict=True)
        ]
    )
    best = minimize_scalar(
        lambda t: log_loss(y, softmax(t * scores, axis=1)), bounds=(0, 1)
    )
    assert_allclose(
        NaiveBayesCombiner("precomputed").fit(votes, y).discounts_, best.x, 1e-4
    )


@each_learned
def test_class_prior_reports_what_the_discounts_bias_learned(combiner):
    model = combiner("precomputed", priors=None, calibration="discount")
    model.fit([[0]] * 100, [0] * 90 + [1] * 10)
    assert_allclose(model.class_prior_, [0.9, 0.1])


@pytest.mark.parametrize("calibration", ["temperature", "discount"])
def test_many_classes_are_calibrated_to_the_likeliest_factors(calibration):
    votes, y = simulate_votes(
        [0.8, 0.6, 0.5], 1500, n_classes=120, correlation=0.6, random_state=0
    )
    model = WeightedVoteCombiner("precomputed", calibration=calibration).fit(votes, y)
    evidence = np.eye(120)[votes] * model.weights_[:, None]
    bias = np.log(model.predict_support(votes)) - model.discounts_ @ evidence

    def loss(discounts):
        return log_loss(y, softmax(bias + discounts @ evidence, axis=1))

    steps = np.eye(3) if calibration == "discount" else np.ones((1, 3))
    assert model.discounts_.max() < 0.95
    for step in 0.02 * np.vstack([steps, -steps]):
        assert loss(model.discounts_ + step) > loss(model.discounts_)


@pytest.mark.parametrize("smoothing", ["auto", 0])
def test_naive_bayes_is_honest_about_a_rare_class_and_keeps_its_answers(smoothing):
    random = np.random.default_rng(0)
    y = (random.random(30_000) < 0.02) * 1
    noise = random.normal(size=(30_000, 1)) + random.normal(size=(30_000, 7))
    votes = (1.7 * (2 * y[:, None] - 1) + noise > 0) * 1
    model = NaiveBayesCombiner("precomputed", smoothing=smoothing)
    answers = model.fit(votes[:10_000], y[:10_000]).predict(votes)
    said = model.predict_proba(votes)[answers == 1, 1].mean()
    assert said == pytest.approx(y[answers == 1].mean(), abs=0.05)
    model.set_params(calibration=None).fit(votes[:10_000], y[:10_000])
    assert_array_equal(model.predict(votes), answers)
