"""How runs end, and what a check concludes."""

from typing import Literal

Outcome = Literal[
    "ok", "refused", "stopped", "host-oom", "device-oom", "killed", "timeout", "error"
]
Verdict = Literal["fits", "too-large", "unknown"]

OUT_OF_MEMORY: tuple[Outcome, ...] = ("refused", "stopped", "host-oom", "device-oom")
VERDICT_STATUS: dict[Verdict, int] = {"fits": 0, "too-large": 3, "unknown": 4}
