"""Ids keep their types, and may span several columns."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from skcombine import Combiner, VoteTable, VotingCombiner, rules
from skcombine._data.vote_table import ids_in
from skcombine.inspection import explain
from tests.vote_table.test_table import long

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("ids", [[7, 3], ["ann", "bo"], [7, "bo"], [0.5, 1.5]])
def test_members_keep_their_ids_through_cutting_and_pickling(ids):
    wide = VoteTable.from_wide(pd.DataFrame([["a", "b"], ["a", None]], columns=ids))
    for votes in wide, long([(0, ids[0], "a"), (1, ids[1], "b")]):
        _, kept = ids_in(pickle.loads(pickle.dumps(votes[1:])))
        assert kept.dtype == object
        assert [(type(i), i) for i in kept] == [(type(i), i) for i in ids]
        assert votes.member_names == [*map(str, ids)]


def paired(rows, **options):
    frame = pd.DataFrame(rows, columns=["batch", "n", "rater", "label"])
    columns = {"item": ["batch", "n"], "member": "rater", "label": "label"}
    return VoteTable.from_long(frame, **columns | options)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_several_columns_give_the_answers_of_one_joined_column(library):
    random = np.random.default_rng(0)
    grid = random.permutation(np.indices((3, 10, 4)).reshape(3, -1).T)[:90]
    batch, n, rater = grid.T.tolist()
    batch, label = [f"b{b}" for b in batch], random.choice(["x", "y"], 90).tolist()
    items, members = [*zip(batch, n, strict=True)], [*zip(batch, rater, strict=True)]
    frame = library({"batch": batch, "n": n, "rater": rater, "label": label})
    votes = VoteTable.from_long(
        frame, item=["batch", "n"], member=["batch", "rater"], label="label"
    )
    joined = long(zip(map(str, items), map(str, members), label, strict=True))
    assert votes.item_ids.tolist() == [*dict.fromkeys(items)]
    assert ids_in(votes)[1].tolist() == [*dict.fromkeys(members)]
    assert votes.member_names == joined.member_names
    vote = VotingCombiner("precomputed", classes=["x", "y"]).fit(joined)
    assert vote.transform(votes).tolist() == vote.transform(joined).tolist()
    assert str(items[0]) in str(explain(vote, votes[:1]))


def test_each_part_is_matched_as_a_single_id_is():
    day = date(2024, 3, 1)
    rows = [(day, 7, "a", "x"), ("2024-03-01", " 7", "b", "x"), (day, 8.0, "a", "y")]
    votes = paired([*rows, (None, None, None, None), (day, None, "a", None)])
    assert votes.item_ids.tolist() == [(day, 7), (day, 8)]
    gold = {(pd.Timestamp(day), "8"): "y", (np.datetime64(day), 7.0): "x"}
    assert votes.align(gold).tolist() == ["x", "y"]
    assert votes.align(pd.Series({(str(day), 8): "y"})).tolist() == [None, "y"]
    with pytest.raises(ValueError, match="stored as a float"):
        votes.align({(day, 2.0**60): "x"})


def test_distinct_tuples_stay_distinct():
    ids = [("a b", "c"), ("a", "b c"), ("a', 'b", "c"), ("a", "b', 'c"), ("1, 2", 3)]
    ids += [(1, "2, 3"), (1, 23), (12, 3)]
    rows = [(*pair, "ann", "x") for pair in ids]
    gold = dict(zip(ids, range(8), strict=True))
    assert paired(rows).align(gold).tolist() == [*range(8)]
    assert len({*paired(rows, item="rater", member=["batch", "n"]).member_names}) == 8


def test_the_levels_of_gold_are_matched_by_name():
    votes = paired([(1, 2, "a", "x"), (2, 1, "a", "y")])
    gold = pd.DataFrame({"N": [2, 1], "batch": [1, 2], "truth": ["x", "y"]})
    for levels in ["N", "batch"], ["batch", "N"]:
        assert votes[::-1].align(gold.set_index(levels)["truth"]).tolist() == ["y", "x"]


def test_members_of_several_columns_are_found_again_in_another_type():
    def table(ids):
        rows = [(*who, 0, label) for who, label in zip(ids, "xy", strict=True)]
        return paired(rows, item="rater", member=["batch", "n"])

    vote = Combiner("precomputed", rules.Vote(weights=[3, 1]), classes=["x", "y"])
    vote.fit(table([("lab", 1), ("lab", 2)]))
    assert vote.predict(table([("lab ", "2"), ("lab", 1.0)])).tolist() == ["y"]


def test_a_list_of_one_column_and_a_column_named_by_a_tuple():
    votes = long([(7, "ann", "x")], item=["item"])
    assert votes.item_ids.tolist() == [(7,)]
    assert votes.align({7: "x"}).tolist() == votes.align({(7,): "x"}).tolist() == ["x"]
    a, b, c, d = header = [("id", "a"), ("id", "b"), ("by", ""), ("said", "")]
    frame = pd.DataFrame([[1, 2, 3, "x"]], columns=pd.MultiIndex.from_tuples(header))
    for item, ids in (a, [1]), ([a, b], [(1, 2)]):
        votes = VoteTable.from_long(frame, item=item, member=c, label=d)
        assert votes.item_ids.tolist() == ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no item id, .*'y' in row 1 .* the column 'n'"),
        ({"item": []}, "as a list of names"),
        ({"item": ("batch", "n")}, "as a list of names"),
        ({"label": ["label", "n"]}, "Only item and member"),
        ({"item": ["batch", "m"]}, "item='m' is not a column.* sep= and skiprows="),
        ({"item": ["n", "rater"]}, "one of its own"),
        ({"item": ["n", "label"]}, "one of its own"),
        ({"item": "batch"}, r"as in item=\['batch', 'number'\]"),
    ],
)
def test_unusable_columns_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        paired([(1, 1, "a", "x"), (1, None, "a", "y")], **options)


def test_tuples_are_not_taken_for_positions():
    votes = paired([(0, 1, "a", "x"), (1, 0, "a", "y")])
    for ids in (1, 0), [(1, 0)]:
        with pytest.raises(TypeError, match="item in ids for item in"):
            votes[ids]
    assert votes[[item in {(1, 0)} for item in votes.item_ids]].item_ids[0] == (1, 0)


def test_text_and_bytes_are_different_ids():
    items = pd.Series(["a"] * 200 + [b"a"], dtype=object)
    frame = pd.DataFrame({"item": items, "rater": range(201), "label": "x"})
    votes = VoteTable.from_long(frame, item="item", member="rater", label="label")
    assert votes.item_ids.tolist() == ["a", b"a"]


def test_an_id_that_a_spreadsheet_has_shortened():
    with pytest.raises(ValueError, match=r"'1\.23E\+17' was stored as a float"):
        long([("1.23E+17", "ann", "x"), ("101", "ann", "y")])
