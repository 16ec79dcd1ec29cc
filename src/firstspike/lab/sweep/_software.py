"""The software that computes a result. A stored result is reused only if the software is the same."""

import hashlib
import platform
import time
from functools import cache
from pathlib import Path

import numba
import numpy as np
import torch

import firstspike

_PACKAGE = Path(firstspike.__file__).parent


def versions() -> dict[str, str]:
    """The versions of Python and of the packages that compute, with the digest of our source."""
    packages = {package.__name__: str(package.__version__) for package in (firstspike, torch, np, numba)}
    return packages | {"python": platform.python_version(), "source": source_digest()}


@cache
def source_digest() -> str:
    """A digest of all of firstspike's Python files, which is the same wherever they are installed."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(_PACKAGE).as_posix() for path in _PACKAGE.rglob("[!.]*.py")):
        path = _PACKAGE / name
        # A date in the future comes from a wrong clock, and not from a change.
        if firstspike._IMPORTED_AT <= path.stat().st_mtime <= time.time():
            raise ValueError(
                f"{path} has changed since firstspike was imported, so it is unclear which code would "
                "compute the results; restart Python"
            )
        digest.update(name.encode() + hashlib.sha256(path.read_text("utf-8").encode()).digest())
    return digest.hexdigest()[:12]
