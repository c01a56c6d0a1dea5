"""Opening the results of `skcombine.inspection` that earlier releases pickled."""

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from skcombine.inspection import _comparison, _displays, _estimates, _explain, _report
from skcombine.inspection._layout import Report
from skcombine.inspection._scores import accuracy_interval

_MOVED = {
    _comparison: ["_comparison.table"],
    _estimates: ["_rate", "_mean"],
    _displays: [
        "_plots.cost_curve",
        "_plots.diversity",
        "_plots.members",
        "_plots.member_scores",
        "_plots.reject_curve",
        "_cost_curve_display",
        "_diversity_display",
        "_member_display",
        "_reject_curve_display",
    ],
    ModuleType("_oracle"): ["_oracle"],
}


def _loading_as(kind: type, upgrade: Callable[[Any, dict[str, Any]], None]) -> type:
    """Make a stand-in for an old class, whose instances load as ``kind``."""

    class StandIn:
        def __setstate__(self, state: dict[str, Any]) -> None:
            self.__class__ = kind
            upgrade(self, state)

    return StandIn


def _upgrade_report(report: Any, state: dict[str, Any]) -> None:
    stored = {"changes": [], "uninformative": []} | state["_findings"]
    absent = [*_report.LABELLED_KEYS, "wrapper", "decision", "n_distinct_members"]
    shown = dict.fromkeys(absent) | {"n_unlabelled": 0, "per_class": {}} | stored
    best, n_rows = shown["best_member"], shown["n_rows"]
    if "score" not in stored:  # release 0.1 compared the best member on all rows
        shown.update(score=shown["accuracy"], n_compared=n_rows)
        top = {"score": best["accuracy"], "ensemble_score": shown["accuracy"]}
        shown["best_scoring_member"] = best | top
        shown["members"] = [
            member
            | {
                "n_votes": round(member["coverage"] * n_rows),
                "score": member["selective_accuracy"],
                "ensemble_score_without": member["ensemble_accuracy_without"],
            }
            for member in shown["members"]
        ]
    n_reference = state.get("_n_reference", 0)
    if "decision" not in stored:  # before release 0.3
        if best and shown["scoring"] in (None, "accuracy"):
            n_votes = {member["name"]: member["n_votes"] for member in shown["members"]}
            shown["gap_interval"] = accuracy_interval(
                best["n_only_ensemble_right"],
                best["n_only_member_right"],
                shown.get("n_compared", n_votes[best["name"]]),
            )
        if shown["wrapper"] == "LeastCostClassifierCV":
            shown["caution"] = (
                "The ensemble's answers weigh your costs and the members' do not."
            )
    report.__init__(shown, n_reference, state.get("_may_be_in_sample", False))
    vars(report)["_findings"] = stored


def _upgrade_explanation(explanation: Any, state: dict[str, Any]) -> None:
    if "_costs" not in state:  # release 0.2 gave no costs, and no member's numbers
        unknown = np.full(len(state["_rows"]), np.nan)
        state.update(_costs=None, _stated=unknown, _subject=state["_lead"].winner)
        state["_kinds"] = [""] * len(state["_names"])
        state["_is_overruled"] &= not state["_weighs_costs"]
    vars(explanation).update(state)


for module, old_names in _MOVED.items():
    for name in old_names:
        sys.modules[f"skcombine.inspection.{name}"] = module
vars(_report)["_Report"] = _loading_as(Report, _upgrade_report)
vars(_explain).update(
    _Explanation=_loading_as(_explain.Explanation, _upgrade_explanation),
    _Costs=SimpleNamespace,
)
# A named tuple, which is now a plain one.
vars(_displays)["MemberScores"] = type("", (), {"__new__": lambda _, *fields: fields})
vars(sys.modules["skcombine.inspection._oracle"]).update(
    _Oracle=np.ndarray,
    oracle_array=lambda is_right, is_cast: np.where(is_cast, is_right, np.nan),
)
