"""The tensor behind `.weight`, `.threshold` and `.delay`, which passes writes on to its layer."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.overrides import get_default_nowrap_functions

from firstspike._runtime.tensor_subclass import (
    PlainLooking,
    call_on_plain,
    set_own_grad,
    share_memory,
    shielded_from_the_compiler,
    subclasses_ignored,
    torch_asks,
)
from firstspike._runtime.traced_writes import memory_of, name_and_target, unreachable_write, watch
from firstspike._runtime.transforms import is_under_torch_func, tree_leaves, tree_map_only

if TYPE_CHECKING:
    from firstspike._modules.parameters import SpikeParameters

_DRAWS = re.compile(r"(\w*uniform|\w*normal|exponential|bernoulli|geometric|cauchy|random)_")
_SETTERS = ("__set__", "requires_grad_")
_NEW_MEMORY = ("set_", "resize_", "resize_as_")
_NEW_LAYOUT = (
    "t_",
    "transpose_",
    "swapaxes_",
    "swapdims_",
    "squeeze_",
    "unsqueeze_",
    "as_strided_",
    "detach_",
)


def refusal(name: str, action: str) -> RuntimeError:
    return RuntimeError(
        f"cannot {action}: this layer computes its {name} from its parameters(), which are what learns; "
        f"to set values, write in place under torch.no_grad() or call layer.assign({name}=...)"
    )


@dataclass(frozen=True, eq=False)
class _LayerValues:
    layer: "SpikeParameters"
    name: str
    masked: bool
    values: Tensor
    """The memory that a `LiveValues` and all its views share."""

    def read(self) -> Tensor:
        return self.layer._in_effect(self.name, self.masked)

    def refresh(self) -> None:
        current = self.read()
        if (current.dtype, current.device) != (self.values.dtype, self.values.device):
            raise refusal(self.name, "write to values that were read before the layer was converted or moved")
        self.values.copy_(current)

    def write(self, values: Tensor) -> None:
        self.layer._write(self.name, values, self.read())


class LiveValues(PlainLooking):
    """A layer's values at the time of reading. A write to it, or to a view of it, changes the layer.

    Every other operation gives a plain tensor.
    """

    _source: _LayerValues
    _is_whole = False
    """Whether it stands for a parameter, and not for a view or the `.data` of one."""

    @classmethod
    def of(cls, layer: "SpikeParameters", name: str, masked: bool, values: Tensor) -> "LiveValues":
        live = cls._view(_LayerValues(layer, name, masked, values), values)
        live._is_whole = True
        return live

    @classmethod
    def _view(cls, source: _LayerValues, values: Tensor) -> "LiveValues":
        view = cls.alias(values)
        view._source = source
        return view

    def stands_for(self, layer: "SpikeParameters", name: str) -> bool:
        return self._is_whole and self._source.layer is layer and self._source.name == name

    @classmethod
    @shielded_from_the_compiler
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            for one in (*args, *kwargs.values()):
                if isinstance(one, LiveValues):
                    watch(one)
            return call_on_plain(func, args, kwargs)
        if is_under_torch_func():
            return _ReadOnlyValues.__torch_function__(func, types, args, kwargs)
        name, written = name_and_target(func, args, kwargs)
        with subclasses_ignored():
            if targets := _live_among(written):
                # Some functions of nn.init come here before they turn gradients off.
                is_init = getattr(func, "__module__", None) == "torch.nn.init"
                with torch.set_grad_enabled(torch.is_grad_enabled() and not is_init):
                    return _write_through(name, targets, lambda: func(*args, **kwargs))
            if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
                _check_gradient_targets(func, args, kwargs)
            result = func(*args, **kwargs)
            if name in ("numpy", "__array__") and not result.flags.owndata:
                # The layer could not notice a write to the array.
                result.flags.writeable = False
            return result if func in get_default_nowrap_functions() else _keep_views_live(result, args)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not self._is_whole or (values.dtype, values.device) != (self.dtype, self.device):
            raise refusal(self._source.name, "set the .data of a view, or to another dtype or device")
        with torch.no_grad():
            self._source.write(values.clone())
            self._source.refresh()

    @property
    def requires_grad(self) -> bool:
        if not self._is_whole:
            return super().requires_grad
        return any(one.requires_grad for one in self._learned())

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if not self._is_whole:
            return super().requires_grad_(requires_grad)
        for parameter in self._learned():
            parameter.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> Tensor | None:
        if not self._is_whole or torch_asks() or (super().retains_grad and super().grad is not None):
            return super().grad
        if super().retains_grad or any(parameter.grad is not None for parameter in self._learned()):
            raise refusal(self._source.name, "give .grad")
        return None

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if not self._is_whole:
            set_own_grad(self, grad)
        elif grad is not None:
            raise refusal(self._source.name, "set .grad")
        else:
            for parameter in self._learned():
                parameter.grad = None

    @property
    def retains_grad(self) -> bool:  # type: ignore[override]
        # This is what an optimiser asks of a tensor that is no leaf, before an error that says less.
        if self._is_whole and not (torch_asks() or super().retains_grad):
            raise refusal(self._source.name, "optimise this tensor")
        return super().retains_grad

    def register_hook(self, hook: Callable[..., Any]) -> Any:
        if self._is_whole:
            raise refusal(self._source.name, "register a hook on this tensor")
        return super().register_hook(hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[..., Any]) -> Any:
        if self._is_whole:
            raise refusal(self._source.name, "register a hook on this tensor")
        return super().register_post_accumulate_grad_hook(hook)

    def _learned(self) -> list[Tensor]:
        return self._source.layer._learned(self._source.name)


class _ReadOnlyValues(PlainLooking):
    @classmethod
    @shielded_from_the_compiler
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, written = name_and_target(func, args, kwargs or {})
        if any(
            isinstance(one, cls | LiveValues) for one in tree_leaves(args[0] if name in _SETTERS else written)
        ):
            raise unreachable_write("torch.func")
        with subclasses_ignored():
            result = func(*args, **(kwargs or {}))
            if func in get_default_nowrap_functions() or type(result) not in (Tensor, tuple, list):
                return result
            own = {memory_of(one) for one in tree_leaves((args, kwargs)) if isinstance(one, cls | LiveValues)}
            return tree_map_only(Tensor, lambda one: cls.alias(one) if memory_of(one) in own else one, result)


def guarded(values: Tensor) -> Tensor:
    """A layer's values for `torch.compile` or `torch.func`, from where a write cannot reach the layer."""
    if not torch.compiler.is_compiling():
        return _ReadOnlyValues.alias(values)
    # Nothing has written to a copy, and the compiler removes it again.
    values = values.clone()
    watch(values)
    return values


