"""This module finds out whether a module's largest or its smallest output names the class."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from firstspike._graph.legend import Decision, legend_of
from firstspike._graph.ops import Affine, Dropout, Scaling
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.tracing.other_code import trial
from firstspike._graph.tracing.time_flow import Flow, Kind
from firstspike._graph.tracing.trace import SHARES, Subject, Trace
from firstspike._modules.chains import chain_of


def decision_of(subject: Subject, trace: Trace) -> Decision | None:
    """Find the decision by which training scores the module.

    Returns None if the module's last layer shows the decision, and so will in a file too.
    """
    network, steps = subject.network, trace.steps
    if (stated := legend_of(network).decision) is not None:
        return stated
    if not subject.runs_other_code and chain_of(network) is not None:
        return None
    last = next((step for step in reversed(steps.layers) if not isinstance(step, Dropout)), steps.layers[0])
    is_plain = last.spikes or isinstance(last, Affine) or not any(step.spikes for step in steps.layers)
    if not isinstance(first_wins := getattr(network, "outputs_are_times", None), bool):
        first_wins = steps.gives_times if is_plain else _follows_times(subject, trace)
    if first_wins == steps.gives_times and (is_plain or isinstance(last, Diagonal)):
        return None
    return "smallest" if first_wins else "largest"


def _follows_times(subject: Subject, trace: Trace) -> bool:
    """Run the module to see whether its outputs keep the order of its spike times.

    The graph alone cannot tell, since a fixed factor and a learned one look the same in it.
    """
    x = subject.as_batch(np.resize(SHARES, trace.input_shape), trace.input_shape)
    # Where training would refuse the module, as unclear or because it raises, the layers decide.
    with suppress(Exception), trial(subject.network, 0), Flow(subject.network, Kind.TIMES) as flow:
        if (kind := flow.kind(subject.network(x))) is not Kind.UNCLEAR:
            return kind is Kind.TIMES
    # A shift or a positive factor hands times on, as dropout does.
    layers = (
        Dropout(0) if isinstance(one, Scaling) and one.scale.min() > 0 else one for one in trace.steps.layers
    )
    return replace(trace.steps, layers=tuple(layers)).gives_times
