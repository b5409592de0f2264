"""The dry run: the job's own code runs to its end, and its large programs are only compiled.

It always runs on JAX's CPU backend, whatever it plans for. `docs/architecture.md` lists the private
JAX names that this package replaces.
"""
