"""The linear regions of a network, found exactly: on a line, on a plane and in the whole input space."""

from firstspike._graph.patterns import AffineMap
from firstspike.regions._frames import Frame, frame_through
from firstspike.regions._line import LineRegions, line
from firstspike.regions._local.counts import LocalCounts, local_counts
from firstspike.regions._local.region import LocalRegion, around
from firstspike.regions._outputs import Decisions
from firstspike.regions._plane import PlaneCount, plane, plane_count, plane_through
from firstspike.regions._plane_regions import PlaneRegions, PlaneSurvey
from firstspike.regions._plane_survey import plane_survey
from firstspike.regions._questions import Questions
from firstspike.regions._questions.class_shares import ClassShares
from firstspike.regions._questions.lipschitz import Lipschitz
from firstspike.regions._questions.other_decision import OtherDecision
from firstspike.regions._questions.output_ranges import OutputRanges
from firstspike.regions._sampled import SampledRegions, sampled
from firstspike.regions._space import space, space_count
from firstspike.regions._space_cells import SpaceCells
from firstspike.regions._space_regions import Space, SpaceCount
from firstspike.regions._witness import Witness

__all__ = [
    "AffineMap",
    "ClassShares",
    "Decisions",
    "Frame",
    "LineRegions",
    "Lipschitz",
    "LocalCounts",
    "LocalRegion",
    "OtherDecision",
    "OutputRanges",
    "PlaneCount",
    "PlaneRegions",
    "PlaneSurvey",
    "Questions",
    "SampledRegions",
    "Space",
    "SpaceCells",
    "SpaceCount",
    "Witness",
    "around",
    "frame_through",
    "line",
    "local_counts",
    "plane",
    "plane_count",
    "plane_survey",
    "plane_through",
    "sampled",
    "space",
    "space_count",
]
