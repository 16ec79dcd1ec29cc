"""A network that clips holds back each spike until the window of its layer opens."""

from torch import nn

from firstspike._graph.description import INPUT
from firstspike._graph.legend import legend_of, set_legend
from firstspike._graph.operation import Fixed, Shape
from firstspike._graph.ops.clamp import Clamp
from firstspike._modules.box import FlattensImages
from firstspike._modules.converted import ConvertedNeurons
from firstspike._modules.sequence import Network, WiredNetwork
from firstspike._runtime.module_tables import pre_hooks


def with_clipping(network: Network, clip: bool) -> Network:
    """Rewire a converted network's own layers, so that a spike before its window is held or is an error."""
    wired = network if isinstance(network, WiredNetwork) else None
    modules: list[nn.Module] = []
    sources: list[tuple[int, ...]] = []
    views: list[Shape | None] = []
    moved_to = {INPUT: INPUT}

    def add(module: nn.Module, heard: tuple[int, ...], view: Shape | None = None) -> int:
        modules.append(module)
        sources.append(heard)
        views.append(view)
        return len(modules) - 1

    for index, module in enumerate(network):
        given = wired.sources[index] if wired else (index - 1,)
        heard = tuple(moved_to[one] for one in given)
        follows_neurons = given[0] != INPUT and isinstance(network[given[0]], ConvertedNeurons)
        if isinstance(module, Fixed) and isinstance(module.operation, Clamp) and follows_neurons:
            moved_to[index] = heard[0]
            continue
        moved_to[index] = add(module, heard, wired.views[index] if wired else None)
        if isinstance(module, ConvertedNeurons):
            module.strict = not clip
            if clip:
                moved_to[index] = add(Fixed(Clamp(float(module.onset))), (moved_to[index],))
    assert network.inputs is not None
    rewired = (
        WiredNetwork(modules, sources, views, network.inputs)
        if wired
        else Network(*modules, inputs=network.inputs)
    )
    for hook in pre_hooks(network):
        if isinstance(hook, FlattensImages):
            rewired.register_forward_pre_hook(hook, with_kwargs=True)
    set_legend(rewired, legend_of(network))
    return rewired.eval()
