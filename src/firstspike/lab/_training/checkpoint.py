"""The state of an unfinished run, as one safetensors file.

A checkpoint is named by the run's starting values, data and settings. A module's code shows in none of
those, so the file also records what the network computed. A run resumes only if its network, given the
stored weights, computes the same.
"""

import copy
import hashlib
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from firstspike._modules.events import Events
from firstspike._modules.recorded_settings import settings_keys
from firstspike._settings.migration import recipe_in_a_name
from firstspike._settings.training import Recipe
from firstspike._support.atomic import check_writable, write_bytes
from firstspike.lab._data.dataset import Dataset
from firstspike.lab._training.muon import MOMENTUM_KEY

# As a share of the values' standard deviation. It allows for the rounding of another processor.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Epoch:
    """One epoch of a run's history."""

    number: int
    loss: float
    """The mean loss over the epoch's training batches."""
    accuracy: float
    """The accuracy on the test set after the epoch."""


def run_name(network: nn.Module, data: Dataset, recipe: Recipe, augmentation: str = "") -> str:
    """A digest of the network's structure and values, the data, the recipe and the augmentation."""
    stated = recipe_in_a_name(vars(recipe), vars(Recipe()))
    digest = hashlib.sha256(f"{network!r}{stated}{augmentation}".encode())
    # A layer's settings show in its repr already.
    settings = settings_keys(network)
    values = [tensor for name, tensor in network.state_dict().items() if name not in settings]
    for x, labels in ((data.train.x, data.train.labels), (data.test.x, data.test.labels)):
        values += [x.times, x.senders, x.lengths, labels] if isinstance(x, Events) else [x, labels]
    for tensor in values:
        digest.update(str(tensor.shape).encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Checkpointer:
    """Writes and restores the state of one run."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    probe: Callable[[], dict[str, Tensor]]
    """Returns what the network now computes on some fixed samples, under a name for each kind of result."""
    score: Callable[[], float]
    """Returns the network's test accuracy, which is all that a file from before version 0.3 can confirm."""

    def write(self, path: Path, history: list[Epoch]) -> None:
        tensors = {f"probe/{name}": tensor for name, tensor in self.probe().items()}
        tensors |= {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        # Copies, since safetensors refuses tied or strided tensors.
        tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        write_bytes(path, safetensors.torch.save(tensors, {"history": msgspec.json.encode(history).decode()}))

    def resume(self, prefix: str | os.PathLike[str], name: str) -> tuple[Path, list[Epoch]]:
        """Restore the run of this name if a checkpoint fits. Return its file and its finished epochs.

        Runs that differ only in their code have one name, and their files are numbered.
        """
        stem = Path(f"{os.fspath(prefix)}.{name}")
        stored = sorted(one for one in stem.parent.glob("*.checkpoint") if one.name.startswith(stem.name))
        for path in stored:
            if history := self._restore(path):
                check_writable(path)
                return path, history
        if stored:
            warnings.warn(
                f"the network no longer computes what it did when {stored[-1]} was written, "
                "so training starts afresh",
                stacklevel=3,
            )
        paths = (Path(f"{stem}{f'-{number}' if number > 1 else ''}.checkpoint") for number in count(1))
        path = next(one for one in paths if not one.exists())
        check_writable(path)
        return path, []

    def _restore(self, path: Path) -> list[Epoch]:
        """The finished epochs. If the file is of other code there are none, and the network is as it was."""
        untrained, optimizer = copy.deepcopy(self.network.state_dict()), self.optimizer.state_dict()
        try:
            with safetensors.safe_open(path, "pt") as file:
                history = msgspec.json.decode((file.metadata() or {})["history"], type=list[Epoch])
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            last_accuracy = history[-1].accuracy
            self.network.load_state_dict(_section(tensors, "network/"))
            for key, tensor in _section(tensors, "optimizer/").items():
                index, name = key.split("/")
                optimizer["state"].setdefault(int(index), {})[name] = tensor
            _check_moments(optimizer["state"], self.optimizer)
        except (
            LookupError,
            ValueError,
            RuntimeError,
            msgspec.DecodeError,
            safetensors.SafetensorError,
        ) as error:
            raise ValueError(
                f"the checkpoint {path} is damaged ({error}); delete it to start again"
            ) from None
        if recorded := _section(tensors, "probe/"):
            fits = all(_agree(recorded[name], now) for name, now in self.probe().items() if name in recorded)
        else:
            fits = self.score() == last_accuracy
        if not fits:
            self.network.load_state_dict(untrained)
            return []
        self.optimizer.load_state_dict(optimizer)
        _lay_out_moments(self.optimizer)
        return history


def _section(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _agree(recorded: Tensor, now: Tensor) -> bool:
    recorded, now = recorded.double(), now.cpu().double()
    finite = recorded[recorded.isfinite()]
    spread = float(finite.std()) if len(finite) > 1 else 0.0
    return recorded.shape == now.shape and now.allclose(recorded, 0, _TOLERANCE * spread, equal_nan=True)


def _lay_out_moments(optimizer: torch.optim.Optimizer) -> None:
    """The fused step pairs values by their place in memory, and a convolution may have its channels last."""
    for parameter, state in optimizer.state.items():
        for name in state.keys() - {"step"}:
            state[name] = torch.empty_like(parameter).copy_(state[name])


def _check_moments(states: dict[int, dict[str, Tensor]], optimizer: torch.optim.Optimizer) -> None:
    # The fused step trusts these names and shapes.
    groups = optimizer.param_groups
    kinds = dict(enumerate((one.shape, group["muon"]) for group in groups for one in group["params"]))
    for index, state in states.items():
        shape, by_muon = kinds[index]
        moments = (MOMENTUM_KEY,) if by_muon else ("exp_avg", "exp_avg_sq")
        expected = {"step": (), **dict.fromkeys(moments, shape)}
        if {name: tensor.shape for name, tensor in state.items()} != expected:
            raise ValueError(f"the optimiser's state {index} does not fit the network")
