import pytest
import torch

from topslot_training.trainer.exchange import Exchange, Lookups


@pytest.fixture
def exchange():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield Exchange(ranks=1)
    torch.distributed.destroy_process_group()


def lookups(*rows):
    """Row r has the gradient (r, 1), and a square of 2."""
    gradients = torch.tensor([[row, 1.0] for row in rows]).view(-1, 2)
    return Lookups(torch.tensor(rows, dtype=torch.int64), gradients, torch.full((len(rows),), 2.0))


def test_look_ups_are_summed_by_row_as_messages_grow_from_nothing(exchange):
    dense = [torch.tensor([[1.0, 2.0, 3.0]]), torch.tensor([0.5])]
    _, ((_, nothing),) = exchange.agree(dense, [(0, lookups())])
    assert nothing.gradients.shape == (0, 2)
    means, changes = exchange.agree(dense, [(3, lookups(7, 2, 7)), (1, lookups(4)), (3, lookups(2, 5))])
    assert [mean.tolist() for mean in means] == [[[1, 2, 3]], [0.5]]
    assert [(table, *(part.tolist() for part in found)) for table, found in changes] == [
        (1, [4], [[4, 1]], [2]),
        (3, [2, 5, 7], [[4, 2], [5, 1], [14, 2]], [4, 2, 4]),
    ]
