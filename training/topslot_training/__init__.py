"""Offline work on click logs. Each function is a command of the same name, and is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from topslot_training.diagnosis.diagnose import diagnose
    from topslot_training.evaluation.compare import compare
    from topslot_training.evaluation.evaluate import evaluate
    from topslot_training.inspection.audit import inspect
    from topslot_training.pipeline import train
    from topslot_training.prediction import predict

__all__ = ["compare", "diagnose", "evaluate", "inspect", "predict", "train"]

_MODULES = {
    "compare": "evaluation.compare",
    "diagnose": "diagnosis.diagnose",
    "evaluate": "evaluation.evaluate",
    "inspect": "inspection.audit",
    "predict": "prediction",
    "train": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
