"""Ids keep their types, and may span several columns."""

import pickle

import pandas as pd
import pytest

from skcombine import VoteTable
from skcombine._vote_table.table import member_ids_in
from tests.vote_table.test_table import long

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("ids", [[7, 3], ["ann", "bo"], [7, "bo"], [0.5, 1.5]])
def test_members_keep_their_ids_through_cutting_and_pickling(ids):
    wide = VoteTable.from_wide(pd.DataFrame([["a", "b"], ["a", None]], columns=ids))
    for votes in wide, long([(0, ids[0], "a"), (1, ids[1], "b")]):
        kept = member_ids_in(pickle.loads(pickle.dumps(votes[1:])))
        assert kept.dtype == object
        assert [(type(i), i) for i in kept] == [(type(i), i) for i in ids]
        assert votes.member_names == [*map(str, ids)]


def test_a_table_saved_without_member_ids_gives_its_names():
    state = long([(0, 7, "a"), (1, 3, "b")]).__getstate__()
    del state["_member_ids"]
    (old := VoteTable()).__setstate__(state | {"_format_version": 2})
    assert member_ids_in(old[:1]).tolist() == ["7", "3"]
