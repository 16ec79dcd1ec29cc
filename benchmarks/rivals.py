"""Other libraries that compute exact spike times. `make rivals` installs them.

Each row first checks that both sides find the same spikes and gradients, and stops if they do not.
"""

import math
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import firstspike as fs
from benchmarks import training
from benchmarks.measure import Pair


def difference(ours: Tensor, theirs: Tensor, most: float, what: str) -> float:
    """The largest difference, as a share of the largest value. Silence must meet silence."""
    found = (ours - theirs).where(ours != theirs, 0).abs().max() / theirs.nan_to_num(posinf=0).abs().max()
    if not found <= most:
        raise RuntimeError(f"{what} differ by {found:.1e} of the largest")
    return found.item()


def layer_against_srm() -> Pair:
    """`SRM` is the ramp neuron with a reset. Its window ends just after the last first spike."""
    from spikingjelly.timing_based.neuron import SRM

    t, weight, threshold = training.layer_arguments(signed=True, uniform=True)
    (batch, inputs), outputs, level = t.shape, len(weight), threshold.mean().item()
    ours = fs.SpikeLayer.from_values(weight, torch.full((outputs,), level))
    theirs = SRM(inputs, outputs, 1.001 * ours(t).max().item(), level)
    theirs.load_state_dict({"weight": weight})
    grad, senders, starts = (
        torch.randn(batch, outputs),
        torch.arange(inputs).repeat(batch),
        torch.arange(batch + 1) * inputs,
    )
    t.requires_grad_()

    def spikes() -> tuple[Tensor, ...]:
        return theirs(t.flatten(), senders, starts)

    # Where each first spike lies in the list is found once, and is not timed.
    times, neurons, offsets = spikes()
    pairs = torch.arange(batch).repeat_interleave(offsets.diff()) * outputs + neurons
    first = torch.searchsorted(pairs, torch.arange(batch * outputs)).view(batch, outputs)
    error = difference(ours(t), times[first], 1e-5, "the first spikes")
    pair = Pair(
        lambda: torch.autograd.grad(ours(t), (t, *ours.parameters()), grad),
        lambda: torch.autograd.grad(spikes()[0][first], (t, theirs.weight), grad),
        f"first spikes agree to {error:.0e}; it finds {len(times) / first.numel():.2f} spikes a neuron",
    )
    # An arrival within rounding of a spike may be causal for one side only, so single terms can differ.
    for one, other in zip(
        pair.ours(), torch.autograd.grad(times[first], (t, theirs.weight), grad), strict=False
    ):
        difference(one, other, 0.05, "the gradients")
    return pair


