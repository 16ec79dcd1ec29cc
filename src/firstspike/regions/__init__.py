"""These functions find a network's linear regions: on a line, on a plane and in the whole input space."""

from firstspike._graph.patterns import AffineMap
from firstspike.regions._line.functions import line
from firstspike.regions._line.result import LineRegions
from firstspike.regions._line.sampled import SampledRegions, sampled
from firstspike.regions._local.counts import LocalCounts, local_counts
from firstspike.regions._local.pattern_counts import PatternCounts, pattern_counts
from firstspike.regions._local.region import LocalRegion, around
from firstspike.regions._plane.count import PlaneCount
from firstspike.regions._plane.frames import Frame, frame_through
from firstspike.regions._plane.functions import plane, plane_count, plane_survey, plane_through
from firstspike.regions._plane.outputs import Decisions
from firstspike.regions._plane.result import PlaneRegions, PlaneSurvey
from firstspike.regions._questions import Questions
from firstspike.regions._questions.class_shares import ClassShares
from firstspike.regions._questions.lipschitz import Lipschitz
from firstspike.regions._questions.other_decision import OtherDecision
from firstspike.regions._questions.output_ranges import OutputRanges
from firstspike.regions._result import RegionCount, Regions
from firstspike.regions._search import TooManyRegionsError
from firstspike.regions._sketch.functions import plane_overview, plane_sketch
from firstspike.regions._sketch.result import PlaneSketch
from firstspike.regions._space.cells import SpaceCells
from firstspike.regions._space.functions import space, space_count
from firstspike.regions._space.result import Space, SpaceCount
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
    "PatternCounts",
    "PlaneCount",
    "PlaneRegions",
    "PlaneSketch",
    "PlaneSurvey",
    "Questions",
    "RegionCount",
    "Regions",
    "SampledRegions",
    "Space",
    "SpaceCells",
    "SpaceCount",
    "TooManyRegionsError",
    "Witness",
    "around",
    "frame_through",
    "line",
    "local_counts",
    "pattern_counts",
    "plane",
    "plane_count",
    "plane_overview",
    "plane_sketch",
    "plane_survey",
    "plane_through",
    "sampled",
    "space",
    "space_count",
]
