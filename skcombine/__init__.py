"""Combine classifiers into one better answer, or an honest "don't know"."""

from skcombine import exceptions, export, inspection, metrics, rules, theory
from skcombine._core.combiner import Combiner
from skcombine._core.label_encoded import LabelEncodedClassifier
from skcombine._core.presets import (
    BordaCombiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine._data.outputs import Answer
from skcombine._data.vote_table import VoteTable
from skcombine._estimator import __version__, publish
from skcombine._judges.free_form import FreeFormCombiner
from skcombine._judges.judge import Judge
from skcombine._wrappers.alpha import CertifiedAlphaClassifier, TunedAlphaClassifierCV
from skcombine._wrappers.cascade import CascadeClassifier
from skcombine._wrappers.least_cost import LeastCostClassifierCV

__all__ = [
    "Answer",
    "BordaCombiner",
    "CascadeClassifier",
    "CertifiedAlphaClassifier",
    "Combiner",
    "FreeFormCombiner",
    "Judge",
    "LabelEncodedClassifier",
    "LeastCostClassifierCV",
    "NaiveBayesCombiner",
    "SoftVoteCombiner",
    "TunedAlphaClassifierCV",
    "VoteTable",
    "VotingCombiner",
    "WeightedVoteCombiner",
    "__version__",
    "exceptions",
    "export",
    "inspection",
    "metrics",
    "rules",
    "theory",
]

publish(globals())
del publish

from skcombine import _migrations  # noqa: E402, F401
