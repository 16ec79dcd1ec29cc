"""Seeded fuzzing: a damaged file gives sound data or a ValueError, and nothing else."""

import gzip
import io
import random
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from onnx_models import Graph, small_convolutional
from torch import nn

from firstspike import SpikeLayer, lab, load
from firstspike.lab._training.checkpoint import Checkpointer
from firstspike.lab._training.optimization import Stepper
from firstspike.network import describe

ROUNDS = 250
FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
TOKENS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t \",;.-019e()[]{}:'"),
    b"nan",
    b"1e999",
    b"9" * 12,
    b"null",
]
X, Y = np.arange(12).reshape(6, 2) / 4, np.arange(6) % 2
CSV = b"id,a,b,label\n1,0.5,1e3,x\n2,-2,4.25,y\n3,7,1.125,x\n4,8,9,y\n"
FRAME = pd.DataFrame({"a": X[:, 0], "b": list("ppqqrr"), "label": Y})
CIFAR = bytes([1]) + bytes(range(256)) * 12


def damaged(content):
    """Copies with a few bytes changed, added, repeated or cut, mostly near the header."""
    rng = random.Random(0)
    for _ in range(ROUNDS):
        copy = bytearray(content)
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(min(len(copy), rng.choice([24, 200, len(content)])) + 1)
            token, other = rng.choice(TOKENS), rng.randrange(len(content))
            length, new = rng.choice(
                [(len(token), token)] * 3
                + [
                    (1, rng.randbytes(1)),
                    (1, content[other : other + 1]),
                    (0, token),
                    (rng.randrange(9), b""),
                ]
                + [(0, content[other : other + 20]), (len(copy), b"")]
            )
            copy[at : at + length] = new
        yield bytes(copy)


def fuzz(path, content, read, wrap=bytes):
    path.write_bytes(wrap(content))
    read(path)
    refused = 0
    for copy in damaged(content):
        path.write_bytes(wrap(copy))
        try:
            read(path)
        except ValueError as error:
            if path.parent.name not in str(error):
                raise
            refused += 1
    assert refused


def written(write, *arrays, **named):
    out = io.BytesIO()
    write(out, *arrays, **named)
    return out.getvalue()


def as_npz(labels):
    out = io.BytesIO(written(np.savez, x=X))
    with zipfile.ZipFile(out, "a") as archive:
        archive.writestr("y.npy", labels)
    return out.getvalue()


def as_tar():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name in ("data_batch_1.bin", "test_batch.bin"):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(CIFAR), 0.5
            archive.addfile(member, io.BytesIO(CIFAR))
    return out.getvalue()


def read_training_data(path):
    data = lab.load_data(path, lab.Reading("last" if path.suffix == ".npy" else None))
    assert data.train.x.isfinite().all()
    assert data.test.labels.max() < data.classes


def read_spike_times(path):
    assert lab.load_inputs(path, SpikeLayer(2, 2)).x.min() > -torch.inf


@pytest.mark.parametrize(
    ("name", "content", "read", "wrap"),
    [
        ("a.csv", CSV, read_training_data, bytes),
        ("b.csv", b"Title\r\n\r\n" + CSV.replace(b",", b";").replace(b".", b","), read_training_data, bytes),
        ("c.tsv", b"0.5\t\n\t2\ninf\t3\n", read_spike_times, bytes),
        ("d.csv.gz", gzip.compress(CSV, mtime=0), read_training_data, bytes),
        (
            "e.csv",
            CSV.replace(b"1e3", b"NA")
            .replace(b",x", b",red,x")
            .replace(b",y", b",,y")
            .replace(b",l", b",c,l"),
            read_training_data,
            bytes,
        ),
        ("a.parquet", written(FRAME.to_parquet), read_training_data, bytes),
        ("a.npy", written(np.save, np.column_stack([X, Y])), read_training_data, bytes),
        ("b.npy", written(np.save, np.rec.fromarrays([*X.T, Y.astype("U1")])), read_training_data, bytes),
        ("a.npz", written(np.savez_compressed, x=X, y=Y), read_training_data, bytes),
        ("b.npz", written(np.save, Y.astype("U1")), read_training_data, as_npz),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables_and_arrays(tmp_path, name, content, read, wrap):
    fuzz(tmp_path / name, content, read, wrap)


IMAGES, LABELS = struct.pack(">4I", 0x803, 2, 2, 1) + bytes(4), struct.pack(">2I", 0x801, 2) + b"\0\1"
IDX = {
    f"{part}-{name}-ubyte": content
    for part in ("train", "t10k")
    for name, content in (("images-idx3", IMAGES), ("labels-idx1", LABELS))
}


@pytest.mark.parametrize(
    ("others", "name", "content"),
    [
        (IDX, "train-images-idx3-ubyte", IMAGES),
        (IDX, "t10k-labels-idx1-ubyte", gzip.compress(LABELS, mtime=0)),
        ({"test_batch.bin": CIFAR}, "data_batch_1.bin", CIFAR),
        ({}, "cifar-10-binary.tar", as_tar()),
        ({}, "cifar-10-binary.tar.gz", gzip.compress(as_tar(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_image_files(tmp_path, others, name, content):
    for other, sound in others.items():
        (tmp_path / other).write_bytes(sound)
    fuzz(tmp_path / name, content, lambda path: read_training_data(path.parent))


@pytest.mark.parametrize("name", ["network.json", "network.safetensors"])
def test_network_files(tmp_path, name):
    fuzz(tmp_path / name, (FORMAT_1 / name).read_bytes(), lambda path: describe(load(path)))


@pytest.mark.parametrize("name", ["network.json", "network.safetensors"])
def test_network_files_with_modules_and_a_box(tmp_path, name):
    fuzz(tmp_path / name, (FORMAT_1 / f"modules-{name}").read_bytes(), lambda path: describe(load(path)))


@pytest.mark.filterwarnings("ignore:the final")
@pytest.mark.parametrize("name", ["images-network.json", "shared-network.json", "spikes-network.safetensors"])
def test_network_files_of_format_2(tmp_path, name):
    content = (FORMAT_1.with_name("format-2") / name).read_bytes()
    fuzz(tmp_path / name, content, lambda path: describe(load(path)))


def test_onnx_files(tmp_path):
    path, content = (
        tmp_path / "a.onnx",
        Graph(small_convolutional, ("N", 4, 4, 2)).model().SerializeToString(),
    )
    fuzz(path, content, lambda path: describe(load(path)))
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(path)


def test_checkpoints(tmp_path):
    samples, recipe = lab.Samples(torch.tensor(X).float(), torch.tensor(Y)), lab.Recipe(epochs=1)
    network = nn.Linear(2, 2)
    path = lab.train(
        lab.Dataset("six", samples, samples), network, recipe, checkpoint=tmp_path / "a"
    ).checkpoint

    def resume(path):
        stepper = Stepper(network, recipe, 2)
        checkpointer = Checkpointer(network, stepper.optimizer, probe=dict, score=lambda: 0.0)
        found, history = checkpointer.resume(tmp_path / "a", path.suffixes[0][1:])
        assert (found, len(history)) == (path, 1)
        stepper.step(1, samples.x, samples.labels)

    fuzz(path, path.read_bytes(), resume)
