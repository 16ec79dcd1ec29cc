"""A subclass of `Tensor` needs these internals of torch to pass for a plain tensor."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch._guards import CompileContext

_COMPILER_NEEDS_TELLING = torch.__version__ < "2.7"

subclasses_ignored = torch._C.DisableTorchFunctionSubclass
share_memory = torch._C._is_alias_of  # type: ignore[attr-defined]
set_own_grad = torch._C.TensorBase.grad.__set__  # type: ignore[union-attr]


class PlainLooking(Tensor):
    """A tensor subclass that prints, copies, pickles and compiles as a plain tensor does."""

    @classmethod
    def alias(cls, tensor: Tensor) -> Self:
        """Return a tensor of this class that shares the memory and the gradient of `tensor`."""
        if _COMPILER_NEEDS_TELLING and "torch._dynamo" in sys.modules:
            torch._dynamo.config.traceable_tensor_subclasses.add(cls)
        return tensor.as_subclass(cls)

    @classmethod
    def adopt(cls, tensor: Tensor) -> Tensor:
        """Change the class of a plain tensor that was written to, and of the tensor of which it is a view."""
        for one in (tensor, tensor._base):
            if type(one) is Tensor:
                one.__class__ = cls
        return tensor

    @property
    def _is_param(self) -> bool:
        # On its first call, compiled code in torch 2.13 turns away every subclass but a parameter's.
        return not (torch._C._is_torch_function_enabled() or torch.compiler.is_compiling())

    @_is_param.setter
    def _is_param(self, _: bool) -> None:
        # nn.Parameter(tensor) sets this on an alias, which from then on is a parameter like any other.
        vars(self).clear()
        self.__class__ = nn.Parameter  # type: ignore[assignment]

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.as_subclass(Tensor))

    def __format__(self, format_spec: str) -> str:
        return format(self.as_subclass(Tensor), format_spec)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.as_subclass(Tensor).detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).detach().__reduce_ex__(protocol)


def torch_asks() -> bool:
    """Say whether torch itself is reading an attribute. The compiler reads every attribute of its inputs."""
    return CompileContext.try_get() is not None or not torch._C._is_torch_function_enabled()


def shielded_from_the_compiler(function: Callable[..., Any]) -> Any:
    """Let compiled code trace the function. Called in any other way, nothing within it is compiled.

    `torch.compiler.disable` alone would keep it from being traced, and take seconds to import the compiler.
    """
    disabled = cache(lambda: torch.compiler.disable(function))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        return disabled()(*args, **kwargs)

    return call


def call_on_plain(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a torch function as if its arguments were plain tensors."""
    with subclasses_ignored():
        if not torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        # In a method that is written in Python, such as `**`, the compiler would find the subclass again.
        return func(*[_plain(one) for one in args], **{name: _plain(one) for name, one in kwargs.items()})


def _plain(value: Any) -> Any:
    return Tensor.view_as(value, value) if isinstance(value, PlainLooking) else value
