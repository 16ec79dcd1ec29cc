"""The paper's theory as objects to build, bounds to compute and statements to check.

Weights are positive throughout, and a causal set is a tuple of input indices from 0.
"""

from firstspike.theory._arrangement import Arrangement, ArrangementCells, arrangement, arrangement_cells
from firstspike.theory._bound_table import Bound, best_bound, bounds
from firstspike.theory._bounds import (
    arrangement_bound,
    deep_bound,
    exact_maximum,
    folding_bound,
    four_input_bound,
    general_position_bound,
    hyperplane_count,
    naive_bound,
    nested_bound,
    relu_count,
    shared_count,
    shared_deep_bound,
    shared_two_input_bound,
    sublayer_bound,
)
from firstspike.theory._constructions import (
    chain_input,
    four_input_network,
    general_position_network,
    nested_chains,
    shared_network,
    three_input_network,
)
from firstspike.theory._examples import (
    four_input_example,
    neuron_delay_example,
    random_network,
    shared_delay_counterexample,
)
from firstspike.theory._expected import Growth, Law, expected_counts
from firstspike.theory._folds import Fold, fold, folding_inputs, folding_network, parallel_folding_network
from firstspike.theory._minkowski import MinkowskiSum, minkowski_count, minkowski_sum
from firstspike.theory._pieces import CausalRegion, Pieces, causal_region, pieces
from firstspike.theory._polytope import Polytope, Recognition, lifted_polytope, recognise_neuron
from firstspike.theory._search import SearchResult, search
from firstspike.theory._subdivision import Cell, DualCell, Subdivision, subdivision
from firstspike.theory._verify import Check, verify

__all__ = [
    "Arrangement",
    "ArrangementCells",
    "Bound",
    "CausalRegion",
    "Cell",
    "Check",
    "DualCell",
    "Fold",
    "Growth",
    "Law",
    "MinkowskiSum",
    "Pieces",
    "Polytope",
    "Recognition",
    "SearchResult",
    "Subdivision",
    "arrangement",
    "arrangement_bound",
    "arrangement_cells",
    "best_bound",
    "bounds",
    "causal_region",
    "chain_input",
    "deep_bound",
    "exact_maximum",
    "expected_counts",
    "fold",
    "folding_bound",
    "folding_inputs",
    "folding_network",
    "four_input_bound",
    "four_input_example",
    "four_input_network",
    "general_position_bound",
    "general_position_network",
    "hyperplane_count",
    "lifted_polytope",
    "minkowski_count",
    "minkowski_sum",
    "naive_bound",
    "nested_bound",
    "nested_chains",
    "neuron_delay_example",
    "parallel_folding_network",
    "pieces",
    "random_network",
    "recognise_neuron",
    "relu_count",
    "search",
    "shared_count",
    "shared_deep_bound",
    "shared_delay_counterexample",
    "shared_network",
    "shared_two_input_bound",
    "subdivision",
    "sublayer_bound",
    "three_input_network",
    "verify",
]
