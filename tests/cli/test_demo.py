import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from firstspike import lab, load, regions
from firstspike.cli import _precompile
from firstspike.cli._demo import _FILES
from firstspike.lab._demo import experiment, planes


def test_the_demo_reports_what_its_saved_networks_give(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The demo is right even if the process that compiles for it cannot start.
    monkeypatch.setattr(_precompile, "sys", SimpleNamespace(executable=tmp_path / "no-python"))
    status, out, _ = run("demo", "--json")
    assert status == 0
    report, test = json.loads(out), lab.load_data("digits").test
    page = (tmp_path / report["report"]).read_text(encoding="utf-8")
    assert list(report["networks"]) == ["spiking", "relu", "all-spiking"]
    for model, result in report["networks"].items():
        network = load(f"firstspike-demo/demo-{model}.json")
        assert result["test_accuracy"] == lab.accuracy(network, test) > 0.95
        assert result["exact"][0] == regions.line(network, *test.x[report["pairs"][0]]).count
        assert all(1 < low <= true for low, true in zip(result["sampled"], result["exact"], strict=True))
        assert f"{result['test_accuracy']:.1%}" in page
    assert {path.name for path in tmp_path.glob("*/*")} == set(_FILES), "each is checked before training"
    assert page.count('src="data:image/png') == len(list(tmp_path.glob("*/*.png"))) >= 4

    plane, explorer = report["plane"], (tmp_path / report["explorer"]).read_text(encoding="utf-8")
    assert 'href="explorer.html"' in page
    assert '"report":"report.html"' in explorer
    (lead,) = re.findall(r'</h1>\s*<p class="lead">(.*?)</p>', page)
    assert lead.count(".") == 2
    assert page.index("causal set") == page.index("causal set is the spikes")
    assert "Axis a runs from" in page
    assert page.count("<source ") == page.count("<img ")
    assert test.labels[plane["samples"]].tolist() == list(planes.DIGITS)
    for model, counts in plane["counts"].items():
        network = load(f"firstspike-demo/small-{model}.json")
        found = regions.plane_through(network, *test.x[plane["samples"]], margin=planes.MARGIN)
        assert counts[-1] == found.count
        assert len(counts) == len(plane["epochs"]) >= len(set(counts)) > 2
        assert all(f'"count":{count},' in explorer for count in counts)


@pytest.fixture
def children(monkeypatch):
    started, start = [], subprocess.Popen

    def remember(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", remember)
    return started


def test_the_compiling_process_succeeds(children):
    with _precompile.compiling_planes() as wait:
        wait()
    assert children[0].returncode == 0


def test_ctrl_c_ends_the_compiling_process_and_writes_nothing(run, children, tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(experiment, "load_data", interrupted)
    assert run("demo", "--out", tmp_path)[0] == 130
    assert children[0].returncode not in (None, 0)
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_refused_at_once(run, tmp_path):
    (tmp_path / "taken").write_text("mine")
    status, _, err = run("demo", "--out", tmp_path / "taken")
    assert (status, (tmp_path / "taken").read_text()) == (2, "mine")
    assert err.startswith("Error: cannot write")
