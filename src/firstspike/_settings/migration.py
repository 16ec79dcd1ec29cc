"""How the settings that an earlier release stored are read today.

One rule covers every setting, now and to come: where a file does not state a setting, it had its default.
So a new setting needs no entry here, as long as its default does what the code did before.
"""

from collections.abc import Mapping
from typing import Any

_RECIPE_OF_0_1 = (
    *("epochs", "seed", "batch_size", "learning_rate", "gain_rate_factor", "gain_decay", "weight_decay"),
    *("label_smoothing", "schedule", "clip_norm", "input_dropout"),
)


def migrated(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a sweep's cell, complete and in one form, so that equal cells compare equal."""
    settings = {**defaults, **stored}
    # Only an all-spiking network drops inputs by default. Version 0.1 had none, and wrote that default as 0.
    if settings["model"] != "all-spiking" and settings["input_dropout"] is None:
        settings["input_dropout"] = 0.0
    # Before version 0.3, False was the default and left the choice to the model, as None does now.
    settings["signed"] = bool(settings["signed"])
    return settings


def recipe_in_a_name(recipe: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """The recipe as a checkpoint's name states it. A setting newer than 0.1 shows only if it was changed."""
    stated = (key for key, value in recipe.items() if key in _RECIPE_OF_0_1 or value != defaults[key])
    return f"Recipe({', '.join(f'{key}={recipe[key]!r}' for key in stated)})"
