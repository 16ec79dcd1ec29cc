import math
from itertools import product

import pytest
import torch
from scipy import ndimage

from firstspike.lab import Architecture, Dataset, DivergedError, Recipe, Samples, Shift, load_data, train
from firstspike.lab._training.augmentation import Augmentation
from firstspike.network import Legend


@pytest.mark.parametrize("shape", [(4, 5), (3, 5, 4)])
def test_every_shift_occurs_and_nothing_else(shape):
    image = torch.rand(shape)
    moves = [(0,) * (len(shape) - 2) + move for move in product((-1, 0, 1), repeat=2)]
    expected = {ndimage.shift(image.numpy(), move, order=0).tobytes() for move in moves}
    assert {row.numpy().tobytes() for row in Shift(1, shape)(image.flatten().expand(200, -1))} == expected


def test_a_shifted_run_is_seeded_and_has_a_checkpoint_of_its_own(tmp_path):
    settings, shift = (load_data("digits"), Architecture((8,)), Recipe(epochs=1)), Shift(1, (8, 8))
    plain = train(*settings, checkpoint=tmp_path / "run")
    shifted = train(*settings, checkpoint=tmp_path / "run", augment=shift)
    assert shifted.history[0].loss > plain.history[0].loss
    assert shifted.history == train(*settings, augment=shift).history


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match="not 64 features") as error:
        train(load_data("digits"), augment=Shift())
    assert not isinstance(error.value, DivergedError)
    with pytest.raises(ValueError, match="by 8 pixels"):
        Shift(8, (8, 8))


def images(shape, kind="pixels"):
    samples = Samples(0.1 + 0.9 * torch.rand(8, math.prod(shape)), torch.arange(8) % 2)
    return Dataset("made up", samples, samples, Legend(kind), sample_shape=shape)


@pytest.mark.parametrize(("shape", "axis"), [((5, 6), 1), ((3, 5, 6), 2), ((5, 6, 3), 1)])
def test_a_flip_mirrors_some_images_from_left_to_right(shape, axis):
    image = torch.rand(shape)
    flipped = Augmentation.of(images(shape), Recipe(flip=True))(image.flatten().expand(50, -1))
    expected = {one.flatten().numpy().tobytes() for one in (image, image.flip(axis))}
    assert {row.numpy().tobytes() for row in flipped} == expected


@pytest.mark.parametrize(("kind", "blank"), [("pixels", 0), ("times", math.inf)])
def test_cutout_blanks_one_square_in_all_channels(kind, blank):
    data = images((3, 8, 8), kind)
    x = data.train.x.repeat(40, 1)
    changed = Augmentation.of(data, Recipe(cutout=3))(x)
    gone = (changed == blank).view(-1, 3, 8, 8)
    assert torch.equal(changed[changed != blank], x[changed != blank])
    assert torch.equal(gone.all(1), gone.any(1))
    assert torch.equal(gone[:, 0], gone[:, 0].any(2)[:, :, None] & gone[:, 0].any(1)[:, None, :])
    assert set(gone[:, 0].sum((1, 2)).tolist()) == {4, 6, 9}
    assert gone.any(0).all()


def test_a_function_gets_images_with_their_channels_first():
    data, seen = images((5, 6, 3)), []
    unchanged = Augmentation.of(data, Recipe(), lambda x: seen.append(x) or x)(data.train.x)
    assert torch.equal(seen[0], data.train.x.view(8, 5, 6, 3).movedim(-1, 1))
    assert torch.equal(unchanged, data.train.x)


def test_a_run_resumes_only_under_the_same_function(tmp_path):
    def run(spread):
        settings = load_data("digits"), Architecture((8,)), Recipe(epochs=1)
        return train(
            *settings, checkpoint=tmp_path / "run", augment=lambda x: x + spread * torch.randn_like(x)
        )

    first, again, other = run(0.1), run(0.1), run(1.0)
    assert (again.resumed_after, other.resumed_after) == (1, 0)
    assert again.history == first.history != other.history


@pytest.mark.parametrize(
    ("shape", "recipe", "augment", "message"),
    [
        ((30,), Recipe(flip=True), None, "--flip needs the shape of an image"),
        ((5, 6), Recipe(cutout=5), None, "by 5 pixels"),
        ((5, 6), Recipe(), lambda x: x[..., 1:], r"not \[8, 1, 5, 5\]"),
        ((5, 6), Recipe(), lambda x: None, "not a NoneType"),
        ((5, 6), Recipe(), "flip", "must be a function"),
    ],
)
def test_an_augmentation_that_does_not_fit_is_named(shape, recipe, augment, message):
    with pytest.raises(ValueError, match=message) as error:
        train(images(shape), Architecture((4,)), recipe, augment=augment)
    assert not isinstance(error.value, DivergedError)
