"""The same neurons on many patches are quicker as one stage, which only certificates make."""

from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives.base import Primitive
from firstspike._graph.primitives.spiking import Spiking
from firstspike._graph.relaxations import Relaxation

_NOT_FOR_ENGINES = "the engines take a stage for each patch"


@dataclass(frozen=True, eq=False)
class Repeated(Primitive):
    """The inputs come in `count` equal parts, and the units are the neurons on each part in turn."""

    neurons: Spiking
    count: int

    @property
    def units(self) -> int:
        return self.count * self.neurons.units

    @property
    def room(self) -> int:
        return self.count * self.neurons.room

    @property
    def synapses(self) -> int:
        return self.count * self.neurons.synapses

    def forward(self, x: Tensor) -> Tensor:
        return self.neurons.forward(x.unflatten(-1, (self.count, -1))).flatten(-2)

    def with_thresholds_times(self, factor: float) -> "Repeated":
        return Repeated(self.neurons.with_thresholds_times(factor), self.count)

    def bounds(self, x: Interval, arithmetic: Arithmetic, **options: Any) -> Interval:
        return Interval(*map(self._joined, self.neurons.bounds(self._parts(x), arithmetic, **options)))

    def relax(self, x: Interval, y: Interval, arithmetic: Arithmetic, **options: Any) -> Relaxation:
        if (cap := options.get("cap")) is not None:
            options["cap"] = cap.repeat_interleave(self.count, 0)
        pull, sizes, *lines = self.neurons.relax(self._parts(x), self._parts(y), arithmetic, **options)

        def pull_parts(factors: Tensor) -> Tensor:
            pulled = pull(factors.unflatten(2, (self.count, -1)).transpose(1, 2).flatten(0, 1))
            return pulled.unflatten(0, (-1, self.count)).transpose(1, 2).flatten(2)

        return Relaxation(
            pull_parts, self._joined(sizes), *(Interval(*map(self._joined, one)) for one in lines)
        )

    def _parts(self, x: Interval) -> Interval:
        return Interval(*(end.unflatten(1, (self.count, -1)).flatten(0, 1) for end in x))

    def _joined(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.units)

    def observe(self, x: Tensor) -> NoReturn:
        raise ValueError(_NOT_FOR_ENGINES)

    def measure(self, x: Any, errors: Any, drawn: Any) -> NoReturn:
        raise ValueError(_NOT_FOR_ENGINES)

    def piece(self, states: Any) -> NoReturn:
        raise ValueError(_NOT_FOR_ENGINES)
