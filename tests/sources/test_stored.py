"""Tables of votes, as people really have them."""

import io
import itertools
import sys
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcombine import NaiveBayesCombiner, SoftVoteCombiner, VoteTable, VotingCombiner
from tests.pools import each_label_combiner, each_learned, gappy_votes

pytestmark = pytest.mark.filterwarnings("ignore:There is no usable vote")

SPELLINGS = {
    "numbers": (
        [1, 2, 10],
        [["1", "1.0", " 1"], ["2", "2 ", "+2"], ["10", "1e1", "010"]],
    ),
    "plain numbers": ([0, 1, 2], [["0"], ["1"], ["2"]]),
    "words": (
        ["café", "ham", "junk mail"],
        [
            ["café", "CAFE\u0301"],
            ["ham", " Ham", "ham\u00a0", "\uff48am"],
            ["junk mail", "Junk  Mail"],
        ],
    ),
    "numbers as text": (["1", "2", "3"], [["1"], ["2"], ["3"]]),
    "booleans": ([False, True], [["False", "FALSE"], ["true", "True"]]),
}
READERS = {
    "pandas": pd.read_csv,
    "object": lambda file: pd.read_csv(file, dtype=object),
    "string": lambda file: pd.read_csv(file, dtype="string"),
    "category": lambda file: pd.read_csv(file, dtype="category"),
    "nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "blanks": lambda file: pd.read_csv(file, keep_default_na=False),
    "array": lambda file: pd.read_csv(file).to_numpy(),
    "text array": lambda file: np.array(
        pd.read_csv(file).to_numpy().tolist(), dtype=str
    ),
    "lists": lambda file: pd.read_csv(file).to_numpy().tolist(),
    "polars": pl.read_csv,
    "arrow": lambda file: pl.read_csv(file).to_arrow(),
    "arrow category": lambda file: pa.table(pd.read_csv(file, dtype="category")),
    "polars category": lambda file: pl.read_csv(file, infer_schema=False).cast(
        pl.Categorical
    ),
}


@pytest.mark.parametrize("n_rows", [60, 600])  # by cell, and by column
@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(("classes", "typed"), SPELLINGS.values(), ids=SPELLINGS)
def test_an_ordinary_table_equals_a_clean_one(read, classes, typed, n_rows):
    combiner = NaiveBayesCombiner  # every label rule has the same reader
    codes, y = gappy_votes(0, n_rows, 3, len(classes))
    random = np.random.default_rng(0)
    lines = [
        ",".join(
            "" if code != code else random.choice(typed[int(code)]) for code in row
        )
        for row in codes
    ]
    table = read(io.StringIO("\r\n".join(["ann,bob,cy", *lines])))
    clean = combiner("precomputed").fit(codes, y)
    model = combiner("precomputed").fit(table, np.array(classes)[y])
    assert_array_equal(model.predict_support(table), clean.predict_support(codes))
    assert_array_equal(model.predict(table), model.classes_[clean.predict(codes)])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "classes",
    [
        np.arange(300),
        np.arange(-128, 128, dtype=np.int8),
        np.arange(5, 9, dtype=">i4"),
        np.array([3, 70, 1000, 10**12]),
        np.array([1, 2**63, 2**64 - 1], np.uint64),
        np.array([-2.0, 0.0, 5.0], np.float32),
        np.array([False, True]),
        np.array(["a", "ab", "b", "long " * 9 + "label"]),
        np.array(sorted(map(str, range(5000)))),
        np.array(["x", "y", "zz"], dtype=object),
    ],
    ids=lambda classes: f"{classes.dtype}-{len(classes)}",
)
def test_long_tables_are_encoded_exactly(classes, order):
    codes = np.random.default_rng(0).integers(len(classes), size=(40_000, 2))
    votes = np.asarray(
        classes[np.sort(codes, axis=0)], order=order
    )  # new labels come late
    vote = VotingCombiner("precomputed", classes=classes).fit(votes)
    assert_array_equal(vote.transform(votes), votes)


