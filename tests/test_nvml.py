"""The GPU code, through the real `pynvml` and a stand-in library. No GPU is involved."""

import shutil
import subprocess

import pytest
from helpers import JOBS, PYTHON, TESTS

import jaxmem
from jaxmem.core.sizes import GIB
from jaxmem.machine.nvml import Gpu, visible


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in library needs a C compiler")
    folders = {}
    for name in ("NEW_DRIVER", "OLD_DRIVER"):
        folders[name] = tmp_path_factory.mktemp(name)
        library = folders[name] / "libnvidia-ml.so.1"
        subprocess.run(
            ["cc", "-shared", "-fPIC", f"-D{name}", TESTS / "fixtures/nvml.c", "-o", library],
            check=True,
        )
    return folders


@pytest.fixture
def gpu(cli, drivers):
    (cli.folder / "jax.py").write_text("def default_backend(): return 'gpu'")  # for `doctor` to ask

    def run(*words, case="", driver="NEW_DRIVER", **environ):
        environ = {"CUDA_VISIBLE_DEVICES": "0", "JAX_PLATFORMS": "", **environ}
        return cli(*words, LD_LIBRARY_PATH=str(drivers[driver]), NVML_CASE=case, **environ)

    return run


def pretend(*words):
    return ["--", PYTHON, JOBS / "pretend_gpu.py", *words]


def test_doctor_lists_the_cards_and_their_users(gpu):
    first, second = gpu("doctor --json").json["gpus"]
    assert (first["total_bytes"], first["free_bytes"]) == (23.5 * GIB, 23 * GIB)
    assert first["users"] == {"4242": GIB // 2}
    assert (first["visible"], second["visible"]) == (True, False)


def test_what_nvml_cannot_tell_is_unknown_and_never_zero(gpu):
    for case in ("wsl", "container"):
        assert gpu("doctor --json", case=case).json["gpus"][0]["users"] == {"4242": None}
    unified = gpu("doctor --json", case="unified").json["gpus"][0]
    assert unified["total_bytes"] is unified["free_bytes"] is unified["pool"] is None
    old = gpu("doctor --json", driver="OLD_DRIVER").json["gpus"][0]
    assert (old["total_bytes"], old["users"]) == (24 * GIB, None)
    assert "1 of 2" in gpu("doctor --json", case="lost").findings["gpu-driver"]["message"]


@pytest.mark.parametrize(
    ("case", "environ", "said"),
    [
        ("not-loaded", {}, "not loaded"),
        ("mismatch", {}, "different versions"),
        ("no-permission", {}, "may not open"),
        ("busy", {}, "used by process 4242"),
        ("exclusive", {}, "busy"),
        ("unified", {}, "--device-memory"),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
        ("", {"XLA_CLIENT_MEM_FRACTION": ".5", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, "Both"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_replaced_by_the_cpu(gpu, case, environ, said):
    result = gpu("check --device gpu", pretend(1), case=case, **environ)
    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_a_broken_driver_is_not_passed_over_in_silence(gpu):
    result = gpu("check", pretend(0.01, "cpu"), case="mismatch")
    assert result.status == 2
    assert "--device cpu" in result.err


def test_the_three_accounts_are_kept_apart(gpu):
    result = gpu("run --json", pretend(6), CUDA_VISIBLE_DEVICES="GPU-ab")
    run = result.opened.record.runs[0]
    assert (run.outcome, run.pool_peak, run.outside_peak) == ("ok", 7 * GIB, 5.5 * GIB)
    assert run.host_peak < GIB


def test_the_gate_goes_by_the_pool(gpu):
    result = gpu("run --json", pretend(7.5))
    assert (result.status, result.json["outcome"]) == (3, "refused")
    assert "7.50 GiB more in XLA's pool, and 7.00 GiB is free" in result.json["reason"]
    assert gpu("explain --json", result.json["record"]).json["memory"] == "device"


def test_a_check_goes_by_the_scripts_own_pool_where_that_is_smaller(gpu):
    result = gpu("check --json", pretend(6.9))
    assert result.json["budget"]["device_bytes"] == 8 * GIB
    assert any("margin" in note for note in result.json["notes"])


def test_a_job_that_fell_back_to_the_cpu_is_reported_as_such(gpu):
    result = gpu("check", pretend(0.01, "cpu"))
    assert result.status == 4
    assert "fell back to the CPU" in result.out


def test_the_probed_fraction_leaves_room_outside_the_pool(gpu, cli):
    gpu("probe --out r --values 2", pretend("{n}"), CUDA_VISIBLE_DEVICES="1")
    fraction = float(
        jaxmem.load_config(cli.folder / "r/safe.yaml").environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]
    )
    assert 8 < fraction * 23.5 < 9


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2,0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("1,1", []),
        ("GPU-b", [1]),
        ("GPU-", []),
        ("0,GPU-b", [0]),
    ],
)
def test_cuda_visible_devices(setting, indices):
    gpus = [Gpu(index, f"GPU-{letter}", "", 1, 1, {}) for index, letter in enumerate("abc")]
    assert [gpu.index for gpu in visible(gpus, setting)] == indices
