import pickle
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skcombine import (
    Answer,
    BordaCombiner,
    Combiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VoteTable,
    VotingCombiner,
    rules,
)
from skcombine.exceptions import QualityWarning
from skcombine.inspection import compare_rules
from skcombine.metrics import make_reject_scorer
from skcombine.theory import simulate_votes
from tests.pools import PUBLIC_RULES, columns, gappy_votes, noisy_data, pool

CV = KFold(3, shuffle=True, random_state=0)
DEFAULTS = {rule.__name__ for rule in PUBLIC_RULES} - {"MedianVote"}
ON_LABELS = {name for name in DEFAULTS if getattr(rules, name)().level == "label"}
ON_LABELS |= {"Auto"}


def scores(*args, **kwargs):
    table = compare_rules(*args, **kwargs).to_dict()
    return dict(zip(table["rule"], table["score"], strict=True))


def text(table):
    return " ".join(str(table).split())


class Contrary(GaussianNB):
    """Counts its fits, and its labels are not those of its probabilities."""

    n_fits = 0

    def fit(self, X, y):
        Contrary.n_fits += 1
        return super().fit(X, y)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmin(axis=1)]


def test_each_rule_sees_its_own_level_of_one_fit_on_each_fold():
    (X, y), members = noisy_data(120), [("a", Contrary()), *pool()[::2]]
    combiner, Contrary.n_fits = Combiner(members), 0
    before = joblib.hash(combiner)
    found = scores(combiner, X, y, cv=CV)
    assert Contrary.n_fits == 3
    assert joblib.hash(combiner) == before
    assert found.keys() == DEFAULTS | {"best member"}
    for rule in rules.Vote(), rules.SoftVote(), rules.Borda():
        expected = cross_val_score(Combiner(members, rule), X, y, cv=CV).mean()
        assert found[type(rule).__name__] == pytest.approx(expected)


def test_a_rule_learns_from_the_other_folds_outputs():
    X, y = noisy_data(120)
    stacked = [
        cross_val_predict(m, X, y, cv=CV, method="predict_proba") for _, m in pool()
    ]
    proba = cross_val_predict(
        LogisticRegression(), np.hstack(stacked), y, cv=CV, method="predict_proba"
    )
    found = scores(
        Combiner(pool()), X, y, rules=[rules.Stack()], cv=CV, scoring="neg_log_loss"
    )
    assert found["Stack"] == pytest.approx(-log_loss(y, proba))
    picked = np.empty_like(proba)
    for train, test in CV.split(X):
        picked[test] = min(stacked, key=lambda p: log_loss(y[train], p[train]))[test]
    assert found["best member"] == pytest.approx(-log_loss(y, picked))


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
@pytest.mark.filterwarnings("ignore:.*no vote")
@pytest.mark.parametrize("kind", ["table", "sparse", "live", "binary", "scores"])
def test_stored_and_trained_members_equal_cross_validation_with_weights(kind):
    (X, y), estimators = gappy_votes(0, 90, n_classes=2), "precomputed"
    rng, names = np.random.default_rng(0), ON_LABELS
    proba = np.clip(0.2 * y[:, None] + 0.8 * rng.random((90, 3)), 0, 1)
    if kind == "sparse":
        X = VoteTable.from_wide(pd.DataFrame(X))
    elif kind == "live":
        estimators = columns(5)
    elif kind == "binary":
        X, estimators, names = proba, "precomputed_binary", DEFAULTS - {"LocalSoftVote"}
    elif kind == "scores":
        X = np.stack([1 - proba, proba], axis=2)
        names = DEFAULTS - ON_LABELS - {"LocalSoftVote"} | {"Auto"}
    weight = rng.integers(1, 4, 90)
    found = scores(Combiner(estimators), X, y, cv=CV, sample_weight=weight)
    assert found.keys() == names | {"best member"}
    for name in names:
        answers = np.empty_like(y)
        for train, test in CV.split(y):
            combiner = Combiner(estimators, getattr(rules, name)())
            combiner.fit(X[train], y[train], sample_weight=weight[train])
            answers[test] = combiner.predict(X[test])
        assert found[name] == pytest.approx(
            accuracy_score(y, answers, sample_weight=weight)
        ), name


@pytest.mark.parametrize("steps", [[], [FunctionTransformer()]])
@pytest.mark.parametrize("gives", ["labels", "probabilities"])
def test_a_function_is_asked_about_each_row_once(steps, gives):
    (X, y), asked = noisy_data(90, 2), Counter()

    def judge(X):
        asked.update(X[:, 0].tolist())
        return 1 * (X[:, 1] > 0) if gives == "labels" else stats.norm.cdf(X[:, 1])

    kind = VotingCombiner if gives == "labels" else SoftVoteCombiner
    found = scores(
        make_pipeline(*steps, kind([("judge", judge), *pool()[1:]])), X, y, cv=CV
    )
    assert [*asked.values()] == [1] * 90
    assert ("Vote" in found, "Borda" in found) == (gives == "labels", gives != "labels")


