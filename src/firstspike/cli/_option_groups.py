"""One parameter of a command that stands for several options."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

Command = Callable[..., None]


def with_option_group(
    command: Command, name: str, options: Sequence[inspect.Parameter], gather: Callable[[dict[str, Any]], Any]
) -> Command:
    """The command with `options` in place of its parameter `name`.

    `gather` makes that parameter's value from the values of all the command's options.
    """
    signature, parameters = inspect.signature(command), []
    for parameter in signature.parameters.values():
        given = options if parameter.name == name else [parameter]
        parameters += [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in given]

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        others = {key: arguments[key] for key in signature.parameters if key != name}
        command(**others, **{name: gather(arguments)})

    # Typer reads a command's options from these two.
    vars(with_options)["__signature__"] = signature.replace(parameters=parameters)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options
