"""Drawing free-form answers from live members."""

from collections import Counter
from fractions import Fraction
from itertools import count, cycle
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

from skcombine import Answer, FreeFormCombiner, Judge
from skcombine.exceptions import MemberWarning
from tests.pools import Column, Locked


class Replay:
    """Gives the next of each question's prepared samples."""

    def __init__(self, samples):
        self.samples, self.used, self.n_calls = samples, Counter(), 0

    def predict(self, X):
        self.n_calls += 1
        answers = []
        for row in X:
            answers.append(self.samples[row][self.used[row]])
            self.used[row] += 1
        return answers


def literal_stop(samples, probability, n_members):
    """Look after every sample, and give the answers drawn by the time it stops."""
    for n in range(n_members, len(samples) + 1):
        drawn = [answer for answer in samples[:n] if answer is not None]
        a, b, *_ = *sorted(Counter(drawn).values(), reverse=True), 0, 0
        chance = Fraction(
            sum(comb(a + b + 1, k) for k in range(a + 1)), 2 ** (a + b + 1)
        )
        if chance >= probability or a - b > len(samples) - n:
            break
    return samples[:n]


@pytest.mark.parametrize("probability", [0.75, 0.95, 1])
@pytest.mark.parametrize("n_members", [1, 2])
def test_rounds_draw_what_one_sample_at_a_time_would(probability, n_members):
    random = np.random.default_rng(0)
    shares = random.dirichlet([1, 0.5, 0.5, 0.3], 80)
    samples = [random.choice(["a", "b", "c", None], 20, p=p).tolist() for p in shares]
    members = [Replay([s[m::n_members] for s in samples]) for m in range(n_members)]
    vote = FreeFormCombiner(
        [(f"m{m}", member) for m, member in enumerate(members)],
        max_draws=20 // n_members,
        stop_probability=probability,
        n_jobs=n_members,
    )
    supports = vote.predict_support(list(range(80)))
    expected = [literal_stop(row, probability, n_members) for row in samples]
    used = [sum(member.used[row] for member in members) for row in range(80)]
    assert used == [*map(len, expected)]
    assert supports == FreeFormCombiner("precomputed").predict_support(expected)


def test_a_clear_row_takes_one_round():
    member = Replay([["a"] * 40])
    FreeFormCombiner([("m", member)], max_draws=40, stop_probability=0.95).predict([0])
    assert (member.n_calls, member.used[0]) == (1, 4)


def test_the_first_members_cannot_settle_a_row_for_the_rest():
    members = [(f"m{m}", Column(m)) for m in range(9)]
    vote = FreeFormCombiner(members, stop_probability=0.95)
    assert vote.predict([list("xxxxttttt")]).tolist() == ["t"]


@pytest.mark.parametrize("wrap", [lambda j: j, lambda j: j.predict, FrozenEstimator])
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_each_draw_of_a_judge_is_paid_for_once(tmp_path, wrap, n_jobs):
    calls = count()
    members = [
        (key, wrap(Judge(lambda row: next(calls), memory=tmp_path, cache_key=key)))
        for key in "ab"
    ]
    vote = FreeFormCombiner(members, max_draws=3, n_jobs=n_jobs)
    X = pd.DataFrame({"question": ["p", "q"]})
    first = vote.fit(X).predict_support(X)
    assert [*map(len, first)] == [6, 6]
    assert clone(vote).predict_support(X) == first
    assert [*map(len, vote.set_params(max_draws=4).predict_support(X))] == [8, 8]
    assert next(calls) == 16


def test_members_with_no_say_and_rows_with_no_truth_cost_nothing():
    members = [("a", Column(0)), ("out", "drop"), ("b", Locked(1))]
    X = np.array([["x", "t"]] * 6)
    vote = clone(FreeFormCombiner(members, weights=[0, 5, 1]))
    assert set(vote.predict(X)) == {"t"}
    assert members[0][1].rows_asked == []
    vote.set_params(weights="learned", max_draws=2).fit(X, ["t"] * 4 + [None] * 2)
    assert members[0][1].rows_asked == [8]
    assert set(vote.predict(X)) == {"t"}
    assert set(vote.set_params(weights=None, b="drop").predict(X)) == {"x"}


