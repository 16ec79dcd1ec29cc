"""Data sets, training and experiments."""

from firstspike.lab.augmentation import Shift
from firstspike.lab.checkpoint import Epoch
from firstspike.lab.dataset import Dataset, Inputs, Samples
from firstspike.lab.prediction import Predictions, predict
from firstspike.lab.ranks import Ranks, joined_ranks
from firstspike.lab.settings import Architecture, Recipe
from firstspike.lab.sources import load_data, load_inputs
from firstspike.lab.tables.table import Reading
from firstspike.lab.training import DivergedError, Training, accuracy, new_network, train
from firstspike.lab.yin_yang import yin_yang
from firstspike.lab.yin_yang_training import train_yin_yang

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
    "joined_ranks",
    "load_data",
    "load_inputs",
    "new_network",
    "predict",
    "train",
    "train_yin_yang",
    "yin_yang",
]
