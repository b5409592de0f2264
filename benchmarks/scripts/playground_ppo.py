"""Playground's own `train_jax_ppo.py`, with what Brax needs on a new JAX."""

import brax_compat
from learning.train_jax_ppo import run

brax_compat.restore()
run()
