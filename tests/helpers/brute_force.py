"""The regions of a torch module in `Fraction`s, by slow and obvious splitting.

It shares nothing with the library's graph or engines. `torch.fx` lists the module's calls, and torch itself
shows each matrix and each window. A cell is split whenever a comparison has both outcomes on it.
"""

import operator
from fractions import Fraction
from functools import cmp_to_key, partial
from itertools import combinations, cycle, product
from typing import NamedTuple

import torch
from torch import fx

import firstspike as fs

MOVES = {"getitem", "cat", "stack", "flatten", "reshape", "view", "transpose", "flip", "pad", "identity"}
MOVES |= {"unflatten", "spikedropout"}
"""Calls that do no arithmetic, and so may pass silence on."""


class SilenceError(Exception):
    """A silent neuron feeds arithmetic."""


class Undecided(Exception):
    pass


# A form is a tuple: a constant and a slope for each coordinate. A neuron that never fires has None.


def combined(terms, constant, size):
    total = [Fraction(constant)] + [Fraction(0)] * (size - 1)
    for factor, form in terms:
        total = [old + factor * entry if entry else old for old, entry in zip(total, form, strict=True)]
    return tuple(total)


def value_at(form, point):
    return form[0] + sum(map(operator.mul, form[1:], point))


class Cell:
    """A bounded convex set: for each of its vertices, the walls on which that lies."""

    def __init__(self, walls):
        self.walls, self.size = walls, 1 + len(next(iter(walls)))

    @classmethod
    def box(cls, sides):
        corners = product(*([Fraction(end) for end in side] for side in sides))
        return cls({corner: frozenset(enumerate(corner)) for corner in corners})

    def constant(self, value):
        return combined([], value, self.size)

    def above(self, first, second):
        """Whether one form is above another all over the inside. Silence is above all else."""
        if first is None or second is None:
            return second is not None
        difference = tuple(map(operator.sub, first, second))
        values = [value_at(difference, vertex) for vertex in self.walls]
        if min(values) < 0 < max(values):
            raise Undecided(difference)
        return max(values) > 0

    def edges(self):
        for ends in combinations(self.walls, 2):
            shared = self.walls[ends[0]] & self.walls[ends[1]]
            if sum(shared <= walls for walls in self.walls.values()) == 2:
                yield *ends, shared

    def split(self, form):
        values, wall = {vertex: value_at(form, vertex) for vertex in self.walls}, object()
        cut = {vertex: walls | {wall} for vertex, walls in self.walls.items() if values[vertex] == 0}
        for first, second, shared in self.edges():
            if values[first] * values[second] < 0:
                share = values[first] / (values[first] - values[second])
                cut[tuple(a + share * (b - a) for a, b in zip(first, second, strict=True))] = shared | {wall}
        return [
            Cell(cut | {vertex: walls for vertex, walls in self.walls.items() if sign * values[vertex] > 0})
            for sign in (1, -1)
        ]

    def centre(self):
        return tuple(sum(column) / len(self.walls) for column in zip(*self.walls, strict=True))

    def area(self):
        x, y = self.centre()
        return sum(abs((a - x) * (d - y) - (b - y) * (c - x)) / 2 for (a, b), (c, d), _ in self.edges())


class Part(NamedTuple):
    cell: Cell
    pattern: tuple
    """For each call that has states, those of its units. A causal set is a tuple of bools."""
    outputs: list


def leak(slope, source, cell, forms):
    form = forms[source]
    on = cell.above(form, cell.constant(0))
    return on, form if on else combined([(Fraction(slope), form)], 0, cell.size)


def clamp(low, high, source, cell, forms):
    if high is not None and cell.above(forms[source], cell.constant(high)):
        return 2, cell.constant(high)
    if low is not None and not cell.above(forms[source], cell.constant(low)):
        return 0, cell.constant(low if high is None else min(low, high))
    return 1, forms[source]


def hard_sigmoid(source, cell, forms):
    state, form = clamp(-3, 3, source, cell, forms)
    return state, combined([(Fraction(1, 6), form)], 0.5, cell.size)


def latency(low, high, zero_spikes, source, cell, forms):
    state, form = clamp(low, high, source, cell, forms)
    span = Fraction(high) - Fraction(low)
    return state, combined(
        [(-1 / span, form)], Fraction(high) / span, cell.size
    ) if state or zero_spikes else None


def contest(window, smallest, cell, forms):
    winner = window[0]
    for rival in window[1:]:
        if cell.above(forms[winner], forms[rival]) if smallest else cell.above(forms[rival], forms[winner]):
            winner = rival
    return winner, forms[winner]


