"""This module turns the events of the walk into the pieces of a line, and reports them to the driver.

Events that rounding could have put at one point form a *cluster*, which is one boundary. If a cluster is in
doubt, the stretch around it is walked again by itself. A steep form is the small difference of large terms on
a long stretch, but not on a short one, so that settles most doubts. The rest are handed on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from firstspike._modules.silence import silent_input_error
from firstspike._support.arrays import Floats, Indices, Mask, joined, rows_of
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report
from firstspike.regions._engines.program import Program
from firstspike.regions._engines.ties import STEEP
from firstspike.regions._engines.walk.steps import Steps, walk_steps
from firstspike.regions._engines.walk.wiring import Wiring, wiring_of

_SAME_PLACE = 2.0**-40
"""Events further apart than this share of a stretch are never merged without a second look."""
_MARGIN = 2.0**-16
"""Up to this share of the stretch is walked again on either side of a doubt."""
_CLUSTERS_BETWEEN = 32
"""Doubts with fewer clusters between them are walked again together."""
_MOST_HELD = 1 << 16
"""After so many events in doubt, the rest of a stretch is taken to be in doubt too."""
_DIVISIONS = 16
"""A zone that is longer than one such share of its stretch is walked again in this many stretches."""
_FEW_EVENTS, _DEEPEST, _SHORTEST = 8, 6, 2.0**-30
"""A doubt that remains in a second walk is walked once more only within these bounds."""


class Stretch(NamedTuple):
    """A stretch is a part of the line. Its `depth` is the number of walks that have covered it before."""

    low: float
    high: float
    depth: int

    def at(self, share: float) -> float:
        return self.high if share >= 1 else self.low + share * (self.high - self.low)


@dataclass(frozen=True, eq=False)
class Walker:
    """A walker finds the pieces of one program on the segment from 0 to 1.

    A stretch always begins inside a piece that was found before it. So its first event is left out, and a
    doubt's first piece must be too, unless it begins at 0.
    """

    program: Program
    forms: Floats
    sizes: Floats
    outputs: int = 0

    def reports(self, wanted: tuple[str, ...]) -> Iterator[Report]:
        """Walk the segment. The batches hold the forms of the outputs if `wanted` names `"outputs"`."""
        walker = self._watching_outputs() if "outputs" in wanted else self
        for find, reached in walker._walk(Stretch(0.0, 1.0, 0)):
            found = 0 if isinstance(find, Doubt) else len(find.events)
            yield Report(reached, found, [(0, find)] if found or isinstance(find, Doubt) else [])

    def _watching_outputs(self) -> "Walker":
        stages = self.program.stages.copy()
        stages["trailing"] = False
        return Walker(self.program._replace(stages=stages), self.forms, self.sizes, len(self.program.outputs))

    @cached_property
    def _wiring(self) -> Wiring:
        return wiring_of(self.program)

    def _walk(self, stretch: Stretch) -> Iterator[tuple[Steps | Doubt, float]]:
        constants, slopes = self.forms.T
        forms = np.column_stack([constants + stretch.low * slopes, (stretch.high - stretch.low) * slopes])
        # In exponential coordinates, any number of regions can lie within the last digit of a falling input.
        is_end_steep = self.program.stages["drained"].any() and (-forms[:, 1] > STEEP * forms.sum(1)).any()
        backlog = Backlog(stretch.low > 0, bool(is_end_steep))
        for steps, reached in walk_steps(self.program, self._wiring, forms, self.sizes, self.outputs):
            for find in backlog.add(steps, is_last=reached >= 1):
                if isinstance(find, Steps):
                    yield _on_the_line(find, stretch), stretch.at(backlog.floor)
                else:
                    yield from self._walk_again(stretch, find)
            if backlog.floor >= 1:
                return

    def _walk_again(self, outer: Stretch, zone: "Zone") -> Iterator[tuple[Steps | Doubt, float]]:
        stretch = Stretch(outer.at(zone.low), outer.at(zone.high), outer.depth + 1)
        is_worth_it = len(zone.places) > _FEW_EVENTS and outer.depth < _DEEPEST
        if (outer.depth and not is_worth_it) or stretch.high - stretch.low < _SHORTEST:
            walls, middle = np.array([[-stretch.low, 1], [stretch.high, -1]]), np.array([stretch.at(0.5)])
            yield Doubt(stretch[:2], walls, np.zeros((2, 2)), middle, 1.0), stretch.high
            return
        shares = zone.divisions() if _DIVISIONS * (zone.high - zone.low) > 1 else []
        for low, high in pairwise([stretch.low, *map(stretch.at, shares), stretch.high]):
            yield from self._walk(Stretch(low, high, stretch.depth))


def _on_the_line(steps: Steps, stretch: Stretch) -> Steps:
    """Restate the pieces of a stretch in the coordinate of the whole line."""
    (events, outputs), length = steps, stretch.high - stretch.low
    if (silenced := events["silenced_layer"].max(initial=-1)) >= 0:
        raise silent_input_error(int(silenced))
    outputs[np.isinf(outputs[..., 0]), 1:] = 0
    if length < 1:
        events["s"], events["spread"] = (
            stretch.low + length * events["s"],
            length * events["spread"] + 2.0**-53,
        )
        outputs[..., 1] /= length
        outputs[..., 0] -= stretch.low * outputs[..., 1]
        outputs[..., 2] += abs(outputs[..., 1])
    return steps


class Zone(NamedTuple):
    """A zone is a share of a stretch that is in doubt, with the places of the events that were met in it."""

    low: float
    high: float
    places: Floats

    def divisions(self) -> list[float]:
        """Choose shares of the zone that lie about evenly, each in the middle of a wide piece."""
        places, shares = (self.places - self.low) / (self.high - self.low), []
        for k in range(1, _DIVISIONS):
            # Irregular, since boundaries that the walk has missed like to lie at round numbers.
            low, high = (k - 0.3183) / _DIVISIONS, (k + 0.2718) / _DIVISIONS
            edges = np.concatenate([[low], places[slice(*places.searchsorted([low, high]))], [high]])
            shares.append(float(edges[np.diff(edges).argmax() :][:2].mean()))
        return shares


class Backlog:
    """A backlog holds the events that cannot be passed on yet, because later ones may join their cluster."""

    def __init__(self, drops_first: bool, doubts_end: bool) -> None:
        self.floor = 0.0
        """The stretch has been passed on up to this share."""
        self._held: Steps | None = None
        self._pattern: np.uint64 | None = None
        """This is the hash of the piece before the held events, unless they begin with the state at 0."""
        self._drops_first, self._doubts_end = drops_first, doubts_end

    def add(self, steps: Steps, is_last: bool) -> Iterator[Steps | Zone]:
        """Take more events, and yield in order the pieces and the zones of doubt that they complete."""
        events, outputs = steps = _end_to_end([self._held, steps] if self._held else [steps], is_last)
        if not len(events):
            return
        events["doubt"][-1] += is_last * self._doubts_end * 2.0**-50
        reach = np.maximum(events["spread"], events["doubt"])
        highs, lows = events["s"] + reach, events["s"] - np.where(reach < 1, reach, events["spread"])
        if not events["doubt"].any() and (highs[:-1] < lows[1:]).all():
            # Each event is a cluster, as nearly always.
            first = int(self._pattern is None and self._drops_first)
            self._hold(steps, len(events) - 1, highs)
            yield Steps(events[first:-1], outputs[first:-1])
            return
        highs, lows = np.maximum.accumulate(highs), np.minimum.accumulate(lows[::-1])[::-1]
        is_apart = highs[:-1] < lows[1:]
        starts = np.flatnonzero(np.concatenate([[True], is_apart, [True]]))
        is_hopeless = (
            not is_last and len(events) > _MOST_HELD and self._held and len(self._held.events) > _MOST_HELD
        )
        done, clusters = 0, len(starts) - 1
        for first, end in _runs(np.logical_or.reduceat(_is_in_doubt(events, is_apart), starts[:-1])):
            yield self._merged(steps, starts, done, first)
            done, is_open = first, end + _CLUSTERS_BETWEEN >= clusters and not is_last
            if is_open and not is_hopeless:
                break
            floor = max(self.floor, highs[starts[first] - 1]) if first else self.floor
            is_start, is_end = not first and self._pattern is None, is_open or end == clusters
            low = 0.0 if is_start else max(floor, _cut(lows[starts[first]], floor))
            self.floor = 1.0 if is_end else max(low, _cut(highs[starts[end] - 1], lows[starts[end]]))
            yield Zone(low, self.floor, events["s"][starts[first] : starts[end]])
            if is_end:
                return
            done = end
        else:
            # The last cluster may grow yet, or is the end. A stretch that is one cluster is one piece.
            last = max(clusters - 1, int(is_last and self._pattern is None))
            yield self._merged(steps, starts, done, last)
            done = last
        self._hold(steps, int(starts[done]), highs)

    def _hold(self, steps: Steps, first: int, highs: Floats) -> None:
        self._held = Steps(steps.events[first:].copy(), steps.outputs[first:].copy())
        if first:
            # Above zero, since only a zone that begins at zero repeats the first piece.
            self.floor = max(self.floor, highs[first - 1], 2.0**-100)
            self._pattern = steps.events["pattern"][first - 1]

    def _merged(self, steps: Steps, starts: Indices, first: int, end: int) -> Steps:
        """Make a piece of each cluster that changes the pattern. It begins at the most precise event."""
        events, firsts, lasts = steps.events, starts[first:end], starts[first + 1 : end + 1] - 1
        members = np.arange(starts[first], starts[end])
        by_spread = members[
            np.lexsort([events["spread"][members], np.arange(len(firsts)).repeat(lasts + 1 - firsts)])
        ]
        pieces, finest = rows_of(events, lasts), by_spread[firsts - starts[first]]
        pieces["s"], pieces["spread"] = events["s"][finest], events["spread"][finest]
        is_new = pieces["pattern"] != events["pattern"][firsts - 1]
        if first == 0 < end:
            is_new[0] = (
                not self._drops_first if self._pattern is None else pieces["pattern"][0] != self._pattern
            )
        return Steps(pieces[is_new], steps.outputs[lasts[is_new]])


def _end_to_end(batches: list[Steps], is_last: bool) -> Steps:
    """Join the events of some batches. The end of the stretch is one more event, which changes nothing."""
    if is_last:
        events, outputs = next(batch for batch in reversed(batches) if len(batch.events))
        end = events[-1:].copy()
        end["s"], end["spread"], end["doubt"] = 1, 0, 0
        batches = [*batches, Steps(end, outputs[-1:])]
    return Steps(joined([one.events for one in batches]), np.concatenate([one.outputs for one in batches]))


def _is_in_doubt(events: np.ndarray, is_apart: Mask) -> Mask:
    """Mark the events that have a doubtful tie, or are not quite at the one that they would merge with."""
    spreads = events["spread"][:-1] + events["spread"][1:]
    is_loose = ~is_apart & (np.diff(events["s"]) > np.minimum(spreads / 4, _SAME_PLACE))
    return (events["doubt"] != 0) | np.append(is_loose, False)


def _runs(in_doubt: Mask) -> list[tuple[int, int]]:
    """Return the first cluster, and the one after the last, of each run of doubts that lie close."""
    numbers = np.flatnonzero(in_doubt)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > _CLUSTERS_BETWEEN) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def _cut(edge: float, neighbour: float) -> float:
    """Choose a place between the edge of a doubt and the cluster next to it."""
    return float(edge + np.clip((neighbour - edge) / 2, -_MARGIN, _MARGIN))
