"""A Judge says what it spent, and spends little on a run that is bound to fail."""

import asyncio
import itertools
import pickle
import re
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

from skcombine import (
    Answer,
    CascadeClassifier,
    Combiner,
    FreeFormCombiner,
    Judge,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    rules,
)
from skcombine.exceptions import MemberWarning
from skcombine.inspection import compare_rules, ensemble_report

pytestmark = pytest.mark.filterwarnings("error")

ROWS = list(range(1000))
LABELS = [0, 1] * 500


def parity(row):
    return row % 2


def refuse(row):
    raise PermissionError("wrong key")


def calls(*judges):
    return [judge.usage["calls"] for judge in judges]


def jury(*members, **options):
    named = [(f"m{n}", member) for n, member in enumerate(members)]
    return VotingCombiner(named, classes=[0, 1], **options).fit(ROWS)


def test_usage_counts_calls_reuse_failures_and_unparsed_replies(tmp_path):
    reply = {0: "1", 1: "0", 2: "what?"}.__getitem__
    judge = Judge(reply, parse=int, on_error="missing", memory=tmp_path, cache_key="k")
    before = joblib.hash(judge)
    for _ in range(2):
        with pytest.warns(MemberWarning):
            judge.predict([0, 0, 1, 2, 3])
    assert judge.usage == {"calls": 5, "stored": 3, "failed": 2, "unparsed": 2}
    assert joblib.hash(judge) == before
    assert not any(pickle.loads(pickle.dumps(judge)).usage.values())


def reading(bad, every, **options):
    """Make a judge that gives a reply that it cannot read on one row in so many."""
    return Judge(
        lambda row: str(row % 2) if row % every else bad,
        **{"parse": {"0": 0, "1": 1}.get} | options,
    )


def predicted(kind, judges, **options):
    named = [(f"m{n}", judge) for n, judge in enumerate(judges)]
    if kind == "free form":
        vote = FreeFormCombiner(named, max_draws=4, stop_probability=0.9, **options)
        return vote.predict(ROWS)
    if kind == "fit":
        return Combiner(named, **options).fit(ROWS, LABELS)
    vote = jury(*judges, alpha=0, early_exit=kind == "early exit", **options)
    if kind == "cascade":
        return CascadeClassifier(FrozenEstimator(vote)).fit(ROWS)
    if kind == "comparison":
        return compare_rules(vote, ROWS, LABELS)
    if kind == "cost":
        return LeastCostClassifierCV(Combiner(named, **options)).fit(ROWS, LABELS)
    return vote.predict(ROWS)


each_call = pytest.mark.parametrize(
    "kind", ["vote", "early exit", "free form", "fit", "cascade", "comparison", "cost"]
)


@each_call
def test_a_few_unparsed_replies_get_one_warning_for_the_whole_call(kind):
    judges = [reading("**1**", every) for every in (41, 43, 47)]
    with pytest.warns() as caught:
        predicted(kind, judges)
    (warning,) = (own for own in caught if "could not parse" in str(own.message))
    assert warning.category is MemberWarning
    assert str(warning.message).count("'**1**'") == 3


@each_call
def test_many_unparsed_replies_are_an_error_once_the_batch_is_stored(kind, tmp_path):
    judge = reading("**1**", 9, memory=tmp_path, cache_key="k", n_concurrent=50)
    with pytest.raises(ValueError, match=r"'\*\*1\*\*'.*on_error='missing'"):
        predicted(kind, [judge])
    paid = calls(judge)
    judge.parse = lambda reply: int(reply.strip("*"))
    judge.predict(ROWS)
    assert calls(judge) == paid


@each_call
def test_a_judge_that_is_never_understood_is_named_as_the_cause(kind):
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(ValueError, match="could not parse"),
    ):
        predicted(kind, [reading("?", 1)])


