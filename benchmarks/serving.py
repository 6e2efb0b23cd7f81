"""Requests a second on one core, beside other servers with a network of the size that topslot serves."""

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import workload
from harness import HERE, WORK, free_port, in_turns, on_core, peer_bin, running, show, topslot_server
from topslot.api.engine import Engine
from topslot.scorer import Scorer
from topslot.settings import Settings
from topslot.versions.manifest import GRAPH
from topslot_training.config import Network
from workload import as_columns, as_inputs, as_rows, as_tensors, bodies

SIZES = (1, 100, 1000)
_INFER = "/v2/models/topslot/infer"


def plain_network(embedding, widths):
    """Embeddings and layers of these widths, and nothing else. It is exported as topslot's is."""
    folder, counts = WORK / "-".join(map(str, ["plain", embedding, *widths])), workload.id_counts(1_000_000)
    if not folder.exists():
        import onnx
        import torch
        from torch import nn

        from topslot_training.release.tracing import write_graph

        embedded = embedding * len(counts)

        class Plain(nn.Module):
            def __init__(self):
                super().__init__()
                self.embeddings = nn.Embedding(sum(counts.values()) + 1, embedding)
                layers = [
                    layer for sizes in pairwise([embedded + 4, *widths]) for layer in (nn.Linear(*sizes), nn.ReLU())
                ]
                self.layers = nn.Sequential(*layers, nn.Linear(widths[-1], 1), nn.Sigmoid())

            def forward(self, inputs):
                parts = [self.embeddings(inputs["ids"]).reshape(-1, embedded), inputs["numbers"]]
                return {"pctr": self.layers(torch.cat(parts, 1)).squeeze(1)}

        folder.mkdir()
        example = {"ids": torch.zeros(3, 10, dtype=torch.int64), "numbers": torch.zeros(3, 4)}
        write_graph(Plain().eval(), example, dict.fromkeys(example, "rows"), folder)
        written = onnx.load(folder / GRAPH, load_external_data=False)
        written.graph.input.pop()  # `pairing`, which this network does not read
        onnx.save(written, folder / GRAPH)
        layout = {"context": [*workload.CONTEXT], "candidate": [*workload.CANDIDATE], "numbers": workload.NUMBERS}
        (folder / "layout.json").write_text(json.dumps(layout | {"ids": counts}))
    return folder


class Peer(NamedTuple):
    command: list
    ready: str
    """A path that answers once it has started."""
    target: str
    """The address that scores."""
    bodies: Callable
    """From a number of candidates to a file of bodies."""
    variables: dict = {}


def fastapi(port):
    command = [sys.executable, "-m", "uvicorn", "plain_fastapi:app", "--port", port, "--no-access-log"]
    return Peer(command, "/docs", f"http://127.0.0.1:{port}/score", partial(bodies, as_rows))


def litserve(port):
    command = [peer_bin("litserve") / "python", HERE / "peers/litserve_app.py", port]
    return Peer(command, "/health", f"http://127.0.0.1:{port}/score", partial(bodies, as_columns))


def bentoml(port):
    command = [peer_bin("bentoml") / "bentoml", "serve", "bentoml_service:Scorer", "--working-dir", HERE / "peers"]
    command += ["--host", "127.0.0.1", "--port", port]
    variables = {"BENTOML_HOME": str(WORK / "bentoml")}
    return Peer(command, "/readyz", f"http://127.0.0.1:{port}/score", partial(bodies, as_columns), variables)


def mlserver(port, grpc=False):
    (folder := WORK / f"mlserver-{grpc}").mkdir(exist_ok=True)
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "parallel_workers": 0, "debug": False}
    (folder / "settings.json").write_text(json.dumps(settings | {"metrics_endpoint": None, "gzip_enabled": False}))
    (folder / "model-settings.json").write_text(
        json.dumps({"name": "topslot", "implementation": "mlserver_model.Model"})
    )
    target = f"grpc://127.0.0.1:{settings['grpc_port']}" if grpc else f"http://127.0.0.1:{port}{_INFER}"
    command, variables = [peer_bin("mlserver") / "mlserver", "start", folder], {"PEER_GRPC": "1" * grpc}
    return Peer(command, "/v2/models/topslot/ready", target, partial(bodies, as_tensors, grpc=grpc), variables)


PEERS = {
    "MLServer": mlserver,
    "FastAPI": fastapi,
    "LitServe": litserve,
    "BentoML": bentoml,
    "MLServer, gRPC": partial(mlserver, grpc=True),
}


def topslot_targets(url, grpc_port):
    return {
        "topslot /score, columns": (f"{url}/score", partial(bodies, as_columns)),
        "topslot /score, rows": (f"{url}/score", partial(bodies, as_rows)),
        "topslot /rank, columns": (f"{url}/rank", partial(bodies, as_columns, bids=True)),
        "topslot /rank, rows": (f"{url}/rank", partial(bodies, as_rows, bids=True)),
        "topslot /v2, JSON": (url + _INFER, partial(bodies, as_inputs)),
        "topslot, gRPC": (f"grpc://127.0.0.1:{grpc_port}", partial(bodies, as_inputs, grpc=True)),
    }


def network_alone(models, size):
    engine = Engine(Scorer.load(models), Settings(models=models))
    inputs = [engine.evaluate("score", body).inputs for body in bodies(as_columns, size).read_bytes().splitlines()]
    started = time.perf_counter()
    for encoded in inputs:
        engine.scorer.run(encoded, size)
    return len(inputs) / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows to measure")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--narrow", action="store_true", help="the default network, in place of a wide one")
    args = parser.parse_args()
    models = workload.model(narrow=True) if args.narrow else workload.model()
    embedding = Network().embedding if args.narrow else 16
    widths = Scorer.load(models).manifest.training["served_widths"]
    shared = os.environ | {"PEER_NETWORK": str(plain_network(embedding, widths)), "PYTHONPATH": str(HERE / "peers")}
    with ExitStack() as stack:
        url, _ = stack.enter_context(topslot_server(models, "--grpc-port", grpc_port := free_port()))
        targets = {
            name: target for name, target in topslot_targets(url, grpc_port).items() if re.search(args.only, name)
        }
        for name in filter(partial(re.search, args.only), PEERS):
            peer = PEERS[name](port := free_port())
            ready = f"http://127.0.0.1:{port}{peer.ready}"
            stack.enter_context(running(on_core(0, peer.command), ready, env=shared | peer.variables, cwd=WORK))
            targets[name] = peer.target, peer.bodies
        by_size = [
            in_turns({name: (url, files(size)) for name, (url, files) in targets.items()}, args.rounds)
            for size in args.sizes
        ]
    rows = [
        [name, *("{rate:,.0f} ({p50:.2f}, {p99:.2f})".format(**found[name]) for found in by_size)] for name in targets
    ]
    rows.append(["topslot's graph alone", *(f"{network_alone(models, size):,.0f}" for size in args.sizes)])
    print(f"Requests a second (p50, p99 in ms), with embeddings of {embedding} and layers of {widths} everywhere\n")
    show(["Candidates", *(f"{size:,}" for size in args.sizes)], rows)


if __name__ == "__main__":
    main()
