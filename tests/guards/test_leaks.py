"""A member that has seen the labels is named, and an honest one is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CertifiedAlphaClassifier,
    Combiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    WeightedVoteCombiner,
    rules,
)
from skcombine.theory import simulate_votes
from tests.pools import (
    each_combiner,
    noisy_data,
    pool,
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


def test_a_lone_column_needs_less_proof_than_a_pair_or_one_with_one_rival():
    X, y = columns(150, a=1.5, b=1.5, good=9, twin=9)
    X = X.mul(0.4)  # so that every vote is for one class, and only the ranking tells
    with pytest.warns(UserWarning, match="^'good' may have seen"):
        SoftVoteCombiner("precomputed_binary").fit(X[["a", "b", "good"]], y)
    SoftVoteCombiner("precomputed_binary").fit(X, y)
    SoftVoteCombiner("precomputed_binary").fit(X[["a", "good"]], y)


@pytest.mark.parametrize(("n_rows", "skill"), [(40, 8), (3000, 4.6)])
def test_the_rivals_must_be_far_behind_and_more_so_on_few_rows(n_rows, skill):
    X, y = columns(n_rows, a=3, b=3, good=skill)
    assert roc_auc_score(y, X["good"]) > 0.999 > 0.997 > roc_auc_score(y, X["a"])
    SoftVoteCombiner("precomputed_binary").fit(X.mul(0.4), y)


@pytest.mark.parametrize(
    ("n_errors", "n_skipped", "rivals"), [(2, 500, 0.2), (8, 0, 0.07)]
)
def test_few_errors_are_no_leak_if_rows_are_skipped_or_rivals_are_near(
    n_errors, n_skipped, rivals
):
    votes, y = simulate_votes([1, 1 - rivals, 1 - rivals], 2000, random_state=0)
    votes = votes.astype(float)
    votes[:n_errors, 0] = 1 - y[:n_errors]
    votes[2000 - n_skipped :, 0] = np.nan
    WeightedVoteCombiner("precomputed").fit(votes, y)


def test_labels_with_a_handful_of_errors_are_named():
    y = np.arange(2000) % 2
    is_wrong = np.random.default_rng(0).random((2000, 3)) < [0.2, 0.002, 0.15]
    with pytest.warns(UserWarning, match="^'x1' may have seen .* votes are wrong"):
        WeightedVoteCombiner("precomputed").fit(y[:, None] ^ is_wrong, y)


@each_combiner
def test_a_column_that_holds_the_truth(combiner):
    votes, y = simulate_votes([0.8] * 4, 300, random_state=0)
    with pytest.warns(UserWarning, match="'x4' may have seen"):
        combiner("precomputed_binary").fit(np.column_stack([votes, y]), y)


@pytest.mark.parametrize("seed", range(3))
def test_honest_raters_with_few_votes_are_not_accused(seed):
    random = np.random.default_rng(seed)
    votes, y = simulate_votes(random.uniform(0.6, 0.97, 300), 500, random_state=seed)
    votes = np.where(random.random(votes.shape) < 0.06, votes, np.nan)
    is_spotless = ~(np.abs(votes - y[:, None]) > 0).any(axis=0)
    assert np.any(is_spotless & (np.isfinite(votes).sum(axis=0) >= 20))
    WeightedVoteCombiner("precomputed").fit(votes, y)


@pytest.mark.parametrize("wrap", [lambda frozen: frozen, CalibratedClassifierCV])
def test_a_certificate_on_rows_that_a_member_has_seen(wrap):
    X, y = noisy_data(800)
    forest = RandomForestClassifier(40, random_state=0).fit(X[:400], y[:400])
    soft = SoftVoteCombiner([("forest", wrap(FrozenEstimator(forest))), pool()[1]])
    certified = CertifiedAlphaClassifier(soft, max_error=0.5, random_state=0)
    with pytest.warns(UserWarning, match="'forest' may have seen.* have not seen"):
        certified.fit(X[:400], y[:400])
    certified.fit(X[400:], y[400:])


@pytest.mark.parametrize("freeze", [False, True])
def test_a_wrapper_sees_a_leak_that_a_fixed_rule_does_not(freeze):
    X, y = noisy_data()
    soft = SoftVoteCombiner(
        [
            (name, FrozenEstimator(m.fit(X, y)))
            for name, m in [("tree", DecisionTreeClassifier()), pool()[1]]
        ]
    )
    inner = FrozenEstimator(soft.fit(X, y)) if freeze else soft
    with pytest.warns(UserWarning, match="'tree' may have seen"):
        TunedAlphaClassifierCV(inner, reject_cost=0.2).fit(X, y)
