import gzip
import io
import json
import textwrap
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import BadInput
from jaxmem.diagnose.log_text import pieces
from jaxmem.diagnose.logs import explain_log

REMAT = "W0101 hlo_rematerialization.cc:1] Can't reduce memory use below -2.00GiB (-2147483648 bytes) by rematerialization; only reduced to 7.10GiB (7623566950 bytes)\n"
POOL = (
    "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 6.50GiB."
    " [executable_name='jit_update']\n"
)
HANDLE = "jaxlib._jax.XlaRuntimeError: INTERNAL: gpusolverDnCreate(&handle) failed: cuSolver internal error\n"

CASES = [
    (REMAT + POOL, "device", "update asked for 6.50 GiB"),
    ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.", "device", "1.00 GiB"),
    ("Failed to allocate request for 176.00MiB (184549376B) on device ordinal 0", "device", "176 MiB"),
    ("The byte size of input/output arguments (8589934592) exceeds the base limit (4294967296).\n" + POOL, "device", "total steps"),
    ("Warp CUDA error 2: out of memory\nRuntimeError: Failed to allocate 1024 bytes on device 'cuda:0'", "device", "Lower"),
    ("INTERNAL: Failed to load in-memory CUBIN: CUDA_ERROR_OUT_OF_MEMORY: out of memory", "device", "outside"),
    ("Memory usage: 11534336 bytes free, 8502706176 bytes total.\n" + HANDLE, "device", "outside"),
    ("Memory usage: 7115343360 bytes free, 8502706176 bytes total.\n" + HANDLE, "no", "cuBLAS 12.9"),
    (HANDLE, "unknown", "cuBLAS 12.9"),
    ("[91.2] Out of memory: Killed process 77 (python) total-vm:9kB, anon-rss:2097152kB", "host", "machine ran out"),
    ("Memory cgroup out of memory: Killed process 77 (python)", "host", "cgroup"),
    ("oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null)", "host", "cgroup"),
    ("Killed\nslurmstepd: error: Detected 2 oom-kill event(s) in step 4.0 cgroup.", "host", "--mem"),
    ("error: Detected 1 oom_kill event in StepId=9.batch. Some tasks have been OOM Killed.", "host", "--mem"),
    ("    Reason:       OOMKilled\n    Exit Code:    137", "host", "limits.memory"),
    ("Your session crashed after using all available RAM.", "host", "high-RAM"),
    ("terminate called after throwing an instance of 'std::bad_alloc'", "host", "host RAM"),
    ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 315. GiB for an array with shape (9,)", "host", "315 GiB"),
    ("JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 4294967296 bytes.", "host", "4.00 GiB"),
    ("RESOURCE_EXHAUSTED: Out of host memory while trying to allocate 528.00M", "host", "Pinned"),
    ("LLVM compilation error: Cannot allocate memory", "host", "max_map_count"),
    ("step 3\nKilled", "unknown", "dmesg"),
    ("step 3\n已杀死", "unknown", "dmesg"),
    (REMAT + "step 5  reward 2", "unknown", "7.10 GiB"),
    (REMAT + "KeyError: 'obs'", "no", "its own"),
    ("ValueError: my buffer is out of memory", "no", "its own"),
    ("nefc overflow - please increase njmax to 90\n100 steps\nnefc overflow - please increase njmax to 75", "no", "at least 90"),
    ("mujoco.FatalError: mj_stackAlloc: out of memory, stack overflow", "no", "arena"),
    ("XlaRuntimeError: RESOURCE_EXHAUSTED: Shared memory size limit exceeded: requested 131072", "no", "on-chip"),
    ("Warp CUDA error 700: an illegal memory access was encountered", "no", "out of bounds"),
    ("E0101 failed to allocate 9.00GiB from device: CUDA_ERROR_OUT_OF_MEMORY\nstep 9 done", "no", "not fatal"),
    ("| 30%  41C  P2  60W / 450W |  18500MiB / 24564MiB |  90%  Default |", "no", "claims"),
    ("ValueError: vmap got inconsistent sizes for array axes to be mapped:", "no", "one key for each env"),
    ("step 1\nstep 2", "unknown", "Nothing in the log"),
]  # fmt: skip


def explain(data, status=None):
    return explain_log(pieces(io.BytesIO(data), "log"), status)


def words(answer):
    return " ".join([answer.summary, *(f"{f.message} {f.fix}" for f in answer.findings)])


def each_line(form):
    return lambda text: "".join(form % line for line in text.splitlines()).encode()


def notebook(text):
    cell = {"outputs": [{"name": "stderr", "text": text.splitlines(keepends=True)}]}
    return json.dumps({"cells": [cell]}, indent=1).encode()


SAVED = {
    "plain": str.encode,
    "crlf": each_line("%s\r\n"),
    "powershell": lambda text: text.encode("utf-16"),
    "colours": each_line("\x1b[31m%s\x1b[0m\n"),
    "progress": each_line(" 10%%|#  | 1/10\r%s\n"),
    "stamps": each_line("2026-01-02T03:04:05.678Z [rank0]: %s\n"),
    "wrapped": lambda text: "".join(
        f"0: {part}\n" for line in text.splitlines() for part in textwrap.wrap(line, 43)
    ).encode(),
    "notebook": notebook,
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize(("log", "memory", "said"), CASES, ids=[case[2] for case in CASES])
def test_logs_however_they_were_saved(log, memory, said, form):
    answer = explain(SAVED[form](log))
    assert answer.memory == memory
    assert said in words(answer)


def test_the_exit_status_is_a_clue_and_no_proof():
    assert "SIGKILL" in words(explain(b"step 1", 137))
    assert explain(b"step 1", 137).memory == "unknown"
    assert explain(REMAT.encode(), 0).memory == "no"


@pytest.mark.parametrize(
    ("data", "said"),
    [(b"", "empty"), (b" \n", "empty"), (b"\x89PNG\r\n" + bytes(range(256)) * 9, "not a text")],
)
def test_what_is_no_log(data, said):
    with pytest.raises(BadInput, match=said):
        explain(data)


@given(st.text(min_size=1).filter(lambda text: text.isprintable() and text.strip()))
def test_noise_before_a_fatal_error_does_not_hide_it(noise):
    assert explain(f"log\n{noise}\n{POOL}".encode()).memory == "device"


def test_a_long_log_takes_constant_memory(tmp_path):
    path = tmp_path / "long.log"
    path.write_bytes(b"step 4096 reward 12.5 " * 2_000_000 + POOL.encode())
    tracemalloc.start()
    with open(path, "rb") as stream:
        answer = explain_log(pieces(stream, "log"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.memory == "device"
    assert peak < path.stat().st_size * 0.6
    assert "6.50GiB" in answer.lines[0]


def test_log_text_is_neither_markup_nor_terminal_control(cli):
    result = cli("explain -", stdin="[bold]x[/red] \x1b]0;title\x07\x07 " + POOL)
    assert result.status == 0
    assert "[bold]x[/red]" in result.out
    assert not {"\x1b", "\x07"} & set(result.out)
