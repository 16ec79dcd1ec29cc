"""How a new classifier takes its data: standardised, coded as spikes, or as spike times."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from firstspike._graph.image_layout import has_channels, layout_of, rearranged
from firstspike._graph.legend import legend_of
from firstspike._modules.events import Events, first_and_last
from firstspike._modules.time_unit import InUnit
from firstspike._settings.training import Architecture, Model
from firstspike.lab._data.dataset import Dataset, held_out_rows
from firstspike.lab._data.network_layout import network_layout
from firstspike.network import Network, Rescale, SpikeLayer, classifier, set_legend
from firstspike.network._all_spiking import time_unit
from firstspike.network._initialization import NEEDS_DATA, calibrate_normalization

_MOST_DEVIATIONS = 10
_DEVIATIONS_TO_DEADLINE = 4
_MOST_DURATIONS_APART = 10


def usual_model(data: Dataset) -> Model:
    """The model of a user who names none. On events it must not matter when a recording's clock began."""
    return "all-spiking" if data.legend.input_kind == "events" else Architecture.model


def classifier_for(data: Dataset, architecture: Architecture, calibration: Tensor) -> Network:
    """An untrained classifier that carries the data's legend. `calibration` is some of its samples."""
    shape = architecture.image_shape or data.sample_shape
    data, calibration = replace(data, sample_shape=shape), rearranged(calibration, data.sample_shape, shape)
    # Without convolutions the shape describes only the data, as for shifts.
    architecture = replace(architecture, image_shape=shape if architecture.convolutions else None)
    if architecture.model == "all-spiking":
        given: dict[str, Any] = {"calibration": calibration, "input_kind": data.legend.input_kind}
        network = classifier(data.features, classes=data.classes, **asdict(architecture), **given)
    elif data.legend.input_kind in ("times", "events"):
        network = _spike_time_classifier(data, architecture, calibration)
    else:
        table = data.legend.input_kind == "features"
        standardize = _column_standardizer(data.train.x) if table else _pixel_standardizer(calibration)
        x = standardize(calibration)
        # Once they are standardised, the classifier could not tell that they are pixels.
        if architecture.convolutions and architecture.normalize is None and not table:
            architecture = replace(architecture, normalize=True)
        layers = classifier(data.features, classes=data.classes, calibration=x, **asdict(architecture))
        # In float32, a column such as a time stamp would lose its last digits before it is centred.
        network = Network(standardize, *layers.to(x.dtype))
    image_shape = shape if layout_of(shape) else None
    set_legend(network, replace(data.legend, image_shape=image_shape, held_out=held_out_rows(data)))
    return network.eval()


def data_for_training(network: nn.Module, data: Dataset) -> Dataset:
    """The data in the network's layout. The network's legend is brought up to date with what it learns."""
    legend, layout = legend_of(network), network_layout(network, data.sample_shape)
    # A module that was named after this very data set learns it first. Any other may know its test rows.
    is_new = legend is data.legend
    if layout is None and has_channels(data.sample_shape):
        layout = data.sample_shape
    data = replace(data, sample_shape=layout or data.sample_shape)
    held_out = held_out_rows(data) if is_new or legend.held_out else None
    if not is_new and held_out != legend.held_out:
        held_out = None
    if (layout, held_out) != (legend.image_shape, legend.held_out):
        set_legend(network, replace(data.legend if is_new else legend, image_shape=layout, held_out=held_out))
    if data.legend.input_kind == "events":
        set_legend(network, replace(legend_of(network), input_kind="events"))
    return data


def _pixel_standardizer(x: Tensor) -> Rescale:
    # One scale for all pixels: a pixel that is nearly always dark must not be blown up.
    deviation, mean = (value.expand(x.shape[1]) for value in torch.std_mean(x))
    scale = 1 / deviation.where(deviation > 0, 1)
    return Rescale(scale, -mean * scale)


def _column_standardizer(x: Tensor) -> Rescale:
    """The layer that gives each column mean 0 and deviation 1, and silences a constant one."""
    deviation, mean = torch.std_mean(x, 0)
    low, high = x.aminmax(dim=0)
    # A column that is nearly always zero must not be blown up.
    scale = (1 / deviation.maximum((high - low) / _MOST_DEVIATIONS)).where(high > low, 0)
    if not (deviation.isfinite().all() and (mean * scale).isfinite().all()):
        raise ValueError(f"the features are too large or too close together to standardise in {x.dtype}")
    return Rescale(scale, -mean * scale)


def _spike_time_classifier(data: Dataset, architecture: Architecture, calibration: Tensor) -> Network:
    """A classifier without an encoder, since no affine layer can take a spike that never comes.

    Its first thresholds, delays and deadline are in the unit of the data.
    """
    if architecture.model != "spiking" or architecture.init in NEEDS_DATA or architecture.encoder is not None:
        raise ValueError(
            "spike times go straight into a spiking layer, so they rule out the ReLU model, "
            "an encoder and the calibrated inits"
            + "; a ReLU network can take events.counts()"
            * isinstance(calibration, Events)
        )
    given, ends = calibration, data.train.x
    if isinstance(given, Events):
        calibration, ends = given.padded()[0], first_and_last(ends)
        _check_one_clock(ends)
    fired = calibration.isfinite()
    if not fired.any():
        raise ValueError("the training samples hold no spike")
    times = calibration[fired]
    centres = calibration.where(fired, torch.nan).nanmean(1, keepdim=True)
    overall = float(times.std(correction=0)) or 1.0
    unit = float((calibration - centres)[fired].std(correction=0)) or overall

    options = asdict(replace(architecture, encoder=data.features))
    layers = list(classifier(data.features, classes=data.classes, **options).to(calibration.dtype))
    start, first = next((i, layer) for i, layer in enumerate(layers) if isinstance(layer, SpikeLayer))
    # Only the inputs that spike add to the potential.
    first.assign(
        threshold=first.threshold
        * (first.response.reach(unit) / first.response.reach())
        * (fired.double().sum() / (len(fired) * data.features))
    )
    first.deadline = architecture.deadline
    if first.deadline is None:
        latest = ends.nan_to_num(posinf=-torch.inf).max()
        first.deadline = float(latest) + _DEVIATIONS_TO_DEADLINE * overall
    if first.delay is not None:
        drawn = first.delay.detach().clone()
        parametrize.register_parametrization(first, "mirrored_delay", InUnit(unit))
        first.get_parameter("parametrizations.mirrored_delay.original").detach().copy_(drawn)
    scale = times.new_full((first.out_features,), 1 / overall)
    network = Network(first, Rescale(scale, -times.mean() * scale), *layers[start + 1 :])
    calibrate_normalization(network, given)
    return network


def _check_one_clock(ends: Tensor) -> None:
    """A decoder reads times as they are, so it could learn nothing but when each recording was made."""
    starts = ends[ends[:, 0].isfinite(), 0]
    if len(starts) and starts.max() - starts.min() > _MOST_DURATIONS_APART * time_unit(ends):
        raise ValueError(
            f"the samples start at times from {starts.min():.6g} to {starts.max():.6g}, and the spiking "
            "model needs one clock; count each sample's times from its start, or use the all-spiking model"
        )
