"""Training without the export, for benchmarks that fit hundreds of small models."""

import contextlib
import io
import tempfile

import torch
from topslot_training.session import Session

from topslot_training.data.log import Log
from topslot_training.data.reading.files import find_files
from topslot_training.model.outcome import Servable
from topslot_training.release.export import torch_outputs


def read(frame, config):
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(f"{folder}/log.parquet")
        return Log(find_files(folder), config)


def fit_clicks(frame, config, seed=0):
    with contextlib.redirect_stderr(io.StringIO()):
        session = Session(read(frame, config), seed, torch.device("cpu"))
    fit, held_out = session.fit_clicks("adversarial")
    return session, fit, held_out


def outputs(session, network, rows, *tower):
    inputs = session.job.encoding.encoder.encode(rows.to_dict(as_series=False))
    return torch_outputs(Servable(network, *tower), inputs | {"position_ctr": network.bypass.table[0, :1]})
