"""What the scripts share: the command line, the clocks, and printing tables."""

import argparse
import importlib
import platform
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import sklearn


class MissingError(Exception):
    """A part lacks its data or a package, and is skipped."""


@dataclass(frozen=True)
class Run:
    """The command line's options, which every part is given."""

    data: Path | None
    cache: Path | None
    tiny: bool
    scratch: Path
    options: argparse.Namespace

    def size(self, full, tiny):
        return tiny if self.tiny else full


def main(description, parts, **options):
    """Run the parts that the command line names, or all. Each takes a Run.

    The keywords name a script's own options, and give their help.
    """
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    add("--data", type=Path, help="the folder of real votes that loader.py describes")
    add("--cache", type=Path, help="a folder to keep the KEEL members' outputs in")
    add("--tiny", action="store_true", help="only try the code, on generated input")
    for name, text in options.items():
        add(f"--{name}", help=text)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(parts)}")
    print(
        f"{joblib.cpu_count()} cores ({platform.machine()}), Python "
        f"{platform.python_version()}, NumPy {np.__version__}, scikit-learn "
        f"{sklearn.__version__}"
    )
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(given.data, given.cache, given.tiny, Path(scratch), given)
        for name in given.parts or parts:
            print(f"\n== {name}", flush=True)
            try:
                # Few labels, perfect members and collinear features all warn.
                with warnings.catch_warnings(action="ignore"):
                    parts[name](run)
            except MissingError as missing:
                print(f"skipped: {missing}")


def optional(module):
    """Import a peer, or say that it is left out and give None."""
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"{module} is not installed, and is left out")
        return None


def timed(work, repeats=1, clock=time.process_time):
    """Give the median time, which is CPU time by default, and the last result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = work()
        times.append(clock() - start)
    return np.median(times), result


waited = partial(timed, clock=time.perf_counter)


def in_turns(works, rounds, repeats=1):
    """Give each work's median time. A slow spell of the machine falls on all alike."""
    times = [[timed(work, repeats)[0] for work in works] for _ in range(rounds)]
    return np.median(times, axis=0)


def peak_megabytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def show(title, rows, columns, digits=1, mean=False):
    """Print a dict of rows as a table, with their means if asked, and return it."""
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(columns))
    if mean:
        table["mean"] = table.mean(axis=1)
    text = table.to_string(float_format=f"{{:.{digits}f}}".format, na_rep="-")
    print(f"{title}\n{text}\n", flush=True)
    return table


def target(what, measured, at_least=-np.inf, at_most=np.inf):
    """Print a figure beside its target."""
    verdict = "met" if at_least <= measured <= at_most else "MISSED"
    wanted = (
        f"at most {at_most:.4g}" if at_most < np.inf else f"at least {at_least:.4g}"
    )
    print(f"  {what}: {measured:.4g} (target: {wanted}, {verdict})")
