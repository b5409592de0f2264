"""`fix` hands over a patch that applies and fits, and says what it has tried."""

import signal
import subprocess
import textwrap

import pytest
from helpers import PYTHON, Cli, cheap_code

SCAN = """
import jax, jax.numpy as jnp
def loss(w, x):
    def step(x, scale):
        return jnp.tanh(x @ w) @ w.T * scale, x.sum()
    return jax.lax.scan(step, x, jnp.linspace(0.5, 1, 30))[1].mean()
out = jax.jit(jax.grad(loss))(jnp.eye(8, WIDTH), jnp.ones((ROWS, 8)))
"""


def applied(cli, result):
    subprocess.run(["git", "apply", result.json["patch"]], cwd=cli.folder, check=True)
    return (cli.folder / "train.py").read_text()


@pytest.mark.jax
@cheap_code
def test_fix_writes_a_patch_that_fits_and_leaves_the_script_alone(cli):
    command = cli.script(source := SCAN.replace("WIDTH", "4096").replace("ROWS", "8192"))
    result = cli("fix --json --host-memory 2GiB", command)
    assert result.status == 0, result.out + result.err
    (cure,) = result.json["cures"]
    assert (cure["code"], cure["source"]) == ("checkpoint", "train.py:6")
    assert cure["after_bytes"] < 2**31 < cure["before_bytes"]
    assert 1 < cure["work_ratio"] < 1.5
    assert (cli.folder / "train.py").read_text() == source
    assert "scan(jax.checkpoint(step), x" in applied(cli, result)
    again = cli("fix --json --host-memory 2GiB", command)
    assert (again.status, again.json["cures"], again.json["patch"]) == (0, [], None)


@pytest.mark.jax
@cheap_code
def test_the_cost_of_a_cure_does_not_depend_on_the_turns_that_were_played(cli, mailbox):
    script = f"""
        import jax, jax.numpy as jnp, pathlib
        @jax.jit
        def step(w, x):
            return jax.grad(lambda w: jnp.tanh(x @ w).mean())(w)
        mark = pathlib.Path({str(mailbox / "played")!r})
        for _ in range(6 if mark.exists() else 2):
            out = step(jnp.eye(8, 2**15), jnp.ones((2**15, 8)))
        mark.touch()
    """
    (cure,) = cli("fix --json --host-memory 2GiB", cli.script(script)).json["cures"]
    assert cure["code"] == "tile"  # which moves the line of the call
    assert cure["work_ratio"] == pytest.approx(1, abs=0.1)


@pytest.mark.jax
@cheap_code
@pytest.mark.parametrize(
    ("then", "status"),
    [("pass", 0), pytest.param("if loss > 1e9: best = w", 3, id="another branch keeps it")],
)
def test_a_state_is_donated_only_if_its_old_value_is_dropped(cli, then, status):
    script = f"""
        import jax
        @jax.jit
        def step(w):
            return w * 0.9
        w = jax.jit(lambda: jax.numpy.ones(2**28))()
        for i in range(4):
            w = step(w)
            loss = w[0]
            if i == 0:
                {then}
    """
    result = cli("fix --json --host-memory 2GiB", cli.script(script))
    assert (result.status, bool(result.json["patch"])) == (status, not status)


COUNTED = """
import jax, jax.numpy as jnp
def loss(w, x):
    def step(x, _):
        jax.debug.callback(lambda it: None, x.sum())
        return jnp.tanh(x @ w) @ w.T, x.sum()
    return jax.lax.scan(step, x, length=8)[1].mean()
jax.jit(jax.grad(loss))(jnp.eye(8, 4096), jnp.ones((16384, 8)))
"""


@pytest.mark.jax
@cheap_code
def test_a_cure_with_no_proof_is_listed_and_not_offered(cli):
    result = cli("fix --json --host-memory 3GiB", cli.script(COUNTED))
    assert (result.status, result.json["patch"], result.json["cures"]) == (3, None, [])
    first = result.json["tried"][0]
    assert (first["code"], first["source"], first["outcome"]) == (
        "checkpoint",
        "train.py:7",
        "not-proved",
    )
    assert "debug_callback twice" in first["detail"]
    assert result.err.index("Too large") < result.err.index("Trying 1 of")


@pytest.mark.jax
@cheap_code
def test_an_interrupted_search_keeps_the_verdict(cli):
    process = cli.start("fix --host-memory 3GiB", cli.script(COUNTED))
    next(line for line in process.stderr if "Proving" in line)
    process.send_signal(signal.SIGINT)
    result = cli.result(process)
    assert (result.status, "The lowest peak reached" in result.out) == (3, True)
    assert "Results stay the same" not in result.out


