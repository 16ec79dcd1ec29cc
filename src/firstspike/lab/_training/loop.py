"""Training that is seeded and resumes where it stopped."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._modules.coding import LatencyCode
from firstspike._modules.converted import check_can_learn
from firstspike._modules.events import Events
from firstspike._modules.hardware import Hardware, quantize, while_quantized
from firstspike._modules.sequence import network_dtype
from firstspike._modules.steady import normalizes_times
from firstspike._modules.wide_times import network_input
from firstspike._runtime.random_stream import SharedGeneratorError, Stream
from firstspike._runtime.thread_mode import uncompiled
from firstspike._settings.training import Architecture, Recipe
from firstspike._support.progress import progress
from firstspike.lab._data.dataset import Dataset, Samples, in_layout
from firstspike.lab._data.network_layout import in_shape, network_layout, shape_taken
from firstspike.lab._training.augmentation import Augment, Augmentation, thinned, with_image_shape
from firstspike.lab._training.checkpoint import Checkpointer, Epoch, run_name
from firstspike.lab._training.devices import (
    Device,
    DeviceError,
    available_device,
    batch_for,
    move,
    network_device,
    on_device,
)
from firstspike.lab._training.input_layers import classifier_for, data_for_training, usual_model
from firstspike.lab._training.losses import slow_down_for
from firstspike.lab._training.optimization import Stepper
from firstspike.lab._training.randomness import draws_in_backward, may_draw
from firstspike.lab._training.ranks import Ranks
from firstspike.lab._training.time_flow import decider_of, inputs_are_times
from firstspike.network import Network, legend_of, set_legend
from firstspike.network._all_spiking import time_unit
from firstspike.network._initialization import calibrate_normalization

_CALIBRATION_SAMPLES = 4096
_EVALUATION_BATCH = 1024
_PIXEL_DROPOUT = 0.1
# The keys of the random streams outside the epochs. An epoch's key is its number, from 1, and the rank.
_FIRST_PASS, _PROBE, _SCORE = (0, 0, 1), (0, 0, 2), (0, 0, 3)


class DivergedError(ValueError):
    """Training reached values that are not finite."""


@dataclass(frozen=True, eq=False)
class Training:
    """What `train` returns."""

    network: nn.Module = field(repr=False)
    """The trained network, in eval mode."""
    accuracy: float
    """That network's accuracy on the test set."""
    history: tuple[Epoch, ...] = field(repr=False)
    resumed_after: int
    """The number of epochs that came from a checkpoint."""
    checkpoint: Path | None = field(repr=False)
    """The file of the run's state, which can be deleted once the network is saved."""


def new_network(data: Dataset, architecture: Architecture, seed: int = 0) -> Network:
    """An untrained classifier for `data`, in eval mode. It standardises or codes all inputs but times."""
    if len(data.train) < 2:
        raise ValueError("training needs at least two samples")
    with Stream.of(seed).drawing():
        return classifier_for(data, architecture, _calibration_batch(data.train))


def network_for(data: Dataset, architecture: Architecture, recipe: Recipe) -> Network:
    """The new network with which a recipe starts."""
    network = new_network(data, architecture.suited_to(recipe), recipe.seed)
    if recipe.certified_jitter and architecture.model == "all-spiking":
        slow_down_for(network, recipe, _unit_of_time(data))
    return network


