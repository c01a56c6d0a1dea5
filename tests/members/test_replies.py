"""A judge finds each reply that was paid for, and says when it cannot keep one."""

import inspect
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime, time, timedelta
from itertools import count
from pathlib import Path, PurePosixPath

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skcombine import Judge
from skcombine._core.cache import pack
from skcombine._judges.calls import numbered_draws
from skcombine._judges.replies import digest
from skcombine._migrations import _describe_as_in_format_2
from tests.members.stored_rows import ROWS

SPELLINGS = [str, Path, joblib.Memory, lambda path: joblib.Memory(str(path))]


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "skcombine-replies.sqlite")) as file, file:
        return file.execute(statement, values).fetchall()


def stored_keys(folder):
    return [key for (key,) in sql(folder, "SELECT key FROM replies ORDER BY key")]


def counting_judge(memory=None, start=0):
    """Make a judge whose reply is the number of its call."""
    numbers = count(start)
    return Judge(lambda _: next(numbers), n_concurrent=1, memory=memory, cache_key="k")


def test_equal_rows_share_a_call_only_within_a_draw():
    judge = counting_judge()
    with numbered_draws(np.array([0, 1, 1, 0]), {}):
        assert judge.predict(list("aaab")).tolist() == [0, 1, 1, 2]
    assert judge.predict(list("aaab")).tolist() == [3, 3, 3, 4]


def test_each_draw_is_stored_by_itself_and_a_plain_reply_is_the_first(tmp_path):
    counting_judge(tmp_path).predict(["a"])
    with numbered_draws(np.array([1, 0, 2]), {}):
        assert counting_judge(tmp_path, 10).predict(["a"] * 3).tolist() == [10, 0, 11]
    with numbered_draws(np.array([3, 2, 1]), {}):
        assert counting_judge(tmp_path, 20).predict(["a"] * 3).tolist() == [20, 11, 10]


@pytest.fixture
def old_folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("replies_0_2"), tmp_path / "old")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_replies_that_0_2_stored_are_found_as_the_first_draw(old_folder, spelling):
    judge = counting_judge(spelling(old_folder), 10)
    with numbered_draws(np.repeat([0, 1], 7), {}):
        assert judge.predict(ROWS * 2).tolist() == [*range(7), *range(10, 17)]
    assert judge.predict([datetime(2020, 1, 2, 3)]).tolist() == [4]


@pytest.mark.parametrize("kind", [pd.Series, pl.Series, sparse.csr_matrix])
def test_a_reply_under_a_key_of_0_2_that_varies_by_version_is_found(tmp_path, kind):
    row = kind([0, 1])
    old_key = digest(["k", row], _describe_as_in_format_2)
    entry = tmp_path / "joblib" / "skcombine-replies" / old_key / "output.pkl"
    entry.parent.mkdir(parents=True)
    joblib.dump(pack(7), entry)
    assert counting_judge(tmp_path).predict([row]).tolist() == [7]
    assert entry.exists()
    assert stored_keys(tmp_path) == [digest(["k", row])]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_folder_finds_the_same_replies(tmp_path, spelling):
    counting_judge(spelling(tmp_path), 7).predict(["a"])
    for other in SPELLINGS:
        assert counting_judge(other(tmp_path)).predict(["a"]).tolist() == [7]


def test_a_backend_of_the_users_own_keeps_the_replies(tmp_path):
    memory = joblib.Memory(joblib.Memory(tmp_path).store_backend)
    counting_judge(memory, 7).predict(["a"])
    assert counting_judge(memory).predict(["a"]).tolist() == [7]


def test_a_folder_that_cannot_be_written_is_an_error_before_any_call(tmp_path):
    (tmp_path / "file").touch()
    judge = counting_judge(tmp_path / "file" / "replies")
    judge.on_error = "missing"
    with pytest.raises(OSError, match="folder that can be written"):
        judge.predict(list("abc"))
    assert judge.usage["calls"] == 0


def long_reply(row):
    return f"{row:01000}"


def run_judge(folder, rows, before=""):
    script = (
        "from skcombine import Judge\n"
        f"{inspect.getsource(long_reply)}{before}\n"
        f"Judge(long_reply, memory={str(folder)!r}, cache_key='k').predict({rows})"
    )
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE)


@pytest.mark.skipif(os.name == "nt", reason="sets a POSIX limit")
def test_a_full_disk_is_an_error_that_loses_no_stored_reply(tmp_path):
    judge = Judge(long_reply, parse=int, memory=tmp_path, cache_key="k")
    judge.predict(range(10))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [300_000] * 2)"
    assert b"has room" in run_judge(tmp_path, range(500), limit).communicate()[1]
    assert 10 < (n_stored := len(stored_keys(tmp_path))) < 500
    assert judge.predict(range(500)).tolist() == list(range(500))
    assert judge.usage["calls"] == 10 + 500 - n_stored


def test_two_processes_share_one_file(tmp_path):
    runs = [run_judge(tmp_path, range(start, start + 600)) for start in (0, 400)]
    assert [run.communicate()[1] for run in runs] == [b""] * 2
    judge = Judge(long_reply, parse=int, memory=tmp_path, cache_key="k")
    assert judge.predict(range(1000)).tolist() == list(range(1000))
    assert (judge.usage["calls"], len(os.listdir(tmp_path))) == (0, 1)


@pytest.mark.parametrize("value", [datetime(1960, 1, 2, 3), timedelta(-1, 60)])
def test_a_time_is_one_row_in_every_unit(value):
    kind = np.datetime64 if isinstance(value, datetime) else np.timedelta64
    rows = [value, *(kind(value, unit) for unit in ["m", "s", "ms", "us", "ns"])]
    soon, late = rows[-1] + np.array([1, 1000], "m8[ns]")
    later = [soon, pd.Series([soon])[0], late]
    assert counting_judge().predict(rows + later).tolist() == [0] * 6 + [1, 1, 2]


def varied_rows():
    series = pd.Series(["a", None], index=["x", "y"])
    days = pd.to_datetime(["2020-01-02"])
    return [
        *[PurePosixPath("a/b"), PurePosixPath("/a/b"), "a/b", time(1), time(2)],
        *[series, series.rename("n"), series[::-1], series.set_axis(["x", "z"])],
        *[series.to_frame(), series.to_frame("n"), series.index, pd.Categorical(["a"])],
        *[days, days.to_numpy(), pd.Series(days), date(2020, 1, 2), pd.Interval(0, 1)],
        *[pd.Period("2020-01", "M"), pd.Period("2020-01", "D"), np.timedelta64(1, "M")],
        *[pl.Series([1]), pl.Series([2]), pl.DataFrame({"a": [1]}), np.complex64(1j)],
        *[pl.Series([n]).cast(pl.Datetime("ns")) for n in (1, 2)],
        *sparse.csr_matrix(np.eye(2)),
    ]


def test_rows_keep_their_own_keys_on_every_version(tmp_path):
    rows = varied_rows()
    assert counting_judge(tmp_path).predict(rows).tolist() == list(range(len(rows)))
    assert digest(stored_keys(tmp_path)) == "0f1ea36cf1b14506bc807366101480f3"
