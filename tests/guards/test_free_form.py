"""Free-form answers are sent to the combiner that is made for them."""

import numpy as np
import pytest

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    FreeFormCombiner,
    LeastCostClassifierCV,
    TunedAlphaClassifierCV,
    VotingCombiner,
    inspection,
    metrics,
)

ANSWERS = np.arange(1001)[:, None].repeat(2, axis=1)
Y = ANSWERS[:, 0]


def test_votes_give_at_most_a_thousand_classes():
    vote = VotingCombiner("precomputed", classes="votes")
    assert len(vote.fit(ANSWERS[:1000]).classes_) == 1000
    with pytest.raises(ValueError, match=r"1,001 different .* FreeFormCombiner"):
        vote.fit(ANSWERS)
    assert vote.set_params(classes=Y).fit(ANSWERS).predict(ANSWERS).tolist() == [*Y]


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
