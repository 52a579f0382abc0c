"""Options that several commands share, and the reading of `key=value`."""

import json
from collections.abc import Callable
from typing import Any

import click

Callback = Callable[[click.Context, click.Parameter, tuple[str, ...]], dict[str, Any]]


def pairs(parse: Callable[[str], Any] = str, nested: bool = False) -> Callback:
    """A callback that makes a dict of a repeated option. Its errors never quote what was typed: it may be a secret."""

    def collect(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
        collected: dict[str, Any] = {}
        for pair in given:
            key, equals, text = pair.partition("=")
            *parents, last = names = key.split(".") if nested else [key]
            if not equals or not all(names):
                raise click.BadParameter("write it as key=value.")
            holder = collected
            for parent in parents:
                holder = holder.setdefault(parent, {})
                if not isinstance(holder, dict):
                    raise click.BadParameter(f"{parent!r} is given both a value and keys of its own.")
            if last in holder:
                raise click.BadParameter(f"{key!r} is given twice.")
            holder[last] = parse(text)
        return collected

    return collect


def json_or_text(text: str) -> Any:
    """Text such as `1.10`, `12e3` or `NaN` stays text, since a number would not give it back."""
    try:
        value = json.loads(text)
        spelled = json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    return text if isinstance(value, int | float) and spelled != text else value


def version_or_tag(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def given(**options: Any) -> dict[str, Any]:
    """Leave out what the user did, so that the library's defaults are the only ones."""
    return {name: value for name, value in options.items() if value is not None}


def at_most_one(**flags: object) -> str | None:
    chosen = [name for name, value in flags.items() if value]
    if len(chosen) > 1:
        raise click.UsageError(f"{flag(chosen[0])} and {flag(chosen[1])} cannot be used together.")
    return chosen[0] if chosen else None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


storage_option = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda *arguments: pairs(json_or_text, nested=True)(*arguments) or None,
    help="A setting for fsspec. Values may be JSON, and dotted keys nest. Repeatable.",
)
timeout_option = click.option("--timeout", type=float, metavar="SECONDS", help="The longest wait without progress.")
