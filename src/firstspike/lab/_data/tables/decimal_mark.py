"""Whether a table writes 1,234.5 or 1.234,5."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from firstspike._runtime.threads import in_chunks
from firstspike.lab._data.tables.numerals import ANY_NUMBER, GROUP, MARKS, NUMBER, SIGN, matches, may_hold
from firstspike.lab._data.tables.table import Table

_UNCLEAR = SIGN + GROUP + "[%s][0-9]{3}"


def decimal_mark(table: Table, columns: Sequence[int]) -> str:
    """The decimal mark that the cells prove. A cell that could be read in two ways is an error."""
    texts = [column for column in columns if not table.is_numeric(column)]

    def first(pattern: str, mark: str, among: list[int], unless: str = "") -> tuple[int, int, str] | None:
        for column in among:
            start = 0
            for chunk in table.cells(column).chunks:
                if may_hold(chunk, mark):
                    cells = pc.utf8_trim_whitespace(chunk)
                    found = pc.and_not(matches(cells, pattern), matches(cells, unless))
                    if (row := pc.index(found, True).as_py()) >= 0:
                        return start + row, column, cells[row].as_py()
                start += len(chunk)
        return None

    expects_points = table.delimiter in ", "
    has_commas = any(may_hold(chunk, ",") for column in texts for chunk in table.cells(column).chunks)
    if expects_points and not has_commas:
        # The table keeps the numbers, so for a plain table this is the one parse.
        def has_words(part: slice) -> bool:
            return any(len(table.words(column)) for column in texts[part])

        if not any(in_chunks(has_words, len(texts), table.columns_at_once, "reading numbers")):
            return "point"
    no_proof = {mark: f"[^{mark}]*|" + _UNCLEAR % ".," for mark in ".,"}
    proofs = sorted(filter(None, (first(ANY_NUMBER, mark, texts, no_proof[mark]) for mark in ".,")))
    styles = {"point" if re.fullmatch(NUMBER["point"], cell) else "comma" for _, _, cell in proofs}
    if len(styles) > 1:
        cells = f"{proofs[1][2]!r} and {proofs[0][2]!r}"
        raise table.error(*proofs[1][:2], f"{cells} have different decimal marks; use one throughout")
    style = min(styles, default="point")
    thousands = MARKS[style][1]
    unclear = first(_UNCLEAR % thousands, thousands, texts)
    # A thousands mark is believed only where some cell, such as 1,234.5, shows that they are in use.
    if unclear and first(NUMBER[style], thousands, texts, no_proof[thousands]):
        unclear = None
    if not (unclear or proofs or expects_points):
        # Tabs are also common with points, so there doubt needs a sign: 1.234 in a column with 56.
        doubtful = [j for j in texts if table.delimiter != "\t" or first(SIGN + "[0-9]{1,3}", "", [j])]
        unclear = first(_UNCLEAR % ".", ".", doubtful)
    if unclear:
        row, column, cell = unclear
        readings = f"{cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}"
        raise table.error(
            row, column, f"{cell!r} could be {readings}; pass --decimal point or --decimal comma"
        )
    return style
