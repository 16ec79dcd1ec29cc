"""What the network's outputs do on a tiled plane: its distinct affine maps and its decisions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstspike.network.description import Affine, Description, Floats, Indices, Relu
from firstspike.regions.mesh import Mesh, Ragged
from firstspike.regions.slices import ROUNDING

NO_CLASS = -1
_POLYGONS_AT_ONCE = 1 << 14


class OutputForms(NamedTuple):
    forms: Floats
    """`[polygons, outputs, 3]` in local coordinates. A silent output has the constant `+inf`."""
    sizes: np.ndarray
    """`[polygons, outputs]`, for tolerances."""


@dataclass(frozen=True, eq=False)
class Decisions:
    """Which class wins where. Polygons that the decision boundary crosses are cut along it."""

    class_areas: Floats
    boundary: Floats
    """The decision boundary, as segments `[segments, 2 ends, 2]`."""
    polygons: Ragged
    classes: Indices
    """For each polygon here, its class, or −1 where every output is silent."""
    parents: Indices
    """For each polygon here, the polygon of the partition that it is part of."""

    def __repr__(self) -> str:
        return f"Decisions(class_areas={np.array2string(self.class_areas, precision=4, threshold=12)})"


def count_distinct(outputs: OutputForms) -> int:
    """How many different maps there are among the polygons, up to rounding."""
    silent = np.isinf(outputs.forms[..., 0])
    forms = np.where(silent[..., None], 0, outputs.forms) if silent.any() else outputs.forms
    groups = np.unique(np.packbits(silent, axis=1), axis=0, return_inverse=True)[1].reshape(-1)
    rng = np.random.default_rng(0)
    # Different maps that one random projection cannot tell apart, a second and third will.
    for _ in range(3):
        direction = rng.uniform(-1, 1, forms.shape[1:])
        value = forms.reshape(len(forms), -1) @ direction.ravel()
        slack = ROUNDING * (outputs.sizes @ abs(direction).max(1))
        order = np.lexsort([value, groups])
        apart = (np.diff(groups[order]) != 0) | (np.diff(value[order]) > slack[order][1:] + slack[order][:-1])
        groups[order] = np.concatenate([[0], apart.cumsum()])
    return int(groups.max()) + 1


def scores(description: Description, outputs: OutputForms) -> OutputForms:
    """Forms of which the largest wins: logits, a lone logit against zero, or spike times negated."""
    if not isinstance(description.layers[-1], Affine | Relu):
        return OutputForms(-outputs.forms, outputs.sizes)
    if description.outputs > 1:
        return outputs
    return OutputForms(
        np.pad(outputs.forms, [(0, 0), (1, 0), (0, 0)]), np.pad(outputs.sizes, [(0, 0), (1, 0)])
    )


def classify(mesh: Mesh, scored: OutputForms, layer: int) -> tuple[Mesh, Indices, Indices]:
    """Cut polygons until one class wins on each. Returns the parts, their classes and their parents."""
    count, owners, points = len(scored.forms), mesh.owners, mesh.points
    classes, mixed = np.empty(count, np.int64), np.empty(count, bool)
    for first in range(0, count, _POLYGONS_AT_ONCE):
        starts = mesh.starts[first : first + _POLYGONS_AT_ONCE + 1]
        span, chunk = slice(starts[0], starts[-1]), slice(first, first + len(starts) - 1)
        forms, sizes = scored.forms[owners[span]], scored.sizes[owners[span]]
        values = forms[..., 0] + forms[..., 1] * points[span, :1] + forms[..., 2] * points[span, 1:]
        best = values.max(1, keepdims=True)
        contenders = (values >= best - 2 * ROUNDING * sizes.max(1, keepdims=True)) & (values > -np.inf)
        contenders = np.logical_or.reduceat(contenders, starts[:-1] - starts[0])
        classes[chunk] = np.where(contenders.any(1), contenders.argmax(1), NO_CLASS)
        mixed[chunk] = contenders.sum(1) > 1

    parts, parents = [mesh.corners[~mixed[owners]]], np.flatnonzero(~mixed).tolist()
    lengths, winners = np.diff(mesh.starts)[~mixed].tolist(), classes[~mixed].tolist()
    rng = np.random.default_rng(0)
    for parent in np.flatnonzero(mixed).tolist():
        polygon = mesh.corners[mesh.starts[parent] : mesh.starts[parent + 1]]
        for part, winner in _tournament(polygon, scored.forms[parent], scored.sizes[parent], layer, rng):
            parts.append(part)
            parents.append(parent)
            lengths.append(len(part))
            winners.append(winner)
    return Mesh(np.concatenate(parts), np.cumsum([0, *lengths])), np.array(winners), np.array(parents)


def _tournament(
    polygon: np.ndarray, forms: Floats, sizes: Floats, layer: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, int]]:
    """Let the classes that can win on a polygon challenge in turn. A tie goes to the lower number."""
    candidates = np.flatnonzero(forms[:, 0] > -np.inf)
    values = forms[candidates] @ [np.ones(len(polygon)), polygon["x"], polygon["y"]]
    beaten = ((values[:, None] - values).max(2) < -2 * ROUNDING * sizes.max()).any(1)
    candidates = candidates[~beaten]
    parts = [(polygon, int(candidates[0]))]
    for challenger in candidates[1:].tolist():
        survivors = []
        for part, champion in parts:
            gain = forms[challenger] - forms[champion]
            lead = gain[0] + gain[1] * part["x"] + gain[2] * part["y"]
            slack = ROUNDING * (sizes[challenger] + sizes[champion]) + abs(gain[1:]).sum() * part["spread"]
            lead[abs(lead) <= slack] = 0
            if lead.max() <= 0 or lead.min() >= 0:
                survivors.append((part, challenger if lead.max() > 0 else champion))
            else:
                cut = rng.integers(2**64, dtype=np.uint64)
                survivors += [
                    (_clip(part, -lead, cut, layer), champion),
                    (_clip(part, lead, cut, layer), challenger),
                ]
        parts = survivors
    return parts


def _clip(polygon: np.ndarray, values: Floats, cut: np.uint64, layer: int) -> np.ndarray:
    kept = []
    corners = polygon[["x", "y", "cut", "spread", "layer"]].tolist()
    for k, (x, y, own_cut, spread, own_layer) in enumerate(corners):
        here, there = values[k], values[(k + 1) % len(corners)]
        next_x, next_y, _, next_spread, _ = corners[(k + 1) % len(corners)]
        if here >= 0:
            kept.append((x, y, cut, spread, layer) if here == 0 and there < 0 else corners[k])
        if min(here, there) < 0 < max(here, there):
            share = here / (here - there)
            edge_cut, edge_layer = (cut, layer) if here > 0 else (own_cut, own_layer)
            crossing = x + share * (next_x - x), y + share * (next_y - y)
            kept.append((*crossing, edge_cut, max(spread, next_spread), edge_layer))
    return np.array(kept, polygon.dtype)
