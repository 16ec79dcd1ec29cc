"""Options that are made from declared settings."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typer import Option

from firstspike._settings.declaration import Setting, settings_of
from firstspike._settings.training import check_finite

_SIZES = (tuple[int, ...], tuple[int, ...] | None)


def with_setting_options(*groups: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command an option for each setting of these dataclasses, in place of its parameter `settings`.

    The command gets a dictionary of only those settings that the user gave.
    """
    declared = [one for group in groups for one in settings_of(group)]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signature, parameters = inspect.signature(command), []
        for parameter in signature.parameters.values():
            parameters += map(_parameter, declared) if parameter.name == "settings" else [parameter]
        parameters = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]

        def with_options(**arguments: Any) -> None:
            others = {key: arguments[key] for key in signature.parameters if key != "settings"}
            command(settings=_given(declared, arguments), **others)

        with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
        vars(with_options)["__signature__"] = signature.replace(parameters=parameters)
        with_options.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_options

    return decorate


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
