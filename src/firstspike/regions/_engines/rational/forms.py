"""A form is the value of a node on one cell: an affine function of the coordinates, with integer entries."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import context, gcd, lcm, mpq, mpz

from firstspike._graph.primitives import FixedTimes, Linear
from firstspike._graph.ties import CHANNELS
from firstspike._modules.silence import silent_input_error
from firstspike._support.arrays import Floats
from firstspike.regions._engines.rational.cell import RationalCell, Vector
from firstspike.regions._engines.rational.irrational import exponential
from firstspike.regions._engines.rational.shadows import StageChanges, shadow

PRECISION = 320
"""A `shortened` form keeps this many bits."""


class Form(NamedTuple):
    """A form is `(numerator[0] + Σ numerator[k]·z_k) / denominator`. An exact search has no `shadow`."""

    numerator: Vector
    denominator: mpz
    shadow: Floats | None = None

    def floats(self) -> list[float]:
        return [float(entry / self.denominator) for entry in self.numerator]

    def rationals(self) -> tuple[mpq, ...]:
        return tuple(mpq(entry, self.denominator) for entry in self.numerator)


Outcome = tuple[RationalCell, int, Form | None]
"""An outcome is a part of a cell, one unit's state on it, and the unit's form there, or None for silence."""


def rationals(values: Iterable[float]) -> list[Any]:
    """Convert floats to rationals. An input that never spikes stays `+inf`."""
    return [value if value == math.inf else mpq(value) for value in map(float, values)]


def integers(values: Iterable[float | mpq]) -> tuple[list[mpz], mpz]:
    """Return rationals or floats as numerators over their least common denominator."""
    exact = [mpq(value) for value in values]
    denominator = lcm(*(value.denominator for value in exact))
    return [value.numerator * (denominator // value.denominator) for value in exact], denominator


def lowest_terms(numerator: Vector, denominator: mpz, shadow: Floats | None = None) -> Form:
    divisor = gcd(denominator, *numerator)
    return Form([entry // divisor for entry in numerator], denominator // divisor, shadow)


def shortened(form: Form) -> Form:
    """Round each entry to `PRECISION` bits over a power of two, which all forms of a layer can share."""
    with context(precision=PRECISION):
        return Form(*integers(mpq(entry / form.denominator) for entry in form.numerator))


def numerator_over(form: Form, denominator: mpz) -> Vector:
    factor = denominator // form.denominator
    return [entry * factor for entry in form.numerator]


class LinearMap:
    def __init__(self, linear: Linear, layer: int, changes: StageChanges | None) -> None:
        self.changes, self.layer = changes, layer
        kernels = linear.kernels
        if linear.divisors is not None:
            shares = np.array([1 / mpq(divisor) for divisor in linear.divisors.tolist()])
            kernels = np.where(kernels, shares[:, None, None], 0)
        self.kernels = [[integers(row) for row in kernel] for kernel in kernels.tolist()]
        self.biases = [mpq(bias) for bias in linear.bias.tolist()]
        if isinstance(linear, FixedTimes) and changes is not None and changes.share < 1:
            self.biases = [exponential(time, linear.tau) for time in linear.times.tolist()]
        self.patches = [range(linear.kernels.shape[2])] if linear.patches is None else linear.patches.tolist()

    def __call__(self, sources: Sequence[Form | None], size: int) -> list[Form]:
        forms = [form for form in sources if form is not None]
        if len(forms) < len(sources):
            raise silent_input_error(self.layer)
        denominator = lcm(1, *(form.denominator for form in forms))
        # The last stands for padding.
        numerators = [*(numerator_over(form, denominator) for form in forms), [mpz(0)] * size]
        results, biases = [], iter(self.biases)
        for patch, kernel in zip(self.patches, cycle(self.kernels), strict=False):
            columns = list(zip(*(numerators[i] for i in patch), strict=True))
            for (row, scale), bias in zip(kernel, biases, strict=False):
                sums = [sum(map(mul, row, column)) * bias.denominator for column in columns]
                sums[0] += bias.numerator * scale * denominator
                results.append(lowest_terms(sums, scale * denominator * bias.denominator))
        if self.changes is None:
            return results
        errors = self.changes.linear(
            np.array([form.shadow for form in forms]).reshape(-1, size, 1 + CHANNELS)
        )
        shadows = shadow(np.array([form.floats() for form in results]), errors)
        return [form._replace(shadow=one) for form, one in zip(results, shadows, strict=True)]
