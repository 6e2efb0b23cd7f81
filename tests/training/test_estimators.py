import numpy as np
import pytest
import torch

from topslot_training.stats.estimators import doubly_robust, ips


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_terms_by_hand(array):
    value, imputed, observed, propensity = map(array, ([2.0, 9.0], [1.0, 3.0], [1.0, 0.0], [0.25, 0.5]))
    assert ips(value, observed, propensity).tolist() == [8, 0]
    assert doubly_robust(value, imputed, observed, propensity).tolist() == [5, 3]
