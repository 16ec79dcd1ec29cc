"""Every linear region on a segment."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.legend import Decision
from firstspike._graph.patterns import AffineMap, States, affine_map, by_layer, states_at
from firstspike._graph.slices import restrict
from firstspike._modules.silence import silent_input_error
from firstspike._support.arrays import Floats, Indices
from firstspike._support.progress import share_done
from firstspike.regions._arguments import segment, step_between
from firstspike.regions._cells import Cells, Jump
from firstspike.regions._coordinates import coarseness_of_domain
from firstspike.regions._domain import Domain, output_offset, rounded_forms
from firstspike.regions._engines import rational
from firstspike.regions._engines.assembly import assemble
from firstspike.regions._engines.estimate import estimate_line
from firstspike.regions._engines.program import THIN, has_signed_stage
from firstspike.regions._engines.walk.events import events, merge
from firstspike.regions._line_cells import class_pieces, intervals, line_jump, walked_cells
from firstspike.regions._precision import Precision, second_opinion
from firstspike.regions._questions import Questions
from firstspike.regions._questions.reducer import AnyReducer, Fresh, fed
from firstspike.regions._work import LINE_WORK, affordable_regions

LINE_LIMIT = 50_000_000
_WORTH_AN_ESTIMATE = 4_000_000
"""A network that can afford more regions is so small that its lines hardly ever have them."""


@dataclass(frozen=True, eq=False)
class LineRegions(Questions):
    """The regions on `start + s·(end − start)` for `s` from 0 to 1.

    The breakpoints cut the segment into pieces, numbered from 0. With negative weights a region may have
    several pieces; otherwise `count` is one more than the number of breakpoints.
    """

    count: int
    breakpoints: Floats
    """Sorted, and within (0, 1)."""
    region_of_piece: Indices
    """Regions are numbered as they first occur."""
    rational_breakpoints: tuple[Fraction, ...] | None
    """With `exact=True`, the breakpoints before rounding."""
    _description: Description = field(repr=False)
    _start: Floats = field(repr=False)
    _states: Callable[[int], States] = field(repr=False)
    _step: Floats = field(repr=False)
    _cells: Callable[[Domain], Iterable[Cells]] = field(repr=False)
    _spreads: Floats = field(repr=False)

    _finds_jumps = True

    def pattern(self, piece: int) -> list[np.ndarray]:
        """The states of each layer that has any: causal sets `[out, in]`, units that are on, and so on."""
        return list(by_layer(self._description, self._states(piece)).values())

    def affine_map(self, piece: int) -> AffineMap:
        """The network on a piece's region, as `weight @ x + bias` of all its inputs."""
        return affine_map(self._description, self._states(piece), self._start)

    @cached_property
    def _domain(self) -> Domain:
        description, start, step = self._description, self._start, self._step[None]
        offset = output_offset(restrict(description, start, step), start)
        return Domain(description, start, step, np.array([[0.0, 1.0]]), np.zeros(1), np.ones(1), offset)

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return fed(fresh(), self._cells(self._domain))

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return fed(fresh(), class_pieces(self._description, self._cells(self._domain)))

    @cached_property
    def _jump(self) -> Jump | None:
        return line_jump(self._cells(self._domain), self._spreads)

    def __repr__(self) -> str:
        return (
            f"LineRegions(count={self.count:,}, breakpoints={np.array2string(self.breakpoints, threshold=8)})"
        )


