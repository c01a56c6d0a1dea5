"""A row gets an answer that its own votes bear out, an abstention, or a warning."""

import itertools
import statistics

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    Combiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.inspection import krippendorff_alpha
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("error")

VOTES, Y = simulate_votes([0.8, 0.75, 0.7], 300, random_state=0)
GAPPY = np.vstack([VOTES[:8], np.full((2, 3), np.nan)])
COLUMNS = [(f"m{n}", lambda X, n=n: X[:, n]) for n in range(4)]
GRADES = [1, 2, 3, 4, 5]


@pytest.mark.parametrize("table", [np.array, VoteTable.from_wide])
@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote(),
        rules.WeightedVote(),
        rules.NaiveBayes(),
        rules.DawidSkene(),
        rules.MedianVote(),
        rules.BehaviorKnowledgeSpace(),
    ],
    ids=repr,
)
def test_rows_with_no_vote_are_counted(rule, table):
    model = Combiner("precomputed", rule).fit(VOTES, Y)
    model.predict(table(VOTES))
    with pytest.warns(UserWarning, match="on 2 of the 10 rows") as caught:
        answers = model.predict(table(GAPPY))
    assert f"default answer {answers[-1]}." in str(caught[0].message)
    answers = model.set_params(alpha=0.01).predict(table(GAPPY))
    assert answers[-2:].tolist() == [-1, -1]


@pytest.mark.parametrize("members", ["precomputed", COLUMNS[:3]])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda vote: vote.set_params(early_exit=True),
        lambda vote: CascadeClassifier(vote, max_changed=0.05, random_state=0),
        lambda vote: TunedAlphaClassifierCV(vote, reject_cost=0.9),
        lambda vote: LeastCostClassifierCV(vote, error_cost={1: 5}),
        lambda vote: LeastCostClassifierCV(vote, reject_cost=0.9),
    ],
)
def test_every_predict_counts_rows_with_no_vote(wrap, members):
    model = wrap(VotingCombiner(members)).fit(VOTES, Y)
    model.predict(VOTES)
    with pytest.warns(UserWarning, match="on 2 of the 10 rows") as caught:
        answers = model.predict(GAPPY)
    assert f"default answer {answers[-1]}." in str(caught[0].message)


def test_rows_with_no_vote_that_are_reviewed_or_read_need_no_warning():
    review = LeastCostClassifierCV(VotingCombiner("precomputed"), reject_cost=0.2)
    assert review.fit(VOTES, Y).predict(GAPPY)[-1] == -1
    hits = [["spam"]] * 20 + [[None]] * 40
    bayes = Combiner("precomputed", rules.NaiveBayes(silence="evidence"))
    assert bayes.fit(hits, ["spam"] * 20 + ["ham"] * 40).predict([[None]]) == "ham"


def test_votes_that_support_no_class_are_no_votes():
    vote = VotingCombiner("precomputed", weights=[1, 1, 0]).fit(VOTES, Y)
    with pytest.warns(UserWarning, match="on 1 of the 2 rows"):
        vote.predict([[None, None, 1], [1, None, None]])
    opposed = np.array([[[1.0, 0.0], [0.0, 1.0]], [[0.6, 0.4], [0.3, 0.7]]])
    least = SoftVoteCombiner("precomputed", rule="min", classes=[0, 1]).fit(
        opposed, [0, 1]
    )
    with pytest.warns(UserWarning, match="on 1 of the 2 rows"):
        least.predict(opposed)


def test_the_count_covers_every_block_and_thread():
    votes = np.tile(GAPPY, (30_000, 1))
    vote = VotingCombiner("precomputed", n_jobs=2).fit(VOTES, Y)
    with pytest.warns(UserWarning, match="on 60,000 of the 300,000 rows"):
        vote.predict(votes)


@pytest.mark.parametrize(
    ("y", "default"),
    [
        (["keep", "keep", "review", "review"], "review"),
        (["keep", "keep", "keep", "review"], "keep"),
    ],
)
def test_the_first_class_of_a_median_follows_its_order(y, default):
    median = Combiner("precomputed", rules.MedianVote(["reject", "review", "keep"]))
    median.fit([["keep", "review"]] * 4, y)
    with pytest.warns(UserWarning, match=f"default answer '{default}'"):
        assert median.predict([[None, None]]) == default
    assert median.classes_[median.predict_proba([[None, None]]).argmax()] == default


def test_middle_votes_more_than_a_step_apart_are_a_tie():
    votes = np.array([*itertools.product([*GRADES, np.nan], repeat=4)][:-1])
    cast = [row[row == row] for row in votes]
    low = np.array([*map(statistics.median_low, cast)])
    expected = np.where([*map(statistics.median_high, cast)] - low > 1, -1, low)
    rule = rules.MedianVote(GRADES)
    for members, X in [
        ("precomputed", votes),
        ("precomputed", VoteTable.from_wide(votes)),
        (COLUMNS, votes),
    ]:
        median = Combiner(members, rule, early_exit=True).fit(X)
        np.testing.assert_array_equal(median.predict(X), low)
        np.testing.assert_array_equal(median.set_params(alpha=0.1).predict(X), expected)
        cascade = CascadeClassifier(FrozenEstimator(median), max_changed=0).fit(X)
        np.testing.assert_array_equal(cascade.predict(X), expected)


