"""Intervals on a module's outputs that gradients pass through, to train on.

The module runs once as usual, and its calls of torch are noted. Those on the way from a spike to the outputs
then run again on the two ends of each interval. Rounding is left out, since a loss proves nothing.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from firstspike._graph.intervals import Interval
from firstspike._modules.silence import SilentInputError
from firstspike._runtime.recording import LISTENER
from firstspike._runtime.thread_mode import uncompiled
from firstspike.deploy._jitter.decisions import check_mismatch, check_radius
from firstspike.neuron._bounds import spike_bounds
from firstspike.neuron._convolution import on_patches
from firstspike.neuron._function import end_of, in_one_dtype
from firstspike.neuron._responses import response_of

_SPIKING = {
    "spike_times": 0,
    "spike_convolution": 0,
    "steady_times": 0,
    "steady_convolution": 0,
    "graph_times": 1,
}
"""The calls that fire neurons, each with the place of its input times among its arguments."""
_KEEP_ORDER = set(
    """add as_subclass as_tensor cat chunk clamp clone concat contiguous detach double expand flatten float
    getitem hardtanh index_select masked_fill maximum minimum amax amin mean movedim nan_to_num narrow pad
    permute relu reshape round sigmoid split squeeze stack sum to transpose unbind unflatten unsqueeze view
    where first_spike_pool max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d
    adaptive_max_pool2d leaky_relu spike_pool selection average""".split()  # noqa: SIM905
)
_KEEP_OR_REVERSE_ORDER = {"neg", "mul", "div", "truediv", "addcmul", "rsub", "sub", "latency", "code_shares"}
_WEIGHTED = {"linear", "conv1d", "conv2d"}


@dataclass(frozen=True)
class Disturbance:
    """What a decision is to withstand."""

    radius: float
    every_neuron: bool = False
    mismatch: float = 0.0

    def __post_init__(self) -> None:
        check_radius(self.radius)
        check_mismatch(self.mismatch)


@dataclass(eq=False)
class _Moved:
    """A tensor that jitter reaches, with the call that made it. An input spike has none."""

    value: Tensor
    name: str = ""
    function: Any = None
    args: Any = ()
    kwargs: Any = None
    place: int | None = None
    """The tensor's place among the call's results, if there are several."""

    @property
    def sources(self) -> list["_Moved"]:
        # A normalisation chooses a layer's values from the undisturbed times.
        heard = _times_heard(self.name, self.args, self.kwargs) if self.name in _SPIKING else None
        return _found(_Moved, (self.args, self.kwargs) if heard is None else heard)


def _times_heard(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    return args[_SPIKING[name]] if args else kwargs["t"]


def worst_outputs(
    network: nn.Module, x: Tensor, labels: Tensor, disturbance: Disturbance, smallest_wins: bool
) -> tuple[Tensor, Tensor]:
    """The outputs `[batch, outputs]`, and bounds on them that favour each label the least."""
    with uncompiled(), _Notes() as notes, _listening(notes.call):
        outputs = network(x)
    if (last := notes.moved.get(id(outputs))) is None:
        raise ValueError("the network's outputs come from no spiking layer, so jitter cannot move them")
    # Nothing that comes after a decision can change it.
    is_race = smallest_wins and not any(one.name in _WEIGHTED for one in notes.order)
    until = float(outputs.detach().amin(-1).median()) + disturbance.radius if is_race else math.inf

    needed, known = {last}, dict[_Moved, Interval]()
    for moved in reversed(notes.order):
        needed.update(moved.sources if moved in needed else ())
    for moved in (one for one in notes.order if one in needed):
        known[moved] = _bounds(moved, known, disturbance, until)

    if outputs.shape[-1] == 1:
        return outputs, known[last].low.where((labels[..., None] == 1) != smallest_wins, known[last].high)
    if last.name == "linear" and not smallest_wins:
        return outputs, _against_the_label(last, known[last.args[0]], labels)
    is_own = labels[..., None] == torch.arange(outputs.shape[-1], device=outputs.device)
    return outputs, known[last].high.where(is_own == smallest_wins, known[last].low)


def _against_the_label(last: _Moved, x: Interval, labels: Tensor) -> Tensor:
    """Logits share what they read, so each rival's lead is bounded as one sum."""
    weight = _weight_of(last)
    spread = ((weight - weight[labels][..., None, :]).abs() @ ((x.high - x.low) / 2)[..., None])[..., 0]
    return last.function((x.low + x.high) / 2, *last.args[1:], **last.kwargs) + spread


def _weight_of(moved: _Moved) -> Tensor:
    return moved.args[1] if moved.args[1:] else moved.kwargs["weight"]


class _Notes(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.moved: dict[int, _Moved] = {}
        self.order: list[_Moved] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {})

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with _listening(None):
            result = function(*args, **kwargs)
        spelled = getattr(function, "__name__", "")
        name = args[0].kind if spelled == "_apply_operation" else spelled.strip("_")
        if spelled == "_apply_operation" and name == "sum" and args[0].factors.min() < 0:
            name = "a sum with negative factors"
        if name in _SPIKING:
            for times in _found(Tensor, _times_heard(name, args, kwargs)):
                if id(times) not in self.moved:
                    self._note(_Moved(times))
        writes = spelled.endswith("_") or kwargs.get("inplace")
        if args and result is args[0] and not writes:
            return result
        if self.moved and any(id(one) in self.moved for one in _found(Tensor, (args, kwargs))):
            given, named = _mapped(Tensor, lambda one: self.moved.get(id(one), one), (args, kwargs))
            several = isinstance(result, tuple | list)
            for place, one in enumerate(result if several else [args[0] if name == "setitem" else result]):
                if isinstance(one, Tensor) and one.is_floating_point() and not name.endswith("_like"):
                    self._note(_Moved(one, name, function, given, named, place if several else None))
        return result

    def _note(self, moved: _Moved) -> None:
        self.moved[id(moved.value)] = moved
        self.order.append(moved)


