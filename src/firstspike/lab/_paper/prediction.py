"""Whether the region count at initialisation predicts the final accuracy."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from firstspike.lab._paper.results import TrialResults

Points = Mapping[tuple[str, str], Sequence[tuple[float, float]]]
"""For each network and shape, the first count and the last accuracy of every seed."""

_SHUFFLES = 9_999


@dataclass(frozen=True)
class Correlation:
    rho: float
    """Spearman's rank correlation, with ranks taken within each group."""
    p: float
    """The two-sided p-value, from shuffles within each group."""
    points: int


def points(results: TrialResults) -> Points:
    runs = defaultdict(list)
    for row in results.complete_rows:
        runs[row["network"], row["shape"], row["seed"]].append(row)
    found = defaultdict(list)
    for (network, shape, _), (first, *_, last) in runs.items():
        found[network, shape].append((first["exact_regions"], last["accuracy"]))
    return dict(found)


def correlations(found: Points) -> dict[str, Correlation | None]:
    """The correlation of the first count with the last accuracy, in three groupings.

    Width raises both numbers, so the correlation is also taken within one shape, and within one setting.
    Seeds are no independent evidence about settings, so comparisons of settings use the mean of the seeds.
    """
    means = {key: [tuple(np.mean(pairs, axis=0))] for key, pairs in found.items()}
    return {
        "across settings": _grouped(means, lambda key: None),
        "across inits of one shape": _grouped(means, lambda key: key[1]),
        "across seeds of one setting": _grouped(found, lambda key: key),
    }


def rank_correlation(groups: Sequence[Sequence[tuple[float, float]]]) -> Correlation | None:
    """The correlation within groups of pairs, or None if one of the two values never varies in a group."""
    ranks = [(rankdata(group, axis=0) - (len(group) + 1) / 2).T for group in groups]
    norm = np.sqrt(sum(x @ x for x, _ in ranks) * sum(y @ y for _, y in ranks))
    if not norm:
        return None
    observed, random = sum(x @ y for x, y in ranks), np.random.default_rng(0)
    shuffled = sum(random.permuted(np.tile(y, (_SHUFFLES, 1)), axis=1) @ x for x, y in ranks)
    as_large = np.count_nonzero(np.abs(shuffled) >= abs(observed))
    return Correlation(float(observed / norm), float((as_large + 1) / (_SHUFFLES + 1)), sum(map(len, groups)))


def _grouped(found: Points, group_of: Callable[[tuple[str, str]], object]) -> Correlation | None:
    groups: dict[object, list[tuple[float, float]]] = defaultdict(list)
    for key, pairs in found.items():
        groups[group_of(key)] += pairs
    return rank_correlation(list(groups.values()))
