"""Reading data files that may be compressed, and how far they may expand."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

MAX_RATIO = 256
FREE_BYTES = 64 * 2**20
"""Up to this size, any ratio is allowed."""


def check_expansion(name: object, expanded: int, stored: int) -> None:
    if expanded > max(FREE_BYTES, MAX_RATIO * stored):
        raise ValueError(
            f"{name} would expand from {stored:,} to {expanded:,} bytes or more, past the limit of "
            f"{MAX_RATIO} times its size; if it is sound, store it uncompressed"
        )


def is_gzipped(path: Path) -> bool:
    """Whether the content is gzipped. The name does not tell, as browsers unzip without renaming."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def unzipped(path: Path, name: str, limit: int, too_large: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content of a file, gzipped or not, and the stored file, whose position shows the progress."""
    if path.stat().st_size > limit:
        raise ValueError(too_large)
    with path.open("rb") as stored, gzip.GzipFile(fileobj=stored) as packed:

        class BoundedReader(io.RawIOBase):
            def readable(self) -> bool:
                return True

            def readinto(self, buffer: Any) -> int:
                check_expansion(name, packed.tell(), stored.tell())
                if packed.tell() > limit:
                    raise ValueError(too_large)
                return packed.readinto(memoryview(buffer)[: 2**20])

        try:
            if is_gzipped(path):
                # A file that is dense from its start is refused before any of it is kept or parsed.
                while stored.tell() <= FREE_BYTES // MAX_RATIO and BoundedReader().read(2**20):
                    pass
                packed.seek(0)
            yield io.BufferedReader(BoundedReader()) if is_gzipped(path) else stored, stored
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{name} is truncated or damaged: {error}") from None
