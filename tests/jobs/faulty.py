"""A small job that, once, meets the fault FAULT in the phase FAULT_PHASE."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import jaxmem

MAILBOX = Path(os.environ["MAILBOX"])


def reach(phase):
    fault = os.environ.get("FAULT")
    if os.environ.get("FAULT_PHASE") != phase or (MAILBOX / "child").exists():
        return
    helper = subprocess.Popen(["sleep", "300"], start_new_session=True)
    (MAILBOX / "child").write_text(str(os.getpid()))
    (MAILBOX / "helper").write_text(str(helper.pid))
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "flood":
        for _ in range(200):
            sys.stdout.write("noise " * 100_000)
    while not (MAILBOX / "go").exists():
        time.sleep(0.05)


def make_env():
    reach("building")


def train(environment, num_envs):
    import jax
    import jax.numpy as jnp

    def on_event(name, *_, **__):
        if name.endswith("backend_compile_duration"):
            reach("compiling")

    def step(x):
        reach("tracing")
        return jnp.tanh(x @ x.T).sum()

    jax.monitoring.register_event_duration_secs_listener(on_event)
    float(jax.jit(step)(jnp.ones((num_envs, 4))))
    reach("running")


reach("importing")
job = jaxmem.Job(make_env, {"num_envs": 8}, trainer=train)
