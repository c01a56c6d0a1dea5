"""Rules turn the members' outputs into support for each class.

Give one to `skcombine.Combiner`, or subclass `Rule` to write your own.
"""

from skcombine._estimator import publish
from skcombine.rules._auto import Auto
from skcombine.rules._base import Rule
from skcombine.rules._behavior_knowledge_space import BehaviorKnowledgeSpace
from skcombine.rules._dawid_skene import DawidSkene
from skcombine.rules._decision_templates import DecisionTemplates
from skcombine.rules._greedy_selection import GreedySelection
from skcombine.rules._local_soft_vote import LocalSoftVote
from skcombine.rules._naive_bayes import NaiveBayes
from skcombine.rules._outputs import Outputs
from skcombine.rules._soft_vote import Borda, LearnedSoftVote, SoftVote
from skcombine.rules._stack import Stack
from skcombine.rules._vote import MedianVote, Vote
from skcombine.rules._weighted_vote import WeightedVote

__all__ = [
    "Auto",
    "BehaviorKnowledgeSpace",
    "Borda",
    "DawidSkene",
    "DecisionTemplates",
    "GreedySelection",
    "LearnedSoftVote",
    "LocalSoftVote",
    "MedianVote",
    "NaiveBayes",
    "Outputs",
    "Rule",
    "SoftVote",
    "Stack",
    "Vote",
    "WeightedVote",
]

publish(globals())
del publish
