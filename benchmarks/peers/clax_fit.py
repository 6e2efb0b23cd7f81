"""Seconds for CLAX's own trainer to fit a model, stopping early on a twentieth of the pages."""

import sys
import time

import clax
import numpy as np
import optax
from flax import nnx

pages = dict(np.load(sys.argv[1]))


def batches(rows, size=8192):
    return [
        {
            "query_doc_ids": pages["pairs"][some],
            "clicks": pages["clicks"][some],
            "positions": np.tile(np.arange(1, 11), (len(some), 1)),
            "mask": np.ones((len(some), 10), bool),
        }
        for some in np.split(rows, range(size, len(rows), size))
    ]


options = {"query_doc_pairs": int(pages["pairs"].max()) + 1, "rngs": nnx.Rngs(0)}
model = clax.UserBrowsingModel(10, **options) if sys.argv[2] == "ubm" else clax.DynamicBayesianNetwork(**options)
held_out, training = map(batches, np.split(np.arange(len(pages["pairs"])), [50_000]))
started = time.perf_counter()
clax.Trainer(optax.adamw(0.01)).train(model, training, held_out)
print(f"\n{time.perf_counter() - started:.1f}")
