"""A group stays whole however its id was typed or saved."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from skcombine import Combiner, TunedAlphaClassifierCV, WeightedVoteCombiner, rules
from skcombine.inspection import compare_rules
from tests.pools import Spy

# Five near-copies of each of 60 rows, whose labels can only be memorised.
random = np.random.default_rng(0)
GROUP = np.repeat(np.arange(100, 160), 5)
X = random.normal(size=(160, 4))[GROUP] + 0.01 * random.normal(size=(300, 4))
y = random.integers(2, size=160)[GROUP]
MEMBERS = [
    ("tree", DecisionTreeClassifier(random_state=0)),
    ("knn", KNeighborsClassifier(1)),
]


def typed(usually, sometimes):
    spellings = [usually, sometimes] * 150
    ids = [spell(group) for spell, group in zip(spellings, GROUP.tolist(), strict=True)]
    return np.array(ids, object)


@pytest.mark.parametrize("cv", ["auto", 3, 0.3, GroupKFold(3)], ids=str)
@pytest.mark.parametrize("sometimes", ["{} ".format, " {}".format, "{}.0".format, int])
def test_no_spelling_parts_a_group(cv, sometimes, fits):
    combiner = WeightedVoteCombiner([("spy", Spy())], cv=cv, random_state=0)
    combiner.fit(X, y, groups=GROUP)
    clean = [fit["y"].tolist() for fit in fits]
    fits.clear()
    combiner.fit(X, y, groups=typed(str, sometimes))
    assert [fit["y"].tolist() for fit in fits] == clean


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
@pytest.mark.parametrize(
    "model",
    [
        Combiner(MEMBERS, rules.LocalSoftVote(), random_state=0),
        TunedAlphaClassifierCV(WeightedVoteCombiner(MEMBERS), reject_cost=0.3),
    ],
    ids=["local", "tuned"],
)
def test_rules_and_wrappers_read_groups_alike(model):
    new = X + np.random.default_rng(1).normal(size=X.shape)
    proba = model.fit(X, y, groups=GROUP).predict_proba(new)
    answers = model.predict(new)
    model.fit(X, y, groups=typed(str, "{} ".format))
    np.testing.assert_array_equal(model.predict_proba(new), proba)
    np.testing.assert_array_equal(model.predict(new), answers)


def test_a_comparison_reads_groups_alike():
    clean, untidy = (
        compare_rules(Combiner(MEMBERS), X, y, rules=[rules.Vote()], groups=groups)
        for groups in (GROUP, typed(str, "{} ".format))
    )
    assert str(untidy) == str(clean)


def test_groups_that_differ_only_in_case_are_named():
    groups = typed("p{}".format, "P{}".format)
    with pytest.warns(UserWarning, match="group ids 'P100' and 'p100' .* letter case"):
        WeightedVoteCombiner(MEMBERS).fit(X, y, groups=groups)


@pytest.mark.parametrize("blank", [None, " ", "nan", np.nan])
def test_a_blank_group_is_refused(blank):
    with pytest.raises(ValueError, match="groups has missing values"):
        WeightedVoteCombiner(MEMBERS).fit(X, y, groups=typed(str, lambda _: blank))
