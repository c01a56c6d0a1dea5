"""From no labels upward: the default rule, gaps in y, and labels on doubtful rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

from skcombine import Combiner, Judge, VoteTable, inspection, rules
from tests.pools import noisy_data, pool
from tests.rules.test_auto import as_labels, keyword_rules, panel

pytestmark = pytest.mark.filterwarnings("error")

LEARNERS = [rules.Auto(), rules.WeightedVote(), rules.NaiveBayes()]


def stored(rule=None, n_classes=2):
    return Combiner("precomputed", rule, classes=range(n_classes))


def only_on(rows, y):
    partial = np.full(len(y), np.nan)
    partial[rows] = y[rows]
    return partial


def lead_of_ones(votes):
    return np.sum(votes == 1, axis=1) - np.sum(votes == 0, axis=1)


def crowd(n_rows=2000):
    """Give about seven votes on each item, from 60 raters of very unequal skill."""
    return panel(np.linspace(0.45, 0.95, 60), n_rows, n_classes=2, missing=0.88)


def test_the_default_rule_is_auto():
    X, y = noisy_data()
    default, auto = (Combiner(pool(), rule).fit(X, y) for rule in (None, rules.Auto()))
    assert_array_equal(default.predict_proba(X), auto.predict_proba(X))


def test_what_only_the_plain_vote_does_names_its_combiner():
    with pytest.raises(ValueError, match="VotingCombiner"):
        Combiner("precomputed", alpha="majority").fit([[0], [1]], [0, 1])
    with pytest.raises(AttributeError) as caught:
        Combiner("precomputed").partial_fit([[0], [1]], [0, 1])
    assert "VotingCombiner" in str(caught.value.__cause__)


def test_an_old_combiner_with_no_rule_stays_a_plain_vote():
    old = Combiner("precomputed").__getstate__() | {"_format_version": 3}
    loaded = Combiner.__new__(Combiner)
    loaded.__setstate__(old)
    assert loaded.rule.get_params() == rules.Vote(None, "first", "all").get_params()


@pytest.mark.parametrize("n_labels", [0, 20])
def test_on_a_crowd_auto_learns_from_agreement(n_labels):
    votes, y = crowd()
    votes, y = votes[(votes >= 0).any(axis=1)], y[(votes >= 0).any(axis=1)]
    X = VoteTable.from_wide(as_labels(votes))
    log_odds = special.logit(np.linspace(0.45, 0.95, 60))
    best = np.mean((((votes == 1) * 1 - (votes == 0)) @ log_odds > 0) == y)
    plain = np.mean(0.5 + np.sign(lead_of_ones(votes)) * (y - 0.5))
    assert best > plain + 0.04
    auto = stored().fit(X, only_on(slice(n_labels), y))
    assert auto.score(X, y) > best - 0.015
    assert_array_equal(pickle.loads(pickle.dumps(auto)).predict(X), auto.predict(X))


def test_members_that_copy_each_other_keep_close_to_the_plain_vote():
    # Eighteen judges in three families. Counted one by one, they would be a crowd.
    families, _ = panel([0.7, 0.7, 0.7], 2000, n_classes=2)
    votes = families.repeat(6, axis=1)
    votes ^= np.random.default_rng(1).random(votes.shape) < np.repeat(
        [0.02, 0.1, 0.1], 6
    )
    lead = lead_of_ones(votes)
    is_clear = np.abs(lead) > 2
    found = stored().fit(votes).predict(votes)
    assert_array_equal(found[is_clear], lead[is_clear] > 0)
    assert stored().fit(votes).predict_proba(votes).max(axis=1)[lead == 0].max() < 0.6


def test_without_labels_the_names_and_orders_do_not_matter():
    votes, _ = crowd(500)
    X = as_labels(votes)
    support = stored().fit(X).predict_support(X)
    mirrored = 1 - X[::-1, ::-1]
    found = stored().fit(mirrored).predict_support(mirrored)
    assert_allclose(found[::-1, ::-1], support, atol=1e-6)


def test_without_labels_keyword_rules_vote_and_ties_go_to_the_least_voted():
    votes, _ = keyword_rules(1000, named=(0, 0, 0, 0, 1, 1))
    X = as_labels(votes)
    expected = np.where((votes >= 0).any(axis=1), lead_of_ones(votes) >= 0, -1)
    assert_array_equal(stored().fit(X).predict(X), expected)


def test_without_labels_probabilities_are_averaged_and_scores_ranked():
    scores = np.random.default_rng(0).normal(size=(50, 4, 3))
    proba = special.softmax(scores, axis=2)
    assert_allclose(stored(None, 3).fit(proba).predict_support(proba), proba.mean(1))
    scores[:, 0] *= 1000
    ranks = (stats.rankdata(scores, axis=2).mean(axis=1) - 1) / 2
    assert_allclose(stored(None, 3).fit(scores).predict_support(scores), ranks)


def test_without_labels_lone_scores_may_be_on_any_scale():
    random = np.random.default_rng(0)
    y = random.integers(2, size=2000)
    margins = random.normal(y[:, None] - 0.5, size=(2000, 3))
    X = np.c_[1000 * margins[:, 0], np.exp(3 * margins[:, 1]), 50 + margins[:, 2]]
    model = Combiner("precomputed_binary", classes=[0, 1]).fit(X)
    mean_rank = stats.rankdata(X, axis=0).mean(axis=1)
    found = roc_auc_score(y, model.predict_proba(X)[:, 1])
    assert found == pytest.approx(roc_auc_score(y, mean_rank), abs=0.005)
    assert np.mean(model.predict(X) == (mean_rank > 1000)) > 0.97


def test_without_labels_margins_keep_a_rare_class_rare():
    random = np.random.default_rng(0)
    y = 1 * (random.random(2000) < 0.05)
    X = random.normal(4 * y[:, None] - 2, size=(2000, 3)) * [1, 10, 100]
    assert Combiner("precomputed_binary", classes=[0, 1]).fit(X).score(X, y) > 0.98


def test_class_weights_need_labels():
    with pytest.raises(ValueError, match="leave class_weight out"):
        stored(rules.Auto(class_weight="balanced")).fit([[0, 1, 1]])


@pytest.mark.parametrize("rule", [*LEARNERS, rules.BehaviorKnowledgeSpace()], ids=repr)
def test_live_members_are_asked_only_about_labelled_rows(rule):
    votes, y = panel([0.8, 0.7, 0.6], 200, n_classes=2)
    asked = set()

    def member(column):
        return lambda rows: asked.update(rows) or votes[rows, column]

    members = [(f"m{column}", member(column)) for column in range(3)]
    rows = list(range(200))
    weight = np.arange(200) % 3 + 1
    partial = only_on(rows[::4], y)
    model = Combiner(members, rule).fit(rows, partial, sample_weight=weight)
    model.refit_rule(rows, partial, weight)
    model.score(rows, partial)
    inspection.compare_rules(model, rows, partial, rules=[rule])
    assert asked == set(rows[::4])
    alone = Combiner(members, rule).fit(rows[::4], y[::4], sample_weight=weight[::4])
    assert_allclose(model.predict_proba(rows), alone.predict_proba(rows))


def test_with_no_labels_live_members_are_not_asked_and_vote():
    votes, _ = panel([0.8, 0.7, 0.6], 50, n_classes=2)
    jury = [(f"m{j}", Judge(lambda row, j=j: votes[row, j])) for j in range(3)]
    model = Combiner(jury, classes=[0, 1]).fit(list(range(50)))
    assert [judge.usage["calls"] for _, judge in jury] == [0, 0, 0]
    assert_array_equal(model.predict(list(range(50))), lead_of_ones(votes) > 0)


@pytest.mark.parametrize("early_exit", [False, True])
def test_with_no_labels_trained_models_are_averaged_or_vote(early_exit):
    X, y = noisy_data()
    models = [GaussianNB().fit(X[start::3], y[start::3]) for start in range(3)]
    members = [(f"m{j}", FrozenEstimator(model)) for j, model in enumerate(models)]
    mean = np.mean([model.predict_proba(X) for model in models], axis=0)
    assert_allclose(Combiner(members).fit(X).predict_proba(X), mean)
    members[0] = "labels", lambda X: models[0].predict(X)
    first, second, third = (model.predict(X) for model in models)
    found = Combiner(members, early_exit=early_exit).fit(X).predict(X)
    assert_array_equal(found[first == second], first[first == second])
    assert_array_equal(found[second == third], third[second == third])


@pytest.mark.parametrize(
    "rule", [*LEARNERS[1:], rules.Vote(), rules.BehaviorKnowledgeSpace()], ids=repr
)
@pytest.mark.parametrize("gap", [None, np.nan])
def test_random_gaps_in_y_are_rows_left_out(rule, gap):
    votes, y = panel([0.8, 0.7, 0.6], 300)
    names = np.array(["a", "b", "c"], object)
    X, y = pd.DataFrame(names[votes]), pd.Series(names[y])
    partial = y.where(y.index % 3 == 0, gap)
    model = Combiner("precomputed", rule).fit(X, partial)
    alone = Combiner("precomputed", rule).fit(X[::3], y[::3])
    assert_allclose(model.predict_proba(X), alone.predict_proba(X))
    weight = np.arange(300.0)
    is_right = model.predict(X) == y
    expected = np.average(is_right[::3], weights=weight[::3])
    assert model.score(X, partial, weight) == pytest.approx(expected)


def test_gaps_are_refused_where_they_cannot_be_used():
    X, y = noisy_data()
    partial = only_on(slice(50), y)
    with pytest.raises(ValueError, match="Leave those rows out"):
        Combiner(pool()).fit(X, partial)
    with pytest.raises(ValueError, match="Leave those rows out"):
        inspection.compare_rules(Combiner(pool()), X, partial)
    with pytest.raises(ValueError, match="has no label"):
        stored(rules.NaiveBayes()).fit([[0], [1]], [None, None])
    with pytest.raises(ValueError, match="y has no label"):
        stored().fit([[0], [1]]).score([[0], [1]], [None, None])


@pytest.mark.parametrize("rule", LEARNERS, ids=repr)
@pytest.mark.parametrize("rare", [0.5, 0.1])
def test_labels_on_doubtful_rows_do_no_harm(rule, rare):
    # On an even split of the votes, half of the members are wrong whatever their skill.
    accuracies = [0.9, 0.8, 0.75, 0.7]
    votes, y = panel(accuracies, 5000, n_classes=2, prior=[1 - rare, rare])
    lead = lead_of_ones(votes)
    order = np.argsort(np.abs(lead), kind="stable")
    rest = order[200:]
    plain = np.mean(0.5 + np.sign(lead[rest]) * (y[rest] - 0.5))
    model = stored(rule).fit(votes, only_on(order[:200], y))
    assert model.score(votes[rest], y[rest]) > plain


def test_compare_rules_scores_the_labelled_rows_and_learns_from_all():
    votes, y = crowd()
    X = as_labels(votes)
    candidates = [rules.Vote(), rules.DawidSkene()]

    def scores(X, y):
        table = inspection.compare_rules(stored(), X, y, rules=candidates).to_dict()
        return dict(zip(table["rule"], table["score"], strict=True))

    found = scores(X, only_on(slice(None, None, 20), y))
    assert found["Vote"] == scores(X[::20], y[::20])["Vote"]
    whole = stored(rules.DawidSkene(), 2).set_params(alpha=0).fit(X).predict(X[::20])
    assert found["DawidSkene"] == pytest.approx(np.mean(whole == y[::20]), abs=0.011)
