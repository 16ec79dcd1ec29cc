"""Parquet files, and data frames and arrays in memory."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import parquet

from firstspike.lab._data.tables.arrays import matrix_table, with_labels
from firstspike.lab._data.tables.npy import MAX_BYTES
from firstspike.lab._data.tables.table import Table, check_size, folded, tidy


def read_parquet(path: Path, known_names: Collection[str]) -> Table:
    """The index of a pandas frame is set aside, unless it has one of the `known_names`."""
    with path.open("rb") as stored:
        try:
            about = parquet.read_metadata(stored)
            check_size(about.num_rows, about.num_columns)
            groups = list(map(about.row_group, range(about.num_row_groups)))
            # A cell may hold a list, so the values are counted too.
            values = sum(group.column(j).num_values for group in groups for j in range(group.num_columns))
            _check_bytes(max(8 * values, sum(group.total_byte_size for group in groups)))
            # As dictionaries, so that a long text which every row repeats is measured before it is unpacked.
            frame = parquet.ParquetFile(stored, read_dictionary=about.schema.names).read(use_threads=False)
            frame.validate(full=True)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise ValueError(f"it is truncated, damaged or not a Parquet file: {error}") from None
    texts = [one for column in frame.columns for one in column.chunks if pa.types.is_dictionary(one.type)]
    lengths = (pc.binary_length(one.dictionary).take(one.indices) for one in texts)
    _check_bytes(sum(pc.sum(length).as_py() or 0 for length in lengths))
    index = (frame.schema.pandas_metadata or {}).get("index_columns", ())
    known = set(map(folded, known_names))
    aside = [name for name in frame.column_names if name in index and folded(name) not in known]
    table = memory_table(frame.drop_columns(aside))
    table.aside = memory_table(frame.select(aside)) if aside else None
    return table


def memory_table(source: Any) -> Table:
    """A data frame, an array, or a pair of either with labels."""
    if isinstance(source, tuple) and len(source) == 2:
        table, labels = memory_table(source[0]), _array(source[1])
        name = getattr(source[1], "name", None)
        column = _column(labels.ravel()) if labels.dtype.hasobject and labels.ndim else labels
        return with_labels(table, column, tidy(name) if isinstance(name, str) else "")
    if hasattr(source, "items") and hasattr(source, "columns"):
        table, index = _named_table(source.items()), source.index
        levels = [(name or "", index.get_level_values(level)) for level, name in enumerate(index.names)]
        table.aside = _named_table(levels)
        return table
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        frame = pa.table(source)
        return _named_table(zip(frame.column_names, frame.columns, strict=True))
    if (x := _array(source)).dtype.hasobject and x.ndim == 2:
        return Table(list(map(_column, x.T)))
    return matrix_table(x)


def _named_table(columns: Iterable[tuple[Any, Any]]) -> Table:
    named = list(columns)
    return Table([_column(values) for _, values in named], [tidy(str(name)) for name, _ in named])


def _array(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _column(values: Any) -> Any:
    try:
        column = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Objects of several types, such as numbers with a stray word.
        column = pa.array(["" if value is None else str(value) for value in values])
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    return (
        column.to_numpy() if is_numeric or (column.type == pa.bool_() and not column.null_count) else column
    )


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {MAX_BYTES >> 30} GiB")
