"""Judges, vote tables and replies that a release stored still open whole."""

import pickle
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_equal

from skcombine import Combiner, FreeFormCombiner, Judge, rules
from skcombine.inspection import item_table, member_table
from tests.pickles import judges

before_sqlite = pytest.mark.parametrize("release", ["0.2", "0.3"])
each_release = pytest.mark.parametrize("release", ["0.2", "0.3", "0.4"])
with_free_form = pytest.mark.parametrize("release", ["0.3", "0.4"])


def folder_of(release):
    return Path(judges.__file__).with_name(f"release_{release}")


def load(release, name):
    return pickle.loads((folder_of(release) / f"{name}.pickle").read_bytes())


@before_sqlite
def test_a_judge(release):
    judge, fresh = load(release, "judge"), judges.objects()["judge"]
    assert vars(judge).items() >= (vars(fresh) | {"on_change": "reuse"}).items()
    for model in judge, load(release, "jury"):
        assert model.predict(judges.QUESTIONS).tolist() == ["odd", "even", "odd"]
    assert judge.usage["calls"] == 3
    judge.on_error, judge.parse = "raise", {"0": "even"}.get
    with pytest.warns(UserWarning, match="2 of 3 rows"):  # for a new one, an error
        judge.predict(judges.QUESTIONS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("0.2", "table-long"),
        ("0.2", "table-wide"),
        ("0.3", "table-long"),
        ("0.3", "table-wide"),
        ("0.3", "table-confidence"),
        ("0.4", "table-long"),
        ("0.4", "table-wide"),
        ("0.4", "table-confidence"),
    ],
)
def test_a_vote_table(release, name):
    stored, fresh = load(release, name), judges.objects()[name]
    assert stored.member_names == fresh.member_names
    assert stored.item_ids.tolist() == fresh.item_ids.tolist()
    gold = {fresh.item_ids[1]: "y"}
    assert stored.align(gold).tolist() == fresh.align(gold).tolist()
    vote = FreeFormCombiner("precomputed")
    assert vote.predict_support(stored[::-1]) == vote.predict_support(fresh[::-1])
    crowd = Combiner("precomputed", rules.Vote(), classes=["x", "y"]).fit(fresh)
    items, members = item_table(crowd, stored), member_table(crowd, stored)
    if release == "0.2":  # it did not keep the ids as they were given
        assert_equal(items["item"], fresh.item_ids.tolist())
        assert_equal(members["member"], fresh.member_names)
    else:
        assert_equal(items["item"], item_table(crowd, fresh)["item"])
        assert_equal(members["member"], member_table(crowd, fresh)["member"])


@each_release
def test_a_wide_table_still_knows_its_shared_ids(release):
    with pytest.raises(ValueError, match="more than one row"):
        load(release, "table-wide")[:2].align({5: "x"})


def test_a_judge_of_this_format():
    assert vars(load("0.4", "judge")) == vars(judges.objects()["judge"])
    assert load("0.4", "jury").predict(["a", "bb"]).tolist() == ["odd", "even"]


@with_free_form
def test_free_form_combiners(release):
    live = load(release, "free-form-live")
    assert live.predict(judges.QUESTIONS).tolist() == ["1", "2", "3"]
    assert_allclose(live.weights_, judges.objects()["free-form-live"].weights_)
    stored = load(release, "free-form-stored")
    assert stored.predict(judges.WIDE[["bo", "ann"]]).tolist() == ["x", "y", "x"]


@each_release
@pytest.mark.parametrize("key", ["path", "memory"])
def test_replies_are_found_with_no_call(release, key, tmp_path):
    replies = shutil.copytree(folder_of(release) / "replies", tmp_path / "replies")
    judge = Judge(repr, memory=replies, cache_key=key, on_change="reuse")
    assert judge.predict(judges.ROWS).tolist() == [0, 1, 2]
    assert judge.usage["calls"] == 0


def test_an_unchanged_prompt_keeps_its_digest(tmp_path):
    replies = shutil.copytree(folder_of("0.4") / "replies", tmp_path / "replies")
    judge = Judge(judges.prompted, memory=replies, cache_key="prompt")
    assert judge.predict(["a"]).tolist() == ["small: Is this right? a"]
    assert judge.usage["calls"] == 0
    judge.function = judges.length
    with pytest.raises(ValueError, match="has changed"):
        judge.predict(["a"])


@with_free_form
def test_draws_are_found_with_no_call(release, tmp_path):
    replies = shutil.copytree(folder_of(release) / "replies", tmp_path / "replies")
    judge = Judge(repr, memory=replies, cache_key=("draws", 1), on_change="reuse")
    vote = FreeFormCombiner([("a", judge)], max_draws=3)
    assert list(vote.predict_support(judges.QUESTIONS[:1])[0]) == [3, 4, 5]
    assert judge.usage["calls"] == 0


@before_sqlite
def test_replies_to_a_frame_are_found_and_left_in_place(release, tmp_path):
    replies = shutil.copytree(folder_of(release) / "frame_replies", tmp_path / "old")
    before = {path: path.read_bytes() for path in replies.rglob("*.pkl")}
    judge = Judge(lambda row: "prompt 1", memory=replies, cache_key="frame")
    assert judge.predict(judges.FRAME).tolist() == [0, 1, 2]
    assert judge.predict(judges.FRAME["vector"]).tolist() == [3, 3, 4]
    assert before == {path: path.read_bytes() for path in replies.rglob("*.pkl")}
    judge.function = lambda row: "prompt 2"  # the store adopted the first
    with pytest.raises(ValueError, match="has changed"):
        judge.predict(judges.FRAME)
    assert judge.usage["calls"] == 0
