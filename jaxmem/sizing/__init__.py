"""The memory model and the search. Pure functions."""