@pytest.mark.parametrize("parse", [int, {"0": 0, "1": 1}])
def test_a_reply_of_none_is_unparsed_and_five_percent_are_allowed(parse):
    with pytest.warns(MemberWarning, match="50 of 1,000 rows.*include None"):
        reading(None, 20, parse=parse).predict(ROWS)
    judge = reading(None, 19, parse=parse)
    with pytest.raises(ValueError, match="53 of 1,000 rows"):
        judge.predict(ROWS)
    with pytest.warns(MemberWarning, match="53 of 1,000 rows"):
        jury(judge, parity_of_all, on_error="missing").predict(ROWS)
    judge.on_error = "missing"
    with pytest.warns(MemberWarning, match="53 of 1,000 rows"):
        assert judge.predict(ROWS).tolist().count(None) == 53
    assert judge.usage["unparsed"] == 3 * 53


def test_abstaining_on_purpose_is_not_unparsed():
    for parse in {"a": 1, "b": None}, lambda reply: 1 if reply == "a" else np.nan:
        judge = Judge(str, parse=parse)
        assert jury(judge, lambda X: [0, 0]).predict_proba(["a", "b"])[1, 0] == 1
        assert judge.usage["unparsed"] == 0


@pytest.mark.parametrize(
    ("bad", "parse"),
    [("", None), (" \n", str.strip), ("", int), ("?", {"1": 1}), (None, int)],
)
def test_reask_replaces_a_bad_stored_reply_once_in_each_predict(tmp_path, bad, parse):
    replies = iter([bad, bad, "1"])
    judge = Judge(lambda row: next(replies), parse=parse, on_error="missing")
    judge.memory, judge.cache_key = tmp_path, "k"
    seen = []
    for judge.reask in [False, False, True, True, True]:
        with warnings.catch_warnings(action="ignore", category=MemberWarning):
            seen.append((judge.predict(["row"])[0] in (1, "1"), *calls(judge)))
    assert seen == [(False, 1), (False, 1), (False, 2), (True, 3), (True, 3)]


def test_the_advice_to_reask_covers_any_unparsed_reply(tmp_path):
    replies = iter(["I cannot tell", "yes"])
    judge = Judge(
        lambda row: next(replies), parse={"yes": 1}.get, memory=tmp_path, cache_key="k"
    )
    with pytest.raises(ValueError, match="is unparsed, give the Judge reask=True"):
        judge.predict(["row"])
    judge.reask = True
    assert judge.predict(["row"]).tolist() == [1]


@pytest.mark.parametrize("n_jobs", [None, 3])
@pytest.mark.parametrize("wrap", [lambda j: j, lambda j: j.predict, FrozenEstimator])
@pytest.mark.parametrize(("bad", "message"), [(refuse, "wrong key"), (hex, "none of")])
def test_a_bad_last_judge_is_found_on_a_few_rows(n_jobs, wrap, bad, message):
    judges = [Judge(parity), Judge(parity), Judge(bad)]
    with pytest.raises((PermissionError, ValueError), match=message):
        jury(*map(wrap, judges), n_jobs=n_jobs).predict(ROWS)
    assert max(calls(*judges)) <= 5


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_the_rows_of_a_trial_are_paid_for_once(n_jobs):
    judges = [Judge(parity), Judge(parity)]
    assert jury(*judges, n_jobs=n_jobs).predict(ROWS * 2).tolist() == LABELS * 2
    NaiveBayesCombiner(list(zip("ab", judges, strict=True))).fit(ROWS, LABELS)
    assert calls(*judges) == [2000, 2000]


@pytest.mark.parametrize(
    ("reply", "classes"),
    [
        (lambda row: {row % 2: 1.0}, [0, 1]),
        (lambda row: np.eye(3)[row % 2], [0, 1, 2]),
        (lambda row: None if row < 5 else [1 - row % 2, row % 2, 0], [0, 1, 2]),
        (lambda row: row % 2 if row < 5 else 0.1 + row % 2 * 0.8, [0, 1]),
    ],
)
def test_a_trial_draws_no_conclusion_from_odd_first_scores(reply, classes):
    judge = Judge(reply)
    other = Judge(lambda row: {0: 0.5, 1: 0.5})
    soft = SoftVoteCombiner([("a", judge), ("b", other)], classes=classes).fit(ROWS)
    assert (soft.predict(ROWS)[5:].tolist(), calls(judge)) == (LABELS[5:], [1000])