def test_confidences_reach_auto():
    rng = np.random.default_rng(0)
    y, sureness = rng.integers(2, size=300), rng.random((300, 3))
    votes = np.where(
        rng.random((300, 3)) < 0.5 + (sureness > 0.6) / 2, y[:, None], 1 - y[:, None]
    )
    stored = VoteTable.from_wide(pd.DataFrame(votes), confidence=pd.DataFrame(sureness))
    live = [
        (f"m{m}", lambda X, m=m: [Answer(votes[row, m], sureness[row, m]) for row in X])
        for m in range(3)
    ]
    found = scores(Combiner("precomputed"), stored, y)
    assert found["Auto"] > found["Vote"] + 0.04
    assert scores(Combiner(live), np.arange(300), y) == pytest.approx(found)


def test_steps_are_fitted_within_each_fold():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2000)), np.arange(60) % 2
    pipeline = make_pipeline(
        SelectKBest(), make_pipeline(StandardScaler(), SoftVoteCombiner(pool()))
    )
    found = scores(
        pipeline, X, y, cv=CV, rules=[rules.SoftVote(), rules.LocalSoftVote()]
    )
    assert found["SoftVote"] == pytest.approx(
        cross_val_score(pipeline, X, y, cv=CV).mean()
    )
    assert max(found.values()) < 0.7
    assert not hasattr(pipeline[0], "scores_")


def test_steps_may_make_the_stored_outputs():
    votes, y = simulate_votes([0.5, 0.8, 0.7, 0.75], 90, random_state=0)
    pipeline = make_pipeline(
        SelectKBest(k=3), Combiner("precomputed", rules.NaiveBayes())
    )
    expected = cross_val_score(pipeline, votes, y, cv=CV).mean()
    assert scores(pipeline, votes, y, cv=CV)["NaiveBayes"] == pytest.approx(expected)


def test_a_rule_that_does_not_suit_is_left_out_with_the_reason_unless_it_was_listed():
    X, y = noisy_data(90)
    combiner = BordaCombiner([("ridge", RidgeClassifier()), pool()[1]]).fit(X, y)
    table = compare_rules(combiner, X, y, cv=CV)
    assert {*table.to_dict()["rule"]} == ON_LABELS | {
        "Borda",
        "Stack(level='score')",
        "best member",
    }
    assert "SoftVote. Member 'ridge' (RidgeClassifier()) has no predict_proba" in text(
        table
    )
    with pytest.raises(ValueError, match="has no predict_proba"):
        compare_rules(combiner, X, y, rules=[rules.SoftVote()])
    words = [f"w{label if row % 4 else 0} v{row % 7}" for row, label in enumerate(y)]
    reader = make_pipeline(CountVectorizer(), LogisticRegression())
    assert "Left out: LocalSoftVote." in text(
        compare_rules(Combiner([("a", reader)]), words, y, cv=CV)
    )


@pytest.mark.parametrize("alpha", [None, 0.6, {0: 0.9, 1: 0.4, 2: 0.5}])
def test_a_reject_scorer_sees_the_abstentions(alpha):
    (X, y), scoring = noisy_data(90), make_reject_scorer(reject_cost=0.2)
    y = y if isinstance(alpha, dict) else np.array(["a", "b", "c"])[y]
    combiner, options = (
        SoftVoteCombiner(pool()[1:2], alpha=alpha),
        {"cv": CV, "scoring": scoring},
    )
    expected = cross_val_score(combiner, X, y, **options).mean()
    found = scores(combiner, X, y, rules=[rules.SoftVote()], **options)
    assert found == pytest.approx({"SoftVote": expected, "best member": expected})


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "f1_macro"])
def test_a_class_of_one_row_is_warned_of_once(scoring):
    X, y = noisy_data(60)
    y[0] = 7
    with pytest.warns(QualityWarning, match="rare classes") as caught:
        found = scores(
            Combiner(pool()[::2]), X, y, cv=3, scoring=scoring, rules=[rules.Auto()]
        )
    assert len(caught) == 1
    assert np.isfinite([*found.values()]).all()


def test_the_interval_is_a_paired_t_over_groups_widened_for_the_rules():
    votes, y = simulate_votes([0.8, 0.6, 0.6], 240, random_state=0)
    groups, candidates = np.arange(240) // 12, [rules.Vote(), rules.Vote()]
    table = compare_rules(
        Combiner("precomputed"),
        votes,
        y,
        rules=candidates,
        groups=groups,
        cv=GroupKFold(4),
    ).to_dict()
    gains = (1.0 * ((votes.sum(axis=1) > 1) == y) - (votes[:, 0] == y)).reshape(20, 12)
    expected = stats.ttest_1samp(gains.mean(axis=1), 0).confidence_interval(
        1 - 0.05 / 2
    )
    assert table["rule"] == ["best member", "Vote", "Vote #2"]
    assert_allclose([table["gain_low"][1], table["gain_high"][1]], expected)


