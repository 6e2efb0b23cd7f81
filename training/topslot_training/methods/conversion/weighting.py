"""Fit the clicked rows as they are, or weighted to stand for all impressions (Schnabel et al. 2016)."""

from collections.abc import Callable

from torch import Tensor, nn

from topslot_training.methods.conversion import estimators
from topslot_training.methods.conversion.problem import OutcomeProblem, errors_of
from topslot_training.model.outcome import OutcomeTower
from topslot_training.trainer.batches import Batch
from topslot_training.trainer.stage import Plan


def naive(problem: OutcomeProblem) -> Plan[nn.Module]:
    """The exact fit already minimises the loss on the clicked rows, so this needs no stage."""
    yield from ()
    return problem.exact()


def _minimise(problem: OutcomeProblem, estimator: Callable[[estimators.Errors], Tensor]) -> Plan[OutcomeTower]:
    tower = problem.tower()

    def loss(batch: Batch) -> Tensor:
        return estimator(errors_of(batch, tower(problem.inputs(batch))))

    yield problem.stage(estimator.__name__, problem.step(loss, tower))
    return tower


def ips(problem: OutcomeProblem) -> Plan[OutcomeTower]:
    return _minimise(problem, estimators.ips)


def snips(problem: OutcomeProblem) -> Plan[OutcomeTower]:
    return _minimise(problem, estimators.snips)
