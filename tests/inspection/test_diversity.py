import math
from fractions import Fraction
from itertools import combinations, product
from statistics import mean, pvariance

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skcombine import VotingCombiner
from skcombine.inspection import (
    DiversityDisplay,
    diversity,
    member_outputs,
    pairwise_diversity,
)

# Three members that each get 6 of 10 rows right; the majority scores .9, .8 and .4.
PATTERNS = [
    {"101": 3, "011": 3, "110": 3, "000": 1},
    {"111": 2, "101": 2, "011": 2, "110": 2, "000": 2},
    {"111": 4, "001": 2, "100": 2, "010": 2},
]
KNOWN = {
    "q": ("-1/2", "1/3", "1/3"),
    "correlation": ("-1/4", "1/6", "1/6"),
    "disagreement": ("3/5", "2/5", "2/5"),
    "double_fault": ("1/10", "1/5", "1/5"),
    "entropy": ("9/10", "3/5", "3/5"),
    "kohavi_wolpert": ("1/5", "2/15", "2/15"),
    "kappa": ("-1/4", "1/6", "1/6"),
    "difficulty": ("1/25", "8/75", "8/75"),
    "generalized": ("3/4", "1/2", "1/2"),
    "coincident_failure": ("9/10", "3/4", "1/2"),
}


def literal_diversity(oracle):
    rows, size = oracle.tolist(), oracle.shape[1]
    tables = [
        [
            Fraction(sum((row[i], row[j]) == cell for row in rows), len(rows))
            for cell in [(1, 1), (1, 0), (0, 1), (0, 0)]
        ]
        for i, j in combinations(range(size), 2)
    ]
    right = [Fraction(sum(row)) for row in rows]
    m = mean(right) / size
    disagreement = mean(b + c for _, b, c, _ in tables)
    double_fault = mean(d for *_, d in tables)
    return {
        "q": mean((a * d - b * c) / (a * d + b * c) for a, b, c, d in tables),
        "correlation": mean(
            (a * d - b * c) / math.sqrt((a + b) * (c + d) * (a + c) * (b + d))
            for a, b, c, d in tables
        ),
        "disagreement": disagreement,
        "double_fault": double_fault,
        "entropy": mean(min(x, size - x) for x in right) / (size // 2),
        "kohavi_wolpert": mean(x * (size - x) for x in right) / size**2,
        "kappa": 1 - disagreement / (2 * m * (1 - m)),
        "difficulty": pvariance([x / size for x in right]),
        "generalized": 1 - double_fault / (1 - m),
        "coincident_failure": mean(x / (size - 1) for x in right if x < size),
    }


def random_oracle(n_members, n_rows=40):
    chances = np.linspace(0.4, 0.8, n_members)
    return (np.random.default_rng(0).random((n_rows, n_members)) < chances).astype(int)


@pytest.mark.parametrize("case", range(3))
def test_known_patterns(case):
    rows = [row for row, count in PATTERNS[case].items() for _ in range(count)]
    found = diversity([list(map(int, row)) for row in rows])
    assert list(found) == list(KNOWN)
    assert found == pytest.approx({k: Fraction(v[case]) for k, v in KNOWN.items()})
    assert {type(value) for value in found.values()} == {float}


@pytest.mark.parametrize("n_members", [2, 3, 4, 7])
def test_against_literal_loops(n_members):
    oracle = random_oracle(n_members)
    assert diversity(oracle) == pytest.approx(literal_diversity(oracle))


@pytest.mark.parametrize("measure", KNOWN)
def test_a_pair_is_an_ensemble_of_two(measure):
    oracle = random_oracle(4)
    matrix = pairwise_diversity(oracle, measure=measure)
    assert matrix.shape == (4, 4)
    for pair in product(range(4), repeat=2):
        assert matrix[pair] == pytest.approx(
            literal_diversity(oracle[:, pair])[measure]
        )


def test_repeating_the_rows_changes_nothing():
    oracle = random_oracle(5)
    many = np.tile(oracle, (5000, 1)).astype(np.uint8)
    assert diversity(many) == pytest.approx(diversity(oracle), rel=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.astype(bool),
        lambda table: table.astype(float),
        lambda table: table.astype(bool).tolist(),
        lambda table: pd.DataFrame(table).astype("boolean"),
        pl.DataFrame,
    ],
)
def test_any_table_of_flags(convert):
    oracle = random_oracle(3)
    assert diversity(convert(oracle)) == diversity(oracle)


