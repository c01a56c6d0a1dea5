from collections import Counter
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcombine import (
    CertifiedAlphaClassifier,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
)
from skcombine.inspection import (
    CostCurveDisplay,
    DiversityDisplay,
    MemberDisplay,
    RejectCurveDisplay,
    ensemble_report,
    explain,
    member_outputs,
)
from skcombine.metrics import make_reject_scorer

from .ensembles import CLASSES, KINDS, features, members

ENTRY_POINTS = [
    lambda model, X, y: explain(model, X),
    partial(ensemble_report, scoring="neg_log_loss"),
    CostCurveDisplay.from_estimator,
    ensemble_report,
    member_outputs,
    partial(member_outputs, level="rank"),
    partial(member_outputs, level="oracle"),
    RejectCurveDisplay.from_estimator,
    DiversityDisplay.from_estimator,
    MemberDisplay.from_estimator,
]


def piped(estimator):
    # Skipping this step, or taking it twice, gives the wrong number of columns.
    return make_pipeline(FunctionTransformer(lambda X: X[:, 1:]), estimator)


def searched(estimator):
    scorer = make_reject_scorer(reject_cost=0.3)
    return GridSearchCV(estimator, {}, cv=2, scoring=scorer)


tuned = partial(TunedAlphaClassifierCV, min_coverage=0.6, cv=2)
certified = partial(CertifiedAlphaClassifier, max_error=0.6, random_state=0)


@pytest.mark.parametrize(
    "wrap",
    [
        piped,
        searched,
        tuned,
        certified,
        lambda soft: tuned(piped(soft)),
        lambda soft: tuned(FrozenEstimator(piped(soft).fit(*features()))),
        lambda soft: FrozenEstimator(tuned(soft).fit(*features())),
        lambda soft: searched(piped(tuned(piped(soft)))),
    ],
)
def test_wrappers_are_seen_through(wrap):
    X, y = features()
    model = wrap(SoftVoteCombiner(members(), alpha=0.7)).fit(X, y)
    answers, proba = model.predict(X), model.predict_proba(X)
    is_answered = answers != "reject"
    point = is_answered.mean(), np.mean(answers[is_answered] == y[is_answered])
    assert point[0] > 0

    support = member_outputs(model, X, level="support")
    assert_allclose(support.mean(axis=1), proba, atol=1e-6)
    assert_array_equal(member_outputs(model, X), CLASSES[support.argmax(axis=2)])
    assert explain(model, X).to_dict()["answer"] == answers.tolist()
    found = ensemble_report(model, X, y).to_dict()
    assert found["accuracy"] == np.mean(CLASSES[proba.argmax(axis=1)] == y)
    assert (found["coverage"], found["selective_accuracy"]) == pytest.approx(point)
    assert_allclose(RejectCurveDisplay.from_estimator(model, X, y).current_point, point)


def test_a_wrappers_alpha_is_the_current_one():
    X, y = features()
    frozen = FrozenEstimator(VotingCombiner(members(), alpha=0.1).fit(X, y))
    model = TunedAlphaClassifierCV(frozen, reject_cost=0.2)
    found = ensemble_report(model.fit(X, y), X, y).to_dict()
    assert found["alpha"] == model.alpha_ != 0.1


class Counted:
    classes_ = CLASSES

    def __init__(self, seed, calls):
        self.seed, self.calls = seed, calls

    def predict_proba(self, X):
        self.calls[self.seed] += 1
        return np.random.default_rng(self.seed).dirichlet([1, 1, 1], len(X))

    def predict(self, X):
        return CLASSES[self.predict_proba(X).argmax(axis=1)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_member_is_asked_once(kind):
    (X, y), calls = features(), Counter()
    counted = [(f"m{seed}", Counted(seed, calls)) for seed in range(3)]
    combiner = kind(counted, alpha=0.4).fit(X, y)
    for inspect in ENTRY_POINTS:
        calls.clear()
        inspect(combiner, X, y)
        assert calls == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("wrap", [lambda vote: vote, piped, searched, tuned])
def test_unfitted(wrap):
    for inspect in ENTRY_POINTS:
        with pytest.raises(NotFittedError):
            inspect(wrap(VotingCombiner(members())), *features())


@pytest.mark.parametrize("inspect", ENTRY_POINTS)
def test_not_a_combiner(inspect):
    X, y = features()
    with pytest.raises(ValueError, match=r"estimator must be .*got GaussianNB\(\)"):
        inspect(piped(GaussianNB()).fit(X, y), X, y)


def test_a_search_that_kept_no_combiner():
    X, y = features()
    search = searched(VotingCombiner(members())).set_params(refit=False).fit(X, y)
    with pytest.raises(ValueError, match="refit=True"):
        ensemble_report(search, X, y)
