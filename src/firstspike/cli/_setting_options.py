"""Options that are made from declared settings."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from typer import Option

from firstspike._settings.declaration import Setting, settings_of
from firstspike._settings.training import check_finite
from firstspike.cli._option_groups import Command, with_option_group

_SIZES = (tuple[int, ...], tuple[int, ...] | None)


def with_setting_options(*groups: type) -> Callable[[Command], Command]:
    """Give a command an option for each setting of these dataclasses, in place of its parameter `settings`.

    The command gets a dictionary of only those settings that the user gave.
    """
    declared = [one for group in groups for one in settings_of(group)]
    options = [_parameter(one) for one in declared]
    return lambda command: with_option_group(command, "settings", options, partial(_given, declared))


def _parameter(setting: Setting) -> inspect.Parameter:
    """An option that is None unless it is given."""
    kind, default, metavar = setting.type, setting.default, None
    if kind in _SIZES:
        kind, default, metavar = str, default and "x".join(map(str, default)), "SIZES"
    # A switch that is off by default needs no --no-NAME.
    names = [_flag(setting)] if default is False else []
    shown = "" if default is None or default is False else f"  [default: {default}]"
    option = Option(*names, help=setting.help + shown, metavar=metavar)
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _given(declared: list[Setting], arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = {}
    for setting in declared:
        if (value := arguments[setting.name]) is not None:
            given[setting.name] = _sizes(_flag(setting), value) if setting.type in _SIZES else value
            check_finite(setting.name, value)
            setting.check(given[setting.name], _flag(setting))
    return given


def _flag(setting: Setting) -> str:
    return "--" + setting.name.replace("_", "-")


def _sizes(flag: str, text: str) -> tuple[int, ...]:
    words = re.split(r"[\s,x×*]+", text.lower().strip(" ()[]"))
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"{flag} must be sizes such as 3x32x32, not {text!r}")
    return tuple(map(int, words))
