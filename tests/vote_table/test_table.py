"""A long, sparse table gives the answers of the same votes in a dense one."""

import io
import itertools
import pickle
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, train_test_split

from skcombine import (
    Combiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.theory import simulate_votes
from tests.pools import gappy_votes
from tests.rules.test_protocol import Trusting

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:No member has a usable vote", "ignore:.*too few to reach alpha"
)

COLUMNS = {"item": "item", "member": "rater", "label": "label"}


def long(rows, **options):
    frame = pd.DataFrame(rows, columns=list(COLUMNS.values()))
    return VoteTable.from_long(frame, **COLUMNS | options)


def dense(votes, classes=("a", "b")):
    vote = VotingCombiner("precomputed", classes=classes).fit(votes)
    return vote.transform(votes).tolist()


@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote(share_of="all"),
        rules.Vote([3, 0, 1, 1, 2, 1], "member", "cast"),
        rules.Vote(tie_break="prior", share_of="all"),
        rules.WeightedVote(calibration="discount", shrink_to="average"),
        rules.NaiveBayes(smoothing=0, shrink_to="chance"),
        rules.NaiveBayes(
            silence="evidence", calibration="discount", shrink_to="chance"
        ),
        rules.MedianVote(),
        Trusting(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("alpha", [None, 0.6])
def test_sparse_equals_dense(rule, alpha):
    wide, y = gappy_votes(1, 200, 6, 3, missing=0.6)
    frame = pd.DataFrame(wide).reset_index().melt("index", var_name="member")
    table = VoteTable.from_long(frame, item="index", member="member", label="value")
    model = Combiner("precomputed", rule, alpha=alpha).fit(wide[:100], y[:100])
    sparse = clone(model).fit(table[:100], y[:100])
    for votes in table, VoteTable.from_wide(pd.DataFrame(wide)):
        assert_allclose(
            sparse.predict_proba(votes), model.predict_proba(wide), 1e-6, 1e-9
        )
        assert_array_equal(sparse.predict(votes), model.predict(wide))
        assert_array_equal(sparse.transform(votes), wide)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "items",
    [
        [9, 7, 9, None, 8],
        [9.0, 7.0, 9.0, None, 8.0],
        ["9", " 7", "9.0 ", "", "\uff18"],
        [9 * 10**12, 7, 9 * 10**12, None, 8],
    ],
)
def test_a_table_as_people_keep_it(library, items):
    columns = {
        "Item ": items,
        "rater": ["bo", "ann ", " ann", None, "bo"],
        "label": ["a", "B ", "b", None, ""],
    }
    votes = VoteTable.from_long(library(columns), **COLUMNS)
    assert (votes.shape, len(votes), votes.member_names) == ((3, 2), 3, ["bo", "ann"])
    assert [str(item)[0] for item in votes.item_ids] == ["9", "7", "8"]
    assert dense(votes) == [["a", "b"], [None, "b"], [None, None]]
    assert votes.align({7: "a", "8": "b", 1: None}).tolist() == [None, "a", "b"]


def test_a_column_that_mixes_text_and_numbers():
    rows = [(7, "bo", "b"), (pd.NA, None, None), (8.0, "bo", "a")]
    votes = long([("7", "ann", None)] * 200 + [("7", "ann", "a"), *rows])
    assert dense(votes) == [["a", "b"], [None, "a"]]


def test_repeats():
    rows = [(1, "ann", "a"), (1, "ann", " A"), (2, "ann", "a"), (2, "ann", None)]
    assert dense(long(rows)) == [["a"], ["a"]]
    rows += [(1, "ann", "b"), (2, "ann", "b"), (2, "ann", "a")]
    with pytest.raises(
        ValueError, match=r"2 conflicting .*'ann' .* item 1 .*'first'.*'last'"
    ):
        long(rows)
    assert dense(long(rows, duplicates="first")) == [["a"], ["a"]]
    assert dense(long(rows, duplicates="last")) == [["b"], ["a"]]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([(1, "ann", "a"), (None, "ann", "b")], {}, "no item id, .*'b' in row 1"),
        ([(1, " ", "a")], {}, "no member id"),
        ([(1, "ann", None)], {}, "holds no votes"),
        ([], {}, "holds no votes"),
        ([(2.0**53, "ann", "a")], {}, "stored as a float"),
        ([(1, "ann", "a")], {"item": "task"}, "item='task' is not a column"),
        ([(1, "ann", "a")], {"item": "rater"}, "one of its own"),
        ([(1, "ann", "a")], {"duplicates": "mean"}, "duplicates must be"),
    ],
)
def test_what_cannot_be_read(rows, options, message):
    with pytest.raises(ValueError, match=message):
        long(rows, **options)


