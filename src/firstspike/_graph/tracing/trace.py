"""A trace holds the steps that a network takes on an input of one shape."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import INPUT, Description
from firstspike._graph.operation import Operation, Shape
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.tracing.memory import Unreadable
from firstspike._graph.tracing.other_code import runs_other_code, trial
from firstspike._graph.tracing.places import Place
from firstspike._graph.tracing.recorder import Recorder
from firstspike._modules.time_norm import TimingRule
from firstspike._runtime.module_tables import DEPEND_ON_THE_MODE

SHARES = np.random.default_rng(0).random(251)
_WIDE = 1e4
_EXTREMES = (1e30, -1e30, 1e3, -1e3, 0.0)
_MOST_CALLS, _MOST_PATHS = 1024, 128

_Steps = tuple[Description, tuple[Place, ...]]


class DoesNotRunError(ValueError):
    """The network raises on an input of some shape."""


class Trace(NamedTuple):
    """The steps of a network, with where and in which dtypes it computes them."""

    steps: Description
    places: tuple[Place, ...]
    """Where in the network each step is computed."""
    input_shape: Shape
    dtypes: frozenset[torch.dtype]
    sample: tuple[Tensor, Tensor] | None
    """The batch that was recorded and its outputs, if checking that one pair is enough."""


@dataclass(frozen=True)
class Subject:
    """A network that has been checked, and is ready to be called on made-up values."""

    network: nn.Module
    floats: list[Tensor]
    """The network's floating parameters and buffers, or one made-up float64 if it has none."""
    runs_other_code: bool

    @classmethod
    def of(cls, network: nn.Module) -> "Subject":
        if not isinstance(network, nn.Module):
            raise ValueError(f"the network must be a torch module, not a {type(network).__name__}")
        floats = []
        for path, module in network.named_modules():
            own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            for fault in _faults(module, own):
                raise ValueError(f"{Place(module, path)} {fault}")
            floats += [tensor for tensor in own if tensor.is_floating_point()]
        floats = floats or [torch.empty(0, dtype=torch.float64, device="cpu")]
        if floats[0].is_meta:
            raise ValueError("the network is on the meta device, where it has no weights")
        return cls(network, floats, runs_other_code(network))

    @property
    def dtypes(self) -> frozenset[torch.dtype]:
        return frozenset(tensor.dtype for tensor in self.floats)

    def as_batch(self, rows: np.ndarray, shape: Shape) -> Tensor:
        return torch.tensor(rows).to(self.floats[0].dtype).to(self.floats[0].device).reshape(-1, *shape)

    def trace(self, shape: Shape) -> Trace:
        """Record the network on inputs of this shape, and refuse it unless it always takes the same steps."""
        shares = np.resize(SHARES, shape)
        recorder, outputs, result = self._record(shares, shape, 0)
        found = _steps(recorder, outputs, shape)
        self._try_other_answers(recorder, found, shares)
        self._try_other_inputs(recorder, found, shares)
        # The layers of torch and our own treat every batch alike.
        is_typical = recorder.has_own_values and not (
            self.runs_other_code or isinstance(found[0].layers[-1], Softmax)
        )
        sample = (self.as_batch(shares, shape), result) if is_typical else None
        return Trace(*found, shape, self.dtypes | recorder.dtypes, sample)

    def _try_other_answers(self, first: Recorder, found: _Steps, shares: np.ndarray) -> None:
        """Send the network down every path that its questions about the values can open."""
        waiting, calls, finished = first.answers.alternatives(), 0, 0
        while waiting:
            if (calls := calls + 1) > _MOST_CALLS or finished > _MOST_PATHS:
                raise ValueError(f"{first.escape}, and it has too many conditions to try them all")
            recorder = Recorder(self.network, shares.shape, self.dtypes, waiting.pop())
            try:
                outputs, _ = self._call(recorder, shares, 1, first.with_gradient)
            except Unreadable as fault:
                raise ValueError(str(fault)) from None
            except (Exception, SystemExit):
                # A guard has stopped the call, so this path computes nothing.
                pass
            else:
                _check_same(found, _steps(recorder, outputs, shares.shape), recorder.escape)
                finished += 1
            waiting += recorder.answers.alternatives()

    def _try_other_inputs(self, first: Recorder, found: _Steps, shares: np.ndarray) -> None:
        """Give code that reads text, computes unseen or draws numbers every chance to do something else."""
        probes = [(2 * shares - 1) * _WIDE, *(shares * size for size in _EXTREMES if first.escape)]
        limit = torch.finfo(self.floats[0].dtype).max
        for seed, probe in enumerate(probes if self.runs_other_code else (), 1):
            with suppress(DoesNotRunError):
                recorder, outputs, _ = self._record(np.clip(probe, -limit, limit), shares.shape, seed)
                _check_same(found, _steps(recorder, outputs, shares.shape), first.escape)

    def _record(self, values: np.ndarray, shape: Shape, seed: int) -> tuple[Recorder, int, Tensor]:
        failures = []
        # A hook that observes gradients raises without them.
        for with_gradient in (False, True)[: 1 + self.runs_other_code]:
            recorder = Recorder(self.network, shape, self.dtypes)
            try:
                return recorder, *self._call(recorder, values, seed, with_gradient)
            except Unreadable as fault:
                raise ValueError(str(fault)) from None
            except Exception as error:
                failures.append((recorder, error))
        recorder, first = failures[0]
        # A tensor in place of a number or an array may be what the code could not take.
        hint = (
            f". Before that, {recorder.escape}"
            if recorder.escape and isinstance(first, TypeError | AttributeError)
            else ""
        )
        raise DoesNotRunError(
            f"{recorder.where.of(first)} raised {type(first).__name__} on a made-up batch of shape "
            f"{[1, *shape]} ({first}){hint}"
        ) from first

    def _call(
        self, recorder: Recorder, values: np.ndarray, seed: int, with_gradient: bool
    ) -> tuple[int, Tensor]:
        """Record one call. The first, which has the seed 0, also looks for hidden steps and for memory."""
        x, is_first = self.as_batch(values, values.shape), self.runs_other_code and not seed
        with (
            trial(self.network, seed if self.runs_other_code else None),
            torch.set_grad_enabled(with_gradient),
        ):
            outputs, result = recorder.record(x.requires_grad_(with_gradient).clone(), is_first)
            if is_first and recorder.left_values_behind():
                _check_forgetful(recorder, outputs, x.clone())
        return outputs, result


