"""Logs written for this project in the shape of public reports.

Each row is the report, the right `memory`, words that the answer must hold, and the log.
"""


def raised(error, call="state = update(state, batch)", file="/srv/train.py"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "{file}", line 61, in main\n    {call}\n{error}\n'
    )


XLA = "jaxlib._jax.XlaRuntimeError"
REPORTED = [
    ("jax-ml/jax#11923", "host", "max_map_count",
     "episode 310\nJIT session error: Cannot allocate memory\nFatal Python error: Segmentation fault\n"),
    ("jax-ml/jax#15819", "unknown", "ulimit -u",
     "step 900\nLLVM ERROR: pthread_create failed: Resource temporarily unavailable\nAborted (core dumped)\n"),
    ("google-research/jax3d#131", "host", "Pinned",
     "E cuda_driver.cc:1] failed to alloc 8589934592 bytes on host: CUDA_ERROR_OUT_OF_MEMORY: out of memory\n"
     "W device_host_allocator.h:1] could not allocate pinned host memory of size: 8589934592\n"),
    ("vllm-project/tpu-inference#508", "device", "block",
     raised(f"{XLA}: RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem while allocating on stack")),
    ("pytorch/xla#3470", "device", "TPU",
     raised(f"{XLA}: RESOURCE_EXHAUSTED: Attempting to reserve 5.10G at the bottom of memory. That was not"
            " possible. There are 5.90G free, 0B reserved, and 2.20G reservable.")),
    ("pytorch/pytorch#5040", "host", "--shm-size",
     raised("RuntimeError: DataLoader worker (pid 77) is killed by signal: Bus error. It is possible that"
            " dataloader's workers are out of shared memory.", "batch = next(loader)")),
    ("google-research/multinerf#139", "unknown", "runtime",
     "step 300\n" + raised("ValueError: INTERNAL: Failed to execute XLA Runtime executable: Failed to update"
                           " CUDA graph: CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE")),
    ("marin-community/marin#5675", "device", "refused",
     "step 80\nE0101 cuMemAllocAsync failed to allocate 9663676416 bytes:"
     " RESOURCE_EXHAUSTED: CUDA_ERROR_OUT_OF_MEMORY\n"
     "E0101 This thread has been waiting for 10 seconds and may be stuck\n"
     + raised(f"{XLA}: DEADLINE_EXCEEDED: Barrier timed out. Id: Shutdown::1", "jax.distributed.shutdown()")),
    ("jax-ml/jax#21396", "no", "cuDNN",
     "E0101 cuda_dnn.cc:1] Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR\n"
     "E0101 cuda_dnn.cc:2] Memory usage: 11000000000 bytes free, 12884901888 bytes total.\n"
     + raised(f"{XLA}: FAILED_PRECONDITION: DNN library initialization failed.")),
    ("jax-ml/jax#17217", "device", "outside",
     "E0101 cuda_dnn.cc:1] Could not create cudnn handle: CUDNN_STATUS_NOT_INITIALIZED\n"
     "E0101 cuda_dnn.cc:2] cudaErrorMemoryAllocation : out of memory\n"
     + raised(f"{XLA}: FAILED_PRECONDITION: DNN library initialization failed.")),
]  # fmt: skip
