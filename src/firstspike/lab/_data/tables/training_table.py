"""From a user's table to the training and test samples of a data set."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc
import torch

from firstspike._graph.image_layout import ImageShape, rearranged
from firstspike._graph.legend import Column, HeldOutRows, InputKind, Legend, listing
from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Indices
from firstspike.lab._data.dataset import Dataset, Samples, with_origin
from firstspike.lab._data.events.datasets import event_dataset
from firstspike.lab._data.held_out import remember
from firstspike.lab._data.reading import Reading, Source
from firstspike.lab._data.splitting import stratified_test_rows
from firstspike.lab._data.tables import identifiers
from firstspike.lab._data.tables.columns import Columns
from firstspike.lab._data.tables.decimal_mark import decimal_mark
from firstspike.lab._data.tables.features import encode, has_rare_words, learn_column
from firstspike.lab._data.tables.groups import RowLink, copies, row_groups
from firstspike.lab._data.tables.inputs import inputs_for, naming, read_tables
from firstspike.lab._data.tables.labels import class_numbers, find_classes
from firstspike.lab._data.tables.numerals import filled
from firstspike.lab._data.tables.table import Table

Result = TypeVar("Result")


def read_dataset(sources: list[Source], name: str, reading: Reading) -> Dataset:
    (source, table), *others = tables = read_tables(sources, reading, Legend())
    if any(one.recordings for _, one in tables):
        return event_dataset(tables, name, reading)
    with naming(source):
        training = TrainingTable(name, table, reading, has_test_set=bool(others))
        rows = np.flatnonzero(~training.is_test)
        # Until a test set of its own takes their place, some training rows stand in for it.
        data = training.dataset(rows, rows[:1] if others else np.flatnonzero(training.is_test))
    for source, other in others[:-1]:
        with naming(source):
            validation = training.with_test_set(data, other).test
        note = f"its {len(validation):,} validation samples are not trained on; --validation scores on them"
        data = replace(data, validation=validation, notes=(*data.notes, note))
    for source, other in others[-1:]:
        with naming(source):
            data = training.with_test_set(data, other)
    return data


class TrainingTable:
    """A table whose labels, inputs and test rows are chosen. Any of its other rows can set the medians."""

    def __init__(self, name: str, table: Table, reading: Reading, has_test_set: bool) -> None:
        self.name, self.table, self.reading = name, table, reading
        self.kind: InputKind = "times" if reading.spike_times else "pixels" if table.images else "features"
        self.columns = Columns(table, reading)
        places, self.label, named = self.columns.for_training()
        self.classes = find_classes(table, self.label, self.label in self.columns.kept)
        self.labels = class_numbers(table, self.label, self.classes, required=True)
        table.decimal = reading.decimal or decimal_mark(table, places)
        may_drop = len(places) > 1 or not table.names
        dropped = self._for_each(places, lambda column: may_drop and self._is_identifier(column))
        self.inputs = [column for column in places if not dropped[column]]
        self.identifiers = sorted({*named, *places} - {*self.inputs})
        self.is_test = np.zeros(table.rows, bool)
        if not has_test_set:
            self.is_test = stratified_test_rows(self.labels, self.groups)
            if not self.is_test.any():
                apart = "" if self.groups is None else f" that differ in {self._shared} (see --group)"
                raise ValueError(f"no class has two samples{apart}, so none can be held out as a test set")

    @property
    def groups(self) -> Indices | None:
        """A number for each row, which is equal for rows that must stay on one side of a split."""
        return self._grouping[0]

    def dataset(self, training: Indices, scored: Indices) -> Dataset:
        """The samples of these rows, with medians and categories from the `training` rows alone."""
        table, learned = self.table, self._learn_columns(training)
        x, remarks = self._encoded(learned)
        shape = self._sample_shape if math.prod(self._sample_shape or ()) == x.shape[1] else None
        train, test = (
            with_origin(Samples(x[rows], torch.from_numpy(self.labels[rows]), shape), self, rows)
            for rows in (training, scored)
        )
        notes = [_note(column, remarks.get(column.name)) for column in learned.values()]
        if "_grouping" in vars(self) and self.groups is not None:
            notes.append(f"rows that share {self._shared} stay on one side of the split; see --group")
        left_out = tuple(map(table.title, self.identifiers))
        return Dataset(
            self.name, train, test, self._legend(learned), left_out, shape, (*filter(None, notes),)
        )

    def with_test_set(self, data: Dataset, other: Table) -> Dataset:
        """The data set with the rows of another table as its test set."""
        legend = replace(data.legend, image_shape=data.sample_shape)
        x, label, remarks = inputs_for(other, self.reading, legend, data.features, self.kind)
        if label is None:
            raise ValueError("a test set needs labels; pass the training file alone, and this one to predict")
        test = Samples(x, torch.from_numpy(class_numbers(other, label, self.classes, required=True)))
        notes = [f"column {listing([name])}: in the test set {remark}" for name, remark in remarks.items()]
        return replace(data, test=test, notes=(*data.notes, *notes, *self._shared_owners(other)))

    def held_out_rows(self, training: Indices, shape: ImageShape | None) -> HeldOutRows:
        """What a network keeps to know the table again, if it learns these rows as images of this shape."""
        x = rearranged(self._encoded(self._learn_columns(training))[0], self._sample_shape, shape)
        is_held_out = self.is_test.copy()
        is_held_out[training] = False
        return remember(x.numpy(), self.labels, is_held_out)

    @property
    def _sample_shape(self) -> ImageShape | None:
        """The shape of a row, unless some of its values were left out."""
        shape = self.table.sample_shape
        return shape if math.prod(shape or ()) == len(self.inputs) else None

    def _for_each(self, columns: Sequence[int], work: Callable[[int], Result]) -> dict[int, Result]:
        size = self.table.columns_at_once
        parts = in_chunks(lambda part: list(map(work, columns[part])), len(columns), size, "reading columns")
        return dict(zip(columns, chain(*parts), strict=True))

    def _is_identifier(self, column: int) -> bool:
        tests = identifiers.counts_rows, identifiers.names_owners, identifiers.acts_as_owner
        is_free = column not in self.columns.kept and not self.table.sample_shape
        return is_free and any(test(self.table, column, self.labels) for test in tests)

    @cached_property
    def _grouping(self) -> tuple[Indices | None, list[str]]:
        return row_groups(self.table.rows, self._links())

    @property
    def _shared(self) -> str:
        return " or ".join(self._grouping[1])

    def _links(self) -> Iterator[RowLink]:
        table, labels = self.table, self.labels
        if self.reading.group == ("none",):
            return
        free_text = [j for j in self.inputs if j not in self.columns.kept and has_rare_words(table, j)]
        if compared := [column for column in self.inputs if column not in free_text]:
            yield RowLink("all their inputs", copies(table, compared), False)
        for source, column in self._owner_columns():
            yield RowLink(source.heading(column), source.codes(column), True)
        if not self.reading.group:
            for source, column in self._other_columns(free_text):
                if identifiers.links_rows(source, column, labels):
                    yield RowLink(source.heading(column), source.codes(column), False)

    def _owner_columns(self) -> list[tuple[Table, int]]:
        """The columns that the user, or else their names, mark as those of patients or the like."""
        if self.reading.group:
            return self.columns.grouped
        columns = self._other_columns(self.columns.kept - {self.label})
        return [(source, j) for source, j in columns if identifiers.names_owners(source, j, self.labels)]

    def _other_columns(self, more: Sequence[int] | set[int]) -> list[tuple[Table, int]]:
        """The readable columns that are neither inputs nor labels, with `more`, and those set aside."""
        table, aside = self.table, self.table.aside
        places = {*range(table.width)} - {*self.inputs, self.label} | {*more}
        found = [(table, j) for j in sorted(places)] + [
            (aside, j) for j in range(aside.width if aside else 0)
        ]
        return [(source, j) for source, j in found if source is not None and source.is_readable(j)]

    def _shared_owners(self, test: Table) -> Iterator[str]:
        for source, column in self._owner_columns():
            name = source.title(column)
            for other in filter(None, (test, test.aside)):
                if other.names and name in other.names and source.codes(column).max() + 1 < source.rows:
                    known = filled(source.cells(column)).drop_null().combine_chunks()
                    seen = pc.is_in(filled(other.cells(other.names.index(name))), known)
                    if count := pc.sum(seen).as_py():
                        yield (
                            f"{count:,} test rows share their {name!r} with training rows, so the test score "
                            "is not that of new cases; pass all rows as one table to keep them apart"
                        )

    def _learn_columns(self, training: Indices) -> dict[int, Column]:
        table, is_training = self.table, np.zeros(self.table.rows, bool)
        if self.kind != "features":
            return {column: Column(table.title(column)) for column in self.inputs}
        is_training[training] = True
        return self._for_each(
            self.inputs, lambda j: learn_column(table, j, is_training, j in self.columns.kept)
        )

    def _encoded(self, learned: dict[int, Column]) -> tuple[torch.Tensor, dict[str, str]]:
        if not (used := {place: column for place, column in learned.items() if column.input_names}):
            raise ValueError("it has no column of inputs, only empty ones and row identifiers; see --keep")
        return encode(self.table, list(used), list(used.values()), self.kind)

    def _legend(self, learned: dict[int, Column]) -> Legend:
        table = self.table
        names = tuple(name for column in learned.values() for name in column.input_names)
        # Labels that came as an array of their own have no place among the columns.
        columns = tuple(
            learned.get(j) or Column(table.title(j), "label" if j == self.label else "ignored")
            for j in range(table.width)
            if j != table.label
        )
        is_named = table.label is None or (table.names and table.names[self.label])
        return Legend(
            self.kind,
            names if table.names else None,
            self.classes,
            table.title(self.label) if is_named else None,
            columns=None if table.images else columns,
        )


def _note(column: Column, remark: str | None) -> str | None:
    if column.role == "ignored":
        return (
            f"{column}, since the training rows have nothing in it, or words that seldom repeat; see --keep"
        )
    if column.categories:
        return f"{column}; {remark}" if remark else str(column)
    return remark and f"column {listing([column.name])}: {remark}, the median of the training rows"
