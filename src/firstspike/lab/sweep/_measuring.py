"""The work on one cell, as a worker does it."""

import copy
import tempfile
import threading
from pathlib import Path

import numpy as np
import torch
from torch import nn

from firstspike import regions
from firstspike._modules.hardware import Hardware, while_quantized
from firstspike.lab._data.dataset import Dataset, Inputs, Samples
from firstspike.lab._data.sources import load_data
from firstspike.lab._training.augmentation import with_image_shape
from firstspike.lab._training.checkpoint import Epoch
from firstspike.lab._training.devices import CPU, Device, DeviceError, move
from firstspike.lab._training.loop import accuracy, network_for, train
from firstspike.lab._training.prediction import predict
from firstspike.lab.sweep._cell import Cell, Outcome, Snapshot
from firstspike.lab.sweep._software import versions
from firstspike.lab.sweep._store import data_digest
from firstspike.lab.sweep._workers import worker_device
from firstspike.network import Description, describe, save
from firstspike.regions._local.counts import local_counts

_LOCAL_SHARE = 0.05

# Torch's random state belongs to the process, so a worker's threads take turns.
_turn = threading.Lock()
_loaded: dict[str, Dataset] = {}


def measure_cell(cell: Cell, digest: str, device: Device = "cpu") -> tuple[Outcome, dict[int, bytes]]:
    """The outcome, and the safetensors file of each epoch that is to be kept."""
    device = worker_device(device)
    with _turn:
        data = _data(cell, digest)
        snapshots, files, error = [], {}, None

        def measure(network: nn.Module, epoch: int, loss: float | None, score: float) -> None:
            cost = _decision_cost(network, data) if cell.architecture.model == "all-spiking" else (None, None)
            network = network if device == CPU else copy.deepcopy(network).cpu()
            description = describe(network)
            counts, local = _count(description, data, cell), _count_locally(description, data, cell)
            patterns = _count_patterns(description, data, cell)
            snapshots.append(Snapshot(epoch, loss, score, *counts, *cost, local, *patterns))
            if cell.measures.save:
                files[epoch] = _file(network)

        def after(epoch: Epoch, network: nn.Module) -> None:
            if epoch.number == cell.recipe.epochs or epoch.number % every == 0:
                measure(network, epoch.number, epoch.loss, epoch.accuracy)

        every = cell.measures.every or cell.recipe.epochs
        try:
            network = network_for(data, cell.architecture, cell.recipe)
            move(network, device, data.train.x, data.test.x)
            Hardware.of(cell.recipe).check(network)
            with while_quantized(network, cell.recipe.weight_bits):
                measure(network, 0, None, accuracy(network, data.test))
            if cell.recipe.epochs:
                train(with_image_shape(data, cell.architecture), network, cell.recipe, on_epoch=after)
        except DeviceError:
            # The cell could run elsewhere, so it must not be stored as failed.
            raise
        except ValueError as failure:
            error = str(failure)
        used = versions() | ({} if device == CPU else {"device": device.type})
        return Outcome(tuple(snapshots), error, used), files


def forget_data() -> None:
    _loaded.clear()


def plane_samples(data: Dataset, seed: int) -> Samples:
    """Three different test samples."""
    if len(data.test) < 3:
        raise ValueError(f"a plane needs three test samples, and {data.name} has {len(data.test)}")
    return data.test.subset(
        torch.from_numpy(np.random.default_rng(seed).choice(len(data.test), 3, replace=False))
    )


def local_samples(data: Dataset, count: int, seed: int) -> Samples:
    """Different test samples, or all if there are fewer. A larger `count` extends the same list."""
    return data.test.subset(torch.from_numpy(np.random.default_rng(seed).permutation(len(data.test))[:count]))


def usual_radius(data: Dataset) -> float:
    """It follows the unit of the data. Spikes that never come are left out."""
    variances = np.ma.masked_invalid(data.test.x.numpy()).var(0, dtype=np.float64).filled(0)
    return _LOCAL_SHARE * float(variances.sum()) ** 0.5


def seen_by_sampling(line: regions.LineRegions, intervals: int) -> int:
    """What `regions.sampled` counts, read off the line's boundaries with no pass through the network."""
    first_points = np.ceil(line.breakpoints * intervals)
    holds_a_point = np.diff(first_points, prepend=0, append=intervals + 1) > 0
    return len(np.unique(line.region_of_piece[holds_a_point]))


def _decision_cost(network: nn.Module, data: Dataset) -> tuple[float | None, float | None]:
    cost = predict(network, Inputs(data.name, data.test.x)).cost
    summary = {} if cost is None else cost.summary()
    return summary.get("decision_time"), summary.get("spikes_per_neuron")


def _count(
    network: Description, data: Dataset, cell: Cell
) -> tuple[tuple[int, ...], tuple[int, ...], int | None]:
    measures, exact, sampled, plane = cell.measures, [], [], None
    for pair in data.test_pairs(measures.lines, cell.sample_seed) if measures.lines else []:
        start, end = data.test.x[list(pair)]
        if measures.exact and not cell.architecture.is_leaky:
            line = regions.line(network, start, end)
            exact.append(line.count)
            sampled.append(seen_by_sampling(line, measures.intervals))
        else:
            sampled.append(regions.sampled(network, start, end, measures.intervals).count)
    if measures.plane:
        frame = regions.frame_through(*plane_samples(data, cell.sample_seed).x)
        plane = regions.plane_count(network, frame.origin, frame.u, frame.v, frame.box).count
    return tuple(exact), tuple(sampled), plane


def _count_locally(network: Description, data: Dataset, cell: Cell) -> tuple[int, ...]:
    measures, seed = cell.measures, cell.sample_seed
    if not measures.local:
        return ()
    samples, radius = local_samples(data, measures.local, seed).x, measures.local_radius or usual_radius(data)
    return tuple(
        local_counts(
            network, samples, radius, dimensions=measures.local_dimensions, seed=seed
        ).counts.tolist()
    )


def _count_patterns(network: Description, data: Dataset, cell: Cell) -> tuple[int | None, tuple[int, ...]]:
    if not cell.measures.patterns:
        return None, ()
    chosen = np.random.default_rng(cell.sample_seed).permutation(len(data.train))[: cell.measures.patterns]
    found = regions.pattern_counts(network, data.train.x[chosen])
    return found.count, tuple(found.by_layer.tolist())


def _data(cell: Cell, digest: str) -> Dataset:
    """The portion of the data that the cell uses, kept for the next cell. Only one is held at a time."""
    if digest not in _loaded:
        forget_data()
        data = cell.portion.of(load_data(*cell.source))
        if data_digest(data) != digest:
            raise ValueError(f"{cell.data} holds other data for a worker than it did when the sweep began")
        _loaded[digest] = data
    return _loaded[digest]


def _file(network: nn.Module) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.safetensors")
        save(network, path)
        return path.read_bytes()
