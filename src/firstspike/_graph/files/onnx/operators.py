"""Each of ONNX's operators is written here as a torch function.

Parameters take a node's inputs in order and its attributes by name, so one that moved from the attributes to
the inputs needs no attention. A parameter that is no `Tensor` is a setting, which must be constant. A
`Tensor | float` gets a constant as a float. `opset`, `outputs` (their number), `floats` (the dtype),
`half` (the half precision of the last input, if it has one) and `unrounded` (the types whose rounding a cast
leaves out) are filled in.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from firstspike._graph.files.limits import check_onnx_values
from firstspike._graph.files.onnx import classifiers, resizing, windows
from firstspike._graph.files.onnx.model import BOOL, DTYPES, FLOATS, ML
from firstspike._graph.files.onnx.windows import Ints


def _constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    floats: torch.dtype,
) -> Tensor:
    if value is not None:
        return value
    (given,) = (one for one in (value_float, value_floats, value_int, value_ints) if one is not None)
    return torch.tensor(given, dtype=torch.int64 if (value_int, value_ints) != (None, None) else floats)


def _filled(shape: Ints, *, value: Tensor | None = None, floats: torch.dtype) -> Tensor:
    return (torch.zeros((), dtype=floats) if value is None else value.reshape(())).expand(shape)


def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1, floats: torch.dtype) -> Tensor:
    steps = torch.arange(max(math.ceil((limit - start) / delta), 0))
    return start + delta * (steps.to(floats) if isinstance(delta, float) else steps)


def _shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(data.shape[start:end], dtype=torch.int64)


def _size(data: Tensor) -> Tensor:
    return torch.tensor(data.numel())


def _cast(
    x: Tensor,
    *,
    to: int,
    saturate: int = 1,
    round_mode: str = "",
    floats: torch.dtype,
    unrounded: frozenset[int],
) -> Tensor:
    """Round or wrap as the type does. The tracer refuses coarse rounding of what depends on the input."""
    if to not in DTYPES:
        raise ValueError(f"a cast to type {to} is not supported")
    x = x if to in unrounded else x.to(DTYPES[to])
    return x.to(floats if to in FLOATS else torch.bool if to == BOOL else torch.int64)


def _cast_like(
    x: Tensor,
    other: Tensor,
    *,
    saturate: int = 1,
    round_mode: str = "",
    half: int | None,
    unrounded: frozenset[int],
) -> Tensor:
    if half is None or not other.is_floating_point():
        return x.to(other.dtype)
    return _cast(x, to=half, floats=other.dtype, unrounded=unrounded)


def _dropout(
    x: Tensor, ratio: float = 0.5, training_mode: bool = False, *, seed: int = 0, is_test: int = 1
) -> Tensor:
    if (training_mode or not is_test) and ratio:
        raise ValueError("it is random in training mode; export the network in eval mode")
    return x


def _reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return data.reshape([size or (0 if allowzero else data.shape[axis]) for axis, size in enumerate(shape)])


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    if any(data.shape[axis] != 1 for axis in axes or ()):
        raise ValueError(f"the axes {axes} of {list(data.shape)} are not all of size 1")
    return data.squeeze(tuple(axes or range(data.ndim)))


def _unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return data.reshape(np.expand_dims(np.broadcast_to(0, data.shape), axes).shape)


def _transpose(data: Tensor, *, perm: Ints | None = None) -> Tensor:
    return data.permute(perm or list(reversed(range(data.ndim))))


def _concatenate(*inputs: Tensor, axis: int) -> Tensor:
    return torch.cat(inputs, axis)


def _split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    return x.split(split or -(-x.shape[axis] // outputs), axis)


def _slice(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        # Going backwards from before the first value, ONNX takes that value, and Python none.
        taken = range(data.shape[axis])[max(start, -data.shape[axis]) : end : step]
        data = data.index_select(axis, taken.start + taken.step * torch.arange(len(taken)))
    return data


def _gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = range(data.ndim)[axis]
    taken = data.index_select(axis, _from_zero(indices, data.shape[axis]).flatten())
    return taken.reshape((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))


def _gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return data.gather(axis, _from_zero(indices, data.shape[axis]))


def _scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Literal["none"] = "none"
) -> Tensor:
    own, new = torch.arange(data.numel() + updates.numel()).split([data.numel(), updates.numel()])
    places = own.view(data.shape).scatter(
        axis, _from_zero(indices, data.shape[axis]), new.view(updates.shape)
    )
    return torch.cat([data.flatten(), updates.flatten()])[places]


def _from_zero(indices: Tensor, size: int) -> Tensor:
    return indices.where(indices >= 0, indices + size)


def _gather_by_rows(data: Tensor, indices: Tensor, *, batch_dims: Literal[0] = 0) -> Tensor:
    return data[indices.unbind(-1)]


def _scatter_by_rows(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: Literal["none"] = "none"
) -> Tensor:
    return data.clone().index_put(indices.unbind(-1), updates)


def _expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(np.broadcast_shapes(x.shape, shape))


def _tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(repeats)


def _pad(
    data: Tensor,
    pads: Ints,
    value: float = 0,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    half = len(pads) // 2
    for axis, before, after in zip(axes or range(data.ndim), pads[:half], pads[half:], strict=True):
        # A negative pad cuts, and does so first.
        data = data.narrow(axis, max(-before, 0), data.shape[axis] + min(before, 0) + min(after, 0))
        ends = max(before, 0), max(after, 0)
        if any(ends) and mode == "constant":
            data = functional.pad(data.movedim(axis, -1), ends, value=value).movedim(-1, axis)
        elif any(ends):
            check_onnx_values(data.shape[axis] + sum(ends))
            data = data.index_select(axis, torch.tensor(np.pad(np.arange(data.shape[axis]), ends, mode)))
    return data


def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor) -> Tensor:
        return function(x)

    return apply


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        # Up to opset 6, `axis` says where the axes of the second operand begin.
        if broadcast and axis is not None:
            b = b.reshape((*b.shape, *[1] * (a.ndim - range(a.ndim)[axis] - b.ndim)))
        return function(a, b)

    return apply


def _combine(function: Callable[[Tensor, Tensor], Tensor], *inputs: Tensor) -> Tensor:
    return reduce(function, inputs)


def _mean(*inputs: Tensor) -> Tensor:
    return reduce(torch.add, inputs) / len(inputs)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else (a.double() / b).long()


def _modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return (torch.fmod if fmod else torch.remainder)(a.double(), b).to(a.dtype)


def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(condition, x, y)


def _leaky_relu(x: Tensor, *, alpha: float = float(np.float32(0.01))) -> Tensor:
    return functional.leaky_relu(x, alpha)


def _prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    # Up to opset 6 a vector has a slope for each channel, and later the last axes are matched.
    sizes = (*[1] * (x.ndim - slope.ndim), *slope.shape)
    if slope.numel() == 1 or (opset < 7 and slope.ndim == 1) or sizes[1:2] == (slope.numel(),):
        return functional.prelu(x, slope.flatten())
    return functional.prelu(x.reshape(1, -1), slope.expand(x.shape).flatten()).reshape(x.shape)


def _clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    # Exporters write the largest float for an end that is open.
    largest = torch.finfo(torch.float32).max
    low: Any = None if isinstance(min, float) and min <= -largest else min
    high: Any = None if isinstance(max, float) and max >= largest else max
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        raised = x if low is None else x.clamp(min=low)
        return raised if high is None else raised.clamp(max=high)
    return x if (low, high) == (None, None) else x.clamp(low, high)


def _hard_sigmoid(x: Tensor, *, alpha: float = float(np.float32(0.2)), beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


def _reduce(
    function: Callable[[Tensor, Ints], Tensor],
    data: Tensor,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    every = range(data.ndim)
    chosen = {every[axis] for axis in axes or (() if noop_with_empty_axes else every)}
    shape = [1 if axis in chosen else data.shape[axis] for axis in every if keepdims or axis not in chosen]
    # The tracer takes a first axis of size 1 for the batch, and would refuse to reduce over it.
    longer = sorted(axis for axis in chosen if data.shape[axis] != 1)
    return function(data if longer else data.unsqueeze(-1), longer or [-1]).reshape(shape)


def _pool_globally(function: Callable[[Tensor, Ints], Tensor], x: Tensor) -> Tensor:
    return _reduce(function, x, list(range(2, x.ndim)), noop_with_empty_axes=1)


def _product(x: Tensor, axes: Ints) -> Tensor:
    return reduce(torch.prod, reversed(axes), x)


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    a, b = a.mT if transA and a.ndim > 1 else a, b.t() if transB else b
    # Old exporters leave out the flattening of an image, as their runtimes did it unasked.
    product = (a if a.shape[-1] == len(b) else a.flatten(1)) @ b
    product = product if alpha == 1 else alpha * product
    return product if c is None or not beta else product.add(c, alpha=beta)


def _normalize(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = float(np.float32(1e-5)),
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    is_test: int = 1,
    outputs: int,
) -> Tensor:
    if training_mode or not is_test or outputs > 1:
        raise ValueError("it takes its statistics from the batch; export the network in eval mode")
    channels = x.reshape(len(x), -1) if x.ndim == 1 or not spatial else x
    scale, bias, mean, variance = (one.flatten() for one in (scale, bias, mean, variance))
    return torch.batch_norm(channels, scale, bias, mean, variance, False, 0, epsilon, False).reshape(x.shape)


def _softmax(
    function: Callable[[Tensor, int], Tensor], x: Tensor, *, axis: int | None = None, opset: int
) -> Tensor:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    # Until then it took all the axes from `axis` on as one, and began at 1.
    return function(_flatten(x, axis=min(1, x.ndim - 1) if axis is None else axis), 1).reshape(x.shape)


_UNARY: dict[str, Any] = {"Identity": lambda x: x, "Not": torch.logical_not} | {
    name: getattr(torch, name.lower())
    for name in ("Relu", "Abs", "Neg", "Sigmoid", "Sqrt", "Reciprocal", "Exp", "Floor", "Ceil")
}
_BINARY: dict[str, Any] = {
    **{
        name: getattr(torch, name.lower())
        for name in ("Add", "Sub", "Mul", "MatMul", "Pow", "Less", "Greater")
    },
    **{"Div": _divide, "Equal": torch.eq, "LessOrEqual": torch.le, "GreaterOrEqual": torch.ge},
}
_REDUCTIONS: dict[str, Any] = {
    **{"Mean": torch.mean, "Sum": torch.sum, "Max": torch.amax, "Min": torch.amin, "Prod": _product},
    **{"L1": lambda x, axes: x.abs().sum(axes), "L2": lambda x, axes: x.square().sum(axes).sqrt()},
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{f"Reduce{name}": partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "AveragePool": windows.average_pool,
    "BatchNormalization": _normalize,
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Concat": _concatenate,
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Conv": windows.convolve,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_by_rows,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_pool_globally, torch.mean),
    "GlobalMaxPool": partial(_pool_globally, torch.amax),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    "Max": partial(_combine, torch.maximum),
    "MaxPool": windows.max_pool,
    "Mean": _mean,
    "Min": partial(_combine, torch.minimum),
    "Mod": _modulo,
    "PRelu": _prelu,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": resizing.resize,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_by_rows,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Softmax": partial(_softmax, torch.softmax),
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Sum": partial(_combine, torch.add),
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
    "Upsample": resizing.upsample,
    "Where": _where,
    f"{ML}.ArrayFeatureExtractor": classifiers.extract,
    f"{ML}.LinearRegressor": classifiers.regress,
    f"{ML}.Scaler": classifiers.scale,
    classifiers.PAIR: classifiers.sigmoid_pair,
}
