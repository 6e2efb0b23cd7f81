"""Fit the clicked rows as they are, or weighted to stand for all impressions (Schnabel et al. 2016)."""

from collections.abc import Callable

from torch import Tensor

from topslot_training.methods.conversion import estimators
from topslot_training.methods.conversion.task import Task
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.loop import Plan


def _minimise(task: Task, estimator: Callable[[estimators.Errors], Tensor]) -> Plan[OutcomeTower]:
    tower = task.tower()

    def loss(batch: Batch) -> Tensor:
        return estimator(task.errors(batch, tower(task.shared(batch))))

    yield task.stage(estimator.__name__, task.step(loss, tower))
    return tower


def naive(task: Task) -> Plan[OutcomeTower]:
    return _minimise(task, estimators.naive)


def ips(task: Task) -> Plan[OutcomeTower]:
    return _minimise(task, estimators.ips)


def snips(task: Task) -> Plan[OutcomeTower]:
    return _minimise(task, estimators.snips)
