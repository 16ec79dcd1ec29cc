"""This module reads and writes network files as JSON or safetensors. docs/file-format.md defines them."""

import codecs
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from firstspike._graph.building import build
from firstspike._graph.description import Description
from firstspike._graph.files import limits
from firstspike._graph.files.entries import (
    DOCUMENTS,
    LAYER_ENTRIES,
    Document,
    FileEntry,
    Version,
    array,
    arrays_of,
    with_arrays,
    with_steps,
    written,
)
from firstspike._graph.files.modules import module_entries
from firstspike._graph.files.rebuilding import network_from
from firstspike._graph.folding import plain_chain
from firstspike._graph.image_layout import layout_of
from firstspike._graph.legend import Legend, legend_of, set_legend
from firstspike._graph.operation import OPERATIONS
from firstspike._graph.reading import TracedNetwork, read
from firstspike._modules.parameters import GAINS
from firstspike._modules.sequence import Network
from firstspike._support.atomic import check_writable, write_bytes
from firstspike._support.coercion import as_floats

# A number and its comma take at most 25 bytes, so whatever is saved can be loaded.
MAX_JSON_NUMBERS = 10_000_000


def load(path: str | os.PathLike[str]) -> Network:
    """Read a network, in eval mode: float64 from `.json`, the file's dtype from `.safetensors` or `.onnx`.

    It takes `[..., inputs]`, flat, and has the trainable structure of the network that was saved. The names
    of its inputs and classes, if the file has any, are in its attribute `legend`. `.onnx` needs the extra
    `firstspike[onnx]`. A `.nir` graph needs `firstspike[nir]`, and gives float64 neurons that fire once.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     save(nn.Linear(3, 2), f"{folder}/model.json")
    ...     network = load(f"{folder}/model.json")
    >>> network([1, 2, 3]).shape
    torch.Size([2])
    """
    return load_with_format(Path(path))[0]


def load_with_format(path: Path) -> tuple[Network, int | str]:
    if (suffix := path.suffix.lower()) not in (".json", ".safetensors", ".onnx", ".nir"):
        raise ValueError(f"{path}: a network file must end in .json, .safetensors, .onnx or .nir")
    try:
        if suffix == ".onnx":
            from firstspike._graph.files.onnx.network import read_onnx

            return read_onnx(path), "ONNX"
        if suffix == ".nir":
            from firstspike._graph.files.nir.network import read_nir

            return read_nir(path), "NIR"
        if suffix == ".json":
            limits.check_json_size(path.stat().st_size)
            return _network(path.read_bytes().removeprefix(codecs.BOM_UTF8), {}, torch.float64)
        limits.check_safetensors_file(path)
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get("network")
            if header is None:
                raise ValueError("it holds tensors but no network; write one with firstspike.save")
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        dtypes = {tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()}
        single = bool(dtypes) and torch.float64 not in dtypes
        return _network(header.encode(), tensors, torch.float32 if single else torch.float64)
    except (
        ValueError,
        OverflowError,
        RuntimeError,
        TypeError,
        msgspec.DecodeError,
        safetensors.SafetensorError,
    ) as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def save(
    network: nn.Module | Description, path: str | os.PathLike[str], input_shape: Sequence[int] | None = None
) -> None:
    """Write a network as `.json` or `.safetensors`, by suffix. An existing file is replaced whole.

    The network must be in eval mode if it has normalisation or dropout. The file also keeps the trainable
    structure, the legend, and the box of a converted network.

    Args:
        input_shape: That of one input, such as `(3, 32, 32)`, where the network does not show it.

    A convolution does not show the size of its images, so it needs `input_shape`:

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     save(nn.Conv2d(1, 2, 3), f"{folder}/model.safetensors", input_shape=(1, 8, 8))
    ...     load(f"{folder}/model.safetensors").inputs
    64
    """
    reading = read(network, input_shape)
    legend = replace(legend_of(network), decision=reading.description.decision)
    if (
        legend.image_shape is None
        and input_shape is not None
        and layout_of(shape := np.atleast_1d(input_shape).tolist())
    ):
        legend = replace(legend, image_shape=shape)
    legend.check_sizes(reading.description.inputs, reading.description.outputs)
    check_destination(path)
    is_json = _is_json(Path(path))
    dtype = torch.float64 if is_json or torch.float64 in reading.dtypes else torch.float32
    contents = _contents(reading, dtype)
    if is_json:
        _check_json_numbers(contents)
        content = _encode(contents, legend, lambda name, values: values.tolist())
        limits.check_json_size(len(content))
    else:
        tensors: dict[str, Tensor] = {}

        def store(name: str, values: np.ndarray) -> str:
            whole = values.dtype.kind == "i"
            tensors[name] = (torch.tensor(values) if whole else as_floats(name, values, dtype)).contiguous()
            if not tensors[name].isfinite().all():
                raise ValueError(f"{name} is too large for float32; save the network as float64, or as .json")
            return name

        header = _encode(contents, legend, store).decode()
        content = safetensors.torch.save(tensors, {"network": header})
        limits.check_safetensors_sizes(content[:8], len(content))
    write_bytes(path, content)


def check_destination(path: str | os.PathLike[str], network: nn.Module | Description | None = None) -> None:
    """Refuse a path that `save` would refuse, before any long work is done for it."""
    check_writable(path)
    if _is_json(Path(path)) and network is not None:
        reading = read(network)
        # Gains and their bases are left out of a file until training moves them.
        unmoved = 2 * sum(
            gain.numel()
            for module in reading.modules
            for name, gain in module.named_parameters(recurse=False)
            if name in GAINS and not gain.any()
        )
        _check_json_numbers(_contents(reading, torch.float64), unmoved)