def test_a_judge_whose_error_is_a_missing_vote_is_not_asked_after_its_trial():
    bad = Judge(lambda row: refuse(row) if row == 4 else 0, n_concurrent=1)
    with pytest.warns(MemberWarning, match="wrong key"):
        assert jury(parity_of_all, bad, on_error="missing").predict(ROWS)[1] == 1
    assert calls(bad) == [5]


@pytest.mark.parametrize("kind", ["early exit", "cascade", "free form"])
def test_judges_that_are_asked_in_turn_are_tried_first(kind):
    judges = [Judge(parity) for _ in range(3)]
    model = jury(*judges, early_exit=kind == "early exit")
    if kind == "cascade":
        model = CascadeClassifier(FrozenEstimator(model)).fit(ROWS[:100])
    elif kind == "free form":
        model = FreeFormCombiner(model.estimators)
    before = np.array(calls(*judges))
    assert model.predict(ROWS).tolist() == LABELS
    assert max(calls(*judges) - before) == 1000
    before, judges[-1].function = np.array(calls(*judges)), refuse
    with pytest.raises(PermissionError):
        model.predict(ROWS)
    assert max(calls(*judges) - before) <= 5


def parity_of_all(X):
    return np.array(X) % 2


@pytest.mark.parametrize("wrap", [lambda j: j, lambda j: jury(j, j, n_jobs=2)])
def test_a_late_error_stops_the_other_judges(wrap):
    is_busy = threading.Event()

    def slow(row):
        if row >= 5:
            is_busy.set()
            time.sleep(0.05)
        return row % 2

    def late(X):
        is_busy.wait(60)
        raise PermissionError("out of credit")

    judge = Judge(slow, on_error="missing")
    with pytest.raises(PermissionError, match="out of credit"):
        jury(FrozenEstimator(wrap(judge)), late, n_jobs=2).predict(ROWS)
    assert calls(judge)[0] < 300
    assert jury(judge, judge, n_jobs=2).predict([0, 1]).tolist() == [0, 1]


@pytest.mark.parametrize(("function", "parse"), [(refuse, None), (parity, refuse)])
def test_a_judge_that_never_succeeds_gives_up(function, parse):
    judge = Judge(function, parse=parse, on_error="missing")
    with pytest.warns(MemberWarning, match="(?s)gave up.*wrong key"):
        assert judge.predict(ROWS).tolist() == [None] * 1000
    assert 50 <= calls(judge)[0] < 50 + judge.n_concurrent


@pytest.mark.parametrize("quota", [3, 20, 600])
def test_a_judge_whose_quota_runs_out_gives_up(quota):
    spent = itertools.count()
    judge = Judge(
        lambda row: row % 2 if next(spent) < quota else refuse(row),
        on_error="missing",
        n_concurrent=1,
    )
    with pytest.warns(MemberWarning, match="gave up"):
        assert jury(judge, parity_of_all).predict(ROWS).tolist() == LABELS
    assert calls(judge) == [quota + 50]


def test_errors_that_come_back_before_the_first_success_are_no_long_run():
    async def slow_unless_refused(row):
        return await asyncio.sleep(0.05, 1) if row % 2 else refuse(row)

    judge = Judge(slow_unless_refused, on_error="missing", n_concurrent=300)
    with pytest.warns(MemberWarning, match="failed on 500 of"):
        assert judge.predict(ROWS).tolist() == [None, 1] * 500


@pytest.mark.parametrize("is_bad", [lambda row: row < 900, lambda row: row % 2 == 0])
def test_a_stretch_or_a_pattern_of_bad_rows_is_no_reason_to_give_up(is_bad):
    judge = Judge(lambda row: refuse(row) if is_bad(row) else 1, on_error="missing")
    with pytest.warns(MemberWarning, match="failed on"):
        votes = judge.predict(ROWS)
    assert votes.tolist() == [None if is_bad(row) else 1 for row in ROWS]


