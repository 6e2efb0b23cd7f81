"""How far predictions are from a market's truth."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import rel_entr

from topslot.types import Floats


def excess_log_loss(truth: Floats, predicted: Floats) -> float:
    """The mean Kullback-Leibler divergence of the predicted probabilities from the true ones."""
    return float(np.mean(rel_entr(truth, predicted) + rel_entr(1 - truth, 1 - predicted)))


def regret(auctions: pl.DataFrame, pctr: Floats, curve: Sequence[float]) -> float:
    """The share of the best possible auction value that ranking by bid x pctr loses."""
    bids, truth, predicted = (
        np.reshape(values, (auctions["request_id"].n_unique(), -1))
        for values in (auctions["bid"].to_numpy(), auctions["true_ctr"].to_numpy(), pctr)
    )

    def value(ctr: Floats) -> float:
        winners = (-bids * ctr).argsort(1)[:, : len(curve)]
        return float(np.sum(np.take_along_axis(bids * truth, winners, 1) * curve))

    return 1 - value(predicted) / value(truth)


def judge(auctions: pl.DataFrame, pctr: Floats, curve: Sequence[float]) -> dict[str, float]:
    truth = auctions["true_ctr"].to_numpy()
    return {
        "excess_log_loss": excess_log_loss(truth, pctr),
        "regret": regret(auctions, pctr, curve),
        "calibration": float(pctr.sum() / truth.sum()),
    }
