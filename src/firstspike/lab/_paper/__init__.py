"""The experiments of Singh, Montúfar and Kutyniok, with exact counts beside their sampled ones."""

from firstspike.lab._paper.experiments import EXPERIMENTS, Reproduction, check_outputs, reproduce
from firstspike.lab._paper.sizes import FULL, QUICK, SMOKE, Size

__all__ = ["EXPERIMENTS", "FULL", "QUICK", "SMOKE", "Reproduction", "Size", "check_outputs", "reproduce"]
