"""A record, or a pair of them, as a document."""

from typing import Literal

from ..record.store import Opened
from . import compare, full

Format = Literal["html", "md"]


def document(first: Opened, second: Opened | None, form: Format) -> str:
    from . import html, markdown

    if second:
        title, sections = "jaxmem comparison", compare.sections(first.record, second.record)
    else:
        title, sections = f"jaxmem {first.record.kind}: {first.record.job}", full.sections(first)
    return html.render(title, sections) if form == "html" else markdown.render(title, sections)
