"""Which files hold a user's tables."""

import re
from pathlib import Path

TEXT = (".csv", ".tsv", ".tab", ".txt", ".data")
PARQUET = (".parquet", ".pq")
SUFFIXES = (*TEXT, *PARQUET, ".npy", ".npz")

_PART = re.compile(r"(?:.*[-_. ])?(train|test)(?:ing)?(?:[-_. ].*)?")


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case. For a gzipped text table it is the one before `.gz`."""
    inner = Path(path.name.lower().removesuffix(".gz")).suffix
    return inner if inner in TEXT else path.suffix.lower()


def data_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [one for one in sorted(folder.iterdir()) if suffix_of(one) in suffixes and one.name[0] not in ".~"]


def table_files(path: Path) -> list[Path]:
    """The file itself, a folder's training and test file, a folder of arrays, or none."""
    if not path.is_dir():
        if suffix_of(path) not in SUFFIXES:
            raise ValueError(
                f"cannot read {path}: a data file must end in one of {', '.join(SUFFIXES)}, "
                "and a text table may have .gz after that"
            )
        return [path]
    parts: dict[str, list[Path]] = {"train": [], "test": []}
    for file in data_files(path, SUFFIXES):
        if match := _PART.fullmatch(file.stem.lower()):
            parts[match[1]].append(file)
    found = parts["train"] + parts["test"]
    if len(parts["train"]) != 1 and len(arrays := data_files(path, (".npy",))) > 1 and {*found} <= {*arrays}:
        return [path]
    for part, files in parts.items():
        if found and len(files) != 1:
            names = " and ".join(file.name for file in files) or "none"
            raise ValueError(f"{path} needs one {part} file, such as {part}.csv, and has {names}")
    return found