@pytest.mark.parametrize(
    ("classes", "stray"),
    [
        ([0, 1], np.int64(-1)),
        ([0, 1], np.int64(256)),
        ([0, 1], np.float64(0.5)),
        ([0, 1], np.float64(np.inf)),
        ([1, 2], np.uint8(0)),
        ([-1, 0], np.uint64(2**64 - 1)),
        ([127, 128], np.int8(-128)),
        (["ab", "abc"], np.str_("a")),
    ],
)
def test_one_stray_vote_in_a_long_table_is_found(classes, stray):
    good = classes[1] if isinstance(stray, np.unsignedinteger) else classes[0]
    votes = np.full(
        (70_000, 1),
        good,
        dtype=np.result_type(stray, np.array(good).astype(type(stray))),
    )
    votes[-1] = stray
    with pytest.raises(ValueError, match=r"'x0' voted .* at position 69999"):
        VotingCombiner("precomputed", classes=classes).fit(votes)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.array([2**53 + 1, None], dtype="Int64")}),
        pl.DataFrame({"a": [2**53 + 1, None]}),
        np.ma.array([[2**53 + 1], [2**53]], mask=[[False], [True]]),
    ],
)
def test_long_ids_beside_a_gap_are_not_rounded(table):
    vote = VotingCombiner("precomputed", classes=[2**53, 2**53 + 1]).fit(table)
    assert vote.transform(table).tolist() == [[2**53 + 1], [None]]


@each_label_combiner
@pytest.mark.parametrize("stray", ["TIMEOUT", -1, [0], (0, [1]), b"0"], ids=repr)
def test_an_unknown_vote(combiner, stray):
    votes, y = pd.DataFrame({"ann": [0, 1, 0], "bob": [0, stray, 1]}), [0, 1, 1]
    with pytest.raises(
        ValueError, match=r"'bob' voted .* classes=.*'missing'"
    ) as caught:
        combiner("precomputed").fit(votes, y)
    assert repr(stray) in str(caught.value)
    lenient = combiner("precomputed", handle_unknown="missing").fit(votes, y)
    assert_array_equal(lenient.transform(votes), [[0, 0], [1, np.nan], [0, 1]])


def test_an_ambiguous_vote():
    vote = VotingCombiner("precomputed", classes=["us", "US", "1", "01"])
    with pytest.warns(UserWarning, match="'US', 'us' differ only"):
        vote.fit([["us"]])
    assert vote.predict([["us "], [" US"], ["01"]]).tolist() == ["us", "US", "01"]
    with pytest.raises(
        ValueError, match=r"'x0' voted 'Us' .* could mean any of 'US', 'us'"
    ):
        vote.predict([["Us"]])
    with pytest.raises(ValueError, match="could mean any of '01', '1'"):
        vote.predict([[1]])


def test_a_class_that_looks_like_a_gap_is_a_class():
    vote = VotingCombiner("precomputed", classes=["NaN", "None"]).fit([["None"]])
    votes = [["nan"], ["None"], [None], [np.nan], [pd.NA], [pd.NaT], ["  "]]
    assert vote.transform(votes).ravel().tolist() == ["NaN", "None", *[None] * 5]


@each_label_combiner
@pytest.mark.parametrize("ids", [range(60), [f"item {row}" for row in range(60)]])
def test_an_id_column_is_an_error(combiner, ids):
    votes, y = gappy_votes(0)
    table = pd.DataFrame(votes).add_prefix("judge").assign(item=ids)
    with pytest.raises(ValueError, match=r"'item' voted .* such as an item id"):
        combiner("precomputed").fit(table, y)


@each_label_combiner
def test_a_row_with_no_vote(combiner):
    votes = [["a", "a"], ["b", None], ["b", "b"], ["b", "b"]]
    model = combiner("precomputed").fit(votes, ["a", "b", "b", "b"])
    silent = [[None, ""]]
    assert_array_equal(model.predict_support(silent), [[0, 0]])
    assert_allclose(model.predict_proba(silent), [[0.25, 0.75]])
    assert model.predict(silent).tolist() == ["b"]
    assert model.set_params(alpha=1e-9).predict(silent).tolist() == ["reject"]


