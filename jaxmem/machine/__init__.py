"""Budgets and sensors: host, cgroups, WSL, NVML and the card catalogue."""