@pytest.mark.jax
@cheap_code
def test_a_script_outside_the_folder_is_tiled_and_the_command_applies_the_patch(cli):
    """Its rows meet, so no plain patch would be right."""
    (cli.folder / "real").mkdir()
    cli.script(
        """
        import jax, jax.numpy as jnp
        @jax.jit
        def step(w, x):
            def loss(w):
                hidden = jnp.tanh(x @ w)
                return (jnp.tanh(hidden - hidden.mean(0)) @ w.T).var()
            return jax.grad(loss)(w)
        step(jnp.ones((4, 1024)), jnp.ones((2**20, 4)))
        """,
        "real/train.py",
    )
    (here := cli.folder / "here").mkdir()
    result = Cli(here)("fix --host-memory 2GiB --", [PYTHON, "../real/train.py"])
    assert result.status == 0
    assert "f32[1048576,1024]" in result.out
    assert "Results stay the same, to rounding: proved" in result.out
    subprocess.run(result.out.rpartition("Next: ")[2], shell=True, cwd=here, check=True)
    assert '@jax.jit\n@jaxmem.tiled(largest="' in (cli.folder / "real/train.py").read_text()


@pytest.mark.jax
@cheap_code
def test_an_installed_trainer_gets_the_flag(cli):
    (library := cli.folder / "site-packages").mkdir()
    cli.script(
        "import jax\nfit = jax.jit(lambda x: jax.nn.softmax(x @ x.T) @ x)\n",
        "site-packages/trainer.py",
    )
    command = cli.script("import numpy, trainer\ntrainer.fit(numpy.ones((40_000, 4), 'f4'))\n")
    result = cli("fix --json --host-memory 2GiB", command, PYTHONPATH=str(library))
    assert (result.status, result.json["patch"]) == (0, None)
    assert [it["code"] for it in result.json["cures"]] == ["tile"]
    assert result.opened.record.advice.next_command.startswith("jaxmem run --tile ")


@pytest.mark.stand_in
def test_a_larger_pool_is_a_cure_where_that_is_enough(cli):
    command = cli.script("import jax\njax.jit(lambda: jax.numpy.ones((11, 2**28)))()\n")
    result = cli("fix --json --device t4", command)
    assert [cure["code"] for cure in result.json["cures"]] == ["fraction"]
    assert 'os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.8' in applied(cli, result)
    assert cli("check --json --device t4", command, XLA_CLIENT_MEM_FRACTION="0.5").status == 0


@pytest.mark.jax
@pytest.mark.slow
def test_fix_from_python(tmp_path):
    body = textwrap.indent(SCAN.replace("WIDTH", "4096").replace("ROWS", "8192"), "    ")
    ending = "print(jaxmem.fix(train, host_memory='2GiB').patch)"
    (tmp_path / "train.py").write_text(f"import jaxmem\ndef train():{body}{ending}\n")
    printed = subprocess.check_output([PYTHON, "train.py"], cwd=tmp_path, text=True)
    assert "+        return jax.lax.scan(jax.checkpoint(step)" in printed


@pytest.mark.jax
@cheap_code
def test_only_the_cure_that_can_help_is_planned_and_a_long_loop_is_proved(cli):
    script = """
        import jax, jax.numpy as jnp
        def loss(w, x):
            return jax.lax.scan(lambda x, _: (jnp.tanh(x @ w) @ w.T, x.sum()), x, length=30)[1].sum()
        def train(w, x):
            return jax.lax.scan(lambda w, _: (w - jax.grad(loss)(w, x), None), w, length=2)[0]
        step, key = jax.jit(lambda w, x: jax.vmap(train, (0, None))(w, x)), jax.random.key(0)
        w, x = jnp.ones((1, 8, 4096)), jnp.ones((8192, 8))
        loss(w[0], x[:2])
        for i in range(5000):
            key, _ = jax.random.split(key)
            w = step(w, x)
    """
    result = cli("fix --json --host-memory 2GiB", cli.script(script))
    planned = [(it["source"], it["outcome"]) for it in result.json["tried"] if it["after_bytes"]]
    assert planned == [("train.py:4", "taken")]


@pytest.mark.jax
@cheap_code
def test_a_job_that_ends_during_a_report_loses_none_of_its_proof(cli):
    slow_reports = """
import sys, threading, time, jax
jax.devices()
start, is_sending = sys.modules["jaxmem.worker.dry.start"], threading.Event()
def send(message, send=start.send):
    has_traces = hasattr(message, "traces") and message.traces.needed
    if has_traces and threading.current_thread().name == "jaxmem":
        is_sending.set()
        time.sleep(1)
    send(message)
start.send = send
"""
    job = SCAN.replace("WIDTH", "4096").replace("ROWS", "8192")
    job = job.replace("jnp.eye(8, 4096), jnp.ones", "numpy.eye(8, 4096), numpy.ones")
    source = f"import numpy{slow_reports}{job}is_sending.wait(1)\n"
    result = cli("fix --json --host-memory 2GiB", cli.script(source))
    assert [cure["code"] for cure in result.json["cures"]] == ["checkpoint"]
