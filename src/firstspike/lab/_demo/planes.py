"""The demo's explorer: two small networks on a plane through three digits, as they learn."""

from dataclasses import dataclass

from torch import nn

from firstspike import regions
from firstspike._settings.training import Architecture, Model, Recipe
from firstspike.lab._data.dataset import Dataset, Samples
from firstspike.lab._demo.experiment import MODEL_NAMES
from firstspike.lab._training.checkpoint import Epoch
from firstspike.lab._training.loop import new_network, train
from firstspike.network import Description, describe

WIDTHS = (10, 10, 10)
DIGITS = (0, 1, 2)
MARGIN = 0.2
_EPOCHS = (0, 2, 6, 20)


@dataclass(frozen=True, eq=False)
class DemoPlanes:
    samples: list[int]
    """The test images that the plane passes through."""
    epochs: tuple[int, ...]
    by_model: dict[Model, list[regions.PlaneRegions]]
    """Each model's regions on the plane, after each of the epochs."""


def train_small_networks(data: Dataset) -> dict[Model, list[Description]]:
    """Each model as it stands after each epoch that the explorer shows."""
    return {model: _snapshots(data, Architecture(WIDTHS, model)) for model in MODEL_NAMES}


def find_planes(data: Dataset, networks: dict[Model, list[Description]]) -> DemoPlanes:
    samples = [_most_typical(data.test, digit) for digit in DIGITS]
    planes = {
        model: [regions.plane_through(one, *data.test.x[samples], margin=MARGIN) for one in snapshots]
        for model, snapshots in networks.items()
    }
    return DemoPlanes(samples, _EPOCHS, planes)


def _snapshots(data: Dataset, architecture: Architecture) -> list[Description]:
    recipe = Recipe(_EPOCHS[-1])
    snapshots = [describe(new_network(data, architecture, recipe.seed))]

    def keep(epoch: Epoch, network: nn.Module) -> None:
        if epoch.number in _EPOCHS:
            snapshots.append(describe(network))

    train(data, architecture, recipe, on_epoch=keep)
    return snapshots


def _most_typical(samples: Samples, label: int) -> int:
    """The sample nearest to the mean of its class."""
    (rows,) = (samples.labels == label).nonzero(as_tuple=True)
    return int(rows[(samples.x[rows] - samples.x[rows].mean(0)).norm(dim=1).argmin()])
