"""NPY and NPZ files. `numpy.load` reads an array once its header is known to fit its file."""

import io
import math
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from firstspike.lab._data.compression import check_expansion
from firstspike.lab._data.tables.files import array_files
from firstspike.lab._data.tables.table import check_size

MAX_BYTES = 2**31
MAX_ARRAYS = 10_000

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    OverflowError,
    UnicodeError,
    OSError,
)
_BAD_HEADER = (ValueError, TypeError, SyntaxError, RecursionError, IndexError, tokenize.TokenError)


def load_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of a file or a folder by name. One of Python objects is left unread, and holds None."""
    arrays = {}
    files = array_files(path) if path.is_dir() else [path]
    if path.is_dir() and files[0].suffix.lower() == ".npz":
        for file in files:
            try:
                found = load_arrays(file)
            except ValueError as error:
                raise ValueError(f"{file.name}: {error}") from None
            if len(found) != 1:
                raise ValueError(f"{file.name} holds {len(found)} arrays and not one; pass one file alone")
            (arrays[file.stem],) = found.values()
            _check_total([array.nbytes for array in arrays.values()])
        return arrays
    if files[0].suffix.lower() == ".npy":
        _check_total([file.stat().st_size for file in files])
        for file in files:
            with file.open("rb") as content:
                arrays[file.stem] = _load(file.stem, content, file.stat().st_size)
        return arrays
    with path.open("rb") as stored:
        try:
            with zipfile.ZipFile(stored) as archive:
                members = [one for one in archive.infolist() if one.filename.endswith(".npy")]
                members = [one for one in members if not PurePosixPath(one.filename).name.startswith(".")]
                check_expansion("it", _check_total([one.file_size for one in members]), path.stat().st_size)
                for one in members:
                    # zipfile bounds the output of these two methods only.
                    is_bounded = one.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                    if (
                        (name := one.filename.removesuffix(".npy")) in arrays
                        or one.flag_bits & 1
                        or not is_bounded
                    ):
                        raise ValueError(
                            f"array {name!r} is encrypted, or not packed as numpy.savez packs it"
                        )
                    with archive.open(one) as member:
                        arrays[name] = _load(name, member, one.file_size)
        except _DAMAGE as error:
            raise ValueError(f"it is truncated, damaged or not an NPZ file: {error}") from None
    return arrays


def _load(name: str, file: IO[bytes], size: int) -> NDArray[Any]:
    # NumPy limits a header to 10,000 characters, but only after reading all that it claims.
    start = io.BytesIO(file.read(2**16))
    try:
        with warnings.catch_warnings(action="ignore"):
            # Version 3 differs from 2 only in the encoding of field names.
            is_first = npy_format.read_magic(start)[0] == 1
            read = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            shape, _, dtype = read(start)
        if min(shape, default=0) < 0 or not dtype.itemsize or dtype.shape:
            raise ValueError(f"it claims shape {shape} of {dtype}")
    except _BAD_HEADER as error:
        raise ValueError(f"array {name!r} has no sound NPY header: {str(error)[:100]}") from None
    if dtype.hasobject:
        return np.broadcast_to(np.array(None), shape)
    if (claimed := math.prod(shape) * dtype.itemsize) != (held := size - start.tell()):
        raise ValueError(f"the header of {name!r} claims {claimed:,} bytes, but the file holds {held:,}")
    check_size(math.prod(shape[:1]), math.prod(shape[1:]) * len(dtype.names or "1"))
    file.seek(0)
    return np.load(file, allow_pickle=False)


def _check_total(sizes: list[int]) -> int:
    if not 0 < len(sizes) <= MAX_ARRAYS:
        raise ValueError(f"it must hold from 1 to {MAX_ARRAYS:,} arrays, not {len(sizes):,}")
    if sum(sizes) > MAX_BYTES:
        raise ValueError(f"it holds {sum(sizes):,} bytes, past the limit of {MAX_BYTES >> 30} GiB")
    return sum(sizes)
