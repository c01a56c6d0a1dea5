import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit
from sklearn.preprocessing import FunctionTransformer

from skcombine import Combiner, rules
from skcombine.inspection import ensemble_report
from tests.pools import noisy_data, pool
from tests.rules.panels import (
    assert_a_missing_member_is_like_a_refit,
    assert_weights_are_frequencies,
    noisy_scores,
    stored,
)


def regional_experts(n_rows, n_columns=2, seed=0):
    """Give (X, scores, y): each member is 95% right on a third of column 0."""
    random = np.random.default_rng(seed)
    X, y = random.random((n_rows, n_columns)), random.integers(2, size=n_rows)
    is_expert = (3 * X[:, :1]).astype(int) == np.arange(3)
    is_right = random.random((n_rows, 3)) < np.where(is_expert, 0.95, 0.5)
    return X, 0.1 + 0.8 * np.eye(2)[np.where(is_right, y[:, None], 1 - y[:, None])], y


def outputs_of(X, scores):
    return rules.Outputs(scores, range(scores.shape[2]), X=X)


def held_out_support(X, scores, y, n_fit, **arguments):
    rule = rules.LocalSoftVote(**arguments)
    rule.fit(outputs_of(X[:n_fit], scores[:n_fit]), y[:n_fit])
    return rule.support(outputs_of(X[n_fit:], scores[n_fit:]))


def test_finds_each_regions_expert_among_columns_of_noise():
    X, scores, y = regional_experts(1600, n_columns=8)
    assert np.mean(scores.mean(axis=1).argmax(axis=1) == y) < 0.76
    assert np.mean(held_out_support(X, scores, y, 600).argmax(axis=1) == y[600:]) > 0.9


def test_regions_may_be_a_few_words_that_many_rows_share():
    X, scores, y = regional_experts(1000)
    words = np.array(["north", "east", "west"])[(3 * X[:, 0]).astype(int)].tolist()
    features = CountVectorizer()
    support = held_out_support(words, scores, y, 300, features=features)
    assert np.mean(support.argmax(axis=1) == y[300:]) > 0.92
    assert not hasattr(features, "vocabulary_")


def test_finds_classes_that_no_member_knows_in_two_columns_together():
    X = np.random.default_rng(0).normal(size=(900, 10))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    support = held_out_support(X, np.full((900, 1, 2), 0.5), y, 400)
    assert np.mean(support.argmax(axis=1) == y[400:]) > 0.85


def test_finds_classes_in_the_small_difference_of_correlated_columns():
    random = np.random.default_rng(0)
    y = random.integers(2, size=600)
    X = random.normal(size=(600, 10)).repeat(2, axis=1)
    X[:, ::2] += 0.25 * (y[:, None] - 0.5) + random.normal(0, 0.15, (600, 10))
    support = held_out_support(X, np.full((600, 1, 2), 0.5), y, 200)
    assert np.mean(support.argmax(axis=1) == y[200:]) > 0.75


@pytest.mark.parametrize(("n_columns", "n_copies"), [(3, 1), (3, 3), (150, 1)])
def test_a_useless_X_does_no_harm_even_if_wide_or_copied(n_columns, n_copies):
    scores, y = noisy_scores(1200)
    X, rows = np.random.default_rng(0).normal(size=(1200, n_columns)), np.arange(200)
    fit = outputs_of(X[rows.repeat(n_copies)], scores[rows.repeat(n_copies)])
    new = outputs_of(X[200:], scores[200:])
    local, plain = (
        log_loss(y[200:], rule.fit(fit, y[rows.repeat(n_copies)]).support(new))
        for rule in (rules.LocalSoftVote(), rules.LearnedSoftVote())
    )
    assert local < plain + 0.02


