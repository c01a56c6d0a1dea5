"""Store results of skcombine.inspection, each beside its values in built-in types.

    PYTHONPATH=<a checkout of a release> python record_inspection.py FOLDER

Run it with the release that FOLDER is named for. What that release lacks is left out.
A display is stored without its figure, which only its own matplotlib could open.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import skcombine
from skcombine import inspection


def results():
    """Give a function for each result, by name."""
    rng = np.random.default_rng(0)
    y = (rng.random(200) < 0.3).astype(int)
    noise = rng.normal(size=(200, 3))
    proba = pd.DataFrame(expit(2 * y[:, None] - 1.5 + noise), columns=["a", "b", "c"])
    votes = proba.round().mask(rng.random(proba.shape) < 0.1)
    some = np.where(np.arange(200) < 60, y, np.nan)
    vote = skcombine.VotingCombiner("precomputed", alpha=0.6).fit(votes, y)

    def soft():
        return skcombine.SoftVoteCombiner("precomputed_binary").fit(proba, y)

    def cost():
        costs = {"error_cost": {1: 5}, "reject_cost": 0.5}
        return skcombine.LeastCostClassifierCV(soft(), **costs).fit(proba, y)

    def oracle():
        return inspection.member_outputs(vote, votes, y, level="oracle")

    def display(kind, *arguments):
        shown = getattr(inspection, kind).from_estimator(*arguments)
        for name in [name for name in vars(shown) if name.endswith("_")]:
            delattr(shown, name)
        return shown

    def comparison():
        rules = [skcombine.rules.Vote(), skcombine.rules.WeightedVote()]
        return inspection.compare_rules(vote, votes, y, rules=rules)

    report = inspection.ensemble_report
    return {
        "report": lambda: report(vote, votes, y),
        "report-unlabelled": lambda: report(vote, votes),
        "report-scoring": lambda: report(soft(), proba, y, scoring="roc_auc"),
        "report-cost": lambda: report(cost(), proba, y),
        "report-changes": lambda: report(soft(), proba.assign(b=0.5), reference=proba),
        "explain": lambda: inspection.explain(vote, votes[5:12]),
        "explain-soft": lambda: inspection.explain(soft(), proba[:3]),
        "explain-cost": lambda: inspection.explain(cost(), proba[:6]),
        "comparison": comparison,
        "items": lambda: inspection.item_table(vote, votes[:5]),
        "members": lambda: inspection.member_table(vote, votes, y),
        "rate": lambda: inspection.estimate_rate(votes, some, label=1),
        "mean": lambda: inspection.estimate_mean(proba, some),
        "agreement": lambda: inspection.krippendorff_alpha(votes),
        "diversity": lambda: inspection.diversity(oracle()),
        "pairwise": lambda: inspection.pairwise_diversity(oracle()),
        "oracle": lambda: oracle()[:20],
        "oracle-rearranged": lambda: oracle()[:10].repeat(2, axis=0),
        "reject-curve": lambda: display("RejectCurveDisplay", vote, votes, y),
        "cost-curve": lambda: display("CostCurveDisplay", vote, votes, y),
        "diversity-map": lambda: display("DiversityDisplay", vote, votes, y),
        "member-plot": lambda: display("MemberDisplay", vote, votes, y),
        "member-plot-cost": lambda: display("MemberDisplay", cost(), proba, y),
    }


def values_of(result):
    """Give what a user can read from a result."""
    if hasattr(result, "to_dict"):
        return result.to_dict()
    if hasattr(result, "plot"):
        return [line.get_xydata().tolist() for line in result.plot().ax_.lines]
    if hasattr(result, "_asdict"):
        return result._asdict()
    if getattr(result, "is_cast", None) is not None:
        return np.where(result.is_cast, np.asarray(result), np.nan).tolist()
    return np.asarray(result).tolist() if isinstance(result, np.ndarray) else result


def main(folder):
    stored = {}
    for name, make in results().items():
        try:
            result = make()
        except (AttributeError, TypeError, ValueError) as error:
            print(f"left out {name}: {error}")
        else:
            stored[name] = pickle.dumps(result, protocol=5), values_of(result)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "inspection.pickles").write_bytes(pickle.dumps(stored, protocol=5))


if __name__ == "__main__":
    main(sys.argv[1])
