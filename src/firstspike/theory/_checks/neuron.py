"""Section 4, against the simulated neuron, the enumerator and Qhull."""

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from firstspike import regions, theory
from firstspike._support.arrays import Floats
from firstspike.network import Network
from firstspike.theory._checks.claim import Measurement, all_hold, claim, claims_among, count, heard, outputs

_ROUNDING = 1e-9


def _neuron(rng: Generator, inputs: int) -> tuple[Floats, float, Network]:
    weight, threshold = rng.lognormal(sigma=0.5, size=inputs), rng.lognormal(sigma=0.5)
    return weight, threshold, theory.shared_network(weight, [threshold])


def _hull(weight: Floats, threshold: float) -> tuple[ConvexHull, dict[frozenset[int], float]]:
    """Qhull's hull without the first coordinate, which the rest fix, and how far up each facet faces."""
    points = theory.lifted_polytope(weight, threshold).vertices[:, 1:]
    hull = ConvexHull(points)
    on_plane = np.abs(hull.equations[:, :-1] @ points.T + hull.equations[:, -1:]) < _ROUNDING
    facets = (frozenset(np.flatnonzero(row).tolist()) for row in on_plane)
    return hull, dict(zip(facets, hull.equations[:, -2], strict=True))


@claim("Proposition 4.1", "inputs at which the least piece is the spike time")
def _least_piece(rng: Generator) -> Measurement:
    weight, threshold, network = _neuron(rng, 6)
    t = rng.normal(size=(500, 6))
    least = theory.pieces(weight, threshold).values(t).min(axis=1)
    return all_hold(np.abs(least - outputs(network, t)[:, 0]) < _ROUNDING)


@claim("Equation 8", "inputs that lie in the region of their causal set alone")
def _regions(rng: Generator) -> Measurement:
    weight, threshold, network = _neuron(rng, 4)
    t = rng.normal(size=(500, 4))
    parts = [theory.causal_region(weight, threshold, one) for one in theory.pieces(weight, threshold).sets]
    inside = np.array([part.contains(t) for part in parts]).T
    homes = [tuple(parts[k].causal_set for k in np.flatnonzero(row)) for row in inside]
    return all_hold([home == sets for home, sets in zip(homes, heard(network, t), strict=True)])


@claim("Remark 4.1", "regions of a neuron with 5 inputs")
def _region_count(rng: Generator) -> Measurement:
    weight, threshold, network = _neuron(rng, 5)
    return count(network), "=", len(theory.pieces(weight, threshold))


@claim("Equation 39", "distinct hyperplanes of the essential arrangement, 5 inputs")
def _hyperplanes(rng: Generator) -> Measurement:
    essential = theory.arrangement(*_neuron(rng, 5)[:2]).essential()
    return len(np.unique(essential.normals.round(9), axis=0)), "=", theory.hyperplane_count(5)


@claim("Lemma 4.1, Proposition 4.2", "cells mapped to the simulated causal set, 3 inputs")
def _cells(rng: Generator) -> Measurement:
    weight, threshold, network = _neuron(rng, 3)
    cells = theory.arrangement_cells(weight, threshold)
    pairs = zip(cells.causal_sets, heard(network, cells.points), strict=True)
    return all_hold([(mapped,) == simulated for mapped, simulated in pairs])


@claim("Theorem 4.1", "vertices of the lifted polytope by Qhull, 5 inputs")
def _vertices(rng: Generator) -> Measurement:
    hull, _ = _hull(*_neuron(rng, 5)[:2])
    return len(hull.vertices), "=", theory.naive_bound(5)


@claim("Theorem 4.1", "points at which Qhull's upper hull is min p/λ")
def _upper_hull(rng: Generator) -> Measurement:
    weight, threshold, _ = _neuron(rng, 4)
    planes = _hull(weight, threshold)[0].equations
    planes = planes[planes[:, -2] > _ROUNDING]
    p = -rng.dirichlet(np.ones(4), 200)
    height = (-(p[:, 1:] @ planes[:, :-2].T + planes[:, -1]) / planes[:, -2]).min(axis=1)
    return all_hold(np.abs(height - theory.lifted_polytope(weight, threshold).height(p)) < _ROUNDING)


@claim("Theorem 4.2", "shuffled point sets recognised, and rejected once a point moves")
def _recognition(rng: Generator) -> Measurement:
    outcomes = []
    for inputs in rng.integers(2, 7, 50):
        weight, threshold, _ = _neuron(rng, inputs)
        points = rng.permutation(theory.lifted_polytope(weight, threshold).vertices)
        ratios = theory.recognise_neuron(points).ratios
        points[0, -1] *= 1.001
        recovered = ratios is not None and np.allclose(ratios, weight / threshold)
        outcomes.append(recovered and not theory.recognise_neuron(points))
    return all_hold(outcomes)


@claim("Theorem 4.3", "cells that are exactly Qhull's upper faces, 4 inputs")
def _subdivision(rng: Generator) -> Measurement:
    weight, threshold, _ = _neuron(rng, 4)
    _, facets = _hull(weight, threshold)
    faces = {facet for facet, upward in facets.items() if upward > _ROUNDING}
    for _ in weight:
        faces |= {face & facet for face in faces for facet in facets if face & facet}
    sets = theory.lifted_polytope(weight, threshold).sets
    cells = {frozenset(map(sets.index, cell.sets)) for cell in theory.subdivision(weight, threshold).cells}
    return len(cells & faces), "=", len(cells | faces)


@claim("Corollary 4.1", "dual cells on which just the cell's pieces are least")
def _dual_cells(rng: Generator) -> Measurement:
    weight, threshold, network = _neuron(rng, 4)
    pieces, subdivision = theory.pieces(weight, threshold), theory.subdivision(weight, threshold)
    t = np.array([subdivision.dual(cell).point for cell in subdivision.cells])
    active = np.abs(pieces.values(t) - outputs(network, t)) < _ROUNDING
    pairs = zip(active, subdivision.cells, strict=True)
    return all_hold([{pieces.sets[k] for k in np.flatnonzero(row)} == set(cell.sets) for row, cell in pairs])


@claim("Corollary 4.1", "adjacent pairs that are exactly the enumerator's, 4 inputs")
def _adjacency(rng: Generator) -> Measurement:
    weight, threshold, network = _neuron(rng, 4)
    found = regions.space(network, exact=True)
    sets = heard(network, np.array([region.point for region in found.regions]))
    enumerated = {frozenset(sets[a] + sets[b]) for a, b in found.adjacency}
    stated = set(map(frozenset, theory.subdivision(weight, threshold).adjacency))
    return len(enumerated & stated), "=", len(enumerated | stated)


CLAIMS = claims_among(globals())
