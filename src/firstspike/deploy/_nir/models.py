"""Export to NIR, the Neuromorphic Intermediate Representation."""

from collections.abc import Sequence
from typing import overload

from torch import nn

from firstspike._graph.description import Description
from firstspike.deploy._nir.network import NirNetwork, network_to_nir
from firstspike.deploy._nir.order import NirOrder, order_to_nir
from firstspike.deploy._nir.simulators import SimulatorName
from firstspike.order._results import Solution


@overload
def to_nir(
    model: Solution, step: float | None = None, *, run: int = 0, simulator: SimulatorName = "snntorch"
) -> NirOrder: ...
@overload
def to_nir(
    model: nn.Module | Description,
    step: float | None = None,
    *,
    simulator: SimulatorName = "snntorch",
    input_shape: Sequence[int] | None = None,
) -> NirNetwork: ...
def to_nir(
    model: nn.Module | Description | Solution,
    step: float | None = None,
    *,
    run: int = 0,
    simulator: SimulatorName = "snntorch",
    input_shape: Sequence[int] | None = None,
) -> NirNetwork | NirOrder:
    """A spiking network, or one `run` of `navigate` or `solve`, as a NIR graph whose neurons fire once.

    It takes dense and convolutional spiking layers, graphs and the pooling of spikes, with any signs, leak,
    delays, steady currents and residual connections. Layers before and after them stay outside the graph.
    Any other layer between two spiking ones is refused, and so are neurons that are coupled through their
    voltages. If the legend's `input_kind` is `"events"`, each input may spike up to 10,000 times. It
    needs `firstspike[nir]`.

    Args:
        step: The model's time in one step of the simulator. By default the `time_step` with which the network
            was trained. Without one it is 1/128 of a latency code's duration, and otherwise a twentieth of a
            typical neuron's rise to its threshold, or a hundredth with events; at most a twentieth of any
            time constant, and a hundredth of the shortest rise on a steady current. For a converted network
            it is 1/768 of a window, and for an order a quarter of its least gap.
        simulator: `"snntorch"`, `"norse"` or `"rockpool"`. Their importers read NIR in different ways, and
            the graph is made for this one's own call, with its default arguments.
        input_shape: The shape of one input, such as `(1, 28, 28)`, for a module that does not show it.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> export = to_nir(race, step=0.1, simulator="norse")
    >>> export.replay(export.stimulus([[0.0, 0.5], [0.3, 0.0]])).decisions.tolist()
    [0, 1]
    """
    if isinstance(model, Solution):
        return order_to_nir(model, step, run, simulator)
    return network_to_nir(model, step, simulator, input_shape)
