"""Stands between the supervisor and a job, as the parent of all that the job leaves behind.

Run by path with `python -I -S keeper.py LIFELINE REPORT MODE SCRATCH COMMAND...`. It writes the job's pid,
the signals that it gets itself, and the job's wait status and high-water mark, to the descriptor
REPORT. In mode `trial` it pauses the job while the supervisor is suspended, and kills the whole tree
when the job ends or when LIFELINE closes, as it does if the supervisor dies. In that case it
also removes the sandbox's SCRATCH folders.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PDEATHSIG, _SUBREAPER = 1, 36
# Those that cannot be caught; those about a process's own children, faults and writes; and those
# with which a terminal stops a whole group.
_NOT_FOR_THE_JOB = (
    "KILL", "STOP", "CHLD", "SEGV", "BUS", "FPE", "ILL", "PIPE", "XFSZ", "TTIN", "TTOU",
)  # fmt: skip
_REMOVE = 'chmod -R u+rwX "$@"; rm -rf "$@"'  # the kernel leaves folders that nobody may enter


def signals_for_the_job() -> set[signal.Signals]:
    return signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _NOT_FOR_THE_JOB}


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), *[ctypes.c_ulong(0)] * 3)


def _stat(pid: int | str) -> list[bytes]:
    """A process's state and its parent's id."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[:2] or [b"", b""]
    return [b"", b""]


def _descendants() -> list[int]:
    stats = {int(name): _stat(name) for name in os.listdir("/proc") if name.isdigit()}
    found = [os.getpid()]
    for parent in found:
        found += [pid for pid, (_, up) in stats.items() if up == b"%d" % parent]
    return found[1:]


def _age(pid: int) -> float:
    """In seconds. A process that only serves Python's multiprocessing counts as old."""
    with open(f"/proc/{pid}/cmdline", "rb") as words, open(f"/proc/{pid}/stat", "rb") as stat:
        command, started = words.read(), int(stat.read().rpartition(b")")[2].split()[19])
    if not command:
        raise ProcessLookupError
    if b"resource_tracker" in command or b"forkserver" in command:
        return float("inf")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started / os.sysconf("SC_CLK_TCK")


def _kill_all() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in _descendants():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.005)


def _become_the_job(command: list[str], is_trial: bool, keeper: int) -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    if is_trial:
        os.setpgid(0, 0)
        _prctl(_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != keeper:
            os._exit(1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"jaxmem: cannot start {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    os._exit(126)


def main() -> None:
    lifeline, report, is_trial = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "trial"

    def tell(*words: object) -> None:
        with contextlib.suppress(OSError):
            os.write(report, " ".join(map(str, words)).encode() + b"\n")

    for descriptor in (lifeline, report):
        os.set_inheritable(descriptor, False)
    numbers, supervisor = signals_for_the_job(), os.getppid()
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    _prctl(_SUBREAPER, 1)
    keeper, job = os.getpid(), os.fork()
    if job == 0:
        _become_the_job(sys.argv[5:], is_trial, keeper)
    tell("pid", job)
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in numbers:
        signal.signal(number, lambda number, _: tell("signal", number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    paused = False
    while True:
        if is_trial and paused != (_stat(supervisor)[0] in (b"T", b"t")):
            paused = not paused
            with contextlib.suppress(OSError):
                os.killpg(job, signal.SIGSTOP if paused else signal.SIGCONT)
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == job:
            tell("end", status, usage.ru_maxrss * 1024)
            break
        if pid == 0:
            watched = [woken, lifeline] if is_trial else [woken]
            if lifeline in select.select(watched, [], [], 0.05 if is_trial else None)[0]:
                break
            with contextlib.suppress(BlockingIOError):
                os.read(woken, 4096)
    if not is_trial:
        return
    for pid in _descendants():
        with contextlib.suppress(OSError):
            tell("left", pid, _age(pid))
    _kill_all()
    if sys.argv[4] and select.select([lifeline], [], [], 0)[0]:
        os.execvp("sh", ["sh", "-c", _REMOVE, "sh", *sys.argv[4].split(os.pathsep)])


if __name__ == "__main__":
    main()
