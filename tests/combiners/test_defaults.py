"""What the three core combiners get right with no argument set."""

import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    Combiner,
    FreeFormCombiner,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.export import to_onnx
from skcombine.inspection import explain, item_table
from skcombine.theory import simulate_votes

without_warnings = pytest.mark.filterwarnings("error")
LEARNED = [WeightedVoteCombiner, NaiveBayesCombiner]
each_core = pytest.mark.parametrize("combiner", [VotingCombiner, *LEARNED])


def stored(rule, **arguments):
    return Combiner("precomputed", rule, **arguments)


@each_core
@without_warnings
def test_a_plain_search_finds_the_alpha_that_pays(combiner):
    votes, y = simulate_votes(np.linspace(0.6, 0.75, 14), 3000, random_state=0)
    grid = np.linspace(0, 1, 11)
    search = GridSearchCV(combiner("precomputed"), {"alpha": grid}).fit(votes, y)
    lowest = 0 if combiner is VotingCombiner else 0.5  # it pays to leave only ties
    assert lowest <= search.best_params_["alpha"] < 0.9
    answers = search.predict(votes)
    right = Fraction(int(np.sum(answers == y)), len(y))
    unanswered = Fraction(int(np.sum(answers == -1)), len(y))
    assert search.score(votes, y) == pytest.approx(float(right + right * unanswered))
    always = combiner("precomputed").fit(votes, y)
    assert always.score(votes, y) == accuracy_score(y, always.predict(votes))
    assert search.score(votes, y) > always.score(votes, y)


def test_an_alpha_of_zero_abstains_only_on_a_tie_or_no_vote():
    votes = [["a", None, None], ["a", "b", None], [None] * 3, ["b", "b", "a"]]
    for alpha in 0, {"a": 0}:
        vote = VotingCombiner("precomputed", alpha=alpha).fit(votes, [*"abab"])
        assert vote.predict(votes).tolist() == ["a", "reject", "reject", "b"]
    free = FreeFormCombiner("precomputed", alpha=0)
    assert free.predict(votes).tolist() == ["a", None, None, "b"]


@pytest.mark.parametrize("form", [np.asarray, VoteTable.from_wide])
@pytest.mark.parametrize("n_classes", [2, 4, 60])
@pytest.mark.parametrize("weights", [None, [0, 2, 1, 1, 2, 1]])
def test_a_tie_goes_to_the_earliest_member(form, n_classes, weights):
    rng = np.random.default_rng(0)
    votes = rng.integers(n_classes, size=(400, 6)).astype(float)
    votes[:, :5][rng.random((400, 5)) < 0.3] = np.nan

    def by_hand(row):
        totals = {}  # in the order of their first votes
        for label, weight in zip(row, weights or [1] * 6, strict=True):
            if weight and label == label:
                totals[label] = totals.get(label, 0) + weight
        return max(totals, key=totals.get)

    vote = VotingCombiner("precomputed", classes=range(n_classes), weights=weights)
    answers = vote.fit(form(votes)).predict(form(votes))
    assert answers.tolist() == [*map(by_hand, votes)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [np.asarray, VoteTable.from_wide])
@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote(),
        rules.WeightedVote(),
        rules.NaiveBayes(),
        rules.BehaviorKnowledgeSpace(),
    ],
    ids=repr,
)
def test_renaming_the_classes_changes_no_answer(rule, form):
    # Every pattern is here equally often, so the three members have one record.
    patterns = np.array([*itertools.product(range(3), repeat=3)])
    votes = np.vstack([patterns] * 3 + [[[0] * 3, [1] * 3, [2] * 3]] * 20)
    y = np.concatenate([np.repeat(range(3), 27), [0, 1, 2] * 20])
    answers = stored(rule).fit(form(votes), y).predict(form(patterns))
    is_split = np.array([len({*row}) == 3 for row in patterns])
    assert_array_equal(answers[is_split], patterns[is_split, 0])
    names = np.array(["z", "a", "m"])
    renamed = stored(rule).fit(form(names[votes]), names[y])
    assert_array_equal(renamed.predict(form(names[patterns])), names[answers])
    best = renamed.predict_proba(form(names[patterns])).argmax(axis=1)
    assert_array_equal(renamed.classes_[best], names[answers])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("combiner", LEARNED)
def test_a_member_with_no_record_still_breaks_a_tie(combiner):
    votes = [["a", None], ["b", None]] * 10
    model = combiner("precomputed").fit(votes, [*"ab"] * 10)
    assert model.predict([[None, "b"], [None, "a"], ["a", "b"]]).tolist() == [*"baa"]


def columns(n_members):
    """Give members that read their vote from a column of X, where -1 is none."""
    return [
        (f"m{m}", lambda X, m=m: np.where(X[:, m] < 0, np.nan, X[:, m]))
        for m in range(n_members)
    ]


