"""Data sets by name, file or folder."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from torch import nn

from firstspike._graph.description import Description
from firstspike._graph.image_layout import ImageShape, has_channels
from firstspike._graph.legend import Legend, legend_of
from firstspike._graph.reading import read, read_at
from firstspike.lab._data.dataset import Dataset, Inputs, in_layout
from firstspike.lab._data.download import DOWNLOADS, downloaded_folder
from firstspike.lab._data.image_files import PIXELS, has_images, read_folder, refuse_pickled_cifar, samples
from firstspike.lab._data.network_layout import network_layout
from firstspike.lab._data.reading import Reading, Source, options_in_python
from firstspike.lab._data.tables.files import SUFFIXES, table_files

_DIGITS_TEST_SAMPLES = 360


@options_in_python()
def load_data(source: Source, reading: Reading | None = None) -> Dataset:
    """A data set for training: by name, from a file or a folder, or from a data frame or a pair `(x, y)`.

    `digits` comes with scikit-learn. `mnist`, `fashion-mnist` and `cifar10` are downloaded once, into
    the folder in `FIRSTSPIKE_DATA` or else the user's cache. A file is Parquet, NPY, NPZ, ARFF or `.xlsx`,
    and under any other suffix a text table, gzipped or not. A folder holds a folder of PNG or JPEG images for
    each class, IDX or CIFAR-10 binary files, arrays, or a training and a test table. Without a test set, a
    fifth of each class is held out. Rows that share an identifier such as `patient_id`, and copies of a row,
    stay on one side of that split.

    The source may also be any `Dataset` of torch, torchvision or tonic, or a pair of them for training and
    test. Each item is read once. tonic's structured arrays become `Events`, and so do a table's columns or a
    file's arrays that are named `sample`, `time` and `input`.

    A missing number becomes the median of its column, and a column of words gets an input for each of
    them. Both are learned from the training rows alone, kept in the `legend` and told in the `notes`.
    """
    reading = reading or Reading()
    if tables := _tables(source, reading):
        from firstspike.lab._data.tables.training_table import read_dataset

        return read_dataset(tables, _name(source), reading)
    return _images(source, reading)


def _images(source: Source, reading: Reading, *, to_train: bool = True) -> Dataset:
    if reading != Reading(split=reading.split):
        raise ValueError(f"{source} is a set of images, and the options for tables do not apply to it")
    if (name := _known_name(source)) is None:
        return read_folder(Path(source).expanduser(), _name(source), reading.split, to_train=to_train)
    return _digits() if name == "digits" else read_folder(downloaded_folder(name), name, to_train=to_train)


@options_in_python()
def load_inputs(source: Source, network: nn.Module, reading: Reading | None = None) -> Inputs:
    """Samples for a network, from any source of `load_data`: its test set if it has one, or else every row.

    Columns and classes are matched by name to the network's legend, which also fills gaps and encodes
    categories. Images are put in the network's layout, with their channels first or last. Labels may be
    absent, so one array will do. A network that starts with a spiking layer takes spike times, so an empty
    cell is a spike that never comes.
    """
    reading = reading or Reading()
    if not (sources := _tables(source, reading)):
        # Turning all the training images into floats would take longer than a pass over the test set.
        return _image_inputs(_images(source, reading, to_train=False), network)
    from firstspike.lab._data.events.datasets import event_inputs
    from firstspike.lab._data.tables.inputs import naming, read_tables, table_inputs

    *training, (file, table) = read_tables(sources[-1:], reading, legend_of(network))
    if table.recordings or legend_of(network).input_kind == "events":
        with naming(file):
            inputs = event_inputs(table, _name(source), reading, network)
    else:
        legend, description = _described(network, table.sample_shape)
        spiking = description.layers[0].spikes
        if reading.spike_times and not spiking:
            raise ValueError(
                "--spike-times needs a network that starts with a spiking layer, and this does not"
            )
        if spiking and legend.input_kind in (None, "times"):
            reading = replace(reading, spike_times=True)
        classes = legend.names_of_classes(description.decider.class_count)
        with naming(file):
            inputs = table_inputs(table, _name(source), reading, legend, description.inputs, classes)
    # A network may have been trained on what is now passed as the test set.
    is_test_set = (bool(training) or len(sources) > 1) and inputs.is_held_out is None
    return replace(inputs, is_test_set=is_test_set)


def _image_inputs(data: Dataset, network: nn.Module) -> Inputs:
    legend, description = _described(network, data.sample_shape or (data.features,))
    if data.features != description.inputs:
        raise ValueError(
            f"the network takes {description.inputs} inputs, but {data.name} has {data.features} features"
        )
    if legend.input_kind not in (None, "pixels"):
        raise ValueError(f"the network was not trained on pixels divided by 255, as {data.name} has them")
    test = in_layout(data.test, legend.image_shape or data.sample_shape)
    # Images with the labels 1 to 26, say, have them at outputs 0 to 25, and so may a network.
    labels = test.labels + int((data.legend.class_names or "0")[0])
    classes = legend.names_of_classes(description.decider.class_count)
    if legend.class_names and all(map(str.isdecimal, classes)):
        places = {int(name): place for place, name in enumerate(classes)}
        labels = labels.new_tensor([places.get(label, -1) for label in labels.tolist()])
    return Inputs(data.name, test.x, labels, is_test_set=True, image_shape=test.image_shape)


def _described(network: nn.Module, shape: ImageShape | None) -> tuple[Legend, Description]:
    """The network's legend, with the layout in which it takes samples of this shape, and its graph."""
    layout = network_layout(network, shape)
    if layout is None and has_channels(shape):
        warnings.warn(
            f"the network does not say whether channels come first or last, so it gets the samples as they "
            f"are, {list(shape or ())}; an image_shape in its legend would say so",
            stacklevel=4,
        )
    # Images show the size of the input, which a convolutional module does not.
    graph = read_at(network, taken) if (taken := layout or shape) else read(network)
    return replace(legend_of(network), image_shape=layout), graph.description


