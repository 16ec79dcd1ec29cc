"""Certificates on MNIST's test set: `python -m benchmarks.jitter [ROW ...]`. `MNIST` may name its folder.

The pairs at the end are rows of `python -m benchmarks`.
"""

from dataclasses import replace
from functools import cache, partial

import torch
from torch import nn

from benchmarks import accuracy
from benchmarks.measure import Pair
from benchmarks.rows import print_rows
from firstspike import deploy, lab
from firstspike.lab import Architecture, Recipe
from firstspike.lab._training.optimization import Stepper

RADII = 500
"""The radii of so many test images are searched for. All shares are of the whole test set."""
_BATCH, _FORWARD_BATCH = 128, 1000
ROWS = {
    "ordinary": (accuracy.SHALLOW.architecture, Recipe()),
    "encoder": (Architecture((256,)), Recipe(2)),
    "dense": (accuracy.SHALLOW.architecture, Recipe(40, certified_jitter=0.1)),
    "convolutions": (
        Architecture((256,), "all-spiking", convolutions="24x5/2,pool"),
        Recipe(10, batch_size=64, input_dropout=0, temperature=0.2, certified_jitter=0.1),
    ),
    "leaky": (accuracy.ROWS["leaky"].architecture, Recipe(10, certified_jitter=0.05)),
}


@torch.no_grad()
def shares(network: nn.Module, test: lab.Samples, radius: float) -> str:
    """Each method gets only the samples that the cheaper ones leave open."""
    times = torch.cat([network(x) for x in test.x.split(_FORWARD_BATCH)])
    x = test.x[times.argmin(1) == test.labels]
    past_intervals = x[~deploy.withstands(network, x, radius, linear=False)]
    unproved = past_intervals[~deploy.withstands(network, past_intervals, radius)]
    broken = int((deploy.find_counterexamples(network, unproved).radius <= radius).sum())
    lost = {"right": 0, "intervals": len(past_intervals), "proved": len(unproved), "unbroken": broken}
    found = ", ".join(f"{name} {(len(x) - count) / len(test):.2%}" for name, count in lost.items())
    return f"At {radius:g}: {found}; median decision at {times.amin(1).median():.2f}"


def radii(network: nn.Module, test: lab.Samples) -> str:
    few = test.subset(slice(RADII))
    intervals = deploy.certify(network, few.x, few.labels, linear=False, search=False).median_radii()[0]
    proved, broken = deploy.certify(network, few.x, few.labels).median_radii()
    return f"Median radius: intervals {intervals:.3f}, proved {proved:.3f}, counter-example {broken:.3f}"


def measure(name: str) -> list[str]:
    (architecture, recipe), data = ROWS[name], accuracy.load("mnist", "all-spiking")
    network, radius = lab.train(data, architecture, recipe).network, recipe.certified_jitter
    return [name, shares(network, data.test, radius) if radius else radii(network, data.test)]


@cache
def _trained(name: str) -> tuple[lab.Dataset, nn.Module, Recipe]:
    (architecture, recipe), data = ROWS[name], accuracy.load("mnist", "all-spiking")
    return data, lab.train(data, architecture, replace(recipe, epochs=3)).network, recipe


def proof_against_forward(name: str) -> Pair:
    """The whole public call on the test set, at the radius of training, against passes in float32."""
    data, network, recipe = _trained(name)
    prove = partial(deploy.withstands, network, data.test.x, recipe.certified_jitter, linear=False)

    @torch.no_grad()
    def forward() -> None:
        for x in data.test.x.split(_FORWARD_BATCH):
            network(x)

    return Pair(prove, forward, f"{prove().double().mean():.0%} of the decisions are proved")


def step_against_ordinary(name: str) -> Pair:
    """In the last step of a long run, the radius is whole and the rate too small to change the network."""
    data, network, recipe = _trained(name)
    batch, steps = data.train.subset(slice(_BATCH)), 10**9
    steppers = (Stepper(network, one, steps) for one in (recipe, replace(recipe, certified_jitter=0.0)))
    return Pair(*(partial(one.step, steps - 1, batch.x, batch.labels) for one in steppers))


if __name__ == "__main__":
    print_rows(ROWS, ["Row", "Result"], measure)
