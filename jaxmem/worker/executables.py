"""Read the plan and its attribution from a compiled program."""

from typing import Any

from ..core.plan import Plan
from ..core.program import UNATTRIBUTED, Attribution, Buffer, Program
from .hlo.attribute import attribute


def plan_of(stats: Any) -> Plan:
    # Not `peak_memory_in_bytes`: on the CPU it leaves out the scratch.
    return Plan(
        stats.argument_size_in_bytes,
        stats.output_size_in_bytes,
        stats.alias_size_in_bytes,
        stats.temp_size_in_bytes,
    )


def attribute_executable(executable: Any, program: Program) -> tuple[Attribution, list[Buffer]]:
    """The attribution and the embedded constants. A failure here never costs the plan."""
    try:
        return attribute(executable.hlo_modules()[0].as_serialized_hlo_module_proto(), program)
    except Exception as error:
        note = f"XLA's description of {program.name} could not be read ({type(error).__name__})."
        return Attribution({UNATTRIBUTED: program.plan.bytes}, note=note), []
