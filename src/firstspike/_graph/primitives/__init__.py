"""Primitives are the kinds of unit to which every operation is lowered. An engine needs to know no more."""

from firstspike._graph.primitives.base import Primitive
from firstspike._graph.primitives.coder import Coder
from firstspike._graph.primitives.curved import CurvedNeurons
from firstspike._graph.primitives.exponential import ExponentialNeurons, FixedTimes
from firstspike._graph.primitives.extreme import Extreme
from firstspike._graph.primitives.hinge import Hinge
from firstspike._graph.primitives.kink import Kink
from firstspike._graph.primitives.linear import Linear
from firstspike._graph.primitives.neurons import RampNeurons
from firstspike._graph.primitives.repeated import Repeated
from firstspike._graph.primitives.spiking import Causes, Spiking

__all__ = [
    "Causes",
    "Coder",
    "CurvedNeurons",
    "ExponentialNeurons",
    "Extreme",
    "FixedTimes",
    "Hinge",
    "Kink",
    "Linear",
    "Primitive",
    "RampNeurons",
    "Repeated",
    "Spiking",
]
