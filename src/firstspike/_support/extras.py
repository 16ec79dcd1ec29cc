"""Importing a library that comes with an extra."""

from importlib import import_module
from types import ModuleType


def optional(name: str, extra: str = "nir") -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise ValueError(f"{error.name} is not installed: pip install 'firstspike[{extra}]'") from None