def fire(weights, delays, threshold, deadline, sources, cell, forms):
    weights, end = list(map(Fraction, weights)), None if deadline is None else cell.constant(deadline)
    arrivals = {
        i: combined([(1, forms[source])], delays[i], cell.size)
        for i, source in enumerate(sources)
        if weights[i] and source is not None and forms[source] is not None
    }
    order = sorted(arrivals, key=cmp_to_key(lambda i, j: -cell.above(arrivals[j], arrivals[i])))
    for count in range(1, len(order) + 1):
        heard = order[:count]
        slope = sum(weights[i] for i in heard)
        if slope > 0:
            shares = [(weights[i] / slope, arrivals[i]) for i in heard]
            time = combined(shares, Fraction(threshold) / slope, cell.size)
            if count == len(order) or not cell.above(time, arrivals[order[count]]):
                if cell.above(end, time):
                    return tuple(i in heard for i in range(len(sources))), time
                break
    return (False,) * len(sources), end


def add_up(terms, constant, moves, cell, forms):
    if moves and terms:
        return None, forms[terms[0][1]]
    if None in forms and not moves:
        raise SilenceError
    return None, combined([(factor, forms[i]) for factor, i in terms], constant, cell.size)


def patches_of(layer, shape):
    """The inputs of a spiking convolution at each position, with None for padding."""
    sizes, patches = shape[2:], []
    axes = list(zip(sizes, layer.kernel_size, layer.stride, layer.padding, layer.dilation, strict=True))
    starts = [range(-pad, size + pad - gap * (taps - 1), step) for size, taps, step, pad, gap in axes]
    for image, *start in product(torch.arange(shape.numel()).reshape(shape), *starts):
        offsets = product(*(range(0, gap * taps, gap) for _, taps, _, _, gap in axes))
        pixels = [tuple(map(operator.add, start, offset)) for offset in offsets]
        inside = set(product(*map(range, sizes)))
        patches.append([int(plane[at]) if at in inside else None for plane in image for at in pixels])
    return patches


def rearranged(layer, outputs):
    """Which unit each output is, if not the next. None stands for a spike at zero."""
    if isinstance(layer, fs.SpikeConv1d | fs.SpikeConv2d):
        return (
            torch.arange(outputs.numel())
            .reshape(outputs.movedim(1, -1).shape)
            .movedim(-1, 1)
            .flatten()
            .tolist()
        )
    if isinstance(layer, fs.LatencyCode) and layer.reference:
        rows = torch.arange(outputs[..., 1:].numel()).reshape(-1, layer.in_features).tolist()
        return [place for row in rows for place in (*row, None)]
    return None


class Tracer(fx.Tracer):
    def is_leaf_module(self, module, name):
        return type(module).__module__.startswith("firstspike") or super().is_leaf_module(module, name)


