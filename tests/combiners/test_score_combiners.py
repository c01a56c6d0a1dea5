"""Borda's count and the soft vote."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC

from skcombine import BordaCombiner, LabelEncodedClassifier, SoftVoteCombiner
from tests.pools import STEPS, each_score_combiner, noisy_data, pool

Y = STEPS.ravel()
RULES = ["mean", "product", "median", "min", "max", "learned"]


def random_scores(missing=0.0):
    random = np.random.default_rng(0)
    scores = random.multinomial(20, [0.25] * 4, size=(50, 4)) / 20  # with many ties
    scores[:, 1:][random.random((50, 3)) < missing] = np.nan
    return scores


def literal_pool(rule, row, weights):
    is_cast = ~np.isnan(row[:, 0])
    row, powers = row[is_cast], (weights / weights.mean())[is_cast]
    if rule == "borda":
        points = [[sum(p > own) + (sum(p == own) - 1) / 2 for p in own] for own in row]
        return np.average(points, axis=0, weights=powers) / 3
    pooled = {
        "mean": lambda: powers @ row,
        "product": lambda: np.prod(np.maximum(row, 1e-15) ** powers[:, None], axis=0),
        "median": lambda: np.median(row, axis=0),
        "min": lambda: row.min(axis=0),
        "max": lambda: row.max(axis=0),
    }[rule]()
    return pooled / pooled.sum()


@pytest.mark.parametrize("missing", [0, 0.4])
@pytest.mark.parametrize(
    ("rule", "weights"),
    [(rule, None) for rule in ["borda", *RULES[:-1]]]
    + [(rule, [3, 0, 1, 0.5]) for rule in ("borda", "mean", "product")],
)
def test_each_rule_equals_its_formula(rule, weights, missing):
    scores, given = random_scores(missing), {"weights": weights, "classes": range(4)}
    model = (
        BordaCombiner("precomputed", **given)
        if rule == "borda"
        else SoftVoteCombiner("precomputed", rule=rule, **given)
    )
    expected = np.array(
        [literal_pool(rule, r, np.array(weights or [1] * 4)) for r in scores]
    )
    for table in scores, scores.reshape(50, -1), scores.tolist():
        assert_allclose(model.fit(scores).predict_support(table), expected)
    assert_array_equal(
        model.predict(scores), model.predict_proba(scores).argmax(axis=1)
    )
    top, second = np.sort(expected, axis=1)[:, :-3:-1].T
    answers = np.where(
        (top > second + 1e-9) & (top > 0.3 - 1e-9), expected.argmax(1), -1
    )
    assert_array_equal(model.set_params(alpha=0.3).predict(scores), answers)


@pytest.mark.parametrize("weights", [None, [2, 0.5, 1]])
def test_the_default_equals_voting_classifier(weights):
    X, y = noisy_data()
    ours = SoftVoteCombiner(pool(), weights=weights).fit(X, y)
    theirs = VotingClassifier(pool(), voting="soft", weights=weights).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.transform(X), theirs.transform(X))


def test_one_zero_does_not_wipe_out_the_product():
    scores = [[[0, 1], [1, 0], [0.8, 0.2]]]
    soft = SoftVoteCombiner("precomputed", rule="product", classes=[0, 1]).fit(scores)
    assert_allclose(soft.predict_support(scores), [[0.8, 0.2]])


@pytest.mark.parametrize("rule", RULES)
def test_a_row_with_no_vote(rule):
    y = np.minimum(np.arange(50), 3)
    soft = SoftVoteCombiner("precomputed", rule=rule).fit(random_scores(0.4), y)
    silent = pd.DataFrame([[pd.NA] * 16], dtype=object)
    assert not soft.predict_support(silent).any()
    assert_allclose(soft.predict_proba(silent), [[0.02, 0.02, 0.02, 0.94]])
    assert soft.predict(silent).tolist() == [3]
    assert soft.set_params(alpha=0.01).predict(silent).tolist() == [-1]


def test_members_that_know_different_classes_are_aligned():
    words = np.array(["a", "b", "c"])[Y]
    first, last = (
        GaussianNB().fit(STEPS[rows], words[rows]) for rows in (Y < 2, Y > 0)
    )
    members = [("first", FrozenEstimator(first)), ("last", FrozenEstimator(last))]
    soft = SoftVoteCombiner(members, classes=["a", "b", "c"]).fit(STEPS)
    assert_allclose(
        soft.predict_support([[0], [1], [2]]), [[0.5, 0.5, 0], [0, 1, 0], [0, 0.5, 0.5]]
    )
    assert soft.get_feature_names_out()[[0, -1]].tolist() == ["first_a", "last_c"]
    margin = FrozenEstimator(SVC().fit(STEPS[Y > 0], words[Y > 0]))
    borda = BordaCombiner([("svc", margin)], classes=["a", "b", "c"]).fit(STEPS)
    assert_array_equal(borda.predict_support([[1], [2]]), [[0, 1, 0.5], [0, 0.5, 1]])


class Scorer:
    def __init__(self, scores, classes=None):
        self.scores = scores
        if classes is not None:
            self.classes_ = classes

    def predict_proba(self, X):
        return [self.scores] * len(X)


@each_score_combiner
def test_columns_follow_the_members_own_order(combiner):
    members = [
        ("reversed", Scorer([0.9, 0.1], ["b", "a"])),
        ("bare", Scorer([0.2, 0.8])),
    ]
    assert_array_equal(
        combiner(members).fit([[0]]).transform([[0]]), [[0.1, 0.9, 0.2, 0.8]]
    )


@each_score_combiner
@pytest.mark.parametrize(
    ("member", "message"),
    [
        (Scorer([-0.1, 1]), "score -0.1 .* from 0 to 1"),
        (Scorer([np.inf, 0]), "score inf"),
        (Scorer([80, 20]), "score 80.0"),
        (Scorer([np.nan, 1]), "NaN for every class"),
        (Scorer([0.2, 0.3, 0.5]), r"shape \(1, 3\)"),
        (Scorer(["yes", "no"]), "'yes' where a score should be"),
        (Scorer([0.5, 0.5], [0, 0]), "scores the classes 0, 0"),
        (len, "must give a column"),
    ],
)
def test_bad_scores(combiner, member, message):
    with pytest.raises(ValueError, match=f"'bad' .*{message}"):
        combiner([("bad", member)], classes=[0, 1]).fit([[0]]).predict([[0]])


PAIRS = SVC(kernel="linear", decision_function_shape="ovo")


@pytest.mark.filterwarnings("ignore:y contains no unlabeled")
@pytest.mark.parametrize(
    "member",
    [
        PAIRS,
        GridSearchCV(make_pipeline(SelfTrainingClassifier(PAIRS)), {}),
        LabelEncodedClassifier(make_pipeline(PAIRS)),
        StackingClassifier([("svc", SVC())], PAIRS),
    ],
    ids=lambda member: type(member).__name__,
)
def test_scores_of_class_pairs_are_refused(member):
    borda = BordaCombiner([("svc", member)]).fit(STEPS, Y)
    with pytest.raises(ValueError, match="'svc' scores pairs"):
        borda.predict(STEPS)


def test_a_wrapper_that_scores_classes_may_hold_scores_of_pairs():
    member = OneVsRestClassifier(PAIRS)
    borda = BordaCombiner([("svc", member)]).fit(STEPS, Y)
    scores = member.fit(STEPS, Y).decision_function(STEPS)
    assert_array_equal(borda.predict(STEPS), scores.argmax(axis=1))


@each_score_combiner
def test_stored_scores(combiner):
    X, y = noisy_data()
    live = combiner(pool()).set_output(transform="pandas").fit(X, y)
    table = live.transform(X)
    stored = combiner("precomputed").fit(table, y)
    assert stored.member_names_ == live.member_names_
    assert_allclose(stored.predict_support(table), live.predict_support(X))
    for bad, message in [
        (
            table.set_axis(table.columns + "_0", axis=1).iloc[:, ::3],
            "name classes, but",
        ),
        (table.iloc[:, 1:], r"got shape \(200, 8\)"),
        (np.zeros((200, 3, 2)), r"got shape \(200, 3, 2\)"),
        (table.replace(0, np.inf), "score inf"),
    ]:
        with pytest.raises(ValueError, match=message):
            combiner("precomputed").fit(bad, y)
    with pytest.raises(ValueError, match="classes="):
        combiner("precomputed").fit(table)


def test_one_class_has_all_the_support():
    assert (
        BordaCombiner("precomputed").fit([[3.0]], ["a"]).predict_support([[1.0]]) == 1
    )


def test_the_learned_rule_is_fitted_on_validation_probabilities():
    X, y = noisy_data()
    live = SoftVoteCombiner(pool(), rule="learned", cv=5).fit(X, y)
    scores = np.hstack(
        [cross_val_predict(m, X, y, method="predict_proba") for _, m in pool()]
    )
    stored = SoftVoteCombiner("precomputed", rule="learned").fit(scores, y)
    assert_allclose(
        live.predict_proba(X), stored.predict_proba(live.transform(X)), 1e-6
    )


def test_the_learned_rule_recovers_the_truth_among_noise():
    random = np.random.default_rng(0)
    scores = random.dirichlet([1] * 3, size=(6000, 4))
    y = random.multinomial(1, scores[:, 0]).argmax(axis=1)  # the first member is exact
    soft = SoftVoteCombiner("precomputed", rule="learned").fit(scores[:3000], y[:3000])
    loss = log_loss(y[3000:], soft.predict_proba(scores[3000:]))
    assert loss == pytest.approx(log_loss(y[3000:], scores[3000:, 0]), abs=0.01)


def test_arguments_that_would_be_ignored_are_errors():
    with pytest.raises(ValueError, match="no effect with rule='median'"):
        SoftVoteCombiner(pool(), rule="median", weights=[1, 2, 3]).fit(STEPS, Y)
    soft = SoftVoteCombiner(pool(), rule="learned").fit(STEPS, Y)
    soft.set_params(rule="mean").fit(STEPS, Y)
    with pytest.raises(NotFittedError, match="Call fit again"):
        soft.set_params(rule="learned").predict(STEPS)


def test_probabilities_that_are_grouped_wrongly_are_refused():
    positive_only = [[0.9, 0.8, 0.7, 0.9], [0.1, 0.3, 0.2, 0.1]]
    with pytest.raises(ValueError, match=r"'x0' sum to 1.7, .* a column for each"):
        SoftVoteCombiner("precomputed").fit(positive_only, [1, 0])


@pytest.mark.parametrize(
    ("classes", "endings"), [([0.0, 1.0], "01"), (["not_ok", "ok"], ["not_ok", "OK"])]
)
def test_a_header_is_read_however_it_spells_the_classes(classes, endings):
    table = pd.DataFrame([[0.2, 0.8]], columns=[f"my_model_{end}" for end in endings])
    soft = SoftVoteCombiner("precomputed", classes=classes)
    assert soft.fit(table).member_names_ == ["my_model"]
    assert_allclose(
        soft.fit(backward := table.iloc[:, ::-1]).predict_support(backward),
        [[0.2, 0.8]],
    )
