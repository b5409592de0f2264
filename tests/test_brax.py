"""Brax's real trainers on toy envs: plans, findings, verdicts, scripts and the Python API."""

import functools
import importlib.metadata
import pickle
import sys

import pytest
from helpers import CHEAP_CODE, JOBS, PYTHON, TOY, cheap_code, line_of, plain_peak

import jaxmem
from jaxmem.core.sizes import GIB, MIB, TIB
from jaxmem.report.summary import judgement_of

pytestmark = pytest.mark.jax
SCRIPT = ["--", PYTHON, JOBS / "brax_script.py"]


def ours(result):
    return {code: f for code, f in result.findings.items() if code != "version-clash"}


def embeds_constants():
    """By the compiler's own count of a program's arguments."""
    import jax

    table = jax.numpy.arange(2.0**20)
    return jaxmem.estimate(lambda index: table[index], 0).arguments < table.nbytes


@pytest.fixture(scope="module")
def huge(shared_cli):
    """Weakly typed state and a copied table row, with every optional program."""
    env = (
        "--env-arg state_kib=512 --env-arg weak=true --env-arg table_mib=80 --env-arg copy_row=true"
    )
    settings = "--set batch_size=524288 --set num_evals=3 --set num_resets_per_eval=2"
    return shared_cli(
        "estimate --json --num-envs 2097152", [TOY], env, settings, XLA_FLAGS=CHEAP_CODE
    )


def test_a_terabyte_job_is_planned_in_the_memory_of_a_small_one(huge):
    (large,) = huge.json["points"]
    assert large["host_peak_bytes"] > large["plan_bytes"] > TIB
    assert huge.opened.record.runs[0].peaks.host < 2.5 * GIB
    assert {"reset", "training_epoch", "evaluation"} <= {p["name"] for p in large["programs"]}


def test_the_groups_add_up_to_each_plan(huge):
    for program in [it for it in huge.json["points"][0]["programs"] if it["plan_bytes"] > GIB]:
        assert sum(program["groups"].values()) == program["plan_bytes"]
        assert program["groups"].get("not attributed", 0) < program["plan_bytes"] / 10


def test_state_findings_name_the_path_and_the_line(huge):
    assert "state.info['history']" in huge.findings["weak-typed-state"]["message"]
    assert "state.info['row']" in huge.findings["replicated-state"]["message"]
    assert "history" not in huge.findings["replicated-state"]["message"]
    line = line_of(JOBS / "toys.py", 'info["row"]')
    assert huge.findings["replicated-state"]["source"].endswith(f"toys.py:{line}")
    assert ("captured-constant" in huge.findings) == embeds_constants()


@cheap_code
@pytest.mark.slow
def test_a_healthy_job_fits_with_no_trial_and_no_finding_and_is_cached(cli):
    words = (
        "check --json --env-arg state_kib=300 --env-arg table_mib=4 --set use_pmap_on_reset=false"
    )
    first, again = (cli(words, [TOY], "--set num_evals=2") for _ in range(2))
    assert (first.status, first.json["verdict"], first.json["trials"], ours(first)) == (
        0,
        "fits",
        [],
        {},
    )
    assert "compiling training_epoch" in first.err
    assert "compiling training_epoch" not in again.err
    assert again.opened.record.point.cached
    peaks = [result.json["points"][0]["host_peak_bytes"] for result in (first, again)]
    # The small programs are really compiled each time, so it differs as two real runs do.
    noise = judgement_of(first.opened.record, first.opened.record.point).uses[0].noise
    assert peaks[1] == pytest.approx(peaks[0], abs=noise)


@cheap_code
@pytest.mark.slow
def test_a_rollout_is_not_cured_by_fewer_envs(cli):
    result = cli("probe --json --host-memory 2GiB --env-arg obs=32768", [TOY])
    assert (result.status, result.json["safe"], result.json["trials"]) == (3, None, [])
    assert result.findings["rollout-buffer"]["proof"]["how"] == "unroll_length = 1"
    assert result.json["nearest"]["settings"]["batch_size"] < 1024


