"""Sizing leaves the user's files as they were. No JAX is needed to show it."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import JOBS, PYTHON, Cli, wait_for

from jaxmem.supervise.sandbox import Protection, Sandbox, find_protection

needs_overlay = pytest.mark.skipif(
    find_protection().method != "overlay", reason="this kernel allows no overlay"
)
WRITER = """
import os, shutil, subprocess, sys, tempfile
assert open("results.csv").read() == "precious" and not os.path.exists("new")
tempfile.TemporaryDirectory().cleanup()
open("results.csv", "w").write("lost")
open("new", "w").close()
shutil.rmtree("checkpoints")
for folder in sys.argv[1:]:
    subprocess.run(["sh", "-c", 'echo lost > "$0/kept"', folder], check=True)
assert open("results.csv").read() == "lost" and os.environ["WANDB_MODE"] == "disabled"
"""


def contents(*folders):
    files = (p for folder in folders for p in Path(folder).rglob("*") if "reports" not in p.parts)
    return {path: path.is_file() and path.read_bytes() for path in files}


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project, v2:a"
    (folder / "checkpoints/7").mkdir(parents=True)
    (folder / "checkpoints/7/weights").write_text("precious")
    (folder / "results.csv").write_text("precious")
    return folder


def lacking(folder, *what):
    return Cli(folder, [PYTHON, str(JOBS / "restricted.py"), *what, "--"])


@needs_overlay
@pytest.mark.parametrize("lacks", [(), ("privilege",)])
def test_every_run_reads_the_real_files_and_changes_none(project, tmp_path, lacks):
    cli, home = lacking(project, *lacks), tmp_path / "home"
    home.mkdir()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        Path(shared, "kept").write_text("precious")
        command = cli.script(WRITER.replace("argv[1:]", "argv[2:]"))
        before = contents(tmp_path, shared)
        words = ["{n}", home, shared]
        result = cli("probe --json --values 16,32", command, words, HOME=str(home))
        assert [trial["outcome"] for trial in result.json["trials"]] == ["ok", "ok"]
        assert contents(tmp_path, shared) == before
    (note,) = [note for note in result.json["notes"] if "discarded" in note]
    assert note.endswith("to new, checkpoints, results.csv and 2 more.")


@needs_overlay
def test_a_folder_with_a_mount_inside_it_is_covered(project):
    (project / "data").mkdir()
    mounts = "mount -t tmpfs none data && echo precious > data/kept"
    outer = f'{mounts} && setpriv --bounding-set -sys_admin "$@"; grep -q precious data/kept'
    cli = Cli(project, ["unshare", "-Urm", "sh", "-c", outer, "sh"])
    command = cli.script(WRITER.replace('"checkpoints"', '"checkpoints/7"'))
    before = contents(project)
    result = cli("check --json", command, "data")
    assert (result.status, result.json["trials"][0]["outcome"]) == (0, "ok")
    assert contents(project) == before


@needs_overlay
def test_a_socket_of_the_users_can_still_be_reached(cli):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/simulator")
        server.listen()
        script = f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/simulator')"
        assert cli("check --json", cli.script(script)).json["trials"][0]["outcome"] == "ok"


@pytest.mark.parametrize("lacks", [("namespaces",), ("namespaces", "landlock")])
def test_without_an_overlay_a_write_is_refused_and_is_not_the_jobs_error(project, lacks):
    cli = lacking(project, *lacks)
    command = cli.script(WRITER)
    before = contents(project)
    result = cli("check --json", command)
    assert (result.status, list(result.gaps)) == (4, ["write-refused"])
    assert "results.csv" in result.json["reason"]
    assert "--allow-writes" in result.json["reason"]
    assert contents(project) == before
    if "landlock" in lacks:
        assert "cannot be fully protected" in result.err.splitlines()[0]


def test_a_refusal_that_the_job_catches_is_a_gap_and_chmod_is_refused_too(project):
    cli = lacking(project, "namespaces")
    mode = (project / "results.csv").stat().st_mode
    script = "import contextlib, os\nwith contextlib.suppress(OSError): os.chmod('results.csv', 0)"
    assert "results.csv" in cli("check --json", cli.script(script)).gaps["write-refused"]["message"]
    assert (project / "results.csv").stat().st_mode == mode


@pytest.mark.parametrize("lacks", [(), ("namespaces",)])
def test_a_file_that_cannot_be_executed_is_the_jobs_own_error(project, lacks):
    result = lacking(project, *lacks)("check --json -- sh -c ./results.csv")
    assert list(result.gaps) == ["job-failed"]


@pytest.mark.parametrize("method", ["landlock", "read-only"])
def test_the_kernel_refuses_any_programs_writes(project, method):
    sandbox = Sandbox(Protection(method, tempfile.gettempdir()), [], [])
    script = 'touch "$TMPDIR/mine" && cat results.csv && echo lost > results.csv'
    environ = {**os.environ, **sandbox.environ}
    done = subprocess.run(
        sandbox.command(["sh", "-c", script]), cwd=project, env=environ, capture_output=True
    )
    sandbox.remove()
    if b"cannot start the job" in done.stderr:
        pytest.skip(f"this kernel does not allow {method}")
    assert (done.stdout, (project / "results.csv").read_text()) == (b"precious", "precious")


@pytest.mark.parametrize("words", ["check --allow-writes", "run"])
def test_no_sandbox(cli, words):
    cli(words, "-- touch made")
    assert (cli.folder / "made").exists()


def test_the_scratch_folder_goes_even_if_jaxmem_is_killed(cli, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    cli("check -- touch made", TMPDIR=str(scratch))
    assert list(scratch.iterdir()) == []
    process = cli.start("check -- sh -c", ["touch made; sleep 60"], TMPDIR=str(scratch))
    process.stderr.readline()
    process.kill()
    wait_for(lambda: not list(scratch.iterdir()), 10)


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("PermissionError: [Errno 13] Permission denied: 'my results.csv'", "my results.csv"),
        ("OSError: [Errno 18] Invalid cross-device link: 'ckpt' -> 'old'", "ckpt"),
        ("tee: log: Read-only file system", "log"),
        ("mkdir: cannot create directory ‘runs’: Read-only file system", "runs"),
        (
            "ValueError: PERMISSION_DENIED: Failed to open out/a.lock [OS error: Permission denied]",
            "out/a.lock",
        ),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data.npy'", None),
        ("OSError: [Errno 30] Read-only file system: '/proc/sys/kernel/osrelease'", None),
    ],
)
def test_a_refused_write_is_told_from_the_jobs_own_error(tmp_path, monkeypatch, line, path):
    monkeypatch.chdir(tmp_path)
    method = "overlay" if "cross-device" in line else "landlock"
    sandbox = Sandbox(Protection(method, str(tmp_path)), [], [])
    assert sandbox.refused_write(f"Traceback:\n{line}\n") == path
