"""Layers and training steps."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import firstspike as fs
from benchmarks import accuracy
from benchmarks.measure import Pair
from firstspike._settings.training import Recipe
from firstspike.lab._training.optimization import Stepper
from firstspike.neuron import _reference as reference
from firstspike.neuron._convolution import spike_convolution

INPUTS, WIDTH, BATCH = 784, 256, 128
TAU_MEM, TAU_SYN = 2.0, 1.0
CONVOLUTIONS = (3, 32, 32), (16, 16, 32), (32, 32, 16), (64, 64, 16), (128, 128, 8), (256, 256, 8)
"""The input channels, the output channels and the side of the image."""


def forward_and_backward(function: Callable[..., Tensor], *tensors: Tensor) -> Callable[[], object]:
    """With a gradient for every argument."""
    tensors = tuple(tensor.clone().requires_grad_() for tensor in tensors)
    grad = torch.randn_like(function(*tensors))
    return lambda: torch.autograd.grad(function(*tensors), tensors, grad)


def layer_arguments(
    batch: int = BATCH,
    width: int = WIDTH,
    inputs: int = INPUTS,
    signed: bool = False,
    delays: bool = False,
    uniform: bool = False,
) -> list[Tensor]:
    """With weights of mean 1, a neuron hears half of normal inputs or nine tenths of uniform ones."""
    noise = torch.randn(width, inputs)
    weight = 1 + 2 * noise if signed else (0.5 * noise - 0.125).exp()
    threshold = 0.4 * inputs * torch.empty(width).uniform_(0.8, 1.2)
    return [
        (torch.rand if uniform else torch.randn)(batch, inputs),
        weight,
        threshold,
        *[torch.rand(width, inputs) / 2] * delays,
    ]


def layer(**options: int) -> Callable[[], object]:
    return forward_and_backward(fs.spike_times, *layer_arguments(**options))


def layer_against_dense(**options: int) -> Pair:
    t, weight, bias = layer_arguments(**options)
    dense = forward_and_backward(lambda *tensors: functional.linear(*tensors).relu(), t, weight, -bias)
    return Pair(forward_and_backward(fs.spike_times, t, weight, bias), dense)


def layer_against_reference(**options: int) -> Pair:
    arguments = layer_arguments(**options)
    return Pair(
        *(forward_and_backward(function, *arguments) for function in (fs.spike_times, reference.spike_times))
    )


def leaky_layer(**options: int) -> tuple[Callable[[], object], str]:
    """With negative weights. The note says how many neurons fire, and how much they hear first."""
    t, weight, threshold, *delay = layer_arguments(signed=True, **options)
    arguments, function = (
        (t, weight, threshold / 2, *delay),
        partial(fs.spike_times, tau_mem=TAU_MEM, tau_syn=TAU_SYN),
    )
    times = function(*arguments)
    fired, heard = (
        times.isfinite().float().mean(),
        (t[:BATCH, None] + sum(delay) < times[:BATCH, :, None]).float().mean(),
    )
    return forward_and_backward(function, *arguments), f"{fired:.0%} fire, after {heard:.0%} of the inputs"


def leaky_against_dense(**options: int) -> Pair:
    ours, note = leaky_layer(**options)
    return Pair(ours, layer_against_dense(signed=True, **options).theirs, note)


def signed_delays_against_positive() -> Pair:
    return Pair(layer(signed=True, delays=True), layer(delays=True))


def leaky_delays_against_ramp() -> Pair:
    return Pair(leaky_layer(delays=True)[0], layer(signed=True, delays=True))


def leaky_against_snntorch(steps: int = 25) -> Pair:
    """snnTorch gets a ready raster and one product for all steps, and takes only the weights' gradient."""
    import snntorch

    t, weight, threshold = layer_arguments(signed=True)
    step = 6 / steps
    raster = (
        functional.one_hot(((t + 3) / step).long().clamp(0, steps - 1), steps)
        .permute(2, 0, 1)
        .float()
        .contiguous()
    )
    neurons = snntorch.Synaptic(math.exp(-step / TAU_SYN), math.exp(-step / TAU_MEM), threshold / 2)

    def spike_counts(weight: Tensor) -> Tensor:
        (current, potential), counts = neurons.reset_mem(), torch.zeros(())
        for arriving in functional.linear(raster, weight):
            spikes, current, potential = neurons(arriving, current, potential)
            counts = counts + spikes
        return counts

    return Pair(leaky_layer()[0], forward_and_backward(spike_counts, weight * step))


def convolution_against_dense(channels: int = 64, size: int = 16, batch: int = 32, **taus: float) -> Pair:
    """3 × 3 with padding, and negative weights. A neuron hears about half of its patch."""
    t, weight = torch.randn(batch, channels, size, size), 1 + 2 * torch.randn(channels, channels, 3, 3)
    threshold = (0.15 if taus else 0.4) * 9 * channels * torch.empty(channels).uniform_(0.8, 1.2)
    ours = forward_and_backward(partial(spike_convolution, padding=1, **taus), t, weight, threshold)
    return Pair(
        ours, forward_and_backward(lambda *x: functional.conv2d(*x, padding=1).relu(), t, weight, -threshold)
    )


