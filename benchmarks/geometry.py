"""Exact regions on lines and planes."""

import io
import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
from scipy.optimize import linprog
from torch import nn

import firstspike as fs
from benchmarks import chebyshev
from benchmarks.measure import Pair
from firstspike.report.partition import partition_figure

_PROGRAMS_TIMED = 100


def classifier(widths: list[int], signed: bool = False) -> nn.Module:
    """With the paper's Init 1, or its Init 4."""
    return fs.classifier(784, widths, 10, init="gaussian" if signed else "lognormal").eval()


def classifier_line(widths: list[int], signed: bool = False) -> Pair:
    return _line_against_sampled(classifier(widths, signed), *torch.randn(2, 784))


def first_plane() -> Pair:
    """Whole processes: the command on a plane through three digits, with an empty cache and a full one."""
    folder, data = TemporaryDirectory(), fs.lab.load_data("digits")
    fs.save(fs.lab.new_network(data, fs.lab.Architecture((16,))), Path(folder.name, "network.json"))
    return cold_against_warm(folder, "regions", "plane", "network.json", "--data", "digits")


def cold_against_warm(folder: TemporaryDirectory, *arguments: str) -> Pair:
    def command(cache: str) -> None:
        settings = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [sys.executable, "-m", "firstspike", *arguments],
            cwd=folder.name,
            env=settings,
            check=True,
            capture_output=True,
        )

    command(folder.name)
    return Pair(lambda: command(mkdtemp(dir=folder.name)), partial(command, folder.name))


def wide_line(width: int = 512) -> Pair:
    """A bare layer with thresholds near 0.4 × inputs, where about half of the inputs are causal."""
    weight = (0.5 * torch.randn(width, width) - 0.125).exp()
    layer = fs.SpikeLayer.from_values(weight, 0.4 * width * torch.empty(width).uniform_(0.8, 1.2))
    return _line_against_sampled(layer, *torch.randn(2, width))


def rising_line(width: int = 256) -> Pair:
    """A bare layer with negative weights whose rows sum to 1, and the thresholds of a new layer."""
    noise = torch.randn(width, width)
    weight = (noise - noise.mean(1, keepdim=True)) / width**0.5 + 1 / width
    layer = fs.SpikeLayer.from_values(weight, torch.empty(width).uniform_(-2, 0).exp(), signed=True)
    return _line_against_sampled(layer, *torch.randn(2, width))


def _line_against_sampled(*arguments: Any) -> Pair:
    exact, sampled = partial(fs.regions.line, *arguments), partial(fs.regions.sampled, *arguments)
    return Pair(exact, sampled, f"{exact().count:,} regions; sampling sees {sampled().count:,}")


def plane_with_polygons(*arguments: Any) -> fs.regions.PlaneRegions:
    """The polygons are put into the plane's coordinates on first use, which belongs to the work."""
    found = fs.regions.plane(*arguments)
    _ = found.polygons
    return found


def plane_arguments(widths: list[int], reach: float = 1) -> tuple[Any, ...]:
    return classifier(widths), *torch.randn(3, 784).double().numpy(), [[-reach, reach]] * 2


def plane_against_programs(widths: list[int]) -> Pair:
    """Each program gets only its region's own edges, the least that the paper's method could solve."""
    plane = partial(plane_with_polygons, *plane_arguments(widths))
    found, programs = plane(), []
    for polygon in found.polygons[:: max(1, found.count // _PROGRAMS_TIMED)]:
        outward = (np.roll(polygon, -1, 0) - polygon) @ [[0, -1], [1, 0]]
        outward /= np.linalg.norm(outward, axis=1, keepdims=True)
        programs.append((np.column_stack([outward, np.ones(len(polygon))]), (outward * polygon).sum(1)))

    def solve() -> None:
        for matrix, offsets in programs:
            result = linprog([0, 0, -1], matrix, offsets, bounds=[(None, None), (None, None), (0, None)])
            if not result.success:
                raise RuntimeError(result.message)

    return Pair(plane, solve, f"{found.count:,} regions", found.count / len(programs))


def plane_against_the_paper() -> Pair:
    arguments, counts = plane_arguments([10] * 3, reach=0.15), []
    count = fs.regions.plane(*arguments).count

    def theirs() -> None:
        counts.append(chebyshev.count_regions(*arguments))
        if counts[-1] != count:
            raise RuntimeError(f"the paper's method finds {counts[-1]} regions, and ours {count}")

    return Pair(partial(plane_with_polygons, *arguments), theirs, f"both find {count:,} regions")


def figure_against_counting(reach: float = 0.5) -> Pair:
    """The default classifier, untrained. The figure includes drawing and encoding a PNG."""
    arguments = fs.classifier(784, [128], 10).eval(), *torch.randn(3, 784), [[-reach, reach]] * 2

    def figure() -> None:
        partition_figure(fs.regions.plane_survey(*arguments)).savefig(io.BytesIO(), format="png", dpi=200)

    count = partial(fs.regions.plane_count, *arguments)
    return Pair(figure, count, f"{count().count:,} regions")


def relu_plane_against_forward(depth: int = 4, width: int = 128) -> Pair:
    network = nn.Sequential()
    for inputs in [2] + [width] * (depth - 1):
        linear = nn.Linear(inputs, width, dtype=torch.float64).requires_grad_(False)
        linear.weight.normal_(0, math.sqrt(2 / inputs))
        linear.bias.uniform_(-0.5, 0.5)
        network.extend([linear, nn.ReLU(inplace=True)])
    plane = partial(plane_with_polygons, network, [0, 0], [1, 0], [0, 1], [[-1, 1]] * 2)
    points = torch.tensor(np.array([polygon.mean(0) for polygon in plane().polygons]))

    def forward() -> None:
        # In batches that stay in the cache, which is its fastest.
        for batch in points.split(256):
            network(batch)

    return Pair(plane, forward, f"{len(points):,} regions")
