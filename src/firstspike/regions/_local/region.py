"""The one region around an input, in any dimension."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch

from firstspike._graph.description import CoordinateSystem
from firstspike._graph.evaluation import evaluate
from firstspike._graph.patterns import AffineMap, States, affine_map, by_layer, states_at
from firstspike._graph.primitives import Linear, RampNeurons
from firstspike._graph.slices import Slice, restrict
from firstspike._graph.stages import Stage
from firstspike._graph.ties import CLOSE, draws, exceeds, typical
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.progress import progress
from firstspike.regions._arguments import check_takes_silence, network_at, point
from firstspike.regions._coordinates import check_domain, coordinate_fields
from firstspike.regions._engines.rational.rectangles import BOX_EDGE
from firstspike.regions._files import write_entries
from firstspike.regions._local.gradients import Gradients, check_size
from firstspike.regions._local.summits import Reach, Summits, quotient

MAX_INEQUALITY_ENTRIES = 2**26


class _Walls(NamedTuple):
    """Half-spaces around the input. Their normals take much memory, so `outward` makes them on demand."""

    layer: int
    distances: Floats
    outward: Callable[[Indices], Floats]


@dataclass(frozen=True, eq=False)
class LocalRegion:
    """The region that holds the input `x`."""

    x: Floats
    pattern: list[np.ndarray]
    """The states of each layer that has any: causal sets `[out, in]`, units that are on, and so on."""
    affine_map: AffineMap
    distance: float
    """The Euclidean distance to the nearest change of pattern, or a lower bound: see `distance_is_exact`."""
    nearest: Floats | None
    """The nearest point of the boundary, or `None` if there is no boundary or the distance is a bound."""
    layer: int | None
    """The layer that sets the distance. The value −1 stands for `z = 0` in exponential coordinates."""
    complete: bool
    """Whether the inequalities describe all of the region, rather than a convex part of it around `x`.

    The region is complete unless a neuron is silent, fires at its deadline or has an inhibitory input in its
    causal set.
    """
    _walls: list[_Walls] = field(repr=False)
    _coordinates: dict[str, Any] = field(repr=False)

    @property
    def distance_is_exact(self) -> bool:
        """Whether `distance` is the true distance, and not a lower bound, as it always is if `complete`."""
        return self.nearest is not None or self.distance == math.inf

    @property
    def inequality_count(self) -> int:
        return sum(len(walls.distances) for walls in self._walls)

    def inequalities(self, start: int = 0, stop: int | None = None) -> tuple[Floats, Floats]:
        """Return `normals` of length one and `offsets`, such that `normals @ y <= offsets` in the region.

        There is about one row per synapse, unit or input of a maximum, the nearest to `x` first, and many are
        redundant. `start` and `stop` select rows as in a slice.

        One call returns up to 2²⁶ matrix entries, so take the rows of a large network in blocks.
        """
        distances = np.concatenate([[], *(walls.distances for walls in self._walls)])
        chosen = distances.argsort(kind="stable")[start:stop]
        if len(chosen) * len(self.x) > MAX_INEQUALITY_ENTRIES:
            raise ValueError(
                f"{len(chosen):,} inequalities in {len(self.x):,} inputs are too many for one matrix; "
                f"take up to {MAX_INEQUALITY_ENTRIES // len(self.x):,} at a time with start and stop"
            )
        normals = np.empty((len(chosen), len(self.x)))
        first = 0
        for walls in self._walls:
            rows = (first <= chosen) & (chosen < first + len(walls.distances))
            if rows.any():
                normals[rows] = walls.outward(chosen[rows] - first)
            first += len(walls.distances)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return normals, normals @ np.nan_to_num(self.x, posinf=0) + distances[chosen]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the region to a file whose name ends in `.npz` or `.json`.

        The file holds `normals`, `offsets`, `weight`, `bias`, `pattern_0`, `pattern_1`, ..., `distance`,
        `distance_is_exact` and `complete`, and in exponential coordinates `coordinates` and `tau`. **It also
        holds the input `x`,** so share it only with people who may see that.
        """
        entries = dict(zip(("normals", "offsets"), self.inequalities(), strict=True))
        entries |= {name: getattr(self, name) for name in ("x", "distance", "distance_is_exact", "complete")}
        entries |= {f"pattern_{k}": states for k, states in enumerate(self.pattern)}
        write_entries(path, entries | self.affine_map._asdict() | self._coordinates)

    def __repr__(self) -> str:
        relation = "=" if self.distance_is_exact else ">="
        return f"LocalRegion(distance{relation}{self.distance:.6g}, inequalities={self.inequality_count:,})"


