"""A job's folder, which holds a record for each rank."""

import contextlib
import datetime
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import BadInput
from ..record.store import RECORD, Opened, open_record


@dataclass
class Ranks:
    folder: Path
    records: dict[int, Opened]  # by rank, in order
    count: int

    @property
    def missing(self) -> list[int]:
        return [index for index in range(self.count) if index not in self.records]


def open_ranks(folder: Path) -> Ranks | None:
    """The ranks of the latest start of a job in `folder`. None if it is no job's folder."""
    if not folder.is_dir() or (folder / RECORD).exists():
        return None
    found = []
    for file in folder.glob(f"*/{RECORD}"):
        with contextlib.suppress(BadInput):  # the rank of a damaged record counts as missing
            opened = open_record(file.parent)
            if (index := _index(opened)) is not None:
                found.append((index, opened))
    if not found:
        return None
    found.sort(key=lambda pair: -started(pair[1]))
    newest, records = found[0][1], dict[int, Opened]()
    for index, opened in found:
        if _job(opened) != _job(newest):
            continue
        if index in records:  # an earlier start, which may have had a rank that this one lacks
            between = (started(opened) + started(newest)) / 2
            records = {n: it for n, it in records.items() if started(it) >= between}
            break
        records[index] = opened
    count = newest.record.rank.count if newest.record.rank else max(records) + 1
    return Ranks(folder, dict(sorted(records.items())), count)


def started(opened: Opened) -> float:
    """When its last run began, by its node's clock."""
    record = opened.record
    if record.runs and record.runs[-1].started:
        return record.runs[-1].started
    try:
        return datetime.datetime.fromisoformat(record.created).timestamp()
    except ValueError:
        return 0


def _index(opened: Opened) -> int | None:
    if opened.record.rank:
        return opened.record.rank.index
    named = re.search(r"(?:^|-)rank(\d{1,5})(?:-\d+)?$", opened.folder.name)  # the first release
    return int(named[1]) if named else None


def _job(opened: Opened) -> object:
    rank = opened.record.rank
    return opened.record.kind, rank and (rank.job, rank.count)
