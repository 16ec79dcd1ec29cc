"""This module restates a `CubaLIF` node in the terms of the first-spike neuron."""

from typing import Any, NamedTuple

import numpy as np

from firstspike._graph.files.nir.conventions import NO_LEAK
from firstspike._graph.files.nir.wiring import NirNode
from firstspike._support.arrays import Floats


class CubaNeurons(NamedTuple):
    """The constants of a population, with one number for each neuron. Times are in seconds."""

    gain: Floats
    """The slope that a spike of weight 1 gives the potential, if that spike is an impulse of area 1."""
    threshold: Floats
    """The height of the threshold above the resting potential."""
    tau_mem: Floats
    tau_syn: Floats


def neurons_of(node: NirNode, metadata: dict[str, Any]) -> CubaNeurons:
    """Read `tau_syn · I' = −I + w_in · S` and `tau_mem · v' = v_leak − v + r · I`."""
    tau_mem, tau_syn, r, w_in, threshold, rest = (
        np.asarray(getattr(node.fields, name), np.float64).ravel()
        for name in ("tau_mem", "tau_syn", "r", "w_in", "v_threshold", "v_leak")
    )
    if not ((tau_mem > 0) & (tau_syn > 0) & np.isfinite(tau_mem + tau_syn + r + w_in)).all():
        raise ValueError(f"{node} needs finite constants, and time constants above zero")
    if not (threshold > rest).all():
        raise ValueError(f"{node} needs a v_threshold above its v_leak, or it would fire without an input")
    if metadata.get("simulator") == "rockpool":
        # This undoes `as_rockpool_reads`.
        dt = metadata["dt"]
        tau_mem, tau_syn = (-dt / np.expm1(-dt / tau) for tau in (tau_mem, tau_syn))
        r, threshold = tau_mem / dt, threshold / (1 - dt / tau_syn)
    gain = w_in / tau_syn * r / tau_mem
    if "offsets" in metadata and "clocks" not in metadata:
        # An order's file states the constant with which Euler's method gives the exact decay.
        exact = -metadata["dt"] / np.log1p(-metadata["dt"] / tau_mem)
        gain, tau_mem = gain * tau_mem / exact, exact
    taus = (np.where(tau < 0.999 * NO_LEAK, tau, np.inf) for tau in (tau_mem, tau_syn))
    return CubaNeurons(gain, threshold - rest, *taus)


def step_shown_by(populations: list[NirNode]) -> float | None:
    """Find the step `dt` in `w_in = tau_syn / dt` and `r = tau_mem / dt`, which is how snnTorch exports."""
    pairs = [pair for _, _, one in populations for pair in ((one.tau_syn, one.w_in), (one.tau_mem, one.r))]
    if not all((factor > 1).all() for _, factor in pairs):
        return None
    steps = np.concatenate([np.ravel(tau / factor) for tau, factor in pairs])
    return float(f"{steps[0]:.6g}") if np.allclose(steps, steps[0], rtol=1e-5, atol=0) else None
