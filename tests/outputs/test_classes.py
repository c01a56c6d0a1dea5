"""Votes outside the classes get a message whose advice works."""

import numpy as np
import pandas as pd
import pytest

from skcombine import (
    Combiner,
    FreeFormCombiner,
    TunedAlphaClassifierCV,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
)
from tests.pools import (
    STEPS,
    each_label_combiner,
    pool,
)

pytestmark = pytest.mark.filterwarnings("error")

Y = STEPS.ravel()


def free_form_answers():
    """Give five samples per question, of which the majority is right on 60%."""
    key = [f"answer {n}" for n in range(20)]
    samples = [
        [right, right.upper(), f" {right}", "no idea", f"slip {n}"]
        if n < 12
        else [f"trap {n}"] * 3 + [right, None]
        for n, right in enumerate(key)
    ]
    return samples, key


def test_free_form_answers():
    samples, key = free_form_answers()
    with pytest.raises(ValueError, match="classes='votes'") as caught:
        VotingCombiner("precomputed").fit(samples, key)
    assert "'missing'" not in str(caught.value)
    vote = VotingCombiner("precomputed", classes="votes")
    with pytest.raises(
        ValueError, match=r"no other member ever does.*FreeFormCombiner"
    ):
        vote.fit(samples, key)
    assert FreeFormCombiner("precomputed").fit(samples).score(samples, key) == 0.6


