from itertools import product

import numpy as np
import pytest
import torch

from making import market_config
from topslot_training import diagnose
from topslot_training.analysis.diagnosis.flips import FLIP_MODELS, count_flips, flip_experiment
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.simulation.users import make_users
from topslot_training.stats.click_models import CLICK_MODELS
from topslot_training.stats.click_models.fitting import PageSet, fit
from topslot_training.stats.click_models.pages import Pages, Relevance

R, S = [0.5, 0.3, 0.6, 0.2], [0.7, 0.2, 0.4, 0.5]
PATTERNS = list(product([0, 1], repeat=4))


def story(name, model, clicks):
    """A pattern's probability from the model's own story, summing over where the user stopped reading."""
    p = {key: value.detach().squeeze() for key, value in model.named_parameters()}
    if model.family != "cascade":
        total, last = 1.0, 0
        for k, clicked in enumerate(clicks):
            match name:
                case "mixture":
                    probability = (
                        p["by_merit"].sigmoid() * R[k] + (1 - p["by_merit"].sigmoid()) * p["blind"][k].sigmoid()
                    )
                case "logistic" if k:
                    probability = (torch.tensor(R[k]).logit() + p["shift"][k - 1]).sigmoid()
                case "examination" if k:
                    probability = R[k] * p["log_examination"][k - 1].exp()
                case "ubm":
                    probability = R[k] * model.examination()[k, last].detach()
                case _:
                    probability = R[k]
            total, last = total * float(probability if clicked else 1 - probability), k + 1 if clicked else last
        return total
    total, reading = 0.0, 1.0
    for k, clicked in enumerate(clicks):
        reading *= R[k] if clicked else 1 - R[k]
        onward = float(p["perseveres"].sigmoid()) if name == "dbn" else 1.0
        if clicked:
            onward *= 0 if name == "cascade" else 1 - S[k] if name == "dbn" else float(p["resumes"][k].sigmoid())
        total += reading * (1 - onward) * (not any(clicks[k + 1 :]))
        reading *= onward
    return total + reading


@pytest.mark.parametrize("name", CLICK_MODELS)
def test_likelihoods_match_enumeration(name):
    model, clicks = make_users(name, 4, 1.0), torch.tensor(PATTERNS).T.float()
    relevance = Relevance(*(torch.tensor(values)[:, None].expand(4, 16) for values in (R, S)))
    expected = torch.tensor([story(name, model, pattern) for pattern in PATTERNS])
    conditional = model.conditional(relevance, clicks)
    assert expected.sum().item() == pytest.approx(1)
    torch.testing.assert_close(torch.lerp(1 - conditional, conditional, clicks).prod(0), expected)
    torch.testing.assert_close(model.marginal(relevance)[:, 0], clicks @ expected)


def sampled_pages(name, count=30_000, docs=12):
    """Random pages with a few gaps."""
    random = torch.Generator().manual_seed(0)
    attraction, satisfaction = torch.linspace(0.1, 0.6, docs), torch.linspace(0.7, 0.3, docs)
    pairs = torch.rand(docs, count, generator=random).argsort(0)[:4]
    shown = (torch.rand(4, count, generator=random) > 0.05).float()
    users = make_users(name, 4, 1.0)
    clicks = users.sample(Relevance(attraction[pairs] * shown, satisfaction[pairs]), random) * shown
    return users, attraction, Pages(pairs, shown, clicks)


@pytest.mark.parametrize("name", CLICK_MODELS)
def test_each_model_recovers_its_parameters(name):
    users, attraction, pages = sampled_pages(name)
    model = CLICK_MODELS[name](4)
    table = fit(model, PageSet(lambda: iter([pages]), 30_000, 4, [torch.arange(12)], 0.2))
    if name == "mixture":  # only the product of merit and attraction is identified
        probe = (
            Relevance(attraction.expand(4, 12), attraction),
            Relevance(table.by_pair()[0].expand(4, 12), attraction),
        )
        torch.testing.assert_close(users.marginal(probe[0]), model.marginal(probe[1]), atol=0.03, rtol=0)
        return
    torch.testing.assert_close(table.by_pair()[0], attraction, atol=0.03, rtol=0)
    if name == "ubm":
        torch.testing.assert_close(model.examination().tril(), users.examination().tril(), atol=0.06, rtol=0)
    for found, true in zip(model.parameters(), users.parameters(), strict=True) if name != "ubm" else ():
        torch.testing.assert_close(
            found[:3] if found.ndim else found, true[:3] if true.ndim else true, atol=0.15, rtol=0
        )


def test_flip_formulas_by_hand():
    a, b = np.array([0.4]), np.array([0.3])
    assert np.ravel(FLIP_MODELS["cascade"](a, b, 0)) == pytest.approx([0.5, 0.2])
    assert np.ravel(FLIP_MODELS["examination"](a, b, np.log(2))) == pytest.approx([0.6, 0.2])


def test_the_cascade_wins_its_own_flips_at_the_top():
    top = flip_experiment(count_flips([sampled_pages("cascade", 60_000)[2]], 3))[0]
    assert top["best"] < top["cascade"] == top["hybrid"] < min(top[n] for n in FLIP_MODELS if n != "cascade")
    assert top["above_best"]["cascade"]["value"] == pytest.approx(top["cascade"] - top["best"])
    assert top["above_best"]["cascade"]["high"] < top["above_best"]["baseline"]["low"]


@pytest.mark.parametrize("users", ["examination", "dcm"])
def test_diagnose_picks_the_family_under_a_feedback_loop(users, tmp_path):
    simulate(MarketSettings(pages=12_000, keywords=20, users=users, base_ctr=0.15)).write(tmp_path)
    models = diagnose(tmp_path / "log.parquet", market_config())["click_models"]
    assert models[0]["family"] == CLICK_MODELS[users].family
    assert not next(model for model in models if model["name"] == users)["clearly_worse"]


def test_diagnose_without_request_ids_gives_the_curve_and_says_why(market):
    result = diagnose(market[1] / "log.parquet", market_config().changed("columns", request=None))
    assert (result["curve"]["identifiable"], result["click_models"]) == (True, [])
    assert "columns.request" in result["advice"][-1]


def test_pages_without_neighbours_have_no_flips():
    lone = Pages(torch.zeros(2, 5, dtype=torch.int64), torch.tensor([[1.0] * 5, [0.0] * 5]), torch.zeros(2, 5))
    assert flip_experiment(count_flips([lone], 3)) == []
