"""torch-rechub and LightGBM, run in their own environment. The one argument is a JSON object of orders."""

import json
import sys
import time

import numpy as np
import polars as pl


def encode(frames, categorical, numeric):
    """Codes and standardised numbers for each frame, fitted on the first. Code 0 is for unseen ids."""
    first, sizes, expressions = frames[0], {}, []
    for name in categorical:
        known = first[name].unique().sort()
        sizes[name] = len(known) + 1
        expressions.append(
            pl.col(name).replace_strict(known, range(1, len(known) + 1), default=0, return_dtype=pl.Int64)
        )
    expressions += [((pl.col(n) - first[n].mean()) / first[n].std()).cast(pl.Float32) for n in numeric]
    return [frame.select(expressions) for frame in frames], sizes


def network(kind, sizes, numeric):
    from torch_rechub.basic.features import DenseFeature, SparseFeature
    from torch_rechub.models.ranking import DCNv2, DeepFM, WideDeep

    dense, sparse = (
        [DenseFeature(name) for name in numeric],
        [SparseFeature(name, size, 16) for name, size in sizes.items()],
    )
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
    (encoded,), sizes = encode([log], orders["categorical"], orders["numeric"])
    trainer = CTRTrainer(
        network("WideDeep", sizes, orders["numeric"]), optimizer_params={"lr": 1e-3, "fused": orders["fused"]}
    )
    started = time.perf_counter()
    trainer.train_one_epoch(batches(encoded, log["click"].to_numpy(), True))
    return {"seconds": time.perf_counter() - started, "rows": len(log)}


def predictions(orders):
    """Stopped early on the last tenth of the log. With position as a feature, it predicts at position 1."""
    log, later = pl.read_parquet(orders["log"]), pl.read_parquet(orders["rows"]).with_columns(position=1)
    categorical, cut = orders["categorical"] + ["position"] * orders["position"], len(log) * 9 // 10
    (train, held, rows), sizes = encode([log[:cut], log[cut:], later], categorical, orders["numeric"])
    label = log["click"].to_numpy()
    if orders["model"] == "LightGBM":
        import lightgbm

        data = lightgbm.Dataset(train.to_numpy(), label[:cut], categorical_feature=list(range(len(categorical))))
        settings = {"objective": "binary", "learning_rate": 0.05, "verbose": -1}
        stop = [lightgbm.early_stopping(20, verbose=False)]
        model = lightgbm.train(settings, data, 1000, [data.create_valid(held.to_numpy(), label[cut:])], callbacks=stop)
        return model.predict(rows.to_numpy()).tolist()
    import torch
    from torch_rechub.trainers import CTRTrainer

    torch.manual_seed(0)
    trainer = CTRTrainer(
        network(orders["model"], sizes, orders["numeric"]), optimizer_params={"lr": 1e-3, "weight_decay": 1e-5}
    )

    def predict(frame):
        return np.array(trainer.predict(trainer.model, batches(frame, np.zeros(len(frame)), False))).clip(
            1e-6, 1 - 1e-6
        )

    best = np.inf, None
    for _ in range(20):
        trainer.train_one_epoch(batches(train, label[:cut], True))
        chance = predict(held)
        loss = -np.log(np.where(label[cut:], chance, 1 - chance)).mean()
        if loss >= best[0]:
            break
        best = loss, predict(rows).tolist()
    return best[1]


if __name__ == "__main__":
    orders = json.loads(sys.argv[1])
    print("\n" + json.dumps(predictions(orders) if "model" in orders else epoch(orders)))
