"""A table that was saved or read amiss is refused at every entry point alike."""

import io
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from skcombine import Combiner, FreeFormCombiner, VoteTable, VotingCombiner
from skcombine.inspection import estimate_rate, krippendorff_alpha, member_table
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("error")

CODES, TRUTH = simulate_votes([0.9, 0.7, 0.6], 600, random_state=0)
WORDS = np.array(["no", "yes"])
FRAME = pd.DataFrame(WORDS[CODES], columns=[*"abc"])


def vote():
    return VotingCombiner("precomputed", classes="votes").fit(FRAME)


READERS = {
    "predict": lambda X: vote().predict(X).tolist(),
    "member_table": lambda X: member_table(vote(), X),
    "free-form": lambda X: FreeFormCombiner("precomputed").predict(X).tolist(),
    "agreement": krippendorff_alpha,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_columns_that_trailing_commas_have_shifted(read):
    text = "a,b,c\n" + FRAME.assign(blank=None).to_csv(index=False, header=False)
    with pytest.raises(ValueError, match="the columns have shifted"):
        read(pd.read_csv(io.StringIO(text)))
    assert read(pd.read_csv(io.StringIO(text), index_col=False)) == read(FRAME)


@pytest.mark.parametrize("reader", ["predict", "free-form"])
@pytest.mark.parametrize("index", [[f"q{n}" for n in range(600)], [*range(10)] * 60])
def test_a_last_member_that_is_down_has_not_shifted(reader, index):
    down = FRAME.assign(c=np.nan).set_axis(index)
    assert READERS[reader](down) == FRAME["a"].tolist()


@pytest.mark.parametrize("reader", ["free-form", "agreement"])
def test_members_may_all_be_named_like_ids(reader):
    assert READERS[reader](FRAME.add_suffix("_label_id")) == READERS[reader](FRAME)


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", "doc_id", "qid", "HITId"])
@pytest.mark.parametrize("reader", ["free-form", "agreement"])
def test_a_column_of_ids_is_no_member(reader, name):
    with pytest.raises(ValueError, match=f"{name}' seems to name"):
        READERS[reader](FRAME.reset_index(names=name))


def test_ids_under_any_name_are_no_rater():
    with pytest.raises(ValueError, match="'photo' mostly gives labels that no other"):
        krippendorff_alpha(pd.DataFrame(CODES).reset_index(names="photo"))


@pytest.mark.parametrize(
    "read",
    [
        lambda X: VotingCombiner("precomputed", classes="votes").fit(X).classes_,
        lambda X: estimate_rate(X, X[:, 0], label=X[0, 0]).rate,
        krippendorff_alpha,
    ],
)
def test_two_codes_that_are_one_number(read):
    codes = np.array(["1.1", "1.10"])[CODES]
    with pytest.raises(ValueError, match=r"'1\.10?' and '1\.10?', which would be read"):
        read(codes)
    read(np.char.add("s", codes))


def test_a_large_float_is_the_answer_that_it_is_written_as():
    answers = [["6.022e23", "6.022e23", "5"]]
    assert FreeFormCombiner("precomputed").score(answers, [6.022e23]) == 1
    exact = FreeFormCombiner("precomputed", normalize=lambda a: Fraction(str(a)))
    assert exact.score([["1/10", "0.1", "3"]], [0.1]) == 1


GRID = pd.MultiIndex.from_product([range(30), range(20)], names=["batch", "photo"])


@pytest.mark.parametrize(
    ("X", "index"),
    [
        (VoteTable.from_wide(pd.DataFrame(CODES, GRID)), GRID),
        (pd.DataFrame(CODES, [*map(str, range(600))]), range(600)),
    ],
    ids=["two numbers", "text beside numbers"],
)
def test_shuffled_labels_whatever_the_ids(X, index):
    shuffled = pd.Series(TRUTH, index).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="fits them far better by its index"):
        Combiner("precomputed").fit(X, shuffled)


def test_a_wide_table_aligns_levels_by_name():
    votes = VoteTable.from_wide(pd.DataFrame(CODES, GRID))
    assert (votes.align(pd.Series(TRUTH, GRID).swaplevel()) == TRUTH).all()
