"""Plans for an absent card, against what other people measured on the real one."""

from dataclasses import dataclass

from jaxmem.core.sizes import MIB
from jaxmem.machine.allocator import PREALLOCATE

from .harness import jaxmem, mib, table, write

SOURCE = (
    "The measurements are from the repository Slavov88/jaxoom (`experiments/allocator_residency_t4_*`"
    " at 4f6b0a9 and 37079fa): a Colab T4, jax 0.11.0, preallocation off and autotuning on. The"
    " programs, in `benchmarks/programs.py`, were written here after its descriptions."
)


@dataclass
class Published:
    program: str
    scratch: int
    peak: int  # peak_bytes_in_use
    # Limits of the pool, in MiB. The peak was read under the first.
    ran_in: list[int]
    failed_in: list[int]


T4 = [
    Published("mlp", 25166848, 1119879424, [5220], [598]),
    Published("gradients", 15731472, 1546653184, [5220], [598]),
    Published("product", 4194560, 2459959552, [2536], [1940, 2238]),
    Published("attention", 1074004240, 1145045248, [3124, 3356], [3076]),
    Published("transformer", 604177168, 859832576, [5220, 2238, 2984], [598, 1492, 1790]),
    Published("convolution", 807543296, 3910418944, [5220], [598]),
]


def plan(program, limit):
    words = ["--device=t4", f"--device-memory={limit}MiB", f"--set=program={program}"]
    return jaxmem(
        "estimate", "benchmarks.programs:job", *words, **{PREALLOCATE: "false"}
    ).record.point


def main():
    rows, outcomes, misses = [], [], []
    for case in T4:
        points = {limit: plan(case.program, limit) for limit in (*case.ran_in, *case.failed_in)}
        point = points[case.ran_in[0]]
        scratch, peak = point.largest.plan.scratch, point.pool.bytes
        errors = [f"{scratch / case.scratch:.3f}", f"{peak / case.peak:.3f}"]
        rows.append([case.program, errors[0], mib(case.peak), mib(peak), errors[1]])
        misses += [case.program] * (not 1 <= round(peak / case.peak, 3) <= 1.02)
        for limit, point in sorted(points.items()):
            ran, fits = limit in case.ran_in, point.pool_needed <= limit * MIB
            verdict = "right" if ran == fits else "**false refusal**" if ran else "**false fit**"
            real = "ran" if ran else "failed"
            outcomes.append([case.program, f"{limit:,}", real, mib(point.pool_needed), verdict])
    write(
        "published",
        "Plans against published figures",
        "make bench-published",
        f"No GPU was used here. {SOURCE}",
        table(["program", "scratch, ours / theirs", "their peak, MiB", "ours", "ratio"], rows),
        "The target is a peak within 2%, and never below. Outside it:"
        f" {', '.join(misses) or 'none'}. The convolution's row is no independent check, since the"
        " allowance for cuDNN's workspace was set from it.",
        "## Whether it ran in a small pool",
        "jaxmem counts every buffer that the autotuner asks for. XLA drops a candidate that finds no"
        " room, and so can get by with less, as the product did. The order of its candidates varies"
        " too: attention left a pool of 2,090 MiB in two of their runs, and 2,122 MiB in a third.",
        table(
            ["program", "limit, MiB", "on the T4", "pool needed, ours", "with no margin"], outcomes
        ),
    )


if __name__ == "__main__":
    main()
