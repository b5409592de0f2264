"""Says what the hook would say of a program on a GPU: `python pretend_gpu.py GIB [PLATFORM]`."""

import sys
import time

from jaxmem.core.plan import Plan
from jaxmem.core.program import Program
from jaxmem.protocol import BackendStarted, PoolReading, ProgramReady, Ruling
from jaxmem.worker.channel import channel, send

GIB = 2**30
need, platform = int(float(sys.argv[1]) * GIB), [*sys.argv, "gpu"][2]
send(BackendStarted(platform))
program = Program("train", Plan(GIB, 0, 0, need), "train.py:1")
pool = PoolReading(GIB, GIB, 8 * GIB, 8 * GIB)
if channel().ask(ProgramReady(program, platform == "cpu", settled=True, pool=pool)) == Ruling(
    "refuse"
):
    sys.exit(3)
send(PoolReading(GIB, GIB + need, 8 * GIB, 8 * GIB))
time.sleep(1.2)
