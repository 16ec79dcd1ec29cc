"""Which rows are held out.

Rows that belong together, such as those of one patient, form a *group* and stay on one side of a split.
`groups` holds a number for each row, or is None if every row stands alone.
"""

import numpy as np
import torch

from firstspike._support.arrays import Indices, Mask

TEST_SHARE = 0.2


def stratified_test_rows(labels: Indices, groups: Indices | None = None) -> Mask:
    """A fifth of each class, the same in every run. A class with a single group is left to training."""
    # NumPy keeps the stream of RandomState fixed, so a later release holds out the same rows.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    if groups is None:
        return _stratified(labels, shuffled, np.ones_like(labels))
    order, group_of, sizes = _shuffled_groups(groups, shuffled)
    # A group with several classes counts for its rarest, which thus keeps a group in training.
    rarity = np.bincount(labels).argsort(kind="stable").argsort()
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, group_of, rarity[labels])
    return _stratified(strata, order, sizes)[group_of]


def validation_rows(count: int, held_out: int, groups: Indices | None) -> tuple[Indices, Indices]:
    """The remaining rows, and `held_out` random ones or the nearest number that whole groups make."""
    if not 0 < held_out < count:
        raise ValueError(f"can hold out 1 to {count - 1} samples, not {held_out}")
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(0)).numpy()
    if groups is None:
        return shuffled[held_out:], shuffled[:held_out]
    order, group_of, sizes = _shuffled_groups(groups, shuffled)
    if len(sizes) < 2:
        raise ValueError("all training samples belong to one group, so none can be held out; see --group")
    chosen = np.isin(group_of[shuffled], _first_groups(order, sizes, held_out))
    return shuffled[~chosen], shuffled[chosen]


def _shuffled_groups(groups: Indices, shuffled: Indices) -> tuple[Indices, Indices, Indices]:
    """The groups in the order in which their first rows were shuffled, each row's group, and their sizes."""
    _, first_rows, group_of, sizes = np.unique(groups, True, True, True)
    return group_of[shuffled[np.isin(shuffled, first_rows)]], group_of, sizes


def _stratified(strata: Indices, order: Indices, sizes: Indices) -> Mask:
    test = np.zeros(len(strata), bool)
    by_stratum = order[strata[order].argsort(kind="stable")]
    for members in np.split(by_stratum, np.bincount(strata).cumsum()[:-1]):
        if len(members) > 1:
            test[_first_groups(members, sizes, round(TEST_SHARE * sizes[members].sum()))] = True
    return test


def _first_groups(order: Indices, sizes: Indices, rows: int) -> Indices:
    """The first groups, which come nearest to so many rows. They are at least one, and never all."""
    is_too_large = sizes[order] > 2 * rows
    order = np.concatenate([order[~is_too_large], order[is_too_large]])
    return order[: abs(sizes[order[:-1]].cumsum() - rows).argmin() + 1]
