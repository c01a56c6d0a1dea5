"""A Judge asks about each row once, survives failures, and never pays twice."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcombine import Answer, Judge, NaiveBayesCombiner, VotingCombiner
from tests.members.test_replies import sql, stored_keys

ROWS = [str(number) for number in range(20)]
LABELS = ["even", "odd"] * 10
PARSE = {"0": "even", "1": "odd"}
PATIENCE = 60


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        row = self.path[1:]
        self.server.asked.append(row)
        self.server.before_reply(row)
        self.send_response_only(500 if row in self.server.failing else 200)
        self.end_headers()
        self.wfile.write(b"%d" % (int(row) % 2))


class Server(ThreadingHTTPServer):
    """Replies with a number's parity. It can be made to stall or to fail."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.asked, self.failing = [], set()
        self.before_reply = lambda row: None
        self.release = threading.Event()

    def stall_from(self, first, n_calls, then):
        """Hold the calls from a row on, and act once that many are being held."""
        held = threading.Barrier(n_calls, action=then)

        def stall(row):
            if int(row) >= first and not self.release.is_set():
                held.wait(PATIENCE)
                self.release.wait(PATIENCE)

        self.before_reply = stall

    def handle_error(self, request, address):
        """Keep quiet about a client that was killed."""


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.release.set()
        server.shutdown()


def ask(port, row):
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request("GET", f"/{row}")
    with connection.getresponse() as response:
        if response.status != 200:
            raise ConnectionError(f"no verdict on {row}")
        return response.read().decode()


async def ask_async(port, row):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET /{row} HTTP/1.0\r\n\r\n".encode())
    response = (await reader.read()).decode()
    writer.close()
    if " 200 " not in response:
        raise ConnectionError(f"no verdict on {row}")
    return response[-1]


@dataclass
class Client:
    port: int

    def __call__(self, row):
        return ask(self.port, row)


class AsyncClient(Client):
    async def __call__(self, row):
        return await ask_async(self.port, row)


@pytest.fixture(params=[ask, ask_async])
def judge(request, server, tmp_path):
    function = partial(request.param, server.server_port)
    return Judge(function, parse=PARSE, n_concurrent=4, memory=tmp_path, cache_key="v1")


def stored(judge):
    return stored_keys(judge.memory)


def calling_threads():
    return {thread for thread in threading.enumerate() if "loop" not in thread.name}


@pytest.mark.parametrize(
    "make", [Client, AsyncClient, lambda port: lambda row: ask_async(port, row)]
)
def test_any_callable_is_asked_once_about_equal_rows(server, make):
    judge = Judge(make(server.server_port), parse=PARSE)
    assert judge.predict(ROWS * 2).tolist() == LABELS * 2
    assert sorted(server.asked, key=int) == ROWS


def test_exactly_n_concurrent_calls_are_under_way(server, judge):
    counts = []
    together = threading.Barrier(4, action=lambda: counts.append(len(server.asked)))
    server.before_reply = lambda row: together.wait(PATIENCE)
    assert judge.predict(ROWS).tolist() == LABELS
    assert counts == [4, 8, 12, 16, 20]


def test_inside_a_running_loop_and_from_a_worker_thread(judge):
    async def notebook():
        return judge.predict(ROWS[:10]).tolist()

    assert asyncio.run(notebook()) == LABELS[:10]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(judge.predict, ROWS).result().tolist() == LABELS


def test_an_async_client_keeps_its_loop_and_the_callers_context():
    user = ContextVar("user")
    user.set("ada")

    async def where(row):
        return user.get(), asyncio.get_running_loop()

    (first,), (second,) = (Judge(where).predict([0]) for _ in range(2))
    assert first == second
    assert first[0] == "ada"


def test_an_async_judge_may_ask_another(judge):
    async def outer(row):
        return judge.predict([row])[0]

    async def through_a_plain_one(row):
        return Judge(lambda row: judge.predict([row])[0]).predict([row])[0]

    for function in outer, through_a_plain_one:
        judge.cache_key = function.__name__
        assert Judge(function).predict(ROWS[:2]).tolist() == LABELS[:2]


def test_an_exit_is_not_a_missing_vote_and_spares_the_loop():
    async def leave(row):
        return row or sys.exit()

    judge = Judge(leave, on_error="missing")
    with pytest.raises(SystemExit):
        judge.predict([0])
    assert judge.predict([1]).tolist() == [1]


