import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from firstspike import lab
from firstspike.cli._reproduce import PAPER_COMMANDS
from firstspike.lab import _paper
from firstspike.lab._paper import figures, prediction
from firstspike.lab._paper.designs import Design
from firstspike.lab._paper.results import TrialResults
from firstspike.lab.sweep import Workers, run_sweep

HERE = Workers(1)


def read(path):
    with path.open(encoding="utf-8") as table:
        return list(csv.DictReader(table))


def full_trials(name, features=784):
    return list(_paper.EXPERIMENTS[name].trials(Design("any", features, _paper.FULL)))


def test_every_experiment_runs_and_resumes(tmp_path, run):
    assert list(PAPER_COMMANDS) == ["all", *_paper.EXPERIMENTS]
    status, out, _ = run("reproduce", "all", "--smoke", "--out", tmp_path, "--workers", 1, "--json")
    reports = json.loads(out)["experiments"]
    assert status == 0
    assert [report["experiment"] for report in reports] == list(_paper.EXPERIMENTS)
    for name in _paper.EXPERIMENTS:
        rows = read(tmp_path / f"{name}-digits.csv")
        assert {row["status"] for row in rows} == {"done"}
        assert all(1 <= float(row["sampled_regions"]) <= float(row["exact_regions"]) for row in rows)
        settings = json.loads((tmp_path / f"{name}-digits.json").read_text("utf-8"))
        assert settings["settings"]["seed"] == [0, 1]
        assert settings["versions"][0]["torch"].startswith(torch.__version__.split("+")[0])
        assert not settings["full_size"]
        assert "Not the full size" in settings["note"]
    pictures = [path.read_bytes()[:4] for path in tmp_path.glob("*.png")]
    assert pictures == [b"\x89PNG"] * (len(_paper.EXPERIMENTS) + 2)
    assert all(int(row["plane_regions"]) > 1 for row in read(tmp_path / "plane-digits.csv"))

    status, out, _ = run("reproduce", "width", "--smoke", "--out", tmp_path, "--json")
    assert json.loads(out)["experiments"][0]["computed"] == 0


def test_the_full_sizes_are_the_papers():
    assert {trial.cell.architecture.widths for trial in full_trials("width")} == {
        (width,) for width in (16, 32, 64, 128, 256, 512)
    }
    deep = {(trial.shape, trial.cell.architecture.widths) for trial in full_trials("depth")}
    assert {len(widths) for _, widths in deep} == set(range(1, 9))
    assert ("gradual", (256, 256, 256, 128, 128, 128, 64, 64)) in deep
    assert ("more gradual", (512, 256, 256, 128, 128, 64, 64, 64)) in deep
    for features, rate in ((784, 1e-3), (3072, 1e-4)):
        cells = [trial.cell for trial in full_trials("training", features)]
        assert len(set(cells)) == 3 * 3 * 5
        assert {
            (one.recipe.epochs, one.recipe.batch_size, one.recipe.clip_norm, one.recipe.learning_rate)
            for one in cells
        } == {(100, 128, 5, rate)}
        assert {one.measures.every for one in cells} == {10}


def test_an_unfinished_experiment_says_so(tmp_path):
    _paper.reproduce("width", "digits", tmp_path, replace(_paper.SMOKE, seeds=1), HERE)
    report = _paper.reproduce("width", "digits", tmp_path, _paper.SMOKE, stored_only=True)
    assert "Incomplete: 4 of 8 runs are missing" in report.note
    assert [row["status"] for row in read(tmp_path / "width-digits.csv")] == ["done", "missing"] * 4


@pytest.mark.parametrize("name", ["plane", "prediction"])
def test_nothing_stored_still_gives_a_report(tmp_path, name):
    report = _paper.reproduce(name, "digits", tmp_path, _paper.SMOKE, stored_only=True)
    assert report.sweep.count("missing") == len(report.sweep.entries)
    assert all(path.exists() for path in report.files)


def test_a_figure_shows_means_of_settings_with_every_seed(tmp_path):
    data = lab.load_data("digits")
    trials = list(Design("digits", data.features, _paper.SMOKE).by_width("Init 1"))
    cells = [trial.cell for trial in trials]
    run_sweep(cells[:-1], tmp_path, HERE)
    results = TrialResults(trials, run_sweep(cells, tmp_path, stored_only=True), data)
    ((_, figure),) = figures.at_initialization(results, "$title", "note")
    mean, _, (bars,) = figure.axes[0].containers[0]
    counts = [row["exact_regions"] for row in results.rows[:2]]
    assert mean.get_xydata().tolist() == [[4, np.mean(counts)]]
    assert np.ptp(bars.get_segments()[0][:, 1]) == pytest.approx(2 * np.std(counts, ddof=1))


def test_rank_correlation():
    pairs = np.random.default_rng(0).integers(8, size=(30, 2)).cumsum(1)
    assert prediction.rank_correlation([pairs]).rho == pytest.approx(spearmanr(*pairs.T).statistic)
    # Of the 24 orders of four points, two are monotone.
    assert prediction.rank_correlation([[(k, k) for k in range(4)]]).p == pytest.approx(2 / 24, abs=0.01)
    assert prediction.rank_correlation([[(1, 1), (1, 2)]]) is None


def test_a_common_cause_is_held_fixed():
    points = {
        (init, shape): [(100 * shape + 10 * init + seed, 100 * shape - 10 * init + seed) for seed in range(3)]
        for shape in range(6)
        for init in range(2)
    }
    overall, inits, seeds = prediction.correlations(points).values()
    assert overall.rho > 0.9
    assert (inits.rho, seeds.rho) == pytest.approx((-1, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["width", "--quick", "--smoke"], "choose one"),
        (["width", "--smoke", "--epochs", 3], "--epochs applies only"),
        (["width", "--data", "digits", "--data", "Digits"], "the same name"),
        (["all", "--data", "digits", "--data", "nowhere"], "nowhere"),
        (["width", "--smoke", "--seeds", 10**9], "seeds must be"),
        (["--quick", "width"], "after the name"),
    ],
)
def test_bad_options(run, tmp_path, arguments, message):
    status, out, err = run("reproduce", *arguments, "--out", tmp_path)
    assert (status, out) == (2, "")
    assert message in err
    assert not list(tmp_path.iterdir())
