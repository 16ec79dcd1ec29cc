"""This module reads the nodes of a `.nir` file, and finds the paths on which spikes reach each of them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firstspike._graph.files import limits
from firstspike._graph.legend import listing
from firstspike._support.extras import optional

_SYNAPTIC = ("Linear", "Affine", "Conv2d", "SumPool2d", "Delay")
_WITHOUT_EFFECT = ("Flatten", "Input", "Output")
_DAMAGE = OSError, LookupError, AssertionError, AttributeError, TypeError


class NirNode(NamedTuple):
    name: str
    kind: str
    fields: Any
    """The node as the `nir` library gives it."""

    def __str__(self) -> str:
        return f"node {listing([self.name])} ({self.kind})"


class Route(NamedTuple):
    """Spikes go from the input or a population through some nodes that hold no neurons."""

    source: str
    nodes: tuple[NirNode, ...]


class NirWiring:
    """The nodes and edges of a graph and its subgraphs. A subgraph's nodes are named `subgraph.node`."""

    def __init__(self, graph: Any) -> None:
        self.nodes: dict[str, NirNode] = {}
        self._sources = defaultdict[str, list[str]](list)
        self._visits = 0
        graph.validate_structure()
        self.input, self.output = self._add(graph, "")

    def routes_to(self, target: str) -> Iterator[Route]:
        """Go back from a node along every path, as far as the input or a population."""
        paths: list[tuple[str, tuple[NirNode, ...]]] = [(one, ()) for one in self._sources[target][::-1]]
        while paths:
            name, later = paths.pop()
            self._visits += 1
            limits.check_nir_paths(self._visits)
            node = self.nodes[name]
            if name == self.input or node.kind == "CubaLIF":
                yield Route(name, later)
                continue
            if node.kind not in (*_SYNAPTIC, *_WITHOUT_EFFECT):
                raise ValueError(
                    f"{node} is not supported; a network is read from CubaLIF neurons and the nodes "
                    f"{', '.join(_SYNAPTIC)} and Flatten"
                )
            if np.any(getattr(node.fields, "bias", 0)):
                raise ValueError(f"{node} has a bias, whose current would depend on when a run starts")
            if any(one is node for one in later):
                raise ValueError(f"{node} lies on a loop without neurons")
            # Links of weight zero only order the nodes for a simulator.
            if node.kind != "Linear" or node.fields.weight.any():
                paths += [(one, (node, *later)) for one in self._sources[name][::-1]]

    def _add(self, graph: Any, prefix: str) -> tuple[str, str]:
        """Add a graph, and return the names of its input and its output."""
        ends = {}
        for key, node in graph.nodes.items():
            if (kind := type(node).__name__) == "NIRGraph":
                ends[key] = self._add(node, f"{prefix}{key}.")
            elif (name := prefix + key) in self.nodes:
                raise ValueError(f"two nodes are named {listing([name])}")
            else:
                self.nodes[name], ends[key] = NirNode(name, kind, node), (name, name)
        for source, target in graph.edges:
            self._sources[ends[target][0]].append(ends[source][1])
        if len(graph.inputs) != 1 or len(graph.outputs) != 1:
            raise ValueError(
                f"a graph needs one Input and one Output, not {len(graph.inputs)} and {len(graph.outputs)}"
            )
        return prefix + next(iter(graph.inputs)), prefix + next(iter(graph.outputs))


def read_graph(path: Path) -> Any:
    nir = optional("nir")
    with path.open("rb") as stored:
        try:
            with optional("h5py").File(stored) as file:
                _check_parts(file)
            return nir.read(stored, type_check=False)
        except _DAMAGE as error:
            raise ValueError(f"it is truncated, damaged or no NIR file: {error}") from None


def _check_parts(file: Any) -> None:
    """Measure what `nir.read` would unpack. HDF5 can also point into other files, which it would follow."""
    h5py, groups, parts, size = optional("h5py"), [file], 0, 0
    while groups:
        group = groups.pop()
        for name in group:
            part = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
            if isinstance(part, h5py.Group):
                groups.append(part)
            elif isinstance(part, h5py.Dataset) and not (part.external or part.is_virtual):
                size += math.prod(part.shape) * part.dtype.itemsize
            else:
                raise ValueError(f"its part {listing([name])} is a link, and not stored in place")
            parts += 1
            limits.check_nir_size(parts, size)