@pytest.mark.parametrize("contain", [pd.DataFrame, VoteTable.from_wide])
@pytest.mark.parametrize("ids", [np.arange(60), np.arange(60) // 3 + 100])
def test_an_id_column_does_not_become_classes(contain, ids):
    votes = np.random.default_rng(0).integers(30, size=(60, 4)) % [30, 30, 30, 3]
    table = pd.DataFrame(votes + 1000).add_prefix("judge")
    vote = VotingCombiner("precomputed", classes="votes")
    assert len(vote.fit(contain(table)).classes_) == len(np.unique(votes))
    with pytest.raises(ValueError, match=r"'photo' mostly gives .* item id"):
        vote.fit(contain(table.assign(photo=ids)))


def test_weak_members_among_many_classes_are_no_ids():
    random = np.random.default_rng(0)
    y, *guesses = random.integers(500, size=(4, 100))
    votes = np.where(random.random((3, 100)) < 0.4, y, guesses).T
    vote = VotingCombiner("precomputed", classes="votes").fit(votes)
    assert len(vote.classes_) == len(np.unique(votes))


@pytest.mark.parametrize(
    ("votes", "y", "classes"),
    [
        ([[7, 7.0, np.nan], [3, 3, 7]], None, [3, 7]),
        ([["7", " 7", "3.0"]], [7], [3, 7]),
        ([["Paris", "paris ", "paris "], [4, "4", ""]], None, ["4", "paris"]),
        ([["paris", "Rome"]], ["Paris"], ["Paris", "Rome"]),
    ],
)
def test_one_class_for_all_spellings_of_an_answer(votes, y, classes):
    vote = VotingCombiner("precomputed", classes="votes").fit(votes, y)
    assert vote.classes_.tolist() == classes


def test_classes_from_votes_in_a_wrapper_and_where_they_make_no_sense():
    votes = [["a", "a", "b"]] * 9 + [["b", "b", "rare"]] * 1 + [["b"] * 3] * 9
    inner = VotingCombiner("precomputed", classes="votes")
    tuned = TunedAlphaClassifierCV(inner, reject_cost=0.3).fit(
        votes, [v[0] for v in votes]
    )
    assert tuned.classes_.tolist() == ["a", "b", "rare"]
    with pytest.raises(ValueError, match="fit again"):
        tuned.predict([["new"] * 3])
    with pytest.raises(ValueError, match=r"holds fractions such as 0\.2"):
        inner.fit([[0.2, 0.9]])
    with pytest.raises(ValueError, match="needs stored labels"):
        VotingCombiner(pool(), classes="votes").fit(STEPS, Y)


@each_label_combiner
@pytest.mark.parametrize(
    ("column", "advice"),
    [
        (np.linspace(0.1, 0.9, 30), "precomputed_binary"),
        (Y + 1, "shifted or coded"),
        (np.array(["x", "y", "z"])[Y], "shifted or coded"),
        (np.arange(30), "such as an item id"),
    ],
)
def test_dropping_votes_is_not_advised_where_it_would_mislead(combiner, column, advice):
    table = pd.DataFrame({"good": np.roll(Y, 1), "bad": column})
    with pytest.raises(ValueError, match=advice) as caught:
        combiner("precomputed").fit(table, Y)
    assert "'missing'" not in str(caught.value)


@pytest.mark.parametrize("combiner", [VotingCombiner, WeightedVoteCombiner])
def test_dropping_a_real_share_of_votes_is_reported(combiner):
    y = np.array(["yes", "no"] * 50, dtype=object)
    votes = np.column_stack([y, y])
    votes[0, 0], votes[::4, 1] = "TIMEOUT", "Yes."
    with pytest.warns(UserWarning, match=r"drops 25 votes of 'x1'.*'Yes\.'") as caught:
        combiner("precomputed", handle_unknown="missing").fit(votes, y)
    assert sum("drops" in str(warning.message) for warning in caught) == 1
    assert any("replace it with None" in str(warning.message) for warning in caught)


def test_probabilities_read_as_labels_are_not_offered_as_classes():
    y = np.array(["fraud", "ok"] * 3)
    table = pd.DataFrame({"a": [0, 0.8, 0.3, 0.9, 0.6, 1], "b": [0.4, 0.7] * 3})
    with pytest.raises(ValueError, match="precomputed_binary") as caught:
        Combiner("precomputed").fit(table, y)
    assert "classes=" not in str(caught.value)
    assert Combiner("precomputed_binary").fit(table, y).member_names_[0] == "a"


def keyword_votes():
    """Give four rules that each name one class, with -1 for no vote, and the truth."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=300)
    named = np.array([0, 0, 1, 1])
    fires = random.random((300, 4)) < np.where(y[:, None] == named, 0.4, 0.05)
    return np.where(fires, named, -1), y


@pytest.mark.parametrize(
    ("classes", "has_y"), [(None, True), ("votes", True), ("votes", False)]
)
def test_the_minus_one_of_keyword_rules_is_no_class(classes, has_y):
    votes, y = keyword_votes()
    y = y if has_y else None
    vote = VotingCombiner("precomputed", classes=classes, alpha=0)
    with pytest.raises(ValueError, match="If -1 stands for a missing vote"):
        vote.fit(votes, y)

    leads = (votes == 1).sum(axis=1) - (votes == 0).sum(axis=1)
    expected = np.select([leads > 0, leads < 0], [1, 0], -1).tolist()
    with_nan = np.where(votes < 0, np.nan, votes)
    assert vote.fit(with_nan, y).predict(with_nan).tolist() == expected
    vote.set_params(handle_unknown="missing")
    with pytest.warns(UserWarning, match="most often -1"):
        assert vote.fit(votes, y).predict(votes).tolist() == expected


def test_nor_is_it_one_if_it_marks_the_unlabelled_rows_too():
    votes, y = keyword_votes()
    y[100:] = -1
    with pytest.raises(ValueError, match="Put NaN in its place, in the votes and in y"):
        Combiner("precomputed").fit(votes, y)
    votes, y = (np.where(own < 0, np.nan, own) for own in (votes, y))
    assert Combiner("precomputed").fit(votes, y).classes_.tolist() == [0, 1]


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1]])
def test_a_minus_one_among_ordinary_votes_is_a_class(labels):
    votes = np.random.default_rng(0).choice([-1, -1, -1, *labels], (300, 4))
    vote = VotingCombiner("precomputed", classes="votes").fit(votes)
    assert vote.classes_.tolist() == labels


@pytest.mark.parametrize("classes", [None, "votes"])
def test_members_that_answer_minus_one_or_one_are_no_keyword_rules(classes):
    y = np.random.default_rng(0).choice([-1, 0, 1], 400, p=[0.47, 0.06, 0.47])
    signs = np.where(y < 0, -1, 1)
    votes = np.column_stack([np.roll(y, 1), signs, signs])
    vote = VotingCombiner("precomputed", classes=classes).fit(votes, y)
    assert vote.classes_.tolist() == [-1, 0, 1]


def test_sodium_is_no_placeholder():
    vote = VotingCombiner("precomputed").fit([["Na"], ["K"]], ["Na", "K"])
    assert vote.classes_.tolist() == ["K", "Na"]