def test_a_failure_keeps_the_finished_replies_and_those_under_way(server, judge):
    server.failing = {"8"}
    together = threading.Barrier(4)

    def fail_first(row):
        if int(row) >= 8:
            together.wait(PATIENCE)
            time.sleep(0 if row == "8" else 0.3)

    server.before_reply = fail_first
    with pytest.raises(ConnectionError, match=r"no verdict on 8\nRaised on row 8"):
        judge.predict(ROWS)
    assert (len(server.asked), len(stored(judge))) == (12, 11)
    server.asked, server.failing, server.before_reply = [], set(), str
    assert judge.predict(ROWS).tolist() == LABELS
    assert sorted(server.asked, key=int) == ["8", *ROWS[12:]]


def test_failures_can_be_missing_votes_and_are_asked_again(server, judge):
    server.failing, judge.on_error = {"1", "3"}, "missing"
    message = "3 of 5 rows.*ConnectionError: no verdict on 3\nRaised on row 1"
    with pytest.warns(UserWarning, match=message) as caught:
        votes = judge.predict(["0", "3", "1", "3", "5"])
    assert len(caught) == 1
    assert votes.tolist() == ["even", None, None, None, "odd"]
    server.asked, server.failing = [], set()
    judge.predict(["0", "3", "1", "3", "5"])
    assert sorted(server.asked) == ["1", "3"]


@pytest.mark.parametrize(
    ("parse", "error", "message"),
    [
        ({"0": "even"}, ValueError, "reply '1' is none of the keys of parse"),
        (lambda reply: ["even"][int(reply)], IndexError, "out of range"),
    ],
)
def test_a_reply_that_cannot_be_parsed_is_reported_and_kept(
    server, judge, parse, error, message
):
    judge.parse = parse
    with pytest.raises(error, match=message):
        judge.predict(ROWS[:4])
    judge.on_error = "missing"
    with pytest.warns(UserWarning, match=f"2 of 4 rows.*{message}"):
        assert judge.predict(ROWS[:4]).tolist() == ["even", None] * 2
    judge.parse = int
    assert judge.predict(ROWS[:4]).tolist() == [0, 1] * 2
    assert len(server.asked) == 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("parse", "replies", "labels", "kind"),
    [
        (None, [1, 0], [1, 0], "i"),
        (None, [True, False], [True, False], "b"),
        (None, [2**63 + 1, -1], [2**63 + 1, -1], "O"),
        (None, [1, "a"], [1, "a"], "O"),
        (None, [1, None], [1, None], "O"),
        ({"a": 1, "b": None}, ["a", "b"], [1, None], "O"),
        ({None: 0}, [None], [0], "i"),
        (defaultdict(lambda: 0, a=1), ["a", "b"], [1, 0], "i"),
    ],
)
def test_labels_come_back_as_parsed(parse, replies, labels, kind):
    votes = Judge(lambda row: row, parse=parse).predict(replies)
    assert (votes.tolist(), votes.dtype.kind) == (labels, kind)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("in_worker", [False, True])
def test_an_interrupt_returns_at_once_and_starts_no_more_calls(
    server, judge, in_worker
):
    def predict():
        if not in_worker:
            judge.predict(ROWS)
        jury = [("judge", judge), ("other", lambda X: LABELS)]
        VotingCombiner(jury, classes=["even", "odd"], n_jobs=2).fit(ROWS).predict(ROWS)

    judge.on_error, before = "missing", calling_threads()
    main = threading.main_thread().ident
    server.stall_from(8, 4, partial(signal.pthread_kill, main, signal.SIGINT))
    # A shell starts its background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        predict()
    signal.signal(signal.SIGINT, handler)
    assert len(stored(judge)) == 8
    server.release.set()
    for thread in calling_threads() - before:
        thread.join(PATIENCE)
    assert len(server.asked) == len(stored(judge)) == 12


def test_a_killed_run_resumes_with_the_rows_still_missing(server, tmp_path):
    script = (
        "import sys; from http.client import HTTPConnection\n"
        "from skcombine import Judge\n"
        "def ask(row):\n"
        "    connection = HTTPConnection('127.0.0.1', int(sys.argv[1]))\n"
        "    connection.request('GET', '/' + row)\n"
        "    return connection.getresponse().read().decode()\n"
        "Judge(ask, memory=sys.argv[2], cache_key='v1').predict(sys.argv[3:])"
    )
    halfway = threading.Event()
    server.stall_from(10, 8, halfway.set)
    port = server.server_port
    command = [sys.executable, "-c", script, str(port), tmp_path, *ROWS]
    with subprocess.Popen(command) as run:
        halfway.wait(PATIENCE)
        run.kill()
    server.release.set()
    server.asked = []
    judge = Judge(Client(port), parse=PARSE, memory=tmp_path, cache_key="v1")
    judge.on_change = "reuse"
    assert judge.predict(pd.Series(ROWS)).tolist() == LABELS
    assert sorted(server.asked) == ROWS[10:]


