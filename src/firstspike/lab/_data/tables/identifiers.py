"""Columns that identify a row, or the owner of several rows, such as a patient.

A network would learn each code's class by heart, so these columns are no inputs.
"""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstspike._support.arrays import Indices
from firstspike.lab._data.tables.numerals import matches
from firstspike.lab._data.tables.table import Table

_INDEX = re.compile(r"(?i:unnamed: 0(?:\.[0-9]+)?|rownames|__index_level_[0-9]+__)")
_ID = re.compile(r"(?i:(?:.*[-_. ])?(?:id|uuid)|id[-_. ].*)|.*[a-z]I[dD]")
_NUMBERING = re.compile(
    r"(?i:index|idx|row|#|(?:.*[-_. ])?(?:no|nr)\.?|(?:sample|record|serial|case).*num(?:ber)?)"
)
_OWNER = re.compile(
    r"(?:patient|subject|subj|participant|person|user|customer|client|student|speaker|writer|donor|animal"
    r"|mouse|household|account|groups)[-_. ]?(?P<suffix>id|no\.?|nr\.?|num(?:ber)?|code|key|name|#)?",
    re.IGNORECASE,
)
_FEW_CODES = 20
_FEWEST_OWNERS = 5
_FEWEST_ROWS = 8
_ENOUGH_EVIDENCE = 10
"""Fewer changes of class than this, expected by chance, tell nothing about a column."""
_ROWS_FOR_A_LOOK = 1024


def is_named_identifier(table: Table, column: int) -> bool:
    """Whether the column has a name such as `id` or `index`, and many codes. An `id` may repeat often."""
    if table.names is None:
        return False
    name = table.names[column]
    if _INDEX.fullmatch(name) or (column == 0 and not name and not table.is_header_short):
        return True
    if not (_ID.fullmatch(name) or _NUMBERING.fullmatch(name)):
        return False
    least = min(_FEW_CODES, table.rows / 2) if _ID.fullmatch(name) else 0.8 * table.rows
    return _count_codes(table, column) > least


def names_owners(table: Table, column: int, labels: Indices) -> bool:
    """Whether the column's name says that its codes stand for patients, users or the like."""
    name = table.names[column] if table.names else ""
    owner = _OWNER.fullmatch(name)
    if not (owner or _ID.fullmatch(name)):
        return False
    if (codes := _count_codes(table, column)) > _FEW_CODES:
        return True
    # A few codes may be categories: shops in `shop_id`, or cats and dogs in `animal`.
    if owner and codes >= (3 if owner["suffix"] else _FEWEST_OWNERS):
        return bool(owner["suffix"] or pc.all(matches(table.cells(column), r".*[0-9].*|")).as_py())
    return codes > 2 * (labels.max() + 1) and _keeps_its_class(table.codes(column), labels, 0.1)


def acts_as_owner(table: Table, column: int, labels: Indices) -> bool:
    """Whether an input has many repeated codes, each with a class of its own that no order explains."""
    if _soon_changes_class(table, column, labels) or not _has_many_codes(table, column):
        return False
    codes = table.codes(column)
    if 2 * (codes.max() + 1) > table.rows or not _keeps_its_class(codes, labels, 0.1):
        return False
    if len(table.words(column)):
        return True
    # A count or an age may decide the class too, but then neighbouring values mostly agree.
    rows = np.unique(codes, return_index=True)[1]
    classes = labels[rows[table.numbers(column)[rows].argsort()]]
    return bool(np.mean(np.diff(classes) != 0) >= _chance_of_another_class(classes) / 2)


def links_rows(table: Table, column: int, labels: Indices) -> bool:
    """Whether a column that is no input has many codes that are words, or that tend to keep their class."""
    if not _has_many_codes(table, column):
        return False
    return bool(len(table.words(column))) or _keeps_its_class(table.codes(column), labels, 0.5)


def counts_rows(table: Table, column: int, labels: Indices) -> bool:
    """Whether the column holds whole numbers, nearly one for each row, in a run."""
    if table.rows < _FEWEST_ROWS or table.sample_shape or _starts_with_fractions(table, column):
        return False
    values = table.numbers(column)
    labels, values = labels[finite := np.isfinite(values)], values[finite].astype(np.float64)
    if not len(values) or (np.rint(values) != values).any():
        return False
    leads = column == 0 and table.names is None and table.label is None
    is_run = 0.8 * table.rows <= np.ptp(values) + 1 <= 1.25 * table.rows
    # Rows may have been deleted, or each class numbered from another hundred.
    is_rising = leads and np.mean(np.diff(values) > 0) >= 0.8
    if not (is_run or is_rising) or len(np.unique(values)) < 0.85 * table.rows:
        return False
    # Any other column may be a rank or a dose, so it goes only if it does give the classes away.
    changes = np.count_nonzero(np.diff(labels[values.argsort()]))
    is_from_start = table.names is None or values.min() in (0, 1)
    return leads or bool(is_from_start and changes <= max(2 * labels.max(), table.rows / 50))


def _starts_with_fractions(table: Table, column: int) -> bool:
    """A quick look that rules out most columns of measurements."""
    return bool((abs(np.modf(table.numbers(column)[:64].astype(np.float64))[0]) > 0).any())


def _count_codes(table: Table, column: int) -> int:
    """The number of different cells, or 0 if the column holds fractions and thus no codes."""
    if table.is_numeric(column):
        has_fractions = (np.modf(table.numbers(column))[0] > 0).any()
    else:
        has_fractions = pc.any(matches(table.cells(column).unique(), r" *[-+]?[0-9]*[.,]0*[1-9].*")).as_py()
    return 0 if has_fractions else int(table.codes(column).max()) + 1


def _has_many_codes(table: Table, column: int) -> bool:
    """Categories are few and have many rows each. Owners are many, and have few."""
    if table.sample_shape or _starts_with_fractions(table, column):
        return False
    codes = _count_codes(table, column)
    return codes > _FEW_CODES and 2 * codes**2 >= table.rows


def _keeps_its_class(codes: Indices, labels: Indices, share: float) -> bool:
    """Whether two rows of one code differ in class at most this share as often as any two rows do."""
    if codes.max() + 1 == np.count_nonzero(codes >= 0):
        return False
    changes, expected = _class_changes(codes[codes >= 0], labels[codes >= 0])
    return expected >= _ENOUGH_EVIDENCE and changes <= share * expected


def _soon_changes_class(table: Table, column: int, labels: Indices) -> bool:
    """A quick look at some rows, which rules out most columns of counts or pixels."""
    if table.rows < 2 * _ROWS_FOR_A_LOOK:
        return False
    rows = slice(None, None, table.rows // _ROWS_FOR_A_LOOK)
    changes, expected = _class_changes(table.numbers(column)[rows], labels[rows])
    return changes > expected / 2 + _ENOUGH_EVIDENCE


def _class_changes(codes: NDArray[Any], labels: Indices) -> tuple[int, float]:
    """How often a row's class differs from that of the next row with its code, and how often by chance."""
    # In a random order, since the file may be sorted by class.
    rows = np.random.RandomState(0).permutation(len(codes))
    rows = rows[codes[rows].argsort(kind="stable")]
    changes = np.diff(labels[rows])[codes[rows[1:]] == codes[rows[:-1]]]
    return int(np.count_nonzero(changes)), len(changes) * _chance_of_another_class(labels)


def _chance_of_another_class(labels: Indices) -> float:
    return float(1 - ((np.bincount(labels) / len(labels)) ** 2).sum())
