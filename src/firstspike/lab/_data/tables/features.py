"""From columns with gaps and categories to a network's inputs."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstspike._graph.legend import CONTROL_CHARACTER, Column, InputKind, listing
from firstspike._runtime.threads import in_turns, pieces
from firstspike._support.arrays import Mask
from firstspike.lab._data.tables.labels import NO_LABEL, known_numbers
from firstspike.lab._data.tables.numerals import MISSING, is_number
from firstspike.lab._data.tables.table import Table, check_size, folded, tally

MAX_CATEGORIES = 1000

# Such as $5, 12%, 3.5 kg or EUR 1.50, with what follows the number as a group; or a date, time or duration.
_QUANTITY = re.compile(
    r"(?:\W{0,3}\d[\d.,' ]*+|\D{1,4}\d+[.,]\d[\d.,]*+)(\D{0,16})"
    r"|\d+(?:[-/.]\w+[-/.]|:)\d.*|-?\d+ days?,? \+?\d+:.*"
)
_NEVER = "; a spike that never comes is an empty cell or inf"
_FEW_VALUES = 10
_MANY_WORDS = 20
_ROWS_PER_BLOCK = 4096


def learn_column(table: Table, column: int, training: Mask, kept: bool) -> Column:
    """How a column becomes inputs, judged by its `training` rows alone. `encode` names any stray word."""
    name = table.title(column)
    if training[table.words(column)].any():
        cells, places = table.texts(column)
        counts = tally(cells, places[training])
        counts = Counter({cell: count for cell, count in counts.items() if cell.lower() not in MISSING})
        if not kept and _is_free_text(counts):
            return Column(name, "ignored")
        if kept or _are_categories(counts):
            return Column(name, "categories", categories=_categories(counts, table.heading(column)))
    values = table.numbers(column)[training]
    if not (finite := np.isfinite(values)).all():
        values = values[finite]
    if not len(values):
        is_empty = np.isnan(table.numbers(column)[training]).all() and not training[table.words(column)].any()
        return Column(name, "ignored" if is_empty else "numbers")
    values.partition(middle := len(values) // 2)
    return Column(name, fill=float(values[middle]))


def has_rare_words(table: Table, column: int) -> bool:
    """Whether a column holds words, and most of its cells differ, in the whole table."""
    if not len(table.words(column)):
        return False
    codes = table.codes(column)
    return bool(2 * (codes.max() + 1) > np.count_nonzero(codes >= 0) > _MANY_WORDS)


def encode(
    table: Table, places: Sequence[int], columns: Sequence[Column], kind: InputKind | None
) -> tuple[Tensor, dict[str, str]]:
    """`[rows, inputs]` floats, finite but for spikes that never come, and what each column lacked."""
    if kind == "times" and table.empty_line is not None and len(places) >= table.width:
        raise ValueError(
            f"line {table.empty_line} could be a blank row or a sample without spikes; "
            "delete it, or write inf in a cell"
        )
    x, remarks = _matrix(table, places, columns, kind == "times")
    if kind == "times" and ((abs(x) >= 2.0**53) & (abs(x) <= 2.0**64)).any():
        raise ValueError(
            "it holds times from 2**53 on, where no float keeps whole numbers apart; "
            "subtract an origin, such as the earliest time, first"
        )
    if kind == "pixels" and (table.images or x.min() < 0 or x.max() > 1):
        if not table.images and (x.min() < 0 or x.max() > 255 or (x % 1).any()):
            raise ValueError(
                "the network takes pixels, as whole numbers up to 255 or as fractions up to 1, "
                f"but these values run from {x.min():g} to {x.max():g}"
            )
        x /= 255
    return torch.from_numpy(x), remarks


def _matrix(
    table: Table, places: Sequence[int], columns: Sequence[Column], times: bool
) -> tuple[NDArray[Any], dict[str, str]]:
    check_size(table.rows, sum(len(column.input_names) for column in columns))
    vectors, remarks = list[NDArray[Any]](), dict[str, str]()
    for place, column in zip(places, columns, strict=True):
        inputs, remark = (
            _one_hot(table, place, column) if column.categories else _numbers(table, place, column, times)
        )
        vectors += inputs
        remarks |= {column.name: remark} if remark else {}
    is_single = table.lines is None and np.result_type(np.float32, *{v.dtype for v in vectors}) == np.float32
    x = np.empty((table.rows, len(vectors)), np.float32 if is_single else np.float64)

    def write(rows: slice) -> None:
        # A block at a time, which stays in the cache while its columns are written.
        for block in pieces(range(rows.start, rows.stop), _ROWS_PER_BLOCK):
            x[block] = np.array([vector[block] for vector in vectors], x.dtype).T

    in_turns(write, list(pieces(range(table.rows), 16 * _ROWS_PER_BLOCK)))
    return x, remarks


def _numbers(table: Table, place: int, column: Column, times: bool) -> tuple[list[NDArray[Any]], str]:
    values = table.numbers(place)
    if np.isfinite(values).all():
        return [values], ""
    for row in table.words(place)[:1]:
        cell = table.texts(place, [row])[0][0]
        advice = "; correct it, or pass --ignore to leave the column out, or --keep to make it categories"
        if is_number(cell):
            advice = f" with a decimal {table.decimal}; use one decimal mark throughout, or pass --decimal"
        raise table.error(row, place, f"{cell[:60]!r} is not a number{_NEVER if times else advice}")
    rows = np.flatnonzero(~np.isfinite(values))
    cells, places = table.texts(place, rows)
    for cell, row in zip(cells, rows[np.unique(places, return_index=True)[1]], strict=True):
        if cell[-1:].isdigit():
            raise table.error(row, place, f"{cell[:60]!r} is too large for float64")
        if times and cell and values[row] != np.inf:
            raise table.error(row, place, f"{cell!r} is no spike time{_NEVER}")
        if not times and np.isinf(values[row]):
            advice = "; pass --spike-times if this is a spike that never comes" * bool(values[row] > 0)
            raise table.error(row, place, f"{cell!r} is not a finite number{advice}")
    gaps = np.isnan(values)
    if times:
        return [np.where(gaps, np.inf, values)], ""
    if column.fill is None:
        problem = "a value is missing, and the network knows none to fill in; complete or delete the row"
        raise table.error(int(gaps.argmax()), place, problem)
    return [np.where(gaps, column.fill, values)], f"{gaps.sum():,} missing, filled with {column.fill:.10g}"


def _one_hot(table: Table, place: int, column: Column) -> tuple[list[NDArray[Any]], str]:
    cells, places = table.texts(place)
    numbers = known_numbers(cells, column.categories)
    unknown = [cell for cell, number in zip(cells, numbers, strict=True) if number == NO_LABEL]
    new = [cell for cell in unknown if cell.lower() not in MISSING]
    takes_numbers = any(map(is_number, column.categories))
    for cell in new:
        if CONTROL_CHARACTER.search(cell) or (is_number(cell) and not takes_numbers):
            problem = f"{listing([cell])} is none of the categories {listing(column.categories)}"
            raise table.error(int(np.argmax(places == cells.index(cell))), place, problem)
    chosen = numbers[places]
    lacking = f"{(chosen == NO_LABEL).sum():,} missing" + f" or new ({listing(new, 3)})" * bool(new)
    inputs = [chosen == number for number in range(len(column.categories))]
    return inputs, f"{lacking}, with 0 in every input" if unknown else ""


def _are_quantities(counts: Counter[str]) -> bool:
    """Whether the cells are numbers with one unit, which would lose their order as categories."""
    units = Counter(found[1] for cell in counts if (found := _QUANTITY.fullmatch(cell)))
    return len(counts) > 2 and 2 * max(units.values(), default=0) > len(counts)


def _is_free_text(counts: Counter[str]) -> bool:
    """Whether the cells are names, ticket codes or the like, which a network could only learn by heart."""
    words = Counter({cell: count for cell, count in counts.items() if not is_number(cell)})
    if len(words) > _MANY_WORDS:
        is_varied = 2 * len(counts) > counts.total() and 5 * len(words) > len(counts)
    else:
        is_varied = len(words) == counts.total() > 2
    return is_varied and not _are_quantities(words)


def _are_categories(counts: Counter[str]) -> bool:
    """Whether the cells are words, or a few whole numbers beside a common word, as in 0, 1, 2, 3+."""
    if not (numbers := list(filter(is_number, counts))):
        return not _are_quantities(counts)
    rarest = min((count for cell, count in counts.items() if not is_number(cell)), default=0)
    is_common = rarest >= max(5, counts.total() / 20)
    return len(counts) <= _FEW_VALUES and is_common and all(map(str.isdecimal, numbers))


def _categories(counts: Counter[str], heading: str) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for cell, _ in counts.most_common():
        # In a code such as Aa, letter case may matter.
        if not CONTROL_CHARACTER.search(cell):
            spellings.setdefault(folded(cell) if len(cell) > 2 else cell, cell)
    if not 0 < len(spellings) <= MAX_CATEGORIES:
        raise ValueError(
            f"{heading} has {len(spellings):,} categories, not 1 to {MAX_CATEGORIES:,}; "
            "group them, or pass --ignore"
        )
    return tuple(sorted(spellings.values(), key=lambda cell: (folded(cell), cell)))