class _Contents(NamedTuple):
    format: int
    description: Description
    layers: list[FileEntry]
    modules: Sequence[FileEntry]


def _contents(reading: TracedNetwork, dtype: torch.dtype) -> _Contents:
    """Choose the format: 1 for the folded layers of a plain chain, and 2 for any other network's steps."""
    chain = plain_chain(reading.description)
    number, stored = (2, reading.steps) if chain is None else (1, chain)
    _check_graph(stored)
    layers = []
    for index, layer, sources in stored.wiring():
        entry = LAYER_ENTRIES[number][layer.kind]
        fields = vars(layer) | {"sources": None if sources == (index - 1,) else sources}
        if fields.get("duration") == 1:
            # msgspec would write a float that only equals its default, and version 0.2 lacks this field.
            del fields["duration"]
        layers.append(entry(**{name: fields[name] for name in entry.__struct_fields__ if name in fields}))
    return _Contents(number, reading.description, layers, module_entries(reading, dtype, folded=number == 1))


def _check_graph(description: Description) -> None:
    limits.check_work(description)
    # It would count in a description's patterns, but not in those of the module that is built from it.
    unused = set(range(len(description.layers) - 1)).difference(*description.sources)
    if unused:
        raise ValueError(
            f"no layer reads {description.name(min(unused))}, and only the last gives the outputs"
        )


def _check_json_numbers(contents: _Contents, more: int = 0) -> None:
    entries = with_steps((*contents.layers, *contents.modules))
    arrays = [one for entry in entries for one in arrays_of(entry).values()]
    arrays += [] if contents.description.box is None else [contents.description.box]
    if more + sum(one.size for one in arrays) > MAX_JSON_NUMBERS:
        raise ValueError(f"a .json network is limited to {MAX_JSON_NUMBERS:,} numbers; use .safetensors")


def _is_json(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".safetensors"):
        only_read = "; .onnx files can be read, but not written" * (suffix == ".onnx")
        raise ValueError(f"{path}: a network is saved as .json or .safetensors{only_read}")
    return suffix == ".json"


def _encode(contents: _Contents, legend: Legend, store: Callable[[str, np.ndarray], Any]) -> bytes:
    number, description, layers, modules = contents
    limits.check_layer_count(len(layers) + len(with_steps(modules)))

    def listed(entries: Sequence[FileEntry], prefix: str) -> bytes:
        lines = (written(entry, f"{prefix}{index}", store) for index, entry in enumerate(entries))
        return b"[\n" + b",\n".join(lines) + b"\n]"

    text = f'{{"format": {number}, "inputs": {description.inputs}, '.encode()
    for name, value in (*vars(legend).items(), ("box", description.box)):
        if value is not None:
            text += b'"%b": %b, ' % (name.encode(), msgspec.json.encode(value, enc_hook=np.ndarray.tolist))
    text += b'"layers": ' + listed(layers, "")
    return text + (b', "modules": ' + listed(modules, "modules.") if modules else b"") + b"}\n"


def _network(text: bytes, tensors: dict[str, Tensor], dtype: torch.dtype) -> tuple[Network, int]:
    document = _parse(text)
    layers, sources = [], []
    for index, entry in enumerate(document.layers):
        fields = msgspec.structs.asdict(with_arrays(entry, f"layer {index}", tensors))
        sources.append((index - 1,) if (stated := fields.pop("sources", None)) is None else stated)
        layers.append(OPERATIONS[entry.__struct_config__.tag](**fields))
    box = None if document.box is None else array("", "box", document.box, tensors)
    description = Description(document.inputs, tuple(layers), box, sources=tuple(sources))
    _check_graph(description)
    legend = Legend(*(getattr(document, name) for name in vars(Legend())))
    legend.check_sizes(description.inputs, description.outputs)
    if document.modules is None:
        network = build(description, dtype)
    else:
        modules = [with_arrays(one, f"module {index}", tensors) for index, one in enumerate(document.modules)]
        network = network_from(modules, description, dtype, folded=document.format == 1)
    set_legend(network, legend)
    return network, document.format


def _parse(text: bytes) -> Document:
    limits.check_json_structure(text)
    # The number comes first, because a newer file may be laid out in any way.
    try:
        version = msgspec.json.decode(text, type=Version).format
    except msgspec.DecodeError as error:
        raise ValueError(f"{error}{_place(text, str(error))}") from None
    if version not in DOCUMENTS:
        advice = "; it is newer, so upgrade firstspike" if version > max(DOCUMENTS) else ""
        raise ValueError(
            f"the file has format {version}, and this version reads formats 1 to {max(DOCUMENTS)}{advice}"
        )
    return msgspec.json.decode(text, type=DOCUMENTS[version])


def _place(text: bytes, message: str) -> str:
    """Quote the line and the text at the byte that msgspec names, since editors show no byte numbers."""
    if not (found := re.search(r"\(byte (\d+)\)", message)):
        return ""
    at = int(found[1])
    line = text.count(b"\n", 0, at) + 1
    excerpt = text[max(at - 12, 0) : at + 20].decode(errors="replace")
    return f", in line {line} near {excerpt!r}; it must be UTF-8 JSON, without comments, NaN or Infinity"
