"""Trains under torchrun on loopback. Each rank runs this file."""

import hashlib
import os
import re
import subprocess
import sys
from unittest.mock import patch

from topslot_training.commands import train as pipeline
from topslot_training.data.sizes import Sizes
from topslot_training.methods.training import train_model

SIZES = Sizes(part=2000, window=5000, replay=3000)


def weights_of_two_ranks(logs, config, models, device="cpu"):
    """A digest of the weights that each rank ends with."""
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback]
    command = [*launch, __file__, logs, config, models, device]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    return re.findall(r"weights (\w+)", output)


def _train_and_tell(*arguments):
    model = train_model(*arguments)
    weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in model.servable.state_dict().values())
    os.write(1, f"weights {hashlib.sha256(weights).hexdigest()}\n".encode())
    return model


if __name__ == "__main__":
    *files, device = sys.argv[1:]
    with patch.object(pipeline, "train_model", _train_and_tell):
        pipeline.train(*files, device=device, sizes=SIZES)