def literal_terms(x, scores, y, at, given):
    """Give what each term says for class 1 against class 0, on one row of a line."""
    plain = rules.LearnedSoftVote().fit(outputs_of(None, scores), y)
    proba = plain.support(outputs_of(None, np.vstack([scores, [given]])))[:, 1]
    near = abs(x - at).argsort()[:30]
    distances, residuals = abs(x - at)[near], (y - proba[:-1])[near]
    brier = 2 * (scores[:, :, 1] - y[:, None]) ** 2
    trust = special.softmax(-20 * (brier[near].sum(0) + 5 * brier.mean(0)) / 35)
    kernel = RBF(np.sqrt(np.mean(distances**2)))
    process = GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None)
    process.fit(x[near, None], y[near] - y[near].mean())
    zero, one = (
        min(distances[y[near] == k] / distances[-1], default=1) for k in (0, 1)
    )
    return {
        "learned soft vote": special.logit(proba[-1]),
        "experts": trust @ given[:, 1] - proba[-1],
        "nearest residual": residuals[0],
        "ten residuals": residuals[:10].mean(),
        "kriging": process.predict([[at]])[0] + y[near].mean(),
        "closeness": np.log((zero + 0.05) / (one + 0.05)),
    }


@pytest.mark.parametrize(
    ("seed", "counting"),
    [
        (3, ["experts", "nearest residual", "kriging"]),
        (11, ["ten residuals", "closeness"]),
    ],
)
def test_each_local_term_counts_and_equals_its_formula(seed, counting):
    """On a line, the two distances agree, so the log odds are a sum of six terms."""
    random = np.random.default_rng(seed)
    x = random.random(450)
    truth = np.sin(40 * x) + np.sin(150 * x) + random.normal(0, 0.5, 450)
    y = (truth > 0).astype(int)
    skill = np.c_[x < 0.5, x > 0.5]
    ones = special.expit(skill * truth[:, None] + random.normal(size=(450, 2)))
    scores = np.dstack([1 - ones, ones])
    support = held_out_support(x[:, None], scores, y, 300)
    terms = pd.DataFrame(
        literal_terms(x[:300], scores[:300], y[:300], at, given)
        for at, given in zip(x[300:], scores[300:], strict=True)
    )
    odds = np.log(support[:, 1] / support[:, 0])
    line = LinearRegression().fit(terms, odds)
    assert_allclose(line.predict(terms), odds, atol=0.05)
    assert pd.Series(line.coef_, terms.columns)[counting].min() > 0.2


def test_a_row_that_splits_repeat_is_not_its_own_neighbour():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 3)), random.integers(2, size=400)
    cv = ShuffleSplit(8, test_size=0.5, random_state=0)
    # Its outputs for one row differ from split to split.
    members = [("prior", DummyClassifier())]
    model = Combiner(members, rules.LocalSoftVote(), cv=cv).fit(X[:200], y[:200])
    assert log_loss(y[200:], model.predict_proba(X[200:])) < np.log(2) + 0.03


def test_near_copies_in_one_group_are_not_neighbours():
    random, groups = np.random.default_rng(0), np.arange(1000) // 4
    X = random.normal(size=(250, 3))[groups] + random.normal(0, 0.01, (1000, 3))
    y = random.integers(2, size=250)[groups]
    model = Combiner([("prior", DummyClassifier())], rules.LocalSoftVote())
    model.fit(X[:600], y[:600], groups=groups[:600].astype(str))
    assert log_loss(y[600:], model.predict_proba(X[600:])) < np.log(2) + 0.05
    model.fit(X[:600], y[:600])
    assert log_loss(y[600:], model.predict_proba(X[600:])) > 1


def test_weights_are_frequencies():
    X, scores, y = regional_experts(150)
    assert_weights_are_frequencies(rules.LocalSoftVote(), scores, y, X, atol=1e-5)


def test_a_missing_member():
    scores, y = noisy_scores(500)
    X = np.random.default_rng(0).normal(size=(500, 2))
    assert_a_missing_member_is_like_a_refit(rules.LocalSoftVote(), scores, y, X)


def test_units_containers_and_columns_that_never_vary_change_nothing():
    X, scores, y = regional_experts(200)
    expected = held_out_support(X, scores, y, 150)
    for same in X * [1e6, 1e-6] + [5, 0], pd.DataFrame(X), sparse.csr_matrix(X):
        assert_allclose(held_out_support(same, scores, y, 150), expected, atol=1e-5)
    padded = np.column_stack([X, np.full((200, 2), [0.1, np.nan])])
    padded[150:, 2:] = 7
    assert_allclose(held_out_support(padded, scores, y, 150), expected, atol=1e-3)


