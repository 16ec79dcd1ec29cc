from pathlib import Path

import numpy as np
import pytest

import firstspike as fs
from firstspike import regions, theory
from firstspike.network import describe
from firstspike.theory._quick_count import quick_counter

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(("d", "m"), [(2, 5), (3, 4), (4, 3), (5, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_the_quick_count_agrees_with_the_enumerator(d, m, seed):
    [layer] = describe(network := theory.random_network((d, m), seed)).layers
    ratios = layer.weight / layer.threshold[:, None]
    assert quick_counter(d, m)(ratios) == regions.space(network, exact=True).count


def test_ties_do_not_inflate_the_quick_count():
    assert quick_counter(3, 3)(np.ones((3, 3))) <= 7


@pytest.mark.parametrize("sizes", [(1, 3), (2, 5), (3, 5), (4, 2), (6, 1)])
def test_the_search_reaches_proved_maxima(sizes):
    result = theory.search(sizes)
    assert (
        result.paper_lower
        <= result.count
        == theory.exact_maximum(*sizes)
        == result.upper
        <= result.paper_upper
    )
    assert regions.space(result.network, exact=True).count == result.count


def test_the_search_improves_and_repeats():
    first, again, start = (theory.search((4, 3), steps, seed=3) for steps in (400, 400, 1))
    assert first.count == again.count > start.count
    np.testing.assert_array_equal(*(describe(one.network).layers[0].weight for one in (first, again)))


def test_the_search_with_delays_keeps_weights_shared():
    result = theory.search((3, 2), steps=200, delays=True)
    [layer] = describe(result.network).layers
    np.testing.assert_array_equal(*layer.weight)
    assert result.count > theory.shared_count(3, 2)


def test_a_deep_search_passes_its_first_layer():
    assert theory.search((2, 3, 2), steps=100).count > theory.exact_maximum(2, 3)


@pytest.mark.parametrize("sizes", [(784, 512), (20, 2), (6, 6), (4, 4, 4)])
def test_large_searches_are_refused(sizes):
    with pytest.raises(ValueError, match="limit"):
        theory.search(sizes)


@pytest.mark.parametrize("d", [2, 3, 4])
@pytest.mark.parametrize("m", [1, 2, 3, 4, 5])
def test_the_published_table_matches_a_rational_recount(d, m):
    name = f"networks/d{d}-m{m}.json"
    network = fs.load(DOCS / name)
    [layer] = describe(network).layers
    assert layer.weight.shape == (m, d)
    assert layer.weight.min() > 0
    assert layer.delay is None
    lower, upper = (theory.best_bound((d, m), side, in_paper=True) for side in ("lower", "upper"))
    count, least = regions.space(network, exact=True).count, theory.best_bound((d, m), "upper")
    row = f"| {d} | {m} | {lower:,} | [{count:,}]({name}) | {least:,} | {upper:,} |"
    assert row in (DOCS / "open-questions.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["delays-d3-m2", "delays-d3-m3", "delays-d4-m2", "shared-delay-4-2-1"])
def test_the_published_delay_networks_match_a_rational_recount(name):
    network = fs.load(DOCS / "networks" / f"{name}.json")
    assert all((layer.weight == layer.weight[0]).all() for layer in describe(network).layers)
    link = f"[{regions.space(network, exact=True).count}](networks/{name}.json)"
    assert link in (DOCS / "open-questions.md").read_text(encoding="utf-8")
