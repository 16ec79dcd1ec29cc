"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a destination that cannot be written, before any long work is done for it."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'a device or pipe'}")
    # A rename would replace a read-only file, and `os.access` lets root write to any.
    if path.exists() and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise ValueError(f"cannot write {path}: it is read-only")
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {path}: {folder} is not a writable folder")


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield an empty temporary file, with the same suffix, that replaces `path` if the block succeeds.

    A replaced file keeps its permissions, and a new one follows the umask. A `private` one is only for
    its owner. An `OSError` names `path`.
    """
    check_writable(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}{Path(path).suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if not private:
            # There may be no old file, and some file systems have no permissions.
            with suppress(OSError):
                _copy_permissions(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.errno is None:
            raise OSError(f"cannot write {path}: {error}") from error
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        for owners in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, *owners)
    if new.stat().st_gid == status.st_gid:
        # It copies access lists too, and the date.
        shutil.copystat(old, new)
        os.utime(new)
    else:
        # What the old group could do is not for another.
        new.chmod(status.st_mode & ~stat.S_IRWXG | (status.st_mode & stat.S_IRWXO) << 3)
