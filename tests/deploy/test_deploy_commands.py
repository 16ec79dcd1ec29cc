import json

import nir
import pytest
import torch

import firstspike as fs
from firstspike import lab
from firstspike.network import Legend, set_legend


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("models"), lab.load_data("digits")
    for model in ("relu", "spiking"):
        network = lab.train(data, lab.Architecture((24,), model), lab.Recipe(epochs=10)).network
        set_legend(network, Legend("pixels"))
        fs.save(network.eval(), folder / f"{model}.json")
    return folder


def document(run, *arguments):
    status, out, error = run(*arguments, "--json")
    assert status == 0, error
    return json.loads(out)


def test_convert_compares_the_networks_and_counts_spikes(run, models, tmp_path):
    out = tmp_path / "converted.json"
    result = document(run, "convert", models / "relu.json", "--out", out, "--data", "digits")
    assert result["box"] is None
    assert result["same_predictions"] == result["samples"] == 360
    assert 0 < result["early_spikes_per_neuron"] < result["spikes_per_neuron"] == pytest.approx(1)
    x = fs.lab.load_data("digits").train.x
    torch.testing.assert_close(fs.load(out)(x), fs.load(models / "relu.json")(x), rtol=0, atol=1e-10)
    assert document(run, "convert", models / "relu.json", "--out", out)["box"] == [0, 1]
    x = torch.rand(50, 64).round()
    torch.testing.assert_close(fs.load(out)(x), fs.load(models / "relu.json")(x), rtol=0, atol=1e-10)


def test_convert_shortens_windows_only_with_clipping(run, models, tmp_path):
    arguments = "convert", models / "relu.json", "--out", tmp_path / "a.json", "--window", 0.2
    assert "need --data" in run(*arguments)[2]
    assert "needs clip" in run(*arguments, "--data", "digits")[2]
    assert document(run, *arguments, "--data", "digits", "--clip")["error_on_data"] > 0.1


def test_cost_counts_spikes_and_operations(run, models):
    arguments = "cost", models / "spiking.json", "--data", "digits", "--samples", 20
    result = document(run, *arguments)
    assert result["samples"] == 20
    assert 0 < result["accumulates"] + result["multiply_adds"] <= result["twin_multiply_adds"]
    assert f"{result['accumulates']:,.1f}" in run(*arguments)[1]
    status, _, error = run("cost", models / "relu.json", "--data", "digits")
    assert (status, "no spiking layer" in error) == (2, True)


def test_convert_takes_its_box_from_a_table(run, tmp_path):
    source, table, out = tmp_path / "relu.json", tmp_path / "rows.csv", tmp_path / "out.json"
    fs.save(fs.classifier(2, 4, 2, model="relu").eval(), source)
    table.write_text("a,b\n1,10\n2,30\n")
    assert "--box" in run("convert", source, "--out", out)[2]
    status, _, error = run("convert", source, "--out", out, "--data", table, "--box", 0, 5)
    assert (status, "outside the range" in error, out.exists()) == (2, True, False)
    assert document(run, "convert", source, "--out", out, "--data", table, "--windows", "adaptive")[
        "box"
    ] == [[0, 3], [-10, 50]]
    assert "Spikes per neuron" in run("convert", source, "--out", out, "--data", table)[1]


def test_certify_brackets_the_accuracy_and_draws_it(run, models, tmp_path):
    arguments = "certify", models / "spiking.json", "--data", "digits", "--samples", 40
    result = document(run, *arguments, "--plot", tmp_path / "jitter.png")
    certified, attacked = result["certified_accuracy"], result["attacked_accuracy"]
    assert certified[0] == attacked[0] > 0.5
    assert certified == sorted(certified, reverse=True)
    assert all(low <= high for low, high in zip(certified, attacked, strict=True))
    assert (tmp_path / "jitter.png").read_bytes().startswith(b"\x89PNG")
    by_intervals = document(run, *arguments, "--no-linear", "--no-search")
    assert by_intervals["median_certified_radius"] < result["median_certified_radius"]
    everywhere = document(run, *arguments, "--every-neuron", "--no-linear", "--no-search", "--jitter", 0.01)
    assert everywhere["jitter"] == [0.01]
    assert everywhere["median_certified_radius"] == pytest.approx(by_intervals["median_certified_radius"] / 2)
    assert document(run, *arguments, "--no-search", "--decision", "smallest")["certified_accuracy"][0] < 0.2
    assert "proved right" in run(*arguments, "--no-search")[1]


