"""Measurements behind the figures in `reports/`. Run them from the root of the checkout."""
