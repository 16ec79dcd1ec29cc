"""Neurons with a curved response are not piecewise linear in time, so no engine takes them."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch.nn.functional import pad

from firstspike._graph.primitives.base import Measured
from firstspike._graph.primitives.spiking import Spiking
from firstspike._graph.ties import exceeds, typical
from firstspike._support.arrays import Floats
from firstspike.neuron._response import SortedArrivals


@dataclass(frozen=True, eq=False)
class CurvedNeurons(Spiking):
    @property
    def may_jump(self) -> bool:
        """These neurons can always jump, since a potential that just misses its threshold stays silent."""
        return True

    def piece(self, states: Any) -> NoReturn:
        raise ValueError(
            f"a neuron with {self.response.title} is not piecewise linear in time; "
            "regions.sampled counts its pieces"
        )

    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        arrivals, threshold = self.arrivals(x), torch.from_numpy(self.threshold)
        end_size = abs(self.deadline or 0)
        comes = (self.weight != 0) & (arrivals < self.end)
        arrivals = np.where(comes, arrivals, self.end)
        sizes = np.where(comes, typical(errors) + abs(arrivals), end_size)
        times, order = torch.from_numpy(arrivals).sort()
        weight, size = torch.from_numpy(np.stack([self.weight, sizes])).take_along_dim(order[None], 2)
        ordered = SortedArrivals(times, pad(times[:, 1:], (0, 1), value=self.end), weight, self.end)
        found, magnitude = self.response.tied_crossing(
            ordered, threshold, pad(size, (0, 1), value=end_size), exceeds
        )

        fires, last, slope = found.fires.numpy(), found.last.numpy(), found.slope.numpy()
        time = np.where(fires, (found.last + found.lag).numpy(), self.end)
        causal = fires[:, None] & comes & (arrivals <= last[:, None])
        leads = np.where(causal, time[:, None], 0) - np.where(causal, arrivals, 0)
        pull = np.where(causal, self.weight * self.response.kernel(torch.from_numpy(leads))[1].numpy(), 0)
        rate = np.where(fires, slope, 1)
        own = np.where(fires, (threshold + magnitude).numpy() / rate + abs(time), end_size)
        return Measured(time, pull @ errors / rate[:, None] + drawn * own[:, None], causal)
