"""Rows that are no plain sample: gaps in y, chosen labels and oversampling."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VOTES, Y = simulate_votes([0.85, 0.8, 0.75, 0.7, 0.7], 4000, random_state=0)
IS_RANDOM = np.random.default_rng(0).random(4000) < 0.25
IS_CLEAR = np.abs(VOTES.sum(axis=1) - 2.5) > 1
ON_FOLDS = [
    partial(TunedAlphaClassifierCV, reject_cost=0.2),
    partial(LeastCostClassifierCV, reject_cost=0.2),
]
DECIDING = [*ON_FOLDS, partial(CertifiedAlphaClassifier, max_error=0.1, random_state=0)]


class OwnFit(WeightedVoteCombiner):
    def fit(self, X, y):
        return super().fit(X, y)


@pytest.mark.parametrize("wrap", ON_FOLDS)
@pytest.mark.parametrize("kind", [VotingCombiner, WeightedVoteCombiner, OwnFit])
@pytest.mark.parametrize("gap", [None, np.nan])
def test_random_gaps_decide_as_the_labelled_rows_alone_do(wrap, kind, gap):
    alone = wrap(kind("precomputed")).fit(VOTES[IS_RANDOM], Y[IS_RANDOM])
    y = np.where(IS_RANDOM, Y, gap)
    model = wrap(kind("precomputed")).fit(VOTES, y)
    assert_array_equal(model.predict(VOTES), alone.predict(VOTES))
    assert_allclose(model.predict_proba(VOTES), alone.predict_proba(VOTES), atol=1e-6)
    model.fit(VOTES[:500], Y[:500])
    assert_array_equal(model.refit_rule(VOTES, y).predict(VOTES), alone.predict(VOTES))


@pytest.mark.parametrize("wrap", DECIDING)
def test_random_gaps_around_a_frozen_combiner(wrap):
    frozen = FrozenEstimator(WeightedVoteCombiner("precomputed").fit(VOTES, Y))
    alone = wrap(frozen).fit(VOTES[IS_RANDOM], Y[IS_RANDOM])
    model = wrap(frozen).fit(VOTES, np.where(IS_RANDOM, Y, None))
    assert_array_equal(model.predict(VOTES), alone.predict(VOTES))


@pytest.mark.parametrize(
    "wrap", [*DECIDING, partial(CascadeClassifier, random_state=0)]
)
def test_gaps_in_text_labels_beside_a_vote_table(wrap):
    words = np.array(["no", "yes"], object)
    table = VoteTable.from_wide(pd.DataFrame(words[VOTES]).add_prefix("m"))
    y = np.where(IS_RANDOM, words[Y], None)
    answers = wrap(Combiner("precomputed")).fit(table, y).predict(table)
    is_answered = answers != "reject"
    assert is_answered.mean() > 0.6
    assert np.mean((answers == words[Y])[is_answered]) > 0.9


@pytest.mark.parametrize("wrap", DECIDING)
@pytest.mark.parametrize("is_chosen", [IS_CLEAR, ~IS_CLEAR], ids=["clear", "doubtful"])
@pytest.mark.parametrize("form", ["precomputed", "precomputed_binary"])
@pytest.mark.filterwarnings("ignore:.*best member")
def test_chosen_labels_are_refused_and_the_way_out_works(wrap, is_chosen, form):
    X = VOTES if form == "precomputed" else 0.1 + 0.8 * VOTES
    y = np.where(is_chosen & IS_RANDOM, Y, None)
    with pytest.raises(ValueError, match="not a random sample"):
        wrap(Combiner(form)).fit(X, y)
    frozen = FrozenEstimator(Combiner(form).fit(X, y))
    assert wrap(frozen).fit(X[~IS_RANDOM], Y[~IS_RANDOM]).score(X, Y) > 0.8


@pytest.mark.parametrize("wrap", DECIDING)
def test_gaps_that_cannot_be_used(wrap):
    y = np.where(IS_RANDOM, Y, None)
    live = VotingCombiner([("first", lambda X: X[:, 0])])
    with pytest.raises(ValueError, match="only beside stored outputs"):
        wrap(live).fit(VOTES, y)
    with pytest.raises(ValueError, match="needs true labels"):
        wrap(Combiner("precomputed")).fit(VOTES, [None] * 4000)


def test_listed_splits_cannot_go_with_gaps():
    model = LeastCostClassifierCV(Combiner("precomputed"), cv=[([0, 1], [2, 3])])
    with pytest.raises(ValueError, match="cv lists positions"):
        model.fit(VOTES, np.where(IS_RANDOM, Y, None))


def test_a_certificate_whose_held_out_rows_have_no_label():
    certified = CertifiedAlphaClassifier(
        VotingCombiner("precomputed"), holdout=0.001, random_state=0
    )
    with pytest.warns(UserWarning, match="from 0 held-out rows"):
        certified.fit(VOTES, np.where(np.arange(4000) < 20, Y, None))


@pytest.mark.parametrize("kind", [CertifiedAlphaClassifier, CascadeClassifier])
def test_a_guarantee_refuses_an_oversamplers_copies(kind):
    X, y = make_classification(2000, weights=[0.9], class_sep=2, random_state=0)
    copies = np.random.default_rng(0).choice(np.flatnonzero(y), 1500)
    rows = np.r_[np.arange(2000), copies]
    model = kind(SoftVoteCombiner([("bayes", GaussianNB())]), random_state=0)
    with pytest.raises(ValueError, match="1,500 rows of 1 are copies"):
        model.fit(X[rows], y[rows])
    model.fit(X, y)
    model.fit(X[:, :3].round(), y)  # rows that repeat by nature


def test_a_few_copies_in_a_small_class_are_no_oversampling():
    X = np.r_[np.arange(100, 185), np.arange(15) % 5][:, None]
    y = np.repeat([0, 1], [85, 15])
    soft = SoftVoteCombiner([("bayes", GaussianNB())])
    certified = CertifiedAlphaClassifier(soft, max_error=0.3, random_state=0)
    assert certified.fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.1])
def test_a_class_with_few_symptoms_repeats_by_nature(rate):
    random = np.random.default_rng(0)
    is_ill = random.random(1500) < 0.6
    X = random.random((1500, 20)) < np.where(is_ill, 0.5, rate)[:, None]
    soft = SoftVoteCombiner([("bayes", BernoulliNB())])
    certified = CertifiedAlphaClassifier(soft, random_state=0).fit(X, is_ill)
    assert certified.score(X, is_ill) > 0.95


@pytest.mark.parametrize("kind", [CertifiedAlphaClassifier, CascadeClassifier])
def test_a_class_whose_rows_repeat_more_by_nature_is_no_oversampling(kind):
    random = np.random.default_rng(0)
    y = (random.random(3000) < 0.3) * 1
    X = random.poisson(np.where(y, 0.2, 1.5)[:, None], (3000, 6))
    model = kind(SoftVoteCombiner([("bayes", GaussianNB())]), random_state=0)
    assert model.fit(X, y).score(X, y) > 0.9


SMOOTH = [("linear", LogisticRegression()), ("bayes", GaussianNB())]


def test_a_cost_model_refuses_an_oversamplers_copies():
    X, y = make_classification(600, weights=[0.9], random_state=0)
    rows = np.r_[np.arange(600), np.flatnonzero(y).repeat(7)]
    with pytest.raises(ValueError, match="as after oversampling"):
        LeastCostClassifierCV(Combiner(SMOOTH)).fit(X[rows], y[rows])
    # Rows that repeat by nature pass if they are few, or are kept together.
    model = LeastCostClassifierCV(Combiner(SMOOTH))
    assert model.fit(X[rows], y[rows], groups=rows).expected_cost_ < 0.3
    rows = np.r_[np.arange(600), np.flatnonzero(y)[:35]]
    assert model.fit(X[rows], y[rows]).expected_cost_ < 0.3


def test_a_cascade_warns_of_rows_that_its_members_were_trained_on():
    X, y = make_classification(600, flip_y=0.2, random_state=0)
    members = [*SMOOTH, ("tree", DecisionTreeClassifier(random_state=0))]
    frozen = FrozenEstimator(SoftVoteCombiner(members).fit(X, y))
    with pytest.warns(UserWarning, match="'tree' may have seen the rows"):
        CascadeClassifier(frozen).fit(X, y)


@pytest.mark.parametrize("wrapper", [CascadeClassifier, CertifiedAlphaClassifier])
def test_no_rows_are_held_out_of_a_kernel(wrapper):
    X, y = make_classification(800, class_sep=3, flip_y=0, random_state=0)
    kernel = X @ X[:400].T
    vote = VotingCombiner([("svc", SVC(kernel="precomputed"))])
    with pytest.raises(ValueError, match="cannot hold rows out of a precomputed"):
        wrapper(vote).fit(kernel[:400], y[:400])
    frozen = FrozenEstimator(vote.fit(kernel[:400], y[:400]))
    assert wrapper(frozen).fit(kernel[400:], y[400:]).score(kernel, y) > 0.95
