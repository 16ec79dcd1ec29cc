from itertools import product

import pytest
import torch
from scipy import ndimage

from firstspike.lab import Architecture, DivergedError, Recipe, Shift, load_data, train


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
