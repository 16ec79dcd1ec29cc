import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from firstspike import load, save
from firstspike.lab import (
    Architecture,
    Dataset,
    DivergedError,
    Recipe,
    Samples,
    accuracy,
    load_data,
    new_network,
    train,
)
from firstspike.lab._training.checkpoint import run_name
from firstspike.network import Legend, SpikeLayer, latency_code

SMALL = Architecture((12, 8), delays=True, dropout=0.1)
RECIPE = Recipe(epochs=3, seed=5)


@pytest.fixture(scope="module")
def digits():
    return load_data("digits")


def interrupt(data, prefix):
    def stop(epoch, network):
        if epoch.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(data, SMALL, RECIPE, checkpoint=prefix, on_epoch=stop)
    (path,) = prefix.parent.iterdir()
    return path


@pytest.mark.parametrize(
    "options", [{}, {"model": "relu"}, {"signed": True}, {"delays": True}, {"widths": (32,) * 4}]
)
def test_defaults_learn_the_digits(digits, options):
    assert train(digits, replace(Architecture((32,)), **options)).accuracy > 0.9


def test_eight_samples_are_fitted_completely(digits):
    few = digits.train.subset(slice(8))
    assert train(Dataset("few", few, few), Architecture((16,)), Recipe(epochs=40)).accuracy == 1


@pytest.mark.parametrize("signed", [False, True])
def test_eight_samples_are_fitted_by_their_first_spikes(digits, signed):
    few = digits.train.subset(slice(8))
    few = Samples(latency_code(few.x / few.x.max()), few.labels)
    network = nn.Sequential(SpikeLayer(64, 16, signed=signed), SpikeLayer(16, 10, signed=signed))
    result = train(Dataset("few", few, few), network, Recipe(epochs=100))
    assert result.accuracy == 1
    assert torch.equal(network(few.x).argmin(-1), few.labels)


@pytest.mark.parametrize(("layer", "dropped"), [(nn.Linear, 0), (SpikeLayer, math.inf)])
def test_input_dropout_acts_in_training_only(layer, dropped):
    samples, network, seen = Samples(torch.ones(100, 50), torch.arange(100) % 2), layer(50, 2), {}
    network.register_forward_pre_hook(lambda module, x: seen.update({module.training: x[0]}))
    train(Dataset("ones", samples, samples), network, Recipe(epochs=1, input_dropout=0.3))
    assert (seen[True] == dropped).float().mean() == pytest.approx(0.3, abs=0.03)
    assert (seen[False] == 1).all()


def test_one_epoch_with_the_defaults_is_far_above_chance(digits):
    assert train(digits, recipe=Recipe(epochs=1)).accuracy > 0.7


def test_a_deep_signed_network_learns_with_the_defaults(digits):
    assert train(digits, Architecture((128,) * 8, signed=True), Recipe(epochs=4)).accuracy > 0.9


def test_a_layers_pace_scales_the_steps_of_its_gains(digits):
    few = digits.train.subset(slice(32))
    recipe = Recipe(epochs=1, schedule="constant")
    network = train(Dataset("few", few, few), Architecture((8, 8)), recipe).network
    steps = [layer.weight_exponent.abs().max().item() for layer in network if isinstance(layer, SpikeLayer)]
    assert steps == pytest.approx([0.15, 0.075], rel=1e-3)


def test_a_resumed_run_equals_an_uninterrupted_one(digits, tmp_path):
    whole = train(digits, SMALL, RECIPE)
    interrupt(digits, tmp_path / "run")
    torch.manual_seed(99)
    state = torch.get_rng_state()
    resumed = train(digits, SMALL, RECIPE, checkpoint=tmp_path / "run")
    assert (resumed.resumed_after, resumed.history) == (2, whole.history)
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert train(digits, SMALL, RECIPE, checkpoint=tmp_path / "run").history == whole.history


def test_a_changed_run_neither_resumes_nor_overwrites(digits, tmp_path):
    path = interrupt(digits, tmp_path / "run")
    before = path.read_bytes()
    relabelled = replace(digits, train=replace(digits.train, labels=digits.train.labels.flip(0)))
    for changed in [
        (digits, SMALL, replace(RECIPE, seed=6)),
        (digits, SMALL, replace(RECIPE, epochs=2)),
        (digits, replace(SMALL, dropout=0.2), RECIPE),
        (relabelled, SMALL, RECIPE),
    ]:
        assert train(*changed, checkpoint=tmp_path / "run").resumed_after == 0
    assert path.read_bytes() == before


class Edited(nn.Module):
    """Every version of its code has the same repr and starting values."""

    def __init__(self, code):
        super().__init__()
        torch.manual_seed(0)
        self.code, self.hidden, self.out = code, nn.Linear(64, 16), nn.Linear(16, 10)
        self.gate = nn.Parameter(torch.zeros(10))

    def forward(self, x):
        return self.code(self, self.hidden(x).relu())


def original(module, hidden):
    return module.out(hidden) + module.gate


@pytest.mark.parametrize(
    "edit",
    [
        lambda module, hidden: -original(module, hidden),
        lambda module, hidden: module.out(hidden) - module.gate,
        lambda module, hidden: original(module, nn.functional.dropout(hidden, 0.2, module.training)),
        lambda module, hidden: original(module, hidden.detach()),
    ],
    ids=["outputs", "only once trained", "only in training", "only gradients"],
)
def test_an_edited_forward_starts_afresh_and_both_versions_resume(digits, tmp_path, edit):
    def run(code):
        result = train(digits, Edited(code), RECIPE, checkpoint=tmp_path / "run[1]")
        assert result.accuracy == accuracy(result.network, digits.test)
        return result

    before = run(original)
    with pytest.warns(UserWarning, match="no longer computes"):
        after = run(edit)
    assert (after.resumed_after, after.history) == (0, train(digits, Edited(edit), RECIPE).history)
    for code, first in ((original, before), (edit, after)):
        again = run(code)
        assert (again.resumed_after, again.history, again.checkpoint) == (3, first.history, first.checkpoint)


