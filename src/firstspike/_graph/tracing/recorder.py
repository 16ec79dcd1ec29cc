"""The recorder watches the torch functions that one call of a network runs, and puts them on a tape."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from firstspike._graph.operation import READERS, Shape
from firstspike._graph.ops.selection import MOVES_VALUES
from firstspike._graph.tape import Tape, Traced
from firstspike._graph.tracing import escapes
from firstspike._graph.tracing.memory import Memory, Unreadable, address
from firstspike._graph.tracing.places import Place, Places
from firstspike._runtime.module_tables import held_tensors
from firstspike._runtime.recording import LISTENER
from firstspike._runtime.thread_mode import ThreadMode
from firstspike._support.arrays import Floats, Indices

_CASTS = frozenset("to type type_as float double half bfloat16 cpu cuda tensor as_tensor deepcopy".split())  # noqa: SIM905
_KEEP_VALUES = frozenset("squeeze unsqueeze t transpose swapaxes swapdims detach requires_grad".split())  # noqa: SIM905
_AUGMENTED = frozenset("iadd isub imul idiv itruediv ifloordiv imod ipow imatmul setitem".split())  # noqa: SIM905
_ASK_NO_VALUES = frozenset(["__get__", "dim", "size", "numel", "__len__", "is_floating_point"])
"""These functions tell nothing about values. A property gives a view at the most."""
_MAY_BE_SILENT = (
    *("spike_times", "spike_convolution", "steady_times", "steady_convolution"),
    *("graph_times", "latency", "code_shares"),
)
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_MARK = -(2.0**52)
"""This constant less a value's number is an exact float, which no constant of a network will be."""


