"""Made-up recordings, in which only the timing tells the classes apart."""

from functools import cache

import numpy as np

import firstspike as fs
from firstspike import lab

SENSOR = (6, 4, 2)
DTYPE = np.dtype([("x", "u2"), ("y", "u2"), ("p", "?"), ("t", "i8")])


def sweep(label, rng, origin=0):
    """An edge that moves right or left across the sensor, unsorted and in microseconds."""
    events = np.zeros(rng.integers(80, 140), DTYPE)
    for name, size in zip("xyp", SENSOR, strict=True):
        events[name] = rng.integers(0, size, len(events))
    column = events["x"].astype(int)
    events["t"] = origin + 10_000 * (5 - column if label else column) + rng.integers(0, 15_000, len(events))
    return events


class Sweeps:
    """Like tonic's data sets, it derives from no class of torch's."""

    sensor_size, classes = SENSOR, ("right", "left")

    def __init__(self, count, seed=0, transform=None, origin=0):
        rng, self.transform = np.random.default_rng(seed), transform or (lambda events: events)
        self.samples = [sweep(row % 2, rng, origin * (1 + row)) for row in range(count)]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, row):
        return self.transform(self.samples[row]), row % 2


@cache
def sweeps():
    return lab.load_data((Sweeps(64), Sweeps(16, seed=1)))


@cache
def trained(model="all-spiking", **options):
    recipe = lab.Recipe(epochs=6, batch_size=16)
    return lab.train(sweeps(), lab.Architecture((12,), model, **options), recipe)


def lists(events):
    assert isinstance(events, fs.Events)
    return [list(zip(one.times.tolist(), one.senders.tolist(), strict=True)) for one in events]
