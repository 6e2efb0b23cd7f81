import os
import shutil
from itertools import combinations
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from making import market_config
from topslot_training import train
from topslot_training.simulation.feedback import simulate
from topslot_training.simulation.settings import MarketSettings
from topslot_training.trainer.step import Step

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def market(tmp_path_factory):
    """A small simulated market, and the folder that it is written in."""
    simulation = simulate(MarketSettings(pages=10_000, keywords=40, random_share=0.05, base_ctr=0.12))
    folder = tmp_path_factory.mktemp("market")
    simulation.write(folder)
    return simulation, folder


@pytest.fixture(scope="session")
def trained(market, tmp_path_factory):
    """The default method on that market, with conversions. Do not change its folder."""
    return train(market[1] / "log.parquet", market_config(), tmp_path_factory.mktemp("trained"))


@pytest.fixture
def models(trained, tmp_path):
    """A copy of that models folder."""
    return Path(shutil.copytree(trained.folder.parent, tmp_path / "models"))


@pytest.fixture
def overlaps(monkeypatch):
    """For each step taken, whether two of its look-ups share a row. Threads update them, so they must not."""
    found, gradients_of = [], Step._gradients

    def checked(*arguments):
        gradients = gradients_of(*arguments)
        pairs = (pair for pair in combinations(gradients.rows, 2) if pair[0].table is pair[1].table)
        found.append(any(torch.isin(first.rows, second.rows).any() for first, second in pairs))
        return gradients

    monkeypatch.setattr(Step, "_gradients", checked)
    return found


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.exists():
        pytest.skip("the shared data folder is not beside the checkout")
    return folder
