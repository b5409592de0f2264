"""Stands between the supervisor and a job, as the parent of all that the job leaves behind.

Run by path with `python -I -S keeper.py LIFELINE REPORT MODE COMMAND...`. It writes the job's pid,
then its wait status and high-water mark, to the descriptor REPORT. In mode `trial` it kills the
whole tree when the job ends or when LIFELINE closes, as it does if the supervisor dies.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PDEATHSIG, _SUBREAPER = 1, 36
_FOR_THE_JOB = ("INT", "QUIT", "TERM", "HUP", "USR1", "USR2")


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), *[ctypes.c_ulong(0)] * 3)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _kill_all() -> None:
    """Each generation becomes this process's own as its parents die."""
    with contextlib.suppress(ChildProcessError):
        while True:
            for pid in _children():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.005)


def _become_the_job(command: list[str], is_trial: bool, keeper: int) -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    if is_trial:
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

    def tell(*words: int) -> None:
        with contextlib.suppress(OSError):
            os.write(report, " ".join(map(str, words)).encode() + b"\n")

    for descriptor in (lifeline, report):
        os.set_inheritable(descriptor, False)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[f"SIG{n}"] for n in _FOR_THE_JOB])
    _prctl(_SUBREAPER, 1)
    keeper, job = os.getpid(), os.fork()
    if job == 0:
        _become_the_job(sys.argv[4:], is_trial, keeper)
    tell(job)
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == job:
            tell(status, usage.ru_maxrss * 1024)
            break
        if pid == 0:
            ready = select.select([woken, lifeline] if is_trial else [woken], [], [])[0]
            if lifeline in ready:
                break
            os.read(woken, 4096)
    if is_trial:
        _kill_all()


if __name__ == "__main__":
    main()