def train(
    data: Dataset,
    model: Architecture | nn.Module | None = None,
    recipe: Recipe | None = None,
    *,
    augment: Augment | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    on_epoch: Callable[[Epoch, nn.Module], object] | None = None,
    ranks: Ranks | None = None,
    device: Device | None = None,
) -> Training:
    """Train a new classifier, or any module that maps a batch to logits or spike times (in place).

    A module whose outputs are spike times learns by `first_spike_loss`. One that takes no flat samples gets
    images, such as `[batch, channels, height, width]`.

    The result depends on the recipe's seed and not on other threads, and the caller's random stream stays as
    it was. That covers dropout and other draws in your own modules, which are slower while other threads
    exist, as in Jupyter. Only draws within an activation checkpoint, or on a GPU, need torch's global
    generator to themselves. Such a run raises a `ValueError` when it finds that another thread draws from it.

    Each epoch is shuffled anew, and leaves out the samples that fill no batch. After it, batch normalisation
    takes its statistics from 4,096 training samples, and the normalisation of times from 512.

    Args:
        augment: Any function from a batch to a batch of the same shape. It gets each training batch after the
            recipe's shift, flip and cutout, and images as `[batch, channels, height, width]`. A run resumes
            only if the function takes its random numbers from torch. Events come and go as `Events`.
        checkpoint: The start of a file name. The state is written there after each epoch, and a
            run with the same network, data and recipe resumes from it. A module that was edited, and so
            computes something else, starts afresh.
        on_epoch: Called after each new epoch, with the network in eval mode and quantised as it would end.
        ranks: From `run_ranks` or `joined_ranks`. The ranks share each batch and end with the same
            network. Only the leader writes the checkpoint and calls `on_epoch`.
        device: The network moves there and stays, and the data follow a batch at a time. By default
            a module trains where it is, and a new classifier on the CPU.

    Raises:
        DivergedError: The loss or the network's values stopped being finite.
    """
    recipe, ranks = recipe or Recipe(batch_size=data.batch_size(Recipe.batch_size)), ranks or Ranks()
    target = None if device is None else available_device(device)
    if isinstance(model, Architecture):
        data = with_image_shape(data, model)
    if isinstance(model, nn.Module):
        network = model
    else:
        network = network_for(data, model or Architecture(model=usual_model(data)), recipe)
    data = data_for_training(network, data)
    augmentation = Augmentation.of(data, recipe, augment)
    # A function that does not suit the data fails here, and is not taken for a diverged run.
    changes = "" if augmentation is None else augmentation.name(data.train.x[: recipe.batch_size])
    # The shift shows in `changes`, wherever it was given.
    recipe = replace(recipe, shift=0, input_dropout=_input_dropout(network, data, recipe))
    Hardware.of(recipe).check(network)
    if recipe.epochs or recipe.weight_bits:
        check_can_learn(network)
    # Before the move, which may round the network: a checkpoint has one name on every device.
    name = "" if checkpoint is None else run_name(network, data, recipe, changes)
    if target is not None:
        move(network, target, data.train.x, data.test.x)
    run = _TrainingRun(network, data, recipe, augmentation, ranks)
    checkpointer = Checkpointer(network, run.stepper.optimizer, run.probe, run.score)
    path, history = (None, []) if checkpoint is None else checkpointer.resume(checkpoint, name)
    resumed_after = len(history)
    if ranks.count > 1 and not ranks.agree(run_name(network, data, recipe, changes)):
        raise ValueError(
            "the ranks start from different states; give each the same data, settings and seed, "
            "and keep the checkpoint in a folder that all of them can read"
        )
    if (legend := legend_of(network)).time_step != recipe.time_step and recipe.epochs:
        set_legend(network, replace(legend, time_step=recipe.time_step))

    for number in range(resumed_after + 1, recipe.epochs + 1):
        try:
            history.append(run.epoch(number))
        except (DeviceError, SharedGeneratorError):
            raise
        except ValueError as error:
            message = f"training diverged in epoch {number} ({error}); lower the learning rate"
            raise DivergedError(message) from error
        if path is not None and ranks.leads:
            checkpointer.write(path, history)
        if on_epoch is not None and ranks.leads:
            with while_quantized(network, recipe.weight_bits):
                on_epoch(history[-1], network)
    quantize(network, recipe.weight_bits)
    # The last epoch's score holds only if this call measured it, and no callback could change the network.
    final = history[-1].accuracy if len(history) > resumed_after and on_epoch is None else run.score()
    return Training(network, final, tuple(history), resumed_after, path)


