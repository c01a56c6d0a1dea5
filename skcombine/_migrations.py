"""All that the package knows of older formats, so that what users stored still opens.

Fitted arrays are reshaped here, and never fitted again.
"""

import inspect
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from skcombine import theory
from skcombine._core.combiner import Combiner
from skcombine._core.cost_decision import LeastCost
from skcombine._core.label_encoded import LabelEncodedClassifier
from skcombine._core.presets import (
    BordaCombiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine._data.outputs import Panel
from skcombine._data.vote_table import VoteTable
from skcombine._decision import Lead
from skcombine._estimator import MIGRATIONS
from skcombine._judges.replies import OLD_DESCRIPTIONS, OLD_FOLDERS
from skcombine._sklearn import final_estimator
from skcombine._wrappers.alpha import CertifiedAlphaClassifier, TunedAlphaClassifierCV
from skcombine._wrappers.base import DecidingWrapper
from skcombine._wrappers.cascade import CascadeClassifier
from skcombine.inspection import _comparison, _displays, _estimates, _explain, _report
from skcombine.inspection._layout import Report
from skcombine.inspection._scores import accuracy_interval
from skcombine.rules._dawid_skene import DawidSkene
from skcombine.rules._outputs import Outputs
from skcombine.rules._posterior import PosteriorRule, make_vetoes_finite
from skcombine.rules._soft_vote import LearnedSoftVote
from skcombine.rules._stack import Stack
from skcombine.rules._vote import Vote
from skcombine.rules._weighted_vote import WeightedVote

#: The classes that older pickles name in modules which have moved since.
_OLD_MODULES: dict[str, dict[str, type]] = {
    "_combiners.borda": {"BordaCombiner": BordaCombiner},
    "_combiners.naive_bayes": {"NaiveBayesCombiner": NaiveBayesCombiner},
    "_combiners.soft_vote": {"SoftVoteCombiner": SoftVoteCombiner},
    "_combiners.voting": {"VotingCombiner": VotingCombiner},
    "_combiners.weighted_vote": {"WeightedVoteCombiner": WeightedVoteCombiner},
    "_lead": {"Lead": Lead},
    "_decision": {"LeastCost": LeastCost},
    "_members.label_encoded": {"LabelEncodedClassifier": LabelEncodedClassifier},
    "_outputs.outputs": {"SparseOutputs": Outputs, "Panel": Panel},
    "_tuning.certified": {"CertifiedAlphaClassifier": CertifiedAlphaClassifier},
    "_tuning.tuned": {"TunedAlphaClassifierCV": TunedAlphaClassifierCV},
}

#: What stood for each argument before it was added.
_ARGUMENTS = {
    "budget": None,
    "early_exit": False,
    "on_error": "raise",
    "reask": False,
    "shrink_to": "chance",
    "silence": "ignore",
}

#: The same for fitted state.
_STATE: dict[type, dict[str, Any]] = {
    Combiner: {"_n_pruned_": 0, "_levels_": None, "_midpoints_": None},
    PosteriorRule: {"_gaps_": None, "_newcomer_": 0.0, "_asked_": None},
    WeightedVote: {"_new_weight_": 0.0, "_tallies_": None},
    DawidSkene: {"_tie_order_": None},
    Stack: {"_means_": None, "_is_used_": None},
    CascadeClassifier: {"_least_cost_": None, "_tallies_": np.empty((2, 0), int)},
}


def _migrate(loaded: Any, version: int) -> None:
    """Turn the state of an older format, just loaded, into today's."""
    state = vars(loaded)
    for kind in type(loaded).__mro__:
        if kind.__module__.startswith("skcombine") and "__init__" in vars(kind):
            for name in _ARGUMENTS.keys() & inspect.signature(kind).parameters:
                state.setdefault(name, _ARGUMENTS[name])
            break
    if isinstance(loaded, Stack):  # only a subclass could state another level
        state.setdefault("level", "score" if loaded.level == "score" else "probability")
    if isinstance(loaded, DawidSkene):
        del state["random_state"]
    if isinstance(loaded, VoteTable):
        state.setdefault("_confidence", None)
        if state.get("_member_ids") is None:  # format 3 passed the lack on
            state["_member_ids"] = np.array(state["member_names"], object)
    if not any(name.endswith("_") for name in state):
        return
    for kind, defaults in _STATE.items():
        if isinstance(loaded, kind):
            state.update(defaults | state)
    if isinstance(loaded, Combiner) and version == 1:
        _move_state_to_rule(loaded)
    elif isinstance(loaded, PosteriorRule):
        state["_evidence_"] = state["_evidence_"].copy()  # it may be mapped read-only
        make_vetoes_finite(state["_evidence_"], state["_bias_"], state["_gaps_"])
    elif isinstance(loaded, LearnedSoftVote):
        state["_factors_"] = state["_factors_"].reshape(2, -1).T
    elif isinstance(loaded, DecidingWrapper) and version < 3:
        state["_members_at_fit_"] = final_estimator(loaded.estimator_).estimators_
    elif isinstance(loaded, CascadeClassifier) and version < 3:
        alpha = final_estimator(loaded.estimator_).alpha
        floors = state["_floors_"]
        if floors is None:  # only they were kept, and alpha may have changed since
            alpha = None
        elif alpha is None:
            alpha = dict(zip(loaded.classes_, floors.round(6), strict=True))
        state["_alpha_"] = alpha


def _move_state_to_rule(combiner: Any) -> None:
    """Format 1 had no rule objects, and kept what they learn on the combiner."""
    state = vars(combiner)
    state["_class_counts_"] = state.pop("_frequencies_")
    state["_header_"] = tuple(state.get("feature_names_in_", ())) or None
    state["_rule_"] = Vote()  # never used by a preset that follows its arguments
    if "_bias_" in state:
        is_soft = "_factors_" in state
        rule = LearnedSoftVote() if is_soft else combiner._new_rule()  # noqa: SLF001
        for name in state.keys() & {"_evidence_", "_factors_", "_bias_"}:
            setattr(rule, name, state.pop(name))
        for name in state.keys() & combiner._rule_attributes:  # noqa: SLF001
            setattr(rule, name, state[name])
        _migrate(rule, 1)
        combiner._store(combiner._fitted()._replace(rule=rule))  # noqa: SLF001


def _describe_as_in_format_2(value: Any) -> str | None:
    """Describe a time or an object for the key that format 2 gave a judge's row.

    It wrote NumPy's times as they print, and knew any other object by its pickle.
    """
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return f"time {value}" if is_time else None


MIGRATIONS.append(_migrate)
OLD_DESCRIPTIONS.append(_describe_as_in_format_2)
OLD_FOLDERS.append("..")  # under a joblib.Memory of a Path
for _name in "_bounds", "_extremes", "_simulation":
    sys.modules[f"skcombine.theory.{_name}"] = theory
for _path, _classes in _OLD_MODULES.items():
    _module = sys.modules.setdefault(
        f"skcombine.{_path}", ModuleType(f"skcombine.{_path}")
    )
    vars(_module).update(_classes)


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
    best = shown["best_member"]
    n_rows = shown["n_rows"]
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
