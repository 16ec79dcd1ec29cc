"""A batch of samples whose inputs may each spike many times."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from firstspike._support.coercion import as_tensor
from firstspike.neuron._checks import check_events, check_index
from firstspike.neuron._function import as_index
from firstspike.neuron._precision import as_times

_PADDED_AT_ONCE = 1 << 22
_NO_ARRAY = (
    "Events go only into a plain SpikeLayer. Their padded() and counts() are tensors, and for a network in "
    "the times of one sample's events, see for_events"
)


class Events:
    """The events of some samples. Each event is a time and the number of the input that sent it.

    A `SpikeLayer` takes them in place of a tensor, and so does a network that starts with one. They are
    stored without padding, so a sample takes memory for its own events alone. Indexing picks samples, and
    one number gives a batch of one.

    Args:
        t: The times, in any order: `[samples, events]` with `+inf` as padding, a list of rows of any lengths,
            or one row. Integers become float32, or float64 where that would merge them.
        index: The input that sent each event, from 0, in the same layout as `t`.
        inputs: The number of inputs, whether they spike or not.

    >>> events = Events([[0.5, 0.25, 2.0], [1.0]], [[0, 2, 0], [1]], inputs=3)
    >>> events
    Events(2 samples, 3 inputs, 4 events)
    >>> events.counts().tolist()
    [[2, 0, 1], [0, 1, 0]]
    >>> t, index = events.padded()
    >>> t[1].tolist(), index[1].tolist()
    ([1.0, inf, inf], [1, 0, 0])
    """

    times: Tensor
    """The times of all events, sample after sample."""
    senders: Tensor
    """The input behind each of the `times`, as int32."""
    lengths: Tensor
    """The number of events in each sample, on the CPU."""
    inputs: int
    """The number of inputs."""

    def __init__(self, t: Any, index: Any, inputs: int) -> None:
        if not (hasattr(inputs, "__index__") and 1 <= inputs < 2**31):
            raise ValueError(f"inputs must be a whole number from 1 to 2**31 - 1, not {inputs!r}")
        if _is_ragged(t):
            if not _is_ragged(index) or len(index) != len(t):
                raise ValueError(f"t is a list of {len(t):,} samples, so index must be one too")
            parts = [
                _checked(*rows, inputs, sample) for sample, rows in enumerate(zip(t, index, strict=True))
            ]
        else:
            parts = [_checked(t, index, inputs, 0)]
        # An empty row says nothing about the dtype.
        times = [one for one, _, _ in parts if len(one)] or [parts[0][0]]
        _, senders, lengths = zip(*parts, strict=True)
        self.times, self.senders, self.lengths = torch.cat(times), torch.cat(senders), torch.cat(lengths)
        self.inputs = operator.index(inputs)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Any) -> "Events":
        chosen = torch.arange(len(self))[rows].reshape(-1)
        lengths, ends = self.lengths[chosen], self.lengths.cumsum(0)[chosen]
        spans = [slice(0), *map(slice, (ends - lengths).tolist(), ends.tolist())]
        times, senders = (torch.cat([whole[span] for span in spans]) for whole in (self.times, self.senders))
        return flat_events(times, senders, lengths, self.inputs)

    def __iter__(self) -> Iterator["Events"]:
        return iter(self.split(1))

    def __repr__(self) -> str:
        return f"Events({len(self):,} samples, {self.inputs:,} inputs, {len(self.times):,} events)"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(_NO_ARRAY)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(_NO_ARRAY)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and of inputs."""
        return len(self), self.inputs

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the times."""
        return self.times.dtype

    @property
    def device(self) -> torch.device:
        """The device of the times."""
        return self.times.device

    def padded(self) -> tuple[Tensor, Tensor]:
        """`t` and `index` as `spike_times` takes them, each `[samples, most events]`."""
        if not len(self):
            return self.times.view(0, 0), self.senders.long().view(0, 0)
        times, senders = (list(one.split(self.lengths.tolist())) for one in (self.times, self.senders))
        return pad_sequence(times, True, math.inf), pad_sequence(senders, True).long()

    def counts(self) -> Tensor:
        """How many events each input sends, as int64 `[samples, inputs]`."""
        places = self.samples() * self.inputs + self.senders
        return places.bincount(minlength=len(self) * self.inputs).view(self.shape)

    def samples(self) -> Tensor:
        """The number of the sample behind each of the `times`."""
        return torch.repeat_interleave(self.lengths.to(self.times.device), output_size=len(self.times))

    def where(self, kept: Tensor) -> "Events":
        """The events for which `kept`, a mask over the `times`, is true."""
        lengths = self.samples()[kept].bincount(minlength=len(self)).cpu()
        return flat_events(self.times[kept], self.senders[kept], lengths, self.inputs)

    def split(self, size: int) -> list["Events"]:
        """Batches of up to `size` samples. A batch ends early where its padding would grow large."""
        batches, start, most = [], 0, 0
        for row, length in enumerate(self.lengths.tolist()):
            most, count = max(most, length), row - start + 1
            if count > 1 and (count > size or count * most > _PADDED_AT_ONCE):
                batches.append(count - 1)
                start, most = row, length
        lengths = self.lengths.split([*batches, len(self) - start]) if len(self) else ()
        totals = [int(one.sum()) for one in lengths]
        parts = zip(self.times.split(totals), self.senders.split(totals), lengths, strict=False)
        return [flat_events(*part, self.inputs) for part in parts]

    def to(self, *args: Any, **kwargs: Any) -> "Events":
        """The events on another device, or with times of another dtype, as in `Tensor.to`."""
        times = self.times.to(*args, **kwargs)
        return flat_events(times, self.senders.to(times.device), self.lengths, self.inputs)

    def clone(self) -> "Events":
        """A copy that shares no memory."""
        return flat_events(self.times.clone(), self.senders.clone(), self.lengths.clone(), self.inputs)


def flat_events(times: Tensor, senders: Tensor, lengths: Tensor, inputs: int) -> Events:
    """Events of these fields, which are taken unchecked."""
    events = Events.__new__(Events)
    events.times, events.senders, events.lengths, events.inputs = times, senders.int(), lengths, inputs
    return events


def joined_events(parts: Sequence[Events]) -> Events:
    """The samples of several batches, which have the same inputs."""
    fields = ([getattr(one, name) for one in parts] for name in ("times", "senders", "lengths"))
    times, senders, lengths = map(torch.cat, fields)
    return flat_events(times, senders, lengths, parts[0].inputs)


def first_and_last(events: Events) -> Tensor:
    """The times of each sample's first and last event, `[samples, 2]`. Both are `+inf` if it has none."""
    never, samples, times = events.times.new_full((len(events),), math.inf), events.samples(), events.times
    return torch.stack(
        [never.scatter_reduce(0, samples, times, end, include_self=False) for end in ("amin", "amax")], 1
    )


