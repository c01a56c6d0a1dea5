"""Counting what pairs of members have in common."""

from typing import Any

import numpy as np

from skcombine._types import Floats, Mask
from skcombine.inspection._trial import Trial

# Accurate members agree on most rows however unrelated they are, so near-copies must
# share their errors too.
_LEAST_AGREEMENT = 0.95
_LEAST_SHARED_ERRORS = 2 / 3

_ROWS_AT_ONCE = 1 << 13  # bounds the memory, and keeps float32 counts exact


def count_both(flags: Mask) -> Floats:
    """Count, for each pair in (members, rows) flags, the rows where both are set."""
    counts = np.zeros((len(flags), len(flags)))
    for start in range(0, flags.shape[1], _ROWS_AT_ONCE):
        block = flags[:, start : start + _ROWS_AT_ONCE].astype(np.float32)
        counts += block @ block.T
    return counts


def near_copies(trial: Trial) -> list[dict[str, Any]]:
    """List the pairs that vote alike and err alike, the most alike first."""
    is_wrong = trial.is_cast & ~trial.oracle
    same_errors = np.array(
        [
            np.count_nonzero(trial.votes[:, rows] == votes[rows], axis=1)
            for votes, rows in zip(trial.votes, is_wrong, strict=True)
        ]
    )
    same_votes = same_errors + count_both(trial.oracle)
    agreement = same_votes / np.maximum(_count_either(trial.is_cast), 1)
    shared_errors = same_errors / np.maximum(_count_either(is_wrong), 1)
    is_copy = (agreement >= _LEAST_AGREEMENT) & (shared_errors >= _LEAST_SHARED_ERRORS)
    pairs = map(tuple, np.argwhere(np.triu(is_copy, 1)))
    return [
        {
            "members": [trial.names[member] for member in pair],
            "agreement": float(agreement[pair]),
            "shared_errors": float(shared_errors[pair]),
        }
        for pair in sorted(pairs, key=lambda pair: -agreement[pair])
    ]


def _count_either(flags: Mask) -> Floats:
    return flags.shape[1] - count_both(~flags)
