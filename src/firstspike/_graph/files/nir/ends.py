"""An export keeps the layers before and after its spikes in its metadata, and this module reads them."""

import math
from typing import Any

import msgspec
import numpy as np

from firstspike._graph.files.entries import LAYER_ENTRIES, with_arrays
from firstspike._graph.operation import OPERATIONS, Operation
from firstspike._graph.ops.convolution import Convolution
from firstspike._graph.ops.spike_pool import SpikePool

_SIZED_BY = {"affine": "weight", "latency": "low", "scaling": "scale", "normalization": "mean"}
"""The last axis of this field has an entry for each input of a row, or for each channel."""


def inputs_of(encoder: list[Operation], encoded: int) -> int:
    """Find the number of inputs for a file of version 0.3, which does not state it."""
    for layer in encoder:
        if isinstance(layer, Convolution | SpikePool):
            return layer.rows * math.prod(layer.view)
        fields = vars(layer)
        if name := _SIZED_BY.get(layer.kind):
            return fields[name].shape[-1] * fields.get("rows", 1) * fields.get("positions", 1)
    return encoded


def stored_layers(stored: dict[str, Any]) -> list[Operation]:
    """Read the encoder or the decoder, whose layers have the fields of format 2."""
    layers = []
    for index in range(len(stored)):
        fields = {name: np.asarray(value).tolist() for name, value in stored[str(index)].items()}
        entry = with_arrays(msgspec.convert(fields, LAYER_ENTRIES[2][fields["type"]]), f"layer {index}", {})
        values = {name: one for name, one in msgspec.structs.asdict(entry).items() if name != "sources"}
        layers.append(OPERATIONS[fields["type"]](**values))
    return layers
