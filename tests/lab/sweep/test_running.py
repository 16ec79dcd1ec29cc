import csv
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from networks import descriptions, random_points, seeds

from firstspike import __version__, lab, load, regions
from firstspike._graph.legend import legend_of
from firstspike.lab.sweep import Workers, _measuring, _running, _software, grid, read_grid, run_sweep
from firstspike.lab.sweep._store import cell_key
from firstspike.lab.sweep._tables import write_rows
from firstspike.regions._local.counts import local_counts

HERE = Workers(1)
SMALL = {"data": "digits", "width": 6, "epochs": 1, "lines": 2, "train_samples": 256}


def test_a_cell_holds_what_the_library_gives(tmp_path):
    (cell,) = grid(SMALL | {"epochs": 3, "every": 2, "seed": 4, "plane": True, "save": True, "intervals": 9})
    sweep = run_sweep([cell], tmp_path, HERE)
    (entry,) = sweep.entries
    assert [snapshot.epoch for snapshot in entry.outcome.snapshots] == [0, 2, 3]

    data, last = cell.portion.of(lab.load_data("digits")), entry.outcome.snapshots[-1]
    trained = lab.train(data, cell.architecture, cell.recipe)
    ends = [data.test.x[list(pair)] for pair in data.test_pairs(2, 4)]
    assert (last.accuracy, last.loss) == (trained.accuracy, trained.history[-1].loss)
    assert last.exact == tuple(regions.line(trained.network, *pair).count for pair in ends)
    assert last.sampled == tuple(regions.sampled(trained.network, *pair, 9).count for pair in ends)
    assert last.sampled < last.exact
    through = _measuring.plane_samples(data, 4).x
    assert last.plane == regions.plane_through(trained.network, *through).count
    assert lab.accuracy(load(sweep.store.network_path(entry.key, 3)), data.test) == last.accuracy


def test_the_local_count_is_followed_through_training(tmp_path):
    (cell,) = grid(SMALL | {"lines": 0, "local": 3, "save": True, "seed": 2})
    sweep = run_sweep([cell], tmp_path, HERE)
    (entry,), data = sweep.entries, lab.load_data("digits")
    radius = (data.test.x - data.test.x.mean(0)).square().sum(1).mean().sqrt().item() / 20
    assert _measuring.usual_radius(data) == pytest.approx(radius, rel=1e-5)
    for snapshot, row in zip(entry.outcome.snapshots, sweep.rows(), strict=True):
        network = load(sweep.store.network_path(entry.key, snapshot.epoch))
        expected = local_counts(network, _measuring.local_samples(data, 3, 2).x, radius, seed=2)
        assert (snapshot.local, row["local_regions"]) == (tuple(expected.counts), expected.mean)
        assert expected.mean > 1


def test_patterns_are_counted_for_each_layer(tmp_path):
    cells = grid(SMALL | {"depth": 2, "patterns": 10**6, "save": True, "tau_mem": 4.0})
    sweep, x = run_sweep(cells, tmp_path, HERE), cells[0].portion.of(lab.load_data("digits")).train.x
    row = sweep.rows()[-1]
    expected = regions.pattern_counts(load(max((tmp_path / "networks").iterdir())), x)
    assert (row["distinct_patterns"], row["layer_patterns"]) == (expected.count, tuple(expected.by_layer))
    assert len(expected.by_layer) == 2
    assert run_sweep(cells, tmp_path, HERE).rows() == sweep.rows()


def test_only_cells_with_a_local_count_are_named_by_it():
    cells = grid(SMALL | {"local": [0, 2], "local_radius": [0.1, 0.2], "local_dimensions": [1, 2]})
    assert len(cells) == len({cell_key(cell, "digest") for cell in cells}) == 5
    with pytest.raises(ValueError, match="local counts every region"):
        grid(SMALL | {"local": 1, "tau_mem": 2.0})


@settings(max_examples=30)
@given(descriptions(kinds=("positive", "delays", "relu", "signed-deadline"), coarse=False), seeds)
def test_the_sampled_count_follows_from_the_exact_boundaries(network, seed):
    ends = random_points(seed, 2, network.inputs)
    line = regions.line(network, *ends)
    for intervals in (1, 7, 100):
        assert (
            _measuring.seen_by_sampling(line, intervals) == regions.sampled(network, *ends, intervals).count
        )


def test_without_exact_only_sampling_is_done(tmp_path):
    both, alone = run_sweep(grid(SMALL | {"epochs": 0, "exact": [True, False]}), tmp_path, HERE).rows()
    assert alone["exact_regions"] is None
    assert alone["sampled_regions"] == both["sampled_regions"] > 1


