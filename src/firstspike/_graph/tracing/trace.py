"""The steps that a network takes on an input of one shape."""

from collections.abc import Iterator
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
from firstspike._graph.tracing.places import Place, Places
from firstspike._graph.tracing.recorder import Recorder
from firstspike._runtime.module_tables import DEPEND_ON_THE_MODE

SHARES = np.random.default_rng(0).random(251)
_WIDE = 1e4
_EXTREMES = (1e30, -1e30, 1e3, -1e3, 0.0)


class DoesNotRunError(ValueError):
    """The network raises on an input of some shape."""


class Trace(NamedTuple):
    steps: Description
    places: tuple[Place, ...]
    """Of each step."""
    input_shape: Shape
    dtypes: frozenset[torch.dtype]
    sample: tuple[Tensor, Tensor] | None
    """The batch on which it was taken, and the outputs, if one such pair is all that needs checking."""


@dataclass(frozen=True)
class Subject:
    """A network that is ready to be called on made-up values."""

    network: nn.Module
    floats: list[Tensor]
    """Its parameters and buffers, or else one made-up float64."""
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
        shares = np.resize(SHARES, shape)
        recorder, outputs, result = self._record(shares, shape, 0)
        found = _steps(recorder, outputs, shape)
        dtypes = self.dtypes | recorder.dtypes
        # Code that has seen values, computes unseen or draws numbers gets every chance to do something else.
        probes = [(2 * shares - 1) * _WIDE, *(shares * size for size in _EXTREMES if recorder.escape)]
        for seed, probe in enumerate(probes if recorder.escape or self.runs_other_code else (), 1):
            limit = torch.finfo(self.floats[0].dtype).max
            try:
                again = _steps(*self._record(np.clip(probe, -limit, limit), shape, seed)[:2], shape)
            except DoesNotRunError:
                continue
            if place := _first_difference(found, again):
                fault = f"{place} takes other steps or other weights in each call, so it is no fixed function"
                raise ValueError(f"{recorder.escape}: {fault}" if recorder.escape else fault)
        # The layers of torch and our own treat every batch alike.
        is_typical = recorder.has_own_values and not (
            self.runs_other_code or isinstance(found[0].layers[-1], Softmax)
        )
        return Trace(*found, shape, dtypes, (self.as_batch(shares, shape), result) if is_typical else None)

    def _record(self, values: np.ndarray, shape: Shape, seed: int) -> tuple[Recorder, int, Tensor]:
        failures = []
        # A hook that observes gradients raises without them.
        for with_gradient in (False, True)[: 1 + self.runs_other_code]:
            recorder, x = Recorder(self.network, shape, self.dtypes), self.as_batch(values, shape)
            try:
                with (
                    trial(self.network, seed if self.runs_other_code else None),
                    torch.set_grad_enabled(with_gradient),
                ):
                    outputs, result = recorder.record(
                        x.requires_grad_(with_gradient).clone(), self.runs_other_code and not seed
                    )
                    if self.runs_other_code and not seed and recorder.left_values_behind():
                        _check_forgetful(recorder, outputs, x.clone())
                    return recorder, outputs, result
            except Unreadable as fault:
                raise ValueError(str(fault)) from None
            except Exception as error:
                failures.append(error)
        first = failures[0]
        raise DoesNotRunError(
            f"{Places(self.network).of(first)} raised {type(first).__name__} on a made-up batch of shape "
            f"{[1, *shape]} ({first})"
        ) from first


def _check_forgetful(earlier: Recorder, outputs: int, x: Tensor) -> None:
    """Call the network once more. What it uses of the earlier call then shows as other weights."""
    shape = tuple(x.shape[1:])
    later = Recorder(earlier.where.network, shape, earlier.stored)
    again = _steps(later, later.record(x)[0], shape)
    if place := _first_difference(_steps(earlier, outputs, shape), again):
        raise Unreadable(f"{place} uses values kept from an earlier call, so it is no fixed function")


def _faults(module: nn.Module, tensors: list[Tensor]) -> Iterator[str]:
    if isinstance(module, DEPEND_ON_THE_MODE) and module.training:
        yield "is in training mode; call .eval() on the network first"
    if any(map(nn.parameter.is_lazy, tensors)):
        yield "has no weights yet; run the network once"
    if isinstance(module, DEPEND_ON_THE_MODE) and getattr(module, "running_mean", 0) is None:
        yield "keeps no running statistics, so its output depends on the batch"
    if isinstance(module, torch.jit.ScriptModule):
        yield "is TorchScript, which runs unseen; pass the module from which it was made, or an .onnx file"


def _steps(recorder: Recorder, outputs: int, shape: Shape) -> tuple[Description, tuple[Place, ...]]:
    """The entries on which the outputs depend."""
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


def _first_difference(*traces: tuple[Description, tuple[Place, ...]]) -> Place | None:
    def contents(steps: Description) -> list[list[Any]]:
        return [[step.kind, sources, *vars(step).values()] for _, step, sources in steps.wiring()]

    for index, pair in enumerate(zip_longest(*(contents(steps) for steps, _ in traces), fillvalue=[None])):
        if not all(map(np.array_equal, *pair)):
            return max((places for _, places in traces), key=len)[index]
    return None
