"""Combine crowds, LLM judges, services and keyword rules, with few true labels or none.

    python benchmarks/labels.py [PART ...] --data FOLDER

Accuracy is in percent, on the rows that were not labelled, over 20 draws of those that
were. A tie of the plain or the median vote counts as a fair draw, and every other rule
answers by `predict`. crowd-kit runs beside skcombine if it is installed. loader.py
names and credits the data.
"""

from collections import defaultdict

import loader
import numpy as np
import pandas as pd
from harness import main, optional, show, target

from skcombine import Combiner, FreeFormCombiner, VoteTable, rules
from skcombine.inspection import item_table

MOST_TEST_ROWS, ROUNDS_A_VOTE = 5000, 4
KINDS = "judges", "services", "keywords"
BEST = "best member"


def fitted(study, rule, given=(), only_labelled=False):
    """Fit a rule with the labels of the given rows, on those rows or on all."""
    model = Combiner("precomputed", rule, classes=study.classes)
    if not len(given):
        return model.fit(study.votes)
    if only_labelled:
        return model.fit(study.votes[given], study.truth[given])
    return model.fit(study.votes, study.labels_on(given))


def scores(study, support, rows):
    """Give the accuracy, with ties as fair draws, and the log loss of some rows."""
    is_true = study.truth[rows, None] == study.classes
    is_top = support >= support.max(axis=1, keepdims=True) * (1 - 1e-9)
    likelihoods = support[is_true] / support.sum(axis=1).clip(1e-15)
    accuracy = np.mean(is_top[is_true] / is_top.sum(axis=1))
    return 100 * accuracy, -np.log(likelihoods.clip(1e-15)).mean()


def model_scores(study, model, rows):
    return scores(study, model.predict_support(study.votes[rows]), rows)


def percent_right(study, rule, given, rest, only_labelled=False):
    if rule == BEST:
        is_right = study.votes == study.truth[:, None]
        best = is_right[given].sum(axis=0).argmax()
        return scores(study, study.votes[rest, best, None] == study.classes, rest)[0]
    model = fitted(study, rule, given, only_labelled)
    if isinstance(rule, rules.Vote | rules.MedianVote):
        return model_scores(study, model, rest)[0]
    return 100 * np.mean(model.predict(study.votes[rest]) == study.truth[rest])


def draws(run, study, n_labels):
    n_draws = run.size(20, 1) if n_labels else 1
    return [study.draw(n_labels, seed) for seed in range(n_draws)]


def accuracy(run, study, rule, n_labels, only_labelled=False, most=None):
    """Average over the draws of the labels, on at most ``most`` other rows."""
    return np.mean(
        [
            percent_right(study, rule, given, rest[:most], only_labelled)
            for given, rest in draws(run, study, n_labels)
        ]
    )


def accuracy_without_labels(run, study, rule, n_labels):
    """Score a fit with no labels, on the rows that ``accuracy`` would test on."""
    is_right = fitted(study, rule).predict(study.votes) == study.truth
    rests = (rest for _, rest in draws(run, study, n_labels))
    return 100 * np.mean([is_right[rest].mean() for rest in rests])


def all_studies(run):
    """Read the nine crowds and the twelve panels, each as a VoteTable."""
    studies = {f"crowds/{name}": study for name, study in loader.crowds(run).items()}
    return studies | {n: p.sparse() for n, p in loader.panels(run, *KINDS).items()}


def by_kind(title, rows, columns):
    """Print a row for each study, and the means of each kind. Give both tables."""
    table = show(title, rows, columns, 2)
    means = table.groupby(lambda name: name.split("/")[0], sort=False).mean()
    means.loc["all"] = table.mean()
    print(means.round(2).to_string(), end="\n\n")
    return table, means