def around(network: Any, x: Any, *, coordinates: CoordinateSystem = "time") -> LocalRegion:
    """Find the region around one input, with its pattern, affine map, inequalities and nearest boundary.

    The input may have any dimension, within two limits. The number of inputs times the number of weights may
    be up to 2⁴², where a convolution counts at every position. The number of inputs times the number of
    neurons and of the spikes that they hear may be up to 2²⁸. In exponential coordinates, a layer with delays
    and either negative weights or a deadline may have 2²⁶ pairs of arrivals, and 2³² pairs times inputs.

    Args:
        network: A piecewise-linear module in eval mode.
        x: An input, as a list, array or tensor, in the shape that the network takes. On a boundary the
            distance is zero, and the pattern is that of the forward pass. An input that is `+inf` never
            spikes anywhere in the region, and is in no map or inequality.
        coordinates: `"exponential"` for a purely spiking network with one finite time constant `τ`. Points
            and results are then in `z = exp(t / τ)`.

    This neuron fires at 1, before its second input arrives. Moving each input by 1 closes the gap:

    >>> from firstspike import SpikeLayer
    >>> region = around(SpikeLayer.from_values([[1, 1]], [1]), [0, 3])
    >>> region.pattern[0].tolist()
    [[True, False]]
    >>> round(region.distance, 6), region.nearest.round(6).tolist()
    (1.414214, [1.0, 2.0])
    """
    description = network_at(network, "x", x, coordinates=coordinates)
    x = point("x", x, description.inputs)
    check_takes_silence(description, x, "x")
    description.check_within(x, "x")
    check_domain(description, x[None], "x")
    view = restrict(description, x)
    check_size(view)
    states = states_at(view)
    walls, summits = _linearise(view, states)
    (distance, step), layer = _nearest_wall(walls)
    with progress("peaks of the potential", len(summits), "neurons") as bar:
        for neuron_layer, neuron in summits:
            headroom, rise = neuron.headroom()
            steepness = np.linalg.norm(rise, axis=1)
            walls += _summit_walls(neuron_layer, neuron, quotient(headroom, steepness))
            bounds = neuron.bounds(headroom, steepness, distance)
            for summit in bounds.argsort():
                if bounds[summit] < distance:
                    reach = neuron.reach(summit, bounds[summit], distance)
                    if reach.distance < distance:
                        (distance, step), layer = reach, neuron_layer
            bar.update()
    if coordinates == "exponential":
        walls.append(_finite_walls(BOX_EDGE, x, lambda rows: 0.0 - (rows[:, None] == np.arange(len(x)))))
        # Other walls may lie there too, since a spike that one input causes meets it at z = 0.
        if distance >= x.min() * (1 - CLOSE):
            (distance, step), layer = _nearest_wall(walls[-1:])
    return LocalRegion(
        x,
        list(by_layer(description, states).values()),
        affine_map(description, states, x),
        float(distance),
        None if step is None else x + step,
        layer,
        not summits,
        walls,
        coordinate_fields(description),
    )


