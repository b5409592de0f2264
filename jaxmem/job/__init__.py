"""Jobs, their trainers' rules, and config files. No JAX."""