@pytest.mark.parametrize(
    ("oracle", "undefined", "coincident_failure"),
    [
        ([[1, 1], [1, 1]], {"q", "correlation", "kappa", "generalized"}, 0),
        ([[0, 0], [0, 0]], {"q", "correlation", "kappa"}, 0),
        ([[1, 0, 1], [0, 1, 1]], {"q", "correlation"}, 1),
    ],
)
def test_zero_over_zero_is_nan(oracle, undefined, coincident_failure):
    found = diversity(oracle)
    assert {key for key, value in found.items() if math.isnan(value)} == undefined
    assert found["coincident_failure"] == coincident_failure


def test_only_the_pairs_of_a_constant_member_are_nan():
    matrix = pairwise_diversity([[1, 0, 1], [0, 1, 1]], measure="q")
    expected = [[1, -1, np.nan], [-1, 1, np.nan], [np.nan] * 3]
    np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize("function", [diversity, pairwise_diversity])
@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        ([1, 0], r"shape \(2,\)"),
        ([[1], [0]], r"two or more members; got shape \(2, 1\)"),
        ([[1, 0], [1]], "dense table"),
        (np.empty((0, 3)), "one or more rows"),
        (sparse.eye(2), "dense table"),
        (np.array([[1, 0], [0, 2]]), "got 2 in row 1, column 1"),
        (np.array([[1, np.nan]]), "got nan"),
        ([[1, 0.5]], "got 0.5"),
        ([[1, None]], "got None"),
        ([[1, pd.NA]], "got <NA>"),
        (np.array([["1", "0"]]), "got '1'"),
    ],
)
def test_bad_oracle(function, oracle, message):
    with pytest.raises(ValueError, match=f"oracle must.*{message}"):
        function(oracle)


def test_bad_measure():
    with pytest.raises(ValueError, match=r"'coincident_failure'; got 'Q'"):
        pairwise_diversity([[0, 1]], measure="Q")


def with_gaps():
    oracle = random_oracle(4, n_rows=80).astype(float)
    oracle[np.random.default_rng(1).random(oracle.shape) < 0.3] = np.nan
    return oracle


def test_a_gap_is_not_an_error():
    oracle = with_gaps()
    pairs = [oracle[:, pair] for pair in combinations(range(4), 2)]
    shared = [literal_diversity(p[~np.isnan(p).any(axis=1)].astype(int)) for p in pairs]
    for measure in KNOWN:
        found = pairwise_diversity(oracle, measure=measure)[np.triu_indices(4, 1)]
        assert found == pytest.approx([pair[measure] for pair in shared])
    found = diversity(oracle)
    for measure in list(KNOWN)[:4]:
        assert found[measure] == pytest.approx(mean(pair[measure] for pair in shared))
    rows = [row[row == row] for row in oracle]
    spread = np.mean([row.var() for row in rows if len(row) > 1])
    assert found["kohavi_wolpert"] == pytest.approx(spread)


def test_a_silent_member_changes_nothing():
    oracle = random_oracle(3)
    padded = np.column_stack([oracle, np.full(len(oracle), None)])
    assert diversity(padded) == pytest.approx(diversity(oracle))
    assert np.isnan(pairwise_diversity(padded)[3]).all()


def test_the_oracle_level_has_nan_for_a_gap():
    votes = with_gaps()
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit(votes)
    oracle = member_outputs(vote, votes, np.ones(80), level="oracle")
    assert type(oracle) is np.ndarray
    np.testing.assert_array_equal(oracle, votes)
    display = DiversityDisplay.from_estimator(vote, votes, np.ones(80))
    np.testing.assert_array_equal(display.matrix, pairwise_diversity(votes))
