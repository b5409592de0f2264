"""Jobs, options and config files. No JAX."""
