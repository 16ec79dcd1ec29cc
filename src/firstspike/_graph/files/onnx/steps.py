"""This module runs a model's nodes. Constant ones are computed once, and the others become torch modules."""

import inspect
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from firstspike._graph.files import limits
from firstspike._graph.files.onnx.model import Model, Node
from firstspike._graph.files.onnx.operators import OPERATORS
from firstspike._graph.legend import listing
from firstspike._runtime.transforms import tree_map_only

FAULTS = ValueError, TypeError, RuntimeError, LookupError, ArithmeticError, AssertionError
"""Torch and NumPy raise these errors for arguments that do not fit."""
_LONGEST_SETTING = 2**16
_READS_NO_VALUES = {"Shape": 0, "Size": 0, "CastLike": 1}
"""For each of these operators, only the shape or the type of the input with this number counts."""


class Link(NamedTuple):
    """The name of a value that depends on the input."""

    name: str


class NodeStep(nn.Module):
    """This module computes one node, and holds the values of that node's constants and settings."""

    def __init__(self, node: Node, given: list[Any], named: dict[str, Any]) -> None:
        super().__init__()
        self.node, self.given, self.named, self.place_name = node, given, named, node.label

    def forward(self, values: dict[str, Tensor], move: Callable[[Tensor], Tensor] = lambda x: x) -> Any:
        given = [values[one.name] if isinstance(one, Link) else one for one in self.given]
        given, named = tree_map_only(Tensor, move, (given, self.named))
        result = OPERATORS[self.node.operator](*given, **named)
        return dict(zip(self.node.outputs, result if isinstance(result, tuple) else [result], strict=False))


class Run(NamedTuple):
    steps: list[NodeStep]
    values: dict[str, Tensor]
    """The tensors of the model's input and of every node that depends on it, by name."""


def run_model(model: Model, x: Tensor) -> Run:
    """Run a model on `x`.

    Each node is first run on shapes alone, so that nothing past the limits is computed.
    """
    for node in model.nodes:
        if node.operator not in OPERATORS:
            raise ValueError(f"{node.label} is not piecewise linear, or not supported")
    constants, run = dict(model.constants), Run([], {model.input: x})
    stored = [*constants.values(), *(one for node in model.nodes for one in node.attributes.values())]
    # The weights are in memory already, and a node may transpose them.
    cost = Cost(x.numel() - 2 * sum(one.numel() for one in stored if isinstance(one, Tensor)))
    for node in model.nodes:
        try:
            if any(name in constants or name in run.values for name in node.outputs if name):
                raise ValueError("one of its outputs has the name of an earlier value")
            step = _step(node, model, constants, run.values)
            results = cost.paying(step, run.values)
        except FAULTS as error:
            raise ValueError(f"{node.label}: {_first_line(error)}") from None
        if any(isinstance(one, Link) for one in step.given):
            run.steps.append(step)
            run.values.update(results)
        else:
            constants.update(results)
    if model.output not in run.values:
        raise ValueError(f"its output {listing([model.output])} is not computed from the values of its input")
    return run


def _step(node: Node, model: Model, constants: dict[str, Tensor], values: dict[str, Tensor]) -> NodeStep:
    parameters = inspect.signature(OPERATORS[node.operator]).parameters
    in_order = [one for one in parameters.values() if one.kind != one.KEYWORD_ONLY]
    if in_order and in_order[0].kind == in_order[0].VAR_POSITIONAL:
        in_order *= len(node.inputs)
    if len(node.inputs) > len(in_order):
        raise ValueError(f"it has {len(node.inputs)} inputs, but takes at most {len(in_order)}")
    given: list[Any] = []
    for index, (name, parameter) in enumerate(zip(node.inputs, in_order, strict=False)):
        if not name and parameter.default is not parameter.empty:
            given.append(parameter.default)
        elif name in values and _READS_NO_VALUES.get(node.operator) == index:
            given.append(values[name])
        elif name in values or name in constants:
            given.append(_argument(parameter, Link(name) if name in values else constants[name]))
        else:
            raise ValueError(f"it reads {listing([name])}, which no node gives, or none can")
    known = {"opset": model.opset, "outputs": len(list(filter(None, node.outputs))), "floats": model.dtype}
    known["half"] = model.halves.get(node.inputs[-1]) if node.inputs else None
    # Values may be cast to the precision of the weights, as in any network. Constants are always rounded.
    known["unrounded"] = model.stored_types if given and isinstance(given[0], Link) else frozenset()
    named = {name: value for name, value in known.items() if name in parameters}
    for name, value in node.attributes.items():
        if name not in parameters or name in known:
            raise ValueError(f"its attribute {listing([name])} is not supported")
        named[name] = _argument(parameters[name], value)
    inspect.signature(OPERATORS[node.operator]).bind(*given, **named)
    return NodeStep(node, given, named)


def _argument(parameter: inspect.Parameter, value: Any) -> Any:
    wanted = parameter.annotation
    kinds = wanted, *get_args(wanted)
    if Tensor in kinds and float in kinds and not isinstance(value, Link):
        wanted = float
    elif Tensor in kinds:
        if not isinstance(value, Tensor | Link):
            raise ValueError(f"{parameter.name} must be a tensor")
        return value
    if isinstance(value, Link):
        raise ValueError(f"{parameter.name} must not depend on the input")
    if isinstance(value, Tensor):
        if value.numel() > _LONGEST_SETTING:
            raise ValueError(f"{parameter.name} is limited to {_LONGEST_SETTING:,} numbers")
        is_list = any(get_origin(kind) is list for kind in kinds)
        value = value.flatten().tolist() if is_list else value.item()
    if get_origin(wanted) is Literal and value not in get_args(wanted):
        choices = ", ".join(map(repr, get_args(wanted)))
        raise ValueError(f"its {parameter.name} {value!r:.60} is not supported, only {choices}")
    try:
        return msgspec.convert(value, wanted)
    except msgspec.ValidationError as error:
        raise ValueError(f"{parameter.name}: {error}") from None


def _first_line(error: Exception) -> str:
    return "".join(filter(str.isprintable, str(error).partition("\n")[0][:300])) or type(error).__name__


class Cost(TorchFunctionMode):
    """This mode counts the values and the multiplications of nodes, by running them on the meta device."""

    def __init__(self, values: int = 0) -> None:
        super().__init__()
        self.values, self.products, self._largest = values, 0, 0

    def paying(self, step: NodeStep, values: dict[str, Tensor]) -> dict[str, Tensor]:
        self._largest = 0
        with torch.device("meta"), self:
            step(values, lambda x: x.to("meta"))
        self.values += self._largest
        limits.check_onnx_values(self.values)
        limits.check_products(self.products)
        return step(values)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._largest = max(self._largest, result.numel())
            if (name := getattr(func, "__name__", "")).startswith("conv"):
                self.products += result.numel() * math.prod(args[1].shape[1:])
            elif "matmul" in name:
                self.products += result.numel() * args[0].shape[-1]
        return result
