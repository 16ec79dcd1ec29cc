"""From a column of labels to class numbers."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from firstspike._graph.legend import CONTROL_CHARACTER, listing
from firstspike._support.arrays import Indices
from firstspike.lab._data.tables.numerals import MISSING
from firstspike.lab._data.tables.table import Table, folded, tally

MAX_CLASSES = 2**16
NO_LABEL = -1

_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(?:[.,][0-9]{1,30})?(?:[eE][-+]?[0-9]{1,2})?")
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_FEW_CLASSES = 20


def label_texts(table: Table, column: int) -> tuple[list[str], Indices]:
    """The different labels, and each row's place among them. 3.0 becomes 3, or the file's name for 3."""
    cells, places = table.texts(column)
    names = list(map(_plain, cells))
    # The names may be numbers too, so all labels are taken for names or none.
    are_names = {*names} <= {*(table.class_names or ()), ""}
    for place, name in enumerate(names):
        problem = None
        if CONTROL_CHARACTER.search(name):
            problem = f"{listing([name])} has a line break or control code"
        elif table.class_names is not None and name and not are_names:
            if name.isdecimal() and int(name) < len(table.class_names):
                names[place] = table.class_names[int(name)]
            elif name not in table.class_names:
                problem = f"class_names has no name for {listing([name])}"
        if problem:
            raise table.error(int(np.argmax(places == place)), column, problem)
    return names, places


def find_classes(table: Table, column: int, kept: bool) -> tuple[str, ...]:
    """The classes of a training table: numbers by value, and words in alphabetical order."""
    names, places = label_texts(table, column)
    counts = tally(names, places)
    numeric = all(map(_NUMBER.fullmatch, counts))
    found = f"{table.heading(column)} has {len(counts):,} different"
    if numeric and not kept and _is_measured(counts, table.rows):
        raise ValueError(
            f"{found} numbers in {table.rows:,} rows, too many for classes. It looks like a measured "
            "quantity, and firstspike classifies and does no regression. Group the values into classes, "
            "choose another column with --label, or name it in --keep if these are classes"
        )
    if len(counts) > MAX_CLASSES or (not kept and len(counts) > max(_FEW_CLASSES, table.rows / 2)):
        raise ValueError(
            f"{found} values in {table.rows:,} rows, too many for classes; "
            "choose the column of classes with --label"
        )

    def row_of(name: str) -> int:
        return int(np.argmax(places == names.index(name)))

    seen: dict[str, str] = {}
    for name in counts:
        key = str(_value(name)) if _NUMBER.fullmatch(name) else folded(name)
        # An alphabet has both a and A.
        other = seen.setdefault(name if len(key) == 1 and len(counts) > 26 else key, name)
        problem = None
        if name.lower() in MISSING or _SPREADSHEET_ERROR.fullmatch(key):
            problem = f"the label is {listing([name]) if name else 'empty'}; fill it in or delete the row"
        elif other != name:
            problem = (
                f"{listing([name])} looks like {listing([other])} in {table.row_name(row_of(other))}; "
                "spell one class alike, and two classes further apart"
            )
        elif counts[name] == 1 and (key in _SUMMARIES or (table.names and name == table.names[column])):
            problem = f"{name!r} looks like a summary or a second header, and not a sample; delete the row"
        if problem:
            raise table.error(row_of(name), column, problem)
    if len(counts) < 2:
        raise ValueError(
            f"{table.heading(column)} holds only the class {listing(names[:1])}, and a classifier needs two"
        )
    ordered = sorted(counts, key=_value) if numeric else sorted(counts, key=lambda one: (folded(one), one))
    return table.class_names or tuple(ordered)


def class_numbers(table: Table, column: int, classes: tuple[str, ...], required: bool) -> Indices:
    """The place of each label in `classes`. Unless labels are `required`, a missing one is `NO_LABEL`."""
    if table.class_names and set(map(folded, table.class_names)).isdisjoint(map(folded, classes)):
        # A network may know the classes by their numbers alone.
        table = replace(table, class_names=None)
    names, places = label_texts(table, column)
    numbers = known_numbers(names, classes)
    for place, name in enumerate(names):
        if numbers[place] == NO_LABEL and (required or name.lower() not in MISSING):
            label = f"the label {listing([name])}" if name else "an empty label"
            problem = f"{label} is none of the classes {listing(classes)}"
            raise table.error(int(np.argmax(places == place)), column, problem)
    return numbers[places]


def known_numbers(names: list[str], known: tuple[str, ...]) -> Indices:
    """The place of each name in `known`, in any spelling that is clear, or else `NO_LABEL`."""
    exact = {name: number for number, name in enumerate(known)}
    spellings = Counter(map(folded, known))
    alike = {key: number for name, number in exact.items() if spellings[key := folded(name)] == 1}
    return np.array([exact.get(name, alike.get(folded(name), NO_LABEL)) for name in names], np.int64)


def _is_measured(counts: Counter[str], rows: int) -> bool:
    """Whether numeric labels are measurements. Classes are few, of like size, or counted from 0 or 1."""
    values, sizes = np.array(list(map(_value, counts))), np.array(list(counts.values()))
    has_fractions, mostly_distinct = (values % 1).any(), 2 * len(values) > rows
    if len(values) <= _FEW_CLASSES or mostly_distinct:
        return bool(mostly_distinct and (len(values) > _FEW_CLASSES or (has_fractions and len(values) > 2)))
    is_numbered = values.min() in (0, 1) and np.ptp(values) < 1.05 * len(values) and not has_fractions
    if is_numbered or sizes.max() <= 2 * sizes.min():
        return False
    return bool(has_fractions or (sizes < 5).mean() > 0.3 or len(values) > 100)


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _plain(cell: str) -> str:
    number = cell.replace("\N{MINUS SIGN}", "-")
    # A code such as 007 keeps its zeros, and 1,000 may be a thousand.
    if not _NUMBER.fullmatch(number) or re.fullmatch("0[0-9]+|[1-9][0-9]{0,2},[0-9]{3}", number):
        return cell
    return str(int(_value(number))) if _value(number).is_integer() else number.replace(",", ".")
