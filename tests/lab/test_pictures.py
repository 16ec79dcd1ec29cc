"""Folders of PNG and JPEG images."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import firstspike as fs
from firstspike.lab import Reading, load_data, load_inputs
from firstspike.lab._data.tables import pictures
from firstspike.network import Legend, set_legend

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 6, 5, 3), np.uint8)
X = torch.from_numpy(PIXELS).permute(0, 3, 1, 2).flatten(1) / 255


def write(folder, pixels=PIXELS, classes=("cat", "dog")):
    """The first images go to the first class."""
    for row, image in enumerate(pixels):
        path = folder / classes[row * len(classes) // len(pixels)] / f"{row:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def network_for(shape, **legend):
    network = nn.Linear(int(np.prod(shape)), 2)
    set_legend(network, Legend(image_shape=shape, **legend))
    return network


@pytest.mark.parametrize("parts", [("train", "test"), ("TRAIN", "Test"), ("Training", "val")])
def test_a_folder_with_its_own_split_and_hidden_files(parts, tmp_path):
    root = tmp_path / "unpacked"
    write(root / parts[0], PIXELS[:14])
    write(root / parts[1], PIXELS[14:], ["dog"])
    write(root / parts[0] / ".ipynb_checkpoints")
    write(tmp_path / "__MACOSX")
    for stray in (".DS_Store", "cat/._00.png", "cat/Thumbs.db", "README.md"):
        (root / parts[0] / stray).write_bytes(b"\0\5")
    for data in load_data(root), load_data(tmp_path):
        assert (data.sample_shape, data.legend.class_names) == ((3, 6, 5), ("cat", "dog"))
        assert torch.equal(data.train.x, X[:14])
        assert torch.equal(data.test.x, X[14:])
        assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0] * 7 + [1] * 7, [1] * 6)


def test_without_a_split_copies_stay_together_and_a_class_may_be_called_train(tmp_path):
    data = load_data(write(tmp_path, PIXELS.repeat(2, 0), ("test_tube", "train", "tram", "truck")))
    assert data.legend.class_names == ("test_tube", "train", "tram", "truck")
    assert (len(data.train), len(data.test)) == (32, 8)
    assert torch.cdist(data.train.x, data.test.x).min() > 0.1


def test_a_validation_folder_is_kept_apart(tmp_path):
    for part, rows in (("train", slice(10)), ("valid", slice(10, 14)), ("test", slice(14, 20))):
        write(tmp_path / part, PIXELS[rows], ("2", "10"))
    data = load_data(tmp_path)
    assert data.legend.class_names == ("2", "10")
    assert torch.equal(data.test.x, X[14:].roll(3, 0))
    assert torch.equal(data.for_validation(4).test.x, X[10:14].roll(2, 0))


def test_every_way_to_store_a_picture_gives_what_a_viewer_shows(tmp_path):
    grey = PIXELS[0, ..., 0]
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    ink = Image.fromarray(np.dstack([0 * grey, 255 - grey]))
    forms = image, image.convert("RGB"), image.convert("RGBA"), image.convert("P"), ink
    for place, form in enumerate([*forms, Image.fromarray(grey.astype(np.uint16) * 257)]):
        form.save(tmp_path / f"{place}.PNG")
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    image.convert("CMYK").save(tmp_path / "z.jpeg", quality=100)
    inputs = load_inputs(tmp_path, nn.Linear(30, 2))
    errors = (inputs.x * 255 - torch.from_numpy(grey).flatten()).abs().amax(1)
    assert (inputs.labels, inputs.image_shape, len(inputs)) == (None, (6, 5), 8)
    assert errors[:-1].max() < 1e-3
    assert errors[-1] < 3


def test_images_take_the_networks_channels_and_layout(tmp_path):
    write(tmp_path / "colour")
    grey = write(tmp_path / "grey", PIXELS[..., 0])
    names = {"class_names": ("dog", "cat")}
    inputs = load_inputs(tmp_path / "colour", network_for((6, 5, 3), **names))
    assert torch.equal(inputs.x, torch.from_numpy(PIXELS).flatten(1) / 255)
    assert inputs.labels.tolist() == [1] * 10 + [0] * 10
    assert torch.equal(load_inputs(grey, network_for((3, 6, 5), **names)).x, X[:, :30].repeat(1, 3))
    with pytest.warns(UserWarning, match="stand for 'cat', 'dog'"):
        assert load_inputs(grey, network_for((6, 5))).labels.tolist() == [0] * 10 + [1] * 10
    with pytest.raises(ValueError, match="--resize 8x9"):
        load_inputs(grey, network_for((8, 9)))


def test_unequal_sizes_need_the_option(tmp_path):
    Image.new("RGB", (40, 30), (255, 0, 51)).save(write(tmp_path) / "dog" / "large.png")
    with pytest.raises(ValueError, match=r"'dog/large.png' has 30x40 pixels.*--resize 6x5"):
        load_data(tmp_path)
    network = network_for((3, 6, 5), class_names=("cat", "dog"))
    x = load_inputs(tmp_path, network, Reading(resize="6x5")).x
    assert torch.equal(x, torch.cat([X, torch.tensor([[1, 0, 0.2]]).repeat_interleave(30, 1)]))
    assert load_data(tmp_path, Reading(resize=7)).sample_shape == (3, 7, 7)
    for wrong in ("0", "3x32x32", "big"):
        with pytest.raises(ValueError, match="such as 32x48"):
            Reading(resize=wrong)
    with pytest.raises(ValueError, match="--resize applies only"):
        load_data((X, np.arange(20) % 2), Reading(resize=4))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_damaged_image_is_named(suffix, tmp_path):
    path = write(tmp_path, PIXELS[:4]) / "dog" / f"bad.{suffix}"
    Image.fromarray(PIXELS[0]).save(path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole) - 12, 7)]
    for content in [b"", b"<html>", whole[: len(whole) // 2], whole[:-20], *flipped * (suffix == "png")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"'dog/bad\.{suffix}' is damaged"):
            load_data(tmp_path)


def test_what_is_left_out_or_refused_is_said(tmp_path, monkeypatch):
    (write(tmp_path / "a") / "cat" / "scan.tiff").write_bytes(b"II")
    with pytest.warns(UserWarning, match="left out.*'cat/scan.tiff'"):
        assert load_data(tmp_path / "a").classes == 2
    with pytest.raises(ValueError, match="a folder for each class"):
        load_data(write(tmp_path / "b", classes=("train", "test")))
    write(tmp_path / "c" / "train")
    write(tmp_path / "c" / "test", classes=("cat", "eel"))
    with pytest.raises(ValueError, match=r"'eel/10.png'.*'eel' is none of the classes"):
        load_data(tmp_path / "c")
    monkeypatch.setattr(pictures, "MAX_VALUES", 1000)
    with pytest.raises(ValueError, match=r"limit.*--resize"):
        load_data(tmp_path / "c")


def test_the_commands_train_on_a_folder_and_name_each_file(run, tmp_path):
    folder, out = write(tmp_path / "pets"), tmp_path / "pets.json"
    options = "--data", folder, "--resize", "5x5"
    assert run("train", *options, "--model", "relu", "--width", 4, "--epochs", 1, "--out", out)[0] == 0
    assert fs.load(out).legend.image_shape == (3, 5, 5)
    document = json.loads(run("predict", out, *options, "--json")[1])
    assert (document["held_out_rows"], document["predictions"][-1]["file"]) == (4, "dog/19.png")
    alone = json.loads(run("predict", out, "--data", folder / "dog" / "19.png", "--resize", 5, "--json")[1])
    assert alone["predictions"][0]["outputs"] == pytest.approx(document["predictions"][-1]["outputs"])
