"""Free-form answers are sent to the combiner that is made for them."""

import numpy as np
import pytest

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    FreeFormCombiner,
    LeastCostClassifierCV,
    TunedAlphaClassifierCV,
    VotingCombiner,
    inspection,
    metrics,
    rules,
)

ANSWERS = np.arange(16_000)[:, None].repeat(2, axis=1)  # 256 million rows x classes
Y = ANSWERS[:, 0]


@pytest.fixture(scope="module")
def vote():
    return VotingCombiner("precomputed", classes="votes").fit(ANSWERS)


@pytest.mark.parametrize(
    "use",
    [
        lambda vote: vote.predict_proba(ANSWERS),
        lambda vote: vote.predict_support(ANSWERS),
        lambda vote: inspection.explain(vote, ANSWERS),
        lambda vote: inspection.ensemble_report(vote, ANSWERS, Y),
        lambda vote: CascadeClassifier(vote, holdout=0.99).fit(ANSWERS),
        lambda _: Combiner("precomputed", rules.Auto(), classes="votes").fit(
            ANSWERS, Y
        ),
    ],
)
def test_too_many_answers_as_classes(vote, use):
    with pytest.raises(ValueError, match=r"over the limit .* use FreeFormCombiner"):
        use(vote)


def test_what_needs_no_such_cells_still_works(vote):
    assert vote.predict(ANSWERS).tolist() == Y.tolist()
    assert vote.predict_proba(ANSWERS[:3]).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "use",
    [
        lambda free, X, y: CascadeClassifier(free).fit(X, y),
        lambda free, X, y: CertifiedAlphaClassifier(free).fit(X, y),
        lambda free, X, y: LeastCostClassifierCV(free).fit(X, y),
        lambda free, X, y: TunedAlphaClassifierCV(free, reject_cost=0.2).fit(X, y),
        lambda free, X, y: inspection.explain(free, X),
        inspection.ensemble_report,
        inspection.compare_rules,
        metrics.make_reject_scorer(reject_cost=0.2),
    ],
)
def test_wrappers_and_inspection_refuse_it_by_name(use):
    with pytest.raises(ValueError, match="A FreeFormCombiner has no classes"):
        use(FreeFormCombiner("precomputed"), ANSWERS[:20], Y[:20])
