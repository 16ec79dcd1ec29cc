"""Events as a sensor gives them, and the numbering of its inputs.

A sensor's size is `(width, height, polarities)`, as in tonic. Its inputs are numbered like the values of an
image `[polarities, height, width]`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from firstspike._modules.events import Events, flat_events
from firstspike._support.coercion import as_reals
from firstspike.lab._data.reading import SensorSize, sensor_size_of
from firstspike.neuron._precision import as_times

_AXES = "x", "y", "p"
_ADVICE = "if the sensor is larger, train with its sensor_size (--sensor-size)"


class Recording(NamedTuple):
    """The events of one sample, before its inputs are numbered."""

    t: Tensor
    places: NDArray[Any]
    """`[3, events]` for `x`, `y` and `p`, or `[1, events]` for inputs that have their numbers already."""
    size: SensorSize | None = None
    """The size that the source states."""


def collate_events(batch: Sequence[Any], sensor_size: Any = None) -> tuple[Any, ...]:
    """A `collate_fn` for a `DataLoader`: pairs of events and a label become `Events` and a tensor.

    A sample is one of tonic's structured arrays, a pair `(t, index)` or `Events`. Samples may be unsorted,
    empty and of any lengths. The inputs are numbered as in `load_data`.

    Args:
        sensor_size: `(width, height, polarities)` as tonic states it, or the number of inputs. Only `Events`
            can do without it. Bind it with `functools.partial`.

    >>> batch = [(([0.5, 0.25], [0, 2]), 1), (([], []), 0)]
    >>> collate_events(batch, sensor_size=3)
    (Events(2 samples, 3 inputs, 2 events), tensor([1, 0]))
    """
    name = "sample {} of the batch".format
    if not batch or not all(isinstance(item, tuple | list) and is_recording(item[0]) for item in batch):
        raise ValueError("each item of the batch must be a pair of events and a label")
    recordings = [recording_of(item[0], name(row)) for row, item in enumerate(batch)]
    if (size := recordings[0].size if sensor_size is None else sensor_size_of(sensor_size)) is None:
        raise ValueError("pass sensor_size, as in partial(collate_events, sensor_size=dataset.sensor_size)")
    return numbered(recordings, size, name), *default_collate([item[1:] for item in batch])


def is_recording(sample: Any) -> bool:
    if isinstance(sample, tuple):
        return len(sample) == 2 and all(isinstance(one, list) or np.ndim(one) == 1 for one in sample)
    return isinstance(sample, Events) or (
        isinstance(sample, np.ndarray) and "t" in (sample.dtype.names or ())
    )


def recording_of(sample: Any, name: str, size: SensorSize | None = None) -> Recording:
    """Check a structured array, a pair `(t, index)` or `Events` of one sample."""
    try:
        if isinstance(sample, Events):
            if len(sample) != 1:
                raise ValueError(f"its Events hold {len(sample):,} samples, not one")
            return _recording(sample.times.detach().cpu(), {"input": sample.senders}, (sample.inputs, 1, 1))
        if isinstance(sample, tuple):
            return _recording(sample[0], {"input": sample[1]}, size)
        if "x" not in (fields := sample.dtype.names):
            raise ValueError(f"its events have the fields {', '.join(fields)}, but need t and x")
        sample, axes = sample.ravel(), _AXES if {"y", "p"} & {*fields} else _AXES[:1]
        places = {axis: sample[axis] if axis in fields else np.zeros(len(sample), int) for axis in axes}
        if "p" in places:
            # Some sensors call their polarities −1 and 1.
            places["p"] = np.where(places["p"] == -1, 0, places["p"])
        return _recording(sample["t"], places, size)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _recording(t: Any, axes: dict[str, Any], size: SensorSize | None) -> Recording:
    is_single = str(getattr(t, "dtype", "")).endswith("float32")
    times, rows = as_reals("t", t), {name: as_reals(name, values) for name, values in axes.items()}
    if times.ndim != 1 or any(row.shape != times.shape for row in rows.values()):
        raise ValueError(f"t and {', '.join(rows)} must be rows of one length")
    if not (times > -math.inf).all():
        raise ValueError("t holds NaN or -inf")
    kept = times < math.inf
    for name, row in rows.items():
        if (wrong := kept & ~((row >= 0) & (row < 2**31 - 1) & (row == np.floor(row)))).any():
            raise ValueError(f"{name} must be a whole number from 0, but is {row[wrong][0]}")
    places = np.stack([row[kept].astype(np.int32) for row in rows.values()])
    exact = times[kept].astype(
        np.float32 if is_single else np.float64 if times.dtype.kind == "f" else np.int64
    )
    small = np.min_scalar_type(places.max(initial=0))
    return Recording(as_times("t", torch.from_numpy(exact), torch.float32), places.astype(small), size)


def size_shown(recordings: Iterable[Recording]) -> SensorSize:
    """The size that the source states, or else the least that holds all events."""
    size = np.ones(3, np.int64)
    for one in recordings:
        if one.size is not None:
            return one.size
        axes = len(one.places)
        size[:axes] = np.maximum(size[:axes], one.places.max(1, initial=0).astype(np.int64) + 1)
    return sensor_size_of(size.tolist())


def numbered(recordings: Sequence[Recording], size: SensorSize, name: Callable[[int], str]) -> Events:
    """Number the inputs. Each sample's events are sorted, so that the order in which they came is lost."""
    times, senders = [], []
    for row, one in enumerate(recordings):
        index = _index(one.places, size, name(row))
        order = np.lexsort((index, one.t.numpy()))
        times.append(one.t[order])
        senders.append(torch.from_numpy(index[order]))
    return flat_events(
        torch.cat(times), torch.cat(senders), torch.tensor([*map(len, times)]), math.prod(size)
    )


def _index(places: NDArray[Any], size: SensorSize, name: str) -> NDArray[np.int32]:
    limits = dict(zip(_AXES, size, strict=True)) if len(places) > 1 else {"input": math.prod(size)}
    if limits.get("p") == 1 and places.size and not np.ptp(places[2]):
        # As in tonic, a sensor of one polarity may call it 1.
        places, limits = places[:2], {"x": size[0], "y": size[1]}
    for (axis, limit), highest in zip(limits.items(), places.max(1, initial=0).tolist(), strict=True):
        if highest >= limit:
            raise ValueError(f"{name}: {axis} must be from 0 to {limit - 1}, but is {highest}; {_ADVICE}")
    return np.ravel_multi_index(tuple(places[::-1]), [*limits.values()][::-1]).astype(np.int32)
