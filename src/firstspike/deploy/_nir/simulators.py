"""An exported graph in snnTorch, Norse or Rockpool, one step at a time."""

import contextlib
import copy
import io
import os
import warnings
from collections import deque
from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from firstspike._runtime.random_stream import Stream
from firstspike._support.extras import optional
from firstspike.deploy._nir.dialects import (
    WAITING,
    as_rockpool_reads,
    in_one_path,
    with_delays_as_loops,
    with_dt,
)
from firstspike.deploy._nir.graph import DT, INHIBITION

SimulatorName = Literal["snntorch", "norse", "rockpool"]


class Simulator:
    """A graph from `to_nir` in another simulator. Call it on each frame, and it returns the output spikes.

    A `Simulator` uses the simulator's own importer and neurons. It keeps the state of one run, so make a new
    one for the next. No importer has NIR's `Delay` node, so delays are added here.

    Args:
        graph: A `.nir` file or a `nir.NIRGraph`. One that was made for snnTorch runs in all three.
        name: `"snntorch"`, `"norse"` or `"rockpool"`. Each needs the extra of that name, and `nir`. The
            default is the simulator for which the graph was made.

    >>> from firstspike import SpikeLayer, to_nir
    >>> export = to_nir(SpikeLayer.from_values([[1.0]], [1]), step=0.3)
    >>> simulator = Simulator(export.graph)
    >>> [int(simulator(frame)) for frame in export.stimulus([[0.0]]).frames()]
    [0, 0, 0, 1, 0, 0, 0]
    """

    spikes: dict[str, Tensor]
    """The spikes of each population in the last step, `[samples, size]`."""

    def __init__(self, graph: Any, name: SimulatorName | None = None) -> None:
        nir = optional("nir")
        graph = nir.read(graph) if isinstance(graph, str | os.PathLike) else graph
        self._importer = importer(name := name or simulator_of(graph))
        is_made_for_it = name == simulator_of(graph)
        # The importers edit their argument.
        graph = copy.deepcopy(graph) if is_made_for_it else _in_dialect(graph, name)
        delays = {key: node for key, node in graph.nodes.items() if isinstance(node, nir.Delay)}
        # Each delay follows a node of weights, whose outputs wait instead.
        before = {target: source for source, target in graph.edges if target in delays}
        graph.edges = [(before.get(one, one), target) for one, target in graph.edges if target not in delays]
        graph.nodes = {key: node for key, node in graph.nodes.items() if key not in delays}
        # They print, warn of each other, and draw weights that they then replace.
        with (
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore", category=DeprecationWarning),
            Stream(0).drawing(),
        ):
            self.module: nn.Module = self._importer.load(graph)
        if self._importer.goes_depth_first and not is_made_for_it:
            _put_in_order(self.module, graph)
        self.spikes, self._state = {}, None
        for key, node in delays.items():
            steps = round(node.delay.max() / self._importer.dt)
            self.module.get_submodule(before[key]).register_forward_hook(_Delay(steps))
        for key in graph.metadata["offsets"]:
            self.module.get_submodule(key).register_forward_hook(self._recorder(key))

    @torch.no_grad()
    def __call__(self, frame: Tensor) -> Tensor:
        """`frame` is one of `Stimulus.frames`. The result is zeros and ones `[samples, outputs]`."""
        if self._importer.takes_one_sample:
            if len(frame) != 1:
                raise ValueError(
                    f"{self._importer.title} keeps the state of one sample between steps, not of {len(frame)}"
                )
            frame = frame[None]
        output, self._state = self.module(frame, self._state)
        return output.flatten(1)

    def _recorder(self, key: str) -> Callable[..., None]:
        def record(_: nn.Module, __: Any, output: Any) -> None:
            self.spikes[key] = (output[0] if isinstance(output, tuple) else output).flatten(1)

        return record


