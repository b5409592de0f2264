"""One self-contained page, with no script and no request."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..core.sizes import format_size
from .blocks import Section, inert
from .plot import Plot


def render(title: str, sections: list[Section]) -> str:
    def finalize(value: object) -> object:
        return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("page.html.j2")
    return template.render(
        title=title, sections=sections, Plot=Plot, size=format_size, kind=lambda b: type(b).__name__
    )
