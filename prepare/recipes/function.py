"""Makes a recipe into its public function, whose arguments are the recipe's settings."""

import inspect
import textwrap
from collections.abc import Callable
from typing import ParamSpec, cast, get_args, get_origin

from prepare.engine.recipe import AnyRecipe
from prepare.engine.result import Result
from prepare.engine.run import run
from prepare.layouts import layout_named
from prepare.settings import Declaration, Setting, in_order_of_use

Settings = ParamSpec("Settings")

_RESULTS = """
Returns:
    `outputs` (each with `path`, `split`, `format`, `status`, `reason`, `samples` and `bytes`),
    `skipped`, `summary` and `seconds`.

Raises:
    DataError: The source is missing or holds bad data.
    ValueError: A setting is not allowed.
    OSError: The outputs cannot be written, or a worker died.
"""


def _argument_text(name: str, declaration: Declaration) -> str:
    text = f"{name}: {declaration.help}"
    if declaration.choices:
        some = "Some" if declaration.is_repeatable else "One"
        text += f" {some} of {', '.join(map(repr, declaration.choices))}."
    if declaration.usual:
        text += f" Default: {declaration.usual}."
    return textwrap.fill(text, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)


def public_function(name: str, recipe: Callable[Settings, AnyRecipe]) -> Callable[Settings, Result]:
    """It must be kept under `name` in the recipe's module, where pickle looks for it."""

    def function(*arguments: Settings.args, **keywords: Settings.kwargs) -> Result:
        settings = recipe(*arguments, **keywords)
        return run(name, settings, list(map(layout_named, settings.format)))

    parameters, lines = inspect.signature(recipe).parameters, []
    for setting in in_order_of_use(cast(type, recipe)):
        kind = setting.type
        function.__annotations__[setting.name] = (
            get_args(kind)[0] if get_origin(kind) is Setting else kind
        )
        lines.append(_argument_text(setting.name, setting.metadata[Declaration]))
    del function.__annotations__["arguments"], function.__annotations__["keywords"]
    signature = inspect.Signature(
        [
            parameters[n].replace(annotation=a)
            for n, a in function.__annotations__.items()
            if n != "return"
        ],
        return_annotation=Result,
    )
    vars(function)["__signature__"] = signature
    function.__name__ = function.__qualname__ = name
    function.__module__ = recipe.__module__
    function.__doc__ = "\n".join([f"{inspect.getdoc(recipe)}\n\nArgs:", *lines, _RESULTS])
    return function
