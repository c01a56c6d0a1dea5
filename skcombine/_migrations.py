"""All that the package knows of older formats, so that what users stored still opens.

Fitted arrays are reshaped here, and never fitted again. The file has four parts:
estimators, inspection results, stored replies, and the paths that old pickles name.
"""

import inspect
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import joblib
import numpy as np

from skcombine import inspection, theory
from skcombine._core import presets
from skcombine._core.cache import unpack
from skcombine._core.combiner import Combiner
from skcombine._core.cost_decision import LeastCost
from skcombine._core.label_encoded import LabelEncodedClassifier
from skcombine._core.view import floors_at, unwrap
from skcombine._data.outputs import Panel
from skcombine._data.vote_table import VoteTable
from skcombine._decision import Lead, floor_of
from skcombine._estimator import MIGRATIONS, VersionedMixin
from skcombine._judges.judge import Judge
from skcombine._judges.replies import OLD_STORES, digest
from skcombine._sklearn import final_estimator
from skcombine._wrappers.alpha import CertifiedAlphaClassifier, TunedAlphaClassifierCV
from skcombine._wrappers.base import DecidingWrapper, Wrapper, snapshot
from skcombine._wrappers.cascade import CascadeClassifier
from skcombine.inspection._comparison import Comparison
from skcombine.inspection._estimates import _Mean, _Rate
from skcombine.inspection._explain import Explanation
from skcombine.inspection._layout import Report
from skcombine.inspection._report import LABELLED_KEYS
from skcombine.inspection._scores import accuracy_interval
from skcombine.metrics import _RejectScorer
from skcombine.rules._auto import Auto
from skcombine.rules._dawid_skene import DawidSkene
from skcombine.rules._outputs import Outputs
from skcombine.rules._posterior import PosteriorRule, make_vetoes_finite
from skcombine.rules._soft_vote import LearnedSoftVote
from skcombine.rules._stack import Stack
from skcombine.rules._vote import Vote
from skcombine.rules._weighted_vote import WeightedVote

# Estimators and rules

#: What stood for each argument before it was added.
_ARGUMENTS = {
    "budget": None,
    "class_weight": None,
    "early_exit": False,
    "on_change": "reuse",
    "on_error": "raise",
    "reask": False,
    "shrink_to": "chance",
    "silence": "ignore",
}

#: The same for fitted state.
_STATE: dict[type, dict[str, Any]] = {
    Combiner: {
        "_n_pruned_": 0,
        "_levels_": None,
        "_midpoints_": None,
        "_has_labels_": True,
        "_is_crowd_": False,
        "_ties_by_member_": False,
        "_is_unsorted_": False,
    },
    PosteriorRule: {"_gaps_": None, "_newcomer_": 0.0, "_asked_": None, "_tilt_": None},
    WeightedVote: {"_new_weight_": 0.0, "_tallies_": None},
    DawidSkene: {"_tie_order_": None, "_only_breaks_ties_": False},
    Auto: {"_tie_order_": None, "_has_labels_": True},
    Stack: {"_means_": None, "_is_used_": None},
    CascadeClassifier: {"_tallies_": np.empty((2, 0), int)},
}