def check_fit(events: Events, inputs: int, index: Tensor | None = None) -> None:
    """Refuse events of another number of inputs, which may well number them in another way too."""
    if index is not None:
        raise ValueError("Events hold their own index, so pass no other")
    if events.inputs != inputs:
        raise ValueError(f"the events have {events.inputs:,} inputs, but the network takes {inputs:,}")


def _is_ragged(rows: Any) -> bool:
    return isinstance(rows, list | tuple) and bool(rows) and hasattr(rows[0], "__len__")


def _checked(t: Any, index: Any, inputs: int, first_sample: int) -> tuple[Tensor, Tensor, Tensor]:
    """The fields of one row or of a padded batch."""
    times = t if isinstance(t, Tensor) else as_tensor("t", _native(t))
    if not (hasattr(t, "dtype") and times.is_floating_point()):
        times = as_times("t", times, torch.get_default_dtype())
    senders = index if isinstance(index, Tensor) else as_index(index).to(times.device)
    try:
        check_events(times, senders)
        if times.ndim > 2:
            raise ValueError(f"t must have shape [samples, events], but has {list(times.shape)}")
    except ValueError as error:
        raise ValueError(f"sample {first_sample}: {error}" if first_sample else error) from None
    times, senders = torch.atleast_2d(times, senders.long().expand(times.shape))
    if not (is_time := times > -math.inf).all():
        sample = first_sample + int(is_time.all(1).int().argmin())
        raise ValueError(f"sample {sample} has an event at NaN or -inf; a time is finite, or +inf as padding")
    check_index(times, senders, inputs, first_sample)
    kept = times < math.inf
    return times[kept], senders[kept].int(), kept.sum(1).cpu()


def _native(t: Any) -> Any:
    """torch takes no field of a packed structured array, and no array with its bytes swapped."""
    return t.astype(t.dtype.newbyteorder("="), order="C") if hasattr(t, "dtype") else t