@each_label_combiner
def test_a_member_with_no_usable_vote_is_named(combiner):
    votes = pd.DataFrame({"ann": [0, 1], "bob": [None, "?"]})
    with pytest.warns(UserWarning, match="no usable vote from 'bob'") as caught:
        combiner("precomputed", handle_unknown="missing").fit(votes, [0, 1])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("header", [["ann", "bob"], [17, 4]])
def test_reordered_columns_are_an_error(header):
    votes = pd.DataFrame([[0, 1]], columns=header)
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit(votes)
    with pytest.raises(ValueError, match="same order"):
        vote.predict(votes[header[::-1]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([0, 1], "a column for each member"),
        ([[0, 1], [0]], "padding short rows"),
        (np.zeros((2, 0)), "a column for each member"),
        (np.zeros((2, 2, 2)), "a column for each member"),
        (sparse.csr_array(np.eye(2)), "could mean the class 0"),
        (
            pd.DataFrame([[0, 1]] * 2, columns=["a", "a"]),
            "'a' 2 times",
        ),
    ],
)
def test_what_is_no_table(table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        VotingCombiner("precomputed").fit(table, [0, 1])


@each_learned
def test_a_stray_cell_in_y_gets_a_warning(combiner):
    votes, y = gappy_votes(0)
    with pytest.warns(UserWarning, match="'#REF!' have too few rows"):
        combiner("precomputed").fit(votes, ["#REF!", *map(str, y[1:])])


@each_label_combiner
def test_shifted_labels_get_a_warning_when_unknown_votes_are_allowed(combiner):
    votes, y = gappy_votes(0)
    with pytest.warns(UserWarning, match="No member votes for 0, .* same labels"):
        combiner("precomputed", handle_unknown="missing").fit(votes + 1, y)


@pytest.mark.parametrize("contain", [np.array, pd.DataFrame, list])
def test_clean_labels_are_read_without_the_checks(contain):
    table = contain([[0, 1, 1], [0, 0, 1]])
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit(table)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename).stem))
    try:
        vote.predict(table)
    finally:
        sys.setprofile(None)
    assert not files & {"_checks", "_estimator", "votes", "vote_table"}


DICTIONARY = pa.dictionary(pa.int32(), pa.string())
WORDS = ["b", None, "a"]
NUMBERS = [1, None, 0]
DECIMALS = [Decimal(1), None, Decimal(0)]
COLUMNS = [
    *(pd.Series(WORDS, dtype=kind) for kind in ("category", "string[pyarrow]", object)),
    *(pd.Series(NUMBERS, dtype=kind) for kind in ("Int8", "Float32", "category")),
    *(pd.Series(NUMBERS, dtype=kind) for kind in ("int64[pyarrow]", "Sparse[float]")),
    pd.Series([True, None, False], dtype="boolean"),
    pd.Series(pd.Categorical(WORDS, ["unused", "b", "a"], ordered=True)),
    pd.Series(pa.array(WORDS).dictionary_encode(), dtype=pd.ArrowDtype(DICTIONARY)),
    pd.Series(DECIMALS),
    *(pl.Series(WORDS, dtype=kind) for kind in (pl.String, pl.Categorical, pl.Object)),
    *(pl.Series(NUMBERS).cast(kind) for kind in (pl.UInt8, pl.Int128, pl.Boolean)),
    pl.Series(WORDS, dtype=pl.Enum(["unused", "b", "a"])),
    pl.Series(DECIMALS),
    *(pa.array(WORDS, kind) for kind in (pa.large_string(), DICTIONARY)),
    pa.array(WORDS, pa.string_view()),
    pa.array(NUMBERS).dictionary_encode(),
    pa.array([True, None, False]),
    pa.array(DECIMALS),
]


def frame_of(column, times):
    """Repeat a column in chunks, and put an empty one beside it."""
    if isinstance(column, pd.Series):
        long = pd.concat([column] * times, ignore_index=True)
        return pd.DataFrame({"none": None, "ann": long})
    if isinstance(column, pl.Series):
        return pl.DataFrame({"none": None, "ann": pl.concat([column] * times)})
    long = pa.chunked_array([column] * times)
    return pa.table({"none": pa.nulls(len(long)), "ann": long})