def test_export_checks_a_network_in_snntorch(run, models, tmp_path):
    out = tmp_path / "model.nir"
    result = document(
        run, "export", models / "spiking.json", "--out", out, "--data", "digits", "--step", 0.02
    )
    assert result["most_spikes"] == 1
    assert 0 < result["populations"][0]["error_in_snntorch"] <= 1.01
    assert nir.read(out).metadata["step"] == 0.02


def test_from_training_for_hardware_to_a_simulator(run, tmp_path):
    network, out = tmp_path / "spikes.safetensors", tmp_path / "spikes.nir"
    limits = "--weight-bits", 4, "--time-step", 0.02, "--jitter", 0.01, "--mismatch", 0.02
    trained = document(
        run,
        "train",
        "--data",
        "digits",
        "--model",
        "all-spiking",
        "--width",
        24,
        "--delays",
        *limits,
        "--out",
        network,
    )
    assert [trained["recipe"][key] for key in ("weight_bits", "time_step", "jitter", "mismatch")] == [
        *limits[1::2]
    ]

    arguments = network, "--data", "digits"
    curves = document(
        run, "tolerance", *arguments, "--jitter", 0.5, "--trials", 2, "--plot", tmp_path / "a.svg"
    )
    assert curves["exact_accuracy"] == trained["test_accuracy"] == curves["weight_bits"]["accuracy"][2]
    assert curves["jitter"]["accuracy"][0] < 0.5 < curves["mismatch"]["accuracy"][0]
    assert "bits of a weight" in (tmp_path / "a.svg").read_text()
    assert "time step" in run("tolerance", *arguments, "--samples", 5)[1]

    searched = document(run, "certify", *arguments, "--samples", 10, "--plot", tmp_path / "b.png")
    assert 0 < searched["median_certified_radius"] < searched["median_broken_radius"]

    assert "pass --data" in run("export", network, "--out", out)[1]
    result = document(run, "export", *arguments, "--out", out, "--step", 0.02, "--simulator", "Norse")
    assert 85 <= result["agreeing"] <= result["samples"] == 100
    assert result["simulated_accuracy"] == pytest.approx(result["exact_accuracy"], abs=0.1)
    assert (result["dt"], result["populations"][0]["error"]) == (1e-3, None)
    printed = run("export", *arguments, "--out", out, "--step", 0.02, "--samples", 3)[1]
    assert "of 3 decisions agree" in printed
    assert "Norse does not import NIR's Delay node" in printed


def test_export_writes_an_order(run, tmp_path):
    status, out, _ = run("export", "--order", "2,3,1", "--out", tmp_path / "order.nir")
    assert (status, "no neuron fired twice" in out) == (0, True)
    drive = nir.read(tmp_path / "order.nir").nodes["spikes0_from_input"].weight[:, 0]
    assert (-drive).argsort().tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("convert spiking.json --out out.json --box 0 1", "spiking already"),
        ("convert relu.json --out relu.json", "overwrite"),
        ("certify relu.json --data digits", "no spiking layer"),
        ("certify spiking.json --data digits --plot out.txt", ".png"),
        ("certify spiking.json --data digits --jitter inf", "finite"),
        ("tolerance relu.json --data digits", "no spiking layer"),
        ("tolerance spiking.json --data digits --weight-bits 40", "from 2 to 16"),
        ("export --out out.nir", "either"),
        ("export spiking.json --out spiking.json", ".nir"),
        ("export --order 1,1 --out out.nir", "permutation"),
    ],
)
def test_bad_input_exits_with_one_message(run, models, monkeypatch, arguments, cause):
    monkeypatch.chdir(models)
    status, out, error = run(*arguments.split())
    assert (status, out) == (2, "")
    assert cause in error
    assert sorted(path.name for path in models.iterdir()) == ["relu.json", "spiking.json"]


def test_every_command_reads_one_logit_as_two_classes(run, tmp_path):
    layers = fs.SpikeLayer.from_values([[1.0]], [1]), torch.nn.Linear(1, 1).double(), torch.nn.Sigmoid()
    layers[1].load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([-1.5])})
    fs.save(torch.nn.Sequential(*layers).eval(), network := tmp_path / "logit.json")
    (table := tmp_path / "times.csv").write_text("time,label\n0.1,0\n0.3,0\n0.8,1\n1.0,1\n")
    arguments = network, "--data", table
    assert document(run, "predict", *arguments)["accuracy"] == 1
    assert document(run, "tolerance", *arguments, "--trials", 1)["exact_accuracy"] == 1
    radii = document(run, "certify", *arguments)["certified_radius"]
    assert sorted(radii) == pytest.approx([0.2, 0.3, 0.4, 0.5], rel=1e-4)
