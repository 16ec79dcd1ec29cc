"""A `.nir` file becomes a network with a spiking layer for each population."""

import math
import warnings
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from firstspike._graph.building import build
from firstspike._graph.description import Description
from firstspike._graph.files import limits
from firstspike._graph.files.nir import synapses
from firstspike._graph.files.nir.conventions import CLOCK, CURRENT, PADDING
from firstspike._graph.files.nir.ends import inputs_of, stored_layers
from firstspike._graph.files.nir.neurons import CubaNeurons, neurons_of, step_shown_by
from firstspike._graph.files.nir.synapses import NirSynapses
from firstspike._graph.files.nir.wiring import NirWiring, Route, read_graph
from firstspike._graph.image_layout import layout_of
from firstspike._graph.legend import Legend, set_legend
from firstspike._graph.operation import Operation, Shape
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.ops.selection import Selection
from firstspike._graph.ops.spike import Spike
from firstspike._graph.ops.spike_convolution import SpikeConvolution
from firstspike._graph.ops.spike_pool import SpikePool
from firstspike._modules.sequence import Network


def read_nir(path: Path) -> Network:
    graph = read_graph(path)
    with torch.device("cpu"), torch.inference_mode(False):
        try:
            reader = _NirReader(NirWiring(graph), graph.metadata)
            description = reader.description()
        except (LookupError, AttributeError) as error:
            raise ValueError(f"a node or its metadata is damaged: {error!r}") from None
        limits.check_work(description)
        network = build(description)
    if "legend" in graph.metadata:
        legend = msgspec.json.decode(graph.metadata["legend"], type=Legend)
    else:
        legend = Legend(image_shape=None if reader.encoder else layout_of(reader.shapes[reader.wiring.input]))
    legend.check_sizes(description.inputs, description.outputs)
    set_legend(network, legend)
    if not reader.is_ours:
        spike = f"lasts one step of {reader.dt:g} s" if reader.dt else "is an impulse of area 1"
        warnings.warn(
            f"each neuron of {path.name} is cut to its first spike, though in NIR it may fire again. "
            f"Times are in seconds, and a spike {spike}",
            stacklevel=4,
        )
    return network


