"""What real programs take beyond their plans on the CPU, against the room that a verdict leaves."""

import argparse
import random
import statistics

import jax
import jax.numpy as jnp

from jaxmem.core.allowances import RUNTIME
from jaxmem.core.program import Program
from jaxmem.core.sizes import MIB
from jaxmem.worker import memory
from jaxmem.worker.dry.costs import cost_of
from jaxmem.worker.dry.programs import may_pack
from jaxmem.worker.hlo.executables import attribute_executable, plan_of

from .harness import mib, table, write

SQUARES = ["x @ y.T", "x @ x.T", "x[:, :1] * y[:, 0]", "x[:, :1] - y[:, 1]", "square"]
STEPS = [
    "jnp.tanh({a})", "jnp.exp(-{a})", "nn.softmax({a}, 0)", "nn.softmax({a}, 1)", "{a} * {b}",
    "nn.log_softmax({a})", "{a} - {a}.mean(0)", "{a} / ({a}.sum(1, keepdims=True) + 2)", "{a}.T",
    "{a} + {b}", "nn.gelu({a})", "nn.standardize({a})", "{a} / (1 + {a}.max())",
    "jnp.where({a} > 0, {b}, 0)", "{a}.astype('bfloat16').astype('float32')", "nn.sigmoid({a}) * {b}",
]  # fmt: skip
ENDS = [
    "{a} @ x", "{a}.T @ y", "x.T @ {a}", "{a}.sum(0)", "{a}.sum(1)", "{a}.mean()", "{a}.max(1)",
    "({a} @ x, {b}.sum(0))", "{a}",
]  # fmt: skip


def generated(seed):
    """A function of a few operations on square matrices, or its gradient; and its arguments' shapes."""
    chance = random.Random(seed)
    values = chance.choices(SQUARES, k=chance.randint(1, 2))
    for form in [*chance.choices(STEPS, k=chance.randint(1, 5)), chance.choice(ENDS)]:
        values.append(form.format(a=f"v{len(values) - 1}", b=f"v{chance.randrange(len(values))}"))
    body = "".join(f" v{n} = {value}\n" for n, value in enumerate(values))
    names = {"jnp": jnp, "nn": jax.nn}
    exec(f"def f(x, y, square):\n{body} return v{len(values) - 1}", names)

    def loss(*given):
        return sum((it**2).sum() for it in jax.tree.leaves(names["f"](*given)))

    rows, width = chance.choice([4096, 5000, 6144]), chance.choice([4, 16, 64])
    function = jax.grad(loss, (0, 1)) if chance.random() < 0.35 else names["f"]
    return function, [(rows, width), (rows, width), (rows, rows)]


def measure(function, shapes):
    """The bytes that a call takes beyond its plan, and those that are allowed for."""
    arrays = jax.block_until_ready([jnp.ones(shape) for shape in shapes])
    traced = jax.jit(function).trace(*arrays)
    compiled = traced.lower().compile()
    program = Program("f", plan_of(compiled.memory_analysis()))
    program.attribution = attribute_executable(compiled.runtime_executable(), program)[0]
    memory.take_peak()
    before = memory.rss() + program.plan.added
    jax.block_until_ready(compiled(*arrays))
    return memory.take_peak()[1] - before, may_pack(program, cost_of(traced.jaxpr)) + RUNTIME


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, default=10_000)
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    found = {seed: measure(*generated(seed)) for seed in seeds}
    large = [taken / allowed for taken, allowed in found.values() if taken > 64 * MIB]
    over = [[seed, *map(mib, pair)] for seed, pair in found.items() if pair[0] > pair[1]]
    write(
        "fusions",
        "Memory inside the CPU's fusions",
        "make bench-fusions",
        f"Seeds {seeds[0]} to {seeds[-1]} each make a function of products, softmaxes, norms and sums over"
        " matrices of 64 to 144 MiB. A third are differentiated. Each is called once, and the rise of the"
        " process's high-water mark is held against its plan. No bound was set from these seeds.",
        table(
            ["", "programs"],
            [
                ["took over 64 MiB beyond the plan", len(large)],
                ["took more than a verdict leaves room for (target: 0)", len(over)],
            ],
        ),
        *(
            [f"The first kind used a median of {statistics.median(large):.0%} of that room."]
            if large
            else []
        ),
        *([table(["seed", "beyond the plan, MiB", "allowed, MiB"], over)] if over else []),
    )


if __name__ == "__main__":
    main()
