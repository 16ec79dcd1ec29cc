"""ARFF, the format of Weka and OpenML."""

import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

# This is the reader of `fetch_openml`. SciPy's takes no strings or sparse rows, and misses some quotes.
from sklearn.externals import _arff

from firstspike.lab._data.compression import unzipped
from firstspike.lab._data.tables.table import Table, check_size, tidy
from firstspike.lab._data.tables.text import MAX_BYTES, TOO_LARGE, whole_lines

_DECLARATION = r"(?i)^(\s*@attribute\s+(?:'.*?'|\".*?\"|\S+)\s+)"
# To Weka an integer is any number, which the reader would round. The reader knows no dates.
_NUMBERS, _DATES = re.compile(_DECLARATION + r"(integer|real)\b.*"), re.compile(_DECLARATION + r"date\b.*")


def read_arff(path: Path) -> Table:
    """As in Weka, the last attribute is taken for the class if it is nominal."""
    line, rows, lines = 0, [], []

    def restated(text: str) -> str:
        nonlocal line
        line += 1
        return _DATES.sub(r"\1string", _NUMBERS.sub(r"\1numeric", text.replace("\t", " ")))

    with unzipped(path, "it", MAX_BYTES, TOO_LARGE) as (content, _):
        try:
            text = map(restated, whole_lines(io.TextIOWrapper(content, "utf-8-sig")))
            document = _arff.load(text, return_type=_arff.DENSE_GEN)
            for row in document["data"]:
                rows.append(row)
                lines.append(line)
                check_size(len(rows), len(row))
        except _arff.ArffException as error:
            kind = re.sub("(?<=.)(?=[A-Z])", " ", type(error).__name__).lower()
            raise ValueError(f"line {line} is not valid ARFF: {kind}") from None
    names, kinds = zip(*document["attributes"], strict=True)
    columns = [
        np.array(cells, np.float64) if kind == "NUMERIC" else pa.chunked_array([cells], pa.string())
        for kind, cells in zip(kinds, zip(*rows, strict=True), strict=False)
    ]
    usual_label = len(kinds) - 1 if isinstance(kinds[-1], list) else None
    return Table(columns, list(map(tidy, names)), np.array(lines), usual_label=usual_label)
