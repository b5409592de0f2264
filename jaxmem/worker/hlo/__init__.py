"""Who holds the memory at a program's peak, worked out from XLA's scheduled module."""
