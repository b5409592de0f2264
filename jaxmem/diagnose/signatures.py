"""What log lines mean. To teach `explain` a new message, add a row."""

from dataclasses import dataclass
from typing import Literal

Memory = Literal["host", "device", "no", "unknown"]

# How much a line decides. Among equals, the later one in the log wins.
HINT, WARNING, SYMPTOM, FATAL, PROOF = range(5)


@dataclass(frozen=True)
class Signature:
    code: str
    memory: Memory
    weight: int
    cue: str  # words, in lower case, one of which is in every match: they make the search fast
    # Matched without regard to case. Text is compared with all white space removed, since pasted
    # logs are wrapped anywhere; so spaces here mean nothing. Groups fill in `message` and `fix`.
    pattern: str
    message: str
    fix: str


_SIZE = r"(?P<size>\d[\d.]*(?:(?-i:[KMGTP])(?:iB|B)?|kB|bytes|B)?)"
_SHRINK = (
    "Run `jaxmem check -- COMMAND` to see what holds it. Shrink that setting, or wrap a network"
    " inside the env in jaxmem.chunked."
)
_LOWER = (
    "Lower XLA_PYTHON_CLIENT_MEM_FRACTION, so that more of the card is left outside XLA's pool."
)
_RAM = "Give the job more RAM, or find what fits with `jaxmem probe`."
_CONFIRM = (
    "To confirm, look for `Out of memory` in `dmesg -T`, or run it again as `jaxmem run -- COMMAND`."
    " WSL2 gives Linux only half of the RAM."
)
_CUBLAS = (
    "Install cuBLAS 12.9 or later (pip install -U 'nvidia-cublas-cu12>=12.9'), and run `jaxmem doctor`."
    " It is memory only if little of the card was free."
)