def test_a_tuned_median_abstains_on_split_grades():
    votes, y = [[1, 1, 5, 5], [1, 1, 3, 1], [1, 1, 2, 2]] * 20, [5, 1, 1] * 20
    median = Combiner("precomputed", rules.MedianVote(GRADES))
    tuned = TunedAlphaClassifierCV(median, reject_cost=0.2).fit(votes, y)
    assert tuned.predict([[1, 1, 5, 5], [1, 1, 3, 1]]).tolist() == [-1, 1]


@pytest.mark.parametrize("alpha", ["majority", "unanimity", 0.6, {"a": 0.6}])
def test_padded_rows_need_a_share_of_the_votes_cast(alpha):
    rows = [["a"] * 2, ["a"] * 3, ["a"] * 2, ["b"] * 7]
    vote = VotingCombiner("precomputed", classes=["a", "b"], alpha=alpha)
    with pytest.raises(ValueError, match=r"padding .* share_of='cast'"):
        vote.fit(rows)
    votes = [row + [None] * (7 - len(row)) for row in rows]
    assert vote.fit(votes).predict(votes).tolist() == ["reject"] * 3 + ["b"]
    assert vote.set_params(share_of="cast").predict(votes).tolist() == [*"aaab"]


@pytest.mark.parametrize(
    ("votes", "answers"),
    [
        ([["Paris", "paris", "Paris"], ["14 ", " 14", None]], ["Paris", "14"]),
        ([[7.0, 7.0, np.nan], [3.0, 7.0, 3.0]], [7, 3]),
        ([[7, 7.0, "a"], ["7", "a", "7"]], ["7", "7"]),
        ([[True, True, False], [False, None, False]], [True, False]),
    ],
)
def test_answers_in_their_own_spelling_need_no_warning(votes, answers):
    vote = VotingCombiner("precomputed", classes="votes").fit(votes)
    assert vote.predict(votes).tolist() == answers


@pytest.mark.parametrize(
    ("gap", "labels"),
    [("None", "47"), (" none", "47"), ("-", "47"), ("None", "ab"), ("N/A", "ab")],
)
def test_a_placeholder_is_no_class_unless_it_is_listed(gap, labels):
    def table(gap):
        first, second = labels
        return [[first, gap, first], [first] * 3, [gap, second, second]]

    with pytest.raises(ValueError, match=f"{gap}', which would count as a label"):
        krippendorff_alpha(table(gap))
    vote = VotingCombiner("precomputed", classes="votes")
    with pytest.raises(ValueError, match=f"voted '{gap}'.*stands for a missing vote"):
        vote.fit(table(gap))
    vote.set_params(handle_unknown="missing").fit(table(gap))
    assert vote.classes_.tolist() == [*labels]
    assert gap in vote.set_params(classes=[*labels, gap]).fit(table(gap)).classes_
    assert krippendorff_alpha(table(None)) == 1
    assert krippendorff_alpha(VoteTable.from_wide([*table(None), [gap] * 3])[:3]) == 1


@pytest.mark.parametrize("gap", ["N/A", "NA", "nan", "None"])
@pytest.mark.parametrize("classes", [None, "votes", ["no", "yes"]])
def test_a_placeholder_in_y_is_refused(gap, classes):
    votes, y = np.array(["no", "yes"])[VOTES], np.array(["no", "yes"], object)[Y]
    typed, blank = (np.where(np.arange(300) % 2, y, text) for text in (gap, None))
    vote = WeightedVoteCombiner("precomputed", classes=classes)
    for call in (
        vote.fit,
        TunedAlphaClassifierCV(vote, reject_cost=0.3).fit,
        LeastCostClassifierCV(vote).fit,
        clone(vote).fit(votes, blank).score,
    ):
        with pytest.raises(ValueError, match=f"y holds the text '{gap}'"):
            call(votes, typed)
    assert vote.fit(votes, blank).classes_.tolist() == ["no", "yes"]


def test_a_placeholder_that_members_have_learned_is_a_class():
    X, y = np.arange(9.0)[:, None], np.repeat(["NA", "EU", "None"], 3)
    tree = DecisionTreeClassifier().fit(X, y)
    for member in tree, FrozenEstimator(tree):
        assert VotingCombiner([("tree", member)]).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("labels", [("none", "mild"), ("-", "+"), ("3+", "2")])
def test_a_real_label_is_no_placeholder(labels):
    assert krippendorff_alpha([[label] * 2 for label in labels]) == 1


def test_a_batch_with_no_vote_is_not_answered_in_silence():
    unparsed = [("judge", lambda rows: [None] * len(rows))]
    vote = VotingCombiner(unparsed, classes=["fail", "pass"]).fit(
        range(8), ["fail"] * 8
    )
    with pytest.warns(UserWarning, match="8 of the 8 rows"):
        assert set(vote.predict(range(8))) == {"fail"}
    assert set(vote.set_params(alpha="majority").predict(range(8))) == {"reject"}

    one_late_vote = [[None]] * 7 + [["pass"]]
    stored = VotingCombiner("precomputed", classes=["fail", "pass"]).fit(
        [["pass"]], ["pass"]
    )
    with pytest.warns(UserWarning, match="7 of the 8 rows"):
        assert stored.predict(one_late_vote)[-1] == "pass"


@pytest.mark.parametrize("wrapper", [CascadeClassifier, LeastCostClassifierCV])
def test_wrappers_also_warn_of_a_batch_with_no_vote(wrapper):
    votes, y = simulate_votes([0.8, 0.7, 0.7], 500, random_state=0)
    model = wrapper(WeightedVoteCombiner("precomputed"), random_state=0).fit(votes, y)
    with pytest.warns(UserWarning, match="8 of the 8 rows"):
        model.predict(np.full((8, 3), np.nan))