def _migrate(loaded: Any, version: int) -> None:
    """Turn the state of an older format, just loaded, into today's."""
    state = vars(loaded)
    for kind in type(loaded).__mro__:
        if kind.__module__.startswith("skcombine") and "__init__" in vars(kind):
            for name in _ARGUMENTS.keys() & inspect.signature(kind).parameters:
                state.setdefault(name, _ARGUMENTS[name])
            break
    if "rule" in state and state["rule"] is None and isinstance(loaded, Combiner):
        state["rule"] = Vote(tie_break="first", share_of="all")
    if isinstance(loaded, Stack):  # only a subclass could state another level
        state.setdefault("level", "score" if loaded.level == "score" else "probability")
    if isinstance(loaded, DawidSkene):
        arguments = inspect.signature(type(loaded)).parameters
        if "random_state" not in arguments:  # a user's subclass may still take one
            del state["random_state"]
    if isinstance(loaded, DecidingWrapper) and state.get("cv", 5) is None:
        state["cv"] = 5  # None now follows the combiner
    if isinstance(loaded, Judge):
        state["_most_unparsed"] = 1.0
    if isinstance(loaded, CascadeClassifier) and loaded.budget is not None:
        state["max_changed"] = "auto"  # a budget needs the default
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
        state["_borrows_"] = loaded.shrink_to == "average"
        state["_evidence_"] = state["_evidence_"].copy()  # it may be mapped read-only
        make_vetoes_finite(state["_evidence_"], state["_bias_"], state["_gaps_"])
    elif isinstance(loaded, Auto):
        state["_reads_silence_"] = state["silence"] == "evidence"
        _add_reach(state["_scales_"])
    elif isinstance(loaded, LearnedSoftVote):
        state["_factors_"] = state["_factors_"].reshape(2, -1).T
    elif isinstance(loaded, Wrapper):
        state.pop("_members_at_fit_", None)
        state["_snapshot_"] = snapshot(loaded.estimator_)
        if isinstance(loaded, CascadeClassifier):
            _move_state_to_snapshot(state)


def _move_state_to_snapshot(cascade: dict[str, Any]) -> None:
    """A cascade kept its own rule and decision, since its estimator's could change."""
    inner = final_estimator(cascade["_snapshot_"])
    if isinstance(inner, Wrapper):
        vars(inner)["_snapshot_"] = snapshot(inner.estimator_)
    view = unwrap(inner)
    vars(view.combiner).update(_rule_=cascade.pop("_rule_"), _rule_type=None)
    for name, value in (cascade.pop("_least_cost_", None) or {}).items():
        setattr(inner, name if name in vars(inner) else f"_{name}_", value)
    floors = cascade.pop("_floors_")
    alpha = cascade.pop("_alpha_", view.decision.alpha)  # format 2 had only the floors
    current: Any = floors_at(alpha, inner.classes_, view.rule)
    if floors is None:
        alpha = None
    elif not np.array_equal(floors, current):
        alpha = dict(zip(inner.classes_.tolist(), floors / floor_of(1), strict=True))
    vars(inner).update(dict.fromkeys(vars(inner).keys() & {"alpha", "alpha_"}, alpha))


def _add_reach(scales: dict[str, Any]) -> None:
    """Take the range of Auto's confidences and lone scores from their quantiles."""
    is_watched = scales["rank"]
    quantiles = scales.get("quantiles", 0.0)
    if "offset" in scales:
        is_lone = scales["offset"].any(axis=1)
        quantiles = np.where(is_lone[:, None], scales["score quantiles"], quantiles)
        is_watched = is_watched | is_lone
    if is_watched.any():
        scales["reach"] = np.abs(quantiles).max(axis=1).clip(scales["rank"])
        scales["n_stated"] = scales["n_votes"] * is_watched
        scales["shares"] = np.mean(np.abs(quantiles - 0.5) <= 0.5, axis=1) > 0.5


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


def _load_scorer(scorer: Any, state: dict[str, Any]) -> None:
    """Up to format 3, a scorer carried no format number."""
    VersionedMixin.__setstate__(scorer, {"_format_version": 3} | state)


MIGRATIONS.append(_migrate)
_RejectScorer.__setstate__ = _load_scorer  # type: ignore[method-assign, assignment]


# Inspection results, which carry no format number


def _load_report(report: Any, state: dict[str, Any]) -> None:
    """Work out what to print, from the findings of any release."""
    vars(report).update(state)
    if "_shown" in state:
        return
    stored = {"changes": [], "uninformative": []} | state["_findings"]
    absent = [*LABELLED_KEYS, "wrapper", "decision", "n_distinct_members"]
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


