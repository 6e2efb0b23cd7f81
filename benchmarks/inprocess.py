"""Training inside this process, for benchmarks that fit many models or change a part of one."""

import contextlib
import io
import tempfile

import torch

from harness import WORK
from topslot_training import predict, train
from topslot_training.config import load_config
from topslot_training.data.joins.opening import open_logs
from topslot_training.methods.prepared import prepare
from topslot_training.methods.training import new_trainer
from topslot_training.release.intake import take_in


def quietly():
    return contextlib.redirect_stderr(io.StringIO())


def scored(log, config, rows, **options):
    """The rows with a new version's scores, and its manifest."""
    with tempfile.TemporaryDirectory(dir=WORK) as models, quietly():
        trained = train(log, config, models, **options)
        return predict(rows, models, version=trained.manifest.version), trained.manifest


def prepared(log, config, seed=0):
    """What `train` has before a method runs: the checked rows, the prepared data and a trainer."""
    with open_logs(log, load_config(config)) as opened, quietly():
        intake = take_in(opened)
        data = prepare(intake.log, intake.history)
    return intake, data, new_trainer(data, seed, torch.device("cpu"))
