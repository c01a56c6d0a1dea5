"""Combine crowd workers and language-model judges, with few true labels or none.

    python benchmarks/raters.py FOLDER [PART ...]

The parts are unlabelled, twenty, chosen, keywords, million and judges.
crowd-kit runs beside skcombine if it is installed. A tie counts as a fair draw among
the tied classes, and a repeated time is the median. FOLDER holds these files:

crowd/SET/label.csv (item, worker, label) and crowd/SET/truth.csv (item, truth)
    Nine crowdsourcing studies, as collected in the GitHub repository
    yuan-li/truth-inference-at-scale (MIT licence), which names them CF, MS, SP,
    ZenCrowd_all, d_jn-product, bluebird, dog, trec and web. The labels are the work of
    those studies' crowd workers and authors. Of a worker's repeats, the first is used.
judges/PANEL.csv (truth, then a column of model-labelled votes for each judge)
    llmbar: 419 pairs and six models in both orders, from princeton-nlp/LLMBar (MIT
    licence). The truth is the work of its authors.
    llmjudge_trec23: 4,423 relevance grades by 33 judges, from
    llm4eval/LLMJudge-benchmark (MIT licence). The truth is the work of NIST's assessors
    for TREC 2023. Three votes are outside the scale, and are read as missing.
keywords/SET.csv (split, truth, then a column of votes for each keyword rule)
    imdb, yelp and youtube from the WRENCH benchmark, as stored in
    stevenan5/balsubramani-freund-uai-2024 (Apache 2.0 licence). The rules and the truth
    are the work of the original studies' authors.
"""

import argparse
import platform
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from speed import peak_megabytes, report, timed

from skcombine import Combiner, VoteTable, rules

try:
    from crowdkit import aggregation as crowdkit
except ImportError:
    crowdkit = None

N_SEEDS = 5
N_DRAWS = 20
# This gives the default's answers, and always gives them the most support.
WEIGHTED_VOTE = rules.WeightedVote(priors="uniform")


class Study(NamedTuple):
    """Real votes. The truth is NaN on the items where it is not known."""

    votes: VoteTable
    truth: np.ndarray
    classes: np.ndarray
    frame: pd.DataFrame  # one row for each vote, with crowd-kit's column names

    def draw(self, n_labels, seed):
        """Split the rows of known truth into those to label and those to test on."""
        known = np.flatnonzero(~np.isnan(self.truth))
        return np.split(np.random.default_rng(seed).permutation(known), [n_labels])

    def labels_on(self, rows):
        """Give a y that is NaN on all other rows."""
        y = np.full(len(self.truth), np.nan)
        y[rows] = self.truth[rows]
        return y

    def support(self, rule, labelled=()):
        """Give a fitted rule's support on all rows."""
        return self.fitted(rule, labelled).predict_support(self.votes)

    def fitted(self, rule, labelled):
        """Fit a rule with the labels of some rows."""
        combiner = Combiner("precomputed", rule, classes=self.classes)
        if not len(labelled):
            combiner.fit(self.votes)
        elif rule.requires_y:
            combiner.fit(self.votes[labelled], self.truth[labelled])
        else:
            combiner.fit(self.votes, self.labels_on(labelled))
        return combiner

    def scores(self, support, rows):
        """Give the accuracy in percent and the log loss on some rows."""
        support, is_true = support[rows], self.truth[rows, None] == self.classes
        is_top = support >= support.max(axis=1, keepdims=True) * (1 - 1e-9)
        accuracy = np.mean(is_top[is_true] / is_top.sum(axis=1))
        likelihoods = support[is_true] / support.sum(axis=1).clip(1e-15)
        return 100 * accuracy, -np.log(likelihoods.clip(1e-15)).mean()

    def accuracy(self, rule, n_labels):
        """Average the accuracy on the other rows over draws of the rows to label."""
        draws = (self.draw(n_labels, s) for s in range(N_DRAWS if n_labels else 1))
        return np.mean(
            [self.scores(self.support(rule, given), rest)[0] for given, rest in draws]
        )


