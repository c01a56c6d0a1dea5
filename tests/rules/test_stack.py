import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skcombine import Combiner, rules
from tests.pools import STEPS, Spy, noisy_data, pool
from tests.rules.panels import (
    assert_a_missing_member_is_like_a_refit,
    assert_weights_are_frequencies,
    noisy_scores,
    stored,
)

CV = KFold(3, shuffle=True, random_state=0)


def assert_equals_scikit_learn(members, X, y, final, passthrough, **fit_params):
    ours = Combiner(members, rules.Stack(final, passthrough), cv=CV)
    ours = pickle.loads(pickle.dumps(ours.fit(X, y, **fit_params)))
    theirs = StackingClassifier(members, final, cv=CV, passthrough=passthrough)
    theirs.fit(X, y, **fit_params)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("final", [None, RandomForestClassifier(5, random_state=0)])
def test_equals_stacking_classifier(n_classes, passthrough, final):
    X, y = noisy_data(n_classes=n_classes)
    labels = np.array(["c", "a", "b"])[y]
    assert_equals_scikit_learn(pool(), X, labels, final, passthrough)


@pytest.mark.parametrize("container", [sparse.csr_matrix, pd.DataFrame])
def test_equals_it_with_weights_on_other_containers(container):
    X, y = noisy_data()
    members = pool()[::2]
    assert_equals_scikit_learn(
        members, container(X), y, None, True, sample_weight=y + 1
    )


def test_text_passes_through_beside_numbers():
    X = np.array(["x", "y", "z"])[STEPS]
    encoder = make_column_transformer((OneHotEncoder(), [3]), remainder="passthrough")
    rule = rules.Stack(make_pipeline(encoder, LogisticRegression()), passthrough=True)
    assert Combiner([("a", Spy())], rule).fit(X, STEPS[:, 0]).score(X, STEPS[:, 0]) == 1
    with pytest.raises(ValueError, match=r"got shape \(30,\). Set passthrough=False"):
        Combiner([("a", Spy())], rule).fit(X[:, 0], STEPS[:, 0])


def test_weights_are_frequencies():
    rule = rules.Stack(LogisticRegression(tol=1e-10))
    assert_weights_are_frequencies(rule, *noisy_scores())


def test_a_missing_member():
    assert_a_missing_member_is_like_a_refit(rules.Stack(), *noisy_scores(1000))


def test_a_class_that_y_lacks_and_a_batch_with_no_vote():
    scores, y = noisy_scores()
    model = stored(rules.Stack(), classes=range(3)).fit(scores[y > 0], y[y > 0])
    final = LogisticRegression().fit(scores[y > 0].reshape(-1, 15), y[y > 0])
    support = model.predict_support(scores)
    assert_allclose(support[:, 1:], final.predict_proba(scores.reshape(-1, 15)))
    assert not support[:, 0].any()
    assert not model.predict_support(scores * np.nan).any()


def test_a_final_estimator_without_probabilities_and_the_way_out(fits):
    with pytest.raises(ValueError, match=r"RidgeClassifier.*CalibratedClassifierCV"):
        Combiner([("a", Spy())], rules.Stack(RidgeClassifier())).fit(*noisy_data())
    assert not fits
    final = CalibratedClassifierCV(RidgeClassifier(), cv=2)
    assert_equals_scikit_learn(pool(), *noisy_data(), final, False)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (rules.Stack("logistic"), "final_estimator must be"),
        (rules.Stack(passthrough="yes"), "passthrough must be"),
        (rules.Stack(passthrough=True), "got precomputed outputs"),
    ],
)
def test_bad_arguments(rule, message):
    with pytest.raises(ValueError, match=message):
        stored(rule).fit(*noisy_scores())


def test_one_class_no_vote_and_weights_that_cannot_be_used():
    scores, y = noisy_scores()
    model = stored(rules.Stack()).fit(scores, y, sample_weight=y == 1)
    assert (model.predict_proba(scores) == [0, 1, 0]).all()
    with pytest.raises(ValueError, match="nothing to learn from"):
        rules.Stack().fit(rules.Outputs(scores * np.nan, range(3)), y)
    with pytest.raises(TypeError, match="sample_weight, which it must accept"):
        stored(rules.Stack(KNeighborsClassifier())).fit(scores, y, sample_weight=y + 1)
