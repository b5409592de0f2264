"""Reading cards, through the real `pynvml` and the stand-in's NVML. No GPU is involved."""

import shutil

import pytest
from stand_in.build import build_nvml

from jaxmem.core.sizes import GIB, MIB
from jaxmem.machine.host import Host
from jaxmem.machine.nvml import Gpu, visible

TWO_CARDS = {"STAND_IN_CARDS": "2", "STAND_IN_TOTAL": str(47 * GIB // 2), "STAND_IN_TAKEN": "512"}


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in library needs a C compiler")
    folders = {}
    for name in ("NEW_DRIVER", "OLD_DRIVER"):
        folders[name] = tmp_path_factory.mktemp(name)
        build_nvml(folders[name], f"-D{name}")
    return folders


@pytest.fixture
def gpu(cli, drivers):
    (cli.folder / "jax.py").write_text("def default_backend(): return 'gpu'")  # for `doctor` to ask

    def run(*words, case="", driver="NEW_DRIVER", **environ):
        environ = {**TWO_CARDS, "CUDA_VISIBLE_DEVICES": "0", "JAX_PLATFORMS": "", **environ}
        return cli(*words, LD_LIBRARY_PATH=str(drivers[driver]), NVML_CASE=case, **environ)

    return run


def test_doctor_lists_the_cards_and_their_users(gpu):
    first, second = gpu("doctor --json").json["gpus"]
    assert (first["total_bytes"], first["free_bytes"]) == (23.5 * GIB, 23 * GIB)
    assert first["users"] == {"4242": GIB // 2}
    assert (first["visible"], second["visible"]) == (True, False)


def test_what_nvml_cannot_tell_is_unknown_and_never_zero(gpu):
    for case in ("wsl", "container"):
        assert gpu("doctor --json", case=case).json["gpus"][0]["users"] == {"4242": None}
    silent = gpu("doctor --json", case="no-figures").json["gpus"][0]
    assert silent["total_bytes"] is silent["free_bytes"] is silent["pool"] is None
    old = gpu("doctor --json", driver="OLD_DRIVER").json["gpus"][0]
    assert (old["total_bytes"], old["users"]) == (24 * GIB, None)
    assert "1 of 2" in gpu("doctor --json", case="lost").findings["gpu-driver"]["message"]


@pytest.mark.parametrize(
    ("case", "environ", "said"),
    [
        ("not-loaded", {}, "not loaded"),
        ("mismatch", {}, "different versions"),
        ("no-permission", {}, "may not open"),
        ("", {"STAND_IN_TAKEN": "24000"}, "used by process 4242"),
        ("exclusive", {}, "busy"),
        ("no-figures", {}, "--device-memory"),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, "hides every GPU"),
        ("", {"XLA_CLIENT_MEM_FRACTION": ".5", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, "Both"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_replaced_by_the_cpu(gpu, case, environ, said):
    result = gpu("check --device gpu", "-- true", case=case, **environ)
    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_a_broken_driver_is_not_passed_over_in_silence(gpu):
    result = gpu("check", "-- true", case="mismatch")
    assert result.status == 2
    assert "--device cpu" in result.err


def test_a_mig_instance_is_read_through_its_own_handle(gpu):
    budget = gpu("run --json -- true", CUDA_VISIBLE_DEVICES="MIG-slice").opened.record.budget
    assert (budget.device.total, budget.device.free) == (10 * GIB, 10000 * MIB)


def test_unified_memory_is_the_hosts(gpu):
    card = gpu("run --json -- true", case="unified").opened.record.budget.device
    assert (card.unified, card.total) == (True, Host().meminfo("MemTotal"))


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