@cheap_code
@pytest.mark.slow
def test_the_evaluator_as_the_peak_on_two_devices(cli):
    words = "--devices 2 --env-arg state_kib=512 --set num_envs=16 --set num_eval_envs=4096"
    result = cli("check --json --host-memory 2GiB", [TOY], words)
    assert (result.status, list(ours(result))) == (3, ["evaluator-peak"])
    assert "Learning stays the same" in result.findings["evaluator-peak"]["fix"]
    assert result.json["nearest"]["settings"]["num_eval_envs"] < 4096
    reset = result.opened.record.point.programs[0]
    assert (reset.devices, reset.plan.outputs // MIB) == (2, 4)


@cheap_code
def test_a_script_that_saves_checkpoints_is_planned_to_its_end_and_writes_nothing(cli):
    result = cli("check --json --set num_envs=128", SCRIPT, "ppo")
    settings = result.json["points"][0]["settings"]
    assert (result.status, result.json["trials"]) == (0, [])
    assert (settings["num_envs"], settings["num_timesteps"]) == (128, 10**8)
    assert sorted(path.name for path in cli.folder.iterdir()) == ["reports"]
    assert "writes to trained, checkpoints/" in " ".join(result.json["notes"])
    reads_its_metrics = not importlib.metadata.version("brax").startswith("0.13.")
    purposes = [run.purpose for run in result.opened.record.runs]
    assert purposes == ["plan", *["pass"] * reads_its_metrics]


@cheap_code
@pytest.mark.slow
def test_that_scripts_estimate_is_what_it_takes(cli):
    result = cli("check --json --set num_envs=128", SCRIPT, "ppo")
    shortened = SCRIPT[-1].read_text().replace("10**8", '10**4, "num_envs": 128')
    start = f"import sys; sys.path.insert(0, {str(JOBS)!r}); sys.argv.append('ppo')\n"
    peak = plain_peak(start + shortened, cli.folder)
    assert result.json["points"][0]["host_peak_bytes"] == pytest.approx(peak, rel=0.08)


@cheap_code
@pytest.mark.slow
def test_sac_with_max_replay_size_unset(cli):
    result = cli("estimate --json --host-memory 2GiB", SCRIPT, "sac")
    assert result.json["points"][0]["host_peak_bytes"] > 40 * GIB
    assert "max_replay_size is unset" in result.findings["replay-buffer"]["message"]
    assert result.findings["replay-buffer"]["proof"]["how"] == "max_replay_size = 1000000"
    assert result.opened.record.runs[0].peaks.host < 2 * GIB


def test_a_script_whose_env_has_one_size_cannot_take_another_from_jaxmem(cli):
    result = cli("check --set num_envs=8", SCRIPT, "wrapped")
    assert result.status == 2
    assert "{num_envs}" in result.err


@cheap_code
def test_run_trains_to_the_end_and_saves_the_policy(cli):
    result = cli("run --json --set num_timesteps=16000", [TOY])
    assert (result.status, result.json["outcome"], ours(result)) == (0, "ok", {})
    assert "step 16,384 of 16,000  reward" in result.err
    with open(cli.folder / result.json["record"] / "policy.pkl", "rb") as file:
        assert "params" in pickle.load(file)[1]


def test_an_error_while_tracing_is_the_jobs_own(cli):
    result = cli("probe recurrent-ppo --set keys=wrong-shape")
    assert result.status == 4
    assert "vmap got inconsistent sizes" in result.out
    assert "recurrent_trainer.py" in result.out


@cheap_code
@pytest.mark.slow
def test_preflight_raises_for_a_job_that_is_too_large_and_leaves_jax_alone(monkeypatch):
    import jax
    from brax.training.agents.ppo import train as ppo

    monkeypatch.syspath_prepend(JOBS)
    import toys

    before = (jax.jit, jax.pmap, dict(jax.config.values), list(sys.meta_path))
    train_fn = functools.partial(ppo.train, **{**toys.SETTINGS, "num_envs": 4096})
    with pytest.raises(jaxmem.DoesNotFit, match="Nearest that fits: num_envs = "):
        jaxmem.preflight(train_fn, environment=toys.Toy(state_kib=1024), host_memory="2GiB")
    assert (jax.jit, jax.pmap, dict(jax.config.values), sys.meta_path) == before


def test_preflight_of_a_notebooks_own_trainer():
    def train(environment, num_envs):
        import jax

        return float(jax.jit(lambda: jax.numpy.sort(jax.numpy.ones(num_envs))[0])())

    result = jaxmem.preflight(train, environment=lambda: None, num_envs=8)
    assert result.verdict == "fits"
    assert "Estimated peak" in repr(result)
    assert "## Fits" in result._repr_markdown_()


def test_estimate_takes_shapes():
    import jax

    plan = jaxmem.estimate(lambda x: x @ x.T, jax.ShapeDtypeStruct((2**19, 8), "float32"))
    assert plan.outputs == TIB


@cheap_code
def test_a_probes_trial_is_a_shortened_training(cli):
    result = cli("probe --json --values 256 --set num_timesteps=1e9 --set run_evals=false", [TOY])
    assert (result.json["safe"]["verified"], result.opened.record.trials[0].ending.completed) == (
        True,
        True,
    )


@pytest.mark.slow
def test_probe_gives_a_config_that_the_plain_trainer_runs_within(cli):
    """The main promise, on a toy; `test_scenarios.py` makes it on frozen-conv."""
    result = cli("probe --json --host-memory 2GiB --env-arg state_kib=512 --out r", [TOY])
    safe = result.json["safe"]
    assert (result.status, safe["verified"], len(result.json["trials"])) == (0, True, 1)
    larger = [
        p
        for p in result.json["points"]
        if p["settings"]["num_envs"] == 2 * safe["settings"]["num_envs"]
    ]
    assert safe["host_peak_bytes"] <= 0.9 * 2 * GIB < larger[0]["host_peak_bytes"]
    peak = plain_peak(
        f"""
        import sys; sys.path.insert(0, "{JOBS}")
        import jaxmem, toys
        from brax.training.agents.ppo import train as ppo
        config = jaxmem.load_config("r/safe.yaml")
        ppo.train(toys.Toy(**config.env_args), network_factory=toys.small_networks, **config.settings)
        """,
        cli.folder,
    )
    assert peak == pytest.approx(safe["host_peak_bytes"], rel=0.08)


@pytest.mark.slow
def test_large_constants_put_the_peak_in_the_compiler(cli):
    result = cli("estimate --json --env-arg table_mib=300", [TOY])
    expected = {"captured-constant", "compile-peak"} if embeds_constants() else set()
    assert set(ours(result)) == expected


@cheap_code
@pytest.mark.slow
def test_a_randomised_model_is_counted_and_not_built(cli):
    result = cli(
        "estimate --json --set batch_size=262144 --num-envs 1048576",
        [f"{JOBS / 'toys.py'}:randomised"],
    )
    terms = result.opened.record.point.host.terms
    assert terms["unbuilt"] >= 2 * 64 * GIB
    assert result.opened.record.runs[0].peaks.host < 2 * GIB
