"""The 4-30-3 network on Yin-Yang: all spiking, with learned delays, and its ReLU twin."""

from dataclasses import replace

from torch import nn

from firstspike._runtime.random_stream import Stream
from firstspike._settings.training import Model, Recipe
from firstspike.lab._data.dataset import Dataset, Samples
from firstspike.lab._data.yin_yang import yin_yang
from firstspike.lab._training.devices import Device
from firstspike.lab._training.loop import Training, train
from firstspike.network import Network, SpikeLayer, latency_code

RECIPES = {
    "spiking": Recipe(
        epochs=60, learning_rate=0.02, gain_rate_factor=1.0, label_smoothing=0.0, temperature=0.1
    ),
    "relu": Recipe(epochs=60, learning_rate=0.06, label_smoothing=0.0, clip_norm=1.0),
}


def train_yin_yang(
    seed: int = 0, model: Model = "spiking", data: Dataset | None = None, *, device: Device = "cpu"
) -> Training:
    """Train on `data`, by default `yin_yang()`.

    The network takes the times `latency_code(x, zero_spikes=True)`.
    """
    if model not in RECIPES:
        raise ValueError(f"model must be spiking or relu, not {model!r}")
    data, recipe = data or yin_yang(), replace(RECIPES[model], seed=seed)
    with Stream(seed).drawing():
        if model == "relu":
            network = Network(nn.BatchNorm1d(4), nn.Linear(4, 30), nn.ReLU(), nn.Linear(30, 3))
        else:
            network = Network(*(SpikeLayer(*size, signed=True, delays=True) for size in ((4, 30), (30, 3))))
    return train(
        replace(data, train=_coded(data.train), test=_coded(data.test)), network, recipe, device=device
    )


def _coded(samples: Samples) -> Samples:
    return Samples(latency_code(samples.x, zero_spikes=True), samples.labels)