def _live_among(values: Any) -> list[LiveValues]:
    return [value for value in tree_leaves(values) if isinstance(value, LiveValues)]


def _keep_views_live(result: Any, args: Any) -> Any:
    sources = [live._source for live in _live_among(args)]

    def link(tensor: Tensor) -> Tensor:
        for source in sources:
            if type(tensor) is Tensor and share_memory(tensor, source.values):
                return LiveValues._view(source, tensor)
        return tensor

    return tree_map_only(Tensor, link, result) if type(result) in (Tensor, tuple, list) else result


def _write_through(name: str, targets: list[LiveValues], operation: Callable[[], Any]) -> Any:
    for target in targets:
        if name in _NEW_MEMORY or (name in _NEW_LAYOUT and target._is_whole):
            raise refusal(target._source.name, f"call {name} on this tensor, as a parametrisation does")
        if torch.is_grad_enabled() and target.requires_grad and name not in _NEW_LAYOUT:
            raise refusal(target._source.name, "write in place to a tensor that requires a gradient")
    if name in _NEW_LAYOUT:
        return operation()
    sources, shapes = dict.fromkeys(one._source for one in targets), [one.shape for one in targets]
    with torch.no_grad():
        # The layer may have learned since these values were read.
        for source in sources:
            source.refresh()
        try:
            result = operation()
            for target, shape in zip(targets, shapes, strict=True):
                source = target._source
                if target.shape != shape:
                    raise refusal(source.name, "change the shape")
                if _DRAWS.fullmatch(name) and source.layer._is_shared(source.name):
                    source.values.copy_(_one_draw_for_each_column(source))
            for source in sources:
                source.write(source.values)
        finally:
            for source in sources:
                source.refresh()
    return result


def _one_draw_for_each_column(source: _LayerValues) -> Tensor:
    drawn = (source.values != source.read()).all(0)
    return source.values[:1].where(drawn, source.values)


def _check_gradient_targets(func: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """A layer's forward pass reads its parameters anew, so no gradient of it reaches these tensors."""
    inputs = args[1] if func is torch.autograd.grad else kwargs.get("inputs")
    if not (wanted := [one for one in _live_among(inputs) if one._is_whole]):
        return
    reached, frontier = set(), [output.grad_fn for output in tree_leaves(args[0])]
    while frontier:
        if (node := frontier.pop()) is not None and node not in reached:
            reached.add(node)
            frontier += [earlier for earlier, _ in node.next_functions]
    for one in wanted:
        if one.grad_fn not in reached:
            raise refusal(one._source.name, "differentiate the layer's output by this tensor")
