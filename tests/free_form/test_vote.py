"""The vote on stored free-form answers, and its weights."""

import pickle
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from skcombine import Answer, FreeFormCombiner, VoteTable
from skcombine.exceptions import MemberWarning, QualityWarning
from tests.pools import gappy_votes


def stored(**arguments):
    return FreeFormCombiner("precomputed", **arguments)


def random_table(n_rows=200):
    cells = np.array(["a", "A", " a", "b", "B ", "c", None, " "], object)
    return np.random.default_rng(0).choice(cells, (n_rows, 4))


def literal_vote(row, weights, alpha):
    cast = [(a, w) for a, w in zip(row, weights, strict=True) if a and a.strip() and w]
    groups = {}
    for answer, weight in cast:
        groups.setdefault(answer.strip().lower(), []).append((answer, weight))
    shares = {}
    for group in groups.values():
        spellings = [answer for answer, _ in group]
        share = Fraction(sum(w for _, w in group), sum(w for _, w in cast))
        shares[max(spellings, key=spellings.count)] = share
    top = [answer for answer in shares if shares[answer] == max(shares.values())]
    abstains = not top or (alpha and (len(top) > 1 or shares[top[0]] < alpha))
    return "?" if abstains else top[0], {a: float(s) for a, s in shares.items()}


@pytest.mark.parametrize("form", [np.asarray, list, pd.DataFrame, VoteTable.from_wide])
@pytest.mark.parametrize("weights", [None, [1, 2, 3, 0]])
@pytest.mark.parametrize("alpha", [None, 0.25, 0.75])
def test_the_vote_agrees_with_exact_fractions(form, weights, alpha):
    table = random_table()
    tenths = weights and [weight / 10 for weight in weights]
    vote = stored(weights=tenths, alpha=alpha, reject_label="?")
    expected = [literal_vote(row, weights or [1] * 4, alpha) for row in table]
    assert vote.predict(form(table)).tolist() == [answer for answer, _ in expected]
    supports = vote.predict_support(form(table))
    assert supports == [pytest.approx(shares) for _, shares in expected]


@pytest.mark.parametrize("form", [list, pd.Series])
def test_rows_may_differ_in_length_and_keep_their_own_spelling(form):
    rows = [["PARIS"], ["paris", "x", "Paris", "Paris"], [], None, [0, 1, "0", 0.0]]
    assert stored().predict(form(rows)).tolist() == ["PARIS", "Paris", None, None, 0]


def test_a_gap_in_an_array_of_text_is_no_answer():
    assert stored().predict(np.array([[np.nan, np.nan, "a"]])).tolist() == ["a"]


@pytest.mark.parametrize("form", [list, np.array, pd.DataFrame])
def test_plain_numbers_are_equal_by_value(form):
    assert stored().predict(form([["7", "7", "18.0", "18", "18.00"]])) == ["18.0"]


def test_two_numbers_are_one_answer_only_if_their_fractions_are_equal():
    texts = [
        "0",
        "-0.0",
        ".0",
        "+1",
        "01",
        "1.",
        "10",
        "1e1",
        "100",
        ".50",
        "0.5",
        "-.5",
    ]
    numbers = [*texts, "1E-7", "0.0000001", "9" * 40, "9" * 39 + "8", 0.5, 10, 1e-7]
    pairs = list(product(numbers, repeat=2))
    expected = [Fraction(str(a)) == Fraction(str(b)) for a, b in pairs]
    assert [len(shares) == 1 for shares in stored().predict_support(pairs)] == expected


@pytest.mark.parametrize("normalize", [None, str.strip])
@pytest.mark.parametrize("gap", ["N/A", " n/a", "NA", "null", "NaN", "None", "<NA>"])
def test_a_placeholder_is_no_answer(gap, normalize):
    rows = [[gap, gap, "Na"], [gap]]
    assert stored(normalize=normalize).predict(rows).tolist() == ["Na", None]
    with pytest.raises(ValueError, match="finds no answer"):
        stored(normalize=normalize).score(rows, [gap] * 2)
    assert stored(normalize=repr).score(rows, [gap] * 2) == 1


