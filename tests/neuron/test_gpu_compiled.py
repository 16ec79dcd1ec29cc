"""Every Triton kernel is compiled for two generations of NVIDIA's cards, which needs no card.

The dev extra installs Triton on Linux, so there these tests fail without it, and are never skipped.
"""

import re
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from sources import SOURCES, module_name

from firstspike.neuron import _patches
from firstspike.neuron._responses import response_of

if sys.platform != "linux":
    pytest.skip("Triton is made for Linux", allow_module_level=True)

import triton

from firstspike.neuron import _gpu as gpu

TARGETS = 80, 90
RAMP, LEAK = response_of(), response_of(2.0, 1.0)


class Launch(NamedTuple):
    kernel: triton.JITFunction
    grid: tuple
    arguments: tuple
    options: dict


def launches(times, weights, response=RAMP, delayed=False, events=False, dtype=torch.float32):
    """What a layer of these shapes launches, forward and backward. Times with three axes are images."""
    t, weight = (torch.empty(shape, dtype=dtype, device="meta") for shape in (times, weights))
    windows = t.new_empty(times[1], weights[1] // times[2]).long() if t.ndim == 3 else None
    layer, found = (t, weight, weight[:, 0], weight if delayed else None), []
    rest = response, windows, t.long() if events else None

    def record(kernel, grid):
        return lambda *arguments, **options: found.append(Launch(kernel, grid, arguments, options))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.JITFunction, "__getitem__", record)
        patch.delattr(_patches, "unfolded")
        time, *saved = gpu.fire(*layer, 1.0, *rest)
        gpu.fire_backward(time, *layer, *saved, True, True, *rest)
    return found


def compiled(launch, target):
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{target}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", target, 32),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=driver))
        kernel = launch.kernel.warmup(*launch.arguments, grid=launch.grid, **launch.options)
    assert re.search(rf"\.target sm_{target}", kernel.asm["ptx"])
    assert kernel.asm["cubin"]
    assert "tt.atomic" not in kernel.asm["ttir"]
    return kernel


def spilled_bytes(kernel, folder):
    """The kernels call no functions and keep no arrays, so a thread's stack holds only spilled registers."""
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", folder / "kernel.cubin"
    (stack,) = re.findall(r"STACK:(\d+)", subprocess.check_output(command, text=True))
    return int(stack)


LAYERS = {
    "a readout": ((128, 400), (10, 400)),
    "a large layer": ((1024, 1024), (1024, 1024)),
    "delays and odd sizes": ((999, 2047), (401, 2047), RAMP, True),
    "a leak": ((1024, 1024), (1024, 1024), LEAK),
    "a leak with delays": ((16, 784), (400, 784), LEAK, True),
    "more patches than 32 bits count": ((2**22, 1024, 64), (64, 9 * 64)),
    "a leaky convolution": ((33, 784, 5), (21, 25 * 5), LEAK),
    "delayed events": ((128, 8000), (256, 700), RAMP, True, True),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", LAYERS)
def test_no_float32_kernel_spills(name, target, tmp_path):
    found = [(one.kernel, spilled_bytes(compiled(one, target), tmp_path)) for one in launches(*LAYERS[name])]
    assert [(kernel, size) for kernel, size in found if size] == []


def test_a_spill_is_noticed(tmp_path):
    launch = launches(*LAYERS["a large layer"])[1]
    cramped = launch._replace(options=launch.options | {"maxnreg": 32})
    assert spilled_bytes(compiled(cramped, 90), tmp_path) > 0


def test_those_layers_launch_every_kernel():
    """A Triton function that returns nothing is a kernel, and the others are its subroutines."""
    modules = [import_module(module_name(path)) for path, text in SOURCES.items() if "@triton.jit" in text]
    functions = [
        one for module in modules for one in vars(module).values() if isinstance(one, triton.JITFunction)
    ]
    kernels = {one.fn for one in functions if one.fn.__annotations__["return"] is None}
    assert {one.kernel.fn for layer in LAYERS.values() for one in launches(*layer)} == kernels


@pytest.mark.parametrize(
    ("target", "layer"),
    [
        (80, ((1, 1), (1, 1))),
        (90, ((1, 1, 1), (1, 1), RAMP, True)),
        (80, ((1, 1), (1, 1), LEAK, True)),
        (90, ((1, 1), (1, 1), LEAK, False, True)),
    ],
    ids=["ramp", "delayed convolution", "leak with delays", "leaky events"],
)
def test_float64_and_sizes_of_one_compile(target, layer):
    """The interpreter runs code that the compiler refuses, and a size of one becomes a constant."""
    for launch in launches(*layer, dtype=torch.float64):
        compiled(launch, target)


def test_a_small_layer_launches_many_programs():
    assert min(torch.Size(one.grid).numel() for one in launches(*LAYERS["a readout"])) >= 128
    assert launches((128, 1024), (1024, 1024), LEAK, True)[0].grid >= (512,)


def test_the_factored_terms_of_a_leak_take_no_exponential():
    backward = [one for one in launches(*LAYERS["a leak"]) if one.kernel.__name__.startswith("for_")]
    assert ["ex2" in compiled(one, 90).asm["ptx"] for one in backward] == [False, True] * 2


def test_only_the_first_pass_of_a_leak_copies_its_constants_to_the_device():
    first, second = (launches(*LAYERS["a leak"])[0] for _ in range(2))
    place = first.kernel.arg_names.index("rates")
    assert first.arguments[place] is second.arguments[place]
