"""Results are saved as named arrays, in a `.npz` or a `.json` file."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firstspike._support.atomic import replacing

_MOST_COMPRESSED_FLOATS = 1 << 23
"""Floats shrink little and slowly. A file with more of them, unless patterns outweigh them, stays plain."""


def regions_suffix(path: str | os.PathLike[str]) -> str:
    """Return `.json` or `.npz`, in whichever case the name has it, and refuse any other name."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".npz"):
        raise ValueError(f"cannot write {path}: the name must end in .json or .npz")
    return suffix


def write_entries(path: str | os.PathLike[str], entries: dict[str, Any]) -> None:
    """Write a file whole or not at all. In JSON, `null` stands for infinity, and a `.npz` leaves None out."""
    suffix = regions_suffix(path)
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".json":
            file.write(msgspec.json.encode(entries, enc_hook=lambda array: array.tolist()))
            return
        arrays: dict[str, Any] = {name: np.asarray(one) for name, one in entries.items() if one is not None}
        floats, bits = (sum(one.size for one in arrays.values() if one.dtype.kind == kind) for kind in "fb")
        (np.savez if floats > max(_MOST_COMPRESSED_FLOATS, bits) else np.savez_compressed)(file, **arrays)
