"""Tables and arrays that have a row for each event, with its `sample`, `time` and `input`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstspike._graph.legend import listing
from firstspike._support.arrays import Indices
from firstspike.lab._data.events.recordings import recording_of
from firstspike.lab._data.reading import Reading
from firstspike.lab._data.tables.columns import Columns
from firstspike.lab._data.tables.decimal_mark import decimal_mark
from firstspike.lab._data.tables.table import Table, folded

_NAMES = "sample", "time", "input"


def event_columns(names: Iterable[str] | None) -> list[int] | None:
    """The places of `sample`, `time` and `input` among some names, which may be plurals."""
    singular = [folded(name).removesuffix("s") for name in names or ()]
    return (
        [singular.index(name) for name in _NAMES] if all(singular.count(one) == 1 for one in _NAMES) else None
    )


def further_columns(table: Table, columns: Columns) -> list[int]:
    """The columns beside the events, but for those that are ignored, and for pandas' unnamed row numbers."""
    own = event_columns(table.names) or range(table.width)
    return [
        j for j in columns.free if j not in own and table.names and table.names[j] not in ("", "Unnamed: 0")
    ]


def by_sample(table: Table, reading: Reading, expects_events: bool) -> Table:
    """Give a table of events one row and one recording for each sample. Any other table stays as it is."""
    if (found := event_columns(table.names)) is None or table.recordings is not None:
        return table
    sample, time, sender = found
    names, samples = _samples(table, sample)
    if len(names) == table.rows and not expects_events:
        return table
    if "" in names:
        raise table.error(int(np.argmax(samples == names.index(""))), sample, "the event has no sample")
    table.decimal = reading.decimal or decimal_mark(table, [time, sender])
    times, senders = _events(table, time, sender)
    order = samples.argsort(kind="stable")
    rows = np.split(order, np.bincount(samples).cumsum()[:-1])
    firsts = np.array([own[0] for own in rows])
    columns = Columns(table, replace(reading, group=()))
    for column in further_columns(table, columns) + ([] if columns.label is None else [columns.label]):
        codes = table.codes(column)
        for row in np.flatnonzero(codes != codes[firsts][samples])[:1]:
            raise table.error(
                row,
                column,
                f"it differs from {table.row_name(firsts[samples[row]])}, of the same sample. Only time and "
                "input vary within a sample; work this column into the input's number, or pass --ignore",
            )
    return replace(
        table,
        columns=[column.take(firsts) for column in table.columns],
        lines=None if table.lines is None else table.lines[firsts],
        aside=None,
        sample_names=names,
        recordings=[
            recording_of((times[own], senders[own]), f"sample {listing([name])}")
            for name, own in zip(names, rows, strict=True)
        ],
    )


def _samples(table: Table, column: int) -> tuple[list[str], Indices]:
    """The names of the samples, in an order that no order of the rows changes, and each row's sample."""
    cells, places = table.texts(column)
    if table.is_numeric(column):
        cells = ["" if cell == "nan" else cell.removesuffix(".0") for cell in cells]
    names = sorted({*cells}, key=lambda name: (len(name), name))
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[cell] for cell in cells])[places]


def _events(table: Table, time: int, sender: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The times and inputs of all rows. A row with neither stands for a sample without events."""
    for column in (time, sender):
        for row in table.words(column)[:1]:
            raise table.error(row, column, f"{table.texts(column, [row])[0][0][:60]!r} is not a number")
    times, senders = table.numbers(time), table.numbers(sender)
    if (is_blank := np.isnan(times) & np.isnan(senders)).any():
        times = np.where(is_blank, np.inf, times)
    for row in np.flatnonzero(~(times > -np.inf))[:1]:
        raise table.error(row, time, "the event has no time")
    for row in np.flatnonzero((abs(times) >= 2**53) & (times < np.inf))[:1]:
        raise table.error(row, time, "no float keeps times from 2**53 on apart; subtract an origin first")
    return times, senders


def with_a_row_for_each_event(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Repeat those of an NPZ file's arrays that have one entry for each sample, such as the labels."""
    if (found := event_columns(arrays)) is None or any(array.ndim != 1 for array in arrays.values()):
        return arrays
    sample, time, sender = own = [[*arrays][place] for place in found]
    others = {len(array) for array in arrays.values()} - {events := len(arrays[sample])}
    if len(others) != 1 or any(len(arrays[name]) != events or arrays[name].dtype.hasobject for name in own):
        return arrays
    (count,), (names, rows) = others, np.unique(arrays[sample], return_inverse=True)
    empty = np.zeros(0, np.int64)
    if len(names) != count:
        if names.dtype.kind not in "iu" or not events or names[0] != 0 or names[-1] >= count:
            raise ValueError(
                f"it has events of {len(names):,} samples, and arrays of {count:,} entries; number the "
                "samples from 0, and if the first is empty, give it one event at the time inf"
            )
        empty = np.setdiff1d(np.arange(count), names)
        rows = np.append(arrays[sample].astype(np.int64), empty)
    added = {sample: empty, time: np.full(len(empty), np.inf), sender: 0 * empty} if len(empty) else {}
    # An array with an entry for each event has none for an empty sample.
    return {
        name: np.append(array, added[name])
        if name in added
        else array[rows]
        if len(array) == count
        else array
        for name, array in arrays.items()
    }
