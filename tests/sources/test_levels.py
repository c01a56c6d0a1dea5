"""Under `Auto`, each member's level is settled in fit, and holds in predict."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV

from skcombine import Combiner, Judge, VoteTable, rules
from skcombine.exceptions import InputWarning
from skcombine.inspection import ensemble_report, explain, member_outputs
from tests.pools import noisy_data

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(2, size=300)
MARGINS = (2 * Y[:, None] - 1) + RANDOM.normal(size=(300, 3))
PROBA = special.expit(MARGINS)
BOTH = np.dstack([1 - PROBA, PROBA])
VOTES = (MARGINS > 0).astype(int)


def auto(estimators, **arguments):
    return Combiner(estimators, rules.Auto(**arguments), random_state=0)


def named(table, names):
    return pd.DataFrame(table.reshape(len(table), -1), columns=names.split())


def first_column(X):
    return np.where(X[:, 1] * 1000 % 10 < 1, None, (X[:, 0] > 0).astype(int))


def test_each_live_member_gives_its_richest_output():
    X, y = noisy_data()
    search = GridSearchCV(LogisticRegression(), {"max_iter": [100]}, cv=2)
    members = [("search", search), ("ridge", RidgeClassifier()), ("f", first_column)]
    model = auto(members).fit(X, y)
    assert list(model.rule_.levels_) == ["probability", "score", "label"]
    labels = [m.predict(X) for m in model.estimators_[:2]] + [first_column(X)]
    assert_array_equal(model.transform(X), np.array(labels, dtype=float).T)
    assert_array_equal(member_outputs(model, X), model.transform(X))
    assert model.get_feature_names_out().tolist() == ["search", "ridge", "f"]
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert explain(model, X).to_dict()["answer"] == model.predict(X).tolist()
    assert ensemble_report(model, X, y).to_dict()["accuracy"] == model.score(X, y)
    assert set(auto(members, level="label").fit(X, y).rule_.levels_) == {"label"}


@pytest.mark.parametrize(
    ("estimators", "X", "level"),
    [
        ("precomputed", VOTES, "label"),
        ("precomputed", VoteTable.from_wide(VOTES), "label"),
        ("precomputed", named(VOTES[:, :2], "judge_0 judge_1"), "label"),
        ("precomputed", named(VOTES, "judge_0 judge_1 model_1"), "label"),
        ("precomputed", BOTH, "probability"),
        ("precomputed", BOTH.tolist(), "probability"),
        ("precomputed", 10 * BOTH, "score"),
        ("precomputed", named(BOTH, "a_0 a_1 b_0 b_1 c_0 c_1"), "probability"),
        ("precomputed", named(BOTH.round(), "a_0 a_1 b_0 b_1 c_0 c_1"), "probability"),
        ("precomputed_binary", PROBA, "probability"),
        ("precomputed_binary", MARGINS, "score"),
    ],
)
def test_what_a_stored_table_holds(estimators, X, level):
    model = auto(estimators).fit(X, Y)
    assert set(model.rule_.levels_) == {level}
    assert model.score(X, Y) > 0.8


def test_a_later_table_may_not_contradict_the_first():
    with pytest.raises(ValueError, match="holds the second class's probability"):
        auto("precomputed_binary").fit(PROBA, Y).predict(MARGINS)
    with pytest.raises(ValueError, match="probabilities from 0 to 1"):
        auto("precomputed").fit(BOTH, Y).predict(10 * BOTH)
    with pytest.raises(ValueError, match="a column for each member; got shape"):
        auto("precomputed").fit(VOTES, Y).predict(BOTH)
    scores = auto("precomputed_binary").fit(MARGINS, Y)
    is_small = np.all((MARGINS > 0) & (MARGINS < 1), axis=1)
    assert_allclose(
        scores.predict_proba(MARGINS[is_small]), scores.predict_proba(MARGINS)[is_small]
    )


def test_each_members_scores_may_have_their_own_scale():
    rescaled = MARGINS * [1, 1000, 0.01] + [0, 1e5, -3]
    model, expected = (
        auto("precomputed_binary").fit(X, Y) for X in (rescaled, MARGINS)
    )
    assert_allclose(
        model.predict_proba(rescaled), expected.predict_proba(MARGINS), atol=1e-4
    )


def test_judges_that_grade_from_0_to_10():
    grades, rows = (10 * PROBA).round().astype(int), list(range(300))
    jury = [(f"j{m}", Judge(grades[:, m].tolist().__getitem__)) for m in range(3)]
    live = auto(jury, level="score").fit(rows, Y)
    stored = auto("precomputed_binary").fit(grades, Y)
    assert_allclose(live.predict_proba(rows), stored.predict_proba(grades))
    assert_array_equal(member_outputs(live, rows), grades > 5)
    with pytest.raises(ValueError, match=r"Member 'j0' voted .*level='score'"):
        auto(jury).fit(rows, Y)


def test_refit_rule_settles_the_levels_anew():
    X, y = noisy_data(400)
    members = [("logistic", LogisticRegression()), ("ridge", RidgeClassifier())]
    model = Combiner(members).fit(X[:200], y[:200])
    model.set_params(rule=rules.Auto()).refit_rule(X[200:], y[200:])
    assert list(model.rule_.levels_) == ["probability", "score"]
    model.set_params(rule=rules.Vote()).refit_rule(X[200:], y[200:])
    assert set(np.unique(model.predict_support(X))) == {0, 0.5, 1}


def test_a_members_vote_turns_between_the_classes_on_a_shifted_scale():
    shifted = MARGINS + 3.5
    assert shifted.min() < 0
    votes = member_outputs(auto("precomputed_binary").fit(shifted, Y), shifted)
    assert np.mean(votes == VOTES) > 0.9


@pytest.mark.parametrize("top", [10, 100])
def test_scores_that_have_become_probabilities(top):
    model = auto("precomputed_binary").fit(top * PROBA, Y)
    model.predict((top * PROBA)[Y == 0])
    with pytest.warns(UserWarning, match="'x0', 'x1', 'x2' seem to be on another"):
        model.predict(PROBA)
    assert model.refit_rule(PROBA, Y).score(PROBA, Y) > 0.9


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_support"])
def test_scores_that_have_grown(method):
    grades = (10 * PROBA).round()
    answer = getattr(auto("precomputed_binary").fit(grades[:50], Y[:50]), method)
    for healthy in grades, grades[Y == 0], grades[Y == 1]:
        answer(healthy)
    with pytest.raises(ValueError, match="of 'x1' are on another scale"):
        answer(grades * [1, 10, 1])


@pytest.mark.parametrize(("before", "after"), [(1, 100), (100, 1), (10, 100)])
def test_confidences_on_another_scale(before, after):
    def votes(*factors, rows=slice(None)):
        sure = BOTH.max(axis=2) * factors
        return VoteTable.from_wide(VOTES[rows], confidence=sure[rows])

    model = auto("precomputed").fit(votes(before, 1, 1), Y)
    model.predict(votes(before, 1, 1, rows=np.abs(MARGINS[:, 0]) < 0.3))
    # Small numbers may be those of hard rows, but large ones can only be wrong.
    noticed = pytest.raises(ValueError, match="confidences of 'x0' are on another")
    if after < before:
        noticed = pytest.warns(InputWarning, match="confidences of 'x0' seem to be on")
    with noticed:
        model.predict(changed := votes(after, 1, 1))
    expected = model.predict(votes(before, 1, 1))
    assert_array_equal(model.refit_rule(changed, Y).predict(changed), expected)


@pytest.mark.parametrize("n_rows", [5, 19, 300])
@pytest.mark.parametrize("form", ["lone", "unlabelled", "columns"])
def test_a_small_batch_on_ten_times_the_scale_is_refused(form, n_rows):
    scores, y = (10 * PROBA, None) if form == "unlabelled" else (MARGINS, Y)
    model = auto("precomputed_binary").set_params(classes=[0, 1])
    if form == "columns":
        scores = np.dstack([-MARGINS, 2 * MARGINS])
        model = auto("precomputed")
    batch = scores[:n_rows].copy()
    expected = model.fit(scores, y).predict(batch)
    with pytest.raises(ValueError, match=r"another scale.*refit_rule"):
        model.predict(10 * batch)
    batch[0] *= 1000  # a lone outlier
    assert_array_equal(model.predict(batch)[1:], expected[1:])
    model.predict(batch[:1])
    model.refit_rule(10 * scores, y)
    assert_array_equal(model.predict(10 * scores[:n_rows]), expected)


def test_a_batch_of_a_rare_class_with_a_long_tail_is_not_another_scale():
    random = np.random.default_rng(0)
    y = np.arange(300) < 3
    for _ in range(20):
        odds = np.exp(
            3 * (random.normal(size=(350, 3)) + 3 * np.c_[np.r_[y, [1] * 50]])
        )
        assert auto("precomputed_binary").fit(odds[:300], y).predict(odds[300:]).any()


def test_a_long_tail_raises_the_limit_where_no_label_shows_a_rare_class():
    random = np.random.default_rng(0)
    is_rare = np.c_[np.arange(600) >= 294]
    model = auto("precomputed_binary").set_params(classes=[0, 1])
    for _ in range(20):
        odds = random.lognormal(6 * is_rare, 2, (600, 3))
        assert model.fit(odds[:300]).predict(odds[300:]).mean() > 0.9


def test_labels_on_the_least_sure_rows_do_not_set_the_scale():
    y = np.where(np.abs(MARGINS[:, 0]) < 0.3, Y, None)
    assert auto("precomputed_binary").fit(MARGINS, y).score(MARGINS, Y) > 0.8


def test_a_fitted_model_keeps_its_scale_on_far_rows():
    X, y = noisy_data(400)
    model = Combiner([("a", RidgeClassifier()), ("b", RidgeClassifier(1e3))]).fit(X, y)
    assert np.mean(model.predict(100 * X) == y) > 0.5


def test_a_long_tail_is_not_another_scale():
    odds = np.exp(3 * MARGINS)
    for start in range(0, 300, 50):
        rows = slice(start, start + 50)
        model = auto("precomputed_binary").fit(odds[rows], Y[rows])
        assert model.score(odds, Y) > 0.7
        for batch in np.array_split(odds, 40):
            model.predict(batch)


def test_a_members_vote_turns_at_the_same_rows_on_a_long_tailed_scale():
    odds = np.exp(4 * MARGINS)
    votes = member_outputs(auto("precomputed_binary").fit(odds, Y), odds)
    assert np.mean(votes == VOTES) > 0.9
