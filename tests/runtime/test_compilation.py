import subprocess
import sys

PROGRAM = """
import torch
from numba.core import event
import firstspike as fs

with event.install_recorder("numba:compile") as compiled:
    layer = fs.SpikeLayer(3, 2)
    layer(torch.rand(3)).sum().backward()
    fs.regions.line(layer, [0, 0, 0], [0, 1, 2])
    fs.regions.plane(layer, [0, 0, 0], [0, 1, 0], [0, 0, 1], [[-1, 1], [-1, 1]])
print(len(compiled.buffer))
"""


def test_a_second_run_compiles_nothing():
    exec(PROGRAM, {})
    second = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert second.stdout.strip() == "0"


FIRST_PLANE = """
import gc
import torch
import firstspike as fs

torch.manual_seed(0)
network = torch.nn.Sequential(fs.SpikeLayer(100, 90, signed=True), fs.SpikeLayer(90, 2, signed=True))
fs.regions.plane_count(network, *torch.rand(3, 100), [[0, 1e-3], [0, 1e-3]])
kernels = [one for one in gc.get_objects() if type(one).__name__ == "CPUDispatcher"]
print(*(one.__module__ for one in kernels if one.signatures))
"""


def test_a_plane_needs_neither_the_walk_nor_the_kernels_of_a_layer():
    run = subprocess.run([sys.executable, "-c", FIRST_PLANE], capture_output=True, text=True, check=True)
    assert "tiling.search" in run.stdout
    assert "walk" not in run.stdout
    assert "_ramp" not in run.stdout


def test_a_classifier_is_built_without_the_compiler_of_torch():
    program = "import sys, firstspike; firstspike.classifier(8, 4, 2); print('torch._dynamo' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
