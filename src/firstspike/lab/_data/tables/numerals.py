"""Numbers as spreadsheets write them. Python's `re` and PyArrow both take these patterns."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from firstspike._support.arrays import Floats

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
MARKS = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark and the thousands mark of each style."""
SIGN = "[-+\N{MINUS SIGN}]?"
GROUP = "[1-9][0-9]{0,2}"

_TRIED_FIRST = 1024
_GAPS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'’"


def _number(decimal: str, thousands: str) -> str:
    fraction = f"(?:[{decimal}][0-9]*)?"
    grouped = "|".join(f"{GROUP}(?:[{mark}][0-9]{{3}})+{fraction}" for mark in thousands + _GAPS)
    plain = f"(?:[0-9]+{fraction}|[{decimal}][0-9]+)(?:[eE]{SIGN}[0-9]+)?"
    return f"{SIGN}(?:{plain}|{grouped}|(?i:inf|infinity))"


NUMBER = {style: _number(*marks) for style, marks in MARKS.items()}
ANY_NUMBER = "|".join(NUMBER.values())
is_number = re.compile(ANY_NUMBER, re.ASCII).fullmatch


def matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def may_hold(cells: pa.Array, mark: str) -> bool:
    """Whether the mark occurs in the raw bytes, which are far quicker to search than the cells."""
    return mark.encode() in bytes(cells.buffers()[2] or b"")


def filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells without their padding, and null where a value is missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)


def _without_usual_gaps(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells, without a copy, with null for the usual spellings of a missing value."""

    def masked(chunk: pa.Array) -> pa.Array:
        valid = pc.invert(pc.is_in(chunk, pa.array(["", "NA", "?"]))).buffers()[1]
        return (
            chunk
            if chunk.offset
            else pa.Array.from_buffers(chunk.type, len(chunk), [valid, *chunk.buffers()[1:]])
        )

    return pa.chunked_array(map(masked, cells.chunks), cells.type)


def _with_points(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells with points for commas. The raw bytes are far quicker to change than the cells."""

    def replaced(chunk: pa.Array) -> pa.Array:
        valid, offsets, content = chunk.buffers()
        buffers = [valid, offsets, pa.py_buffer(bytes(content or b"").replace(b",", b"."))]
        return pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)

    return pa.chunked_array(map(replaced, cells.chunks), cells.type)


def parse(cells: pa.ChunkedArray, style: str) -> Floats:
    """The number in each cell, or NaN. Each attempt is slower than the last, and reads more forms."""
    decimal, thousands = MARKS[style]
    is_plain = style == "point" or not any(may_hold(chunk, ".") for chunk in cells.chunks)
    for prepare in (lambda same: same, _without_usual_gaps, filled):
        cells = prepare(cells)
        with suppress(pa.ArrowInvalid):
            if is_plain:
                # A cast goes through all its cells before it fails.
                for part in (cells[:_TRIED_FIRST], cells):
                    numbers = (part if style == "point" else _with_points(part)).cast(pa.float64())
                return numbers.to_numpy()
    if pc.all(matches(cells, "(?i:true|false)")).as_py():
        return pc.equal(pc.ascii_lower(cells), "true").cast(pa.float64()).to_numpy()
    cells = pc.if_else(matches(cells, NUMBER[style]), cells, None)
    cells = pc.replace_substring(pc.replace_substring_regex(cells, f"[{thousands}{_GAPS}]", ""), decimal, ".")
    return pc.replace_substring(cells, "\N{MINUS SIGN}", "-").cast(pa.float64()).to_numpy()
