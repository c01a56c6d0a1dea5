"""Buy crowd votes by `item_table`'s priority, and time both tables.

    python benchmarks/annotation.py FOLDER [--seeds N] [--million]

FOLDER holds the crowds that raters.py describes, with their sources. Each study is
replayed with its votes in a random order and no true label. Every item gets one vote.
Then each round refits the rule and buys the next vote of a quarter of the items: those
with the highest priority, or else those with the fewest votes. An item whose real
votes have run out is passed over. A tie counts as a fair draw among the tied classes.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from raters import load_crowds, read_long, show, study_of
from speed import timed

from skcombine import Combiner, rules
from skcombine.inspection import item_table, member_table

ROUNDS_A_VOTE = 4


def replay(study, rule, seed, by_priority, most):
    """Give the accuracy at 3 to ``most`` votes an item."""
    rng, n_items = np.random.default_rng(seed), len(study.truth)
    items = pd.Index(study.votes.item_ids)
    frame = study.frame.sample(frac=1, random_state=seed)
    frame = frame.iloc[np.argsort(items.get_indexer(frame["task"]), kind="stable")]
    row, turn = items.get_indexer(frame["task"]), frame.groupby("task").cumcount()
    bought, in_stock = np.ones(n_items, int), np.bincount(row)
    known, accuracies = np.flatnonzero(~np.isnan(study.truth)), {}
    for step in range(ROUNDS_A_VOTE, most * ROUNDS_A_VOTE + 1):
        n_votes, part = divmod(step, ROUNDS_A_VOTE)
        is_scored, need = n_votes >= 3 and not part, -bought
        if by_priority or is_scored:
            votes = read_long(frame[turn < bought[row]])
            # Dawid-Skene has nothing to compare until some item has two votes.
            usable = rule if bought.max() > 1 else rules.Vote()
            model = Combiner("precomputed", usable, classes=study.classes).fit(votes)
        if is_scored:
            accuracies[n_votes] = study.scores(model.predict_support(votes), known)[0]
        if by_priority:
            need = np.array(item_table(model, votes)["priority"])
        order = np.lexsort((rng.random(n_items), -need.round(12)))
        budget = (step + 1) * n_items // ROUNDS_A_VOTE - bought.sum()
        bought[order[(bought < in_stock)[order]][:budget]] += 1
    return accuracies


def buying(folder, n_seeds):
    studies = load_crowds(folder)
    for rule in rules.DawidSkene(), rules.Vote():
        columns = {}
        for name, study in studies.items():
            if len(study.frame) <= 3 * len(study.truth):  # there is nothing to choose
                continue
            even, chosen = (
                pd.DataFrame(
                    replay(study, rule, s, *way) for s in range(n_seeds)
                ).mean()
                for way in ((False, 5), (True, 4))
            )
            columns[name] = {
                "3 even": even[3],
                "3 by priority": chosen[3],
                "gain at 3 (target: mean 2)": chosen[3] - even[3],
                "5 even": even[5],
                "4 by priority": chosen[4],
            }
        rows = pd.DataFrame(columns).T.to_dict("list")
        show(f"{rule}: accuracy by votes an item, over {n_seeds} orders", rows, columns)


def million():
    rng, n_items, n_raters = np.random.default_rng(0), 200_000, 5_000
    truth, task = rng.integers(4, size=n_items), np.arange(n_items).repeat(5)
    worker = rng.integers(1, n_raters // 5, (n_items, 5)).cumsum(axis=1)
    worker = ((worker + rng.integers(n_raters, size=(n_items, 1))) % n_raters).ravel()
    is_right = rng.random(len(task)) < rng.uniform(0.2, 0.9, n_raters)[worker]
    label = np.where(is_right, truth[task], rng.integers(4, size=len(task)))
    frame = pd.DataFrame({"task": task, "worker": worker, "label": label})
    votes = study_of(frame, pd.Series(truth)).votes
    model = Combiner("precomputed", rules.DawidSkene(), classes=range(4))
    fit, _ = timed(lambda: model.fit(votes), 3)
    print(f"{votes}\n  fitting DawidSkene: {fit:.2f} s")
    for table in item_table, member_table:
        seconds, _ = timed(lambda table=table: table(model, votes), 3)
        print(f"  {table.__name__}: {seconds:.2f} s, or {seconds / fit:.2f} of the fit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=5, help="orders of the votes")
    parser.add_argument("--million", action="store_true", help="time both tables")
    arguments = parser.parse_args()
    folder = arguments.folder
    if not (any(folder.glob("crowd/*/label.csv")) if folder else arguments.million):
        parser.error("Give a FOLDER that has crowd/SET/label.csv; see --help.")
    warnings.filterwarnings("ignore", module="skcombine|__main__")  # of thin rounds
    if folder:
        buying(folder, arguments.seeds)
    if arguments.million:
        million()
