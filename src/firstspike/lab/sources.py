"""Data sets by name or folder."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from firstspike.lab.dataset import Dataset
from firstspike.lab.image_files import read_folder, samples

_DIGITS_TEST_SAMPLES = 360


@dataclass(frozen=True)
class Download:
    url: str
    checksums: dict[str, str]
    """The checksum that the publisher gives for each file under `url`."""


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "md5:c32a1d4ab5d03f1284b67883e8d87530"},
    ),
}


def load_data(source: str | os.PathLike[str]) -> Dataset:
    """`digits`, `mnist`, `fashion-mnist`, `cifar10`, or a folder of IDX or CIFAR-10 binary files.

    `digits` comes with scikit-learn. The other names are downloaded once, into the folder in
    `FIRSTSPIKE_DATA` or else the user's cache.
    """
    if isinstance(source, str):
        name = source.lower().replace("_", "-").replace("cifar-10", "cifar10")
        if name == "digits":
            return _digits()
        if name in DOWNLOADS:
            return read_folder(_download(name), name)
    folder = Path(source).expanduser()
    if not folder.is_dir():
        raise ValueError(f"data must be digits, {', '.join(DOWNLOADS)} or a folder, and {source} is none")
    return read_folder(folder, folder.resolve().name)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    return Dataset("digits", *samples(*load_digits(return_X_y=True)).split(_DIGITS_TEST_SAMPLES))


def _download(name: str) -> Path:
    folder = Path(os.environ.get("FIRSTSPIKE_DATA") or pooch.os_cache("firstspike")).expanduser() / name
    download = DOWNLOADS[name]
    for file, checksum in download.checksums.items():
        try:
            pooch.retrieve(download.url + file, checksum, file, folder, progressbar=True)
        except (OSError, ValueError) as error:
            reason = "its checksum is wrong" if not isinstance(error, OSError) else error
            raise ValueError(
                f"cannot download {download.url}{file}: {reason}. To work offline, put "
                f"{', '.join(download.checksums)} in a folder and pass it: --data ./FOLDER"
            ) from None
    return folder
