"""Offline work on click logs. Each function is a command of the same name, and is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from topslot_training.commands.compare import compare
    from topslot_training.commands.diagnose import diagnose
    from topslot_training.commands.evaluate import evaluate
    from topslot_training.commands.experiment import experiment
    from topslot_training.commands.explain import explain
    from topslot_training.commands.inspect import inspect
    from topslot_training.commands.predict import predict
    from topslot_training.commands.refresh import refresh
    from topslot_training.commands.train import train

__all__ = ["compare", "diagnose", "evaluate", "experiment", "explain", "inspect", "predict", "refresh", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.commands.{name}"), name)