def _linearise(view: Slice, states: States) -> tuple[list[_Walls], list[tuple[int, Summits]]]:
    """Carry each node's value, the length of its gradient, and the errors of that through the network."""
    gradients, drawn = Gradients(view, states), draws(view.description.size)
    walls: list[_Walls] = []
    summits: list[tuple[int, Summits]] = []

    def step(stage: Stage, carried: Floats) -> Floats:
        index, own, lengths = stage.index, drawn[stage.nodes], np.sqrt(gradients.squares[stage.index])
        values, source_lengths, errors = carried[0], carried[1], carried[2:].T
        if index in gradients.heard:
            spiking = _SpikingStage(stage, states[index], values, gradients.heard[index], errors, own)
            walls.append(spiking.walls())
            summits.extend((stage.layer, neuron) for neuron in spiking.summits())
            return np.vstack([spiking.time, lengths, spiking.errors.T])
        if index in gradients.margins:
            walls.append(_margin_walls(gradients, stage, values, errors))
        errors = gradients.pieces[index].errors(source_lengths, errors, lengths, own)
        return np.vstack(
            [stage.primitive.forward(torch.from_numpy(values.copy())).numpy(), lengths, errors.T]
        )

    inputs = len(view.forms)
    evaluate(view, np.vstack([view.forms[:, 0], np.ones(inputs), drawn[:inputs].T]), step)
    return walls, summits


def _margin_walls(gradients: Gradients, stage: Stage, values: Floats, errors: Floats) -> _Walls:
    margins, lengths = gradients.margins[stage.index], np.sqrt(gradients.margin_squares[stage.index])
    # Between two silent inputs there is no wall.
    gaps = np.nan_to_num(abs(margins.product(values) + margins.bias), nan=math.inf, posinf=math.inf)
    lengths = np.where(exceeds(lengths, typical(margins.product(errors))), lengths, 0)
    return _finite_walls(
        stage.layer, quotient(gaps, lengths), lambda rows: -gradients.of_margins(stage, rows)
    )


class _SpikingStage:
    """One stage of neurons, linearised at the input. An extra last source stands for the deadline."""

    def __init__(
        self, stage: Stage, causal: Mask, times: Floats, gradients: Floats, errors: Floats, drawn: Floats
    ) -> None:
        assert isinstance(stage.primitive, RampNeurons)
        layer = stage.primitive
        self.layer, self.threshold, self.drain = stage.layer, layer.threshold, layer.drain
        self.fired: Mask = causal.sum(axis=1) > 0
        end = math.inf if layer.deadline is None else layer.deadline
        arrival = np.where(layer.weight != 0, layer.arrivals(times), math.inf)
        last = ((0, 0), (0, 1))
        self.arrival = np.pad(arrival, last, constant_values=end)
        self.weight, self.causal = np.pad(layer.weight, last), np.pad(causal, last)
        self.gradients, self.sizes = np.pad(gradients, last[::-1]), np.append(typical(errors), 0)
        self.factor = None if layer.factor is None else np.pad(layer.factor, last, constant_values=1)

        total = np.where(self.fired, (layer.weight * causal).sum(axis=1) - layer.drain, 1)
        shares = layer.weight * causal / total[:, None]
        time = layer.threshold / total + (shares * np.where(causal, arrival, 0)).sum(axis=1)
        shares = shares if layer.factor is None else shares * layer.factor
        self.time, self.gradient = np.where(self.fired, time, end), shares @ gradients
        lengths, own = np.linalg.norm(gradients, axis=1), np.linalg.norm(self.gradient, axis=1)
        self.errors = Linear.dense(shares, time).errors(
            lengths, errors, own * (np.abs(layer.weight * causal).sum(axis=1) + layer.drain) / total, drawn
        )

    def walls(self) -> _Walls:
        """Find the walls within which each arrival, and the deadline, stays on its side of each spike."""
        gradient, gradients, causal = self.gradient, self.gradients, self.causal
        gaps = np.abs(self.arrival - np.where(self.fired, self.time, 0)[:, None])
        sizes = typical(self.errors)
        if self.factor is None:
            lengths = _separations(gradient, sizes, gradients, self.sizes)
        else:
            each = (_separations(gradient[[k]], sizes[[k]], *self._heard(k)) for k in range(len(sizes)))
            lengths = np.vstack(list(each))

        def outward(rows: Indices) -> Floats:
            neurons, sources = np.unravel_index(rows, causal.shape)
            factors = 1 if self.factor is None else self.factor[neurons, sources, None]
            return np.where(causal[neurons, sources], -1, 1)[:, None] * (
                gradient[neurons] - factors * gradients[sources]
            )

        return _finite_walls(self.layer, quotient(gaps, lengths * self.fired[:, None]).ravel(), outward)

    def _heard(self, neuron: int) -> tuple[Floats, Floats]:
        """Give the gradients of one neuron's arrivals, and their sizes."""
        if self.factor is None:
            return self.gradients, self.sizes
        return self.factor[neuron, :, None] * self.gradients, self.factor[neuron] * self.sizes

    def summits(self) -> list[Summits]:
        heard = np.where(self.fired[:, None], self.causal, self.arrival < math.inf)
        peaked = np.flatnonzero(
            (heard & (self.weight <= 0)).any(axis=1) & (heard & (self.weight > 0)).any(axis=1)
        )
        found: list[Summits] = []
        for neuron in peaked.tolist():
            if self.factor is not None or not found:
                own = self._heard(neuron)
                separations = _separations(*own, *own)
            # Reversed, so that the deadline comes before an arrival at the very same time.
            sources = np.flatnonzero(heard[neuron])[::-1]
            sources = sources[self.arrival[neuron, sources].argsort(kind="stable")]
            events = self.weight[neuron, sources], self.arrival[neuron, sources]
            found.append(
                Summits(*events, self.threshold[neuron], self.drain[neuron], sources, *own, separations)
            )
        return found


