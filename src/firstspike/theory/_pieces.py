"""One neuron's affine pieces and causal regions (section 4.1)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.theory._arguments import CausalSet, causal_set_of, floats, neuron, nonempty_sets

MAX_PIECE_INPUTS = 16
MAX_REGION_INPUTS = 4096


@dataclass(frozen=True, eq=False)
class Pieces:
    """The affine pieces of one neuron's firing time.

    Piece `k` is `slopes[k] @ t + offsets[k]`, the firing time where the causal set is `sets[k]`.
    """

    sets: tuple[CausalSet, ...]
    slopes: Floats
    offsets: Floats

    def __len__(self) -> int:
        return len(self.sets)

    def __repr__(self) -> str:
        return f"Pieces({len(self)} pieces of {self.slopes.shape[1]} inputs)"

    def values(self, t: Any) -> Floats:
        """Every piece at times `[..., inputs]`. The least is the firing time (Proposition 4.1)."""
        return _times(t, self.slopes.shape[1]) @ self.slopes.T + self.offsets


@dataclass(frozen=True, eq=False)
class CausalRegion:
    """The times at which `normals @ t − threshold` is below zero in just the rows of `causal_set`.

    Row `j` is φ_{S,j} of Corollary 4.1.
    """

    causal_set: CausalSet
    normals: Floats
    threshold: float
    point: Floats
    """Input times in the interior of the region."""

    def __repr__(self) -> str:
        return f"CausalRegion({self.causal_set} of {len(self.point)} inputs)"

    def contains(self, t: Any) -> Any:
        """Whether times `[..., inputs]` have this causal set."""
        times = _times(t, len(self.point))
        early = (times - times[..., :1]) @ self.normals.T < self.threshold
        return (early == np.isin(np.arange(len(self.point)), self.causal_set)).all(axis=-1)


def pieces(weight: Any, threshold: float = 1.0) -> Pieces:
    """The `2^d − 1` affine pieces of a neuron with `d` positive weights, for `d` up to 16.

    Causal sets hold input indices from 0, and smaller sets come first.
    """
    weight, threshold = neuron(weight, threshold, MAX_PIECE_INPUTS)
    sets = nonempty_sets(len(weight))
    heard = np.zeros((len(sets), len(weight)))
    for row, members in zip(heard, sets, strict=True):
        row[list(members)] = weight[list(members)]
    totals = heard.sum(axis=1)
    return Pieces(sets, heard / totals[:, None], threshold / totals)


def causal_region(weight: Any, threshold: float, causal_set: Any) -> CausalRegion:
    """The polyhedron of input times with this causal set (equation 8), and a point in it (Remark 4.1).

    There may be up to 4,096 inputs.
    """
    weight, threshold = neuron(weight, threshold, MAX_REGION_INPUTS)
    members = causal_set_of("causal_set", causal_set, len(weight))
    inside = np.isin(np.arange(len(weight)), members)
    heard = np.where(inside, weight, 0.0)
    normals = heard.sum() * np.eye(len(weight)) - heard
    return CausalRegion(members, normals, threshold, np.where(inside, 0.0, 2 * threshold / heard.sum()))


def _times(t: Any, inputs: int) -> Floats:
    times = floats("t", t)
    if times.shape[-1:] != (inputs,):
        raise ValueError(f"t has shape {list(times.shape)}, but needs [..., {inputs}]")
    return times
