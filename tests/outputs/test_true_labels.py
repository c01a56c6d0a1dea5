"""Once the classes are known, true labels as people type them give the clean result."""

import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.frozen import FrozenEstimator

from skcombine import (
    CertifiedAlphaClassifier,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
)
from skcombine.inspection import compare_rules, ensemble_report, member_table
from skcombine.metrics import make_reject_scorer, reject_curve
from skcombine.rules import Vote
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("error")

WORDS = np.array(["ham", "spam"], object)
CODES = simulate_votes([0.9, 0.8, 0.8, 0.7, 0.7], 600, random_state=0)
VOTES, Y = WORDS[CODES.votes], WORDS[CODES.y]
TYPED = np.array(
    [(label, label.title(), f"{label} ")[n % 3] for n, label in enumerate(Y)]
)


def fitted():
    return NaiveBayesCombiner("precomputed").fit(VOTES, Y)


def listed():
    return NaiveBayesCombiner("precomputed", classes=WORDS)


def frozen(wrapper, y, **arguments):
    return wrapper(FrozenEstimator(fitted()), **arguments).fit(VOTES, y)


def tuner_refitted(y):
    tuner = TunedAlphaClassifierCV(fitted(), reject_cost=0.2).fit(VOTES, Y)
    return tuner.refit_rule(VOTES, y).alpha_


TAKE_GAPS = {
    "score": lambda y: fitted().score(VOTES, y),
    "scorer": lambda y: make_reject_scorer(reject_cost=0.2)(fitted(), VOTES, y),
    "refit_rule": lambda y: fitted().refit_rule(VOTES, y).confusion_matrices_,
    "partial_fit": lambda y: fitted().partial_fit(VOTES, y).confusion_matrices_,
    "report": lambda y: ensemble_report(fitted(), VOTES, y).to_dict(),
    "member_table": lambda y: member_table(fitted(), VOTES, y),
    "tuner": lambda y: frozen(TunedAlphaClassifierCV, y, reject_cost=0.2).alpha_,
    "tuner's refit_rule": tuner_refitted,
    "certificate": lambda y: frozen(CertifiedAlphaClassifier, y, max_error=0.2).alpha_,
    "cost model": lambda y: frozen(LeastCostClassifierCV, y).expected_cost_,
}
TAKE_GAPS |= {
    "fit, with classes": lambda y: listed().fit(VOTES, y).confusion_matrices_,
    "tuner, with classes": lambda y: (
        TunedAlphaClassifierCV(listed(), reject_cost=0.2).fit(VOTES, y).alpha_
    ),
    "comparison": lambda y: compare_rules(listed(), VOTES, y, rules=[Vote()]).to_dict(),
}
USES = TAKE_GAPS | {
    "curve": lambda y: reject_curve(y, fitted().predict_support(VOTES), classes=WORDS),
}


@pytest.mark.parametrize("use", USES)
def test_letter_case_and_spaces_change_nothing(use):
    assert_equal(USES[use](TYPED), USES[use](Y))


@pytest.mark.parametrize("use", TAKE_GAPS)
def test_they_change_nothing_beside_gaps(use):
    is_labelled = np.arange(len(Y)) % 4 > 0
    typed, clean = (np.where(is_labelled, y, None) for y in (TYPED, Y))
    assert_equal(USES[use](typed), USES[use](clean))


def test_the_score_of_typed_labels_is_the_accuracy():
    assert fitted().score(VOTES, TYPED) == np.mean(fitted().predict(VOTES) == Y)


def test_numbers_as_text_are_spelled_as_the_listed_classes():
    vote = VotingCombiner("precomputed", classes=["0", "1"])
    assert vote.fit([["0"], ["1"]], ["0.0", "1.0"]).classes_.tolist() == ["0", "1"]


def test_a_list_that_only_adds_a_class_respells_nothing():
    with pytest.warns(UserWarning, match="differ only in"):
        vote = VotingCombiner("precomputed", classes=["z"]).fit([["Z"], ["a"]], [*"Za"])
    assert vote.classes_.tolist() == ["Z", "a", "z"]


def test_classes_that_differ_only_in_case_stay_apart():
    votes = [["us"], ["US"], ["us"]]
    with pytest.warns(UserWarning, match="differ only in"):
        vote = VotingCombiner("precomputed", classes=["US", "us"]).fit(votes)
    assert vote.score(votes, ["us ", "us", "Us"]) == 1 / 3
