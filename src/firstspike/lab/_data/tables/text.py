"""Text tables. PyArrow splits a block of plain rows, and the slower, stricter `csv` module any other."""

import io
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from firstspike._support.progress import progress
from firstspike.lab._data.compression import unzipped
from firstspike.lab._data.tables.layout import TextLayout, find_layout, is_blank, split_rows
from firstspike.lab._data.tables.numerals import matches
from firstspike.lab._data.tables.table import MAX_COLUMNS, Table, check_size

MAX_BYTES = 2**30
MAX_LINE = 2**23
TOO_LARGE = f"a text table is limited to {MAX_BYTES >> 30} GiB; use .npz or Parquet"

_NO_TEXT = (
    'it is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8". '
    "Other formats are known by their suffix: .xlsx, .parquet, .npy, .npz, .png or .jpg"
)
_SIGNATURE = 16
_FIRST_LINES = 200
_BLOCK, _SHARES = 2**22, 4
# Each block costs a little for each column, so a wide table gets larger ones.
_BLOCK_PER_COLUMN = 256


def read_text(path: Path, header: bool | None, known_names: Collection[str]) -> Table:
    with (
        unzipped(path, "it", MAX_BYTES, TOO_LARGE) as (content, stored),
        io.TextIOWrapper(content, "utf-8-sig") as file,
        progress(f"reading {path.name}", path.stat().st_size) as bar,
    ):
        return parse_text(file, header, known_names, lambda: bar.update(stored.tell() - bar.n))


def parse_text(
    file: IO[str],
    header: bool | None,
    known_names: Collection[str],
    after_block: Callable[[], object] = lambda: None,
) -> Table:
    first = list(io.StringIO(_read(file, _BLOCK) + "".join(islice(whole_lines(file), 3))))
    layout = find_layout(first[:_FIRST_LINES], header, known_names)
    line, text = layout.first_line, "".join(first[layout.first_line - 1 :])
    blocks, starts, empty = [], [], list[int]()
    while text or (text := _read(file, _BLOCK + _BLOCK_PER_COLUMN * layout.width)):
        if block := _plain_block(text, layout):
            starts.append(np.arange(line, line := line + len(block)))
        else:
            block, rows, line = _strict_block(text, file, line, layout, empty)
            starts.append(np.array(rows, np.int64))
        blocks.append(block)
        check_size(sum(map(len, starts)), layout.width)
        after_block()
        text = ""
    if not any(blocks):
        raise ValueError("it has no rows below its header")
    columns, names = pa.concat_tables(blocks).columns, layout.names
    used = [j for j, cells in enumerate(columns) if (names and names[j]) or any(map(_is_used, cells.chunks))]
    if names:
        columns, names = [columns[j] for j in used], [names[j] for j in used]
    spare = 0 if names else layout.width - used[-1] - 1
    return Table(
        columns,
        names,
        np.concatenate(starts),
        layout.delimiter,
        empty_line=min(empty, default=None),
        spare=spare,
        is_header_short=layout.is_header_short,
    )


def _read(file: IO[str], characters: int) -> str:
    """Read so many characters, and the rest of their last line."""
    try:
        start, end = file.read(characters), file.readline(MAX_LINE + 1)
    except UnicodeDecodeError:
        raise ValueError(_NO_TEXT) from None
    last = start[start.rfind("\n") + 1 :] + end
    if len(last) > MAX_LINE:
        raise ValueError(f"it has a line longer than the limit of {MAX_LINE:,} characters")
    if len(last) > MAX_COLUMNS:
        check_size(1, max(map(last.count, ",;\t|")))
    if "\0" in start[:_SIGNATURE]:
        raise ValueError(_NO_TEXT)
    return start + end


def whole_lines(file: IO[str]) -> Iterator[str]:
    return iter(lambda: _read(file, 0), "")


def _is_used(cells: pa.Array) -> bool:
    return bool(pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py())


def _plain_block(text: str, layout: TextLayout) -> pa.Table | None:
    """Split a block quickly, or return None if a row is blank or short, or has a quote within a cell."""
    cell, between = f'(?:"(?:[^"\n]|"")*"|[^"\n{layout.delimiter}]*)', f"[\n{layout.delimiter}]"
    if '"' in text and not matches(pa.array([text]), f"{cell}(?:{between}{cell})*")[0].as_py():
        return None
    if layout.delimiter == " " and ("  " in text or "\n " in f"\n{text}"):
        return None
    types, content = dict.fromkeys(map(str, range(layout.width)), pa.string()), text.encode()
    # Its threads take a share each, which must hold several lines.
    share = min(max(len(content) // _SHARES, 16 * _BLOCK_PER_COLUMN * layout.width), len(content)) + 64
    try:
        blank = block = csv.read_csv(
            pa.py_buffer(content),
            csv.ReadOptions(column_names=list(types), block_size=share),
            csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=types, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    for name in types:
        if not (blank := blank.filter(pc.equal(pc.utf8_trim_whitespace(blank[name]), ""))):
            return block
    return None


def _strict_block(
    text: str, file: IO[str], line: int, layout: TextLayout, empty: list[int]
) -> tuple[pa.Table, list[int], int]:
    """The cells, the line of each row, and the next line. A quoted cell may go on in the `file`."""
    lines, rows, width = list(io.StringIO(text)), {}, layout.width
    end = line + len(lines)
    for start, cells in split_rows(chain(lines, whole_lines(file)), layout.delimiter, line):
        line = start + 1 + (breaks := "".join(cells).count("\n"))
        if is_blank(cells):
            empty += [start] if max(len(cells), 1) == width else []
        elif len(cells) < width or not is_blank(cells[width:]):
            sizes = f"{len(cells)} cells, but the table has {width} columns"
            raise ValueError(f"line {start} has {sizes}; it starts with {cells[0][:60]!r}")
        elif breaks and width > 3 and any(c.count(layout.delimiter) == breaks * (width - 1) for c in cells):
            raise ValueError(f"line {start}: a cell holds line breaks and whole rows; look for a stray quote")
        else:
            # A line break is kept as a control character, which no label, category or number may hold.
            rows[start] = [cell.strip().replace("\n", "\x1a") for cell in cells] if breaks else cells
        if line >= end:
            break
    columns = {str(j): pa.array([cells[j] for cells in rows.values()], pa.string()) for j in range(width)}
    return pa.table(columns), list(rows), line
