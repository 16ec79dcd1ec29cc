"""The last check of tracing is that the graph computes what its module does."""

from contextlib import nullcontext
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from firstspike._graph.description import Description
from firstspike._graph.evaluation import bounds, evaluate
from firstspike._graph.intervals import EPS, Arithmetic, Interval
from firstspike._graph.ops.softmax import FINAL_FUNCTIONS, Softmax
from firstspike._graph.patterns import measure
from firstspike._graph.primitives import Spiking
from firstspike._graph.slices import Slice
from firstspike._graph.ties import typical
from firstspike._graph.tracing.other_code import trial
from firstspike._graph.tracing.recorder import call_widening
from firstspike._graph.tracing.trace import Subject, Trace
from firstspike._support.arrays import Floats, Mask

_SHARES = np.random.default_rng(0).random((3, 251))
_SPREAD, _OFFSET = np.array([[1.0], [4.0], [128.0]]), np.array([[0.0], [-2.0], [-64.0]])
_MOST_TYPICAL_ERRORS = 256


def check_agreement(subject: Subject, trace: Trace, description: Description, arithmetic: Arithmetic) -> None:
    """Run the module and its graph on a few inputs, and refuse a difference that rounding cannot explain.

    Args:
        trace: Its steps are not folded, so they show where the module rounds.
    """
    name = f"the network ({type(subject.network).__name__})"
    ran = trace.sample or _run(
        subject, description, subject.as_batch(_probes(description), trace.input_shape), name
    )
    if ran is None:
        return
    x, result = ran
    if not isinstance(result, Tensor) or result.numel() != len(x) * description.outputs:
        raise _disagreement(name, f"does not return {description.outputs} values for each sample")
    rows, outputs = _rows(x), _array(result).reshape(len(x), -1)
    described = _outputs(description, rows)
    if described is not None and _near(outputs, described, _usual_margin(described, arithmetic)).all():
        return
    # Rounding can do more than that, in a deep network or where a spike jumps. This takes longer.
    rows = rows.cpu().double()
    # Where silence meets arithmetic the graph has no outputs, and a module may go on with infinity.
    if not any(defined := [_outputs(description, row) is not None for row in rows.split(1)]):
        return
    rows, outputs = rows[defined], outputs[defined]
    described = _array(evaluate(description, rows))
    low, high = _enclosure(trace.steps, rows, arithmetic)
    margin = np.where(np.isfinite(low) & np.isfinite(high), high, 0) - np.where(np.isfinite(high), low, 0)
    explained = (outputs >= low - margin) & (outputs <= high + margin)
    explained &= (described >= low - margin) & (described <= high + margin)
    if arithmetic.unit < 2**-20 and not any(stage.primitive.may_jump for stage in description.stages):
        # Bounds grow so fast with depth that they would soon explain anything.
        explained &= _near(
            outputs, described, _usual_margin(described, arithmetic) + _errors(trace.steps, rows, arithmetic)
        )
    for row, column in np.argwhere(~explained & (low > -np.inf)):
        expected = described[row, column]
        raise _disagreement(
            name, f"gives {outputs[row, column]:.9g} as output {column} where its layers give {expected:.9g}"
        )


class _AsTraced(TorchFunctionMode):
    """This mode runs a module as the tracer does: it widens mixed dtypes, and keeps each softmax's input."""

    reads_networks = True

    def __init__(self) -> None:
        super().__init__()
        self.squashed: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").partition(".")[0].strip("_") not in FINAL_FUNCTIONS:
            return call_widening(func, args, kwargs or {})
        logits = (args[0] if args else kwargs["input"]).clone()
        self.squashed.append((logits, func(*args, **(kwargs or {}))))
        return self.squashed[-1][1]

    def logits(self, outputs: Tensor) -> Tensor | None:
        # A network may take its samples one at a time.
        joined = [torch.cat([one.flatten() for one in each]) for each in zip(*self.squashed, strict=True)]
        return next(
            (
                one
                for one, result in (*self.squashed, *[joined] * bool(joined))
                if torch.equal(result.flatten().to(outputs), outputs.flatten())
            ),
            None,
        )


