"""This module tells which layer of a network is running, and which line of code an error should name."""

import inspect
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, NamedTuple

from torch import nn


class Place(NamedTuple):
    """A layer of a network, with its path as in `named_modules`."""

    module: nn.Module
    path: str
    line: tuple[str, int] | None = None
    """The file and the line, if the code is the user's own. Only messages use it."""

    def __str__(self) -> str:
        if isinstance(own := vars(self.module).get("place_name"), str):
            return own
        name = type(self.module).__name__
        layer = f"layer {self.path} ({name})" if self.path else f"the network ({name})"
        return layer if self.line is None else f"{layer}, line {self.line[1]} of {Path(self.line[0]).name}"


class Places:
    """This object follows one call of a network from layer to layer, by forward hooks."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._paths = {id(module): path for path, module in network.named_modules()}
        self._running = [network]
        self._thread = threading.get_ident()

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for module in self.network.modules():
                # The user's own hooks run between these two, and so count as part of their layer.
                hooks.enter_context(module.register_forward_pre_hook(self._enter, prepend=True))
                hooks.enter_context(module.register_forward_hook(self._leave))
            yield

    def here(self) -> Place:
        """Find the place of the code that is running now."""
        return self._innermost(walk_stack(inspect.currentframe()))

    def of(self, error: BaseException) -> Place:
        """Find the place at which this error ended the call."""
        return self._innermost(reversed(list(walk_tb(error.__traceback__))))

    def _enter(self, module: nn.Module, _: Any) -> None:
        if threading.get_ident() == self._thread:
            self._running.append(module)

    def _leave(self, module: nn.Module, *_: Any) -> None:
        # A layer whose error was caught has never left.
        while threading.get_ident() == self._thread and self._running.pop() is not module:
            pass

    def _innermost(self, outward: Iterable[tuple[FrameType, int]]) -> Place:
        within = takewhile(lambda entry: _module_name(entry[0]) != nn.Module.__module__, outward)
        lines = ((frame.f_code.co_filename, number) for frame, number in within if _is_users(frame))
        module = self._running[-1]
        return Place(module, self._paths.get(id(module), ""), next(lines, None))


def own_frames() -> int:
    """Count the calls, from the caller outward, that are ours.

    A warning skips them to name the user's line.
    """
    names = (_module_name(frame) for frame, _ in walk_stack(inspect.currentframe()))
    return len(list(takewhile(lambda name: name.startswith("firstspike."), names))) - 1


def _module_name(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _is_users(frame: FrameType) -> bool:
    return not f"{_module_name(frame)}.".startswith(("torch.", "firstspike."))
