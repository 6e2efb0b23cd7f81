"""Plots as SVG text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Result = dict[str, Any]
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "topslot",
    "text.parse_math": False,  # a $ in a user's text is a dollar
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Plots:
    """Each method adds one plot, unless there is nothing to show."""

    def __init__(self) -> None:
        self.svgs: list[str] = []

    @contextmanager
    def _axes(self, title: str, x: str, y: str, whole_x: bool = False) -> Iterator[Axes]:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # the browser has the fonts
            figure = Figure(figsize=(5, 3.3))
            axes = figure.add_axes((0.15, 0.15, 0.82, 0.75), title=title, xlabel=x, ylabel=y)
            if whole_x:
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            yield axes
            if axes.get_legend_handles_labels()[0]:
                axes.legend()
            figure.savefig(
                svg := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
            )
        self.svgs.append(svg.getvalue()[svg.getvalue().index("<svg") :])

    def curve(self, curve: Result, raw_ctrs: list[float], others: Result | None = None) -> None:
        if len(raw_ctrs) < 2 or not raw_ctrs[0]:
            return
        at, low, measured, high = (
            [p[key] for p in curve["positions"]] for key in ("position", "low", "examination", "high")
        )
        segments = {f"{curve['segment']} = {name}": points for name, points in curve["segments"].items()}
        with self._axes("Raw CTR against the measured curve", "position", "relative to the top slot", True) as axes:
            axes.plot(at, measured, "o-", label="examination, with its 95% interval")
            axes.fill_between(at, low, high, alpha=0.2)
            axes.plot(at[: len(raw_ctrs)], [ctr / raw_ctrs[0] for ctr in raw_ctrs], "s--", label="raw CTR")
            for name, points in ((others or {}) | segments).items():
                axes.plot(at, [point["examination"] for point in points], ":", label=name)
            axes.set_ylim(bottom=0)

    def calibration(self, cards: Result, kind: str) -> None:
        if not (deciles := {name: card["by_decile"] for name, card in cards.items() if card and card["rows"]}):
            return
        with self._axes(f"Calibration on {kind} rows", "predicted CTR, by decile", "observed CTR") as axes:
            for name, entries in deciles.items():
                axes.plot(
                    [e["predicted"] for e in entries], [e["observed"] for e in entries], "o-", label=name, markersize=3
                )
            axes.axline((0, 0), slope=1, color="grey", linewidth=0.7)

    def weights(self, trials: list[Result] | None) -> None:
        if trials:
            with self._axes(
                "What an adversary gains", "adversarial weight", "log loss saved x 1000, with 95% interval"
            ) as axes:
                gains, errors = ([1000 * trial[key] for trial in trials] for key in ("gain", "error"))
                axes.errorbar([f"{t['weight']:g}" for t in trials], gains, [2 * e for e in errors], fmt="o-", capsize=3)
                axes.axhline(0, color="grey", linewidth=0.7)

    def learning(self, losses: dict[str, list[float]]) -> None:
        if losses := {name: values[1:] for name, values in losses.items() if values}:
            with self._axes("Learning curves", "epoch", "held-out log loss", True) as axes:
                for name, values in losses.items():
                    axes.plot(range(1, len(values) + 1), values, "o-", label=name, markersize=3)

    def click_models(self, models: list[Result]) -> None:
        if models:
            with self._axes("Click models", "conditional perplexity behind the best, with 95% interval", "") as axes:
                gaps = [model["behind_best"] for model in models[::-1]]
                errors = [gap["high"] - gap["value"] for gap in gaps]
                axes.barh([model["name"] for model in models[::-1]], [gap["value"] for gap in gaps], xerr=errors)
                axes.tick_params(axis="y", labelsize=7)

    def flips(self, flips: list[Result]) -> None:
        if ranks := flips[:-1]:
            with self._axes("Flipped pairs", "upper rank", "cross-entropy above the best possible", True) as axes:
                for name in ("baseline", "mixture", "examination", "logistic", "cascade"):
                    axes.plot([r["rank"] for r in ranks], [r[name] - r["best"] for r in ranks], "o-", label=name)
