"""The plain network that every peer serves, with its vocabularies in dicts."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime

FOLDER = Path(os.environ["PEER_NETWORK"])


class Network:
    def __init__(self):
        layout = json.loads((FOLDER / "layout.json").read_text())
        self.context, self.candidate, self.numbers = layout["context"], layout["candidate"], layout["numbers"]
        self.vocabularies, start = {}, 1
        for name, size in layout["ids"].items():
            self.vocabularies[name] = {f"{name[:2]}{i}": start + i for i in range(size)}
            start += size
        if os.environ.get("PEER_GRPC"):  # its strings come as bytes, and need not be decoded
            self.vocabularies = {
                name: {k.encode(): row for k, row in ids.items()} for name, ids in self.vocabularies.items()
            }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(FOLDER / "model.onnx", options)

    def score(self, context, columns, numbers):
        """`context` has a value for each context field, and `columns` a list for each candidate field."""
        ids = np.empty((len(numbers), len(self.vocabularies)), np.int64)
        ids[:, : len(context)] = [
            self.vocabularies[name].get(v, 0) for name, v in zip(self.context, context, strict=True)
        ]
        for index, (name, column) in enumerate(zip(self.candidate, columns, strict=True), len(context)):
            lookup = self.vocabularies[name].get
            ids[:, index] = [lookup(value, 0) for value in column]
        return self.session.run(None, {"ids": ids, "numbers": np.asarray(numbers, np.float32)})[0]

    def score_columns(self, body):
        features = body["candidates"]["features"]
        numbers = np.array([features[name] for name in self.numbers], np.float32).T
        pctr = self.score(
            [body["context"][name] for name in self.context], [features[name] for name in self.candidate], numbers
        )
        return {"scores": {"id": body["candidates"]["id"], "pctr": pctr.tolist()}}
