"""The page describes its axes, and the layers that have no card, in these words."""

from collections.abc import Mapping, Sequence

import numpy as np

from firstspike._graph.description import INPUT, Description
from firstspike._graph.ops.selection import Selection
from firstspike.regions import Frame, PlaneRegions
from firstspike.regions._coordinates import coordinate_note

_MOST_NAMED = 3


def axes_text(planes: Sequence[PlaneRegions], sample_names: Sequence[object] | None) -> str:
    """Say what `a` and `b` are, as far as it holds for all the planes."""
    text, *others = {_axes_of(plane.frame, sample_names) for plane in planes}
    if others:
        text = "Each point (a, b) is one input, origin + a·u + b·v, on the plane of its own map."
    notes = sorted({coordinate_note(plane.description) for plane in planes} - {""})
    return f"{text} Inputs are in {' or '.join(notes)}, for a spike time t." if notes else text


def _axes_of(frame: Frame, sample_names: Sequence[object] | None) -> str:
    if frame.samples is not None:
        first, second, third = "ABC" if sample_names is None else sample_names
        return (
            f"Each point is one input, mixed from three samples. Axis a runs from “{first}” towards "
            f"“{second}”, and b at a right angle to it, to the side of “{third}”; both measure distance "
            "between inputs."
        )
    if np.array_equal([frame.origin, frame.u, frame.v], [[0, 0], [1, 0], [0, 1]]):
        return "The axes a and b are the network's two inputs."
    return (
        f"Each point (a, b) is one input, origin + a·u + b·v: a flat slice through the network's "
        f"{len(frame.origin):,} inputs along the chosen directions u and v."
    )


def sources_text(description: Description, names: Mapping[int, str]) -> tuple[dict[int, str], str]:
    """Say where the inputs of each layer in `names` come from, and where the outputs do.

    The other layers have no states, and are told as steps on the way.
    """
    computing = {stage.layer for stage in description.stages}
    origins, steps, reads = {INPUT: {INPUT}}, {INPUT: list[str]()}, {}
    for index, layer, sources in description.wiring():
        origins[index] = {origin for source in sources for origin in origins[source]}
        passed = [kind for source in sources for kind in steps[source]]
        if index not in names and (index in computing or isinstance(layer, Selection)):
            passed.append(layer.kind)
        steps[index] = list(dict.fromkeys(passed))
        if index in names:
            reads[index] = _path_text(origins[index], steps[index], names)
            origins[index], steps[index] = {index}, []
    last = len(description.layers) - 1
    return reads, _path_text(origins[last], steps[last], names)


def _path_text(origins: set[int], steps: list[str], names: Mapping[int, str]) -> str:
    named = [names.get(index, "the point") for index in sorted(origins)]
    start = " and ".join(named) if len(named) <= _MOST_NAMED else f"{len(named)} earlier layers"
    if steps in ([], [Selection.kind]):
        return start + ", rearranged" * bool(steps)
    kinds = "" if steps == ["affine"] else f" ({', '.join(steps)})"
    return f"{start}, after an affine map{kinds}"
