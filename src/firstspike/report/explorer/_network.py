"""The network on a plane, as network.js evaluates it."""

from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.primitives import ExponentialNeurons, Extreme, Kink, Linear, RampNeurons
from firstspike._graph.slices import Slice
from firstspike._graph.stages import Stage
from firstspike._graph.ties import CHANNELS, ROUNDING
from firstspike.regions._engines.leading import after_leading_stages
from firstspike.report.explorer._patterns import shown_layers
from firstspike.report.explorer._typed_arrays import table, typed


def embedded_weights(description: Description) -> int:
    """Weights, delays and the entries of patches and windows. What stages share counts once."""
    sizes: dict[int, int] = {}
    for stage in _evaluated(description.stages):
        arrays = list(
            map(_fields(description, stage).get, ("kernels", "patches", "weight", "delay", "factor"))
        )
        arrays += [stage.sources] * isinstance(stage.primitive, Extreme)
        sizes |= {id(array): array.size for array in arrays if array is not None}
    return sum(sizes.values())


def embedded_units(description: Description) -> int:
    return sum(len(stage.nodes) for stage in _evaluated(description.stages))


def pack_network(view: Slice) -> dict[str, Any]:
    start, stages = after_leading_stages(view), _evaluated(view.stages)
    shared: dict[int, tuple[int, np.ndarray]] = {}
    packed = []
    for stage in stages:
        fields = _fields(view.description, stage)
        own = {name: one for name, one in fields.items() if isinstance(one, np.ndarray)}
        places = {name: shared.setdefault(id(one), (len(shared), one))[0] for name, one in own.items()}
        packed.append(
            {name: one for name, one in fields.items() if name not in own}
            | {
                "arrays": places,
                "offset": view.offsets[stage.index],
                "firstNode": int(start.renumbered[stage.nodes[0]]),
                "units": len(stage.nodes),
                "sources": table(start.renumbered[stage.sources]),
            }
        )
    leading = len(start.forms) if stages else 0
    return {
        "rounding": ROUNDING,
        "channels": CHANNELS,
        "nodes": leading + embedded_units(view.description),
        "forms": typed(start.forms[:leading], "Float64"),
        "formSizes": typed(start.sizes[:leading], "Float64"),
        "arrays": [
            table(one) if one.dtype.kind == "i" else typed(one, "Float64") for _, one in shared.values()
        ],
        "stages": packed,
        "layers": shown_layers(view.description, stages),
    }


def _evaluated(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """From the first stage with states to the last. Forms stand for what is before, classes for the rest."""
    cutting = [stage.index for stage in stages if not stage.primitive.is_affine]
    return stages[cutting[0] : cutting[-1] + 1] if cutting else ()


def _fields(description: Description, stage: Stage) -> dict[str, Any]:
    arrays: dict[str, Any]
    match one := stage.primitive:
        case Linear():
            groups, width, taps = one.kernels.shape
            arrays = {"kernels": one.kernels, "bias": one.bias, "patches": one.patches}
            sizes = {"groups": groups, "width": width, "taps": taps}
            return {"kind": "linear", "biasSizes": one.bias_sizes, **arrays, **sizes}
        case Kink():
            constants = {"knot": one.knot, "lift": one.lift, "rest": one.rest if one.rest < np.inf else None}
            return {"kind": "hinge", "offSlopes": one.off_slopes, "onSlope": one.on_slope, **constants}
        case Extreme():
            return {"kind": "extreme", "window": one.window, "sign": one.sign}
        case RampNeurons():
            arrays = {"weight": one.weight, "threshold": one.threshold, "delay": one.delay}
            if isinstance(one, ExponentialNeurons):
                arrays |= {"drain": one.drain, "factor": one.factor, "tau": one.tau}
            return {"kind": "neurons", "deadline": one.deadline, **arrays}
    raise description.refusal(stage, "the explorer")
