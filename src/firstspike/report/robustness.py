"""Pictures of accuracy against timing jitter, and against the limits of hardware."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from firstspike.deploy import Robustness, Tolerance

_POINTS = 600
_AXES = {
    "weight_bits": "bits of a weight",
    "time_step": "time step",
    "jitter": "standard deviation of each spike",
    "mismatch": "relative deviation of each threshold",
}

__all__ = ["robustness_figure", "tolerance_figure"]


def robustness_figure(result: Robustness, title: str = "") -> Figure:
    """Certified accuracy, and above it the accuracy that the counter-examples leave."""
    jitter = np.linspace(0, result.jitter_range(), _POINTS)
    certified = result.certified_accuracy(jitter)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(jitter, certified, color="C0", label="certified")
    if result.broken is not None:
        attacked = result.attacked_accuracy(jitter)
        axes.plot(jitter, attacked, color="C3", linestyle="--", label="no counter-example found")
        axes.fill_between(jitter, certified, attacked, color="0.9", label="the true worst case lies here")
    axes.set(xlim=(0, jitter[-1]), ylim=(0, 1.02), ylabel="accuracy")
    axes.set_xlabel("largest shift of any spike, in the network's unit of time")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(title, loc="left", fontsize="medium", parse_math=False)
    axes.grid(color="0.85", linewidth=0.5)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def tolerance_figure(result: Tolerance, title: str = "") -> Figure:
    """A panel for each limit, with the range of the trials and the exact network's accuracy."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True).flat
    for axes, (name, curve) in zip(panels, result.curves.items(), strict=True):
        axes.axhline(result.exact, color="0.4", linestyle="--", linewidth=1, label="exact")
        ends = curve.accuracies.min(1), curve.accuracies.max(1)
        axes.fill_between(
            curve.levels, *ends, color="C0", alpha=0.2, linewidth=0, label="range of the trials"
        )
        axes.plot(curve.levels, curve.mean, "o-", color="C0", label="mean")
        axes.set(
            xlabel=_AXES[name], xscale="log" if name != "weight_bits" and min(curve.levels) else "linear"
        )
        axes.set_xticks(curve.levels, [f"{level:g}" for level in curve.levels])
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(color="0.85", linewidth=0.5)
    figure.supylabel("accuracy", fontsize="medium")
    figure.suptitle(title, x=0.01, ha="left", fontsize="medium", parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