def read_long(frame):
    return VoteTable.from_long(frame, item="task", member="worker", label="label")


def study_of(frame, truth):
    votes = read_long(frame)
    aligned = truth.reindex(votes.item_ids).to_numpy(float)
    return Study(votes, aligned, np.unique(frame["label"]), frame)


def load_crowds(folder):
    studies = {}
    for path in sorted(folder.glob("crowd/*/label.csv")):
        frame = pd.read_csv(path).rename(columns={"item": "task"})
        truth = pd.read_csv(path.with_name("truth.csv"), index_col="item")["truth"]
        frame = frame.drop_duplicates(["task", "worker"])
        studies[path.parent.name] = study_of(frame, truth)
    return studies


def load_panels(folder, kind):
    studies = {}
    for path in sorted(folder.glob(f"{kind}/*.csv")):
        wide = (
            pd.read_csv(path).rename_axis("task").drop(columns="split", errors="ignore")
        )
        truth = wide.pop("truth")
        if truth.dtype.kind not in "if":  # auto.py reads the panel of letters
            continue
        frame = wide.reset_index().melt("task", var_name="worker", value_name="label")
        frame = frame[frame["label"].isin(truth)].astype({"label": truth.dtype})
        studies[path.stem] = study_of(frame, truth)
    return studies


def show(title, rows, columns, digits=1, mean=True):
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(columns))
    if mean:
        table["mean"] = table.mean(axis=1)
    text = table.to_string(float_format=f"{{:.{digits}f}}".format, na_rep="-")
    print(f"{title}\n{text}\n")
    return table


def verdict(target, is_met):
    print(f"  target {'met' if is_met else 'MISSED'}: {target}")


def from_crowdkit(method, frame):
    with warnings.catch_warnings(action="ignore"):  # it uses what pandas deprecates
        return method(frame)


def crowdkit_support(study):
    found = from_crowdkit(crowdkit.DawidSkene().fit_predict_proba, study.frame)
    return found.loc[study.votes.item_ids, study.classes].to_numpy()


def unlabelled(folder):
    studies = load_crowds(folder)

    def scores(support_of):
        return [s.scores(support_of(s), s.draw(0, 0)[1]) for s in studies.values()]

    def scores_of(rule):
        return scores(partial(Study.support, rule=rule))

    found = {"plain vote": scores_of(rules.Vote())}
    if crowdkit:
        found["crowd-kit DawidSkene"] = scores(crowdkit_support)
    found["DawidSkene(n_components=1)"] = scores_of(rules.DawidSkene(n_components=1))
    found["DawidSkene"] = scores_of(rules.DawidSkene())
    accuracies, losses = (
        {name: np.array(row)[:, part] for name, row in found.items()} for part in (0, 1)
    )
    show("accuracy with no labels", accuracies, studies)
    show("log loss", losses, studies, digits=2)
    verdict("mean accuracy of 83.9 or more", accuracies["DawidSkene"].mean() >= 83.9)
    verdict("mean log loss under 0.6", losses["DawidSkene"].mean() < 0.6)


def twenty(folder):
    studies = load_crowds(folder)

    def without_labels(rule, study):
        support = study.support(rule)
        tests = (study.draw(20, seed)[1] for seed in range(N_DRAWS))
        return np.mean([study.scores(support, rows)[0] for rows in tests])

    methods = {
        "plain vote": partial(without_labels, rules.Vote()),
        "WeightedVote()": lambda study: study.accuracy(WEIGHTED_VOTE, 20),
        "DawidSkene, no labels": partial(without_labels, rules.DawidSkene()),
        "DawidSkene": lambda study: study.accuracy(rules.DawidSkene(), 20),
    }
    rows = {name: [*map(method, studies.values())] for name, method in methods.items()}
    title = f"accuracy with 20 labels, on the other items, over {N_DRAWS} draws"
    plain, weighted, before, after = show(title, rows, studies, digits=2).to_numpy()
    verdict("the labels do not lower DawidSkene's mean", after[-1] >= before[-1])
    verdict("the weighted vote is never a point behind", (plain - weighted).max() <= 1)
    verdict("the weighted vote is ahead on the mean", weighted[-1] > plain[-1])


