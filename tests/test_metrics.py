import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skcombine import VotingCombiner, rules
from skcombine.metrics import (
    coverage_score,
    make_reject_scorer,
    reject_cost_score,
    reject_curve,
    selective_accuracy_score,
)
from tests.pools import each_label_combiner, gappy_votes, noisy_data

TRUTH, ANSWERS = ["a", "b", "b", "a", "b"], ["a", "?", "a", "b", "b"]
VOTES, Y = [[0, 0], [1, 1], [0, 1], [0, 0]], [0, 1, 1, 1]


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_scores_by_hand(container):
    pair, given = (container(TRUTH), container(ANSWERS)), {"reject_label": "?"}
    assert coverage_score(*pair, **given) == 4 / 5
    assert selective_accuracy_score(*pair, **given) == 2 / 4
    assert reject_cost_score(*pair, **given, reject_cost=0.5) == 1 - 2.5 / 5
    given["sample_weight"] = [1, 2, 3, 0, 2]
    assert coverage_score(*pair, **given) == 6 / 8
    assert selective_accuracy_score(*pair, **given) == 3 / 6
    score = reject_cost_score(*pair, **given, reject_cost=0.5, error_cost={"b": 4})
    assert score == 1 - (2 * 0.5 + 3 * 4) / 8


@pytest.mark.filterwarnings("error")
def test_true_labels_are_read_as_the_answers_are_spelled():
    typed = [f"{label.upper()} " for label in TRUTH]
    assert selective_accuracy_score(typed, ANSWERS, reject_label="?") == 2 / 4
    costs = {"reject_cost": 0.5, "error_cost": [[0, 1], [4, 0]]}
    assert reject_cost_score(typed, ANSWERS, reject_label="?", **costs) == 1 - 5.5 / 5


def test_two_spellings_in_the_truth_may_be_two_classes():
    with pytest.warns(UserWarning, match="'US', 'us' differ only in"):
        score = selective_accuracy_score(["us", "US"], ["us", "us"], reject_label="?")
    assert score == 1 / 2


def test_the_curve_refuses_a_placeholder_unless_it_is_a_class():
    support = [[0.9, 0.1], [0.2, 0.8]]
    with pytest.raises(ValueError, match="y_true holds the text 'N/A'"):
        reject_curve(["N/A", "b"], support, classes=["a", "b"])
    assert reject_curve(["N/A", "b"], support, classes=["N/A", "b"]).accuracy.min() == 1


def test_the_scorer_skips_gaps_and_takes_no_minus_one_for_one():
    votes, y = VOTES * 10, np.array(Y * 10)
    vote = make_pipeline(VotingCombiner("precomputed", alpha=1)).fit(votes, y)
    scorer = make_reject_scorer(reject_cost=0.25)
    is_known = np.arange(40) % 4 != 1
    assert scorer(vote, votes, np.where(is_known, y, np.nan)) == pytest.approx(7 / 12)
    marked = np.where(is_known, y, -1)
    with pytest.raises(ValueError, match="seems to mean 'unlabelled'"):
        scorer(vote, votes, marked)
    with pytest.raises(ValueError, match="seems to mean 'unlabelled'"):
        reject_curve(marked, vote[-1].predict_support(votes), classes=[0, 1])


def test_no_answer_has_no_accuracy():
    assert np.isnan(selective_accuracy_score([0], [-1], reject_label=-1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reject_label": -1}, "reject_label has -1, which is of another kind"),
        ({"reject_label": "a"}, "is a class in y_true"),
        ({"y_pred": [0, 1, 0, 1, 0]}, "y_pred has 0"),
        ({"y_pred": ["a", None, "a", "a", "a"]}, "y_pred has missing"),
        ({"y_pred": ["a"]}, "one label for each of the 5"),
        ({"reject_cost": -1}, "reject_cost must be"),
        ({"error_cost": [1, 2]}, "error_cost must be a dict"),
        ({"error_cost": {"a": np.inf}}, r"error_cost\['a'\] must be"),
        ({"error_cost": {0: 2}}, "error_cost has the key 0"),
        ({"error_cost": {"B": 2}}, "error_cost has the key 'B'"),
        ({"y_true": ["a", "b", "N/A", "a", "b"]}, "y_true holds the text 'N/A'"),
    ],
)
def test_bad_input(changes, message):
    good = {"y_true": TRUTH, "y_pred": ANSWERS, "reject_label": "?", "reject_cost": 0.1}
    with pytest.raises(ValueError, match=message):
        reject_cost_score(**good | changes)


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "exactly one .* a fifth of an error.* at least 80%"),
        ({"reject_cost": 0.1, "min_coverage": 0.5}, "exactly one"),
        ({"min_coverage": 80}, "min_coverage must be"),
        ({"min_coverage": 0.5, "error_cost": {0: 1}}, "no effect"),
    ],
)
def test_bad_goal(goal, message):
    with pytest.raises(ValueError, match=message):
        make_reject_scorer(**goal)


