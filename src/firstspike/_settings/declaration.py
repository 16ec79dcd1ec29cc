"""How a setting is declared: as one field of a dataclass, with its type, default, help and limit.

The check of a value, the class's documentation, the option of `firstspike train` and the key in a sweep file
all come from that field.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

Value = TypeVar("Value")
Class = TypeVar("Class", bound=type)


class Limit(NamedTuple):
    """The values that a setting may take."""

    allows: Callable[[Any], bool]
    wording: str
    """Completes the sentence "The setting must be ..."."""


def at_least(least: int) -> Limit:
    return Limit(lambda value: least <= value < math.inf, f"at least {least}")


def between(least: int, most: int) -> Limit:
    return Limit(lambda value: least <= value <= most, f"from {least} to {most:,}")


POSITIVE = Limit(lambda value: 0 < value < math.inf, "finite and above zero")
POSITIVE_OR_INFINITE = Limit(lambda value: value > 0, "above zero")
SHARE = Limit(lambda value: 0 <= value < 1, "at least 0 and below 1")


@dataclass(frozen=True)
class Setting:
    """One declared setting."""

    name: str
    type: Any
    default: Any
    help: str
    limit: Limit | None

    def check(self, value: Any, called: str) -> None:
        """Refuse a bad value, under the name that the user typed. None passes if it is the default."""
        if get_origin(self.type) is Literal and value not in get_args(self.type):
            raise ValueError(f"{called} must be one of {', '.join(get_args(self.type))}, not {value!r}")
        if self.limit and not (value is None and self.default is None) and not self.limit.allows(value):
            raise ValueError(f"{called} must be {self.limit.wording}, not {value!r}")


def setting(default: Value, help: str, limit: Limit | None = None) -> Value:
    """Declare a field of a dataclass as a setting. If the default is None, `help` says what happens then."""
    return field(default=default, metadata={"help": help, "limit": limit})


def settings_of(group: Any) -> list[Setting]:
    """The settings of a dataclass, or of an instance of one."""
    return [Setting(one.name, one.type, one.default, **one.metadata) for one in fields(group)]


def check_settings(group: Any) -> None:
    for one in settings_of(group):
        one.check(getattr(group, one.name), one.name)


def documented(group: Class) -> Class:
    """Add the help of each setting to the docstring of its dataclass."""
    entries = "".join(f"\n    {one.name}: {one.help}" for one in settings_of(group))
    group.__doc__ = f"{inspect.cleandoc(group.__doc__ or '')}\n\nArgs:{entries}"
    return group
