import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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
from sklearn.svm import SVC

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


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_stack_as_in_scikit_learn(n_classes):
    X, y = noisy_data(n_classes=n_classes)
    members = [("ridge", RidgeClassifier()), ("svm", SVC()), *pool()]
    ours = Combiner(members, rules.Stack(level="score"), cv=CV).fit(X, y)
    theirs = StackingClassifier(members, cv=CV).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


def test_two_free_scores_keep_their_columns_and_a_gap_gets_its_own_mean():
    scores = np.random.default_rng(0).normal(size=(60, 2, 2)) + np.array([[0], [100]])
    y = scores[:, 0].argmax(axis=1) ^ (np.arange(60) % 5 == 0)
    scores[::4, 1] = np.nan
    ours = Combiner("precomputed", rules.Stack(level="score")).fit(scores, y)
    filled = np.where(np.isnan(scores), np.nanmean(scores, 0), scores).reshape(60, 4)
    expected = LogisticRegression().fit(filled, y).predict_proba(filled)
    assert_allclose(ours.predict_proba(scores), expected, atol=1e-3)


def test_the_level_is_checked():
    with pytest.raises(ValueError, match=r"Stack.level must be .* got 'label'"):
        Combiner(pool(), rules.Stack(level="label")).fit(*noisy_data())


@pytest.mark.parametrize(
    "container",
    [lambda c: pd.DataFrame(c, index=range(90, 0, -1)), pl.DataFrame, pa.table],
)
def test_a_frame_passes_through_with_its_names(container):
    rng = np.random.default_rng(0)
    size, town = rng.normal(size=90), rng.choice(["x", "y"], 90)
    X, y = container({"size": size, "town": town}), np.where(town == "x", "no", "yes")
    seen = []

    class Final(LogisticRegression):
        def fit(self, X, y):
            seen.append(X)
            return super().fit(size[:, None], y)

    def member(X):
        return 1 / (1 + np.exp(-np.asarray(X["size"])))

    Combiner([("m", member)], rules.Stack(Final(), "frame")).fit(X, y)
    (frame,) = seen
    assert type(frame) is type(X)
    assert [*getattr(frame, "column_names", frame.columns)] == ["m_yes", "size", "town"]
    assert_allclose(np.asarray(frame["m_yes"]), member(X))
    assert_array_equal(np.asarray(frame["town"]), town)


def test_a_frame_gives_the_same_answers_as_an_array_or_says_what_is_wrong():
    X, y = noisy_data()
    framed = Combiner(pool(), rules.Stack(passthrough="frame"), cv=CV)
    plain = Combiner(pool(), rules.Stack(passthrough=True), cv=CV).fit(X, y)
    proba = framed.fit(frame := pd.DataFrame(X), y).predict_proba(frame)
    assert_allclose(proba, plain.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="a data frame as X; got ndarray"):
        framed.fit(X, y)
    frame = frame.add_prefix(f"{pool()[0][0]}_")
    with pytest.raises(ValueError, match="two columns one name"):
        framed.fit(frame, y)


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
    outputs = rules.Outputs(scores, range(3))
    rule = rules.Stack().fit(outputs, y, sample_weight=y == 1)
    assert (rule.support(outputs) == [0, 1, 0]).all()
    with pytest.raises(ValueError, match="nothing to learn from"):
        rules.Stack().fit(rules.Outputs(scores * np.nan, range(3)), y)
    with pytest.raises(TypeError, match="sample_weight, which it must accept"):
        stored(rules.Stack(KNeighborsClassifier())).fit(scores, y, sample_weight=y + 1)
