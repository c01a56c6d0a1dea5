"""Combine classifiers into one better answer, or an honest "don't know"."""

from skcombine import exceptions, export, inspection, metrics, rules, theory
from skcombine._combiners.base import Combiner
from skcombine._combiners.borda import BordaCombiner
from skcombine._combiners.naive_bayes import NaiveBayesCombiner
from skcombine._combiners.soft_vote import SoftVoteCombiner
from skcombine._combiners.voting import VotingCombiner
from skcombine._combiners.weighted_vote import WeightedVoteCombiner
from skcombine._estimator import publish
from skcombine._free_form.combiner import FreeFormCombiner
from skcombine._members.judge import Judge
from skcombine._members.label_encoded import LabelEncodedClassifier
from skcombine._outputs.confidence import Answer
from skcombine._tuning.cascade import CascadeClassifier
from skcombine._tuning.certified import CertifiedAlphaClassifier
from skcombine._tuning.least_cost import LeastCostClassifierCV
from skcombine._tuning.tuned import TunedAlphaClassifierCV
from skcombine._version import __version__
from skcombine._vote_table.table import VoteTable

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

from skcombine import _migrations_evaluation  # noqa: E402, F401
