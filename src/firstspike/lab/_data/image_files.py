"""Folders of IDX (MNIST) or CIFAR-10 binary files."""

import math
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray

from firstspike._graph.legend import Legend, listing
from firstspike.lab._data.compression import check_expansion, is_gzipped, unzipped
from firstspike.lab._data.dataset import Dataset, Samples

Bytes = NDArray[np.uint8]

MAX_BYTES = 2**30
"""The most pixels, or labels, in one IDX file or in all CIFAR batches."""

PIXELS = Legend("pixels")

_IDX = re.compile(
    r"(?P<set>.*[-_.])?(?P<part>train|t10k|test)[-_.](?P<kind>images|labels)[-_.]idx\d[-_.]ubyte"
)
_PICKLED_CIFAR = re.compile(r"data_batch_\d+|test_batch|cifar-10-python\..*", re.IGNORECASE)
_CIFAR = re.compile(r"data_batch_\d+\.bin|test_batch\.bin")
_CIFAR_ARCHIVE = "cifar-10-binary.tar"
CIFAR_SHAPE = (3, 32, 32)
_CIFAR_RECORD = 1 + math.prod(CIFAR_SHAPE)
_ROOM_FOR_HEADERS = 2**20
_LEVELS = ("*", "*/*", "*/*/*")


def has_images(folder: Path, levels: int = len(_LEVELS)) -> bool:
    """Whether there are IDX or CIFAR-10 files within so many levels of the folder."""
    paths = (path for pattern in _LEVELS[:levels] for path in folder.glob(pattern))
    return any(_is_data(path.name.lower().removesuffix(".gz")) for path in paths)


def refuse_pickled_cifar(path: Path) -> None:
    if _PICKLED_CIFAR.fullmatch(path.name):
        raise ValueError(
            f"{path} is of CIFAR-10's Python version, and nothing is unpickled. Download the binary version, "
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz, and pass its folder, "
            "or pass --data cifar10"
        )


def read_folder(folder: Path, name: str, split: str | None = None, *, to_train: bool = True) -> Dataset:
    """Read the data set in `folder`, or up to two levels below it. `split` chooses among several.

    Unless it is `to_train`, the training set keeps only one image of each class.
    """

    def for_training(pixels: NDArray[Any], labels: NDArray[Any]) -> Samples:
        kept = slice(None) if to_train else np.unique(labels, return_index=True)[1]
        return samples(pixels[kept], labels[kept])

    files = _chosen_set(_find(folder), split, folder)
    if any(_IDX.fullmatch(key) for key in files):
        parts = _idx_arrays(files, "train", folder), _idx_arrays(files, "t10k", folder)
        # EMNIST's letters count from 1, and an output for the label 0 would stand for no class.
        seen = np.concatenate([labels for _, labels in parts])
        first, last = int(seen.min()), int(seen.max())
        legend = Legend("pixels", class_names=tuple(map(str, range(first, last + 1)))) if first else PIXELS
        training, testing = [(images, labels - first) for images, labels in parts]
        return Dataset(name, for_training(*training), samples(*testing), legend, (), parts[0][0].shape[1:])
    batches: dict[str, Bytes] = {}
    for key in files.keys() - {_CIFAR_ARCHIVE}:
        with _reading(files[key]) as file:
            batches[key] = _cifar_records(file, str(files[key]), batches)
    batches = batches or _cifar_archive(files[_CIFAR_ARCHIVE])
    test = batches.pop("test_batch.bin", None)
    if test is None or not batches:
        raise ValueError(f"{folder} has no {'test_batch.bin' if test is None else 'data_batch_1.bin'}")
    train = np.concatenate([batches[key] for key in sorted(batches)])
    return Dataset(
        name,
        for_training(train[:, 1:], train[:, 0]),
        samples(test[:, 1:], test[:, 0]),
        PIXELS,
        (),
        CIFAR_SHAPE,
    )


def samples(pixels: NDArray[Any], labels: NDArray[Any]) -> Samples:
    x = torch.from_numpy(pixels.reshape(len(pixels), -1).astype(np.float32))
    return Samples(x.div_(255), torch.from_numpy(labels.astype(np.int64)))


def _find(folder: Path) -> dict[str, Path]:
    for pattern in _LEVELS:
        # In reverse order, a file that is there both plain and gzipped is read plain.
        found = [
            (key, path)
            for path in sorted(folder.glob(pattern), reverse=True)
            if _is_data(key := path.name.lower().removesuffix(".gz")) and path.is_file()
        ]
        if len(parents := {path.parent for _, path in found}) > 1:
            raise ValueError(f"{folder} holds several data sets; pass one of {sorted(map(str, parents))}")
        if found:
            if len({_IDX.fullmatch(key) is None for key, _ in found}) > 1:
                raise ValueError(f"{folder} holds both IDX and CIFAR files; keep them in separate folders")
            return dict(found)
    for path in (path for pattern in _LEVELS for path in sorted(folder.glob(pattern))):
        refuse_pickled_cifar(path)
    raise ValueError(
        f"{folder} holds neither IDX files (such as train-images-idx3-ubyte.gz) "
        "nor CIFAR-10 binary files (such as data_batch_1.bin) "
        "nor train.csv with test.csv nor PNG or JPEG images"
    )


