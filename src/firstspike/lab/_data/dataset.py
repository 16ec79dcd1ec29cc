"""Samples, in memory."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.image_layout import ImageShape, order_of_values, rearranged
from firstspike._graph.legend import HeldOutRows, Legend, listing
from firstspike._modules.events import Events
from firstspike._support.arrays import Indices
from firstspike.lab._data.splitting import validation_rows
from firstspike.neuron._precision import as_times

if TYPE_CHECKING:
    from firstspike.lab._data.events.datasets import TrainingEvents
    from firstspike.lab._data.tables.training_table import TrainingTable

_STEPS_PER_EPOCH = 16
_SMALLEST_BATCH = 16
_NO_LEGEND = Legend()


class TableRows(NamedTuple):
    """The rows of a table from which some samples were made."""

    table: "TrainingTable | TrainingEvents"
    rows: Indices


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    x: Any
    """A tensor `[samples, features]`, or `Events`.

    Images are flattened pixels divided by 255, in float32. Text is float64.
    Integers become float32, or float64 where that would merge them.
    """
    labels: Tensor
    """int64 `[samples]`, counted from 0."""
    image_shape: ImageShape | None = None
    """The shape of one sample before it was flattened, such as `(32, 32, 3)`."""
    _origin: TableRows | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if len(self.x.shape) != 2 or 0 in self.x.shape or self.labels.shape != self.x.shape[:1]:
            raise ValueError(
                f"x has shape {list(self.x.shape)} and labels {list(self.labels.shape)}, "
                "but they need [samples, features] and [samples], with at least one sample"
            )
        if self.labels.dtype != torch.int64 or self.labels.min() < 0:
            raise ValueError("labels must be int64 and not negative")
        if self.x.dtype in (torch.int32, torch.int64):
            object.__setattr__(self, "x", as_times("x", self.x, torch.float32))
        if not isinstance(self.x, Events) and (not self.x.is_floating_point() or self.x.max().isnan()):
            raise ValueError("x must hold floats, int32 or int64, and no NaN")
        if self.image_shape is not None and math.prod(self.image_shape) != self.x.shape[1]:
            raise ValueError(
                f"image_shape must be sizes of product {self.x.shape[1]}, not {self.image_shape}"
            )

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Samples({len(self)} × {self.x.shape[1]})"

    def subset(self, rows: Tensor | slice) -> "Samples":
        places = torch.arange(len(self), device=self.labels.device)[rows]
        x = (
            self.x[rows]
            if isinstance(rows, slice) or isinstance(self.x, Events)
            else self.x.index_select(0, places)
        )
        chosen = Samples(x, self.labels[rows], self.image_shape)
        if self._origin is None:
            return chosen
        return with_origin(chosen, self._origin.table, self._origin.rows[places.numpy()])

    def split(self, held_out: int) -> tuple["Samples", "Samples"]:
        """The rest, and `held_out` samples. The choice is random but the same in every run.

        Rows of a table that share an identifier stay together, so the number may be a little off.
        """
        origin = self._origin
        groups = None if origin is None or origin.table.groups is None else origin.table.groups[origin.rows]
        rest, chosen = map(torch.from_numpy, validation_rows(len(self), held_out, groups))
        return self.subset(rest), self.subset(chosen)


def with_origin(samples: Samples, table: "TrainingTable | TrainingEvents", rows: Indices) -> Samples:
    """Tie new samples to their table. `dataclasses.replace` cuts the tie, as changed samples need."""
    object.__setattr__(samples, "_origin", TableRows(table, rows))
    return samples


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    name: str
    train: Samples
    test: Samples
    legend: Legend = _NO_LEGEND
    """The kind of the inputs, and the names of features and classes."""
    left_out: tuple[str, ...] = ()
    """The columns of a table that only identify its rows."""
    sample_shape: ImageShape | None = None
    """The shape of an image before it was flattened. By default it is that of the training samples.

    Samples that state another layout of the same images have their channels moved to fit it.
    """
    notes: tuple[str, ...] = ()
    """What was done with a table's gaps, categories, unfit columns and rows that belong together."""
    validation: Samples | None = None
    """The source's own validation set, which is part of neither `train` nor `test`."""

    def __post_init__(self) -> None:
        if self.test.x.shape[1] != self.features:
            raise ValueError(
                f"{self.name}: training samples have {self.features} features, "
                f"but test samples have {self.test.x.shape[1]}"
            )
        if (are_events := isinstance(self.train.x, Events)) != isinstance(self.test.x, Events):
            raise ValueError(f"{self.name}: either training and test samples are both Events, or neither")
        if are_events and self.legend.input_kind != "events":
            vars(self).update(legend=replace(self.legend, input_kind="events"))
        self.legend.check_sizes(self.features, self.classes)
        shape = self.sample_shape or self.train.image_shape
        train, test = in_layout(self.train, shape), in_layout(self.test, shape)
        legend = _reordered(self.legend, order_of_values(self.train.image_shape, shape))
        validation = self.validation and in_layout(self.validation, shape)
        vars(self).update(train=train, test=test, validation=validation, legend=legend, sample_shape=shape)

    def __repr__(self) -> str:
        return f"Dataset({self})"

    def __str__(self) -> str:
        legend = self.legend
        noun = {"pixels": "pixel", "times": "spike time"}.get(legend.input_kind or "", "feature")
        inputs = noun + "s" * (self.features > 1)
        if isinstance(x := self.train.x, Events):
            inputs = f"inputs with {len(x.times) / len(x):,.0f} events a sample"
        features, classes = (
            f" ({listing(names, 5)})" if names else "" for names in (legend.feature_names, legend.class_names)
        )
        label = f" from column {listing([legend.label_name])}" if legend.label_name else ""
        left_out = f", without the row identifier {listing(self.left_out)}" if self.left_out else ""
        return (
            f"{self.name}: {len(self.train):,} training and {len(self.test):,} test samples, "
            f"{self.features:,} {inputs}{features}, {self.classes:,} classes{classes}{label}{left_out}"
        )

    @property
    def features(self) -> int:
        return self.train.x.shape[1]

    @property
    def classes(self) -> int:
        seen = int(max(self.train.labels.max(), self.test.labels.max())) + 1
        return max(seen, len(self.legend.class_names or ()))

    def batch_size(self, usual: int) -> int:
        """The `usual` batch size, or a smaller one that gives a small table enough steps in an epoch."""
        if self.legend.class_names is None:
            return usual
        return min(usual, max(len(self.train) // _STEPS_PER_EPOCH, _SMALLEST_BATCH))

    def for_validation(self, held_out: int) -> Self:
        """The same data with training samples held out in place of the test set, to choose settings on.

        A table's medians and categories are learned anew, from the rows that remain in training.
        If the source has a `validation` set of its own, up to `held_out` samples are taken from that instead.
        """
        if (own := self.validation) is not None:
            return replace(
                self, test=own if held_out >= len(own) else own.split(held_out)[1], validation=None
            )
        train, validation = self.train.split(held_out)
        if train._origin is None or validation._origin is None:
            return replace(self, train=train, test=validation)
        data = train._origin.table.dataset(train._origin.rows, validation._origin.rows)
        legend = replace(self.legend, feature_names=data.legend.feature_names, columns=data.legend.columns)
        return replace(self, train=data.train, test=data.test, legend=legend, notes=data.notes)

    def test_pairs(self, count: int, seed: int = 0) -> list[tuple[int, int]]:
        """Random pairs of different test samples. A larger `count` extends the same list."""
        return _pairs(len(self.test), count, seed)


def in_layout(samples: Samples, shape: ImageShape | None) -> Samples:
    """The samples with their values in the order of images of this shape."""
    if samples.image_shape == shape:
        return samples
    moved = Samples(rearranged(samples.x, samples.image_shape, shape), samples.labels, shape)
    return moved if samples._origin is None else with_origin(moved, *samples._origin)


def held_out_rows(data: Dataset) -> HeldOutRows | None:
    """What a network that learns from `data` keeps to know their table again, if there is a table."""
    origin = data.train._origin
    return None if origin is None else origin.table.held_out_rows(origin.rows, data.sample_shape)


def _reordered(legend: Legend, order: list[int] | None) -> Legend:
    if order is None:
        return legend
    names, columns = legend.feature_names, legend.columns
    return replace(
        legend,
        feature_names=names and tuple(names[place] for place in order),
        columns=columns and tuple(columns[place] for place in order),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Inputs:
    """Samples to give to a network, with or without labels."""

    name: str
    x: Any
    """A tensor `[samples, inputs]` in the order of the network's inputs, or `Events`."""
    labels: Tensor | None = None
    """The output that stands for each sample's class, or -1 where its label is empty."""
    lines: Tensor | None = None
    """The line of each sample in a text table."""
    is_test_set: bool = False
    """Whether the samples are their source's own test set, or rows that training held out."""
    image_shape: ImageShape | None = None
    """The shape of the image that each row of `x` holds."""
    is_held_out: Tensor | None = None
    """If the rows begin with the network's training table, whether training held out each of that table's."""
    files: list[str] | None = None
    """The image file behind each sample, relative to its folder."""
    sample_names: list[str] | None = None
    """What a table of events calls each sample."""

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        labelled = "unlabelled" if self.labels is None else "labelled"
        return f"Inputs({self.name}: {len(self):,} × {self.x.shape[1]:,}, {labelled})"

    def held_out(self) -> "Inputs":
        """The source's own test set, or the rows that the network's training held out of this very table.

        Raises:
            ValueError: No row is known to have been held out.
        """
        if self.is_test_set:
            return self
        if self.is_held_out is None or not self.is_held_out.any():
            raise ValueError(
                f"no row of {self.name} is known to have been held out of the network's training"
            )
        rows = self.is_held_out.nonzero()[:, 0]
        labels, lines = (None if values is None else values[rows] for values in (self.labels, self.lines))
        files, names = (
            one and [one[row] for row in rows.tolist()] for one in (self.files, self.sample_names)
        )
        return Inputs(self.name, self.x[rows], labels, lines, True, self.image_shape, None, files, names)

    def labelled(self) -> Samples:
        if self.labels is None or self.labels.min() < 0:
            raise ValueError(f"every row of {self.name} needs a label here; name their column with --label")
        return Samples(self.x, self.labels, self.image_shape)

    def pairs(self, count: int, seed: int = 0) -> list[tuple[int, int]]:
        """Random pairs of different samples, as ends of lines. A larger `count` extends the same list."""
        finite = self.x.isfinite().all(1).nonzero()[:, 0].tolist()
        if len(finite) < 2 <= len(self):
            raise ValueError(
                f"a line needs two samples in which every input spikes; {self.name} has {len(finite)}"
            )
        return [(finite[i], finite[j]) for i, j in _pairs(len(finite), count, seed)]

    def triple(self, seed: int = 0) -> tuple[int, int, int]:
        """Choose three random samples for a plane, of different classes as far as there are any."""
        if len(self) < 3:
            raise ValueError(f"a plane needs three samples, but {self.name} has {len(self)}")
        order = np.random.default_rng(seed).permutation(len(self))
        labels = order if self.labels is None else self.labels.numpy()[order]
        firsts = np.sort(np.unique(labels, return_index=True)[1])
        first, second, third, *_ = dict.fromkeys([*order[firsts[:3]].tolist(), *order[:3].tolist()])
        return first, second, third


def _pairs(samples: int, count: int, seed: int) -> list[tuple[int, int]]:
    if count < 1 or samples < 2:
        raise ValueError(f"cannot draw {count} pairs from {samples} test samples")
    if seed < 0:
        raise ValueError(f"seed must not be negative, not {seed}")
    random = np.random.default_rng(seed)
    return [tuple(random.choice(samples, 2, replace=False).tolist()) for _ in range(count)]
