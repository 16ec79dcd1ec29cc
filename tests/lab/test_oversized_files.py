"""Files that claim or expand to more than a limit are refused within a small memory cap."""

import gzip
import io
import json
import re
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from onnx_models import Graph

CAPPED_READER = """
import json, pathlib, resource, sys
from firstspike import lab, load

# So that imports do not count.
import firstspike.lab._data.tables.training_table
load(sys.argv[2])

in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 250 * 2**20,) * 2)
messages = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        (load if path.suffix in (".json", ".safetensors", ".onnx") else lab.load_data)(path)
    except (ValueError, MemoryError) as error:
        messages[path.name] = repr(error)
print(json.dumps(messages))
"""
MIB = 2**20


def npy_header(shape, descr="<f8"):
    out = io.BytesIO()
    np.lib.format.write_array_header_1_0(out, {"descr": descr, "fortran_order": False, "shape": shape})
    return out.getvalue()


def zipped(content, claimed=None):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
        archive.infolist()[0].file_size = claimed or len(content)
    return out.getvalue()


def gzip_bomb(start):
    """Members of a gzip file follow one another, so this expands to a GiB."""
    return gzip.compress(start) + gzip.compress(bytes(8 * MIB)) * 128


def tar_header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def as_onnx(body, shape):
    return Graph(body, shape).model().SerializeToString()


def oversized_files():
    """Name, content or (start, size) of a sparse file, and the message."""
    idx, network = b"\0\0\x08\x03" + struct.pack(">3I", 1024, 1024, 1024), b'{"format": 1, "layers": '
    labels = npy_header((4096, 8192), "|u1")
    return [
        ("claim.npy", npy_header((10**6, 10**6)), "claims 8,000,000,000,000 bytes"),
        ("header.npy", (b"\x93NUMPY\2\0" + struct.pack("<I", 2**30), 2**30 + 12), "no sound NPY header"),
        ("nested.npy", b"\x93NUMPY\1\0" + struct.pack("<H", 9000) + b"(" * 9000, "no sound NPY header"),
        ("no-bytes.npy", npy_header((10**5, 10**5), "<U0"), "no sound NPY header"),
        ("values.npy", (header := npy_header((2**15, 2**15), "|u1"), len(header) + 2**30), "more values"),
        ("size.npy", (b"", 2**32), "limit of 2 GiB"),
        ("claim.npz", zipped(npy_header((10**6, 10**6))), "claims 8,000,000,000,000 bytes"),
        ("both-claim.npz", zipped(header := npy_header((2**17, 2**10)), len(header) + 2**30), "would expand"),
        ("short.npz", zipped(labels, len(labels) + 2**25), "EOF|truncated"),
        ("bomb.npz", zipped(npy_header((72, MIB // 8)) + bytes(72 * MIB)), "would expand"),
        ("size.csv", (b"a,b\n", 2**31), "limited to 1 GiB"),
        ("line.csv", (b"a,b\n", 2**29), "line longer than"),
        ("bomb.csv.gz", gzip.compress(b"1,2\n" * 2 * MIB) * 128, "would expand"),
        ("columns.csv", b"1," * 2**21, "more columns"),
        ("idx-claim/train-images-idx3-ubyte", idx, "truncated"),
        ("idx-bomb/train-images-idx3-ubyte.gz", gzip_bomb(idx), "would expand"),
        ("cifar-size/data_batch_1.bin", (b"", 2**31), "larger than the limit"),
        ("cifar-bomb/data_batch_1.bin.gz", gzip_bomb(b""), "would expand"),
        ("tar-claim/cifar-10-binary.tar", tar_header("readme", 2**60), "would expand"),
        ("tar-name/cifar-10-binary.tar.gz", gzip_bomb(tar_header("a", 2**30, b"L")), "would expand"),
        ("size.json", (network, 2**29), "limited to 256 MiB"),
        ("nested.json", network + b"[" * MIB, "nested past"),
        ("values.json", network + b'[{"type": "affine", "bias": [' + b"0," * 16 * MIB, "12,000,000 values"),
        ("layers.json", network + b"[" + b'{"type": "relu"},' * 20_000, "10,000 layers"),
        ("inputs.json", b'{"format": 2, "inputs": 1000000000000, "layers": [{"type": "abs"}]}', "limited"),
        ("size.onnx", (b"", 2**32), "limited to 2 GiB"),
        ("inputs.onnx", as_onnx(lambda g, x: g.Relu(x), (1, 2**30)), "limited"),
        ("expand.onnx", as_onnx(lambda g, x: g.Relu(g.Expand(x, [2**30, 2])), (1, 2)), "limited"),
        ("broadcast.onnx", as_onnx(lambda g, x: g.Add(x, g.Transpose(x)), (1, 2**15)), "limited"),
        ("claim.safetensors", struct.pack("<Q", 2**60) + b"{}", "header claims"),
        ("header.safetensors", (struct.pack("<Q", 90 * MIB), 2**27), "limited to 16 MiB"),
        ("size.safetensors", (b"", 2**34), "limited to 8 GiB"),
        (
            "tensor.safetensors",
            struct.pack("<Q", 99)
            + b'{"w":{"dtype":"F64","shape":[1000000000],"data_offsets":[0,8000000000]}}'.ljust(99),
            "not fully covered",
        ),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_each_is_refused_under_a_memory_cap(tmp_path, tmp_path_factory):
    files, sound = (
        oversized_files(),
        Graph(lambda g, x: g.Relu(x), (1, 2)).save(tmp_path_factory.mktemp("sound")),
    )
    for name, content, _ in files:
        start, size = content if isinstance(content, tuple) else (content, len(content))
        path = tmp_path / name
        if name.startswith("idx"):
            path.parent.mkdir()
            path.with_name("train-labels-idx1-ubyte").touch()
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)
    child = subprocess.run(
        [sys.executable, "-c", CAPPED_READER, tmp_path, sound], capture_output=True, timeout=300
    )
    assert child.returncode == 0, child.stderr
    messages = json.loads(child.stdout)
    unexpected = {
        name: found
        for name, _, message in files
        if not re.match(f"ValueError.*({message})", found := messages.get(name.split("/")[0], "accepted"))
    }
    assert not unexpected
