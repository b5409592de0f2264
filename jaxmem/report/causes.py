"""Findings as blocks."""

from ..core.finding import Finding
from ..core.sizes import format_size
from .blocks import Block, Cause


def causes(findings: list[Finding]) -> list[Block]:
    """Largest first, except that fixes which change learning come last."""
    ordered = sorted(findings, key=lambda finding: "changes learning" in finding.fix)
    return [
        Cause(f.code, format_size(f.bytes) if f.bytes else "", f.message, f.source, f.fix)
        for f in ordered
    ]