class _NirReader:
    """This reader adds the layers of each population after those of the populations that it hears."""

    def __init__(self, wiring: NirWiring, metadata: dict[str, Any]) -> None:
        self.wiring, self.is_ours = wiring, {"dt", "step", "offsets"} <= metadata.keys()
        self.metadata = metadata if self.is_ours else {}
        self.routes = self._routes()
        populations = [wiring.nodes[name] for name in self.routes]
        self.dt = float(metadata.get("dt") or step_shown_by(populations) or 0)
        self.unit = float(metadata["step"]) / self.dt if self.is_ours else 1.0
        """The network's time in one second of the file."""
        self.shapes: dict[str, Shape] = {one.name: one.fields.v_threshold.shape for one in populations}
        channels, *size = map(int, wiring.nodes[wiring.input].fields.input_type["input"])
        self.given_shape = channels, *size
        self.shapes[wiring.input] = channels - len(self.metadata.get("clocks", ())), *size
        self.encoder = stored_layers(self.metadata.get("encoder", {}))
        self.layers = list(self.encoder)
        self.sources: list[tuple[int, ...]] = [(index - 1,) for index in range(len(self.layers))]
        self.layer_of = {wiring.input: len(self.layers) - 1}

    def description(self) -> Description:
        for name, routes in self.routes.items():
            try:
                self.layer_of[name] = self._add_population(name, routes)
            except ValueError as error:
                raise ValueError(f"at {self.wiring.nodes[name]}, {error}") from None
        self._add_output()
        for layer in stored_layers(self.metadata.get("decoder", {})):
            self._add(layer, len(self.layers) - 1)
        inputs = self.metadata.get("inputs") or inputs_of(self.encoder, self._size(self.wiring.input))
        return Description(int(inputs), tuple(self.layers), sources=tuple(self.sources))

    def _routes(self) -> dict[str, list[Route]]:
        """Find the paths into each population on which the output depends, with the earliest first."""
        wiring, found = self.wiring, dict[str, list[Route]]()
        waiting = [route.source for route in wiring.routes_to(wiring.output)]
        while waiting:
            if (name := waiting.pop()) not in (*found, wiring.input):
                # What a neuron sends to itself comes too late to change its first spike.
                routes = wiring.routes_to(name)
                found[name] = [
                    one for one in routes if one.source != name or not synapses.stays_in_its_neuron(one)
                ]
                waiting += [route.source for route in found[name]]
        if not found:
            raise ValueError("its output depends on no CubaLIF node")
        sorter = TopologicalSorter({name: [one.source for one in found[name]] for name in sorted(found)})
        try:
            return {name: found[name] for name in sorter.static_order() if name in found}
        except CycleError as error:
            raise ValueError(
                f"{wiring.nodes[error.args[1][0]]} is recurrent, and a network of first spikes has no loops"
            ) from None

    def _add_population(self, name: str, routes: list[Route]) -> int:
        clocks = [one for one in routes if self.is_ours and any(CLOCK in node.name for node in one.nodes)]
        routes = [one for one in routes if not any(one is clock for clock in clocks)]
        if (opening := self.metadata.get("holds", {}).get(name)) is not None:
            return self._add(Clamp(float(opening)), self.layer_of[routes[0].source])
        if self.is_ours and routes and (nodes := synapses.weighing(routes[0]))[-1].kind == "SumPool2d":
            channels, *size = self.shapes[routes[0].source]
            window = synapses.window(nodes[-1])
            padding = synapses.layout(nodes[0])["padding"] if len(nodes) > 1 else None
            pooling = SpikePool(
                channels, tuple(size), window["kernel_size"], window["stride"], padding=padding
            )
            return self._add(pooling, self.layer_of[routes[0].source])
        neurons = neurons_of(self.wiring.nodes[name], self.metadata)
        neurons = CubaNeurons(
            neurons.gain * (self.dt or 1) / self.unit,
            neurons.threshold,
            *(tau * self.unit for tau in (neurons.tau_mem, neurons.tau_syn)),
        )
        fields = self._timed_fields(name, clocks, routes, neurons)
        added = self._add_convolution(name, routes, neurons, fields)
        return self._add_dense(name, routes, neurons, fields) if added is None else added

    def _timed_fields(
        self, name: str, clocks: list[Route], routes: list[Route], neurons: CubaNeurons
    ) -> dict[str, Any]:
        """Recover a deadline and a steady current from the input channels that stand for them."""

        def lateness(population: str) -> float:
            return self.metadata["offsets"].get(population.partition(".")[0], 0) * self.metadata["step"]

        fields: dict[str, Any] = {}
        for route in clocks:
            if PADDING in (nodes := synapses.weighing(route))[0].name:
                continue
            channel = np.abs(nodes[0].fields.weight).sum(0).reshape(self.given_shape[0], -1).sum(1).argmax()
            time = self.metadata["clocks"][str(channel)]
            if CURRENT in nodes[0].name:
                fields["current"] = neurons.gain * synapses.through(nodes, np.ones((1, *self.given_shape)))[0]
                fields["onset"] = float(time + max((lateness(one.source) for one in routes), default=0))
            else:
                fields["deadline"] = float(time + lateness(name))
        return fields

    def _add_convolution(
        self, name: str, routes: list[Route], neurons: CubaNeurons, fields: dict[str, Any]
    ) -> int | None:
        """Add the population as a convolution if all its paths and positions are alike, or return None."""
        parts = [part for route in routes if (part := synapses.as_kernels(route, self.dt))]
        if not parts or len(parts) < len(routes):
            return None
        layouts: list[dict[str, Any]] = [
            {"size": self.shapes[one.source][-2:]} | synapses.layout(synapses.weighing(one)[0])
            for one in routes
        ]
        channels = len(parts[0].weight)
        by_channel = np.reshape(neurons, (len(neurons), channels, -1))
        is_shared = (by_channel == by_channel[..., :1]).all() and len(_kinds(neurons)[0]) == 1
        is_alike = all(one == layouts[0] for one in layouts)
        if not (is_shared and is_alike and len({one.weight.shape[2:] for one in parts}) == 1):
            return None
        if "current" in fields:
            fields = fields | {"current": fields["current"].reshape(channels, -1)[:, 0]}
        parts = synapses.merged(parts)
        values = self._values(parts, CubaNeurons(*by_channel[..., 0]), slice(None)) | fields
        if rest := self.metadata.get("rest", {}).get(name):
            values["rest"] = np.concatenate([rest[one.source] for one in parts], dtype=np.float64)
        layer = SpikeConvolution(**values, **layouts[0])
        if (channels, *layer.counts) != self.shapes[name][-3:]:
            raise ValueError(
                f"its neurons have shape {list(self.shapes[name])}, but get {[channels, *layer.counts]}"
            )
        return self._add(layer, *self._joined(parts, layer.current is not None))

    def _add_dense(self, name: str, routes: list[Route], neurons: CubaNeurons, fields: dict[str, Any]) -> int:
        """Add a layer for each pair of time constants that the population has."""
        size, start = self._size(name), self.wiring.input
        parts = synapses.merged(self._matrix(route, size) for route in routes)
        if not parts:
            limits.check_nir_weights(size * self._size(start))
            parts = [NirSynapses(start, np.zeros((size, self._size(start))), np.zeros(1))]
        kinds, kind_of = _kinds(neurons)
        sources = self._joined(parts, "current" in fields)
        layers = [
            self._add(Spike(**self._values(parts, neurons, kind_of == kind), **fields), *sources)
            for kind in range(len(kinds))
        ]
        places = kind_of.argsort(kind="stable").argsort()
        return layers[0] if len(layers) == 1 else self._add(Selection(places), *layers)

    def _matrix(self, route: Route, rows: int) -> NirSynapses:
        shape = self.given_shape if route.source == self.wiring.input else self.shapes[route.source]
        part = synapses.as_matrix(route, shape, self.dt)
        if len(part.weight) != rows:
            raise ValueError(f"{rows:,} values are needed, but {len(part.weight):,} arrive")
        return part

    def _values(self, parts: list[NirSynapses], neurons: CubaNeurons, chosen: Any) -> dict[str, Any]:
        """Give the fields of a layer of the chosen neurons, without the columns of the clocks' channels."""
        weights, delays = [], []
        for source, weight, delay in parts:
            heard = self._size(source) if weight.ndim == 2 else self.shapes[source][-3]
            weights.append(weight[chosen, :heard])
            delays.append(np.where(weight != 0, delay, 0)[chosen, :heard])
        gain, threshold, tau_mem, tau_syn = (one[chosen] for one in neurons)
        weight, delay = (np.concatenate(weights, 1).T * gain).T, np.concatenate(delays, 1) * self.unit
        taus = {"tau_mem": float(tau_mem[0]), "tau_syn": float(tau_syn[0])}
        return {
            "weight": np.ascontiguousarray(weight),
            "threshold": threshold,
            "delay": delay if delay.any() else None,
            **{key: tau for key, tau in taus.items() if tau < math.inf},
        }

    def _joined(self, parts: list[NirSynapses], takes_several: bool) -> list[int]:
        """Give the layers that a population reads, or one layer that holds their values side by side."""
        layers = [self.layer_of[one.source] for one in parts]
        if takes_several or len(layers) == 1:
            return layers
        return [self._add(Selection(np.arange(sum(self._size(one.source) for one in parts))), *layers)]

    def _add_output(self) -> None:
        output = self.wiring.nodes[self.wiring.output]
        routes = list(self.wiring.routes_to(output.name))
        if len(routes) == 1 and all(one.kind in ("Flatten", "Output") for one in routes[0].nodes):
            return
        size = math.prod(output.fields.output_type["output"])
        parts = synapses.merged(self._matrix(route, size) for route in routes)
        weight = np.concatenate([one.weight[:, : self._size(one.source)] for one in parts], 1)
        picks_one = (np.count_nonzero(weight, 1) == 1).all() and (weight.sum(1) == 1).all()
        if not picks_one or any(one.delay.any() for one in parts):
            raise ValueError(
                f"{output} gets weighted or delayed spikes; it must get the spikes of neurons as they are"
            )
        self._add(Selection(weight.argmax(1)), *(self.layer_of[one.source] for one in parts))

    def _add(self, layer: Operation, *sources: int) -> int:
        self.layers.append(layer)
        self.sources.append(sources)
        limits.check_layer_count(len(self.layers))
        return len(self.layers) - 1

    def _size(self, name: str) -> int:
        return math.prod(self.shapes[name])


def _kinds(neurons: CubaNeurons) -> tuple[Any, Any]:
    """Find the different pairs of time constants, and the number of each neuron's pair."""
    return np.unique(np.column_stack([neurons.tau_mem, neurons.tau_syn]), axis=0, return_inverse=True)