class Recorder(TorchFunctionMode):
    """A recorder watches one call of a network on one made-up sample of `shape`.

    Args:
        stored: The dtypes of the network's weights.
        dictated: The answers to give to the first questions that the network's code asks about values.
    """

    reads_networks = True

    def __init__(
        self,
        network: nn.Module,
        shape: Shape,
        stored: frozenset[torch.dtype],
        dictated: tuple[bool, ...] = (),
    ) -> None:
        super().__init__()
        self.stored, self.answers = stored, escapes.Answers(dictated)
        self.tape, self.where = Tape((1, *shape)), Places(network)
        self.memory = Memory(self.tape)
        self.places: list[Place] = []
        """Where each entry of the tape was computed."""
        self.dtypes: set[torch.dtype] = set()
        """The dtypes in which the network has held values."""
        self.escape: Unreadable | None = None
        """The error for code that has seen values, should it turn out to branch on them."""
        self.has_own_values = True
        """Whether the call gave the outputs that it would have given unwatched."""
        self.with_gradient = False
        """Whether gradients were on during the call."""
        self._refusal: Unreadable | None = None
        self._busy = False
        self._twins: list[tuple[Tensor, Tensor]] = []
        """Tensors that would share memory unwatched: what went into dropout, and what came out."""
        self._sized_by_values: dict[int, Tensor] = {}
        """The tensors whose size tells about the values, by their `id`."""

    def record(self, x: Tensor, may_hide_steps: bool = False) -> tuple[int, Tensor]:
        """Call the network. Returns the entry of its outputs, and their values."""
        self.memory.write(x, self.tape.input)
        self.with_gradient = torch.is_grad_enabled()
        token = LISTENER.set(
            lambda function, args, kwargs: self.__torch_function__(function, (), args, kwargs)
        )
        try:
            with (
                self.where.following(),
                self,
                _Underneath(self.notice_operator) if may_hide_steps else nullcontext(),
            ):
                result = self.where.network(x)
        finally:
            LISTENER.reset(token)
            # The code in between may have caught it.
            if self._refusal is not None:
                raise self._refusal
        whole = Place(self.where.network, "")
        if not isinstance(result, Tensor):
            raise Unreadable(
                f"{whole} returns a {type(result).__name__}; wrap it so that it returns one tensor"
            )
        if not isinstance(outputs := self.memory.read(result), Traced):
            raise self.escape or Unreadable(
                f"the outputs of {whole} do not come from its input by functions of torch"
            )
        entry = self.tape.entry(outputs)
        self._note_places(whole)
        return entry, result

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, spelled = kwargs or {}, getattr(func, "__name__", "").partition(".")[0]
        if self._busy or (spelled in _ASK_NO_VALUES and not self._sized_by_values):
            return func(*args, **kwargs)
        self._busy = True
        try:
            operands = _leaves((*args, *kwargs.values()))
            if any(id(one) in self._sized_by_values for one in operands):
                self._hide_size(spelled, [result := func(*args, **kwargs)])
                return result
            if spelled in _ASK_NO_VALUES or not any(map(self.memory.knows, operands)):
                return func(*args, **kwargs)
            if spelled in escapes.INTO_PYTHON:
                return self._let_out(spelled, func, args, kwargs)
            result = self._follow(spelled, func, args, kwargs)
            if self._sets_a_size(spelled, operands):
                self._hide_size(spelled, [one for one in _leaves((result,)) if isinstance(one, Tensor)])
            return result
        except Exception:
            if self.answers.dictated:
                # Torch objects to made-up values, or to an untrue answer. Real ones may get through.
                self._refusal = self._refusal or self.escape
            raise
        finally:
            self._busy = False

    def _let_out(self, spelled: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a function that hands values to Python, by the rule in `escapes`."""
        if spelled in escapes.UNSEEN:
            self._refuse_escape(spelled)
        self._note_escape(spelled)
        if spelled in escapes.HANDED_BACK:
            return args[0].detach() if spelled == "numpy" else self._as_numbers(args[0], spelled == "item")
        told = func(*args, **kwargs)
        return told if spelled in escapes.TEXTS else self.answers.give(told)

    def _sets_a_size(self, spelled: str, operands: list[Any]) -> bool:
        """Say whether values of the input may decide how large the function's result is."""
        return (
            spelled in escapes.SIZED_BY_VALUES
            or (spelled == "where" and len(operands) == 1)
            or (spelled == "__getitem__" and any(map(self.memory.knows, operands[1:])))
            or any(isinstance(one, escapes.Number) for one in operands)
        )

    def _follow(self, spelled: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a function that gets values of the input, and note what it does with them."""
        name = spelled.strip("_")
        settings = list(filter(self.memory.knows, _leaves((*args[1:], *kwargs.values()))))
        if name == "squeeze" and len(args) + len(kwargs) == 1 and args and args[0].shape[:1] == (1,):
            # A larger batch would keep its dimension.
            args += (tuple(range(1, args[0].ndim)),)
        in_place = (
            name in _AUGMENTED or kwargs.get("inplace") or (spelled[-1:] == "_" and spelled[-2:] != "__")
        )
        if (in_place and name not in _KEEP_VALUES) or kwargs.get("out") is not None:
            values = self._read(name, func, args, kwargs)
            result = func(*args, **kwargs)
            self._write(name, args[0] if result is None else result, values)
            self._share(args[0] if result is None else result, self._twins)
            return result
        result = call_widening(func, args, kwargs)
        given = {address(one) for one in _leaves((*args, *kwargs.values())) if isinstance(one, Tensor)}
        if name.startswith(("dropout", "drop_spikes")) and address(result) in given:
            self._twins.append((result, result.clone()))
            result = self._twins[-1][1]
        if any(isinstance(one, Tensor) and address(one) not in given for one in _leaves((result,))):
            values = self._read(name, func, args, kwargs)
            if name in _MAY_BE_SILENT and result.max() == math.inf:
                # On made-up inputs a neuron may be silent, which the next layer could refuse.
                result, self.has_own_values = result.nan_to_num(posinf=0), False
            self._write(name, result, values)
        elif not name.endswith("_as") and not all(one.is_floating_point() for one in settings):
            # The data say where a view starts, or how large it is.
            self._refuse_escape(spelled)
        return result

    def _as_numbers(self, tensor: Tensor, is_item: bool) -> Any:
        """Return what `item` or `tolist` would, but with a `Number` in place of each of Python's numbers."""
        if tensor.ndim and not is_item:
            return [self._as_numbers(row, False) for row in tensor]
        if tensor.dtype == torch.bool:
            return self.answers.give(tensor.item() is True)
        # This raises torch's own error for a tensor of several values.
        tensor.item()
        number = tensor.detach().reshape(()).clone()
        self.memory.write(number, self.escape)
        return number.as_subclass(escapes.Number)

    def _hide_size(self, spelled: str, results: list[Any]) -> None:
        """Mark results like `x[x > 0]`, or what is made of one. They may be summed up, but not measured."""
        if self.escape is None:
            self._note_escape(spelled)
        for one in results:
            if isinstance(one, Tensor):
                self.memory.write(one, self.escape)
                if one.ndim:
                    self._sized_by_values[id(one)] = one
            elif not isinstance(one, str | torch.dtype | torch.device):
                self._refuse_escape(spelled)

    def notice_operator(self, operator: Any, arguments: list[Any]) -> None:
        """Refuse an operator that gets traced values outside any function that is being followed."""
        if self._busy or operator.is_view:
            return
        self._busy = True
        if any(map(self.memory.knows, arguments)):
            self._refusal = self._refusal or Unreadable(
                f"{operator.overloadpacket.__name__} in {self.where.here()} runs outside torch's Python "
                "functions, as in TorchScript, where it cannot be followed; call the code from which it was "
                "made"
            )
        self._busy = False

    def left_values_behind(self) -> bool:
        """Say whether the network now holds a tensor that came from the input."""
        return any(map(self.memory.knows, held_tensors(self.where.network)))

    def _share(self, written: Any, twins: list[tuple[Tensor, Tensor]]) -> None:
        """Repeat a write in each tensor that would share the written memory in an unwatched call."""
        for index, pair in enumerate(twins if isinstance(written, Tensor) else ()):
            for one, other in (pair, pair[::-1]):
                if address(one) == address(written):
                    other.data.copy_(one)
                    self.memory.copy(one, other)
                    self._share(other, twins[:index] + twins[index + 1 :])

    def _note_escape(self, spelled: str) -> None:
        # After a dictated answer, its question is the one to blame.
        if not 0 < len(self.answers.dictated) <= len(self.answers.given):
            self.escape = self._escape_error(spelled)

    def _refuse_escape(self, spelled: str) -> NoReturn:
        advice = ". To log or check a value, use .item() and an f-string" if spelled in escapes.UNSEEN else ""
        self._refusal = self._refusal or self._escape_error(spelled, advice)
        raise self._refusal

    def _escape_error(self, spelled: str, advice: str = "") -> Unreadable:
        return Unreadable(
            f"{self.where.here()} takes a value that depends on the input into Python ({spelled}), where it "
            f"can branch on the data or compute unseen; only a fixed flow of control can be analysed or "
            f"saved{advice}"
        )

    def _read(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Indices | Unreadable | None:
        """Put a call on the tape, and return the numbers of its result, or None if that is constant."""
        takes_only_a_shape = name.endswith("_like") or name.partition("_")[0] == "new"
        others = (*args[1:], *(one for key, one in kwargs.items() if key != "input"))
        if takes_only_a_shape and not any(map(self.memory.knows, _leaves(others))):
            return None
        kwargs = {_ALIASES.get(key, key): value for key, value in kwargs.items() if key != "out"}
        if name in _CASTS:
            args, kwargs = args[:1] or (kwargs.get("data"),), {}
        try:
            args, kwargs = (
                self.memory.read(tuple(args)),
                {key: self.memory.read(one) for key, one in kwargs.items()},
            )
            if not any(isinstance(one, Traced) for one in _leaves((*args, *kwargs.values()))):
                return None
            if name in _CASTS and isinstance(args[0], Traced):
                return args[0]
            if name in MOVES_VALUES:
                return _moved(func, args, kwargs)
            if name not in READERS:
                raise NotImplementedError("is not piecewise linear, or not supported")
            return READERS[name](self.tape, *args, **kwargs)
        except Unreadable as fault:
            return fault
        except NotImplementedError as error:
            return Unreadable(f"{name} in {self.where.here()} {error}")
        except TypeError as error:
            return Unreadable(
                f"{name} in {self.where.here()} is not supported with these arguments ({error})"
            )
        finally:
            self._note_places()

    def _write(self, name: str, result: Any, values: Indices | Unreadable | None) -> None:
        for index, tensor in enumerate(one for one in _leaves((result,)) if isinstance(one, Tensor)):
            if isinstance(values, np.ndarray):
                if fault := self._fault_of(tensor.dtype, is_first=not index):
                    values = Unreadable(f"{name} in {self.where.here()} {fault}")
                else:
                    self.dtypes.add(tensor.dtype)
            self.memory.write(tensor, values)

    def _fault_of(self, dtype: torch.dtype, is_first: bool) -> str | None:
        """Say why a result of this dtype cannot be read, whichever function made it.

        The graph leaves out the rounding of ordinary arithmetic: that of float32, of float64, and of a half
        precision in which the network stores its weights. Any other rounding changes the function.
        """
        if not (is_first and dtype.is_floating_point):
            return f"gives {dtype} values that are not continuous"
        if dtype.itemsize < 4 and not (dtype.itemsize == 2 and dtype in self.stored):
            return f"rounds values to {dtype}, which makes steps and so is not piecewise linear"
        return None

    def _note_places(self, place: Place | None = None) -> None:
        if (missing := len(self.tape.entries) - len(self.places)) > 0:
            self.places += [place or self.where.here()] * missing


class _Underneath(ThreadMode):
    """This mode reports torch's low-level operators, which TorchScript runs without any Python function."""

    watches_only_draws = True

    def __init__(self, notice: Callable[[Any, list[Any]], None]) -> None:
        super().__init__()
        self.notice = notice

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.notice(func, _leaves(args))
        return func(*args, **(kwargs or {}))


def call_widening(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function, and call it again in float64 if it refuses a mixture of dtypes.

    Layers of several dtypes may not run together, but they still define a function.
    """
    try:
        return func(*args, **kwargs)
    except RuntimeError:
        if len({one.dtype for one in (*args, *kwargs.values()) if _is_float(one)}) < 2:
            raise
    return func(
        *(one.double() if _is_float(one) else one for one in args),
        **{key: one.double() if _is_float(one) else one for key, one in kwargs.items()},
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _moved(func: Any, args: Any, kwargs: dict[str, Any]) -> Indices:
    """Run a rearrangement on the numbers themselves. Constants come out as −1.

    Some arguments make such a function compute, as `accumulate=True` does. So it runs once more on other
    values, each of which must arrive unchanged where its number did.
    """
    marks = _run_on(lambda numbers: _MARK - numbers, func, args, kwargs)
    is_traced = (marks > 2 * _MARK) & (marks <= _MARK)
    numbers = np.where(is_traced, _MARK - marks, -1).astype(np.int64)
    expected = np.where(is_traced, _scattered(numbers), marks)
    if not np.array_equal(_run_on(_scattered, func, args, kwargs), expected, equal_nan=True):
        raise NotImplementedError(
            "is supported only where it moves values, and not where it computes with them, as with "
            "accumulate=True or a mode other than 'nearest'"
        )
    return numbers


def _scattered(numbers: Indices) -> Floats:
    """Give each number a value from 0 to 1, with no pattern that a sum or a mean could reproduce."""
    mixed = numbers.astype(np.uint64).ravel() * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ (mixed >> np.uint64(29))) / 2.0**64).reshape(numbers.shape)


def _run_on(values_of: Callable[[Indices], Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Floats:
    """Call the function in float64, with `values_of(numbers)` in place of each traced argument."""

    def replaced(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(replaced, value))
        if isinstance(value, Traced):
            return torch.from_numpy(np.asarray(values_of(np.asarray(value))))
        if isinstance(value, Tensor):
            value = value.detach().cpu()
            return value.to(torch.float64, copy=True) if value.is_floating_point() else value
        return value

    args = replaced(args)
    result = func(*args, **{key: replaced(value) for key, value in kwargs.items()})
    return (args[0] if result is None else result).numpy()


def _leaves(values: tuple[Any, ...] | list[Any]) -> list[Any]:
    parts = ((one.start, one.stop, one.step) if isinstance(one, slice) else one for one in values)
    return [leaf for one in parts for leaf in (_leaves(one) if isinstance(one, tuple | list) else [one])]
