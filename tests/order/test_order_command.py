import json

import numpy as np
import pytest

from firstspike.order import coupled_times, first_spike, navigate, solve
from firstspike.report.order import order_figure


@pytest.mark.parametrize(("words", "base"), [("2 3 1 4 5 6", 1), ("1 2 0 3 4 5", 0), ("(2,3,1, 4,5,6)", 1)])
def test_either_count_gives_the_same_neurons(run, words, base):
    status, out, _ = run("order", *words.split(), "--json")
    document = json.loads(out)
    assert (status, document["counted_from"]) == (0, base)
    assert first_spike(document["current"]).argsort().tolist() == [1, 2, 0, 3, 4, 5]
    assert f"counted from {base}" in run("order", *words.split())[1]


def test_coupling_prints_weights_that_replay(run):
    arguments = ("order", 3, 1, 2, "--actuator", "coupling", "--row-shared", "--start", "1,2,3")
    document = json.loads(run(*arguments, "--json")[1])
    assert coupled_times(document["coupling"], document["current"]) == pytest.approx(document["times"])
    assert f"{document['coupling'][0][1]:.5f}" in run(*arguments)[1]


def test_a_failed_run_prints_no_parameters(run):
    status, out, err = run(
        "order", 3, 2, 1, "--start", "1 2 3", "--method", "gradient", "--max-steps", 1, "--json"
    )
    assert (status, json.loads(out)["passed"]) == (1, False)
    assert "current" not in json.loads(out)
    assert "Failed" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("1 2 2", "lacks 3"),
        ("0 1 3", "lacks 2"),
        ("1 b", "'b'"),
        ("231", "two neurons"),
        ("2 1 --bounds 0.5 2", "silent"),
        ("2 1 --margin 9", "largest that fits is 2.533"),
        ("2 1 --plot a.txt", ".png"),
    ],
)
def test_bad_input_exits_with_one_message(run, words, message):
    status, out, err = run("order", *words.split())
    assert (status, out) == (2, "")
    assert message in err


def test_the_plot_is_written(run, tmp_path):
    assert run("order", 2, 3, 1, "--plot", tmp_path / "order.png")[0] == 0
    assert (tmp_path / "order.png").read_bytes().startswith(b"\x89PNG")


def test_each_trace_ends_at_its_spike():
    for solution, panels in (
        (navigate([1, 0, 2], "coupling", record=True), 3),
        (solve([1, 0, 2], "threshold"), 1),
    ):
        figure = order_figure(solution)
        assert len(figure.axes) == panels
        for line, neuron in zip(figure.axes[0].lines, [1, 0, 2], strict=False):
            spike = [solution.times[0, neuron], solution.threshold[0, neuron]]
            np.testing.assert_allclose(line.get_xydata()[-2:], [spike, spike], atol=0.03)