def test_missing_classes_cost_no_call():
    judge = Judge(parity)
    with pytest.raises(ValueError, match="classes="):
        VotingCombiner([("a", judge)]).fit(ROWS)
    assert calls(judge) == [0]


def test_a_client_of_another_loop_gets_a_remedy_that_works():
    class Client:
        def __init__(self):
            self.lock = asyncio.Lock()

        async def ask(self, row):
            try:
                async with self.lock:
                    return await asyncio.sleep(0.02, row % 2)
            except RuntimeError as error:
                raise ConnectionError("Connection error.") from error

    async def earlier_cell():
        await asyncio.gather(used.ask(0), used.ask(1))

    used = Client()
    asyncio.run(earlier_cell())
    with pytest.raises(ConnectionError, match="Make a new client"):
        Judge(used.ask).predict(ROWS[:8])
    with pytest.warns(MemberWarning, match="Make a new client"):
        Judge(used.ask, on_error="missing").predict(ROWS[:8])
    judge = Judge(Client().ask)
    assert [judge.predict([0, 1]).tolist() for _ in range(2)] == [[0, 1]] * 2


@pytest.mark.parametrize(
    ("run", "named"),
    [
        (lambda vote, y: compare_rules(vote, ROWS, y, scoring="f1"), "pos_label=..."),
        (lambda vote, y: ensemble_report(vote, ROWS, y, scoring="f1"), "pos_label=..."),
        (lambda vote, y: vote.score(ROWS, y[1:]), "inconsistent numbers"),
        (lambda vote, y: ensemble_report(vote, ROWS, reference=5), "reference must be"),
        (
            lambda vote, y: LeastCostClassifierCV(
                vote.set_params(rule=rules.Auto()), error_cost={"ODD": 3}
            ).fit(ROWS, y),
            "error_cost names 'ODD'",
        ),
    ],
)
def test_a_bad_argument_is_refused_before_any_call(run, named):
    judge, y = Judge(parity, parse={0: "even", 1: "odd"}), ["even", "odd"] * 500
    with pytest.raises(ValueError, match=re.escape(named)):
        run(Combiner([("judge", judge)], rules.Vote()).fit(ROWS, y), y)
    assert calls(judge) == [0]


@pytest.mark.parametrize(
    ("reply", "options", "named"),
    [
        (Answer("a", -0.5), {}, "0 or more.*-0.5"),
        ("three", {"normalize": float}, "Raised by normalize"),
        ({"answer": 3}, {}, "cannot be counted"),
        (Answer("a", 0.5), {"stop_probability": 0.95}, "needs equal votes"),
    ],
)
def test_an_answer_that_cannot_be_counted_is_found_in_the_trial(reply, options, named):
    judge = Judge(lambda _: reply)
    with pytest.raises((ValueError, TypeError), match=named):
        FreeFormCombiner([("judge", judge)], max_draws=10, **options).predict(ROWS)
    assert calls(judge) == [5]


def test_an_interrupt_in_one_combiner_spares_the_judge_of_another():
    is_asking, is_interrupted = threading.Event(), threading.Event()

    def wait(row):
        is_asking.set()
        is_interrupted.wait(60)
        return row % 2

    def interrupt(X):
        is_asking.wait(60)
        raise KeyboardInterrupt

    with ThreadPoolExecutor() as pool:
        other = pool.submit(Judge(wait).predict, ROWS)
        with pytest.raises(KeyboardInterrupt):
            jury(interrupt, parity_of_all, n_jobs=2).predict(ROWS)
        is_interrupted.set()
        assert other.result().tolist() == LABELS


def test_parse_may_ask_the_same_judge_again():
    judge = Judge(lambda row: row - 2 if row > 1 else row)
    judge.parse = lambda reply: reply if reply < 2 else judge.predict([reply])[0]
    assert jury(judge).predict([4, 5]).tolist() == [0, 1]