def _run(subject: Subject, description: Description, batch: Tensor, name: str) -> tuple[Tensor, Any] | None:
    """Find a batch on which the module runs, and return it with the outputs.

    Returns None if the module raises, and its layers have no outputs for these inputs either.
    """
    failure, has_softmax = None, isinstance(description.layers[-1], Softmax)
    # An honest module may have no output for some inputs, as when a silent neuron feeds an affine layer or it
    # checks their range. A hook may need a gradient.
    batches = batch, torch.cat([batch[:1], batch[:1].flip(-1)]), *batch.split(1)
    for with_gradient, lenient, x in product((False, True), sorted({has_softmax, True}), batches):
        try:
            with (
                trial(subject.network, 0 if subject.runs_other_code else None),
                torch.set_grad_enabled(with_gradient),
                _AsTraced() if lenient else nullcontext() as mode,
            ):
                result = subject.network(x.detach().requires_grad_(with_gradient).clone())
            return x, mode.logits(result) if mode and has_softmax else result
        except Exception as error:
            failure = failure or error
    if subject.runs_other_code and any(_outputs(description, _rows(x)) is not None for x in batch.split(1)):
        raise ValueError(
            f"{name} raised {type(failure).__name__} on made-up inputs ({failure}) for which its layers have "
            "outputs, so there is no telling what it computes"
        ) from failure
    return None


def _rows(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1).to(torch.promote_types(x.dtype, torch.float32))


def _probes(description: Description) -> Floats:
    """Make up inputs of three magnitudes, in the first layer's unit of time if that layer spikes."""
    shares = _SHARES[:, np.arange(description.inputs) % _SHARES.shape[1]]
    if description.box is not None:
        low, high = description.box.T
        return low + shares * (high - low)
    probes = shares * _SPREAD + _OFFSET
    if description.stages and isinstance(first := description.stages[0].primitive, Spiking):
        unit = first.threshold[0] / (abs(first.weight[0]).sum() or 1)
        return probes * unit + (0 if first.deadline is None else first.deadline - 3 * unit)
    return probes


def _outputs(description: Description, x: Tensor) -> Floats | None:
    try:
        return _array(evaluate(description, x))
    except ValueError:
        return None


def _enclosure(steps: Description, rows: Tensor, arithmetic: Arithmetic) -> Floats:
    ends = torch.stack(Interval(rows, rows).rounded(arithmetic))
    return evaluate(steps, ends, partial(bounds, arithmetic=arithmetic)).numpy()


def _errors(steps: Description, rows: Tensor, arithmetic: Arithmetic) -> Floats:
    """Give a generous estimate of how far the module's rounding can move each sample's outputs."""
    offsets = (0.0,) * len(steps.stages)
    sizes = [
        typical(measure(Slice(steps, steps.stages, row[:, None], offsets)).errors) for row in rows.numpy()
    ]
    unit = max(arithmetic.unit, EPS if arithmetic.factors is None else torch.finfo(arithmetic.factors).eps)
    return _MOST_TYPICAL_ERRORS * unit * np.max(sizes, 1, keepdims=True)


def _usual_margin(described: Floats, arithmetic: Arithmetic) -> Floats:
    return np.sqrt(arithmetic.unit) * np.where(np.isfinite(described), abs(described), 0).max(
        1, keepdims=True
    )


def _near(values: Floats, expected: Floats, margin: Floats) -> Mask:
    return (values >= expected - margin) & (values <= expected + margin)


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def _disagreement(name: str, what: str) -> ValueError:
    return ValueError(
        f"{name} {what}, so it mixes the samples of a batch, or something other than its layers takes part "
        "in its function, and it cannot be analysed or saved"
    )
