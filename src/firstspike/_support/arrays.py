"""The kinds of NumPy array that the project passes around, and quick copies of records."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def joined(records: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of records end to end. NumPy copies records field by field, and bytes many times faster."""
    return np.concatenate([one.view(np.uint8) for one in records]).view(records[0].dtype)


def rows_of(records: np.ndarray, rows: Indices) -> np.ndarray:
    """`records[rows]`, copied as bytes."""
    return records.view(f"V{records.itemsize}").take(rows).view(records.dtype)
