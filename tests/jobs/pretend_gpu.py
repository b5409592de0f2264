"""Says what the hook would say of a program on a GPU: `python pretend_gpu.py GIB [PLATFORM]`."""

import sys
import time

from jaxmem.core.plan import Plan
from jaxmem.core.program import Program
from jaxmem.worker.channel import channel, send

GIB = 2**30
need, platform = int(float(sys.argv[1]) * GIB), [*sys.argv, "gpu"][2]
pool = {"in_use": GIB, "peak": GIB, "reserved": 8 * GIB, "limit": 8 * GIB}
send("backend", platform=platform, devices=1)
program = Program("train", Plan(GIB, 0, 0, need), "train.py:1")
fields = {"program": program, "eager": False, "on_host": platform == "cpu", "code": 0, "pool": pool}
if channel().ask("program", **fields, settled=True) == "refuse":
    sys.exit(3)
send("pool", pool={**pool, "peak": GIB + need})
time.sleep(1.2)
