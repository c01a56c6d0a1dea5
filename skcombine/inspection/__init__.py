"""A look inside a fitted ensemble: its members' outputs, diversity and worth."""

from skcombine.inspection._comparison import compare_rules
from skcombine.inspection._displays import CostCurveDisplay, RejectCurveDisplay
from skcombine.inspection._diversity import (
    diversity,
    krippendorff_alpha,
    pairwise_diversity,
)
from skcombine.inspection._estimates import estimate_mean, estimate_rate
from skcombine.inspection._explain import explain
from skcombine.inspection._member_displays import DiversityDisplay, MemberDisplay
from skcombine.inspection._report import ensemble_report
from skcombine.inspection._tables import item_table, member_outputs, member_table

__all__ = [
    "CostCurveDisplay",
    "DiversityDisplay",
    "MemberDisplay",
    "RejectCurveDisplay",
    "compare_rules",
    "diversity",
    "ensemble_report",
    "estimate_mean",
    "estimate_rate",
    "explain",
    "item_table",
    "krippendorff_alpha",
    "member_outputs",
    "member_table",
    "pairwise_diversity",
]