def test_a_checkpoint_from_before_the_probe_must_give_its_own_score(digits, tmp_path):
    path = train(digits, Edited(original), RECIPE, checkpoint=tmp_path / "run").checkpoint
    with safe_open(path, "pt") as file:
        kept = {key: file.get_tensor(key).clone() for key in sorted(file.keys()) if "probe/" not in key}
        history = file.metadata()
    save_file(kept, path, history)
    assert train(digits, Edited(original), RECIPE, checkpoint=tmp_path / "run").resumed_after == 3
    with pytest.warns(UserWarning, match="no longer computes"):
        edited = train(digits, Edited(lambda *both: -original(*both)), RECIPE, checkpoint=tmp_path / "run")
    assert edited.resumed_after == 0


def test_the_score_is_that_of_the_network_that_a_callback_left(digits):
    flipped = train(
        digits,
        Edited(original),
        Recipe(1, learning_rate=0.2),
        on_epoch=lambda _, one: one.out.weight.data.neg_(),
    )
    assert flipped.accuracy == accuracy(flipped.network, digits.test) < flipped.history[-1].accuracy


@pytest.mark.parametrize("end", [nn.Identity, nn.Sigmoid])
def test_a_single_logit_learns_two_classes(digits, end):
    train_set, test_set = (Samples(one.x, (one.labels == 0).long()) for one in (digits.train, digits.test))
    network = nn.Sequential(nn.Linear(64, 1), end())
    assert train(Dataset("zeros", train_set, test_set), network, Recipe(learning_rate=1.0)).accuracy > 0.98


def test_the_file_remembers_the_time_step_of_the_last_training(digits, tmp_path):
    network = train(digits, Architecture((4,)), Recipe(epochs=1, time_step=0.25)).network
    save(network, tmp_path / "a.json")
    assert load(tmp_path / "a.json").legend.time_step == 0.25
    assert train(digits, network, Recipe(epochs=1)).network.legend.time_step is None


def test_a_damaged_checkpoint_is_named(digits, tmp_path):
    path = interrupt(digits, tmp_path / "run")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"checkpoint .* is damaged"):
        train(digits, SMALL, RECIPE, checkpoint=tmp_path / "run")


def test_divergence_is_told_apart_from_a_wrong_network(digits):
    with pytest.raises(DivergedError, match="epoch 1"):
        train(digits, SMALL, Recipe(learning_rate=1e6))
    with pytest.raises(ValueError, match="3 outputs") as error:
        train(digits, nn.Linear(64, 3))
    assert not isinstance(error.value, DivergedError)


@pytest.mark.parametrize("wrong", [{"epochs": -1}, {"learning_rate": float("nan")}, {"schedule": "step"}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Recipe(**wrong)


def test_a_checkpoint_of_version_0_1_resumes(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "version-0.1" / "checkpoint.safetensors"
    shutil.copy(stored, tmp_path / "run.2e69648559274346.checkpoint")
    network = nn.Sequential(
        SpikeLayer.from_values(torch.tensor([[1.0, 2], [2, 1]]), [1, 1], deadline=9),
        SpikeLayer.from_values(torch.tensor([[1.0, -0.25], [0.5, 1]]), [1, 1], deadline=12),
    )
    samples = Samples(torch.tensor([[0.0, 1], [1, 0]]).repeat(2, 1), torch.tensor([0, 1, 0, 1]))
    data, recipe = Dataset("four", samples, samples), Recipe(epochs=3, input_dropout=0.0)
    then = replace(recipe, temperature=0.1, label_smoothing=0, clip_norm=math.inf)
    # It has today's name, and goes on as it did under the loss of that version.
    stored, wanted = (tmp_path / f"run.{run_name(network, data, one)}.checkpoint" for one in (recipe, then))
    stored.rename(wanted)
    result = train(data, network, then, checkpoint=tmp_path / "run")
    assert result.resumed_after == 2
    assert result.history[-1].loss == pytest.approx(1.928016, rel=1e-4)


def test_delays_in_the_unit_of_the_data_take_writes_and_record_that_unit():
    def first_layer(unit):
        samples = Samples(unit * torch.rand(8, 3), torch.arange(8) % 2)
        data = Dataset("times", samples, samples, Legend(input_kind="times"))
        return new_network(data, Architecture((4,), delays=True, deadline=1e4))[0]

    layer = first_layer(1000)
    layer.assign(delay=torch.full((4, 3), 5.0))
    layer.delay.data.mul_(2)
    torch.testing.assert_close(layer.delay, torch.full((4, 3), 10.0))
    with pytest.raises(RuntimeError, match="unit="):
        first_layer(1).load_state_dict(layer.state_dict())


def test_a_loaded_classifier_of_spike_times_trains_like_the_saved_one(tmp_path):
    samples = Samples(1000 * torch.rand(32, 3).double(), torch.arange(32) % 2)
    data = Dataset("times", samples, samples, Legend(input_kind="times"))
    saved = train(data, Architecture((4,), delays=True), Recipe(epochs=2)).network
    save(saved, tmp_path / "a.json")
    loaded = load(tmp_path / "a.json")
    delays = [train(data, one, Recipe(epochs=3)).network[0].delay for one in (saved, loaded)]
    torch.testing.assert_close(*delays)
