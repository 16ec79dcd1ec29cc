"""Where the header and the data lie in the first lines of a text table."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from firstspike._graph.legend import listing
from firstspike.lab._data.tables.numerals import MISSING, is_number
from firstspike.lab._data.tables.table import check_size, folded, tidy

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

# A comma comes last, since it may be the decimal mark in a table with any of the others.
_DELIMITERS = "\t;|,"
_COLUMNS_TO_JUDGE_BY = 64
_FEW_ROWS = 30


class TextLayout(NamedTuple):
    delimiter: str
    width: int
    names: list[str] | None
    first_line: int
    """The first line that may hold data."""
    is_header_short: bool = False
    """The header is one cell short, and the first column repeats its cells as classes do."""


def split_rows(lines: Iterable[str], delimiter: str, first: int = 1, strict: bool = True) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; look for a stray quotation mark") from None


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def find_layout(lines: list[str], header: bool | None, known_names: Collection[str]) -> TextLayout:
    """Find the delimiter, the header and the first line of data.

    The later rows show which columns hold numbers. The data start at the first row that has numbers there,
    and the header is a full row of words above it. A row that holds one of the `known_names` is the header,
    even if its other names are numbers. A row that could be either is an error.
    """
    delimiter, rows, after = _split(lines)
    if not rows:
        raise ValueError("it is empty")
    check_size(1, width := _usual_width(rows))
    # The later half has left any title behind.
    body = [cells for _, cells in rows[len(rows) // 2 :] if len(cells) == width]
    numeric = [j for j in range(width) if _mostly_numbers(cells[j] for cells in body)][:_COLUMNS_TO_JUDGE_BY]
    distinct = {tuple(cells) for _, cells in rows if len(cells) == width}
    counts = {j: Counter(cells[j] for cells in distinct) for j in numeric or range(width)}
    judged = numeric or [j for j in counts if 2 * len(counts[j]) <= len(distinct)] or list(counts)
    known = {folded(name) for name in known_names}

    def data_score(cells: list[str]) -> int:
        """A row's values minus its names, which are words that their columns do not repeat."""
        filled = [(counts[j], cells[j]) for j in judged if j < len(cells) and _is_filled(cells[j])]
        return sum(1 if _is_value(cell) else -1 if seen[cell] < 2 else not numeric for seen, cell in filled)

    def knows(cells: list[str]) -> bool:
        is_all_known = len(set(cells)) == len(cells) > 2 and known.issuperset(cells)
        return is_all_known or any(folded(cell) in known and not is_number(cell) for cell in cells)

    def named(line: int, cells: list[str]) -> TextLayout:
        if any(cells[width:]):
            raise ValueError(f"line {line} names {len(cells)} columns, but the rows below it have {width}")
        # numpy.savetxt writes its header as a comment.
        names = [tidy(cell) for cell in [cells[0].removeprefix("# "), *cells[1:], *[""] * width][:width]]
        return TextLayout(delimiter, width, names, after[line])

    if len(rows) == 1 and not numeric and header is not False:
        raise ValueError(
            f"it has no rows of numbers; line {rows[0][0]} reads {listing(rows[0][1])}; see --no-header"
        )
    data = (i for i, (_, cells) in enumerate(rows) if len(cells) >= width and data_score(cells) > 0)
    start = next(data, len(rows) // 2)
    # The first column may lack a name: it is how pandas and R write their row index.
    used = [j for j in range(1, width) if any(cells[j] for cells in body)] or [0]

    def is_full(cells: list[str]) -> bool:
        return not any(cells[width:]) and all(j < len(cells) and cells[j] for j in used)

    headers = [(line, cells) for line, cells in rows[:start] if data_score(cells) < 0 and is_full(cells)]
    # UCI's files mark a comment with a bar.
    above = [(line, cells) for line, cells in rows[:start] if not cells[0].startswith(("#", "|"))]
    # R's write.table does not even give it an empty one.
    short = [(line, ["", *cells]) for line, cells in above if len(cells) == used[-1] and all(cells)]
    if short and header is not False and not any(line < short[-1][0] for line, _ in headers):
        line, cells = short[-1]
        below = [row for row in rows if row[0] > line]
        has_own = (numeric and below[0] in headers) or knows(below[0][1])
        # A single cell is more likely a title.
        is_header = header or knows(cells) or (width > 2 and data_score(cells) <= 0)
        if is_header and not has_own and _has_row_names(below, lines, delimiter):
            return named(line, cells)
        if is_header and not has_own and _has_classes(below):
            return named(line, cells)._replace(is_header_short=True)
    if headers and header is not False:
        # A title may have as many cells as the header. It holds no known name, or a blank line follows it.
        taken = {line for line, _ in rows}
        line, cells = min(headers, key=lambda row: (not knows(row[1]), row[0] + 1 not in taken))
        below_line, second = next(row for row in rows if row[0] > line)
        if numeric and data_score(second) < -1 and not any(map(is_number, second)):
            raise ValueError(
                f"lines {line} and {below_line} both hold words where the rest holds numbers "
                f"({listing(second, 3)}); keep one row of column names, and no row of units"
            )
        # Among a few rows of words alone, a row of data may also repeat nothing.
        if numeric or header or knows(cells) or (len(rows) > _FEW_ROWS and data_score(cells) == -len(judged)):
            return named(line, cells)
        raise _unclear(line, cells)
    for line, cells in [*(row for row in above if is_full(row[1])), rows[start]]:
        if header or (header is None and knows(cells)):
            return named(line, cells)
    line, cells = above[0] if above else rows[start]
    for number, other in reversed(above):
        if len(other) != width:
            raise ValueError(
                f"line {number} has {len(other)} cells but line {rows[start][0]} has {len(rows[start][1])}, "
                "so it is not the header; name every column, and quote a number that has a comma in it"
            )
        if data_score(other) < 0 and header is None:
            raise ValueError(
                f"line {number} gives column {next(j for j in used if not other[j]) + 1} no name"
            )
    if header is None and _may_be_names(cells, [other for number, other in rows if number > line]):
        raise _unclear(line, cells)
    return TextLayout(delimiter, width, None, max((after[at] for at, _ in rows if at < line), default=1))


def _unclear(line: int, cells: list[str]) -> ValueError:
    return ValueError(
        f"line {line} ({listing(cells, 4)}) could be names or data; pass --header or --no-header"
    )


def _split(lines: list[str]) -> tuple[str, list[Row], dict[int, int]]:
    """The delimiter that gives the most numbers, its rows that are not blank, and the line after each."""

    def rows_with(delimiter: str) -> list[Row]:
        rows: list[Row] = []
        # A wrong delimiter may fail in any way, and a true fault is met again when the file is read.
        with suppress(ValueError):
            rows.extend(row for row in split_rows(lines, delimiter, strict=False) if not is_blank(row[1]))
        return rows

    def numbers(delimiter: str) -> int:
        if not (rows := rows_with(delimiter)) or _usual_width(rows) < 2:
            return -1
        return sum(
            bool(is_number(cell.strip())) for _, row in rows[-16:] for cell in row[:_COLUMNS_TO_JUDGE_BY]
        )

    scores = {delimiter: numbers(delimiter) for delimiter in _DELIMITERS}
    if scores[best := max(scores, key=scores.__getitem__)] < 0:
        best = " " if numbers(" ") >= 0 else ","
    rows = rows_with(best)
    after = {line: line + 1 + "".join(cells).count("\n") for line, cells in rows}
    return best, [(line, [cell.strip() for cell in cells]) for line, cells in rows], after


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(cells) for _, cells in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]


