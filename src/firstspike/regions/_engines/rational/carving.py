"""Carving divides a cell by the causal set of one neuron.

We take the state at an inner point, carve out the part of the cell where that state provably holds, and
treat the remainders alike. That is quickest on a cell with few states, as most are. On others the remainders
multiply, so we change to building the region of each possible causal set.
"""

from collections.abc import Iterator
from typing import NamedTuple

from firstspike._support.arrays import Mask
from firstspike.regions._engines.rational.causal_regions import (
    causal_region,
    most_causal_sets,
    possible_causal_sets,
    risky_summits,
)
from firstspike.regions._engines.rational.cell import Halfspace, RationalCell, Vector
from firstspike.regions._engines.rational.forms import Outcome
from firstspike.regions._engines.rational.neuron import DEADLINE, Neuron, Peak, bitmask
from firstspike.regions._engines.rational.rounding import divide, negligible

_MOST_CARVES = 1000


class State(NamedTuple):
    """A state is a causal set with the conditions that ensure it. The set is empty without a spike."""

    causal: list[int]
    peaks: list[Peak]
    too_late: list[int]
    """These inhibitory inputs must arrive after the deadline."""


def neuron_outcomes(neuron: Neuron, cell: RationalCell) -> list[Outcome]:
    """Divide the cell into convex parts with one state each. Without inhibition each state gets one part."""
    sure, harmless = neuron.outlook_on(cell)
    if sure is not None:
        return [(cell, bitmask(sure), neuron.time(sure))]
    part, causal, queue = _carve(neuron, cell, harmless)
    if not queue:
        return [(part, bitmask(causal), neuron.time(causal))]
    found = {bitmask(causal): (causal, [part])}
    for _ in range(min(most_causal_sets(neuron, cell) // 2 + 2, _MOST_CARVES)):
        part, causal, remainders = _carve(neuron, queue.pop(), harmless)
        found.setdefault(bitmask(causal), (causal, []))[1].append(part)
        queue += remainders
        if not queue:
            regions = [
                (causal, _fewest(neuron, cell, causal, parts, harmless)) for causal, parts in found.values()
            ]
            break
    else:
        regions = [
            (causal, causal_region(neuron, cell, causal, harmless))
            for causal in possible_causal_sets(neuron, cell)
        ]
    return [(part, bitmask(causal), neuron.time(causal)) for causal, parts in regions for part in parts]


def state_at(neuron: Neuron, point: Vector, cell: RationalCell, harmless: Mask | None = None) -> State:
    """Return the state at a point. What ties up to rounding all over the cell counts as an exact tie."""
    weights = neuron.weights
    times = neuron.times_at(point)
    near = neuron.near(point)
    causal: list[int] = []
    charge, slope = neuron.threshold * point[0], -neuron.drain
    for index in sorted(weights, key=times.__getitem__):
        lack = charge - slope * times[index]
        if (
            lack <= near
            and neuron.rises(causal)
            and (lack <= 0 or negligible(cell, neuron.below(causal, index)))
        ):
            break
        causal.append(index)
        slope += weights[index]
        charge += weights[index] * times[index]
    fires = neuron.rises(causal)
    if fires and DEADLINE in times:
        excess = slope * times[DEADLINE] - charge
        fires = excess > 0 and not (
            excess <= near and negligible(cell, neuron.below(causal, DEADLINE).opposite())
        )
    heard = causal if fires else list(weights)
    summits = risky_summits(neuron, heard, harmless)
    too_late = []
    if not fires and DEADLINE in times:
        too_late = [index for index in summits if times[index] >= times[DEADLINE]]
        summits = [*(index for index in summits if index not in too_late), DEADLINE]
    return State(causal if fires else [], [neuron.peak(at, heard, times) for at in summits], too_late)


def _fewest(
    neuron: Neuron, cell: RationalCell, causal: list[int], parts: list[RationalCell], harmless: Mask | None
) -> list[RationalCell]:
    if len(parts) == 1:
        return parts
    return min(causal_region(neuron, cell, causal, harmless) or parts, parts, key=len)


def _carve(
    neuron: Neuron, cell: RationalCell, harmless: Mask | None
) -> tuple[RationalCell, list[int], list[RationalCell]]:
    """Return a part of the cell with one causal set, that set, and convex parts that make up the rest."""

    def violated(state: State) -> Iterator[Halfspace]:
        """Yield the conditions that fail somewhere on `part`, which shrinks between one and the next."""
        if state.causal:
            for at, normal in neuron.crossing_normals(state.causal):
                if not part.satisfies(normal):
                    yield neuron.crossing(normal, state.causal, at)
        for index in state.too_late:
            yield neuron.later(index, DEADLINE)
        for peak in state.peaks:
            tried: set[int] = set()
            while halfspace := neuron.overshoot(peak, part, tried):
                yield halfspace

    remainders = []
    part = probe = cell
    while True:
        state = state_at(neuron, probe.inner_point(), cell, harmless)
        for halfspace in violated(state):
            inside, outside = divide(part, halfspace)
            if inside is not None:
                part = inside
                if outside is not None:
                    remainders.append(outside)
            elif part is not cell:
                # The point lay on a boundary, and its state has no volume.
                probe = cell = part
                break
            else:
                # The point lay in a sliver that rounding made. Look elsewhere while there is room.
                sliver, elsewhere = probe.split(halfspace)
                if sliver is not None and elsewhere is not None:
                    probe = elsewhere
                    break
        else:
            return part, state.causal, remainders
