"""Play requests on XLA's real allocator: a JSON list of sizes in bytes, or of -1 - the step to free.

It prints the pool's limit, and then [in use, reserved] after each step; null once a request fails.
"""

import json
import sys

import jax
import jax.numpy as jnp

device, arrays = jax.devices()[0], {}
print(device.memory_stats()["bytes_limit"])
for number, step in enumerate(json.loads(sys.argv[1])):
    if step < 0:
        arrays.pop(-1 - step).delete()
    else:
        try:
            arrays[number] = jax.jit(lambda n=step: jnp.ones((n // 256, 256), "u1"))()
            arrays[number].block_until_ready()
        except Exception as error:
            print("null" if "RESOURCE_EXHAUSTED" in str(error) else error)
            break
    stats = device.memory_stats()
    print(json.dumps([stats["bytes_in_use"], stats["pool_bytes"]]))
