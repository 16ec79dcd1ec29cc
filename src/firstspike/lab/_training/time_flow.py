"""Whether a module's inputs and outputs are spike times, by following its operations on a few samples."""

from torch import Tensor, nn

from firstspike._graph.decider import Decider
from firstspike._graph.legend import legend_of
from firstspike._graph.tracing.time_flow import Flow, Kind
from firstspike._modules.chains import TRANSPARENT, chain_of
from firstspike._modules.parameters import SpikeParameters
from firstspike._runtime.module_tables import before_compiling, has_forward_hooks
from firstspike.lab._training.devices import batch_for
from firstspike.lab._training.randomness import rehearsing

_SAMPLES = 8
_TRAINING_SAMPLES = 1024


def decider_of(network: nn.Module, x: Tensor) -> Decider:
    """The rule that names a class from what any module returns for samples like `x`."""
    stated = _stated_order(network)
    with rehearsing(network), Flow(network, fired=Kind.TIMES) as flow:
        outputs = network(_few(x, network))
    kind = flow.kind(outputs)
    if stated is None and kind is Kind.UNCLEAR:
        raise ValueError(
            f"the network passes spike times through {flow.obscured_by}, so it is unclear whether its "
            "smallest or its largest output names the class; return the times or their negatives, or set "
            "network.outputs_are_times to True or False"
        )
    smallest_wins = kind is Kind.TIMES if stated is None else stated
    # A legend says which output wins, but not what the outputs are.
    are_times = smallest_wins if legend_of(network).decision is None else kind is Kind.TIMES
    return Decider(outputs.shape[-1], smallest_wins, are_times, flow.comes_from_sigmoid(outputs))


def _stated_order(network: nn.Module) -> bool | None:
    """Whether the smallest output wins, if the network's legend, its attribute or its last layer says so."""
    if (stated := legend_of(network).decision) is not None:
        return stated == "smallest"
    uncompiled = before_compiling(network)
    last = _end_of_chain(uncompiled)
    for module in (network, uncompiled):
        if isinstance(declared := getattr(module, "outputs_are_times", None), bool):
            if last is not None and declared != isinstance(last, SpikeParameters):
                raise ValueError(
                    f"outputs_are_times is {declared}, but the network ends in {type(last).__name__}, so its "
                    f"file, geometry and certificates let the {'largest' if declared else 'first'} output "
                    "win; end it in a spiking layer for times, and in an affine one for logits, or give its "
                    "legend a decision"
                )
            return declared
    return False if isinstance(last, nn.ReLU) else None


def inputs_are_times(network: nn.Module, x: Tensor) -> bool:
    """True if the inputs go to spiking neurons as they are, so that a dropped one has to be `+inf`."""
    with rehearsing(network), Flow(network, fired=Kind.LEARNED) as flow:
        flow.mark(x := _few(x, network), Kind.TIMES)
        network(x)
    if Kind.UNCLEAR in flow.heard or (Kind.TIMES in flow.heard and flow.decodes):
        raise ValueError(
            f"the inputs reach spiking neurons, but also go through {flow.obscured_by or 'an affine layer'}, "
            "so it is unclear whether input dropout means silence or zero; drop them inside the network"
        )
    return Kind.TIMES in flow.heard


def _end_of_chain(network: nn.Module) -> nn.Module | None:
    """The last layer of a chain, which decides what its outputs mean."""
    if any(map(has_forward_hooks, network.modules())):
        return None
    return next((one for one in reversed(chain_of(network) or []) if not isinstance(one, TRANSPARENT)), None)


def _few(x: Tensor, network: nn.Module) -> Tensor:
    # In training, a module may count on the size of its batch.
    x = x[: _TRAINING_SAMPLES if network.training else _SAMPLES]
    return batch_for(network, x.clone())
