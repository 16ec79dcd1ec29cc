"""Several parts of a partition may share one affine map, so the distinct maps are counted here."""

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from firstspike._graph.ties import ROUNDING, typical
from firstspike.regions._engines.rational.forms import Form
from firstspike.regions._engines.rational.kinks import ahead
from firstspike.regions._engines.rational.partition import Part
from firstspike.regions._engines.rational.rounding import negligible


def count_maps(parts: Sequence[Part]) -> int:
    """Count the parts' distinct maps. If forms have shadows, a difference that rounding explains is none."""
    groups: dict[tuple[bool, ...], dict[tuple[mpq, ...], Part]] = {}
    for part in parts:
        coefficients = tuple(entry for form in _present(part) for entry in form.rationals())
        groups.setdefault(tuple(form is None for form in part.outputs), {})[coefficients] = part
    return sum(_count_alike(list(group.values())) for group in groups.values())


def _present(part: Part) -> list[Form]:
    return [form for form in part.outputs if form]


def _count_alike(parts: list[Part]) -> int:
    shadows = [[form.shadow for form in _present(part) if form.shadow is not None] for part in parts]
    if not shadows[0]:
        return len(parts)
    whole = np.array([np.concatenate(one) for one in shadows])
    values, sizes = whole[..., 0], typical(whole[..., 1:])
    kept: list[int] = []
    for k, part in enumerate(parts):
        reach = ROUNDING * (sizes[kept] + sizes[k] + abs(values[k]))
        close = np.compress((abs(values[kept] - values[k]) <= reach).all(1), kept)
        if not any(_alike(part, parts[other]) for other in close):
            kept.append(k)
    return len(kept)


def _alike(first: Part, second: Part) -> bool:
    return all(
        negligible(part.cell, ahead(*pair, sign))
        for pair in zip(_present(first), _present(second), strict=True)
        for part in (first, second)
        for sign in (1, -1)
    )
