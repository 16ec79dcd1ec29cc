"""This module follows spike times through a module's operations, to tell which output wins."""

from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from firstspike._runtime.thread_mode import ThreadMode
from firstspike._runtime.transforms import tree_leaves
from firstspike.neuron._operator import fire

# Names of torch's operators. Views need none, since a kind belongs to the memory that they share.
_KEEP_ORDER = set(
    """_to_copy clone _unsafe_view alias_copy lift_fresh_copy cat stack repeat flip roll index index_select
    gather take masked_select constant_pad_nd where masked_fill nan_to_num clamp clamp_min clamp_max hardtanh
    leaky_relu threshold minimum maximum fmin fmax min max amin amax aminmax mean sum nansum median
    nanmedian kthvalue sort topk logsumexp round floor ceil trunc exp expm1 log log1p sqrt native_dropout
    max_pool2d_with_indices adaptive_max_pool2d avg_pool2d _adaptive_avg_pool2d index_fill fill
    zero""".split()  # noqa: SIM905
)
_COPY = {"_to_copy", "clone", "_unsafe_view", "copy", "cat", "stack", "index", "index_select"}
_REVERSE_ORDER = {"neg", "reciprocal", "rsqrt"}
_OVERWRITE = {"copy", "index_put", "_index_put_impl", "index_copy", "scatter", "masked_scatter"}
# addcmul is what `Rescale` runs.
_AFFINE = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "convolution", "native_batch_norm", "addcmul"}


class Kind(Enum):
    """A kind says how a tensor relates to the times that are followed.

    Most have none, and count as constants.
    """

    TIMES = auto()
    REVERSED = auto()
    """The tensor's values are larger for earlier spikes."""
    DECODED = auto()
    UNCLEAR = auto()
    LEARNED = auto()
    """The tensor comes from parameters, and not from the times."""


