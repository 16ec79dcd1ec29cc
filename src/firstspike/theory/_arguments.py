"""Checks of the arguments that the theory's functions share."""

import operator
from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_array

CausalSet = tuple[int, ...]
"""A causal set lists input indices from 0, in increasing order."""


def whole(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} is {number:,}, above the limit of {most:,}")
    return number


def wholes(name: str, values: Any, least: int = 1, most: int | None = None) -> tuple[int, ...]:
    if not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list of whole numbers, not {values!r}")
    numbers = tuple(whole(f"each entry of {name}", value, least, most) for value in values)
    if not numbers:
        raise ValueError(f"{name} is empty")
    return numbers


def architecture_of(values: Any) -> tuple[int, ...]:
    sizes = wholes("architecture", values)
    if len(sizes) < 2:
        raise ValueError("architecture needs the number of inputs and the width of at least one layer")
    return sizes


def floats(name: str, values: Any) -> Floats:
    array = as_array(name, values)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array


def positive_vector(name: str, values: Any) -> Floats:
    vector = floats(name, values)
    if vector.ndim != 1 or not vector.size:
        raise ValueError(
            f"{name} must be a vector with at least one entry, not of shape {list(vector.shape)}"
        )
    if vector.min() <= 0:
        raise ValueError(f"{name} must be above zero, but holds {vector.min()}")
    return vector


def neuron(weight: Any, threshold: Any, most_inputs: int | None = None) -> tuple[Floats, float]:
    """One neuron's weights and threshold. The theory needs all of them above zero."""
    vector = positive_vector("weight", weight)
    whole("the number of inputs", len(vector), most=most_inputs)
    level = floats("threshold", threshold)
    if level.size != 1 or level.item() <= 0:
        raise ValueError(f"threshold must be one number above zero, not {level.tolist()}")
    return vector, level.item()


def positive_layer(weight: Any, threshold: Any) -> tuple[Floats, Floats]:
    """Weights `[m, d]`, where zero is no synapse, and thresholds `[m]`. A vector is one neuron."""
    matrix, levels = floats("weight", weight), floats("threshold", threshold)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise ValueError(f"weight has shape {list(matrix.shape)}, but needs [neurons, inputs], neither zero")
    matrix = np.atleast_2d(matrix)
    if matrix.min() < 0:
        raise ValueError(
            f"weight must not be negative, but holds {matrix.min()}; regions.space counts signed layers"
        )
    if levels.shape not in ((), (len(matrix),)):
        raise ValueError(f"threshold has shape {list(levels.shape)}, but needs [{len(matrix)}] or one number")
    return matrix, positive_vector("threshold", np.broadcast_to(levels, len(matrix)))


def causal_set_of(name: str, members: Any, inputs: int) -> CausalSet:
    chosen = tuple(sorted(set(wholes(name, members, least=0))))
    if chosen[-1] >= inputs:
        raise ValueError(f"{name} holds {chosen[-1]}, but the inputs are numbered from 0 to {inputs - 1}")
    return chosen


def nonempty_sets(inputs: int) -> tuple[CausalSet, ...]:
    """Every nonempty set of inputs. Smaller sets come first, so set `i` is `(i,)` for each input `i`."""
    return tuple(one for size in range(1, inputs + 1) for one in combinations(range(inputs), size))