@pytest.mark.parametrize(
    ("goal", "alpha", "expected"),
    [
        ({"reject_cost": 0.2}, 1, 1 - 1.2 / 4),
        ({"reject_cost": 0.2, "error_cost": {1: 3}}, 1, 1 - 3.2 / 4),
        ({"min_coverage": 0.7500000000000002}, 1, 2 / 3),
        ({"min_coverage": 0.8}, 1, 0.75 - 0.8),
        ({"min_coverage": 0.8}, np.inf, -0.8),
    ],
)
def test_scorer_by_hand(goal, alpha, expected):
    scorer = pickle.loads(pickle.dumps(make_reject_scorer(**goal)))
    vote = VotingCombiner("precomputed", alpha=alpha, reject_label=9).fit(VOTES, Y)
    assert scorer(vote, VOTES, Y) == pytest.approx(expected)
    assert repr(scorer).startswith(f"make_reject_scorer({next(iter(goal))}=")


def test_scorer_takes_an_ordinary_classifier_and_spots_a_stray_cost():
    X, y = noisy_data()
    model = GaussianNB().fit(X, y)
    with pytest.raises(ValueError, match="error_cost names 7"):
        make_reject_scorer(reject_cost=0.1, error_cost={7: 2})(model, X, y)
    score = make_reject_scorer(reject_cost=0.1)(model, X, y)
    assert score == pytest.approx(model.score(X, y))


def test_scorer_gets_weights_by_routing():
    def score(scorer):
        return cross_validate(
            VotingCombiner("precomputed", alpha=1),
            np.array(VOTES),
            Y,
            scoring=scorer,
            cv=[(np.arange(4), np.arange(4))],
            params={"sample_weight": np.array([1, 1, 1, 7])},
        )["test_score"]

    scorer = make_reject_scorer(reject_cost=0)
    with config_context(enable_metadata_routing=True):
        assert_allclose(score(scorer), 1 - 7 / 10)
        assert_allclose(score(scorer.set_score_request(sample_weight=False)), 1 - 1 / 4)


def test_a_weighted_search_with_several_scorers():
    votes, y = gappy_votes(0)
    scoring = {"cost": make_reject_scorer(reject_cost=1), "accuracy": "accuracy"}
    search = GridSearchCV(
        VotingCombiner("precomputed"), {"alpha": [None]}, scoring=scoring, refit=False
    )
    results = search.fit(votes, y, sample_weight=y + 1.0).cv_results_
    assert_allclose(results["mean_test_cost"], results["mean_test_accuracy"])


@each_label_combiner
def test_the_curve_equals_predict_at_each_alpha(combiner):
    votes, y = gappy_votes(3, missing=0.5)
    weight = np.random.default_rng(0).integers(0, 3, len(y))
    model = combiner("precomputed").fit(votes, y)
    support = model.predict_support(votes)
    curve = reject_curve(y, support, classes=model.classes_, sample_weight=weight)
    assert len(curve.alphas) > 2
    assert np.all(np.diff(curve.alphas) > 0)
    assert np.all(np.diff(curve.coverage) < 0)
    given = {"reject_label": -1, "sample_weight": weight}
    for alpha, coverage, accuracy in zip(*curve, strict=True):
        answers = model.set_params(alpha=alpha).predict(votes)
        assert coverage_score(y, answers, **given) == pytest.approx(coverage)
        assert selective_accuracy_score(y, answers, **given) == pytest.approx(accuracy)


def test_the_curve_merges_rounding_and_skips_ties():
    support = [[0.1 + 0.2, 0], [0.3, 0], [0.1 + 0.2, 0.3], [0, 0]]
    curve = reject_curve([0, 1, 0, 0], support, classes=[0, 1])
    assert_allclose(curve, [[0.3], [0.5], [0.5]])
    assert not reject_curve([0], [[0.5, 0.5]], classes=[0, 1]).alphas.size


@pytest.mark.parametrize("support", [[[0.5]], [0.5, 0.5], [[np.nan, 0]], [[-1, 2]]])
def test_bad_support(support):
    with pytest.raises(ValueError, match="support must"):
        reject_curve([0], support, classes=[0, 1])


@pytest.mark.parametrize("costs", [{False: 2, True: 10}, {(True, False): 10, False: 2}])
def test_scorer_keeps_its_costs_through_skops(costs):
    saved = skops.io.dumps(make_reject_scorer(reject_cost=0.5, error_cost=costs))
    scorer = skops.io.loads(saved, trusted=["skcombine.metrics._RejectScorer"])
    votes, y = [[True], [False], [True], [False]], [False, True, True, False]
    vote = VotingCombiner("precomputed").fit(votes, y)
    assert scorer(vote, votes, y) == 1 - (2 + 10) / 4


def test_other_dicts_by_class_keep_their_keys_through_skops():
    shares = {False: 0.1, True: 0.9}
    stored = skops.io.dumps(
        [rules.Auto(class_weight=shares), rules.NaiveBayes(priors=shares)]
    )
    trusted = skops.io.get_untrusted_types(data=stored)
    auto, bayes = skops.io.loads(stored, trusted=trusted)
    assert auto.class_weight == bayes.priors == shares


def test_a_scorer_stored_with_no_format_number_loads():
    stored = (
        b"cskcombine.metrics\n_RejectScorer\n)\x81(V_reject_cost\nF0.2\nV_error_cost\n"
        b"NV_min_coverage\nNV_weight_request\nI01\ndb."
    )
    assert repr(pickle.loads(stored)) == "make_reject_scorer(reject_cost=0.2)"
