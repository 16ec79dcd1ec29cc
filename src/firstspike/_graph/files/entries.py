"""These classes are the fields of a network file, which docs/file-format.md defines."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar, Union, get_args

import msgspec
import numpy as np
from torch import Tensor

from firstspike._graph import ops
from firstspike._graph.legend import Column, Decision, HeldOutRows, InputKind
from firstspike._graph.operation import OPERATIONS, Operation
from firstspike._support.arrays import Floats, Indices

# Nested lists, or in a safetensors file the name of a tensor. In memory it is a NumPy array.
Numbers = Annotated[list[Any] | str, float]
WholeNumbers = Annotated[list[Any] | str, int]
Role = Literal["weight", "bias", "threshold", "delay", "mean", "variance", "batches", "current", "shift"]
_Count = Annotated[int, msgspec.Meta(ge=1)]
_Index = Annotated[int, msgspec.Meta(ge=0)]
_NotNegative = Annotated[float, msgspec.Meta(ge=0)]
_Batches = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

_ALWAYS_IN_THE_TEXT = ("outputs", "edges", "box")
_ONLY_IN_FORMAT_2 = ("rows", "tau_mem", "tau_syn", "current", "onset", "rest", "strict")
_MOST_AXES = 16


class FileEntry(msgspec.Struct, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    pass


def _entry_class(kind: type[Operation], wired: bool) -> type[FileEntry]:
    """Make the class of an operation's entry, which has the operation's fields.

    In format 1, which is not `wired`, a layer reads the one before it as a vector, and has no leak.
    """
    in_files: dict[Any, Any] = {Floats: Numbers, Floats | None: Numbers | None, Indices: WholeNumbers}
    fields: list[Any] = [
        (
            one.name,
            in_files.get(one.type, one.type),
            *([] if one.default is dataclasses.MISSING else [one.default]),
        )
        for one in dataclasses.fields(kind)  # type: ignore[arg-type]
        if wired or one.name not in _ONLY_IN_FORMAT_2
    ]
    fields += [("sources", tuple[int, ...] | None, None)] * wired
    return msgspec.defstruct(f"{kind.__name__}Entry", fields, bases=(FileEntry,), tag=kind.kind)  # type: ignore[return-value]


LAYER_ENTRIES = {
    1: {kind.kind: _entry_class(kind, False) for kind in (ops.Affine, ops.Relu, ops.Spike, ops.Graph)},
    2: {name: _entry_class(kind, True) for name, kind in OPERATIONS.items()},
}
"""The class of each layer's entry, by the file's format and the layer's kind."""


class ModuleEntry(FileEntry, kw_only=True):
    frozen: tuple[Role, ...] = ()
    tied: tuple[tuple[Role, _Index, Role], ...] = ()
    box: Numbers | None = None


class LayerModule(ModuleEntry, tag="layer"):
    """A module whose values are those of an entry of `layers`."""

    index: _Index
    biased: bool = True
    signed: bool = False
    shared: bool = False
    pace: _NotNegative = 1.0
    weight_log_gain: Numbers | None = None
    threshold_log_gain: Numbers | None = None
    weight_base: Numbers | None = None
    threshold_base: Numbers | None = None
    delay_unit: float | None = None
    edges: WholeNumbers | None = None
    weighted: bool = True
    momentum: float | None = 0.1
    batches: _Batches = 0
    tracking: bool = True
    rule: Literal["time_norm", "sum"] | None = None
    lag: float | None = None
    length: float | None = None
    shift: Numbers | None = None


class LinearModule(ModuleEntry, tag="linear"):
    weight: Numbers
    bias: Numbers | None = None


class RescaleModule(ModuleEntry, tag="rescale"):
    scale: Numbers
    shift: Numbers


class NormalizationModule(ModuleEntry, tag="normalization"):
    mean: Numbers
    variance: Numbers
    eps: _NotNegative
    momentum: float | None
    batches: _Batches
    weight: Numbers | None = None
    bias: Numbers | None = None
    tracking: bool = True


class DropoutModule(ModuleEntry, tag="dropout"):
    p: float
    whole_channels: bool = False


class SpikeDropoutModule(DropoutModule, tag="spike_dropout"):
    pass


SourceStep = LinearModule | RescaleModule | NormalizationModule | DropoutModule


class CodedModule(ModuleEntry):
    """A module of a converted network, whose values are those of an entry of `layers`."""

    index: _Index


class EncoderModule(CodedModule, tag="encoder"):
    low: Numbers
    unit: Numbers
    end: float
    groups: _Count


