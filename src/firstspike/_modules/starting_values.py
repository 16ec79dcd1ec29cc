"""The weights, thresholds and delays of a new layer or convolution."""

import math

from firstspike._modules.parameters import SpikeParameters

_WIDE = 64


def draw_starting_values(layer: SpikeParameters, *, normalized: bool = False) -> None:
    """`normalized` is for a layer between normalisations, which take out any offset or scale of its times."""
    if layer.threshold_base.is_meta:
        # There are no values to draw, and trying would import torch's compiler, which takes a second.
        return
    (outputs, *taps), empty = layer.synapse_shape, layer.threshold_base.new_empty
    inputs, variety, scale = math.prod(taps), 1.0, 1.0
    if inputs > _WIDE and not normalized:
        # A few neurons after many are often the classes, and one that starts ahead would stay ahead for long.
        variety = min(math.sqrt(max(2 * outputs, 8) / inputs), 1) if len(taps) == 1 else 1.0
        # Adam moves all the signed weights of a neuron at once, which must not turn the sign of their sum.
        scale = 2 * inputs / _WIDE if layer.signed else 1.0
    noise = empty(1 if layer.shared else outputs, inputs).normal_()
    if layer.signed:
        weight = (noise - noise.mean(-1, keepdim=True)) / inputs**0.5 + scale / inputs
    else:
        # Uneven weights keep the neurons of a deep network apart.
        weight = (2 * variety * noise).softmax(-1)
    threshold = empty(outputs).uniform_(-1 - variety**2, -1 + variety**2).exp() * (
        scale * layer.response.reach()
    )
    delay = None if layer.mirrored_delay is None else empty(outputs, *taps).uniform_(0, 0.1)
    layer.assign(weight=weight.reshape(-1, *taps), threshold=threshold, delay=delay)
