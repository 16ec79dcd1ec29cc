"""A plane and its network as the page's scripts read them, in the frame's local coordinates."""

from typing import Any

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.regions import Frame, PlaneRegions
from firstspike.regions._coordinates import coordinate_note
from firstspike.regions._plane.set_sizes import set_sizes
from firstspike.regions._plane.style import cutting_layers
from firstspike.report.explorer._network import pack_network
from firstspike.report.explorer._typed_arrays import typed
from firstspike.report.explorer._wording import sources_text


def local(frame: Frame, points: Floats) -> Floats:
    return (points - frame.anchor) / frame.unit


def rgb(colors: Floats) -> Any:
    return np.rint(255 * colors[..., :3]).astype(int).tolist()


def pack(plane: PlaneRegions) -> dict[str, Any]:
    decisions, (label, sizes) = plane.decisions, set_sizes(plane)
    groups = [decisions.polygons.flat, plane.boundaries.segments, decisions.boundary]
    points, (corners, edges, boundary) = _share_points([local(plane.frame, group) for group in groups])
    layers = cutting_layers(plane.description)
    reads, outputs = sources_text(plane.description, {index: name for index, (name, _) in layers.items()})
    return {
        "count": plane.count,
        "coordinates": coordinate_note(plane.description),
        "classShares": (decisions.class_areas / plane.areas.sum()).tolist(),
        "layers": {
            index: {"name": name, "color": rgb(color), "reads": reads[index]}
            for index, (name, color) in layers.items()
        },
        "outputs": outputs,
        "sizeLabel": label,
        "sizeRange": [sizes.min(), sizes.max()],
        "points": typed(points, "Float64"),
        "corners": typed(corners, "Int32"),
        "sides": typed(np.diff(decisions.polygons.starts), "Int32"),
        "regions": typed(plane.region_of_polygon[decisions.parents], "Int32"),
        "classes": typed(decisions.classes, "Int32"),
        "edges": typed(edges, "Int32"),
        "edgeLayers": typed(plane.boundaries.layers, "Int32"),
        "boundary": typed(boundary, "Int32"),
        "shares": typed(plane.areas / plane.areas.sum(), "Float32"),
        "sizes": typed(sizes, "Float32"),
        "network": pack_network(plane.frame.restrict(plane.description)),
    }


def _share_points(groups: list[Floats]) -> tuple[Floats, list[np.ndarray]]:
    """The distinct points, in order of first use so that the indices compress, and each group's indices."""
    points = np.concatenate([group.reshape(-1, 2) for group in groups])
    _, first, inverse = np.unique(points.view(np.complex128)[:, 0], return_index=True, return_inverse=True)
    indices = first.argsort().argsort()[inverse]
    return points[np.sort(first)], np.split(indices, np.cumsum([group.size // 2 for group in groups[:-1]]))
