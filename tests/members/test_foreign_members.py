"""Members with conventions of their own, most of them as small stand-ins."""

import os

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

from skcombine import (
    LabelEncodedClassifier,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine.metrics import make_reject_scorer
from tests.pools import STEPS, Locked, Spy, each_combiner, noisy_data, pool

Y = STEPS.ravel()


class CatLike(Spy):
    """Lists only the arguments that were set, copies lists, and has no routing."""

    def __init__(self, cat_features=None, random_state=None, random_seed=None):
        given = locals()
        self.params = {
            name: [*value] if isinstance(value, list) else value
            for name in ("cat_features", "random_state", "random_seed")
            if (value := given[name]) is not None
        }

    def get_params(self, deep=True):
        return dict(self.params)

    def set_params(self, **params):
        self.params |= params
        return self

    def fit(self, X, y, eval_set=None):
        return super().fit(X, y, hint=eval_set)


@each_combiner
@pytest.mark.parametrize(
    "member",
    [
        StackingClassifier(pool()[1:]),
        GridSearchCV(SGDClassifier(random_state=0), {"loss": ["log_loss"]}, cv=2),
    ],
    ids=["stack", "search"],
)
def test_a_member_that_gains_its_methods_in_fit(combiner, member):
    X, y = noisy_data()
    model = combiner([("a", member)])
    model.set_params(**{"cv": 2} if hasattr(model, "cv") else {}).fit(X, y)
    expected = clone(member).fit(X, y).predict(X)
    assert np.mean(model.predict(X) == expected) > 0.7
    assert_array_equal(model.estimators_[0].predict(X), expected)


def test_a_member_that_does_not_gain_them_is_refused_by_fit():
    with pytest.raises(ValueError, match=r"'a' .* has no predict_proba"):
        SoftVoteCombiner([("a", GridSearchCV(SVC(), {}, cv=2))]).fit(STEPS, Y)


@pytest.mark.parametrize("prefix", ["", "estimator__"])
def test_a_fit_parameter_for_one_member(prefix, fits):
    weighted = WeightedVoteCombiner([("cat", CatLike()), ("b", Spy())], cv=2)
    weighted.fit(STEPS, Y, cat__eval_set=(STEPS, Y), b__sample_weight=Y)
    assert [fit["hint"] is not None for fit in fits] == [True, False] * 3
    assert_array_equal(fits[-1]["sample_weight"], fits[-1]["y"])
    fits.clear()
    tuned = TunedAlphaClassifierCV(weighted, reject_cost=0.1, cv=2)
    tuned.fit(STEPS, Y, **{f"{prefix}cat__eval_set": "rows"})
    assert [fit["hint"] for fit in fits] == ["rows", None] * 3


def test_a_fit_parameter_with_no_taker():
    vote = VotingCombiner([("cat", CatLike()), ("old", Locked())])
    with pytest.raises(TypeError, match="Pass name__eval_set="):
        vote.fit(STEPS, Y, eval_set=1)
    for name in "dog", "old":
        with pytest.raises(TypeError, match=f"no member named '{name}'. It fits 'cat'"):
            vote.fit(STEPS, Y, **{f"{name}__eval_set": 1})


def test_a_member_that_cannot_be_cloned_is_named():
    vote = VotingCombiner([("cat", CatLike(cat_features=[0]))])
    for attempt in clone, lambda vote: vote.fit(STEPS, Y):
        with pytest.raises(
            RuntimeError, match=r"'cat' cannot be cloned.* give a tuple"
        ):
            attempt(vote)
    assert vote.set_params(cat=CatLike((0,))).fit(STEPS, Y).predict([[0]]) == 0


def test_random_state_reaches_hidden_arguments_and_splitters():
    shuffling = KFold(2, shuffle=True)
    members = [
        ("cat", make_pipeline(CatLike())),
        ("seeded", CatLike(random_seed=1)),
        ("search", GridSearchCV(GaussianNB(), {}, cv=shuffling)),
    ]
    first, again = (
        WeightedVoteCombiner(members, cv=shuffling, random_state=0).fit(*noisy_data())
        for _ in "ab"
    )
    assert_array_equal(first.accuracies_, again.accuracies_)
    cat, seeded, search = first.estimators_
    assert cat[-1].params == again.estimators_[0][-1].params != {}
    assert seeded.params == {"random_seed": 1}
    assert search.best_score_ == again.estimators_[2].best_score_
    assert shuffling.random_state is None
    assert first.named_estimators.seeded is members[1][1]


class CodesOnly(Spy):
    def fit(self, X, y):
        np.bincount(y)
        return super().fit(X, y)


def test_a_member_that_fails_on_real_labels_is_pointed_to_the_wrapper():
    words = np.array(["a", "b", "c"])[Y]
    with pytest.raises(TypeError, match="LabelEncodedClassifier"):
        VotingCombiner([("net", CodesOnly())]).fit(STEPS, words)
    vote = VotingCombiner([("net", LabelEncodedClassifier(CodesOnly()))])
    assert vote.fit(STEPS, words).predict([[0]]) == "a"


def test_xgboost_on_other_labels_keeps_its_alias_its_steps_and_its_eval_set():
    def booster():
        return XGBClassifier(n_estimators=2, n_jobs=1)

    with config_context(enable_metadata_routing=True):
        aliased = booster().set_fit_request(sample_weight="w")
        soft = SoftVoteCombiner([("xgb", aliased)]).fit(STEPS, Y + 1, w=Y + 1.0)
    alone = booster().fit(STEPS, Y, sample_weight=Y + 1.0)
    assert_allclose(soft.predict_proba(STEPS), alone.predict_proba(STEPS), 1e-6)
    vote = VotingCombiner([("pipe", make_pipeline(StandardScaler(), booster()))])
    vote.fit(STEPS, Y + 1, pipe__xgbclassifier__eval_set=[(STEPS, Y + 1)])
    assert len(vote.named_estimators_["pipe"][-1].evals_result()) == 1


class Located(GaussianNB):
    def fit(self, X, y):
        self.process_ = os.getpid()
        return super().fit(X, y)


def test_the_users_parallel_config_is_followed_where_it_can_be():
    vote = VotingCombiner([("a", Located()), ("b", Located())], n_jobs=2)
    with joblib.parallel_config(require="sharedmem"):
        assert vote.fit(STEPS, Y).estimators_[0].process_ == os.getpid()
    nested = VotingCombiner([("old", FrozenEstimator(Locked()))])
    with joblib.parallel_config(prefer="processes"):
        assert vote.set_params(b=nested).fit(STEPS, Y).score(STEPS, Y) == 1


def test_chats_may_have_any_number_of_messages():
    message = {"role": "user", "content": "hello"}
    vote = VotingCombiner([("a", lambda chats: [len(chat) > 1 for chat in chats])])
    vote.fit([[message], [message]], [False, True])
    assert vote.predict([[message] * 3]).tolist() == [True]


class Serving(BaseEstimator):
    def __init__(self, model):
        self.model = model

    def predict(self, X):
        return getattr(self.model, "predict", self.model)(X)


@pytest.mark.parametrize(
    ("label", "hide"),
    [("auto", lambda vote: vote.predict), (9, Serving), (9, lambda vote: vote)],
)
def test_the_scorer_finds_abstentions_behind_any_wrapper(label, hide):
    votes, y = [[0, 1], [1, 0]], [0, 1]
    vote = VotingCombiner("precomputed", alpha=1, reject_label=label).fit(votes, y)
    assert make_reject_scorer(reject_cost=0.1)(Serving(hide(vote)), votes, y) == 0.9
