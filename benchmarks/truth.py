"""How far predictions are from a market's truth."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import rel_entr

from topslot.types import Floats

Curves = Sequence[float] | dict[str, Sequence[float]]
"""One examination curve, or one for each placement."""


def excess_log_loss(truth: Floats, predicted: Floats) -> float:
    """The mean Kullback-Leibler divergence of the predicted probabilities from the true ones."""
    return float(np.mean(rel_entr(truth, predicted) + rel_entr(1 - truth, 1 - predicted)))


def regret(auctions: pl.DataFrame, pctr: Floats, curve: Curves) -> float:
    """The share of the best possible auction value that ranking by bid x pctr loses."""
    bids, truth, predicted = (
        np.reshape(values, (auctions["request_id"].n_unique(), -1))
        for values in (auctions["bid"].to_numpy(), auctions["true_ctr"].to_numpy(), pctr)
    )
    size = bids.shape[1]
    curves = [curve[name] for name in auctions["placement"][::size]] if isinstance(curve, dict) else [curve]
    examination = np.array([np.pad(own, (0, size - len(own))) for own in curves])

    def value(ctr: Floats) -> float:
        return float(np.sum(np.take_along_axis(bids * truth, (-bids * ctr).argsort(1), 1) * examination))

    return 1 - value(predicted) / value(truth)


def judge(auctions: pl.DataFrame, pctr: Floats, curve: Curves) -> dict[str, float]:
    truth = auctions["true_ctr"].to_numpy()
    return {
        "excess_log_loss": excess_log_loss(truth, pctr),
        "regret": regret(auctions, pctr, curve),
        "calibration": float(pctr.sum() / truth.sum()),
    }


def cell(found: dict[str, float]) -> str:
    return f"{1000 * found['excess_log_loss']:.2f} / {found['regret']:.2%} / {found['calibration']:.2f}"


def against_the_best(tables: Sequence[dict[str, dict[str, float]]], measure: str) -> float:
    """topslot's figure over the best other tool's, as the geometric mean over some tables of tools' figures."""
    others = [min(found[measure] for tool, found in table.items() if tool != "topslot") for table in tables]
    return float(np.exp(np.mean(np.log(np.divide([table["topslot"][measure] for table in tables], others)))))