def _chosen_set(files: dict[str, Path], split: str | None, folder: Path) -> dict[str, Path]:
    """The files of the data set that `split` names, as `letters` names `emnist-letters`."""
    sets: dict[str, dict[str, Path]] = {}
    for key, path in files.items():
        match = _IDX.fullmatch(key)
        sets.setdefault(re.sub("[_.]", "-", (match and match["set"]) or "").strip("-"), {})[key] = path
    wanted = None if split is None else re.sub("[_. ]", "-", split.lower())
    found = [wanted] if wanted in sets else [one for one in sets if not wanted or one.endswith(f"-{wanted}")]
    if len(found) == 1:
        return sets[found[0]]
    if split is None and sum("train-images" in re.sub("[_.]", "-", key) for key in files) < 2:
        return files
    names = listing([one.removeprefix("emnist-") for one in sorted(sets)])
    if list(sets) == [""]:
        raise ValueError(f"{folder} holds just one data set, so leave out --split")
    problem = f"{len(found)} data sets" if found else f"no data set {split!r}"
    raise ValueError(f"{folder} holds {problem}; keep one, or pass --split with one of {names}")


def _is_data(name: str) -> bool:
    known = _IDX.fullmatch(name) or _CIFAR.fullmatch(name) or name == _CIFAR_ARCHIVE
    return bool(known) and not name.startswith(".")


@contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    too_large = f"{path} is larger than the limit of {MAX_BYTES:,} bytes of data"
    with unzipped(path, str(path), MAX_BYTES + _ROOM_FOR_HEADERS, too_large) as (file, _):
        try:
            yield file
        except tarfile.TarError as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from None


def _read_past(file: IO[bytes], size: int) -> Bytes:
    """All of the file, or just over `size` bytes. Memory follows the content, not a header's claim."""
    content = bytearray()
    while len(content) <= size and (chunk := file.read(2**20)):
        content += chunk
    return np.frombuffer(content, np.uint8)


def _idx_arrays(files: dict[str, Path], part: str, folder: Path) -> tuple[Bytes, Bytes]:
    paths = []
    for kind, rank in (("images", 3), ("labels", 1)):
        found = [
            path
            for key, path in files.items()
            if (match := _IDX.fullmatch(key))
            and (match["kind"], match["part"].replace("test", "t10k")) == (kind, part)
        ]
        if not found:
            raise ValueError(f"{folder} has no {part}-{kind}-idx{rank}-ubyte, gzipped or not")
        if len(found) > 1:
            raise ValueError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
        paths += found
    images, labels = map(_idx_file, paths)
    if images.ndim < 2 or labels.shape != images.shape[:1]:
        raise ValueError(
            f"{paths[0]} has shape {list(images.shape)} and {paths[1].name} has {list(labels.shape)}, "
            "which is not one label for each image"
        )
    return images, labels


def _idx_file(path: Path) -> Bytes:
    with _reading(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:3] != b"\0\0\x08" or not 1 <= magic[3] <= 4:
            raise ValueError(f"{path} is truncated or not an IDX file of unsigned bytes")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise ValueError(f"{path} is truncated within its header")
        shape = np.frombuffer(sizes, ">u4").tolist()
        size = math.prod(shape)
        if not 0 < size <= MAX_BYTES:
            raise ValueError(f"{path} claims {size:,} values, but must hold from 1 to {MAX_BYTES:,}")
        if is_gzipped(path):
            check_expansion(path, size, path.stat().st_size)
        values = _read_past(file, size)
    if len(values) < size:
        raise ValueError(f"{path} is truncated: it holds {len(values):,} of {size:,} values")
    if len(values) > size:
        raise ValueError(f"{path} holds more than the {size:,} values that its header claims")
    return values.reshape(shape)


def _cifar_archive(path: Path) -> dict[str, Bytes]:
    batches: dict[str, Bytes] = {}
    with _reading(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
        for member in archive:
            # tarfile would go on skipping a size that is only claimed, long after the file has ended.
            check_expansion(path, member.size, path.stat().st_size)
            name = Path(member.name).name
            if member.isfile() and _CIFAR.fullmatch(name) and (content := archive.extractfile(member)):
                batches[name] = _cifar_records(content, f"{name} in {path}", batches)
    return batches


def _cifar_records(file: IO[bytes], name: str, earlier: dict[str, Bytes]) -> Bytes:
    room = MAX_BYTES - sum(batch.size for batch in earlier.values())
    values = _read_past(file, room)
    if len(values) > room:
        raise ValueError(f"{name} takes the batches past the limit of {MAX_BYTES:,} bytes")
    if not len(values) or len(values) % _CIFAR_RECORD:
        raise ValueError(
            f"{name} is truncated: {len(values):,} bytes are not whole records of {_CIFAR_RECORD}"
        )
    records = values.reshape(-1, _CIFAR_RECORD)
    if records[:, 0].max() > 9:
        raise ValueError(f"{name} is not CIFAR-10 binary data: it has the label {records[:, 0].max()}")
    return records
