"""A backward pass through a backward pass."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import firstspike as fs
from benchmarks.measure import Pair
from benchmarks.training import BATCH, INPUTS


def penalty_against_twin() -> Pair:
    """The loss of 784-400-10 gains the squared norm of its gradients, for the inputs and all parameters."""
    x, labels = torch.rand(BATCH, INPUTS, requires_grad=True), torch.randint(10, (BATCH,))

    def gradients(network: nn.Module) -> tuple[Tensor, ...]:
        leaves, loss = [x, *network.parameters()], functional.cross_entropy(network(x), labels)
        penalty = sum(one.square().sum() for one in torch.autograd.grad(loss, leaves, create_graph=True))
        return torch.autograd.grad(loss + penalty, leaves)

    ours = nn.Sequential(
        fs.SpikeLayer(INPUTS, 400, signed=True), fs.SpikeLayer(400, 10, signed=True, deadline=10.0)
    )
    twin = nn.Sequential(nn.Linear(INPUTS, 400), nn.ReLU(), nn.Linear(400, 10))
    return Pair(lambda: gradients(ours), lambda: gradients(twin))