class _Delay:
    def __init__(self, steps: int) -> None:
        self._steps, self._waiting = steps, deque[Tensor]()

    def __call__(self, _: nn.Module, __: Any, output: Tensor) -> Tensor:
        self._waiting.append(output)
        return self._waiting.popleft() if len(self._waiting) > self._steps else torch.zeros_like(output)


class Importer(NamedTuple):
    title: str
    load: Callable[[Any], nn.Module]
    lacks: frozenset[str] = frozenset({"Delay"})
    """The kinds of node that an export can hold and that it does not read."""
    dt: float = DT
    """The seconds in one step, as its own call takes them by default."""
    rewrite: Callable[[Any], Any] = lambda graph: graph
    goes_depth_first: bool = False
    drops_delays: bool = False
    """Whether it passes over a `Delay` node, where the others raise an error."""
    takes_one_sample: bool = False
    counts_spikes: bool = False
    """Whether a potential of twice the threshold gives two spikes in one step."""


def importer(name: SimulatorName) -> Importer:
    if name not in IMPORTERS:
        raise ValueError(f"the simulator must be one of {', '.join(IMPORTERS)}, not {name!r}")
    return IMPORTERS[name]


def simulator_of(graph: Any) -> SimulatorName:
    return graph.metadata.get("simulator", "snntorch")


def missing_nodes(graph: Any, name: SimulatorName) -> tuple[str, ...]:
    return tuple(sorted(importer(name).lacks & {type(node).__name__ for node in graph.nodes.values()}))


def made_for(graph: Any, name: SimulatorName) -> Any:
    """A graph from `GraphBuilder`, in the form that this simulator's own call runs rightly."""
    graph, chosen = _in_dialect(graph, name), importer(name)
    graph = with_delays_as_loops(graph) if chosen.drops_delays else graph
    return in_one_path(graph, chosen.title) if chosen.goes_depth_first else graph


def _in_dialect(graph: Any, name: SimulatorName) -> Any:
    chosen = importer(name)
    if missing := sorted(set(missing_nodes(graph, name)) - {"Delay"}):
        raise ValueError(f"{chosen.title} does not import NIR's {' or '.join(missing)} node")
    if (own := simulator_of(graph)) == "rockpool" or any(WAITING in key for key in graph.nodes):
        raise ValueError(f"this graph runs only in {importer(own).title}; export the model again for {name}")
    graph = chosen.rewrite(with_dt(graph, chosen.dt))
    graph.metadata["simulator"] = name
    return graph


def _snntorch(graph: Any) -> nn.Module:
    return optional("snntorch.import_nir").import_from_nir(graph)


def _norse(graph: Any) -> nn.Module:
    return optional("norse.torch", "norse").from_nir(graph)


def _rockpool(graph: Any) -> nn.Module:
    module = optional("rockpool.nn.modules.torch.nir", "rockpool").from_nir(graph)
    for key in graph.metadata["offsets"]:
        module.get_submodule(key).max_spikes_per_dt = torch.tensor(1.0)
    return module


def _put_in_order(executor: Any, graph: Any) -> None:
    """Put each node after its sources, for a graph that lacks the links of `in_one_path`."""
    sorter = TopologicalSorter[str]()
    for source, target in graph.edges:
        if not source.endswith(INHIBITION):
            sorter.add(target, source)
    rank = {name: place for place, name in enumerate(sorter.static_order())}
    executor.execution_order.sort(key=lambda node: (node.name == "output", rank[node.name]))


IMPORTERS: dict[SimulatorName, Importer] = {
    "snntorch": Importer("snnTorch", _snntorch),
    "norse": Importer("Norse", _norse, dt=1e-3, goes_depth_first=True, drops_delays=True),
    "rockpool": Importer(
        "Rockpool",
        _rockpool,
        lacks=frozenset({"Delay", "Conv2d", "SumPool2d", "Flatten"}),
        rewrite=as_rockpool_reads,
        goes_depth_first=True,
        takes_one_sample=True,
        counts_spikes=True,
    ),
}
