"""The habits of large programs: strict settings, checks of their results, and their usual causes."""

import textwrap

import pytest

from jaxmem.core.sizes import MIB

pytestmark = [pytest.mark.jax, pytest.mark.usefixtures("_cheap_code")]

STRICT = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, PartitionSpec
for name, value in dict(
    transfer_guard="disallow", debug_nans=True, debug_infs=True, numpy_rank_promotion="raise",
    numpy_dtype_promotion="strict", check_tracer_leaks=True, enable_x64=True,
).items():
    jax.config.update(f"jax_{name}", value)
mesh = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Explicit,))
getattr(jax, "set_mesh", None) and jax.set_mesh(mesh)
rows = jax.NamedSharding(mesh, PartitionSpec("rows"))
step = jax.jit(lambda x, n: (x * 2, n + 1, {"x": jnp.isfinite(x[:, 0])}))
x = jax.device_put(np.ones((4096, 1024)), rows)
n = jax.device_put(np.int64(0), jax.NamedSharding(mesh, PartitionSpec()))
for _ in range(3):
    x, n, finite = step(x, n)
    finite = jax.device_get(finite)
    assert all(it.all() for it in jax.tree.leaves(finite)), finite
    if isinstance(n, jax.Array) and not hasattr(x, "numpy"):
        assert jax.device_get(n) > 0