def test_a_member_that_fails_follows_on_error():
    members = [("down", Column(5)), ("up", Column(0))]
    with pytest.raises(IndexError, match="member 'down'"):
        FreeFormCombiner(members).predict([["a"]])
    with pytest.warns(MemberWarning, match="'down' raised IndexError"):
        assert FreeFormCombiner(members, on_error="missing").predict([["a"]]) == ["a"]
    with pytest.raises(IndexError):
        FreeFormCombiner(members[:1], on_error="missing").predict([["a"]])


def test_a_members_abstention_is_no_answer():
    inner = FreeFormCombiner("precomputed", alpha=1, reject_label="?")
    vote = FreeFormCombiner([("inner", inner.predict), ("last", Column(1))])
    assert vote.predict_support([["a", "b"]]) == [{"b": 1}]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("m", Judge(lambda row: Answer("a", 0.5)))], "member 'm' gave an Answer"),
        ([("m", lambda X: "a")], "one label for each row"),
        ([("m", GaussianNB())], "FrozenEstimator"),
        ([(name, Judge(str, cache_key="k")) for name in "ab"], "cache_key of its own"),
        ("precomputed_binary", "must be 'precomputed' or a list"),
    ],
)
def test_unfit_members_are_named(members, message):
    with pytest.raises(ValueError, match=message):
        FreeFormCombiner(members, max_draws=9, stop_probability=0.9).predict(["q"])


@pytest.mark.parametrize("stop_probability", [None, 0.95])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda judge: lambda X: [judge.predict([row])[0] for row in X],
        lambda judge: lambda X: [*judge.predict(X[:6]), *judge.predict(X[6:])],
        lambda judge: FrozenEstimator(FreeFormCombiner([("inner", judge)])),
        lambda judge: FrozenEstimator(
            FreeFormCombiner([("inner", judge)], max_draws=2)
        ),
    ],
    ids=["row by row", "in chunks", "in a vote", "in a vote that draws"],
)
def test_a_wrapped_judge_does_not_pass_one_reply_off_as_many(
    wrap, stop_probability, tmp_path
):
    fresh = count()
    judge = Judge(lambda _: next(fresh), memory=tmp_path, cache_key="counter")
    vote = FreeFormCombiner(
        [("wrapped", wrap(judge))], max_draws=5, stop_probability=stop_probability
    )
    support = vote.predict_support(list("abcdefg"))
    assert [[*shares.values()] for shares in support] == [[0.2] * 5] * 7
    assert judge.usage["calls"] in (35, 70)
    paid = judge.usage["calls"]
    assert vote.predict_support(list("abcdefg")) == support
    assert judge.usage["calls"] == paid


def test_a_judge_that_gave_up_is_left_out_of_the_later_rounds():
    dead = Judge(lambda _: 1 / 0, on_error="missing", n_concurrent=1)
    members = [("live", lambda X: ["a"] * len(X)), ("dead", dead)]
    vote = FreeFormCombiner(members, max_draws=20, stop_probability=0.95)
    with pytest.warns(MemberWarning, match="gave up") as caught:
        assert set(vote.predict(list(range(100)))) == {"a"}
    assert len(caught) == 1
    assert dead.usage["calls"] <= 55


def test_one_warning_counts_the_unparsed_draws_of_all_rounds():
    replies = cycle(["1", "2", "??", "1", "3"])
    judge = Judge(lambda _: next(replies), parse=lambda r: r if r.isdigit() else None)
    judge.on_error = "missing"
    vote = FreeFormCombiner([("j", judge)], max_draws=20, stop_probability=0.95)
    with pytest.warns(MemberWarning) as caught:
        vote.predict(range(30))
    (warning,), n_calls = caught, judge.usage["calls"]
    assert n_calls > 4 * 30  # so there were several rounds
    assert f"on {(n_calls + 2) // 5} of {n_calls:,} rows" in str(warning.message)
