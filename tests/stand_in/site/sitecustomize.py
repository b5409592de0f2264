"""JAX looks for a device file before it tries CUDA."""

import os

_exists = os.path.exists
os.path.exists = lambda path: path == "/dev/nvidiactl" or _exists(path)
