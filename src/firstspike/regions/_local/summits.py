"""This module finds how far an input must move before a potential reaches the threshold at a summit.

A *summit* is a moment at which the potential can peak: an inhibitory arrival, or the deadline. As the input
moves, the potential at a summit has a kink for each arrival that passes the summit. The true distance takes
a search over subsets of those kinks, so it is bounded first, and searched for only when the kinks are few.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats, Indices

_SEARCHED_KINKS = 10
_CONFIRMED = 1e-9


class Reach(NamedTuple):
    """The distance from the input to a boundary."""

    distance: float
    step: Floats | None
    """The move that reaches the boundary. Without one, `distance` is a lower bound."""


@dataclass(frozen=True, eq=False)
class Summits:
    """One neuron's events in order of time: its arrivals, and its deadline as an event of weight zero."""

    weights: Floats
    times: Floats
    threshold: float
    drain: float
    sources: Indices
    """Each event's row in `gradients`, `sizes` and `separations`, which neurons without factors share."""
    gradients: Floats
    sizes: Floats
    separations: Floats

    @property
    def places(self) -> Indices:
        return np.flatnonzero(self.weights <= 0)

    def late(self) -> NDArray[np.bool_]:
        """Whether each summit lies after the deadline, where it does not matter yet."""
        return self.places > np.append(np.flatnonzero(self.weights == 0), len(self.weights))[0]

    def headroom(self) -> tuple[Floats, Floats]:
        """Give the threshold less the potential at each summit, and the gradient of that potential."""
        places, slope = self.places, self.weights.cumsum() - self.drain
        potential = np.append(-self.drain * self.times[0], slope[:-1] * np.diff(self.times)).cumsum()
        gradients = self.gradients[self.sources]
        earlier = np.where(np.arange(len(slope)) <= places[:, None], self.weights, 0)
        rise = slope[places, None] * gradients[places] - earlier @ gradients
        size = (
            np.abs(earlier) @ self.sizes[self.sources]
            + (np.abs(earlier).sum(1) + self.drain) * self.sizes[self.sources[places]]
        )
        rise[np.linalg.norm(rise, axis=1) <= ROUNDING * size] = 0
        return np.maximum(self.threshold - potential[places], 0), rise

    def bounds(self, headroom: Floats, steepness: Floats, limit: float) -> Floats:
        """Find for each summit a radius up to `limit` within which its potential stays below the threshold.

        A move of length `r` adds at most `r·steepness`, and more for each excitatory kink that it passes.
        """
        excitatory = self.weights > 0
        weights = self.weights[excitatory]
        waits = weights * np.abs(self.times[self.places, None] - self.times[excitatory])
        rates = weights * self.separations[np.ix_(self.sources[self.places], self.sources[excitatory])]
        radius = np.full(len(headroom), limit)
        # Newton's method from above, on a convex piecewise linear function, ends at its root.
        while True:
            passed = quotient(waits, rates) < radius[:, None]
            closer = quotient(headroom + (waits * passed).sum(1), steepness + (rates * passed).sum(1))
            if not (closer < radius).any():
                break
            radius = np.minimum(radius, closer)
        for deadline in np.flatnonzero(self.weights == 0):
            separations = self.separations[self.sources[self.places], self.sources[deadline]]
            in_time = quotient(self.times[self.places] - self.times[deadline], separations)
            radius = np.where(self.late(), np.maximum(radius, in_time), radius)
        return radius

    def reach(self, summit: int, bound: float, limit: float) -> Reach:
        """Find the nearest input, up to `limit` away, at which the neuron fires at one summit."""
        place = self.places[summit]
        headroom, rise = (values[summit] for values in self.headroom())
        waits = self.times[place] - self.times
        rates = self.gradients[self.sources[place]] - self.gradients[self.sources]
        radii = quotient(np.abs(waits), self.separations[self.sources[place], self.sources])
        within = min(limit, float(quotient(headroom, np.linalg.norm(rise))))
        kinks = np.flatnonzero((self.weights > 0) & (radii < within))
        if len(kinks) > _SEARCHED_KINKS:
            return Reach(bound, None)
        # The potential is at most the largest of the planes that passing some of these kinks gives.
        choices = np.array(list(itertools.product([0, 1], repeat=len(kinks))))
        change = choices * self.weights[kinks] * np.where(kinks < place, -1, 1)
        rises = rise + change @ rates[kinks]
        lengths = np.linalg.norm(rises, axis=1)
        lengths[
            lengths <= ROUNDING * (np.linalg.norm(rise) + np.abs(change) @ self.sizes[self.sources[kinks]])
        ] = 0
        distances = quotient(headroom - change @ waits[kinks], lengths)
        best = distances.argmin()
        if not bound * (1 - _CONFIRMED) <= distances[best] < limit:
            return Reach(max(bound, min(distances[best], limit)), None)
        step = distances[best] * rises[best] / lengths[best]
        moved = waits + rates @ step
        moment = self.times[place] + self.gradients[self.sources[place]] @ step
        fires = self.weights @ np.maximum(moved, 0) >= (self.threshold + self.drain * moment) * (
            1 - _CONFIRMED
        )
        return Reach(distances[best], step if fires and (moved[self.weights == 0] <= 0).all() else None)


def quotient(gap: Floats, rate: Floats | np.floating) -> Floats:
    """Give the distance at which a gap closes, which is infinite at a rate of zero."""
    return np.divide(gap, rate, out=np.full(np.shape(gap), np.inf), where=rate > 0)