@pytest.mark.parametrize(
    "rule", [rules.Vote(), rules.MedianVote(), rules.DawidSkene()], ids=repr
)
@pytest.mark.parametrize("early_exit", [False, True])
@without_warnings
def test_no_vote_after_no_labels_is_no_answer(rule, early_exit):
    X, _ = simulate_votes([0.8] * 5, 300, random_state=0)
    X[0] = -1
    model = Combiner(columns(5), rule, classes=[0, 1], early_exit=early_exit).fit(X)
    answers = model.predict(X)
    assert answers[0] == -1
    assert_array_equal(answers[1:], model.predict_support(X[1:]).argmax(axis=1))
    cascade = CascadeClassifier(FrozenEstimator(model), max_changed=0).fit(X)
    assert_array_equal(cascade.predict(X), answers)


def test_booleans_stay_booleans_where_every_row_has_a_vote():
    vote = VotingCombiner("precomputed", classes=[False, True]).fit([[True, False]])
    assert vote.predict([[True, None]]).dtype == bool
    assert vote.predict([[True, None], [None, None]]).tolist() == [1, -1]
    items = item_table(vote, [[True, None], [None, None]])
    assert [*map(repr, items["answer"])] == ["True", "None"]


def test_booleans_stay_booleans_in_onnx_after_a_fit_with_no_labels():
    pytest.importorskip("skl2onnx", exc_type=ImportError)  # it lags behind scikit-learn
    runtime = pytest.importorskip("onnxruntime")
    X = np.arange(3, dtype=np.float32)[:, None]
    tree = FrozenEstimator(DecisionTreeClassifier().fit(X, [True, False, True]))
    model = to_onnx(VotingCombiner([("tree", tree)]).fit(X), X)
    labels, _ = runtime.InferenceSession(model.SerializeToString()).run(None, {"X": X})
    assert [*map(repr, labels.tolist())] == ["True", "False", "True"]


def test_a_nested_vote_passes_its_silence_on():
    inner = VotingCombiner(columns(1), classes=[0, 1]).fit(np.array([[0], [1]]))
    sure = ("sure", lambda X: np.tile([0.1, 0.9], (len(X), 1)))
    X = np.array([[-1], [0]])
    outer = SoftVoteCombiner([("inner", FrozenEstimator(inner)), sure], classes=[0, 1])
    assert_allclose(outer.fit(X).predict_proba(X), [[0.1, 0.9], [0.55, 0.45]])


def crowd(seed, prefix, n_items=600):
    """Let five of forty raters, each right 85% of the time, vote on each item."""
    rng = np.random.default_rng(seed)
    votes, y = simulate_votes([0.85] * 40, n_items, random_state=seed)
    is_asked = rng.random(votes.shape).argsort(axis=1) < 5
    frame = pd.DataFrame(np.where(is_asked, votes, np.nan)).add_prefix(prefix)
    return VoteTable.from_wide(frame), y, frame.mean(axis=1) > 0.5


@without_warnings
def test_a_majority_of_a_crowd_is_one_of_the_votes_cast():
    votes, _, majority = crowd(0, "old")
    vote = VotingCombiner("precomputed", classes=[0, 1], alpha="majority").fit(votes)
    assert_array_equal(vote.predict(votes), majority)
    assert set(vote.set_params(share_of="all").predict(votes)) == {-1}


@pytest.mark.parametrize("combiner", LEARNED)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@without_warnings
def test_new_raters_count_as_average_ones(combiner, method):
    model = getattr(combiner("precomputed"), method)(*crowd(0, "old")[:2])
    votes, _, majority = crowd(1, "new")
    with pytest.warns(UserWarning, match="Every vote is from a member that fit"):
        assert_array_equal(model.predict(votes), majority)