def _check_same(found: _Steps, again: _Steps, escape: Unreadable | None) -> None:
    if place := _first_difference(found, again):
        fault = f"{place} takes other steps or other weights in each call, so it is no fixed function"
        raise ValueError(f"{escape}: {fault}" if escape else fault)


def _check_forgetful(earlier: Recorder, outputs: int, x: Tensor) -> None:
    """Call the network once more. Whatever it uses of the earlier call then shows as other weights."""
    shape = tuple(x.shape[1:])
    later = Recorder(earlier.where.network, shape, earlier.stored)
    again = _steps(later, later.record(x)[0], shape)
    if place := _first_difference(_steps(earlier, outputs, shape), again):
        raise Unreadable(f"{place} uses values kept from an earlier call, so it is no fixed function")


def _faults(module: nn.Module, tensors: list[Tensor]) -> Iterator[str]:
    if isinstance(module, (*DEPEND_ON_THE_MODE, TimingRule)) and module.training:
        yield "is in training mode; call .eval() on the network first"
    if any(map(nn.parameter.is_lazy, tensors)):
        yield "has no weights yet; run the network once"
    if isinstance(module, DEPEND_ON_THE_MODE) and getattr(module, "running_mean", 0) is None:
        yield "keeps no running statistics, so its output depends on the batch"
    if isinstance(module, torch.jit.ScriptModule):
        yield "is TorchScript, which runs unseen; pass the module from which it was made, or an .onnx file"


def _steps(recorder: Recorder, outputs: int, shape: Shape) -> _Steps:
    """Turn the entries on which the outputs depend into a description, with the place of each."""
    needed, entries = {outputs}, list[tuple[int, Operation, tuple[int, ...]]]()
    for index in range(outputs, 0, -1):
        if index in needed and isinstance(entry := recorder.tape.entries[index], tuple):
            entries.insert(0, (index, *entry))
            needed.update(entry[1])
    numbers = {0: INPUT} | {index: number for number, (index, *_) in enumerate(entries)}
    places = tuple(recorder.places[index] for index, *_ in entries)
    for (_, operation, _), place in zip(entries[:-1], places, strict=False):
        if isinstance(operation, Softmax):
            raise ValueError(
                f"{operation.function} in {place} is not piecewise linear, so it may only come last"
            )
    layers = tuple(operation for _, operation, _ in entries)
    sources = tuple(tuple(numbers[source] for source in entry[2]) for entry in entries)
    return Description(int(np.prod(shape)), layers, sources=sources), places


def _first_difference(*traces: _Steps) -> Place | None:
    def contents(steps: Description) -> list[list[Any]]:
        return [[step.kind, sources, *vars(step).values()] for _, step, sources in steps.wiring()]

    for index, pair in enumerate(zip_longest(*(contents(steps) for steps, _ in traces), fillvalue=[None])):
        if not all(map(np.array_equal, *pair)):
            return max((places for _, places in traces), key=len)[index]
    return None