"""


def test_strict_settings_and_checks_of_results_get_a_verdict_with_no_trial(cli):
    result = cli("check --json --devices 2", cli.script(STRICT))
    assert (result.json["verdict"], result.json["trials"]) == ("fits", []), result.json["gaps"]
    assert len(result.opened.record.runs) <= 3


def test_a_check_that_fails_whatever_the_values_is_no_fit(cli):
    script = """
        import jax
        x = jax.device_get(jax.jit(lambda: jax.numpy.ones(2**23))())
        assert len(x.shape) == 2
    """
    assert cli("check --json", cli.script(script)).json["verdict"] == "unknown"


def test_a_probe_survives_a_size_at_which_the_job_hangs(cli):
    script = """
        import jax, time
        BATCH = 100
        while BATCH > 150:
            time.sleep(1)
        jax.jit(lambda: jax.numpy.ones((BATCH, 2**16)))()
    """
    result = cli("probe --json --values 100,200", cli.script(script))
    assert result.opened.record.safe.changes == {"BATCH": 100}
    assert {run.settings["BATCH"] for run in result.opened.record.runs} >= {100, 200}


CAUSES = {
    "gradient-residuals": (
        """
        CONTEXT = 24_000
        loss = lambda x: (jax.nn.softmax(x @ x.mT) @ x).sum()  # here
        jax.jit(jax.grad(loss))(jnp.ones((1, CONTEXT, 8)))
        """,
        ["CONTEXT (24,000), squared", "jaxmem.tiled"],
        ["smaller batches", "jax.checkpoint"],
    ),
    "shuffled-copy": (
        """
        ENVS, STEPS = 1000, 50
        def train(key):
            rollout = jax.lax.scan(lambda x, _: (jnp.sin(x), x), jax.random.normal(key, (ENVS, 4096)), length=STEPS)[1]
            def epoch(a, key):
                shuffled = jnp.take(rollout.reshape(-1, 4096), jax.random.permutation(key, ENVS * STEPS), 0)  # here
                return jax.lax.scan(lambda a, b: (jnp.sin(a + b), None), a, shuffled.reshape(STEPS, ENVS, -1))
            return jax.lax.scan(epoch, rollout[0], jax.random.split(key, 3))
        jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), 1))
        """,
        ["the rollout", "ENVS"],
        ["vmap"],
    ),
    "gradient-residuals, of a minibatch": (
        """
        ENVS, STEPS, TOTAL = 9000, 50, 225_000 * 8
        def train(w, rollout, order):
            loss = lambda w, x: jnp.tanh(jnp.tanh(x @ w) @ w.T).sum()  # here
            batches = rollout.reshape(-1, 4)[order].reshape(2, -1, 4)
            return jax.lax.scan(lambda w, x: (w - jax.grad(loss)(w, x), None), w, batches)
        jax.jit(train)(jnp.ones((4, 2048)), jnp.ones((STEPS, ENVS, 4)), jnp.arange(STEPS * ENVS))
        """,
        ["made from", "ENVS"],
        ["TOTAL"],
    ),
    "unread-arrays": (
        """
        first = jax.jit(lambda: jnp.ones(2**28))()  # here
        print(first.shape)
        second = jax.jit(lambda: jnp.zeros(2**27))()
        """,
        ["del first"],
        [],
    ),
    "idle-optimiser-state": (
        """
        import optax
        weights, adam = [jnp.ones((2**14, 2**13)), jnp.ones(2**13)], optax.adam(0.1)
        def step(weights, state):
            grads = jax.grad(lambda w: (jax.lax.stop_gradient(w[0]) @ w[1]).sum())(weights)
            updates, state = adam.update(grads, state)  # here
            return optax.apply_updates(weights, updates), state
        jax.jit(step, donate_argnums=(0, 1))(weights, adam.init(weights))
        """,
        ["1.00 GiB", "optax.multi_transform"],
        [],
    ),
}


@pytest.mark.parametrize("code", CAUSES)
def test_the_first_finding_names_the_cause_and_a_lead_that_applies(cli, code):
    source, said, unsaid = CAUSES[code]
    source = "import jax, jax.numpy as jnp" + textwrap.dedent(source)
    first = cli("estimate --json --host-memory 1GiB", cli.script(source)).json["findings"][0]
    line = next(n for n, it in enumerate(source.split("\n"), 1) if it.endswith("# here"))
    assert (first["code"], first["source"]) == (code.partition(",")[0], f"train.py:{line}")
    text = first["message"] + first["fix"]
    assert [it for it in said + unsaid if it in text] == said


@pytest.mark.stand_in
def test_a_data_set_on_the_card_is_named(cli):
    script = """
        import jax, jax.numpy as jnp
        data = jax.jit(lambda: jnp.ones((3 * 2**20, 2**10)))()
        jax.jit(jnp.sum)(data[jnp.arange(64)])
    """
    first = cli("check --json --device t4", cli.script(script)).json["findings"][0]
    assert (first["code"], first["source"]) == ("data-on-card", "train.py:3")


def test_what_orbax_takes_to_save_is_bounded(cli):
    script = """
        import os, jax, orbax.checkpoint as ocp
        with ocp.StandardCheckpointer() as saver:
            saver.save(os.path.abspath("saved"), [jax.numpy.ones(2**24), jax.numpy.ones(2**23)])
    """
    gaps = cli("estimate --json", cli.script(script)).opened.record.point.gaps
    assert [it.at_most for it in gaps if "Orbax" in it.unseen] == [2 * 96 * MIB]


def test_a_long_loop_in_an_installed_trainer_is_shortened(cli):
    (site := cli.folder / "site-packages").mkdir()
    (site / "trainer.py").write_text(
        "import jax\ndef fit(step, x):\n    for _ in range(10**7):\n        x = step(x)\n"
    )
    script = f"""
        import sys; sys.path.append({str(site)!r})
        import jax, trainer
        trainer.fit(jax.jit(lambda x: x * 2), jax.numpy.ones(2**23))
    """
    result = cli("estimate --json", cli.script(script))
    assert [it["code"] for it in result.json["gaps"] if it["code"] != "queued"] == []
    assert any("trainer.py:3 were extrapolated" in it for it in result.json["notes"])


def test_a_commands_installed_trainer_needs_no_pass_of_its_own(cli):
    (site := cli.folder / "site-packages").mkdir()
    (site / "trainer.py").write_text(
        "import jax\ndef main():\n    print(float(jax.jit(lambda x: x.std())(jax.numpy.ones(2**23))))\n"
    )
    command = cli.script("from trainer import main; main()")
    result = cli("estimate --json", command, PYTHONPATH=str(site))
    assert result.json["gaps"] == []
    assert len(result.opened.record.runs) == 2


def test_a_second_command_loads_small_programs_and_finds_the_same_peak(cli):
    script = """
        import jax, jax.numpy as jnp
        for n in range(2, 30):
            assert int(jax.jit(lambda x: (x * n).sum())(jnp.ones(n))) == n * n
    """
    command, cache = cli.script(script), cli.folder / "cache"

    def estimate():
        result = cli("estimate --json", command, XDG_CACHE_HOME=str(cache))
        assert result.json["gaps"] == []
        return result.opened.record.point.host.bytes, {
            it.stat().st_ino for it in cache.rglob("plans/*")
        }

    (cold, stored), (warm, kept) = estimate(), estimate()
    assert len(stored) > 20
    assert kept == stored  # a compilation would have replaced its entry
    assert warm == pytest.approx(cold, rel=0.05)


@pytest.mark.stand_in
def test_a_program_that_is_compiled_ahead_and_never_called_has_its_cause(cli):
    script = """
        import jax, jax.numpy as jnp
        loss = lambda x: (jax.nn.softmax(x @ x.T) @ x).sum()
        step = jax.jit(jax.grad(loss)).lower(jax.ShapeDtypeStruct((90_000, 8), "f4")).compile()
        assert step.memory_analysis().temp_size_in_bytes > 0 < step.cost_analysis()["flops"]
        raise OSError("no data")
    """
    for _ in range(2):  # the second is answered from the cache
        result = cli("check --json --device t4", cli.script(script))
        assert (result.status, result.json["findings"][0]["source"]) == (3, "train.py:3")