def test_answers_count_by_their_confidence():
    rows = [[Answer("a", 0.2), Answer("a", 0.3), Answer("b", 1.5)], [Answer("a", 0)]]
    assert stored().predict_support(rows) == [{"b": 0.75, "a": 0.25}, {}]
    table = VoteTable.from_wide([["a", "a", "b"]], confidence=[[0.5, None, 0.5]])
    assert stored(weights=[2, 1, 4]).predict_support(table) == [{"a": 0.5, "b": 0.5}]


def test_normalize_reads_answers_and_truth_alike():
    rows = [["1/2", "3", "0.5", "dunno"], ["2", "4/2", "1"]]
    with pytest.raises(ValueError, match="normalize on the answer 'dunno' in row 0"):
        stored(normalize=Fraction).predict(rows)
    vote = stored(normalize=Fraction, on_error="missing")
    with pytest.warns(MemberWarning, match="failed on 1 different.*'dunno'"):
        assert vote.score(rows, [0.5, "1"], sample_weight=[3, 1]) == 0.75
    with pytest.raises(ValueError, match="in row 1 of y"):
        vote.score(rows, [0.5, "one"])


def test_answers_need_not_be_hashable_if_their_meanings_are():
    rows = [[[3], [1, 2], [2, 1]]]
    assert stored(normalize=frozenset).predict(rows).tolist() == [[1, 2]]
    assert frozenset([3]) in stored(normalize=frozenset).predict_support(rows)[0]
    with pytest.raises(TypeError, match="Give a normalize"):
        stored().predict(rows)


def test_an_abstention_is_not_right_even_if_its_label_is_the_truth():
    assert stored(reject_label="none").score([[], ["7"]], ["none", 7]) == 0.5 * 1.5


def test_learned_weights_minimise_the_stated_loss():
    votes, y = gappy_votes(1, n_classes=5)
    used = [
        (row, truth)
        for row, truth in zip(votes, y, strict=True)
        if truth in row and len(set(row[row == row])) > 1
    ]
    usual = 1.5 / np.sqrt(np.mean([np.sum(row == row) for row, _ in used]))

    def loss(w):
        total = 1.5 * np.sum((w - w.mean()) ** 2) + (w.mean() / usual - 1) ** 2
        for row, truth in used:
            odds = {a: np.exp(w[row == a].sum()) for a in set(row[row == row])}
            total -= np.log(odds[truth] / sum(odds.values()))
        return total

    expected = minimize(loss, np.ones(5), method="SLSQP", bounds=[(0, None)] * 5).x
    unlabelled = np.vstack([votes, votes]), [*y, *[None] * len(y)]
    in_percent = VoteTable.from_wide(votes, confidence=np.full(votes.shape, 90)), y
    for data in (votes, y), unlabelled, in_percent:
        found = stored(weights="learned").fit(*data).weights_
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("weights", ["learned", [9, 1, 1]])
def test_weights_follow_the_members_names(weights):
    frame = pd.DataFrame([["t", "x", "x"]] * 50, columns=["good", "b", "c"])
    vote = stored(weights=weights).fit(frame, ["t"] * 50)
    assert set(vote.predict(frame[["c", "b", "good"]])) == {"t"}
    renamed = frame.rename(columns={"c": "new"})
    with pytest.raises(ValueError, match="no weight for 'new'"):
        vote.predict(renamed)
    assert set(vote.predict(VoteTable.from_wide(renamed))) == {"t"}
    with pytest.raises(ValueError, match="X has 2 members, but fit saw 3"):
        vote.predict([["a", "b"]])


def test_labels_that_teach_nothing_give_the_plain_vote():
    with pytest.warns(QualityWarning, match="no row of X holds both"):
        vote = stored(weights="learned").fit([["a", "b"]], ["c"])
    assert vote.weights_.tolist() == [1, 1]


def test_it_clones_pickles_and_can_be_searched():
    X, y = [["t", "x", "x"]] * 60, ["T"] * 60
    search = GridSearchCV(stored(), {"weights": [None, "learned"]}, cv=2).fit(X, y)
    assert search.cv_results_["mean_test_score"].tolist() == [0, 1]
    assert pickle.loads(pickle.dumps(search.best_estimator_)).score(X, y) == 1
    assert not is_classifier(stored())
    for unfitted in clone(search.best_estimator_), stored().fit(X):
        with pytest.raises(NotFittedError):
            unfitted.set_params(weights="learned").predict(X)


