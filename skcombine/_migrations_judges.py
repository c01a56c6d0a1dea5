"""What earlier releases stored of judges, their replies and vote tables."""

from pathlib import Path
from typing import Any

import numpy as np


def migrate_judge(state: dict[str, Any]) -> None:
    """Add the argument that format 2 lacks."""
    state.setdefault("reask", False)


def migrate_vote_table(state: dict[str, Any]) -> None:
    """Add what format 2 lacks: confidences, and the members' ids as they were given."""
    state.setdefault("_confidence", None)
    if state.get("_member_ids") is None:  # format 3 passed the lack on
        state["_member_ids"] = np.array(state["member_names"], object)


def reply_folder_of_0_2(written: Path) -> Path:
    """Give the folder that 0.2 wrote to under a ``joblib.Memory`` of a Path."""
    return written.parent


def describe_as_0_2(value: Any) -> str | None:
    """Describe a time or an object for the key that 0.2 gave a row.

    It wrote NumPy's times as they print, and knew any other object by its pickle.
    """
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return f"time {value}" if is_time else None
