"""These functions list the causal sets that one neuron may have on a cell, and build the region of each."""

import math
from collections.abc import Iterator

from firstspike._support.arrays import Mask
from firstspike._support.progress import progress
from firstspike.regions._engines.rational.cell import Halfspace, RationalCell, Vector, dot, negated
from firstspike.regions._engines.rational.neuron import DEADLINE, Neuron, Peak
from firstspike.regions._engines.rational.rounding import divide, negligible

_SUBSETS_UP_TO = 6
"""With this many synapses or fewer, trying every subset is quicker than narrowing them down."""


def most_causal_sets(neuron: Neuron, cell: RationalCell) -> int:
    """Return the most cells that the planes `t = a_i(z)` can make."""
    return sum(math.comb(len(neuron.weights), size) for size in range(len(cell.generators[0]) + 1))


def possible_causal_sets(neuron: Neuron, cell: RationalCell) -> Iterator[list[int]]:
    """Yield the empty set, and each set that has arrived where the potential can cross the threshold.

    These are cells of the arrangement of the planes `t = a_i(z)`. A few other sets may come too.
    """
    yield []
    inputs = sorted(neuron.weights, key=lambda index: neuron.weights[index] > 0)
    if len(inputs) <= _SUBSETS_UP_TO:
        for mask in range(1, 1 << len(inputs)):
            causal = [index for place, index in enumerate(inputs) if mask >> place & 1]
            if neuron.rises(causal):
                yield causal
        return
    stack: list[tuple[RationalCell, int, list[int], float]] = [(cell.extruded(), 0, [], 1.0)]
    with progress("causal sets", 1) as bar:
        while stack:
            prism, place, causal, share = stack.pop()
            sides = []
            if place < len(inputs):
                index = inputs[place]
                after, before = prism.split(Halfspace((*negated(neuron.arrivals[index]), 1)))
                if after and neuron.weights[index] > 0:
                    # The inputs that are left only add to the potential, so it must not be too high yet.
                    after = after.clip([neuron.headroom([*causal, index], 1)])
                sides = [
                    (side, heard) for side, heard in ((after, [*causal, index]), (before, causal)) if side
                ]
            elif neuron.rises(causal) and not prism.satisfies(neuron.headroom(causal, -1)):
                yield causal
            stack += [(side, place + 1, heard, share / len(sides)) for side, heard in sides]
            bar.update(0 if sides else min(share, 1 - bar.n))


def risky_summits(neuron: Neuron, heard: list[int], harmless: Mask | None) -> list[int]:
    """Return the inhibitory inputs at whose arrival the potential might have reached the threshold."""
    return [
        index for index in heard if neuron.weights[index] < 0 and (harmless is None or not harmless[index])
    ]


def causal_region(
    neuron: Neuron, cell: RationalCell, causal: list[int], harmless: Mask | None = None
) -> list[RationalCell]:
    """Return convex parts that make up all of the cell where the neuron has this causal set."""
    heard = causal or list(neuron.weights)
    summits, risky = risky_summits(neuron, heard, None), risky_summits(neuron, heard, harmless)
    if causal:
        normals = neuron.crossing_normals(causal)
        for at, normal in normals:
            if not cell.satisfies(normal):
                inside = divide(cell, neuron.crossing(normal, causal, at))[0]
                if inside is None:
                    return []
                cell = inside
        strict = {*causal, DEADLINE}
        tied = {
            at
            for at, normal in normals
            if at in strict
            and _near(neuron, cell, normal)
            and _tied(cell, neuron.crossing(normal, causal, at))
        }
        # An arrival without which the drain would win is causal, however near the spike comes to it.
        if DEADLINE in tied or (tied and (not neuron.drain or neuron.rises(strict - tied - {DEADLINE}))):
            return []
    elif DEADLINE in neuron.arrivals:
        summits, risky = [*summits, DEADLINE], [*risky, DEADLINE]
    elif neuron.rises(heard):
        return []
    parts = [cell]
    for at in risky:
        parts = [lower for part in parts for lower in _subthreshold(neuron, part, at, heard, summits)]
    return parts


def _subthreshold(
    neuron: Neuron, cell: RationalCell, at: int, heard: list[int], summits: list[int]
) -> list[RationalCell]:
    """Return the parts of the cell where the neuron does not fire at the summit `at`."""
    peak = neuron.peak(at, heard, neuron.times_at(cell.inner_point()))
    if neuron.overshoot(peak, cell, set()) is None and not _touches(neuron, cell, peak):
        return [cell]
    # Once the order of the summits is settled, the peak is the potential itself, and convex.
    for other in reversed(summits):
        if other != at:
            later, earlier = divide(cell, neuron.later(at, other))
            if later and earlier:
                return [
                    part
                    for side in (later, earlier)
                    for part in _subthreshold(neuron, side, at, heard, summits)
                ]
            if later and other == DEADLINE:
                return [cell]
    tried: set[int] = set()
    while halfspace := neuron.overshoot(peak, cell, tried):
        inside = divide(cell, halfspace)[0]
        if inside is None:
            return []
        cell = inside
    return [] if _touches(neuron, cell, peak) else [cell]


def _touches(neuron: Neuron, cell: RationalCell, peak: Peak) -> bool:
    """Return whether a peak that never passes the threshold reaches it all over the cell, and so fires."""
    counted = peak.counted(neuron.times_at(cell.inner_point()))
    if peak.at == DEADLINE or not counted or (neuron.drain and not neuron.rises(counted)):
        return False
    below = neuron.below(counted, peak.at)
    return _near(neuron, cell, below.normal) and _tied(cell, below)


def _near(neuron: Neuron, cell: RationalCell, normal: Vector) -> bool:
    point = cell.inner_point()
    return dot(normal, point) <= neuron.near(point)


def _tied(cell: RationalCell, condition: Halfspace) -> bool:
    """Return whether a condition that holds on the cell, but is `_near` to failing, is an equality there."""
    return condition.slack is None or negligible(cell, condition)
