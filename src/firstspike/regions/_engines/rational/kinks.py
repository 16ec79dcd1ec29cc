"""Hinges and maxima divide a cell on which each of their inputs is one form."""

import math
from collections.abc import Sequence

import numpy as np
from gmpy2 import lcm, mpq, mpz

from firstspike._graph.primitives import Extreme, Kink
from firstspike._graph.ties import CHANNELS
from firstspike.regions._engines.rational.cell import Halfspace, RationalCell, negated
from firstspike.regions._engines.rational.forms import Form, Outcome, lowest_terms, numerator_over
from firstspike.regions._engines.rational.rounding import divide, negligible, slack, thin
from firstspike.regions._engines.rational.shadows import StageChanges


class Hinges:
    def __init__(self, hinge: Kink, changes: StageChanges | None) -> None:
        self.changes, self.knot, self.on_slope = changes, mpq(hinge.knot), hinge.on_slope
        self.off_slopes = hinge.off_slopes.tolist()
        self.lift, self.rest = mpq(hinge.lift), hinge.rest

    def units(self, sources: Sequence[Form | None], cell: RationalCell) -> list["HingeUnit"]:
        size = len(cell.generators[0])
        knot, rest = self._constant(self.knot, size), None
        if self.rest < math.inf:
            rest = self._constant(mpq(self.rest), size)
        return [HingeUnit(self, unit, form, knot, rest) for unit, form in enumerate(sources)]

    def _constant(self, value: mpq, size: int) -> Form:
        shadow = None
        if self.changes is not None:
            shadow = np.zeros((size, 1 + CHANNELS))
            shadow[0] = float(value), *self.changes.constant[0]
        return Form([value.numerator, *[mpz(0)] * (size - 1)], value.denominator, shadow)


class HingeUnit:
    """One hinge divides a cell into the part where it is off and the part where it is on."""

    def __init__(self, stage: Hinges, unit: int, form: Form | None, knot: Form, rest: Form | None) -> None:
        self.stage, self.unit, self.form, self.knot, self.rest = stage, unit, form, knot, rest

    def outcomes(self, cell: RationalCell) -> list[Outcome]:
        off, on = (None, cell) if self.form is None else divide(cell, self._below(self.form))
        sides = (off, 0, self.stage.off_slopes[self.unit]), (on, 1, self.stage.on_slope)
        return [(part, state, self._value(slope)) for part, state, slope in sides if part]

    def _below(self, form: Form) -> Halfspace:
        if self.stage.knot:
            return ahead(self.knot, form, 1)
        rounding = None if form.shadow is None else slack(-form.shadow[:, 1:], form.denominator)
        return Halfspace(negated(form.numerator), rounding)

    def _value(self, slope: float) -> Form | None:
        if slope in (0, 1) or self.form is None:
            return self.form if slope else self.rest
        (numerator, denominator, shadow), factor = self.form, mpq(slope)
        if shadow is not None and (changes := self.stage.changes) is not None:
            shadow = slope * shadow
            shadow[:, 1:] += shadow[:, :1] * changes.by_unit[self.unit]
            shadow[0, 0] += float(self.stage.lift)
        numerator = [entry * factor.numerator for entry in numerator]
        denominator = denominator * factor.denominator
        # A lift is zero or minus the slope, so this product is whole.
        numerator[0] += mpz(self.stage.lift * denominator)
        return lowest_terms(numerator, denominator, shadow)


class Windows:
    def __init__(self, extreme: Extreme) -> None:
        self.extreme = extreme

    def units(self, sources: Sequence[Form | None], cell: RationalCell) -> list["ExtremeUnit"]:
        window = self.extreme.window
        return [
            ExtremeUnit(sources[first : first + window], self.extreme.sign)
            for first in range(0, len(sources), window)
        ]


class ExtremeUnit:
    """One maximum or minimum divides a cell by the input that wins."""

    def __init__(self, forms: Sequence[Form | None], sign: int) -> None:
        self.forms, self.sign = forms, sign

    def outcomes(self, cell: RationalCell) -> list[Outcome]:
        if not any(self.forms):
            return [(cell, 0, None)]
        parts = winners(cell, self.forms, self.sign)
        winning = {winner for _, winner in parts}
        if len(winning) == len(parts):
            return [(part, winner, self.forms[winner]) for part, winner in parts]
        # The tournament has cut some region in parts. Among those that win somewhere, the cuts are made
        # exactly, until none owes its region to rounding.
        forms = {k: form for k, form in enumerate(self.forms) if form and k in winning}
        while True:
            found = {k: region for k in forms if (region := self._won_by(k, forms, cell))}
            lucky = next((k for k in reversed(found) if self._wins_by_rounding(k, forms, found[k])), None)
            if lucky is None or len(forms) == 1:
                return [(region, k, forms[k]) for k, region in found.items()]
            del forms[lucky]

    def _won_by(self, winner: int, forms: dict[int, Form], cell: RationalCell) -> RationalCell | None:
        region: RationalCell | None = cell
        for other, rival in forms.items():
            if region and other != winner:
                region = region.split(ahead(forms[winner], rival, self.sign))[0]
        return region

    def _wins_by_rounding(self, winner: int, forms: dict[int, Form], region: RationalCell) -> bool:
        leads = (ahead(forms[winner], rival, self.sign) for k, rival in forms.items() if k < winner)
        return forms[winner].shadow is not None and (
            thin(region) or any(negligible(region, lead) for lead in leads)
        )


def winners(cell: RationalCell, scores: Sequence[Form | None], sign: int) -> list[tuple[RationalCell, int]]:
    """Divide a cell into convex parts, each with the first score that is largest there after `sign`.

    Silence is later than any time. Where all are silent, the winner is −1.
    """
    forms = {k: form for k, form in enumerate(scores) if form}
    if forms and sign > 0 and None in scores:
        return [(cell, scores.index(None))]
    first, *rivals = forms or [-1]
    parts = [(cell, first)]
    for challenger in rivals:
        survivors = []
        for part, champion in parts:
            kept, lost = divide(part, ahead(forms[champion], forms[challenger], sign))
            survivors += [(side, winner) for side, winner in ((kept, champion), (lost, challenger)) if side]
        parts = survivors
    return parts


def ahead(first: Form, second: Form, sign: int) -> Halfspace:
    """Return the half-space on which `sign` times the first form is at least `sign` times the second."""
    denominator = lcm(first.denominator, second.denominator)
    pairs = zip(numerator_over(first, denominator), numerator_over(second, denominator), strict=True)
    normal = [sign * (a - b) for a, b in pairs]
    if first.shadow is None or second.shadow is None:
        return Halfspace(normal)
    return Halfspace(normal, slack(sign * (first.shadow - second.shadow)[:, 1:], denominator))
