"""Values that a parser reads as text, although people do not mean them as text."""

import ast
import contextlib
import json
from typing import Any

_YES_NO = {"yes": True, "on": True, "no": False, "off": False}
SWITCH = {**_YES_NO, "true": True, "1": True, "false": False, "0": False}
# Brax's arguments of type bool. Reading its signatures would import JAX; a test compares them.
BRAX_SWITCHES = {
    "augment_pixels", "bootstrap_on_timeout", "compute_value", "deterministic_eval",
    "log_training_metrics", "madrona_backend", "normalize_advantage", "normalize_observations",
    "policy_network_layer_norm", "q_network_layer_norm", "restore_value_fn", "run_evals",
    "state_dependent_std", "use_distributional_critic", "use_pmap_on_reset", "vision", "wrap_env",
}  # fmt: skip
_CONSTANTS = {"None": None, "True": True, "False": False}
_LONGEST_TUPLE = 200


class Bare(str):
    """Text that stood in YAML without quotes."""


def literal(text: str) -> Any:
    """`None`, `True` or `(512, 256)` as Python prints them; any other text as it is."""
    if len(text) < _LONGEST_TUPLE and text.startswith("("):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            if isinstance(value := ast.literal_eval(text), tuple):
                return json.loads(json.dumps(value, allow_nan=False))  # lists of plain values
    return _CONSTANTS.get(text, str(text))


def meant(value: Any, yes_no: bool = True, quoted: bool = False) -> Any:
    """Read the bare words in `value`. `quoted` is for formats in which all text has quotes."""
    if isinstance(value, dict):
        return {name: meant(item, yes_no, quoted) for name, item in value.items()}
    if isinstance(value, list):
        return [meant(item, yes_no, quoted) for item in value]
    if isinstance(value, Bare) and yes_no and value.lower() in _YES_NO:
        return _YES_NO[value.lower()]
    return literal(value) if isinstance(value, str if quoted else Bare) else value


def with_switches(settings: dict[str, Any]) -> dict[str, Any]:
    """Brax would take any text as true, so its switches are read however they are written."""
    return {
        name: SWITCH.get(str(value).lower(), value) if name in BRAX_SWITCHES else value
        for name, value in settings.items()
    }