def _load_explanation(explanation: Any, state: dict[str, Any]) -> None:
    if "_costs" not in state:  # release 0.2 gave no costs, and no member's numbers
        unknown = np.full(len(state["_rows"]), np.nan)
        state.update(_costs=None, _stated=unknown, _subject=state["_lead"].winner)
        state["_kinds"] = [""] * len(state["_names"])
        state["_is_overruled"] &= not state["_weighs_costs"]
    vars(explanation).update(state)


Report.__setstate__ = _load_report  # type: ignore[attr-defined]
Explanation.__setstate__ = _load_explanation  # type: ignore[attr-defined]


# Stored replies


def _describe_as_in_format_2(value: Any) -> str | None:
    """Describe a time or an object for the key that format 2 gave a judge's row.

    It wrote NumPy's times as they print, and knew any other object by its pickle.
    """
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return f"time {value}" if is_time else None


def _replies_in_files(
    folder: Path, cache_key: Any, rows: dict[str, Any]
) -> dict[str, Any]:
    """Load replies by key from formats 2 and 3, which gave each a folder of its own."""
    # Under a joblib.Memory of a Path, format 2 left out the first subfolder.
    places = [folder / "joblib/skcombine-replies", folder / "skcombine-replies"]
    found = {}
    if places := [*filter(Path.is_dir, places)]:
        for key, row in rows.items():
            names = [key]
            with suppress(Exception):
                if "-" not in key:  # format 2 had no later draws
                    names.append(digest([cache_key, row], _describe_as_in_format_2))
            for name, place in product(names, places):
                with suppress(Exception):  # absent or damaged
                    found[key] = unpack(joblib.load(place / name / "output.pkl"))
                    break
    return found


OLD_STORES.append(_replies_in_files)


# Old paths

#: Modules that are gone, and one that has all that pickles name in them.
_OLD_MODULES = {
    "_combiners.borda": presets,
    "_combiners.naive_bayes": presets,
    "_combiners.soft_vote": presets,
    "_combiners.voting": presets,
    "_combiners.weighted_vote": presets,
    "inspection._cost_curve_display": inspection,
    "inspection._diversity_display": inspection,
    "inspection._member_display": inspection,
    "inspection._reject_curve_display": inspection,
    "inspection._plots.cost_curve": inspection,
    "inspection._plots.diversity": inspection,
    "inspection._plots.members": inspection,
    "inspection._plots.reject_curve": inspection,
    "theory._bounds": theory,
    "theory._extremes": theory,
    "theory._simulation": theory,
}

#: Other names in old pickles, and what each loads as.
_OLD_NAMES = {
    "_decision.LeastCost": LeastCost,
    "_lead.Lead": Lead,
    "_members.label_encoded.LabelEncodedClassifier": LabelEncodedClassifier,
    "_outputs.outputs.Panel": Panel,
    "_outputs.outputs.SparseOutputs": Outputs,
    "_tuning.certified.CertifiedAlphaClassifier": CertifiedAlphaClassifier,
    "_tuning.tuned.TunedAlphaClassifierCV": TunedAlphaClassifierCV,
    "inspection._comparison.table.Comparison": Comparison,
    "inspection._explain._Costs": SimpleNamespace,
    "inspection._explain._Explanation": Explanation,
    "inspection._mean._Mean": _Mean,
    "inspection._oracle._Oracle": np.ndarray,
    "inspection._oracle.oracle_array": lambda is_right, is_cast: np.where(
        is_cast, is_right, np.nan
    ),
    # A named tuple that is now a plain one. Pickle insists on a class to build it.
    "inspection._plots.member_scores.MemberScores": type(
        "MemberScores", (), {"__new__": lambda _, *fields: fields}
    ),
    "inspection._rate._Rate": _Rate,
    "inspection._report._Report": Report,
}

for _path, _module in _OLD_MODULES.items():
    sys.modules[f"skcombine.{_path}"] = _module
for _path, _value in _OLD_NAMES.items():
    _home, _, _name = f"skcombine.{_path}".rpartition(".")
    setattr(sys.modules.setdefault(_home, ModuleType(_home)), _name, _value)
