"""From a user's tables to the inputs of a network."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from firstspike._graph.image_layout import ImageShape, order_of_values
from firstspike._graph.legend import InputKind, Legend, listing
from firstspike.lab._data.dataset import Inputs
from firstspike.lab._data.events.long_table import by_sample
from firstspike.lab._data.held_out import recognise
from firstspike.lab._data.reading import Reading, Source
from firstspike.lab._data.tables import arrays, files, frames, pictures, text, workbook
from firstspike.lab._data.tables.columns import Columns
from firstspike.lab._data.tables.decimal_mark import decimal_mark
from firstspike.lab._data.tables.features import encode
from firstspike.lab._data.tables.labels import NO_LABEL, class_numbers
from firstspike.lab._data.tables.table import LABEL_NAMES, Table
from firstspike.lab._data.torch_datasets import dataset_table, is_dataset


def read_tables(sources: list[Source], reading: Reading, legend: Legend) -> list[tuple[Source, Table]]:
    """One table, or those for training, validation and test that there are, each with its source."""
    named = [column.name for column in legend.input_columns(0)] if legend.feature_names else []
    chosen = *reading.keep, reading.label or "", legend.label_name or ""
    known = {*LABEL_NAMES, *named, *chosen} - {""}
    tables: list[tuple[Source, Table]] = []
    for source in sources:
        with naming(source):
            like = tables[0][1].sample_shape if tables else legend.image_shape
            found = _read(source, reading, known, like)
            if len(found) > 1 and len(sources) > 1:
                raise ValueError("it has a training and a test part of its own; pass this file alone")
            if reading.resize is not None and not found[0].files:
                raise ValueError("--resize applies only to PNG and JPEG files")
            are_events = legend.input_kind == "events" or any(one.recordings for _, one in tables)
            found = [by_sample(table, reading, are_events or bool(reading.sensor_size)) for table in found]
            if reading.sensor_size is not None and not found[0].recordings:
                raise ValueError("--sensor-size applies only to events")
            if tables and found[0].class_names is None and is_dataset(source):
                found[0].class_names = tables[0][1].class_names
            tables += [(source, table) for table in found]
    return tables


def _read(source: Source, reading: Reading, known: set[str], like: ImageShape | None) -> list[Table]:
    suffix = files.suffix_of(source) if isinstance(source, Path) else None
    if reading.sheet is not None and suffix != ".xlsx":
        raise ValueError("--sheet applies only to an .xlsx file")
    if suffix is None:
        return [dataset_table(source) if is_dataset(source) else frames.memory_table(source)]
    if files.table_files(source) if source.is_dir() else suffix in files.ARRAYS:
        return arrays.read_arrays(source, reading)
    if source.is_dir() or pictures.has_pictures(source):
        return [pictures.read_pictures(source, reading.image_size, like)]
    if suffix in files.PARQUET:
        return [frames.read_parquet(source, known)]
    if suffix == ".xlsx":
        return [workbook.read_workbook(source, reading, known)]
    if suffix == ".arff":
        from firstspike.lab._data.tables.arff import read_arff  # scikit-learn is slow to import.

        return [read_arff(source)]
    return [text.read_text(source, reading.header, known)]


def table_inputs(
    table: Table, name: str, reading: Reading, legend: Legend, inputs: int, classes: tuple[str, ...]
) -> Inputs:
    """Every row, in the order of a network's inputs and classes."""
    if legend.input_kind == "features" and table.images:
        raise ValueError("it holds images of bytes; save floats in the units that the network was trained on")
    kind = "times" if reading.spike_times else legend.input_kind or ("pixels" if table.images else None)
    x, label, remarks = inputs_for(table, reading, legend, inputs, kind)
    if table.files and label is not None and legend.class_names is None:
        classes = _in_order_of_folders(table.texts(label)[0], classes)
    numbers = None if label is None else class_numbers(table, label, classes, required=False)
    for column, remark in remarks.items():
        warnings.warn(f"column {listing([column])}: {remark}", stacklevel=4)
    lines = None if table.lines is None else torch.from_numpy(table.lines)
    shape = legend.image_shape or (
        table.sample_shape if math.prod(table.sample_shape or ()) == inputs else None
    )
    if numbers is None or (numbers == NO_LABEL).all():
        return Inputs(name, x, None, lines, image_shape=shape, files=table.files)
    held_out = legend.held_out and recognise(x.numpy(), numbers, legend.held_out)
    is_held_out = None if held_out is None else torch.from_numpy(held_out)
    return Inputs(
        name,
        x,
        torch.from_numpy(numbers),
        lines,
        image_shape=shape,
        is_held_out=is_held_out,
        files=table.files,
    )


def _in_order_of_folders(folders: list[str], numbers: tuple[str, ...]) -> tuple[str, ...]:
    """A network that names no classes is taken to have them in the order of torchvision's `ImageFolder`."""
    if len(folders) != len(numbers) or all(map(str.isdecimal, folders)):
        return numbers
    warnings.warn(
        f"the network names no classes, so its outputs stand for {listing(sorted(folders))}", stacklevel=5
    )
    return tuple(sorted(folders))


def inputs_for(
    table: Table, reading: Reading, legend: Legend, inputs: int, kind: InputKind | None
) -> tuple[Tensor, int | None, dict[str, str]]:
    """The inputs that the legend describes, the column of labels, and what each column lacked."""
    table, wanted = _in_layout_of(table, legend), legend.input_columns(inputs)
    places, label = Columns(table, reading).for_network(legend, wanted)
    numeric = [j for j, column in zip(places, wanted, strict=True) if not column.categories]
    table.decimal = reading.decimal or decimal_mark(table, numeric)
    x, remarks = encode(table, places, wanted, kind)
    return x, label, remarks


def _in_layout_of(table: Table, legend: Legend) -> Table:
    """A table of images with its columns in the network's order. Columns with names are found by those."""
    if table.names and legend.feature_names:
        return table
    if (order := order_of_values(table.sample_shape, legend.image_shape)) is None:
        return table
    return replace(table, columns=[table.columns[j] for j in order] + table.columns[len(order) :])


@contextmanager
def naming(source: Source) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(
            f"cannot read {source if isinstance(source, Path) else 'the data'}: {error}"
        ) from None
