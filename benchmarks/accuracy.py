"""Estimates and verdicts against the peak RSS of the plain trainer.

Each measurement is kept in `build/accuracy/` as it is made, so an interrupted run goes on where it
stopped. Delete that folder to measure afresh. Arguments narrow the run: `truth`, or case numbers.
"""

import json
import re
import statistics
import sys
from dataclasses import replace

from jaxmem.core.budget import Limit
from jaxmem.sizing.verdict import by_estimate, by_trial

from . import scenarios
from .cases import CASES
from .harness import ROOT, jaxmem, mib, plain, table, write

KEPT = ROOT / "build" / "accuracy"
BELOW, ABOVE = (0.7, 0.9, 0.95, 0.98), (1.2, 1.5)


def kept(case, kind, measure):
    path = KEPT / f"{re.sub(r'[^a-z0-9]+', '-', case.name.lower())}.{kind}.json"
    if not path.exists():
        print(f"{case.name}: {kind}", file=sys.stderr, flush=True)
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def judge(case, peak):
    """The estimate, and the verdict at each budget. One trial serves all that ask for one."""
    done = jaxmem("check", *case.words, "--host-memory", int(max(ABOVE) * peak), "--no-cache")
    point, trials, verdicts = done.record.point, done.record.trials, {}
    for share in sorted(BELOW + ABOVE, reverse=True):
        budget = replace(done.record.budget, host=Limit(int(share * peak), ""))
        verdicts[share] = by_estimate(point, budget)
        if verdicts[share] is None:
            trials = (
                trials
                or jaxmem("check", *case.words, "--host-memory", budget.host.bytes).record.trials
            )
            verdicts[share] = by_trial(point, budget, trials[0])
    epoch = [program for program in point.programs if program.role == "epoch"] or [point.largest]
    return {
        "estimate": point.host.bytes,
        "terms": point.host.terms,
        "formula": epoch[0].plan.bytes,
        "unseen": point.unseen,
        "findings": [finding.code for finding in done.record.findings],
        "verdicts": verdicts,
    }


def main():
    numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
    results = {}
    for case in [CASES[number] for number in numbers] or CASES:
        truth = kept(case, "truth", lambda case=case: plain(case))
        if "truth" not in sys.argv:
            found = kept(case, "jaxmem", lambda case=case, truth=truth: judge(case, truth["peak"]))
            results[case.name] = {**truth, **found}
    if len(results) == len(CASES):
        report(results)
        scenarios.report(results)


def report(results):
    def error(result, figure="estimate"):
        return result[figure] / result["peak"] - 1

    def rows(in_callbacks):
        return [
            [
                case.name,
                mib(r["peak"]),
                mib(r["estimate"]),
                f"{error(r):+.1%}",
                mib(r["formula"]),
                f"{error(r, 'formula'):+.0%}",
            ]
            for case in CASES
            if case.in_callbacks == in_callbacks and (r := results[case.name])
        ]

    planned = [results[case.name] for case in CASES if not case.in_callbacks]
    errors, usual = ([abs(error(r, figure)) for r in planned] for figure in ("estimate", "formula"))
    verdicts = [
        (name, float(s), v) for name, r in results.items() for s, v in r["verdicts"].items()
    ]
    under, over = ([v for v in verdicts if (v[1] > 1) == side] for side in (False, True))
    false_fits = [f"{name} at {share:.0%}" for name, share, verdict in under if verdict == "fits"]
    refusals = [f"{name} at {share:.0%}" for name, share, verdict in over if verdict != "fits"]
    flagged = [
        f"{c.name}: {', '.join(results[c.name]['unseen']) or 'NOTHING'}"
        for c in CASES
        if c.in_callbacks
    ]
    columns = ["case", "true peak, MiB", "estimate", "error", "usual formula", "its error"]
    write(
        "accuracy",
        "Accuracy",
        "make bench-accuracy",
        "The truth is `VmHWM` of one run of the plain trainer. The estimate is the rehearsal's, with"
        " no trial. The usual formula is the training program's `memory_analysis()` alone. The cases"
        " are in `benchmarks/cases.py`. RSS varies by a percent or more between identical runs.",
        table(
            [f"{len(planned)} cases", "median error", "worst error"],
            [
                ["jaxmem estimate", f"{statistics.median(errors):.1%}", f"{max(errors):.1%}"],
                ["usual formula", f"{statistics.median(usual):.0%}", f"{max(usual):.0%}"],
                ["target", "3%", "10%"],
            ],
        ),
        table(columns, rows(False)),
        "## Memory in callbacks",
        f"No plan covers these, so `check` runs a trial. What jaxmem named as unseen: {'; '.join(flagged)}.",
        table(columns, rows(True)),
        "## Verdicts",
        f"Budgets are {', '.join(f'{s:.0%}' for s in BELOW + ABOVE)} of each true peak, with the default"
        " margin. `check`'s rule is applied to the estimate; where it asks for a trial, one real"
        " trial is run and held against each budget. `probe` accepts only what this rule"
        " accepts and a trial then confirms.",
        f'- False "fits": {len(false_fits)} of {len(under)}. {"; ".join(false_fits)}'.strip()
        + f'\n- False "too large" or "unknown": {len(refusals)} of {len(over)}. {"; ".join(refusals)}'.rstrip(),
    )


if __name__ == "__main__":
    main()