def test_a_damaged_reply_or_a_new_key_is_asked_again(server, judge):
    judge.predict(["1"])
    ((reply,),) = sql(judge.memory, "SELECT reply FROM replies")
    damaged = reply.replace(b"\x8c\x011", b"\x8c\x010")
    sql(judge.memory, "UPDATE replies SET reply = ?", damaged)
    for key, n_calls in [("v1", 2), ("v1", 2), (("v", 2), 3)]:
        judge.cache_key = key
        assert judge.predict(["1"]).tolist() == ["odd"]
        assert len(server.asked) == n_calls


def test_a_reply_that_cannot_be_stored_is_an_error(tmp_path):
    judge = Judge(lambda row: threading.Lock(), parse=bool, cache_key="k")
    judge.memory = joblib.Memory(tmp_path, verbose=0)
    with pytest.raises(TypeError, match="cannot be pickled"):
        judge.predict(list(range(100)))
    assert judge.usage["calls"] <= 8


def rows_asked(*inputs, **options):
    asked = []
    for X in inputs:
        Judge(asked.append, n_concurrent=1, **options).predict(X)
    return asked


RECORDS = [
    {"text": "é", "n": 1, "at": datetime(2020, 1, 2, 3), "tags": ["a"]},
    {"text": None, "n": None, "at": None, "tags": []},
]
CHATS = [[{"role": "user", "content": text}] * n for text, n in [("a", 1), ("b", 2)]]


@pytest.mark.parametrize(
    ("rows", "containers"),
    [
        (RECORDS, [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist]),
        (["a", "b"], [tuple, np.array, pd.Series, pl.Series, pa.array]),
        (["a", None], [pd.Series, pl.Series, lambda rows: pa.chunked_array([rows])]),
        (CHATS, [pd.Series, pl.Series, lambda rows: pickle.loads(pickle.dumps(rows))]),
        ([[1, 2], [3, 4]], [np.array, partial(np.array, dtype="f4")]),
        ([timedelta(1), timedelta(2)], [pd.Series, pl.Series]),
    ],
    ids=["records", "texts", "gaps", "chats", "numbers", "durations"],
)
def test_every_container_gives_the_same_rows_and_keys(tmp_path, rows, containers):
    inputs = [container(rows) for container in containers]
    for X in inputs:
        np.testing.assert_equal(rows_asked(X), rows)
    assert len(rows_asked(rows, *inputs, memory=tmp_path, cache_key="k")) == 2


@pytest.mark.parametrize(
    "parse", [lambda reply: reply.partition(":")[2], lambda reply: Answer(None, 0.9)]
)
def test_a_reply_in_which_parse_finds_nothing_is_unparsed(parse):
    with pytest.raises(ValueError, match="could not parse the replies on 3 of 3"):
        Judge(str, parse=parse).predict(["a", "b", "c"])


def test_a_function_may_add_to_its_chat():
    def ask(chat):
        chat["messages"].append("Grade it.")
        return len(chat["messages"])

    chats = [{"messages": [str(n)]} for n in range(30)]
    jury = VotingCombiner([("a", Judge(ask)), ("b", Judge(ask))], classes=[2, 3])
    assert (jury.fit(chats).transform(chats) == 2).all()
    assert chats == [{"messages": [str(n)]} for n in range(30)]


def test_stored_keys_ignore_identity_and_order(tmp_path):
    part = ["a"]
    shared, apart = {"x": part, "y": part}, {"y": ["a"], "x": ["a"]}
    rows = [shared, apart, Client(shared), Client(apart)]
    assert len(rows_asked(rows, memory=tmp_path, cache_key="k")) == 2


def test_different_rows_never_share_a_key():
    image = np.zeros((200, 200))
    rows = [
        *[
            None,
            "None",
            "",
            1,
            True,
            "1",
            b"1",
            1.5,
            np.inf,
            2**53,
            2**53 + 1,
            "\ud800",
        ],
        *[["a", "b"], ["a,b"], ["a','b"], [["a"], "b"], {"a", "b"}, {"a": "b"}],
        *[{1: 0}, {"1": 0}, Decimal("0.1"), Decimal("0.2"), Client(1), AsyncClient(1)],
        *[date(2020, 1, 1), datetime(2020, 1, 1), np.datetime64(1, "ns"), np.array(7)],
        *[image, image + np.eye(200), image.reshape(100, 400), len, abs],
        *sparse.csr_matrix(np.eye(2)),
    ]
    assert len(rows_asked(rows * 2)) == len(rows)


