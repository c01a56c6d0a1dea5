"""A vote's confidence reaches the rule, wherever the vote comes from."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import ShuffleSplit

from skcombine import (
    Answer,
    Combiner,
    Judge,
    SoftVoteCombiner,
    VoteTable,
    VotingCombiner,
    rules,
)
from tests.pools import Spy

LABELS = pd.DataFrame({"ann": ["a", "b", None], "bo": ["b", "b", "a"]}, [7, 8, 9])
SURE = pd.DataFrame({"ann": [0.5, None, 3.0], "bo": [-2.0, 10.0, 1.0]}, [7, 8, 9])
EXPECTED = [[0.5, -2], [np.nan, 10], [np.nan, 1]]  # no vote has no confidence
ROWS = [0, 1, 2]


class Keeper(rules.Rule):
    requires_y = False

    def fit(self, outputs, y, sample_weight=None):
        self.outputs_ = outputs
        return self

    def support(self, outputs):
        self.outputs_ = outputs
        return rules.Vote().support(outputs)


def seen(estimators, X):
    """Give the confidences that a rule is given, which are the same in predict."""
    model = Combiner(estimators, Keeper(), classes=["a", "b"]).fit(X)
    in_fit = pickle.loads(pickle.dumps(model.rule_.outputs_)).confidence
    model.predict(X)
    assert_array_equal(model.rule_.outputs_.confidence, in_fit)
    return in_fit


def answer(name, row):
    return Answer(LABELS[name].iloc[row], SURE[name].iloc[row])


def long_frame():
    cells = [(i, m, LABELS[m][i], SURE[m][i]) for m in LABELS for i in LABELS.index]
    return pd.DataFrame(cells, columns=["item", "who", "said", "sure"])


def from_long(frame, **arguments):
    return VoteTable.from_long(
        frame, item="item", member="who", label="said", confidence="sure", **arguments
    )


@pytest.mark.parametrize(
    "member",
    [
        lambda name: lambda X: [answer(name, row) for row in X],
        lambda name: lambda X: pd.Series([answer(name, row) for row in X]),
        lambda name: Judge(lambda row: answer(name, row)),
    ],
    ids=["list", "series", "judge"],
)
def test_live_members(member):
    members = [(name, member(name)) for name in LABELS]
    assert_array_equal(seen(members, ROWS), EXPECTED)
    vote = VotingCombiner(members, classes=["a", "b"], early_exit=True).fit(ROWS)
    assert vote.predict(ROWS).tolist() == ["a", "b", "a"]


def test_a_member_may_mix_answers_with_plain_labels():
    members = [("m", lambda X: ["a", Answer("B ", "0.25"), None])]
    assert_array_equal(seen(members, ROWS), [[np.nan], [0.25], [np.nan]])
    assert seen([("m", lambda X: ["a", "b", "a"])], ROWS) is None


def test_a_plain_tuple_is_no_answer():
    with pytest.raises(ValueError, match="one label for each row"):
        seen([("m", lambda X: [("a", 0.5)] * 3)], ROWS)


def test_a_trained_members_confidence_follows_the_validation_rows():
    X, y = np.arange(30)[:, None], np.arange(30) % 2
    members = [("old", lambda X: [Answer(0, x) for x in X[:, 0]]), ("new", Spy())]
    cv = ShuffleSplit(2, test_size=10, random_state=0)
    outputs = Combiner(members, Keeper(), cv=cv).fit(X, y).rule_.outputs_
    assert_array_equal(outputs.confidence[:, 0], outputs.X[:, 0])
    assert np.isnan(outputs.confidence[:, 1]).all()


@pytest.mark.parametrize(
    "confidence",
    [
        SURE,
        SURE.iloc[::-1, ::-1],
        SURE.to_numpy(),
        SURE.astype(str),
        pl.from_pandas(SURE),
    ],
    ids=["same", "reordered", "array", "text", "polars"],
)
def test_a_wide_table(confidence):
    table = VoteTable.from_wide(LABELS, confidence=confidence)
    assert_array_equal(seen("precomputed", table), EXPECTED)
    assert_array_equal(seen("precomputed", table[[2, 0]]), np.array(EXPECTED)[[2, 0]])


def test_a_long_table_keeps_the_confidence_of_the_vote_that_counts():
    frame = long_frame()
    assert_array_equal(seen("precomputed", from_long(frame)), EXPECTED)
    frame.loc[len(frame)] = 7, "ann", "b", 99
    first, last = (from_long(frame, duplicates=which) for which in ("first", "last"))
    assert (seen("precomputed", first)[0, 0], seen("precomputed", last)[0, 0]) == (
        0.5,
        99,
    )


@pytest.mark.parametrize("bad", ["high", "90%", np.inf, [1]])
def test_a_confidence_that_is_no_number(bad):
    with pytest.raises(
        ValueError, match=r"Member 'm' has the confidence .* position 1"
    ):
        seen([("m", lambda X: ["a", Answer("a", bad), "b"])], ROWS)
    with pytest.raises(ValueError, match="column 'sure' has the confidence"):
        from_long(long_frame().assign(sure=[bad] * 6))


@pytest.mark.parametrize(
    ("confidence", "message"),
    [
        (SURE[:2], r"a cell for each cell of frame, \(3, 2\)"),
        (SURE.add_suffix("_sure"), "has the columns 'ann_sure'.*to_numpy"),
        (SURE.reset_index(drop=True), "has the rows '0'.*to_numpy"),
    ],
)
def test_confidences_that_do_not_match_the_votes(confidence, message):
    with pytest.raises(ValueError, match=message):
        VoteTable.from_wide(LABELS, confidence=confidence)


def test_answers_in_a_stored_table_are_sent_to_a_vote_table():
    frame = pd.DataFrame({"m": [Answer("a", 1), Answer("b", 2)]})
    with pytest.raises(ValueError, match=r"from_wide\(labels, confidence="):
        seen("precomputed", frame)


@pytest.mark.parametrize(
    "replies",
    [
        [[0.2, 0.3, 0.5], None, [1, 0, 0]],
        [{"c": 0.5, "a": 0.2, "B": 0.3}, None, {"a": 1}],
        [np.array([0.2, 0.3, 0.5]), {}, (1.0, 0.0, 0.0)],
    ],
    ids=["lists", "dicts", "mixed"],
)
@pytest.mark.filterwarnings("error")
def test_a_judges_probabilities(replies):
    soft = SoftVoteCombiner([("j", Judge(replies.__getitem__))], classes=list("abc"))
    support = soft.fit(ROWS).predict_support(ROWS)
    assert_allclose(support, [[0.2, 0.3, 0.5], [0, 0, 0], [1, 0, 0]])
    assert not soft.predict_support([1]).any()


@pytest.mark.parametrize("reply", [[0.5, 0.5], {"a": 0.5, "z": 0.5}, {"a": 1, "A": 0}])
def test_probabilities_that_do_not_fit_the_classes(reply):
    soft = SoftVoteCombiner([("j", Judge(lambda row: reply))], classes=list("abc"))
    with pytest.raises(
        ValueError, match=r"'j' gave .* a number for each of the classes"
    ):
        soft.fit(ROWS).predict(ROWS)