def epoch_against_jaxsnn() -> Pair:
    """Both train as in its example `yinyang_analytical`, from the same weights. A neuron fires once."""
    theirs = _jaxsnn_example()
    given = theirs.settings
    # Its current is divided by tau_mem, which we move into the threshold.
    keywords = {"deadline": theirs.end, "tau_mem": given.tau_mem, "tau_syn": given.tau_syn}

    hidden_layer, output_layer = (
        fs.SpikeLayer.from_values(
            weight, [given.threshold * given.tau_mem] * len(weight), signed=True, **keywords
        ).requires_grad_(False)
        for weight in theirs.weights
    )
    weights = [layer.weight.requires_grad_() for layer in (hidden_layer, output_layer)]

    def loss(times: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(times, targets, reduction="sum") / (len(times) * given.tau_mem**2)

    def epoch() -> None:
        for weight, start in zip(weights, theirs.weights, strict=True):
            weight.detach().copy_(start)
        optimizer = torch.optim.Adam(weights, given.lr, fused=True)
        for step, (t, targets) in enumerate(zip(theirs.t, theirs.targets, strict=True)):
            optimizer.param_groups[0]["lr"] = given.lr * given.lr_decay ** (step / len(theirs.t))
            grads = torch.autograd.grad(loss(output_layer(hidden_layer(t)), targets), weights)
            for weight, grad in zip(weights, grads, strict=True):
                weight.grad = grad.div_(given.tau_syn).clamp_(-0.01, 0.01)
            optimizer.step()

    # It stops after a set number of events in a layer, and may lose one of two spikes that nearly tie.
    every, is_found = hidden_layer(theirs.t[0]), theirs.hidden < math.inf
    lost = (~is_found & (every < theirs.hidden.nan_to_num(posinf=0).amax(1, keepdim=True))).sum()
    if lost > 0.005 * is_found.sum():
        raise RuntimeError(f"{lost} of our early hidden spikes are not among its {is_found.sum()}")
    hidden = every.where(is_found, math.inf)
    output = output_layer(hidden)
    errors = [
        difference(hidden, theirs.hidden, 1e-4, "the hidden spikes"),
        difference(output, theirs.output.clamp(max=theirs.end), 1e-4, "the output spikes"),
    ]
    grads = torch.autograd.grad(loss(output, theirs.targets[0]), weights)
    for one, other in zip(grads, theirs.grads, strict=True):
        difference(one, other, 1e-3, "the gradients")
    counts = (
        f"of {(every < theirs.end).sum():,} hidden ones it finds the first {is_found.sum():,}, but for {lost}"
    )
    return Pair(epoch, theirs.epoch, f"spikes agree to {max(errors):.0e}; {counts}")


def _jaxsnn_example() -> SimpleNamespace:
    """One compiled call trains for an epoch on ready batches. The example's tests and logs are left out."""
    import jax
    import optax
    from jaxsnn.base.dataset import data_loader, yinyang_dataset
    from jaxsnn.event import encode, modules
    from jaxsnn.event.loss import first_spike, mse_loss
    from jaxsnn.event.topology import Topology
    from jaxsnn.event.training import update
    from jaxsnn.event.types import OptState
    from jaxsnn.examples.event.utils import loss_wrapper
    from jaxsnn.examples.event.yinyang_analytical import get_parser

    given = get_parser().parse_args([])
    end, steps = 4 * given.tau_syn, given.trainset_size // given.batch_size
    for_weights, for_data, key = jax.random.split(jax.random.PRNGKey(given.seed), 3)
    points, labels, _ = yinyang_dataset(for_data, steps * given.batch_size, mirror=True, bias_spike=0.0)
    spikes = jax.vmap(lambda x: encode.spatio_temporal_encode(x, given.t_late, 1, False))(points)
    targets = encode.target_temporal_encode(labels, given.correct_target_time, given.wrong_target_time, 3)
    batches = data_loader(({"input": spikes}, targets), given.batch_size)

    neuron = modules.LIFParameters(given.tau_syn, given.tau_mem, given.threshold, v_reset=-1000.0)
    parts = {
        "input": modules.Source(5),
        "first": modules.Linear(mean=3.0, std=1.6, min_delay=0.0),
        "hidden": modules.LIF(given.hidden_size, given.n_spikes_hidden, neuron),
        "second": modules.Linear(mean=0.5, std=0.8, min_delay=0.0),
        "output": modules.LIF(3, given.n_spikes_output, neuron),
    }
    topology = Topology(t_max=end)
    topology.add(parts)
    topology.connect(list(pairwise(parts)))
    initialize, apply = topology.done()
    weights, loss = (
        initialize(for_weights),
        partial(loss_wrapper, apply, mse_loss, given.tau_mem, "output", 3),
    )
    rate = optax.exponential_decay(given.lr, steps, given.lr_decay)
    optimizer = optax.chain(optax.scale(1 / given.tau_syn), optax.clip(0.01), optax.adam(rate))
    start = OptState(optimizer.init(weights), weights, key)

    @jax.jit
    def epoch(state: Any, batches: Any) -> Any:
        return jax.lax.scan(
            lambda state, batch: (update(optimizer, loss, state, batch)[0], None), state, batches
        )

    def tensor(array: Any) -> Tensor:
        return torch.from_numpy(np.array(array, order="C"))

    grads, (output, events) = jax.jit(jax.grad(loss, has_aux=True))(
        weights, jax.tree.map(lambda x: x[0], batches)
    )
    jax.block_until_ready(epoch(start, batches))
    return SimpleNamespace(
        settings=given,
        end=end,
        epoch=lambda: jax.block_until_ready(epoch(start, batches)),
        t=tensor(points * given.t_late).view(steps, -1, 5),
        targets=tensor(batches[1]),
        weights=[tensor(weights[name].T) for name in ("first", "second")],
        grads=[tensor(grads[name].T) for name in ("first", "second")],
        hidden=tensor(jax.vmap(first_spike, (0, None))(events["hidden"], given.hidden_size)),
        output=tensor(output),
    )
