"""XLA's real GPU compiler, with no GPU."""

import pytest
from helpers import TOY

import jaxmem
from jaxmem.core.sizes import GIB
from jaxmem.machine import versions
from jaxmem.machine.cards import catalogue


@pytest.mark.cuda
def test_probe_for_an_absent_card(cli):
    result = cli("probe frozen-conv --device rtx3060 --vary batch_size --json --out r")
    safe = result.json["safe"]
    assert (result.status, safe["verified"], result.json["trials"]) == (0, False, [])
    assert 0.85 < safe["device_peak_bytes"] / result.json["budget"]["device_bytes"] <= 0.9
    assert safe["host_peak_bytes"] < safe["device_peak_bytes"] / 2
    assert result.json["findings"][0]["source"].startswith("scenarios/nets.py")
    assert jaxmem.load_config(cli.folder / "r/safe.yaml").environ == {
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.75"
    }
    assert "Planned, not run" in (cli.folder / "r/report.md").read_text()


@pytest.mark.cuda
def test_brax_ant_for_an_h100(cli):
    (point,) = cli("estimate brax:ant --device h100 --json").json["points"]
    assert (point["device"], point["host_basis"]) == ("H100", "extrapolated")
    assert point["device_peak_bytes"] > point["plan_bytes"] > 0


@pytest.mark.cuda
def test_several_cards_and_several_devices(cli):
    words = "estimate --json --device t4,b200 --devices 4 --num-envs 4096 --env-arg state_kib=8192"
    t4, b200 = cli(words, [TOY]).json["points"]
    assert (t4["device"], b200["device"]) == ("T4", "B200")
    assert 8 * GIB < t4["device_peak_bytes"] < 32 * GIB  # a quarter of the envs each


@pytest.mark.cuda
@pytest.mark.parametrize("card", catalogue(), ids=lambda card: card.key)
def test_every_card_compiles_against_the_pools_limit(card, capfd):
    import jax

    from jaxmem.worker.staging import Stage

    stage = Stage(1, card.target_config(GIB))
    shape = stage.on_first(jax.core.ShapedArray((2**28,), "float32"))
    jax.jit(jax.numpy.sin).lower(shape).compile()
    assert f"exceeds the base limit ({GIB})" in capfd.readouterr().err


@pytest.mark.jax
@pytest.mark.skipif(versions.has_cuda(versions.installed()), reason="the cuda extra is installed")
def test_without_the_extra_it_says_what_to_install(cli):
    result = cli("estimate frozen-mlp --device t4")
    assert result.status == 2
    assert "jax[cuda12]" in result.err
