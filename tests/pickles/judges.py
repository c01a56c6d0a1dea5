"""Judges, vote tables and replies as a release stored them. Pickles name this file.

Run `python -c "from tests.pickles.judges import record; record()"` with a release as
the installed skcombine. It writes to that release's folder, as `record_frame` does.
"""

import pickle
from datetime import date
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import skcombine
from skcombine import Judge, VoteTable, VotingCombiner

PROMPT = "Is this right?"
QUESTIONS = ["a", "bb", "ccc"]
# 0.2 and 0.3 give the last row different keys.
ROWS = ["é", {"n": 1.5, "day": date(2020, 1, 2)}, np.timedelta64(90, "m")]
LONG = pd.DataFrame(
    {
        "batch": ["may", "may", "may", "june", "june"],
        "item": ["7", " 7", "8 ", "7", "9"],
        "rater": [1, 2, 1, 3, 2],
        "label": ["x", "X", "y", "y", "x"],
        "sure": [0.9, 0.5, None, 0.2, 0.7],
    }
)
WIDE = pd.DataFrame({"ann": ["x", None, "y"], "bo": ["x", "y", "x"]}, [5, 6, 5])


# Cells that a judge's function is not given as they are.
FRAME = pd.DataFrame(
    {
        "at": pd.to_datetime([1, 2, None]),
        "took": pd.to_timedelta([1, 1, None]),
        "n": pd.array([1, 1, None], "Int64"),
        "vector": [np.zeros(10_001, "f4"), np.zeros(10_001, "f4"), np.array([np.nan])],
        "chat": [np.array([{"n": np.int64(1)}])] * 3,
    }
)


def length(question):
    return str(len(question))


def parity(question):
    return str(len(question) % 2)


def prompted(question, model="small"):
    return f"{model}: {PROMPT} {question[:2]}"


def objects():
    """Give what the installed release can pickle, by name."""
    judge = Judge(parity, parse={"0": "even", "1": "odd"}, on_error="missing")
    columns = {"item": "item", "member": "rater", "label": "label"}
    made = {
        "judge": judge,
        "jury": VotingCombiner([("a", judge)], classes=["even", "odd"]).fit(QUESTIONS),
        "table-long": VoteTable.from_long(LONG, **columns),
        "table-wide": VoteTable.from_wide(WIDE),
    }
    if hasattr(skcombine, "FreeFormCombiner"):
        columns |= {"item": ["batch", "item"], "confidence": "sure"}
        made["table-confidence"] = VoteTable.from_long(LONG, **columns)
        members = [("length", Judge(length)), ("parity", Judge(parity))]
        live = skcombine.FreeFormCombiner(members, weights="learned", max_draws=2)
        made["free-form-live"] = live.fit(QUESTIONS, [1, 2, 3])
        stored = skcombine.FreeFormCombiner("precomputed", weights=[1, 3])
        made["free-form-stored"] = stored.fit(WIDE)
    return made


def record():
    folder = Path(__file__).with_name(f"release_{skcombine.__version__[:3]}")
    folder.mkdir(exist_ok=True)
    for name, made in objects().items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(made, 4))
    replies = folder / "replies"
    for key, memory in ("path", replies), ("memory", joblib.Memory(replies)):
        numbers = iter(range(100))
        judge = Judge(
            lambda _, numbers=numbers: next(numbers),
            n_concurrent=1,
            memory=memory,
            cache_key=key,
        )
        judge.predict(ROWS)
    (replies / ".gitignore").unlink(missing_ok=True)  # joblib's would hide the replies
    Judge(prompted, memory=replies, cache_key="prompt").predict(QUESTIONS)
    if hasattr(skcombine, "FreeFormCombiner"):
        judge.cache_key = ("draws", 1)
        skcombine.FreeFormCombiner([("a", judge)], max_draws=3).predict(QUESTIONS[:1])


def record_frame():
    folder = Path(__file__).with_name(f"release_{skcombine.__version__[:3]}")
    numbers = iter(range(100))
    judge = Judge(
        lambda _: next(numbers),
        n_concurrent=1,
        memory=folder / "frame_replies",
        cache_key="frame",
    )
    judge.predict(FRAME)
    judge.predict(FRAME["vector"])
