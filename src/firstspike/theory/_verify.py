"""Every statement, held against a computation that does not rely on it."""

import operator
from dataclasses import dataclass

import numpy as np

from firstspike._support.progress import progress
from firstspike.theory._arguments import whole
from firstspike.theory._checks import calculus, extensions, leak, networks, neuron
from firstspike.theory._checks.claim import Relation

_HOLDS = {"=": operator.eq, "≥": operator.ge, "≤": operator.le, ">": operator.gt}


@dataclass(frozen=True)
class Check:
    """One statement, held against a computation.

    The check passes if `found`, a number of `subject`, stands in `relation` to `expected`.
    A check that finds nothing has tested nothing, and fails.
    """

    statement: str
    subject: str
    found: int
    relation: Relation
    expected: int

    @property
    def passed(self) -> bool:
        return self.found > 0 and _HOLDS[self.relation](self.found, self.expected)


def verify(seed: int = 0) -> tuple[Check, ...]:
    """Check the paper's statements, our additions and our counter-examples.

    The other side of each check is the simulated network, the rational enumerator or Qhull.
    `seed` picks the random neurons, networks and inputs.
    """
    claims = (*neuron.CLAIMS, *networks.CLAIMS, *extensions.CLAIMS, *calculus.CLAIMS, *leak.CLAIMS)
    generators = np.random.default_rng(whole("seed", seed, 0)).spawn(len(claims))
    checks = []
    with progress("Verifying", len(claims), "check") as bar:
        for claim, rng in zip(claims, generators, strict=True):
            checks.append(Check(claim.statement, claim.subject, *claim.measure(rng)))
            bar.update()
    return tuple(checks)
