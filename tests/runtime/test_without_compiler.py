"""Under NUMBA_DISABLE_JIT=1, what can run without compiled code gives the same results."""

import os
import subprocess
import sys

import pytest
import torch

PROGRAM = """
import torch
import firstspike as fs

torch.manual_seed(0)
results = []
for layer, shape in [
    (fs.SpikeLayer(5, 4), (3, 5)),
    (fs.SpikeLayer(5, 4, signed=True, delays=True, deadline=3), (3, 5)),
    (fs.SpikeLayer(5, 4, tau_mem=2, tau_syn=1, deadline=3), (3, 5)),
    (fs.SpikeConv2d(2, 3, 3, padding=1), (2, 2, 4, 4)),
]:
    t = torch.rand(shape, requires_grad=True)
    times = layer(t).as_subclass(torch.Tensor)
    results += [times.detach(), *torch.autograd.grad(times.sum(), [t, *layer.parameters()])]
network = fs.classifier(4, [6], 3).eval()
results.append(fs.jitter_radius(network, torch.rand(3, 4)))
results.append(torch.tensor(fs.order.navigate([[2, 0, 1]]).times))
results.append(torch.tensor(fs.order.rank([[2, 0, 1]])))
"""

REFUSALS = """
import sys
torch.save(results, sys.argv[1])
layer = fs.SpikeLayer(3, 2)
for search in (
    lambda: fs.regions.sampled(layer, [0, 0, 0], [0, 1, -1]),
    lambda: fs.regions.line(layer, [0, 0, 0], [0, 1, -1]),
    lambda: fs.regions.plane(layer, [0, 0, 0], [0, 1, 0], [0, 0, 1], [[-1, 1], [-1, 1]]),
    lambda: fs.regions.space_count(layer, [[0, 1]] * 3),
):
    try:
        search()
    except ValueError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def uncompiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("uncompiled") / "results.pt"
    command, variables = [sys.executable, "-c", PROGRAM + REFUSALS, path], {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert run.returncode == 0, run.stderr
    return torch.load(path), run.stdout.splitlines()


def test_layers_certificates_and_orders_give_the_same_results(uncompiled):
    exec(PROGRAM, compiled := {})
    torch.testing.assert_close(uncompiled[0], compiled["results"], rtol=1e-4, atol=1e-5)


def test_each_engine_names_the_variable(uncompiled):
    assert ["NUMBA_DISABLE_JIT" in line for line in uncompiled[1]] == [True] * 4
