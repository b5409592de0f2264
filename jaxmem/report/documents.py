"""A record, or a pair of them, as a document."""

from typing import Literal

from ..diagnose.job_folder import Ranks
from ..record.store import Opened
from . import compare, full, ranks

Format = Literal["html", "md"]


def document(first: Opened | Ranks, second: Opened | None, form: Format) -> str:
    from . import html, markdown

    if isinstance(first, Ranks):
        job = next(iter(first.records.values())).record.job
        title, sections = f"jaxmem, {first.count} ranks: {job}", ranks.sections(first)
    elif second:
        title, sections = "jaxmem comparison", compare.sections(first.record, second.record)
    else:
        title, sections = f"jaxmem {first.record.kind}: {first.record.job}", full.sections(first)
    return html.render(title, sections) if form == "html" else markdown.render(title, sections)
