from collections import Counter
from itertools import combinations, permutations, product

import pytest

from skcombine.theory import VotePattern, vote_patterns

from .oracles import OUTCOMES, THREE_MEMBER_PATTERNS


def reorderings(counts):
    """Write a pattern as sorted rows, once for each order of its members."""
    members = zip(*Counter(counts).elements(), strict=True)
    return frozenset(
        tuple(sorted(zip(*order, strict=True))) for order in permutations(members)
    )


def test_three_members_with_six_of_ten_right():
    patterns = vote_patterns(3, 10, 6)
    expected = {
        reorderings(dict(zip(OUTCOMES, counts, strict=True))): accuracy
        for counts, accuracy in THREE_MEMBER_PATTERNS
    }
    assert len(patterns) == len(expected) == 28
    assert {reorderings(p.counts): p.accuracy for p in patterns} == expected
    assert sum(len(reorderings(p.counts)) for p in patterns) == 77


@pytest.mark.parametrize(
    ("n_members", "n_objects", "n_correct"),
    [(1, 4, 3), (2, 6, 3), (3, 5, 2), (4, 4, 2), (5, 3, 2), (3, 4, 0), (3, 4, 4)],
)
def test_patterns_match_brute_force(n_members, n_objects, n_correct):
    expected = {}
    for members in product(combinations(range(n_objects), n_correct), repeat=n_members):
        rows = [
            "".join("01"[i in right] for right in members) for i in range(n_objects)
        ]
        wins = sum(2 * row.count("1") > n_members for row in rows)
        expected[reorderings(rows)] = wins / n_objects
    patterns = vote_patterns(n_members, n_objects, n_correct)
    assert len(patterns) == len(expected)
    assert {reorderings(p.counts): p.accuracy for p in patterns} == expected


def test_the_most_accurate_come_first():
    accuracies = [pattern.accuracy for pattern in vote_patterns(3, 10, 6)]
    assert accuracies == sorted(accuracies, reverse=True)


def test_an_outcome_that_never_occurs_reads_as_zero():
    (pattern,) = vote_patterns(2, 5, 5)
    assert pattern == VotePattern({"11": 5}, 1.0)
    assert pattern.counts["10"] == 0


def test_many_members_on_two_objects_split_into_two_camps():
    assert len(vote_patterns(12, 2, 1)) == 7


def test_many_objects_are_fine_while_the_patterns_are_few():
    assert len(vote_patterns(2, 10**30, 3)) == 4


def test_too_many_patterns_are_refused():
    with pytest.raises(ValueError, match=r"n_members=3.*300,000.*majority_bounds"):
        vote_patterns(3, 10**30, 10**29)
