import numpy as np
import pytest
from scipy.special import expit, logit

from making import FIXTURES
from topslot.explanation import REFERENCES, contributions
from topslot.scorer import Scorer

ADS = {"ad": ["4", "0", "new", None], "price": [1.0, None, 2.0, 9.0]}


def test_a_sum_is_split_by_its_terms_and_a_product_in_half():
    values = np.array([[0.0] * REFERENCES + [row] for row in (1.0, 2.0, 0.5, 7.0)])

    def pctr_of(sources):
        a, b, c, _ = np.take_along_axis(values, sources, axis=1)
        return expit(-3 + a + b * c)

    found = contributions(["a", "b", "c", "noise"], expit([-1.0]), pctr_of)
    assert np.concatenate(list(found.values())) == pytest.approx([-3, 1, 0.5, 0.5, 0])


@pytest.mark.parametrize("features", [0, 1])
def test_the_smallest_models(features):
    found = contributions(["a"][:features], expit([features - 1.0]), lambda sources: expit([-1.0] * sources.shape[1]))
    assert np.concatenate(list(found.values())) == pytest.approx([-1, 1][: features + 1])


def test_contributions_of_format_1_add_up_whatever_the_other_rows():
    scorer, context = Scorer.load(FIXTURES / "models"), {"words": ["red"]}
    found = scorer.explain(ADS, context)
    parts = ["base_logit", "contribution_ad", "contribution_price", "contribution_words"]
    assert list(found) == ["pctr", "pcvr", *parts]
    assert sum(found[name] for name in parts) == pytest.approx(logit(scorer.score(ADS, context)["pctr"]), abs=1e-5)
    assert found["contribution_ad"][0] > 0.5 and found["contribution_ad"][1] < -0.5
    alone = scorer.explain({"ad": ["0"], "price": [None], "words": [["red"]]})
    assert [alone[name][0] for name in parts] == pytest.approx([found[name][1] for name in parts], abs=1e-5)
    assert all(len(column) == 0 for column in scorer.explain({"ad": []}).values())
