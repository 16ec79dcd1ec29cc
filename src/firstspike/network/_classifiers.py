"""Classifiers: spiking or ReLU layers, between an affine encoder and decoder or on their own."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, get_args

import torch
from torch import Tensor, nn

from firstspike._graph.image_layout import layout_of, rearranged
from firstspike._graph.legend import InputKind, Legend, set_legend
from firstspike._modules.events import Events, check_fit
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.sequence import Network
from firstspike._modules.starting_values import draw_starting_values
from firstspike._settings.training import MAX_DEPTH, Init, Model
from firstspike._support.coercion import as_floats
from firstspike.network._all_spiking import all_spiking_layers, relu_layers, steady_layers
from firstspike.network._convolutions import Images
from firstspike.network._initialization import (
    NEEDS_DATA,
    calibrate_normalization,
    initialize_linear,
    initialize_relay,
    initialize_spiking,
    standardizer,
)
from firstspike.neuron._responses import response_of

MAX_WEIGHTS = 2**28
_CALIBRATION_IMAGES = 256
_DEADLINE_PER_LAYER = 4.0
# Init 4 leaves many weight sums near zero, and those neurons fire very late.
_GAUSSIAN_DEADLINE = 100.0


def classifier(
    inputs: int,
    widths: int | Sequence[int],
    classes: int,
    *,
    model: Model = "spiking",
    encoder: int | None = None,
    init: Init = "balanced",
    normalize: bool | None = None,
    signed: bool | None = None,
    shared: bool = False,
    delays: bool = False,
    deadline: float | None = None,
    tau_mem: float = math.inf,
    tau_syn: float = math.inf,
    dropout: float = 0.0,
    calibration: Any = None,
    convolutions: str | None = None,
    image_shape: Sequence[int] | None = None,
    input_kind: InputKind | None = None,
) -> Network:
    """A network from `[..., inputs]` to logits, or to spike times, `[..., classes]`, in training mode.

    It also takes a batch of images, such as `[batch, channels, height, width]`. An option that the chosen
    model cannot follow is refused by name.

    An all-spiking hidden layer that is as wide as the dense one before it starts as a relay, with 70% of each
    neuron's weight on its own input, and learns slowly.

    Args:
        widths: The number of neurons in each hidden layer.
        model: `"spiking"` has an affine encoder and decoder. `"all-spiking"` has neither: it codes its inputs
            as spike times, has signed weights, and the first output spike names the class. `"relu"` gives a
            twin, with `Linear` and `ReLU` in place of each hidden spiking layer. It has the same sizes and
            normalisation, and takes none of the options that concern spikes.
        encoder: The number of spike times that the encoder makes. By default the first width. With 0 or with
            convolutions, `"relu"` has none and is the twin of `"all-spiking"`.
        init: `"balanced"` trains best. The paper's Init 1 to 4 are `"lognormal"`, `"calibrated"`,
            `"unit-calibrated"` and `"gaussian"` (which is signed). A ReLU twin takes from it only the
            default of `normalize`.
        normalize: Batch-normalise before each hidden layer and the decoder. This is affine in eval
            mode, so the geometry stays exact. An all-spiking network is then made of `SteadyConv2d` and
            `SteadyLayer`, and has no delays, deadline or leak. By default it is on for `"balanced"` with an
            encoder, for convolutions of pixels and for residual blocks, and otherwise off.
        signed: Let weights be negative. By default a spiking model's are positive, unless `init` is
            `"gaussian"`. The other models are always signed.
        shared, delays, deadline, tau_mem, tau_syn: As in `SpikeLayer`. Without a `deadline`, a signed or
            leaky layer that feeds an affine one is given one.
        dropout: The share of the decoder's inputs that is dropped in training. Without an encoder, the
            share of the hidden spikes or values that each dense layer does not get.
        calibration: Some inputs `[samples, inputs]`, or images. The calibrated inits need them, and
            normalisation takes its first statistics from them, as an all-spiking network does its ranges.
            With `Events`, an all-spiking network takes events, and its thresholds suit their unit of time.
        convolutions: Layers before the dense ones, such as `"32x5,pool,64,pool"`. A convolution is
            `CHANNELS[xKERNEL][/STRIDE]`, with a kernel of 3 by default and half of it as padding. `pool`
            pools 2 × 2 windows, `global` whole channels, and `res` is a residual block of two convolutions.
        image_shape: For convolutions, that of a sample before it was flattened, such as `(3, 32, 32)`.
            By default it is that of the images in `calibration`.
        input_kind: What an all-spiking network takes: `"pixels"` from 0 to 1, of which a zero never spikes,
            `"features"` in any unit, spike `"times"` or `"events"`. By default pixels, unless
            `calibration` is not.

    >>> network = classifier(64, [32, 32], 10)
    >>> network(torch.rand(5, 64)).shape
    torch.Size([5, 10])
    """
    widths = list(widths) if isinstance(widths, Sequence) else [widths]
    for name, value, choices in (("model", model, get_args(Model)), ("init", init, get_args(Init))):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
    if convolutions and image_shape is None and len(shape := getattr(calibration, "shape", ())) > 2:
        image_shape = tuple(shape[1:])
    x = (
        None
        if calibration is None
        else _calibration_inputs(calibration, inputs, model == "all-spiking", image_shape)
    )
    response, encoded = response_of(tau_mem, tau_syn), has_encoder(model, encoder, convolutions)
    if model == "spiking" and not encoded:
        raise ValueError(
            "the spiking model needs an encoder and takes no convolutions; use the all-spiking one"
        )
    spikes, only_spikes = model != "relu", model == "all-spiking"
    is_plain = not (delays or deadline is not None or response.constants)
    has_events = isinstance(x, Events)
    _refuse_unused(
        model,
        {
            "events; use the all-spiking one, or give it events.counts()": has_events and not only_spikes,
            "convolutions or normalisation on events": has_events and bool(convolutions or normalize),
            "encoder beside convolutions or a latency code": not encoded and bool(encoder),
            f"init {init!r} without an encoder": not encoded and init != "balanced",
            "delays, deadline or leak with normalisation": only_spikes and bool(normalize) and not is_plain,
            "signed=False, since its weights always have both signs": model != "spiking" and signed is False,
            "signed=False with init 'gaussian', which is signed": init == "gaussian" and signed is False,
            "shared weights": model != "spiking" and shared,
            "delays": not spikes and delays,
            "deadline": not spikes and deadline is not None,
            "tau_mem or tau_syn": not spikes and bool(response.constants),
            "dropout without a hidden layer": bool(dropout) and not (widths or convolutions),
            "normalize=True without a hidden layer": bool(normalize) and not (widths or convolutions),
            "image_shape without convolutions": image_shape is not None and not convolutions,
            "input_kind": not only_spikes and input_kind is not None,
        },
    )
    if not encoded:
        if convolutions and image_shape is None:
            raise ValueError(
                "convolutions need the shape of an image; pass image_shape (--image-shape 3x32x32)"
            )
        images = Images(image_shape, inputs) if convolutions and image_shape else None
        steps = [] if images is None else images.steps(str(convolutions))
        sizes = {"inputs": [steps[-1].outputs if steps else inputs], "width": widths, "classes": [classes]}
        _check_sizes(sizes, 0, sum(step.weights for step in steps))
        parts = inputs, images, steps, [*widths, classes]
        kind, has_blocks = _checked_kind(input_kind, x), any(step.kind == "res" for step in steps)
        if normalize is None:
            # The weights of a steady neuron sum to zero, so a single input would leave it nothing.
            fan_ins = [step.fan_in for step in steps if step.weights] + [*sizes["inputs"], *widths]
            normalize = is_plain and (has_blocks or (bool(steps) and kind == "pixels" and min(fan_ins) > 1))
        if model == "relu":
            layers = relu_layers(*parts, normalize, dropout)
        elif normalize:
            layers = steady_layers(*parts, kind, x, dropout)
        elif has_blocks:
            raise ValueError("res needs normalisation, which rules out delays, a deadline and a leak")
        else:
            options = {"delays": delays, "deadline": deadline, **response.constants}
            layers = all_spiking_layers(*parts, kind, x, dropout, **options)
        network = Network(*layers, inputs=inputs)
        if model == "relu" and x is not None:
            calibrate_normalization(network, x[:_CALIBRATION_IMAGES], (nn.BatchNorm1d, nn.BatchNorm2d))
        if layout_of(image_shape):
            set_legend(network, Legend(image_shape=tuple(image_shape or ())))
        return network.train()
    encoder = next(iter(widths), 1) if encoder is None else encoder
    _check_sizes({"inputs": [inputs], "encoder": [encoder], "width": widths, "classes": [classes]}, 1)
    normalize = init == "balanced" if normalize is None else normalize
    signed = signed or init == "gaussian"

    network = Network(initialize_linear(nn.Linear(inputs, encoder)))

    def add_normalization(width: int) -> None:
        if normalize:
            network.append(nn.BatchNorm1d(width))

    @torch.no_grad()
    def times_so_far() -> Tensor | None:
        return network(x) if x is not None and init in NEEDS_DATA else None

    add_normalization(encoder)
    for depth, (fan_in, width) in enumerate(pairwise([encoder, *widths]), 1):
        if model == "relu":
            network.extend([initialize_linear(nn.Linear(fan_in, width)), nn.ReLU()])
        else:
            rescaled = normalize or init == "calibrated"
            limit = deadline
            if (signed or response.saturates) and limit is None and (rescaled or depth == len(widths)):
                limit = _DEADLINE_PER_LAYER * (1 if rescaled else depth)
                limit = _GAUSSIAN_DEADLINE if init == "gaussian" else limit
            options = {
                "signed": signed,
                "shared": shared,
                "delays": delays,
                "deadline": limit,
                **response.constants,
            }
            layer = SpikeLayer(fan_in, width, device="meta", **options).to_empty(
                device=torch.get_default_device()
            )
            draw_starting_values(layer, normalized=True)
            if init != "balanced":
                initialize_spiking(layer, init, times_so_far())
            elif depth > 1 and fan_in == width and not shared:
                initialize_relay(layer, len(widths))
            network.append(layer)
            if init == "calibrated" and (times := times_so_far()) is not None:
                network.append(standardizer(times))
        add_normalization(width)
    if dropout:
        network.append(nn.Dropout(dropout))
    network.append(initialize_linear(nn.Linear(widths[-1], classes)))
    if x is not None:
        calibrate_normalization(network, x)
    return network.train()


def has_encoder(model: Model, encoder: int | None, convolutions: str | None) -> bool:
    return model != "all-spiking" and encoder != 0 and not convolutions


def _refuse_unused(model: Model, unused: dict[str, bool]) -> None:
    """`unused` says of each option whether it was given although it could have no effect."""
    if names := [name for name, is_given in unused.items() if is_given]:
        raise ValueError(f"the {model} model takes no {'; and no '.join(names)}")


def _check_sizes(groups: dict[str, list[int]], least_depth: int, more_weights: int = 0) -> None:
    if not least_depth <= (depth := len(groups["width"])) <= MAX_DEPTH:
        raise ValueError(f"the depth must be from {least_depth} to {MAX_DEPTH}, not {depth}")
    for name, sizes in groups.items():
        if min(sizes, default=1) < 1:
            raise ValueError(f"{name} must be at least 1, not {min(sizes)}")
    weights = more_weights + sum(
        a * b for a, b in pairwise(size for sizes in groups.values() for size in sizes)
    )
    if weights > MAX_WEIGHTS:
        raise ValueError(f"the network would have {weights:,} weights; the limit is {MAX_WEIGHTS:,}")


def _calibration_inputs(
    calibration: Any, inputs: int, as_they_are: bool, image_shape: Sequence[int] | None
) -> Any:
    """An all-spiking network takes spikes that never come, and float64 for times or time stamps."""
    if isinstance(calibration, Events):
        check_fit(calibration, inputs)
        is_wide = calibration.dtype == torch.float64
        return calibration.to(torch.float64 if is_wide else torch.get_default_dtype())
    is_wide = as_they_are and getattr(calibration, "dtype", None) == torch.float64
    x = as_floats("calibration", calibration, torch.float64 if is_wide else torch.get_default_dtype())
    if x.ndim > 2 and x.shape[1:].numel() == inputs:
        x = rearranged(x.flatten(1), x.shape[1:], image_shape)
    if x.ndim != 2 or x.shape[1] != inputs or len(x) < 2:
        raise ValueError(f"calibration has shape {list(x.shape)}, but needs [at least 2, {inputs}]")
    if not (x.isfinite() | (x.isposinf() & as_they_are)).all():
        raise ValueError("calibration holds NaN or infinity")
    return x


def _checked_kind(kind: InputKind | None, x: Tensor | None) -> InputKind:
    if kind not in (None, *get_args(InputKind)):
        raise ValueError(f"input_kind must be one of {', '.join(get_args(InputKind))}, not {kind!r}")
    if isinstance(x, Events) and kind in (None, "events"):
        return "events"
    if isinstance(x, Events) or kind == "events":
        raise ValueError("input_kind 'events' and Events as calibration go together")
    low, high = (0.0, 1.0) if x is None else map(float, x.aminmax())
    found: InputKind = "times" if high == math.inf else "pixels" if 0 <= low <= high <= 1 else "features"
    if (kind == "pixels" and found != kind) or (kind == "features" and found == "times"):
        raise ValueError(f"the inputs run from {low:.6g} to {high:.6g}, which {kind} cannot")
    return kind or found