def choices_of_labels(study, support):
    """Pick 100 items in several ways, or a quarter of them in a small study."""
    known = study.draw(0, 0)[1]
    n_labels, truth = min(100, len(known) // 4), study.truth[known]
    sizes = pd.Series(truth).value_counts()
    orders = {
        "random": known,
        "most doubtful": known[support[known].max(axis=1).argsort(kind="stable")],
        "commonest class": known[truth == sizes.idxmax()][: sizes.max() // 2],
        "rarest class": known[truth == sizes.idxmin()][: sizes.min() // 2],
    }
    for name, order in orders.items():
        yield name, order[:n_labels], np.setdiff1d(known, order[:n_labels])


def chosen(folder):
    studies, changes = load_crowds(folder), {}
    for study in studies.values():
        before = study.support(rules.DawidSkene())
        for name, given, rest in choices_of_labels(study, before):
            after = study.support(rules.DawidSkene(), given)
            change = np.subtract(study.scores(after, rest), study.scores(before, rest))
            changes.setdefault(name, []).append(change)
    accuracies, losses = (
        {name: np.array(row)[:, part] for name, row in changes.items()}
        for part in (0, 1)
    )
    show("what the labels add to the accuracy on the other items", accuracies, studies)
    show("what they add to the log loss", losses, studies, digits=2)
    worst = accuracies["most doubtful"].min()
    verdict("labels on doubtful items never cost half a point", worst > -0.5)


def keywords(folder):
    studies = load_panels(folder, "keywords")
    methods = {
        "plain vote": (rules.Vote(), 0),
        "DawidSkene": (rules.DawidSkene(), 0),
        "DawidSkene, 100 labels": (rules.DawidSkene(), 100),
        "NaiveBayes, silence as evidence, 100 labels": (
            rules.NaiveBayes(silence="evidence"),
            100,
        ),
    }

    def accuracy(study, rule, n_labels):
        """Score `predict`, since the way that ties are broken matters here."""
        scores = []
        for seed in range(N_SEEDS if n_labels else 1):
            given, rest = study.draw(n_labels, seed)
            found = study.fitted(rule, given).predict(study.votes)
            scores.append(100 * np.mean((found == study.truth)[rest]))
        return np.mean(scores)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The members .* one class only")
        rows = {
            name: [accuracy(study, *method) for study in studies.values()]
            for name, method in methods.items()
        }
    show("accuracy on the unlabelled items that have a vote", rows, studies)


def simulate_crowd(n_items, n_classes, n_raters=5000, n_votes=5):
    """Give a shuffled long frame and the truth.

    The raters are right 50 to 90% of the time, and each has favourite wrong answers.
    """
    random = np.random.default_rng(0)
    truth = random.integers(n_classes, size=n_items)
    steps = random.integers(1, n_raters // n_votes, (n_items, n_votes))
    first = random.integers(n_raters, size=(n_items, 1))
    raters = ((first + steps.cumsum(axis=1)) % n_raters).ravel()  # none votes twice
    items = np.arange(n_items).repeat(n_votes)
    is_right = random.random(len(items)) < random.uniform(0.5, 0.9, n_raters)[raters]
    habits = random.dirichlet(np.ones(n_classes - 1), n_raters).cumsum(axis=1)
    slips = 1 + (habits[raters, :-1] < random.random((len(items), 1))).sum(axis=1)
    labels = (truth[items] + slips * ~is_right) % n_classes
    frame = pd.DataFrame({"task": items, "worker": raters, "label": labels})
    return frame.sample(frac=1, random_state=0, ignore_index=True), truth


def answers(rule, n_classes, frame):
    votes = read_long(frame)
    combiner = Combiner("precomputed", rule, classes=range(n_classes)).fit(votes)
    return pd.Series(combiner.predict(votes), votes.item_ids)


def million(_):
    peers = {"MajorityVote": rules.Vote(), "DawidSkene": rules.DawidSkene()}

    def percent_right(found, truth):
        return (
            f"{np.mean(found.to_numpy() == truth[found.index.astype(int)]):.2%} right"
        )

    for n_classes, id_type in (2, int), (5, int), (5, str):
        print(
            f"1,000,000 votes, 200,000 items, 5,000 raters, {n_classes} classes, ids "
            f"as {id_type.__name__}, from the frame to the answers, / crowd-kit"
        )
        frame, truth = simulate_crowd(200_000, n_classes)
        frame = frame.astype({"task": id_type, "worker": id_type})
        for peer, rule in peers.items():
            work = partial(answers, rule, n_classes, frame)
            seconds, found = timed(work, repeats=5)
            name = type(rule).__name__
            note = f"{percent_right(found, truth)}, peak {peak_megabytes(work):.0f} MB"
            if not crowdkit:
                print(f"  {name:<42}{seconds * 1e3:>10.1f} ms  {note}")
                continue
            method = getattr(crowdkit, peer)().fit_predict
            base, theirs = timed(partial(from_crowdkit, method, frame), repeats=3)
            report(f"crowd-kit {peer}", base, base, note=percent_right(theirs, truth))
            report(name, seconds, base, 3, note)

    print("ten times the votes, with 5 classes, / the size before")
    frames = [simulate_crowd(n_items, 5)[0] for n_items in (20_000, 200_000, 2_000_000)]
    for rule in peers.values():
        times = [timed(partial(answers, rule, 5, frame), 3)[0] for frame in frames]
        steps = (
            f"to {len(frame):,} {now / before:.1f}x ({now * 1e3:.0f} ms)"
            for frame, now, before in zip(frames[1:], times[1:], times, strict=False)
        )
        print(f"  {type(rule).__name__}: {', '.join(steps)}")


def judges(folder):
    budgets = 0, 20, 50, 200
    fixed = [rules.Vote(), rules.MedianVote()]
    learned = [
        WEIGHTED_VOTE,
        rules.NaiveBayes(),
        rules.NaiveBayes(calibration="discount"),
        rules.BehaviorKnowledgeSpace(),
    ]
    for name, study in load_panels(folder, "judges").items():
        blank = [np.nan] * (len(budgets) - 1)
        rows = {repr(rule): [study.accuracy(rule, 0), *blank] for rule in fixed}
        if crowdkit:
            accuracy, _ = study.scores(crowdkit_support(study), study.draw(0, 0)[1])
            rows["crowd-kit DawidSkene"] = [accuracy, *blank]
        rows["DawidSkene()"] = [study.accuracy(rules.DawidSkene(), n) for n in budgets]
        for rule in learned:
            rows[repr(rule)] = [np.nan, *(study.accuracy(rule, n) for n in budgets[1:])]
        title = f"{name}: accuracy on the other items, over {N_DRAWS} draws of labels"
        show(title, rows, (f"{n} labels" for n in budgets), mean=False)


if __name__ == "__main__":
    in_order = unlabelled, twenty, chosen, keywords, million, judges
    parts = {part.__name__: part for part in in_order}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"Unknown parts {sorted(unknown)}; choose from {list(parts)}.")
    names = arguments.parts or list(parts)
    if names != ["million"] and not any(arguments.folder.glob("crowd/*/label.csv")):
        parser.error(f"{arguments.folder} has no crowd/SET/label.csv; see --help.")
    print(
        f"{joblib.cpu_count()} cores ({platform.machine()}), Python "
        f"{platform.python_version()}, NumPy {np.__version__}, pandas {pd.__version__}"
    )
    warnings.filterwarnings("ignore", "The rare classes")  # as expected of 20 labels
    for name in names:
        print()
        parts[name](arguments.folder)