def _known_name(source: Source) -> str | None:
    name = (
        source.lower().replace("_", "-").replace("cifar-10", "cifar10") if isinstance(source, str) else None
    )
    return name if name in ("digits", *DOWNLOADS) else None


def _name(source: Source) -> str:
    if not isinstance(source, str | os.PathLike):
        return "the data"
    return Path(os.path.abspath(Path(source).expanduser())).name


def _tables(source: Source, reading: Reading) -> list[Source]:
    """The files or objects that hold a source's tables. The list is empty for IDX and CIFAR-10 files."""
    if not isinstance(reading, Reading):
        raise ValueError("reading must be a Reading; pass inputs and labels as one pair, (x, y)")
    tables = [source]
    if known := _known_name(source):
        tables = []
    elif isinstance(source, str | os.PathLike):
        if not (path := Path(source).expanduser()).exists():
            raise ValueError(
                f"data must be digits, {', '.join(DOWNLOADS)}, a file or a folder, and {source} is none"
            )
        if path.suffix.lower() not in SUFFIXES and path.is_file():
            refuse_pickled_cifar(path)
        tables = [*_tables_in(path)] if path.is_dir() else [path]
    else:
        from firstspike.lab._data.torch_datasets import datasets_in

        tables = datasets_in(source) or tables
    if reading.split is not None and (tables or known):
        raise ValueError("--split chooses among the data sets in a folder of IDX files, and this is none")
    return tables


def _tables_in(folder: Path) -> list[Path]:
    if has_images(folder, levels=1):
        return []
    if (tables := table_files(folder)) or has_images(folder):
        return tables
    from firstspike.lab._data.tables.pictures import has_pictures, picture_folders

    return picture_folders(folder) if has_pictures(folder) else []


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    parts = samples(*load_digits(return_X_y=True)).split(_DIGITS_TEST_SAMPLES)
    return Dataset("digits", *parts, PIXELS, sample_shape=(8, 8))
