"""The cache, cheap code generation, and attribution against XLA's own list."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem.core.program import Program
from jaxmem.core.sizes import MIB
from jaxmem.worker.dry import cache
from jaxmem.worker.dry.compiling import CHEAP_CODE
from jaxmem.worker.dry.heaps import KnownHeaps
from jaxmem.worker.guard.gate import keep_whole_stacks, numpy_copies
from jaxmem.worker.hlo.executables import attribute_executable, plan_of
from jaxmem.worker.jaxprs import Contents, listed, passed_constants

pytestmark = pytest.mark.jax

JOB = """
import os, subprocess, sys, jax, jax.numpy as jnp, numpy as np, jaxmem
BALLAST = np.ones(int(os.environ.get("BALLAST", 0)), np.uint8)
if "WARM" in os.environ:
    jax.jit(jnp.cumsum)(jnp.ones(9))
if "HELPER" in os.environ:
    hold = "import sys; kept = b'x' * 2**28; print(flush=True); sys.stdin.read()"
    helper = subprocess.Popen([sys.executable, "-c", hold], stdin=-1, stdout=-1)
    helper.stdout.readline()
def train(environment, num_envs):
    def step(x):
        return jnp.sort(jnp.outer(x, jnp.arange(int(os.environ.get("WIDTH", 2048)))))
    jax.jit(step)(jnp.ones(num_envs))
job = jaxmem.Job(lambda: None, {"num_envs": 1024}, trainer=train)
"""


def test_the_cache_follows_the_program_and_not_the_source(cli):
    (cli.folder / "job.py").write_text(JOB)

    def estimate(*words, **environ):
        result = cli(
            "estimate job.py:job --json", *words, XDG_CACHE_HOME=str(cli.folder), **environ
        )
        return result.opened.record.point

    racing = [cli.start("estimate job.py:job", XDG_CACHE_HOME=str(cli.folder)) for _ in range(2)]
    assert [process.wait(120) for process in racing] == [0, 0]
    (entry,) = (
        it for it in (cli.folder / "jaxmem/plans").iterdir() if b"outputs" in it.read_bytes()
    )
    first, heavier = estimate(), estimate(BALLAST=str(200 * MIB), HELPER="1")
    assert first.cached
    assert heavier.cached
    assert heavier.host.bytes > first.host.bytes + (190 + 256) * MIB
    assert not estimate("--no-cache").cached
    assert not estimate(WARM="1").cached
    wider = estimate(WIDTH="8192")
    assert not wider.cached
    assert wider.plan_bytes > 3 * first.plan_bytes
    entry.write_text(re.sub(r'"outputs": \d+', '"outputs": 1', entry.read_text()))
    mended = estimate()
    assert (mended.cached, mended.plan_bytes) == (False, first.plan_bytes)


def test_a_size_that_fails_by_itself_costs_only_the_advice(cli):
    (cli.folder / "job.py").write_text(
        JOB.replace("return jnp", "x = x + jnp.ones(1024)\n        return jnp")
    )
    result = cli("check job.py:job --json --host-memory 2GiB", WIDTH=str(2**20))
    assert (result.status, result.json["verdict"], result.json["nearest"]) == (3, "too-large", None)


def test_jaxs_own_cache_does_not_hide_the_compilers_heap(cli):
    (cli.folder / "job.py").write_text(JOB)
    environ = {
        "JAX_COMPILATION_CACHE_DIR": "jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert cli("run job.py:job", **environ).status == 0
    assert "step" in " ".join(path.name for path in (cli.folder / "jax").iterdir())
    result = cli("estimate job.py:job --json", JAX_LOG_COMPILES="1", **environ)
    log = (cli.folder / result.json["record"] / "runs/01-plan.log").read_text()
    assert "Finished XLA compilation" in log
    assert "cache hit" not in log


def test_a_heap_is_known_only_for_a_like_program_at_the_same_turn():
    first = KnownHeaps({})
    keys = [first.next("step", 1000, 0)[0] for _ in range(2)]
    known = dict(zip(keys, ([100, 50, 20], [10, 5, 2]), strict=True))
    longer = KnownHeaps(known)
    assert [longer.next("step", 1040, 0)[1] for _ in range(3)] == [[104, 52, 21], [11, 6, 3], None]
    assert KnownHeaps(known).next("step", 980, 0)[1] == [100, 50, 20]
    for other in (("step", 1100, 0), ("step", 1000, 8), ("reset", 1000, 0)):
        assert KnownHeaps(known).next(*other)[1] is None


def test_later_sizes_compile_the_same_program_once(cli):
    script = cli.script(
        """