class Flow(ThreadMode):
    def __init__(self, network: nn.Module, fired: Kind) -> None:
        super().__init__()
        self.fired = fired
        self.heard: set[Kind | None] = set()
        self.decodes, self.obscured_by = False, ""
        self._kinds: dict[StorageWeakRef, Kind | None] = {}
        self._from_sigmoid: set[StorageWeakRef] = set()
        for parameter in network.parameters():
            self.mark(parameter, Kind.LEARNED)

    def mark(self, tensor: Tensor, kind: Kind | None) -> None:
        if _has_memory(tensor):
            self._kinds[StorageWeakRef(tensor.untyped_storage())] = kind

    def kind(self, value: Any) -> Kind | None:
        return self._kinds.get(StorageWeakRef(value.untyped_storage())) if _has_memory(value) else None

    def comes_from_sigmoid(self, value: Any) -> bool:
        """Say whether a tensor holds what a sigmoid returned, or a copy of that."""
        return _has_memory(value) and StorageWeakRef(value.untyped_storage()) in self._from_sigmoid

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__.removesuffix("_")
        if func is fire:
            self.heard.add(self.kind(args[0]))
            self.mark(result[0], self.fired)
        elif not (func.is_view or name.endswith("_like") or name.startswith("new_")):
            outputs = [one for one in tree_leaves(result) if isinstance(one, Tensor)]
            # Masks and indices say where values go, and are no values themselves.
            outputs = outputs[:1] if outputs[1:] and not outputs[-1].is_floating_point() else outputs
            for output in outputs:
                if output.dtype != torch.bool:
                    self.mark(output, self._outcome(name, args, kwargs, output))
                    self._follow_sigmoid(name, args, output)
        return result

    def _follow_sigmoid(self, name: str, args: Any, output: Tensor) -> None:
        if not _has_memory(output):
            return
        memory = StorageWeakRef(output.untyped_storage())
        if name == "sigmoid" or (name in _COPY and any(map(self.comes_from_sigmoid, tree_leaves(args)))):
            self._from_sigmoid.add(memory)
        else:
            self._from_sigmoid.discard(memory)

    def _outcome(self, name: str, args: Any, kwargs: dict[str, Any], output: Tensor) -> Kind | None:
        operands = tree_leaves((args, {key: value for key, value in kwargs.items() if key != "out"}))
        kinds = {self.kind(operand) for operand in operands} - {None}
        if kinds <= {Kind.LEARNED}:
            return Kind.LEARNED if kinds else None
        if name in _OVERWRITE:
            written = {self.kind(operand) for operand in tree_leaves(args[1:])} - {None}
            kind = _joined(written or kinds)
        elif name == "relu":
            # It keeps their order, but at the end of a chain it makes logits.
            kind = Kind.UNCLEAR if kinds == {Kind.TIMES} == {self.fired} else _joined(kinds)
        elif name in _KEEP_ORDER:
            kind = _joined(kinds)
        elif name in _REVERSE_ORDER:
            kind = _reversed(_joined(kinds))
        elif name in ("add", "sub", "rsub"):
            kind = self._sum(name, args, kwargs.get("alpha", args[2] if args[2:] else 1), output)
        elif name in ("mul", "div"):
            kind = self._product(name, args[0], args[1], output)
        elif name in _AFFINE or Kind.LEARNED in kinds:
            kind = Kind.DECODED
            self.decodes |= Kind.TIMES in kinds
        elif name == "pow" and not isinstance(args[1], Tensor) and args[1] < 0:
            kind = _reversed(_joined(kinds))
        else:
            kind = Kind.DECODED if kinds <= {Kind.REVERSED, Kind.DECODED} else Kind.UNCLEAR
        if kind is Kind.UNCLEAR and Kind.UNCLEAR not in kinds:
            self.obscured_by = name.strip("_")
        return kind

    def _sum(self, name: str, args: Any, alpha: float, output: Tensor) -> Kind | None:
        terms = args[1::-1] if name == "rsub" else args[:2]
        first, second = (None if _is_common(term, output) else self.kind(term) for term in terms)
        kinds = {first, _reversed(second) if (name == "add") == (alpha < 0) else second} - {None}
        is_score = Kind.DECODED in kinds or kinds == {Kind.TIMES, Kind.REVERSED}
        return Kind.DECODED if is_score else _joined(kinds)

    def _product(self, name: str, first: Any, second: Any, output: Tensor) -> Kind | None:
        kinds = {self.kind(first), self.kind(second)}
        if kinds & {Kind.LEARNED, Kind.DECODED}:
            # A learned factor may come to have either sign.
            return Kind.DECODED
        if self.kind(second) is None or _is_common(second, output):
            kind, factor = self.kind(first), second
        elif self.kind(first) is None or _is_common(first, output):
            kind, factor = _reversed(self.kind(second)) if name == "div" else self.kind(second), first
        else:
            return Kind.UNCLEAR
        if not torch.as_tensor(factor < 0).any():
            return kind
        return Kind.DECODED if torch.as_tensor(factor > 0).any() else _reversed(kind)


def _has_memory(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not nn.parameter.is_lazy(value)


def _is_common(operand: Any, output: Tensor) -> bool:
    """Say whether an operand is the same for all the outputs of a sample, so that it changes no rank."""
    return output.shape[-1:] > (1,) and getattr(operand, "shape", ())[-1:] <= (1,)


def _joined(kinds: set[Kind | None]) -> Kind | None:
    if len(kinds) <= 1:
        return next(iter(kinds), None)
    return Kind.UNCLEAR if kinds & {Kind.TIMES, Kind.UNCLEAR} else Kind.DECODED


def _reversed(kind: Kind | None) -> Kind | None:
    # Whoever negates what came from times is making scores.
    opposite = {Kind.TIMES: Kind.REVERSED, Kind.REVERSED: Kind.TIMES, Kind.UNCLEAR: Kind.DECODED}
    return opposite.get(kind, kind) if kind else None
