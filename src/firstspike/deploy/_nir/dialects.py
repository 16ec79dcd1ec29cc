"""The same NIR graph, rewritten so that one simulator's own importer runs it rightly with its defaults.

`GraphBuilder` writes the form that snnTorch reads. Norse takes steps ten times as long. Rockpool decays by
exponentials, and keeps a loop only inside a subgraph. Both visit the nodes depth first.
"""

import copy
from itertools import pairwise
from typing import Any

import numpy as np

from firstspike.deploy._nir.graph import FIRED, INHIBITION, optional


def cannot_run(title: str, fault: str) -> ValueError:
    return ValueError(
        f"{title}'s own importer {fault}; export for snntorch, and run that file in {title} with "
        "firstspike.deploy.Simulator"
    )


def with_dt(graph: Any, dt: float) -> Any:
    """The graph for a simulator whose step lasts `dt` seconds. Every step stays as it was."""
    nir, factor, nodes = optional("nir"), dt / graph.metadata["dt"], copy.deepcopy(graph.nodes)
    for node in nodes.values():
        if isinstance(node, nir.CubaLIF):
            node.tau_mem, node.tau_syn = factor * node.tau_mem, factor * node.tau_syn
        elif isinstance(node, nir.Delay):
            node.delay = factor * node.delay
    return nir.NIRGraph(nodes, list(graph.edges), graph.metadata | {"dt": dt})


def as_rockpool_reads(graph: Any) -> Any:
    """Each population with its inhibition as one recurrent subgraph, and with Rockpool's constants."""
    nir, dt, nodes = optional("nir"), graph.metadata["dt"], copy.deepcopy(graph.nodes)
    for name in [name for name, node in nodes.items() if isinstance(node, nir.CubaLIF)]:
        neurons, inhibition = nodes[name], nodes.pop(name + INHIBITION)
        del nodes[name + FIRED]
        # Rockpool decays the current once before it counts, and takes its step from `r`.
        neurons.v_threshold = neurons.v_threshold * (1 - dt / neurons.tau_syn)
        neurons.tau_mem = -dt / np.log1p(-dt / neurons.tau_mem)
        neurons.tau_syn = -dt / np.log1p(-dt / neurons.tau_syn)
        neurons.r = neurons.tau_mem / dt - 1
        shape = np.array(neurons.r.shape)
        nodes[name] = nir.NIRGraph(
            {
                "input": nir.Input(shape),
                "lif": neurons,
                "inhibition": inhibition,
                "output": nir.Output(shape),
            },
            [("input", "lif"), ("lif", "inhibition"), ("inhibition", "lif"), ("lif", "output")],
        )
    return nir.NIRGraph(nodes, [edge for edge in graph.edges if set(edge) <= nodes.keys()], graph.metadata)


def in_one_path(graph: Any, title: str) -> Any:
    """The graph with links of weight zero, which make a depth-first visit take the nodes in their order.

    Such a visit would reach a node with two sources from the first, and give it the second a step late. The
    nodes must be in the order in which they were built.
    """
    nir, nodes = optional("nir"), dict(graph.nodes)
    in_loops = {name for name in nodes if name.endswith((FIRED, INHIBITION))}
    path = []
    for source, target in pairwise(name for name in graph.nodes if name not in in_loops):
        if (source, target) in graph.edges:
            path.append((source, target))
            continue
        given, taken = nodes[source].output_type["output"], nodes[target].input_type["input"]
        if len(given) > 1 or len(taken) > 1:
            raise cannot_run(title, "would be a step late with a deadline or a skip connection among images")
        # Through two channels, since Rockpool takes a single weight for a number.
        narrow, wide = f"after_{source}", f"before_{target}"
        nodes[narrow] = nir.Linear(np.zeros((2, given[0]), np.float32))
        nodes[wide] = nir.Linear(np.zeros((taken[0], 2), np.float32))
        path += pairwise((source, narrow, wide, target))
    # The loops come first, because the node that is visited last gives the output.
    loops = [edge for edge in graph.edges if in_loops.intersection(edge)]
    return nir.NIRGraph(nodes, list(dict.fromkeys([*loops, *path, *graph.edges])), graph.metadata)
