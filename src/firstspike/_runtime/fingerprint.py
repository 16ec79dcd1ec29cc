"""A fingerprint is a digest of all the code of this package on which one of its modules depends."""

import hashlib
import time
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from firstspike import _IMPORTED_AT

_ROOT = Path(__file__).parents[1]


def fingerprint(module: Path) -> str | None:
    """Digest a file and all that it imports from this package, directly or not.

    Returns None if one of those files has changed while this process ran, since either version may be in
    memory.
    """
    digests, waiting = {}, [module]
    while waiting:
        if (path := waiting.pop()) not in digests:
            digests[path], imports = _read(path)
            waiting += imports
    for status in map(Path.stat, digests):
        # A date in the future comes from a wrong clock, and not from a change.
        if any(_IMPORTED_AT <= date <= time.time() for date in (status.st_mtime, status.st_ctime)):
            return None
    return hashlib.sha256(b"".join(digests[path] for path in sorted(digests))).hexdigest()


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    # Bytecode is what Python runs, even where it is older than the source. It also needs no parsing.
    code = SourceFileLoader(path.stem, str(path)).get_code(path.stem)
    assert code is not None
    names = set(_names(code))
    return hashlib.sha256(repr(_meaning(code)).encode()).digest(), list(_imports(names))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _imports(names: set[str]) -> Iterator[Path]:
    """Find the files that these names can import. The linter allows only absolute imports."""
    for name in names:
        package, *parts = name.split(".")
        if package == _ROOT.name:
            place = _ROOT.joinpath(*parts)
            members = [one for one in place.iterdir() if one.stem in names] if place.is_dir() else []
            # The top `__init__` names every package, and holds nothing of its own.
            for one in [place, *members] if parts else members:
                yield from filter(Path.is_file, (one.with_suffix(".py"), one / "__init__.py"))


def _meaning(value: object) -> object:
    """Strip a constant of file names, line numbers and the order of sets, which differs between runs."""
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
        names = value.co_qualname, value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        return value.co_code, value.co_exceptiontable, arguments, names, [*map(_meaning, value.co_consts)]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value
