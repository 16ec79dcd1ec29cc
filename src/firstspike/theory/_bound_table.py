"""Every bound that applies to one architecture."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import MAX_EMAX, Context
from itertools import pairwise
from typing import Literal

from firstspike.theory import _bounds

Side = Literal["lower", "upper", "exact"]
Family = Literal["positive weights", "shared weights", "shared weights and delays", "ReLU"]


@dataclass(frozen=True)
class Bound:
    """A bound on the most regions that the first `layers` layers of a network of this family can make.

    Later layers only add regions, so a lower bound also holds for the whole network.
    """

    statement: str
    side: Side
    family: Family
    layers: int
    value: int
    in_paper: bool = True
    """Whether the paper proves the bound. If not, docs/open-questions.md or polytope-calculus.md does."""

    @property
    def readable(self) -> str:
        """The value in full up to 15 digits, and beyond that to four significant digits."""
        if self.value < 10**15:
            return f"{self.value:,}"
        context = Context(Emax=MAX_EMAX)
        dropped = max(self.value.bit_length() - 64, 0)
        return f"≈ {context.multiply(self.value >> dropped, context.power(2, dropped)):.3e}"

    @property
    def log10(self) -> float | None:
        return math.log10(self.value) if self.value else None

    def __repr__(self) -> str:
        return f"Bound({self.statement}, {self.side}, {self.family}, layers={self.layers}: {self.readable})"


def bounds(architecture: Sequence[int]) -> tuple[Bound, ...]:
    """All bounds for `(inputs, width, width, ...)`, with up to 10^8 synapses. The paper's come first."""
    sizes = _bounds.checked_architecture(architecture)
    return (*_from_the_paper(sizes), *_proved_here(sizes))


def best_bound(architecture: Sequence[int], side: Literal["lower", "upper"], in_paper: bool = False) -> int:
    """The tightest bound for positive weights and no delays, or the tightest of the paper's."""
    if side not in ("lower", "upper"):
        raise ValueError(f"side must be 'lower' or 'upper', not {side!r}")
    sizes = _bounds.checked_architecture(architecture)
    known = [
        one for one in (_from_the_paper(sizes) if in_paper else bounds(sizes)) if one.side in (side, "exact")
    ]
    if side == "lower":
        return max(one.value for one in known if one.family != "ReLU")
    return min(
        one.value for one in known if one.family == "positive weights" and one.layers == len(sizes) - 1
    )


def _from_the_paper(sizes: tuple[int, ...]) -> Iterator[Bound]:
    d, m = sizes[:2]
    depth = len(sizes) - 1
    yield Bound("Proposition 6.1", "lower", "positive weights", 1, _bounds.naive_bound(d))
    yield Bound("Proposition 6.1", "upper", "positive weights", 1, _bounds.naive_bound(d, m))
    yield Bound("Proposition 6.2", "upper", "positive weights", 1, _bounds.arrangement_bound(d, m))
    if d >= 2:
        yield Bound("Proposition 6.3", "lower", "positive weights", 1, _bounds.general_position_bound(d, m))
    yield Bound("Proposition 6.4", "exact", "shared weights", 1, _bounds.shared_count(d, m))
    yield Bound("Section 6.4", "exact", "ReLU", 1, _bounds.relu_count(d, m))
    yield Bound("Theorem 7.1", "upper", "positive weights", depth, _bounds.deep_bound(sizes))
    if folded := _foldable(sizes):
        yield Bound(
            "Theorem 7.2", "lower", "positive weights", len(folded) - 1, _bounds.folding_bound(folded)
        )
    yield Bound("Theorem 7.3", "upper", "shared weights", depth, _bounds.shared_deep_bound(sizes))


def _proved_here(sizes: tuple[int, ...]) -> Iterator[Bound]:
    depth = len(sizes) - 1
    rows: list[tuple[str, Side, Family, int, int]] = []
    if (maximum := _bounds.exact_maximum(*sizes[:2])) is not None:
        rows.append(("Small layers", "exact", "positive weights", 1, maximum))
    if sizes[0] == 4:
        rows.append(("Four inputs", "lower", "positive weights", 1, _bounds.four_input_bound(sizes[1])))
    layer_bounds: dict[str, Callable[[int, int], int]] = {}
    if max(sizes[:-1]) <= _bounds.MAX_SUBLAYER_INPUTS:
        layer_bounds["Sub-layers"] = _bounds.sublayer_bound
    if all(min(pair) <= _bounds.MAX_NESTED_SIDE for pair in pairwise(sizes)):
        layer_bounds["Nested sets"] = _bounds.nested_bound
        if depth > 1:
            layer_bounds["Least for each layer"] = _layer_bound
    for name, bound in layer_bounds.items():
        rows.append((name, "upper", "positive weights", depth, _bounds.over_layers(bound, sizes)))
    if min(folded := _foldable(sizes), default=0) >= 4:
        pairs = max(
            range(2, min(folded) // 2 + 1),
            key=lambda pairs: pairs * sum(math.log(width // pairs - 1) for width in folded[1::2]),
        )
        count = _bounds.folding_bound(folded, pairs)
        rows.append(("Parallel folds", "lower", "positive weights", len(folded) - 1, count))
    if depth > 1:
        count = _bounds.over_layers(_bounds.shared_count, sizes)
        rows.append(("Shared delays", "upper", "shared weights and delays", depth, count))
    if depth > 1 and sizes[0] == 2:
        rows.append(
            ("Monotone gaps", "upper", "shared weights", depth, _bounds.shared_two_input_bound(sizes[1:]))
        )
    return (Bound(*row, in_paper=False) for row in rows)


def _layer_bound(inputs: int, width: int) -> int:
    known = [_bounds.nested_bound, _bounds.arrangement_bound]
    if inputs <= _bounds.MAX_SUBLAYER_INPUTS:
        known.append(_bounds.sublayer_bound)
    return _bounds.exact_maximum(inputs, width) or min(bound(inputs, width) for bound in known)


def _foldable(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The longest start of the architecture that Theorem 7.2 covers, which may be nothing."""
    wide = sizes.index(1) if 1 in sizes else len(sizes)
    folds = (wide - 1) // 2
    return sizes[: 2 * folds + 1] if folds > 0 else ()
