"""From a ReLU network to a spiking one with the same outputs, on a box or on inputs like some samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.image_layout import layout_of
from firstspike._graph.legend import legend_of, set_legend
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.reading import TracedNetwork, read, read_at, read_for
from firstspike._modules.box import FlattensImages, check_box, set_box
from firstspike._modules.chains import chain_of
from firstspike._modules.sequence import Network
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_floats
from firstspike.deploy._conversion.building import network_of
from firstspike.deploy._conversion.clipping import with_clipping
from firstspike.deploy._conversion.plan import Plan
from firstspike.deploy._conversion.precision import Probes, points_of_box
from firstspike.deploy._conversion.translation import plan_for
from firstspike.deploy._conversion.windows import (
    WINDOW,
    bound_on_box,
    calibrate,
    check_window,
    checked_calibration,
)

Windows = Literal["auto", "fixed", "adaptive"]


@dataclass(frozen=True, eq=False, repr=False)
class Conversion:
    """What `convert` made, and how precise it is."""

    network: Network
    windows: Literal["fixed", "adaptive"]
    error: float
    """The largest difference from the ReLU network's outputs before any softmax.

    It is measured on points of the box, or on some of the calibration's samples.
    """

    def __repr__(self) -> str:
        return f"Conversion({self.windows} windows, error={self.error:.2g})"


def from_relu(
    network: nn.Module | Description,
    box: Any = None,
    *,
    calibration: Any = None,
    window: float | None = None,
    clip: bool = False,
    windows: Windows = "auto",
    input_shape: Sequence[int] | None = None,
) -> Network:
    """A spiking network with the same outputs as a ReLU network, for inputs like `calibration` or in `box`.

    An activation becomes a spike that long before the end of its layer's time window. Between the code of the
    inputs and the affine readout there are only spiking layers and pooling. An input that does not fit the
    windows or the box raises an error, also in a file that the network is saved to. If rounding would change
    the outputs, the conversion is refused.

    The result is on the CPU, in float64 if the network is and otherwise in float32. It keeps the network's
    parameters, and so can be trained as that would be.

    Args:
        network: Any module in eval mode that is made of convolutions, dense layers, batch normalisation,
            ReLU, ReLU6, sums, concatenation, and average or max pooling. A final softmax is kept.
        box: `[[low, high], ...]` with a row for each input, or one `[low, high]` for all of them. The
            windows then hold for every input in it, but they grow with each layer.
        calibration: A batch of typical inputs, in place of a box. About a hundred are enough.
        window: With `calibration`, the length of each layer's window, where its largest activation takes a
            time of one. By default 3.
        clip: With `calibration`, raise no error where an activation does not fit its window. Its spike is
            held back until the window opens, as in hardware, which clips the activation.
        windows: With a box, `"fixed"` lets spiking layers feed each other directly. `"adaptive"` puts an
            affine layer between dense ones that sizes the window for each input, and keeps its precision at
            any depth. `"auto"` is fixed where that loses little, even in float32.
        input_shape: The shape of one input, such as `(1, 28, 28)`, if nothing else shows it.

    >>> relu = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)).double()
    >>> x = torch.rand(100, 1, 8, 8, dtype=torch.float64)
    >>> torch.allclose(from_relu(relu, calibration=x[:50])(x), relu(x), rtol=0, atol=1e-8)
    True
    """
    options: dict[str, Any] = {"window": window, "clip": clip, "windows": windows, "input_shape": input_shape}
    return convert(network, box, calibration=calibration, **options).network


@torch.inference_mode(False)
@torch.no_grad()
def convert(
    network: nn.Module | Description,
    box: Any = None,
    *,
    calibration: Any = None,
    window: float | None = None,
    clip: bool = False,
    windows: Windows = "auto",
    input_shape: Sequence[int] | None = None,
) -> Conversion:
    """`from_relu`, with the kind of windows that it chose and the error that it measured.

    >>> relu = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3)).double()
    >>> conversion = convert(relu, [0, 1])
    >>> conversion.windows, conversion.error < 1e-8
    ('fixed', True)
    """
    if windows not in get_args(Windows):
        raise ValueError(f"windows must be one of {', '.join(get_args(Windows))}, not {windows!r}")
    if (box is None) == (calibration is None):
        raise ValueError("give either calibration, a batch of typical inputs, or a box that holds all inputs")
    if box is None:
        if windows == "adaptive":
            raise ValueError("adaptive windows need a box; calibration gives fixed ones")
        check_window(window := WINDOW if window is None else window, clip)
        x = checked_calibration(calibration)
        reading = read_for(network, x) if input_shape is None else read(network, input_shape)
        conversion = _on_samples(reading, x, window, clip)
    else:
        if window is not None or clip:
            raise ValueError("window and clip need calibration, since a box sets the windows itself")
        ends = as_floats("box", box, torch.float64).numpy()
        # A box with a range for each input shows their shape.
        shows_shape = input_shape is None and ends.size > 2
        reading = read_at(network, ends.shape[:-1]) if shows_shape else read(network, input_shape)
        conversion = _on_box(reading, _checked_box(ends, reading.description.inputs), windows)

    converted, description, legend = conversion.network, reading.description, legend_of(network)
    if isinstance(last := description.layers[-1], Softmax):
        converted.append(last.module(_dtype(reading)).eval())
    if _takes_images(network, reading):
        converted.register_forward_pre_hook(
            FlattensImages(description.inputs, reading.flatten), with_kwargs=True
        )
    if legend.image_shape is None and len(reading.input_shape) == 3 and layout_of(reading.input_shape):
        legend = replace(legend, image_shape=reading.input_shape)
    set_legend(converted, replace(legend, decision=description.decision))
    return conversion


def _dtype(reading: TracedNetwork) -> torch.dtype:
    return torch.float64 if reading.dtype == torch.float64 else torch.float32


def _on_samples(reading: TracedNetwork, x: Tensor, window: float, clip: bool) -> Conversion:
    plan, dtype, inputs = plan_for(reading), _dtype(reading), reading.description.inputs
    rows = reading.flattened(x)
    if rows.shape[-1] != inputs:
        raise ValueError(
            f"calibration has shape {list(x.shape)}, but needs [samples, {str(list(reading.input_shape))[1:]}"
        )
    rows = rows.reshape(-1, inputs)
    converted = network_of(plan, inputs, window, is_calibrated=True).to(dtype)
    calibrate(converted, rows)
    converted = with_clipping(converted, clip)
    probes = Probes(reading.description, rows, dtype)
    errors = probes.errors(converted)
    if not (clip or probes.are_near(errors)):
        cure = "" if dtype == torch.float64 else "; convert it in float64"
        raise ValueError(
            f"cannot convert the network in {_name(dtype)}: the activations within a layer differ so much in "
            f"size that outputs are off by {float(errors.max()):.2g}{cure}"
        )
    return Conversion(converted, "fixed", float(errors.max()))


def _on_box(reading: TracedNetwork, box: Floats, windows: Windows) -> Conversion:
    plan, dtype = plan_for(reading), _dtype(reading)
    dense = _dense_chain(reading) if plan.levels > 1 else None
    if windows == "adaptive" and plan.levels > 1 and dense is None:
        raise ValueError("adaptive windows need a chain of dense layers and ReLU; use calibration")
    probes, errors = Probes(reading.description, points_of_box(box), dtype), [math.inf]

    def attempt(plan: Plan, kind: Literal["fixed", "adaptive"]) -> Conversion | None:
        converted = network_of(plan, len(box), WINDOW, is_calibrated=False, adapts=kind == "adaptive")
        bound_on_box(converted, box)
        try:
            found = probes.errors(converted.to(dtype))
        except ValueError:  # A value overflowed.
            return None
        errors.append(float(found.max()))
        return Conversion(converted, kind, errors[-1]) if probes.are_rounding(found) else None

    best = None if dense and windows == "adaptive" else attempt(plan, "fixed")
    if dense and windows != "fixed" and not (best and probes.is_little(best.error)):
        found = [one for one in (best, attempt(dense, "adaptive")) if one]
        best = min(found, key=lambda one: one.error, default=None)
    if best is None:
        harm = f"outputs are off by {min(errors):.2g}" if min(errors) < math.inf else "values overflow"
        cure = 'windows="adaptive", ' if windows == "fixed" and dense else ""
        wider = "" if dtype == torch.float64 else ", or float64"
        raise ValueError(
            f"cannot convert the network in {_name(dtype)}: the bounds on this box make the time windows so "
            f"long that {harm}; use {cure}calibration or a smaller box{wider}"
        )
    set_box(best.network[0], box)
    return best


def _dense_chain(reading: TracedNetwork) -> Plan | None:
    """Plan the network as a chain of dense ReLU layers, if it is one."""
    if any(layer.kind in ("convolution", "maximum", "sum") for layer in reading.steps.layers):
        return None
    plan = plan_for(reading, may_convolve=False)
    return plan if plan.is_dense_chain else None


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def box_around(x: Any) -> Floats:
    """A box for samples `[samples, inputs]` and others like them: each column's range, thrice as wide.

    >>> box_around([[0, 10], [1, 30]]).tolist()
    [[-1.0, 2.0], [-10.0, 50.0]]
    """
    rows = as_floats("x", x, torch.float64).numpy()
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise ValueError("x must hold finite samples [samples, inputs]")
    low, high = rows.min(0), rows.max(0)
    margin = np.where(high > low, high - low, np.maximum(abs(low), 1))
    return np.column_stack([low - margin, high + margin])


def _takes_images(network: nn.Module | Description, reading: TracedNetwork) -> bool:
    """Whether the network flattens its input, which a trace on flat inputs does not show."""
    if isinstance(network, Description):
        return False
    if (chain := chain_of(network)) is not None:
        return any(isinstance(layer, nn.Flatten) for layer in chain)
    if len(reading.input_shape) > 1:
        return True
    column = reading.description.inputs, 1
    try:
        return read(network, column).input_shape == column
    except ValueError:
        return False


def _checked_box(ends: Floats, inputs: int) -> Floats:
    if ends.shape[-1:] != (2,) or ends.size not in (2, 2 * inputs):
        raise ValueError(f"box has shape {list(ends.shape)}, but needs [{inputs}, 2], or one [low, high]")
    ends = np.broadcast_to(ends.reshape(-1, 2), (inputs, 2)).copy()
    if not np.isfinite(ends).all():
        raise ValueError("box must be finite, because the time windows are sized from it")
    check_box(ends, inputs)
    return ends