def unlabelled(run):
    compared = rules.Vote(), rules.DawidSkene(), rules.Auto()
    rows = {
        name: [accuracy(run, study, rule, 0) for rule in compared]
        for name, study in all_studies(run).items()
    }
    _, means = by_kind("Accuracy with no labels", rows, ["Vote", "DawidSkene", "Auto"])
    behind = means[["Vote", "DawidSkene"]].max(axis=1) - means["Auto"]
    for kind in "crowds", *KINDS:
        most = 1 if kind == "judges" else 0.5
        target(f"{kind}: Auto behind the better", behind[kind], at_most=most)


def few(run):
    studies, auto = all_studies(run), rules.Auto()
    for n_labels in run.size([20, 50, 200], [20]):
        rows = {
            name: [
                accuracy(run, study, auto, n_labels),
                accuracy(run, study, auto, n_labels, only_labelled=True),
                accuracy_without_labels(run, study, auto, n_labels),
            ]
            for name, study in studies.items()
        }
        columns = ["all rows", "labelled rows", "no labels"]
        table, means = by_kind(f"Auto, with {n_labels} random labels", rows, columns)
        gain = table["all rows"] - table["labelled rows"]
        target("gain from the other rows", gain.mean(), at_least=0)
        target("on the worst set", gain.min(), at_least=-2)
        gain = means["all rows"]["crowds"] - means["no labels"]["crowds"]
        target("on the crowds, gain over no labels", gain, at_least=0)