def test_chunks_whose_categories_list_a_null():
    chunks = [pa.array(own).dictionary_encode("encode") for own in (WORDS, WORDS[::-1])]
    votes = VoteTable.from_wide(pa.table({"ann": pa.chunked_array(chunks)}))
    vote = VotingCombiner("precomputed", classes="votes", alpha=0).fit(votes)
    assert vote.predict(votes).tolist() == ["b", "reject", "a", "a", "reject", "b"]


@pytest.mark.parametrize("times", [1, 200])
@pytest.mark.parametrize("column", COLUMNS, ids=lambda c: str(getattr(c, "dtype", "")))
def test_every_ordinary_type_of_column(column, times):
    table = frame_of(column, times)
    for X in table, VoteTable.from_wide(table):
        vote = VotingCombiner("precomputed", classes="votes", share_of="cast").fit(X)
        assert_array_equal(vote.predict_support(X), [[0, 1], [0, 0], [1, 0]] * times)
    if vote.classes_.dtype.kind != "U":
        soft = SoftVoteCombiner("precomputed_binary", classes=[0, 1]).fit(table)
        assert_array_equal(soft.predict_support(table)[:3], [[0, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_trailing_commas_add_no_member(read):
    saved, clean = (f"a,b,c{end}\nx,x,y{end}\ny,x,y{end}\n" for end in (",,", ""))
    vote = VotingCombiner("precomputed", classes=["x", "y"], alpha="majority")
    for fitted, asked in itertools.product([saved, clean], repeat=2):
        vote.fit(read(io.StringIO(fitted)))
        assert vote.predict(read(io.StringIO(asked))).tolist() == ["x", "y"]
    scores = read(io.StringIO("a_y,a_x,\n0.9,0.1,\n"))
    soft = SoftVoteCombiner("precomputed", classes=["x", "y"]).fit(scores)
    assert soft.predict(scores).tolist() == ["y"]


@pytest.mark.parametrize("ids", [["", "", "", ""], ["item,", "0,", "1,", "2,"]])
def test_columns_that_pandas_has_shifted(ids):
    lines = ["a,b,c", "x,x,y,", "y,x,y,", "y,y,x,"]
    text = "\n".join(map("".join, zip(ids, lines, strict=True)))
    vote = VotingCombiner("precomputed", classes=["x", "y"], alpha="majority")
    with pytest.raises(ValueError, match="index_col=False"):
        vote.fit(pd.read_csv(io.StringIO(text)))
    table = pd.read_csv(io.StringIO(text), index_col=False)[["a", "b", "c"]]
    assert vote.fit(table).predict(table).tolist() == ["x", "y", "y"]
    assert vote.fit(table.assign(d=np.nan)[::-1]).n_features_in_ == 4


@pytest.mark.parametrize("with_y", [False, True])
def test_a_list_of_one_array_for_each_member(with_y):
    votes, y = gappy_votes(0)
    vote = VotingCombiner("precomputed", classes=np.unique(y))
    with pytest.raises(ValueError, match=r"np\.stack\(X, axis=1\)"):
        vote.fit(list(votes.T), y if with_y else None)
    assert vote.fit(list(votes), y).n_features_in_ == votes.shape[1]


def test_a_lazy_frame_is_to_be_collected():
    lazy = pl.LazyFrame({"item": [1], "rater": ["a"], "label": [0]})
    for call in (
        VotingCombiner("precomputed", classes=[0, 1]).fit,
        VotingCombiner("precomputed", classes=[0, 1]).fit([[0]]).predict,
        VoteTable.from_wide,
        partial(VoteTable.from_long, item="item", member="rater", label="label"),
    ):
        with pytest.raises(TypeError, match=r"collect\(\)"):
            call(lazy)


def test_a_label_that_first_comes_late_in_a_polars_column_is_read():
    late = ["a"] * 1500 + ["b", None]
    frame = pl.DataFrame({"late": late, "silent": [None] * 1500 + ["b", "b"]})
    model = VotingCombiner("precomputed", classes=["a", "b"]).fit(frame)
    assert model.transform(frame).tolist() == [list(row) for row in frame.rows()]
