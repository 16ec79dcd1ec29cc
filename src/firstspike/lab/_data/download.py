"""The published data sets, which pooch downloads, checks and keeps."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

_RETRIES = 5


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


def downloaded_folder(name: str) -> Path:
    """The folder with a data set's files. Any that is missing or damaged is downloaded first."""
    import pooch  # Slow to import, and needed only here.

    home = os.environ.get("FIRSTSPIKE_DATA") or platformdirs.user_cache_dir("firstspike")
    folder, download = Path(home).expanduser() / name, DOWNLOADS[name]
    files = pooch.Pooch(folder, download.url, download.checksums, retry_if_failed=_RETRIES)
    for file in download.checksums:
        try:
            files.fetch(file, _open_to_readers_of_the_folder, progressbar=True)
        except (ValueError, OSError) as error:
            raise ValueError(
                f"cannot download {download.url}{file}: {str(error).rstrip('.')}. To work offline, put "
                f"{', '.join(download.checksums)} in a folder and pass it: --data ./FOLDER"
            ) from None
    return folder


def _open_to_readers_of_the_folder(file: str, action: str, _: object) -> None:
    """Pooch leaves a new file to its owner alone, but several users may share the folder."""
    if action != "fetch":
        Path(file).chmod(Path(file).parent.stat().st_mode & 0o666)
