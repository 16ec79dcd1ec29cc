"""Data sets of torch and tonic, with images or events."""

from functools import partial

import numpy as np
import pytest
import tonic.transforms
import torch
from PIL import Image
from recordings import DTYPE, SENSOR, Sweeps, lists, sweeps, trained
from torch.utils import data

import firstspike as fs
from firstspike import lab

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 3, 5, 6), np.uint8)
LABELS = np.arange(20) % 2


class Pictures(data.Dataset):
    classes = ("dog", "cat")

    def __init__(self, convert):
        self.convert = convert

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, row):
        return self.convert(PIXELS[row]), int(LABELS[row])


class Stream(data.IterableDataset):
    def __iter__(self):
        return ({"image": image, "label": label} for image, label in zip(PIXELS, LABELS, strict=True))


@pytest.mark.parametrize(
    "dataset",
    [
        Pictures(lambda image: Image.fromarray(image.transpose(1, 2, 0))),
        Pictures(lambda image: torch.from_numpy(image) / 255),
        data.TensorDataset(torch.from_numpy(PIXELS), torch.from_numpy(LABELS)),
        data.ConcatDataset([data.Subset(Pictures(np.copy), rows) for rows in (range(5), range(5, 20))]),
        Stream(),
    ],
    ids=["pillow", "floats", "tensors", "wrapped", "stream"],
)
def test_images_equal_the_same_arrays(dataset):
    found, expected = lab.load_data(dataset), lab.load_data((PIXELS, LABELS))
    assert (found.legend.input_kind, found.sample_shape) == ("pixels", (3, 5, 6))
    torch.testing.assert_close((found.test.x, found.test.labels), (expected.test.x, expected.test.labels))


def test_a_pair_of_data_sets_names_its_classes_and_serves_a_network_without_names():
    pair = lab.load_data((Pictures(np.copy), data.Subset(Pictures(np.copy), [1, 2])))
    assert (len(pair.train), pair.test.labels.tolist(), pair.legend.class_names) == (
        20,
        [1, 0],
        ("dog", "cat"),
    )
    inputs = lab.load_inputs(data.Subset(Pictures(np.ravel), [1, 2]), torch.nn.Linear(90, 2))
    assert inputs.labels.tolist() == [1, 0]


def test_vectors_are_features():
    found = lab.load_data(data.TensorDataset(torch.randn(20, 3), torch.from_numpy(LABELS)))
    assert (found.legend.input_kind, found.features) == ("features", 3)


def structured(*events, dtype=DTYPE):
    return np.array(list(events), dtype)


def test_inputs_are_numbered_as_in_tonics_frames():
    dataset = Sweeps(3)
    events, labels = lab.collate_events([dataset[row] for row in range(3)], SENSOR)
    frames = np.stack([tonic.transforms.ToImage(SENSOR)(one) for one in dataset.samples])
    assert np.array_equal(events.counts().view(3, 2, 4, 6), frames)
    assert labels.tolist() == [0, 1, 0]
    assert lists(events) == lists(sweeps().train.x[:3])


def test_tonics_transforms():
    transforms = tonic.transforms
    chain = transforms.Compose(
        [
            transforms.Denoise(filter_time=10_000),
            transforms.TimeJitter(std=100, clip_negative=True),
            transforms.DropEvent(p=0.1),
            transforms.RandomFlipUD(SENSOR),
            transforms.TimeAlignment(),
        ]
    )
    np.random.seed(0)  # noqa: NPY002
    train = tonic.MemoryCachedDataset(Sweeps(64, transform=chain))
    found = lab.load_data((train, Sweeps(16, 1, transforms.TimeAlignment())))
    assert (found.features, found.legend.class_names) == (48, ("right", "left"))
    assert lab.train(found, recipe=lab.Recipe(epochs=5, batch_size=16)).accuracy > 0.9
    frames = lab.load_data(Sweeps(10, transform=transforms.ToFrame(SENSOR, n_time_bins=2)))
    assert frames.features == 2 * 48


def test_a_users_own_loader():
    collate = partial(lab.collate_events, sensor_size=SENSOR)
    batches = list(data.DataLoader(Sweeps(16, seed=1), batch_size=10, collate_fn=collate))
    network = trained().network
    assert torch.equal(torch.cat([network(events) for events, _ in batches]), network(sweeps().test.x))
    with pytest.raises(ValueError, match="pass sensor_size"):
        lab.collate_events([Sweeps(1)[0]])


def test_other_fields_and_polarities():
    audio, signed = [("t", "u4"), ("x", int), ("p", int)], [("t", float), ("x", int), ("y", int), ("p", "i1")]
    ones = structured((7, 2, 1), (5, 0, 1), dtype=audio)
    assert lists(lab.collate_events([(ones, 0), (ones[:0], 0)], (3, 1, 1))[0]) == [[(5, 0), (7, 2)], []]
    both = structured((0.5, 1, 1, -1), (1.5, 1, 1, 1), dtype=signed)
    assert lists(lab.collate_events([(both, 0)], "2x2x2")[0]) == [[(0.5, 3), (1.5, 7)]]
    with pytest.raises(ValueError, match="sample 0 of the batch: p must be from 0 to 0"):
        lab.collate_events([(both, 0)], (2, 2, 1))


def test_a_sensor_that_is_not_stated_is_kept_by_the_network():
    samples, network = Sweeps(16, seed=1).samples, trained().network
    assert lab.load_data((samples, np.arange(16) % 2)).sample_shape == (2, 4, 6)
    narrow = [one[one["x"] < 3] for one in samples] + [structured()]
    inputs = lab.load_inputs(narrow, network)
    assert lists(inputs.x) == lists(lab.collate_events([(one, 0) for one in narrow], SENSOR)[0])
    assert lab.predict(network, inputs).classes[-1] == -1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: structured((6, 0, True, 0)), "sample 3: x must be from 0 to 5, but is 6"),
        (lambda _: structured((-2, 0), dtype=[("x", int), ("t", int)]), "sample 3: x must be a whole number"),
        (lambda _: structured((1, np.nan), dtype=[("x", int), ("t", float)]), "sample 3: t holds NaN"),
        (lambda _: np.ones((2, 2)), r"sample 3 holds values of shape \[2, 2\], but sample 0 events"),
        (lambda _: Image.open("absent.png"), "sample 3 raised FileNotFoundError.*absent.png"),
    ],
)
def test_a_bad_sample_is_named(change, message):
    dataset = Sweeps(10)
    dataset.transform = lambda events: change(events) if events is dataset.samples[3] else events
    with pytest.raises(ValueError, match=message):
        lab.load_data(dataset)


def test_training_and_test_sets_pair_in_any_form():
    train, test = sweeps().train, sweeps().test
    arrays = np.array(Sweeps(16, seed=1).samples, object)
    for pair in ((train.x, train.labels), (test.x, test.labels)), [Sweeps(64), (arrays, test.labels)]:
        assert lists(lab.load_data(pair).test.x) == lists(test.x)
    assert lab.load_inputs([(np.array(0.5), 1.0), (2.0, 3.0)], fs.SpikeLayer(2, 2)).x.shape == (2, 2)


def test_events_with_labels_and_copies():
    events = fs.Events(*sweeps().train.x[[*range(20), *range(20)]].padded(), 48)
    found = lab.load_data((events, ["a", "b"] * 20))
    assert not {*map(tuple, lists(found.train.x))} & {*map(tuple, lists(found.test.x))}
    assert (len(found.test), len(found.for_validation(6).test)) == (8, 6)
