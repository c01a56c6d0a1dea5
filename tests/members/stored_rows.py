"""Rows of many kinds, whose replies 0.2 stored in ``replies_0_2``.

To add to that folder, run this file from its own folder with 0.2 installed.
"""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePosixPath

import joblib
import numpy as np

from skcombine import Judge


class Side(Enum):
    LEFT = "left"


# 0.2 gives each of these one key on all versions, but for the path, stored on 3.11.
ROWS = [
    "é",
    {"chat": [{"role": "user"}], "n": np.float32(1.5), "gap": None, "tags": {1, b"a"}},
    [date(2020, 1, 2), datetime(2020, 1, 2, tzinfo=UTC), timedelta(1), Decimal("0.1")],
    [PurePosixPath("a/b.png"), Side.LEFT],
    np.datetime64("2020-01-02T03", "ns"),
    np.timedelta64(90, "m"),
    time(3, 4),
]

if __name__ == "__main__":
    folder = Path("replies_0_2")
    for memory, numbers in [(folder, [0, 1, 2, 3, 4]), (joblib.Memory(folder), [5, 6])]:
        for n in numbers:
            Judge(lambda _, n=n: n, memory=memory, cache_key="k").predict([ROWS[n]])
