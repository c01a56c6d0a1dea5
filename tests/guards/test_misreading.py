"""Input that is probably misread gets a message whose advice works."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    Combiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    rules,
)
from skcombine.theory import simulate_votes
from tests.pools import (
    LEARNED,
    each_combiner,
    each_label_combiner,
    each_score_combiner,
    noisy_data,
    pool,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("classes", [None, [1, 2]])
@pytest.mark.parametrize("combiner", [VotingCombiner, SoftVoteCombiner])
def test_a_forests_trees_answer_in_other_labels(combiner, classes):
    X, y = make_classification(60, class_sep=3, flip_y=0, random_state=0)
    forest = RandomForestClassifier(2, max_features=None, random_state=0).fit(X, y + 1)
    bayes = "bayes", FrozenEstimator(GaussianNB().fit(X, y + 1))
    trees = dict(zip(["t0", "t1"], forest.estimators_, strict=True))
    frozen = [(name, FrozenEstimator(tree)) for name, tree in trees.items()]
    with pytest.raises(ValueError, match=r"'t0' has 0.*'bayes' has 1, 2"):
        combiner([*frozen, bayes], classes=classes).fit(X)

    def translated(tree):
        if combiner is SoftVoteCombiner:
            return lambda X: 0.01 + 0.98 * tree.predict_proba(X)
        return lambda X: forest.classes_[tree.predict(X).astype(int)]

    members = [*((name, translated(tree)) for name, tree in trees.items()), bayes]
    assert_array_equal(combiner(members, classes=classes).fit(X).predict(X), y + 1)
    combiner([*frozen, bayes], classes=[0, 1, 2]).fit(X)


def test_the_advice_for_several_labels_suits_stored_predictions():
    tags = np.random.default_rng(0).integers(2, size=(30, 2))
    stored = np.repeat(tags[:, None], 3, axis=1)  # rows, members, labels
    with pytest.raises(ValueError, match=r"one combiner for each column .* or stored"):
        VotingCombiner("precomputed").fit(stored.reshape(30, 6), tags)
    for label, y in enumerate(tags.T):
        X = stored[:, :, label]
        assert_array_equal(VotingCombiner("precomputed").fit(X, y).predict(X), y)


def test_the_advice_for_a_stacked_member_without_probabilities():
    X, y = make_classification(100, class_sep=3, flip_y=0, random_state=0)
    with pytest.raises(ValueError, match="CalibratedClassifierCV"):
        Combiner([("svm", LinearSVC())], rules.Stack()).fit(X, y)
    members = [("svm", CalibratedClassifierCV(LinearSVC(), cv=2))]
    assert Combiner(members, rules.Stack(), cv=2).fit(X, y).score(X, y) > 0.95


@each_label_combiner
def test_a_class_that_pandas_read_as_missing(combiner):
    text = "a,b\n" + "None,None\nMild,Mild\n" * 3
    y = ["None", "Mild"] * 3
    model = combiner("precomputed", classes=["Mild", "None"])
    for labels in [y] if combiner in LEARNED else [y, None]:
        with pytest.warns(UserWarning, match="'None', .*keep_default_na=False"):
            model.fit(pd.read_csv(io.StringIO(text)), labels)
    table = pd.read_csv(io.StringIO(text), keep_default_na=False)
    assert model.fit(table, y).predict(table).tolist() == y


def test_a_class_with_no_vote_and_no_y():
    votes = [["a", None], ["b", "b"]] * 40
    with pytest.warns(UserWarning, match="No member votes for 'c'"):
        VotingCombiner("precomputed", classes=["a", "b", "c"]).fit(votes)


@each_combiner
def test_minus_one_may_mean_unlabelled(combiner):
    X, y = noisy_data(n_classes=2)
    partly = np.where(np.arange(len(y)) % 3, -1, y)
    frozen = [("a", FrozenEstimator(GaussianNB().fit(X, y)))]
    with pytest.warns(
        UserWarning, match="-1, but classes= leaves it out.*'unlabelled'"
    ):
        combiner(pool(), classes=[0, 1]).fit(X, partly)
    with pytest.raises(ValueError, match="-1, but no member"):
        combiner(frozen).fit(X, partly)
    combiner(pool()).fit(X, 2 * y - 1)


@each_label_combiner
def test_minus_one_that_no_stored_vote_names(combiner):
    votes, y = simulate_votes([0.8] * 3, 30, random_state=0)
    with pytest.raises(ValueError, match="-1, but no member votes it"):
        combiner("precomputed").fit(votes, np.where(np.arange(30) < 10, -1, y))


@each_score_combiner
def test_minus_one_beside_stored_scores(combiner):
    with pytest.raises(ValueError, match="-1 in y means 'unlabelled'"):
        combiner("precomputed").fit(np.full((3, 4), 0.5), [-1, 0, 1])


def test_minus_one_is_refused_when_silence_is_evidence():
    votes, y = simulate_votes([0.8] * 3, 30, random_state=0)
    bayes = NaiveBayesCombiner("precomputed", silence="evidence")
    with pytest.raises(ValueError, match="-1, but no member votes it"):
        bayes.fit(votes, np.where(np.arange(30) < 10, -1, y))


def test_probabilities_of_the_first_class_are_noticed():
    random = np.random.default_rng(0)
    y = np.where(random.random(300) < 0.1, "fraud", "ok")
    risk = 0.5 * (y == "fraud")[:, None] + 0.4 * random.random((300, 3))
    blend = SoftVoteCombiner("precomputed_binary")
    with pytest.raises(ValueError, match="probability of 'fraud', give 1 minus"):
        blend.fit(risk, y)
    assert blend.fit(1 - risk, y).score(1 - risk, y) == 1


def test_lookalike_classes_are_noticed_with_live_members():
    X, y = np.arange(6.0)[:, None], ["spam", "Spam ", "ham"] * 2
    with pytest.warns(UserWarning, match="differ only in spaces or letter case"):
        VotingCombiner([("tree", DecisionTreeClassifier())]).fit(X, y)


@pytest.mark.parametrize("rule", [rules.Auto("probability"), rules.LearnedSoftVote()])
def test_live_members_that_give_the_first_classs_probability(rule):
    random = np.random.default_rng(0)
    is_harmful = random.random(200) < 0.5
    harm = np.clip(0.3 + 0.4 * is_harmful + random.normal(0, 0.2, (3, 200)), 0, 1)
    rows, y = np.arange(200), np.where(is_harmful, "harmful", "safe")

    def fitted(numbers):
        members = [(f"m{n}", own.take) for n, own in enumerate(numbers)]
        return Combiner(members, rule).fit(rows, y)

    with pytest.raises(ValueError, match=r"of 'harmful', .*1 minus that"):
        fitted(harm)
    with warnings.catch_warnings(action="error"):
        assert fitted(1 - harm).score(rows, y) > 0.9