def test_an_interrupted_sweep_loses_and_repeats_nothing(tmp_path, monkeypatch):
    cells, ran = grid(SMALL | {"seed": range(4)}), []
    whole = run_sweep(cells, tmp_path / "whole", HERE)

    def interrupted_once(cell, digest, device):
        ran.append(cell.recipe.seed)
        if len(ran) == 3:
            raise KeyboardInterrupt
        return _measuring.measure_cell(cell, digest, device)

    monkeypatch.setattr(_running, "measure_cell", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(cells, tmp_path, HERE)
    assert repr(run_sweep(cells, tmp_path, HERE, stored_only=True)) == "Sweep(2 done, 0 failed, 2 missing)"
    assert run_sweep(cells, tmp_path, HERE).rows() == whole.rows()
    assert ran == [0, 1, 2, 2, 3]


@pytest.mark.parametrize(
    "change", [{"width": 7}, {"learning_rate": 0.02}, {"intervals": 10}, {"validation": 50}, {"seed": 1}]
)
def test_a_changed_setting_runs_again(tmp_path, change):
    run_sweep(grid(SMALL), tmp_path, HERE)
    assert run_sweep(grid(SMALL | change), tmp_path, HERE).computed == 1
    assert run_sweep(grid(SMALL), tmp_path, HERE).computed == 0


def test_changed_data_under_the_same_name_runs_again(tmp_path, monkeypatch):
    run_sweep(grid(SMALL), tmp_path, HERE)
    data = lab.load_data("digits")
    changed = replace(data, test=replace(data.test, labels=data.test.labels.flip(0)))
    monkeypatch.setattr(_running, "load_data", lambda *_: changed)
    with pytest.raises(ValueError, match="holds other data for a worker"):
        run_sweep(grid(SMALL), tmp_path, HERE)
    monkeypatch.setattr(_measuring, "load_data", lambda *_: changed)
    assert run_sweep(grid(SMALL), tmp_path, HERE).computed == 1


def test_a_diverged_run_is_recorded_and_the_sweep_goes_on(tmp_path):
    cells = grid(SMALL | {"learning_rate": [1e30, 0.01]})
    failed, done = run_sweep(cells, tmp_path, HERE).entries
    assert (failed.status, done.status) == ("failed", "done")
    assert "diverged" in failed.outcome.error
    assert [snapshot.epoch for snapshot in failed.outcome.snapshots] == [0]
    assert run_sweep(cells, tmp_path, HERE).computed == 0


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"width": [4, 0]}, "must be at least 1"),
        ({"dropout": [0, 1.5]}, "dropout"),
        ({"width": [4, 10**6]}, "the limit"),
        ({"validation": [0, 10**6]}, "validation is 1,000,000"),
        ({"shift": [0, 8]}, "cannot shift"),
        ({"data": ["digits", "nowhere"]}, "nowhere"),
    ],
)
def test_a_wrong_value_is_named_before_any_work(tmp_path, wrong, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(grid(SMALL | wrong), tmp_path, HERE)
    assert not list(tmp_path.iterdir())


def test_a_damaged_record_is_named(tmp_path):
    run_sweep(grid(SMALL), tmp_path, HERE)
    (record,) = tmp_path.glob("cells/*.json")
    record.write_text("{")
    with pytest.raises(ValueError, match=f"{record.name} is damaged"):
        run_sweep(grid(SMALL), tmp_path, HERE)


def test_text_cannot_become_a_formula(tmp_path):
    write_rows(tmp_path / "out.csv", [{"data": "=1+1", "loss": -1.5, "widths": (3, 4), "error": None}])
    assert (tmp_path / "out.csv").read_text() == "data,loss,widths,error\n'=1+1,-1.5,3x4,\n"


def test_the_command(tmp_path, run):
    file = tmp_path / "grid.toml"
    file.write_text('data = "digits"\nwidth = 6\nepochs = 1\nlines = 1\nlearning_rate = [0.01, 1e30]\n')
    status, out, _ = run("sweep", file, "--workers", 1)
    assert status == 0
    assert "diverged" in out
    assert "1 done, 1 failed; 2 ran just now" in out

    document = json.loads(run("sweep", file, "--json")[1])
    assert document["computed"] == 0
    assert document["settings"]["learning_rate"] == [0.01, 1e30]
    with (tmp_path / "grid-results" / "results.csv").open() as table:
        rows = [(row["epoch"], float(row["exact_regions"]), row["status"]) for row in csv.DictReader(table)]
    assert rows == [(str(row["epoch"]), row["exact_regions"], row["status"]) for row in document["rows"]]
    assert [row[2] for row in rows] == ["done", "done", "failed"]

    for arguments, message in [
        ([file, "--workers", 2, "--scheduler", "127.0.0.1:1"], "not both"),
        ([file, "--out", file], "grid.toml"),
        ([tmp_path / "absent.toml"], "absent.toml"),
    ]:
        status, out, err = run("sweep", *arguments)
        assert (status, out) == (2, "")
        assert message in err


def test_a_table_beside_the_file(tmp_path, run):
    rows = [f"{k % 7},{k % 5 / 2},{k % 3},{'ab'[k % 7 > 3]},{k % 4}" for k in range(60)]
    (tmp_path / "mine.csv").write_text("\n".join(["x,y,z,kind,site", *rows]))
    file = tmp_path / "grid.toml"
    file.write_text('data = "mine.csv"\nlabel = 4\nignore = ["z", "site"]\nwidth = 4\nlines = 1\nsave = true')
    status, out, _ = run("sweep", file, "--json")
    assert (status, json.loads(out)["cells"]["done"]) == (0, 1)
    networks = [load(path) for path in tmp_path.glob("grid-results/networks/*")]
    assert [legend_of(network).feature_names for network in networks] == [("x", "y")] * 2


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_cells_of_a_release_open_whole_in_another_folder_and_are_not_reused(tmp_path, run, release):
    shutil.copytree(Path(__file__).parents[2] / "stored" / f"sweep-{release}", tmp_path, dirs_exist_ok=True)
    stored = {path: path.read_bytes() for path in tmp_path.glob("cells/*.json")}
    command = ["sweep", tmp_path / "grid.toml", "--out", tmp_path, "--workers", 1, "--json"]

    shown = json.loads(run(*command, "--stored-only")[1])
    assert shown["cells"] == {"done": 0, "failed": 0, "missing": 0, "outdated": len(stored)}
    assert {(row["cell"], row["epoch"], row["loss"], row["accuracy"]) for row in shown["rows"]} == {
        (path.stem, snapshot["epoch"], snapshot["loss"], snapshot["accuracy"])
        for path, content in stored.items()
        for snapshot in json.loads(content)["outcome"]["snapshots"]
    }
    assert [versions["firstspike"] for versions in shown["versions"]] == [release]

    again = json.loads(run(*command)[1])
    assert (again["computed"], again["cells"]) == (
        len(stored),
        {"done": len(stored), "failed": 0, "missing": 0},
    )
    assert again["versions"][0]["firstspike"] == __version__
    assert {path: path.read_bytes() for path in stored} == stored


def test_a_stored_cell_is_shown_if_its_data_are_now_split_otherwise(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "stored" / "sweep-0.1.0", tmp_path, dirs_exist_ok=True)
    data, (cell,) = lab.load_data("digits"), read_grid(tmp_path / "grid.toml")
    monkeypatch.setattr(_running, "load_data", lambda *_: replace(data, train=data.test, test=data.train))
    cells = [cell, replace(cell, data="other"), replace(cell, recipe=replace(cell.recipe, shift=1))]
    sweep = run_sweep(cells, tmp_path, HERE, stored_only=True)
    assert [entry.status for entry in sweep.entries] == ["outdated", "missing", "missing"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("torch.__version__", "2.99.0"),
        ("numpy.__version__", "2.99.0"),
        ("firstspike.lab.sweep._software.source_digest", lambda: "edited"),
    ],
)
def test_other_software_shows_a_cell_as_outdated_and_runs_it_again(tmp_path, monkeypatch, name, value):
    (first,) = run_sweep(grid(SMALL), tmp_path, HERE).entries
    with monkeypatch.context() as patch:
        patch.setattr(name, value)
        (shown,) = run_sweep(grid(SMALL), tmp_path, HERE, stored_only=True).entries
        assert shown == replace(first, outdated=True)
        assert run_sweep(grid(SMALL), tmp_path, HERE).computed == 1
    assert run_sweep(grid(SMALL), tmp_path, HERE).entries == (first,)


