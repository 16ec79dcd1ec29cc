"""These checks of a network file come before any memory is allocated to hold it or to run it."""

import math
import re
from pathlib import Path

import numpy as np

from firstspike._graph.description import MAX_VALUES, Description

MAX_JSON_BYTES = 256 * 2**20
MAX_JSON_VALUES = 12_000_000
MAX_NESTING = 32
MAX_LAYERS = 10_000
MAX_SAFETENSORS_BYTES = 8 * 2**30
MAX_HEADER_BYTES = 16 * 2**20
MAX_ONNX_BYTES = 2 * 2**30
MAX_ONNX_DATA_BYTES = 8 * 2**30
MAX_NIR_BYTES = 2 * 2**30
MAX_NIR_PARTS = 200_000
MAX_NIR_PATHS = 1_000_000
MAX_NIR_WEIGHTS = 2**28
MAX_READS = 2**29
MAX_PRODUCTS = 2**36
MAX_SPIKING_ROWS = 100_000

# The closing quote is optional, so that an unfinished string is scanned only once.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def check_json_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise ValueError(f"a .json network is limited to {MAX_JSON_BYTES >> 20} MiB; use .safetensors")


def check_json_structure(text: bytes) -> None:
    if max(map(text.count, (b",", b'"', b"[", b"]", b"{", b"}"))) > MAX_JSON_VALUES:
        raise ValueError(f"its JSON is limited to {MAX_JSON_VALUES:,} values; use .safetensors")
    brackets = np.frombuffer(_STRING.sub(b"", text).translate(None, _NOT_BRACKETS), np.uint8)
    objects = brackets == ord("{")
    steps = np.where(objects | (brackets == ord("[")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise ValueError(f"its JSON is nested past the limit of {MAX_NESTING} levels")
    check_layer_count(int(objects.sum()) - 1)


def check_layer_count(layers: int) -> None:
    if layers > MAX_LAYERS:
        raise ValueError(f"a network file is limited to {MAX_LAYERS:,} layers and modules")


def check_safetensors_sizes(start: bytes, size: int) -> None:
    """Check a file of `size` bytes. `start` is its first eight bytes, which give the length of its header."""
    if size > MAX_SAFETENSORS_BYTES:
        raise ValueError(f"a .safetensors file is limited to {MAX_SAFETENSORS_BYTES >> 30} GiB")
    header = int.from_bytes(start, "little")
    if header > size - 8:
        raise ValueError(
            f"it is truncated or no safetensors file: its header claims {header:,} of its {size:,} bytes"
        )
    if header > MAX_HEADER_BYTES:
        raise ValueError(f"a safetensors header is limited to {MAX_HEADER_BYTES >> 20} MiB")


def check_safetensors_file(path: Path) -> None:
    with path.open("rb") as file:
        check_safetensors_sizes(file.read(8), path.stat().st_size)


def check_onnx_size(size: int) -> None:
    if size > MAX_ONNX_BYTES:
        raise ValueError(f"an .onnx file is limited to {MAX_ONNX_BYTES >> 30} GiB")


def check_onnx_data(size: int) -> None:
    if size > MAX_ONNX_DATA_BYTES:
        raise ValueError(f"external data is limited to {MAX_ONNX_DATA_BYTES >> 30} GiB")


def check_onnx_parts(count: int) -> None:
    if count > MAX_LAYERS:
        raise ValueError(f"an .onnx file is limited to {MAX_LAYERS:,} nodes, and as many tensors")


def check_onnx_values(count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(f"an .onnx network is limited to {MAX_VALUES:,} values in all, for the file's batch")


def check_nir_size(parts: int, size: int) -> None:
    if parts > MAX_NIR_PARTS or size > MAX_NIR_BYTES:
        raise ValueError(
            f"a .nir file is limited to {MAX_NIR_PARTS:,} parts and {MAX_NIR_BYTES >> 30} GiB unpacked"
        )


def check_nir_paths(nodes: int) -> None:
    if nodes > MAX_NIR_PATHS:
        raise ValueError(
            f"the paths between a graph's populations are limited to {MAX_NIR_PATHS:,} nodes in all"
        )


def check_nir_weights(count: int) -> None:
    if count > MAX_NIR_WEIGHTS:
        raise ValueError(
            f"a population is limited to {MAX_NIR_WEIGHTS:,} weights. Unless it hears one plain convolution "
            "from each source, it has a weight for every input"
        )


def check_products(count: int) -> None:
    if count > MAX_PRODUCTS:
        raise ValueError(f"a network file is limited to {MAX_PRODUCTS:,} multiplications by weights")


def check_work(description: Description) -> None:
    """Refuse a network that would take too long to run.

    A few bytes can ask for the same source or the same weights any number of times.
    """
    sizes = {index: math.prod(shape) for index, shape in description.shapes.items()}
    reads = products = spiking_rows = 0
    for index, layer, sources in description.wiring():
        fields = vars(layer)
        weight, rows = fields.get("weight", np.empty(0)), fields.get("rows", 1)
        # A stride as large as the padding keeps the outputs few.
        if any(max(one, default=0) > MAX_VALUES for one in fields.values() if isinstance(one, tuple)):
            raise ValueError(f"{description.name(index)}: its sizes are limited to {MAX_VALUES:,}")
        reads += sum(map(sizes.__getitem__, sources))
        if "kernel_size" in fields:
            reads += sizes[index] * math.prod(fields["kernel_size"])
        if weight.ndim < 2:
            continue
        uses = rows if "outputs" in fields else sizes[index] // len(weight)
        products += uses * weight.size
        if weight.ndim > 2 or not layer.spikes:
            reads += uses * fields.get("groups", 1) * weight[0].size
        if layer.spikes:
            # Each row or position is a stage of its own, and in a graph each of its neurons may be.
            spiking_rows += (uses - 1) * (len(weight) if "outputs" in fields else 1)
    if reads > MAX_READS:
        raise ValueError(f"the layers of a network file are limited to reading {MAX_READS:,} values in all")
    if spiking_rows > MAX_SPIKING_ROWS:
        raise ValueError(
            f"a network file is limited to {MAX_SPIKING_ROWS:,} rows and positions of spiking layers in all"
        )
    check_products(products)
