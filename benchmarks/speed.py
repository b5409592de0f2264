"""jaxmem's time beside that of real runs. Run it on an idle machine.

Each measure is kept in `build/verdicts/`, so an interrupted run goes on where it stopped.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import psutil

from jaxmem.core.sizes import GIB

from .cases import TOY, Case
from .harness import JAXMEM, ROOT, jaxmem, mib, plain_command, scratch, table, write
from .outside import LARGE, OWN
from .script_jobs import JOBS, SCRIPTS
from .script_measures import call_seconds, estimate, truth, variables_of
from .script_report import Result
from .verdicts import CARD, PLUGIN, kept

BUDGET, MARGIN, CORES = 3 * GIB, 0.1, len(os.sched_getaffinity(0))
CONV = Case("a conv net", TOY, {"num_envs": 256, "batch_size": 64, "num_evals": 3}, {"conv": True})
SHORT = {"num_minibatches": 4, "unroll_length": 2, "episode_length": 4, "num_updates_per_batch": 1}
MJX = Case("an MJX env", "frozen-mlp", {**CONV.settings, **SHORT})
PHASES = ("starting", "compiling", "planning", "running", "other")
FIXED = (
    "scan",
    "own_names",
    "vocabulary",
    "long_context",
    "keras_fit",
    "training_flag",
    "shuffled_rollout",
)
CHECKED = ("classifier", "language-model", "autoencoder", "equinox-rnn", "flax-nnx")
METHOD = (
    "Each probe is on the CPU, under 3 GiB less 10%. Its baseline doubles from 16 and bisects to 3%."
    " Each of those runs is as short as a trial, has a fresh process, and is killed as soon as it is"
    " over. The other commands plan for a T4, unless they say otherwise. In the profiles, `starting` is"
    " importing and the first tracing, and `planning` is all that the job's Python does after that."
    " [What limits the speed](../../docs/architecture.md#what-limits-the-speed) gives the floors."
)


@dataclass(frozen=True)
class Probed:
    name: str
    words: list  # of its probe
    plain: Callable  # the command of a short real run, given a size and a folder
    multiple: int
    answer: Callable  # given the probe's JSON


def of_a_trainer(case):
    def plain(envs, _):
        """Two epochs of two steps, as a trial has."""
        sizes = {"num_envs": envs, "batch_size": envs // 4, "num_timesteps": 8 * envs}
        return plain_command(replace(case, settings={**case.settings, **sizes}))

    words = [*case.words, "--vary", "batch_size"]
    return Probed(case.name, words, plain, 4, lambda it: it["safe"]["settings"]["num_envs"])


def of_a_constant(path):
    def plain(batch, folder):
        Path(folder, path.name).write_text(path.read_text().replace("256, 24,", f"256, {batch},"))
        return [sys.executable, path.name]

    words = ["--vary", "BATCH", "--", sys.executable, path]
    return Probed(
        "a script's constant", words, plain, 1, lambda it: it["safe"]["settings"]["BATCH"]
    )


PROBED = [of_a_trainer(CONV), of_a_trainer(MJX), of_a_constant(SCRIPTS / "language_model.py")]


def real_run(job, size):
    """Whether it stays within the budget less the margin, and the seconds."""
    started, fits = time.monotonic(), True
    with scratch() as where:
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = psutil.Popen(job.plain(size, where["cwd"]), **quiet, **where)
        while process.poll() is None:
            if process.memory_info().rss > BUDGET * (1 - MARGIN):
                fits = False
                process.kill()
            time.sleep(0.02)
    assert not fits or process.returncode == 0
    return fits, time.monotonic() - started


def baseline(job):
    """The answer, the number of runs, and their seconds."""
    low, high, times, unit = 0, None, {}, job.multiple
    while high is None or high > max(1.03 * low, low + unit):
        size = (2 * low or 16) if high is None else (low + high) // (2 * unit) * unit
        fits, times[size] = real_run(job, size)
        low, high = (size, high) if fits else (low, size)
    return low, len(times), sum(times.values())


def phases(done):
    """Where the seconds of a command went. Its runs may overlap."""
    rows, first = [], min(run.started for run in done.record.runs)
    for run in sorted(done.record.runs, key=lambda it: it.started):
        spent, timeline = Counter(), done.timelines[run.name]
        marks = [(0, "starting"), *((t, phase.doing) for t, phase in timeline.phases)]
        for (start, doing), (end, _) in pairwise([*marks, (run.seconds, "")]):
            spent[doing if doing in PHASES else "other"] += end - start
        seconds = run.started - first, run.seconds, *(spent[it] for it in PHASES)
        rows.append([run.name, *(f"{it:.1f}" for it in seconds)])
    return table(["run", "begins at", "seconds", *PHASES], rows)


def probe(job):
    theirs, count, total = kept(f"speed-baseline-{job.name}", lambda: baseline(job))
    done = jaxmem("probe", "--host-memory", BUDGET, *job.words)
    ours, runs = job.answer(done.json), done.record.runs
    assert done.json["safe"]["verified"]
    floor = runs[0].seconds + done.record.trials[-1].seconds
    what = f"Doubling and bisection, over a cold verified probe: {job.name}"
    return [row(what, "8", total, done.seconds)], [
        f"## A probe of {job.name}",
        f"The baseline makes {count} runs and finds {theirs:,}. The probe finds {ours:,}"
        f" ({ours / theirs - 1:+.1%}; target: within 5%). Its first plan and its trial take"
        f" {floor:.0f} s, so no probe that makes both can do better than {total / floor:.1f}.",
        phases(done),
    ]


def scripts():
    """`make bench-dry-run` keeps these measurements too."""
    results = [Result(job, "pinned", truth(job, "pinned"), estimate(job, "pinned")) for job in JOBS]
    ratios = {it.job.name: it.slowness for it in results if it.ran and it.estimated}
    what = f"Cold dry runs of {len(ratios)} scripts, over their own imports and compilation"
    rows = [
        [
            it.job.name,
            *(f"{n:.1f}" for n in (it.truth["preparing"], it.estimate["seconds"], it.slowness)),
        ]
        for it in results
        if it.job.name in ratios
    ]
    worst = next(it for it in JOBS if it.name == max(ratios, key=ratios.get))
    words = ["--no-cache", "--", sys.executable, *worst.words()]
    return [spread(what, "median 1.3, worst 2", ratios)], [
        "## Cold dry runs",
        table(["script", "its imports and compilation, s", "`estimate`, s", "ratio"], rows),
        f"The runs of another `estimate` of `{worst.name}`:",
        phases(jaxmem("estimate", *words, **variables_of(worst, "pinned"))),
    ]


def repeated():
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (jaxmem("check", MJX.job, folder=folder) for _ in range(2))
    assert warm.record.point.cached
    found = row("Cold `check` of an MJX job, over a repeated one", "3", cold.seconds, warm.seconds)
    text = (
        f"Of `{MJX.job}`, cold and then repeated. What remains is the job's own importing, tracing and"
        f" lowering. The host's peak is {mib(cold.record.point.host.bytes)} MiB, and then"
        f" {mib(warm.record.point.host.bytes)}."
    )
    return [found], ["## A repeated check", text, phases(cold), phases(warm)]


def for_a_card(command, program, size, devices=CARD, edit=("", "")):
    environ = variables_of(program, "pinned") | getattr(program, "environ", {})
    environ["PYTHONPATH"] = os.pathsep.join([environ.get("PYTHONPATH", str(ROOT)), PLUGIN])
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, *program.words()] if size is None else program.place(folder, size)
        if edit[0]:
            (script := Path(folder, words[1])).write_text(script.read_text().replace(*edit))
        words = [*devices, "--", *words]
        return jaxmem(command, *words, folder=folder, needs_a_verdict=False, **environ)


def spread(what, target, ratios):
    worst = max(ratios, key=ratios.get)
    found = f"median {statistics.median(ratios.values()):.1f}, worst {ratios[worst]:.1f} ({worst})"
    return [what, target, found, ""]


def fixes():
    programs = [it for it in OWN if it.name in FIXED]
    done = {it.name: [for_a_card(name, it, LARGE) for name in ("check", "fix")] for it in programs}
    ratios = {name: fix.seconds / check.seconds for name, (check, fix) in done.items()}
    assert all(fix.json["verdict"] == "fits" for _, fix in done.values())
    rows = [
        [
            name,
            f"{check.seconds:.1f}",
            f"{fix.seconds:.1f}",
            len(fix.record.runs),
            f"{ratios[name]:.1f}",
        ]
        for name, (check, fix) in done.items()
    ]
    return [
        spread(f"`fix` of {len(done)} jobs, over their `check`", "median 2, worst 3", ratios)
    ], [
        "## `fix`",
        table(["job", "`check`, s", "`fix`, s", "its runs", "ratio"], rows),
        f"The runs of `{(worst := max(ratios, key=ratios.get))}`:",
        phases(done[worst][1]),
    ]


def checks():
    done = {it.name: for_a_card("check", it, None) for it in JOBS if it.name in CHECKED}
    keras = next(it for it in OWN if it.name == "keras_fit")
    done["keras_fit"] = for_a_card(
        "check", keras, LARGE, edit=("BATCH_SIZE = 256", "BATCH_SIZE = 32")
    )
    assert all(it.json["verdict"] == "fits" for it in done.values())
    ratios = {name: it.seconds / first_pass(it) for name, it in done.items()}
    what = f"A whole `check` of {len(done)} jobs that fit, over its first pass"
    worst = max(ratios, key=ratios.get)
    return [spread(what, "worst 2", ratios)], [f"## A `check` of `{worst}`", phases(done[worst])]


def first_pass(done):
    return next(it.seconds for it in done.record.runs if it.ending.completed and "plan" in it.name)


def for_cards():
    job = next(it for it in JOBS if it.name == "language-model")
    cards = "t4", "l4", "h100"
    *alone, three = (
        for_a_card("check", job, None, ["--device", it]) for it in (*cards, ",".join(cards))
    )
    assert all(it.json["verdict"] == "fits" for it in (*alone, three))
    one, work = alone[0].seconds, sum(map(first_pass, alone))
    return [row("Three cards, over one", "1.5", three.seconds, one)], [
        "## Three cards",
        f"Alone, the first passes of `{job.name}` for a T4, an L4 and an H100 take {work:.0f} s in all."
        f" Shared among {CORES} cores, that is {work / CORES / one:.1f} times the T4's whole `check`."
        " These are the runs of each card alone:",
        *map(phases, alone),
    ]


def tests():
    with tempfile.NamedTemporaryFile() as report:
        started, environ = time.monotonic(), {"PYTEST_ADDOPTS": f"--junitxml={report.name}"}
        subprocess.run(["make", "test"], cwd=ROOT, env=os.environ | environ, check=True)
        minutes, by_file = (time.monotonic() - started) / 60, Counter()
        cases = list(ElementTree.parse(report).iter("testcase"))
    for case in cases:
        by_file[case.get("classname")] += float(case.get("time"))
    slow = [took for it in cases if (took := float(it.get("time"))) > 1]
    return [["`make test`, in minutes", "6", f"{minutes:.1f}", ""]], [
        "## `make test`",
        f"Of {len(cases):,} tests, {len(slow)} take over a second. Those start JAX or compile, and take"
        f" {sum(slow) / by_file.total():.0%} of the time. Shared among {CORES} cores, they alone take"
        f" {sum(slow) / CORES / 60:.1f} minutes. The slowest files:",
        table(["file", "seconds"], [[name, f"{it:.0f}"] for name, it in by_file.most_common(6)]),
    ]


def skipped_call():
    what = "A skipped call with a state of 32 arrays, from loops of 100 and 10,100"
    return [[what, "0.5 ms", f"{call_seconds(32) * 1000:.2f} ms", ""]], []


def row(what, target, over, under):
    return [what, target, f"{over / under:.1f}", f"{over:.0f} / {under:.0f}"]


def start_up():
    def seconds_of(words):
        started = time.monotonic()
        subprocess.run([*JAXMEM, *words], input=b"Killed\n", capture_output=True, check=True)
        return time.monotonic() - started

    rows = [
        [f"`{' '.join(words)}`", f"{statistics.median(seconds_of(words) for _ in range(5)):.2f}"]
        for words in (["--help"], ["list"], ["explain", "-"])
    ]
    return "## Start-up", table(["command", "seconds, median of 5 (target: 1)"], rows)


MEASURES = {
    **{f"probe of {job.name}": partial(probe, job) for job in PROBED},
    **{
        it.__name__: it for it in (fixes, checks, scripts, repeated, for_cards, skipped_call, tests)
    },
}


def main():
    found = [
        kept(f"speed-{name}", measure) or ([[f"`{name}`", "", "not measured", ""]], [])
        for name, measure in MEASURES.items()
    ]
    rows, parts = ([it for pair in found for it in pair[n]] for n in (0, 1))
    targets = table(["measure", "target", "measured", "seconds"], rows)
    write("speed", "Speed", "make bench-speed", targets, METHOD, *parts, *start_up())


if __name__ == "__main__":
    main()
