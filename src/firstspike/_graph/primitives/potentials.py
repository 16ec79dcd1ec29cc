"""Lines around the potentials of spiking neurons hold at every time of a window, and for all inputs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval

if TYPE_CHECKING:
    from firstspike._graph.primitives.spiking import Spiking


class Excess(NamedTuple):
    """At the time `t`, a potential less its threshold lies within `rate · t − heard + offsets`.

    Here `heard` is a weighted sum of the input times. The tensors are `[rows, neurons]`.
    """

    rate: Tensor
    offsets: Interval
    pull: Callable[[Tensor], Tensor]
    """This turns factors `[rows, sums, neurons]` on `heard` into factors on the inputs."""
    heard: Interval
    sizes: Tensor
    """The magnitude of the terms in `heard`."""


def excess_within(
    neurons: "Spiking", x: Interval, window: Interval, arithmetic: Arithmetic, mismatch: float
) -> Excess:
    """Bound the potentials for inputs within `x`, at the finite times within `window [rows, neurons]`."""
    response, inputs = neurons.response, x.low.shape[1]
    blur = neurons.blur_of_arrivals(x, arithmetic)
    x = x.widened(blur)
    # Most inputs of an image never spike, and others come too late.
    count = max(1, int((x.low < window.high.amax(1, keepdim=True)).sum(1).max()))
    early, places = x.low.topk(count, largest=False, sorted=False)
    late, weight = x.high.gather(1, places), neurons.weight_by_input[places]
    shortest, longest = window.low[:, None] - late[..., None], window.high[:, None] - early[..., None]
    if neurons.delay is not None:
        delay = torch.from_numpy(neurons.delay).T[places]
        shortest, longest = shortest - delay, longest - delay
    slope, below, above = response.lines(shortest, longest)

    pulls, strengths = weight * slope, weight.abs()
    middle, reach = (early + late).nan_to_num(posinf=0) / 2, (late - early).nan_to_num(0, 0) / 2
    heard = (middle[:, None] @ pulls)[:, 0]
    by_input = [reach, middle.abs() + reach, blur.gather(1, places), torch.ones_like(reach)]
    reach, sizes, blurred, steepness = (torch.stack(by_input, 1) @ pulls.abs()).unbind(1)
    band = above if below is None else above - below
    offset = (weight * (above if below is None else above + below)).sum(1) / 2
    if neurons.delay is not None:
        offset = offset - (pulls * delay).sum(1)

    threshold, doubt = torch.from_numpy(neurons.threshold), neurons.doubt(arithmetic) ** 2 - 1
    longest = (window.high - early.amin(1, keepdim=True)).clamp(0, response.rise_time)
    terms = threshold * (1 + mismatch) + strengths.sum(1) * response.kernel(longest)[0]
    own = Arithmetic().of_sum(2 * inputs) * (sizes + steepness * (window.magnitude() + neurons.longest_delay))
    slack = (strengths * band).sum(1) / 2 + mismatch * threshold + doubt * terms + blurred + own

    def pull(factors: Tensor) -> Tensor:
        whole = factors.new_zeros(*factors.shape[:2], inputs)
        return whole.scatter_(2, places[:, None].expand(-1, factors.shape[1], -1), factors @ pulls.mT)

    offsets = Interval(offset - threshold, offset - threshold).widened(slack)
    return Excess(pulls.sum(1), offsets, pull, Interval(heard, heard).widened(reach + own), sizes)
