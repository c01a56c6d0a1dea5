"""Showing how many fits are done."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any


def with_progress(results: Iterable[Any], total: int) -> Iterator[Any]:
    """Pass results through, under a bar, or with plain lines if tqdm is absent."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        for done, result in enumerate(results, start=1):
            print(f"Fitting members: {done}/{total}", file=sys.stderr, flush=True)
            yield result
    else:
        yield from tqdm(results, desc="Fitting members", total=total, unit="fit")
