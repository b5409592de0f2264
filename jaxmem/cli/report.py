from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import BadInput, unknown
from .shared import option


def report(
    record: Annotated[
        Path,
        typer.Argument(metavar="RECORD", help="A record's folder, or the folder of a job's ranks."),
    ],
    other: Annotated[
        Path | None,
        typer.Argument(metavar="[OTHER]", help="A second record, to compare with the first."),
    ] = None,
    form: Annotated[
        str | None,
        option("html or md. Default: by --out's ending, else html.", "FORMAT", "--format"),
    ] = None,
    out: Annotated[
        Path | None,
        option(
            "Where to write; - for stdout. Default: HTML goes into the record's folder, Markdown to stdout.",
            "FILE",
        ),
    ] = None,
) -> None:
    """Draw a record as one HTML file or as Markdown, or compare two."""
    from ..diagnose.job_folder import open_ranks
    from ..record.recorder import write_whole
    from ..record.store import open_record
    from ..report.blocks import inert
    from ..report.documents import document

    form = (form or ("md" if out and out.suffix.lower() == ".md" else "html")).lower()
    if form not in ("html", "md"):
        raise unknown("format", form, ("html", "md"))
    first = (None if other else open_ranks(record)) or open_record(record)
    second = open_record(other) if other else None
    text = document(first, second, "html" if form == "html" else "md")
    if str(out) == "-" or (out is None and form == "md"):
        print(text, end="")
        return
    path = out or (second or first).folder / ("comparison.html" if second else "report.html")
    if path.name in ("record.json", "safe.yaml", "policy.pkl"):
        raise BadInput(f"{path} is part of a record. Name another file with --out.")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_text(text, "utf-8")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, text.encode())
    except OSError as error:
        raise BadInput(
            f"Cannot write {path}: {error.strerror}. Name another file with --out."
        ) from None
    print(f"Wrote {inert(str(path))}")
