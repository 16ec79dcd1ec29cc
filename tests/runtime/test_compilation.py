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