SIGNATURES = (
    # The host, by the word of whoever did the killing.
    Signature("cgroup-limit", "host", PROOF, "cgroup constraint_memcg",
              r"Memory cgroup out of memory|oom-kill:constraint=CONSTRAINT_MEMCG",
              "The kernel killed the job at its cgroup's RAM limit, not the machine's or the GPU's.",
              "Raise the container's or the job's memory limit, or find what fits with `jaxmem probe`."),
    Signature("kernel-oom", "host", PROOF, "killed oom-kill",
              r"(?<!cgroup)Out of memory: Kill(?:ed)? process \d+(?:.{0,80}?anon-rss:" + _SIZE + r")?"
              r"|oom-kill:constraint=CONSTRAINT_NONE",
              "The machine ran out of RAM, and the kernel killed the process.", _RAM),
    Signature("slurm-limit", "host", PROOF, "kill exceeded out_of_memory",
              r"oom[-_]kill events?(?:\(s\))? in step|Exceeded (?:job|step) memory limit|(?-i:\|OUT_OF_MEMORY)",
              "The job went over its Slurm limit on RAM. It was not the GPU.",
              "Ask for more with --mem, or find what fits with `jaxmem probe` inside the allocation."),
    Signature("kubernetes-limit", "host", PROOF, "oomkilled",
              r"(?<!been)OOMKilled(?!\"?:false)",
              "The container went over its memory limit. It was not the GPU.",
              "Raise resources.limits.memory, or find what fits with `jaxmem probe` inside the pod."),
    Signature("colab-ram", "host", PROOF, "available", r"us(?:ed|ing) all available RAM",
              "The notebook's runtime ran out of RAM.", "Choose a high-RAM runtime, or call jaxmem.preflight first."),
    Signature("ray-monitor", "host", PROOF, "running", r"due to the node running low on memory",
              "Ray killed a worker because the node was short of RAM.", _RAM),
    # The host, by a failed allocation.
    Signature("host-allocation", "host", FATAL, "allocating", rf"Out of memory allocating {_SIZE}",
              "XLA's CPU backend could not allocate {size} of host RAM.", _SHRINK),
    Signature("host-allocation", "host", FATAL, "unable", rf"Unable to allocate {_SIZE} for an array",
              "NumPy could not allocate {size} of host RAM.", "Check the array's shape and dtype. " + _RAM),
    Signature("host-allocation", "host", FATAL, "bad_alloc memoryerror",
              r"std::bad_alloc|(?<![a-z])(?-i:MemoryError)(?!:Unable)|(?<=[a-z)])(?<!Of)(?<!Array)(?-i:MemoryError)(?!:Unable)",
              "An allocation of host RAM failed.", _RAM),
    Signature("pinned-host", "host", FATAL, "host",
              r"Out of host memory while trying|of pinned host memory|pinned host staging buffer",
              "Pinned host memory, which transfers to the GPU use, ran out. WSL2 has little of it.",
              "Move less data at once between host and GPU."),
    Signature("mapping-count", "host", FATAL, "llvm", r"LLVM compilation error: Cannot allocate memory",
              "The CPU compiler could not map memory. Too many mappings is likelier than too little RAM.",
              "Look for a function that is compiled again and again, or raise vm.max_map_count."),
    # The GPU.
    Signature("pool-exhausted", "device", FATAL, "trying",
              rf"Out of memory while trying to allocate {_SIZE}(?:.{{0,120}}?executable_name='(?:jit_)?(?P<program>\w+)')?",
              "{program} asked for {size}, more than XLA's GPU pool had left.", _SHRINK),
    Signature("pool-exhausted", "device", FATAL, "request cumemallocasync",
              rf"Failed to allocate request for {_SIZE}|cuMemAllocAsync failed to allocate",
              "The GPU's driver refused {size}.", _SHRINK),
    Signature("grows-with-steps", "device", SYMPTOM, "exceeds",
              r"input/output arguments \((?P<size>\d+)\) exceeds the base limit \((?P<limit>\d+)\)",
              "A program's arguments and outputs, {size}, exceed the pool, {limit}. Scratch is not the cause.",
              "Look at what grows with total steps (stacked metrics, a replay buffer), not at num_envs."),
    Signature("outside-pool", "device", FATAL, "warp bytes",
              rf"Warp CUDA error 2: out of memory|Failed to allocate {_SIZE} on device 'cuda",
              "Warp ran out of GPU memory. It allocates outside XLA's pool.",
              _LOWER + " If it came late in the run, watch for growth with `jaxmem run`."),
    Signature("outside-pool", "device", FATAL, "instantiate cubin",
              r"ran out of memory trying to instantiate command buffer"
              r"|Failed to load in-memory CUBIN.{0,200}?out_?of_?memory",
              "CUDA had no room outside XLA's pool for a program's kernels or constants.", _LOWER),
    Signature("outside-pool", "device", FATAL, "error_out_of_memory",
              r"(?:RuntimeError|INTERNAL):.{0,200}?CUDA_ERROR_OUT_OF_MEMORY",
              "A CUDA call failed for want of GPU memory outside XLA's pool.", _LOWER),
    Signature("pool-exhausted", "device", WARNING, "_bfc",
              rf"Allocator \(GPU_\d+_bfc\) ran out of memory trying to allocate {_SIZE}(?!.{{0,200}}?not a failure)",
              "XLA's GPU pool could not give {size}.", _SHRINK),
    Signature("near-the-limit", "device", WARNING, "reduce",
              rf"Can't reduce memory use below.{{0,80}}?by rematerialization(?:; only reduced to {_SIZE})?",
              "The compiler could not fit a program of {size} in the GPU pool.", _SHRINK),
    # Memory or not, by a second fact.
    Signature("library-handle", "unknown", FATAL, "solver cublas cudnn dnn",
              r"cuSolver internal error|gpusolverDnCreate\(&handle\) failed|(?:failed to|Could not) create cu(?:blas|dnn) handle"
              r"|CU(?:BLAS|DNN)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR|ALLOC_FAILED)|DNN library initialization failed",
              "A CUDA library failed to start. A version clash is likelier than a shortage.", _CUBLAS),
    Signature("autotuning", "unknown", FATAL, "autotuning profiling cudnn",
              r"Autotuning failed for HLO|All configs failed during profiling|Failed to determine best cudnn convolution",
              "The compiler could not try its GPU kernels. Memory is one possible cause.",
              "Set XLA_FLAGS=--xla_gpu_autotune_level=0, and run `jaxmem check` on the job."),
    Signature("sigkill", "unknown", SYMPTOM, "kill getötet 已杀死 tué processus terminado ucciso убито 強制終了 morto 죽었음 code137 code:137 code=137 status137 status:137 status=137 code-9 code:-9 code=-9 status-9",
              r"(?-i:(?<![A-Za-z]{2}OOM)Killed(?!process)|SIGKILL|Getötet|Tué|Processusarrêté|Ucciso|Morto|Убито)|已杀死|強制終了|죽었음"
              r"|Terminado \(killed\)|(?:exit|return)(?:ed)?(?:with)?(?:code|status)[:=]?(?:137|-9)(?!\d)",
              "The process got SIGKILL. Host RAM is the usual cause, but that alone proves nothing.", _CONFIRM),
    # Look-alikes.
    Signature("mujoco-buffer", "no", SYMPTOM, "overflow",
              r"(?:nefc|broadphase|narrowphase|ncon) overflow(?:.{0,30}?increase (?P<name>n\w+?max) to (?P<count>\d+))?",
              "A MuJoCo buffer is too small. Memory is not short.", "Raise {name} to at least {count}."),
    Signature("mujoco-arena", "no", FATAL, "mj_stackalloc arena",
              r"mj_stackAlloc: (?:out of|insufficient) memory|Insufficient arena memory",
              "MuJoCo's own arena is too small. The machine is not short of memory.",
              'Raise it in the model, as in <size memory="100M"/>.'),
    Signature("shared-memory", "no", FATAL, "shared", r"Shared memory size limit exceeded",
              "A kernel wants more on-chip shared memory than this card has. That is not GPU RAM.",
              "Try XLA_FLAGS=--xla_gpu_enable_triton_gemm=false, or another JAX version."),
    Signature("illegal-address", "no", FATAL, "illegal error700",
              r"CUDA_ERROR_ILLEGAL_ADDRESS|CUDA error 700|illegal memory access",
              "A kernel read or wrote out of bounds. It can depend on size, but is no shortage.",
              "Upgrade JAX, MuJoCo and Warp; with Warp, check naconmax and njmax."),
    Signature("version-clash", "no", FATAL, "device_put_replicated",
              r"AttributeError:.{0,60}?device_put_replicated",
              "This Brax calls jax.device_put_replicated, which this JAX no longer has.",
              "pip install 'jax==0.9.2' 'flax==0.12.6'."),
    Signature("bad-flag", "no", FATAL, "xla_flags", r"Unknown flags? in XLA_FLAGS",
              "XLA_FLAGS holds a flag that this JAX does not know.", "Remove the flag that the log names."),
    Signature("job-error", "no", FATAL, "vmap", r"vmap got inconsistent sizes",
              "A shape error in the job: vmap was given arrays of different lengths.",
              "Check that there is one key for each env: jax.random.split(key, num_envs)."),
    Signature("cpu-fallback", "no", HINT, "plugin falling", r"Jax plugin configuration error|Falling back to cpu",
              "JAX fell back to the CPU, so the job's arrays were in host RAM.", "Run `jaxmem doctor`."),
    Signature("pool-claim", "no", HINT, "error_out_of_memory",
              r"(?:failed to allocate|Failed to allocate device memory).{0,120}?CUDA_ERROR_OUT_OF_MEMORY",
              "XLA asked for its pool, was refused, and tried a smaller one. That line is not fatal.",
              "Another process holds part of the card; `jaxmem doctor` shows which."),
    Signature("preallocation", "no", HINT, "mib", r"(?P<used>\d+)MiB/(?P<total>\d+)MiB",
              "nvidia-smi shows the card 75% full because JAX claims that much at the start.",
              "Nothing is wrong. `jaxmem run` shows what the pool really holds."),
)  # fmt: skip
