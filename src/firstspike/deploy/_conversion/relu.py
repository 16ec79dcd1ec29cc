"""From a ReLU network to a spiking one with the same outputs on a box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.building import build, wired
from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.legend import legend_of, set_legend
from firstspike._graph.ops import Affine, Relu
from firstspike._graph.primitives import Linear
from firstspike._graph.reading import TracedNetwork, read, read_at
from firstspike._modules.box import FlattensImages, check_box, set_box
from firstspike._modules.chains import chain_of
from firstspike._modules.sequence import Network
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_floats
from firstspike.deploy._conversion.chain import dense_chain
from firstspike.deploy._conversion.windows import adaptive_windows, fixed_windows

Windows = Literal["auto", "fixed", "adaptive"]

_FLOAT64_TOLERANCE = 1e-8
_FLOAT32_TOLERANCE = 1e-3
_PROBES_OF_A_KIND = 64
# Errors in units of the last place of the outputs' terms: what is refused, and what `auto` puts up with.
_MOST_ROUNDING = 8192
_LITTLE_ROUNDING = 64
_UNSEEN_INPUTS_FACTOR = 4


@dataclass(frozen=True, eq=False, repr=False)
class Conversion:
    """What `convert` made, and how precise it is."""

    network: Network
    windows: Literal["fixed", "adaptive"]
    error: float
    """The largest difference from the ReLU network's outputs before any softmax, on points of the box."""

    def __repr__(self) -> str:
        return f"Conversion({self.windows} windows, error={self.error:.2g})"


def from_relu(
    network: nn.Module | Description,
    box: Any,
    *,
    windows: Windows = "auto",
    input_shape: Sequence[int] | None = None,
) -> Network:
    """A spiking network with the same outputs as a ReLU network, for inputs within `box`.

    Each ReLU layer becomes a `SpikeLayer` with its weights, between an affine encoder and decoder. The
    result is float64 if the network is, and otherwise float32. It raises an error for an input outside the
    box, and so does a file that it is saved to. If rounding would change the outputs, the conversion is
    refused.

    Args:
        network: Any module that computes a chain of affine and ReLU layers. A final softmax is kept.
        box: `[[low, high], ...]` with a row for each input, or one `[low, high]` for all of them.
        windows: `"fixed"` sizes each layer's time window from bounds on the box, so that spiking layers feed
            each other directly. Those bounds grow with depth, and rounding errors with them. `"adaptive"`
            puts an affine layer between spiking ones that sizes the window for each input, and keeps its
            precision at any depth. `"auto"` is fixed where that loses little, even in float32.
        input_shape: The shape of one input, such as `(1, 28, 28)`, if neither network nor box shows it.

    >>> relu = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3)).double()
    >>> x = torch.rand(100, 2, dtype=torch.float64)
    >>> torch.allclose(from_relu(relu, [0, 1])(x), relu(x), rtol=0, atol=1e-8)
    True
    """
    return convert(network, box, windows=windows, input_shape=input_shape).network


@torch.no_grad()
def convert(
    network: nn.Module | Description,
    box: Any,
    *,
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
    ends = as_floats("box", box, torch.float64).numpy()
    # A box with a range for each input shows their shape.
    shows_shape = input_shape is None and ends.size > 2
    reading = read_at(network, ends.shape[:-1]) if shows_shape else read(network, input_shape)
    inputs = reading.description.inputs
    hidden, readout, final = dense_chain(reading)
    box = _checked_box(ends, inputs)
    double = reading.dtype == torch.float64
    dtype = torch.float64 if double else torch.float32
    probes = _Probes(hidden, readout, box, dtype)

    def attempt(kind: Literal["fixed", "adaptive"]) -> _Attempt:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                if kind == "fixed":
                    layout = fixed_windows(hidden, readout, box)
                else:
                    layout = adaptive_windows(hidden, readout, box, torch.finfo(dtype).eps)
            converted = build(layout, dtype)
            errors = probes.errors(converted)
        except ValueError:  # A value overflowed.
            return _Attempt(None, math.inf)
        error = float(errors.nan_to_num(math.inf, math.inf).max())
        return _Attempt(Conversion(converted, kind, error) if probes.allow(errors) else None, error, layout)

    deep = len(hidden) > 1
    best = attempt("adaptive" if windows == "adaptive" and deep else "fixed")
    if windows == "auto" and deep and not (best.conversion and best.error <= probes.little_error):
        other = attempt("adaptive")
        if best.conversion is None or (other.conversion and other.error < best.error):
            best = other
    if best.conversion is None or best.layout is None:
        harm = f"outputs are off by {best.error:.2g}" if math.isfinite(best.error) else "values overflow"
        cure = 'windows="adaptive" or ' if windows == "fixed" and deep else ""
        raise ValueError(
            f"cannot convert the network in {str(dtype).removeprefix('torch.')}: the bounds on this box make "
            f"the time windows so long that {harm}; use {cure}a smaller box{'' if double else ', or float64'}"
        )
    converted = best.conversion.network
    if final:
        converted = wired(
            replace(best.layout, layers=best.layout.layers + final, sources=()),
            [*converted, *(one.module(dtype) for one in final)],
        )
    set_box(converted[0], box)
    if _takes_images(network, reading):
        converted.register_forward_pre_hook(FlattensImages(inputs, reading.flatten), with_kwargs=True)
    set_legend(converted, replace(legend_of(network), decision=reading.description.decision))
    return replace(best.conversion, network=converted)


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


class _Attempt(NamedTuple):
    conversion: Conversion | None
    error: float
    layout: Description | None = None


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


class _Probes:
    """Points of the box, with the ReLU network's outputs there."""

    def __init__(self, hidden: list[Affine], readout: Affine, box: Floats, dtype: torch.dtype) -> None:
        low, high = box.T
        draws = np.random.default_rng(0).random((_PROBES_OF_A_KIND, len(box)))
        shares = np.vstack([draws, draws.round(), draws**8, 0 * low, 0 * low + 0.5, 0 * low + 1])
        points = np.vstack([(1 - shares) * low + shares * high, np.clip(0, low, high)])
        self.points = torch.from_numpy(points).to(dtype)
        layers = tuple(one for layer in hidden for one in (layer, Relu()))
        x = evaluate(Description(len(box), layers), self.points.double())
        last = Linear.dense(readout.weight, readout.bias)
        self.outputs, terms = last.forward(x), last.absolute.forward(x).amax(1)
        self.last_place = torch.finfo(dtype).eps * terms
        self.little_error = _LITTLE_ROUNDING * float(self.last_place.median())

    def errors(self, converted: Network) -> Tensor:
        return (converted(self.points) - self.outputs).abs().amax(1)

    def allow(self, errors: Tensor) -> bool:
        if self.points.dtype == torch.float64:
            floor = _FLOAT64_TOLERANCE / _UNSEEN_INPUTS_FACTOR
        else:
            floor = min(_FLOAT32_TOLERANCE, _MOST_ROUNDING * float(self.last_place.mean()))
        return bool((errors <= (_MOST_ROUNDING * self.last_place).clamp(min=floor)).all())
