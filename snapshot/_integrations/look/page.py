"""Overviews as HTML that needs no script and no other file."""

import functools
from typing import Any

import jinja2
from humanize import naturalsize

from snapshot._integrations.look import overview as words
from snapshot._integrations.look.cells import text
from snapshot._integrations.look.overview import Overview


@functools.cache
def _macros() -> Any:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["words"] = words
    environment.filters |= {"text": text, "size": naturalsize, "percent": words.percent, "counted": words.counted}
    return environment.get_template("page.html").module


def render(macro: str, *arguments: object) -> str:
    return str(getattr(_macros(), macro)(*arguments))


def description_html(overview: Overview) -> str:
    return render("description", overview)