def _bounds(moved: _Moved, known: dict[_Moved, Interval], disturbance: Disturbance, until: float) -> Interval:
    name, sources = moved.name, moved.sources

    def again(pick: Callable[[Interval], Tensor]) -> Tensor:
        args, kwargs = _mapped(_Moved, lambda one: pick(known[one]), (moved.args, moved.kwargs))
        if args and isinstance(first := moved.args[0], _Moved) and first.value is moved.value:
            args = args[0].clone(), *args[1:]
        result = moved.function(*args, **kwargs)
        return result if moved.place is None else result[moved.place]

    if not name:
        return Interval(moved.value, moved.value).widened(disturbance.radius)
    if name in _SPIKING:
        return _fired(moved, known, disturbance, until)
    # A time less its own detached value carries the gradient through a rounding.
    if name in _KEEP_ORDER or (name == "sub" and sources[-1].name == "detach"):
        return Interval(again(lambda x: x.low), again(lambda x: x.high))
    if name == "sub" and len(sources) == 2:
        first, second = (known[one] for one in sources)
        return Interval(first.low - second.high, first.high - second.low)
    if name in _KEEP_OR_REVERSE_ORDER and len(sources) == 1:
        ends = again(lambda x: x.low), again(lambda x: x.high)
        return Interval(torch.minimum(*ends), torch.maximum(*ends))
    if sources != list(moved.args[:1]) or name not in {*_WEIGHTED, "batch_norm", "dropout", "drop_spikes"}:
        raise ValueError(f"certified training cannot bound {name}, which the network applies to its spikes")

    x, usual = known[sources[0]], sources[0].value
    if name == "drop_spikes":
        return x.masked(moved.value.isinf() & usual.isfinite(), math.inf)
    if name == "dropout":
        factor = (moved.value / usual).detach().nan_to_num(1)
        return Interval(x.low * factor, x.high * factor)
    if x.high.isinf().any():
        raise SilentInputError(
            f"jitter could silence a neuron that feeds {name}; give the spiking layer before it a deadline"
        )
    middle, reach = (x.low + x.high) / 2, (x.high - x.low) / 2
    if name == "batch_norm":
        scale = _scale_of_norm(usual, *moved.args[1:], **moved.kwargs)
        middle, reach = moved.value + (middle - usual) * scale, reach * scale.abs()
    else:
        named = {key: one for key, one in moved.kwargs.items() if key not in ("weight", "bias")}
        reach = moved.function(reach, _weight_of(moved).abs(), None, *moved.args[3:], **named)
        middle = again(lambda _: middle)
    return Interval(middle, middle).widened(reach)


def _scale_of_norm(x: Tensor, _: Tensor, variance: Tensor, **named: Any) -> Tensor:
    """In training the statistics are those of the undisturbed batch."""
    variance = x.transpose(0, 1).flatten(1).var(1, correction=0) if named["training"] else variance
    scale = (variance + named["eps"]).rsqrt() * (1 if named["weight"] is None else named["weight"])
    return scale.view(-1, *[1] * (x.ndim - 2))


def _fired(moved: _Moved, known: dict[_Moved, Interval], disturbance: Disturbance, until: float) -> Interval:
    """Run a spiking call on a batch of the low ends and then the high ones, with bounds for its neurons."""

    def times(t: Tensor, *layer: Any) -> Tensor:
        low, high = t.chunk(2)
        bounds = Interval(*spike_bounds(low, high, *layer, mismatch=disturbance.mismatch, until=until))
        return torch.cat(bounds.widened(disturbance.radius) if disturbance.every_neuron else bounds)

    def dense(
        t: Tensor,
        weight: Any,
        threshold: Any,
        delay: Any = None,
        deadline: Any = None,
        index: Any = None,
        **taus: Any,
    ) -> Tensor:
        dtype, t, *values = in_one_dtype(t, weight, threshold, delay)
        if index is not None:
            index = torch.as_tensor(index, device=t.device).long().expand_as(t[: len(t) // 2]).flatten(0, -2)
        found = times(t.flatten(0, -2), *values, end_of(deadline), response_of(**taus), None, index)
        return found.unflatten(0, t.shape[:-1]).to(dtype)

    def call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Tensor:
        bounded: dict[str, Any] = {"spike_times": dense, "spike_convolution": partial(on_patches, times)}
        return bounded.get(function.__name__, function)(*args, **kwargs)

    args, kwargs, place = list(moved.args), dict(moved.kwargs), _SPIKING[moved.name]
    t = _mapped(_Moved, lambda one: torch.cat(known[one]), args[place] if args else kwargs.pop("t"))
    args, kwargs = _mapped(_Moved, lambda one: one.value, (args, kwargs))
    # A converted layer checks that its neurons fire after their inputs, which the ends of intervals need not.
    kwargs.pop("strict", None)
    with _listening(call):
        return Interval(*call(moved.function, [*args[:place], t, *args[place + 1 :]], kwargs).chunk(2))


@contextmanager
def _listening(listener: Callable[..., Any] | None) -> Iterator[None]:
    token = LISTENER.set(listener)
    try:
        yield
    finally:
        LISTENER.reset(token)


def _mapped(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_mapped(kind, change, one) for one in value)
    if type(value) is dict:
        return {key: _mapped(kind, change, one) for key, one in value.items()}
    return change(value) if isinstance(value, kind) else value


def _found(kind: type, value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(kind, found.append, value)
    return found