@pytest.mark.parametrize(
    ("arguments", "X", "y", "message"),
    [
        ({}, ["a", "b"], "ab", "row 0 is 'a'"),
        ({}, [[Answer("a", -0.1)]], "a", "0 or more.*-0.1"),
        ({}, [[Answer("a", "high")]], "a", "confidence 'high'"),
        ({}, [["a"]], [None], "needs true answers"),
        ({}, [["a"]], "ab", "inconsistent numbers"),
        ({}, pd.DataFrame([[1, 2, 3]], columns=["id", "model", "answer"]), "a", "long"),
        ({"normalize": lambda text: None}, [["a"]], "a", "finds no answer in 'a'"),
        ({"normalize": "lower"}, [["a"]], "a", "normalize must"),
        ({"weights": [1, 2]}, [["a", "b"], ["a"]], "ab", "whose each answer is"),
        ({"weights": [1, 2]}, [["a"]], "a", "must hold 1 numbers"),
        ({"weights": "auto"}, [["a"]], "a", "weights must be one of"),
        ({"weights": "learned"}, [["a"]], [None], "needs true answers"),
        ({"alpha": 60}, [["a"]], "a", "alpha must"),
        ({"max_draws": 5}, [["a"]], "a", "for live members"),
        ({"stop_probability": 0.05}, [["a"]], "a", "above 0.5"),
        ({"stop_probability": 0.9, "weights": [1]}, [["a"]], "a", "equal votes"),
    ],
)
def test_bad_input_is_named(arguments, X, y, message):
    with pytest.raises(ValueError, match=message):
        stored(**arguments).fit(X, list(y)).score(X, list(y))


@pytest.mark.parametrize("form", [list, np.array, pd.DataFrame, VoteTable.from_wide])
@pytest.mark.parametrize("row", [[True, 1, 1], [True, "1", "nan"], ["nan", "nan", "a"]])
def test_a_cell_is_read_alike_in_every_container(form, row):
    assert list(stored().predict_support(form([row]))[0].values()) == [1]


def test_true_and_one_each_keep_their_share_if_normalize_tells_them_apart():
    support = stored(normalize=repr).predict_support([[True, 1, True, True]])
    assert support == [{True: 0.75, "1": 0.25}]


@pytest.mark.filterwarnings("ignore:weights='learned' gives equal")
@pytest.mark.parametrize("weights", [[1, 2], "learned"])
def test_an_empty_row_is_rejected_under_weights_even_when_it_comes_alone(weights):
    vote = FreeFormCombiner("precomputed", weights=weights, reject_label="?")
    vote.fit([["a", "b"]], ["b"])
    assert vote.predict([[], ["c", "c"]]).tolist() == ["?", "c"]
    assert vote.predict([[]]).tolist() == ["?"]


def test_a_column_of_lists_is_given_by_itself():
    frame = pd.DataFrame({"answers": [["b", "a", "a"], ["c"]]})
    with pytest.raises(TypeError, match="give just that column as X"):
        stored().predict(frame)
    assert stored().predict(frame["answers"]).tolist() == ["a", "c"]


def test_a_column_of_questions_is_no_answer():
    log = pd.DataFrame({"Question": [*"bbbaa"], "answer": ["14", "12", "12", "7", "7"]})
    with pytest.raises(ValueError, match="'Question' seems to name the question"):
        stored().predict(log)
    gathered = log.groupby("Question", sort=False)["answer"].agg(list)
    assert stored().predict(gathered).tolist() == ["12", "7"]


def test_true_answers_that_are_no_classes_can_be_aligned():
    votes = VoteTable.from_wide([[0.5, 0.5], [3, 3], ["x", "x"]])
    assert stored().score(votes, votes.align({2: "y", 1: 3, 0: 0.5})) == 2 / 3


def test_score_leaves_out_the_rows_with_no_true_answer():
    asked = []

    def echo(questions):
        asked.extend(questions)
        return questions

    vote = FreeFormCombiner([("echo", echo)])
    score = vote.score(["a", "b", "c"], ["a", None, "x"], sample_weight=[3, 9, 1])
    assert score == 3 / 4
    assert asked == ["a", "c"]