def doubtful(run):
    """Label the 200 closest votes, or a quarter of a small study."""
    compared = rules.Auto(), rules.WeightedVote(), rules.NaiveBayes()
    cases = [(rule, only_labelled) for only_labelled in (0, 1) for rule in compared]

    def gains(study, seed):
        known = study.draw(0, seed)[1]
        shares = np.sort(fitted(study, rules.Vote()).predict_support(study.votes))[
            known
        ]
        order = np.argsort((shares[:, -1] - shares[:, -2]).round(9), kind="stable")
        given, rest = np.split(known[order], [min(200, len(known) // 4)])
        plain = percent_right(study, rules.Vote(), given, rest)
        return [percent_right(study, r, given, rest, only) - plain for r, only in cases]

    rows = {
        name: np.mean([gains(study, seed) for seed in range(run.size(5, 1))], axis=0)
        for name, study in all_studies(run).items()
    }
    columns = [f"{rule}, labelled rows" if only else f"{rule}" for rule, only in cases]
    table, _ = by_kind("Points over the plain vote", rows, columns)
    for name in columns[:3]:
        target(f"{name}, on average", table[name].mean(), at_least=0)
        target("on the worst set", table[name].min(), at_least=-5)


def compare_on_labelled_rows(run, studies, n_labels):
    compared = rules.Vote(), BEST, rules.WeightedVote(), rules.Auto()
    rows = {
        name: [
            accuracy(
                run, study, rule, n_labels, only_labelled=True, most=MOST_TEST_ROWS
            )
            for rule in compared
        ]
        for name, study in studies.items()
    }
    columns = ["Vote", BEST, "WeightedVote", "Auto"]
    return by_kind(f"Accuracy from {n_labels} labelled rows", rows, columns)[0]


def panels(run):
    studies = loader.panels(run, *KINDS)
    for n_labels, wanted in run.size({20: 78.3, 50: 79.8, 200: 80.8}, {20: 0}).items():
        table = compare_on_labelled_rows(run, studies, n_labels)
        gap = table[["Vote", BEST]].max(axis=1) - table["Auto"]
        target("Auto's mean", table["Auto"].mean(), at_least=wanted)
        target("its widest gap to the vote or the best member", gap.max(), at_most=4)
    name = "judges/mmlu_pro"
    compare_on_labelled_rows(run, {name: studies[name]}, 2000)


def graders(run):
    """Simulate five graders, who are fair, all one grade too lenient, or mixed."""
    random, studies = np.random.default_rng(0), {}
    y = random.integers(5, size=run.size(3000, 100))
    for name, offsets in {"fair": 0, "lenient": 1, "mixed": [1, 1, 0, -1, 0.5]}.items():
        noise = random.normal(0, 0.4, (len(y), 1)) + random.normal(0, 0.5, (len(y), 5))
        votes = np.round(y[:, None] + offsets + noise).clip(0, 4)
        studies[f"graders/{name}"] = loader.Study(votes, y, np.arange(5))
    for n_labels in run.size([20, 200], [20]):
        compare_on_labelled_rows(run, studies, n_labels)


def confidences(run):
    studies, rows = loader.panels(run, "services"), defaultdict(list)
    for study in studies.values():
        for name, stated in ("labels", None), ("with confidences", study.confidence):
            votes = VoteTable.from_wide(study.votes, confidence=stated)
            own = study._replace(votes=votes)
            rows[name].append(
                accuracy(run, own, rules.Auto(), 1000, only_labelled=True)
            )
    table = show("Auto on the services, from 1,000 labels", rows, studies, mean=True)
    target("points that confidences add", table["mean"].diff().iloc[1], at_least=1)


def crowdkit_scores(crowdkit, study):
    found = crowdkit.DawidSkene().fit_predict_proba(study.frame)
    known = study.draw(0, 0)[1]
    support = found.loc[study.votes.item_ids, study.classes].to_numpy()
    return scores(study, support[known], known)


def show_scores(title, found, columns):
    """Print a dict of lists of (accuracy, log loss), as two tables."""
    for part, measure in enumerate(["accuracy", "log loss"]):
        rows = {name: np.array(own)[:, part] for name, own in found.items()}
        show(f"{title}: {measure}", rows, columns, digits=2, mean=True)


def crowds(run):
    studies, found = loader.crowds(run), defaultdict(list)
    crowdkit, dawid_skene = optional("crowdkit.aggregation"), rules.DawidSkene()
    for study in studies.values():
        known = study.draw(0, 0)[1]
        for rule in rules.Vote(), rules.DawidSkene(n_components=1), dawid_skene:
            found[repr(rule)].append(model_scores(study, fitted(study, rule), known))
        if crowdkit:
            found["crowd-kit"].append(crowdkit_scores(crowdkit, study))
    show_scores("No labels", found, studies)

    rows = {
        name: [
            accuracy(run, study, rules.Vote(), 20),
            accuracy_without_labels(run, study, dawid_skene, 20),
            accuracy(run, study, dawid_skene, 20),
            accuracy(run, study, rules.WeightedVote(), 20, only_labelled=True),
            accuracy(run, study, rules.Auto(), 200, only_labelled=True),
        ]
        for name, study in studies.items()
    }
    columns = ["Vote", "DawidSkene", "with 20", "WeightedVote, 20", "Auto, 200"]
    table = show("Accuracy with some labels", rows, columns, digits=2)
    print(table.mean().round(2).to_string())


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


def chosen(run):
    studies, changes = loader.crowds(run), defaultdict(list)
    for study in studies.values():
        before = fitted(study, rules.DawidSkene())
        support = before.predict_support(study.votes)
        for name, given, rest in choices_of_labels(study, support):
            after = fitted(study, rules.DawidSkene(), given)
            new, old = (model_scores(study, model, rest) for model in (after, before))
            changes[name].append(np.subtract(new, old))
    show_scores("What the labels add to Dawid-Skene", changes, studies)


def replay(study, rule, seed, by_priority, most):
    """Buy votes in rounds. Give the accuracy at 3 to ``most`` votes an item."""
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
            so_far = study._replace(votes=loader.read_long(frame[turn < bought[row]]))
            # Dawid-Skene has nothing to compare until some item has two votes.
            model = fitted(so_far, rule if bought.max() > 1 else rules.Vote())
        if is_scored:
            accuracies[n_votes] = model_scores(so_far, model, known)[0]
        if by_priority:
            need = np.array(item_table(model, so_far.votes)["priority"])
        order = np.lexsort((rng.random(n_items), -need.round(12)))
        budget = (step + 1) * n_items // ROUNDS_A_VOTE - bought.sum()
        bought[order[(bought < in_stock)[order]][:budget]] += 1
    return accuracies


def buying(run):
    """Buy votes evenly, or by item_table's priority, with no true label.

    Every item gets one vote. Each round then refits the rule and buys the next vote of
    a quarter of the items. An item whose real votes have run out is passed over.
    """
    studies, seeds = loader.crowds(run), range(run.size(5, 1))
    for rule in rules.DawidSkene(), rules.Vote():
        rows = {}
        for name, study in studies.items():
            if len(study.frame) <= 3 * len(study.truth):  # there is nothing to choose
                continue
            even = pd.DataFrame(replay(study, rule, s, False, 5) for s in seeds).mean()
            best = pd.DataFrame(replay(study, rule, s, True, 4) for s in seeds).mean()
            rows[name] = [even[3], best[3], even[5], best[4]]
        rows["mean"] = np.mean([*rows.values()], axis=0)
        columns = ["3 evenly", "3 by priority", "5 evenly", "4 by priority"]
        show(f"{rule}: accuracy by votes an item", rows, columns)


def show_cases(run, studies, cases):
    """Print the accuracy of each (rule, labels), fitted on the labelled rows alone."""
    rows = {
        f"{rule}, {n_labels} labels": [
            accuracy(run, study, rule, n_labels, only_labelled=rule.requires_y)
            for study in studies.values()
        ]
        for rule, n_labels in cases
    }
    show("Accuracy", rows, studies)


def keywords(run):
    studies = {name: p.sparse() for name, p in loader.panels(run, "keywords").items()}
    cases = [(rule, 0) for rule in (rules.Vote(), rules.DawidSkene(), rules.Auto())]
    silence = rules.NaiveBayes(silence="evidence")
    cases += [(rule, 100) for rule in (rules.DawidSkene(), silence, rules.Auto())]
    show_cases(run, studies, cases)


def judges(run):
    studies = loader.panels(run, "judges")
    fixed = rules.Vote(), rules.MedianVote(), rules.DawidSkene(), rules.Auto()
    learned = rules.Auto(), rules.WeightedVote(), rules.NaiveBayes()
    cases = [(rule, 0) for rule in fixed] + [(rules.DawidSkene(), 50)]
    cases += [(rule, n) for n in run.size([20, 50, 200], [20]) for rule in learned]
    show_cases(run, studies, cases)
    if crowdkit := optional("crowdkit.aggregation"):
        found = [crowdkit_scores(crowdkit, p.sparse())[0] for p in studies.values()]
        show("Accuracy with no labels", {"crowd-kit's Dawid-Skene": found}, studies)


def free_form(run):
    """Learn weights from 200 of MMLU-Pro's answers. The best model is in hindsight."""
    X = pd.read_csv(loader.files(run, "judges/mmlu_pro.csv")[0])
    y, rows = X.pop("truth"), {}
    for seed in range(run.size(10, 1)):
        order = np.random.default_rng(seed).permutation(len(X))
        train, test = ((X.iloc[r], y.iloc[r]) for r in np.split(order, [200]))
        learned = FreeFormCombiner("precomputed", weights="learned").fit(*train)
        plain = FreeFormCombiner("precomputed")
        best = test[0].eq(test[1], axis=0).mean().max()
        rows[f"split {seed}"] = [learned.score(*test), best, plain.score(*test)]
    rows["mean"] = np.mean([*rows.values()], axis=0)
    show("Share right", rows, ["learned weights", "best model", "plain vote"], 3)


PARTS = [unlabelled, few, doubtful, panels, graders, confidences]
PARTS += [crowds, chosen, buying, keywords, judges, free_form]

if __name__ == "__main__":
    main(__doc__, PARTS)