@pytest.mark.parametrize(
    ("ids", "cure"), [(("Ann", "ann"), "lower"), (("007", "7"), "lstrip")]
)
def test_ids_that_may_be_one(ids, cure):
    message = f"'{ids[0]}' and '{ids[1]}' differ only.*{cure}"
    with pytest.warns(UserWarning, match=message):
        assert long([(1, name, "a") for name in ids]).shape == (1, 2)


def test_align():
    votes = long([(1, "ann", "a"), (2, "ann", "b")])
    assert_array_equal(votes.align(pd.Series({"2": 0, "1": 1})), [1, 0], strict=True)
    with pytest.warns(
        UserWarning, match="1 of the 2 items in gold are not in the table: '3'"
    ):
        assert votes.align({1: "a", 3: "b"}).tolist() == ["a", None]
    with pytest.raises(ValueError, match="Key gold by those ids"):
        votes.align({"q1": "a"})
    with pytest.raises(ValueError, match="item 1 both 'a' and 'b'"):
        votes.align(pd.Series(["a", "b"], [1, 1]))
    with pytest.raises(TypeError, match="dict or a pandas Series"):
        votes.align(pd.DataFrame({"item": [1], "truth": ["a"]}))
    weighted = WeightedVoteCombiner("precomputed", classes=["a", "b"])
    assert weighted.fit(votes, votes.align({1: "a"})).predict(votes)[0] == "a"


def test_rows_can_be_cut_searched_and_pickled():
    wide, y = gappy_votes(0, 300)
    votes = VoteTable.from_wide(pd.DataFrame(wide, index=np.arange(300) + 1000))
    assert votes[y == 0].item_ids.tolist() == list(np.flatnonzero(y == 0) + 1000)
    assert votes[[5, 2]].item_ids.tolist() == [1005, 1002]
    assert pickle.loads(pickle.dumps(votes[-1])).item_ids.tolist() == [1299]
    assert list(map(len, train_test_split(votes))) == [225, 75]
    bayes = NaiveBayesCombiner("precomputed", shrink_to="average")
    search = GridSearchCV(bayes, {"smoothing": [1, 9]})
    assert search.fit(votes, y).best_score_ == search.fit(wide, y).best_score_
    tuned = TunedAlphaClassifierCV(bayes, min_coverage=0.5)
    assert tuned.fit(votes, y).alpha_ == pytest.approx(tuned.fit(wide, y).alpha_)


def test_members_are_matched_by_name():
    y = np.arange(20) % 2
    known = pd.DataFrame(
        {"ann": np.append(y[:-1], 0), "bo": np.where(np.arange(20) < 6, 1 - y, y)}
    )
    votes = long([(1, "new", 1), (1, "bo", 0), (2, "new", 1)])
    vote = VotingCombiner("precomputed", weights=[5, 2], share_of="cast").fit(known, y)
    assert_allclose(vote.predict_support(votes), [[2 / 3, 1 / 3], [0, 1]])
    assert_array_equal(vote.transform(votes), [[np.nan, 0], [np.nan, np.nan]])
    for kind in WeightedVoteCombiner, NaiveBayesCombiner:
        model = kind("precomputed", calibration=None).fit(known, y)
        assert_allclose(model.predict_support(votes)[1], [0.5, 0.5])
        with pytest.warns(UserWarning, match="1 of the 1 votes are not used"):
            model.predict(votes[1])
        # A new member is one that was asked about every row, and never voted.
        model.set_params(shrink_to="average")
        found = model.fit(known, y).predict_support(votes)
        listed = VoteTable.from_wide(known.assign(new=None))
        assert_allclose(found, model.fit(listed, y).predict_support(votes))
        assert found[1, 1] > 0.7
    with pytest.warns(UserWarning, match=r"not used.*'new'"):
        assert Combiner("precomputed", Trusting()).fit(known, y).predict(votes)[0] == 0


def test_an_unknown_vote_names_its_member_and_item():
    votes = long([("q1", "ann", "a"), ("q1", "bo", "a"), ("q2", "bo", "?")])
    with pytest.raises(ValueError, match=r"'bo' voted '\?' on the item 'q2'"):
        dense(votes)
    lenient = VotingCombiner("precomputed", classes=["a"], handle_unknown="missing")
    assert lenient.fit(votes).predict_support(votes).tolist() == [[1], [0]]