def test_each_kind_of_device_has_its_own_cells(tmp_path):
    run_sweep(grid(SMALL), tmp_path, HERE)
    cluster = Workers(scheduler="tls://127.0.0.1:1", device="cuda")
    assert run_sweep(grid(SMALL), tmp_path, cluster, stored_only=True).count("outdated") == 1
    assert len({cell_key(*grid(SMALL), "digest", device) for device in ("cpu", "cuda", "cuda:1")}) == 2


def test_the_source_digest_follows_every_file_and_refuses_an_edit_after_import(tmp_path, monkeypatch):
    def digest(content):
        (file := tmp_path / "layer.py").write_bytes(content)
        os.utime(file, (0, 0))
        return _software.source_digest.__wrapped__()

    monkeypatch.setattr(_software, "_PACKAGE", tmp_path)
    assert digest(b"rate = 1\n") == digest(b"rate = 1\r\n") != digest(b"rate = 2\n")
    (tmp_path / "layer.py").touch()
    with pytest.raises(ValueError, match="restart Python"):
        _software.source_digest.__wrapped__()


def test_a_shift_is_swept_as_the_library_applies_it(tmp_path):
    plain, shifted = run_sweep(grid(SMALL | {"lines": 0, "shift": [0, 1]}), tmp_path, HERE).entries
    data, cell = plain.cell.portion.of(lab.load_data("digits")), plain.cell
    trained = lab.train(data, cell.architecture, cell.recipe, augment=lab.Shift(1, (8, 8)))
    assert shifted.rows()[-1]["loss"] == trained.history[-1].loss != plain.rows()[-1]["loss"]
