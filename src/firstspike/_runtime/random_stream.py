"""A stream gives one run its own random numbers, whatever other threads draw.

Dropout and users' modules draw from torch's global generator, which all threads share. A run gives them the
numbers of its own seed in one of two ways, with the same result:

- It *borrows* the global generator: it sets the state, and puts the caller's back afterwards. That costs
  nothing, but holds only while no other thread draws.
- It *redirects* this thread's operations, by passing its own generator to each that draws. That costs some
  microseconds for each operation, and holds beside any thread.

A run redirects whenever the process has other threads. Two things cannot be redirected, and always borrow:
draws on a device other than the CPU, and a backward pass that draws again, as an activation checkpoint does.
If another thread is then found to draw, the run is refused.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstspike._runtime.own_threads import has_other_threads
from firstspike._runtime.thread_mode import GLOBAL_STATE, ThreadMode

_CPU = torch.device("cpu")
# These operations take no generator in some versions of torch, so a tensor is filled in their place.
_FILLS: dict[str, Any] = {
    "rand_like": Tensor.uniform_,
    "randn_like": Tensor.normal_,
    "randint_like": Tensor.random_,
}


class SharedGeneratorError(ValueError):
    """A run cannot keep its random numbers apart from those of other threads."""


class Stream:
    """The random numbers of one seed. Within `drawing()`, this thread's draws continue them."""

    def __init__(self, seed: int, device: torch.device | None = None, must_borrow: bool = False) -> None:
        self.generator, self._must_borrow = torch.Generator().manual_seed(seed), must_borrow
        self._device = None if device is None or device.type in ("cpu", "meta") else device
        self._device_state: Tensor | None = None
        self._handed_back: dict[torch.device, Tensor] = {}
        """The state in which each borrowed generator was last left."""

    @classmethod
    def of(cls, *keys: int, device: torch.device | None = None, must_borrow: bool = False) -> "Stream":
        """Make a stream that is independent of the streams of all other keys."""
        return cls(int(np.random.SeedSequence(keys).generate_state(1)[0]), device, must_borrow)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        if has_other_threads() and not self._must_borrow:
            with self.redirecting():
                yield
            return
        with self._on_device(), self._borrowing(_CPU):
            torch.set_rng_state(self.generator.get_state())
            try:
                yield
            finally:
                self.generator.set_state(torch.get_rng_state())

    @contextmanager
    def redirecting(self) -> Iterator[None]:
        with self._on_device(), _Redirected(self.generator):
            yield

    def backward(self, loss: Tensor) -> None:
        """Call `loss.backward()`, and refuse a redirected draw in it, which would not repeat the forward
        pass.
        """
        before = self.generator.get_state()
        try:
            loss.backward()
        finally:
            if not torch.equal(before, self.generator.get_state()):
                raise SharedGeneratorError(
                    "the network began to draw random numbers in its backward pass, as an activation "
                    "checkpoint does; beside other threads it must do so from its first batch on"
                )

    def _on_device(self) -> AbstractContextManager[None]:
        return nullcontext() if self._device is None else self._borrowing_on(self._device)

    @contextmanager
    def _borrowing_on(self, device: torch.device) -> Iterator[None]:
        module = torch.get_device_module(device.type)
        with self._borrowing(device):
            if self._device_state is None:
                # This seeds the current device. MPS has only one, and no way to choose.
                with getattr(module, "device", nullcontext)(device):
                    module.manual_seed(self.generator.initial_seed())
            else:
                module.set_rng_state(self._device_state, device)
            try:
                yield
            finally:
                self._device_state = module.get_rng_state(device)

    @contextmanager
    def _borrowing(self, device: torch.device) -> Iterator[None]:
        """Keep other runs away from the device's global generator, and restore its state afterwards."""
        module, where = (torch, ()) if device == _CPU else (torch.get_device_module(device.type), (device,))
        with GLOBAL_STATE:
            callers = module.get_rng_state(*where)
            if not torch.equal(callers, self._handed_back.get(device, callers)) and has_other_threads():
                raise SharedGeneratorError(
                    f"another thread draws from torch's global generator for '{device}', which this run "
                    "needs to itself; give that thread its own torch.Generator"
                )
            try:
                yield
            finally:
                module.set_rng_state(callers, *where)
                self._handed_back[device] = callers


class _Redirected(ThreadMode):
    """This mode passes one generator to each operation that draws on the CPU and names no other."""

    watches_only_draws = True

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Compiled code then stays compiled. It takes its seeds from operations that this mode sees.
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags or not _is_on_cpu(args, kwargs):
            return func(*args, **kwargs)
        names = [argument.name for argument in func._schema.arguments]
        name = func.overloadpacket.__name__
        if name in _FILLS and kwargs.get("generator") is None:
            kwargs.pop("generator", None)
            return _FILLS[name](torch.empty_like(args[0], **kwargs), *args[1:], generator=self.generator)
        if name == "native_dropout" and args[2] is not False:
            return _dropout_and_mask(args[0], args[1], self.generator)
        if "generator" not in names:
            if name in ("rand", "randn", "randint", "randperm"):
                return func.overloadpacket(*args, **kwargs, generator=self.generator)
            # Attention and recurrent kernels carry the tag, but draw nothing on the CPU.
            return func(*args, **kwargs)
        given = dict(zip(names, args, strict=False)) | kwargs
        if given.get("generator") in (None, torch.default_generator):
            given["generator"] = self.generator
        positional = [given.pop(name) for name in names[: len(args)]]
        return func(*positional, **given)


def _dropout_and_mask(x: Tensor, share: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Stand in for `torch.native_dropout`, which compiled code calls and which takes no generator."""
    mask = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - share, generator=generator)
    return x * mask * (1 / (1 - share) if share < 1 else 0), mask


def _is_on_cpu(args: Any, kwargs: dict[str, Any]) -> bool:
    device = kwargs.get("device") or next((one.device for one in args if isinstance(one, Tensor)), "cpu")
    return torch.device(device).type == "cpu"