class _TrainingRun:
    """One network with its data, optimiser and random streams. Each method ends in eval mode."""

    def __init__(
        self, network: nn.Module, data: Dataset, recipe: Recipe, augment: Augment | None, ranks: Ranks
    ) -> None:
        self.network, self.data, self.recipe, self.ranks = network, data, recipe, ranks
        self.augment = augment
        self.dtype, self.device = network_dtype(network), network_device(network)
        self.batch_size = min(recipe.batch_size, len(data.train))
        if ranks.count > 1 and self.batch_size < 2 * ranks.count:
            raise ValueError(
                f"a batch of {self.batch_size} is too small for {ranks.count} ranks: each needs 2 samples"
            )
        # The samples that fill no batch differ from epoch to epoch, and are left out.
        self.steps = len(data.train) // self.batch_size
        self.stepper = Stepper(network, recipe, self.steps * recipe.epochs, ranks, _unit_of_time(data))
        self.draws, self.must_borrow = may_draw(network) or Hardware.of(recipe).is_random, False

        # A network that does not suit the data fails here, and is not taken for a diverged one.
        first = data.train.subset(slice(self.batch_size))
        self.shape = shape_taken(network.eval(), first.x, data.sample_shape)
        x = self._as_taken(first.x)
        with uncompiled(), self._stream(*_FIRST_PASS).drawing(), torch.no_grad():
            # Lazy layers draw their weights in this pass.
            network.eval()(x)
            accuracy(network, first)
        self.dropped_value = 0.0 if _codes_zero_as_silence(network, data) else None
        may_be_times = self.dropped_value is None and not isinstance(x, Events)
        if may_be_times and recipe.input_dropout and inputs_are_times(network, x):
            self.dropped_value = math.inf
        network.train()
        self.must_borrow = self.draws and draws_in_backward(network, x)
        self.stepper.choose_loss(x)
        network.eval()

    def epoch(self, number: int) -> Epoch:
        """Learn from each batch once, calibrate the normalisation, and score the network."""
        network, samples, steps = self.network, self.data.train, self.steps
        stream, loss = self._stream(number, self.ranks.index), 0.0
        self.stepper.stream = stream if self.draws else None
        with progress(f"epoch {number}/{self.recipe.epochs}", steps, "step") as bar:
            bar.disable = bar.disable or not self.ranks.leads
            network.train()
            with stream.drawing():
                batches = torch.randperm(len(samples))[: steps * self.batch_size].view(steps, -1)
            for step, rows in enumerate(self.ranks.own_rows(batches), (number - 1) * steps):
                loss += self.stepper.step(
                    step, self._inputs(rows, stream), samples.labels[rows].to(self.device)
                )
                if not math.isfinite(loss):
                    raise ValueError("the loss is not finite")
                bar.update()
        with self.stepper.drawing(), while_quantized(network, self.recipe.weight_bits):
            calibrate_normalization(network, self._as_taken(_calibration_batch(samples)))
            return Epoch(number, loss / steps, accuracy(network, self.data.test))

    def probe(self) -> dict[str, Tensor]:
        """What the network computes on one batch, which is the same at every call."""
        few = self.data.train.subset(_calibration_rows(self.data.train)[: self.batch_size])
        with self._stream(*_PROBE).drawing():
            return self.stepper.probe(self._as_taken(few.x), few.labels.to(self.device))

    def score(self) -> float:
        with self._stream(*_SCORE).drawing(), while_quantized(self.network, self.recipe.weight_bits):
            return accuracy(self.network, self.data.test)

    def _inputs(self, rows: Tensor, stream: Stream) -> Tensor:
        """These training samples, augmented and thinned out, on the network's device."""
        x, dropped = self.data.train.x, self.recipe.input_dropout
        x = network_input(x[rows] if isinstance(x, Events) else x.index_select(0, rows), self.dtype)
        if self.augment or dropped:
            with stream.drawing():
                x = thinned(self.augment(x) if self.augment else x, dropped or 0.0, self.dropped_value)
        return in_shape(on_device(x, self.device), self.shape)

    def _as_taken(self, x: Tensor) -> Tensor:
        return in_shape(batch_for(self.network, x), self.shape)

    def _stream(self, *keys: int) -> Stream:
        return Stream.of(self.recipe.seed, *keys, device=self.device, must_borrow=self.must_borrow)


@torch.no_grad()
def accuracy(network: nn.Module, samples: Samples) -> float:
    """The share of samples whose largest logit is their label. Put the network in eval mode first.

    If the outputs are spike times, the first spike wins. A `decision` in the network's legend overrules both.
    A single logit names class 1 above zero, and a tie is wrong. Each batch goes to the network's device.
    """
    samples = in_layout(samples, network_layout(network, samples.image_shape) or samples.image_shape)
    given = in_shape(samples.x, shape_taken(network, samples.x, samples.image_shape))
    # First, so that what a hook keeps last comes from the real pass.
    decider = decider_of(network, given)
    outputs = torch.cat([network(batch_for(network, x)) for x in given.split(_EVALUATION_BATCH)])
    outputs = outputs.to(samples.labels.device)
    if outputs.isnan().any():
        raise ValueError("the network's output holds NaN")
    if samples.labels.max() >= decider.class_count:
        raise ValueError(
            f"the data has label {samples.labels.max()}, but the network {outputs.shape[-1]} outputs"
        )
    return int((decider.classes(outputs) == samples.labels).sum()) / len(samples)


def _unit_of_time(data: Dataset) -> float:
    are_times = data.legend.input_kind in ("times", "events")
    return time_unit(_calibration_batch(data.train)) if are_times else 1.0


def _input_dropout(network: nn.Module, data: Dataset, recipe: Recipe) -> float:
    """The recipe's input dropout, or the default for this network."""
    dropout, kind = recipe.input_dropout, data.legend.input_kind
    if dropout and kind == "features":
        raise ValueError("input dropout sets values to zero, which blanks only pixels; use dropout")
    if dropout is not None:
        return dropout
    is_helped = kind == "pixels" and _codes_zero_as_silence(network, data) and not normalizes_times(network)
    return _PIXEL_DROPOUT if is_helped else 0.0


def _codes_zero_as_silence(network: nn.Module, data: Dataset) -> bool:
    first = next(one for one in network.modules() if next(one.children(), None) is None)
    is_code = isinstance(first, LatencyCode) and not first.zero_spikes and not first.low.any()
    return is_code and data.legend.input_kind != "features"


def _calibration_batch(samples: Samples) -> Any:
    x = samples.x[_calibration_rows(samples)]
    # Padded, so many samples of events could fill the memory.
    return max(x.split(len(x)), key=len) if isinstance(x, Events) else x


def _calibration_rows(samples: Samples) -> Tensor:
    # At random, because a file may be sorted by class.
    return torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))[:_CALIBRATION_SAMPLES]
