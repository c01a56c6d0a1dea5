"""What the rules and the results of `theory` need to load from older pickles."""

import sys
from typing import Any

from skcombine import theory
from skcombine._estimator import VersionedMixin
from skcombine.rules import DawidSkene, Stack

for _name in "_bounds", "_extremes", "_simulation":
    sys.modules[f"skcombine.theory.{_name}"] = theory


def _load_dawid_skene(self: DawidSkene, state: dict[str, Any]) -> None:
    state.pop("random_state", None)
    if "n_iter_" in state:
        state.setdefault("_tie_order_", None)
    VersionedMixin.__setstate__(self, state)


def _load_stack(self: Stack, state: dict[str, Any]) -> None:
    # Only a subclass could state another level.
    state.setdefault("level", "score" if self.level == "score" else "probability")
    if "final_estimator_" in state:
        state = {"_means_": None, "_is_used_": None} | state
    VersionedMixin.__setstate__(self, state)


DawidSkene.__setstate__ = _load_dawid_skene  # type: ignore[assignment]
Stack.__setstate__ = _load_stack  # type: ignore[assignment]
