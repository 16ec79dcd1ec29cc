"""This module reads what an `.onnx` file holds into plain values and tensors."""

import heapq
import math
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.files import limits
from firstspike._graph.legend import listing

try:
    import onnx
    from google.protobuf.message import DecodeError
except ImportError as error:
    raise ValueError(f"{error.name} is not installed: pip install 'firstspike[onnx]'") from None

OLDEST_OPSET = 6
_STANDARD = ("", "ai.onnx")
ML = "ai.onnx.ml"
_TYPES = onnx.TensorProto
HALVES: dict[int, torch.dtype] = {_TYPES.FLOAT16: torch.float16, _TYPES.BFLOAT16: torch.bfloat16}
FLOATS = (_TYPES.FLOAT, _TYPES.DOUBLE, *HALVES)
BOOL = _TYPES.BOOL
_WHOLE = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES: dict[int, torch.dtype] = {
    **{_TYPES.FLOAT: torch.float32, _TYPES.DOUBLE: torch.float64, **HALVES, BOOL: torch.bool},
    **{getattr(_TYPES, name.upper()): getattr(torch, name) for name in _WHOLE},
}
"""The torch dtype of each ONNX type that can be read."""
Numbered = list[tuple[int, Any]]
"""Nodes as the file holds them, each with its number there."""


class Node(NamedTuple):
    operator: str
    """The operator's name, preceded by its domain unless that is the standard one."""
    label: str
    inputs: tuple[str, ...]
    """The names of the node's inputs. An empty name leaves an input out."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Model(NamedTuple):
    """The part of an ONNX graph on which its output depends."""

    opset: int
    nodes: list[Node]
    constants: dict[str, Tensor]
    input: str
    shape: tuple[int | None, ...]
    """The shape of the input. Only its first size may be open, as None."""
    output: str
    dtype: torch.dtype
    halves: dict[str, int]
    """The ONNX type of each value that the file holds in half precision, by the value's name."""
    stored_types: frozenset[int]
    """The ONNX types of the input, the output and the weights."""
    class_names: tuple[str, ...] | None
    """The names of the classes, if the file is a classifier that states them."""


def read_model(path: Path) -> Model:
    limits.check_onnx_size(path.stat().st_size)
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ValueError("it is truncated, damaged or no ONNX file") from None
    graph, opsets = model.graph, [one.version for one in model.opset_import if one.domain in _STANDARD]
    if not (model.opset_import and graph.output):
        raise ValueError("it is truncated, damaged or no ONNX file: it names no opset, or no output")
    opset = opsets[0] if opsets else 0
    if opset < OLDEST_OPSET and any(node.domain in _STANDARD for node in graph.node):
        raise ValueError(f"it has opset {opset}, and the oldest that can be read is {OLDEST_OPSET}")
    limits.check_onnx_parts(max(map(len, (graph.node, graph.initializer, graph.input, graph.output))))
    if graph.sparse_initializer:
        raise ValueError("sparse initializers are not supported")
    in_order = _in_order(graph.node)
    pairs = permutations(graph.output) if len(graph.output) == 2 else ()
    scores = [one for one, other in pairs if _names_the_winner(other, one.name, in_order)]
    output = _the_only("output", scores or graph.output)
    needed, nodes = _behind([output.name], in_order)
    # Old files list their weights among the inputs.
    stored = {one.name: one for one in graph.initializer if one.name in needed}
    given = _the_only("input", [one for one in graph.input if one.name in needed and one.name not in stored])
    types = {one.type.tensor_type.elem_type for one in (given, output)}
    types.update(one.data_type for one in stored.values() if math.prod(one.dims) > 1)
    tensors = _Tensors(path.parent, torch.float64 if _TYPES.DOUBLE in types else torch.float32)
    shape = _shape(given)
    return Model(
        opset,
        [_node(index, node, tensors) for index, node in nodes],
        {name: tensors.read(one) for name, one in stored.items()},
        *(given.name, shape, output.name, tensors.dtype, _halves(graph, in_order), frozenset(types)),
        _class_names(graph, _behind([one.name for one in graph.output], in_order)[1]),
    )


def _in_order(nodes: Any) -> Numbered:
    """Put each node after those that it reads, and otherwise keep the order of the file."""
    givers = {name: index for index, node in reversed(list(enumerate(nodes))) for name in node.output if name}
    sorter = TopologicalSorter(
        {index: [givers[name] for name in node.input if name in givers] for index, node in enumerate(nodes)}
    )
    try:
        sorter.prepare()
    except CycleError as error:
        index = error.args[1][0]
        raise ValueError(f"{_label(index, nodes[index])} depends on its own output") from None
    ready, order = list[int](), []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        order.append((index, nodes[index]))
    return order


def _behind(outputs: list[str], nodes: Numbered) -> tuple[set[str], Numbered]:
    """Find the values and the nodes on which some outputs depend."""
    needed, found = set(outputs), []
    for index, node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            found.append((index, node))
    return needed, found[::-1]


def _names_the_winner(output: Any, scores: str, nodes: Numbered) -> bool:
    """Say whether an output is the label that a classifier gives beside these scores."""
    if not output.type.HasField("tensor_type") or output.type.tensor_type.elem_type in FLOATS:
        return False
    known = _behind([scores], nodes)[0]
    return any(
        node.op_type in ("ArgMax", "LinearClassifier") and known.issuperset(node.input)
        for _, node in _behind([output.name], nodes)[1]
    )


