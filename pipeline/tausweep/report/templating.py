"""Renders the pages. Every value is escaped, so that text from models and files stays text."""

import functools
from typing import Any

import jinja2

from tausweep.report import wording


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tausweep.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"dollars": wording.dollars, "number": "{:,}".format}
    return templates


def render(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode(errors="replace")
