"""Arrays of given sizes in GiB, one after another: `python on_a_card.py [NAME=VALUE...] SIZE...`.

A size with `+` is kept.
"""

import os
import sys
import time

os.environ.update(word.split("=", 1) for word in sys.argv[1:] if "=" in word)

import jax
import jax.numpy as jnp

kept = []
for word in (word for word in sys.argv[1:] if "=" not in word):
    rows = int(float(word.strip("+")) * 2**18)

    def fill(rows=rows):
        return jnp.arange(rows, dtype="f4")[:, None] + jnp.arange(1024.0)

    array = jax.jit(fill)().block_until_ready()
    kept += [array] * ("+" in word)
    del array
time.sleep(1.1)  # for two more readings of the card
