"""The scenarios' reward curves and tables, from the accuracy benchmark's runs."""

import re

from jaxmem.scenarios import SCENARIOS

from .harness import ROOT, hardware, mib, table

REWARDS = ROOT / "reports" / "rewards"
MANUAL = ROOT / "docs" / "scenarios.md"


def report(results):
    REWARDS.mkdir(parents=True, exist_ok=True)
    manual, learnt = MANUAL.read_text(), []
    for scenario in SCENARIOS:
        rows = []
        for result in (result for result in results if result.case.job == scenario):
            case, found = result.case, result.runs[-1]
            steps, reward, _ = found["curve"][-1]
            codes = ", ".join(f"`{finding.code}`" for finding in result.record.findings) or "none"
            rows.append([case.name, mib(result.formula), mib(result.peak), codes])
            if case.is_full_length:
                name = f"{case.name.replace(', ', '-')}.csv"
                lines = [
                    "step,reward,seconds",
                    *(",".join(map(str, row)) for row in found["curve"]),
                ]
                (REWARDS / name).write_text("\n".join(lines) + "\n")
                first = found["curve"][0][1]
                learnt.append(
                    [
                        f"[{case.name}]({name})",
                        f"{steps:,}",
                        first,
                        reward,
                        f"{found['seconds']:.0f}",
                    ]
                )
        columns = [
            "case",
            "training plan, MiB",
            "measured peak, MiB",
            "findings of `check`",
        ]
        marked = rf"(<!-- {scenario} -->\n).*?(<!-- end -->)"
        manual = re.sub(marked, rf"\g<1>{table(columns, rows)}\n\g<2>", manual, flags=re.S)
    MANUAL.write_text(manual)
    (REWARDS / "README.md").write_text(
        f"# Reward curves\n\n`make bench-accuracy` on: {hardware()}.\n\n"
        "One run of each scenario at its own settings, seed 0. The most that an episode can earn is 100.\n\n"
        f"{table(['run', 'steps', 'first reward', 'last reward', 'seconds'], learnt)}\n"
    )