def convolution_module_against_dense(inputs: int, outputs: int, size: int, batch: int = 32) -> Pair:
    """New modules on uniform times, with gradients for their parameters and their inputs."""
    t, grad = (
        torch.rand(batch, inputs, size, size, requires_grad=True),
        torch.randn(batch, outputs, size, size),
    )

    def both_passes(module: nn.Module) -> Callable[[], object]:
        leaves = t, *module.parameters()
        return lambda: torch.autograd.grad(module(t), leaves, grad)

    dense = nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU())
    return Pair(both_passes(fs.SpikeConv2d(inputs, outputs, 3, padding=1, signed=True)), both_passes(dense))


def cifar_step_against_twin(row: accuracy.Row = accuracy.CIFAR) -> Pair:
    """Both networks first learn from ten batches, since the work depends on when the neurons fire."""
    data = accuracy.load("cifar10", "all-spiking")
    data = replace(data, train=data.train.subset(slice(10 * BATCH)), test=data.test.subset(slice(BATCH)))

    def step(architecture: fs.lab.Architecture) -> Callable[[], object]:
        network = fs.lab.train(data, architecture, Recipe(epochs=1)).network.train()
        return partial(Stepper(network, Recipe(), 100_000).step, 0, data.test.x, data.test.labels)

    return Pair(step(row.architecture), step(row.twin().architecture))


def _loss_and_gradients(
    forward: Callable[[Tensor], Tensor], parameters: list[nn.Parameter]
) -> Callable[[], object]:
    x, labels = torch.rand(BATCH, INPUTS), torch.randint(10, (BATCH,))
    return lambda: torch.autograd.grad(functional.cross_entropy(forward(x), labels), parameters)


def network_against_snntorch(steps: int = 25) -> Pair:
    """Two layers of neurons each. snnTorch runs as in its tutorials: both layers at every step."""
    import snntorch

    ours = nn.Sequential(fs.SpikeLayer(INPUTS, WIDTH), fs.SpikeLayer(WIDTH, 10))
    synapses = nn.ModuleList([nn.Linear(INPUTS, WIDTH), nn.Linear(WIDTH, 10)])
    hidden, output = snntorch.Leaky(beta=0.95), snntorch.Leaky(beta=0.95)

    def spike_counts(x: Tensor) -> Tensor:
        first, second, counts = hidden.reset_mem(), output.reset_mem(), torch.zeros(())
        for _ in range(steps):
            spikes, first = hidden(synapses[0](x), first)
            spikes, second = output(synapses[1](spikes), second)
            counts = counts + spikes
        return counts

    return Pair(
        _loss_and_gradients(lambda x: -ours(x), list(ours.parameters())),
        _loss_and_gradients(spike_counts, list(synapses.parameters())),
    )


def step_against_twin() -> Pair:
    x, labels = torch.randn(BATCH, INPUTS), torch.randint(10, (BATCH,))

    def step(model: str) -> Callable[[], object]:
        stepper = Stepper(fs.classifier(INPUTS, WIDTH, 10, model=model), Recipe(), 100_000)
        return partial(stepper.step, 0, x, labels)

    return Pair(step("spiking"), step("relu"))


def _mnist_twins() -> tuple[Tensor, Tensor, list[nn.Module]]:
    """The first training images and their labels, and 784-400-10 with its ReLU twin, after one epoch."""
    data, row = accuracy.load("mnist", "all-spiking"), accuracy.SHALLOW
    networks = [
        fs.lab.train(data, one.architecture, replace(one.recipe, epochs=1)).network
        for one in (row, row.twin())
    ]
    return data.train.x[:BATCH], data.train.labels[:BATCH], networks


def sparse_against_dense() -> Pair:
    """Every spike gets a gradient. The inputs need none."""
    x, _, (network, _) = _mnist_twins()
    ours, t = next(one for one in network if isinstance(one, fs.SpikeLayer)), network[0](x)
    dense, grad = nn.Linear(INPUTS, ours.out_features), torch.randn(BATCH, ours.out_features)
    spiking, firing = (one.isfinite().float().mean() for one in (t, ours(t)))
    return Pair(
        lambda: torch.autograd.grad(ours(t), list(ours.parameters()), grad),
        lambda: torch.autograd.grad(dense(x).relu(), list(dense.parameters()), grad),
        f"{spiking:.0%} of the inputs spike, and {firing:.0%} of the neurons",
    )


def sparse_step_against_twin() -> Pair:
    """The step is one of the warm-up, whose rate is so small that the networks stay as they are."""
    x, labels, networks = _mnist_twins()
    return Pair(*(partial(Stepper(one.train(), Recipe(), 10**9).step, 0, x, labels) for one in networks))
