"""ONNX's `Resize` and `Upsample` to the nearest neighbour only repeat values and leave some out."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.files.limits import check_onnx_values
from firstspike._graph.files.onnx.windows import Ints

Transformation = Literal[
    "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners", "asymmetric"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDED: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: Literal["nearest"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    opset: int,
) -> Tensor:
    if opset < 11:
        # The scales were the second input then.
        return upsample(x, roi or [])
    if bool(scales) == bool(sizes):
        raise ValueError("it needs either scales or sizes")
    for axis, wanted in zip(axes or range(x.ndim), sizes or scales or [], strict=True):
        scale = np.float32(wanted) / np.float32(x.shape[axis] if sizes else 1)
        count = int(wanted) if sizes else None
        x = _nearest(x, axis, scale, count, coordinate_transformation_mode, nearest_mode)
    return x


def upsample(x: Tensor, scales: list[float], *, mode: Literal["nearest"] = "nearest") -> Tensor:
    for axis, scale in zip(range(x.ndim), scales, strict=True):
        # The standard left the rounding open, and this is onnxruntime's.
        x = _nearest(x, axis, np.float32(scale), None, "asymmetric", "ceil" if scale < 1 else "floor")
    return x


def _nearest(
    x: Tensor, axis: int, scale: np.float32, count: int | None, transformation: str, rounding: str
) -> Tensor:
    """Resize one axis. Places are computed in float32, whose rounding decides ties in onnxruntime too."""
    size = x.shape[axis]
    check_onnx_values(count := int(scale * size) if count is None else count)
    if scale == 1:
        return x
    places: Any = np.arange(count, dtype=np.float32)
    if count == 1 and transformation in ("align_corners", "pytorch_half_pixel"):
        places[0] = 0
    elif transformation == "align_corners":
        places = places * (size - 1) / (count - 1)
    elif transformation == "asymmetric":
        places = places / scale
    else:
        places = (places + 0.5) / scale - 0.5 * (transformation != "tf_half_pixel_for_nn")
    return x.index_select(axis, torch.tensor(_ROUNDED[rounding](places).clip(0, size - 1).astype(np.int64)))
