"""A job and a size in, evidence out."""