class BruteForce(fx.Interpreter):
    """For a float64 module that takes inputs of `shape`. Each call becomes a list of units.

    The inputs that `silent` lists never spike, whatever their values.
    """

    def __init__(self, module, shape, silent=()):
        super().__init__(module, graph=Tracer().trace(module), garbage_collect_values=False)
        self.calls, self.kinds, self.silent = [], [], set(silent)
        with torch.no_grad():
            self.run(torch.zeros(1, *shape, dtype=torch.float64))

    def run_node(self, node):
        if node.op in ("placeholder", "get_attr", "output"):
            value = super().run_node(node)
            if node.op == "get_attr":
                constants = [partial(add_up, [], one, False) for one in value.flatten().tolist()]
                self.calls.append((node, [], constants))
            return value
        target = self.fetch_attr(node.target) if node.op == "call_module" else node.target
        name = getattr(target, "__name__", target if isinstance(target, str) else type(target).__name__)
        sources = []
        fx.node.map_arg((node.args, node.kwargs), sources.append)
        shapes = [self.env[source].shape for source in sources]

        def call(flat):
            parts = flat.split([shape.numel() for shape in shapes])
            given = iter([part.reshape(shape).clone() for part, shape in zip(parts, shapes, strict=True)])
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda _: next(given))
            return getattr(self, node.op)(node.target, args, kwargs)

        zeros = torch.zeros(sum(shape.numel() for shape in shapes), dtype=torch.float64)
        units = self.units(name.lower().replace("_", ""), target, call, zeros, shapes[0])
        self.calls.append((node, sources, units))
        self.kinds += {unit.func for unit in units} - {add_up}
        if (places := rearranged(target, call(zeros))) is not None:
            moves = [partial(add_up, [] if i is None else [(1, i)], 0, True) for i in places]
            self.calls.append((node, [node], moves))
        return call(zeros)

    def units(self, name, target, call, zeros, shape):
        if name == "spikelayer":
            weights, thresholds = target.weight.tolist(), target.threshold.tolist()
            delays = (0 * target.weight if target.delay is None else target.delay).tolist()
            rows = torch.arange(len(zeros)).reshape(-1, len(weights[0])).tolist()
            neurons = list(zip(weights, delays, thresholds, strict=True))
            return [partial(fire, *neuron, target.deadline, row) for row in rows for neuron in neurons]
        if name.startswith("spikeconv"):
            weights, thresholds = target.weight.flatten(1).tolist(), target.threshold.tolist()
            delays = (0 * target.weight if target.delay is None else target.delay).flatten(1).tolist()
            neurons = list(zip(weights, delays, thresholds, strict=True))
            patches = patches_of(target, shape)
            return [partial(fire, *neuron, target.deadline, patch) for patch in patches for neuron in neurons]
        if name == "latencycode":
            ends = cycle(zip(target.low.tolist(), target.high.tolist(), strict=True))
            return [partial(latency, *next(ends), target.zero_spikes, i) for i in range(len(zeros))]
        if name in ("relu", "leakyrelu", "prelu", "abs"):
            return [partial(leak, -value, i) for i, value in enumerate(call(zeros - 1).flatten().tolist())]
        if name in ("clamp", "hardtanh", "relu6"):
            ends = [call(zeros + end).flatten()[0].item() for end in (-torch.inf, torch.inf)]
            low, high = (None if abs(end) == torch.inf else end for end in ends)
            return [partial(clamp, low, high, i) for i in range(len(zeros))]
        if name == "hardsigmoid":
            return [partial(hard_sigmoid, i) for i in range(len(zeros))]
        if (smallest := "min" in name or name == "firstspikepool2d") or "max" in name:
            probes = torch.eye(len(zeros), dtype=zeros.dtype) * (-1 if smallest else 1)
            windows = torch.stack([call(probe).flatten() for probe in probes], 1)
            return [partial(contest, row.nonzero()[:, 0].tolist(), smallest) for row in windows]
        matrix = torch.autograd.functional.jacobian(lambda flat: call(flat).flatten(), zeros)
        bias, probe = call(zeros).flatten(), torch.linspace(-3, 2, len(zeros), dtype=zeros.dtype).cos()
        torch.testing.assert_close(call(probe).flatten(), matrix @ probe + bias, msg=f"{name} is not affine")
        # A third is a third, not the nearest float.
        exact = (
            (lambda w: Fraction(w).limit_denominator(10**4)) if "avg" in name or name == "mean" else Fraction
        )
        return [
            partial(add_up, [(exact(w), i) for i, w in enumerate(row) if w], constant, name in MOVES)
            for row, constant in zip(matrix.tolist(), bias.tolist(), strict=True)
        ]

    def parts(self, origin, directions, domain):
        """Convex parts of the inputs `origin + z @ directions`, for `z` in a cell, each with one pattern."""
        first, *_, last = self.graph.nodes
        inputs = [tuple(map(Fraction, row)) for row in zip(origin, *directions, strict=True)]
        inputs = [None if i in self.silent else form for i, form in enumerate(inputs)]
        parts = [(domain, (), {first: inputs})]
        for node, sources, units in self.calls:
            waiting, parts = [(*part, []) for part in parts], []
            while waiting:
                cell, pattern, values, done = waiting.pop()
                forms = [form for source in sources for form in values[source]]
                try:
                    for unit in units[len(done) :]:
                        done.append(unit(cell, forms))
                except Undecided as undecided:
                    waiting += [(half, pattern, values, [*done]) for half in cell.split(*undecided.args)]
                    continue
                states, own = zip(*done, strict=True)
                parts.append(
                    (cell, pattern if states[0] is None else (*pattern, states), values | {node: own})
                )
        return [Part(cell, pattern, values[last.args[0]]) for cell, pattern, values in parts]

    def at(self, x):
        """The part that is one point. Its outputs are forms of all inputs."""
        point = Cell({tuple(map(Fraction, x)): frozenset()})
        return self.parts([0] * len(x), torch.eye(len(x), dtype=int).tolist(), point)[0]

    def line(self, start, end):
        """The breakpoints, and the pattern of each piece."""
        step = [Fraction(last) - Fraction(first) for first, last in zip(start, end, strict=True)]
        starts, patterns = [], []
        for part in sorted(self.parts(start, [step], Cell.box([[0, 1]])), key=lambda one: one.cell.centre()):
            if patterns[-1:] != [part.pattern]:
                starts += min(part.cell.walls)
                patterns.append(part.pattern)
        return starts[1:], patterns

    def regions(self, origin, directions, box):
        """The parts of each pattern."""
        found = {}
        for part in self.parts(origin, directions, Cell.box(box)):
            found.setdefault(part.pattern, []).append(part)
        return found
