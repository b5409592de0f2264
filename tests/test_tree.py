"""Pages that a job's processes share count once, whatever the processes do meanwhile."""

import itertools
import os
import subprocess
from collections import Counter

import psutil
import pytest
from helpers import PYTHON, wait_for

from jaxmem.core.sizes import KIB, MIB
from jaxmem.supervise import tree
from jaxmem.supervise.sandbox.kernel import NUMBERS, call

WORKERS = [1, 2, 3, 4]


class Kernel:
    """Serves /proc for processes that map regions of 100 MiB. Each read takes one step.

    A name with a ~ is being unmapped: smaps has lost the region, and status still has its pages.
    """

    SIZE = 100 * MIB // KIB

    def __init__(self, monkeypatch, regions):
        self.regions, self.steps, self.walks = regions, iter(()), 0
        monkeypatch.setattr(tree, "read_table", self.read_table)
        monkeypatch.setattr(tree.Tree, "_discover", lambda _: None)
        monkeypatch.setattr(tree.time, "monotonic", lambda: 1.0)
        self.tree = tree.Tree(0)
        self.tree.members = dict.fromkeys(regions)

    def read_table(self, path):
        self.regions.update(next(self.steps, {}))
        if not (own := self.regions[int(path.parent.name)]):
            return {}
        if path.name == "status":
            mapped = sum(name.startswith("shm") for name in own)
            return {"VmRSS": len(own) * self.SIZE, "RssShmem": mapped * self.SIZE}
        self.walks += 1
        users = Counter(name.rstrip("~") for name in itertools.chain(*self.regions.values()))
        shares = [self.SIZE // users[name] for name in own if not name.endswith("~")]
        return {"Rss": len(shares) * self.SIZE, "Pss": sum(shares)}


@pytest.mark.parametrize("wait", range(12))
@pytest.mark.parametrize(
    ("before", "after"),
    [(["heap"], []), (["base", "heap"], ["base"]), (["base"], ["base", "shm"])],
    ids=["end", "free", "map"],
)
def test_workers_that_change_during_a_reading(monkeypatch, wait, before, after):
    kernel = Kernel(monkeypatch, dict.fromkeys(WORKERS, before))
    kernel.steps = iter([{}] * wait + [{pid: after} for pid in WORKERS[:-1]])
    assert 100 * MIB <= kernel.tree.used(exact=True) <= len({*before, *after}) * 100 * MIB


@pytest.mark.parametrize("wait", range(12))
def test_a_worker_that_ends_during_a_reading_hides_nothing_of_the_others_own(monkeypatch, wait):
    kernel = Kernel(monkeypatch, {pid: ["heap", f"own{pid}"] for pid in WORKERS})
    kernel.steps = iter([{}] * wait + [{1: []}])
    assert 375 * MIB <= kernel.tree.used(exact=True) <= 500 * MIB
    assert kernel.tree.used() >= 375 * MIB


def test_pages_that_are_being_unmapped_neither_add_up_nor_hide_later_growth(monkeypatch):
    kernel = Kernel(monkeypatch, dict.fromkeys(WORKERS, ("base", "heap~")))
    assert kernel.tree.used() == kernel.tree.used() == 100 * MIB
    kernel.regions.update({pid: ["base", f"own{pid}"] for pid in WORKERS})
    assert kernel.tree.used() == 500 * MIB


@pytest.mark.parametrize("readers", [[2], [2, 3, 4]])
def test_memory_that_workers_map_between_two_counts(monkeypatch, readers):
    kernel = Kernel(monkeypatch, {**dict.fromkeys(WORKERS, ("base",)), 1: ["base", "shm"]})
    assert kernel.tree.used() == 200 * MIB
    kernel.regions.update(dict.fromkeys(readers, ("base", "shm")))
    assert kernel.tree.used() == 200 * MIB


def test_private_growth_is_seen_at_once_and_needs_no_new_count(monkeypatch):
    kernel = Kernel(monkeypatch, dict.fromkeys(WORKERS, ("shm",)))
    assert kernel.tree.used() == 100 * MIB
    kernel.regions.update({pid: ["shm", f"own{pid}"] for pid in WORKERS})
    assert (kernel.tree.used(), kernel.walks) == (500 * MIB, len(WORKERS))


def test_a_child_that_has_not_yet_left_its_parents_memory(tmp_path):
    try:
        call(NUMBERS["kcmp"], os.getpid(), os.getpid(), 1, 0, 0)
    except OSError:
        pytest.skip("this kernel does not compare processes")
    os.mkfifo(pipe := tmp_path / "pipe")
    script = f"""if True:
        import os, sys
        kept = b"x" * 100 * 2**20
        waits = [(os.POSIX_SPAWN_OPEN, 9, "{pipe}", os.O_RDONLY, 0)]
        child = "kept = b'x' * 100 * 2**20; print(flush=True); input()"
        os.posix_spawn(sys.executable, ["python", "-c", child], os.environ, file_actions=waits)
        os.wait()
    """
    argv = ["sh", "-c", '"$@"; exit', "sh", PYTHON, "-c", script]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        wait_for(lambda: len(psutil.Process(shell.pid).children(True)) == 2)
        job = tree.Tree(shell.pid)
        before_exec = job.used(exact=True), len(job.lives)
        pipe.write_text("")
        shell.stdout.readline()
        after_exec = job.used(exact=True), len(job.lives)
        shell.communicate(b"\n")
    assert [(size // (100 * MIB), n) for size, n in (before_exec, after_exec)] == [(1, 1), (2, 2)]


@pytest.mark.parametrize("wait", range(8))
@pytest.mark.parametrize("then", [["a"], ["a", "b~"], ["a", "b", "c"]])
def test_what_a_helper_adds_does_not_move_with_the_trainer(monkeypatch, wait, then):
    kernel = Kernel(monkeypatch, {1: ["a", "b"], 2: ["helper"]})
    kernel.steps = iter([{}] * wait + [{1: then}])
    assert kernel.tree.used_beside(1) == 100 * MIB
