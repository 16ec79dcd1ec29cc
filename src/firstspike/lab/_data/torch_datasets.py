"""Any `Dataset` of torch, torchvision or tonic, as a table with a row for each sample."""

import math
import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils import data

from firstspike._modules.events import Events
from firstspike._support.coercion import as_reals
from firstspike._support.progress import progress
from firstspike.lab._data.events.recordings import Recording, is_recording, recording_of
from firstspike.lab._data.reading import SensorSize, Source, sensor_size_of
from firstspike.lab._data.tables.arrays import matrix_table, with_labels
from firstspike.lab._data.tables.table import LABEL_NAMES, Table, check_size, folded, tidy

_WRAPPED = "dataset", "datasets"
"""The attributes under which a subset, a cache or a concatenation keeps its data sets."""


def datasets_in(source: Source) -> list[Source]:
    """The data set that a source is, or those for training and test that it pairs. Others give none."""
    if isinstance(source, tuple) and len(source) == 2 and _holds_only_events(source[0]):
        if len(source[0]) != len(source[1]):
            raise ValueError(f"there are {len(source[1]):,} labels for {len(source[0]):,} samples of events")
        return [list(zip(*source, strict=True))]
    if isinstance(source, tuple | list) and len(source) in (2, 3) and not is_dataset(source):
        parts = [datasets_in(part) for part in source]
        if all(len(part) == 1 for part in parts):
            return [part[0] for part in parts]
    return [source] * is_dataset(source)


def is_dataset(source: Source) -> bool:
    """tonic's data sets derive from no class of torch's, so any object with a length and items counts."""
    if isinstance(source, data.DataLoader):
        raise ValueError("a DataLoader makes batches; pass its .dataset")
    if isinstance(source, data.Dataset) or _holds_only_events(source):
        return True
    if isinstance(source, list):
        first = source[0] if source else None
        sample = first[0] if isinstance(first, tuple) and first else None
        return isinstance(sample, Image.Image) or is_recording(sample) or getattr(sample, "ndim", 0) > 0
    is_other = isinstance(source, str | bytes | os.PathLike | tuple | range | Mapping)
    is_other = is_other or any(hasattr(source, name) for name in ("__array__", "columns"))
    return not is_other and hasattr(source, "__getitem__") and hasattr(source, "__len__")


def dataset_table(dataset: Any) -> Table:
    """Read every item once. It is a sample, or a sample and its label as a pair or a dictionary."""
    samples, labels, size = list[Any](), list[Any](), _sensor_size(dataset)
    for row, item in enumerate(_items(dataset)):
        sample, label = _sample_and_label(item, row)
        samples.append(
            recording_of(sample, f"sample {row}", size) if is_recording(sample) else _array(sample, row)
        )
        labels.append(label)
        kind, first = (_kind(one) for one in (samples[-1], samples[0]))
        if kind != first:
            raise ValueError(f"sample {row} holds {kind}, but sample 0 {first}; resize them in the transform")
        check_size(row + 1, 1 if isinstance(samples[0], Recording) else samples[0].size)
    if not samples:
        raise ValueError("it holds no samples")
    if isinstance(samples[0], Recording):
        table = Table([np.arange(len(samples))], recordings=samples)
    else:
        table = _matrix_table(np.stack(samples))
    if all(label is None for label in labels):
        return table
    column = _label_column(labels)
    return replace(with_labels(table, column), class_names=_class_names(dataset, column))


def _holds_only_events(source: Source) -> bool:
    is_list = isinstance(source, list) or (
        isinstance(source, np.ndarray) and source.dtype == object and source.ndim
    )
    first = source[0] if is_list and len(source) else None
    return isinstance(source, Events) or (not isinstance(first, tuple) and is_recording(first))


def _items(dataset: Any) -> Iterable[Any]:
    is_stream = isinstance(dataset, data.IterableDataset | Events)
    count = len(dataset) if isinstance(dataset, Sized) else math.inf
    items, row = iter(dataset) if is_stream else map(dataset.__getitem__, range(len(dataset))), 0
    with progress("reading samples", count, "sample") as bar:
        while True:
            try:
                item = next(items)
            except StopIteration:
                return
            # The data set runs its own decoders and transforms, which may raise anything.
            except Exception as error:
                raise ValueError(f"sample {row} raised {type(error).__name__}: {error}") from error
            yield item
            row += 1
            bar.update()


