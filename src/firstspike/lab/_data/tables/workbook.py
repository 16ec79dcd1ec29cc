"""Excel workbooks. A sheet is read as the text table that it would be saved as."""

import csv
import io
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

from firstspike._graph.legend import listing
from firstspike._support.extras import optional
from firstspike._support.progress import progress
from firstspike.lab._data.compression import check_expansion
from firstspike.lab._data.reading import Reading
from firstspike.lab._data.tables.table import Table, check_size, folded
from firstspike.lab._data.tables.text import MAX_BYTES, TOO_LARGE, parse_text

_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, SyntaxError, TypeError, RuntimeError


def read_workbook(path: Path, reading: Reading, known_names: Collection[str]) -> Table:
    openpyxl = optional("openpyxl", "xlsx")
    # openpyxl warns of styles and other parts that hold no values.
    with path.open("rb") as stored, warnings.catch_warnings(action="ignore"):
        try:
            size = sum(one.file_size for one in zipfile.ZipFile(stored).infolist())
            check_expansion("it", size, path.stat().st_size)
            if size > MAX_BYTES:
                raise ValueError(TOO_LARGE)
            with closing(openpyxl.load_workbook(stored, read_only=True, data_only=True)) as book:
                sheet = _chosen(book.worksheets, reading.sheet)
                with progress(f"reading {path.name}", sheet.max_row, "row") as bar:
                    rows, width = [], 0
                    for cells in _rows(sheet):
                        rows.append(cells)
                        check_size(len(rows), width := max(width, len(cells)))
                        bar.update()
        except _DAMAGE as error:
            raise ValueError(f"it is truncated, damaged, encrypted or not an .xlsx file: {error}") from None
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(cells + [""] * (width - len(cells)) for cells in rows)
    text.seek(0)
    return parse_text(text, reading.header, known_names)


def _chosen(sheets: list[Any], name: str | None) -> Any:
    titles = listing([sheet.title for sheet in sheets])
    if name is None:
        found = [sheet for sheet in sheets if sheet.sheet_state == "visible" and any(_rows(sheet))]
        problem = f"it has {len(found)} sheets with values" if found else "it shows no sheet with values"
    else:
        found = [sheet for sheet in sheets if folded(sheet.title) == folded(name)]
        problem = f"it has no sheet {name!r}"
    if len(found) != 1:
        raise ValueError(f"{problem}; pass --sheet with one of {titles}")
    return found[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    """The cells of each row as text, without the empty ones at its end."""
    # Some programs state a wrong size, at which the rows would be cut.
    sheet.reset_dimensions()
    for values in sheet.iter_rows(values_only=True):
        cells = list(map(_text, values))
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _text(value: Any) -> str:
    value = value.total_seconds() if isinstance(value, timedelta) else value
    return "" if value is None else " ".join(str(value).split())
