import functools
import gzip
import hashlib
import http.server
import socket
import struct
import tarfile
import threading

import numpy as np
import pytest
import torch
from torch import nn

from firstspike.lab import Reading, load_data, load_inputs
from firstspike.lab._data import download
from firstspike.network import set_legend

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 3), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0], dtype=np.uint8)
RECORDS = np.column_stack([LABELS, np.random.default_rng(0).integers(0, 256, (6, 3072), dtype=np.uint8)])


def idx(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()


IDX = {
    "train-images-idx3-ubyte": idx(PIXELS[:4]),
    "train-labels-idx1-ubyte": idx(LABELS[:4]),
    "t10k-images-idx3-ubyte": idx(PIXELS[4:]),
    "t10k-labels-idx1-ubyte": idx(LABELS[4:]),
}
CIFAR = {
    "data_batch_1.bin": RECORDS[:1].tobytes(),
    "data_batch_2.bin": RECORDS[1:4].tobytes(),
    "test_batch.bin": RECORDS[4:].tobytes(),
}


def write(folder, files, rename=str, encode=bytes):
    for name, content in files.items():
        if content is not None:
            path = folder / rename(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(encode(content))
    return folder


def assert_holds(data, pixels):
    assert (len(data.train), len(data.test), data.classes) == (4, 2, 3)
    assert torch.equal(torch.cat([data.train.x, data.test.x]), torch.tensor(pixels).flatten(1) / 255)
    assert torch.cat([data.train.labels, data.test.labels]).tolist() == LABELS.tolist()


@pytest.mark.parametrize(("files", "pixels"), [(IDX, PIXELS), (CIFAR, RECORDS[:, 1:])], ids=["idx", "cifar"])
@pytest.mark.parametrize(
    ("rename", "encode"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (str.upper, bytes),
        ("MNIST/raw/{}".format, bytes),
        (lambda name: name.replace("-idx", ".idx").replace("t10k", "emnist-test"), bytes),
    ],
)
def test_folders_as_people_keep_them(tmp_path, files, pixels, rename, encode):
    assert_holds(load_data(write(tmp_path, files, rename, encode)), pixels)


IMAGES = "train-images-idx3-ubyte"
DAMAGED = [
    (IDX | {IMAGES: IDX[IMAGES][:-1]}, "ubyte is truncated"),
    (IDX | {IMAGES: IDX[IMAGES][:9]}, "truncated within its header"),
    (IDX | {IMAGES: gzip.compress(IDX[IMAGES])[:-6]}, "truncated or damaged"),
    (IDX | {IMAGES: IDX[IMAGES] + b"0"}, "holds more"),
    (IDX | {IMAGES: b"<html>"}, "not an IDX file"),
    (IDX | {IMAGES: b"\0\0\x08\x03" + b"\xff" * 12}, "claims"),
    (IDX | {IMAGES: idx(PIXELS)}, "one label for each image"),
    (IDX | {IMAGES: idx(PIXELS[:4, :2])}, "features"),
    (IDX | {IMAGES: None}, "has no train-images"),
    (IDX | {f"other-{IMAGES}": IDX[IMAGES]}, "keep one"),
    (IDX | CIFAR, "both IDX and CIFAR"),
    ({f"a/{IMAGES}": b"", f"b/{IMAGES}": b""}, "several data sets"),
    (CIFAR | {"data_batch_2.bin": RECORDS.tobytes()[:-1]}, "data_batch_2.bin is truncated"),
    (CIFAR | {"data_batch_2.bin": b"\x0a" * 3073}, "label 10"),
    (CIFAR | {"test_batch.bin": None}, "no test_batch.bin"),
    ({}, "neither"),
    ({"cifar-10-batches-py/data_batch_1": b""}, "Python version.*cifar-10-binary.tar.gz"),
    ({"cifar-10-python.tar.gz": b""}, "Download the binary version"),
]


@pytest.mark.parametrize(("files", "message"), DAMAGED, ids=[message for _, message in DAMAGED])
def test_damaged_folders_name_the_cause(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        load_data(write(tmp_path, files))


def test_one_of_emnists_splits_is_chosen_and_its_letters_count_from_1(tmp_path):
    letters = IDX | {
        "train-labels-idx1-ubyte": idx(LABELS[:4] + 1),
        "t10k-labels-idx1-ubyte": idx(LABELS[4:] + 1),
    }
    for split, files in [("letters", letters), ("digits", IDX), ("mnist", IDX)]:
        write(tmp_path, files, lambda name, split=split: f"raw/emnist-{split}-{name.replace('t10k', 'test')}")
    for split in (None, "words"):
        with pytest.raises(ValueError, match="--split with one of 'digits', 'letters', 'mnist'"):
            load_data(tmp_path, Reading(split=split))
    assert load_data(tmp_path, Reading(split="mnist")).legend.class_names is None
    reading, network = Reading(split="Letters"), nn.Linear(12, 3)
    assert_holds(data := load_data(tmp_path, reading), PIXELS)
    assert data.legend.class_names == ("1", "2", "3")
    assert load_inputs(tmp_path, nn.Linear(12, 4), reading).labels.tolist() == [2, 1]
    set_legend(network, data.legend)
    assert load_inputs(tmp_path, network, reading).labels.tolist() == [1, 0]
    with pytest.raises(ValueError, match="--split chooses"):
        load_data("digits", reading)


def test_digits_and_a_validation_split_that_leaves_the_test_set_alone():
    data = load_data("Digits")
    assert (len(data.train), len(data.test), data.features, data.classes) == (1437, 360, 64, 10)
    assert data.train.x.max() == torch.tensor(16) / 255
    split = data.for_validation(400)
    assert len(split.test) == 400
    assert sorted(torch.cat([split.train.x, split.test.x]).tolist()) == sorted(data.train.x.tolist())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTSPIKE_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "_RETRIES", 0)
    return tmp_path / "cache"


@pytest.fixture
def publish(tmp_path, cache, monkeypatch):
    """Serve a data set's files on loopback in place of its publisher."""
    site = tmp_path / "site"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def publish(name, files):
            assert files.keys() == download.DOWNLOADS[name].checksums.keys()
            sums = {file: f"md5:{hashlib.md5(content).hexdigest()}" for file, content in files.items()}
            url = f"http://127.0.0.1:{server.server_port}/"
            monkeypatch.setitem(download.DOWNLOADS, name, download.Download(url, sums))
            return write(site, files)

        yield publish
        server.shutdown()


ZIPPED = {f"{name}.gz": gzip.compress(content) for name, content in IDX.items()}


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_downloads_once_and_mends_a_damaged_copy(publish, cache, name):
    site = publish(name, ZIPPED)
    assert_holds(load_data(name), PIXELS)
    (cache / name / f"{IMAGES}.gz").write_bytes(b"damaged")
    assert_holds(load_data(name), PIXELS)
    site.rename(site.with_name("gone"))
    assert_holds(load_data(name), PIXELS)


def test_downloads_the_cifar_archive(publish, tmp_path):
    with tarfile.open(tmp_path / "archive", "w:gz") as archive:
        archive.add(write(tmp_path / "batches", CIFAR | {"readme.html": b""}), "cifar-10-batches-bin")
    publish("cifar10", {"cifar-10-binary.tar.gz": (tmp_path / "archive").read_bytes()})
    assert_holds(load_data("CIFAR-10"), RECORDS[:, 1:])


def test_a_wrong_checksum_keeps_nothing(publish, cache):
    write(publish("mnist", ZIPPED), {f"{IMAGES}.gz": gzip.compress(idx(PIXELS[1:5]))})
    with pytest.raises(ValueError, match="does not match the known hash"):
        load_data("mnist")
    assert not list((cache / "mnist").iterdir())


def test_offline_says_how_to_pass_a_folder(cache, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        monkeypatch.setitem(download.DOWNLOADS, "mnist", download.Download(url, {"a.gz": "md5:0"}))
        with pytest.raises(ValueError, match=r"cannot download.*--data \./FOLDER"):
            load_data("mnist")
