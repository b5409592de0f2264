"""A seeded campaign: every kind of fault, in every phase of a probe."""

import itertools
import os
import random
import signal
import time

import psutil
import pytest
from helpers import JOBS, PYTHON, is_gone, pid_in, wait_for

import jaxmem
from jaxmem.record.store import open_record

SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT")
FAULTS = [
    *(f"{name} to the {side}" for side in ("child", "supervisor") for name in SIGNALS),
    "SIGKILL to the keeper",
    *("hang", "segfault", "flood", "lost folder", "full disk", "second probe"),
]
PHASES = ("importing", "building", "tracing", "compiling", "running")
EVERY = list(itertools.product(FAULTS, PHASES))
# Each fault once, and early, where it takes a second or two.
QUICK = {(fault, random.Random(fault).choice(PHASES[:2])) for fault in FAULTS}
CASES = [pytest.param(*case, marks=[] if case in QUICK else [pytest.mark.slow]) for case in EVERY]


@pytest.mark.parametrize(("fault", "phase"), CASES)
def test_no_fault_leaves_an_orphan_a_broken_file_or_a_wrong_outcome(cli, mailbox, fault, phase):
    words = ["probe", "--values", "8", "--host-memory", "2GiB"]
    words += ["--timeout", "4" if phase == "importing" else "12"] if fault == "hang" else []
    job = [f"{JOBS / 'faulty.py'}:job"]
    process = cli.start(words, "--out r", job, FAULT=fault, FAULT_PHASE=phase)
    child, helper = pid_in(mailbox / "child"), pid_in(mailbox / "helper")
    if fault.startswith("SIG"):
        victims = {
            "child": child,
            "supervisor": process.pid,
            "keeper": psutil.Process(child).ppid(),
        }
        os.kill(victims[fault.split()[-1]], signal.Signals[fault.split()[0]])
    elif fault == "full disk":  # each later write fails part-way
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (100, 100))
    elif fault == "lost folder":
        (cli.folder / "r/runs").rename(cli.folder / "r/gone")
    elif fault == "second probe":
        assert cli(words, "--out r", job).status == 2
        assert cli(words, job).status == 0
    if fault in ("flood", "lost folder", "full disk", "second probe"):
        time.sleep(2)  # a helper that has only just started might yet import JAX
        (mailbox / "go").touch()
    out, err = process.communicate(timeout=120)
    wait_for(lambda: is_gone(child) and is_gone(helper), 10)

    record, config = open_record(cli.folder / "r").record, cli.folder / "r/safe.yaml"
    survives = fault in ("flood", "lost folder", "second probe")
    assert config.exists() == survives
    if survives:
        assert process.returncode == 0
        assert jaxmem.load_config(config).settings["num_envs"] == 8
        assert all(log.stat().st_size < 2**20 for log in (cli.folder / "r").rglob("*.log"))
    elif fault == "full disk":
        assert (process.returncode, err.count("cannot be written")) == (0, 1)
        assert "num_envs = 8" in out
        assert "Wrote" not in out
        assert sorted(path.name for path in config.parent.iterdir()) == ["record.json", "runs"]
    elif fault.endswith("supervisor"):
        number = signal.Signals[fault.split()[0]]
        assert process.returncode == (-9 if number == 9 else 128 + number)
        assert not record.finished
    else:
        expected = {"hang": "timeout", "segfault": "error"}.get(fault, "killed")
        assert (process.returncode, record.verdict, record.runs[-1].outcome) == (
            4,
            "unknown",
            expected,
        )
        assert fault.startswith("SIG") or "faulty.py" in out


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_supervisor_that_is_ended_as_it_writes_leaves_whole_files(cli, mailbox, seed):
    chance, job = random.Random(seed), [f"{JOBS / 'faulty.py'}:job"]
    process = cli.start("probe --values 8 --out r", job, FAULT="wait", FAULT_PHASE="running")
    child, helper = pid_in(mailbox / "child"), pid_in(mailbox / "helper")
    (mailbox / "go").touch()
    wait_for(lambda: is_gone(child))
    time.sleep(chance.uniform(0, 0.15))
    process.send_signal(signal.Signals[chance.choice(SIGNALS)])
    _, err = process.communicate(timeout=60)
    wait_for(lambda: is_gone(helper), 10)

    record, config = open_record(cli.folder / "r").record, cli.folder / "r/safe.yaml"
    assert "Traceback" not in err
    assert record.verdict in (None, "unknown", "fits")
    assert config.exists() or record.verdict != "fits"
    assert not config.exists() or jaxmem.load_config(config).settings["num_envs"] == 8


def test_a_trials_stray_daemon_ends_with_it(cli, mailbox):
    cli.script(
        "import os, time; open(os.environ['MAILBOX'] + '/pid', 'w').write(str(os.getpid())); time.sleep(60)"
    )
    cli(
        "check -- sh -c",
        [f"(setsid {PYTHON} train.py &); until [ -s $MAILBOX/pid ]; do sleep .1; done"],
    )
    assert is_gone(pid_in(mailbox / "pid"))


def test_a_daemon_that_outlives_the_keeper_unseen_is_found(cli, mailbox):
    script = """
        import os, time, psutil
        keeper, supervisor = os.getppid(), psutil.Process().parent().ppid()
        os.kill(keeper, 19)  # or it would pause this process with the supervisor
        os.kill(supervisor, 19)  # stopped, so that it cannot see the daemon start
        os.system(f"setsid sh -c 'echo $$ > $MAILBOX/pid; sleep 1; kill -CONT {supervisor}; exec sleep 60' &")
        os.kill(keeper, 9)
        time.sleep(60)
    """
    process = cli.start("check", cli.script(script))
    assert process.wait(30) == 4
    wait_for(lambda: is_gone(pid_in(mailbox / "pid")), 5)