def test_the_interval_is_wider_if_the_folds_differ_on_the_best_member():
    y, groups = np.arange(200) % 2, np.arange(200) // 10
    is_right = np.random.default_rng(0).random((200, 3)) < 0.7
    is_right[:100, 0] = is_right[100:, 1] = True  # each is the best on one half
    votes = np.where(is_right, y[:, None], 1 - y[:, None])
    options = {"rules": [rules.Vote()], "groups": groups, "cv": [*KFold(2).split(y)]}
    table = compare_rules(Combiner("precomputed"), votes, y, **options).to_dict()
    chosen = np.r_[is_right[:100, 1], is_right[100:, 0]]
    gains = (1.0 * (is_right.sum(axis=1) > 1) - chosen).reshape(20, 10).mean(axis=1)
    paired = np.ptp(stats.ttest_1samp(gains, 0).confidence_interval())
    assert table["gain_high"][0] - table["gain_low"][0] == pytest.approx(
        paired * 1.5**0.5
    )


def test_a_rule_that_never_differed_from_the_member_is_not_taken_for_its_equal():
    votes, y = simulate_votes([0.8], 100, random_state=0)
    table = compare_rules(
        Combiner("precomputed"), votes, y, rules=[rules.Vote()]
    ).to_dict()
    assert table["gain"] == [0, 0]
    assert table["gain_high"][1] == pytest.approx(0.02, abs=0.005)


def test_testing_rows_twice_does_not_narrow_the_interval():
    votes, y = simulate_votes([0.9, 0.6, 0.6], 200, random_state=0)
    once, thrice = (
        compare_rules(
            Combiner("precomputed"), votes, y, rules=[rules.Vote()], cv=cv
        ).to_dict()
        for cv in (
            StratifiedKFold(),
            RepeatedStratifiedKFold(n_repeats=3, random_state=0),
        )
    )
    assert_allclose(thrice["gain_low"], once["gain_low"])


@pytest.mark.parametrize(
    ("cv", "n_rows"),
    [
        (0.5, 60),
        (TimeSeriesSplit(3), 60),
        ("train", 120),
        (RepeatedStratifiedKFold(n_splits=2, n_repeats=2), 120),
    ],
)
def test_no_rule_is_tested_on_a_row_that_it_learned_from(cv, n_rows):
    class Remembering(rules.Vote):
        def fit(self, outputs, y, sample_weight=None):
            self.seen_ = {*outputs.X[:, 0]}
            return self

        def support(self, outputs):
            assert self.seen_
            assert self.seen_.isdisjoint(outputs.X[:, 0])
            return super().support(outputs)

    X, y = noisy_data(120)
    members = [pool()[1], ("old", FrozenEstimator(GaussianNB().fit(X[:20], y[:20])))]
    table = compare_rules(
        Combiner(members), X, y, rules=[Remembering()], cv=cv, random_state=0
    )
    assert f"rest on {n_rows} labelled rows" in text(table)
    assert ("cannot tell" in text(table)) == (cv == "train")


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [
        ([0.7] * 9, "is worth it"),
        ([0.9, 0.55, 0.55], "is not worth it"),
        ([0.55] * 3, "is not shown"),
    ],
)
def test_the_verdict(accuracies, verdict):
    votes, y = simulate_votes(accuracies, 150, random_state=0)
    frame = pd.DataFrame(votes).add_prefix("<b>")
    table = compare_rules(
        Combiner("precomputed"), frame, y, rules=[rule := rules.Vote()], cv=5
    )
    table = pickle.loads(pickle.dumps(table))
    assert f"The ensemble {verdict}" in text(table)
    assert "flattered" in text(table)
    assert "&lt;b&gt;" in table._repr_html_()
    assert repr(clone(table.best_rule)) == repr(rule)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"estimator": TunedAlphaClassifierCV(Combiner(pool()))},
            "give its .estimator",
        ),
        ({"y": None}, "needs the true labels"),
        ({"y": [0, 1]}, "inconsistent numbers"),
        ({"rules": []}, "rules must be a list"),
        ({"rules": [rules.Vote]}, "rules must be a list"),
        ({"scoring": "best"}, "scoring must be one name"),
        ({"cv": 1}, "cv must be"),
        ({"X": np.full((60, 3), "typo")}, "typo"),
    ],
)
def test_bad_input(change, message):
    X, y = gappy_votes(0)
    with pytest.raises(ValueError, match=message):
        compare_rules(**{"estimator": Combiner("precomputed"), "X": X, "y": y} | change)


@pytest.mark.parametrize(("accuracy", "is_worth_it"), [(0.5, False), (0.75, True)])
def test_learning_the_class_mix_is_not_worth_an_ensemble(accuracy, is_worth_it):
    random = np.random.default_rng(0)
    y = random.random(600) < 0.2
    votes = y[:, None] ^ (random.random((600, 9)) > accuracy)
    table = compare_rules(Combiner("precomputed"), votes, y, rules=[rules.Auto()])
    assert table.to_dict()["gain_low"][0] > 0
    assert ("The ensemble is worth it" in str(table)) == is_worth_it
