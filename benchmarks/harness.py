"""What the benchmarks share: running the command or the plain trainer, and writing results."""

import contextlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxmem.machine import versions
from jaxmem.machine.host import Host
from jaxmem.record.model import Record
from jaxmem.record.store import open_record

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "reports" / "benchmarks"
TESTED = ROOT / "build" / "tested"
JAXMEM = [sys.executable, "-m", "jaxmem"]


@dataclass
class Done:
    status: int
    json: dict
    record: Record | None
    seconds: float
    timelines: dict


@contextlib.contextmanager
def scratch(folder=None, **environ):
    """Arguments for `subprocess` that keep a job's writes and cache in `folder`, or a new one."""
    with contextlib.nullcontext(folder) if folder else tempfile.TemporaryDirectory() as cwd:
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        # The hooks are tested once for each installation, so that is no part of a cold command.
        if not (marks := Path(cwd, ".cache", "jaxmem", "tested")).exists():
            TESTED.mkdir(parents=True, exist_ok=True)
            marks.parent.mkdir(parents=True, exist_ok=True)
            marks.symlink_to(TESTED)
        own = {"PYTHONPATH": path, "XDG_CACHE_HOME": str(marks.parents[1])}
        yield {"cwd": cwd, "env": {**os.environ, **own, **environ}}


def jaxmem(command, *words, folder=None, needs_a_verdict=True, **environ):
    with scratch(folder, **environ) as where:
        started = time.monotonic()
        argv = [*JAXMEM, command, "--json", *map(str, words)]
        done = subprocess.run(argv, capture_output=True, text=True, **where)
        seconds = time.monotonic() - started
        if done.returncode not in (0, 3, 4):
            raise RuntimeError(
                f"{argv} gave {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
            )
        printed = json.loads(done.stdout)
        opened = open_record(Path(where["cwd"], printed["record"]))
        record, timelines = opened.record, dict(opened.timelines)
    # The one `unknown` that is a result: a trial that ran well, and came too close to call.
    if needs_a_verdict and done.returncode == 4 and [it.outcome for it in record.trials] != ["ok"]:
        raise RuntimeError(f"{argv}: {printed['reason']}")
    return Done(done.returncode, printed, record, seconds, timelines)


def plain_command(case):
    return [sys.executable, "-m", "benchmarks.plain", json.dumps(asdict(case))]


def plain(case, **environ):
    with scratch(**environ) as where:
        started = time.monotonic()
        done = subprocess.run(plain_command(case), capture_output=True, text=True, **where)
    if done.returncode:
        raise RuntimeError(f"{case.name} failed:\n{done.stderr[-3000:]}")
    return {
        **json.loads(done.stdout.splitlines()[-1]),
        "seconds": round(time.monotonic() - started, 1),
    }


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = versions.installed()
    stack = ", ".join(
        f"{n} {installed[n]}" for n in ("python", "jax", "brax", "mujoco") if n in installed
    )
    return f"{model[1] if model else platform.machine()}; {Host().summary()}; {stack}"


def table(columns, rows):
    rule = ["---", *["--:"] * (len(columns) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (columns, rule, *rows))


def write(name, title, command, *parts, folder=RESULTS):
    folder.mkdir(parents=True, exist_ok=True)
    text = "\n\n".join([f"# {title}", f"`{command}` on: {hardware()}.", *parts]) + "\n"
    (folder / f"{name}.md").write_text(text)
    print(text)


def mib(size):
    return f"{size / 2**20:,.0f}"
