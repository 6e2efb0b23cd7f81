"""Requests a second on one core, beside other servers with a network of the same shape."""

import argparse
import json
import os
import sys
import time
from contextlib import ExitStack

import workload
from harness import HERE, WORK, free_port, in_turns, on_core, peer_bin, running, show, topslot_server
from topslot.api.engine import Engine
from topslot.scorer import Scorer
from topslot.settings import Settings
from workload import as_columns, as_rows, as_tensors

SIZES = (1, 10, 100, 1000)


def plain_network():
    """Embeddings and layers, and nothing else."""
    folder, counts = WORK / "plain", workload.id_counts(1_000_000)
    if not folder.exists():
        import torch
        from torch import nn

        class Plain(nn.Module):
            def __init__(self):
                super().__init__()
                self.embeddings = nn.Embedding(sum(counts.values()) + 1, 16)
                layers = [nn.Linear(164, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
                self.layers = nn.Sequential(*layers, nn.Linear(64, 1), nn.Sigmoid())

            def forward(self, ids, numbers):
                return self.layers(torch.cat([self.embeddings(ids).flatten(1), numbers], 1)).squeeze(1)

        folder.mkdir()
        example = torch.zeros(3, 10, dtype=torch.int64), torch.zeros(3, 4)
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
        torch.onnx.export(Plain().eval(), example, folder / "plain.onnx", dynamic_shapes=shapes, verbose=False)
        layout = {"context": [*workload.CONTEXT], "candidate": [*workload.CANDIDATE], "numbers": workload.NUMBERS}
        (folder / "layout.json").write_text(json.dumps(layout | {"ids": counts}))
    return folder


def peer(name, models, port):
    """Its command, its extra variables, a path that says it is ready, the path that scores, and the body's form."""
    if name.startswith("FastAPI"):
        command = [sys.executable, "-m", "uvicorn", "plain_fastapi:app", "--port", port, "--no-access-log"]
        return command, {"PEER_TOPSLOT_MODELS": str(models)} if "graph" in name else {}, "/docs", "/score", as_rows
    if name == "LitServe":
        return (
            [peer_bin("litserve") / "python", HERE / "peers/litserve_app.py", port],
            {},
            "/health",
            "/score",
            as_columns,
        )
    if name == "BentoML":
        command = [
            peer_bin("bentoml") / "bentoml",
            "serve",
            "bentoml_service:Scorer",
            "--host",
            "127.0.0.1",
            "--port",
            port,
        ]
        return (
            [*command, "--working-dir", HERE / "peers"],
            {"BENTOML_HOME": str(WORK / "bentoml")},
            "/readyz",
            "/score",
            as_columns,
        )
    (folder := WORK / "mlserver").mkdir(exist_ok=True)
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "parallel_workers": 0, "debug": False}
    (folder / "settings.json").write_text(json.dumps(settings | {"metrics_endpoint": None, "gzip_enabled": False}))
    (folder / "model-settings.json").write_text(json.dumps({"name": "ctr", "implementation": "mlserver_model.Model"}))
    return (
        [peer_bin("mlserver") / "mlserver", "start", folder],
        {},
        "/v2/models/ctr/ready",
        "/v2/models/ctr/infer",
        as_tensors,
    )


def network_alone(models, size):
    engine = Engine(Scorer.load(models), Settings(models=models))
    inputs = [
        engine.evaluate("score", body).inputs for body in workload.bodies(as_columns, size).read_bytes().splitlines()
    ]
    started = time.perf_counter()
    for encoded in inputs:
        engine.scorer.run(encoded, size)
    return len(inputs) / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", nargs="*", default=["MLServer", "FastAPI", "FastAPI on topslot's graph", "LitServe", "BentoML"]
    )
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--rounds", type=int, default=5)
    args, models = parser.parse_args(), workload.model()
    with ExitStack() as stack:
        url, _ = stack.enter_context(topslot_server(models))
        targets = {
            f"topslot /{endpoint}, {form.__name__[3:]}": (f"{url}/{endpoint}", form, endpoint == "rank")
            for endpoint in ("score", "rank")
            for form in (as_columns, as_rows)
        }
        for name in args.peers:
            url = f"http://127.0.0.1:{(port := free_port())}"
            command, variables, ready, path, form = peer(name, models, port)
            variables |= {"PEER_NETWORK": str(plain_network()), "PYTHONPATH": str(HERE / "peers")}
            stack.enter_context(running(on_core(0, command), url + ready, env=os.environ | variables, cwd=WORK))
            targets[name] = url + path, form, False
        by_size = [
            in_turns(
                {name: (url, workload.bodies(form, size, bids)) for name, (url, form, bids) in targets.items()},
                args.rounds,
            )
            for size in args.sizes
        ]
    rows = [
        [name, *("{rate:,.0f} ({p50:.2f}, {p99:.2f})".format(**found[name]) for found in by_size)] for name in targets
    ]
    rows.append(["topslot's graph alone", *(f"{network_alone(models, size):,.0f}" for size in args.sizes)])
    print("Requests a second (p50, p99 in ms)\n")
    show(["Candidates", *(f"{size:,}" for size in args.sizes)], rows)


if __name__ == "__main__":
    main()