def rare_votes(seed, n_rows, share=0.02):
    """Give members that find a rare class at the price of many false alarms."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < share).astype(int)
    fires = np.where(y[:, None], [0.9, 0.85, 0.8, 0.8, 0.7], [0.1, 0.15, 0.2, 0.1, 0.2])
    is_shared = rng.random((n_rows, 1)) < 0.3
    luck = np.where(is_shared, rng.random((n_rows, 1)), rng.random((n_rows, 5)))
    return (luck < fires).astype(int), y


@pytest.mark.parametrize("n_batches", [1, 20])
@pytest.mark.parametrize("priors", [None, "empirical"])
def test_the_weighted_vote_is_calibrated_on_a_rare_class(n_batches, priors):
    votes, y = rare_votes(0, 20_000)
    model = WeightedVoteCombiner("precomputed", priors=priors)
    for rows in np.array_split(np.arange(len(y)), n_batches):
        model.partial_fit(votes[rows], y[rows], classes=[0, 1])
    textbook = WeightedVoteCombiner("precomputed", priors=priors, calibration=None)
    new, truth = rare_votes(1, 50_000)
    answers = model.predict(new)
    assert_array_equal(answers, textbook.fit(votes, y).predict(new))
    proba = model.predict_proba(new)
    assert proba[:, 1].mean() == pytest.approx(0.02, abs=0.003)
    flagged = answers == 1
    assert proba[flagged, 1].mean() == pytest.approx(truth[flagged].mean(), abs=0.04)
    support = proba[np.arange(len(new)), answers]
    expected = np.where(support >= 0.15, answers, -1)
    assert_array_equal(model.set_params(alpha=0.15).predict(new), expected)
    assert_allclose(explain(model, new[:200]).to_dict()["support"], support[:200])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alpha", [None, 0.05, 0.15, 0.9])
def test_fewer_calls_give_the_same_answers_on_a_rare_class(alpha):
    votes, y = rare_votes(0, 5000)
    votes[::7, 0] = -1
    model = WeightedVoteCombiner(columns(5), alpha=alpha).fit(votes, y)
    new, _ = rare_votes(1, 5000)
    new[::7, 0] = -1
    answers = model.predict(new)
    for max_changed in 0, 0.01:
        cascade = CascadeClassifier(
            FrozenEstimator(model), max_changed=max_changed, random_state=0
        )
        changed = np.mean(cascade.fit(votes).predict(new) != answers)
        assert changed <= 2 * max_changed
    assert_array_equal(model.set_params(early_exit=True).predict(new), answers)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alpha", [None, 0.3])
def test_onnx_follows_the_weighted_vote_on_a_rare_class(alpha):
    pytest.importorskip("skl2onnx", exc_type=ImportError)  # it lags behind scikit-learn
    runtime = pytest.importorskip("onnxruntime")
    X, y = make_classification(3000, weights=[0.95], flip_y=0.02, random_state=0)
    X = X.astype(np.float32)
    members = [
        (
            f"tree{depth}",
            DecisionTreeClassifier(max_depth=depth, class_weight="balanced"),
        )
        for depth in (1, 2, 3)
    ]
    model = WeightedVoteCombiner(members, alpha=alpha, random_state=0).fit(X, y)
    exported = to_onnx(model, X[:50]).SerializeToString()
    labels, proba = runtime.InferenceSession(exported).run(None, {"X": X})
    assert_array_equal(labels, model.predict(X))
    assert_allclose(proba, model.predict_proba(X), atol=1e-6)
    assert np.any(labels != proba.argmax(axis=1))


def test_even_classes_and_stated_priors_get_no_bias():
    even = simulate_votes([0.8, 0.7, 0.7], 3000, random_state=0)
    for data, priors in (even, None), (rare_votes(0, 3000), "uniform"):
        model = WeightedVoteCombiner("precomputed", priors=priors).fit(*data)
        zeros, ones = model.predict_proba(
            [[0] * data[0].shape[1], [1] * data[0].shape[1]]
        )
        assert zeros[0] == pytest.approx(ones[1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "rule", [rules.Auto(), rules.WeightedVote(), rules.NaiveBayes()], ids=repr
)
@pytest.mark.parametrize("scale", [1 / 2000, 1e-200])
def test_weights_that_are_shares_count_as_the_rows_they_are_worth(rule, scale):
    votes, y = rare_votes(0, 2000, share=0.3)
    expected = stored(rule).fit(votes, y).predict_proba(votes)
    model = stored(rule).fit(votes, y, sample_weight=np.full(2000, scale))
    assert_allclose(model.predict_proba(votes), expected, atol=1e-6)
    uneven = np.resize([1.0, 3.0], 2000)  # 4,000 in all, and worth 1,600 rows
    expected = (
        stored(rule).fit(votes, y, sample_weight=0.4 * uneven).predict_proba(votes)
    )
    model.refit_rule(votes, y, sample_weight=scale * uneven / 10)
    assert_allclose(model.predict_proba(votes), expected, atol=1e-6)


def test_a_cost_model_recalibrates_on_weights_that_sum_to_one():
    votes, y = rare_votes(0, 3000, share=0.1)
    scores = 0.2 + 0.6 * votes
    model = LeastCostClassifierCV(
        SoftVoteCombiner("precomputed_binary"), error_cost=[[0, 1], [5, 0]]
    )
    expected = clone(model).fit(scores, y).predict_proba(scores)
    model.fit(scores, y, sample_weight=np.full(3000, 1 / 3000))
    assert_allclose(model.predict_proba(scores), expected, atol=1e-6)


@each_core
def test_weights_that_leave_one_class_are_refused(combiner):
    X, y = make_classification(40, random_state=0)
    with pytest.raises(ValueError, match=r"sample_weight is zero .* every class but 1"):
        combiner([("svc", SVC())]).fit(X, y, sample_weight=y)