def _class_names(graph: Any, nodes: Numbered) -> tuple[str, ...] | None:
    """Find the names in a node's attribute, or in the constant from which the largest score picks one."""
    winners = {name for _, node in nodes if node.op_type == "ArgMax" for name in node.output}
    stored = {one.name: one for one in graph.initializer if one.data_location != _TYPES.EXTERNAL}
    for _, node in nodes:
        found = [one.strings or one.ints for one in node.attribute if one.name.startswith("classlabels")]
        picks = node.op_type in ("ArrayFeatureExtractor", "Gather") and winners.intersection(node.input[1:])
        if picks and node.input[0] in stored:
            found.append(onnx.numpy_helper.to_array(stored[node.input[0]]).ravel().tolist())
        for names in filter(None, found):
            return tuple(one.decode() if isinstance(one, bytes) else str(one) for one in names)
    return None


def _halves(graph: Any, nodes: Numbered) -> dict[str, int]:
    """Follow the half precisions through a graph.

    A node gives the type that it names, or else one it gets.
    """
    types = {one.name: one.type.tensor_type.elem_type for one in graph.input}
    types |= {one.name: one.data_type for one in graph.initializer}
    for _, node in nodes:
        named = [
            one.i if one.name == "to" else one.t.data_type
            for one in node.attribute
            if one.name in ("to", "value")
        ]
        inputs = node.input[1:] if node.op_type == "CastLike" else node.input
        # The `value` of a Pad is a plain number, whose type reads as zero.
        if found := [*filter(None, named), *(types[one] for one in inputs if types.get(one) in HALVES)]:
            types |= dict.fromkeys(node.output, found[0])
    return {name: kind for name, kind in types.items() if kind in HALVES}


def _the_only(what: str, values: Any) -> Any:
    if not values:
        raise ValueError(f"its output depends on no {what}")
    if len(values) > 1:
        raise ValueError(
            f"it has the {what}s {listing([one.name for one in values])}, but a network has one; export it "
            "with one, or cut it with onnx.utils.extract_model"
        )
    return values[0]


def _shape(given: Any) -> tuple[int | None, ...]:
    kind, name = given.type.tensor_type, listing([given.name])
    if kind.elem_type not in FLOATS:
        raise ValueError(f"its input {name} is no tensor of floats")
    shape = tuple(one.dim_value if one.dim_value > 0 else None for one in kind.shape.dim)
    if not kind.HasField("shape") or None in (shape[1:] or shape):
        stated = f"has the shape {str(list(shape[:8])).replace('None', '?')}" if shape else "has no shape"
        raise ValueError(
            f"its input {name} {stated}; export it with a fixed size for every axis but the batch's"
        )
    return shape


def _operator(node: Any) -> str:
    return str(node.op_type) if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def _label(index: int, node: Any) -> str:
    return f"node {listing([node.name]) if node.name else index} ({listing([_operator(node)])[1:-1]})"


def _node(index: int, node: Any, tensors: "_Tensors") -> Node:
    label, attributes = _label(index, node), {}
    for one in node.attribute:
        try:
            value = onnx.helper.get_attribute_value(one)
        except ValueError:
            raise ValueError(f"{label} has the damaged attribute {listing([one.name])}") from None
        if isinstance(value, onnx.TensorProto):
            value = tensors.read(value)
        attributes[str(one.name)] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return Node(_operator(node), label, tuple(node.input), tuple(node.output), attributes)


class _Tensors:
    """This reader gives all of a file's floats one dtype, and its whole numbers int64."""

    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        self.folder, self.dtype = folder.resolve(), dtype
        self._taken = Counter[Path]()

    def read(self, tensor: Any) -> Tensor:
        try:
            if tensor.data_type not in DTYPES or min(tensor.dims, default=0) < 0:
                raise ValueError("it has a type that is not supported, or a negative size")
            if tensor.data_location == _TYPES.EXTERNAL:
                content = self._external({one.key: one.value for one in tensor.external_data})
                tensor = _TYPES(data_type=tensor.data_type, dims=tensor.dims, raw_data=content)
            values = onnx.numpy_helper.to_array(tensor)
        except (ValueError, OSError) as error:
            raise ValueError(f"the tensor {listing([tensor.name])}: {error}") from None
        if tensor.data_type not in FLOATS:
            return torch.from_numpy(values.astype(bool if tensor.data_type == BOOL else np.int64))
        with np.errstate(all="ignore"):
            return torch.from_numpy(values.astype(np.float64 if self.dtype == torch.float64 else np.float32))

    def _external(self, fields: dict[str, str]) -> bytes:
        location = str(fields.get("location", ""))
        path, name = (self.folder / location).resolve(), listing([location])
        if not path.is_relative_to(self.folder):
            raise ValueError(f"its data file {name} lies outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its data file {name} is missing; keep it beside the model")
        size, offset = path.stat().st_size, int(fields.get("offset", 0))
        length = int(fields.get("length", size - offset))
        # No more is taken than the file has, so that memory follows the size of the files.
        self._taken[path] += length
        if min(offset, length) < 0 or max(offset + length, self._taken[path]) > size:
            raise ValueError(f"its data file {name} is truncated: it has only {size:,} bytes")
        limits.check_onnx_data(self._taken.total())
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
