"""NPY and NPZ files."""

import math
import pickle
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from firstspike import SpikeLayer
from firstspike.lab import Reading, load_data, load_inputs
from firstspike.network import Legend

X = np.arange(30).reshape(10, 3) / 8
Y = np.arange(10) % 2
WORDS = np.array(["cat", "dog"])[Y]
RECORDS = np.rec.fromarrays([*X.T, WORDS], names=["α", "b", "c", "pet"])


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        if isinstance(content, dict):
            np.savez_compressed(tmp_path / "data.npz", **content)
            return tmp_path / "data.npz"
        np.save(tmp_path / "data.npy", content)
        return tmp_path / "data.npy"

    return saved


FORMS = {
    "x and y": ({"x": X, "y": Y}, None, ("0", "1")),
    "other names": ({"Data": X, "target": WORDS, "weights": X, "rate": 5}, None, ("cat", "dog")),
    "no names": ({"arr_0": X, "arr_1": WORDS.astype("S")}, None, ("cat", "dog")),
    "chosen": ({"x": X, "y": Y * 0, "pet": WORDS}, "pet", ("cat", "dog")),
    "column of floats": ({"x": X, "y": Y[:, None] + 1.0}, None, ("1", "2")),
    "one-hot": ({"x": X, "y": np.eye(2)[Y]}, None, ("0", "1")),
    "class names": ({"x": X, "y": Y, "target_names": ["z", "a"]}, None, ("z", "a")),
    "only training": ({"x_train": X, "y_train": Y}, None, ("0", "1")),
    "Fortran, big-endian": (
        {"x": np.asfortranarray(X.astype(">f4")), "y": WORDS.astype(">U3")},
        None,
        ("cat", "dog"),
    ),
    "vectors": ({name: RECORDS[name] for name in RECORDS.dtype.names}, None, ("cat", "dog")),
    "records": (RECORDS, None, ("cat", "dog")),
    "matrix": (np.column_stack([X, Y]), "last", ("0", "1")),
}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(saved, form):
    content, label, classes = FORMS[form]
    data = load_data(saved(content), Reading(label))
    x, labels = torch.cat([data.train.x, data.test.x]), torch.cat([data.train.labels, data.test.labels])
    order = x[:, 0].argsort()
    assert (x[order].tolist(), labels[order].tolist()) == (X.tolist(), Y.tolist())
    assert (data.legend.class_names, len(data.test)) == (classes, 2)


@pytest.mark.parametrize(
    "names", ["x_train y_train x_test y_test", "train_images train_labels test_images test_labels"]
)
def test_images_with_a_test_set(saved, names):
    images = np.random.default_rng(0).integers(0, 256, (10, 2, 2), dtype=np.uint8)
    path = saved(dict(zip(names.split(), [images[:7], Y[:7], images[7:], Y[7:]], strict=True)) | {"x_val": X})
    data, pixels = load_data(path), torch.tensor(images).flatten(1) / 255
    assert data.legend == Legend("pixels", class_names=("0", "1"))
    assert torch.equal(data.train.x, pixels[:7])
    assert torch.equal(load_inputs(path, nn.Linear(4, 2)).held_out().x, pixels[7:])


@pytest.mark.parametrize(
    "names",
    [
        "train_samples train_labels test_samples test_labels validation_samples validation_labels",
        "X_train y_train X_test y_test",
    ],
)
def test_a_folder_of_arrays(tmp_path, names):
    for name, array in zip(names.split(), [X[:7], Y[:7], X[7:], Y[7:], X, Y], strict=False):
        np.save(tmp_path / name, array)
    data = load_data(tmp_path)
    assert (data.train.x.tolist(), data.test.labels.tolist()) == (X[:7].tolist(), Y[7:].tolist())
    assert load_inputs(tmp_path, nn.Linear(3, 2)).held_out().x.tolist() == X[7:].tolist()
    for name in names.split()[2:4]:
        (tmp_path / f"{name}.npy").unlink()
    assert len(load_data(tmp_path).train) == (7 if "validation" in names else 5)


@pytest.mark.parametrize("first", [0, 1])
def test_class_names_that_are_numbers(saved, first):
    path = saved({"x": X, "y": np.arange(10) % 3 + first, "class_names": [1, 2, 3]})
    assert load_data(path).train.labels.bincount().tolist() == [3, 2, 2]


def test_feature_names_and_spike_times(saved):
    data = load_data(saved({"x": X, "y": Y, "feature_names": list("abc")}), Reading(ignore="b"))
    assert data.legend.feature_names == ("a", "c")
    assert load_inputs(saved([[1, math.inf]]), SpikeLayer(2, 1)).x.tolist() == [[1, math.inf]]


REFUSED = [
    (X, "pass --label.*from 1 to 3, or last"),
    (X[0], r"shape \[3\]"),
    (X[:0], r"shape \[0, 3\]"),
    (X + 1j, "complex128"),
    ({"x": X, "y": Y[1:]}, "one label for each of 10"),
    ({"x": X, "y": X}, "not one-hot"),
    ({"x": X, "y": Y + 1, "class_names": ["a", "b"]}, "no name for '2'"),
    ({"x": X, "y": Y, "feature_names": ["a"]}, "1 feature_names for 3"),
    ({"x": X, "y": np.where(Y, np.nan, Y)}, "row 1.*label is 'nan'"),
    ({"x": np.where(X == 0.5, -np.inf, X), "y": Y}, "row 1, column 2.*-inf"),
    ({"x": np.where(X == 0.5, np.inf, X), "y": Y}, "--spike-times"),
    ({"a": X, "b": X}, "not clear which of 'a', 'b'"),
    ({"x_train": X, "y_train": Y, "x_test": X}, "test set needs labels"),
    ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 1}, "'2' is none of the classes"),
    ({}, "from 1 to"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_unclear_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(ValueError, match=rf"cannot read .*data\.np[yz]: .*{message}"):
        load_data(saved(content))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(saved, tmp_path):
    trap = Trap(tmp_path / "unpickled")
    objects = np.array([trap] * 10)
    for content in (objects, {"x": X, "y": objects}):
        with pytest.raises(ValueError, match="never unpickled"):
            load_data(saved(content))
    assert len(load_data(saved({"x": X, "y": Y, "notes": objects})).test) == 2
    for name in ("a.npy", "a.npz", "a.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
        with pytest.raises(ValueError, match="cannot read"):
            load_data(tmp_path / name)
    assert not trap.path.exists()
    pickle.loads(pickle.dumps(trap))
    assert trap.path.exists()


def test_a_method_of_compression_without_a_bound_is_refused(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write(saved(X), "x.npy")
    with pytest.raises(ValueError, match="not packed as numpy"):
        load_data(tmp_path / "a.npz")