class DecoderModule(CodedModule, tag="decoder"):
    heard: tuple[_Index]


class ConvertedModule(EncoderModule, tag="converted"):
    heard: tuple[_Index, ...]
    widths: tuple[_Count, ...]
    inputs: _Count
    steps: list[SourceStep]
    momentum: float
    picks: WholeNumbers | None = None
    padding_values: Numbers | None = None
    shortcuts: Numbers | None = None
    held: bool = False
    adaptive: bool = False


AnyModule = LayerModule | SourceStep | SpikeDropoutModule | EncoderModule | DecoderModule | ConvertedModule


class Version(msgspec.Struct):
    format: int


class Document(Version):
    inputs: int
    layers: list[Any]
    input_kind: InputKind | None = None
    feature_names: tuple[str, ...] | None = None
    class_names: tuple[str, ...] | None = None
    label_name: str | None = None
    decision: Decision | None = None
    columns: tuple[Column, ...] | None = None
    time_step: float | None = None
    image_shape: tuple[int, ...] | None = None
    held_out: HeldOutRows | None = None
    box: Numbers | None = None
    modules: list[AnyModule] | None = None


DOCUMENTS: dict[int, Any] = {
    number: msgspec.defstruct("Document", [("layers", list[Union[*kinds.values()]])], bases=(Document,))  # type: ignore[misc]
    for number, kinds in LAYER_ENTRIES.items()
}
AnyEntry = TypeVar("AnyEntry", bound=FileEntry)


def arrays_of(entry: FileEntry) -> dict[str, np.ndarray]:
    return {name: one for name, one in msgspec.structs.asdict(entry).items() if isinstance(one, np.ndarray)}


def with_steps(entries: Iterable[FileEntry]) -> list[FileEntry]:
    """List the entries, and those within them."""
    return [one for entry in entries for one in (entry, *getattr(entry, "steps", ()))]


def written(entry: FileEntry, prefix: str, store: Callable[[str, np.ndarray], Any]) -> bytes:
    """Encode an entry as one line of the file.

    `store` turns a named array of floats into what stands for it.
    """
    return b"  " + msgspec.json.encode(_stored(entry, prefix, store), enc_hook=np.generic.item)


def _stored(entry: FileEntry, prefix: str, store: Callable[[str, np.ndarray], Any]) -> FileEntry:
    fields = {
        name: values.tolist() if name in _ALWAYS_IN_THE_TEXT else store(f"{prefix}.{name}", values)
        for name, values in arrays_of(entry).items()
    }
    if isinstance(entry, ConvertedModule):
        fields["steps"] = [_stored(one, f"{prefix}.{place}", store) for place, one in enumerate(entry.steps)]
    return msgspec.structs.replace(entry, **fields)


def with_arrays(entry: AnyEntry, where: str, tensors: dict[str, Tensor]) -> AnyEntry:
    """Replace an entry's nested lists and names of tensors by arrays."""
    fields: dict[str, Any] = {}
    if isinstance(entry, ConvertedModule):
        fields["steps"] = [with_arrays(one, where, tensors) for one in entry.steps]
    for field in msgspec.structs.fields(entry):
        kinds = [kind for kind in (field.type, *get_args(field.type)) if kind in (Numbers, WholeNumbers)]
        if kinds and (value := getattr(entry, field.name)) is not None:
            fields[field.name] = array(f"{where}: ", field.name, value, tensors, WholeNumbers in kinds)
    return msgspec.structs.replace(entry, **fields)


def array(where: str, name: str, value: Any, tensors: dict[str, Tensor], whole: bool = False) -> np.ndarray:
    if isinstance(value, str):
        # Each is used once, so that memory follows the size of the file.
        tensor = tensors.pop(value, None)
        if tensor is None or tensor.is_complex() or (whole and tensor.is_floating_point()):
            kind = "whole" if whole else "real"
            raise ValueError(f"{where}{name} is {value[:60]!r}, and needs a {kind} array of its own")
        return (tensor.long() if whole else tensor.double()).numpy()
    nested: Any = int if whole else float
    first = value
    for _ in range(_MOST_AXES):
        if isinstance(first, list):
            nested, first = list[nested], next(iter(first), None)
    try:
        rows = msgspec.convert(value, nested)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}{name}: {error}") from None
    try:
        return np.array(rows, dtype=np.int64 if whole else np.float64)
    except ValueError:
        raise ValueError(f"{where}the rows of {name} differ in length") from None
    except OverflowError:
        raise ValueError(f"{where}{name} holds a number that is too large") from None