def line(
    network: Any,
    start: Any,
    end: Any,
    *,
    exact: bool = False,
    decision: Decision | None = None,
    coordinates: CoordinateSystem = "time",
) -> LineRegions:
    """Find every linear region on the segment from `start` to `end`, by walking from boundary to boundary.

    Args:
        network: A piecewise-linear module in eval mode.
        start: An input, as a list, array or tensor, in the shape that the network takes.
        end: Another. An input that never spikes is `+inf` in both.
        exact: Use rational arithmetic on the stored floats, which is far slower. By default the work is
            done in float64, and boundaries that coincide up to rounding are one. What float64 cannot decide
            is done in rational arithmetic all the same, or refused.
        decision: Whether the `"largest"` or the `"smallest"` output names the class, as in `plane`.
        coordinates: `"exponential"` for a purely spiking network with one finite time constant `τ`. Points
            and results are then in `z = exp(t / τ)`.
    """
    description, start, end = segment(network, start, end, coordinates)
    if decision is not None:
        description = replace(description, decision=decision)
    if exact:
        return _rational_line(description, start, end, True)
    view = restrict(description, start, step_between(start, end)[None])
    program, forms, sizes = assemble(view)
    affordable = affordable_regions(description, LINE_WORK)
    expected = (
        estimate_line(program, forms, sizes, affordable / 100) if affordable < _WORTH_AN_ESTIMATE else 0
    )
    if expected > affordable:
        raise ValueError(
            f"the line has about {expected:.1e} regions, and the limit for this network is {affordable:,}; "
            f"take a segment about {affordable / expected / 2:.1g} times as long, or count a lower bound "
            "with regions.sampled (--sampled)"
        )
    # The estimate is rough, so a walk that has begun may go on to twice that limit.
    most = min(LINE_LIMIT, 2 * affordable)
    batches, found, coarseness = [], 0, 0.0
    with share_done("regions on the line") as reach:
        for batch, reached, so_far in events(program, forms, sizes):
            coarseness = so_far
            batches.append(batch)
            found += len(batch)
            if found > most:
                raise ValueError(
                    f"the line has more than {most:,} regions, which is the limit; "
                    f"the first {reached:.2%} of it has that many, so take a shorter segment"
                )
            reach(reached)
    pieces = np.concatenate(batches)
    pieces = pieces[: merge(pieces)]
    edges, spreads = np.append(pieces["s"], 1), np.append(pieces["spread"], 0)
    widths, blurs = np.diff(edges), spreads[:-1] + spreads[1:]
    # No more can have been lost than were merged.
    thin, crowded = (
        int((widths < THIN * blurs).sum()),
        min(int((widths < 2 * blurs).sum()), found - len(pieces)),
    )
    coarseness = max(coarseness, coarseness_of_domain(description, np.array([start, end])))
    in_rationals = partial(_rational_line, description, start, end, False)
    if settled := second_opinion(
        description, Precision(len(pieces), thin, crowded, coarseness), in_rationals
    ):
        return settled
    if (silenced := pieces["silenced_layer"].max()) >= 0:
        raise silent_input_error(silenced)
    regions = number_in_order(pieces["pattern"]) if has_signed_stage(program) else np.arange(len(pieces))

    def states(piece: int) -> States:
        return states_at(view, np.array([edges[:-1][piece] + edges[1:][piece]]) / 2)

    def cells(_: Domain) -> Iterable[Cells]:
        return walked_cells(*assemble(view), edges)

    count, step = int(regions.max()) + 1, step_between(start, end)
    return LineRegions(
        count, edges[1:-1].copy(), regions, None, description, start, states, step, cells, spreads
    )


def number_in_order(hashes: np.ndarray) -> Indices:
    """Give equal values one number, counting up as they first occur."""
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse]


def _rational_line(
    description: Description, start: Floats, end: Floats, exact: bool, most: float = math.inf
) -> LineRegions:
    pieces = rational.walk_line(description, start, end, exact, most)
    numbers: dict[rational.Pattern, int] = {}
    regions = np.array([numbers.setdefault(piece.pattern, len(numbers)) for piece in pieces])
    breakpoints = tuple(Fraction(*map(int, piece.start.as_integer_ratio())) for piece in pieces[1:])
    edges = np.append(np.array([0, *breakpoints], np.float64).clip(max=np.nextafter(1, 0)), 1)
    return LineRegions(
        len(numbers),
        edges[1:-1].copy(),
        regions,
        breakpoints if exact else None,
        description,
        start,
        lambda piece: rational.states_of(description, pieces[piece].pattern),
        step_between(start, end),
        lambda domain: [intervals(edges, *rounded_forms([piece.outputs for piece in pieces], domain))],
        np.zeros(len(pieces)),
    )
