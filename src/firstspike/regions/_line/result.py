"""The regions on a segment."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from firstspike._graph.patterns import States, states_at
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._cells import Jump
from firstspike.regions._domain import Domain
from firstspike.regions._engines.rational import states_of
from firstspike.regions._engines.rational.segments import Piece
from firstspike.regions._hashes import number_in_order
from firstspike.regions._line.cells import class_pieces, line_jump, visit_cells
from firstspike.regions._line.search import LineSearch, SettledSteps
from firstspike.regions._questions.reducer import AnyReducer, Fresh, fed
from firstspike.regions._result import Regions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LineRegions(Regions):
    """The regions on `start + s·(end − start)` for `s` from 0 to 1.

    The breakpoints cut the segment into pieces, numbered from 0. With negative weights a region may have
    several pieces; otherwise `count` is one more than the number of breakpoints.

    A saved file holds `breakpoints`, `region_of_piece`, and the two inputs `start` and `end` themselves.
    """

    breakpoints: Floats
    """The values of `s` at which the pattern changes. They are sorted, and lie within (0, 1)."""
    region_of_piece: Indices
    """The region that each piece belongs to. Regions are numbered as they first occur."""
    rational_breakpoints: tuple[Fraction, ...] | None
    """With `exact=True`, the breakpoints before rounding."""

    _search: LineSearch
    _finds_jumps = True

    def __init__(self, search: LineSearch) -> None:
        self._search, self.description = search, search.description
        batches, self._settled, first = search.collect(lambda batch: batch), dict[int, Piece](), 0
        for batch in batches:
            if isinstance(batch, SettledSteps):
                self._settled |= enumerate(batch.pieces, first)
            first += len(batch.events)
        # Rounding to the coordinate of the whole line must not undo their order.
        self.breakpoints = np.maximum.accumulate(np.concatenate([one.events["s"] for one in batches])[1:])
        self.region_of_piece = np.arange(first)
        if search.is_signed:
            self.region_of_piece = number_in_order(np.concatenate([one.events["pattern"] for one in batches]))
        self.count, self.rational_breakpoints = int(self.region_of_piece.max()) + 1, None
        if search.exact:
            starts = [piece.start for piece in self._settled.values()][1:]
            self.rational_breakpoints = tuple(Fraction(*map(int, one.as_integer_ratio())) for one in starts)

    def plot(self, *, class_names: Sequence[object] | None = None) -> "Figure":
        """Draw the first 20 outputs along the line above its boundaries, and return the Matplotlib figure.

        A curve breaks where its output jumps or is silent. Past 4,096 pieces it shows the output's range in
        each of so many columns, and past 200 a histogram shows the boundaries. The line is walked again.
        """
        from firstspike.regions._line.figure import outputs_figure

        return outputs_figure(self, class_names)

    def _facts(self) -> tuple[str, dict[str, object]]:
        shown = ", ".join(f"{s:.6g}" for s in self.breakpoints[:5]) + ", …" * (len(self.breakpoints) > 5)
        return self._table(
            "on a line", {"Pieces": f"{len(self.region_of_piece):,}", "Breakpoints": shown or "none"}
        )

    @property
    def _origin(self) -> Floats:
        return self._search.start

    @cached_property
    def _domain(self) -> Domain:
        return self._search.domain

    def _states(self, k: int) -> States:
        k = range(len(self.region_of_piece))[k]
        if k in self._settled:
            return states_of(self.description, self._settled[k].pattern)
        low, high = (
            self.breakpoints[k - 1] if k else 0,
            self.breakpoints[k] if k < len(self.breakpoints) else 1,
        )
        return states_at(self._search.view, np.array([low + high]) / 2)

    def _entries(self, suffix: str) -> dict[str, Any]:
        ends = super()._entries(suffix) | {"start": self._search.start, "end": self._search.end}
        return ends | {"breakpoints": self.breakpoints, "region_of_piece": self.region_of_piece}

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        reducer = fresh()
        visit_cells(self._search, lambda cells, _: reducer.add(cells))
        return reducer

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        reducer = fresh()
        visit_cells(self._search, lambda cells, _: fed(reducer, class_pieces(self.description, cells)))
        return reducer

    @cached_property
    def _jump(self) -> Jump | None:
        return line_jump(self._search)

    def __repr__(self) -> str:
        return (
            f"LineRegions(count={self.count:,}, breakpoints={np.array2string(self.breakpoints, threshold=8)})"
        )
