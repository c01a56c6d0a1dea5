"""A fit that would mislead gets a warning whose advice works; a clean one gets none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    Combiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)

pytestmark = pytest.mark.filterwarnings("error")


def columns(n_rows=1000, rate=0.5, **skills):
    """Give each member's probabilities, which err in a few rows at least, and y."""
    random = np.random.default_rng(0)
    y = (random.random(n_rows) < rate).astype(int)
    logits = {
        name: skill * (y - 0.5) + random.normal(size=n_rows)
        for name, skill in skills.items()
    }
    return special.expit(pd.DataFrame(logits) - 3), y


@pytest.mark.parametrize(
    "rule", [rules.LearnedSoftVote(), rules.NaiveBayes()], ids=repr
)
@pytest.mark.parametrize(("n_rows", "rate"), [(1000, 0.5), (20_000, 0.005)])
def test_a_column_that_ranks_perfectly_is_named(rule, n_rows, rate):
    X, y = columns(n_rows, rate, a=2, seen=8, b=1.5)
    assert ((X["seen"] > 0.5) != y).any()
    with pytest.warns(UserWarning, match="^'seen' may have seen .* AUC"):
        Combiner("precomputed_binary", rule).fit(X, y)


def test_columns_that_leak_together_are_all_named():
    X, y = columns(a=2, forest=8, b=1.5, booster=4.5)
    with pytest.warns(UserWarning, match="^'forest', 'booster' may have seen"):
        SoftVoteCombiner("precomputed_binary").fit(X, y)


def test_the_auc_is_scikit_learns_on_the_rows_with_a_weight():
    random = np.random.default_rng(0)
    y = random.choice(3, 900, p=[0.6, 0.3, 0.1])
    counts = np.array([20, 2, 1])[:, None, None] * np.eye(3)[y] + [21, 0, 0]
    counts += random.integers(1, 5, counts.shape)  # whole numbers, for ties
    scores = counts / counts.sum(axis=2, keepdims=True)
    auc = roc_auc_score(y[99:], scores[1, 99:], multi_class="ovr", average="weighted")
    y[:99] = 0
    with pytest.warns(UserWarning, match=f"'x0' may .* against {auc:.4f} for"):
        SoftVoteCombiner("precomputed").fit(
            scores.swapaxes(0, 1), y, sample_weight=np.arange(900) >= 99
        )


def test_outputs_stored_on_the_training_rows_are_named_and_others_are_not():
    X, y = make_classification(1600, flip_y=0.15, random_state=0)
    members = [
        ("forest", RandomForestClassifier(20, random_state=0)),
        ("bayes", GaussianNB()),
        ("stump", DecisionTreeClassifier(max_depth=1)),
    ]
    slow = (
        SoftVoteCombiner(members).fit(X[:800], y[:800]).set_output(transform="pandas")
    )
    assert slow.estimators_[0].score(X[:800], y[:800]) < 1
    stored = SoftVoteCombiner("precomputed", rule="learned")
    with pytest.warns(UserWarning, match="'forest' may have seen"):
        stored.fit(slow.transform(X[:800]), y[:800])
    stored.fit(slow.transform(X[800:]), y[800:])


def test_good_honest_columns_are_not_accused():
    SoftVoteCombiner("precomputed_binary").fit(*columns(a=3.5, b=3, c=1))
    X, y = columns(choosy=2, a=2, b=2)
    X["a"] = X["choosy"] * 0.9
    is_easy = (X["choosy"] > special.expit(-3)) == y
    X.loc[~is_easy, "choosy"] = np.nan
    SoftVoteCombiner("precomputed_binary").fit(X, y)


def test_labels_with_a_handful_of_errors_are_named():
    y = np.arange(2000) % 2
    is_wrong = np.random.default_rng(0).random((2000, 3)) < [0.2, 0.002, 0.15]
    with pytest.warns(UserWarning, match="^'x1' may have seen .* votes are wrong"):
        WeightedVoteCombiner("precomputed").fit(y[:, None] ^ is_wrong, y)


@pytest.mark.parametrize("classes", [None, [1, 2]])
@pytest.mark.parametrize("combiner", [VotingCombiner, SoftVoteCombiner])
def test_a_forests_trees_answer_in_other_labels(combiner, classes):
    X, y = make_classification(60, class_sep=3, flip_y=0, random_state=0)
    forest = RandomForestClassifier(2, max_features=None, random_state=0).fit(X, y + 1)
    bayes = "bayes", FrozenEstimator(GaussianNB().fit(X, y + 1))
    trees = dict(zip(["t0", "t1"], forest.estimators_, strict=True))
    frozen = [(name, FrozenEstimator(tree)) for name, tree in trees.items()]
    with pytest.warns(UserWarning, match=r"'t0' has 0.*1 more.*'bayes' has 1, 2"):
        combiner([*frozen, bayes], classes=classes).fit(X)

    def translated(tree):
        if combiner is SoftVoteCombiner:
            return lambda X: 0.01 + 0.98 * tree.predict_proba(X)
        return lambda X: forest.classes_[tree.predict(X).astype(int)]

    members = [*((name, translated(tree)) for name, tree in trees.items()), bayes]
    assert_array_equal(combiner(members, classes=classes).fit(X).predict(X), y + 1)
    combiner([*frozen, bayes], classes=[0, 1, 2]).fit(X)


def outvoted(n_rows, seed=0):
    """Give the votes of one good member and five that share their errors, and y."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=n_rows)
    is_wrong = random.random((n_rows, 6)) < [0.12, *[0.03] * 5]
    is_wrong[:, 1:] ^= random.random((n_rows, 1)) < 0.25
    return y[:, None] ^ is_wrong, y


@pytest.mark.parametrize("form", [np.asarray, VoteTable.from_wide])
@pytest.mark.parametrize("combiner", [WeightedVoteCombiner, NaiveBayesCombiner])
def test_a_rule_behind_its_best_member_names_a_remedy_that_works(combiner, form):
    (X, y), (X_new, y_new) = outvoted(1000), outvoted(3000, seed=1)
    X, X_new = (form(pd.DataFrame(x).add_prefix("x")) for x in (X, X_new))
    with pytest.warns(UserWarning, match="calibration='discount'") as caught:
        model = combiner("precomputed").fit(X, y)
    alone = np.mean(outvoted(1000)[0][:, 0] == y)
    figures = f"{model.score(X, y):.1%} of the validation rows, and 'x0' alone on "
    assert f"{figures}{alone:.1%}" in str(caught[0].message)
    assert model.score(X_new, y_new) < 0.8
    assert model.set_params(calibration="discount").fit(X, y).score(X_new, y_new) > 0.86


def test_a_gap_is_not_clear_from_few_rows_however_often_they_count():
    X, y = outvoted(60)
    model = WeightedVoteCombiner("precomputed").fit(X, y, sample_weight=[50] * 60)
    assert model.score(X, y) < np.mean(X[:, 0] == y)
    members = [(f"m{m}", lambda X, m=m: X[:, m]) for m in range(6)]
    members.append(("new", DecisionTreeClassifier(min_impurity_decrease=1)))
    cv = ShuffleSplit(40, test_size=0.5, random_state=0)
    WeightedVoteCombiner(members, cv=cv).fit(X, y)


def test_chosen_priors_may_give_up_accuracy():
    NaiveBayesCombiner("precomputed", priors=[0.9, 0.1]).fit(*outvoted(1000))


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
