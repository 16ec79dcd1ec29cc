"""The hooks of a network that `from_relu` made: the check of its box, and the flattening of its images."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._modules.silence import is_readable
from firstspike._runtime.module_tables import pre_hooks
from firstspike._runtime.transforms import assert_when_run
from firstspike._support.arrays import Floats

_CHECKED = ContextVar("boxes are checked", default=True)


class WithinBox:
    """Refuses inputs for which the time windows were not sized.

    It hangs on the first layer, so it goes along when that is put into another `Sequential`.
    """

    def __init__(self, box: Floats) -> None:
        self.box = box

    def __call__(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = (*args, *kwargs.values())[0]
        if not (isinstance(x, Tensor) and x.shape[-1:] == (len(self.box),) and x.numel()) or x.is_meta:
            return
        if not is_readable(x):
            # Without the assertion, the compiler would drop an operator whose result is unused.
            assert_when_run(_within_box(x.detach(), torch.from_numpy(self.box)), "x is outside the box")
        elif _CHECKED.get():
            _check(x.detach(), torch.from_numpy(self.box))


def _check(x: Tensor, box: Tensor) -> Tensor:
    extremes, faces = torch.stack(x.reshape(-1, len(box)).aminmax(dim=0)).cpu(), box.T
    # A face of the box may have no float in the network's dtype.
    points = faces.where(extremes == faces.to(x.dtype), extremes.double())
    check_within(box.numpy(), points.numpy(), "x")
    return torch.ones((), dtype=torch.bool, device="cpu")


# Only an operator gets to see values under torch.compile and torch.func.
_library = torch.library.Library("firstspike", "FRAGMENT")
_library.define("within_box(Tensor x, Tensor box) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_library.impl("within_box", _check, "CompositeExplicitAutograd")
_within_box = torch.ops.firstspike.within_box.default
torch.library.register_fake(_within_box, lambda x, box: box.new_empty((), dtype=torch.bool), lib=_library)
torch.library.register_vmap(
    _within_box, lambda _, axes, x, box: (_within_box(x.movedim(axes[0], 0), box), None), lib=_library
)


def ranges_are_checked() -> bool:
    """Whether this thread runs on real inputs, and not on the made-up values with which a network is read."""
    return torch.compiler.is_compiling() or _CHECKED.get()


@contextmanager
def boxes_unchecked() -> Iterator[None]:
    """Lets this thread run a network on made-up values."""
    token = _CHECKED.set(False)
    try:
        yield
    finally:
        _CHECKED.reset(token)


class FlattensImages:
    """Lets a converted network take the images that its source took."""

    def __init__(self, inputs: int, flatten: nn.Flatten | None = None) -> None:
        self.inputs = inputs
        self.dimensions = None if flatten is None else (flatten.start_dim, flatten.end_dim)

    def __call__(self, network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        (x,) = (*args, *kwargs.values())
        x = x if isinstance(x, Tensor) else torch.as_tensor(x, dtype=torch.float64)
        if self.dimensions is not None:
            return (x.flatten(*self.dimensions) if x.ndim > 2 else x,), {}
        for start in (*range(1, x.ndim), 0):
            if math.prod(x.shape[start:]) == self.inputs:
                return (x.flatten(start),), {}
        return (x,), {}


def set_box(layer: nn.Module, box: Floats) -> None:
    layer.register_forward_pre_hook(WithinBox(box.copy()), with_kwargs=True)


def box_of(layer: nn.Module) -> Floats | None:
    return next((hook.box.copy() for hook in pre_hooks(layer) if type(hook) is WithinBox), None)


def check_box(box: Floats, inputs: int) -> None:
    if box.shape != (inputs, 2):
        raise ValueError(f"box has shape {list(box.shape)}, but needs {[inputs, 2]}")
    if not np.isfinite(box).all():
        raise ValueError("box holds NaN or infinity")
    for index in np.flatnonzero(box[:, 0] > box[:, 1]):
        raise ValueError(f"box: the low end of input {index} is above its high end, {box[index].tolist()}")


def check_within(box: Floats, points: Floats, name: str) -> None:
    rows, (low, high) = np.reshape(points, (-1, len(box))), box.T
    # A point on a face may have been rounded to float32. The time windows have little more room than that.
    allowance = 4 * float(np.finfo(np.float32).eps) * abs(box).max(1)
    allowance = np.minimum(allowance, np.where(high > low, (high - low) / 256, np.inf))
    outside = (rows < low - allowance) | (rows > high + allowance)
    if outside.any():
        row, index = np.unravel_index(outside.argmax(), outside.shape)
        raise ValueError(
            f"{name}: input {index} is {rows[row, index]:.12g}, outside the range {box[index].tolist()} "
            "for which the network was converted; convert it with a larger box"
        )
