"""Data sets, training and experiments."""

from firstspike.lab.checkpoint import Epoch
from firstspike.lab.dataset import Dataset, Samples
from firstspike.lab.ranks import Ranks, joined_ranks
from firstspike.lab.settings import Architecture, Recipe
from firstspike.lab.sources import load_data
from firstspike.lab.training import DivergedError, Training, accuracy, new_network, train
from firstspike.lab.yin_yang import yin_yang

__all__ = [
    "Architecture",
    "Dataset",
    "DivergedError",
    "Epoch",
    "Ranks",
    "Recipe",
    "Samples",
    "Training",
    "accuracy",
    "joined_ranks",
    "load_data",
    "new_network",
    "train",
    "yin_yang",
]
