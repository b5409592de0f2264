"""A new XLA hides large values in a library's fusions. Each answer here holds on an old one too."""

import subprocess

import pytest
from helpers import PYTHON, budget, cheap_code, ledger_of

from jaxmem.core.plan import Plan
from jaxmem.core.program import Attribution, Buffer, Program
from jaxmem.core.sizes import GIB, MIB
from jaxmem.sizing.fused import as_if_stored
from jaxmem.sizing.holders import Holders
from jaxmem.sizing.model import estimate_process

MEASURE = """
import jax, jax.numpy as jnp
from jax.nn import log_softmax, softmax
from benchmarks.fusions import measure
N = 5000
for function, *shapes in [
    (lambda x: softmax(x @ x.T) @ x, (N, 4)),
    (lambda x: softmax(softmax(x[:, None] - x, 0) ** 2, 0).mean(), (N,)),
    (jax.grad(lambda w, x: (log_softmax(x @ w) * x[:, :1]).mean()), (8, N), (N, 8)),
    (lambda x: jax.lax.scan(lambda x, _: (softmax(x @ x.T, 0) @ x, None), x, length=2)[0], (N, 4)),
    (lambda x, square: x.T @ square, (N, 64), (N, N)),
    (lambda x: (lambda s: x.T @ jnp.tanh(s / s.max()))(x @ x.T), (N, 4)),
]:
    print(*measure(function, shapes))
"""


@pytest.mark.jax
def test_a_real_call_stays_within_its_plan_and_the_room_for_its_fusions(pytestconfig):
    out = subprocess.check_output([PYTHON, "-c", MEASURE], text=True, cwd=pytestconfig.rootpath)
    pairs = [tuple(map(int, line.split())) for line in out.splitlines()]
    assert len(pairs) == 6
    # The sums of jax 0.9 take up to 50 MiB at any size, which no allowance covers.
    assert all(taken <= max(allowed, 64 * MIB) for taken, allowed in pairs), pairs


@pytest.mark.jax
@cheap_code
def test_attention_is_too_large_and_is_cured(cli):
    command = cli.script("""
        import jax, numpy
        attend = jax.jit(lambda x: jax.nn.softmax(x @ x.T) @ x)
        attend(numpy.ones((20_000, 4), "f4")).block_until_ready()
    """)
    checked = cli("check --json --host-memory 1GiB", command)
    assert (checked.status, checked.json["findings"][0]["source"]) == (3, "train.py:3")
    fixed = cli("fix --json --host-memory 1GiB", command)
    assert [cure["code"] for cure in fixed.json["cures"]] == ["tile"]
    subprocess.run(["git", "apply", fixed.json["patch"]], cwd=cli.folder, check=True)
    assert cli("run --json --host-memory 1GiB", command).json["outcome"] == "ok"


@pytest.mark.parametrize(
    ("fused", "others", "holder"),
    [(8 * GIB, GIB, "attend"), (2 * GIB, GIB, "step"), (8 * GIB, 9 * GIB, "step")],
    ids=["they decide", "there is room", "another peak is higher"],
)
def test_fused_values_are_the_cause_only_where_they_decide(fused, others, holder):
    scores = Attribution({}, fused=[Buffer(fused, [fused], "u8")])
    programs = [
        Program("attend", Plan(MIB, MIB, 0, 0), attribution=scores),
        Program("step", Plan(MIB, MIB, 0, others)),
    ]
    estimate = as_if_stored(estimate_process(ledger_of(programs, False), programs), budget(4 * GIB))
    holders = Holders.of(estimate, budget(4 * GIB))
    assert holders.program.name == holder
    assert [it.bytes for it in holders.made] == [fused] * (holder == "attend")


@pytest.mark.jax
@pytest.mark.slow
def test_a_trial_does_not_vouch_for_a_fusion_that_it_never_reached(cli):
    command = cli.script("""
        import jax, jax.numpy as jnp, numpy
        step, w = jax.jit(lambda w: jnp.sin(w) + 1), jnp.ones(2**27)
        for _ in range(200_000):
            w = step(w).block_until_ready()
        attend = jax.jit(lambda x: jax.nn.softmax(x @ x.T) @ x)
        attend(numpy.ones((30_000, 4), "f4")).block_until_ready()
    """)
    assert cli("check --json --host-memory 2GiB", command).json["verdict"] in (
        "unknown",
        "too-large",
    )
