import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from firstspike import SpikeGraph, causal_sets, load, save
from firstspike.neuron import _reference as reference


def random_graph(seed, signed):
    """Three inputs and six neurons, whose numbers are not in firing order."""
    torch.manual_seed(seed)
    order = [0, 1, 2, *(3 + torch.randperm(6)).tolist()]
    edges = [(u, order[j]) for j in range(3, 9) for u in order[:j] if u == 0 or torch.rand(()) < 0.5]
    weight, delay = torch.rand(2, len(edges), dtype=torch.float64)
    graph = SpikeGraph(
        3, edges, range(9), weight=weight - 0.3 * signed, threshold=torch.rand(6) + 0.1, delay=delay
    )
    return graph, order


@given(st.integers(0, 10_000), st.booleans())
def test_matches_one_neuron_at_a_time(seed, signed):
    graph, order = random_graph(seed, signed)
    t = torch.randn(3, dtype=torch.float64)
    times = dict(enumerate(t))
    (causal,) = causal_sets(graph, t)
    for node in order[3:]:
        incoming = graph.edges[:, 1] == node
        sources = graph.edges[incoming, 0]
        heard, delay = torch.stack([times[source] for source in sources]), graph.delay[incoming]
        (times[node],) = reference.spike_times(
            heard, graph.weight[incoming][None], graph.threshold[node - 3][None], delay[None]
        )
        early = (heard + delay < times[node]) & (times[node] < math.inf)
        assert causal[node - 3].nonzero().flatten().tolist() == sorted(sources[early.numpy()])
    torch.testing.assert_close(graph(t), torch.stack([times[node] for node in range(9)]))


def test_gradients_match_finite_differences():
    graph, _ = random_graph(1, signed=False)
    names = [name for name, _ in graph.named_parameters()]

    def forward(t, *values):
        return torch.func.functional_call(graph, dict(zip(names, values, strict=True)), t)

    t = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(forward, (t, *graph.parameters()))


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_survives_a_file(tmp_path, suffix):
    graph, _ = random_graph(2, signed=True)
    save(graph, tmp_path / f"graph{suffix}")
    t = torch.randn(20, 3, dtype=torch.float64)
    assert torch.equal(load(tmp_path / f"graph{suffix}")(t), graph(t))


def test_defaults_return_the_last_neurons():
    graph = SpikeGraph(2, [(0, 2), (1, 2), (2, 3), (0, 3), (1, 4)], delays=True)
    assert graph.outputs.tolist() == [3, 4]
    times = graph(torch.randn(5, 6, 2))
    assert times.shape == (5, 6, 2)
    assert times.isfinite().all()


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([(0, 2), (2, 3), (3, 2)], {}, "cycle"),
        ([(0, 2), (2, 2)], {}, "cycle"),
        ([(0, 2), (2, 1)], {}, "ends at an input"),
        ([(0, 2), (0, 2)], {}, "twice"),
        ([(0, 2.5)], {}, "whole node numbers"),
        ([(0, 10**9)], {}, "whole node numbers"),
        ([(0, 3)], {"threshold": [1]}, "no threshold"),
        ([(0, 2)], {"outputs": [3]}, "outputs"),
        ([(0, 2)], {"weight": [1, 1]}, "weight has shape"),
    ],
)
def test_bad_graphs_are_refused(edges, options, message):
    with pytest.raises(ValueError, match=message):
        SpikeGraph(2, edges, **options)
