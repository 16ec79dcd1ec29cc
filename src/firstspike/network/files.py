"""The network file, as JSON or safetensors. docs/file-format.md defines it."""

import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from firstspike._atomic import check_writable, replacing
from firstspike.network import file_limits
from firstspike.network.conversion import build, describe
from firstspike.network.description import Affine, Description, Graph, Layer, Relu, Spike
from firstspike.network.legend import InputKind, Legend, legend_of, set_legend
from firstspike.network.parameters import as_floats
from firstspike.network.sequence import Network, network_dtype

FORMAT = 1
# A number and its comma take at most 25 bytes, so whatever is saved can be loaded.
MAX_JSON_NUMBERS = 10_000_000

# In a safetensors file, an array is given by the name of a tensor.
_Matrix = list[list[float]] | str
_Vector = list[float] | str


class _Entry(msgspec.Struct, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    pass


class _AffineEntry(_Entry, tag="affine"):
    weight: _Matrix
    bias: _Vector


class _ReluEntry(_Entry, tag="relu"):
    pass


class _SpikeEntry(_Entry, tag="spike"):
    weight: _Matrix
    threshold: _Vector
    delay: _Matrix | None = None
    deadline: float | None = None


class _GraphEntry(_SpikeEntry, tag="graph", kw_only=True):
    outputs: list[int]


class _Version(msgspec.Struct):
    format: int


class _Document(_Version):
    inputs: int
    layers: list[_AffineEntry | _ReluEntry | _SpikeEntry | _GraphEntry]
    input_kind: InputKind | None = None
    feature_names: tuple[str, ...] | None = None
    class_names: tuple[str, ...] | None = None
    label_name: str | None = None


_ENTRY_OF: dict[type, type] = {Affine: _AffineEntry, Relu: _ReluEntry, Spike: _SpikeEntry, Graph: _GraphEntry}
_LAYER_OF = {entry: layer for layer, entry in _ENTRY_OF.items()}


def load(path: str | os.PathLike[str]) -> Network:
    """Read a network, in eval mode: float64 from `.json`, the saved dtype from `.safetensors`.

    The names of its inputs and classes, if the file has any, are in its attribute `legend`.
    """
    path = Path(path)
    is_json = _is_json(path)
    try:
        if is_json:
            file_limits.check_json_size(path.stat().st_size)
            return _network(path.read_bytes().removeprefix(codecs.BOM_UTF8), {}, torch.float64)
        file_limits.check_safetensors_file(path)
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get("network")
            if header is None:
                raise ValueError("it holds tensors but no network; write one with firstspike.save")
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        single = bool(tensors) and all(tensor.dtype != torch.float64 for tensor in tensors.values())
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


def save(network: nn.Module | Description, path: str | os.PathLike[str]) -> None:
    """Write a network as `.json` or `.safetensors`, by suffix. An existing file is replaced whole.

    Normalisation is folded into affine layers, so the network must be in eval mode if it has any.
    The network's legend is saved with it.
    """
    description, legend = describe(network), legend_of(network)
    legend.check_sizes(description.inputs, description.outputs)
    check_destination(path, description)
    if _is_json(Path(path)):
        content = _encode(description, legend, lambda name, values: values.tolist())
        file_limits.check_json_size(len(content))
    else:
        double = isinstance(network, Description) or network_dtype(network) == torch.float64
        tensors: dict[str, Tensor] = {}

        def store(name: str, values: np.ndarray) -> str:
            tensors[name] = as_floats(name, values, torch.float64 if double else torch.float32).contiguous()
            return name

        header = _encode(description, legend, store).decode()
        content = safetensors.torch.save(tensors, {"network": header})
        file_limits.check_safetensors_sizes(content[:8], len(content))
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def check_destination(path: str | os.PathLike[str], network: nn.Module | Description | None = None) -> None:
    """Refuse a path that `save` would refuse, before any long work is done for it."""
    check_writable(path)
    if _is_json(Path(path)) and network is not None:
        numbers = sum(np.size(value) for layer in describe(network).layers for value in vars(layer).values())
        if numbers > MAX_JSON_NUMBERS:
            raise ValueError(f"a .json network is limited to {MAX_JSON_NUMBERS:,} numbers; use .safetensors")


def _is_json(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".safetensors"):
        raise ValueError(f"{path}: a network file must end in .json or .safetensors")
    return suffix == ".json"


def _encode(description: Description, legend: Legend, store: Callable[[str, np.ndarray], Any]) -> bytes:
    file_limits.check_layer_count(len(description.layers))
    lines = []
    for index, layer in enumerate(description.layers):
        fields = dict(vars(layer))
        for name, value in fields.items():
            if name == "outputs":
                fields[name] = value.tolist()
            elif isinstance(value, np.ndarray):
                fields[name] = store(f"{index}.{name}", value)
            elif value is not None:
                fields[name] = float(value)
        lines.append(b"  " + msgspec.json.encode(_ENTRY_OF[type(layer)](**fields)))
    head = f'{{"format": {FORMAT}, "inputs": {description.inputs}, '.encode()
    for name, value in vars(legend).items():
        if value is not None:
            head += b'"%b": %b, ' % (name.encode(), msgspec.json.encode(value))
    return head + b'"layers": [\n' + b",\n".join(lines) + b"\n]}\n"


def _network(text: bytes, tensors: dict[str, Tensor], dtype: torch.dtype) -> Network:
    document = _parse(text)
    layers = tuple(_layer(index, entry, tensors) for index, entry in enumerate(document.layers))
    description = Description(document.inputs, layers)
    legend = Legend(document.input_kind, document.feature_names, document.class_names, document.label_name)
    legend.check_sizes(description.inputs, description.outputs)
    network = build(description, dtype)
    set_legend(network, legend)
    return network


def _parse(text: bytes) -> _Document:
    file_limits.check_json_structure(text)
    # The number comes first, because a newer file may be laid out in any way.
    try:
        version = msgspec.json.decode(text, type=_Version).format
    except msgspec.DecodeError as error:
        raise ValueError(f"{error}{_place(text, str(error))}") from None
    if version != FORMAT:
        advice = "; it is newer, so upgrade firstspike" if version > FORMAT else ""
        raise ValueError(f"the file has format {version}, and this version reads format {FORMAT}{advice}")
    return msgspec.json.decode(text, type=_Document)


def _place(text: bytes, message: str) -> str:
    """The line and the text at the byte that msgspec names, since editors show no byte numbers."""
    if not (found := re.search(r"\(byte (\d+)\)", message)):
        return ""
    at = int(found[1])
    line = text.count(b"\n", 0, at) + 1
    excerpt = text[max(at - 12, 0) : at + 20].decode(errors="replace")
    return f", in line {line} near {excerpt!r}; it must be UTF-8 JSON, without comments, NaN or Infinity"


def _layer(index: int, entry: _Entry, tensors: dict[str, Tensor]) -> Layer:
    fields = msgspec.structs.asdict(entry)
    for name, value in fields.items():
        if isinstance(value, str):
            # Each is used once, so that memory follows the size of the file.
            tensor = tensors.pop(value, None)
            if tensor is None or tensor.is_complex():
                raise ValueError(
                    f"layer {index}: {name} is {value[:60]!r}, and needs a real array of its own"
                )
            fields[name] = tensor.double().numpy()
        elif isinstance(value, list):
            if len({len(row) for row in value if isinstance(row, list)}) > 1:
                raise ValueError(f"layer {index}: the rows of {name} differ in length")
            fields[name] = np.array(value, dtype=np.int64 if name == "outputs" else np.float64)
    return _LAYER_OF[type(entry)](**fields)
