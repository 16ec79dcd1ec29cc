"""What every reader returns."""

import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstspike._graph.legend import listing
from firstspike._support.arrays import Indices
from firstspike.lab._data.tables import numerals
from firstspike.lab._data.tables.times import without_time_unit

if TYPE_CHECKING:
    from firstspike.lab._data.events.recordings import Recording

MAX_ROWS = 2**24
MAX_COLUMNS = 2**18
MAX_VALUES = 2**28

LABEL_NAMES = ("label", "labels", "class", "classes", "target", "targets")


@dataclass(eq=False)
class Table:
    """Columns of equal length, whose meaning is not yet known. Each is a NumPy vector or PyArrow's."""

    columns: list[Any]
    names: list[str] | None = None
    """The header. A column without a name has an empty one."""
    lines: Indices | None = None
    """The line of a text file on which each row starts."""
    delimiter: str = ","
    files: list[str] | None = None
    """The image file behind each row."""
    is_header_short: bool = False
    """The header is one cell short. That is clear only if the first column turns out to hold the classes."""
    decimal: str = "point"
    empty_line: int | None = None
    """The first line of the data that has as many cells as a row, all empty."""
    spare: int = 0
    """How many empty columns follow the last, in a table without a header."""
    label: int | None = None
    """The column that the source itself marks as the labels."""
    usual_label: int | None = None
    """The column that holds the labels by the custom of its format, if no name or option says otherwise."""
    class_names: tuple[str, ...] | None = None
    """The names that the source gives to the labels 0, 1, ..."""
    dropped: tuple[str, ...] = ()
    """The arrays that were left out as `Reading.ignore` asked."""
    aside: "Table | None" = None
    """Columns that came with the rows but are not part of them: a frame's index, or further arrays."""
    sample_shape: tuple[int, ...] | None = None
    images: bool = False
    """Each row was an image of bytes."""
    recordings: "list[Recording] | None" = None
    """The events of each row, which are then its inputs."""
    sample_names: list[str] | None = None
    """What a table of events calls each sample."""
    _parsed: dict[tuple[int, str], NDArray[Any]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not self.columns or not len(self.columns[0]):
            raise ValueError("it holds no samples")
        self.columns = list(map(without_time_unit, self.columns))
        self.rows, self.width = len(self.columns[0]), len(self.columns) - self.spare
        check_size(self.rows, self.width)
        for name, count in Counter(self.names).items():
            if name and count > 1:
                raise ValueError(f"it names {count} columns {listing([name])}; give each its own name")

    @property
    def columns_at_once(self) -> int:
        """How many columns one thread takes at a time."""
        return 1 + 2**18 // self.rows

    def is_numeric(self, column: int) -> bool:
        return isinstance(values := self.columns[column], np.ndarray) and values.dtype.kind in "biuf"

    def is_readable(self, column: int) -> bool:
        """Whether the column holds numbers or text, and not lists or the like."""
        try:
            if not self.is_numeric(column):
                self.cells(column)
        except ValueError:
            return False
        return True

    def cells(self, column: int, rows: Any = None) -> pa.ChunkedArray:
        values = self.columns[column] if rows is None else self.columns[column].take(rows)
        if isinstance(values, np.ndarray):
            texts, places = array_texts(values)
            return pa.chunked_array([pa.array(texts, pa.string()).take(places)])
        # The numbers behind a type such as pandas' Period depend on its unit.
        if not isinstance(values.type, pa.BaseExtensionType) or values.type.storage_type != pa.int64():
            with suppress(pa.ArrowException):
                return (
                    values.cast(pa.string()).fill_null("") if values.null_count else values.cast(pa.string())
                )
        raise ValueError(f"{self.heading(column)} holds {values.type}; pass --ignore")

    def texts(self, column: int, rows: Any = None) -> tuple[list[str], Indices]:
        """The different cells of a column, tidied, and the place of each row's cell among them."""
        encoded = self.cells(column, rows).combine_chunks().dictionary_encode()
        return list(map(tidy, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()

    def numbers(self, column: int) -> NDArray[Any]:
        """The numbers of a column, with NaN for a missing value or a word."""
        if self.is_numeric(column):
            return self.columns[column]
        if (key := (column, self.decimal)) not in self._parsed:
            self._parsed[key] = numerals.parse(self.cells(column), self.decimal)
        return self._parsed[key]

    def words(self, column: int) -> Indices:
        """The rows whose cell is neither a number nor missing."""
        if (key := (column, f"words, {self.decimal}")) not in self._parsed:
            rows = np.flatnonzero(gaps := not self.is_numeric(column) and np.isnan(self.numbers(column)))
            if len(rows):
                rows = rows[numerals.filled(self.cells(column).filter(gaps)).is_valid().to_numpy()]
            self._parsed[key] = rows
        return self._parsed[key]

    def codes(self, column: int) -> Indices:
        """A number from 0 for each row, which is equal where the cells are, or -1 for a missing value."""
        if (key := (column, "codes")) not in self._parsed:
            if self.is_numeric(column):
                values = self.columns[column]
                cells = pa.array(
                    values.astype(np.float64 if values.dtype.kind == "f" else np.int64), from_pandas=True
                )
            else:
                cells = pc.utf8_lower(numerals.filled(self.cells(column))).combine_chunks()
            self._parsed[key] = cells.dictionary_encode().indices.fill_null(-1).to_numpy()
        return self._parsed[key]

    def title(self, column: int) -> str:
        return (self.names and self.names[column]) or str(column + 1)

    def heading(self, column: int) -> str:
        if self.files is not None and column == self.label:
            return "the folder's name"
        named = self.names and self.names[column]
        return f"column {listing([named]) if named else column + 1}"

    def row_name(self, row: int) -> str:
        if self.files is not None:
            return listing([self.files[row]])
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def error(self, row: int, column: int, problem: str) -> ValueError:
        return ValueError(f"{self.row_name(row)}, {self.heading(column)}: {problem}")


def tally(texts: list[str], places: Indices) -> Counter[str]:
    """How many rows hold each text, given their `places` in `texts`, which may list a text twice."""
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(places, minlength=len(texts)).tolist(), strict=True):
        counts[text] += count
    return +counts


def array_texts(values: NDArray[Any]) -> tuple[list[str], Indices]:
    if values.dtype.kind not in "biufUS":
        raise ValueError(f"it must hold text or real numbers, not {values.dtype}")
    if values.dtype.kind == "U":
        codes = values.astype(values.dtype.newbyteorder("="), order="C").view(np.uint32)
        if codes.max(initial=0) > 0x10FFFF or ((codes >= 0xD800) & (codes < 0xE000)).any():
            raise ValueError("its labels or names are not Unicode text")
    distinct, places = np.unique(values, return_inverse=True)
    return [tidy(value.decode() if isinstance(value, bytes) else str(value)) for value in distinct], places


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(name: str) -> str:
    """One spelling for names that differ only in letter case, width, spacing or a final period."""
    return tidy(unicodedata.normalize("NFKC", name).casefold()).removesuffix(".")


def check_size(rows: int, columns: int) -> None:
    limits = {"rows": MAX_ROWS, "columns": MAX_COLUMNS, "values": MAX_VALUES}
    for count, (what, limit) in zip((rows, columns, rows * columns), limits.items(), strict=True):
        if count > limit:
            raise ValueError(f"it has more {what} than the limit of {limit:,}")
