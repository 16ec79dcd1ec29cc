"""Which rows of a table belong together: those that share an identifier, and copies of one another."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from firstspike._support.arrays import Indices
from firstspike.lab._data.held_out import mixed
from firstspike.lab._data.tables.table import Table

_FEW_COMBINATIONS = 1000


class RowLink(NamedTuple):
    """A reason to keep rows together."""

    what: str
    """What the rows share, for a message."""
    codes: Indices
    """A number for each row, which is equal for rows that belong together, or -1."""
    is_required: bool
    """Whether the user or the column's name asked for the link. Other links are only precautions."""


def row_groups(rows: int, links: Iterable[RowLink]) -> tuple[Indices | None, list[str]]:
    """A group for each row, or None if all stand alone, and what the rows of a group share."""
    groups, shared = np.arange(rows), list[str]()
    for link in sorted(links, key=lambda link: not link.is_required):
        joined = _joined(groups, link.codes)
        if joined.max() == groups.max():
            continue
        leaves_a_test_set = 2 * np.bincount(joined).max() <= rows
        if leaves_a_test_set or (link.is_required and not shared):
            groups, shared = joined, [*shared, link.what]
        elif link.is_required:
            raise ValueError(
                f"{' and '.join([*shared, link.what])} link most rows to one another, so no test set is "
                "apart in all of them; choose the column whose rows stay together with --group, or pass "
                "--group none"
            )
    return groups if shared else None, shared


def copies(table: Table, columns: Sequence[int]) -> Indices:
    """A number for each row that equals another in these columns, and -1 for the rest.

    Where the columns allow so few combinations that equal rows arise by chance, no row counts as a copy.
    """
    codes, rows, hashes = np.full(table.rows, -1), np.arange(table.rows), np.zeros(table.rows, np.uint64)
    for count, column in enumerate(columns, 1):
        values = table.codes(column) if len(table.words(column)) else table.numbers(column)
        words = np.nan_to_num(values[rows] + np.float64(0), nan=-np.inf, posinf=np.inf).view(np.uint64)
        hashes = mixed(hashes + mixed(words))
        # Most rows differ in their first few columns, and need no further look.
        if count.bit_count() == 1 or count == len(columns):
            in_order = np.sort(hashes)
            repeats = np.isin(hashes, in_order[1:][in_order[1:] == in_order[:-1]])
            rows, hashes = rows[repeats], hashes[repeats]
        if not len(rows):
            return codes
    numbers = np.unique(hashes, return_inverse=True)[1]
    different, combinations = table.rows - len(rows) + int(numbers.max()) + 1, 1
    for column in columns:
        combinations *= max(int(table.codes(column).max()) + 1, 1)
        if combinations >= max(different**2 / 2, _FEW_COMBINATIONS):
            codes[rows] = numbers
            break
    return codes


def _joined(groups: Indices, codes: Indices) -> Indices:
    """The groups that result when those which share a code are merged, numbered from 0."""
    known = codes >= 0
    if codes.max() + 1 == known.sum():
        return groups
    first_code = groups.max() + 1
    edges, nodes = (groups[known], first_code + codes[known]), first_code + codes.max() + 1
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), (nodes, nodes))
    return csgraph.connected_components(graph, directed=False)[1][groups]
