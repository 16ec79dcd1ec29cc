"""The same NIR graph, rewritten so that one simulator's own importer runs it rightly with its defaults.

`GraphBuilder` writes the form that snnTorch reads. Norse takes steps ten times as long, and passes over a
delay. Rockpool decays by exponentials, and keeps a loop only inside a subgraph. Both go depth first.
"""

import copy
from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from firstspike._graph.files.nir.conventions import WAITING
from firstspike._support.extras import optional
from firstspike.deploy._nir.graph import FIRED, INHIBITION

_LONGEST_PATH = 900
"""The importers recurse once for each node on the path, and Python allows 1,000 calls."""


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


def with_delays_as_loops(graph: Any) -> Any:
    """Each population's `Delay` nodes as one shift register, for an importer that would pass over them.

    Stage `k` of a register holds what arrives in `k` steps. The stages come after their population, and each
    before the one that feeds it. So once `in_one_path` has linked them, each hands its sum on a step late.
    """
    nir, nodes, edges = optional("nir"), {}, list[tuple[str, str]]()
    target_of = dict(graph.edges)
    stage_of, lengths = {}, Counter[str]()
    for name, node in graph.nodes.items():
        if isinstance(node, nir.Delay):
            steps, population = round(node.delay.max() / graph.metadata["dt"]), target_of[name]
            stage_of[name], lengths[population] = (
                f"{population}{WAITING}{steps}",
                max(steps, lengths[population]),
            )
            continue
        nodes[name] = node
        stages = [f"{name}{WAITING}{steps}" for steps in range(1, lengths[name] + 1)]
        # Flattening the last axis changes nothing, and needs no weights.
        nodes |= {stage: nir.Flatten({"input": node.input_type["input"]}, -1, -1) for stage in stages}
        edges += pairwise([*stages[::-1], name])
    edges += [
        (source, stage_of.get(target, target)) for source, target in graph.edges if source not in stage_of
    ]
    return nir.NIRGraph(nodes, edges, graph.metadata)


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
            raise cannot_run(
                title, "cannot run a delay, a deadline, a steady current or a skip connection among images"
            )
        # Through two channels, since Rockpool takes a single weight for a number.
        narrow, wide = f"after_{source}", f"before_{target}"
        nodes[narrow] = nir.Linear(np.zeros((2, given[0]), np.float32))
        nodes[wide] = nir.Linear(np.zeros((taken[0], 2), np.float32))
        path += pairwise((source, narrow, wide, target))
    if len(path) > _LONGEST_PATH:
        raise cannot_run(title, f"cannot take {len(path):,} nodes in a row, which long delays or depth need")
    # The loops come first, because the node that is visited last gives the output.
    loops = [edge for edge in graph.edges if in_loops.intersection(edge)]
    return nir.NIRGraph(nodes, list(dict.fromkeys([*loops, *path, *graph.edges])), graph.metadata)
