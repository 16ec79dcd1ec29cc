"""What to train, and how."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, Literal, TypeVar

from firstspike._settings.declaration import (
    POSITIVE,
    POSITIVE_OR_INFINITE,
    SHARE,
    Limit,
    at_least,
    between,
    check_settings,
    documented,
    setting,
)

Model = Literal["spiking", "relu", "all-spiking"]
Init = Literal["balanced", "lognormal", "calibrated", "unit-calibrated", "gaussian"]
Group = TypeVar("Group")

MAX_DEPTH = 1000

_TIME_CONSTANTS = ("tau_mem", "tau_syn")
_BITS = Limit(lambda bits: isinstance(bits, Integral) and 2 <= int(bits) <= 16, "a whole number from 2 to 16")


@documented
@dataclass(frozen=True)
class Architecture:
    """The arguments of `firstspike.classifier` that do not come from the data."""

    widths: tuple[int, ...] = setting((128,), "The number of neurons in each dense hidden layer.")
    model: Model = setting(
        "spiking",
        "`spiking` has an affine encoder and decoder, `all-spiking` has neither, and `relu` is a twin.",
    )
    encoder: int | None = setting(
        None,
        "The encoder's outputs, by default the first width. With 0, `relu` is the twin of `all-spiking`.",
        at_least(0),
    )
    init: Init = setting("balanced", "`balanced` trains best. The others are the paper's Init 1 to 4.")
    normalize: bool | None = setting(
        None,
        "Batch-normalise between layers. An all-spiking network does so through steady currents. By default "
        "on with an encoder and the `balanced` init, with convolutions of pixels, and with `res`.",
    )
    signed: bool | None = setting(None, "Allow negative weights. By default the model and the init decide.")
    shared: bool = setting(False, "Give all neurons of a layer one weight vector.")
    delays: bool = setting(False, "Learn a delay for each synapse.")
    deadline: float | None = setting(
        None, "The time at which a silent neuron fires. By default only the layers that need one have one."
    )
    dropout: float = setting(
        0.0, "The share of the decoder's inputs to drop, or of hidden spikes to silence.", SHARE
    )
    tau_mem: float | None = setting(
        None, "The time constant with which potentials leak. By default they do not.", POSITIVE_OR_INFINITE
    )
    tau_syn: float | None = setting(
        None, "The time constant with which currents decay. By default they do not.", POSITIVE_OR_INFINITE
    )
    convolutions: str | None = setting(
        None,
        "Layers before the dense ones, as in `32x5,pool,64,pool`. "
        "Each is `CHANNELS[xKERNEL][/STRIDE]`, `pool`, `global` (pooling) or `res` (a residual block).",
    )
    image_shape: tuple[int, ...] | None = setting(
        None, "The shape of an image, such as 3x32x32, for convolutions and shifts. By default the data's."
    )

    def __post_init__(self) -> None:
        check_settings(self)
        # An infinite time constant is no leak, and two equal architectures must compare equal.
        for name in _TIME_CONSTANTS:
            tau = getattr(self, name)
            object.__setattr__(self, name, None if tau in (None, math.inf) else float(tau))

    def suited_to(self, recipe: "Recipe") -> "Architecture":
        """Settle the default of `normalize` where it depends on the recipe.

        The spikes of steady layers draw together, so a time step, a mismatch of thresholds or the worst case
        of jitter costs them more.
        """
        is_open = self.model == "all-spiking" and self.normalize is None
        if (
            is_open
            and (recipe.time_step or recipe.mismatch or recipe.certified_jitter)
            and "res" not in (self.convolutions or "res").lower()
        ):
            return replace(self, normalize=False)
        return self

    @property
    def is_leaky(self) -> bool:
        return self.model != "relu" and bool(self.tau_mem or self.tau_syn)


@dataclass(frozen=True)
class EqualWidths:
    """A short way to give `Architecture.widths`, on the command line and in a sweep file."""

    width: int = setting(
        Architecture.widths[0], "The number of neurons in every dense hidden layer.", at_least(1)
    )
    depth: int = setting(1, "The number of dense hidden layers.", between(0, MAX_DEPTH))

    def __post_init__(self) -> None:
        check_settings(self)


@documented
@dataclass(frozen=True)
class Recipe:
    """The settings of training, which lowers the cross-entropy."""

    epochs: int = setting(10, "Passes through the data. With 0 the network stays untrained.", at_least(0))
    seed: int = setting(
        0,
        "Decides the starting values and every random draw.",
        Limit(lambda seed: 0 <= seed < 2**63, "from 0 to 2**63 - 1"),
    )
    batch_size: int = setting(
        128,
        "The samples in one step, over all processes. If it is not given, `firstspike train` takes "
        "as few as 16 from a small table.",
        at_least(2),
    )
    learning_rate: float = setting(1e-2, "The peak rate. Spiking layers scale it to their needs.", POSITIVE)
    gain_rate_factor: float = setting(
        15.0, "How much faster the logarithms of positive weights and thresholds learn.", at_least(0)
    )
    gain_decay: float = setting(
        0.002,
        "Pulls the logarithms of positive weights and thresholds back to their start. Without it they drift "
        "apart in a long run.",
        at_least(0),
    )
    weight_decay: float = setting(0.01, "The decay of the weights of affine and signed layers.", at_least(0))
    label_smoothing: float = setting(0.1, "The share of each label that is spread over all classes.", SHARE)
    schedule: Literal["cosine", "constant"] = setting(
        "cosine",
        "With `cosine` the rate rises over the first twentieth of the steps, and then falls to zero.",
    )
    clip_norm: float | None = setting(
        None,
        "The largest norm of the gradient. By default 1 with leaky neurons or output spikes, "
        "and else no limit.",
        POSITIVE_OR_INFINITE,
    )
    input_dropout: float | None = setting(
        None,
        "The share of each training sample to drop: pixels to zero, spikes to silence. By default 0.1 of the "
        "pixels that an all-spiking network without normalisation codes as spikes, and otherwise none.",
        SHARE,
    )
    temperature: float | None = setting(
        None,
        "The temperature of the first-spike loss. By default 0.05, in the unit of the data "
        "if they are spike times, or up to 8 times the certified jitter. With steady layers it is relative "
        "to the spread of the spikes that reach the readout, and 0.1.",
        POSITIVE,
    )
    spike_cost: float = setting(
        0.0,
        "The weight of `early_spike_loss`, which lowers the number of spikes before the decision. In a "
        "converted network it weighs the share of neurons that fire before their deadline.",
        at_least(0),
    )
    weight_bits: int | None = setting(
        None, "Give each spiking layer one threshold, and weights of so many bits times one scale.", _BITS
    )
    time_step: float | None = setting(
        None, "In training, round every spike and delay to a multiple of this step.", POSITIVE
    )
    jitter: float = setting(
        0.0, "The standard deviation of normal noise on every spike in training.", at_least(0)
    )
    mismatch: float = setting(
        0.0,
        "The standard deviation of the logarithm of a factor on each threshold, drawn for each batch.",
        Limit(lambda spread: 0 <= spread <= 3, "a share from 0 to 3"),
    )
    shift: int = setting(
        0, "Move each training image by up to so many pixels along each axis: a padded crop.", at_least(0)
    )
    flip: bool = setting(False, "Mirror half of the training images from left to right.")
    cutout: int = setting(
        0, "Blank a square of this side at a random place in each training image.", at_least(0)
    )
    muon_rate_factor: float | None = setting(
        None,
        "Steady convolutions, and those of their ReLU twin, learn by Muon. At the peak, a step moves their "
        "weights by this times the learning rate, as a share of their length. By default it is 120 over "
        "the root of the number of steps, and at most 10. With 0 they learn by AdamW.",
        at_least(0),
    )
    certified_jitter: float = setting(
        0.0,
        "Train on the worst case of input spikes that move by up to this radius, so that it can be proved.",
        Limit(lambda radius: 0 <= radius < math.inf, "finite, and at least 0"),
    )

    def __post_init__(self) -> None:
        check_settings(self)


TRAINING_GROUPS = (EqualWidths, Architecture, Recipe)


def check_finite(name: str, value: Any) -> None:
    """Refuse what a JSON report could not state. An infinite time constant passes, since it becomes None."""
    if isinstance(value, float) and not math.isfinite(value) and name not in _TIME_CONSTANTS:
        raise ValueError(f"{name} must be finite, not {value}")


def architecture_from(values: Mapping[str, Any]) -> Architecture:
    """The architecture that some settings describe. They may give `width` and `depth` for `widths`."""
    if "width" in values or "depth" in values:
        if "widths" in values:
            raise ValueError("give either widths, or width and depth")
        equal = group_from(EqualWidths, values)
        values = {**values, "widths": (equal.width,) * equal.depth}
    return group_from(Architecture, values)


def group_from(group: type[Group], values: Mapping[str, Any]) -> Group:
    """An instance of the dataclass `group`, from those of the values that it has a field for."""
    names = [one.name for one in fields(group)]  # type: ignore[arg-type]
    return group(**{name: values[name] for name in names if name in values})
