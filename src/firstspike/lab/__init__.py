"""Data sets, training and experiments."""

from firstspike._settings.training import Architecture, Recipe
from firstspike.lab._data.dataset import Dataset, Inputs, Samples
from firstspike.lab._data.events.recordings import collate_events
from firstspike.lab._data.reading import Reading
from firstspike.lab._data.sources import load_data, load_inputs
from firstspike.lab._data.yin_yang import yin_yang
from firstspike.lab._training.augmentation import Shift
from firstspike.lab._training.checkpoint import Epoch
from firstspike.lab._training.loop import DivergedError, Training, accuracy, new_network, train
from firstspike.lab._training.losses import certified_loss
from firstspike.lab._training.prediction import Predictions, predict
from firstspike.lab._training.ranks import Ranks, joined_ranks, run_ranks
from firstspike.lab._training.yin_yang import train_yin_yang

__all__ = [
    "Architecture",
    "Dataset",
    "DivergedError",
    "Epoch",
    "Inputs",
    "Predictions",
    "Ranks",
    "Reading",
    "Recipe",
    "Samples",
    "Shift",
    "Training",
    "accuracy",
    "certified_loss",
    "collate_events",
    "joined_ranks",
    "load_data",
    "load_inputs",
    "new_network",
    "predict",
    "run_ranks",
    "train",
    "train_yin_yang",
    "yin_yang",
]