import jax, jax.numpy as jnp
num_envs = 1024
@jax.jit
def step(x, rate):
    return jnp.sort(jnp.outer(x, x)).sum(0), rate
for times, rate in ((1, 0.5), (1, jnp.float32(0.5)), (2, 0.5)):
    step(jnp.ones(times * num_envs), rate)
"""
    )
    opened = cli("estimate --json --no-cache --num-envs 2048,4096", script).opened
    compiled = [
        sum(it["name"] == "step" for it in opened.timelines[run.name].of_kind("compiled"))
        for run in opened.record.runs
    ]
    small, large = (
        sorted({it.plan.bytes for it in point.programs if it.name == "step"})
        for point in opened.record.points
    )
    assert compiled == [3, 1]  # the second size's first program is the first size's last
    assert (len(large), large[0]) == (2, small[1])


def test_every_closed_over_table_is_counted_once():
    tables = [np.random.default_rng(seed).random(2048, np.float32) for seed in range(100)]

    def look_up(index):
        return sum(jnp.take(table, index) + (index * table).sum() for table in tables)

    traced = jax.jit(look_up).trace(0)
    constants, size = Contents(traced.jaxpr).constants, 100 * 8192
    assert len(constants) == 100
    assert sum(constant.bytes for constant in listed(constants)) == size
    # The compiler's own count of the arguments says whether they are passed.
    lowered = traced.lower()
    passed = plan_of(lowered.compile(CHEAP_CODE).memory_analysis()).arguments - 4
    assert passed_constants(lowered.compiler_ir()) == passed


def test_numpy_arguments_are_copied_unless_the_cpu_can_share_them():
    block = np.zeros(4096 + 32, np.float32)
    aligned = block[-block.ctypes.data % 64 // 4 :]
    shared, shifted, wide = aligned[:4096], aligned[1:4097], np.zeros(4096)
    assert numpy_copies([shared, jnp.zeros(4096), 3], on_host=True) == 0
    assert numpy_copies([shifted, wide], on_host=True) == 2 * 4 * 4096
    assert numpy_copies([shared], on_host=False) == 4 * 4096


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    monkeypatch.setattr(cache, "_room", 0)
    task = SimpleNamespace(cache=tmp_path, follows=None, autotune=False)
    for number in range(40):
        (entry := cache.Entry(task, b"", number)).write(number, b"x" * 200 * (1 + number % 5))
        assert sum(it.stat().st_size for it in tmp_path.iterdir()) <= 10_000
    assert entry.read()[0] == 39


@pytest.fixture(scope="module")
def lowered():
    from jaxmem.scenarios.frozen_conv import FrozenConv

    keep_whole_stacks()
    env = FrozenConv()
    state = jax.eval_shape(jax.vmap(env.reset), jnp.zeros((256, 2), jnp.uint32))
    return jax.jit(jax.vmap(env.step)).lower(state, jnp.zeros((256, 1)))


def test_cheap_code_generation_gives_the_same_plan(lowered):
    cheap, usual = (plan_of(lowered.compile(o).memory_analysis()) for o in (CHEAP_CODE, None))
    assert cheap == usual


def test_the_buffers_at_the_peak_are_those_that_xla_lists(lowered, tmp_path):
    compiled = lowered.compile({**CHEAP_CODE, "xla_dump_to": str(tmp_path)})
    program = Program("step", plan_of(compiled.memory_analysis()))
    attribution, _ = attribute_executable(compiled.runtime_executable(), program)
    first = attribution.buffers[0]
    assert (first.label, first.group) == ("ConvEncoder/Conv_0", "networks inside the env")
    assert re.fullmatch(r"scenarios/nets\.py:\d+", first.source)
    if jax.__version_info__ < (0, 9):
        pytest.skip("this XLA does not list what is live at the peak")
    dump = "".join(path.read_text() for path in tmp_path.glob("*.txt"))
    sizes = re.findall(
        r"\}: (\d+) bytes", re.search(r"Live ranges at .*\(peak\):\n((?: +.*\n)+)", dump)[1]
    )
    ours = program.plan.bytes - attribution.groups["packing"]
    assert ours == pytest.approx(sum(map(int, sizes)), rel=0.02)


def test_a_module_in_an_unknown_format_costs_only_the_attribution(lowered):
    class Garbled:
        def hlo_modules(self):
            return [self]

        def as_serialized_hlo_module_proto(self):
            return b"HloModule in some new form"

    program = Program("step", plan_of(lowered.compile(CHEAP_CODE).memory_analysis()))
    attribution, _ = attribute_executable(Garbled(), program)
    assert attribution.groups == {"not attributed": program.plan.bytes}
    assert "could not be read" in attribution.note