def test_nan_is_the_columns_mean_and_a_far_row_is_answered():
    X, scores, y = regional_experts(100)
    rule = rules.LocalSoftVote().fit(outputs_of(X, scores), y)
    new = [[np.nan, 0.3], [X[:, 0].mean(), 0.3], [1e300, 0]]
    support = rule.support(outputs_of(new, scores[[0, 0, 0]]))
    assert_allclose(support[0], support[1])
    assert_allclose(support.sum(axis=1), 1)


def test_equally_distant_neighbours_do_not_depend_on_the_batch():
    X, scores, y = regional_experts(300, n_columns=6)
    X = (3 * X).astype(int)
    rule = rules.LocalSoftVote(5).fit(outputs_of(X[40:], scores[40:]), y[40:])
    alone = [rule.support(outputs_of(X[[row]], scores[[row]])) for row in range(40)]
    assert_allclose(np.vstack(alone), rule.support(outputs_of(X, scores))[:40])


@pytest.mark.parametrize("n_rows", [1, 2, 3, 5])
def test_tiny_data_with_a_class_that_y_lacks(n_rows):
    X, (scores, y) = np.arange(20)[:, None], noisy_scores(20)
    support = held_out_support(X, scores, y % 2, n_rows)
    assert_allclose(support.sum(axis=1), 1)
    assert support.min() > 0


def test_one_class_and_one_member():
    X = np.arange(9)[:, None]
    assert (held_out_support(X, np.ones((9, 1, 1)), np.zeros(9, int), 6) == 1).all()


def test_pickles_and_is_reported():
    X, y = noisy_data()
    model = Combiner(pool(), rules.LocalSoftVote(), cv=2).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    assert ensemble_report(model, X, y).to_dict()["coverage"] == 1


@pytest.mark.parametrize(
    ("arguments", "X", "message"),
    [
        ({"n_neighbors": 0}, [[0]], "n_neighbors must be"),
        ({"n_neighbors": 1001}, [[0]], "from 1 to 1,000"),
        ({"features": len}, [[0]], "Wrap a function"),
        ({"features": FunctionTransformer}, [[0]], "must be an instance"),
        ({}, ["a sentence"], "a transformer in features="),
        ({}, [[np.inf]], "infinity"),
        ({}, sparse.csr_matrix((1, 10**6)), "1,000,000 columns.*TruncatedSVD"),
        ({}, sparse.csr_matrix((60_000, 1000)), "60,000 .* over the limit"),
    ],
)
def test_bad_input(arguments, X, message):
    y = np.zeros(np.shape(X)[0], int)
    with pytest.raises(ValueError, match=message):
        rules.LocalSoftVote(**arguments).fit(outputs_of(X, np.ones((len(y), 1, 1))), y)


def test_outputs_that_cannot_be_used():
    X, scores, y = regional_experts(20)
    with pytest.raises(ValueError, match="which precomputed outputs lack"):
        stored(rules.LocalSoftVote()).fit(scores, y)
    with pytest.raises(ValueError, match="nothing to learn from"):
        rules.LocalSoftVote().fit(outputs_of(X, scores * np.nan), y)
    rule = rules.LocalSoftVote().fit(outputs_of(X, scores), y)
    with pytest.raises(ValueError, match="1 columns, but fit saw 2"):
        rule.support(outputs_of(X[:, :1], scores))


def test_a_large_batch_finds_the_neighbours_that_small_ones_do():
    scores, y = noisy_scores(400)
    X = np.random.default_rng(0).normal(size=(400, 3)) + y[:, None]
    classes = range(scores.shape[2])
    rule = rules.LocalSoftVote().fit(rules.Outputs(scores, classes, X=X), y)
    parts = [
        rule.support(rules.Outputs(scores[rows], classes, X=X[rows] + 0.1))
        for rows in np.split(np.arange(400), 10)
    ]
    whole = rule.support(rules.Outputs(scores, classes, X=X + 0.1))
    assert_allclose(whole, np.vstack(parts), atol=1e-9)
