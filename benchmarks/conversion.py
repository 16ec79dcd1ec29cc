"""The figures of docs/conversion.md: `python -m benchmarks.conversion [ROW ...]`.

These variables name what it needs:

- `CIFAR10`, and optionally `MNIST`: the folders of the data sets.
- `RESNET20`, `RESNET56`: weights from akamaster/pytorch_resnet_cifar10.
- `RESNET18`: `model.safetensors` of timm/resnet18.a1_in1k.
- `IMAGENET`: a folder with at least 232 of its JPEG images.
"""

import os
import resource
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import firstspike as fs
from benchmarks import accuracy, resnets
from benchmarks.rows import print_rows
from firstspike import lab
from firstspike._modules.hardware import Hardware

CALIBRATION, IMAGENET_CALIBRATION, IMAGENET_COMPARED = 128, 32, 200
FEW_SPIKES = lab.Recipe(
    epochs=2, batch_size=64, learning_rate=0.001, label_smoothing=0, spike_cost=4, shift=4, flip=True
)
"""These settings and the next were tried on training images. The next were lengthened after one test."""
RECOVERY = replace(FEW_SPIKES, learning_rate=0.0005, spike_cost=0.7, seed=1)
WINDOWS, WINDOW_SAMPLES = (0.25, 0.375, 0.5, 0.75, 1.0), 500
TIME_STEPS = (1 / 64,)
FIGURE = Path(__file__).parent.parent / "docs" / "images" / "conversion-latency.png"
_BATCH, _COUNTED = 50, 100


@cache
def cifar10() -> lab.Dataset:
    return lab.load_data(os.environ["CIFAR10"])


def images(samples: lab.Samples) -> Tensor:
    return samples.x.view(-1, 3, 32, 32)


def source(depth: int) -> nn.Module:
    return resnets.trained(depth, Path(os.environ[f"RESNET{depth}"]))


def converted(relu: nn.Module) -> nn.Module:
    return fs.from_relu(relu, calibration=images(cifar10().train)[:CALIBRATION])


@torch.no_grad()
def outputs(network: nn.Module, x: Tensor) -> Tensor:
    return torch.cat([network(batch) for batch in x.split(_BATCH)])


def compared(expected: Tensor, found: Tensor) -> str:
    same = int((expected.argmax(1) == found.argmax(1)).sum())
    return f"{same:,} of {len(found):,} decisions, logits off by up to {(expected - found).abs().max():.2g}"


def on_cifar10(relu: nn.Module, spiking: nn.Module) -> str:
    test = cifar10().test
    both = outputs(relu, images(test)), outputs(spiking, images(test))
    before, after = ((one.argmax(1) == test.labels).double().mean() for one in both)
    return f"{before:.2%} before, {after:.2%} after; {compared(*both)}"


def exact(depth: int) -> str:
    return on_cifar10(relu := source(depth), converted(relu))


def eight_bits() -> str:
    spiking = converted(relu := source(20))
    return on_cifar10(relu, trained(spiking, lab.Recipe(epochs=0, weight_bits=8)))


def trained(spiking: nn.Module, recipe: lab.Recipe) -> nn.Module:
    """Train without the test set, which training would score after every epoch."""
    data = replace(cifar10(), test=cifar10().train.subset(slice(_BATCH)))
    return lab.train(data, spiking, recipe).network


def few_spikes() -> str:
    spiking = converted(relu := source(20))
    before = spike_share(spiking)
    trained(trained(spiking, FEW_SPIKES), RECOVERY)
    after = spike_share(spiking)
    return f"{before:.3f} spikes per neuron before, {after:.3f} after; {on_cifar10(relu, spiking)}"


@torch.no_grad()
def spike_share(spiking: nn.Module) -> float:
    batches = images(cifar10().test)[:WINDOW_SAMPLES].split(_BATCH)
    return fmean(float(fs.network.with_spike_share(spiking, x)[1]) for x in batches)


def cost() -> str:
    return str(fs.deploy.cost(converted(source(20)), images(cifar10().test)[:_COUNTED]))


