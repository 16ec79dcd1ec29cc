"""What to train, and how."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

from firstspike._modules.hardware import Hardware
from firstspike.network._classifiers import Model
from firstspike.network._initialization import Init
from firstspike.neuron._leak import checked_leak

Schedule = Literal["cosine", "constant"]
_NEWER_SETTINGS = (
    *("tau_mem", "tau_syn", "convolutions", "image_shape", "temperature", "spike_cost"),
    *vars(Hardware()),
    *("keep", "split"),
)


def identifying(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that name a checkpoint or a cell. What version 0.1 could run keeps its name."""
    if "signed" in settings:
        settings = settings | {"signed": bool(settings["signed"])}
    if settings.get("model") != "all-spiking":
        settings = settings | {"input_dropout": 0.0} if settings["input_dropout"] is None else settings
    return {key: value for key, value in settings.items() if value or key not in _NEWER_SETTINGS}


@dataclass(frozen=True)
class Architecture:
    """The arguments of `firstspike.classifier` that do not come from the data."""

    widths: tuple[int, ...] = (128,)
    model: Model = "spiking"
    encoder: int | None = None
    init: Init = "balanced"
    normalize: bool | None = None
    signed: bool | None = None
    shared: bool = False
    delays: bool = False
    deadline: float | None = None
    dropout: float = 0.0
    tau_mem: float | None = None
    tau_syn: float | None = None
    """An infinite one is kept as None."""
    convolutions: str | None = None
    image_shape: tuple[int, ...] | None = None
    """By default that of the data's images."""

    def __post_init__(self) -> None:
        vars(self).update(
            {"tau_mem": None, "tau_syn": None} | checked_leak(self.tau_mem, self.tau_syn).finite()
        )

    @property
    def is_leaky(self) -> bool:
        return self.model != "relu" and bool(self.tau_mem or self.tau_syn)


@dataclass(frozen=True)
class Recipe:
    """Settings of AdamW on the cross-entropy."""

    epochs: int = 10
    seed: int = 0
    batch_size: int = 128
    learning_rate: float = 1e-2
    gain_rate_factor: float = 15.0
    """How much faster the logarithms of positive weights and thresholds learn."""
    gain_decay: float = 0.002
    """Pulls those logarithms back to their start. Without it they drift apart in a long run."""
    weight_decay: float = 0.01
    """Applies to the weights of affine and signed layers."""
    label_smoothing: float = 0.1
    schedule: Schedule = "cosine"
    """`cosine` rises over the first twentieth of the steps and then falls to zero."""
    clip_norm: float | None = None
    """The largest norm of the gradient. By default 1 with leaky neurons or output spikes, and else none."""
    input_dropout: float | None = None
    """The share of each training sample's features that is dropped: pixels to zero, spikes to silence.

    By default 0.1 of the pixels that an all-spiking network codes as spikes, and otherwise none.
    """
    temperature: float | None = None
    """Of the first-spike loss. By default 0.05, in the unit of the data if they are spike times."""
    spike_cost: float = 0.0
    """The weight of `early_spike_loss`, which lowers the number of spikes before the decision."""
    weight_bits: int | None = None
    """Each spiking layer ends with one threshold, and weights of so many bits times one scale."""
    time_step: float | None = None
    """In training, every spike and delay is rounded to a multiple of it."""
    jitter: float = 0.0
    """The standard deviation of normal noise on every spike in training."""
    mismatch: float = 0.0
    """That of the logarithm of a factor on each threshold, drawn for each batch."""

    def _hardware(self) -> Hardware:
        return Hardware(self.weight_bits, self.time_step, self.jitter, self.mismatch)

    def __post_init__(self) -> None:
        self._hardware()
        limits = {
            "epochs": (self.epochs >= 0, "at least 0"),
            "seed": (0 <= self.seed < 2**63, "from 0 to 2**63 - 1"),
            "batch_size": (self.batch_size >= 2, "at least 2"),
            "learning_rate": (0 < self.learning_rate < math.inf, "above zero"),
            "gain_rate_factor": (0 <= self.gain_rate_factor < math.inf, "at least 0"),
            "gain_decay": (0 <= self.gain_decay < math.inf, "at least 0"),
            "weight_decay": (0 <= self.weight_decay < math.inf, "at least 0"),
            "label_smoothing": (0 <= self.label_smoothing < 1, "at least 0 and below 1"),
            "schedule": (self.schedule in get_args(Schedule), " or ".join(get_args(Schedule))),
            "clip_norm": (self.clip_norm is None or self.clip_norm > 0, "above zero"),
            "input_dropout": (0 <= (self.input_dropout or 0) < 1, "at least 0 and below 1"),
            "temperature": (self.temperature is None or 0 < self.temperature < math.inf, "above zero"),
            "spike_cost": (0 <= self.spike_cost < math.inf, "at least 0"),
        }
        for name, (valid, wanted) in limits.items():
            if not valid:
                raise ValueError(f"{name} must be {wanted}, not {getattr(self, name)!r}")