def _sample_and_label(item: Any, row: int) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        is_label = {key: folded(str(key)) in (*LABEL_NAMES, "y") for key in item}
        samples, labels = ([item[key] for key in item if is_label[key] == wanted] for wanted in (False, True))
    else:
        samples, labels = ([*item[:1]], [*item[1:]]) if isinstance(item, tuple | list) else ([item], [])
    if len(samples) != 1 or len(labels) > 1:
        raise ValueError(
            f"item {row} has {len(item)} parts, and not a sample and its label, as in ((t, index), label)"
        )
    return samples[0], labels[0] if labels else None


def _array(sample: Any, row: int) -> NDArray[Any]:
    """An image of Pillow's gets its channels first, as from torchvision's `ToTensor`."""
    if isinstance(sample, Image.Image):
        if sample.mode in ("I", "I;16", "F"):
            return np.asarray(sample)
        is_grey = sample.mode in ("1", "L")
        return (
            np.asarray(sample.convert("L"))
            if is_grey
            else np.asarray(sample.convert("RGB")).transpose(2, 0, 1)
        )
    is_single = isinstance(sample, torch.Tensor) and sample.is_floating_point() and sample.itemsize <= 4
    # A copy, since a data set may fill one buffer again and again.
    return np.array(as_reals(f"sample {row}", sample), np.float32 if is_single else None, ndmin=1)


def _kind(sample: Any) -> str:
    return "events" if isinstance(sample, Recording) else f"values of shape {list(sample.shape)}"


def _matrix_table(x: NDArray[Any]) -> Table:
    """Images from 0 to 1 are pixels, just as their bytes would be."""
    if x.ndim > 2 and x.dtype.kind == "f" and x.size and 0 <= x.min() <= x.max() <= 1:
        x *= 255
        return replace(matrix_table(x), images=True)
    return matrix_table(x)


def _label_column(labels: list[Any]) -> Any:
    if all(isinstance(label, str | bytes) for label in labels):
        return pa.chunked_array([pa.array(labels).cast(pa.string())])
    rows = [as_reals(f"the label of sample {row}", label) for row, label in enumerate(labels)]
    for row, label in enumerate(rows):
        if label.shape != rows[0].shape:
            raise ValueError(f"the label of sample {row} has another shape than that of sample 0")
    return np.stack(rows)


def _inner(dataset: Any) -> list[Any]:
    """The data set and those that it wraps, outermost first."""
    wrapped = next((getattr(dataset, name) for name in _WRAPPED if hasattr(dataset, name)), None)
    parts = [] if wrapped is None else wrapped if hasattr(dataset, "datasets") else [wrapped]
    return [dataset, *(one for part in parts for one in _inner(part))]


def _sensor_size(dataset: Any) -> SensorSize | None:
    sizes = (getattr(one, "sensor_size", None) for one in _inner(dataset))
    # tonic states None, or a dictionary, where recordings differ in size or come from several sensors.
    stated = {tuple(size) for size in sizes if isinstance(size, tuple | list) and None not in size}
    return sensor_size_of(stated.pop()) if len(stated) == 1 else None


def _class_names(dataset: Any, labels: Any) -> tuple[str, ...] | None:
    """The data set's `classes`, if its labels are surely their numbers."""
    parts = _inner(dataset)
    stated = {
        tuple(tidy(str(name)) for name in one.classes)
        for one in parts
        if isinstance(getattr(one, "classes", None), list | tuple)
    }
    if len(stated) != 1 or any(getattr(one, "target_transform", None) for one in parts):
        return None
    (names,) = stated
    is_numbered = isinstance(labels, np.ndarray) and np.isin(labels, range(len(names))).all()
    # Names that are numbers would be taken for the labels themselves.
    is_clear = len({*names} - {""}) == len(names) and not any(
        name.isdecimal() and int(name) != place for place, name in enumerate(names)
    )
    return names if is_numbered and is_clear else None
