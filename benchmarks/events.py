"""Classifiers on events, and the speed of their first layer: `python -m benchmarks.events [ROW ...]`.

`SPOKEN_DIGITS` names the folder `recordings` of the Free Spoken Digit Dataset. `NMNIST_SMALL` names the
folder of SLAYER's small N-MNIST, with `train1K.txt` and `test100.txt`.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from scipy.io import wavfile

import firstspike as fs
from benchmarks.measure import Pair
from benchmarks.rows import print_rows
from benchmarks.training import BATCH, forward_and_backward, layer_arguments
from firstspike import lab
from firstspike.lab import Architecture, Recipe
from firstspike.network import Legend

INPUTS, EVENTS = 700, 8000
RATE, WINDOW, HOP, BANDS = 8000, 256, 80, 32
RANGE_DB, STEP_DB = 50.0, 5.0
TEST_TAKES, SEEDS = 5, 3


def layer_against_plain(delays: bool = False, **leak: float) -> Pair:
    """The plain layer has the same synapses, and is repeated until it has had as many arrivals."""
    t, weight, threshold, *delay = layer_arguments(inputs=INPUTS, signed=True, delays=delays)
    threshold = threshold / 2 if leak else threshold
    plain = forward_and_backward(partial(fs.spike_times, **leak), t, weight, threshold, *delay)
    # With thresholds in proportion, the same share of the arrivals is causal.
    layer = weight, threshold * EVENTS / INPUTS, *delay
    function = partial(fs.spike_times, index=torch.randint(INPUTS, (BATCH, EVENTS)), **leak)
    events = forward_and_backward(function, torch.randn(BATCH, EVENTS), *layer)
    return Pair(events, plain, their_repeats=EVENTS / INPUTS)


def _folder(variable: str) -> Path:
    if not (folder := os.environ.get(variable)) or not Path(folder).is_dir():
        sys.exit(f"set {variable} to the folder of the recordings; see {__file__}")
    return Path(folder)


def spectrogram(sound: np.ndarray) -> np.ndarray:
    """Mel bands in decibels, from a floor `RANGE_DB` below the loudest, with silence at each end."""
    ends = np.linspace(*np.log1p(np.array([100, RATE / 2]) / 700), BANDS + 2)
    pitches = np.log1p(np.fft.rfftfreq(WINDOW, 1 / RATE) / 700)
    filters = np.maximum(0, 1 - abs(pitches - ends[1:-1, None]) / (ends[1] - ends[0]))
    options = {"window": torch.hann_window(WINDOW), "pad_mode": "constant", "return_complex": True}
    power = torch.stft(torch.tensor(sound, dtype=torch.float32), WINDOW, HOP, **options).abs().square()
    decibels = 10 * np.log10(filters @ power.numpy() + 1e-9)
    return np.pad(np.maximum(decibels - decibels.max() + RANGE_DB, 0), [(0, 0), (1, 1)])


@cache
def spoken_digits() -> lab.Dataset:
    train, test = [], []
    for path in sorted(_folder("SPOKEN_DIGITS").glob("*.wav")):
        digit, _, take = path.stem.split("_")
        events = fs.delta_code(spectrogram(wavfile.read(path)[1]), STEP_DB, interval=HOP / RATE)
        (test if int(take) < TEST_TAKES else train).append((events, int(digit)))
    return lab.load_data((train, test))


class SmallNmnist(torch.utils.data.Dataset):
    """The files have N-MNIST's own format, which tonic reads."""

    sensor_size = (34, 34, 2)

    def __init__(self, listing: Path) -> None:
        self.folder, self.rows = listing.parent, np.loadtxt(listing, int)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        import tonic

        number, label = self.rows[row]
        return tonic.io.read_mnist_file(
            str(self.folder / f"{number}.bs2"), tonic.datasets.NMNIST.dtype
        ), label


@cache
def small_nmnist() -> lab.Dataset:
    folder = _folder("NMNIST_SMALL")
    return lab.load_data((SmallNmnist(folder / "train1K.txt"), SmallNmnist(folder / "test100.txt")))


def as_counts(data: lab.Dataset) -> lab.Dataset:
    """How often each input spikes, as a share of the most in training."""
    most = data.train.x.counts().max()
    parts = (
        lab.Samples(one.x.counts() / most, one.labels, one.image_shape) for one in (data.train, data.test)
    )
    return lab.Dataset(data.name, *parts, Legend("pixels"))


def stretched(events: fs.Events) -> fs.Events:
    """Each recording is played up to a fifth slower or faster."""
    t, index = events.padded()
    return fs.Events(t * torch.empty(len(t), 1).uniform_(-0.2, 0.2).exp(), index, events.inputs)


class Row(NamedTuple):
    data: Callable[[], lab.Dataset]
    architecture: Architecture
    recipe: Recipe
    augment: Callable[[fs.Events], fs.Events] | None = None


# These were chosen on held-out training samples.
SPIKING, RELU = Architecture((256,), "all-spiking"), Architecture((256,), "relu", encoder=0, normalize=True)
FOR_SPEECH, FOR_IMAGES = (
    Recipe(epochs=60, batch_size=64),
    Recipe(epochs=40, batch_size=64, shift=1, input_dropout=0.3),
)
ROWS = {
    "spoken-digits-default": Row(spoken_digits, Architecture(model="all-spiking"), Recipe()),
    "spoken-digits": Row(spoken_digits, SPIKING, FOR_SPEECH, stretched),
    "spoken-digits-counts": Row(lambda: as_counts(spoken_digits()), RELU, FOR_SPEECH),
    "nmnist": Row(small_nmnist, SPIKING, FOR_IMAGES),
    "nmnist-counts": Row(lambda: as_counts(small_nmnist()), RELU, FOR_IMAGES),
}


def measure(name: str) -> list[str]:
    row, accuracies = ROWS[name], []
    for seed in range(SEEDS):
        result = lab.train(row.data(), row.architecture, replace(row.recipe, seed=seed), augment=row.augment)
        accuracies.append(result.accuracy)
    return [name, f"{fmean(accuracies):.2%}", ", ".join(f"{100 * one:.2f}" for one in accuracies)]


if __name__ == "__main__":
    print_rows(ROWS, ["Row", "Test accuracy", "Seeds"], measure)
