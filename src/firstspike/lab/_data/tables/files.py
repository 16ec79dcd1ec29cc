"""Which files hold a user's tables."""

import re
from pathlib import Path

TEXT = (".csv", ".tsv", ".tab", ".txt", ".data")
PARQUET = (".parquet", ".pq")
ARRAYS = (".npy", ".npz")
SUFFIXES = (*TEXT, *PARQUET, *ARRAYS)
PARTS = ("train", "val", "test")

_PART_BY_SUFFIX = {".train": "train", ".trn": "train", ".tra": "train"}
_PART_BY_SUFFIX |= {".test": "test", ".tst": "test", ".tes": "test"}
_RARER_SUFFIXES = (".arff", ".xlsx", ".dat", ".data", *_PART_BY_SUFFIX)
_PART = re.compile(r"(?:.*[-_. ])?(train|test|val)(?:ing|id|idation)?(?:[-_. ].*)?")


def suffix_of(path: Path) -> str:
    """A file's suffix in lower case. For a gzipped text it is the one before `.gz`."""
    inner = Path(path.name.lower().removesuffix(".gz")).suffix
    return path.suffix.lower() if inner in (*PARQUET, *ARRAYS, ".xlsx") else inner


def part_in(name: str) -> str | None:
    """Which of the `PARTS` a name such as `Training` or `iris_test` stands for."""
    match = _PART.fullmatch(name.lower())
    return match[1] if match else None


def data_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (one for one in sorted(folder.iterdir()) if suffix_of(one) in suffixes)
    return [one for one in found if one.name[0] not in ".~" and one.is_file()]


def array_files(folder: Path) -> list[Path]:
    """The files of a folder that each hold one array: its NPY files, or else its NPZ files."""
    return data_files(folder, (".npy",)) or data_files(folder, (".npz",))


def table_files(folder: Path) -> list[Path]:
    """A folder's files in the order of `PARTS`, the folder itself if it holds arrays, or none."""
    # A data set may come in several formats side by side.
    parts = _by_part(data_files(folder, SUFFIXES)) or _by_part(data_files(folder, _RARER_SUFFIXES))
    train, val, test = (parts.get(part, []) for part in PARTS)
    arrays = array_files(folder)
    if len(train) != 1 and len(arrays) > 1 and {*train, *test} <= {*arrays}:
        return [folder] if train or test or suffix_of(arrays[0]) == ".npy" else []
    for part, files in (("train", train), ("test", test or val)):
        if parts and len(files) != 1:
            names = " and ".join(file.name for file in files) or "none"
            raise ValueError(f"{folder} needs one {part} file, such as {part}.csv, and has {names}")
    return train + (val if len(val) == 1 else []) + test


def _by_part(files: list[Path]) -> dict[str, list[Path]]:
    """The files of each part, or nothing if there is neither a training nor a test file."""
    parts: dict[str, list[Path]] = {}
    for file in files:
        if part := part_in(file.stem) or _PART_BY_SUFFIX.get(suffix_of(file)):
            parts.setdefault(part, []).append(file)
    # UCI's `adult.data` is the training part of `adult.test`.
    stems = {file.name.partition(".")[0] for file in parts.get("test", [])}
    twins = [file for file in files if suffix_of(file) == ".data" and file.name.partition(".")[0] in stems]
    if "train" not in parts and (twins := [file for file in twins if file not in parts["test"]]):
        parts["train"] = twins
    return parts if parts.keys() & {"train", "test"} else {}
