"""What skl2onnx writes, against scikit-learn's own answers."""

import json
import warnings

import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import LinearSVC

import firstspike as fs

X, KINDS = load_iris(return_X_y=True)
LABELS = {"words": np.array(["sé", "ve", "vi"])[KINDS], "two": 5 + 2 * (KINDS == 2)}


def network():
    return MLPClassifier(hidden_layer_sizes=(6, 5), solver="lbfgs", max_iter=15, random_state=0)


def some_columns():
    return ColumnTransformer([("scaled", MinMaxScaler(), [3, 0]), ("kept", "passthrough", [2])])


def exported(folder, labels, *steps, dtype=np.float32, **options):
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(*(step() for step in steps)).fit(X, labels)
        content = to_onnx(model if steps[1:] else model[0], X[:1].astype(dtype), options=options or None)
    (folder / "a.onnx").write_bytes(content.SerializeToString())
    return model, folder / "a.onnx"


@pytest.mark.parametrize("options", [{}, {"zipmap": False}])
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "steps", [(StandardScaler, network), (some_columns, network), (LogisticRegression,), (LinearSVC,)]
)
def test_a_classifier_keeps_its_scores_and_its_names(steps, labels, options, tmp_path):
    has_probabilities = LinearSVC not in steps
    model, path = exported(tmp_path, LABELS[labels], *steps, **(options if has_probabilities else {}))
    loaded = fs.load(path)
    expected = model.predict_proba(X) if has_probabilities else model.decision_function(X).reshape(150, -1)
    np.testing.assert_allclose(loaded(torch.tensor(X).float()).detach(), expected, atol=2e-5)
    assert loaded.legend.class_names == tuple(map(str, model.classes_))


def test_a_regressor(tmp_path):
    model, path = exported(tmp_path, X[:, :2] ** 2, StandardScaler, LinearRegression)
    np.testing.assert_allclose(fs.load(path)(torch.tensor(X).float()).detach(), model.predict(X), rtol=1e-5)


def test_a_classifier_of_two_classes_predicts_and_has_its_regions(run, tmp_path):
    model, path = exported(tmp_path, LABELS["two"], StandardScaler, network, dtype=np.float64, zipmap=False)
    np.savez(tmp_path / "iris.npz", x=X, y=LABELS["two"])
    document = json.loads(run("predict", path, "--data", tmp_path / "iris.npz", "--json")[1])
    assert [one["prediction"] for one in document["predictions"]] == list(map(str, model.predict(X)))
    hidden, states = model[0].transform(np.linspace(X[0], X[-1], 20_000)), []
    for weight, bias in zip(model[1].coefs_[:2], model[1].intercepts_, strict=False):
        states.append((hidden := np.maximum(hidden @ weight + bias, 0)) > 0)
    with pytest.warns(UserWarning, match="softmax"):
        assert fs.regions.line(fs.load(path), X[0], X[-1]).count == len(np.unique(np.hstack(states), axis=0))


def test_a_normalizer_of_the_inputs_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"Normalizer\) is not piecewise linear"):
        fs.load(exported(tmp_path, KINDS, lambda: Normalizer("l1"), network)[1])
