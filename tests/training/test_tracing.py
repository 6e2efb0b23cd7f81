"""The recording of a network as an ONNX graph."""

import numpy as np
import pytest
import torch

from topslot.scorer import open_graph
from topslot_training.release.tracing import write_graph


class Network(torch.nn.Module):
    def __init__(self, last):
        super().__init__()
        self.small, self.large, self.last = torch.nn.Embedding(9, 4), torch.nn.Embedding(20_001, 4), last

    def forward(self, inputs):
        both = self.small(inputs["ids"][:, 0]) * self.large(inputs["ids"][:, 1]) + self.large.weight[-1]
        return {"out": self.last(both[:, ::2].sum(1))}


def test_a_graph_with_mapped_weights_takes_any_number_of_rows(tmp_path):
    network, ids = Network(lambda logit: (logit - 1).clamp(-2, 2)), torch.tensor([[0, 20_000], [8, 3], [2, 2]])
    write_graph(network, {"ids": ids[:2]}, {"ids": "rows"}, tmp_path)
    (found,) = open_graph(tmp_path / "model.onnx").run(None, {"ids": ids.numpy(), "pairing": np.zeros(3, np.int64)})
    np.testing.assert_allclose(found, network({"ids": ids})["out"].detach(), atol=1e-6)
    assert (tmp_path / "model.onnx").stat().st_size < 10_000 < (tmp_path / "model.onnx.data").stat().st_size


def test_a_function_without_a_translation_is_named(tmp_path):
    with pytest.raises(NotImplementedError, match="`lgamma`"):
        write_graph(Network(torch.lgamma), {"ids": torch.zeros(2, 2, dtype=torch.int64)}, {"ids": "rows"}, tmp_path)