def _is_filled(cell: str) -> bool:
    # Na is a common name of a column: sodium.
    return cell == "Na" or cell.lower() not in MISSING


def _is_value(cell: str) -> bool:
    return bool(is_number(cell)) or cell.lower() in ("true", "false")


def _mostly_numbers(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if _is_filled(cell)][-8:]
    return 2 * len(list(filter(_is_value, filled))) >= len(filled) > 0


def _has_row_names(rows: list[Row], lines: list[str], delimiter: str) -> bool:
    """Whether the first cells all differ, and are not the starts of numbers cut at a decimal comma."""
    first = [cells[0] for _, cells in rows]
    counts = first == [str(row + 1) for row in range(len(first))]
    is_uncut = counts or delimiter != "," or lines[rows[0][0] - 1].startswith('"')
    numbers = list(filter(is_number, first))
    return len(set(first)) == len(first) and all(is_uncut and number.isdecimal() for number in numbers)


def _has_classes(rows: list[Row]) -> bool:
    """Whether the first cells are words or whole numbers that repeat."""
    first = [cells[0] for _, cells in rows]
    return 2 * len(set(first)) <= len(first) and all(
        number.lstrip("+-").isdecimal() for number in filter(is_number, first)
    )


def _may_be_names(cells: list[str], below: list[list[str]]) -> bool:
    """Whether the row counts 0, 1, 2, ... as pandas does, or has words that their columns never repeat."""
    numbers = list(filter(is_number, cells))
    if len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]:
        return True
    words = [j for j, cell in enumerate(cells) if _is_filled(cell) and not _is_value(cell)]
    columns = [(cells[j], [other[j] for other in below if j < len(other)]) for j in words]
    repeats = [word in column for word, column in columns if len(set(column)) < len(column)]
    return bool(repeats) and not any(repeats)
