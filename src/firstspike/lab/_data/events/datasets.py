"""From tables with a recording in each row to a data set, or to the inputs of a network."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import nn

from firstspike._graph.image_layout import ImageShape, layout_of
from firstspike._graph.legend import HeldOutRows, Legend, legend_of, listing
from firstspike._modules.events import Events
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.sequence import Network, event_layer
from firstspike._support.arrays import Floats, Indices
from firstspike.lab._data.dataset import Dataset, Inputs, Samples, with_origin
from firstspike.lab._data.events.long_table import further_columns
from firstspike.lab._data.events.recordings import numbered, size_shown
from firstspike.lab._data.held_out import mixed, recognise, remember
from firstspike.lab._data.reading import Reading, SensorSize, Source
from firstspike.lab._data.splitting import stratified_test_rows
from firstspike.lab._data.tables import identifiers
from firstspike.lab._data.tables.columns import Columns
from firstspike.lab._data.tables.groups import RowLink, row_groups
from firstspike.lab._data.tables.inputs import naming
from firstspike.lab._data.tables.labels import NO_LABEL, class_numbers, find_classes
from firstspike.lab._data.tables.table import LABEL_NAMES, Table, folded
from firstspike.lab._training.time_flow import decider_of

_FEW_EVENTS = 8
"""Samples with fewer events may well be equal by chance."""


def event_dataset(tables: list[tuple[Source, Table]], name: str, reading: Reading) -> Dataset:
    """The tables are those for training, validation and test that there are."""
    size = reading.sensor_size or size_shown(
        chain.from_iterable(table.recordings or () for _, table in tables)
    )
    (source, table), *others = tables
    with naming(source):
        training = TrainingEvents(name, table, reading, size, has_test_set=bool(others))
    rows = np.flatnonzero(~training.is_test)
    data, scored = training.dataset(rows, rows[:1] if others else np.flatnonzero(training.is_test)), []
    for source, other in others:
        with naming(source):
            events = _events(other, size)
            if (label := _label(other, reading, data.legend)) is None:
                raise ValueError("a test set needs labels; pass the training set alone, and this to predict")
            labels = class_numbers(other, label, training.classes, required=True)
            scored.append(Samples(events, torch.from_numpy(labels), data.sample_shape))
    return replace(data, test=scored[-1], validation=next(iter(scored[:-1]), None)) if others else data


class TrainingEvents:
    """Samples of events whose labels and test rows are chosen."""

    def __init__(
        self, name: str, table: Table, reading: Reading, size: SensorSize, has_test_set: bool
    ) -> None:
        self.name, self.table, self.events = name, table, _events(table, size)
        self.shape = size[::-1] if layout_of(size) else None
        columns, self.label = Columns(table, reading), _label(table, reading, None)
        if self.label is None:
            raise ValueError("its samples have no labels; name their column `label`, or pass --label")
        self.classes = find_classes(table, self.label, self.label in columns.kept)
        self.labels = class_numbers(table, self.label, self.classes, required=True)
        self.digests = _digests(self.events)
        owners = [column for _, column in columns.grouped]
        self.others = [column for column in further_columns(table, columns) if column != self.label]
        if not reading.group:
            owners = [
                column for column in self.others if identifiers.names_owners(table, column, self.labels)
            ]
        links = [RowLink(table.heading(column), table.codes(column), True) for column in owners]
        copies = np.unique(self.digests, return_inverse=True, axis=0)[1]
        copies = np.where(self.events.lengths.numpy() >= _FEW_EVENTS, copies, -1)
        links += [RowLink("all their events", copies, False)] * (reading.group != ("none",))
        self.groups, self.shared = row_groups(table.rows, links)
        self.is_test = np.zeros(table.rows, bool)
        if not has_test_set:
            self.is_test = stratified_test_rows(self.labels, self.groups)
            if not self.is_test.any():
                raise ValueError("no class has two samples apart, so none can be held out as a test set")

    def dataset(self, training: Indices, scored: Indices) -> Dataset:
        table = self.table
        train, test = (
            with_origin(
                Samples(self.events[rows], torch.from_numpy(self.labels[rows]), self.shape), self, rows
            )
            for rows in (training, scored)
        )
        notes = [f"{table.heading(column)} is no input, and is left out" for column in self.others]
        if self.groups is not None:
            notes.append(f"samples that share {' or '.join(self.shared)} stay on one side of a split")
        label_name = table.names[self.label] if table.names and self.label is not None else None
        legend = Legend("events", class_names=self.classes, label_name=label_name)
        return Dataset(self.name, train, test, legend, notes=tuple(notes))

    def held_out_rows(self, training: Indices, shape: ImageShape | None) -> HeldOutRows:
        is_held_out = self.is_test.copy()
        is_held_out[training] = False
        return remember(self.digests, self.labels, is_held_out)


def event_inputs(table: Table, name: str, reading: Reading, network: nn.Module) -> Inputs:
    """Every sample, with its inputs and classes numbered as the network has them."""
    legend, layers = legend_of(network), (one for one in network.modules() if isinstance(one, SpikeLayer))
    first = None if isinstance(network, Network) else next(layers, None)
    inputs, shape = (first or event_layer(network)).in_features, legend.image_shape
    stated = next((one.size for one in table.recordings or ()), None)
    trained = (shape[2], shape[1], shape[0]) if shape and len(shape) == 3 else None
    size = (
        reading.sensor_size
        or trained
        or (stated if math.prod(stated or ()) == inputs else None)
        or (inputs, 1, 1)
    )
    if math.prod(size) != inputs:
        raise ValueError(
            f"a sensor of size {size} has {math.prod(size):,} inputs, but the network {inputs:,}"
        )
    events = _events(table, size)
    lines = None if table.lines is None else torch.from_numpy(table.lines)
    found = Inputs(name, events, None, lines, image_shape=shape, sample_names=table.sample_names)
    if (label := _label(table, reading, legend)) is None:
        return found
    classes = legend.names_of_classes(decider_of(network, found.x).class_count)
    if ((labels := class_numbers(table, label, classes, required=False)) == NO_LABEL).all():
        return found
    held_out = legend.held_out and recognise(_digests(events), labels, legend.held_out)
    is_held_out = None if held_out is None else torch.from_numpy(held_out)
    return replace(found, labels=torch.from_numpy(labels), is_held_out=is_held_out)


def _events(table: Table, size: SensorSize) -> Events:
    if table.recordings is None:
        raise ValueError(
            "it holds no events; they come as columns or arrays named sample, time and input, or from a "
            "Dataset of structured arrays"
        )
    names = table.sample_names
    return numbered(table.recordings, size, lambda row: f"sample {listing([names[row]]) if names else row}")


def _label(table: Table, reading: Reading, legend: Legend | None) -> int | None:
    """The column of classes, by option or name. In training it may also be the only further column."""
    columns = Columns(table, reading)
    if columns.label is not None:
        return columns.label
    rest, known = further_columns(table, columns), legend and legend.label_name
    wanted = [folded(known)] if known else LABEL_NAMES
    named = [column for column in rest if folded(table.title(column)) in wanted]
    named = named or [column for column in rest if folded(table.title(column)) in LABEL_NAMES]
    if len(named) > 1:
        raise ValueError(f"any of {listing([*map(table.title, named)])} could hold the classes; pass --label")
    return named[0] if named else rest[0] if legend is None and len(rest) == 1 else None


def _digests(events: Events) -> Floats:
    """Three numbers for each sample that float32 holds, and that follow from all of its events."""
    words = np.empty(len(events), np.uint64)
    for row, sample in enumerate(events):
        times = sample.times.float().numpy().view(np.uint32)
        words[row] = mixed(times + (sample.senders.numpy().astype(np.uint64) << np.uint64(32))).sum()
    return (
        np.column_stack([(words >> np.uint64(shift)) & np.uint64(2**21 - 1) for shift in (0, 21, 42)]) * 1.0
    )
