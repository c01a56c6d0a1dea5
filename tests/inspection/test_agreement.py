import math
from fractions import Fraction
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skcombine import Answer, VoteTable
from skcombine.inspection import krippendorff_alpha

LEVELS = ["nominal", "ordinal", "interval"]


@pytest.mark.parametrize("level", LEVELS)
def test_ids_and_rows_are_not_taken_for_raters(level):
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(50, 3)))
    with pytest.raises(ValueError, match="'item_id' seems to name the items"):
        krippendorff_alpha(frame.reset_index(names="item_id"), level=level)
    with pytest.raises(ValueError, match=r"np.stack\(X, axis=1\)"):
        krippendorff_alpha(list(frame.to_numpy().T), level=level)


def literal_alpha(table, level):
    items = [[Fraction(x) for x in row if x == x] for row in table]
    items = [item for item in items if len(item) > 1]
    pool = [x for item in items for x in item]

    def distance(a, b):
        if level == "ordinal":
            between = sum(min(a, b) <= x <= max(a, b) for x in pool)
            return (between - Fraction(pool.count(a) + pool.count(b), 2)) ** 2
        return (a - b) ** 2 if level == "interval" else int(a != b)

    def disagreement(votes):
        return Fraction(
            sum(distance(*p) for p in permutations(votes, 2)), len(votes) - 1
        )

    return 1 - sum(map(disagreement, items)) / disagreement(pool)


def grades():
    rng = np.random.default_rng(0)
    table = rng.choice([1, 2, 10, 4.5], (12, 4))
    table[:, 1] = table[:, 0]
    table[rng.random(table.shape) < 0.35] = np.nan
    return table


@pytest.mark.parametrize("level", LEVELS)
def test_against_the_definition(level):
    table = grades()
    expected = pytest.approx(float(literal_alpha(table, level)))
    spelled = [
        [f" {x}" if i % 2 else x for i, x in enumerate(row)] for row in table.tolist()
    ]
    for votes in table, pl.DataFrame(table), VoteTable.from_wide(table), spelled:
        assert krippendorff_alpha(votes, level=level) == expected


def test_an_offset_costs_no_precision():
    expected = krippendorff_alpha(grades(), level="interval")
    assert krippendorff_alpha(grades() + 1e9, level="interval") == pytest.approx(
        expected
    )


def test_spellings_of_a_text_label_are_one_label():
    votes = [["Cat", "cat ", ""], ["dog", None, "DOG"], ["cat", "dog", "nan"]]
    assert krippendorff_alpha(votes) == krippendorff_alpha([[0, 0], [1, 1], [0, 1]])


def test_labels_cut_from_a_table_do_not_count():
    votes = VoteTable.from_wide([[1, 1], [2, 3], ["unsure", 2]])
    expected = krippendorff_alpha([[1, 1], [2, 3]], level="ordinal")
    assert krippendorff_alpha(votes[:2], level="ordinal") == expected


@pytest.mark.parametrize("level", LEVELS)
def test_one_label_is_undefined(level):
    assert math.isnan(krippendorff_alpha([[1, 1], [2, None]], level=level))


@pytest.mark.parametrize(
    ("votes", "level", "message"),
    [
        ([[1], [2]], "nominal", "No item in votes has two votes"),
        ([[1, None], [None, 2]], "interval", "No item in votes has two votes"),
        ([["low", "high"]], "ordinal", "needs finite numbers.*'low', 'high'. Replace"),
        ([[1, math.inf]], "interval", "needs finite numbers"),
        ([[1, 2]], "ratio", "level must be one of"),
        (
            pd.DataFrame({"item": [1], "rater": [2], "label": [1]}),
            "nominal",
            "from_long",
        ),
    ],
)
def test_bad_input(votes, level, message):
    with pytest.raises(ValueError, match=message):
        krippendorff_alpha(votes, level=level)


def test_a_confidence_is_no_part_of_the_label():
    said = {m: [Answer("xy"[n % 2], n + m / 10) for n in range(6)] for m in range(3)}
    assert krippendorff_alpha(pd.DataFrame(said)) == 1
