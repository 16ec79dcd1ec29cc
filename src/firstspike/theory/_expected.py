"""How the expected number of regions of one freshly initialised layer grows with its width."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, get_args

import numpy as np
import torch
from scipy import stats

from firstspike import regions
from firstspike._runtime.random_stream import Stream
from firstspike._support.arrays import Floats, Indices
from firstspike._support.progress import progress
from firstspike.network import SpikeLayer
from firstspike.network._initialization import initialize_spiking
from firstspike.theory._arguments import whole, wholes
from firstspike.theory._bounds import shared_count

PositiveInit = Literal["lognormal", "calibrated", "unit-calibrated"]
Domain = Literal["line", "space"]

MAX_LINE_SIDE = 2048
MAX_SPACE_REGIONS = 100_000
MAX_SAMPLES = 5000
_CALIBRATION_SAMPLES = 64
_RESAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Law:
    """A `formula` for the mean count at width `m`, with two fitted parameters `a` and `b`."""

    formula: str
    parameters: Floats
    intervals: Floats
    """A 95% bootstrap interval for each parameter, `[2, 2]`."""
    fitted: Floats
    misfit: float
    """The root mean square of the law's relative errors."""

    def __repr__(self) -> str:
        a, b = self.parameters
        return f"Law({self.formula} with a = {a:.3g}, b = {b:.3g}; misfit {self.misfit:.1%})"


@dataclass(frozen=True, eq=False)
class Growth:
    """Exact counts of random layers, and three laws fitted to their means."""

    widths: tuple[int, ...]
    counts: Indices
    """The number of regions of each random layer, `[widths, samples]`."""
    laws: tuple[Law, ...]
    """The power law, the logarithmic law and the quadratic law."""

    @property
    def means(self) -> Floats:
        return self.counts.mean(axis=1)

    @property
    def intervals(self) -> Floats:
        """Student's 95% interval for each mean, `[widths, 2]`."""
        reach = stats.t.ppf(0.975, self.counts.shape[1] - 1) * stats.sem(self.counts, axis=1)
        return np.column_stack([self.means - reach, self.means + reach])

    @property
    def best(self) -> Law:
        return min(self.laws, key=lambda law: law.misfit)

    def __repr__(self) -> str:
        return f"Growth(widths {self.widths[0]} to {self.widths[-1]}, {self.best!r})"


def expected_counts(
    widths: Sequence[int],
    inputs: int | None = None,
    domain: Domain = "line",
    init: PositiveInit = "lognormal",
    samples: int = 20,
    seed: int = 0,
) -> Growth:
    """Count the regions of `samples` random layers of each width, and fit laws to the means.

    Args:
        inputs: The number of inputs. By default it equals the width, as in the paper's experiments.
        domain: `"line"` is a segment between two standard normal vectors of times, for up to 2,048
            inputs and neurons. `"space"` is all inputs, for up to about 100,000 regions.
        init: The paper's Init 1, 2 or 3. The last two are calibrated on standard normal times.
    """
    widths = tuple(sorted(set(wholes("widths", widths, 2 if inputs is None else 1, MAX_LINE_SIDE))))
    if len(widths) < 3:
        raise ValueError("widths needs at least three different values to compare laws")
    inputs = None if inputs is None else whole("inputs", inputs, 2, MAX_LINE_SIDE)
    samples, seed = whole("samples", samples, 2, MAX_SAMPLES), whole("seed", seed, 0, 2**63)
    for name, value, choices in (
        ("domain", domain, get_args(Domain)),
        ("init", init, get_args(PositiveInit)),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if domain == "space" and shared_count(inputs or widths[-1], widths[-1]) > MAX_SPACE_REGIONS:
        raise ValueError(
            f"{inputs or widths[-1]} inputs and {widths[-1]} neurons make more regions in all of space "
            f"than the limit of {MAX_SPACE_REGIONS:,}; use fewer inputs, or the domain 'line'"
        )

    counts = np.zeros((len(widths), samples), dtype=np.int64)
    with Stream(seed).drawing(), progress("Counting", counts.size, "layer") as bar:
        for sample, row in np.ndindex(samples, len(widths)):
            counts[row, sample] = _count(inputs or widths[row], widths[row], domain, init)
            bar.update()
    return _fit(widths, counts, np.random.default_rng(seed))


def _count(inputs: int, width: int, domain: Domain, init: PositiveInit) -> int:
    layer = SpikeLayer(inputs, width)
    initialize_spiking(layer, init, torch.randn(_CALIBRATION_SAMPLES, inputs))
    if domain == "space":
        return regions.space(layer, exact=True).count
    start, end = torch.randn(2, inputs)
    return regions.line(layer, start, end).count


def _fit(widths: tuple[int, ...], counts: Indices, rng: np.random.Generator) -> Growth:
    m = np.array(widths)
    per_neuron = (counts - 1) / m[:, None]
    resamples = (rng.choice(per_neuron, counts.shape[1], axis=1) for _ in range(_RESAMPLES))
    # Column 0 is the measurement.
    y = np.column_stack([one.mean(axis=1) for one in chain([per_neuron], resamples)])
    if y.min() <= 0:
        raise ValueError("too few lines crossed a boundary to fit a law; use more samples or wider layers")

    def law(formula: str, a: Floats, b: Floats, fitted: Floats) -> Law:
        misfit = np.sqrt(np.mean((fitted / counts.mean(axis=1) - 1) ** 2))
        intervals = np.quantile([a[1:], b[1:]], [0.025, 0.975], axis=1).T
        return Law(formula, np.array([a[0], b[0]]), intervals, fitted, float(misfit))

    slope, intercept = np.polyfit(np.log(m), np.log(y), 1)
    laws = [law("1 + a·m^b", np.exp(intercept), slope + 1, 1 + np.exp(intercept[0]) * m ** (slope[0] + 1))]
    for formula, x in (("1 + m·(a + b·ln m)", np.log(m)), ("1 + m·(a + b·m)", m)):
        b, a = np.polyfit(x, y, 1, w=1 / y[:, 0])
        laws.append(law(formula, a, b, 1 + m * (a[0] + b[0] * x)))
    return Growth(widths, counts, tuple(laws))
