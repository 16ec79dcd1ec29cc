"""Test the Triton kernels, train one epoch, and time the layers with a search over tile sizes.

`python -m benchmarks.gpu` needs a CUDA device. Its exit status is zero only if all tests pass.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks import training
from benchmarks.measure import Pair, side_by_side
from firstspike import lab
from firstspike.cli._output import print_table
from firstspike.neuron import _operator as operator

TESTS = "tests/neuron/test_gpu.py", "tests/lab/test_on_device.py"
SIZES = {"batch": 1024, "inputs": 1024, "width": 1024}
LAYERS = {
    "ramp": partial(training.layer_against_dense, signed=True, **SIZES),
    "leaky": partial(training.leaky_against_dense, **SIZES),
    "convolution": partial(training.convolution_against_dense, size=32, batch=128),
}
CHOICES = {
    "walk_rows": (1, 2, 4, 8, 16, 32),
    "walk_bytes": (128, 256, 512, 1024),
    "walk_warps": (1, 2, 4, 8),
    "ramp_steps": (4, 8, 16),
    "leaky_steps": (2, 4, 8),
    "backward_rows": (16, 32, 64, 128),
    "backward_columns": (32, 64, 128),
    "backward_warps": (2, 4, 8),
    "least_programs": (64, 256, 1024),
}
_ROUNDS = 2
_WORTH_A_CHANGE = 0.97
_MOST_DIFFERENCE = 1e-3
_MOST_ACCURACY_LOST = 0.05


@contextmanager
def only_triton() -> Iterator[None]:
    """A kernel that fails is an error here, and is not replaced by the reference."""
    from firstspike.neuron import _gpu

    with patch.object(operator, "backend", lambda _: _gpu):
        yield


def train_one_epoch(device: str) -> str:
    data = lab.load_data("digits")
    architecture, recipe = lab.Architecture((128,), "all-spiking"), lab.Recipe(epochs=1, batch_size=16)
    on_cpu = lab.train(data, architecture, recipe).accuracy
    with only_triton():
        on_device = lab.train(data, architecture, recipe, device=device).accuracy
    if on_device < on_cpu - _MOST_ACCURACY_LOST:
        sys.exit(f"one epoch on digits gives {on_device:.1%} on {device}, but {on_cpu:.1%} on the CPU")
    return f"One epoch on digits: {on_device:.1%} on {device}, {on_cpu:.1%} on the CPU"


def search(pair: Pair, choices: dict[str, tuple[int, ...]], wait: Callable[[], object]) -> list[str]:
    """One size at a time, keeping whichever is faster. Every choice must give the default's gradients."""
    from triton.runtime.errors import OutOfResources

    from firstspike.neuron._gpu_shared import TILES

    def with_tiles(tiles: dict[str, int], work: Callable[[], object] = pair.ours) -> Callable[[], object]:
        def run() -> object:
            vars(TILES).update(tiles)
            result = work()
            wait()
            return result

        return run

    best = default = asdict(TILES)
    expected = with_tiles(default)()
    try:
        for name, values in [*choices.items()] * _ROUNDS:
            for tiles in [best | {name: value} for value in values if value != best[name]]:
                try:
                    _check_same(with_tiles(tiles)(), expected, tiles)
                except OutOfResources:
                    continue
                new, old = side_by_side(Pair(with_tiles(tiles), with_tiles(best), burst_seconds=0.005))
                print(f"{name}={tiles[name]}: {new * 1e3:.3f} ms, against {old * 1e3:.3f}", file=sys.stderr)
                best = tiles if new < _WORTH_A_CHANGE * old else best
        dense = with_tiles(default, pair.theirs)
        dense()
        untuned = Pair(with_tiles(default), dense)
        tuned, theirs, as_given, _ = side_by_side(Pair(with_tiles(best), dense, control=untuned))
    finally:
        vars(TILES).update(default)
    changes = ", ".join(f"{name}={value}" for name, value in best.items() if value != default[name])
    return [f"{theirs * 1e3:.3f}", f"{as_given / theirs:.2f}×", f"{tuned / theirs:.2f}×", changes or "none"]


def _check_same(found: Any, expected: Any, tiles: dict[str, int]) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        if not (ours - theirs).norm() <= _MOST_DIFFERENCE * theirs.norm():
            sys.exit(f"the gradients change with the tile sizes {tiles}")


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device")
    import triton

    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}", flush=True
    )
    if subprocess.run(
        [sys.executable, "-m", "pytest", "--quiet", *TESTS], cwd=Path(__file__).parents[1]
    ).returncode:
        sys.exit("the tests failed, so nothing is timed")
    print(train_one_epoch("cuda"), flush=True)
    # The twins would otherwise round their factors to 10 bits.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    rows = []
    for name, make in LAYERS.items():
        torch.manual_seed(0)
        with only_triton():
            with torch.device("cuda"):
                pair = make()
            unused = "ramp_steps" if name == "leaky" else "leaky_steps"
            choices = {size: values for size, values in CHOICES.items() if size != unused}
            rows.append([name, *search(pair, choices, torch.cuda.synchronize)])
    print_table(["Layer", "Dense twin, ms", "Default tiles", "Best tiles", "Changes"], rows)


if __name__ == "__main__":
    main()
