"""Findings from plans and timelines; causes from logs."""
