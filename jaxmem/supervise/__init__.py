"""Start a child, sample it, stop it, and name its outcome."""