def test_the_keys_of_stored_replies_never_change(tmp_path):
    rows_asked(RECORDS[:1], memory=tmp_path, cache_key="v1")
    assert stored_keys(tmp_path) == ["ece86ff9b2922ae3a8b79bd9a4c3ed03"]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_row_of_a_frame_is_plain_python(form):
    at, took = datetime(2020, 1, 2, 3), timedelta(2)
    cells = {"at": at, "took": took, "n": 1, "ok": True, "x": 0.5, "days": [at]}
    cells["chat"] = [{"text": "a", "tokens": [1, 2]}]
    table = pa.Table.from_pylist([cells, dict.fromkeys(cells)])
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    X = (
        table.to_pandas(types_mapper=nullable.get)
        if form is pd.DataFrame
        else form(table)
    )
    assert repr(rows_asked(X)) == repr([cells, dict.fromkeys(cells)])
    assert repr(rows_asked(X["chat"])) == repr([cells["chat"], None])


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, pd.DataFrame, list])
def test_long_rows_of_numbers_are_asked_about_once(form):
    numbers = np.ones((60, 768))
    numbers[:, -1] += np.arange(60) % 30 * 1e-15 * 2
    judge = Judge(lambda row: int(row[767] > 1))
    X = form(numbers.tolist())
    votes = VotingCombiner([("a", judge)], classes=[0, 1]).fit(X).predict(X)
    assert (np.flatnonzero(votes == 0).tolist(), judge.usage["calls"]) == ([0, 30], 30)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda row: f(row)])
def test_async_calls_in_flight_take_no_thread_each(wrap):
    together = asyncio.Barrier(500)

    async def count_threads(row):
        await asyncio.wait_for(together.wait(), PATIENCE)
        return threading.active_count()

    before = threading.active_count()
    counts = Judge(wrap(count_threads), n_concurrent=500).predict(list(range(500)))
    assert counts.max() < before + 50


def test_a_row_without_a_key_is_only_refused_with_memory(tmp_path):
    rows = [threading.Lock(), lambda: 0, lambda: 1]
    assert rows_asked(rows) == rows
    with pytest.raises(ValueError, match=r"cannot store the reply.*memory=None"):
        rows_asked(rows, memory=tmp_path, cache_key="k")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "gpt"}, "function must be a function of one row; got 'gpt'"),
        ({"parse": ["a"]}, "parse must be"),
        ({"parse": ask_async}, "parse must be"),
        ({"n_concurrent": 0}, "n_concurrent must be"),
        ({"on_error": "skip"}, "on_error must be"),
        ({"on_change": "ask"}, "on_change must be"),
        ({"memory": 3}, "memory must be"),
        ({"memory": "replies"}, "memory needs a cache_key"),
    ],
)
def test_bad_arguments_are_refused(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        Judge(**{"function": len} | options)


def test_one_text_is_not_a_list_of_rows():
    with pytest.raises(TypeError, match="list of rows"):
        Judge(len).predict("text")


def test_repr_clone_and_pickle(judge):
    shown = Judge(partial(ask, "secret"), parse=Client(1), cache_key="v1")
    assert repr(shown) == "Judge(partial(ask, ...), cache_key='v1')"
    assert clone(judge) is judge
    assert not hasattr(judge, "fit")
    saved = pickle.dumps(judge, 0)
    assert b"cskcombine\nJudge" in saved
    assert b"_format_version" in saved
    assert pickle.loads(saved).predict(ROWS).tolist() == LABELS


def test_a_jury_votes_on_where_one_judge_fails(server, judge):
    server.failing, judge.on_error = {"1"}, "missing"
    jury = [("remote", judge), ("local", Judge(lambda row: LABELS[int(row)]))]
    vote = VotingCombiner(jury, classes=["even", "odd"]).fit(ROWS)
    with pytest.warns(UserWarning, match="1 of 20 rows"):
        assert vote.predict(ROWS).tolist() == LABELS


def nested(judge):
    return VotingCombiner([("inner", judge)], classes=[1, 2])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda judge: judge,
        lambda judge: judge.predict,
        FrozenEstimator,
        nested,
        lambda j: FrozenEstimator(
            make_pipeline(FunctionTransformer(), nested(j)).fit(["a"])
        ),
    ],
)
def test_judges_are_found_at_any_depth(wrap):
    def fit(key):
        other = wrap(Judge(len, cache_key=key))
        jury = [("a", Judge(len, cache_key="k")), ("b", other)]
        return VotingCombiner(jury).fit(["a", "bb"], [1, 2])

    with pytest.raises(ValueError, match="'a' and 'b' both have cache_key='k'"):
        fit("k")
    assert fit("other").predict(["cc"]).tolist() == [2]

    def fit_with(on_error):
        bayes = NaiveBayesCombiner([("a", wrap(Judge(len, on_error=on_error)))])
        return bayes.set_params(silence="evidence").fit(["a", "bb"] * 5, [1, 2] * 5)

    assert fit_with("raise").predict(["cc"]).tolist() == [2]
    with pytest.raises(ValueError, match="silence='evidence' cannot be used"):
        fit_with("missing")