def one_more_epoch(architecture: lab.Architecture, epochs: int) -> str:
    data = accuracy.load("mnist", "relu")
    relu = lab.train(data, architecture, lab.Recipe(epochs=epochs)).network
    spiking, before = (
        fs.from_relu(relu, calibration=data.train.x[:CALIBRATION]),
        lab.accuracy(relu, data.test),
    )
    after = [lab.train(data, network, lab.Recipe(epochs=1, seed=1)).accuracy for network in (relu, spiking)]
    return (
        f"{before:.2%} before; then the source has {after[0]:.2%}, and the converted network {after[1]:.2%}"
    )


def on_a_box() -> str:
    lines = []
    for inputs, depth, width in ((20, 3, 256), (20, 6, 256), (100, 30, 128), (784, 3, 1024)):
        torch.manual_seed(0)
        layers = [nn.Linear(size, width) for size in (inputs, *[width] * (depth - 1))]
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight)
        relu = nn.Sequential(*(one for layer in layers for one in (layer, nn.ReLU())), nn.Linear(width, 10))
        for kind in ("fixed", "adaptive"):
            try:
                error = f"{fs.deploy.convert(relu.double(), [-1, 1], windows=kind).error:.0e}"
            except ValueError:
                error = "refused"
            lines.append(f"{inputs}, {depth} × {width} {kind}: {error}")
    return "; ".join(lines)


def latency() -> str:
    """Draw accuracy against the time from the end of the inputs to the last deadline."""
    spiking, test = converted(relu := source(20)), cifar10().test.subset(slice(WINDOW_SAMPLES))

    def percent(network: nn.Module) -> float:
        return 100 * float((outputs(network, images(test)).argmax(1) == test.labels).double().mean())

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes, found = figure.subplots(), {}
    layers = sum(isinstance(layer, fs.SteadyConv2d) for layer in spiking)
    for step in (None, *TIME_STEPS):
        label = "Exact times" if step is None else f"Steps of 1/{1 / step:.0f}"
        found[label] = []
        for window in WINDOWS:
            with Hardware(time_step=step).running(
                short := fs.deploy.resize_windows(spiking, window, clip=True)
            ):
                found[label].append(round(percent(short), 1))
        axes.plot(layers * np.array(WINDOWS), found[label], "o-", label=label)
    axes.axhline(whole := percent(relu), color="gray", linestyle=":", label="The ReLU network")
    axes.set(
        xlabel=f"Latency: {layers} windows, where a layer's largest activation takes 1", ylabel="Accuracy (%)"
    )
    axes.legend()
    figure.savefig(FIGURE, dpi=110)
    return f"{whole:.1f}% before; with windows of {WINDOWS}: {found}"


def imagenet() -> str:
    paths = sorted(Path(os.environ["IMAGENET"]).glob("*.JPEG"))[: IMAGENET_CALIBRATION + IMAGENET_COMPARED]
    calibration, x = torch.stack(list(map(_centre, paths))).split([IMAGENET_CALIBRATION, IMAGENET_COMPARED])
    relu = source(18)
    with torch.no_grad():
        found = fs.from_relu(relu, calibration=calibration)(x)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{compared(outputs(relu, x), found)}; in one batch, with at most {peak:.1f} GB"


def _centre(path: Path) -> Tensor:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (236, 236)).crop((6, 6, 230, 230))
    return torch.from_numpy(np.array(square)).permute(2, 0, 1) / 255


ROWS = {
    "resnet-18": imagenet,
    "resnet-20": partial(exact, 20),
    "resnet-56": partial(exact, 56),
    "8-bit": eight_bits,
    "few-spikes": few_spikes,
    "dense-epoch": partial(one_more_epoch, lab.Architecture((256, 256), "relu"), 2),
    "convolutional-epoch": partial(
        one_more_epoch, lab.Architecture((64,), "relu", convolutions="8/2,16,pool"), 1
    ),
    "latency": latency,
    "cost": cost,
    "box": on_a_box,
}

if __name__ == "__main__":
    print_rows(ROWS, ["Row", "Result"], lambda name: [name, ROWS[name]()])
