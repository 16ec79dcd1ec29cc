"""A spiking network whose six output spikes name one of 720 classes, beside a softmax baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from firstspike._runtime.random_stream import Stream
from firstspike._support.progress import progress
from firstspike.lab.ordering._findings import Measurement, Section
from firstspike.network import SpikeLayer
from firstspike.order import all_orders, is_order, navigator_loss, rank, read_order
from firstspike.order._checks import check_count, check_positive

_CLASSES, _KEY_SIZE, _WIDTH, _BATCH, _TESTS_A_CLASS = 720, 128, 384, 256, 20
_RATE, _MARGIN, _TEMPERATURE, _DEADLINE = 0.015, 0.2, 0.1, 8.0


@dataclass(frozen=True, repr=False)
class OrderMemory:
    """Two networks that name the row of `keys` that a noisy key came from, and their test accuracies.

    The class that `network` names is the `rank` of the order of its output spikes; a tie is a wrong answer.
    `classes_named` is the number of classes that it got right at least once.
    """

    keys: Tensor
    network: nn.Module
    accuracy: float
    classes_named: int
    baseline: nn.Module
    baseline_accuracy: float

    def __repr__(self) -> str:
        return f"OrderMemory(accuracy={self.accuracy:.4f}, baseline_accuracy={self.baseline_accuracy:.4f})"


def _fit(
    network: nn.Module,
    loss: Callable[[Tensor, Tensor], Tensor],
    probe: Callable[[Tensor], Tensor],
    steps: int,
) -> None:
    optimizer = torch.optim.Adam(network.parameters())
    with progress("Training", steps) as bar:
        for step in range(steps):
            done = (step + 0.5) / steps
            optimizer.param_groups[0]["lr"] = _RATE * min(done / 0.1, (1 - done) / 0.9)
            labels = torch.randint(_CLASSES, (_BATCH,))
            optimizer.zero_grad()
            loss(network(probe(labels)), labels).backward()
            optimizer.step()
            bar.update()
    network.eval()


def _noisy_keys(keys: Tensor, noise: float, labels: Tensor) -> Tensor:
    return keys[labels] + noise * torch.randn(len(labels), _KEY_SIZE)


def train_order_memory(noise: float = 0.3, steps: int = 1000, seed: int = 0) -> OrderMemory:
    """Train both networks on 720 random keys under fresh normal `noise`, and test them on unseen noise."""
    check_positive(noise=noise)
    check_count("steps", steps, 1)
    orders = torch.tensor(all_orders(6))
    with Stream(seed).drawing():
        keys, labels = torch.randn(_CLASSES, _KEY_SIZE), torch.arange(_CLASSES).repeat(_TESTS_A_CLASS)
        probe = partial(_noisy_keys, keys, noise)
        test = probe(labels)
        spread = nn.BatchNorm1d(_WIDTH)
        # Widely spread input times leave each output a causal set of its own, which is the only nonlinearity.
        nn.init.constant_(spread.weight, 2.0)
        network = nn.Sequential(
            nn.Linear(_KEY_SIZE, _WIDTH), spread, SpikeLayer(_WIDTH, 6, signed=True, deadline=_DEADLINE)
        )
        baseline = nn.Linear(_KEY_SIZE, _CLASSES)
        _fit(
            network,
            lambda times, classes: navigator_loss(times, orders[classes], _MARGIN, _TEMPERATURE),
            probe,
            steps,
        )
        _fit(baseline, cross_entropy, probe, steps)
    with torch.no_grad():
        times, guesses = network(test), baseline(test).argmax(1)
    ordered = torch.from_numpy(is_order(times))
    right = labels[ordered][torch.from_numpy(rank(read_order(times[ordered]))) == labels[ordered]]
    baseline_accuracy = int((guesses == labels).sum()) / len(labels)
    return OrderMemory(
        keys, network, len(right) / len(labels), len(right.unique()), baseline, baseline_accuracy
    )


def measure(seed: int) -> Section:
    """The section on the six-spike memory, at full size."""
    memory = train_order_memory(seed=seed)
    sizes = [sum(value.numel() for value in each.parameters()) for each in (memory.network, memory.baseline)]
    return Section(
        "Open problem 5: six spikes that name one of 720 classes",
        [
            Measurement("six spikes: accuracy", memory.accuracy),
            Measurement("six spikes: classes named", memory.classes_named, _CLASSES),
            Measurement("six spikes: parameters", sizes[0]),
            Measurement("softmax: accuracy", memory.baseline_accuracy),
            Measurement("softmax: parameters", sizes[1]),
        ],
        f"720 normal keys of {_KEY_SIZE} numbers with noise 0.3; Linear, BatchNorm1d and a signed "
        f"SpikeLayer({_WIDTH}, 6) under the navigator loss, against Linear({_KEY_SIZE}, 720) under "
        f"cross-entropy; 1,000 Adam steps of {_BATCH} for both; {_CLASSES * _TESTS_A_CLASS:,} test keys with "
        "unseen noise",
    )
