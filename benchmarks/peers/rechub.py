"""torch-rechub, run in its own environment. As a script it times an epoch; its argument is a JSON object of orders."""

import copy
import json
import sys
import time

import numpy as np
import polars as pl


def encoder(train, categorical, numeric):
    """A function from a frame to its codes and standardised numbers, and each category's number of codes.

    Code 0 is for unseen ids, and a missing number is the mean.
    """
    sizes, expressions = {}, []
    for name in categorical:
        known = train[name].unique().sort()
        sizes[name] = len(known) + 1
        codes = pl.int_range(1, len(known) + 1, dtype=pl.Int32, eager=True)
        expressions.append(pl.col(name).replace_strict(known, codes, default=0))
    expressions += [((pl.col(n) - train[n].mean()) / train[n].std()).fill_null(0).cast(pl.Float32) for n in numeric]
    return lambda frame: frame.select(expressions), sizes


def network(kind, sizes, numeric):
    from torch_rechub.basic.features import DenseFeature, SparseFeature
    from torch_rechub.models.ranking import DCNv2, DeepFM, WideDeep

    dense = [DenseFeature(name) for name in numeric]
    sparse = [SparseFeature(name, size, 16) for name, size in sizes.items()]
    layers = {"dims": [256, 128, 64], "dropout": 0.0, "activation": "relu"}
    if kind == "DCNv2":
        return DCNv2(dense + sparse, 2, layers)
    return DeepFM(dense + sparse, sparse, layers) if kind == "DeepFM" else WideDeep(dense, dense + sparse, layers)


def batches(frame, label, shuffle):
    """Sliced tensors, which is several times faster than the library's own row-by-row loader."""
    import torch

    columns = {name: torch.tensor(frame[name].to_numpy()) for name in frame.columns}
    label = torch.tensor(label, dtype=torch.float32)
    for rows in (torch.randperm(len(label)) if shuffle else torch.arange(len(label))).split(4096):
        yield {name: column[rows] for name, column in columns.items()}, label[rows]


def epoch(orders):
    from torch_rechub.trainers import CTRTrainer

    log = pl.read_parquet(orders["log"])
    encode, sizes = encoder(log, orders["categorical"], orders["numeric"])
    encoded = encode(log)
    trainer = CTRTrainer(
        network("WideDeep", sizes, orders["numeric"]), optimizer_params={"lr": 1e-3, "fused": orders["fused"]}
    )
    started = time.perf_counter()
    trainer.train_one_epoch(batches(encoded, log["click"].to_numpy(), True))
    return {"seconds": time.perf_counter() - started, "rows": len(log)}


def stopped_early(kind, train, held, orders, _):
    """A learner for learners.py."""
    import torch
    from torch_rechub.trainers import CTRTrainer

    torch.manual_seed(0)
    encode, sizes = encoder(train, orders["categorical"], orders["numeric"])
    trainer = CTRTrainer(network(kind, sizes, orders["numeric"]), optimizer_params={"lr": 1e-3, "weight_decay": 1e-5})

    def predict(rows):
        found = trainer.predict(trainer.model, batches(encode(rows), np.zeros(len(rows)), False))
        return np.array(found).clip(1e-6, 1 - 1e-6)

    best_loss, best_weights, encoded = np.inf, None, encode(train)
    for _ in range(20):
        trainer.train_one_epoch(batches(encoded, train["click"].to_numpy(), True))
        probability = predict(held)
        if (loss := -np.log(np.where(held["click"], probability, 1 - probability)).mean()) >= best_loss:
            break
        best_loss, best_weights = loss, copy.deepcopy(trainer.model.state_dict())
    trainer.model.load_state_dict(best_weights)
    return predict


if __name__ == "__main__":
    print("\n" + json.dumps(epoch(json.loads(sys.argv[1]))))
