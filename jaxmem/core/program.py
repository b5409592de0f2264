"""A job's programs, and who holds their memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from .plan import Plan

ENV_STATE = "env state"
ENV_CODE = "env code"
PHYSICS = "physics"
ENV_NETWORKS = "networks inside the env"
ROLLOUT = "rollout"
REPLAY = "replay buffer"
EVALUATION = "evaluation"
CONSTANTS = "constants"
ARGUMENTS = "other arguments"
RESULTS = "per-step results"
OTHER_CODE = "other code"
# For any program.
MODEL = "parameters and optimiser state"
GRADIENTS = "gradients and their residuals"
STACKED = "stacked by a scan"
INTERMEDIATES = "intermediate values"
OUTPUTS = "results"
# For any job.
NUMPY = "NumPy arrays"
HELD = "arrays that the job holds"
QUEUED = "calls that wait their turn"
WARP = "Warp's scratch"
PACKING = "packing"
UNATTRIBUTED = "not attributed"

OF_OPTAX = "optax's "  # before the name of a variable of its own

# What `Program.unseen` may hold.
HOST_CALLBACKS = "host callbacks"
FOREIGN_CALLS = "Warp's or another library's own allocations"
FAILED_AUTOTUNING = "what autotuning needs, since it failed during planning"


@dataclass
class Buffer:
    """`count` arrays of one shape from one place; `bytes` is their sum."""

    bytes: int
    shape: list[int]
    dtype: str
    group: str = UNATTRIBUTED
    label: str = ""  # the pytree path, the Flax layer, or else the operation
    source: str | None = None
    count: int = 1
    # Filled a row at a time by a loop: 1 for a program's outermost loop, 2 for the next, ...
    stacked_at: int = 0
    # What it is: "argument", a "copy" of one, "result", "contacts", "weak", "bytes" as floats,
    # or "unnamed" by any variable.
    # What made it: "vmapped", "jacobian", "gradient", "backward", "simulator-gradient", "checkpointed",
    # "kept-by-a-solver", "chunked", or "wrapped" by Brax or Playground.
    traits: list[str] = field(default_factory=list)
    steps: int = 0  # of the loop that stacks it
    axes: list[int] = field(default_factory=list)  # its shape as it was traced, where that is known
    # For each of those axes, the lengths of the axes that were joined or split to make it.
    origins: list[list[int]] = field(default_factory=list)
    mapped: int = 0  # the length of the vmap that it is for
    called: str | None = None  # as a frame: the library's function that the user's line has called
    stack: list[str] = field(default_factory=list)  # "file.py:line in function", outermost first

    @property
    def type(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def spelled(self) -> str:
        if not self.dtype:  # they are of many shapes
            return f"{self.count:,} arrays" if self.count > 1 else ""
        return f"{self.count:,} x {self.type}" if self.count > 1 else self.type


def merged(buffers: Iterable[Buffer], key: Callable[[Buffer], object]) -> list[Buffer]:
    """Those of one group, line and key become one. Largest first."""
    found: dict[object, Buffer] = {}
    for buffer in buffers:
        twin = found.setdefault((buffer.group, buffer.source, key(buffer)), buffer)
        if twin is not buffer:
            twin.bytes, twin.count = twin.bytes + buffer.bytes, twin.count + buffer.count
    return sorted(found.values(), key=lambda buffer: -buffer.bytes)


@dataclass
class Attribution:
    """What is live at a program's peak. The groups add up to its plan."""

    groups: dict[str, int]
    buffers: list[Buffer] = field(default_factory=list)
    note: str | None = None
    # Arguments that a result could overwrite, labelled as the function names them.
    undonated: list[Buffer] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the full path for each in `buffers`
    sampled: list[Buffer] = field(default_factory=list)  # arguments of which it reads a little
    idle_state: list[Buffer] = field(default_factory=list)  # an optimiser's, for zero gradients
    fused: list[Buffer] = field(default_factory=list)  # what a CPU's library may add to the plan


@dataclass
class Foreign:
    """What Warp allocates for a program, outside XLA's pool."""

    scratch: int = 0  # the most in any one call
    kept: int = 0  # between calls, as the staged graph modes' copies are
    largest: list[Buffer] = field(default_factory=list)  # of the scratch, labelled by module
    site: str | None = None


@dataclass
class Program:
    name: str
    plan: Plan
    site: str | None = None
    callers: list[str] = field(default_factory=list)  # the user's lines that lead to its first call
    role: str = "other"  # or reset, epoch, evaluation, replay
    devices: int = 1
    # Arrays alive when it is called, its arguments among them: in all, and on the fullest device.
    resident: int = 0
    resident_per_device: int = 0
    # The process's high-water mark while this program compiles, made-up arrays left out.
    compile_peak: int = 0
    constants: list[Buffer] = field(default_factory=list)
    unbuilt_constants: int = 0  # those of its constants that were too large to build
    state: list[Buffer] = field(default_factory=list)  # a reset's outputs
    unseen: list[str] = field(default_factory=list)
    attribution: Attribution | None = None
    # Arguments that are NumPy arrays, which each call copies to each device.
    copied_arguments: int = 0
    passed_constants: int = 0  # the constants that it takes as arguments, and does not embed
    # For a GPU: the buffers that the autotuner takes at once, for each of the largest operations.
    autotuning: list[list[int]] = field(default_factory=list)
    rematerialised: bool = False
    sorted: int = 0  # the operands of its largest sort, if it was compiled with no card
    cudnn: int = 0  # the most workspace that cuDNN may want, if it was compiled with no card
    may_pack: int = 0  # what a library may take for one operation, outside the plan
    calls_the_host: bool = False
    is_on_a_card: bool = False
    gathers: list[Buffer] = field(default_factory=list)  # what it fetches from other devices
    foreign: Foreign | None = None
    vmaps: dict[str, int] = field(
        default_factory=dict
    )  # their lengths, by the lines of their calls
    flops: float = 0  # of one call, as it was traced
    follows_a_read: bool = False  # its shapes may come from a made-up value
    is_a_librarys: bool = False  # installed code calls it
    eager: bool = False  # it is one of JAX's own operations

    @property
    def added(self) -> int:
        """What a call allocates on each device."""
        return self.plan.added + self.copied_arguments

    @property
    def fused_bytes(self) -> int:
        return sum(it.bytes for it in self.attribution.fused) if self.attribution else 0

    @property
    def constant_bytes(self) -> int:
        return sum(constant.bytes for constant in self.constants)