@pytest.mark.parametrize("header", [["task", "Worker ID", "label"], ["a", "b", "c"]])
@pytest.mark.parametrize("classes", [None, ["x", "y"]])
def test_a_long_frame_is_pointed_to_from_long(header, classes):
    frame = pd.DataFrame(
        [(n // 2, f"w{n % 3}", "x") for n in range(10)], columns=header
    )
    with pytest.raises(ValueError, match=r"VoteTable\.from_long"):
        VotingCombiner("precomputed", classes=classes).fit(frame)


def test_what_takes_no_vote_table():
    with pytest.raises(TypeError, match="combiner of labels only"):
        SoftVoteCombiner("precomputed").fit(long([(1, "ann", 0)]), [0])
    with pytest.raises(TypeError, match="frame must be a pandas"):
        VoteTable.from_long([[1, 2, 3]], **COLUMNS)
    with pytest.raises(ValueError, match="member 'a' twice"):
        VoteTable.from_wide(pd.DataFrame({"a": [1], "a ": [1]}))


@pytest.mark.parametrize(
    "rule", [rules.Vote(), rules.NaiveBayes(shrink_to="average", silence="evidence")]
)
def test_memory_follows_the_votes(rule):
    random, n_items = np.random.default_rng(0), 100_000
    y, items = random.integers(2, size=n_items), np.arange(2 * n_items) // 2
    raters = (items + np.arange(2 * n_items) % 2) % 3000
    votes = long({"item": items, "rater": raters, "label": y[items]})
    tracemalloc.start()
    model = Combiner("precomputed", rule).fit(votes, y)
    assert_array_equal(model.predict(votes), y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < n_items * 3000 / 5
    with pytest.raises(ValueError, match="over the limit of 250,000,000"):
        model.transform(votes)


def test_an_item_does_not_depend_on_the_new_members_of_its_batch():
    known = [(1, name, 1) for name in "abc"]
    vote = VotingCombiner("precomputed", classes=[0, 1], share_of="all").fit(
        long(known)
    )
    batch = long([*known, (2, "a", 0), *((2, name, 1) for name in "xyz")])
    assert_allclose(vote.predict_support(batch), [[0, 1], [1 / 6, 3 / 6]])
    assert not vote.predict_support(VoteTable.from_wide([[None]])).any()


def test_updates_keep_each_weight_with_its_member_and_take_in_new_ones():
    first, later = (
        long([(1, "a", 0), (1, "b", 1)]),
        long([(1, "b", 1), (1, "a", 0), (1, "c", 1)]),
    )
    vote = VotingCombiner("precomputed", weights=[9, 1], classes=[0, 1]).fit(first)
    assert vote.refit_rule(later, [0]).predict(later) == 0
    vote.set_params(weights=None).partial_fit(later, [0])
    assert vote.member_names_ == ["a", "b", "c"]


def test_members_may_be_named_like_the_columns_of_a_long_table():
    frame = pd.DataFrame({"id": [0, 1], "model": [0, 1]})
    assert VotingCombiner("precomputed").fit(frame, [0, 1]).score(frame, [0, 1]) == 1


def photos():
    frame = pd.DataFrame(
        [(f"p{n}", rater, n % 2) for n in range(40) for rater in "abc"],
        columns=["item", "rater", "label"],
    )
    return frame, VoteTable.from_long(frame, item="item", member="rater", label="label")


def test_labels_that_are_reversed_into_their_opposite_are_refused():
    _, votes = photos()
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit(votes)
    gold = pd.Series(np.arange(40) % 2, votes.item_ids)
    with pytest.raises(ValueError, match=r"VoteTable\.align"):
        vote.score(votes, gold[::-1])
    assert vote.score(votes, votes.align(gold[::-1])) == vote.score(votes, gold) == 1


def test_items_are_selected_by_id_as_the_error_advises():
    _, votes = photos()
    with pytest.raises(TypeError, match="item in ids for item in"):
        votes[["p3", "p5"]]
    ids = ["p3", "p5"]
    assert list(votes[[item in ids for item in votes.item_ids]].item_ids) == ids


def test_a_long_frame_at_predict_is_sent_to_from_long():
    frame, votes = photos()
    with pytest.raises(ValueError, match="from_long"):
        VotingCombiner("precomputed", classes=[0, 1]).fit(votes).predict(frame)


def sheet(text, **options):
    return VoteTable.from_wide(pd.read_csv(io.StringIO(text), **options))


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y,z,\n1,a,a,b,\n2,b,b,a,\n3,,,,\n",
        "id,x,,y,z, , \n1,a,,a,b, ,\n2,b,,b,a,,\n3,,,,,,\n",
        "id,x,y,z,,\n,,,,,\n1,a,a,b,,\n,,,,,\n2,b,b,a,,\n3,,,,,\n,,,,,\n",
    ],
)
def test_blank_columns_and_rows_of_a_sheet_are_skipped(text):
    votes = sheet(text, index_col="id")
    assert votes.member_names == ["x", "y", "z"]
    assert_array_equal(votes.item_ids, [1, 2, 3], strict=True)
    vote = VotingCombiner("precomputed", classes=["a", "b"], alpha="majority")
    assert vote.fit(votes[:2]).predict(votes[:2]).tolist() == ["a", "b"]


def test_trailing_commas_in_polars():
    frame = pl.read_csv(b"x,y,,\na,b,,\n")
    assert VoteTable.from_wide(frame).member_names == ["x", "y"]


def test_trailing_commas_that_shift_the_columns():
    text = "x,y,z\na,a,b,\nb,b,a,\na,b,b,\n"
    with pytest.raises(ValueError, match=r"'z', is empty.*index_col=False"):
        sheet(text)
    assert dense(sheet(text, index_col=False))[0] == ["a", "a", "b"]


def test_a_few_rows_on_which_the_last_member_is_absent_have_not_shifted():
    votes = {"x": ["a", np.nan, "b"], "y": ["a", "b", "b"], "z": np.nan}
    assert VoteTable.from_wide(pd.DataFrame(votes, [7, 8, 9])).shape == (3, 3)


@pytest.mark.parametrize("index", [[1, 2, 1], ["1", "2", "1.0 "]])
def test_align_does_not_guess_among_rows_that_share_an_id(index):
    votes = VoteTable.from_wide(pd.DataFrame({"x": list("aba")}, index))
    for table in votes, votes[:2]:
        with pytest.raises(ValueError, match=r"more than one row .*: '1'"):
            table.align({1: "a"})
    assert votes.align({2: "b"}).tolist() == [None, "b", None]


def test_a_row_drawn_twice_is_one_item_and_a_blank_id_is_none():
    votes = VoteTable.from_wide(pd.DataFrame({"x": list("abab")}, [1, 2, None, None]))
    assert votes[[1, 1, 0]].align({1: "a", 2: "b"}).tolist() == ["b", "b", "a"]
    with pytest.warns(UserWarning, match="not in the table"):
        assert votes.align({1: "a", None: "b"}).tolist() == ["a", None, None, None]


DAYS = pd.date_range("2024-03-01", periods=3)
HOURS = pd.date_range("2024-03-01", periods=3, freq="h")
ZONED = HOURS.tz_localize("Europe/Paris")
INSTANTS = pd.date_range("2024-03-01", periods=3, freq="ns")


@pytest.mark.parametrize(
    "forms",
    [
        [DAYS, DAYS.as_unit("ns"), DAYS.date, DAYS.astype(str), DAYS.to_period()],
        [HOURS, HOURS.to_numpy(), HOURS.astype(str), HOURS.strftime("%Y-%m-%dT%H:%M")],
        [ZONED, ZONED.tz_convert("UTC"), ZONED.astype(str)],
        [INSTANTS, INSTANTS.to_numpy()],
        [HOURS - HOURS[0], (HOURS - HOURS[0]).to_pytimedelta()],
    ],
)
def test_dates_align_however_they_are_stored(forms):
    for stored in forms:
        frame = pd.DataFrame({"item": stored, "rater": "x", "label": "a"})
        tables = [
            VoteTable.from_long(frame, **COLUMNS),
            VoteTable.from_wide(frame.set_index("item")[["label"]]),
        ]
        if frame["item"].dtype.kind in "mM":
            for library in pl.from_pandas, pa.table:
                tables.append(VoteTable.from_long(library(frame), **COLUMNS))
        for votes, keys in itertools.product(tables, forms):
            gold = dict(zip(keys[::-1], "cba", strict=True))
            assert votes.align(gold).tolist() == ["a", "b", "c"]


def test_a_time_without_a_zone_is_not_taken_for_one_with():
    with pytest.raises(ValueError, match="Key gold by those ids"):
        long([(hour, "x", "a") for hour in ZONED]).align(dict.fromkeys(HOURS, "a"))


def test_members_named_by_dates_are_known_again():
    known = pd.DataFrame([["a", "b", "b"]], columns=DAYS)
    vote = VotingCombiner("precomputed", weights=[5, 1, 1], classes=["a", "b"])
    votes = long([(1, day, label) for day, label in zip(DAYS, "abb", strict=True)])
    assert vote.fit(known).predict(votes).tolist() == ["a"]


def test_distinct_ids_stay_distinct():
    with pytest.warns(UserWarning, match=r"'10²' and '102' .* kept apart"):
        votes = long([("10²", "x", "a"), ("102", "x", "b")])
    assert votes.align({102: "b"}).tolist() == [None, "b"]
    ids = pd.Series([2**63 + 1, 2**63 + 2, -1], dtype=object)
    assert long({"item": ids, "rater": "x", "label": "a"}).item_ids.tolist() == [*ids]
    ids = pd.Series([None, "None", 1], dtype=object)
    with pytest.raises(ValueError, match="1 votes have no item id"):
        long({"item": ids, "rater": "x", "label": "a"})
    with pytest.raises(ValueError, match=r"'2' and '2\.0' would be read as one"):
        long([(version, "x", "a") for version in ("2", "2.0", "2.1")])


def test_ids_that_a_float_may_have_rounded():
    with pytest.raises(ValueError, match="stored as a float"):
        long({"item": np.float32([2**24 + 1]), "rater": "x", "label": "a"})
    with pytest.raises(ValueError, match="stored as a float"):
        long([(2**53, "x", "a")]).align({float(2**53 + 1): "a"})


@pytest.mark.parametrize("duplicates", ["first", "last"])
def test_repeats_dropped_in_bulk_are_reported(duplicates):
    rows, others = ([(item, "x", label) for item in range(50)] for label in "ab")
    assert len(long(rows + others[:10], duplicates=duplicates)) == 50
    with pytest.warns(UserWarning, match="50 of the 100 votes in frame are dropped"):
        long(rows + others, duplicates=duplicates)


def test_unreadable_votes_spread_over_many_members_are_reported():
    votes = long([(n // 2, n, "ab?"[n % 3]) for n in range(60)])
    vote = VotingCombiner("precomputed", classes=["a", "b"], handle_unknown="missing")
    with pytest.warns(UserWarning, match=r"drops 20 votes .* most often '\?'"):
        vote.fit(votes).predict(votes)


TICKS = {"item": [1, 1, 2], "rater": [*"xyx"], "label": [["a", "b"], ["b"], ["a"]]}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_lists_of_ticks_are_refused(library):
    with pytest.raises(TypeError, match="a table for each box"):
        VoteTable.from_long(library(TICKS), **COLUMNS)
    with pytest.raises(TypeError, match="a table for each box"):
        VoteTable.from_wide(library(TICKS))
    with pytest.raises(TypeError, match="pass a list of columns"):
        VoteTable.from_long(library(TICKS), item="label", member="rater", label="item")


def test_the_advice_on_ticks_keeps_every_tick():
    lists = pd.DataFrame(TICKS)
    rows = lists.explode("label")
    with pytest.raises(ValueError, match="every box needs a table of its own"):
        long(rows)
    for box, expected in ("a", [[1, 0], [1, np.nan]]), ("b", [[1, 1], [0, np.nan]]):
        ticked = lists["label"].map(lambda ticks, box=box: box in ticks)
        grouped = rows.assign(ticked=rows["label"] == box).groupby(
            ["item", "rater"], as_index=False
        )
        for frame in lists.assign(ticked=ticked), grouped["ticked"].any():
            votes = VoteTable.from_long(frame, **COLUMNS | {"label": "ticked"})
            assert_array_equal(dense(votes, [0, 1]), expected)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("prefix", ["", "photos/été/", "x" * 70])
def test_many_text_ids_are_numbered_as_a_dict_would(library, prefix):
    random = np.random.default_rng(0)
    names = [prefix + "".join(random.choice([*"ab"], n % 19 + 1)) for n in range(900)]
    items = [None, *random.choice(names, 2000).tolist(), None]
    raters = [None, *(f"r{n}" for n in range(2000)), None]
    frame = library({"item": items, "rater": raters, "label": items})
    for start in 0, 700:
        votes = VoteTable.from_long(frame[start:], **COLUMNS)
        expected = [*dict.fromkeys(filter(None, items[start:]))]
        assert votes.item_ids.tolist() == expected
        vote = VotingCombiner("precomputed", classes=expected).fit(votes)
        assert vote.predict(votes).tolist() == expected
        assert np.count_nonzero(vote.predict_support(votes)) == len(expected)


def test_text_ids_need_no_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    columns = {"item": [*"qpq"], "rater": [*"xxy"], "label": ["a", "b", None]}
    votes = VoteTable.from_long(pl.DataFrame(columns), **COLUMNS)
    assert votes.item_ids.tolist() == ["q", "p"]
    assert dense(votes) == [["a", None], ["b", None]]


def test_votes_of_new_members_are_not_left_unused_in_silence():
    y = np.arange(40) % 2
    wide = pd.DataFrame({"ann": y, "bo": y})
    fitted = Combiner("precomputed", rules.WeightedVote(shrink_to="chance")).fit(
        VoteTable.from_wide(wide), y
    )
    with pytest.warns(UserWarning, match="40 of the 120 votes are not used"):
        fitted.predict(VoteTable.from_wide(wide.assign(cy=y)))


def crowd(raters="abc", n_items=30):
    return [(f"q{n}", rater, "ab"[n % 2]) for n in range(n_items) for rater in raters]


@pytest.mark.parametrize(
    "rule", [rules.Auto(), rules.DawidSkene(), rules.Vote(weights=[3, 1, 1])], ids=repr
)
@pytest.mark.filterwarnings("error")
def test_a_table_in_which_every_member_is_renamed(rule):
    votes, y = simulate_votes([0.9, 0.7, 0.6], 200, random_state=0)
    frame = pd.DataFrame(votes, columns=[*"abc"])
    model = Combiner("precomputed", rule).fit(VoteTable.from_wide(frame), y)
    renamed = VoteTable.from_wide(frame.add_prefix("judge_"))
    with pytest.warns(UserWarning, match="Every vote is from a member that fit has"):
        model.predict(renamed)
    model.predict(renamed[:1])  # in a crowd, one item may have only new raters
    VotingCombiner("precomputed").fit(VoteTable.from_wide(frame), y).predict(renamed)


def test_a_models_repeated_samples_are_not_lost_in_silence():
    frame = pd.DataFrame(crowd("abcdefghm") + crowd("m"), columns=[*COLUMNS.values()])
    frame["sample"] = frame.groupby(["item", "rater"]).cumcount()
    with pytest.warns(UserWarning, match=r"30 of the 300 .* 'm'.*'model', 'sample'"):
        VoteTable.from_long(frame, **COLUMNS)
    votes = VoteTable.from_long(frame, **COLUMNS | {"member": ["rater", "sample"]})
    assert "300 votes on 30 items" in repr(votes)


@pytest.mark.parametrize("others", ["a", "abc"])
def test_a_rater_whose_ids_match_nobodys(others):
    stray = [(f"{item}.jpg", rater, label) for item, rater, label in crowd("z")]
    with pytest.warns(UserWarning, match=r"No other member voted on any item of .*'z'"):
        long(crowd(others) + stray)


def test_raters_may_each_have_items_of_their_own():
    rows = [(f"{rater}{item}", rater, label) for item, rater, label in crowd()]
    assert len(long(rows)) == 90
    assert len(long(rows + crowd("ab", 5))) == 95


@pytest.mark.parametrize("duplicates", ["error", "first"])
@pytest.mark.parametrize(
    ("rows", "argument"),
    [
        ([("NA", "a", "a"), ("NA", "a", "b")], "item"),
        ([("NA", "a", "a"), ("NA", "a", "a")], "item"),
        ([("NA", f"rater {n}", "a") for n in range(10)], "item"),
        ([("q1", "NA", "a"), ("q1", "NA", "b")], "member"),
    ],
)
def test_a_placeholder_on_many_rows_is_no_id(rows, argument, duplicates):
    with pytest.raises(ValueError, match=f"the {argument} id 'NA', which seems"):
        long(crowd() + rows, duplicates=duplicates)


def test_namibia_is_an_id():
    rows = [(item, rater, "a") for item in ("NA", "ZA") for rater in ("NA", "BO")]
    assert long(rows).align({"NA": "b"}).tolist() == ["b", None]
    assert long(rows[:2]).item_ids.tolist() == ["NA"]
