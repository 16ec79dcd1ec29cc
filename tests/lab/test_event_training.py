"""Classifiers whose first layer takes events."""

from dataclasses import replace

import pytest
import torch
from recordings import Sweeps, lists, sweeps, trained
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.lab._training.augmentation import Augmentation

RECIPE = lab.Recipe(epochs=6, batch_size=16)


@pytest.mark.parametrize(
    ("model", "options"),
    [("all-spiking", {}), ("all-spiking", {"delays": True, "tau_syn": 5e4}), ("spiking", {})],
    ids=["all-spiking", "delays-and-leak", "decoder"],
)
def test_they_learn_timing_and_are_saved(model, options, tmp_path):
    result, test = trained(model, **options), sweeps().test
    assert result.accuracy > 0.9
    fs.save(result.network, tmp_path / "model.safetensors")
    loaded = fs.load(tmp_path / "model.safetensors")
    assert (loaded.legend.input_kind, loaded.legend.image_shape) == ("events", (2, 4, 6))
    torch.testing.assert_close(loaded(*test.x.padded()), result.network(test.x))
    predictions = lab.predict(loaded, lab.load_inputs(Sweeps(16, seed=1), loaded))
    assert (predictions.accuracy, predictions.class_names) == (result.accuracy, ("right", "left"))


def test_time_stamps_of_any_origin():
    data = lab.load_data((Sweeps(64, origin=10**13), Sweeps(16, 1, origin=10**14)))
    assert lab.train(data, recipe=RECIPE).accuracy > 0.9
    assert lab.accuracy(trained().network, data.test) == trained().accuracy
    with pytest.raises(ValueError, match="needs one clock"):
        lab.train(data, lab.Architecture(model="spiking"))


def test_a_users_own_module():
    class Listener(nn.Module):
        def __init__(self):
            super().__init__()
            self.spikes, self.decoder = fs.SpikeLayer(48, 16, signed=True, deadline=9.0), nn.Linear(16, 2)

        def forward(self, events):
            t, index = events.padded()
            return self.decoder(self.spikes(t / 20_000, index) - 2)

    result = lab.train(sweeps(), Listener(), replace(RECIPE, input_dropout=0.1))
    assert result.accuracy > 0.9
    assert lab.predict(result.network, lab.load_inputs(Sweeps(16, 1), result.network)).accuracy > 0.9


def test_a_run_with_augmentation_and_hardware_resumes(tmp_path):
    def stretch(events):
        t, index = events.padded()
        return fs.Events(t * (1 + torch.rand(len(t), 1)), index, events.inputs)

    def stop(epoch, _):
        raise KeyboardInterrupt

    recipe = replace(RECIPE, epochs=2, shift=1, input_dropout=0.1, jitter=100.0, weight_bits=4)
    arguments, options = (sweeps(), lab.Architecture((8,), "all-spiking"), recipe), {"augment": stretch}
    with pytest.raises(KeyboardInterrupt):
        lab.train(*arguments, **options, checkpoint=tmp_path / "run", on_epoch=stop)
    resumed = lab.train(*arguments, **options, checkpoint=tmp_path / "run")
    assert resumed.resumed_after == 1
    assert torch.equal(resumed.network[0].weight, lab.train(*arguments, **options).network[0].weight)


def test_events_move_as_the_pixels_of_their_counts_do():
    events, change = sweeps().test.x, Augmentation.of(sweeps(), lab.Recipe(shift=1, flip=True, cutout=2))
    torch.manual_seed(1)
    moved = change(events)
    torch.manual_seed(1)
    assert torch.equal(moved.counts(), change(events.counts()))
    assert lists(moved) != lists(events)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "relu"}, r"events.counts\(\)"),
        ({"model": "all-spiking", "convolutions": "4"}, "convolutions or normalisation on events"),
        ({"model": "all-spiking", "normalize": True}, "convolutions or normalisation on events"),
    ],
)
def test_models_that_take_no_events_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lab.train(sweeps(), lab.Architecture(**options))
