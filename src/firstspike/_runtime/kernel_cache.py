"""This cache keeps machine code on disk. It replaces Numba's own, whose internals only this file uses.

Numba watches only a kernel's own file, and numbers its entries in an index that processes overwrite. Here an
entry is one file, named by everything that decides its content and checked before use. So processes need no
lock, and a missing, damaged or unwritable entry costs only the time to compile.
"""

import gc
import hashlib
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from firstspike._runtime.fingerprint import fingerprint
from firstspike._support.atomic import replacing
from firstspike._support.compile_notice import NOTICE

_DAY = 86_400
_UNUSED_DAYS = 30
_VERSIONS_KEPT = 3
"""Several versions of a kernel are kept, since installations on different machines can share a folder."""
_SEAL_BYTES = hashlib.sha256().digest_size


def cached(compiler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Extend the decorator `compiler`, so that the machine code of each function is kept on disk."""

    def decorate(function: Any) -> Any:
        dispatcher = compiler(function)
        dispatcher._cache = _KernelCache(function)
        # This is called only where the cache has no entry.
        dispatcher._compiler.compile = _compiling()(dispatcher._compiler.compile)
        return dispatcher

    return decorate


@contextmanager
def _compiling() -> Iterator[None]:
    # The collector would search all of torch's objects again and again, for a quarter of the time.
    collects = gc.isenabled()
    gc.disable()
    try:
        with NOTICE.compiling():
            yield
    finally:
        if collects:
            gc.enable()


class _KernelCache(NullCache):
    def __init__(self, function: Any) -> None:
        if function.__closure__:
            raise TypeError(f"{function.__qualname__} is a closure, whose values its source does not show")
        self._function, self._source = function, Path(function.__code__.co_filename)
        self._name = f"{self._source.stem}.{function.__name__}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            if (path := self._entry(sig, target_context.codegen())) is None:
                return None
            content = path.read_bytes()
        except OSError:
            return None
        seal, payload = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        if seal != _seal(path, payload):
            return None
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _DAY:
                path.touch()
        return self._format.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError, ValueError):
            if (path := self._entry(sig, cres.codegen)) and self._format.check_cachable(cres):
                # First, since that may free the room.
                self._forget_old_entries(path)
                payload = dumps(self._format.reduce(cres))
                with replacing(path) as temporary:
                    temporary.write_bytes(_seal(path, payload) + payload)

    @cached_property
    def _format(self) -> Any:
        """Numba's object for serialising code and choosing a folder, or None if no folder can be written."""
        try:
            return CompileResultCacheImpl(self._function)
        except RuntimeError:
            return None

    def _entry(self, signature: Any, codegen: Any) -> Path | None:
        if self._format is None or (version := fingerprint(self._source)) is None:
            return None
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        options = [getattr(numba.config, name) for name in ("OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT")]
        variant = hashlib.sha256(repr((signature, codegen.magic_tuple(), tools, options)).encode())
        name = f"{self._name}-{version[:20]}-{variant.hexdigest()[:20]}.nbc"
        return Path(self._format.locator.get_cache_path(), name)

    def _forget_old_entries(self, new: Path) -> None:
        """Delete the entries beside `new` that are long unused, or that belong to old versions of this
        kernel.

        Other processes are not harmed, since each takes an entry whole or else compiles it.
        """
        last_used = {}
        for path in new.parent.glob("*.nb[ic]"):
            with suppress(OSError):
                last_used[path] = path.stat().st_mtime
        newest_first = [new, *sorted(last_used, key=last_used.__getitem__, reverse=True)]
        versions = {one: one.name.split("-")[1] for one in newest_first if one.match(f"{self._name}-*-*")}
        surplus = list(dict.fromkeys(versions.values()))[_VERSIONS_KEPT:]
        for path, date in last_used.items():
            if versions.get(path) in surplus or time.time() - date > _UNUSED_DAYS * _DAY:
                with suppress(OSError):
                    path.unlink()


def _seal(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()
