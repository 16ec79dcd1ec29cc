import json

from firstspike import lab, load, regions


def test_the_demo_reports_what_its_saved_networks_give(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run("demo", "--json")
    assert status == 0
    report, test = json.loads(out), lab.load_data("digits").test
    page = (tmp_path / report["report"]).read_text(encoding="utf-8")
    for model, result in report["networks"].items():
        network = load(f"firstspike-demo/demo-{model}.json")
        assert result["test_accuracy"] == lab.accuracy(network, test) > 0.95
        assert result["exact"][0] == regions.line(network, *test.x[report["pairs"][0]]).count
        assert all(1 < low <= true for low, true in zip(result["sampled"], result["exact"], strict=True))
        assert f"{result['test_accuracy']:.1%}" in page
    assert page.count('src="data:image/png') == len(list(tmp_path.glob("*/*.png"))) >= 3


def test_a_file_in_place_of_the_folder_is_refused_at_once(run, tmp_path):
    (tmp_path / "taken").write_text("mine")
    status, _, err = run("demo", "--out", tmp_path / "taken")
    assert (status, (tmp_path / "taken").read_text()) == (2, "mine")
    assert err.startswith("Error: cannot write")