def _separations(first: Floats, first_sizes: Floats, second: Floats, second_sizes: Floats) -> Floats:
    """Measure the distances between two sets of gradients, with zero for those that agree up to rounding."""
    distances = scipy.spatial.distance.cdist(first, second)
    return np.where(exceeds(distances, np.add.outer(first_sizes, second_sizes)), distances, 0)


def _finite_walls(layer: int, distances: Floats, outward: Callable[[Indices], Floats]) -> _Walls:
    kept = np.flatnonzero(distances < math.inf)
    return _Walls(layer, distances[kept], lambda rows: outward(kept[rows]))


def _nearest_wall(walls: list[_Walls]) -> tuple[Reach, int | None]:
    nearest = min(
        (one for one in walls if len(one.distances)), key=lambda one: one.distances.min(), default=None
    )
    if nearest is None:
        return Reach(math.inf, None), None
    row = nearest.distances.argmin(axis=0, keepdims=True)
    normal, distance = nearest.outward(row)[0], nearest.distances[row].item()
    return Reach(distance, distance * normal / np.linalg.norm(normal)), nearest.layer


def _summit_walls(layer: int, neuron: Summits, distances: Floats) -> list[_Walls]:
    """Find walls within which each summit in time keeps its earlier events and stays below the threshold."""
    places, events = neuron.places[~neuron.late()], np.arange(len(neuron.times))
    previous, following = np.searchsorted(places, events) - 1, np.searchsorted(places, events, side="right")
    early = np.concatenate([places[previous[previous >= 0]], events[following < len(places)]])
    later = np.concatenate([events[previous >= 0], places[following[following < len(places)]]])
    first, second = neuron.sources[early], neuron.sources[later]
    swaps = quotient(neuron.times[later] - neuron.times[early], neuron.separations[first, second])
    return [
        _finite_walls(
            layer, swaps, lambda rows: neuron.gradients[first[rows]] - neuron.gradients[second[rows]]
        ),
        _finite_walls(layer, distances[: len(places)], lambda rows: neuron.headroom()[1][rows]),
    ]
