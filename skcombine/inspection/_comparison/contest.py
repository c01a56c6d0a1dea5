"""Which rules suit the members, and what each answers on the folds."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from skcombine import rules as built_in
from skcombine._arguments import is_word
from skcombine._combiners.base import Combiner
from skcombine._combiners.cross_validation import Fold, OutOfFold
from skcombine._combiners.training import Training
from skcombine._members.asking import METHODS
from skcombine._members.estimators import active_members, is_precomputed, is_trained
from skcombine._messages import show
from skcombine.inspection._comparison.answers import Answers, Scorer, rule_answers
from skcombine.inspection._comparison.table import BEST_MEMBER
from skcombine.rules import Auto, Rule, SoftVote, Stack, Vote
from skcombine.rules._base import abilities_of

_SOFT = "probability", "score"
_OUTPUTS = {"label": "labels", "probability": "probabilities", "score": "scores"}
_NOT_BY_NAME = "Auto", "MedianVote", "Outputs", "Rule", "Vote"


def check_rules(rules: Any) -> list[Rule] | None:
    """Refuse what is neither None nor some rules."""
    if rules is None:
        return None
    listed = [*rules] if isinstance(rules, list | tuple) else []
    if not (listed and all(isinstance(rule, Rule) for rule in listed)):
        raise ValueError(
            "rules must be a list of instances of rules.Rule, such as [rules.Auto(), "
            f"rules.Vote()], or None; got {show(rules)}."
        )
    return [Combiner([], rule)._next_rule() for rule in listed]  # noqa: SLF001


class Contest:
    """Tries rules on the same fits. Of the default rules, any may drop out."""

    def __init__(self, outputs: OutOfFold, own: Rule, rules: list[Rule] | None) -> None:
        self.outputs, self.is_default = outputs, rules is None
        self.left_out: dict[str, Exception] = {}
        self.read: dict[Hashable, list[Fold]] = {}
        self.given: str | None = None  # the level of stored outputs and of functions
        self.richest = self._richest(own, rules)
        self.rules = _named(rules or self._defaults())
        self.trainings: dict[str, Training] = {}
        for name, rule in self.rules.items():
            with self._trying(name):
                self.trainings[name] = self._prepare(rule)
        self._check_any(self.trainings)
        # The best member is read in the same way whichever rules it is compared with.
        self.readings = []
        for rule in (Vote(), SoftVote(), self.richest):
            with suppress(ValueError):
                self.readings.append(self._prepare(rule))
        outputs.fit_members([*self.trainings.values(), *self.readings])

    def answers(self, scorer: Scorer) -> dict[str, Answers]:
        """Cross-validate each rule."""
        found = {}
        for name, training in self.trainings.items():
            with self._trying(name):
                found[name] = rule_answers(training, self._folds(training), scorer)
        self._check_any(found)
        return found

    def member_folds(self) -> tuple[list[Fold], list[Fold]]:
        """Give the folds with the members' own labels, and with their richest form."""
        found = []
        for training in self.readings:
            with suppress(ValueError):
                found.append(self._folds(training))
        found = found or [*self.read.values()]
        return found[0], found[-1]

    def _richest(self, own: Rule, rules: list[Rule] | None) -> Rule:
        """Settle how to read the outputs that do not say what they are."""
        estimators = self.outputs.combiner.estimators
        members = active_members(estimators).values()
        if rules and own.level not in _SOFT and all(r.level in _SOFT for r in rules):
            own = rules[0]
        stated = own.level if own.level in _SOFT else "label"
        self.given = stated if any(map(_is_bare, members)) else None
        if is_precomputed(estimators):
            with suppress(ValueError):
                self.given = self.outputs.prepare(Auto()).levels()[0]
            if self.given in _SOFT and stated != "probability":
                return Auto()
            self.given = stated
        return Auto(level=stated) if self.given in _SOFT else Auto()

    def _defaults(self) -> list[Rule]:
        names = [name for name in built_in.__all__ if name not in _NOT_BY_NAME]
        rules = [self.richest, Vote(), *(getattr(built_in, name)() for name in names)]
        with suppress(ValueError):
            if "score" in (levels := self._prepare(self.richest).levels()):
                stack = next(rule for rule in rules if isinstance(rule, Stack))
                stack.level = "probability" if "label" in levels else "score"
        return rules

    def _prepare(self, rule: Rule) -> Training:
        # A 0 or a 1 passes for a label and for a probability, so trying is not enough.
        given = self.given or rule.level
        suited = _SOFT if given == "probability" else (given,)
        is_binary = is_word(self.outputs.combiner.estimators, "precomputed_binary")
        is_any = rule.level == "auto" or (is_binary and rule.level == "label")
        if not (is_any or rule.level in suited):
            raise ValueError(
                f"The members are read as giving {_OUTPUTS[given]}, not "
                f"{_OUTPUTS[rule.level]}. If that is wrong, give the combiner a rule "
                "that reads what they give."
            )
        return self.outputs.prepare(rule)

    def _folds(self, training: Training) -> list[Fold]:
        """Read the outputs once for all the rules that take them in the same form."""
        rule, classes = training.rule, tuple(training.panel.classes.tolist())
        mixes = abilities_of(rule).mixes_levels
        if (self.given, rule.level, mixes) == ("probability", "score", False):
            training = self._prepare(SoftVote())  # a judge is paid only once
        if (key := (training.rule.level, mixes, classes)) not in self.read:
            self.read[key] = self.outputs.folds(training)
        return self.read[key]

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (self.is_default and isinstance(error, ValueError | TypeError)):
                error.add_note(f"compare_rules was trying {name}.")
                raise
            self.left_out[name] = error

    def _check_any(self, found: dict[str, Any]) -> None:
        if not found:  # so the input is at fault, and the most tolerant rule says how
            raise next(self.left_out[name] for name in self.rules)


def _is_bare(member: Any) -> bool:
    """Tell a function or a judge, whose one method may give any kind of output."""
    said = "classes_", *METHODS["score"]
    return is_trained(member) and not any(hasattr(member, name) for name in said)


def _named(rules: list[Rule]) -> dict[str, Rule]:
    """Name each rule by its class, with any arguments that differ from the defaults."""
    named: dict[str, Rule] = {}
    for number, rule in enumerate(rules, start=1):
        name = re.sub(r"\s+", " ", repr(rule)).removesuffix("()")
        named[f"{name} #{number}" if name in (*named, BEST_MEMBER) else name] = rule
    return named
