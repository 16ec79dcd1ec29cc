"""Print every ratio, or those of the rows whose names are given."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq

import firstspike as fs
from benchmarks import (
    all_spiking,
    convolutions,
    delays,
    events,
    geometry,
    jitter,
    rivals,
    second_order,
    small,
    space,
    trained_lines,
    training,
)
from benchmarks.accuracy import CIFAR_RESIDUAL
from benchmarks.measure import Pair, extra_megabytes, side_by_side
from benchmarks.rows import print_rows


class Row(NamedTuple):
    work: str
    against: str
    make: Callable[[], Pair]


def two_threads(work: Callable[[], object]) -> Pair:
    """Two virtual cores may share one real core for a while, so two independent sorts are timed as well."""

    def on(threads: int) -> None:
        torch.set_num_threads(threads)
        work()

    values, helper = np.random.default_rng(0).random((2, 16, 1 << 14)), ThreadPoolExecutor(1)

    def sort_both(at_once: bool) -> None:
        other = helper.submit(np.sort, values[0]).result if at_once else partial(np.sort, values[0])
        np.sort(values[1])
        other()

    control = Pair(partial(sort_both, True), partial(sort_both, False))
    return Pair(partial(on, 2), partial(on, 1), burst_seconds=0.25, control=control)


def wide_plane(
    width: int = 32, function: Callable[..., object] = geometry.plane_with_polygons
) -> Callable[[], object]:
    return partial(function, *geometry.plane_arguments([width]))


def more_regions(function: Callable[..., object]) -> Pair:
    """One network on two boxes, of which the larger has ten times the regions."""
    network, origin, u, v, _ = geometry.plane_arguments([64])

    def on_box(reach: float, function: Callable[..., Any] = function) -> Callable[[], Any]:
        return partial(function, network, origin, u, v, [[-reach, reach]] * 2)

    large = on_box(1.2)
    tenth = large().count / 10
    small = on_box(
        brentq(lambda reach: on_box(reach, fs.regions.plane_count)().count - tenth, 0.01, 0.5, xtol=1e-3)
    )
    return Pair(large, small, f"{large().count:,} and {small().count:,} regions")


DENSE, CONVOLUTION, REFERENCE = "dense ReLU layer", "Conv2d with ReLU", "torch reference"
ORDINARY = "an ordinary step"
PROGRAMS, FORWARD = "a HiGHS program per region", "a forward pass per region"
PLAIN = "the plain layer, for as many arrivals"
ROWS = {
    "layer": Row("Layer, forward and backward", DENSE, training.layer_against_dense),
    "layer-reference": Row("The same", REFERENCE, training.layer_against_reference),
    "uniform": Row("With uniform times", DENSE, partial(training.layer_against_dense, uniform=True)),
    "signed": Row("With negative weights", DENSE, partial(training.layer_against_dense, signed=True)),
    "delays": Row("With delays", REFERENCE, partial(training.layer_against_reference, delays=True)),
    "signed-delays": Row(
        "With both", REFERENCE, partial(training.layer_against_reference, signed=True, delays=True)
    ),
    "delays-signs": Row("The same", "positive weights with delays", training.signed_delays_against_positive),
    "readout": Row("Signed 400 → 10, batch 128", DENSE, partial(small.layer_against_dense, 400, 10, 128)),
    "tiny": Row("Signed 4 → 30, batch 32", DENSE, partial(small.layer_against_dense, 4, 30, 32)),
    "inference": Row(
        "Inference, 784 → 400, batch 1", DENSE, partial(small.inference_against_dense, 784, 400, 1)
    ),
    "large-inference": Row(
        "Inference, 1,024 → 1,024, batch 1,024",
        DENSE,
        partial(small.inference_against_dense, 1024, 1024, 1024),
    ),
    "sparse": Row("Signed 784 → 400 on MNIST's spikes", DENSE, training.sparse_against_dense),
    "sparse-step": Row("Training step of 784-400-10 on them", "ReLU twin", training.sparse_step_against_twin),
    "certified-step": Row(
        "The same with certified jitter", ORDINARY, partial(jitter.step_against_ordinary, "dense")
    ),
    "leaky-certified-step": Row(
        "The same with a leak", ORDINARY, partial(jitter.step_against_ordinary, "leaky")
    ),
    "proof": Row(
        "One radius by intervals, 784-400-10",
        "a forward pass",
        partial(jitter.proof_against_forward, "dense"),
    ),
    "leaky-proof": Row(
        "The same with a leak", "a forward pass", partial(jitter.proof_against_forward, "leaky")
    ),
    "leaky": Row("Leaky layer with negative weights", DENSE, training.leaky_against_dense),
    "leaky-snntorch": Row("The same", "Synaptic, 25 steps", training.leaky_against_snntorch),
    "leaky-delays": Row("The same with delays", "the ramp with delays", training.leaky_delays_against_ramp),
    "dense-delays": Row("Signed 784 → 400 with delays", DENSE, delays.layer_against_dense),
    "dense-leaky-delays": Row(
        "With a leak", DENSE, partial(delays.layer_against_dense, tau_mem=2.0, tau_syn=1.0)
    ),
    "dense-alpha-delays": Row(
        "With equal constants", DENSE, partial(delays.layer_against_dense, tau_mem=1.0, tau_syn=1.0)
    ),
    "events": Row("8,000 events of 700 inputs → 256", PLAIN, events.layer_against_plain),
    "leaky-events": Row("With a leak", PLAIN, partial(events.layer_against_plain, tau_mem=2.0, tau_syn=1.0)),
    "delayed-events": Row("With delays", PLAIN, partial(events.layer_against_plain, delays=True)),
    **{
        f"convolution-{outputs if inputs == outputs else 'first'}": Row(
            f"Module, {inputs} → {outputs} on {size} × {size}",
            CONVOLUTION,
            partial(training.convolution_module_against_dense, inputs, outputs, size),
        )
        for inputs, outputs, size in training.CONVOLUTIONS
    },
    "cifar-step": Row("Training step of the CIFAR-10 network", "ReLU twin", training.cifar_step_against_twin),
    "residual-step": Row(
        "Of the residual one", "ReLU twin", partial(training.cifar_step_against_twin, CIFAR_RESIDUAL)
    ),
    "leaky-convolution": Row(
        "Leaky convolution, 64 → 64 on 16 × 16",
        CONVOLUTION,
        partial(training.convolution_against_dense, tau_mem=2.0, tau_syn=1.0),
    ),
    "snntorch": Row(
        "784-256-10, forward and backward", "snnTorch, 25 steps", training.network_against_snntorch
    ),
    "step": Row("Training step", "ReLU twin", training.step_against_twin),
    "double-backward": Row(
        "784-400-10 with a gradient penalty", "ReLU twin", second_order.penalty_against_twin
    ),
    "spikingjelly": Row(
        "Signed 784 → 256, forward and backward", "SpikingJelly's SRM", rivals.layer_against_srm
    ),
    "jaxsnn": Row("An epoch of Yin-Yang, 5-100-3", "jaxsnn's example", rivals.epoch_against_jaxsnn),
    "line": Row("Line, 1 × 256, Init 1", "sampled", partial(geometry.classifier_line, [256])),
    "deep-line": Row("Line, 8 × 256, Init 1", "sampled", partial(geometry.classifier_line, [256] * 8)),
    "signed-line": Row("Line, 1 × 256, Init 4", "sampled", partial(geometry.classifier_line, [256], True)),
    "deep-signed-line": Row(
        "Line, 8 × 256, Init 4", "sampled", partial(geometry.classifier_line, [256] * 8, True)
    ),
    "rising-line": Row("Line, signed 256 → 256, rows sum to 1", "sampled", geometry.rising_line),
    "wide-line": Row("Line, 512 → 512", "sampled", geometry.wide_line),
    "plane": Row("Plane, 1 × 32", PROGRAMS, partial(geometry.plane_against_programs, [32])),
    "deep-plane": Row("Plane, 3 × 10", PROGRAMS, partial(geometry.plane_against_programs, [10] * 3)),
    "paper": Row("Plane, 3 × 10", "the paper's method", geometry.plane_against_the_paper),
    "relu-plane": Row("Plane, ReLU 4 × 128", FORWARD, geometry.relu_plane_against_forward),
    "all-spiking-plane": Row("Plane, all-spiking 784-400-10", FORWARD, all_spiking.plane),
    "all-spiking-space": Row("Space of three directions, the same", FORWARD, all_spiking.space),
    "first-plane": Row("A first plane, whole process", "the next run", geometry.first_plane),
    "first-signed-plane": Row("The same, all-spiking 784-400-10", "the next run", small.first_signed_plane),
    "figure": Row("Figure of a plane, 1 × 128", "counting it", geometry.figure_against_counting),
    "lenet-line": Row("Line, LeNet-5", FORWARD, convolutions.lenet_line),
    "resnet-line": Row("Line, ResNet-8", FORWARD, convolutions.resnet_line),
    "resnet-20-line": Row("Line, trained ResNet-20", FORWARD, trained_lines.resnet_20),
    "spiking-convolutions-line": Row(
        "Line, all-spiking convolutions", FORWARD, trained_lines.spiking_convolutions
    ),
    "resnet-plane": Row("Plane, ResNet-8", FORWARD, convolutions.resnet_plane),
    "acas": Row("Space, ACAS Xu 1_1, property 3", PROGRAMS, space.acas_against_programs),
    "acas-vertices": Row("The same with all vertices", PROGRAMS, partial(space.acas_against_programs, True)),
    "space-layer": Row("Space, spiking layer 4 → 8", "the rational engine", space.layer_against_rational),
    "layer-threads": Row("Layer, two threads", "one thread", lambda: two_threads(training.layer())),
    "plane-threads": Row("Plane, 1 × 32, two threads", "one thread", lambda: two_threads(wide_plane())),
    "batch": Row(
        "Layer, batch 1,280", "batch 128", lambda: Pair(training.layer(batch=1280), training.layer())
    ),
    "width": Row(
        "Layer, width 2,560", "width 256", lambda: Pair(training.layer(width=2560), training.layer())
    ),
    "regions": Row(
        "Plane, 1 × 64, large box", "small box", partial(more_regions, geometry.plane_with_polygons)
    ),
    "count-only": Row("The same, count only", "small box", partial(more_regions, fs.regions.plane_count)),
}


def measure(name: str) -> list[str]:
    torch.manual_seed(0)
    row = ROWS[name]
    try:
        pair = row.make()
    except (space.NoDataError, ModuleNotFoundError) as error:
        print(f"{name} is skipped: {error}", file=sys.stderr)
        return [name, row.work, row.against, "skipped", "", "", str(error)]
    pair.ours()
    memory = extra_megabytes(pair.ours), extra_megabytes(pair.theirs)
    ours, theirs, *control = side_by_side(pair)
    note = f"independent work: {control[1] / control[0]:.2f}× faster" if control else pair.note
    ratio = f"{ours / theirs:,.2f}× the time" if ours > theirs else f"{theirs / ours:,.2f}× faster"
    times = f"{ours * 1e3:,.2f} / {theirs * 1e3:,.2f}"
    return [name, row.work, row.against, ratio, times, "{:,.1f} / {:,.1f}".format(*memory), note]


if __name__ == "__main__":
    header = ["Row", "Work", "Against", "Ratio", "Milliseconds", "Extra peak MB", "Note"]
    print_rows(ROWS, header, measure)
