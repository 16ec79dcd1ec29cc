"""Durations, dates and times, which must mean the same in whichever unit a container stores them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SECOND = np.timedelta64(1, "s")
_OF_NO_FIXED_LENGTH = ("Y", "M", "generic")


def without_time_unit(column: Any) -> Any:
    """A column of durations as seconds, one of dates or times as text, and any other as it is."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind == "m" and np.datetime_data(column.dtype)[0] not in _OF_NO_FIXED_LENGTH:
            return column / _SECOND
        if column.dtype.kind != "M":
            return column
        return _shortest(pa.chunked_array([np.char.replace(np.datetime_as_string(column), "T", " ")]))
    if pa.types.is_dictionary(column.type) and pa.types.is_temporal(column.type.value_type):
        column = column.cast(column.type.value_type)
    if pa.types.is_duration(column.type):
        return column.to_numpy() / _SECOND
    is_moment = pa.types.is_temporal(column.type) and not pa.types.is_interval(column.type)
    return _shortest(column.cast(pa.string()).fill_null("")) if is_moment else column


def _shortest(moments: pa.ChunkedArray) -> pa.ChunkedArray:
    """Drop the zeros that a finer unit adds, so that `2024-01-02 00:00:00.000` becomes `2024-01-02`."""
    for pattern, replacement in (
        (r"^NaT$", ""),
        (r"( \d\d)$", r"\1:00"),
        (r"( \d\d:\d\d)$", r"\1:00"),
        (r"(?:\.0+|(\.\d*[1-9])0*)(Z|[-+]\d+)?$", r"\1\2"),
        (r" 00:00:00$", ""),
    ):
        moments = pc.replace_substring_regex(moments, pattern, replacement)
    return moments
