"""The value of a node on one cell: an affine function of the slice's coordinates, with integer entries."""

from collections.abc import Iterable, Sequence
from operator import mul
from typing import NamedTuple

import numpy as np
from gmpy2 import gcd, lcm, mpq, mpz

from firstspike.network.description import Affine, silent_input_error
from firstspike.regions.rational.cell import Cell, Halfspace, Vector, negated
from firstspike.regions.rational.rounding import divide, slack


class Sizes(NamedTuple):
    """How large the terms behind a form are, which bounds what their rounding does to it."""

    constant: float
    """The form's own constant. Kept apart so that a common offset of times can cancel."""
    cancelled: float
    """The constant terms beyond that."""
    slope: float


class Form(NamedTuple):
    """`(numerator[0] + Σ numerator[k]·z_k) / denominator`. It has no `sizes` in exact mode."""

    numerator: Vector
    denominator: mpz
    sizes: Sizes | None = None

    def rationals(self) -> tuple[mpq, ...]:
        return tuple(mpq(entry, self.denominator) for entry in self.numerator)


Outcome = tuple[Cell, int, Form | None]
"""A part of a cell, one unit's state on it, and the unit's value there (`None` for silence)."""


def integers(values: Iterable[float | mpq]) -> tuple[list[mpz], mpz]:
    """Rationals or floats as numerators over their least common denominator."""
    exact = [mpq(value) for value in values]
    denominator = lcm(*(value.denominator for value in exact))
    return [value.numerator * (denominator // value.denominator) for value in exact], denominator


def lowest_terms(numerator: Vector, denominator: mpz, sizes: Sizes | None) -> Form:
    divisor = gcd(denominator, *numerator)
    return Form([entry // divisor for entry in numerator], denominator // divisor, sizes)


def numerator_over(form: Form, denominator: mpz) -> Vector:
    factor = denominator // form.denominator
    return [entry * factor for entry in form.numerator]


class AffineMap:
    def __init__(self, operation: Affine, layer: int) -> None:
        self.operation = operation
        self.layer = layer
        self.rows = [integers(row) for row in np.column_stack([operation.weight, operation.bias]).tolist()]

    def __call__(self, sources: Sequence[Form | None]) -> list[Form]:
        forms = [form for form in sources if form is not None]
        if len(forms) < len(sources):
            raise silent_input_error(self.layer)
        denominator = lcm(*(form.denominator for form in forms))
        one = [denominator] + [0] * (len(forms[0].numerator) - 1)
        columns = list(zip(*(numerator_over(form, denominator) for form in forms), one, strict=True))
        results = [
            lowest_terms([sum(map(mul, row, column)) for column in columns], scale * denominator, None)
            for row, scale in self.rows
        ]
        if forms[0].sizes is None:
            return results
        constant, cancelled, slope = np.abs(np.array([form.sizes for form in forms])).T
        # Roundings add as a root sum of squares. A plain sum would grow exponentially with depth.
        with np.errstate(over="ignore", invalid="ignore"):
            weight, bias = self.operation.weight, self.operation.bias
            terms = np.hypot(np.hypot.reduce(weight * (constant + cancelled), axis=1, initial=0), bias)
            slopes = np.hypot.reduce(weight * slope, axis=1, initial=0)
        for unit, (form, term) in enumerate(zip(results, terms.tolist(), strict=True)):
            own = float(form.numerator[0] / form.denominator)
            results[unit] = form._replace(sizes=Sizes(own, max(term - abs(own), 0), float(slopes[unit])))
        return results


class Rectifier:
    """One ReLU unit, on a cell where its input is one form."""

    def __init__(self, form: Form | None) -> None:
        self.form = form
        if form is not None:
            sizes = form.sizes
            self.off = Halfspace(
                negated(form.numerator),
                sizes and slack(abs(sizes.constant) + sizes.cancelled, sizes.slope, form.denominator),
            )
            self.zero = Form([mpz(0)] * len(form.numerator), mpz(1), sizes and Sizes(0, 0, 0))

    def outcomes(self, cell: Cell) -> list[Outcome]:
        if self.form is None:
            return [(cell, 1, None)]
        off, on = divide(cell, self.off)
        return [(part, *rest) for part, rest in ((off, (0, self.zero)), (on, (1, self.form))) if part]
