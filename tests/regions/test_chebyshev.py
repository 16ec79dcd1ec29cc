import runpy
from pathlib import Path

import pytest
import scipy.optimize
from networks import random_network, random_points
from referee import tile_plane

BASELINE = Path(__file__).parents[2] / "benchmarks" / "chebyshev.py"
BOX = [[-1, 1], [-1, 1]]


def count_regions(*arguments):
    return runpy.run_path(BASELINE)["count_regions"](*arguments)


@pytest.mark.parametrize("kind", ["positive", "delays", "shared", "rescaled", "relu"])
def test_the_papers_method_finds_the_exact_count(kind):
    network, plane = random_network(kind, 0, 4, (3, 3)), random_points(0, 3, 4)
    assert count_regions(network, *plane, BOX) == len(tile_plane(network, *plane, BOX)) > 5


def test_a_failing_solver_is_an_error(monkeypatch):
    failure = scipy.optimize.OptimizeResult(status=4, success=False, message="numerical difficulties")
    monkeypatch.setattr(scipy.optimize, "linprog", lambda *_, **__: failure)
    with pytest.raises(RuntimeError, match="numerical difficulties"):
        count_regions(random_network("positive", 0), *random_points(0, 3, 3), BOX)


def test_negative_weights_are_refused():
    with pytest.raises(ValueError, match="needs positive weights"):
        count_regions(random_network("signed", 0), *random_points(0, 3, 3), BOX)
