import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import metrics

from skcombine import Combiner, SoftVoteCombiner, rules
from skcombine.inspection import ensemble_report
from tests.pools import noisy_data, pool
from tests.rules.panels import (
    assert_weights_are_frequencies,
    noisy_scores,
    stored,
    with_gaps,
)

WORDS = np.array(["spam", "valid"])  # the positive class sorts first


def by_the_book(scores, y, metric, n_steps):
    """Caruana's loop, on a list of chosen members."""
    chosen, steps = [], []
    for _ in range(n_steps):
        means = [scores[:, [*chosen, m]].mean(1) for m in range(scores.shape[1])]
        trials = [
            (round(metric(mean), 12), np.log(mean[np.arange(len(y)), y]).mean())
            for mean in means
        ]
        chosen.append(trials.index(max(trials)))
        steps.append(max(trials)[0])
    kept = chosen[: np.argmax(steps) + 1]
    return np.bincount(kept, minlength=scores.shape[1]) / len(kept)


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("neg_log_loss", lambda y, p: -metrics.log_loss(y, p)),
        ("accuracy", lambda y, p: np.mean(p.argmax(1) == y)),
        ("roc_auc", lambda y, p: metrics.roc_auc_score(y, p[:, 1])),
        (
            metrics.make_scorer(metrics.fbeta_score, beta=3, pos_label="spam"),
            lambda y, p: metrics.fbeta_score(y == 0, p[:, 0] >= 0.5, beta=3),
        ),
        (
            metrics.make_scorer(
                metrics.average_precision_score,
                response_method="predict_proba",
                pos_label="spam",
            ),
            lambda y, p: metrics.average_precision_score(y == 0, p[:, 0]),
        ),
        (
            metrics.make_scorer(
                metrics.hinge_loss,
                response_method="decision_function",
                greater_is_better=False,
            ),
            lambda y, p: -metrics.hinge_loss(y, special.logit(p[:, 1])),
        ),
    ],
)
def test_equals_the_textbook_loop_on_the_users_labels(scoring, metric):
    scores, y = noisy_scores(n_classes=2)
    model = stored(rules.GreedySelection(scoring, n_steps=6)).fit(scores, WORDS[y])
    expected = by_the_book(scores, y, lambda p: metric(y, p), 6)
    assert np.count_nonzero(expected) > 1
    assert_allclose(model.rule_.weights_, expected)


def test_roc_auc_by_name_equals_the_scorer_with_ties_and_weights():
    scores, y = noisy_scores(n_classes=2)
    outputs, weight = rules.Outputs((2 * scores).round() / 2, WORDS), np.arange(200) % 5
    scorer = metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba")
    by_name, by_scorer = (
        rules.GreedySelection(scoring, n_steps=12).fit(outputs, y, weight).weights_
        for scoring in ("roc_auc", scorer)
    )
    assert_array_equal(by_name, by_scorer)


def test_a_decision_function_for_many_classes():
    scores, y = noisy_scores()
    rule = rules.GreedySelection("top_k_accuracy", n_steps=5)
    expected = by_the_book(scores, y, lambda p: np.mean(p.argmin(1) != y), 5)
    assert_allclose(stored(rule).fit(scores, y).rule_.weights_, expected)


def test_the_score_that_is_raised_is_that_of_the_predictions_even_with_gaps():
    scores, y = noisy_scores()
    scores, seen = with_gaps(scores, 0.5), []

    def scorer(estimator, X, y):
        seen.append(estimator.predict_proba(X))
        return -metrics.log_loss(y, seen[-1])

    model = stored(rules.GreedySelection(scorer, max_members=2, n_steps=4))
    proba = model.fit(scores, y).predict_proba(scores)
    assert np.count_nonzero(model.rule_.weights_) == 2
    voted = ~np.isnan(scores).all(axis=(1, 2))
    best = min(seen, key=lambda trial: metrics.log_loss(y[voted], trial))
    assert_allclose(proba[voted], best, atol=1e-6)
    mean = SoftVoteCombiner("precomputed", weights=model.rule_.weights_).fit(scores, y)
    assert_array_equal(model.predict_support(scores), mean.predict_support(scores))


def test_members_without_weight_can_be_pruned():
    X, y = noisy_data()
    model = Combiner(pool(), rules.GreedySelection(max_members=2)).fit(X, y)
    pruned = model.prune()
    assert len(pruned.estimators_) == np.count_nonzero(model.rule_.weights_) == 2
    assert_allclose(pruned.predict_proba(X), model.predict_proba(X))
    assert "weight" in str(ensemble_report(model, X, y))


def test_a_scorer_gets_the_validation_rows_of_X():
    X, y = noisy_data()

    def profit(estimator, X, y):
        assert_array_equal(X[:, -1], y)
        return (estimator.predict(X) == y) @ np.abs(X[:, 0])

    X = np.column_stack([X, y])
    model = Combiner(pool(), rules.GreedySelection(profit, n_steps=2)).fit(X, y)
    assert model.score(X, y) == 1


@pytest.mark.parametrize("scoring", ["neg_log_loss", "balanced_accuracy"])
def test_weights_are_frequencies(scoring):
    rule = rules.GreedySelection(scoring, n_steps=6)
    assert_weights_are_frequencies(rule, *noisy_scores())


def test_a_class_that_y_lacks_and_a_single_row():
    scores, y = noisy_scores()
    model = stored(rules.GreedySelection(), classes=range(3)).fit(scores[:1], y[:1])
    assert model.rule_.weights_[scores[0, :, y[0]].argmax()] == 1
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(scores), model.predict_proba(scores))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scoring": "auc"}, "get_scorer_names.*'auc'"),
        ({"scoring": ["accuracy"]}, "scoring must be"),
        ({"scoring": metrics.f1_score}, "looks like it is a metric"),
        ({"max_members": 0}, "max_members must be"),
        ({"n_steps": 2.5}, "n_steps must be"),
        ({"n_steps": 10**6}, "n_steps .* to 200,000"),
        ({"scoring": lambda *_: np.nan}, "one finite number.*; got nan"),
        ({"scoring": lambda model, X, y: model.predict(X[::-1])}, "the same X"),
        ({"scoring": "f1"}, "was applying scoring='f1'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        stored(rules.GreedySelection(**arguments)).fit(*noisy_scores())


def test_a_scorer_that_takes_no_weights_and_rows_that_have_none():
    scores, y = noisy_scores()
    model = stored(rules.GreedySelection(lambda model, X, y: 0))
    with pytest.raises(TypeError, match="rows and their sample_weight"):
        model.fit(scores, y, sample_weight=y + 1)
    with pytest.raises(ValueError, match="nothing to learn from"):
        rules.GreedySelection().fit(rules.Outputs(scores * np.nan, range(3)), y)
