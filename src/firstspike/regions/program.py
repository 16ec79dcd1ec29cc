"""A slice laid out in flat arrays for the compiled geometry, and the hashes that name patterns."""

from typing import NamedTuple

import numpy as np

from firstspike._compiled import subroutine
from firstspike._simd import TILE_BYTES
from firstspike.network.description import Affine, Floats, Indices, Relu, Spike
from firstspike.regions.slices import Slice

AFFINE, RELU, POSITIVE, SIGNED = range(4)
LANES = TILE_BYTES // 8

STAGE = np.dtype(
    [
        ("kind", np.int64),
        ("layer", np.int64),
        ("inputs", np.int64),
        ("units", np.int64),
        ("first_node", np.int64),
        ("first_source", np.int64),
        # Offsets into `numbers`. Rows are units for a spiking stage and inputs for an affine one.
        ("weight", np.int64),
        ("delay", np.int64),
        ("row_length", np.int64),
        # For the plane's first look at a spiking stage: weights and then delays by input, after a row of
        # thresholds; and the length of those rows.
        ("by_input", np.int64),
        ("height", np.int64),
        ("screened", np.int64),
        ("deadline", np.float64),
        # True for affine stages after the last nonlinear one: no boundary depends on them.
        ("trailing", np.int64),
        # True for an affine stage whose inputs are the units of a nonlinear one, in order.
        ("follows_units", np.int64),
        # True if a neuron before it can be silent.
        ("may_starve", np.int64),
    ]
)


class Program(NamedTuple):
    stages: np.ndarray
    sources: Indices
    bands: Indices
    """Beside each source of an affine stage, the span of its weights that are not zero."""
    numbers: Floats
    constants: Floats
    """`[2, nodes]`: the bias, threshold or, for a ReLU, the offset of its input; and the size of that."""
    keys: np.ndarray
    """A random 64-bit number per node, from which pattern hashes are made."""
    outputs: Indices


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def assemble(view: Slice) -> tuple[Program, Floats, Floats]:
    """The program, and the forms and sizes of its input nodes.

    Leading affine stages are the same on every region, so they are applied here and left out of it.
    """
    forms = view.forms
    sizes = np.column_stack([np.abs(forms[:, 0]), np.abs(forms[:, 1:]).sum(1)])
    remaining, skipped = list(enumerate(view.circuit.stages)), 0
    while remaining and isinstance(affine := remaining[0][1].operation, Affine):
        index, _ = remaining.pop(0)
        skipped += len(forms)
        forms = affine.weight @ forms
        forms[:, 0] += affine.bias
        sizes = np.sqrt(np.square(affine.weight) @ np.square(sizes))
        sizes += np.column_stack([np.abs(forms[:, 0]) + view.bias_sizes[index], np.abs(forms[:, 1:]).sum(1)])

    nodes = view.circuit.size - skipped
    stages, constants = np.zeros(len(remaining), STAGE), np.zeros((2, nodes + LANES))
    sources, bands, blocks = [np.zeros(0, np.int64)], [np.zeros((0, 2), np.int64)], [np.zeros(0)]
    used_sources = used_numbers = 0
    may_starve, units_before, screened = False, np.zeros(0, np.int64), forms.shape[1] == 3

    def place(matrix: Floats) -> int:
        nonlocal used_numbers
        block = np.zeros((len(matrix), padded(matrix.shape[1])))
        block[:, : matrix.shape[1]] = matrix
        blocks.append(block.ravel())
        used_numbers += block.size
        return used_numbers - block.size

    for row, (index, stage) in zip(stages, remaining, strict=True):
        operation, own = stage.operation, stage.nodes - skipped
        row["layer"], row["inputs"], row["units"] = stage.layer, len(stage.sources), len(own)
        row["first_node"], row["first_source"], row["delay"], row["deadline"] = (
            own[0],
            used_sources,
            -1,
            np.inf,
        )
        band = np.zeros((len(stage.sources), 2), np.int64)
        if isinstance(operation, Affine):
            row["kind"], row["weight"], row["row_length"] = (
                AFFINE,
                place(operation.weight.T),
                padded(len(own)),
            )
            constants[:, own] = operation.bias, view.bias_sizes[index]
            row["follows_units"], row["may_starve"] = np.array_equal(stage.sources, units_before), may_starve
            may_starve, connected = False, operation.weight != 0
            band[:, 0], band[:, 1] = (
                connected.argmax(0) // LANES * LANES,
                len(own) - connected[::-1].argmax(0),
            )
        elif isinstance(operation, Relu):
            row["kind"] = RELU
            constants[:, own] = [view.offsets[index]], [abs(view.offsets[index])]
        else:
            row["kind"] = SIGNED if operation.weight.min() < 0 else POSITIVE
            row["weight"], row["row_length"] = place(operation.weight), padded(len(stage.sources))
            if operation.delay is not None and operation.delay.any():
                row["delay"] = place(operation.delay)
            may_fall_silent = row["kind"] == SIGNED or not operation.weight.any(1).all()
            screened &= not may_fall_silent
            if operation.deadline is not None:
                row["deadline"] = operation.deadline
            else:
                may_starve |= may_fall_silent
            constants[:, own] = operation.threshold
        sources.append(stage.sources - skipped)
        bands.append(band)
        used_sources += len(band)
        units_before = stage.nodes[:0] if isinstance(operation, Affine) else stage.nodes
    if screened:
        for row, (_, stage) in zip(stages, remaining, strict=True):
            if isinstance(layer := stage.operation, Spike):
                delays = [] if layer.delay is None else [layer.delay]
                by_input = np.column_stack([layer.threshold, layer.weight, *delays]).T
                row["height"], row["screened"] = padded(len(stage.nodes)), True
                row["by_input"] = place(by_input) + row["height"]
            elif isinstance(layer, Relu):
                row["screened"] = (np.diff(stage.sources) == 1).all()
    stages["trailing"] = np.logical_and.accumulate(stages["kind"][::-1] == AFFINE)[::-1]
    arrays = np.concatenate(sources), np.concatenate(bands), np.concatenate(blocks)
    return Program(stages, *arrays, constants, node_keys(nodes), view.circuit.outputs - skipped), forms, sizes


def node_keys(count: int) -> np.ndarray:
    """The first numbers of SplitMix64, which takes no time to set up."""
    return scramble.py_func(np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def has_signed_stage(program: Program) -> bool:
    """Only then can a region come in several parts, which must be counted once."""
    return bool((program.stages["kind"] == SIGNED).any())


@subroutine
def scramble(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@subroutine
def state_hash(key: np.uint64, members: np.uint64) -> np.uint64:
    """A neuron's term in the pattern hash, from the sum of its causal inputs' keys."""
    return scramble(key + scramble(members)) if members else np.uint64(0)
